/* Rounding to the 16-bit floating-point formats, in integer arithmetic: not every supported
 * compiler has _Float16 or __bf16.
 *
 * Anything wider than float is first rounded to odd: an inexact result takes the neighbour whose
 * last bit is set. That bit remembers what was lost, so the second rounding is still correct. */
#ifndef KB_NARROW_H
#define KB_NARROW_H

#include "cuda_runtime.h"

namespace __kb
{

constexpr unsigned short narrow_nan = 0x7fff;

template <class Number>
using IfInteger = std::enable_if_t<std::is_integral_v<Number> || std::is_enum_v<Number>>;

struct Half {
    static float widen(unsigned short bits)
    {
        unsigned sign = unsigned(bits & 0x8000) << 16, size = bits & 0x7fff;
        unsigned wide = size < 0x400    ? __float_as_uint(float(int(size)) * 0x1p-24f)
                        : size < 0x7c00 ? (size << 13) + ((127 - 15) << 23)
                                        : 0x7f800000;
        return __uint_as_float(size > 0x7c00 ? 0x7fffffff : sign | wide);
    }

    static unsigned short nearest(float x)
    {
        unsigned sign = __float_as_uint(x) >> 16 & 0x8000, size = __float_as_uint(x) & 0x7fffffff;
        /* Floats just above 0.5 are spaced like subnormal halves, so the addition rounds for us. */
        unsigned subnormal = __float_as_uint(__uint_as_float(size) + 0.5f) - __float_as_uint(0.5f);
        unsigned normal = (size - ((127 - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
        unsigned narrow = size < __float_as_uint(0x1p-14f) ? subnormal
                          : normal < 0x7c00                ? normal
                                                           : 0x7c00;
        return size > 0x7f800000 ? narrow_nan : sign | narrow;
    }
};

struct Bfloat {
    static float widen(unsigned short bits) { return __uint_as_float(unsigned(bits) << 16); }

    static unsigned short nearest(float x)
    {
        unsigned bits = __float_as_uint(x);
        return (bits & 0x7fffffff) > 0x7f800000 ? narrow_nan
                                                : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
};

template <class Number> float round_to_odd(Number number)
{
    /* The narrowest type that holds `number` exactly. */
    std::conditional_t<std::is_integral_v<Number> && sizeof(Number) == 8, long double, double> x =
        number;
    float rounded = float(x);
    if (rounded == x || x != x) return rounded;
    return __uint_as_float((__float_as_uint(rounded) - (std::abs(rounded) > std::abs(x))) | 1);
}

/* a * b + c, rounded to odd. The product of two 16-bit numbers is exact in a double. */
inline float fuse(double a, double b, double c)
{
    double product = a * b, sum = product + c, taken = sum - product;
    double lost = (product - (sum - taken)) + (c - taken);
    if (lost < 0 || lost > 0)
        sum = __longlong_as_double((__double_as_longlong(sum) - ((lost < 0) != (sum < 0))) | 1);
    return round_to_odd(sum);
}

/* `mode` is FE_TOWARDZERO, FE_UPWARD or FE_DOWNWARD. */
template <class Format> unsigned short round_directed(float x, int mode)
{
    unsigned short bits = Format::nearest(x);
    float got = fabsf(Format::widen(bits));
    bool outward = mode == (x < 0 ? FE_DOWNWARD : FE_UPWARD);
    return outward ? bits + (got < fabsf(x)) : bits - (got > fabsf(x));
}

} // namespace __kb

#endif
