#include "base/locked.h"

static uint32_t forks;

static void count_fork(void) { forks++; }

static bool add_user(kb_lock *lock)
{
    static atomic_bool watching_forks;
    if (!atomic_load(&watching_forks) && !atomic_exchange(&watching_forks, true))
        kb_os_in_forked_child(count_fork);
    uint64_t users = atomic_load(&lock->users);
    do {
        if ((uint32_t)users && users >> 32 != forks) return false;
    } while (!atomic_compare_exchange_weak(&lock->users, &users,
                                           (uint64_t)forks << 32 | ((uint32_t)users + 1)));
    return true;
}

kb_error *kb_run_locked(kb_lock *lock, kb_arena *arena, kb_error *(*body)(void *context),
                        void *context)
{
    if (!add_user(lock))
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "this process was forked while another thread was building this module "
                         "or op; load it again here, or start workers with multiprocessing's "
                         "\"spawn\" method");
    kb_os_lock(&lock->mutex);
    kb_error *err = kb_arena_run(arena, body, context);
    kb_os_unlock(&lock->mutex);
    atomic_fetch_sub(&lock->users, 1);
    return err;
}
