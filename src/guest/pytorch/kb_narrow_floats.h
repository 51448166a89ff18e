/* c10's floating-point types of 16 and 8 bits. Each computes in float, and rounds the result. */
#pragma once

#include "kb_macros.h"

#ifndef __CUDACC_RTC__
#include <limits>
#endif

/* CUDA's headers for its own types are slow to compile, so they are left out where possible. */
#if defined(__CUDACC__) && KB_HAS_CUDA
#if defined(KB_MENTIONS_half) || defined(KB_MENTIONS_Half)
#include <cuda_fp16.h>
#endif
#ifdef KB_MENTIONS_bfloat16
#include <cuda_bf16.h>
#endif
#endif
struct __half;
struct __nv_bfloat16;

namespace __kb
{

template <class To, class From> C10_HOST_DEVICE inline To same_bits(const From &from)
{
    To to;
#ifdef KB_NVIDIA_COMPILER
    memcpy(static_cast<void *>(&to), &from, sizeof to);
#else
    __builtin_memcpy(static_cast<void *>(&to), &from, sizeof to);
#endif
    return to;
}

/* A binary format that is narrower than float. Without infinities, a large number saturates. */
template <int exponent_bits, int fraction_bits, bool has_infinity = true> struct FloatFormat {
    static constexpr int fraction = fraction_bits, bias = (1 << (exponent_bits - 1)) - 1;
    static constexpr int shift = 23 - fraction;
    static constexpr unsigned sign = 1u << (exponent_bits + fraction), normal = 1u << fraction;
    static constexpr unsigned infinity = has_infinity ? sign - normal : 0;
    static constexpr unsigned largest = has_infinity ? infinity - 1 : sign - 2;
    static constexpr unsigned nan = has_infinity && fraction > 2 ? infinity + normal / 2 : sign - 1;
    static constexpr unsigned rebias = unsigned(127 - bias) << 23;
    /* The bits of a float whose neighbours are spaced like this format's subnormal numbers. */
    static constexpr unsigned spacer = unsigned(128 - bias + shift) << 23;

    static C10_HOST_DEVICE float widen(unsigned bits)
    {
        if (exponent_bits == 8) return same_bits<float>(bits << shift);
#if KB_PTX_ARCH
        if (fraction == 10) {
            float wide;
            asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"((unsigned short)bits));
            return wide;
        }
#endif
        unsigned size = bits & (sign - 1);
        float small = same_bits<float>(spacer + size) - same_bits<float>(+spacer);
        unsigned wide = size < normal      ? same_bits<unsigned>(small)
                        : size <= largest  ? (size << shift) + rebias
                        : size == infinity ? 0x7f800000
                                           : 0x7fc00000;
        return same_bits<float>(wide | (bits & sign) << (31 - exponent_bits - fraction));
    }

    /* Ties go to even. */
    static C10_HOST_DEVICE unsigned nearest(float x)
    {
#if KB_PTX_ARCH
        unsigned short rounded;
        if (fraction == 10) {
            asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded) : "f"(x));
            return rounded;
        }
#endif
#if KB_PTX_ARCH >= 800
        if (exponent_bits == 8) {
            asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(x));
            return rounded;
        }
#endif
        unsigned bits = same_bits<unsigned>(x), size = bits & 0x7fffffff;
        unsigned narrow = (size - rebias + (1u << (shift - 1)) - 1 + (size >> shift & 1)) >> shift;
        if (exponent_bits < 8 && size < rebias + (1u << 23))
            narrow =
                same_bits<unsigned>(same_bits<float>(size) + same_bits<float>(+spacer)) - spacer;
        if (narrow > largest) narrow = largest + has_infinity;
        return (size > 0x7f800000 ? +nan : narrow) | (bits >> 31) * sign;
    }
};

/* Gives `Self` its conversion to CUDA's type. As a template's member, it needs that type's
 * definition only where it is used. */
template <class Self, class Native> struct ConvertsTo {
    C10_HOST_DEVICE operator Native() const { return same_bits<Native>(((const Self *)this)->x); }
};
template <class Self, class Native> struct CastsTo {
    explicit C10_HOST_DEVICE operator Native() const
    {
        return same_bits<Native>(((const Self *)this)->x);
    }
};

} // namespace __kb

