/* Stand-ins for the C and C++ library functions that let loaded code end the process, leave a lock
 * held, or keep running after its module is freed. kb_os_library_observe installs them. */
#include <err.h>
#include <errno.h>
#include <error.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <threads.h>

#include "base/library_group.h"
#include "base/text.h"

static _Atomic(const kb_os_observer *) observer;

/* The real C++ library functions, looked up at run time since the core does not link to them. */
static _Atomic(kb_os_function) guard_acquire, guard_release, guard_abort, start_thread;

/* ---- Functions that end the process or the thread. */

static void on_plain_exit(int status)
{
    observer->end(status, NULL);
    exit(status);
}

static void on_sudden_exit(int status)
{
    observer->end(status, NULL);
    _Exit(status);
}

static void on_quick_exit(int status)
{
    observer->end(status, NULL);
    quick_exit(status);
}

static void on_abort(void)
{
    observer->end(0, "abort() was called");
    abort();
}

static void on_assert(const char *condition, const char *file, unsigned line)
{
    char text[1024];
    snprintf(text, sizeof text, "%s:%u: assertion `%s` failed", file, line, condition);
    observer->end(0, text);
    fprintf(stderr, "%s\n", text);
    abort();
}

static void on_pthread_exit(void *result)
{
    observer->end(0, "pthread_exit() was called");
    pthread_exit(result);
}

#define WARN_AND_EXIT(name, warn)                                           \
    KB_PRINTF(2) static void on_##name(int status, const char *format, ...) \
    {                                                                       \
        va_list values;                                                     \
        va_start(values, format);                                           \
        warn(format, values);                                               \
        va_end(values);                                                     \
        on_plain_exit(status);                                              \
    }

WARN_AND_EXIT(err, vwarn)
WARN_AND_EXIT(errx, vwarnx)

