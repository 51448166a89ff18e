/* What the files in isa/ lower instructions with: see lowering.h. */
#include "emulator/lower/drafts.h"
#include "emulator/run/steps.h"

KB_FAST(invert, 1, uint32_t, uint32_t, uint32_t, uint32_t, ~a);
KB_FAST(equal, 2, int32_t, uint32_t, uint32_t, uint32_t, -(a == b));
KB_LINEAR(add_narrow, KB_RULE_SUM, 2, uint32_t, uint32_t, uint32_t, uint32_t, a + b);
KB_LINEAR(add_wide, KB_RULE_SUM, 2, uint64_t, uint64_t, uint64_t, uint64_t, a + b);
KB_LINEAR(low_half, KB_RULE_SUM, 1, uint32_t, uint64_t, uint32_t, uint32_t, a);
KB_LINEAR(widen, KB_RULE_SUM | KB_RULE_EXACT, 1, uint64_t, uint32_t, uint32_t, uint32_t, a);
KB_LINEAR(widen_signed, KB_RULE_SUM | KB_RULE_EXACT, 1, int64_t, int32_t, uint32_t, uint32_t, a);
/* `mode` is the number of bits to fill. */
KB_FAST(fill_with_zeros, 1, uint32_t, uint32_t, uint32_t, uint32_t, a << mode >> mode);
KB_FAST(fill_with_sign, 1, int32_t, uint32_t, uint32_t, uint32_t, (int32_t)(a << mode) >> mode);

/* ---- The instruction. */

const kb_ptx_instruction *kb_instruction(const kb_lowering *l) { return l->instruction; }

kb_arena *kb_lowering_arena(const kb_lowering *l) { return &l->routine->unit->image->arena; }

void *kb_keep(kb_lowering *l, const void *data, size_t size)
{
    return kb_copy(kb_lowering_arena(l), data, size);
}

void kb_refuse(kb_lowering *l) { longjmp(l->refusal, 1); }

void kb_refuse_for(kb_lowering *l, const char *what)
{
    l->lack = what;
    kb_refuse(l);
}

bool kb_is(const kb_lowering *l, const char *names)
{
    return kb_name_in(l->instruction->name, names);
}

int kb_take_one(kb_lowering *l, const char *words)
{
    const kb_strings *modifiers = &l->instruction->modifiers;
    for (size_t i = 0; i < modifiers->count; i++) {
        if (l->taken >> i & 1) continue;
        const char *modifier = modifiers->items[i];
        int index = 0;
        for (const char *word = words; *word; index++) {
            size_t size = strcspn(word, " "), exact = size - (size && word[size - 1] == '*');
            if ((*word == *modifier || !exact) && !strncmp(word, modifier, exact) &&
                (exact < size || !modifier[size])) {
                l->taken |= 1U << i;
                return index;
            }
            word += size + (word[size] == ' ');
        }
    }
    return -1;
}

kb_ptx_type kb_take_type(kb_lowering *l)
{
    const kb_strings *modifiers = &l->instruction->modifiers;
    for (size_t i = 0; i < modifiers->count; i++) {
        kb_ptx_type type = kb_ptx_type_named(modifiers->items[i]);
        if (!type.kind || l->taken >> i & 1) continue;
        l->taken |= 1U << i;
        return type;
    }
    kb_refuse(l);
}

const kb_ptx_operand *kb_operand(kb_lowering *l, size_t index)
{
    if (index >= l->instruction->operands.count) kb_refuse(l);
    return &l->instruction->operands.items[index];
}

const kb_ptx_operand *kb_item(kb_lowering *l, const kb_ptx_operand *operand, size_t index)
{
    bool has_items = operand->kind == KB_OPERAND_VECTOR || operand->kind == KB_OPERAND_PAIR;
    if (index >= (has_items ? operand->count : 1)) kb_refuse(l);
    return has_items ? &operand->items[index] : operand;
}

