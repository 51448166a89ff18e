/* Runs blocks on the calling thread.
 *
 * A block starts as a plain loop over its threads. At the first barrier or warp operation, the
 * threads that have not run yet get fibers, and all take turns: one warp runs until none of its
 * lanes can, then the next.
 *
 * After a barrier, every warp first runs as far as its next warp operation. Many kernels read a
 * shared value there and overwrite it after a warp reduction, with no barrier between: a race that
 * a GPU hides, and that would always be lost if one warp ran on ahead. */
#ifndef KB_BACKEND_CPU_BLOCK_H
#define KB_BACKEND_CPU_BLOCK_H

#include <stdatomic.h>

#include "base/error.h"
#include "guest/table.h"

/* One launch, shared by the threads that work on it. */
typedef struct kb_grid {
    const kb_guest_shape *shape;
    kb_guest_row_function *function;
    const void *closure;
    uint64_t block_count, batch;
    _Atomic uint64_t next_block;
    _Atomic(kb_error *) error; /* The first; it stops the rest. */
} kb_grid;

/* Takes batches of blocks until none is left. */
void kb_grid_work(kb_grid *grid);

bool kb_block_is_running(void);
/* Stops the running block, and fails its grid. Takes `err`. */
_Noreturn void kb_block_fail(kb_error *err);

/* See kb_guest_host. */
void *kb_block_dynamic_shared(void);
int kb_block_is_private(size_t address);
unsigned kb_block_barrier(unsigned thread, int predicate, unsigned *out_arrived);
unsigned kb_block_exchange(unsigned thread, unsigned mask, unsigned long long value,
                           const unsigned long long **out_values);
unsigned kb_block_converge(unsigned thread, unsigned long long site);

#endif
