/* Signals. Our handler is installed only while needed, and passes each signal on to the old one. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/os.h"

_Static_assert(sizeof(sem_t) <= sizeof(kb_os_bell), "kb_os_bell is too small");

/* KB_OS_NUDGE is SIGURG, which is ignored by default and so harmless once our handler is gone. */
static const int numbers[KB_OS_SIGNAL_COUNT] = {SIGSEGV, SIGFPE, SIGILL, SIGINT, SIGURG};

static kb_os_mutex mutex;
static struct watch {
    int count;
    bool is_installed;
    _Atomic(kb_os_handler *) handlers[3];
    struct sigaction before;
} watches[KB_OS_SIGNAL_COUNT];
static _Thread_local int own_counts[KB_OS_SIGNAL_COUNT];

static bool is_function(const struct sigaction *action)
{
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

static kb_os_event event_of(kb_os_signal signal, const siginfo_t *info, const ucontext_t *context)
{
    const mcontext_t *machine = &context->uc_mcontext;
#ifdef __x86_64__
    return (kb_os_event){signal, info->si_addr, (const void *)machine->gregs[REG_RSP],
                         (const void *)machine->gregs[REG_RIP],
                         (const void *const *)machine->gregs[REG_RSP]};
#else
    return (kb_os_event){signal, info->si_addr, (const void *)machine->sp,
                         (const void *)machine->pc, (const void *const *)&machine->regs[30]};
#endif
}

static uint64_t hash_registers(const ucontext_t *context)
{
    const mcontext_t *machine = &context->uc_mcontext;
    kb_hash hash = {0};
#ifdef __x86_64__
    kb_hash_add(&hash, machine->gregs, (REG_RIP + 1) * sizeof *machine->gregs);
    if (machine->fpregs) kb_hash_add(&hash, machine->fpregs->_xmm, sizeof machine->fpregs->_xmm);
#else
    enum { VECTOR_RECORD_SIZE = 528 };
    kb_hash_add(&hash, machine->regs, sizeof machine->regs);
    kb_hash_add(&hash, machine->__reserved, VECTOR_RECORD_SIZE);
#endif
    return hash.low;
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    kb_os_signal signal = KB_OS_BAD_ADDRESS;
    while (signal < KB_OS_NUDGE && numbers[signal] != number) signal++;
    struct watch *watch = &watches[signal];
    kb_os_event event = event_of(signal, info, context);
    if (signal == KB_OS_NUDGE) event.registers = hash_registers(context);
    for (size_t i = 0; i < KB_COUNT(watch->handlers); i++) {
        kb_os_handler *handler = atomic_load(&watch->handlers[i]);
        if (handler) handler(&event);
    }
    if (is_function(&watch->before) && (watch->before.sa_flags & SA_SIGINFO)) {
        watch->before.sa_sigaction(number, info, context);
    } else if (signal >= KB_OS_INTERRUPT) {
        if (is_function(&watch->before)) watch->before.sa_handler(number);
    } else {
        /* Restore the old handler, and let the instruction fault again. If the old handler passes
         * the signal back here, the default action ends the process. */
        sigaction(number, &watch->before, NULL);
        watch->before = (struct sigaction){.sa_handler = SIG_DFL};
    }
}

static void install(kb_os_signal signal)
{
    struct sigaction old, action = {.sa_sigaction = on_signal,
                                    .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK | SA_RESTART};
    if (signal == KB_OS_INTERRUPT) {
        if (sigaction(numbers[signal], NULL, &old) || !is_function(&old)) return;
        if (!(old.sa_flags & SA_RESTART)) action.sa_flags &= ~SA_RESTART;
        if (old.sa_sigaction != on_signal) watches[signal].before = old;
    }
    if (!sigaction(numbers[signal], &action, &old) && old.sa_sigaction != on_signal)
        watches[signal].before = old;
    watches[signal].is_installed = true;
}

static void uninstall(kb_os_signal signal)
{
    struct sigaction now;
    watches[signal].is_installed = false;
    /* If other code installed a handler after ours, keep that handler. */
    if (!sigaction(numbers[signal], &watches[signal].before, &now) && now.sa_sigaction != on_signal)
        sigaction(numbers[signal], &now, NULL);
}

/* Keeps only this thread's kb_os_watch calls in a forked child. The other threads are gone and
 * cannot unwatch, so the counts would never return to 0, and our handler never be reinstalled. */
static void reset_after_fork(void)
{
    mutex = (kb_os_mutex){0};
    for (kb_os_signal signal = 0; signal < KB_OS_SIGNAL_COUNT; signal++) {
        watches[signal].count = own_counts[signal];
        if (!own_counts[signal] && watches[signal].is_installed) uninstall(signal);
    }
}

void kb_os_watch(kb_os_signal signal, kb_os_handler *handler)
{
    static bool watching_forks;
    struct watch *watch = &watches[signal];
    kb_os_lock(&mutex);
    if (!watching_forks) kb_os_in_forked_child(reset_after_fork);
    watching_forks = true;
    size_t slot = 0;
    while (slot + 1 < KB_COUNT(watch->handlers) && watch->handlers[slot] &&
           watch->handlers[slot] != handler)
        slot++;
    atomic_store(&watch->handlers[slot], handler);
    own_counts[signal]++;
    if (!watch->count++) install(signal);
    kb_os_unlock(&mutex);
}

void kb_os_unwatch(kb_os_signal signal)
{
    kb_os_lock(&mutex);
    own_counts[signal]--;
    if (!--watches[signal].count && watches[signal].is_installed) uninstall(signal);
    kb_os_unlock(&mutex);
}

static atomic_uint interrupts;
static _Thread_local struct {
    unsigned depth, before;
} heeding;

static void count_interrupt(const kb_os_event *event)
{
    (void)event;
    atomic_fetch_add(&interrupts, 1);
}

void kb_os_heed_interrupts(void)
{
    if (!heeding.depth++) heeding.before = atomic_load(&interrupts);
    kb_os_watch(KB_OS_INTERRUPT, count_interrupt);
}

void kb_os_end_heeding(void)
{
    kb_os_unwatch(KB_OS_INTERRUPT);
    heeding.depth--;
}

bool kb_os_is_interrupted(void)
{
    return heeding.depth && heeding.before != atomic_load(&interrupts);
}

void kb_os_nudge(kb_os_thread thread) { pthread_kill((pthread_t)thread, numbers[KB_OS_NUDGE]); }

/* Uses raw system calls, since older C libraries have the timer functions in librt. */
int kb_os_nudge_every(int64_t nanoseconds)
{
    struct sigevent event = {.sigev_signo = numbers[KB_OS_NUDGE], .sigev_notify = SIGEV_THREAD_ID};
    event._sigev_un._tid = (pid_t)syscall(SYS_gettid);
    struct timespec period = {nanoseconds / 1000000000, nanoseconds % 1000000000};
    int timer = -1;
    if (!syscall(SYS_timer_create, CLOCK_THREAD_CPUTIME_ID, &event, &timer))
        syscall(SYS_timer_settime, timer, 0, &(struct itimerspec){period, period}, NULL);
    return timer;
}

void kb_os_end_nudging(int timer)
{
    if (timer >= 0) syscall(SYS_timer_delete, timer);
}

enum { SIGNAL_STACK_SIZE = 256 << 10 };
static pthread_key_t stack_key;
static bool has_stack_key;

static void free_signal_stack(void *memory)
{
    stack_t now;
    if (!sigaltstack(NULL, &now) && now.ss_sp == memory)
        sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    kb_os_unreserve(memory, SIGNAL_STACK_SIZE);
}

static void create_stack_key(void)
{
    has_stack_key = !pthread_key_create(&stack_key, free_signal_stack);
}

void kb_os_provide_signal_stack(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static _Thread_local bool is_provided;
    if (is_provided) return;
    is_provided = true;
    pthread_once(&once, create_stack_key);
    stack_t now;
    if (!has_stack_key || sigaltstack(NULL, &now) || !(now.ss_flags & SS_DISABLE)) return;
    stack_t own = {.ss_sp = kb_os_reserve(SIGNAL_STACK_SIZE, false), .ss_size = SIGNAL_STACK_SIZE};
    if (own.ss_sp && !pthread_setspecific(stack_key, own.ss_sp)) sigaltstack(&own, NULL);
}

void kb_os_ring(kb_os_bell *bell) { sem_post((sem_t *)bell); }

bool kb_os_await_ring_for(kb_os_bell *bell, int64_t nanoseconds)
{
    int64_t end = kb_os_now_ns() + nanoseconds;
    return !sem_timedwait((sem_t *)bell, &(struct timespec){end / 1000000000, end % 1000000000});
}

void kb_os_await_ring(kb_os_bell *bell)
{
    while (sem_wait((sem_t *)bell)) {
    }
}
