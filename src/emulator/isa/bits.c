/* Logic, shifts and bit fields. */
#include "emulator/isa/arithmetic.h"

KB_FAST(and_32, 2, u32, u32, u32, u32, (a & b));
KB_FAST(and_64, 2, u64, u64, u64, u64, (a & b));
KB_FAST(or_32, 2, u32, u32, u32, u32, a | b);
KB_FAST(or_64, 2, u64, u64, u64, u64, a | b);
KB_FAST(xor_32, 2, u32, u32, u32, u32, a ^ b);
KB_FAST(xor_64, 2, u64, u64, u64, u64, a ^ b);
KB_FAST(select_32, 3, u32, u32, u32, u32, kb_blend(c, a, b));
KB_FAST(select_64, 3, u64, u64, u64, s32, (a & (u64)(s64)c) | (b & ~(u64)(s64)c));
KB_FAST(pair, 2, u32, u32, u32, u32, (a & 0xffff) | b << 16);
KB_RARE(is_zero_32, 1, u32, u32, u32, u32, a == 0);
KB_RARE(is_zero_64, 1, u64, u64, u32, u32, a == 0);

/* These shift by their mode, which is less than the width. */
KB_LINEAR(left_by_32, KB_RULE_SUM, 1, u32, u32, u32, u32, a << mode);
KB_LINEAR(left_by_64, KB_RULE_SUM, 1, u64, u64, u32, u32, a << mode);
KB_FAST(right_by_u32, 1, u32, u32, u32, u32, a >> mode);
KB_FAST(right_by_s32, 1, s32, s32, u32, u32, a >> mode);
KB_FAST(right_by_u64, 1, u64, u64, u32, u32, a >> mode);
KB_FAST(right_by_s64, 1, s64, s64, u32, u32, a >> mode);

KB_FAST(left_32, 2, u32, u32, u32, u32, a << (b & 31) & kb_mask(b < 32));
KB_RARE(left_64, 2, u64, u64, u32, u32, b < 64 ? a << b : 0);
KB_FAST(right_u32, 2, u32, u32, u32, u32, a >> (b & 31) & kb_mask(b < 32));
KB_FAST(right_s32, 2, s32, s32, u32, u32, a >> (b < 31 ? b : 31));
KB_RARE(right_u64, 2, u64, u64, u32, u32, b < 64 ? a >> b : 0);
KB_RARE(right_s64, 2, s64, s64, u32, u32, a >> (b < 63 ? b : 63));

kb_reg kb_bitwise_and(kb_lowering *l, kb_reg a, kb_reg b)
{
    return kb_apply(l, kb_is_wide(l, a) ? &and_64 : &and_32, a, b, 0);
}

kb_reg kb_bitwise_or(kb_lowering *l, kb_reg a, kb_reg b)
{
    return kb_apply(l, kb_is_wide(l, a) ? &or_64 : &or_32, a, b, 0);
}

kb_reg kb_bitwise_xor(kb_lowering *l, kb_reg a, kb_reg b)
{
    return kb_apply(l, kb_is_wide(l, a) ? &xor_64 : &xor_32, a, b, 0);
}

kb_reg kb_shifted_left(kb_lowering *l, kb_reg a, unsigned count)
{
    return kb_apply_mode(l, kb_is_wide(l, a) ? &left_by_64 : &left_by_32, count, a, 0, 0);
}

kb_reg kb_shifted_right(kb_lowering *l, kb_reg a, unsigned count)
{
    return kb_apply_mode(l, kb_is_wide(l, a) ? &right_by_u64 : &right_by_u32, count, a, 0, 0);
}

kb_reg kb_selected(kb_lowering *l, kb_reg predicate, kb_reg if_true, kb_reg if_false)
{
    return kb_apply(l, kb_is_wide(l, if_true) ? &select_64 : &select_32, if_true, if_false,
                    predicate);
}

kb_reg kb_half_at(kb_lowering *l, kb_reg both, unsigned index)
{
    return index ? kb_shifted_right(l, both, 16) : both;
}

kb_reg kb_pair_of(kb_lowering *l, kb_reg low, kb_reg high)
{
    return kb_apply(l, &pair, low, high, 0);
}

