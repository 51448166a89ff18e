/* Sets up a launch, and shares its teams among the thread pool. */
#include "base/thread_pool.h"
#include "emulator/check/checker.h"
#include "emulator/run/memory.h"

enum { BATCHES_PER_THREAD = 32, PARAMS_ALIGNMENT = 64 };

static kb_error *divide_into_teams(kb_emu_grid *grid)
{
    const kb_emu_launch *launch = grid->launch;
    kb_guest_dim3 own = grid->plan->facts.cluster, size = launch->shape.grid,
                  block = launch->shape.block, cluster = launch->cluster.x ? launch->cluster : own;
    if (own.x && memcmp(&own, &cluster, sizeof own) != 0)
        return kb_errorf(KB_ERR_VALUE, "its clusters must be (%u, %u, %u)", own.x, own.y, own.z);
    grid->has_clusters = cluster.x;
    if (!cluster.x) cluster = (kb_guest_dim3){1, 1, 1};
    uint64_t team_size = (uint64_t)cluster.x * cluster.y * cluster.z;
    if (!team_size || team_size > KB_MOST_CLUSTER || size.x % cluster.x || size.y % cluster.y ||
        size.z % cluster.z)
        return kb_errorf(KB_ERR_VALUE,
                         "the cluster (%u, %u, %u) must divide the grid (%u, %u, %u), and have at "
                         "most %d blocks",
                         cluster.x, cluster.y, cluster.z, size.x, size.y, size.z, KB_MOST_CLUSTER);
    uint64_t threads = (uint64_t)block.x * block.y * block.z;
    uint32_t most = grid->plan->facts.most_threads;
    if (!most || most > KB_CPU_MAX_THREADS) most = KB_CPU_MAX_THREADS;
    if (!threads || threads > most)
        return kb_errorf(KB_ERR_VALUE, "block (%u, %u, %u) must have from 1 to %u threads", block.x,
                         block.y, block.z, most);
    if (launch->shape.shared_bytes + grid->plan->facts.shared_bytes > KB_CPU_MAX_SHARED)
        return kb_errorf(KB_ERR_VALUE, "a block can have at most %d bytes of shared memory",
                         KB_CPU_MAX_SHARED);
    grid->cluster = cluster;
    grid->team_size = (uint32_t)team_size;
    grid->teams = (kb_guest_dim3){size.x / cluster.x, size.y / cluster.y, size.z / cluster.z};
    grid->team_count = (uint64_t)grid->teams.x * grid->teams.y * grid->teams.z;
    grid->threads = (uint32_t)threads;
    grid->crew_count = (grid->threads + KB_CREW_LANES - 1) / KB_CREW_LANES;
    return NULL;
}

static kb_error *run(void *context)
{
    kb_emu_grid *grid = context;
    const kb_emu_launch *launch = grid->launch;
    KB_TRY(kb_plan_of(launch->kernel, &grid->plan));
    KB_TRY(kb_code_of(launch->kernel, &grid->code));
    KB_TRY(divide_into_teams(grid));
    size_t size = grid->plan->params_size;
    char *params = kb_alloc_aligned(&grid->arena, size, PARAMS_ALIGNMENT);
    KB_EACH (at, launch->kernel->ptx->params)
        memcpy(params + (*at)->offset, launch->args[(*at)->number], (*at)->size);
    grid->params = (kb_emu_area){(uintptr_t)params, size, KB_EMU_PARAMETERS, true};
    grid->workspace[0] = sizeof grid->workspace;
    kb_classify_params(grid);
    if (launch->is_checked) grid->checker = KB_NEW(&grid->arena, kb_emu_checker);

    int threads = grid->team_count > 1 && !grid->checker ? kb_thread_pool_size() : 1;
    /* A block that waits mostly waits for the ones just before it, so those should be running. */
    grid->batch =
        grid->plan->may_poll ? 1 : 1 + grid->team_count / ((uint64_t)threads * BATCHES_PER_THREAD);
    kb_thread_pool_run(threads, kb_work_on, grid);
    return grid->error;
}

kb_error *kb_run_grid(const kb_emu_launch *launch, int depth, struct kb_child_launch **tails)
{
    static _Atomic uint64_t serial;
    kb_emu_grid grid = {launch, .depth = depth, .serial = ++serial};
    kb_error *err = kb_arena_run(&grid.arena, run, &grid);
    kb_emu_checker_free(grid.checker);
    kb_arena_free(&grid.arena);
    *tails = grid.tails;
    return err;
}

kb_error *kb_emu_run(const kb_emu_launch *launch) { return kb_run_with_tails(launch, 0); }
