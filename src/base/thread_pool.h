/* The process's thread pool. Its threads start at first use, and again in a forked child. */
#pragma once

#include <stddef.h>

enum { KB_COPY_THREADS = 12 }; /* More threads do not make a copy faster. */

/* Returns the number of threads, counting the caller's. */
int kb_thread_pool_size(void);
/* Runs `work` on up to `threads` threads, including the caller's, and waits for them all. If the
 * pool is busy, only the caller runs it. So `work` must keep taking tasks until none is left. */
void kb_thread_pool_run(int threads, void (*work)(void *context), void *context);
/* A memcpy that uses several threads for large sizes. */
void kb_thread_pool_copy(void *to, const void *from, size_t size);
