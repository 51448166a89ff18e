/* Moves, and conversions between addresses. */
#include "emulator/isa/families.h"

KB_FAST(join_words, 2, u64, u32, u32, u32, a | (u64)b << 32);
KB_FAST(high_word, 1, u32, u64, u32, u32, a >> 32);
/* `mode` is the high word of a window. */
KB_FAST(into_window, 1, u64, u64, u32, u32, (u32)a | (u64)mode << 32);
KB_RARE(with_rank, 2, u32, u32, u32, u32, a % (1U << KB_RANK_SHIFT) | (b + 1) << KB_RANK_SHIFT);
KB_RARE(rank_of, 2, u32, u32, u32, u32, a >> KB_RANK_SHIFT ? (a >> KB_RANK_SHIFT) - 1 : b);

kb_reg kb_special(kb_lowering *l, const char *name)
{
    kb_special_register found = kb_special_named(name);
    if (!found.step) kb_refuse_for(l, kb_format(&l->scratch, "the register %s", name));
    if (kb_starts_with(name, "%reserved_smem")) kb_note_shared(l, &kb_reserved_shared);
    return found.is_invariant ? kb_emit_invariant(l, found.step, found.mode, found.is_wide, true)
                              : kb_emit_value(l, found.step, found.mode, found.is_wide);
}

static unsigned bits_of_items(kb_lowering *l, kb_ptx_type type, const kb_ptx_operand *vector)
{
    kb_require(l, type.kind == KB_PTX_BITS && type.bits <= 64 &&
                      (vector->count == 2 || vector->count == 4) && type.bits / vector->count >= 8);
    return type.bits / vector->count;
}

static kb_reg pack(kb_lowering *l, kb_ptx_type type, const kb_ptx_operand *vector)
{
    unsigned bits = bits_of_items(l, type, vector);
    kb_reg words[2] = {0};
    for (unsigned i = 0; i < vector->count; i++) {
        kb_reg item = kb_read(l, &vector->items[i], KB_TYPE(BITS, bits)),
               *word = &words[i * bits / 32];
        if ((i + 1) * bits % 32) item = kb_extend(l, item, bits, false, false);
        *word = *word ? kb_bitwise_or(l, *word, kb_shifted_left(l, item, i * bits % 32)) : item;
    }
    return words[1] ? kb_apply(l, &join_words, words[0], words[1], 0) : words[0];
}

static void unpack(kb_lowering *l, kb_ptx_type type, const kb_ptx_operand *vector, kb_reg value)
{
    unsigned bits = bits_of_items(l, type, vector);
    kb_reg words[] = {kb_extend(l, value, 32, false, false),
                      type.bits == 64 ? kb_apply(l, &high_word, value, 0, 0) : 0},
           items[4];
    for (unsigned i = 0; i < vector->count; i++)
        items[i] = i * bits % 32 ? kb_shifted_right(l, words[i * bits / 32], i * bits % 32)
                                 : words[i * bits / 32];
    for (unsigned i = 0; i < vector->count; i++)
        kb_write(l, &vector->items[i], KB_TYPE(BITS, bits), items[i]);
}

static bool is_several(const kb_ptx_operand *operand)
{
    return operand->kind == KB_OPERAND_VECTOR && operand->count > 1;
}

void kb_lower_mov(kb_lowering *l)
{
    unsigned count;
    kb_ptx_type type = kb_take_items(l, &count);
    const kb_ptx_operand *to = kb_operand(l, 0), *from = kb_operand(l, 1);
    kb_reg values[8];
    if (count > 1) { /* Each is computed anew, since the vectors may share registers. */
        for (size_t i = 0; i < count; i++) {
            values[i] = kb_read(l, kb_item(l, from, i), type);
            values[i] = kb_bitwise_or(l, values[i], values[i]);
        }
        for (size_t i = 0; i < count; i++) kb_write(l, kb_item(l, to, i), type, values[i]);
        return;
    }
    kb_reg value = is_several(from) ? pack(l, type, from) : kb_input(l, 1, type);
    if (is_several(to))
        unpack(l, type, to, value);
    else
        kb_write(l, to, type, value);
}

/* A routine that uses alloca has one more local object, and counts how much of it each lane has
 * taken. Taking too much is an overrun of that object. */
