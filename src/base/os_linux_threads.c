/* Threads, processors, memory and fibers. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/os.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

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
    static pthread_once_t once = PTHREAD_ONCE_INIT; /* Unlike a mutex, it survives a fork. */
    at_exit = cleanup;
    pthread_once(&once, create_exit_key);
    if (has_exit_key) pthread_setspecific(exit_key, value);
}

void kb_os_in_forked_child(void (*reset)(void)) { pthread_atfork(NULL, NULL, reset); }

int kb_os_processor_count(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
}

uint64_t kb_os_processor_features(void)
{
    uint64_t capabilities[] = {getauxval(AT_HWCAP), getauxval(AT_HWCAP2)};
    kb_hash hash = kb_hash_bytes(capabilities, sizeof capabilities);
#ifdef __x86_64__
    static const unsigned leaves[][2] = {{1, 0}, {7, 0}, {7, 1}, {0x80000001, 0}};
    for (size_t i = 0; i < KB_COUNT(leaves); i++) {
        unsigned r[4] = {0};
        __get_cpuid_count(leaves[i][0], leaves[i][1], &r[0], &r[1], &r[2], &r[3]);
        if (leaves[i][0] == 1) r[1] = 0; /* Says which core is asking. */
        kb_hash_add(&hash, r, sizeof r);
    }
#endif
    return hash.low;
}

bool kb_os_has_avx2(void)
{
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#else
    return false;
#endif
}

static int64_t time_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t kb_os_steady_ns(void) { return time_on(CLOCK_MONOTONIC); }

int64_t kb_os_thread_ns(void) { return time_on(CLOCK_THREAD_CPUTIME_ID); }

void kb_os_sleep(int64_t nanoseconds)
{
    nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
}

kb_os_thread kb_os_own_thread(void) { return (kb_os_thread)pthread_self(); }

size_t kb_os_memory_size(void) { return (size_t)get_phys_pages() * (size_t)getpagesize(); }

size_t kb_os_memory_left(void)
{
    static const char label[] = "MemAvailable:"; /* It counts the files that the system can drop. */
    char text[512] = "";
    FILE *file = fopen("/proc/meminfo", "re");
    size_t size = file ? fread(text, 1, sizeof text - 1, file) : 0;
    if (file) fclose(file);
    const char *line = size ? strstr(text, label) : NULL;
    return line ? strtoull(line + strlen(label), NULL, 10) << 10 : kb_os_memory_size();
}

void *kb_os_reserve(size_t size, bool is_dense)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return NULL;
    madvise(memory, size, is_dense ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    return memory;
}

void kb_os_unreserve(void *memory, size_t size)
{
    if (memory) munmap(memory, size);
}

void kb_os_forbid(void *memory, size_t size) { mprotect(memory, size, PROT_NONE); }

#if defined(__x86_64__) && !defined(KB_PORTABLE_FIBERS)

/* Saves only what a call must preserve. swapcontext also saves the signal mask, by a system call,
 * and is 30 to 80 times slower. It leaves by a jump, which the processor learns to predict; a
 * return is always expected to lead back to the fiber that called. */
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
