/* Fails a launch, and words the message with its line and its thread. */
#include <stdarg.h>
#include <stdio.h>

#include "emulator/run/machine.h"

void kb_fail(kb_emu_worker *w, kb_error *err)
{
    kb_error *none = NULL;
    if (!atomic_compare_exchange_strong(&w->grid->error, &none, err)) kb_error_free(err);
    longjmp(w->failure, 1);
}

const kb_site *kb_site_of(const kb_emu_frame *frame, const kb_emu_op *op)
{
    for (; !op->site && frame->caller; frame = frame->caller) op = frame->call;
    return op->site;
}

kb_phrase kb_at_site(const kb_site *site)
{
    kb_phrase phrase = {""};
    if (site) snprintf(phrase.text, sizeof phrase.text, " at %s:%u", site->file, site->line);
    return phrase;
}

kb_phrase kb_thread_phrase(const kb_emu_grid *grid, uint64_t block, size_t thread)
{
    kb_phrase phrase;
    kb_guest_dim3 t = kb_place_in(grid->launch->shape.block, thread),
                  b = kb_place_in(grid->launch->shape.grid, block);
    snprintf(phrase.text, sizeof phrase.text, "thread (%u, %u, %u) of block (%u, %u, %u)", t.x, t.y,
             t.z, b.x, b.y, b.z);
    return phrase;
}

kb_phrase kb_lane_phrase(const kb_crew *c, size_t lane)
{
    return kb_thread_phrase(c->worker->grid, c->block->number, kb_thread_of(c, lane));
}

void kb_lane_fails(kb_crew *c, const kb_emu_op *op, size_t lane, kb_code code, const char *fault,
                   const char *format, ...)
{
    char deed[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(deed, sizeof deed, format, arguments);
    va_end(arguments);
    kb_fail(c->worker,
            kb_errorf(code, "%s%s: %s %s", fault, kb_at_site(kb_site_of(c->frame, op)).text,
                      kb_lane_phrase(c, lane).text, deed));
}

/* A lane that waits is parked just after the operation that it waits at. */
static kb_phrase where_it_waits(const kb_crew *c, size_t lane)
{
    const kb_group *group = c->groups;
    while (!(group->lanes.words[lane / 64] >> lane % 64 & 1)) group++;
    return kb_at_site(kb_site_of(group->frame, group->op - 1));
}

kb_error *kb_deadlock(const kb_team *team)
{
    const kb_emu_grid *grid = team->blocks->crews[0]->worker->grid;
    kb_code code = grid->checker ? KB_ERR_CHECK : KB_ERR_DEVICE;
    const kb_crew *waiter = NULL;
    for (size_t i = 0; i < (size_t)grid->team_size * grid->crew_count; i++) {
        const kb_crew *c = team->blocks[i / grid->crew_count].crews[i % grid->crew_count];
        size_t lane = kb_next_lane(&c->meeting, 0);
        if (lane < KB_CREW_LANES)
            return kb_errorf(
                code,
                "deadlock%s: %s is in a warp operation whose mask, 0x%08x, names lanes "
                "that wait elsewhere",
                where_it_waits(c, lane).text, kb_lane_phrase(c, lane).text,
                c->meetings->masks[lane]);
        if (!waiter && kb_lanes_any(c->live)) waiter = c;
    }
    if (!waiter) return NULL;
    size_t lane = kb_next_lane(&waiter->live, 0);
    return kb_errorf(code, "deadlock%s: %s waits at a barrier that too few threads reach",
                     where_it_waits(waiter, lane).text, kb_lane_phrase(waiter, lane).text);
}