void kb_lower_alloca(kb_lowering *l)
{
    kb_ptx_type type = kb_take_type_in(l, "u64");
    uint64_t alignment = kb_instruction(l)->operands.count > 2 ? kb_operand(l, 2)->bits : 8;
    kb_require(l, alignment && alignment <= 256 && !(alignment & (alignment - 1)));
    kb_reg start = kb_bitwise_and(l, kb_offset(l, l->stack_used, alignment - 1),
                                  kb_wide(l, -alignment)),
           end = kb_sum(l, start, kb_input(l, 1, type));
    kb_output(l, type, kb_sum(l, kb_local_address(l, l->stack_address), start));
    kb_assign(l, l->stack_used, end);
}

void kb_lower_stack_pointer(kb_lowering *l)
{
    kb_ptx_type type = kb_take_type_in(l, "u64");
    if (kb_is(l, "stacksave"))
        kb_output(l, type, l->stack_used);
    else
        kb_assign(l, l->stack_used, kb_input(l, 0, type));
}

static uint64_t window_of(kb_ptx_space space)
{
    return space == KB_PTX_SHARED ? KB_SHARED_WINDOW : space == KB_PTX_LOCAL ? KB_LOCAL_WINDOW : 0;
}

kb_reg kb_generic(kb_lowering *l, kb_ptx_space space, kb_reg address)
{
    uint64_t known;
    if (!kb_is_wide(l, address)) address = kb_extend(l, address, 32, false, true);
    if (!window_of(space)) return address;
    if (kb_is_constant(l, address, &known)) return kb_wide(l, window_of(space) + (uint32_t)known);
    return kb_apply_mode(l, &into_window, (uint32_t)(window_of(space) >> 32), address, 0, 0);
}

void kb_lower_cvta(kb_lowering *l)
{
    bool is_to = kb_take(l, "to");
    kb_ptx_space space = kb_take_space(l);
    kb_ptx_type type = kb_take_type_in(l, "u64");
    if (space == KB_PTX_PARAM && !l->routine->ptx->is_kernel) space = KB_PTX_GLOBAL;
    kb_reg address = kb_input(l, 1, type);
    kb_require(l, space);
    kb_output(l, type,
              is_to ? kb_offset(l, address, -window_of(space)) : kb_generic(l, space, address));
}

static kb_reg is_in_window(kb_lowering *l, kb_reg address, kb_ptx_space space)
{
    return kb_equals(l, kb_apply(l, &high_word, address, 0, 0), (uint32_t)(window_of(space) >> 32));
}

static kb_reg is_constant(kb_lowering *l, kb_reg address, bool is_param)
{
    kb_reg answer;
    kb_emit(l, kb_step_is_constant, KB_DRAFT_REMOVABLE, &address, 1, &answer, 1, 0)->op.in.mode =
        is_param;
    return answer;
}

static kb_reg cluster_rank(kb_lowering *l, kb_reg address)
{
    return kb_apply(l, &rank_of, kb_extend(l, address, 32, false, false),
                    kb_special(l, "%cluster_ctarank"), 0);
}

void kb_lower_isspacep(kb_lowering *l)
{
    bool is_any_block = kb_ptx_has(kb_instruction(l), "shared::cluster");
    kb_ptx_space space = kb_take_space(l);
    kb_reg address = kb_input(l, 1, KB_B64), answer;
    kb_require(l, space);
    if (space == KB_PTX_GLOBAL) {
        answer = kb_bitwise_or(l, is_in_window(l, address, KB_PTX_SHARED),
                               is_in_window(l, address, KB_PTX_LOCAL));
        answer = kb_equals(l, kb_bitwise_or(l, answer, is_constant(l, address, false)), 0);
    } else {
        answer = window_of(space) ? is_in_window(l, address, space)
                                  : is_constant(l, address, space == KB_PTX_PARAM);
    }
    if (space == KB_PTX_SHARED && !is_any_block) {
        kb_reg apart =
            kb_bitwise_xor(l, cluster_rank(l, address), kb_special(l, "%cluster_ctarank"));
        answer = kb_bitwise_and(l, answer, kb_equals(l, apart, 0));
    }
    kb_output(l, KB_PRED, answer);
}

void kb_lower_mapa(kb_lowering *l) /* And getctarank. */
{
    bool is_generic = !kb_take_space(l);
    kb_ptx_type type = kb_take_type_in(l, "u32 u64");
    kb_reg address = kb_extend(l, kb_input(l, 1, type), 32, false, false);
    if (kb_is(l, "getctarank")) {
        kb_output(l, KB_B32, cluster_rank(l, address));
        return;
    }
    address = kb_apply(l, &with_rank, address, kb_input(l, 2, KB_B32), 0);
    kb_output(l, type,
              is_generic ? kb_generic(l, KB_PTX_SHARED, address)
                         : kb_extend(l, address, 32, false, type.bits == 64));
}
