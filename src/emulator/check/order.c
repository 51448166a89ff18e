/* What orders two threads' accesses, and the faults in how threads wait.
 *
 * Barriers and warp operations are followed exactly. A fence and an atomic are not matched by their
 * address: an access is ordered before a thread if its warp has fenced since, and that thread has
 * since made any strong read. So this can miss a race, but reports none that is not there. */
#include "emulator/check/checker.h"

static void raise_to(uint64_t *time, uint64_t other)
{
    if (*time < other) *time = other;
}

static uint64_t tick(const kb_block_tracker *t) { return t->checker->clock += KB_CLOCK_TICK; }

/* A tracker is reused. Its other times are all from before this, so they need no clearing. */
void kb_check_block_began(kb_block *block)
{
    kb_emu_worker *w = block->crews[0]->worker;
    if (!block->tracker) {
        block->tracker = KB_MAKE(&w->arena, kb_block_tracker, w->grid->checker);
        block->tracker->acquired = kb_alloc(&w->arena, w->grid->threads, sizeof(uint64_t));
        block->tracker->shadows =
            kb_alloc(&w->arena, w->grid->plan->shared.count + 1, sizeof(void *));
    }
    kb_block_tracker *t = block->tracker;
    t->began = t->barrier_time = tick(t);
    t->cluster_time = t->all_acquired = t->last_acquired = t->skipper = 0;
    memset(t->arrivals, 0, sizeof t->arrivals);
}

KB_COLD _Noreturn static void diverged(const kb_block *block, const struct kb_arrivals *first,
                                       size_t other, const char *does, const kb_site *site)
{
    kb_emu_worker *w = block->crews[0]->worker;
    kb_fail(w,
            kb_errorf(KB_ERR_CHECK,
                      "divergent barrier%s: %s waits there, but %s %s%s. Every thread of a block "
                      "that has not returned must reach the same __syncthreads()",
                      kb_at_site(first->site).text,
                      kb_thread_phrase(w->grid, block->number, first->thread).text,
                      kb_thread_phrase(w->grid, block->number, other).text, does,
                      kb_at_site(site).text));
}

/* Warps may meet from different places at a barrier that is named, or that has a count. */
static bool is_plain(const kb_block *block, const kb_barrier *barrier)
{
    return barrier == block->barriers && !barrier->expected_warps;
}

void kb_check_barrier_reached(kb_crew *c, const kb_emu_op *op, const kb_barrier *barrier,
                              size_t lane)
{
    struct kb_arrivals *arrivals = &c->block->tracker->arrivals[barrier - c->block->barriers];
    const kb_site *site = kb_site_of(c->frame, op), *first = arrivals->site;
    size_t thread = kb_thread_of(c, lane);
    if (!arrivals->warps) {
        *arrivals = (struct kb_arrivals){0, site, thread};
    } else if (is_plain(c->block, barrier) && site && first &&
               (site->line != first->line || site->column != first->column ||
                site->file != first->file)) {
        diverged(c->block, arrivals, thread, "waits at another", site);
    }
    arrivals->warps |= 1U << thread / KB_WARP_LANES;
}

/* The warps that waited learn of all that the arriving warps did, and had learnt of. */
static void join_warps(kb_block *block, const kb_barrier *barrier, uint32_t arrived)
{
    kb_block_tracker *t = block->tracker;
    kb_emu_worker *w = block->crews[0]->worker;
    uint64_t now = tick(t), times[KB_BLOCK_WARPS] = {0};
    if (!t->peer_times) t->peer_times = kb_alloc(&w->arena, KB_BLOCK_WARPS, sizeof times);
    KB_EACH_BIT (warp, arrived)
        for (size_t other = 0; other < KB_BLOCK_WARPS; other++)
            raise_to(&times[other], arrived >> other & 1 ? now : t->peer_times[warp][other]);
    KB_EACH_BIT (warp, arrived) {
        if (!barrier->waiting[warp / KB_CREW_WARPS].warps[warp % KB_CREW_WARPS]) continue;
        memcpy(t->peer_times[warp], times, sizeof times);
        for (size_t i = warp * KB_WARP_LANES;
             i < kb_least((warp + 1) * KB_WARP_LANES, w->grid->threads); i++)
            raise_to(&t->acquired[i], t->last_acquired);
    }
}

void kb_check_barrier_left(kb_block *block, const kb_barrier *barrier)
{
    kb_block_tracker *t = block->tracker;
    struct kb_arrivals *arrivals = &t->arrivals[barrier - block->barriers];
    if (t->skipper && is_plain(block, barrier))
        diverged(block, arrivals, t->skipper - 1, "went past it to the kernel's end", NULL);
    if (barrier->expected_warps) {
        join_warps(block, barrier, arrivals->warps);
    } else {
        t->barrier_time = tick(t);
        t->all_acquired = t->last_acquired;
    }
    arrivals->warps = 0;
}

