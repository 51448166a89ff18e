/* One launch, shared by the threads that work on it.
 *
 * A thread runs one block at a time, and the block's shared memory is that thread's own. So a block
 * that waits for others needs them on other threads: at a grid's first barrier each block that has
 * not started gets one, and a kernel's launch runs at once on one while its parent waits. Blocks
 * that spin get them as spin.c says. */
#pragma once

#include <stdatomic.h>

#include "backend/host_code.h"

typedef struct kb_cpu_call { /* What the launches of one call share. */
    unsigned interrupts;     /* How many came before it. */
    atomic_bool asserted;    /* A kernel failed an assertion. */
} kb_cpu_call;

typedef struct kb_grid_launch {
    const char *name;
    kb_guest_shape shape;
    kb_guest_row_function *function;
    const void *closure;
    size_t closure_size;
    const kb_host_code *library; /* NULL while its static constructors run. */
    kb_cpu_call *call;
} kb_grid_launch;

typedef struct kb_grid {
    const kb_grid_launch *launch;
    uint64_t block_count, batch;
    int depth; /* Of launches by kernels. */
    _Atomic uint64_t next_block;
    _Atomic(kb_error *) error; /* The first; it stops the rest. */
    atomic_uint running;       /* Threads that are at its blocks. */

    kb_os_mutex mutex; /* Guards the rest. */
    kb_os_condition moved;
    uint64_t arrived, ended, barriers;
    struct { /* spin.c */
        uint64_t ballot, votes, rounds;
        int64_t since;
    } stall;
    struct kb_extra_thread *extras;
    struct kb_helper *helpers; /* Idle ones. */
    struct kb_tail_launch *first_tail, *last_tail;
} kb_grid;

/* Both return when the grid has ended, with all that it launched; unless it is a tail launch. */
kb_error *kb_grid_run(const kb_grid_launch *launch);
kb_error *kb_grid_run_child(kb_grid *parent, const kb_grid_launch *launch);

bool kb_grid_next_batch(kb_grid *grid, uint64_t *out_first, uint64_t *out_end);
void kb_grid_note_ended(kb_grid *grid, uint64_t blocks);
void kb_grid_fail(kb_grid *grid, kb_error *err); /* Takes `err`. */
/* Needs the mutex. Starts a thread for the blocks [first, end), and for what batches are left. */
void kb_grid_add_thread(kb_grid *grid, uint64_t first, uint64_t end);
uint64_t kb_grid_most_resident(void); /* Blocks that can wait for each other. */
/* Takes over the blocks [first, end) from the caller. False if the grid has failed. */
bool kb_grid_barrier(kb_grid *grid, uint64_t first, uint64_t end);
