/* Accesses that go a lane at a time: atomics, checked stores, and whatever memory.c leaves. */
#include "emulator/check/checker.h"
#include "emulator/run/memory.h"

enum { LARGEST_ACCESS = 32, COPY_PART = 256 };

KB_INLINE void aim(kb_use *use, kb_lane_reader addresses, size_t lane)
{
    const kb_memory_form *form = use->op->detail;
    use->lane = lane;
    use->address =
        kb_effective(form, form->is_wide ? *(const uint64_t *)kb_chunk_at(addresses, lane, 8)
                                         : *(const uint32_t *)kb_chunk_at(addresses, lane, 4));
}

static kb_use use_by(const kb_emu_op *op)
{
    const kb_memory_form *form = op->detail;
    return (kb_use){op, .size = (uint64_t)form->size * form->count, form->kind, form->origins};
}

/* A host array would be copied to aligned memory for a GPU. So unless the launch is checked, an
 * access may also be aligned relative to its argument's start. */
KB_INLINE void require_alignment(kb_crew *c, const kb_use *use, const kb_emu_area *area)
{
    if (!(use->address & (use->size - 1)) ||
        (area && area->kind == KB_EMU_ARGUMENT && !c->block->tracker && !(use->kind & KB_ATOMIC) &&
         !((use->address - area->start) & (use->size - 1))))
        return;
    kb_lane_fails(c, use->op, use->lane, KB_ERR_CHECK, "misaligned access",
                  "%s %d bytes at an address that lies %d bytes past a multiple of %d",
                  kb_verb(use->kind), (int)use->size, (int)(use->address & (use->size - 1)),
                  (int)use->size);
}

KB_INLINE kb_emu_region *region_of(kb_crew *c, const kb_use *use)
{
    kb_emu_worker *w = c->worker;
    kb_emu_region **hint = &w->hints[((const kb_memory_form *)use->op->detail)->hint];
    if (!kb_region_allows(w->grid, *hint, use->address, use->size, use->origins) ||
        !(*hint)->area.kind)
        *hint = kb_require_region(c, use, *hint);
    require_alignment(c, use, &(*hint)->area);
    return *hint;
}

KB_INLINE void move_in(kb_crew *c, const kb_use *use, kb_emu_region *region, void *bytes)
{
    char *memory = kb_host_address(c, region, use->address);
    bool writes = use->kind & KB_WRITES;
    if (c->block->tracker) kb_check_use(c, use, region, memory, bytes);
    if (use->size == 4 || use->size == 8)
        kb_poke(writes ? memory : bytes, use->size, kb_peek(writes ? bytes : memory, use->size));
    else
        memcpy(writes ? memory : bytes, writes ? bytes : memory, use->size);
}

void kb_move_bytes(kb_crew *c, const kb_use *use, void *bytes)
{
    if (kb_is_local(use->address))
        kb_move_local(c, use->lane, kb_local_offset(c, use), bytes, use->size,
                      use->kind & KB_WRITES);
    else
        move_in(c, use, kb_require_region(c, use, NULL), bytes);
}

void kb_note_poll(kb_crew *c, const kb_emu_op *op, uint64_t address)
{
    const kb_memory_form *form = op->detail;
    const kb_register *values = kb_step_output(c, op, 0);
    size_t last = (size_t)(31 - __builtin_clz(c->chunks));
    last = last * KB_CHUNK + (size_t)(31 - __builtin_clz(c->lanes.chunks[last]));
    uint64_t seen = kb_lane(values, kb_next_lane(&c->lanes, 0), form->size == 8) * 31 +
                    kb_lane(values, last, form->size == 8);
    c->polled = (c->polled + address + seen * 0x9e3779b97f4a7c15) * 0xff51afd7ed558ccd | 1;
    c->worker->polls_workspace |= address == (uintptr_t)&c->worker->grid->workspace[1];
    atomic_thread_fence(memory_order_acquire);
}

void kb_check_reads(kb_crew *c, const kb_emu_op *op, kb_emu_region *region)
{
    kb_use use = use_by(op);
    kb_lane_reader addresses = kb_lanes_of(kb_step_input(c, op, 0));
    KB_EACH_LANE (lane, c->lanes) {
        aim(&use, addresses, lane);
        kb_check_use(c, &use, region, NULL, NULL);
    }
}

