/* cvt. The common conversions have a primitive each, and the others go through a double. */
#include "emulator/isa/arithmetic.h"

typedef struct conversion {
    kb_ptx_type to, from;
    int rounding, integer_rounding; /* A kb_rounding, or -1. */
    bool flushes, saturates;
} conversion;

/* ---- Between integers. The mode has the result's bits and these flags. */

enum { BITS = 0xff, TO_SIGNED = 0x100, FROM_SIGNED = 0x200, FROM_DOUBLE = 0x400 };

static u32 mode_for(const conversion *c)
{
    return c->to.bits | (kb_is_signed(c->to) ? TO_SIGNED : 0) |
           (kb_is_signed(c->from) ? FROM_SIGNED : 0);
}

KB_INLINE u64 saturated(u64 a, u32 mode)
{
    bool is_signed = mode & TO_SIGNED;
    u64 most = kb_low_bits((mode & BITS) - is_signed);
    if (!(mode & FROM_SIGNED && a >> 63)) return a < most ? a : most;
    return !is_signed ? 0 : a > ~most ? a : ~most;
}

KB_RARE(saturate_integer, 1, u64, u64, u32, u32, saturated(a, mode));

static kb_reg extended(kb_lowering *l, kb_reg a, kb_ptx_type type, bool to_wide)
{
    if (type.bits == (to_wide ? 64 : 32)) return a;
    return kb_extend(l, a, type.bits < 32 || to_wide ? type.bits : 32, kb_is_signed(type), to_wide);
}

static kb_reg between_integers(kb_lowering *l, const conversion *c, kb_reg a)
{
    kb_require(l, c->rounding < 0 && c->integer_rounding < 0 && !c->flushes);
    bool to_wide = c->to.bits == 64;
    if (!c->saturates)
        return c->to.bits <= c->from.bits && c->from.bits < 64 ? a
                                                               : extended(l, a, c->from, to_wide);
    a = kb_apply_mode(l, &saturate_integer, mode_for(c), extended(l, a, c->from, true), 0, 0);
    return to_wide ? a : kb_extend(l, a, 32, false, false);
}

/* ---- Rounding to a whole number. */

static const float goes_down[4] = {[KB_DOWNWARD] = 1}, goes_up[4] = {[KB_UPWARD] = 1},
                   is_directed[4] = {[KB_TO_ZERO] = 1, 1, 1};

/* Adding and subtracting `big` rounds to the nearest even, and vectorises at every level. */
#define DEFINE_WHOLE(name, Real, big, absolute, with_sign)                                       \
    KB_INLINE Real name(Real x, u32 rounding)                                                    \
    {                                                                                            \
        Real size = absolute(x), shift = size < big ? big : 0, nearest = (size + shift) - shift; \
        Real down = goes_down[rounding], up = goes_up[rounding];                                 \
        Real outward = x < 0 ? down : up, inward = is_directed[rounding] - outward;              \
        Real grown = nearest < size ? outward : 0, shrunk = nearest > size ? inward : 0;         \
        return with_sign(nearest + grown - shrunk, x);                                           \
    }
DEFINE_WHOLE(whole_float, float, 0x1p23f, fabsf, copysignf)
DEFINE_WHOLE(whole_double, double, 0x1p52, fabs, copysign)

KB_FAST(whole_f32, 1, float, float, u32, u32, kb_canonical(whole_float(a, mode)));
KB_FAST(whole_f64, 1, double, double, u32, u32, kb_propagated(whole_double(a, mode), a, 0, 0));

/* ---- From a real number to an integer. These truncate and saturate. */

KB_INLINE u32 float_to_s32(float x)
{
    u32 inside = (u32)(s32)(fabsf(x) < 0x1p31f ? x : 0);
    return x >= 0x1p31f ? INT32_MAX : x <= -0x1p31f ? KB_SIGN : inside;
}

KB_INLINE u32 float_to_u32(float x)
{
    float rest = x >= 0x1p31f ? x - 0x1p31f : x > 0 ? x : 0;
    return float_to_s32(rest) | (x >= 0x1p31f ? KB_SIGN : 0);
}

KB_INLINE u64 double_to_integer(double x, u32 mode)
{
    unsigned bits = mode & BITS;
    if (x != x) return bits == 64 || mode & FROM_DOUBLE ? 1ull << (bits - 1) : 0;
    if (x < 0) return saturated((u64)(x > -0x1p63 ? (s64)x : INT64_MIN), mode | FROM_SIGNED);
    return saturated(x < 0x1p64 ? (u64)x : ~0ull, mode & ~(u32)FROM_SIGNED);
}

