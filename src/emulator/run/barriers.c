/* A block's 16 barriers, and a cluster's. A block's barrier counts warps, and a warp has arrived
 * when all its live lanes have. */
#include "emulator/check/checker.h"

static void release(kb_block *block, size_t id)
{
    kb_barrier *barrier = &block->barriers[id];
    const kb_emu_grid *grid = block->crews[0]->worker->grid;
    if (block->tracker) kb_check_barrier_left(block, barrier);
    for (size_t i = 0; i < grid->crew_count; i++) {
        kb_crew *c = block->crews[i];
        kb_lanes freed = kb_lanes_without(barrier->waiting[i], barrier->arriving[i]);
        c->blocked = kb_lanes_without(c->blocked, freed);
        c->left_barrier = grid->crew_count > 1 && block->shared;
        barrier->waiting[i] = kb_lanes_without(barrier->waiting[i], freed);
        if (!barrier->threads) continue;
        KB_EACH_LANE (lane, freed)
            kb_meetings_of(c)->results[lane] = barrier->votes | (barrier->threads - barrier->votes)
                                                                    << 16;
    }
    barrier->warps = barrier->threads = barrier->votes = 0;
}

/* Counts the warp if the last of its lanes has arrived, and releases the barrier if it is full. */
static void settle(kb_crew *c, size_t id, size_t warp)
{
    kb_block *block = c->block;
    kb_barrier *barrier = &block->barriers[id];
    uint32_t *arriving = &barrier->arriving[c->index].warps[warp];
    if (*arriving && !(c->live.warps[warp] & ~*arriving)) *arriving = 0, barrier->warps++;
    uint32_t expected = barrier->expected_warps ? barrier->expected_warps : block->live_warps;
    if (barrier->warps && barrier->warps >= expected) release(block, id);
}

const kb_emu_op *kb_step_barrier(kb_crew *c, const kb_emu_op *op)
{
    const kb_register *ids = kb_step_input(c, op, 0), *counts = kb_step_input(c, op, 1);
    kb_end_turn(c);
    for (size_t warp = 0; warp < c->width / KB_WARP_LANES; warp++) {
        uint32_t lanes = c->lanes.warps[warp];
        if (!lanes) continue;
        size_t first = warp * KB_WARP_LANES + (size_t)__builtin_ctz(lanes);
        uint64_t id = kb_lane(ids, first, false), threads = kb_lane(counts, first, false);
        if (id >= KB_BARRIERS || threads % KB_WARP_LANES)
            kb_lane_fails(c, op, first, KB_ERR_DEVICE, "invalid barrier",
                          "uses barrier %d for %d threads; there are 16, and each counts warps",
                          (int)id, (int)threads);
        kb_barrier *barrier = &c->block->barriers[id];
        c->block->busy_barriers |= 1U << id;
        barrier->expected_warps = (uint32_t)threads / KB_WARP_LANES;
        if (c->block->tracker) kb_check_barrier_reached(c, op, barrier, first);
        barrier->op = op;
        barrier->arriving[c->index].warps[warp] |= lanes;
        if (op->in.mode & KB_BARRIER_WAITS) {
            barrier->waiting[c->index].warps[warp] |= lanes;
            c->blocked.warps[warp] |= lanes;
        }
        KB_EACH_BIT (lane, op->in.mode & KB_BARRIER_VOTES ? lanes : 0) {
            barrier->threads++;
            barrier->votes +=
                kb_lane(kb_step_input(c, op, 2), warp * KB_WARP_LANES + lane, false) != 0;
        }
        settle(c, id, warp);
    }
    c->gives_way = c->index; /* So that the first crew goes first again. */
    return c->turn >= 0 || c->gives_way || c->group_count || kb_lanes_any(c->blocked)
               ? kb_park_all(c, op + 1)
               : op + 1;
}

static void settle_cluster(kb_team *team, const kb_emu_grid *grid)
{
    for (kb_block *block = team->blocks; block < team->blocks + grid->team_size; block++)
        for (size_t i = 0; i < grid->crew_count; i++)
            if (kb_lanes_any(
                    kb_lanes_without(block->crews[i]->live, block->crews[i]->in_cluster_barrier)))
                return;
    if (grid->checker) kb_check_cluster_barrier_left(team);
    for (kb_block *block = team->blocks; block < team->blocks + grid->team_size; block++)
        for (size_t i = 0; i < grid->crew_count; i++) {
            kb_crew *c = block->crews[i];
            c->blocked = kb_lanes_without(c->blocked, c->awaiting_cluster);
            c->in_cluster_barrier = c->awaiting_cluster = (kb_lanes){0};
        }
    team->is_in_barrier = false;
}

const kb_emu_op *kb_step_cluster_arrive(kb_crew *c, const kb_emu_op *op)
{
    c->in_cluster_barrier = kb_lanes_with(c->in_cluster_barrier, c->lanes);
    c->block->team->is_in_barrier = true;
    settle_cluster(c->block->team, c->worker->grid);
    return op + 1;
}

const kb_emu_op *kb_step_cluster_wait(kb_crew *c, const kb_emu_op *op)
{
    kb_lanes waiting = kb_lanes_within(c->lanes, c->in_cluster_barrier);
    c->awaiting_cluster = kb_lanes_with(c->awaiting_cluster, waiting);
    c->blocked = kb_lanes_with(c->blocked, waiting);
    return kb_park_all(c, op + 1);
}

void kb_recheck_barriers(kb_crew *c, const kb_lanes *exited)
{
    kb_block *block = c->block;
    uint32_t ended = 0;
    for (size_t warp = 0; warp < KB_CREW_WARPS; warp++)
        ended += (exited->warps[warp] != 0) & !c->live.warps[warp];
    block->live_warps -= ended;
    KB_EACH_BIT (id, block->live_warps ? block->busy_barriers : 0)
        for (size_t warp = 0; warp < KB_CREW_WARPS; warp++)
            if (exited->warps[warp]) settle(c, id, warp);
    if (block->team->is_in_barrier) settle_cluster(block->team, c->worker->grid);
}

const kb_emu_op *kb_step_body_end(kb_crew *c, const kb_emu_op *op)
{
    if (c->block->tracker) kb_check_body_end(c);
    return op + 1;
}
