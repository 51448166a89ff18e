/* Faults in kernels, and Ctrl-C.
 *
 * Ctrl-C first goes to the process's own handler. A thread of ours then nudges each worker that is
 * still at a call from before it, until a nudge finds the worker in the kernel's own code, where it
 * holds no lock. */
#include "backend/cpu/native/block.h"
#include "backend/cpu/native/names.h"

enum {
    GRACE_NS = 200000000, /* A program that handles Ctrl-C to end in order keeps its short calls. */
    NUDGE_NS = 500000
};

static struct stopper {
    kb_os_mutex mutex; /* Guards the list. */
    kb_worker *workers;
    kb_os_bell bell;
    atomic_bool is_started;
} stopper;

static atomic_uint interrupts, enforced;

static bool is_interrupted(const kb_worker *w)
{
    unsigned before = atomic_load(&w->fault.interrupts);
    return before && before <= atomic_load(&enforced);
}

static void on_signal(const kb_os_event *event)
{
    if (event->signal == KB_OS_INTERRUPT) {
        atomic_fetch_add(&interrupts, 1);
        kb_os_ring(&stopper.bell);
        return;
    }
    kb_worker *w = kb_running_worker();
    if (!w || !atomic_load(&w->fault.interrupts)) return;
    const kb_host_code *library = w->grid->launch->library;
    if (event->signal == KB_OS_NUDGE &&
        !(is_interrupted(w) && library && kb_host_holds(library, event->code)))
        return;
    w->fault.happened = true;
    w->fault.signal = event->signal;
    w->fault.address = event->address;
    w->fault.code = event->code;
    kb_block_fail(NULL);
}

static bool nudge_workers(void)
{
    bool any = false;
    kb_os_lock(&stopper.mutex);
    for (const kb_worker *w = stopper.workers; w; w = w->fault.next) {
        if (!is_interrupted(w)) continue;
        kb_os_nudge(w->fault.thread);
        any = true;
    }
    kb_os_unlock(&stopper.mutex);
    return any;
}

static void *stop_workers(void *unused)
{
    (void)unused;
    for (;;) {
        kb_os_await_ring(&stopper.bell);
        unsigned count = atomic_load(&interrupts);
        kb_os_sleep(GRACE_NS);
        atomic_store(&enforced, count);
        kb_os_watch(KB_OS_NUDGE, on_signal);
        do kb_os_sleep(NUDGE_NS);
        while (nudge_workers());
        kb_os_unwatch(KB_OS_NUDGE);
    }
    return NULL;
}

static void reset_after_fork(void)
{
    stopper = (struct stopper){.workers = kb_own_worker};
    if (!kb_own_worker) return;
    kb_own_worker->fault.next = NULL;
    kb_own_worker->fault.thread = kb_os_own_thread();
}

void kb_signals_begin(kb_cpu_call *call)
{
    static atomic_bool watching_forks;
    if (!atomic_exchange(&stopper.is_started, true)) {
        if (!atomic_exchange(&watching_forks, true)) kb_os_in_forked_child(reset_after_fork);
        kb_os_thread thread;
        kb_os_thread_start(stop_workers, NULL, &thread);
    }
    call->interrupts = atomic_load(&interrupts);
    for (kb_os_signal signal = 0; signal < KB_OS_NUDGE; signal++) kb_os_watch(signal, on_signal);
}

void kb_signals_end(void)
{
    for (kb_os_signal signal = 0; signal < KB_OS_NUDGE; signal++) kb_os_unwatch(signal);
}

void kb_signals_enrol(kb_worker *w)
{
    kb_os_provide_signal_stack();
    w->fault.thread = kb_os_own_thread();
    kb_os_lock(&stopper.mutex);
    w->fault.next = stopper.workers;
    stopper.workers = w;
    kb_os_unlock(&stopper.mutex);
}

void kb_signals_dismiss(kb_worker *w)
{
    if (!w->fault.thread) return;
    kb_os_lock(&stopper.mutex);
    kb_worker **link = &stopper.workers;
    while (*link != w) link = &(*link)->fault.next;
    *link = w->fault.next;
    kb_os_unlock(&stopper.mutex);
}

kb_error *kb_signals_interruption(const kb_cpu_call *call)
{
    return call->interrupts < atomic_load(&enforced)
               ? kb_errorf(KB_ERR_DEVICE, "it was interrupted")
               : NULL;
}

kb_error *kb_signals_fault(kb_worker *w)
{
    const struct kb_fault *fault = &w->fault;
    w->fault.happened = false;
    if (fault->signal == KB_OS_NUDGE) return kb_signals_interruption(w->grid->launch->call);
    kb_label who = kb_running_thread_name(w);
    kb_site_name where = kb_site_at(w, (const char *)fault->code + 1);
    const char *hint = *where.text ? "" : "; load its source to find the line";
    if (fault->signal == KB_OS_BAD_DIVISION)
        return kb_errorf(KB_ERR_DEVICE, "integer division by zero%s in %s%s", where.text, who.text,
                         hint);
    if (fault->signal == KB_OS_BAD_INSTRUCTION)
        return kb_errorf(KB_ERR_DEVICE,
                         "trap%s in %s, as at the end of a function that lacks its return",
                         where.text, who.text);
    if (kb_worker_stacks_hold(w, fault->address))
        return kb_errorf(KB_ERR_DEVICE,
                         "stack overflow%s in %s: its recursion and local arrays take over the "
                         "512 KiB that a thread can have",
                         where.text, who.text);
    return kb_errorf(KB_ERR_DEVICE, "illegal access to the address %p%s in %s%s", fault->address,
                     where.text, who.text, hint);
}