KB_FAST(f32_to_s32, 1, u32, float, u32, u32, float_to_s32(a));
KB_FAST(f32_to_u32, 1, u32, float, u32, u32, float_to_u32(a));
KB_RARE(f64_to_narrow, 1, u32, double, u32, u32, double_to_integer(a, mode));
KB_RARE(f64_to_wide, 1, u64, double, u32, u32, double_to_integer(a, mode));

/* A NaN keeps its sign and as much of its payload as fits. */
KB_FAST(f32_to_f64, 1, double, float, u32, u32, a);
KB_FAST(f64_to_f32, 1, float, double, u32, u32, a);

KB_FAST(f16_to_f32, 1, float, u32, u32, u32, kb_canonical(kb_from_half(a)));
KB_FAST(flush, 1, float, float, u32, u32, kb_canonical(kb_flushed(a)));

/* Returns a float, or a double if the source is one. A GPU ignores .ftz if it makes a half. */
static kb_reg real_source(kb_lowering *l, const conversion *c, kb_reg a)
{
    if (kb_is_half(c->from) && kb_is_float(c->to)) return kb_apply(l, &f16_to_f32, a, 0, 0);
    if (c->from.bits == 16) a = kb_half_to_float(l, c->from, false, a);
    return c->flushes && c->from.bits < 64 && !kb_is_half(c->to) ? kb_apply(l, &flush, a, 0, 0) : a;
}

static kb_reg whole(kb_lowering *l, kb_reg a, int rounding)
{
    return kb_apply_mode(l, kb_is_wide(l, a) ? &whole_f64 : &whole_f32, (u32)rounding, a, 0, 0);
}

static kb_reg as_double(kb_lowering *l, kb_reg a)
{
    return kb_is_wide(l, a) ? a : kb_apply(l, &f32_to_f64, a, 0, 0);
}

static kb_reg real_to_integer(kb_lowering *l, const conversion *c, kb_reg a)
{
    kb_require(l, c->rounding < 0 && c->integer_rounding >= 0);
    a = real_source(l, c, a);
    if (c->integer_rounding != KB_TO_ZERO) a = whole(l, a, c->integer_rounding);
    if (c->from.bits < 64 && c->to.bits == 32)
        return kb_apply(l, kb_is_signed(c->to) ? &f32_to_s32 : &f32_to_u32, a, 0, 0);
    return kb_apply_mode(l, c->to.bits == 64 ? &f64_to_wide : &f64_to_narrow,
                         mode_for(c) | (c->from.bits == 64 ? FROM_DOUBLE : 0), as_double(l, a), 0,
                         0);
}

/* ---- To a real number. The mode of the rare primitives is a recipe. */

KB_FAST(s32_to_f32, 1, float, s32, u32, u32, a);
KB_FAST(u32_to_f32, 1, float, u32, u32, u32, a);
KB_FAST(s32_to_f64, 1, double, s32, u32, u32, a);
KB_FAST(u32_to_f64, 1, double, u32, u32, u32, a);
KB_RARE(s64_to_f32, 1, float, s64, u32, u32, a);
KB_RARE(u64_to_f32, 1, float, u64, u32, u32, a);
KB_RARE(s64_to_f64, 1, double, s64, u32, u32, a);
KB_RARE(u64_to_f64, 1, double, u64, u32, u32, a);
KB_RARE(encode_u64, 1, u64, u64, u32, u32, kb_encode_scaled(false, a, 0, mode));
KB_RARE(encode_s64, 1, u64, u64, u32, u32,
        kb_encode_scaled((s64)a < 0, (s64)a < 0 ? 0 - a : a, 0, mode));
KB_RARE(encode_f32, 1, u32, float, u32, u32, kb_encode(a, mode));
KB_RARE(encode_f64, 1, u32, double, u32, u32, (a != a ? kb_encode_nan : kb_encode)(a, mode));
KB_RARE(decode, 1, float, u32, u32, u32, kb_decode(a, (kb_number_format)mode));
KB_RARE(saturate_f64, 1, double, double, u32, u32, a > 1 ? 1 : a > 0 ? a : 0);
KB_RARE(saturate_s64, 1, s64, s64, u32, u32, a > 0);
KB_RARE(saturate_u64, 1, u64, u64, u32, u32, a > 0);

