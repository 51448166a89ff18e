/* The .approx and .full instructions. They are at least as accurate as a GPU's, so the last bits
 * may differ from its. They are the same on every host, and special values are the GPU's. */
#include "emulator/isa/arithmetic.h"

#define LN_2 0.6931471805599453

KB_INLINE double power_of_two(double x) /* For |x| < 1000, with a relative error under 2^-36. */
{
    double shifted = x + 0x1.8p52, t = (x - (shifted - 0x1.8p52)) * LN_2;
    double tail =
        1. / 120 + t * (1. / 720 + t * (1. / 5040 + t * (1. / 40320 + t * (1. / 362880))));
    double series = 1 + t * (1 + t * (1. / 2 + t * (1. / 6 + t * (1. / 24 + t * tail))));
    return series * kb_double_of((kb_double_bits(shifted) + 1023) << 52);
}

KB_INLINE float exponential(float x)
{
    float bounded = x < -200 ? -200 : x;
    return (float)power_of_two(bounded > 200 ? 200 : bounded);
}

KB_INLINE float logarithm(float x)
{
    /* x is m * 2^exponent, where m is within a factor of sqrt(2) of 1. */
    u32 bits = kb_float_bits(x < 0x1p-126f ? x * 0x1p32f : x);
    s32 exponent = (s32)(bits - 0x3f3504f3) >> 23;
    double m = kb_float_of(bits - ((u32)exponent << 23)), t = (m - 1) / (m + 1), s = t * t;
    double series = 1 + s * (1. / 3 + s * (1. / 5 + s * (1. / 7 + s * (1. / 9 + s * (1. / 11)))));
    float result = (float)((exponent - (x < 0x1p-126f ? 32 : 0)) + t * series * (2 / LN_2));
    float special = x == 0 ? -INFINITY : x < 0 ? NAN : x;
    return x > 0 && x < INFINITY ? result : special;
}

KB_INLINE float hyperbolic_tangent(float x)
{
    float size = fabsf(x) > 20 ? 20 : fabsf(x);
    double e = power_of_two(size * (2 / LN_2));
    float result = copysignf((float)((e - 1) / (e + 1)), x);
    return size < 0x1p-12f ? x : result;
}

/* Returns the sine of `x` plus `phase` turns. */
KB_INLINE float sine(float x, double phase)
{
    double turns = x * 0.15915494309189535;
    turns = fabs(turns) < 0x1p50 ? turns - ((turns + 0x1.8p52) - 0x1.8p52) : turns * 0;
    turns = phase == 0 ? turns : phase - fabs(turns);
    turns = fabs(turns) > 0.25 ? copysign(0.5, turns) - turns : turns;
    double t = turns * 6.283185307179586, s = t * t;
    double tail = 1. / 362880 - s * (1. / 39916800 - s * (1. / 6227020800));
    float result = (float)(t * (1 - s * (1. / 6 - s * (1. / 120 - s * (1. / 5040 - s * tail)))));
    return phase == 0 && x == 0 ? x : result;
}

/* The GPU multiplies by the divisor's reciprocal, which is flushed if it is subnormal. */
KB_INLINE float quick_quotient(float a, float b)
{
    return a / (fabsf(b) > 0x1p126f ? b * INFINITY : b);
}

/* With .ftz, the mode is all ones. */
KB_INLINE float flushed_by(u32 mode, float x)
{
    u32 bits = kb_float_bits(x);
    return kb_float_of(bits & KB_INFINITY ? bits : bits & (KB_SIGN | ~mode));
}

#define APPROXIMATE(name, inputs, expression)       \
    KB_INLINE float name##_of(float a, float b)     \
    {                                               \
        (void)b;                                    \
        return expression;                          \
    }                                               \
    KB_FAST(name, inputs, float, float, float, u32, \
            kb_canonical(flushed_by(mode, name##_of(flushed_by(mode, a), flushed_by(mode, b)))))

APPROXIMATE(ex2, 1, exponential(a));
APPROXIMATE(lg2, 1, logarithm(a));
APPROXIMATE(rcp, 1, 1 / a);
APPROXIMATE(root, 1, sqrtf(a));
APPROXIMATE(rsqrt, 1, (float)(1 / sqrt((double)a)));
APPROXIMATE(sin_f32, 1, sine(a, 0));
APPROXIMATE(cos_f32, 1, sine(a, 0.25));
APPROXIMATE(tanh_f32, 1, hyperbolic_tangent(a));
APPROXIMATE(divide_quickly, 2, quick_quotient(a, b));
APPROXIMATE(divide_fully, 2, a / b);

kb_reg kb_approximate(kb_lowering *l, bool flushes, kb_reg a, kb_reg b)
{
    static const struct {
        const char *name;
        const kb_primitive *primitive;
    } functions[] = {{"ex2", &ex2},     {"lg2", &lg2},       {"rcp", &rcp},
                     {"sqrt", &root},   {"rsqrt", &rsqrt},   {"sin", &sin_f32},
                     {"cos", &cos_f32}, {"tanh", &tanh_f32}, {"div", &divide_quickly}};
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (kb_is(l, functions[i].name))
            return kb_apply_mode(l, functions[i].primitive, flushes ? ~0u : 0, a, b, 0);
    kb_refuse(l);
}

/* With .ftz, an instruction on doubles reads and writes only their upper words. */
KB_INLINE double upper_word(double x)
{
    u64 bits = kb_double_bits(x) >> 32 << 32;
    return kb_double_of(x != x ? (u64)KB_NAN << 32 : fabs(x) < 0x1p-1022 ? bits >> 63 << 63 : bits);
}

KB_RARE(rcp_upper, 1, double, u64, u32, u32,
        upper_word(1 / upper_word(kb_double_of(a >> 32 << 32))));
KB_RARE(rsqrt_upper, 1, double, u64, u32, u32,
        upper_word(1 / sqrt(upper_word(kb_double_of(a >> 32 << 32)))));
KB_RARE(rsqrt_f64, 1, double, double, u32, u32, kb_propagated(1 / sqrt(a), a, 0, 0));

void kb_lower_approximation(kb_lowering *l, kb_ptx_type type)
{
    bool flushes = !kb_is(l, "tanh") && kb_take(l, "ftz"), divides = kb_is(l, "div");
    kb_sources s = kb_read_sources(l, divides ? 2 : 1, type);
    kb_reg d;
    if (type.bits == 64) {
        kb_require(l, kb_take(l, "approx") && kb_is(l, flushes ? "rcp rsqrt" : "rsqrt"));
        d = kb_apply(l,
                     !flushes          ? &rsqrt_f64
                     : kb_is(l, "rcp") ? &rcp_upper
                                       : &rsqrt_upper,
                     s.a, 0, 0);
    } else if (kb_take(l, "approx")) {
        d = kb_approximate(l, flushes || kb_is(l, "sin cos"), s.a, s.b);
    } else {
        kb_require(l, divides && kb_take(l, "full"));
        d = kb_apply_mode(l, &divide_fully, flushes ? ~0u : 0, s.a, s.b, 0);
    }
    kb_output(l, type, d);
}