/* ---- Values. */

kb_reg kb_temporary(kb_lowering *l, bool is_wide)
{
    KB_APPEND(&l->scratch, l->values, {is_wide});
    return (kb_reg)l->values.count - 1;
}

static kb_reg constant(kb_lowering *l, uint64_t bits, bool is_wide)
{
    void **known = kb_map_at(&l->scratch, &l->constants,
                             kb_format(&l->scratch, "%d%llx", is_wide, (unsigned long long)bits));
    if (*known) return (kb_reg)(uintptr_t)*known;
    kb_register *r = kb_alloc_aligned(kb_lowering_arena(l), sizeof *r, _Alignof(kb_register));
    kb_set_uniform(r, bits, is_wide);
    kb_reg reg = kb_temporary(l, is_wide);
    l->values.items[reg] = (kb_value_info){is_wide, true, -(kb_slot)r};
    *known = (void *)(uintptr_t)reg;
    return reg;
}

kb_reg kb_narrow(kb_lowering *l, uint32_t bits) { return constant(l, bits, false); }

kb_reg kb_wide(kb_lowering *l, uint64_t bits) { return constant(l, bits, true); }

static kb_reg resolved(const kb_lowering *l, kb_reg reg)
{
    const kb_value_info *v = &l->values.items[reg];
    bool is_valid =
        v->alias && v->epoch == l->epoch && l->values.items[v->alias].version == v->alias_version;
    return is_valid ? v->alias : reg;
}

bool kb_is_constant(const kb_lowering *l, kb_reg reg, uint64_t *out_bits)
{
    const kb_value_info *v = &l->values.items[resolved(l, reg)];
    if (v->slot < 0 && out_bits) *out_bits = kb_lane(kb_register_at(NULL, v->slot), 0, v->is_wide);
    return v->slot < 0;
}

bool kb_is_wide(const kb_lowering *l, kb_reg reg) { return l->values.items[reg].is_wide; }

kb_draft *kb_emit(kb_lowering *l, kb_emu_step *step, unsigned flags, const kb_reg *in,
                  size_t in_count, kb_reg *out, size_t out_count, uint64_t out_wide)
{
    kb_reg *regs = kb_alloc(&l->scratch, in_count + out_count, sizeof *regs);
    for (size_t i = 0; i < in_count; i++) regs[i] = resolved(l, in[i] ? in[i] : kb_narrow(l, 0));
    for (size_t i = 0; i < out_count; i++)
        regs[in_count + i] = out[i] = kb_temporary(l, out_wide >> i & 1);
    if (flags & (KB_DRAFT_ENDS | KB_DRAFT_LABEL)) l->epoch++;
    kb_draft *draft = KB_PUSH(&l->scratch, l->drafts);
    *draft = (kb_draft){{.step = step,
                         .in_count = (uint16_t)in_count,
                         .out_count = (uint16_t)out_count,
                         .site = l->site},
                        regs,
                        .flags = flags};
    return draft;
}

kb_reg kb_emit_value(kb_lowering *l, kb_emu_step *step, uint32_t mode, bool is_wide)
{
    kb_reg value;
    kb_emit(l, step, KB_DRAFT_REMOVABLE, NULL, 0, &value, 1, is_wide)->op.in.mode = mode;
    return value;
}

kb_reg kb_emit_invariant(kb_lowering *l, kb_emu_step *step, uint32_t mode, bool is_wide,
                         bool may_vary)
{
    if (!l->routine->ptx->is_kernel) return kb_emit_value(l, step, mode, is_wide);
    void **known = kb_map_at(&l->scratch, &l->constants,
                             kb_format(&l->scratch, "%zx %x", (uintptr_t)step, mode));
    if (*known) return (kb_reg)(uintptr_t)*known;
    kb_reg reg = kb_temporary(l, is_wide);
    kb_slot slot = kb_new_slot(l, may_vary ? (is_wide ? 8 : 4) : 0);
    l->values.items[reg] = (kb_value_info){is_wide, true, slot};
    KB_APPEND(
        kb_lowering_arena(l), l->code->preamble,
        {.in.mode = mode, .step = step, .slots = kb_keep(l, &slot, sizeof slot), .out_count = 1});
    *known = (void *)(uintptr_t)reg;
    return reg;
}

