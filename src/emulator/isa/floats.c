/* Exact arithmetic on floats and doubles. The host computes what rounds to the nearest. */
#include "emulator/isa/arithmetic.h"
#include "emulator/isa/fusion.h"

#define ON_FLOATS(name, inputs, expression) \
    KB_FAST(name, inputs, float, float, float, float, kb_canonical(expression))
#define ON_DOUBLES(name, inputs, expression) \
    KB_FAST(name, inputs, double, double, double, double, expression)

ON_FLOATS(add_f32, 2, a + b);
ON_FLOATS(subtract_f32, 2, a - b);
ON_FLOATS(multiply_f32, 2, (a * b));
ON_FLOATS(fma_f32, 3, fmaf(a, b, c));
ON_FLOATS(divide_f32, 2, a / b);
ON_FLOATS(root_f32, 1, sqrtf(a));
ON_FLOATS(negate_f32, 1, -a);
ON_FLOATS(absolute_f32, 1, fabsf(a));
KB_FAST(flush, 1, float, float, u32, u32, kb_flushed(a));
KB_FAST(saturate, 1, float, float, u32, u32, kb_saturated(a));
KB_FAST(copy_sign_f32, 2, u32, u32, u32, u32, (a & KB_SIGN) | (b & ~KB_SIGN));

/* .ftz flushes a result that would be too small even with all 24 digits. Computing it again at
 * twice the size shows that. */