void kb_lower_logic(kb_lowering *l)
{
    kb_ptx_type type = kb_take_type_in(l, "b32 pred b64 b16");
    kb_sources s = kb_read_sources(l, kb_is(l, "not cnot") ? 1 : 2, type);
    bool is_wide = type.bits == 64;
    if (kb_is(l, "not")) s.b = is_wide ? kb_wide(l, ~0ull) : kb_narrow(l, ~0u);
    if (kb_is(l, "cnot")) {
        kb_require(l, type.kind == KB_PTX_BITS);
        kb_output(l, type,
                  kb_apply(l, is_wide ? &is_zero_64 : &is_zero_32, kb_clean(l, s.a, type), 0, 0));
    } else {
        kb_output(l, type,
                  (kb_is(l, "and")  ? kb_bitwise_and
                   : kb_is(l, "or") ? kb_bitwise_or
                                    : kb_bitwise_xor)(l, s.a, s.b));
    }
}

KB_INLINE u32 look_up_two(u32 b, u32 c, u32 table)
{
    return kb_blend(b, kb_blend(c, -(table >> 3 & 1), -(table >> 2 & 1)),
                    kb_blend(c, -(table >> 1 & 1), -(table & 1)));
}

KB_RARE(look_up, 3, u32, u32, u32, u32,
        kb_blend(a, look_up_two(b, c, mode >> 4), look_up_two(b, c, mode)));
KB_RARE(is_not_zero, 1, u32, u32, u32, u32, a ? ~0u : 0);

void kb_lower_lop3(kb_lowering *l)
{
    kb_take_type_in(l, "b32");
    int logic = kb_take_one(l, "and or");
    kb_require_inputs(l, logic < 0 ? 4 : 5);
    u64 table;
    kb_require(l, kb_is_constant(l, kb_input(l, 4, KB_B32), &table) && table < 256);
    kb_reg a = kb_input(l, 1, KB_B32), b = kb_input(l, 2, KB_B32), c = kb_input(l, 3, KB_B32);
    kb_reg d = kb_apply_mode(l, &look_up, (u32)table, a, b, c);
    if (logic < 0) {
        kb_output(l, KB_B32, d);
        return;
    }
    kb_reg p = kb_apply(l, &is_not_zero, d, 0, 0);
    p = kb_apply(l, logic ? &or_32 : &and_32, p, kb_input(l, 5, KB_PRED), 0);
    kb_write(l, kb_item(l, kb_operand(l, 0), 0), KB_B32, d);
    kb_write(l, kb_item(l, kb_operand(l, 0), 1), KB_PRED, p);
}

void kb_lower_shift(kb_lowering *l)
{
    static const kb_primitive *const shifts[2][2][3] = {
        {{&left_32, &right_u32, &right_s32}, {&left_64, &right_u64, &right_s64}},
        {{&left_by_32, &right_by_u32, &right_by_s32}, {&left_by_64, &right_by_u64, &right_by_s64}}};
    bool is_left = kb_is(l, "shl");
    kb_ptx_type type = kb_take_type_in(l, is_left ? "b32 b64 b16" : KB_INTEGERS " b32 b64 b16");
    kb_require_inputs(l, 2);
    kb_reg a = kb_input(l, 1, type), b = kb_input(l, 2, KB_B32);
    u64 count = 0;
    bool is_fixed = kb_is_constant(l, b, &count) && count < type.bits;
    const kb_primitive *shift =
        shifts[is_fixed][type.bits == 64][is_left ? 0 : 1 + kb_is_signed(type)];
    if (!is_left) a = kb_clean(l, a, type);
    kb_output(l, type, kb_apply_mode(l, shift, (u32)count, a, is_fixed ? 0 : b, 0));
}

/* Takes .wrap or .clamp, and returns the mode for `limited`. */
static u32 take_limit(kb_lowering *l)
{
    int clamps = kb_take_one(l, "wrap clamp");
    kb_require(l, clamps >= 0);
    return clamps ? ~0u : 31;
}

KB_INLINE u32 limited(u32 count, u32 mode) { return (count & mode) < 32 ? count & mode : 32; }

KB_FAST(funnel_left, 3, u32, u32, u32, u32, ((u64)b << 32 | a) << limited(c, mode) >> 32);
KB_FAST(funnel_right, 3, u32, u32, u32, u32, ((u64)b << 32 | a) >> limited(c, mode));

void kb_lower_funnel_shift(kb_lowering *l)
{
    int is_right = kb_take_one(l, "l r");
    kb_require(l, is_right >= 0);
    kb_sources s = kb_read_sources(l, 3, kb_take_type_in(l, "b32"));
    kb_output(
        l, KB_B32,
        kb_apply_mode(l, is_right ? &funnel_right : &funnel_left, take_limit(l), s.a, s.b, s.c));
}