void kb_emit_label(kb_lowering *l, uint32_t label)
{
    kb_emit(l, NULL, KB_DRAFT_LABEL, NULL, 0, NULL, 0, 0)->label = label;
}

void kb_emit_branch(kb_lowering *l, kb_reg predicate, bool when, uint32_t label)
{
    kb_draft *draft =
        predicate
            ? kb_emit(l, kb_steps_branch[kb_emu_level()], KB_DRAFT_ENDS, &predicate, 1, NULL, 0, 0)
            : kb_emit(l, kb_step_jump, KB_DRAFT_ENDS | KB_DRAFT_LEAVES, NULL, 0, NULL, 0, 0);
    draft->op.in.mode = when;
    draft->label = label;
}

void kb_emit_lack(kb_lowering *l, const char *what)
{
    kb_emit(l, kb_step_lack, KB_DRAFT_ENDS | KB_DRAFT_LEAVES, NULL, 0, NULL, 0, 0)->op.detail =
        kb_copy_string(kb_lowering_arena(l), what);
}

kb_reg kb_apply_mode(kb_lowering *l, const kb_primitive *primitive, uint32_t mode, kb_reg a,
                     kb_reg b, kb_reg c)
{
    kb_reg in[] = {a, b, c}, result;
    for (size_t i = 0; i < KB_COUNT(in); i++)
        if (in[i] && kb_is_wide(l, in[i]) != (primitive->input_sizes[i] == 8)) kb_refuse(l);
    kb_draft *draft = kb_emit(l, NULL, KB_DRAFT_REMOVABLE, in, 3, &result, 1, primitive->size == 8);
    kb_compute *best = primitive->at_level[kb_emu_level()];
    draft->op.compute = best ? best : primitive->at_level[0];
    draft->op.in.mode = mode;
    return result;
}

void kb_assign(kb_lowering *l, kb_reg to, kb_reg value)
{
    bool is_wide = kb_is_wide(l, to);
    if (is_wide != kb_is_wide(l, value)) kb_refuse(l);
    if ((value = resolved(l, value)) == to) return;
    kb_draft *draft = kb_emit(l, kb_steps_move[kb_emu_level()], KB_DRAFT_MOVE | KB_DRAFT_REMOVABLE,
                              (kb_reg[]){value, value}, 2, NULL, 0, 0);
    draft->regs[1] = to;
    draft->op.in_count = draft->op.out_count = 1;
    draft->op.in.mode = is_wide;
    kb_value_info *v = &l->values.items[to];
    v->alias = value;
    v->epoch = l->epoch;
    v->version++;
    v->alias_version = l->values.items[value].version;
}

kb_reg kb_carry(kb_lowering *l) { return l->carry; }

void kb_note_divisor(kb_lowering *l, kb_reg divisor)
{
    uint64_t known = 0;
    if (kb_is_constant(l, divisor, &known) && known) return;
    kb_emit(l, kb_step_check_divisor, 0, &divisor, 1, NULL, 0, 0)->op.in.mode =
        kb_is_wide(l, divisor);
}

kb_reg kb_extend(kb_lowering *l, kb_reg value, unsigned bits, bool is_signed, bool to_wide)
{
    uint64_t known;
    if (!bits || bits > 64) kb_refuse(l);
    if (kb_is_constant(l, value, &known)) {
        known <<= 64 - bits;
        known = is_signed ? (uint64_t)((int64_t)known >> (64 - bits)) : known >> (64 - bits);
        return constant(l, to_wide ? known : (uint32_t)known, to_wide);
    }
    if (kb_is_wide(l, value)) {
        if (bits == 64 && to_wide) return value;
        value = kb_apply(l, &low_half, value, 0, 0);
    }
    if (bits < 32)
        value = kb_apply_mode(l, is_signed ? &fill_with_sign : &fill_with_zeros, 32 - bits, value,
                              0, 0);
    return to_wide ? kb_apply(l, is_signed ? &widen_signed : &widen, value, 0, 0) : value;
}