KB_PRINTF(3) static void on_error(int status, int number, const char *format, ...)
{
    char text[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    error(0, number, "%s", text);
    if (status) on_plain_exit(status);
}

/* ---- Locks. pthread_once needs no stand-in, since the C library's longjmp resets it. */

static kb_os_held_lock *find_held(kb_os_held *held, const void *lock)
{
    for (size_t i = held ? held->count : 0; i--;)
        if (held->locks[i].lock == lock) return &held->locks[i];
    return NULL;
}

/* Records that the current call holds `lock`, unless locking it failed. Returns `status`. */
static int note(int status, void *lock, void (*unlock)(void *lock))
{
    kb_os_held *held = status ? NULL : observer->held();
    kb_os_held_lock *known = find_held(held, lock);
    /* A lock in the call's own stack frames vanishes with the call, so it is not recorded. */
    bool is_local = lock > __builtin_frame_address(0) && lock < (void *)held;
    if (known)
        known->depth++;
    else if (held && !is_local && held->count < KB_COUNT(held->locks))
        held->locks[held->count++] = (kb_os_held_lock){lock, unlock, 1};
    return status;
}

static void forget(const void *lock)
{
    kb_os_held *held = observer->held();
    kb_os_held_lock *known = find_held(held, lock);
    if (known && !--known->depth) *known = held->locks[--held->count];
}

void kb_os_unlock_all(kb_os_held *held)
{
    while (held->count)
        for (kb_os_held_lock last = held->locks[--held->count]; last.depth--;)
            last.unlock(last.lock);
}

#define UNLOCKS(X) \
    X(pthread_mutex_unlock) X(pthread_rwlock_unlock) X(pthread_spin_unlock) X(mtx_unlock)

#define X(name)                                         \
    static void call_##name(void *lock) { name(lock); } \
    static int on_##name(void *lock)                    \
    {                                                   \
        forget(lock);                                   \
        return name(lock);                              \
    }
UNLOCKS(X)
#undef X

/* Each row is a locking function and its unlocking function. TIMED functions also take a deadline,
 * and CLOCKED functions take a clock and a deadline. */
#define LOCKS(PLAIN, TIMED, CLOCKED)                         \
    PLAIN(pthread_mutex_lock, pthread_mutex_unlock)          \
    PLAIN(pthread_mutex_trylock, pthread_mutex_unlock)       \
    TIMED(pthread_mutex_timedlock, pthread_mutex_unlock)     \
    PLAIN(pthread_rwlock_rdlock, pthread_rwlock_unlock)      \
    PLAIN(pthread_rwlock_wrlock, pthread_rwlock_unlock)      \
    PLAIN(pthread_rwlock_tryrdlock, pthread_rwlock_unlock)   \
    PLAIN(pthread_rwlock_trywrlock, pthread_rwlock_unlock)   \
    TIMED(pthread_rwlock_timedrdlock, pthread_rwlock_unlock) \
    TIMED(pthread_rwlock_timedwrlock, pthread_rwlock_unlock) \
    PLAIN(pthread_spin_lock, pthread_spin_unlock)            \
    PLAIN(pthread_spin_trylock, pthread_spin_unlock)         \
    PLAIN(mtx_lock, mtx_unlock)                              \
    PLAIN(mtx_trylock, mtx_unlock)                           \
    TIMED(mtx_timedlock, mtx_unlock)                         \
    CLOCKED_LOCKS(CLOCKED)

#if __GLIBC_PREREQ(2, 30)
#define CLOCKED_LOCKS(X)                                 \
    X(pthread_mutex_clocklock, pthread_mutex_unlock)     \
    X(pthread_rwlock_clockrdlock, pthread_rwlock_unlock) \
    X(pthread_rwlock_clockwrlock, pthread_rwlock_unlock)
#else
#define CLOCKED_LOCKS(X)
#endif

#define PLAIN(name, unlock) \
    static int on_##name(void *lock) { return note(name(lock), lock, call_##unlock); }
#define TIMED(name, unlock)                                        \
    static int on_##name(void *lock, const struct timespec *limit) \
    {                                                              \
        return note(name(lock, limit), lock, call_##unlock);       \
    }
#define CLOCKED(name, unlock)                                                       \
    static int on_##name(void *lock, clockid_t clock, const struct timespec *limit) \
    {                                                                               \
        return note(name(lock, clock, limit), lock, call_##unlock);                 \
    }
LOCKS(PLAIN, TIMED, CLOCKED)

/* A function's static variable is locked while its initialiser runs. If the call is cut short, the
 * lock is released as after an exception, so the next call runs the initialiser again. */
static int on_guard_acquire(void *guard)
{
    int is_taken = ((int (*)(void *))guard_acquire)(guard);
    note(!is_taken, guard, (void (*)(void *))guard_abort);
    return is_taken;
}

static void on_guard_release(void *guard)
{
    forget(guard);
    ((void (*)(void *))guard_release)(guard);
}

static void on_guard_abort(void *guard)
{
    forget(guard);
    ((void (*)(void *))guard_abort)(guard);
}

/* ---- Threads. Each thread retains the library group whose code it runs. */

static void release_group(void *group) { kb_library_group_release_later(group); }

static void hold_while_running(kb_library_group *retained)
{
    if (retained) kb_library_group_at_thread_end(retained, release_group, retained);
}

typedef struct start {
    void *(*body)(void *context);
    void *context;
    kb_library_group *group;
} start;

static void *run_thread(void *context)
{
    start own = *(start *)context;
    free(context);
    hold_while_running(own.group);
    return own.body(own.context);
}

static int on_pthread_create(pthread_t *out, const pthread_attr_t *options, void *(*body)(void *),
                             void *context)
{
    start *s = malloc(sizeof *s);
    if (!s) return EAGAIN;
    *s = (start){body, context, kb_library_group_retain_at((const void *)body)};
    int status = pthread_create(out, options, run_thread, s);
    if (status) {
        kb_library_group_release_later(s->group);
        free(s);
    }
    return status;
}

typedef struct state { /* libstdc++'s std::thread::_State, as the C++ ABI lays it out. */
    const struct state_methods {
        void (*destroy)(struct state *), (*delete)(struct state *), (*run)(struct state *);
    } *methods;
} state;

typedef struct holding_state {
    state base, *inner;
    kb_library_group *group; /* Retained here until the new thread takes over the reference. */
} holding_state;

static void run_state(state *base)
{
    holding_state *own = (holding_state *)base;
    hold_while_running(own->group);
    own->group = NULL;
    own->inner->methods->run(own->inner);
}

static void delete_state(state *base)
{
    holding_state *own = (holding_state *)base;
    own->inner->methods->delete(own->inner);
    kb_library_group_release_later(own->group);
    free(own);
}

/* Stands in for the start of a std::thread; `owner` is a std::unique_ptr. If there is no memory for
 * the wrapper, the library group is never released. */
static void on_start_thread(void *thread, state **owner, void *unused)
{
    static const struct state_methods methods = {NULL, delete_state, run_state};
    kb_library_group *group = kb_library_group_retain_at((const void *)(*owner)->methods->run);
    holding_state *own = malloc(sizeof *own);
    if (own) {
        *own = (holding_state){{&methods}, *owner, group};
        *owner = &own->base;
    }
    ((void (*)(void *, state **, void *))start_thread)(thread, owner, unused);
}

/* ---- Thread-local objects. We run their destructors, since the C library would keep their code
 * loaded until the thread exits. */

static int on_thread_atexit(void (*destroy)(void *object), void *object, void *in_library)
{
    return kb_library_group_at_thread_end(kb_library_group_at(in_library), destroy, object) ? 0
                                                                                            : -1;
}

static struct key { /* The pthread keys that library groups created, indexed by key. */
    _Atomic(kb_library_group *) group;
    void (*_Atomic destroy)(void *value);
    atomic_uintptr_t ticket; /* serial * PTHREAD_KEYS_MAX + key: unique even if a key is reused. */
} keys[PTHREAD_KEYS_MAX];

static int on_key_create(pthread_key_t *out, void (*destroy)(void *value))
{
    static atomic_uintptr_t serial;
    int status = pthread_key_create(out, destroy);
    if (status || *out >= KB_COUNT(keys)) return status;
    kb_library_group *group = kb_library_group_at((const void *)destroy);
    struct key *key = &keys[*out];
    key->ticket = ++serial * KB_COUNT(keys) + *out;
    key->destroy = destroy;
    key->group = group ? group : observer->caller(__builtin_return_address(0));
    return 0;
}

static int on_key_delete(pthread_key_t number)
{
    if (number < KB_COUNT(keys)) {
        keys[number].group = NULL;
        keys[number].ticket = 0;
    }
    return pthread_key_delete(number);
}

static void destroy_value(void *ticket)
{
    pthread_key_t number = (pthread_key_t)((uintptr_t)ticket % KB_COUNT(keys));
    void *value = keys[number].ticket == (uintptr_t)ticket ? pthread_getspecific(number) : NULL;
    if (!value) return;
    pthread_setspecific(number, NULL);
    keys[number].destroy(value);
}

static int on_setspecific(pthread_key_t number, const void *value)
{
    struct key *key = value && number < KB_COUNT(keys) ? &keys[number] : NULL;
    kb_library_group *group = key && key->destroy ? key->group : NULL;
    if (group) kb_library_group_once_at_thread_end(group, destroy_value, (void *)key->ticket);
    return pthread_setspecific(number, value);
}

void kb_os_forget_keys(const kb_library_group *group, bool deletes)
{
    for (pthread_key_t number = 0; number < KB_COUNT(keys); number++) {
        if (keys[number].group != group) continue;
        keys[number].group = NULL;
        if (deletes) on_key_delete(number);
    }
}

/* ---- Choosing the stand-in for each import. */

static const struct hook {
    const char *name;
    kb_os_function function;
    _Atomic(kb_os_function) *real; /* Where to store the real function, if the stand-in needs it. */
} endings[] = {{"exit", (kb_os_function)on_plain_exit},
               {"_exit", (kb_os_function)on_sudden_exit},
               {"_Exit", (kb_os_function)on_sudden_exit},
               {"quick_exit", (kb_os_function)on_quick_exit},
               {"err", (kb_os_function)on_err},
               {"errx", (kb_os_function)on_errx},
               {"error", (kb_os_function)on_error},
               {"abort", on_abort},
               {"__assert_fail", (kb_os_function)on_assert},
               {"pthread_exit", (kb_os_function)on_pthread_exit},
               {"__cxa_guard_acquire", (kb_os_function)on_guard_acquire, &guard_acquire},
               {"__cxa_guard_release", (kb_os_function)on_guard_release, &guard_release},
               {"__cxa_guard_abort", (kb_os_function)on_guard_abort, &guard_abort},
               {0}};

#define NAMED(name, ...) {#name, (kb_os_function)on_##name},
#define UNLOCK(name) NAMED(name, )
static const struct hook locks[] = {LOCKS(NAMED, NAMED, NAMED) UNLOCKS(UNLOCK){0}};

static const struct hook threads[] = {
    {"pthread_create", (kb_os_function)on_pthread_create},
    {"pthread_key_create", (kb_os_function)on_key_create},
    {"pthread_key_delete", (kb_os_function)on_key_delete},
    {"pthread_setspecific", (kb_os_function)on_setspecific},
    {"__cxa_thread_atexit", (kb_os_function)on_thread_atexit},
    {"__cxa_thread_atexit_impl", (kb_os_function)on_thread_atexit},
    {"_ZNSt6thread15_M_start_threadESt10unique_ptrINS_6_StateESt14default_deleteIS1_EEPFvvE",
     (kb_os_function)on_start_thread, &start_thread},
    {0}};

static void find_real(kb_os_library *library, const struct hook *hooks)
{
    for (const struct hook *hook = hooks; hook->name; hook++) {
        kb_os_function real =
            hook->real && !*hook->real ? kb_os_library_symbol(library, hook->name) : NULL;
        if (!real) continue;
        kb_os_library_keep_holder((const void *)real);
        *hook->real = real;
    }
}

static kb_os_function choose(kb_os_library *library, const char *name, const void *hooks)
{
    for (const struct hook *hook = hooks; hook->name; hook++) {
        if (!kb_equal(hook->name, name)) continue;
        if (hook->real) find_real(library, hooks);
        return !hook->real || *hook->real ? hook->function : NULL;
    }
    return NULL;
}

/* Like choose(), but never lets the library's group unload if the library imports a function such
 * as sigaction, after which the process may call the library's code at any time. */
static kb_os_function choose_for_group(kb_os_library *library, const char *name, const void *hooks)
{
    kb_os_function hook = choose(library, name, hooks);
    if (!hook && kb_name_in(name, "signal __sysv_signal sigaction on_exit timer_create clone "
                                  "thrd_create tss_create _ZNSt6thread15_M_start_thread* "
                                  "_ZSt13set_terminate* _ZSt15set_new_handler*"))
        kb_library_group_retain_at(kb_os_library_extent(library).data);
    return hook;
}

kb_error *kb_os_library_observe(kb_os_library *library, const kb_os_observer *all_calls,
                                bool with_locks, bool with_threads)
{
    observer = all_calls;
    KB_TRY(kb_os_library_rebind(library, choose, endings));
    if (with_locks) KB_TRY(kb_os_library_rebind(library, choose, locks));
    return with_threads ? kb_os_library_rebind(library, choose_for_group, threads) : NULL;
}