/* A GPU does this with integer steps, which can make a NaN into a number. */
KB_INLINE u32 tf32_away(u32 a, bool stays_finite)
{
    u32 d = ((a & KB_INFINITY) == KB_INFINITY ? a : a + 0x1000) & ~0x1fffu;
    return stays_finite && (d & KB_INFINITY) == KB_INFINITY ? d - 0x2000 : d;
}

KB_FAST(to_tf32_away, 1, u32, u32, u32, u32, tf32_away(a, mode));

static kb_reg integer_to_real(kb_lowering *l, const conversion *c, kb_reg a)
{
    static const kb_primitive *const nearest[2][2][2] = {
        {{&u32_to_f32, &s32_to_f32}, {&u64_to_f32, &s64_to_f32}},
        {{&u32_to_f64, &s32_to_f64}, {&u64_to_f64, &s64_to_f64}}};
    kb_require(l, c->rounding >= 0 && c->integer_rounding < 0);
    bool is_signed = kb_is_signed(c->from);
    if (c->rounding == KB_TO_NEAREST && c->to.bits > 16 && !c->saturates)
        return kb_apply(l, nearest[c->to.bits == 64][c->from.bits == 64][is_signed],
                        kb_clean(l, a, c->from), 0, 0);
    a = extended(l, a, c->from, true);
    if (c->saturates) a = kb_apply(l, is_signed ? &saturate_s64 : &saturate_u64, a, 0, 0);
    u32 recipe = kb_recipe(kb_format_of(c->to), (kb_rounding)c->rounding);
    a = kb_apply_mode(l, is_signed ? &encode_s64 : &encode_u64, recipe, a, 0, 0);
    return c->to.bits == 64 ? a : kb_extend(l, a, 32, false, false);
}

static kb_reg between_reals(kb_lowering *l, const conversion *c, u32 flags, bool rectifies,
                            kb_reg a)
{
    kb_rounding rounding = c->rounding < 0 ? KB_TO_NEAREST : (kb_rounding)c->rounding;
    a = real_source(l, c, a);
    if (c->integer_rounding >= 0) a = whole(l, a, c->integer_rounding);
    if (c->saturates)
        a = c->from.bits == 64 ? kb_apply(l, &saturate_f64, a, 0, 0) : kb_saturate_if(l, true, a);
    if (rectifies) a = kb_rectify(l, a);
    if (c->to.bits == 64) return as_double(l, a);
    if (c->flushes && c->from.bits == 64) flags |= KB_FLUSHES;
    bool is_plain = rounding == KB_TO_NEAREST && !flags;
    u32 recipe = kb_recipe(kb_format_of(c->to), rounding) | flags;
    if (c->from.bits == 64)
        return kb_apply_mode(l, is_plain && kb_is_float(c->to) ? &f64_to_f32 : &encode_f64, recipe,
                             a, 0, 0);
    if (kb_is_float(c->to)) return a;
    if (rounding == KB_TIES_AWAY) return kb_apply_mode(l, &to_tf32_away, flags, a, 0, 0);
    if (is_plain && c->to.bits == 16) return kb_float_to_half(l, c->to, a);
    a = kb_apply_mode(l, &encode_f32, recipe, a, 0, 0);
    return c->to.kind == KB_PTX_TF32 ? kb_shifted_left(l, a, 13) : a;
}

/* Returns one of the two items that a conversion to a pair reads. Item 1 is the upper. */
static kb_reg source_item(kb_lowering *l, const conversion *c, unsigned index)
{
    if (c->from.count == 1) return kb_input(l, 2 - index, c->from);
    return kb_shifted_right(l, kb_input(l, 1, c->from), index * c->from.bits);
}

