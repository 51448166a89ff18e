/* Pools of memory, since asking a driver for it takes up to milliseconds.
 *
 * Giving a block back never touches the device, so it is safe anywhere: in a callback, during a
 * capture, or under another library's lock. The block remembers whose work may still use it, and
 * whoever takes it next deals with that. Idle blocks are freed when a request finds none to suit.
 */
#ifndef KB_BACKEND_HEAP_H
#define KB_BACKEND_HEAP_H

#include <stdatomic.h>

#include "backend/stream_set.h"

enum { KB_MAX_GPUS = 64, KB_HEAP_CLASSES = 8 * 64 };

typedef struct kb_heap {      /* Zero is an empty heap. */
    kb_device device;         /* In whose scope its blocks can be freed; set at first use. */
    atomic_size_t idle_limit; /* A share of that device's memory; likewise. */
    size_t idle_bytes;
    atomic_size_t owned_bytes;             /* Idle or not. */
    struct kb_idle *idle[KB_HEAP_CLASSES]; /* Newest first. */
} kb_heap;

/* Of the device's own memory, or of pinned arrays. */
kb_heap *kb_heap_of(kb_device device, bool mapped);
/* Up to an eighth more, so that arrays which grow slowly find their last block large enough. */
size_t kb_heap_rounded(size_t size);

/* An idle block for `block`'s size, at most twice that. Its users are among `tolerated`. */
bool kb_heap_reuse(kb_heap *heap, kb_block *block, kb_lanes tolerated);
/* A new one of `size`; or, if the device is full even with the heap emptied, a KB_ERR_MEMORY that
 * says what `purpose` needs. */
kb_error *kb_heap_grow(kb_heap *heap, kb_device device, kb_block *block, size_t size,
                       const char *purpose);
/* Either, as a heap with no other limit does it. */
kb_error *kb_heap_take(kb_heap *heap, kb_device device, kb_block *block, kb_lanes tolerated,
                       const char *purpose);
void kb_heap_give(kb_heap *heap, kb_block block);
/* Frees idle blocks, largest first, until no more than `bytes` are left. It waits for their users.
 */
kb_error *kb_heap_trim(kb_heap *heap, size_t bytes);
/* Of every heap that has been used. */
kb_error *kb_heaps_empty(void);

#endif
