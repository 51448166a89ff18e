/* Arithmetic on integers. One of 16 bits is computed in 32, and extended first where that matters.
 */
#include "emulator/isa/arithmetic.h"

KB_LINEAR(add_32, KB_RULE_SUM, 2, u32, u32, u32, u32, a + b);
KB_LINEAR(add_64, KB_RULE_SUM, 2, u64, u64, u64, u64, a + b);
KB_LINEAR(subtract_32, KB_RULE_SUM, 2, u32, u32, u32, u32, a - b);
KB_LINEAR(subtract_64, KB_RULE_SUM, 2, u64, u64, u64, u64, a - b);
KB_LINEAR(multiply_32, KB_RULE_PRODUCT, 2, u32, u32, u32, u32, (a * b));
KB_LINEAR(multiply_64, KB_RULE_PRODUCT, 2, u64, u64, u64, u64, (a * b));
KB_LINEAR(multiply_add_32, KB_RULE_PRODUCT, 3, u32, u32, u32, u32, (a * b + c));
KB_LINEAR(multiply_add_64, KB_RULE_PRODUCT, 3, u64, u64, u64, u64, (a * b + c));
KB_LINEAR(widening_u32, KB_RULE_PRODUCT | KB_RULE_EXACT, 2, u64, u32, u32, u32, ((u64)a * b));
KB_LINEAR(widening_s32, KB_RULE_PRODUCT | KB_RULE_EXACT, 2, s64, s32, s32, u32, ((s64)a * b));
KB_FAST(high_u32, 2, u32, u32, u32, u32, ((u64)a * b) >> 32);
KB_FAST(high_s32, 2, s32, s32, s32, u32, ((s64)a * b) >> 32);
KB_RARE(high_u64, 2, u64, u64, u64, u32, ((u128)a * b) >> 64);
KB_RARE(high_s64, 2, s64, s64, s64, u32, ((__int128)a * b) >> 64);
KB_RARE(add_saturated, 2, s32, s32, s32, u32, kb_clamped((s64)a + b, 32, true));
KB_RARE(subtract_saturated, 2, s32, s32, s32, u32, kb_clamped((s64)a - b, 32, true));

KB_FAST(least_u32, 2, u32, u32, u32, u32, a < b ? a : b);
KB_FAST(least_s32, 2, s32, s32, s32, u32, a < b ? a : b);
KB_RARE(least_u64, 2, u64, u64, u64, u32, a < b ? a : b);
KB_RARE(least_s64, 2, s64, s64, s64, u32, a < b ? a : b);
KB_FAST(most_u32, 2, u32, u32, u32, u32, a > b ? a : b);
KB_FAST(most_s32, 2, s32, s32, s32, u32, a > b ? a : b);
KB_RARE(most_u64, 2, u64, u64, u64, u32, a > b ? a : b);
KB_RARE(most_s64, 2, s64, s64, s64, u32, a > b ? a : b);

/* Vector units cannot divide integers, but a quotient of doubles truncates to the same number. */
KB_INLINE u32 quotient_u32(u32 a, u32 b)
{
    u32 is_small = kb_mask(b < 2),
        divisor = b | (is_small & 2); /* So the quotient fits in 31 bits. */
    double x = (s32)(a ^ KB_SIGN) + 0x1p31, y = (s32)(divisor ^ KB_SIGN) + 0x1p31;
    return kb_blend(is_small, a | (b - 1), (u32)(s32)(x / y));
}

KB_INLINE u32 quotient_s32(s32 a, s32 b)
{
    s32 divisor = (u32)b + 1 < 2 ? 1 : b;
    u32 quotient = (u32)(s32)((double)a / divisor);
    return b == 0 ? ~0u : b == -1 ? -(u32)a : quotient;
}

KB_FAST(divide_u32, 2, u32, u32, u32, u32, quotient_u32(a, b));
KB_FAST(divide_s32, 2, u32, s32, s32, u32, quotient_s32(a, b));
KB_RARE(divide_u64, 2, u64, u64, u64, u32, b ? a / b : ~0ull);
KB_RARE(divide_s64, 2, u64, s64, s64, u32, b == -1 ? -(u64)a : b ? (u64)(a / b) : ~0ull);
KB_FAST(remainder_u32, 2, u32, u32, u32, u32, (a - quotient_u32(a, b) * b) | kb_mask(b == 0));
KB_FAST(remainder_s32, 2, u32, u32, u32, u32,
        (a - quotient_s32((s32)a, (s32)b) * b) | kb_mask(b == 0));
KB_RARE(remainder_u64, 2, u64, u64, u64, u32, b ? a % b : ~0ull);
KB_RARE(remainder_s64, 2, s64, s64, s64, u32, b == -1 ? 0 : b ? a % b : -1);

typedef const kb_primitive *const family[4]; /* For u32, s32, u64 and s64. */
#define FAMILY(name) {&name##_u32, &name##_s32, &name##_u64, &name##_s64}
static family highs = FAMILY(high), leasts = FAMILY(least), mosts = FAMILY(most),
              quotients = FAMILY(divide), remainders = FAMILY(remainder);