static kb_reg lower_between_reals(kb_lowering *l, conversion c)
{
    kb_ptx_type from = c.from;
    bool is_tf32 = c.to.kind == KB_PTX_TF32, narrows = is_tf32 || c.to.bits < from.bits;
    bool is_special = is_tf32 || c.to.count == 2 || (kb_is_float(from) && c.to.bits == 16);
    is_special &= !c.flushes && !c.saturates && c.rounding <= KB_TO_ZERO;
    kb_require(l, is_special || (!is_tf32 && c.to.count == 1));
    bool rectifies = is_special && c.rounding >= 0 && kb_take(l, "relu");
    u32 flags = is_special && kb_take(l, "satfinite") ? KB_STAYS_FINITE : 0;
    if (is_tf32 && c.rounding < 0 && kb_take(l, "rna")) c.rounding = KB_TIES_AWAY;
    bool may_round = from.bits == 8 || (from.kind == KB_PTX_BFLOAT) != (c.to.kind == KB_PTX_BFLOAT);
    kb_require(l, c.rounding >= 0 ? narrows || may_round : !narrows);
    kb_require(l, c.integer_rounding < 0 || (c.rounding < 0 && c.to.bits == from.bits));
    kb_require(l, !is_tf32 || kb_is_float(from));
    kb_require_inputs(l, c.to.count / from.count);
    if (c.to.count == 1) return between_reals(l, &c, flags, rectifies, kb_input(l, 1, from));

    kb_require(l, from.count == 1  ? kb_is_float(from)
                  : from.bits == 8 ? kb_is_half(c.to) && !flags
                                   : kb_is_half(from) && c.to.bits == 8);
    kb_require(l, c.to.bits > 8 || (flags && c.rounding == KB_TO_NEAREST));
    kb_reg items[2] = {source_item(l, &c, 0), source_item(l, &c, 1)};
    if (from.bits == 8) c.from = (kb_ptx_type){KB_PTX_FLOAT, 32, 1};
    for (int i = 0; i < 2; i++) {
        if (from.bits == 8)
            items[i] = kb_apply_mode(l, &decode, kb_format_of(from), items[i], 0, 0);
        items[i] = between_reals(l, &c, flags, rectifies, items[i]);
    }
    if (c.to.bits == 16) return kb_pair_of(l, items[0], items[1]);
    return kb_bitwise_or(l, items[0], kb_shifted_left(l, items[1], 8));
}

/* ---- cvt.pack */

KB_INLINE u32 packed(s32 a, s32 b, u32 c, u32 mode)
{
    unsigned bits = mode & 31;
    bool is_signed = mode & TO_SIGNED;
    u64 high = (u64)kb_clamped(a, bits, is_signed) & kb_low_bits(bits);
    u64 low = (u64)kb_clamped(b, bits, is_signed) & kb_low_bits(bits);
    return (u32)(((u64)c << bits | high) << bits | low);
}

KB_RARE(pack, 3, u32, s32, s32, u32, packed(a, b, c, mode));

static void lower_pack(kb_lowering *l)
{
    int index = kb_take_one(l, "u2 s2 u4 s4 u8 s8 u16 s16");
    kb_require(l, index >= 0 && kb_take(l, "sat"));
    u32 bits = 2u << index / 2;
    kb_take_type_in(l, "s32");
    if (bits < 16) kb_take_type_in(l, "b32");
    kb_sources s = kb_read_sources(l, bits < 16 ? 3 : 2, KB_B32);
    kb_output(
        l, KB_B32,
        kb_apply_mode(l, &pack, bits | (index % 2 ? TO_SIGNED : 0), s.a, s.b, s.c ? s.c : s.a));
}

#define TYPES "f32 " KB_INTEGERS " f64 u8 s8 " KB_HALVES " e4m3x2 e5m2x2"

void kb_lower_cvt(kb_lowering *l)
{
    if (kb_take(l, "pack")) {
        lower_pack(l);
        return;
    }
    conversion c = {kb_take_type_in(l, TYPES " tf32")};
    c.from = kb_take_type_in(l, TYPES);
    c.rounding = kb_take_one(l, KB_ROUNDINGS);
    c.integer_rounding = kb_take_one(l, "rni rzi rmi rpi");
    c.flushes = (kb_is_float(c.to) || kb_is_float(c.from)) && kb_take(l, "ftz");
    c.saturates = c.to.kind != KB_PTX_BFLOAT && c.from.kind != KB_PTX_BFLOAT && kb_take(l, "sat");
    kb_require(l, c.from.count <= c.to.count);
    if (kb_is_real(c.to) && kb_is_real(c.from)) {
        kb_output(l, c.to.kind == KB_PTX_TF32 ? KB_B32 : c.to, lower_between_reals(l, c));
        return;
    }
    kb_require(l, c.to.count == 1 && c.to.kind != KB_PTX_TF32);
    kb_reg a = kb_read_sources(l, 1, c.from).a;
    kb_output(l, c.to,
              (kb_is_real(c.to)     ? integer_to_real
               : kb_is_real(c.from) ? real_to_integer
                                    : between_integers)(l, &c, a));
}
