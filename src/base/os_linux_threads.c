/* Threads and fibers. */
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "base/os.h"

_Static_assert(sizeof(pthread_mutex_t) <= sizeof(kb_os_mutex), "kb_os_mutex is too small");
_Static_assert(sizeof(pthread_cond_t) <= sizeof(kb_os_condition), "kb_os_condition is too small");

void kb_os_lock(kb_os_mutex *mutex) { pthread_mutex_lock((pthread_mutex_t *)mutex); }

void kb_os_unlock(kb_os_mutex *mutex) { pthread_mutex_unlock((pthread_mutex_t *)mutex); }

void kb_os_condition_wait(kb_os_condition *condition, kb_os_mutex *mutex)
{
    pthread_cond_wait((pthread_cond_t *)condition, (pthread_mutex_t *)mutex);
}

void kb_os_condition_wake_all(kb_os_condition *condition)
{
    pthread_cond_broadcast((pthread_cond_t *)condition);
}

bool kb_os_thread_start(void *(*body)(void *context), void *context, kb_os_thread *out)
{
    sigset_t all, before;
    sigfillset(&all);
    static const int kept[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGURG};
    for (size_t i = 0; i < KB_COUNT(kept); i++) sigdelset(&all, kept[i]);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool started = !pthread_create(&thread, NULL, body, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started) *out = (kb_os_thread)thread;
    return started;
}

void kb_os_thread_join(kb_os_thread thread) { pthread_join((pthread_t)thread, NULL); }

static pthread_key_t exit_key;
static bool has_exit_key;
static void (*_Atomic at_exit)(void *value);

static void create_exit_key(void) { has_exit_key = !pthread_key_create(&exit_key, at_exit); }

void kb_os_at_thread_exit(void (*cleanup)(void *value), void *value)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT; /* A fork could leave a mutex locked. */
    at_exit = cleanup;
    pthread_once(&once, create_exit_key);
    if (has_exit_key) pthread_setspecific(exit_key, value);
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the C library has no header for it. */
int __cxa_thread_atexit_impl(void (*cleanup)(void *), void *value, void *in_library);

void kb_os_before_thread_end(void (*cleanup)(void *unused))
{
    __cxa_thread_atexit_impl(cleanup, NULL, &exit_key);
}

void kb_os_in_forked_child(void (*reset)(void)) { pthread_atfork(NULL, NULL, reset); }

kb_os_thread kb_os_own_thread(void) { return (kb_os_thread)pthread_self(); }

#if defined(__x86_64__) && !defined(KB_PORTABLE_FIBERS)

/* kb_os_fiber_switch saves only the callee-saved registers. swapcontext also saves the signal mask,
 * by a system call, and is 30 to 80 times slower. The switch ends in a jump, which the processor
 * learns to predict. A `ret` would always be predicted to return to the old fiber. */
__asm__(".pushsection .text\n"
        ".globl kb_os_fiber_switch\n"
        ".hidden kb_os_fiber_switch\n"
        ".type kb_os_fiber_switch, @function\n"
        "kb_os_fiber_switch:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov (%rsi), %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  pop %rax; jmp *%rax\n"
        ".size kb_os_fiber_switch, . - kb_os_fiber_switch\n"
        ".popsection\n");

void kb_os_fiber_init(kb_os_fiber *fiber, char *top, size_t size, void (*body)(void))
{
    (void)size;
    /* Six registers, the address to jump to, and a null return address for `body`. */
    void *frame[8] = {[6] = (void *)body};
    fiber->saved = memcpy(top - sizeof frame, frame, sizeof frame);
}

#else

#include <ucontext.h>

void kb_os_fiber_init(kb_os_fiber *fiber, char *top, size_t size, void (*body)(void))
{
    size_t reserved = kb_round_up(sizeof(ucontext_t), 16);
    ucontext_t *context = (ucontext_t *)(top - reserved);
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = top - size, .ss_size = size - reserved};
    context->uc_link = NULL;
    makecontext(context, body, 0);
    fiber->saved = context;
}

void kb_os_fiber_switch(kb_os_fiber *from, const kb_os_fiber *to)
{
    ucontext_t here = {0};
    const ucontext_t *there = to->saved;
    from->saved = &here;
    swapcontext(&here, there);
}

#endif
