/* Calls into host code, and every way in which such a call can end early. */
#include <stdatomic.h>
#include <stdlib.h>

#include "backend/tracked_memory.h"

typedef struct guarded_call {
    kb_host_call call; /* Its scope and entry are NULL in a static constructor. */
    const kb_host_code *library;
    bool has_faulted;
    kb_os_event fault;
    jmp_buf exit;
    uint64_t serial; /* 0 until the call first allocates device memory. */
    kb_os_held held;
    struct spin_watch *spin; /* NULL unless a timer is watching the call for a stuck spin lock. */
} guarded_call;

static _Thread_local guarded_call *current;
static _Thread_local kb_fault_trap *current_trap;
static _Thread_local uint64_t last_serial; /* The `serial` of the last call to end. */

typedef struct callee {
    kb_guest_thunk *thunk;
    void *function, **args, *result;
    const kb_guest_shape *shape;
} callee;

KB_COLD static void note_abandon(kb_library_group *group)
{
    for (size_t i = 0; i < KB_COUNT(group->survivors); i++) group->survivors[i] = NULL;
    group->was_abandoned = true;
}

/* Not inlined, so that longjmp cannot lose the changes that the call made to `guarded`. */
__attribute__((noinline)) static void invoke_guarded(guarded_call *guarded, const callee *c)
{
    if (!setjmp(guarded->exit))
        guarded->library->exports->invoke(c->thunk, c->function, c->args, c->result, c->shape);
    else
        note_abandon(guarded->library->group);
}

/* Joins two errors, and takes ownership of both. `earlier` goes first, as the likely cause. */
static kb_error *join_errors(kb_error *earlier, kb_error *err)
{
    if (!earlier || !err) return kb_error_first(earlier, err);
    err = kb_error_prefix(err, "%s; then ", kb_error_message(earlier));
    kb_error_free(earlier);
    return err;
}

static bool overflows_stack(const kb_os_event *fault)
{
    enum { NEAR = 64 << 10 }; /* Stack probes keep an overflow near the stack pointer. */
    return fault->signal == KB_OS_BAD_ADDRESS &&
           (uintptr_t)fault->address - (uintptr_t)fault->stack + NEAR < (uintptr_t)2 * NEAR;
}

KB_COLD static kb_error *fault_error(const kb_os_event *fault)
{
    if (fault->signal == KB_OS_NUDGE)
        return kb_errorf(KB_ERR_DEVICE,
                         "its host code spins, as on a lock that an earlier call held "
                         "when it failed; load the module again");
    if (overflows_stack(fault))
        return kb_errorf(KB_ERR_DEVICE, "its host code overflowed the stack, by recursion or with "
                                        "large local arrays");
    if (fault->signal == KB_OS_BAD_ADDRESS)
        return kb_errorf(KB_ERR_DEVICE,
                         "its host code used the bad address %#zx, perhaps through None or past "
                         "the end of an array",
                         (size_t)fault->address);
    return kb_errorf(KB_ERR_DEVICE, "its host code %s",
                     fault->signal == KB_OS_BAD_DIVISION
                         ? "divided an integer by zero"
                         : "trapped, perhaps at the end of a function with no return statement");
}

/* Returns whether the signal arrived in the host code itself, where longjmp is safe. Another
 * library may hold a lock, as malloc does, and leaving it would turn a crash into a hang. A
 * function with no stack frame, such as memcpy, holds no lock, so it counts as its caller. */
static bool is_in_own_code(const kb_os_event *event)
{
    const kb_host_code *library = current->library;
    return kb_host_holds(library, event->code) ||
           (!overflows_stack(event) && kb_host_holds(library, *event->caller));
}

static bool is_in_kernel(void)
{
    const kb_core_table *table = current->library->table;
    return table->in_kernel && table->in_kernel();
}

static void abandon_at(const kb_os_event *event)
{
    current->has_faulted = true;
    current->fault = *event;
    longjmp(current->exit, 1);
}

/* ---- Spin locks. A call that was left by longjmp may still hold one, so a timer samples later
 * calls. A call is stuck if samples keep finding it in its own code with equal registers. */

enum { SAMPLE_NS = 10000000, WINDOW_SAMPLES = 200, SPIN_REPEATS = 60, SPIN_STATES = 24 };

typedef struct spin_watch {
    uint64_t states[SPIN_STATES];
    size_t state_count, samples, repeats;
} spin_watch;

static void on_sample(const kb_os_event *event)
{
    spin_watch *spin = current ? current->spin : NULL;
    if (!spin) return;
    if (++spin->samples > WINDOW_SAMPLES && spin->repeats < SPIN_REPEATS) *spin = (spin_watch){0};
    if (is_in_kernel() || !is_in_own_code(event)) return;
    size_t known = 0;
    while (known < spin->state_count && spin->states[known] != event->registers) known++;
    if (known == spin->state_count) {
        if (known < SPIN_STATES) spin->states[spin->state_count++] = event->registers;
    } else if (++spin->repeats > SPIN_REPEATS && spin->samples > WINDOW_SAMPLES) {
        abandon_at(event);
    }
}

