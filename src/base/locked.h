/* Work on an arena that threads share. It may take long, as when it runs a compiler, so a fork does
 * not wait for it. */
#pragma once

#include <stdatomic.h>

#include "base/os.h"

typedef struct kb_lock { /* Zero is ready. */
    kb_os_mutex mutex;
    /* The low half: how many hold it or wait. The high half: how many forks preceded them. */
    _Atomic uint64_t users;
} kb_lock;

/* As kb_arena_run, with the lock held. It is not reentrant. In a process that was forked while
 * another thread held the lock, what it guards may be half changed, and this fails. */
kb_error *kb_run_locked(kb_lock *lock, kb_arena *arena, kb_error *(*body)(void *context),
                        void *context);
