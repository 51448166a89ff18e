/* Warp operations. Lanes leave what they offer in the crew's meetings, and wait until every live
 * lane of their mask has come with the same mask, from whatever place in the code. */
#include "emulator/check/checker.h"

kb_meetings *kb_meetings_of(kb_crew *c)
{
    if (!c->meetings) c->meetings = kb_alloc_aligned(&c->worker->arena, sizeof *c->meetings, 64);
    return c->meetings;
}

static uint32_t reduced(kb_meeting kind, uint32_t a, uint32_t b)
{
    switch (kind) {
    case KB_MEET_ADD: return a + b;
    case KB_MEET_AND: return a & b;
    case KB_MEET_OR: return a | b;
    case KB_MEET_XOR: return a ^ b;
    case KB_MEET_MIN: return a < b ? a : b;
    case KB_MEET_MAX: return a < b ? b : a;
    case KB_MEET_SIGNED_MIN: return (int32_t)a < (int32_t)b ? a : b;
    default: return (int32_t)a < (int32_t)b ? b : a;
    }
}

static uint32_t matching(const kb_meetings *m, size_t first, uint32_t members, size_t lane)
{
    uint32_t found = 0;
    KB_EACH_BIT (other, members)
        found |= (uint32_t)(m->offers[first + other] == m->offers[first + lane] &&
                            m->high_offers[first + other] == m->high_offers[first + lane])
                 << other;
    return found;
}

/* Gives the results to the `members` of a warp. Shuffling from any other lane gives 0. */
static void exchange(kb_crew *c, kb_meeting kind, size_t warp, uint32_t members)
{
    kb_meetings *m = c->meetings;
    size_t first = warp * KB_WARP_LANES, leader = (size_t)__builtin_ctz(members);
    const uint32_t *offers = m->offers + first, *sources = m->sources + first;
    uint32_t *results = m->results + first, all = offers[leader];
    if (c->block->tracker) kb_check_lanes_met(c, warp, members);
    switch (kind) {
    case KB_MEET_SYNC: return;
    case KB_MEET_SHUFFLE:
        for (size_t lane = 0; members == ~0U && lane < KB_WARP_LANES; lane++)
            results[lane] = offers[sources[lane] % KB_WARP_LANES];
        KB_EACH_BIT (lane, members == ~0U ? 0 : members) {
            uint32_t source = sources[lane] % KB_WARP_LANES;
            results[lane] = members >> source & 1 ? offers[source] : 0;
        }
        return;
    case KB_MEET_MATCH_ANY:
        KB_EACH_BIT (lane, members) results[lane] = matching(m, first, members, lane);
        return;
    case KB_MEET_MATCH_ALL:
        all = matching(m, first, members, leader) == members ? members : 0;
        break;
    default: KB_EACH_BIT (lane, members & (members - 1)) all = reduced(kind, all, offers[lane]);
    }
    KB_EACH_BIT (lane, members) results[lane] = all;
}

static kb_meeting kind_of(const kb_emu_op *op) { return (kb_meeting)(op->in.mode % KB_MEET_WIDE); }

/* Completes each meeting in the warp that all its members have come to. */
static void settle(kb_crew *c, size_t warp)
{
    const kb_meetings *m = c->meetings;
    size_t first = warp * KB_WARP_LANES;
    uint32_t live = c->live.warps[warp];
    for (uint32_t rest = c->meeting.warps[warp]; rest;) {
        size_t leader = first + (size_t)__builtin_ctz(rest);
        uint32_t members = m->masks[leader] & live, come = 0;
        kb_meeting kind = kind_of(m->ops[leader]);
        KB_EACH_BIT (lane, members & c->meeting.warps[warp])
            come |= (uint32_t)((m->masks[first + lane] & live) == members &&
                               kind_of(m->ops[first + lane]) == kind)
                    << lane;
        rest &= ~come & (rest - 1);
        if (come != members) continue;
        exchange(c, kind, warp, members);
        c->meeting.warps[warp] &= ~members;
        c->blocked.warps[warp] &= ~members;
    }
}

void kb_recheck_meetings(kb_crew *c)
{
    for (size_t warp = 0; warp < KB_CREW_WARPS; warp++) settle(c, warp);
}

static void deposit(const kb_crew *c, uint32_t *to, const kb_register *from)
{
    kb_lane_reader reader = kb_lanes_of(from);
    KB_EACH_BIT (chunk, c->whole_chunks)
        memcpy(to + chunk * KB_CHUNK, kb_chunk_at(reader, chunk * KB_CHUNK, 4),
               KB_CHUNK * sizeof *to);
    KB_EACH_BIT (chunk, c->chunks & ~c->whole_chunks)
        KB_EACH_BIT (i, c->lanes.chunks[chunk])
            to[chunk * KB_CHUNK + i] = (uint32_t)kb_lane(from, chunk * KB_CHUNK + i, false);
}