void kb_check_cluster_barrier_left(kb_team *team)
{
    size_t count = team->blocks->crews[0]->worker->grid->team_size;
    uint64_t now = tick(team->blocks->tracker), acquired = 0;
    for (size_t i = 0; i < count; i++) raise_to(&acquired, team->blocks[i].tracker->last_acquired);
    for (size_t i = 0; i < count; i++) {
        kb_block_tracker *t = team->blocks[i].tracker;
        t->cluster_time = t->barrier_time = now;
        t->all_acquired = t->last_acquired = acquired;
    }
}

void kb_check_body_end(kb_crew *c)
{
    kb_block_tracker *t = c->block->tracker;
    if (!t->skipper) t->skipper = kb_thread_of(c, kb_next_lane(&c->lanes, 0)) + 1;
}

void kb_check_lanes_met(kb_crew *c, size_t warp, uint32_t lanes)
{
    kb_block_tracker *t = c->block->tracker;
    size_t first = kb_thread_of(c, warp * KB_WARP_LANES);
    uint64_t now = tick(t), acquired = 0, times[KB_WARP_LANES] = {0};
    KB_EACH_BIT (lane, t->last_acquired ? lanes : 0) raise_to(&acquired, t->acquired[first + lane]);
    KB_EACH_BIT (lane, acquired ? lanes : 0) t->acquired[first + lane] = acquired;
    if (lanes == c->live.warps[warp]) {
        t->warp_times[first / KB_WARP_LANES] = now;
        return;
    }
    if (!t->lane_times)
        t->lane_times = kb_alloc(&c->worker->arena, c->worker->grid->threads, sizeof times);
    KB_EACH_BIT (lane, lanes)
        for (size_t other = 0; other < KB_WARP_LANES; other++)
            raise_to(&times[other], lanes >> other & 1 ? now : t->lane_times[first + lane][other]);
    KB_EACH_BIT (lane, lanes) memcpy(t->lane_times[first + lane], times, sizeof times);
}

void kb_check_acquire(kb_block_tracker *t, size_t thread)
{
    t->last_acquired = t->acquired[thread] = tick(t);
}

static void note_fence(const kb_crew *c, kb_fences *fences)
{
    const kb_block_tracker *t = c->block->tracker;
    fences->all = t->barrier_time;
    for (size_t warp = 0; warp < KB_CREW_WARPS; warp++) {
        size_t own = kb_thread_of(c, 0) / KB_WARP_LANES + warp;
        if (!c->lanes.warps[warp]) continue;
        for (size_t other = 0; t->peer_times && other < KB_BLOCK_WARPS; other++)
            raise_to(&fences->warps[other], t->peer_times[own][other]);
        fences->warps[own] = t->checker->clock;
    }
}

void kb_check_fence(kb_crew *c, bool is_for_device)
{
    kb_block_tracker *t = c->block->tracker;
    kb_ranges *releases = &t->checker->releases;
    uint32_t number = (uint32_t)c->block->number;
    tick(t);
    note_fence(c, &t->in_block);
    if (!is_for_device) return;
    if (!kb_ranges_find(releases, number))
        kb_check_insert(c->worker, releases,
                        (kb_range){number, 1, kb_check_alloc(c->worker, sizeof(kb_fences))});
    note_fence(c, kb_ranges_find(releases, number)->value);
}

static bool is_in_cluster(const kb_block *block, uint32_t number)
{
    for (size_t i = 0; i < block->crews[0]->worker->grid->team_size; i++)
        if ((uint32_t)block->team->blocks[i].number == number) return true;
    return false;
}

bool kb_has_learnt_of(const kb_block *block, size_t thread, kb_trace earlier)
{
    const kb_block_tracker *t = block->tracker;
    size_t other = kb_trace_thread(earlier), warp = thread / KB_WARP_LANES;
    bool is_own = earlier.block == (uint32_t)block->number;
    if (earlier.stamp < t->cluster_time && is_in_cluster(block, earlier.block)) return true;
    if (is_own && t->peer_times && earlier.stamp < t->peer_times[warp][other / KB_WARP_LANES])
        return true;
    if (is_own && t->lane_times && other / KB_WARP_LANES == warp &&
        earlier.stamp < t->lane_times[thread][other % KB_WARP_LANES])
        return true;
    uint64_t acquired = t->acquired[thread];
    if (earlier.stamp >= t->all_acquired && (earlier.stamp >= acquired || acquired < t->began))
        return false;
    if (earlier.stamp & KB_STRONG) return true;
    const kb_range *range = kb_ranges_find(&t->checker->releases, earlier.block);
    const kb_fences *fences = is_own ? &t->in_block : range ? range->value : NULL;
    return fences &&
           (earlier.stamp < fences->all || earlier.stamp < fences->warps[other / KB_WARP_LANES]);
}
