/* Memory pools, which exist because a driver can take milliseconds to allocate.
 *
 * Returning an allocation to its pool never touches the device, so it is safe anywhere: in a
 * callback, during a capture, or under a framework's lock. The allocation is then "idle". Its
 * `users` are the streams that may still be using it, and its next owner must wait for those. Idle
 * allocations are freed when a request finds none that fits. */
#pragma once

#include <stdatomic.h>

#include "backend/stream_set.h"

enum { KB_MAX_GPUS = 64, KB_SIZE_CLASSES = 8 * 64 };

typedef struct kb_memory_pool { /* All zeros is a valid, empty pool. */
    kb_device device;           /* The device that frees the memory. Set at first use. */
    atomic_size_t idle_limit;   /* How many idle bytes to keep. Set at first use. */
    size_t idle_bytes;
    atomic_size_t owned_bytes;             /* Both idle and in use. */
    struct kb_idle *idle[KB_SIZE_CLASSES]; /* A list for each size class, newest first. */
} kb_memory_pool;

/* Returns the pool for the device's own memory or, if `mapped`, for pinned arrays. */
kb_memory_pool *kb_memory_pool_of(kb_device device, bool mapped);
/* Rounds a size up by at most an eighth, so that a slowly growing array can reuse its memory. */
size_t kb_memory_pool_rounded(size_t size);

/* Takes an idle allocation of one to about two times `allocation->size`, which only streams in
 * `tolerated` may still be using. Returns false if there is none. */
bool kb_memory_pool_reuse(kb_memory_pool *pool, kb_allocation *allocation, kb_stream_set tolerated);
/* Allocates `size` bytes, which is `allocation->size` rounded up. If the device is full, empties
 * the pool and retries without the rounding. `purpose` names the allocation in a KB_ERR_MEMORY. */
kb_error *kb_memory_pool_grow(kb_memory_pool *pool, kb_device device, kb_allocation *allocation,
                              size_t size, const char *purpose);
/* Reuses an idle allocation if one fits; else trims the pool to its idle limit and allocates. */
kb_error *kb_memory_pool_take(kb_memory_pool *pool, kb_device device, kb_allocation *allocation,
                              kb_stream_set tolerated, const char *purpose);
void kb_memory_pool_give(kb_memory_pool *pool, kb_allocation allocation);
/* Frees idle allocations, largest first, until at most `bytes` are idle. May wait for streams. */
kb_error *kb_memory_pool_trim(kb_memory_pool *pool, size_t bytes);
/* Frees every idle allocation in every pool. */
kb_error *kb_memory_pools_empty(void);