static kb_reg apply_typed(kb_lowering *l, family primitives, kb_ptx_type type, kb_reg a, kb_reg b)
{
    a = kb_clean(l, a, type), b = kb_clean(l, b, type);
    return kb_apply(l, primitives[(type.bits == 64) * 2 + kb_is_signed(type)], a, b, 0);
}

kb_reg kb_sum(kb_lowering *l, kb_reg a, kb_reg b)
{
    return kb_apply(l, kb_is_wide(l, a) ? &add_64 : &add_32, a, b, 0);
}

static kb_reg difference(kb_lowering *l, kb_reg a, kb_reg b)
{
    return kb_apply(l, kb_is_wide(l, a) ? &subtract_64 : &subtract_32, a, b, 0);
}

kb_reg kb_multiply_add(kb_lowering *l, kb_reg a, kb_reg b, kb_reg c) /* `c` may be 0. */
{
    if (!c) return kb_apply(l, kb_is_wide(l, a) ? &multiply_64 : &multiply_32, a, b, 0);
    return kb_apply(l, kb_is_wide(l, a) ? &multiply_add_64 : &multiply_add_32, a, b, c);
}

static kb_reg constant(kb_lowering *l, kb_ptx_type type, u64 bits)
{
    return type.bits == 64 ? kb_wide(l, bits) : kb_narrow(l, (u32)bits);
}

static kb_reg whole_product(kb_lowering *l, kb_ptx_type type, kb_reg a, kb_reg b)
{
    if (type.bits == 32)
        return kb_apply(l, kb_is_signed(type) ? &widening_s32 : &widening_u32, a, b, 0);
    a = kb_clean(l, a, type), b = kb_clean(l, b, type);
    return kb_multiply_add(l, a, b, 0);
}

static kb_reg high_product(kb_lowering *l, kb_ptx_type type, kb_reg a, kb_reg b)
{
    if (type.bits == 16) return kb_shifted_right(l, whole_product(l, type, a, b), 16);
    return apply_typed(l, highs, type, a, b);
}

static bool take_saturation(kb_lowering *l, kb_ptx_type type)
{
    return kb_is_signed(type) && type.bits == 32 && kb_take(l, "sat");
}

static void lower_product(kb_lowering *l, kb_ptx_type type)
{
    enum { LOW, HIGH, WIDE };
    int part = kb_take_one(l, "lo hi wide");
    bool adds = kb_is(l, "mad");
    kb_require(l, part >= 0 && type.count == 1 && !(part == WIDE && type.bits == 64));
    kb_require_inputs(l, adds ? 3 : 2);
    kb_ptx_type result = {type.kind, part == WIDE ? type.bits * 2 : type.bits, 1};
    kb_reg a = kb_input(l, 1, type), b = kb_input(l, 2, type);
    kb_reg c = adds ? kb_input(l, 3, result) : 0;
    if (part == LOW) {
        kb_output(l, result, kb_multiply_add(l, a, b, c));
        return;
    }
    kb_reg d = part == HIGH ? high_product(l, type, a, b) : whole_product(l, type, a, b);
    if (adds && part == HIGH && take_saturation(l, type))
        d = kb_apply(l, &add_saturated, d, c, 0);
    else if (adds)
        d = kb_sum(l, d, c);
    kb_output(l, result, d);
}

static kb_reg binary(kb_lowering *l, kb_ptx_type type, bool rectifies, kb_reg a, kb_reg b)
{
    if (kb_is(l, "add"))
        return take_saturation(l, type) ? kb_apply(l, &add_saturated, a, b, 0) : kb_sum(l, a, b);
    if (kb_is(l, "sub"))
        return take_saturation(l, type) ? kb_apply(l, &subtract_saturated, a, b, 0)
                                        : difference(l, a, b);
    if (kb_is(l, "div rem")) {
        kb_note_divisor(l, kb_clean(l, b, type));
        return apply_typed(l, kb_is(l, "div") ? quotients : remainders, type, a, b);
    }
    kb_require(l, kb_is(l, "min max"));
    kb_reg d = apply_typed(l, kb_is(l, "min") ? leasts : mosts, type, a, b);
    return rectifies ? kb_apply(l, &most_s32, d, kb_narrow(l, 0), 0) : d;
}

void kb_lower_integer(kb_lowering *l, kb_ptx_type type)
{
    if (kb_is(l, "mul mad")) {
        lower_product(l, type);
    } else if (kb_is(l, "neg abs")) {
        kb_require(l, kb_is_signed(type) && type.count == 1);
        kb_reg a = kb_read_sources(l, 1, type).a, negated = difference(l, constant(l, type, 0), a);
        kb_output(l, type, kb_is(l, "neg") ? negated : apply_typed(l, mosts, type, a, negated));
    } else {
        kb_sources s = kb_read_sources(l, 2, type);
        bool rectifies = kb_is_signed(type) && type.bits * type.count == 32 &&
                         kb_is(l, "min max") && kb_take(l, "relu");
        kb_reg d = binary(l, type, rectifies, s.a, s.b);
        if (type.count == 2) {
            kb_require(l, kb_is(l, "add min max"));
            kb_reg a = kb_half_at(l, s.a, 1), b = kb_half_at(l, s.b, 1);
            d = kb_pair_of(l, d, binary(l, type, rectifies, a, b));
        }
        kb_output(l, type, d);
    }
}

