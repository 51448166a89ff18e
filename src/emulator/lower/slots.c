/* Gives registers their slots in a frame, by liveness, and turns the drafts into operations.
 *
 * A register "lasts" if some block reads it without writing it first. The others are temporaries.
 * The two kinds never share a slot, since writing a temporary changes lanes that wait elsewhere. */
#include "emulator/lower/drafts.h"
#include "emulator/run/steps.h"

typedef uint64_t word;

typedef struct life {
    size_t lasting;    /* Its index among the lasting registers, plus 1; or 0. */
    size_t seen;       /* The number of the last block that wrote it, or that needs it, plus 1. */
    size_t first, end; /* The drafts during which it needs a slot; `end` is 0 if there are none. */
    kb_slot slot;
    kb_reg next_to_end, next_to_start;
} life;

typedef struct allocator {
    kb_lowering *l;
    kb_basic_blocks blocks;
    life *lives;
    KB_LIST(kb_reg) lasting;
    size_t words;
    word *live_in; /* A set of lasting registers for each block. */
    bool *is_dead; /* For each draft. */
} allocator;

static kb_reg *outputs_of(const kb_draft *draft) { return draft->regs + draft->op.in_count; }

static bool is_register(const allocator *a, kb_reg reg)
{
    return !a->l->values.items[reg].is_fixed;
}

static void find_lasting(allocator *a)
{
    kb_lowering *l = a->l;
    a->blocks = kb_find_blocks(l);
    a->lives = kb_alloc(&l->scratch, l->values.count, sizeof *a->lives);
    a->lasting.count = 0;
    for (size_t b = 0; b < a->blocks.count; b++)
        for (size_t i = a->blocks.items[b].first; i < a->blocks.items[b].end; i++) {
            const kb_draft *draft = &l->drafts.items[i];
            for (size_t k = 0; k < draft->op.in_count; k++) {
                life *read = &a->lives[draft->regs[k]];
                if (read->seen == b + 1 || read->lasting || !is_register(a, draft->regs[k]))
                    continue;
                KB_APPEND(&l->scratch, a->lasting, draft->regs[k]);
                read->lasting = a->lasting.count;
            }
            for (size_t k = 0; k < draft->op.out_count; k++)
                a->lives[outputs_of(draft)[k]].seen = b + 1;
        }
    a->words = a->lasting.count / 64 + 1;
}

/* An operation's result can outlive its block, as around a warp operation. Then it is moved. */
static void move_lasting_results(allocator *a)
{
    kb_lowering *l = a->l;
    kb_drafts old = l->drafts;
    l->drafts = (kb_drafts){0};
    KB_EACH (draft, old) {
        KB_APPEND(&l->scratch, l->drafts, *draft);
        for (size_t k = 0; k < draft->op.out_count && !(draft->flags & KB_DRAFT_MOVE); k++) {
            kb_reg *out = &outputs_of(draft)[k], lasting = *out;
            if (!a->lives[lasting].lasting) continue;
            *out = kb_temporary(l, kb_is_wide(l, lasting));
            kb_assign(l, lasting, *out);
        }
    }
}

static bool has(const word *set, size_t lasting)
{
    return set[(lasting - 1) / 64] >> (lasting - 1) % 64 & 1;
}

static void put(word *set, size_t lasting, bool is_in)
{
    word bit = (word)1 << --lasting % 64;
    set[lasting / 64] = is_in ? set[lasting / 64] | bit : set[lasting / 64] & ~bit;
}

static word *live_in(const allocator *a, const kb_basic_block *block)
{
    return a->live_in + (size_t)(block - a->blocks.items) * a->words;
}

static void find_live_out(const allocator *a, const kb_basic_block *block, word *out)
{
    memset(out, 0, a->words * sizeof *out);
    for (size_t i = 0; i < block->successor_count; i++)
        for (size_t w = 0; w < a->words; w++) out[w] |= live_in(a, block->successors[i])[w];
}

/* Walks a block backwards, from what is live at its end. A dead draft makes nothing live. */
static void walk_back(allocator *a, const kb_basic_block *block, word *live)
{
    for (size_t i = block->end; i-- > block->first;) {
        const kb_draft *draft = &a->l->drafts.items[i];
        bool is_used = false;
        for (size_t k = 0; k < draft->op.out_count; k++) {
            life *written = &a->lives[outputs_of(draft)[k]];
            is_used |= written->lasting ? has(live, written->lasting) : written->seen;
            written->seen = 0;
            if (written->lasting) put(live, written->lasting, false);
        }
        a->is_dead[i] = !is_used && (draft->flags & (KB_DRAFT_REMOVABLE | KB_DRAFT_LABEL));
        for (size_t k = 0; k < draft->op.in_count && !a->is_dead[i]; k++) {
            life *read = &a->lives[draft->regs[k]];
            read->seen = 1;
            if (read->lasting) put(live, read->lasting, true);
        }
    }
}

static void find_liveness(allocator *a)
{
    kb_arena *scratch = &a->l->scratch;
    word *live = kb_alloc(scratch, a->words, sizeof *live);
    a->live_in = kb_alloc(scratch, a->blocks.count, a->words * sizeof *live);
    a->is_dead = kb_alloc(scratch, a->l->drafts.count, sizeof *a->is_dead);
    for (size_t reg = 0; reg < a->l->values.count; reg++) a->lives[reg].seen = 0;
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t b = a->blocks.count; b--;) {
            const kb_basic_block *block = &a->blocks.items[b];
            find_live_out(a, block, live);
            walk_back(a, block, live);
            changed |= memcmp(live_in(a, block), live, a->words * sizeof *live) != 0;
            memcpy(live_in(a, block), live, a->words * sizeof *live);
        }
    }
}

