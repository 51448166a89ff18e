#include "backend/cpu/native/grid.h"

#include <fenv.h>
#include <stdlib.h>

#include "backend/backend.h"
#include "backend/cpu/native/block.h"
#include "base/thread_pool.h"

enum {
    BATCHES_PER_THREAD = 32,
    MOST_DEPTH = 64,
    LEAST_RESIDENT = 1024, /* Blocks: what fits a GPU should run here too. */
    CLOSURE_ALIGNMENT = 256
};

bool kb_grid_next_batch(kb_grid *grid, uint64_t *out_first, uint64_t *out_end)
{
    uint64_t first = atomic_fetch_add(&grid->next_block, grid->batch);
    if (first >= grid->block_count) return false;
    *out_first = first;
    *out_end = kb_least(first + grid->batch, grid->block_count);
    return true;
}

void kb_grid_fail(kb_grid *grid, kb_error *err)
{
    kb_error *none = NULL;
    if (!atomic_compare_exchange_strong(&grid->error, &none, err)) kb_error_free(err);
}

/* ---- Blocks that wait for each other. */

typedef struct kb_extra_thread {
    kb_grid *grid;
    uint64_t first, end;
    kb_os_thread thread;
    struct kb_extra_thread *next;
} extra_thread;

static void *run_extra(void *context)
{
    const extra_thread *extra = context;
    kb_blocks_run(extra->grid, extra->first, extra->end);
    return NULL;
}

static kb_error *no_thread(void)
{
    return kb_errorf(KB_ERR_DEVICE, "the system will not start another thread");
}

void kb_grid_add_thread(kb_grid *grid, uint64_t first, uint64_t end)
{
    extra_thread *extra = malloc(sizeof *extra);
    if (extra) *extra = (extra_thread){grid, first, end, .next = grid->extras};
    if (extra && kb_os_thread_start(run_extra, extra, &extra->thread)) {
        grid->extras = extra;
    } else {
        free(extra);
        kb_grid_fail(grid, no_thread());
    }
}

static void start_threads(kb_grid *grid, uint64_t first, uint64_t end)
{
    for (; first < end && !atomic_load(&grid->error); first++)
        kb_grid_add_thread(grid, first, first + 1);
}

uint64_t kb_grid_most_resident(void)
{
    uint64_t most = (uint64_t)kb_thread_pool_size() * KB_CPU_BLOCKS_PER_PROCESSOR;
    return most < LEAST_RESIDENT ? LEAST_RESIDENT : most;
}

void kb_grid_note_ended(kb_grid *grid, uint64_t blocks)
{
    if (!blocks && !atomic_load(&grid->error)) return;
    kb_os_lock(&grid->mutex);
    grid->ended += blocks;
    if (grid->arrived) kb_os_condition_wake_all(&grid->moved);
    kb_os_unlock(&grid->mutex);
}

bool kb_grid_barrier(kb_grid *grid, uint64_t first, uint64_t end)
{
    uint64_t most = kb_grid_most_resident();
    if (grid->block_count > most)
        kb_grid_fail(grid, kb_too_many_blocks(&grid->launch->shape, most));
    kb_os_lock(&grid->mutex);
    start_threads(grid, atomic_exchange(&grid->next_block, grid->block_count), grid->block_count);
    start_threads(grid, first, end);
    uint64_t barrier = grid->barriers;
    if (++grid->arrived == grid->block_count) {
        grid->arrived = 0;
        grid->barriers++;
        kb_os_condition_wake_all(&grid->moved);
    }
    while (grid->barriers == barrier && !grid->ended && !atomic_load(&grid->error))
        kb_os_condition_wait(&grid->moved, &grid->mutex);
    if (grid->barriers == barrier && grid->ended)
        kb_grid_fail(
            grid,
            kb_errorf(KB_ERR_DEVICE,
                      "deadlock: a block ended while others wait for it to synchronise the grid"));
    kb_os_unlock(&grid->mutex);
    return !atomic_load(&grid->error);
}

/* A thread that is being joined may still start others. */
static void join_extras(kb_grid *grid)
{
    for (;;) {
        kb_os_lock(&grid->mutex);
        extra_thread *extra = grid->extras;
        if (extra) grid->extras = extra->next;
        kb_os_unlock(&grid->mutex);
        if (!extra) return;
        kb_os_thread_join(extra->thread);
        free(extra);
    }
}

/* ---- Launches by kernels. */

typedef struct kb_helper { /* A thread that runs a grid's children, one at a time. */
    kb_os_thread thread;
    kb_os_mutex mutex;
    kb_os_condition turned;
    const kb_grid_launch *job; /* NULL once it is done. */
    int depth;
    bool dismissed;
    kb_error *error;
    struct kb_helper *next;
} helper;