const kb_emu_op *kb_access_by_lane(kb_crew *c, const kb_emu_op *op)
{
    const kb_memory_form *form = op->detail;
    bool writes = form->kind & KB_WRITES, is_wide = form->size == 8;
    char bytes[LARGEST_ACCESS] = {0};
    kb_use use = use_by(op);
    kb_lane_reader addresses = kb_lanes_of(kb_step_input(c, op, 0));
    KB_EACH_LANE (lane, c->lanes) {
        aim(&use, addresses, lane);
        for (size_t i = 0; writes && i < form->count; i++)
            kb_poke(bytes + i * form->size, form->size,
                    kb_lane(kb_step_input(c, op, 1 + i), lane, is_wide));
        if (kb_is_local(use.address)) {
            require_alignment(c, &use, NULL);
            kb_move_bytes(c, &use, bytes);
        } else {
            move_in(c, &use, region_of(c, &use), bytes);
        }
        for (size_t i = 0; !writes && i < form->count; i++) {
            char *lanes = kb_set_varying(kb_step_output(c, op, i));
            size_t size = is_wide ? 8 : 4;
            kb_poke(lanes + lane * size, size, kb_peek(bytes + i * form->size, form->size));
        }
    }
    c->worker->has_moved |= writes;
    if (form->polls) kb_note_poll(c, op, use.address);
    return op + 1;
}

#define DEFINE_CHANGE(name, Word)                                                                  \
    static uint64_t name(void *memory, kb_combine *combine, uint64_t b, uint64_t c, bool *changed) \
    {                                                                                              \
        Word old = __atomic_load_n((Word *)memory, __ATOMIC_SEQ_CST), fresh;                       \
        while ((fresh = (Word)combine(old, b, c, false)) != old &&                                 \
               !__atomic_compare_exchange_n((Word *)memory, &old, fresh, true, __ATOMIC_SEQ_CST,   \
                                            __ATOMIC_SEQ_CST))                                     \
            continue;                                                                              \
        *changed |= fresh != old;                                                                  \
        return old;                                                                                \
    }
DEFINE_CHANGE(change_16, uint16_t)
DEFINE_CHANGE(change_32, uint32_t)
DEFINE_CHANGE(change_64, uint64_t)

const kb_emu_op *kb_step_atomic(kb_crew *c, const kb_emu_op *op)
{
    const kb_memory_form *form = op->detail;
    size_t size = form->size, lane_size = size == 8 ? 8 : 4;
    char *olds = kb_set_varying(kb_step_output(c, op, 0));
    kb_use use = use_by(op);
    kb_lane_reader addresses = kb_lanes_of(kb_step_input(c, op, 0));
    KB_EACH_LANE (lane, c->lanes) {
        aim(&use, addresses, lane);
        if (kb_is_local(use.address))
            kb_lane_fails(c, op, lane, KB_ERR_CHECK, "invalid access",
                          "atomically changes a local variable, which a GPU cannot do");
        kb_emu_region *region = region_of(c, &use);
        char *memory = kb_host_address(c, region, use.address);
        if (c->block->tracker) kb_check_use(c, &use, region, memory, NULL);
        uint64_t b = kb_lane(kb_step_input(c, op, 1), lane, op->in.mode & 1),
                 third = kb_lane(kb_step_input(c, op, 2), lane, op->in.mode & 2), old;
        if (kb_is_shared(&region->area)) { /* Only this worker uses it. */
            kb_poke(memory, size, form->combine(old = kb_peek(memory, size), b, third, true));
            c->worker->has_moved |= old != kb_peek(memory, size);
        } else {
            old = (size == 2   ? change_16
                   : size == 4 ? change_32
                               : change_64)(memory, form->combine, b, third, &c->worker->has_moved);
        }
        kb_poke(olds + lane * lane_size, lane_size, old);
    }
    if (form->polls) kb_note_poll(c, op, use.address);
    return op + 1;
}

const kb_emu_op *kb_step_copy(kb_crew *c, const kb_emu_op *op)
{
    char bytes[COPY_PART];
    KB_EACH_LANE (lane, c->lanes) {
        uint64_t size = kb_lane(kb_step_input(c, op, 2), lane, false),
                 valid = kb_lane(kb_step_input(c, op, 3), lane, false);
        kb_use to = {op, lane, kb_lane(kb_step_input(c, op, 0), lane, true), op->in.mode,
                     KB_WRITES},
               from = {op, lane, kb_lane(kb_step_input(c, op, 1), lane, true), op->in.mode,
                       KB_READS};
        require_alignment(c, &to, NULL);
        if (valid) {
            from.size = kb_least(valid, size);
            const kb_emu_region *region = kb_require_region(c, &from, NULL);
            from.size = op->in.mode;
            require_alignment(c, &from, &region->area);
        }
        for (uint64_t done = 0; done < size; done += to.size) {
            to.size = kb_least(size - done, sizeof bytes);
            from.size = valid > done ? kb_least(valid - done, to.size) : 0;
            memset(bytes, 0, to.size);
            if (from.size) kb_move_bytes(c, &from, bytes);
            kb_move_bytes(c, &to, bytes);
            to.address += to.size, from.address += to.size;
        }
    }
    c->worker->has_moved = true;
    return op + 1;
}

const kb_emu_op *kb_step_fence(kb_crew *c, const kb_emu_op *op)
{
    if (!op->in.mode) atomic_thread_fence(memory_order_seq_cst);
    if (c->block->tracker) kb_check_fence(c, !op->in.mode);
    return op + 1;
}