KB_RARE(bit_mask, 2, u32, u32, u32, u32, kb_low_bits(limited(b, mode)) << limited(a, mode));
KB_RARE(zero_extend, 2, u32, u32, u32, u32, (a & kb_low_bits(limited(b, mode))));
KB_RARE(sign_extend, 2, u32, u32, u32, u32,
        limited(b, mode) ? kb_extended(a, limited(b, mode), true) : 0);

void kb_lower_mask(kb_lowering *l)
{
    bool extends = kb_is(l, "szext");
    kb_ptx_type type = kb_take_type_in(l, extends ? "u32 s32" : "b32");
    kb_sources s = kb_read_sources(l, 2, type);
    const kb_primitive *mask = !extends             ? &bit_mask
                               : kb_is_signed(type) ? &sign_extend
                                                    : &zero_extend;
    kb_output(l, type, kb_apply_mode(l, mask, take_limit(l), s.a, s.b, 0));
}

/* ---- Counts and fields. These work on values extended to 64 bits, and the mode has the width. */

enum { WIDTH = 0xff, IS_SIGNED = 0x100, GIVES_SHIFT = 0x200 };

static kb_reg widened(kb_lowering *l, size_t index, kb_ptx_type type)
{
    kb_reg value = kb_input(l, index, type);
    return type.bits == 64 ? value : kb_extend(l, value, 32, kb_is_signed(type), true);
}

static void write_narrowed(kb_lowering *l, kb_ptx_type type, kb_reg value)
{
    kb_output(l, type, type.bits == 64 ? value : kb_extend(l, value, 32, false, false));
}

KB_INLINE u32 width_of(u64 a) { return a ? 64 - (u32)__builtin_clzll(a) : 0; }

KB_INLINE u64 reversed(u64 a)
{
    a = (a & 0x5555555555555555) << 1 | (a >> 1 & 0x5555555555555555);
    a = (a & 0x3333333333333333) << 2 | (a >> 2 & 0x3333333333333333);
    return __builtin_bswap64((a & 0x0f0f0f0f0f0f0f0f) << 4 | (a >> 4 & 0x0f0f0f0f0f0f0f0f));
}

KB_FAST(population, 1, u32, u64, u32, u32, __builtin_popcountll(a));
KB_RARE(leading_zeros, 1, u32, u64, u32, u32, mode - width_of(a));
KB_RARE(reverse, 1, u64, u64, u32, u32, reversed(a) >> (64 - mode));

void kb_lower_count(kb_lowering *l)
{
    kb_ptx_type type = kb_take_type_in(l, "b32 b64");
    kb_require_inputs(l, 1);
    kb_reg a = widened(l, 1, type);
    if (kb_is(l, "brev"))
        write_narrowed(l, type, kb_apply_mode(l, &reverse, type.bits, a, 0, 0));
    else
        kb_output(
            l, KB_B32,
            kb_apply_mode(l, kb_is(l, "clz") ? &leading_zeros : &population, type.bits, a, 0, 0));
}

KB_INLINE u32 highest_bit(u64 a, u32 mode)
{
    u32 width = width_of(mode & IS_SIGNED && a >> 63 ? ~a : a);
    return width && mode & GIVES_SHIFT ? (mode & WIDTH) - width : width - 1;
}

KB_RARE(find_highest, 1, u32, u64, u32, u32, highest_bit(a, mode));

void kb_lower_bfind(kb_lowering *l)
{
    kb_ptx_type type = kb_take_type_in(l, "u32 s32 u64 s64");
    u32 mode = type.bits | (kb_is_signed(type) ? IS_SIGNED : 0) |
               (kb_take(l, "shiftamt") ? GIVES_SHIFT : 0);
    kb_require_inputs(l, 1);
    kb_output(l, KB_B32, kb_apply_mode(l, &find_highest, mode, widened(l, 1, type), 0, 0));
}

static u32 nth_set_bit(u32 mask, u32 base, s32 offset)
{
    if (offset == 0) return base < 32 && mask >> base & 1 ? base : ~0u;
    u32 left = offset < 0 ? -(u32)offset : (u32)offset;
    for (u32 at = base; at < 32; at += offset < 0 ? ~0u : 1)
        if (mask >> at & 1 && --left == 0) return at;
    return ~0u;
}