#define FLUSHING(name, inputs, expression)                                               \
    KB_INLINE float name##_of(float a, float b, float c) { return (void)c, expression; } \
    KB_INLINE float name##_flushed(float a, float b, float c)                            \
    {                                                                                    \
        float d = name##_of(a, b, c), twice = name##_of(2 * a, b, 2 * c);                \
        return fabsf(twice) < 0x1p-125f ? copysignf(0, d) : d;                           \
    }                                                                                    \
    ON_FLOATS(name, inputs, name##_flushed(kb_flushed(a), kb_flushed(b), kb_flushed(c)))
FLUSHING(multiply_ftz, 2, (a * b));
FLUSHING(fma_ftz, 3, fmaf(a, b, c));
FLUSHING(divide_ftz, 2, a / b);
ON_FLOATS(add_ftz, 2, kb_flushed(kb_flushed(a) + kb_flushed(b))); /* A small sum is exact. */
ON_FLOATS(subtract_ftz, 2, kb_flushed(kb_flushed(a) - kb_flushed(b)));
ON_FLOATS(root_ftz, 1, sqrtf(kb_flushed(a)));

ON_DOUBLES(add_f64, 2, kb_propagated(a + b, b, a, 0));
ON_DOUBLES(subtract_f64, 2, kb_propagated(a - b, b, a, 0));
ON_DOUBLES(multiply_f64, 2, kb_propagated((a * b), b, a, 0));
ON_DOUBLES(fma_f64, 3, kb_propagated(fma(a, b, c), b, c, a));
ON_DOUBLES(divide_f64, 2, kb_propagated(a / b, a, b, 0));
ON_DOUBLES(root_f64, 1, kb_propagated(sqrt(a), a, 0, 0));
ON_DOUBLES(negate_f64, 1, kb_propagated(-a, a, 0, 0));
ON_DOUBLES(absolute_f64, 1, kb_propagated(fabs(a), a, 0, 0));
KB_RARE(copy_sign_f64, 2, u64, u64, u64, u32, (a >> 63 << 63) | (b << 1 >> 1));

kb_reg kb_flush_if(kb_lowering *l, bool flushes, kb_reg value)
{
    return flushes && value ? kb_apply(l, &flush, value, 0, 0) : value;
}

kb_reg kb_saturate_if(kb_lowering *l, bool saturates, kb_reg value)
{
    return saturates ? kb_apply(l, &saturate, value, 0, 0) : value;
}

/* ---- The other roundings. */

/* Rounds to the nearest, and steps to a neighbour if that went the wrong way. A double holds the
 * product exactly, and the sum's error can be recovered. */
KB_INLINE float directed_fma(float a, float b, float c, u32 rounding)
{
    double product = (double)a * b, sum = product + c, part = sum - product;
    double error = (product - (sum - part)) + (c - part);
    float nearest = (float)sum;
    double excess = (nearest - sum) - error; /* A NaN if an input is not finite. */
    u32 bits = kb_float_bits(nearest), is_negative = bits >> 31;
    u32 is_above = excess > 0, is_below = excess < 0;
    u32 is_inexact = is_above | is_below, is_outside = is_inexact & (is_above ^ is_negative);
    u32 truncated = bits - is_outside;
    u32 goes_out = ((rounding == KB_DOWNWARD) & is_negative) |
                   ((rounding == KB_UPWARD) & ~is_negative) |
                   ((rounding == KB_TO_ODD) & ~truncated);
    /* Terms that cancel give -0 when rounding downward. */
    u32 cancels = (u32)(sum == 0) & (rounding == KB_DOWNWARD);
    u32 signs = (kb_float_bits(a) ^ kb_float_bits(b)) | kb_float_bits(c);
    return kb_float_of((truncated + (goes_out & is_inexact)) | (signs & cancels << 31));
}

ON_FLOATS(directed_fma_f32, 3, directed_fma(a, b, c, mode));

kb_reg kb_float_fma(kb_lowering *l, kb_rounding rounding, kb_reg a, kb_reg b, kb_reg c)
{
    return kb_apply_mode(l, rounding == KB_TO_NEAREST ? &fma_f32 : &directed_fma_f32, rounding, a,
                         b, c);
}

/* Their mode is a recipe. */
KB_RARE(rounded_fma_f32, 3, u32, float, float, float, kb_rounded_fma(a, b, c, mode));
KB_RARE(rounded_divide_f32, 2, u32, float, float, u32, kb_rounded_quotient(a, b, mode));
KB_RARE(rounded_root_f32, 1, u32, float, u32, u32, kb_rounded_root(a, mode));
#define ROUNDED_F64(name, inputs, bits, ...)              \
    KB_RARE(name, inputs, double, double, double, double, \
            kb_propagated(kb_double_of(bits), __VA_ARGS__))
ROUNDED_F64(rounded_fma_f64, 3, kb_rounded_fma(a, b, c, mode), b, c, a);
ROUNDED_F64(rounded_subtract_f64, 2, kb_rounded_fma(a, 1, -b, mode), b, a, 0);
ROUNDED_F64(rounded_divide_f64, 2, kb_rounded_quotient(a, b, mode), a, b, 0);
ROUNDED_F64(rounded_root_f64, 1, kb_rounded_root(a, mode), a, 0, 0);

/* ---- min and max. */

enum { IS_MAX = 1, KEEPS_NAN = 2, XORS_SIGNS = 4 };

KB_INLINE float extreme(float a, float b, u32 mode)
{
    /* Integers in the same order, in which -0 is less than +0. */
    s32 x = (s32)kb_float_bits(a), y = (s32)kb_float_bits(b);
    x ^= x >> 31 & INT32_MAX, y ^= y >> 31 & INT32_MAX;
    u32 by_order = kb_mask(x < y) ^ -(mode & IS_MAX),
        by_nan = kb_mask(b != b) ^ -(mode / KEEPS_NAN & 1);
    u32 takes_a = kb_blend(kb_mask(isunordered(a, b)), by_nan, by_order);
    return kb_float_of(kb_blend(takes_a, kb_float_bits(a), kb_float_bits(b)));
}

KB_INLINE double double_extreme(double a, double b, u32 mode)
{
    if (a != a || b != b) return a == a ? a : b == b ? b : kb_quiet(b);
    return (a == b ? signbit(a) != 0 : a < b) != (mode & IS_MAX) ? a : b;
}

ON_FLOATS(extreme_f32, 2, extreme(a, b, mode));
KB_RARE(xor_sign_extreme, 2, float, float, float, u32,
        kb_canonical(copysignf(extreme(fabsf(a), fabsf(b), mode),
                               kb_float_of(kb_float_bits(a) ^ kb_float_bits(b)))));
KB_RARE(extreme_f64, 2, double, double, double, u32, double_extreme(a, b, mode));

u32 kb_take_extreme(kb_lowering *l)
{
    u32 mode = (kb_is(l, "max") ? IS_MAX : 0) | (kb_take(l, "NaN") ? KEEPS_NAN : 0);
    if (!kb_take(l, "xorsign")) return mode;
    kb_require(l, kb_take(l, "abs"));
    return mode | XORS_SIGNS;
}

kb_reg kb_float_extreme(kb_lowering *l, u32 mode, kb_reg a, kb_reg b)
{
    return kb_apply_mode(l, mode & XORS_SIGNS ? &xor_sign_extreme : &extreme_f32, mode, a, b, 0);
}

/* ---- Lowering. */

typedef enum operation { ADD, SUBTRACT, MULTIPLY, FMA, DIVIDE, ROOT } operation;

static kb_reg constant(kb_lowering *l, bool is_double, double x)
{
    return is_double ? kb_wide(l, kb_double_bits(x)) : kb_narrow(l, kb_float_bits((float)x));
}

static kb_sources flushed_if(kb_lowering *l, bool flushes, kb_sources s)
{
    s.a = kb_flush_if(l, flushes, s.a), s.b = kb_flush_if(l, flushes, s.b);
    s.c = kb_flush_if(l, flushes, s.c);
    return s;
}

static kb_reg compute(kb_lowering *l, operation op, bool is_double, kb_rounding rounding,
                      bool flushes, kb_sources s)
{
    static const kb_primitive *const nearest[3][6] = {
        {&add_f32, &subtract_f32, &multiply_f32, &fma_f32, &divide_f32, &root_f32},
        {&add_f64, &subtract_f64, &multiply_f64, &fma_f64, &divide_f64, &root_f64},
        {&add_ftz, &subtract_ftz, &multiply_ftz, &fma_ftz, &divide_ftz, &root_ftz}};
    if (rounding == KB_TO_NEAREST)
        return kb_apply(l, nearest[flushes ? 2 : is_double][op], s.a, s.b, s.c);

    s = flushed_if(l, flushes, s);

    u32 recipe = kb_recipe(is_double ? KB_F64 : KB_F32, rounding) | (flushes ? KB_FLUSHES : 0);
    const kb_primitive *rounded = is_double ? &rounded_fma_f64 : &rounded_fma_f32;
    if (op == DIVIDE) rounded = is_double ? &rounded_divide_f64 : &rounded_divide_f32;
    if (op == ROOT) rounded = is_double ? &rounded_root_f64 : &rounded_root_f32;
    if (op == SUBTRACT && is_double)
        rounded = &rounded_subtract_f64;
    else if (op == ADD || op == SUBTRACT)
        s = (kb_sources){constant(l, is_double, op == ADD ? 1 : -1), s.b, s.a};
    /* This is the zero that leaves the sign of any other zero alone. */
    if (op == MULTIPLY) s.c = constant(l, is_double, rounding == KB_DOWNWARD ? 0.0 : -0.0);
    if (rounded == &rounded_fma_f32 && !flushes) return kb_float_fma(l, rounding, s.a, s.b, s.c);
    return kb_apply_mode(l, rounded, recipe, s.a, s.b, s.c);
}

static kb_reg lower_rounded(kb_lowering *l, bool is_double, bool flushes, kb_sources s)
{
    static const char *const names[] = {"add", "sub", "mul", "fma mad", "div rcp", "sqrt"};
    operation op = ADD;
    while (!kb_is(l, names[op])) kb_require(l, op++ < ROOT);
    int rounding = kb_take_one(l, KB_ROUNDINGS);
    kb_require(l, rounding >= 0 || op < FMA);
    if (kb_is(l, "rcp")) s = (kb_sources){constant(l, is_double, 1), s.a};
    kb_reg d =
        compute(l, op, is_double, rounding < 0 ? KB_TO_NEAREST : (kb_rounding)rounding, flushes, s);
    return kb_saturate_if(l, !is_double && op <= FMA && kb_take(l, "sat"), d);
}

kb_sources kb_take_negations(kb_lowering *l, kb_sources s, u32 signs)
{
    if (kb_take(l, KB_MINUS_PRODUCT)) s.a = kb_bitwise_xor(l, s.a, kb_narrow(l, signs));
    if (kb_take(l, KB_MINUS_ADDEND)) s.c = kb_bitwise_xor(l, s.c, kb_narrow(l, signs));
    return s;
}

/* Bit 0 of the mode negates the product, and bit 1 the addend. */
KB_INLINE float flipped(float x, u32 mode) { return kb_float_of(kb_float_bits(x) ^ mode << 31); }
KB_INLINE double flipped_f64(double x, u64 mode)
{
    return kb_double_of(kb_double_bits(x) ^ mode << 63);
}
ON_FLOATS(negated_fma_f32, 3, fmaf(flipped(a, mode), b, flipped(c, mode >> 1)));
ON_DOUBLES(negated_fma_f64, 3,
           kb_propagated(fma(flipped_f64(a, mode), b, flipped_f64(c, mode >> 1)), b, c, a));

static kb_reg lower_negated(kb_lowering *l, bool is_double, bool flushes, kb_sources s)
{
    if (flushes) return lower_rounded(l, is_double, flushes, kb_take_negations(l, s, KB_SIGN));
    u32 mode = (u32)kb_take(l, KB_MINUS_PRODUCT) | (u32)kb_take(l, KB_MINUS_ADDEND) << 1;
    kb_take(l, "rn");
    kb_reg d =
        kb_apply_mode(l, is_double ? &negated_fma_f64 : &negated_fma_f32, mode, s.a, s.b, s.c);
    return kb_saturate_if(l, !is_double && kb_take(l, "sat"), d);
}

void kb_lower_float(kb_lowering *l, kb_ptx_type type)
{
    bool is_double = type.bits == 64;
    bool flushes = !is_double && !kb_is(l, "copysign") && kb_take(l, "ftz");
    size_t count = kb_is(l, "fma mad") ? 3 : kb_is(l, "neg abs rcp sqrt") ? 1 : 2;
    kb_sources s = kb_read_sources(l, count, type);
    s = flushed_if(l, flushes && kb_is(l, "neg abs min max"), s);
    kb_reg d;
    if (kb_is(l, "neg"))
        d = kb_apply(l, is_double ? &negate_f64 : &negate_f32, s.a, 0, 0);
    else if (kb_is(l, "abs"))
        d = kb_apply(l, is_double ? &absolute_f64 : &absolute_f32, s.a, 0, 0);
    else if (kb_is(l, "copysign"))
        d = kb_apply(l, is_double ? &copy_sign_f64 : &copy_sign_f32, s.a, s.b, 0);
    else if (kb_is(l, "min max"))
        d = is_double ? kb_apply_mode(l, &extreme_f64, kb_is(l, "max"), s.a, s.b, 0)
                      : kb_float_extreme(l, kb_take_extreme(l), s.a, s.b);
    else if (kb_ptx_has(kb_instruction(l), KB_MINUS_PRODUCT " " KB_MINUS_ADDEND))
        d = lower_negated(l, is_double, flushes, s);
    else
        d = lower_rounded(l, is_double, flushes, s);
    kb_output(l, type, d);
}