/* ---- Extended precision. As on a GPU, a subtraction adds the complement, so the flag is 1 if it
 * did not borrow. */

KB_RARE(add_three_32, 3, u32, u32, u32, u32, a + b + (c & 1));
KB_RARE(add_three_64, 3, u64, u64, u64, u32, a + b + (c & 1));
KB_RARE(carry_32, 3, u32, u32, u32, u32, ((u64)a + b + (c & 1)) >> 32);
KB_RARE(carry_64, 3, u32, u64, u64, u32, ((u128)a + b + (c & 1)) >> 64);

void kb_lower_carrying(kb_lowering *l)
{
    kb_ptx_type type = kb_take_type_in(l, "u32 s32 u64 s64");
    bool multiplies = kb_is(l, "mad madc"), subtracts = kb_is(l, "sub subc");
    kb_sources s = kb_read_sources(l, multiplies ? 3 : 2, type);
    if (multiplies) {
        int part = kb_take_one(l, "lo hi");
        kb_require(l, part >= 0);
        s.a = part ? high_product(l, type, s.a, s.b) : kb_multiply_add(l, s.a, s.b, 0);
        s.b = s.c;
    }
    if (subtracts) s.b = kb_bitwise_xor(l, s.b, constant(l, type, ~0ull));
    kb_reg carry = kb_is(l, "addc subc madc") ? kb_carry(l) : kb_narrow(l, subtracts);
    kb_reg d = kb_apply(l, type.bits == 64 ? &add_three_64 : &add_three_32, s.a, s.b, carry);
    if (kb_take(l, "cc"))
        kb_assign(l, kb_carry(l),
                  kb_apply(l, type.bits == 64 ? &carry_64 : &carry_32, s.a, s.b, carry));
    kb_output(l, type, d);
}

/* ---- Special products and sums. */

void kb_lower_24_bits(kb_lowering *l)
{
    kb_ptx_type type = kb_take_type_in(l, "u32 s32");
    int part = kb_take_one(l, "lo hi");
    kb_require(l, part >= 0);
    kb_sources s = kb_read_sources(l, kb_is(l, "mad24") ? 3 : 2, type);
    kb_reg d;
    s.a = kb_extend(l, s.a, 24, kb_is_signed(type), false);
    s.b = kb_extend(l, s.b, 24, kb_is_signed(type), false);
    if (part) {
        d = kb_extend(l, kb_shifted_right(l, whole_product(l, type, s.a, s.b), 16), 32, false,
                      false);
        if (s.c) d = kb_apply(l, take_saturation(l, type) ? &add_saturated : &add_32, d, s.c, 0);
    } else {
        d = kb_multiply_add(l, s.a, s.b, s.c);
    }
    kb_output(l, type, d);
}

void kb_lower_sad(kb_lowering *l)
{
    kb_ptx_type type = kb_take_type_in(l, KB_INTEGERS);
    kb_sources s = kb_read_sources(l, 3, type);
    kb_reg most = apply_typed(l, mosts, type, s.a, s.b);
    kb_reg least = apply_typed(l, leasts, type, s.a, s.b);
    kb_output(l, type, kb_sum(l, difference(l, most, least), s.c));
}

enum { A_IS_SIGNED = 1, B_IS_SIGNED = 2 };

KB_INLINE u32 dot_product(u32 a, u32 b, u32 sum, unsigned count, u32 mode)
{
    for (unsigned i = 0, bits = 32 / count; i < count; i++)
        sum += (u32)(kb_extended(a >> i * bits, bits, mode & A_IS_SIGNED) *
                     kb_extended(b >> i * 8, 8, mode & B_IS_SIGNED));
    return sum;
}

KB_RARE(dot_four, 3, u32, u32, u32, u32, dot_product(a, b, c, 4, mode));
KB_RARE(dot_two, 3, u32, u32, u32, u32, dot_product(a, b, c, 2, mode));

void kb_lower_dot_product(kb_lowering *l)
{
    u32 mode = kb_is_signed(kb_take_type_in(l, "u32 s32")) ? A_IS_SIGNED : 0;
    mode |= kb_is_signed(kb_take_type_in(l, "u32 s32")) ? B_IS_SIGNED : 0;
    kb_sources s = kb_read_sources(l, 3, KB_B32);
    bool has_two = kb_is(l, "dp2a");
    if (has_two) {
        int part = kb_take_one(l, "lo hi");
        kb_require(l, part >= 0);
        s.b = kb_half_at(l, s.b, (unsigned)part);
    }
    kb_output(l, KB_B32, kb_apply_mode(l, has_two ? &dot_two : &dot_four, mode, s.a, s.b, s.c));
}