static void deposit_offers(kb_crew *c, const kb_emu_op *op)
{
    kb_meetings *m = kb_meetings_of(c);
    kb_meeting kind = kind_of(op);
    if (kind == KB_MEET_SHUFFLE) deposit(c, m->sources, kb_step_input(c, op, 2));
    if (kind != KB_MEET_MATCH_ANY && kind != KB_MEET_MATCH_ALL) {
        if (kind != KB_MEET_SYNC) deposit(c, m->offers, kb_step_input(c, op, 1));
        return;
    }
    KB_EACH_LANE (lane, c->lanes) {
        uint64_t value = kb_lane(kb_step_input(c, op, 1), lane, op->in.mode & KB_MEET_WIDE);
        m->offers[lane] = (uint32_t)value;
        m->high_offers[lane] = (uint32_t)(value >> 32);
    }
}

/* A mask that leaves out its own lane is a mistake. But a GPU then just runs the lanes that are
 * there together, so unless the launch is checked, that happens here too. */
static void arrive(kb_crew *c, const kb_emu_op *op, size_t warp)
{
    const kb_register *masks = kb_step_input(c, op, 0);
    kb_meetings *m = c->meetings;
    size_t first = warp * KB_WARP_LANES;
    uint32_t lanes = c->lanes.warps[warp], extra = 0;
    KB_EACH_BIT (lane, lanes) {
        uint32_t mask = m->masks[first + lane] = (uint32_t)kb_lane(masks, first + lane, false);
        m->ops[first + lane] = op;
        if (mask >> lane & 1) continue;
        if (c->block->tracker)
            kb_lane_fails(c, op, first + lane, KB_ERR_CHECK, "divergent warp operation",
                          "is not in its own mask, 0x%08x", mask);
        extra = lanes;
    }
    KB_EACH_BIT (lane, extra) m->masks[first + lane] |= extra;
    c->meeting.warps[warp] |= lanes;
    c->blocked.warps[warp] |= lanes;
    settle(c, warp);
}

const kb_emu_op *kb_step_meet(kb_crew *c, const kb_emu_op *op)
{
    const kb_register *masks = kb_step_input(c, op, 0);
    uint32_t mask = masks->varies ? 0 : (uint32_t)kb_lane(masks, 0, false);
    deposit_offers(c, op);
    kb_end_turn(c);
    for (size_t warp = 0; warp < c->width / KB_WARP_LANES; warp++) {
        uint32_t lanes = c->lanes.warps[warp];
        if (lanes && lanes == (mask & c->live.warps[warp]))
            exchange(c, kind_of(op), warp, lanes);
        else if (lanes)
            arrive(c, op, warp);
    }
    kb_lets_others_read(c);
    return c->turn >= 0 || c->gives_way || c->group_count || kb_lanes_any(c->blocked)
               ? kb_park_all(c, op + 1)
               : op + 1;
}

const kb_emu_op *kb_step_collect(kb_crew *c, const kb_emu_op *op)
{
    uint32_t *to = kb_set_varying(kb_step_output(c, op, 0));
    KB_EACH_BIT (chunk, c->chunks)
        memcpy(to + chunk * KB_CHUNK, c->meetings->results + chunk * KB_CHUNK,
               KB_CHUNK * sizeof *to);
    return op + 1;
}

const kb_emu_op *kb_step_warp_function(kb_crew *c, const kb_emu_op *op)
{
    const kb_warp_form *form = op->detail;
    uint32_t in[KB_MOST_WARP_WORDS][KB_WARP], out[KB_MOST_WARP_WORDS][KB_WARP];
    for (size_t warp = 0; warp < KB_CREW_WARPS; warp++) {
        size_t first = warp * KB_WARP;
        if (!c->lanes.warps[warp]) continue;
        if (c->lanes.warps[warp] != ~0U)
            kb_lane_fails(c, op, kb_next_lane(&c->lanes, first), KB_ERR_CHECK,
                          "divergent warp operation",
                          "is at one that needs all 32 lanes of a warp");
        for (size_t i = 0; i < op->in_count; i++)
            for (size_t lane = 0; lane < KB_WARP; lane += KB_CHUNK)
                memcpy(in[i] + lane,
                       kb_chunk_at(kb_lanes_of(kb_step_input(c, op, i)), first + lane, 4),
                       KB_CHUNK * sizeof **in);
        form->function(form->form, (const uint32_t (*)[KB_WARP])in, out);
        for (size_t i = 0; i < op->out_count; i++)
            memcpy((uint32_t *)kb_set_varying(kb_step_output(c, op, i)) + first, out[i],
                   sizeof *out);
    }
    return op + 1;
}
