/* Barriers, calls and the other instructions that control threads. lower/routine.c has branches. */
#include "emulator/isa/families.h"
#include "reflect/demangle.h"

enum { BODY_END_EVENT = 15 }; /* A checked build puts `pmevent 15` at the end of each kernel. */

static void emit_plain(kb_lowering *l, kb_emu_step *step, unsigned flags)
{
    kb_emit(l, step, flags, NULL, 0, NULL, 0, 0);
}

static void lower_cluster_barrier(kb_lowering *l)
{
    int way = kb_take_one(l, "arrive wait");
    kb_require(l, way >= 0);
    kb_take_ordering(l);
    emit_plain(l, way ? kb_step_cluster_wait : kb_step_cluster_arrive,
               way ? KB_DRAFT_ENDS | KB_DRAFT_SYNCS : 0);
}

static void lower_barrier(kb_lowering *l)
{
    enum { SYNC, ARRIVE, REDUCE };
    enum { COUNT, ALL, ANY };
    kb_take(l, "aligned");
    if (kb_take(l, "cluster")) {
        lower_cluster_barrier(l);
        return;
    }
    kb_take(l, "cta");
    int way = kb_take_one(l, "sync arrive red");
    kb_require(l, way >= 0);
    if (kb_take(l, "warp")) {
        kb_sync_warp(l, kb_input(l, 0, KB_B32));
        return;
    }
    bool votes = way == REDUCE;
    size_t count = kb_instruction(l)->operands.count;
    kb_reg in[] = {kb_input(l, votes, KB_B32),
                   count > (votes ? 3U : 1U) ? kb_input(l, votes + 1U, KB_B32) : 0,
                   votes ? kb_read(l, kb_operand(l, count - 1), KB_PRED) : 0};
    kb_emit(l, kb_step_barrier, KB_DRAFT_ENDS | KB_DRAFT_SYNCS, in, KB_COUNT(in), NULL, 0, 0)
        ->op.in.mode = (way == ARRIVE ? 0U : KB_BARRIER_WAITS) | (votes ? KB_BARRIER_VOTES : 0U);
    if (!votes) return;
    int how = kb_take_one(l, "popc and or");
    kb_reg tally = kb_emit_value(l, kb_step_collect, 0, false),
           yes = kb_extend(l, tally, 16, false, false);
    kb_require(l, how >= 0);
    kb_output(l, kb_take_type_in(l, how == COUNT ? "u32" : "pred"),
              how == COUNT ? yes
              : how == ALL ? kb_equals(l, kb_shifted_right(l, tally, 16), 0)
                           : kb_equals(l, kb_equals(l, yes, 0), 0));
}

static kb_arguments_in_frame arguments_of(kb_lowering *l, const kb_ptx_operand *list)
{
    kb_arguments_in_frame found = {0};
    size_t end = 0;
    for (size_t i = 0; list && i < list->count; i++) {
        const kb_ptx_variable *v = list->items[i].variable;
        if (!v || v->space != KB_PTX_PARAM || kb_is_kernel_param(l, v))
            kb_refuse_for(l, "a call with arguments that are not in .param variables");
        size_t start = kb_round_up(end, v->alignment);
        end = start + v->size;
        KB_APPEND(kb_lowering_arena(l), found,
                  {l->places[v->number].offset, (uint32_t)v->size, (uint32_t)start});
    }
    return found;
}

static void lower_call(kb_lowering *l)
{
    const kb_ptx_instruction *in = kb_instruction(l);
    bool has_results = kb_operand(l, 0)->kind == KB_OPERAND_LIST;
    const kb_ptx_operand *callee = kb_operand(l, has_results);
    bool has_arguments = in->operands.count > has_results + 1U && callee[1].kind == KB_OPERAND_LIST;
    kb_call_site *site = KB_MAKE(kb_lowering_arena(l), kb_call_site, NULL,
                                 arguments_of(l, has_results ? in->operands.items : NULL),
                                 arguments_of(l, has_arguments ? callee + 1 : NULL));
    kb_reg address = 0;
    kb_take(l, "uni");
    if (callee->kind != KB_OPERAND_ROUTINE) {
        /* Lanes with different callees take turns from the call itself, so it starts a block. */
        uint32_t label = kb_new_label(l);
        address = kb_read(l, callee, KB_B64);
        kb_emit_branch(l, 0, true, label);
        kb_emit_label(l, label);
        l->code->calls_by_pointer = true;
    } else if (!(site->callee = l->routine->unit->routines[callee->number])->ptx->body) {
        int function = kb_system_function(site->callee->ptx->name);
        if (function < 0)
            kb_refuse_for(l, kb_format(&l->scratch, "a call of %s, which no file defines",
                                       kb_demangled_name(&l->scratch, site->callee->ptx->name)));
        kb_draft *draft = kb_emit(l, kb_step_system_call, KB_DRAFT_STORES, NULL, 0, NULL, 0, 0);
        draft->op.in.mode = (uint32_t)function;
        draft->op.detail = site;
        return;
    } else {
        kb_require(l, kb_call_fits(site, site->callee->ptx));
        KB_APPEND(kb_lowering_arena(l), l->code->callees, site->callee);
    }
    kb_emit(l, kb_step_call, KB_DRAFT_ENDS | KB_DRAFT_STORES | KB_DRAFT_CALLS, &address, 1, NULL, 0,
            0)
        ->op.detail = site;
}

static void lower_trap(kb_lowering *l)
{
    emit_plain(l, kb_step_trap, KB_DRAFT_ENDS | KB_DRAFT_LEAVES);
}

static void lower_sleep(kb_lowering *l)
{
    kb_take_type_in(l, "u32");
    emit_plain(l, kb_step_sleep, 0);
}

static void lower_event(kb_lowering *l)
{
    if (!kb_take(l, "mask") && kb_operand(l, 0)->bits == BODY_END_EVENT)
        emit_plain(l, kb_step_body_end, 0);
}

const kb_lowerer kb_control_lowerers[] = {
    {"bar barrier", lower_barrier},
    {"call", lower_call},
    {"trap brkpt", lower_trap},
    {"nanosleep", lower_sleep},
    {"pmevent", lower_event},
    {"griddepcontrol setmaxnreg", kb_lower_nothing},
    {"shfl", kb_lower_shfl},
    {"vote", kb_lower_vote},
    {"match", kb_lower_match},
    {"redux", kb_lower_redux},
    {"elect", kb_lower_elect},
    {"activemask", kb_lower_activemask},
    {NULL},
};