KB_RARE(find_nth, 3, u32, u32, u32, s32, nth_set_bit(a, b, c));

void kb_lower_fns(kb_lowering *l)
{
    kb_sources s = kb_read_sources(l, 3, kb_take_type_in(l, "b32"));
    kb_output(l, KB_B32, kb_apply(l, &find_nth, s.a, s.b, s.c));
}

KB_INLINE u64 field_of(u64 a, u32 start, u32 length, bool is_signed)
{
    if (!length) return 0;
    a = is_signed ? (u64)((s64)a >> (start < 63 ? start : 63)) : start < 64 ? a >> start : 0;
    return (u64)kb_extended(a, length < 64 ? length : 64, is_signed);
}

/* With 32 bits, a GPU reads only the low byte of a field's start and of its length. */
KB_INLINE u32 bound_of(u32 number, u32 mode)
{
    return (mode & WIDTH) == 32 ? number & 0xff : number < 0xff ? number : 0xff;
}

KB_RARE(extract, 3, u64, u64, u32, u32,
        field_of(a, bound_of(b, mode), bound_of(c, mode), (mode & IS_SIGNED)));

void kb_lower_bfe(kb_lowering *l)
{
    kb_ptx_type type = kb_take_type_in(l, "u32 s32 u64 s64");
    kb_require_inputs(l, 3);
    kb_reg start = kb_input(l, 2, KB_B32), length = kb_input(l, 3, KB_B32);
    u64 first, count;
    if (type.bits == 32 && kb_is_constant(l, start, &first) && kb_is_constant(l, length, &count) &&
        count && first + count <= 32) { /* The compiler makes this from a shift and a mask. */
        kb_reg top = kb_shifted_left(l, kb_input(l, 1, type), (u32)(32 - first - count));
        kb_output(l, type,
                  kb_apply_mode(l, kb_is_signed(type) ? &right_by_s32 : &right_by_u32,
                                (u32)(32 - count), top, 0, 0));
        return;
    }
    kb_reg a = widened(l, 1, type);
    write_narrowed(l, type,
                   kb_apply_mode(l, &extract, type.bits | (kb_is_signed(type) ? IS_SIGNED : 0), a,
                                 start, length));
}

KB_INLINE u64 with_field(u64 field, u64 into, u32 start, u32 length)
{
    if (start > 63) return into;
    u64 mask = kb_low_bits(length) << start;
    return (field << start & mask) | (into & ~mask);
}

KB_RARE(bounds, 2, u32, u32, u32, u32, bound_of(a, mode) | bound_of(b, mode) << 8);
KB_RARE(insert, 3, u64, u64, u64, u32, with_field(a, b, c & 0xff, c >> 8));

void kb_lower_bfi(kb_lowering *l)
{
    kb_ptx_type type = kb_take_type_in(l, "b32 b64");
    kb_require_inputs(l, 4);
    kb_reg field = widened(l, 1, type), into = widened(l, 2, type);
    kb_reg start = kb_input(l, 3, KB_B32), length = kb_input(l, 4, KB_B32);
    kb_reg place = kb_apply_mode(l, &bounds, type.bits, start, length, 0);
    write_narrowed(l, type, kb_apply(l, &insert, field, into, place));
}

/* ---- prmt */

KB_INLINE u32 chosen_byte(u32 a, u32 b, u32 selector)
{
    u32 byte = (selector & 4 ? b : a) >> (selector & 3) * 8 & 0xff;
    return selector & 8 ? (byte >> 7) * 0xff : byte;
}

KB_FAST(permute, 3, u32, u32, u32, u32,
        chosen_byte(a, b, c) | chosen_byte(a, b, c >> 4) << 8 | chosen_byte(a, b, c >> 8) << 16 |
            chosen_byte(a, b, c >> 12) << 24);

#define PERMUTATIONS "f4e b4e rc8 ecl ecr rc16"
static const uint16_t selectors[6][4] = {
    {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
    {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
    {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};

KB_RARE(selector_for, 1, u32, u32, u32, u32, selectors[mode][a & 3]);

void kb_lower_prmt(kb_lowering *l)
{
    kb_sources s = kb_read_sources(l, 3, kb_take_type_in(l, "b32"));
    int mode = kb_take_one(l, PERMUTATIONS);
    if (mode >= 0) s.c = kb_apply_mode(l, &selector_for, (u32)mode, s.c, 0, 0);
    kb_output(l, KB_B32, kb_apply(l, &permute, s.a, s.b, s.c));
}
