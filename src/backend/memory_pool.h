/* Pools of memory, since asking a driver for it takes up to milliseconds.
 *
 * Giving a block back never touches the device, so it is safe anywhere: in a callback, during a
 * capture, or under another library's lock. The block remembers whose work may still use it, and
 * whoever takes it next deals with that. Idle blocks are freed when a request finds none to suit.
 */
#pragma once

#include <stdatomic.h>

#include "backend/stream_set.h"

enum { KB_MAX_GPUS = 64, KB_SIZE_CLASSES = 8 * 64 };

typedef struct kb_memory_pool { /* Zero is an empty heap. */
    kb_device device;           /* In whose scope its blocks can be freed; set at first use. */
    atomic_size_t idle_limit;   /* A share of that device's memory; likewise. */
    size_t idle_bytes;
    atomic_size_t owned_bytes;             /* Idle or not. */
    struct kb_idle *idle[KB_SIZE_CLASSES]; /* Newest first. */
} kb_memory_pool;

/* Of the device's own memory, or of pinned arrays. */
kb_memory_pool *kb_memory_pool_of(kb_device device, bool mapped);
/* Up to an eighth more, so that arrays which grow slowly find their last block large enough. */
size_t kb_memory_pool_rounded(size_t size);

/* An idle block for `allocation`'s size, at most twice that. Its users are among `tolerated`. */
bool kb_memory_pool_reuse(kb_memory_pool *pool, kb_allocation *allocation, kb_stream_set tolerated);
/* A new one of `size`; or, if the device is full even with the heap emptied, a KB_ERR_MEMORY that
 * says what `purpose` needs. */
kb_error *kb_memory_pool_grow(kb_memory_pool *pool, kb_device device, kb_allocation *allocation,
                              size_t size, const char *purpose);
/* Either, as a heap with no other limit does it. */
kb_error *kb_memory_pool_take(kb_memory_pool *pool, kb_device device, kb_allocation *allocation,
                              kb_stream_set tolerated, const char *purpose);
void kb_memory_pool_give(kb_memory_pool *pool, kb_allocation allocation);
/* Frees idle blocks, largest first, until no more than `bytes` are left. It waits for their users.
 */
kb_error *kb_memory_pool_trim(kb_memory_pool *pool, size_t bytes);
/* Of every heap that has been used. */
kb_error *kb_memory_pools_empty(void);