typedef struct kb_tail_launch {
    kb_grid_launch launch;
    struct kb_tail_launch *next;
    _Alignas(CLOSURE_ALIGNMENT) char closure[];
} tail;

static kb_error *run_with_tails(const kb_grid_launch *launch, int depth);

static void *serve(void *context)
{
    helper *h = context;
    kb_os_lock(&h->mutex);
    for (;;) {
        while (!h->job && !h->dismissed) kb_os_condition_wait(&h->turned, &h->mutex);
        if (!h->job) break;
        h->error = run_with_tails(h->job, h->depth);
        h->job = NULL;
        kb_os_condition_wake_all(&h->turned);
    }
    kb_os_unlock(&h->mutex);
    return NULL;
}

static helper *hire(kb_grid *grid)
{
    kb_os_lock(&grid->mutex);
    helper *h = grid->helpers;
    if (h) grid->helpers = h->next;
    kb_os_unlock(&grid->mutex);
    if (h || !(h = calloc(1, sizeof *h))) return h;
    h->depth = grid->depth + 1;
    if (kb_os_thread_start(serve, h, &h->thread)) return h;
    free(h);
    return NULL;
}

static void dismiss_helpers(kb_grid *grid)
{
    for (helper *h; (h = grid->helpers); free(h)) {
        grid->helpers = h->next;
        kb_os_lock(&h->mutex);
        h->dismissed = true;
        kb_os_condition_wake_all(&h->turned);
        kb_os_unlock(&h->mutex);
        kb_os_thread_join(h->thread);
    }
}

static kb_error *add_tail(kb_grid *grid, const kb_grid_launch *launch)
{
    tail *t = aligned_alloc(CLOSURE_ALIGNMENT,
                            kb_round_up(sizeof *t + launch->closure_size, CLOSURE_ALIGNMENT));
    if (!t) return kb_error_no_memory();
    t->launch = *launch;
    t->launch.closure = memcpy(t->closure, launch->closure, launch->closure_size);
    t->next = NULL;
    kb_os_lock(&grid->mutex);
    *(grid->first_tail ? &grid->last_tail->next : &grid->first_tail) = t;
    grid->last_tail = t;
    kb_os_unlock(&grid->mutex);
    return NULL;
}

kb_error *kb_grid_run_child(kb_grid *parent, const kb_grid_launch *launch)
{
    if (launch->shape.is_tail) return add_tail(parent, launch);
    if (parent->depth == MOST_DEPTH)
        return kb_errorf(KB_ERR_DEVICE,
                         "kernels launch kernels over %d deep, which is the CPU back end's limit",
                         MOST_DEPTH);
    helper *h = hire(parent);
    if (!h) return no_thread();
    kb_os_lock(&h->mutex);
    h->job = launch;
    kb_os_condition_wake_all(&h->turned);
    while (h->job) kb_os_condition_wait(&h->turned, &h->mutex);
    kb_error *err = h->error;
    kb_os_unlock(&h->mutex);
    kb_os_lock(&parent->mutex);
    h->next = parent->helpers;
    parent->helpers = h;
    kb_os_unlock(&parent->mutex);
    return err && !parent->depth ? kb_error_prefix(err, "in its launch of %s, ", launch->name)
                                 : err;
}

/* ---- Running. */

static void work_on(void *grid) { kb_blocks_run(grid, 0, 0); }

/* Puts the grid's tail launches in front of `*pending`. */
static kb_error *run_alone(const kb_grid_launch *launch, int depth, tail **pending)
{
    kb_guest_dim3 size = launch->shape.grid;
    uint64_t blocks = (uint64_t)size.x * size.y * size.z;
    int threads = blocks > 1 ? kb_thread_pool_size() : 1;
    KB_TRY(kb_signals_interruption(launch->call));
    kb_grid grid = {launch, blocks, 1 + blocks / ((uint64_t)threads * BATCHES_PER_THREAD), depth};
    kb_thread_pool_run(threads, work_on, &grid);
    join_extras(&grid);
    dismiss_helpers(&grid);
    if (grid.first_tail) {
        grid.last_tail->next = *pending;
        *pending = grid.first_tail;
    }
    return atomic_load(&grid.error);
}

static kb_error *run_with_tails(const kb_grid_launch *launch, int depth)
{
    tail *pending = NULL;
    kb_error *err = run_alone(launch, depth, &pending);
    for (tail *t; (t = pending); free(t)) {
        pending = t->next;
        if (!err) err = run_alone(&t->launch, depth, &pending);
    }
    return err;
}

kb_error *kb_grid_run(const kb_grid_launch *launch)
{
    fenv_t callers; /* As on a GPU, the host's rounding and flushing do not reach a kernel. */
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    kb_error *err = run_with_tails(launch, 0);
    fesetenv(&callers);
    return err;
}
