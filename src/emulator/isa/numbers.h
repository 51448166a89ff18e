/* A GPU's floating-point formats and rounding. Nothing here changes the host's rounding mode.
 * The inline functions have no branches that would keep a loop from vectorising. */
#pragma once

#include <math.h>

#include "emulator/primitive.h"

typedef uint32_t u32; /* Short names keep most primitives on one line. */
typedef int32_t s32;
typedef uint64_t u64;
typedef int64_t s64;
typedef unsigned __int128 u128;

#define KB_SIGN 0x80000000u
#define KB_INFINITY 0x7f800000u
#define KB_NAN 0x7fffffffu /* The only NaN that arithmetic on floats gives. */
#define KB_HALF_NAN 0x7fffu
#define KB_DOUBLE_NAN 0xfff8000000000000u /* What an invalid operation on doubles gives. */
#define KB_DOUBLE_QUIET 0x0008000000000000u

#define KB_DEFINE_BIT_CAST(name, To, From) \
    KB_INLINE To name(From from)           \
    {                                      \
        To to;                             \
        memcpy(&to, &from, sizeof to);     \
        return to;                         \
    }
KB_DEFINE_BIT_CAST(kb_float_of, float, u32)
KB_DEFINE_BIT_CAST(kb_float_bits, u32, float)
KB_DEFINE_BIT_CAST(kb_double_of, double, u64)
KB_DEFINE_BIT_CAST(kb_double_bits, u64, double)

KB_INLINE u32 kb_mask(bool holds) { return -(u32)holds; }
KB_INLINE u32 kb_blend(u32 mask, u32 ones, u32 zeros) { return (ones & mask) | (zeros & ~mask); }
KB_INLINE u64 kb_low_bits(unsigned count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }

KB_INLINE s64 kb_extended(u64 value, unsigned bits, bool is_signed) /* `bits` is from 1 to 64. */
{
    value <<= 64 - bits;
    return is_signed ? (s64)value >> (64 - bits) : (s64)(value >> (64 - bits));
}

/* Clamps to the range of an integer type of under 64 bits. */
KB_INLINE s64 kb_clamped(s64 value, unsigned bits, bool is_signed)
{
    s64 most = (s64)kb_low_bits(bits - is_signed), least = is_signed ? -most - 1 : 0;
    return value < least ? least : value > most ? most : value;
}

/* ---- Floats and doubles. */

KB_INLINE float kb_canonical(float x) { return x != x ? kb_float_of(KB_NAN) : x; }

KB_INLINE float kb_flushed(float x) /* A subnormal becomes a zero of the same sign. */
{
    u32 bits = kb_float_bits(x);
    return kb_float_of(bits & KB_INFINITY ? bits : bits & KB_SIGN);
}

KB_INLINE float kb_saturated(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }

KB_INLINE double kb_quiet(double x) { return kb_double_of(kb_double_bits(x) | KB_DOUBLE_QUIET); }

/* Returns `result`, unless it is a NaN. Then the first NaN among the inputs keeps its payload. */
KB_INLINE double kb_propagated(double result, double first, double second, double third)
{
    double nan = third != third ? third : kb_double_of(KB_DOUBLE_NAN);
    nan = second != second ? second : nan;
    nan = first != first ? first : nan;
    return result != result ? kb_quiet(nan) : result;
}

/* ---- Halves and bfloats, which are in the low 16 bits. These round to the nearest even. */

KB_INLINE float kb_from_half(u32 half)
{
    u32 size = half & 0x7fff, bits = (size << 13) + (size >= 0x7c00 ? 224u << 23 : 112u << 23);
    u32 subnormal = kb_float_bits((float)(s32)size * 0x1p-24f);
    return kb_float_of((size < 0x400 ? subnormal : bits) | (half & 0x8000) << 16);
}

KB_INLINE u32 kb_to_half(float x)
{
    u32 bits = kb_float_bits(x), size = bits & ~KB_SIGN;
    u32 normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    /* The last place of 0.5f is that of a subnormal half, so this sum does the rounding. */
    u32 subnormal = kb_float_bits(kb_float_of(size) + 0.5f) - kb_float_bits(0.5f);
    u32 half = size < 113u << 23 ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
    return size > KB_INFINITY ? KB_HALF_NAN : half | (bits >> 16 & 0x8000);
}

KB_INLINE float kb_from_bfloat(u32 bfloat) { return kb_float_of(bfloat << 16); }

KB_INLINE u32 kb_to_bfloat(float x)
{
    u32 bits = kb_float_bits(x);
    return x != x ? KB_HALF_NAN : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* ---- Any format and any rounding, computed with integers. */

typedef enum kb_rounding {
    KB_TO_NEAREST,
    KB_TO_ZERO,
    KB_DOWNWARD,
    KB_UPWARD,
    KB_TIES_AWAY,
    KB_TO_ODD /* A second rounding, to two fewer bits or less, is then correct. */
} kb_rounding;

#define KB_ROUNDINGS "rn rz rm rp" /* In the order of kb_rounding. */

typedef enum kb_number_format {
    KB_F64,
    KB_F32,
    KB_F16,
    KB_BF16,
    KB_TF32, /* Its 19 bits are the low ones here. */
    KB_E4M3,
    KB_E5M2
} kb_number_format;

/* A recipe says how to round a result. It fits in a primitive's mode. */
KB_INLINE u32 kb_recipe(kb_number_format format, kb_rounding rounding)
{
    return (u32)format << 4 | (u32)rounding;
}

enum { /* Flags that may be added to a recipe. */
       KB_STAYS_FINITE = 1 << 8,
       KB_FLUSHES = 1 << 9
};

double kb_decode(u64 bits, kb_number_format format); /* It ignores the bits above the format's. */
/* These return the bits of the rounded result. A NaN has all its bits set but the sign. */
u64 kb_encode(double x, u32 recipe);
u64 kb_encode_nan(double x, u32 recipe); /* Except here: it keeps its sign and its payload. */
u64 kb_encode_scaled(bool is_negative, u128 size, int exponent, u32 recipe); /* size * 2^exponent */
u64 kb_rounded_fma(double a, double b, double c, u32 recipe);
u64 kb_rounded_quotient(double a, double b, u32 recipe);
u64 kb_rounded_root(double a, u32 recipe);