kb_reg kb_offset(kb_lowering *l, kb_reg value, uint64_t offset)
{
    bool is_wide = kb_is_wide(l, value);
    uint64_t known = 0;
    bool is_known = kb_is_constant(l, value, &known);
    kb_reg sum = constant(l, is_wide ? known + offset : (uint32_t)(known + offset), is_wide);
    if (is_known) return sum;
    return offset ? kb_apply(l, is_wide ? &add_wide : &add_narrow, value, sum, 0) : value;
}

kb_reg kb_equals(kb_lowering *l, kb_reg narrow, uint32_t number)
{
    return kb_apply(l, &equal, narrow, kb_narrow(l, number), 0);
}

static kb_reg register_of(kb_lowering *l, const kb_ptx_operand *operand, kb_ptx_type type)
{
    if (operand->kind != KB_OPERAND_REGISTER) kb_refuse(l);
    kb_ptx_type declared = l->body.registers.items[operand->number];
    if (declared.bits > 64 || type.bits * type.count > 64 ||
        (declared.kind == KB_PTX_PREDICATE) != (type.kind == KB_PTX_PREDICATE))
        kb_refuse(l);
    return operand->number + 1;
}

static kb_reg value_of(kb_lowering *l, const kb_ptx_operand *operand, kb_ptx_type type)
{
    switch (operand->kind) {
    case KB_OPERAND_SPECIAL: return kb_special(l, operand->name);
    case KB_OPERAND_VARIABLE: return kb_address_of(l, operand->variable, operand->bits);
    case KB_OPERAND_ROUTINE:
        return kb_wide(l, (uintptr_t)l->routine->unit->routines[operand->number]);
    case KB_OPERAND_INTEGER:
    case KB_OPERAND_FLOAT:
    case KB_OPERAND_DOUBLE:
        if (type.kind == KB_PTX_PREDICATE) return kb_narrow(l, operand->bits ? ~0U : 0);
        if (type.bits * type.count > 32) return kb_wide(l, kb_ptx_constant_as(operand, type));
        return kb_narrow(l, (uint32_t)kb_ptx_constant_as(operand, type));
    case KB_OPERAND_VECTOR:
        if (operand->count != 1) kb_refuse(l);
        return value_of(l, operand->items, type);
    default: return register_of(l, operand, type);
    }
}

kb_reg kb_read(kb_lowering *l, const kb_ptx_operand *operand, kb_ptx_type type)
{
    kb_reg value = value_of(l, operand, type);
    bool is_wide = type.bits * type.count > 32;
    if (kb_is_wide(l, value) != is_wide) value = kb_extend(l, value, 32, false, is_wide);
    return operand->is_inverted ? kb_apply(l, &invert, value, 0, 0) : value;
}

void kb_write(kb_lowering *l, const kb_ptx_operand *operand, kb_ptx_type type, kb_reg value)
{
    if (operand->kind == KB_OPERAND_VECTOR && operand->count == 1) operand = operand->items;
    if (operand->kind == KB_OPERAND_SINK) return;
    kb_reg to = register_of(l, operand, type);
    kb_ptx_type declared = l->body.registers.items[operand->number];
    unsigned bits = type.bits * type.count;
    if (declared.bits * declared.count > bits || kb_is_wide(l, value) != kb_is_wide(l, to))
        value = kb_extend(l, value, bits, type.kind == KB_PTX_SIGNED, kb_is_wide(l, to));
    kb_assign(l, to, value);
}
