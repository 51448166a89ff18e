/* The 8-bit floating-point formats. They have conversions and no arithmetic. E4M3 has no infinity,
 * and only one NaN of each sign; E5M2 is the upper byte of a half. */
#ifndef __CUDA_FP8_H__
#define __CUDA_FP8_H__
#define __CUDA_FP8_TYPES_EXIST__

#include "cuda_bf16.h"

typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
typedef unsigned __nv_fp8x4_storage_t;

typedef enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE } __nv_saturation_t;
typedef enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 } __nv_fp8_interpretation_t;

#define KB_HOW __nv_saturation_t saturation, __nv_fp8_interpretation_t format

inline __nv_fp8_storage_t __nv_cvt_double_to_fp8(double x, KB_HOW)
{
    if (x != x) return 0x7f;
    bool is_e4m3 = format == __NV_E4M3;
    int fraction = is_e4m3 ? 3 : 2, least = is_e4m3 ? -6 : -14, largest = is_e4m3 ? 0x7e : 0x7b;
    double size = fmin(fabs(x), 0x1p20);
    int exponent = size < ldexp(1.0, least) ? least : ilogb(size);
    /* The leading one, and any carry from rounding, add themselves to the exponent's field. */
    int bits = ((exponent - least) << fraction) + int(rint(ldexp(size, fraction - exponent)));
    if (bits > largest) bits = largest + (saturation == __NV_NOSAT);
    return bits | (std::signbit(x) ? 0x80 : 0);
}

inline __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t x, __nv_fp8_interpretation_t format)
{
    if ((x & 0x7f) > (format == __NV_E4M3 ? 0x7e : 0x7c)) return {__kb::narrow_nan};
    if (format == __NV_E5M2) return {(unsigned short)(x << 8)};
    /* In a half's fields, the same bits stand for a number 256 times smaller. */
    return {__kb::Half::nearest(256 * __kb::Half::widen((x & 0x80) << 8 | (x & 0x7f) << 7))};
}

inline __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t x,
                                              __nv_fp8_interpretation_t format)
{
    return {__nv_cvt_fp8_to_halfraw(x, format).x, __nv_cvt_fp8_to_halfraw(x >> 8, format).x};
}

#define KB_ONE(name, From, exact)                                      \
    inline __nv_fp8_storage_t __nv_cvt_##name##_to_fp8(From x, KB_HOW) \
    {                                                                  \
        return __nv_cvt_double_to_fp8(exact, saturation, format);      \
    }
KB_ONE(float, float, x)
KB_ONE(halfraw, __half_raw, __kb::Half::widen(x.x))
KB_ONE(bfloat16raw, __nv_bfloat16_raw, __kb::Bfloat::widen(x.x))
#undef KB_ONE

#define KB_PAIR(name, From)                                                 \
    inline __nv_fp8x2_storage_t __nv_cvt_##name##2_to_fp8x2(From a, KB_HOW) \
    {                                                                       \
        return __nv_cvt_##name##_to_fp8({a.x}, saturation, format) |        \
               __nv_cvt_##name##_to_fp8({a.y}, saturation, format) << 8;    \
    }
KB_PAIR(double, double2)
KB_PAIR(float, float2)
KB_PAIR(halfraw, __half2_raw)
KB_PAIR(bfloat16raw, __nv_bfloat162_raw)
#undef KB_PAIR
#undef KB_HOW

/* Constructors saturate. */
#define KB_FP8(One, Two, Four, format)                                                             \
    struct One {                                                                                   \
        __nv_fp8_storage_t __x;                                                                    \
        One() = default;                                                                           \
        template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>            \
        explicit One(Number x) : __x(__nv_cvt_double_to_fp8(double(x), __NV_SATFINITE, format))    \
        {                                                                                          \
        }                                                                                          \
        explicit One(__half x) : One(__half2float(x)) {}                                           \
        explicit One(__nv_bfloat16 x) : One(__bfloat162float(x)) {}                                \
        explicit operator __half() const { return __nv_cvt_fp8_to_halfraw(__x, format); }          \
        explicit operator float() const { return __half2float(operator __half()); }                \
        explicit operator double() const { return operator float(); }                              \
        explicit operator __nv_bfloat16() const { return __float2bfloat16(operator float()); }     \
        explicit operator bool() const { return __x & 0x7f; }                                      \
        template <class Integer, class = std::enable_if_t<std::is_integral_v<Integer>>>            \
        explicit operator Integer() const                                                          \
        {                                                                                          \
            return __kb::saturate<Integer>(truncf(operator float()));                              \
        }                                                                                          \
    };                                                                                             \
    struct Two {                                                                                   \
        __nv_fp8x2_storage_t __x;                                                                  \
        Two() = default;                                                                           \
        explicit Two(double2 a) : __x(__nv_cvt_double2_to_fp8x2(a, __NV_SATFINITE, format)) {}     \
        explicit Two(float2 a) : Two(double2{a.x, a.y}) {}                                         \
        explicit Two(__half2 a) : Two(__half22float2(a)) {}                                        \
        explicit Two(__nv_bfloat162 a) : Two(__bfloat1622float2(a)) {}                             \
        explicit operator __half2() const { return __nv_cvt_fp8x2_to_halfraw2(__x, format); }      \
        explicit operator float2() const { return __half22float2(operator __half2()); }            \
    };                                                                                             \
    struct Four {                                                                                  \
        __nv_fp8x4_storage_t __x;                                                                  \
        Four() = default;                                                                          \
        explicit Four(double4 a) : __x(join(Two(double2{a.x, a.y}), Two(double2{a.z, a.w}))) {}    \
        explicit Four(float4 a) : Four(double4{a.x, a.y, a.z, a.w}) {}                             \
        explicit Four(__half2 low, __half2 high) : __x(join(Two(low), Two(high))) {}               \
        explicit Four(__nv_bfloat162 low, __nv_bfloat162 high) : __x(join(Two(low), Two(high))) {} \
        explicit operator float4() const                                                           \
        {                                                                                          \
            float2 low = __half22float2(__nv_cvt_fp8x2_to_halfraw2(__x, format));                  \
            float2 high = __half22float2(__nv_cvt_fp8x2_to_halfraw2(__x >> 16, format));           \
            return {low.x, low.y, high.x, high.y};                                                 \
        }                                                                                          \
                                                                                                   \
    private:                                                                                       \
        static unsigned join(Two low, Two high) { return low.__x | unsigned(high.__x) << 16; }     \
    };
KB_FP8(__nv_fp8_e4m3, __nv_fp8x2_e4m3, __nv_fp8x4_e4m3, __NV_E4M3)
KB_FP8(__nv_fp8_e5m2, __nv_fp8x2_e5m2, __nv_fp8x4_e5m2, __NV_E5M2)
#undef KB_FP8

#endif
