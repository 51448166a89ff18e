/* Arithmetic on elements whose dtype is known only at run time. This is both C, for the core, and
 * CUDA C++, for the kernel in pytorch/kb_steps.cu.
 *
 * Integers are computed in 64 bits, and floats as doubles. Rounding the double gives exactly the
 * float that + - * / and sqrt would have given. */
#pragma once

#include "tensors.h"

#ifdef __CUDACC__
#define KB_STEP_FALLS [[fallthrough]]
#define KB_STEP_INLINE static __device__ __forceinline__
#define KB_STEP_LARGE static __device__ __noinline__ /* So that nvcc compiles it only once. */
#else
#include <math.h>
#include <stdbool.h>
#include <string.h>
#define KB_STEP_FALLS __attribute__((fallthrough))
#define KB_STEP_INLINE static inline __attribute__((always_inline))
#define KB_STEP_LARGE KB_STEP_INLINE /* So that a constant dtype or function folds away. */
#endif

typedef struct kb_step_number {
    int64_t i; /* An integer or bool uses this, and any other number uses the rest. */
    double re, im;
} kb_step_number;

/* The functions of a, b and c. Stored bundles depend on these numbers: only append. */
typedef enum kb_step_function {
    // clang-format off
    KB_STEP_COPY,
    KB_STEP_ADD,    /* a + b * c */
    KB_STEP_WHERE,  /* a ? b : c */
    KB_STEP_CLAMP,  /* a, limited to [b, c] */
    KB_STEP_KEY,    /* An integer that sorts as a does; in reverse if b. */
    KB_STEP_OFFSET, /* a + b * c, where b is an index that must be valid: see kb_step_map. */
    KB_STEP_EQ, KB_STEP_NE, KB_STEP_LT, KB_STEP_LE, KB_STEP_GT, KB_STEP_GE,
    KB_STEP_MUL, KB_STEP_DIV, KB_STEP_FLOOR_DIV, KB_STEP_REMAINDER, KB_STEP_FMOD, KB_STEP_POW,
    KB_STEP_MAX, KB_STEP_MIN, KB_STEP_AND, KB_STEP_OR, KB_STEP_XOR, KB_STEP_ATAN2,
    KB_STEP_NEG, KB_STEP_ABS, KB_STEP_SIGN, KB_STEP_NOT, KB_STEP_FLOOR, KB_STEP_CEIL, KB_STEP_ROUND,
    KB_STEP_TRUNC, KB_STEP_SQRT, KB_STEP_RSQRT, KB_STEP_EXP, KB_STEP_EXP2, KB_STEP_EXPM1,
    KB_STEP_LOG, KB_STEP_LOG2, KB_STEP_LOG10, KB_STEP_LOG1P, KB_STEP_SIN, KB_STEP_COS, KB_STEP_TAN,
    KB_STEP_ASIN, KB_STEP_ACOS, KB_STEP_ATAN, KB_STEP_TANH, KB_STEP_SIGMOID, KB_STEP_SILU,
    KB_STEP_ERF, KB_STEP_FUNCTION_COUNT
    // clang-format on
} kb_step_function;

KB_STEP_INLINE bool kb_step_is_whole(int dtype) /* An integer or a bool. */
{
    return dtype <= KB_GUEST_Long || dtype == KB_GUEST_Bool || dtype >= KB_GUEST_UInt16;
}

KB_STEP_INLINE bool kb_step_is_complex(int dtype)
{
    return dtype >= KB_GUEST_ComplexHalf && dtype <= KB_GUEST_ComplexDouble;
}

KB_STEP_INLINE kb_step_number kb_step_whole(int64_t i)
{
    kb_step_number number = {i, (double)i, 0};
    return number;
}

KB_STEP_INLINE kb_step_number kb_step_real(double re, double im)
{
    kb_step_number number = {fabs(re) < 9223372036854775808.0 ? (int64_t)re : INT64_MIN, re, im};
    return number;
}

/* ---- Floats of 8 and 16 bits. `places` is the number of bits after the binary point. */