namespace c10
{

#define KB_MEMBERS(Self, Bits, ...)                                         \
    Bits x;                                                                 \
    using Format = __kb::FloatFormat<__VA_ARGS__>;                          \
    struct from_bits_t {};                                                  \
    static constexpr C10_HOST_DEVICE from_bits_t from_bits() { return {}; } \
    Self() = default;                                                       \
    constexpr C10_HOST_DEVICE Self(Bits bits, from_bits_t) : x(bits) {}     \
    C10_HOST_DEVICE Self(float value) : x(Format::nearest(value)) {}        \
    C10_HOST_DEVICE operator float() const { return Format::widen(x); }

#define KB_CLASSIFIERS                                                                       \
    C10_HOST_DEVICE bool isnan() const { return (x & 0x7fu) > Format::largest && !isinf(); } \
    C10_HOST_DEVICE bool isinf() const { return (x & 0x7fu) == Format::infinity && x & 0x7f; }

struct Half : __kb::ConvertsTo<Half, __half> {
    KB_MEMBERS(Half, unsigned short, 5, 10)
    C10_HOST_DEVICE Half(const __half &value) : x(__kb::same_bits<unsigned short>(value)) {}
};

struct BFloat16 : __kb::CastsTo<BFloat16, __nv_bfloat16> {
    KB_MEMBERS(BFloat16, unsigned short, 8, 7)
    C10_HOST_DEVICE BFloat16(const __nv_bfloat16 &value) : x(__kb::same_bits<unsigned short>(value))
    {
    }
};

struct Float8_e4m3fn {
    KB_MEMBERS(Float8_e4m3fn, unsigned char, 4, 3, false)
    KB_CLASSIFIERS
};

struct Float8_e5m2 {
    KB_MEMBERS(Float8_e5m2, unsigned char, 5, 2)
    KB_CLASSIFIERS
};

#undef KB_MEMBERS
#undef KB_CLASSIFIERS

} // namespace c10

namespace __kb
{

enum class Operand { other, integer, real, narrow };
template <class T> constexpr Operand operand = __is_enum(T) ? Operand::integer : Operand::other;
#define KB_OPERAND(Type, kind) template <> inline constexpr Operand operand<Type> = Operand::kind;
#define KB_INTEGERS(Type) KB_OPERAND(signed Type, integer) KB_OPERAND(unsigned Type, integer)
KB_OPERAND(bool, integer)
KB_OPERAND(char, integer)
KB_INTEGERS(char)
KB_INTEGERS(short)
KB_INTEGERS(int)
KB_INTEGERS(long)
KB_INTEGERS(long long)
KB_OPERAND(float, real)
KB_OPERAND(double, real)
KB_OPERAND(c10::Half, narrow)
KB_OPERAND(c10::BFloat16, narrow)
KB_OPERAND(c10::Float8_e4m3fn, narrow)
KB_OPERAND(c10::Float8_e5m2, narrow)
#undef KB_INTEGERS
#undef KB_OPERAND

/* The types in `a + b`, if either is narrow. Both operands are converted to Result, and the sum is
 * computed in Wide. A comparison converts its operands straight to Wide. */
template <class R, class W> struct Mixes {
    using Result = R;
    using Wide = W;
};
template <class A, class B, Operand = operand<A>, Operand = operand<B>> struct Mix {};
template <class A> struct Mix<A, A, Operand::narrow, Operand::narrow> : Mixes<A, float> {};
template <class A, class B>
struct Mix<A, B, Operand::narrow, Operand::integer> : Mixes<A, float> {};
template <class A, class B>
struct Mix<A, B, Operand::integer, Operand::narrow> : Mixes<B, float> {};
template <class A, class B> struct Mix<A, B, Operand::narrow, Operand::real> : Mixes<B, B> {};
template <class A, class B> struct Mix<A, B, Operand::real, Operand::narrow> : Mixes<A, A> {};
template <>
struct Mix<c10::Half, __half, Operand::narrow, Operand::other> : Mixes<c10::Half, float> {};
template <>
struct Mix<__half, c10::Half, Operand::other, Operand::narrow> : Mixes<c10::Half, float> {};

template <class T> using IfNarrow = typename Mix<T, int>::Result;

} // namespace __kb

