/* Runs blocks on the calling thread.
 *
 * A block starts as a plain loop over its threads. At the first barrier or warp operation, the
 * threads that have not run yet get fibers, and all take turns: one warp runs until none of its
 * lanes can, then the next. A thread that may be spinning yields, and runs again when no other can.
 *
 * After a barrier, every warp first runs as far as its next warp operation. Many kernels read a
 * shared value there and overwrite it after a warp reduction, with no barrier between: a race that
 * a GPU hides, and that would always be lost if one warp ran on ahead. */
#pragma once

#include "backend/cpu/native/worker.h"

/* Runs the blocks [first, end), and then takes batches until none is left. */
void kb_blocks_run(kb_grid *grid, uint64_t first, uint64_t end);

/* Stops the running block, and fails its grid. Takes `err`; with NULL the grid is left as it is. */
_Noreturn void kb_block_fail(kb_error *err);

/* See kb_core_table. */
void *kb_block_dynamic_shared(void);
void kb_block_barrier(void *worker, unsigned thread, int predicate);
unsigned kb_block_votes(void);
void kb_block_exchange(unsigned thread, unsigned mask, unsigned long long value,
                       const kb_guest_offers **out_offers);
void kb_block_converge(unsigned thread, unsigned long long site,
                       const kb_guest_offers **out_offers);
int kb_block_poll(unsigned thread, unsigned long long seen);
void kb_block_grid_barrier(void);
