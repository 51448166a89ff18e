/* The threads that share out work. They start at first need, and anew after a fork. */
#pragma once

#include <stddef.h>

enum { KB_COPY_THREADS = 12 }; /* More add nothing to a copy. */

/* The number of threads, with the caller's. */
int kb_thread_pool_size(void);
/* Runs `work` on up to `threads` threads, and returns when all have finished. The caller is one of
 * them, and the only one if the pool is taken; so each must go on until no work is left. */
void kb_thread_pool_run(int threads, void (*work)(void *context), void *context);
/* memcpy, shared out if it is large. */
void kb_thread_pool_copy(void *to, const void *from, size_t size);