/* Returns the function's entry in `survivors`, or else a free entry, or else NULL. */
static _Atomic(const void *) *survivor_entry(kb_library_group *group, const void *function)
{
    for (size_t i = 0; i < KB_COUNT(group->survivors); i++)
        if (!group->survivors[i] || group->survivors[i] == function) return &group->survivors[i];
    return NULL;
}

/* Runs a call after an earlier one in its library group was left by longjmp, and watches for a
 * stuck spin lock. That costs more than a launch. So a call outside kb_host_trap_faults is not
 * watched if its function is in `survivors`, having returned normally since, or if that is full. */
KB_COLD static void invoke_after_abandon(guarded_call *guarded, const callee *c)
{
    _Atomic(const void *) *survivor = survivor_entry(guarded->library->group, c->function);
    if (c->shape || (!current_trap && (!survivor || *survivor == c->function))) {
        invoke_guarded(guarded, c);
        return;
    }
    spin_watch spin = {0};
    guarded->spin = &spin;
    kb_os_watch(KB_OS_NUDGE, on_sample);
    int timer = kb_os_nudge_every(SAMPLE_NS);
    invoke_guarded(guarded, c);
    guarded->spin = NULL;
    kb_os_end_nudging(timer);
    kb_os_unwatch(KB_OS_NUDGE);
    if (survivor && !guarded->call.error && !guarded->has_faulted) *survivor = c->function;
}

/* ---- Calls. */

static bool returned_failure(const kb_entry *entry, const void *result)
{
    return entry && result && (entry->signature->result->flags & KB_TYPE_STATUS) &&
           *(const int *)result;
}

static kb_error *run_guarded(const kb_host_code *library, kb_host_call call, const callee *c)
{
    guarded_call guarded, *outer = current;
    guarded.call = call;
    guarded.library = library;
    guarded.has_faulted = false;
    guarded.serial = guarded.held.count = 0;
    guarded.spin = NULL;
    current = &guarded;
    if (atomic_load_explicit(&library->group->was_abandoned, memory_order_relaxed))
        invoke_after_abandon(&guarded, c);
    else
        invoke_guarded(&guarded, c);
    current = outer;
    last_serial = guarded.serial;
    kb_os_flush_output();
    kb_error *err = guarded.has_faulted
                        ? join_errors(guarded.call.error, fault_error(&guarded.fault))
                        : guarded.call.error;
    if (err) kb_os_unlock_all(&guarded.held);
    if (guarded.serial && (err || returned_failure(call.entry, c->result)))
        kb_tracked_orphan(guarded.serial, library->binary, &call);
    return err;
}

kb_error *kb_host_invoke(const kb_host_code *library, const kb_scope *scope, const kb_entry *entry,
                         void **args, void *result, const kb_guest_shape *shape)
{
    return run_guarded(library, (kb_host_call){scope, entry},
                       &(callee){entry->thunk, entry->function, args, result, shape});
}

void kb_host_fail_late(const kb_host_code *library, const kb_scope *scope, const kb_entry *entry)
{
    if (last_serial) kb_tracked_orphan(last_serial, library->binary, &(kb_host_call){scope, entry});
}

typedef struct construction {
    const kb_host_code *library;
    void *const *functions;
    size_t count;
} construction;

static void run_constructors(void *context, void **args, void *result)
{
    (void)args, (void)result;
    const construction *c = context;
    for (size_t i = 0; i < c->count; i++) kb_os_construct(c->functions[i]);
}

static kb_error *construct(void *context)
{
    construction *c = context;
    return run_guarded(c->library, (kb_host_call){0}, &(callee){run_constructors, c});
}

kb_error *kb_host_construct(const kb_host_code *library, kb_os_library *code,
                            kb_os_constructors constructors)
{
    construction c = {library, (void *const *)(kb_os_library_base(code) + constructors.address),
                      constructors.count};
    return kb_host_trap_faults(&(kb_fault_trap){0}, construct, &c);
}

kb_host_call *kb_host_current(void)
{
    return current && current->call.entry ? &current->call : NULL;
}

void kb_host_report(kb_error *err)
{
    if (current)
        current->call.error = kb_error_first(current->call.error, err);
    else
        kb_error_free(err);
}

void kb_host_report_launch(const char *kernel, kb_error *why)
{
    kb_host_report(
        kb_errorf(KB_ERR_DEVICE, "its launch of %s failed: %s", kernel, kb_error_message(why)));
    kb_error_free(why);
}

void kb_host_abandon(kb_error *err)
{
    kb_host_report(err);
    if (current) longjmp(current->exit, 1);
}

kb_error *kb_host_ending_error(kb_guest_ending ending, int status, const char *text)
{
    if (ending == KB_GUEST_EXIT) return kb_errorf(KB_ERR_DEVICE, "it called exit(%d)", status);
    if (ending == KB_GUEST_UNSUPPORTED)
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "the CPU back end cannot run this: %s; run it on a GPU", text);
    return kb_errorf(KB_ERR_DEVICE, "%s", text);
}

