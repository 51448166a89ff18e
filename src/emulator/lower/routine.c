/* Lowers a routine: its blocks in order, each instruction by its lowerer, and all branches. */
#include "emulator/isa/fusion.h"
#include "emulator/lower/drafts.h"
#include "emulator/run/steps.h"
#include "ptx/flow.h"

typedef struct walk {
    kb_lowering l;
    kb_ptx_flow flow;
    kb_map lowerers;
    bool *is_target;           /* For each label: a branch to it has been emitted. */
    const kb_ptx_place *place; /* Of `l.site`. */
    uint32_t position;         /* Of the block. Its label is one more. */
    bool is_closed;            /* The block's last instruction has said what follows it. */
} walk;

static void note_place(walk *w, const kb_ptx_place *place)
{
    kb_lowering *l = &w->l;
    const kb_strings *files = &l->routine->unit->ptx.files;
    if (place == w->place) return;
    for (w->place = place; place; place = place->caller)
        if (place->line && place->file < files->count && files->items[place->file]) break;
    /* Line 0 continues the last line. So does a header's code under -G, which names no caller. */
    const kb_site *last = l->site;
    if (place)
        l->site = KB_MAKE(kb_lowering_arena(l), kb_site, files->items[place->file], place->line,
                          place->column, place != w->place);
    else if (last && !last->is_call && w->place && w->place->line)
        l->site =
            KB_MAKE(kb_lowering_arena(l), kb_site, last->file, last->line, last->column, true);
}

/* Whether nothing but jumps lie between the instruction and a return. */
static bool only_returns(const walk *w, uint32_t index)
{
    for (int jumps = 0; jumps < 8; jumps++) {
        const kb_ptx_instruction *in = &w->l.body.instructions.items[index];
        size_t count;
        const kb_ptx_operand *target = kb_ptx_targets(in, &count);
        if (in->guard || !kb_name_in(in->name, "ret bra")) return false;
        if (!target || !count) return kb_equal(in->name, "ret");
        index = target->number;
    }
    return false;
}

static uint32_t label_of(const walk *w, uint32_t index)
{
    uint32_t position = w->flow.positions[index];
    return 1 + (position > w->position ? position : w->flow.blocks.items[position].partner);
}

/* Lanes that leave do so at once, so that the rest can go on without a mask. */
static void leave(walk *w, kb_reg predicate, bool when, bool exits)
{
    kb_lowering *l = &w->l;
    exits |= l->routine->ptx->is_kernel;
    unsigned flags =
        (exits ? 0 : KB_DRAFT_CALLS) | (predicate ? 0 : KB_DRAFT_ENDS | KB_DRAFT_LEAVES);
    kb_draft *draft = kb_emit(l, kb_steps_leave[kb_emu_level()], flags, &predicate, 1, NULL, 0, 0);
    draft->op.in.mode = (predicate && when ? KB_LEAVE_IF_TRUE : 0U) | (exits ? KB_LEAVE_EXITS : 0U);
}

static void go_to(walk *w, kb_reg predicate, bool when, uint32_t index)
{
    if (only_returns(w, index)) {
        leave(w, predicate, when, false);
    } else if (predicate || label_of(w, index) != w->position + 2) {
        kb_emit_branch(&w->l, predicate, when, label_of(w, index));
        w->is_target[label_of(w, index)] = true;
    }
}

static void lower_branch(walk *w, kb_reg guard, bool when)
{
    kb_lowering *l = &w->l;
    size_t count;
    const kb_ptx_operand *targets = kb_ptx_targets(l->instruction, &count);
    uint32_t next = (uint32_t)(l->instruction - l->body.instructions.items) + 1;
    if (!count) kb_refuse(l);
    if (kb_take(l, "idx")) {
        if (guard) go_to(w, guard, !when, next);
        kb_reg index = kb_read(l, kb_operand(l, 0), KB_TYPE(UNSIGNED, 32));
        for (uint32_t i = 0; i < count; i++)
            go_to(w, kb_equals(l, index, i), true, targets[i].number);
        kb_emit_lack(l, "an indexed branch past the end of its list");
    } else if (guard && label_of(w, targets->number) == w->position + 2 &&
               !only_returns(w, targets->number)) {
        go_to(w, guard, !when, next);
    } else {
        go_to(w, guard, when, targets->number);
        if (guard) go_to(w, 0, true, next);
    }
    w->is_closed = true;
}

static void lower_plainly(walk *w)
{
    kb_lowering *l = &w->l;
    uint64_t offset;
    const kb_lowerer *lowerer = kb_map_get(&w->lowerers, l->instruction->name);
    if (kb_names_local_object(l, l->instruction, &offset)) {
        kb_ptx_type type = kb_take_type(l);
        kb_write(l, kb_operand(l, 0), type,
                 kb_offset(l, kb_read(l, kb_operand(l, 1), type), kb_depot_distance(l, offset)));
    } else if (lowerer) {
        lowerer->lower(l);
    } else {
        kb_refuse(l);
    }
}