static void cover(life *one, size_t draft)
{
    one->first = one->end ? kb_least(one->first, draft) : draft;
    if (one->end <= draft) one->end = draft + 1;
}

static void cover_set(allocator *a, const word *set, size_t draft)
{
    for (size_t w = 0; w < a->words; w++)
        for (word rest = set[w]; rest; rest &= rest - 1)
            cover(&a->lives[a->lasting.items[w * 64 + (size_t)__builtin_ctzll(rest)]], draft);
}

static void find_spans(allocator *a)
{
    word *live = kb_alloc(&a->l->scratch, a->words, sizeof *live);
    KB_EACH (block, a->blocks) {
        find_live_out(a, block, live);
        cover_set(a, live_in(a, block), block->first);
        cover_set(a, live, block->end - 1);
        for (size_t i = block->first; i < block->end; i++) {
            const kb_draft *draft = &a->l->drafts.items[i];
            for (size_t k = 0; !a->is_dead[i] && k < draft->op.in_count + draft->op.out_count; k++)
                if (is_register(a, draft->regs[k])) cover(&a->lives[draft->regs[k]], i);
        }
    }
}

kb_slot kb_new_slot(kb_lowering *l, size_t lane_size)
{
    kb_slot slot = (kb_slot)l->code->file_size;
    l->code->file_size += sizeof(kb_register) + KB_CREW_LANES * lane_size;
    return slot;
}

static void choose_slots(allocator *a)
{
    kb_lowering *l = a->l;
    kb_reg *starting = kb_alloc(&l->scratch, l->drafts.count + 1, sizeof *starting),
           *ending = kb_alloc(&l->scratch, l->drafts.count + 1, sizeof *ending);
    KB_LIST(kb_slot) unused[2][2] = {0}; /* By whether they last, and whether they are wide. */
    for (kb_reg reg = 1; reg < l->values.count; reg++) {
        life *one = &a->lives[reg];
        one->slot = l->values.items[reg].slot;
        if (!one->end) continue;
        one->next_to_start = starting[one->first], starting[one->first] = reg;
        one->next_to_end = ending[one->end], ending[one->end] = reg;
    }
    for (size_t i = 0; i < l->drafts.count; i++) {
        for (kb_reg reg = ending[i]; reg; reg = a->lives[reg].next_to_end)
            KB_APPEND(&l->scratch, unused[a->lives[reg].lasting != 0][kb_is_wide(l, reg)],
                      a->lives[reg].slot);
        for (kb_reg reg = starting[i]; reg; reg = a->lives[reg].next_to_start) {
            __typeof__(**unused) *list = &unused[a->lives[reg].lasting != 0][kb_is_wide(l, reg)];
            a->lives[reg].slot = list->count ? list->items[--list->count]
                                             : kb_new_slot(l, kb_is_wide(l, reg) ? 8 : 4);
        }
    }
}

/* Whether the loop that `latch` ends changes nothing, so only another thread can end it. */
static bool is_idle(const allocator *a, const kb_basic_block *latch)
{
    const kb_basic_block *header = latch->successors[0];
    for (size_t i = header->first; i < latch->end; i++) {
        const kb_draft *draft = &a->l->drafts.items[i];
        if (a->is_dead[i]) continue;
        size_t lasting = draft->flags & KB_DRAFT_MOVE ? a->lives[*outputs_of(draft)].lasting : 0;
        if ((draft->flags & KB_DRAFT_STORES) || (lasting && has(live_in(a, header), lasting)))
            return false;
    }
    return true;
}

static void make_op(const allocator *a, const kb_draft *draft, kb_emu_op *op)
{
    size_t count = draft->op.in_count + draft->op.out_count;
    *op = draft->op;
    for (size_t k = 0; k < op->in_count && k < KB_COUNT(op->in.slots); k++)
        op->in.slots[k] = a->lives[draft->regs[k]].slot;
    if (op->out_count) op->out = a->lives[*outputs_of(draft)].slot;
    if (op->compute || !count) return;
    kb_slot *slots = kb_alloc(kb_lowering_arena(a->l), count, sizeof *slots);
    for (size_t k = 0; k < count; k++) slots[k] = a->lives[draft->regs[k]].slot;
    op->slots = slots;
}

static void make_ops(const allocator *a)
{
    kb_lowering *l = a->l;
    size_t count = 0, *starts = kb_alloc(&l->scratch, a->blocks.count, sizeof *starts);
    KB_EACH (block, a->blocks) {
        starts[block - a->blocks.items] = count;
        for (size_t i = block->first; i < block->end; i++) count += !a->is_dead[i];
    }
    kb_emu_op *ops = kb_alloc(kb_lowering_arena(l), count, sizeof *ops), *next = ops;
    KB_EACH (block, a->blocks) {
        for (size_t i = block->first; i < block->end; i++)
            if (!a->is_dead[i]) make_op(a, &l->drafts.items[i], next++);
        const kb_draft *last = &l->drafts.items[block->end - 1];
        if (!last->label || (last->flags & KB_DRAFT_LABEL)) continue;
        next[-1].target = &ops[starts[block->successors[0] - a->blocks.items]];
        if (last->flags & KB_DRAFT_LATCH) l->code->may_poll |= next[-1].in.mode = is_idle(a, block);
    }
    l->code->ops = ops;
    KB_EACH (reg, a->lasting)
        if (has(a->live_in, a->lives[*reg].lasting))
            KB_APPEND(kb_lowering_arena(l), l->code->unassigned, a->lives[*reg].slot);
}

void kb_assign_slots(kb_lowering *l)
{
    allocator a = {l};
    find_lasting(&a);
    move_lasting_results(&a);
    find_lasting(&a);
    find_liveness(&a);
    find_spans(&a);
    choose_slots(&a);
    make_ops(&a);
}