KB_STEP_INLINE int64_t kb_step_bits(double value)
{
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

KB_STEP_INLINE double kb_step_power_of_two(int exponent)
{
    int64_t bits = (int64_t)(exponent + 1023) << 52;
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Returns the bits of infinity. Float8_e4m3fn has none, so for it this is one past its largest. */
KB_STEP_INLINE int kb_step_infinity(int size, int places)
{
    return places == 3 ? 0x7f : ((1 << (size - 1)) - 1) >> places << places;
}

KB_STEP_INLINE double kb_step_widen(int bits, int size, int places)
{
    int sign = 1 << (size - 1), rest = bits & (sign - 1), top = kb_step_infinity(size, places);
    int bias = (sign >> (places + 1)) - 1, exponent = rest >> places ? rest >> places : 1;
    double value =
        (rest - ((exponent - 1) << places)) * kb_step_power_of_two(exponent - bias - places);
    if (rest >= top) value = rest > top || places == 3 ? NAN : INFINITY;
    return bits & sign ? -value : value;
}

KB_STEP_INLINE int kb_step_narrow(double wide, int size, int places)
{
    double value = fabs((double)(float)wide); /* PyTorch also rounds to a float first. */
    int sign = 1 << (size - 1), bias = (sign >> (places + 1)) - 1, bits = sign - 1;
    if (value == value) {
        int exponent = (int)(kb_step_bits(value) >> 52) - 1023,
            top = kb_step_infinity(size, places);
        if (exponent < 1 - bias) exponent = 1 - bias;
        if (exponent <= bias + 1)
            bits = ((exponent + bias - 1) << places) +
                   (int)rint(value * kb_step_power_of_two(places - exponent));
        if (bits >= top) bits = places == 3 ? top - 1 : top;
    }
    return kb_step_bits(wide) < 0 ? bits | sign : bits;
}

/* ---- Memory. A load fills in all of the number, so that it can be stored as any dtype but Bool.
 */

#define KB_AT(type, position) ((type *)at)[position]

KB_STEP_LARGE kb_step_number kb_step_load(const char *at, int dtype)
{
    switch (dtype) {
    case KB_GUEST_Float: return kb_step_real(KB_AT(float, 0), 0);
    case KB_GUEST_Double: return kb_step_real(KB_AT(double, 0), 0);
    case KB_GUEST_Bool: return kb_step_whole(KB_AT(uint8_t, 0) != 0);
    case KB_GUEST_Byte: return kb_step_whole(KB_AT(uint8_t, 0));
    case KB_GUEST_Char: return kb_step_whole(KB_AT(int8_t, 0));
    case KB_GUEST_Short: return kb_step_whole(KB_AT(int16_t, 0));
    case KB_GUEST_Int: return kb_step_whole(KB_AT(int32_t, 0));
    case KB_GUEST_Long: return kb_step_whole(KB_AT(int64_t, 0));
    case KB_GUEST_UInt16: return kb_step_whole(KB_AT(uint16_t, 0));
    case KB_GUEST_UInt32: return kb_step_whole(KB_AT(uint32_t, 0));
    case KB_GUEST_Half: return kb_step_real(kb_step_widen(KB_AT(uint16_t, 0), 16, 10), 0);
    case KB_GUEST_BFloat16: return kb_step_real(kb_step_widen(KB_AT(uint16_t, 0), 16, 7), 0);
    case KB_GUEST_Float8_e5m2: return kb_step_real(kb_step_widen(KB_AT(uint8_t, 0), 8, 2), 0);
    case KB_GUEST_Float8_e4m3fn: return kb_step_real(kb_step_widen(KB_AT(uint8_t, 0), 8, 3), 0);
    case KB_GUEST_ComplexHalf:
        return kb_step_real(kb_step_widen(KB_AT(uint16_t, 0), 16, 10),
                            kb_step_widen(KB_AT(uint16_t, 1), 16, 10));
    case KB_GUEST_ComplexFloat: return kb_step_real(KB_AT(float, 0), KB_AT(float, 1));
    case KB_GUEST_ComplexDouble: return kb_step_real(KB_AT(double, 0), KB_AT(double, 1));
    default: {
        kb_step_number number = {KB_AT(int64_t, 0), (double)KB_AT(uint64_t, 0), 0};
        return number;
    }
    }
}

KB_STEP_LARGE void kb_step_store(char *at, int dtype, kb_step_number x)
{
    switch (dtype) {
    case KB_GUEST_ComplexFloat: KB_AT(float, 1) = (float)x.im; KB_STEP_FALLS;
    case KB_GUEST_Float: KB_AT(float, 0) = (float)x.re; break;
    case KB_GUEST_ComplexDouble: KB_AT(double, 1) = x.im; KB_STEP_FALLS;
    case KB_GUEST_Double: KB_AT(double, 0) = x.re; break;
    case KB_GUEST_ComplexHalf:
        KB_AT(uint16_t, 1) = (uint16_t)kb_step_narrow(x.im, 16, 10);
        KB_STEP_FALLS;
    case KB_GUEST_Half: KB_AT(uint16_t, 0) = (uint16_t)kb_step_narrow(x.re, 16, 10); break;
    case KB_GUEST_BFloat16: KB_AT(uint16_t, 0) = (uint16_t)kb_step_narrow(x.re, 16, 7); break;
    case KB_GUEST_Float8_e5m2: KB_AT(uint8_t, 0) = (uint8_t)kb_step_narrow(x.re, 8, 2); break;
    case KB_GUEST_Float8_e4m3fn: KB_AT(uint8_t, 0) = (uint8_t)kb_step_narrow(x.re, 8, 3); break;
    case KB_GUEST_Bool: KB_AT(uint8_t, 0) = x.i != 0; break;
    case KB_GUEST_Byte:
    case KB_GUEST_Char: KB_AT(uint8_t, 0) = (uint8_t)x.i; break;
    case KB_GUEST_Short:
    case KB_GUEST_UInt16: KB_AT(uint16_t, 0) = (uint16_t)x.i; break;
    case KB_GUEST_Int:
    case KB_GUEST_UInt32: KB_AT(uint32_t, 0) = (uint32_t)x.i; break;
    default: KB_AT(int64_t, 0) = x.i;
    }
}

#undef KB_AT

/* ---- Functions */

#define KB_STEP_COMMON_CASES        \
    case KB_STEP_EQ: return a == b; \
    case KB_STEP_NE: return a != b; \
    case KB_STEP_LT: return a < b;  \
    case KB_STEP_LE: return a <= b; \
    case KB_STEP_GT: return a > b;  \
    case KB_STEP_GE: return a >= b; \
    case KB_STEP_SIGN: return (a > 0) - (a < 0);

/* Wraps around on overflow. For a division, `b` must not be 0. */
KB_STEP_INLINE int64_t kb_step_on_integers(int function, int64_t a, int64_t b, int64_t c)
{
    uint64_t x = (uint64_t)a, y = (uint64_t)b, power = 1;
    switch (function) {
        KB_STEP_COMMON_CASES
    case KB_STEP_OFFSET:
    case KB_STEP_ADD: return (int64_t)(x + y * (uint64_t)c);
    case KB_STEP_MUL: return (int64_t)(x * y);
    case KB_STEP_DIV:
    case KB_STEP_FLOOR_DIV:
    case KB_STEP_FMOD:
    case KB_STEP_REMAINDER: {
        int64_t quotient = b == -1 ? (int64_t)(0 - x) : a / b;
        int64_t rest = (int64_t)(x - (uint64_t)quotient * y);
        if (function == KB_STEP_FLOOR_DIV || function == KB_STEP_REMAINDER)
            if (rest && (rest < 0) != (b < 0)) quotient--, rest += b;
        return function == KB_STEP_DIV || function == KB_STEP_FLOOR_DIV ? quotient : rest;
    }
    case KB_STEP_POW:
        if (b < 0 && a != 1 && a != -1) return 0;
        for (; y; y >>= 1, x *= x) power *= y & 1 ? x : 1;
        return (int64_t)power;
    case KB_STEP_MAX: return a > b ? a : b;
    case KB_STEP_MIN: return a < b ? a : b;
    case KB_STEP_CLAMP: return a = a > b ? a : b, a < c ? a : c;
    case KB_STEP_AND: return a & b;
    case KB_STEP_OR: return a | b;
    case KB_STEP_XOR: return a ^ b;
    case KB_STEP_NOT: return ~a;
    case KB_STEP_NEG: return (int64_t)(0 - x);
    case KB_STEP_ABS: return a < 0 ? (int64_t)(0 - x) : a;
    default: return a; /* Rounding changes nothing. */
    }
}

KB_STEP_INLINE double kb_step_on_reals(int function, double a, double b, double c)
{
    switch (function) {
        KB_STEP_COMMON_CASES
    case KB_STEP_ADD: return a + b * c;
    case KB_STEP_MUL: return a * b;
    case KB_STEP_DIV: return a / b;
    case KB_STEP_FLOOR_DIV:
    case KB_STEP_FMOD:
    case KB_STEP_REMAINDER: {
        double rest = fmod(a, b);
        bool is_past = function != KB_STEP_FMOD && rest != 0 && (rest < 0) != (b < 0);
        if (function != KB_STEP_FLOOR_DIV) return is_past ? rest + b : rest;
        return b == 0 ? a / b : rint((a - rest) / b - is_past);
    }
    case KB_STEP_POW: return pow(a, b);
    case KB_STEP_ATAN2: return atan2(a, b);
    case KB_STEP_MAX: return a != a || a > b ? a : b; /* A NaN spreads. */
    case KB_STEP_MIN: return a != a || a < b ? a : b;
    case KB_STEP_CLAMP: return a = a != a || a > b ? a : b, a != a || a < c ? a : c;
    case KB_STEP_NEG: return -a;
    case KB_STEP_ABS: return fabs(a);
    case KB_STEP_FLOOR: return floor(a);
    case KB_STEP_CEIL: return ceil(a);
    case KB_STEP_ROUND: return rint(a);
    case KB_STEP_TRUNC: return trunc(a);
    case KB_STEP_SQRT: return sqrt(a);
    case KB_STEP_RSQRT: return 1 / sqrt(a);
    case KB_STEP_EXP: return exp(a);
    case KB_STEP_EXP2: return exp2(a);
    case KB_STEP_EXPM1: return expm1(a);
    case KB_STEP_LOG: return log(a);
    case KB_STEP_LOG2: return log2(a);
    case KB_STEP_LOG10: return log10(a);
    case KB_STEP_LOG1P: return log1p(a);
    case KB_STEP_SIN: return sin(a);
    case KB_STEP_COS: return cos(a);
    case KB_STEP_TAN: return tan(a);
    case KB_STEP_ASIN: return asin(a);
    case KB_STEP_ACOS: return acos(a);
    case KB_STEP_ATAN: return atan(a);
    case KB_STEP_TANH: return tanh(a);
    case KB_STEP_SIGMOID:
    case KB_STEP_SILU: return (function == KB_STEP_SILU ? a : 1) / (1 + exp(-a));
    case KB_STEP_ERF: return erf(a);
    default: return a;
    }
}

#undef KB_STEP_COMMON_CASES

KB_STEP_INLINE kb_step_number kb_step_times(kb_step_number a, kb_step_number b)
{
    return kb_step_real(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

KB_STEP_INLINE kb_step_number kb_step_on_complex(int function, kb_step_number a, kb_step_number b,
                                                 kb_step_number c)
{
    switch (function) {
    case KB_STEP_ADD:
        if (c.im != 0) b = kb_step_times(b, c), c.re = 1;
        return kb_step_real(a.re + b.re * c.re, a.im + b.im * c.re);
    case KB_STEP_MUL: return kb_step_times(a, b);
    case KB_STEP_DIV: { /* Scaling the divisor keeps its square from overflowing. */
        double scale = fabs(b.re) + fabs(b.im), re = b.re / scale, im = b.im / scale;
        if (scale == 0) return kb_step_real(a.re / scale, a.im / scale);
        double size = b.re * re + b.im * im;
        return kb_step_real((a.re * re + a.im * im) / size, (a.im * re - a.re * im) / size);
    }
    case KB_STEP_NEG: return kb_step_real(-a.re, -a.im);
    case KB_STEP_ABS: return kb_step_real(hypot(a.re, a.im), 0);
    default: return kb_step_whole((a.re == b.re && a.im == b.im) == (function == KB_STEP_EQ));
    }
}

/* `dtype` is the kind of number to compute with. */
KB_STEP_INLINE kb_step_number kb_step_apply(int function, int dtype, kb_step_number a,
                                            kb_step_number b, kb_step_number c)
{
    if (function == KB_STEP_COPY) return a;
    if (function == KB_STEP_WHERE) return a.i ? b : c;
    if (function == KB_STEP_KEY) { /* NaNs come last, and the two zeros are equal. */
        int64_t key = a.re != a.re ? INT64_MAX : kb_step_bits(fabs(a.re));
        key = kb_step_is_whole(dtype) ? a.i : a.re < 0 ? -key : key;
        return kb_step_whole(b.i ? ~key : key);
    }
    if (kb_step_is_whole(dtype)) return kb_step_whole(kb_step_on_integers(function, a.i, b.i, c.i));
    if (kb_step_is_complex(dtype)) return kb_step_on_complex(function, a, b, c);
    return kb_step_real(kb_step_on_reals(function, a.re, b.re, c.re), 0);
}