static void lower_unless_refused(walk *w, uint32_t *out_skip)
{
    kb_lowering *l = &w->l;
    kb_reg guard = 0;
    bool when = true;
    if (l->instruction->guard) {
        kb_ptx_operand plain = *l->instruction->guard;
        when = !plain.is_inverted;
        plain.is_inverted = false;
        guard = kb_read(l, &plain, KB_TYPE(PREDICATE, 1));
    }
    if (kb_is(l, "bra brx ret exit")) {
        kb_take(l, "uni");
        if (kb_is(l, "ret exit"))
            leave(w, guard, when, kb_is(l, "exit"));
        else
            lower_branch(w, guard, when);
        return;
    }
    if (guard) kb_emit_branch(l, guard, !when, *out_skip = kb_new_label(l));
    lower_plainly(w);
    if (l->taken != (1ULL << l->instruction->modifiers.count) - 1) kb_refuse(l);
}

/* Not inlined, since a refusal leaves by longjmp. */
__attribute__((noinline)) static bool try_lowering(walk *w, uint32_t *out_skip)
{
    if (setjmp(w->l.refusal)) return false;
    lower_unless_refused(w, out_skip);
    return true;
}

static void lower_instruction(walk *w, const kb_ptx_instruction *in)
{
    kb_lowering *l = &w->l;
    size_t before = l->drafts.count;
    uint32_t skip = 0;
    l->instruction = in;
    l->taken = 0;
    l->lack = NULL;
    note_place(w, in->place);
    if (!try_lowering(w, &skip)) {
        l->drafts.count = before + (skip != 0);
        kb_emit_lack(l,
                     l->lack ? l->lack : kb_format(&l->scratch, "the instruction %s", in->opcode));
    }
    if (skip) kb_emit_label(l, skip);
}

static void lower_block(walk *w, const kb_ptx_block *block)
{
    kb_lowering *l = &w->l;
    const kb_ptx_instruction *all = l->body.instructions.items;
    if (w->is_target[w->position + 1] || (block->partner && !block->is_latch))
        kb_emit_label(l, w->position + 1);
    if (block->is_latch) {
        kb_emit(l, kb_step_loop, KB_DRAFT_ENDS | KB_DRAFT_LEAVES | KB_DRAFT_LATCH, NULL, 0, NULL, 0,
                0)
            ->label = block->partner + 1;
        return;
    }
    w->is_closed = false;
    for (uint32_t i = block->first; i < block->end; i++) lower_instruction(w, &all[i]);
    if (!w->is_closed && kb_ptx_goes_on(&all[block->end - 1])) go_to(w, 0, true, block->end);
}

static void list_lowerers(walk *w)
{
    const kb_lowerer *const tables[] = {kb_arithmetic_lowerers, kb_memory_lowerers,
                                        kb_control_lowerers};
    for (size_t i = 0; i < KB_COUNT(tables); i++)
        for (const kb_lowerer *lowerer = tables[i]; lowerer->names; lowerer++) {
            kb_strings names = {0};
            kb_split_words(&w->l.scratch, lowerer->names, &names);
            KB_EACH (name, names) *kb_map_at(&w->l.scratch, &w->lowerers, *name) = (void *)lowerer;
        }
}

static kb_error *lower(void *context)
{
    walk *w = context;
    kb_lowering *l = &w->l;
    const kb_ptx_routine *ptx = l->routine->ptx;
    kb_lowering_arena(l)->out_of_memory = l->scratch.out_of_memory;
    l->code = KB_NEW(kb_lowering_arena(l), kb_routine_code);
    KB_TRY(kb_ptx_read_body(&l->scratch, &l->routine->unit->ptx, ptx, &l->body));
    kb_fuse_products(&l->scratch, &l->body);
    KB_TRY(kb_ptx_order(&l->scratch, &l->body, &w->flow));
    KB_TRY(kb_lay_out_variables(l));
    l->origins = kb_ptx_find_origins(&l->scratch, ptx, &l->body);
    list_lowerers(w);
    kb_temporary(l, false);
    KB_EACH (type, l->body.registers) kb_temporary(l, type->bits * type->count > 32);
    l->carry = kb_temporary(l, false);
    l->stack_used = kb_temporary(l, true);
    l->label_count = (uint32_t)w->flow.blocks.count;
    w->is_target = kb_alloc(&l->scratch, l->label_count + 1, sizeof *w->is_target);
    for (; w->position < w->flow.blocks.count; w->position++)
        lower_block(w, &w->flow.blocks.items[w->position]);
    kb_insert_turns(l);
    kb_assign_slots(l);
    return NULL;
}

kb_error *kb_lower_routine(kb_routine *routine, const kb_routine_code **out)
{
    walk w = {.l.routine = routine};
    kb_arena *kept = kb_lowering_arena(&w.l);
    jmp_buf *callers = kept->out_of_memory;
    kb_error *err = kb_arena_run_once(&w.l.scratch, lower, &w);
    kept->out_of_memory = callers;
    *out = w.l.code;
    return err ? kb_error_prefix(err, "cannot read %s: ", routine->ptx->name) : NULL;
}
