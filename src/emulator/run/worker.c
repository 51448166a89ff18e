/* Runs teams on one thread of the host.
 *
 * A team runs until it ends, or all its lanes wait. If they spin, it may be waiting for a block
 * that has not started, so the worker keeps it and starts more. The launch is a deadlock once every
 * worker's teams have spun for long with nothing changing. */
#include <fenv.h>
#include <stdlib.h>

#include "base/thread_pool.h"
#include "emulator/check/checker.h"

enum {
    LEAST_RESIDENT = 1024, /* Blocks: a grid that fits on a GPU should run here too. */
    TEAMS_PER_LOOK = 64,
    NAP_NS = 50000,
    STALL_NS = 200000,
    GRID_BARRIER_NS = 200000000,
    LONG_NS = 1000000000 /* A loop that keeps changing something may still be waiting. */
};

static _Thread_local kb_emu_worker *running;

size_t kb_emu_most_resident(void)
{
    size_t most = (size_t)kb_thread_pool_size() * KB_CPU_BLOCKS_PER_PROCESSOR;
    return most < LEAST_RESIDENT ? LEAST_RESIDENT : most;
}

bool kb_emu_is_running(void) { return running; }

void kb_emu_fault(const void *address)
{
    kb_emu_worker *w = running;
    if (!w || !w->crew) return;
    w->bad_address = address;
    longjmp(w->failure, 2);
}

void kb_look_around(kb_emu_worker *w)
{
    const kb_emu_launch *launch = w->grid->launch;
    kb_error *err = launch->host->interruption(launch->context);
    if (err || w->grid->error) kb_fail(w, err);
}

/* ---- Teams. */

static kb_team *make_team(kb_emu_worker *w)
{
    const kb_emu_grid *grid = w->grid;
    size_t shared_size = grid->plan->shared_size + grid->launch->shape.shared_bytes;
    kb_team *team = kb_alloc(&w->arena, 1, sizeof *team + grid->team_size * sizeof *team->blocks);
    for (uint32_t rank = 0; rank < grid->team_size; rank++) {
        kb_block *block = &team->blocks[rank];
        block->team = team;
        block->rank = rank;
        if (shared_size) block->shared = kb_alloc_aligned(&w->arena, shared_size, 64);
        for (uint32_t i = 0; i < grid->crew_count; i++) block->crews[i] = kb_crew_new(w, block, i);
    }
    return team;
}

static void begin_block(const kb_emu_grid *grid, kb_block *block, kb_guest_dim3 team)
{
    kb_guest_dim3 size = grid->launch->shape.grid, own = kb_place_in(grid->cluster, block->rank);
    kb_guest_dim3 at = block->index =
        (kb_guest_dim3){team.x * grid->cluster.x + own.x, team.y * grid->cluster.y + own.y,
                        team.z * grid->cluster.z + own.z};
    block->number = at.x + size.x * (at.y + (uint64_t)size.y * at.z);
    block->live_warps = (grid->threads + KB_WARP_LANES - 1) / KB_WARP_LANES;
    KB_EACH_BIT (id, block->busy_barriers) block->barriers[id] = (kb_barrier){0};
    block->busy_barriers = 0;
    if (grid->plan->reserved_end)
        memset(block->shared + grid->plan->reserved_end - kb_reserved_shared.size, 0,
               kb_reserved_shared.size);
    if (grid->checker) kb_check_block_began(block);
    for (size_t i = 0; i < grid->crew_count; i++) kb_crew_begin(block->crews[i]);
}

/* Returns NULL if the grid has no more. */
static kb_team *begin_team(kb_emu_worker *w)
{
    kb_emu_grid *grid = w->grid;
    if (w->next_team >= w->end_team) {
        if (grid->next_team >= grid->team_count) return NULL;
        w->next_team = atomic_fetch_add(&grid->next_team, grid->batch);
        w->end_team = kb_least(w->next_team + grid->batch, grid->team_count);
        if (w->next_team >= w->end_team) return NULL;
    }
    if (w->started++ % TEAMS_PER_LOOK == 0) kb_look_around(w);
    kb_team *team = w->unused_teams ? w->unused_teams : make_team(w);
    w->unused_teams = team->next;
    team->is_in_barrier = false;
    kb_guest_dim3 place = kb_place_in(grid->teams, w->next_team++);
    for (size_t rank = 0; rank < grid->team_size; rank++)
        begin_block(grid, &team->blocks[rank], place);
    return team;
}

/* Runs a team until no lane can go on but those that have yielded. Returns whether it has ended,
 * and is then unused. */
static bool run_team(kb_emu_worker *w, kb_team *team)
{
    const kb_emu_grid *grid = w->grid;
    kb_block *end = team->blocks + grid->team_size;
    bool is_live = true, has_yielded = false;
    for (bool has_run = true; has_run && is_live;) {
        has_run = is_live = false;
        for (kb_block *block = team->blocks; block < end; block++) {
            for (size_t i = 0; i < grid->crew_count; i++) has_run |= kb_crew_run(block->crews[i]);
            is_live |= block->live_warps != 0;
        }
    }
    for (kb_block *block = team->blocks; is_live && block < end; block++)
        for (size_t i = 0; i < grid->crew_count; i++) {
            has_yielded |= kb_lanes_any(block->crews[i]->yielded);
            block->crews[i]->yielded = (kb_lanes){0};
        }
    if (is_live && !has_yielded) kb_fail(w, kb_deadlock(team));
    if (is_live) return false;
    team->next = w->unused_teams;
    w->unused_teams = team;
    if (!grid->has_ended_team) w->grid->has_ended_team = true;
    return true;
}

