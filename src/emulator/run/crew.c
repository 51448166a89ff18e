/* Runs a crew. Of the lanes that can run, those go first that are in the deepest call, and there at
 * the earliest operation. ptx/flow.h says why lanes then meet again as they do on a GPU. */
#include "emulator/run/machine.h"

/* Returns a bit for each of the four chunks in `word` that is not 0. */
static uint32_t chunks_in(uint64_t word)
{
    const uint64_t low_bits = 0x7fff7fff7fff7fff;
    uint64_t top_bits = (((word & low_bits) + low_bits) | word) & ~low_bits;
    return (uint32_t)(top_bits * 0x0000200040008001 >> 60);
}

void kb_set_lanes(kb_crew *c, kb_lanes lanes)
{
    uint32_t chunks = 0, gapped = 0;
    for (size_t i = 0; i < KB_COUNT(lanes.words); i++) {
        chunks |= chunks_in(lanes.words[i]) << 4 * i;
        gapped |= chunks_in(~lanes.words[i]) << 4 * i;
    }
    c->lanes = lanes;
    c->chunks = chunks;
    c->whole_chunks = chunks & ~gapped;
    c->is_partial = kb_lanes_any(kb_lanes_without(c->frame->lanes, lanes));
}

void kb_park(kb_crew *c, kb_emu_frame *frame, const kb_emu_op *op, kb_lanes lanes)
{
    kb_group *group = c->groups, *end = group + c->group_count;
    while (group < end && (group->op != op || group->frame != frame)) group++;
    if (group < end)
        group->lanes = kb_lanes_with(group->lanes, lanes);
    else
        c->groups[c->group_count++] = (kb_group){frame, op, lanes};
}

kb_crew *kb_crew_new(kb_emu_worker *w, kb_block *block, uint32_t index)
{
    size_t count = kb_least(w->grid->threads - index * KB_CREW_LANES, KB_CREW_LANES);
    kb_crew *c = kb_alloc(&w->arena, 1, sizeof *c + count * sizeof *c->groups);
    c->worker = w;
    c->block = block;
    c->index = index;
    c->width = (uint32_t)kb_round_up(count, KB_WARP_LANES);
    for (size_t lane = 0; lane < count; lane += 64)
        c->all.words[lane / 64] = ~0ULL >> (64 - kb_least(count - lane, 64));
    c->frame = c->first_frame = kb_frame_new(c, w->grid->code, NULL, c->all);
    c->file = c->frame->file;
    kb_set_lanes(c, c->all);
    KB_EACH (op, w->grid->code->preamble) op->step(c, op);
    return c;
}

/* A crew that has ended has no lane that is blocked or has yielded. */
void kb_crew_begin(kb_crew *c)
{
    kb_emu_frame *frame = c->first_frame;
    c->live = frame->lanes = c->all;
    c->paused = c->in_cluster_barrier = (kb_lanes){0};
    c->turn = -1;
    c->left_barrier = false;
    c->loops_left = KB_LOOPS_PER_LOOK;
    c->polled = 0;
    memset(c->recent_polls, 0, sizeof c->recent_polls);
    kb_clear_unassigned(frame);
    /* A pattern may have been found after some of the last block's lanes had left. */
    KB_EACH (op, frame->code->preamble) ((kb_register *)(frame->file + *op->slots))->step = 0;
    c->frame = frame;
    c->file = frame->file;
    c->stop = NULL;
    c->is_fresh = true;
    if (memcmp(&c->lanes, &c->all, sizeof c->all) != 0) kb_set_lanes(c, c->all);
    c->is_partial = false;
}

KB_INLINE kb_lanes ready_lanes(const kb_crew *c)
{
    return kb_lanes_without(c->live,
                            kb_lanes_with(c->blocked, kb_lanes_with(c->yielded, c->paused)));
}

/* While warps take turns, returns one warp's lanes. After the last turn, all may run again. */
static kb_lanes lanes_in_turn(kb_crew *c)
{
    kb_lanes ready = ready_lanes(c), one = {0};
    if (c->turn < 0) return ready;
    if (!ready.warps[c->turn]) {
        size_t lane = kb_next_lane(&ready, 0);
        if (lane == KB_CREW_LANES) {
            c->turn = -1;
            c->paused = (kb_lanes){0};
            return ready_lanes(c);
        }
        c->turn = (int)(lane / KB_WARP_LANES);
    }
    one.warps[c->turn] = ready.warps[c->turn];
    return one;
}

static bool goes_before(const kb_group *a, const kb_group *b)
{
    return a->frame == b->frame ? a->op < b->op : a->frame->depth > b->frame->depth;
}

/* Makes the next group's lanes current, and returns its operation; or NULL if none can run. */
static const kb_emu_op *choose(kb_crew *c)
{
    if (c->is_fresh) return c->is_fresh = false, c->frame->code->ops;
    if (!c->group_count) return NULL;
    kb_lanes ready = lanes_in_turn(c);
    kb_group *best = NULL, *end = c->groups + c->group_count;
    c->stop = NULL;
    for (kb_group *group = c->groups; group < end; group++) {
        if (!kb_lanes_any(kb_lanes_within(group->lanes, ready))) continue;
        if (!best || goes_before(group, best)) {
            c->stop = best && best->frame == group->frame ? best->op : NULL;
            best = group;
        } else if (group->frame == best->frame && (!c->stop || group->op < c->stop)) {
            c->stop = group->op;
        }
    }
    if (!best) return NULL;
    const kb_emu_op *op = best->op;
    c->frame = best->frame;
    c->file = best->frame->file;
    kb_set_lanes(c, kb_lanes_within(best->lanes, ready));
    best->lanes = kb_lanes_without(best->lanes, ready);
    if (!kb_lanes_any(best->lanes)) *best = c->groups[--c->group_count];
    return op;
}

bool kb_crew_run(kb_crew *c)
{
    bool has_run = false;
    c->worker->crew = c;
    c->gives_way = false;
    for (const kb_emu_op *op; !c->gives_way && (op = choose(c)); has_run = true)
        while (op) {
            if (op == c->stop) {
                op = kb_park_all(c, op);
            } else if (op->compute) {
                op->compute(&op->in, c->file, (kb_register *)(c->file + op->out), c->chunks);
                op++;
            } else {
                op = op->step(c, op);
            }
        }
    return has_run;
}
