/* Calls and returns. Each call has a frame of registers, and a part of each lane's local memory. */
#include "emulator/run/memory.h"

enum { LEAST_FRAME = 32 }; /* What each call counts for, against the limit on local memory. */

static void reserve_local(kb_crew *c, size_t size)
{
    if (size <= c->local_size) return;
    size = size < 2 * c->local_size ? 2 * c->local_size : size;
    uint32_t *rows = kb_alloc_aligned(&c->worker->arena, size * c->width, 64);
    if (c->local) memcpy(rows, c->local, c->local_size * c->width);
    c->local = rows;
    c->local_size = size;
}

kb_emu_frame *kb_frame_new(kb_crew *c, const kb_routine_code *code, kb_emu_frame *caller,
                           kb_lanes lanes)
{
    kb_emu_worker *w = c->worker;
    /* Sizes are rounded up to powers of two, so that routines can reuse each other's frames. */
    uint32_t size_class = 64 - (uint32_t)__builtin_clzll(code->file_size | 1);
    kb_emu_frame *frame = w->unused_frames[size_class];
    if (frame)
        w->unused_frames[size_class] = frame->caller;
    else
        frame = kb_alloc_aligned(&w->arena, sizeof *frame + ((size_t)1 << size_class), 64);
    frame->code = code, frame->caller = caller, frame->lanes = lanes;
    frame->size_class = size_class;
    frame->depth = frame->local_offset = frame->local_address = 0;
    if (caller) {
        frame->depth = caller->depth + 1;
        frame->local_offset = caller->local_offset + caller->code->local_size;
        frame->local_address = caller->local_address + caller->code->local_span;
    }
    kb_clear_unassigned(frame);
    reserve_local(c, frame->local_offset + code->local_size);
    return frame;
}

KB_INLINE void leave_frame(kb_emu_worker *w, kb_emu_frame *frame, kb_lanes lanes)
{
    frame->lanes = kb_lanes_without(frame->lanes, lanes);
    if (!frame->caller || kb_lanes_any(frame->lanes)) return;
    frame->caller = w->unused_frames[frame->size_class];
    w->unused_frames[frame->size_class] = frame;
}

void kb_exit(kb_crew *c, const kb_lanes *lanes)
{
    for (kb_emu_frame *frame = c->frame, *caller; frame; frame = caller) {
        caller = frame->caller;
        leave_frame(c->worker, frame, *lanes);
    }
    c->live = kb_lanes_without(c->live, *lanes);
    c->worker->has_moved = true;
    if (kb_lanes_any(c->meeting)) kb_recheck_meetings(c);
    kb_recheck_barriers(c, lanes);
}

void kb_return(kb_crew *c, const kb_lanes *lanes)
{
    kb_emu_frame *frame = c->frame, *caller = frame->caller;
    const kb_call_site *site = frame->call->detail;
    KB_EACH (result, site->results)
        kb_copy_local(c, *lanes, caller->local_offset + result->offset,
                      frame->local_offset + result->callee_offset, result->size);
    kb_park(c, caller, frame->call + 1, *lanes);
    leave_frame(c->worker, frame, *lanes);
}

static bool fits(const kb_ptx_variables *declared, const kb_argument *given, size_t count)
{
    for (size_t i = 0; i < count && i < declared->count; i++)
        if (declared->items[i]->size != given[i].size ||
            declared->items[i]->offset != given[i].callee_offset)
            return false;
    return count == declared->count;
}

bool kb_call_fits(const kb_call_site *site, const kb_ptx_routine *callee)
{
    return !callee->is_kernel && fits(&callee->results, site->results.items, site->results.count) &&
           fits(&callee->params, site->arguments.items, site->arguments.count);
}

/* Finds the first lane's callee. Lanes that have another are parked, to call it later. */
static kb_routine *choose_callee(kb_crew *c, const kb_emu_op *op)
{
    const kb_register *addresses = kb_step_input(c, op, 0);
    size_t first = kb_next_lane(&c->lanes, 0);
    uint64_t address = kb_lane(addresses, first, true);
    kb_lanes others = {0};
    KB_EACH_LANE (lane, c->lanes)
        others.words[lane / 64] |= (uint64_t)(kb_lane(addresses, lane, true) != address)
                                   << lane % 64;
    kb_routine *callee = kb_routine_at(address);
    if (!callee || !callee->ptx->body || !kb_call_fits(op->detail, callee->ptx))
        kb_lane_fails(c, op, first, KB_ERR_DEVICE, "invalid call",
                      "calls 0x%llx, which is no device function of that type",
                      (unsigned long long)address);
    if (kb_lanes_any(others)) kb_park(c, c->frame, op, others);
    c->lanes = kb_lanes_without(c->lanes, others);
    return callee;
}

const kb_emu_op *kb_step_call(kb_crew *c, const kb_emu_op *op)
{
    const kb_call_site *site = op->detail;
    kb_routine *callee = site->callee ? site->callee : choose_callee(c, op);
    kb_emu_frame *caller = c->frame;
    const kb_routine_code *code;
    size_t lane = kb_next_lane(&c->lanes, 0);
    kb_error *err = kb_code_of(callee, &code);
    if (err) kb_fail(c->worker, err);
    if (code->shared.count && callee->unit->image != c->worker->grid->launch->kernel->unit->image)
        kb_lane_fails(c, op, lane, KB_ERR_UNSUPPORTED, "invalid call",
                      "calls a function of another build, which has shared variables");
    if (caller->local_offset + caller->code->local_size + code->local_size +
            caller->depth * LEAST_FRAME >
        KB_MOST_LOCAL)
        kb_lane_fails(c, op, lane, KB_ERR_DEVICE, "stack overflow",
                      "has recursion and local arrays that take over the %d KiB that it can have",
                      KB_MOST_LOCAL >> 10);
    kb_emu_frame *frame = c->frame = kb_frame_new(c, code, caller, c->lanes);
    frame->call = op;
    KB_EACH (argument, site->arguments)
        kb_copy_local(c, c->lanes,
                      frame->local_offset + code->params_offset + argument->callee_offset,
                      caller->local_offset + argument->offset, argument->size);
    c->file = frame->file;
    c->stop = NULL;
    kb_set_lanes(c, c->lanes);
    return code->ops;
}

const kb_emu_op *kb_step_frame_address(kb_crew *c, const kb_emu_op *op)
{
    kb_set_uniform(kb_step_output(c, op, 0), c->frame->local_address, true);
    return op + 1;
}
