/* A lock for an arena that threads share. The lock may be held for long, as while a compiler runs,
 * so fork() does not wait for it. */
#pragma once

#include <stdatomic.h>

#include "base/os.h"

typedef struct kb_lock { /* A zeroed lock is unlocked. */
    kb_os_mutex mutex;
    /* Low 32 bits: how many threads hold or await the lock. High 32 bits: the fork count when they
     * arrived. A forked child has a higher count, and so knows that they are its parent's. */
    _Atomic uint64_t users;
} kb_lock;

/* Calls kb_arena_run with the lock held. It is not reentrant. It fails in a process that was forked
 * while another thread held the lock, since the guarded data may be half changed. */
kb_error *kb_run_locked(kb_lock *lock, kb_arena *arena, kb_error *(*body)(void *context),
                        void *context);