/* ---- Teams that wait. */

/* Starts up to `count` teams, and keeps those that wait. Returns whether it started any. */
static bool start_teams(kb_emu_worker *w, size_t count)
{
    kb_emu_grid *grid = w->grid;
    size_t started = 0;
    for (kb_team *team; started < count; started++) {
        if ((w->teams && grid->parked_blocks >= kb_emu_most_resident()) || !(team = begin_team(w)))
            break;
        if (run_team(w, team)) continue;
        team->next = w->teams;
        w->teams = team;
        grid->parked_blocks += grid->team_size;
    }
    return started;
}

static size_t run_waiting_teams(kb_emu_worker *w)
{
    size_t left = 0;
    for (kb_team **link = &w->teams, *team; (team = *link);) {
        kb_team *next = team->next;
        if (run_team(w, team))
            *link = next, w->grid->parked_blocks -= w->grid->team_size;
        else
            link = &team->next, left++;
    }
    return left;
}

static void set_stalled(kb_emu_worker *w, bool is_stalled)
{
    if (w->is_stalled == is_stalled) return;
    w->is_stalled = is_stalled;
    w->grid->stalled_workers += is_stalled ? 1 : -1U;
    w->grid->wakings += !is_stalled;
}

static void fail_if_stuck(kb_emu_worker *w, int64_t nanoseconds)
{
    const kb_emu_grid *grid = w->grid;
    const char *setting = kb_os_variable("KERNBIND_SPIN_SECONDS");
    double seconds = setting ? kb_os_parse_double(setting, NULL) : 0;
    if (!(seconds > 0)) seconds = 10;
    if (w->polls_workspace && grid->has_ended_team && nanoseconds > GRID_BARRIER_NS)
        kb_fail(w, kb_errorf(KB_ERR_DEVICE, "deadlock: a block ended while others wait for it to "
                                            "synchronise the grid"));
    if ((double)nanoseconds <= seconds * 1e9) return;
    kb_fail(w,
            kb_errorf(KB_ERR_DEVICE,
                      "deadlock: %s has spun for %g s%s on memory that no running thread "
                      "changes%s. A launch here ends before its caller goes on, so it cannot wait "
                      "for the host or a later launch; KERNBIND_SPIN_SECONDS sets the limit",
                      kb_lane_phrase(w->spinner.crew, w->spinner.lane).text, seconds,
                      kb_at_site(w->spinner.site).text,
                      grid->parked_blocks >= kb_emu_most_resident()
                          ? ", and no more blocks can run at once"
                          : ""));
}

static void finish_waiting_teams(kb_emu_worker *w)
{
    kb_emu_grid *grid = w->grid;
    int64_t awake_since = kb_os_steady_ns(), started_at = awake_since, stuck_at = awake_since;
    unsigned wakings = 0, still_rounds = 0;
    for (size_t left; w->has_moved = w->polls_workspace = false, (left = run_waiting_teams(w));) {
        int64_t now = kb_os_steady_ns();
        kb_look_around(w);
        still_rounds = w->has_moved ? 0 : still_rounds + 1;
        if ((still_rounds > 1 || now - started_at > LONG_NS) && start_teams(w, left))
            started_at = now, still_rounds = 0;
        set_stalled(w, still_rounds > 1);
        if (!w->is_stalled) awake_since = now;
        if (grid->stalled_workers < grid->workers || wakings != grid->wakings || !w->is_stalled)
            stuck_at = now, wakings = grid->wakings;
        /* A loop that computes while it watches a flag looks stalled too, so naps are rare. */
        if (now - awake_since < STALL_NS) continue;
        fail_if_stuck(w, now - stuck_at);
        kb_os_sleep(NAP_NS);
        awake_since = kb_os_steady_ns();
    }
    set_stalled(w, false);
}

static kb_error *work(void *context)
{
    kb_emu_worker *w = context;
    while (start_teams(w, 1))
        if (w->teams) finish_waiting_teams(w);
    return NULL;
}

/* Not inlined, since a failure leaves by longjmp. */
__attribute__((noinline)) static void work_until_failure(kb_emu_worker *w)
{
    int reason = setjmp(w->failure);
    if (reason == 2)
        kb_fail(w,
                kb_errorf(KB_ERR_CHECK,
                          "invalid access%s: a thread of %s uses the address %p, which is far out "
                          "of bounds, freed or read-only",
                          kb_at_site(w->access ? kb_site_of(w->crew->frame, w->access) : NULL).text,
                          strstr(kb_lane_phrase(w->crew, 0).text, "block"), w->bad_address));
    kb_error *err = reason ? NULL : kb_arena_run(&w->arena, work, w);
    if (err) kb_fail(w, err);
}

void kb_work_on(void *context)
{
    kb_emu_grid *grid = context;
    kb_emu_worker w = {grid}, *outer = running;
    fenv_t callers; /* As on a GPU, the host's rounding and flushing do not reach a kernel. */
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    for (size_t i = 0; i < KB_HINTS; i++) w.hints[i] = w.regions + KB_REGIONS;
    running = &w;
    grid->workers++;
    work_until_failure(&w);
    grid->workers--;
    running = outer;
    fesetenv(&callers);
    if (w.has_printed) kb_os_flush_output();
    kb_drop_children(&w);
    kb_arena_free(&w.arena);
}