void kb_host_escape(kb_guest_ending ending, int status, const char *text)
{
    if (!current) return;
    bool is_main = current->call.entry && kb_equal(current->call.entry->signature->name, "main");
    if (ending != KB_GUEST_EXIT || status || !is_main)
        current->call.error =
            join_errors(current->call.error, kb_host_ending_error(ending, status, text));
    kb_host_abandon(NULL);
}

void kb_host_caught(const char *what)
{
    kb_host_report(kb_errorf(KB_ERR_DEVICE, "it threw a C++ exception: %s", what));
}

/* ---- Hooks for the C library functions that host code calls. */

kb_library_group *kb_host_caller(const void *site)
{
    kb_library_group *group = kb_library_group_at(site);
    return group || !current ? group : kb_library_group_at(current->library->base);
}

uint64_t kb_host_serial(void)
{
    static _Atomic uint64_t last;
    if (current && !current->serial) current->serial = ++last;
    return current ? current->serial : 0;
}

static void on_ending(int status, const char *text)
{
    if (current)
        current->library->table->escape(text ? KB_GUEST_ABORT : KB_GUEST_EXIT, status, text);
}

static kb_os_held *held_locks(void) { return current ? &current->held : NULL; }

/* In a child that host code forks, exit() must end the process, and not return to kernbind. */
static void leave_calls(void) { current = NULL; }

kb_error *kb_host_observe(kb_os_library *code, bool with_locks, bool with_threads)
{
    static const kb_os_observer observer = {on_ending, held_locks, kb_host_caller};
    static atomic_bool watching_forks;
    if (!atomic_exchange(&watching_forks, true)) kb_os_in_forked_child(leave_calls);
    return kb_os_library_observe(code, &observer, with_locks, with_threads);
}

/* ---- std::terminate(), as when a destructor throws. Thrust's destructors throw after a fault. */

typedef struct exceptions { /* The C++ ABI's per-thread __cxa_eh_globals. */
    void *caught;
    unsigned uncaught;
} exceptions;

static struct {
    exceptions *(*exceptions)(void);
    kb_guest_thunk *rethrow;
    _Atomic(kb_os_function) before;
} cxx;

static void on_terminate(void)
{
    if (current) {
        const kb_host_code *library = current->library;
        exceptions *own = cxx.exceptions();
        /* Rethrow the current exception, so that `invoke` catches it and reports its what(). */
        if (own->caught) library->exports->invoke(cxx.rethrow, NULL, NULL, NULL, NULL);
        *own = (exceptions){0}; /* Forget all exceptions: their frames are about to be abandoned. */
        library->table->escape(KB_GUEST_ABORT, 0, "std::terminate() was called");
    }
    kb_os_function before = atomic_load(&cxx.before);
    if (before) before();
    abort();
}

void kb_host_guard_termination(kb_os_library *code)
{
    static atomic_bool is_guarded;
    if (atomic_load(&is_guarded)) return;
    /* Prefer the shared C++ runtime: a library's static runtime would cover only that library. */
    kb_os_library *shared = kb_os_library_if_loaded("libstdc++.so.6");
    if (shared) code = shared;
    kb_os_function set = kb_os_library_symbol(code, "_ZSt13set_terminatePFvvE"),
                   own = kb_os_library_symbol(code, "__cxa_get_globals"),
                   rethrow = kb_os_library_symbol(code, "__cxa_rethrow");
    if (!set || !own || !rethrow || atomic_exchange(&is_guarded, true)) return;
    kb_os_library_keep_holder((void *)set);
    cxx.exceptions = (exceptions * (*)(void)) own;
    cxx.rethrow = (kb_guest_thunk *)rethrow;
    atomic_store(&cxx.before, ((kb_os_function (*)(kb_os_function))set)(on_terminate));
}

/* ---- Faults. */

static void on_fault(const kb_os_event *event)
{
    if (!current || !current_trap || is_in_kernel()) return;
    const kb_allocation *allocation = &current_trap->device_memory;
    bool is_address = event->signal == KB_OS_BAD_ADDRESS,
         is_device_memory =
             is_address && allocation->memory &&
             (uintptr_t)event->address - (uintptr_t)allocation->memory < allocation->size;
    if (!is_device_memory && !is_in_own_code(event)) return;
    current_trap->used_device_memory = is_device_memory;
    current_trap->used_bad_address = is_address && !overflows_stack(event);
    abandon_at(event);
}

kb_error *kb_host_trap_faults(kb_fault_trap *trap, kb_error *(*body)(void *context), void *context)
{
    kb_fault_trap *outer = current_trap;
    current_trap = trap;
    kb_os_provide_signal_stack();
    for (kb_os_signal signal = 0; signal < KB_OS_INTERRUPT; signal++) kb_os_watch(signal, on_fault);
    kb_error *err = body(context);
    for (kb_os_signal signal = 0; signal < KB_OS_INTERRUPT; signal++) kb_os_unwatch(signal);
    current_trap = outer;
    return err;
}
