#include "ptx/origins.h"

typedef enum rule { UNKNOWN, NONE, ANY_INPUT, ADDEND, DIFFERENCE, PARAMETER } rule;

typedef struct step {
    const kb_ptx_instruction *instruction;
    rule rule;
} step;

static rule rule_of(const kb_ptx_instruction *in)
{
    return kb_name_in(in->name, "mov cvta add selp and or xor min max")  ? ANY_INPUT
           : kb_name_in(in->name, "mul shl shr div rem cvt neg not abs") ? NONE
           : kb_equal(in->name, "mad")                                   ? ADDEND
           : kb_equal(in->name, "sub")                                   ? DIFFERENCE
           : kb_equal(in->name, "ld") && kb_ptx_has(in, "param*")        ? PARAMETER
                                                                         : UNKNOWN;
}

static kb_ptx_origins of_input(const kb_ptx_origins *origins, const kb_ptx_instruction *in,
                               size_t index)
{
    const kb_ptx_operand *operand = index < in->operands.count ? &in->operands.items[index] : NULL;
    if (!operand || operand->kind == KB_OPERAND_INTEGER) return 0;
    return operand->kind == KB_OPERAND_REGISTER ? origins[operand->number] : KB_ORIGIN_UNKNOWN;
}

static kb_ptx_origins of_parameter(const kb_ptx_routine *routine, const kb_ptx_operand *address,
                                   size_t item)
{
    const kb_ptx_variable *v =
        address->kind == KB_OPERAND_ADDRESS ? address->items->variable : NULL;
    if (!v || !routine->is_kernel || !v->is_in_body || v->number >= routine->params.count)
        return KB_ORIGIN_UNKNOWN;
    uint64_t offset = v->offset + address->items->bits + address->bits + 8 * item;
    return offset % 8 || offset / 8 >= 63 ? KB_ORIGIN_UNKNOWN : (kb_ptx_origins)1 << offset / 8;
}

static kb_ptx_origins of_result(const kb_ptx_routine *routine, const kb_ptx_origins *origins,
                                step s, size_t item)
{
    const kb_ptx_instruction *in = s.instruction;
    kb_ptx_origins a = of_input(origins, in, 1), b = of_input(origins, in, 2);
    switch (s.rule) {
    case NONE: return 0;
    case ANY_INPUT: return a | b;
    case ADDEND: return of_input(origins, in, 3);
    case DIFFERENCE: return b ? KB_ORIGIN_UNKNOWN : a; /* It may lead from one array to another. */
    case PARAMETER: return of_parameter(routine, &in->operands.items[1], item);
    default: return KB_ORIGIN_UNKNOWN;
    }
}

const kb_ptx_origins *kb_ptx_find_origins(kb_arena *arena, const kb_ptx_routine *routine,
                                          const kb_ptx_body *body)
{
    kb_ptx_origins *origins = kb_alloc(arena, body->registers.count, sizeof *origins);
    KB_LIST(step) steps = {0};
    KB_EACH (in, body->instructions)
        if (in->operands.count > 1) KB_APPEND(arena, steps, {in, rule_of(in)});
    for (bool changed = true; changed;) {
        changed = false;
        KB_EACH (s, steps) {
            const kb_ptx_operand *result = s->instruction->operands.items;
            bool is_many = result->kind == KB_OPERAND_VECTOR || result->kind == KB_OPERAND_LIST;
            for (size_t i = 0; i < (is_many ? result->count : 1); i++) {
                const kb_ptx_operand *item = is_many ? &result->items[i] : result;
                if (item->kind != KB_OPERAND_REGISTER ||
                    body->registers.items[item->number].bits != 64)
                    continue;
                kb_ptx_origins found = of_result(routine, origins, *s, i);
                changed |= (found & ~origins[item->number]) != 0;
                origins[item->number] |= found;
            }
        }
    }
    return origins;
}