namespace c10
{

/* These match their operands exactly, so they also win over CUDA's operators for __half. */
#define KB_ARITHMETIC(op)                                                   \
    template <class A, class B, class R = typename __kb::Mix<A, B>::Result> \
    C10_HOST_DEVICE inline R operator op(A a, B b)                          \
    {                                                                       \
        using Wide = typename __kb::Mix<A, B>::Wide;                        \
        R left = a, right = b;                                              \
        return Wide(left) op Wide(right);                                   \
    }                                                                       \
    template <class A, class B, class = __kb::IfNarrow<A>,                  \
              class = typename __kb::Mix<A, B>::Result>                     \
    C10_HOST_DEVICE inline A &operator op## = (A & a, B b)                  \
    {                                                                       \
        A right = b; /* As in c10, a float is rounded first. */             \
        return a = a op right;                                              \
    }
KB_ARITHMETIC(+)
KB_ARITHMETIC(-)
KB_ARITHMETIC(*)
KB_ARITHMETIC(/)
#undef KB_ARITHMETIC

template <class T, class = __kb::IfNarrow<T>> C10_HOST_DEVICE inline T operator-(T a)
{
    return T(a.x ^ T::Format::sign, T::from_bits());
}
template <class T, class = __kb::IfNarrow<T>> C10_HOST_DEVICE inline float operator+(T a)
{
    return a;
}

#define KB_COMPARISON(op)                                                    \
    template <class A, class B, class Wide = typename __kb::Mix<A, B>::Wide> \
    C10_HOST_DEVICE inline bool operator op(A a, B b)                        \
    {                                                                        \
        return Wide(a) op Wide(b);                                           \
    }
KB_COMPARISON(==)
KB_COMPARISON(!=)
KB_COMPARISON(<)
KB_COMPARISON(<=)
KB_COMPARISON(>)
KB_COMPARISON(>=)
#undef KB_COMPARISON

#if KB_PTX_ARCH
inline __device__ Half __ldg(const Half *at) { return {::__ldg(&at->x), Half::from_bits()}; }
inline __device__ BFloat16 __ldg(const BFloat16 *at)
{
    return {::__ldg(&at->x), BFloat16::from_bits()};
}
#elif defined(__CUDACC__)
inline __device__ Half __ldg(const Half *at) { return *at; }
inline __device__ BFloat16 __ldg(const BFloat16 *at) { return *at; }
#endif

} // namespace c10

#ifndef __CUDACC_RTC__
namespace __kb
{

template <class T> struct NarrowLimits : std::numeric_limits<float> {
    using Format = typename T::Format;
    static constexpr bool has_infinity = Format::infinity != 0;
    static constexpr bool has_signaling_NaN = sizeof(T) == 2, is_iec559 = Format::fraction == 10;
    static constexpr int digits = Format::fraction + 1;
    static constexpr int digits10 = Format::fraction * 301 / 1000;
    static constexpr int max_digits10 = digits * 301 / 1000 + 2;
    static constexpr int min_exponent = 2 - Format::bias, max_exponent = Format::bias + 1;
    static constexpr int min_exponent10 = (min_exponent - 1) * 301 / 1000;
    static constexpr int max_exponent10 = max_exponent * 301 / 1000;

#define KB_LIMIT(name, bits) \
    static constexpr C10_HOST_DEVICE T name() { return T(bits, T::from_bits()); }
    KB_LIMIT(min, Format::normal)
    KB_LIMIT(max, Format::largest)
    KB_LIMIT(lowest, Format::sign | Format::largest)
    KB_LIMIT(epsilon, (Format::bias - Format::fraction) << Format::fraction)
    KB_LIMIT(round_error, (Format::bias - 1) << Format::fraction)
    KB_LIMIT(infinity, Format::infinity)
    KB_LIMIT(quiet_NaN, Format::nan)
    KB_LIMIT(signaling_NaN, Format::infinity + Format::normal / 4)
    KB_LIMIT(denorm_min, 1)
#undef KB_LIMIT
};

} // namespace __kb

namespace std
{
#define KB_LIMITS(T)                                                             \
    template <> class numeric_limits<c10::T> : public __kb::NarrowLimits<c10::T> \
    {                                                                            \
    };
KB_LIMITS(Half)
KB_LIMITS(BFloat16)
KB_LIMITS(Float8_e4m3fn)
KB_LIMITS(Float8_e5m2)
#undef KB_LIMITS
} // namespace std
#endif
