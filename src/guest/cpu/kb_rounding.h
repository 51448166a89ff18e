/* Arithmetic and conversions that name their rounding: to nearest even (_rn), toward zero (_rz),
 * up (_ru) and down (_rd). */
#ifndef KB_ROUNDING_H
#define KB_ROUNDING_H

#include <fenv.h>
#include <limits>
#include <math.h>

namespace __kb
{

/* Hides a value from the optimiser, which would otherwise move arithmetic out of a Rounding's
 * scope, or fuse it into the FMA that programs call __fmul_rn to avoid. */
template <class Value> Value pin(Value value)
{
    __asm__ volatile("" : "+m"(value) : : "memory");
    return value;
}

/* fesetround also sets the x87 unit, which is slow. Only libm's fma would look there. */
inline void set_rounding(int mode)
{
#if defined(__x86_64__) && defined(__FMA__)
    __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~(FE_TOWARDZERO << 3)) | mode << 3);
#else
    fesetround(mode);
#endif
}

template <int mode> struct Rounding {
    Rounding()
    {
        if (mode != FE_TONEAREST) set_rounding(mode);
    }
    ~Rounding()
    {
        if (mode != FE_TONEAREST) set_rounding(FE_TONEAREST);
    }
};

/* `whole` has no fraction. A GPU saturates where a C cast is undefined, and its result for NaN
 * depends on the widths. */
template <class Integer, class Real> Integer saturate(Real whole)
{
    using Limits = std::numeric_limits<Integer>;
    if (whole != whole)
        return sizeof(Real) == 8 || sizeof(Integer) == 8
                   ? Integer(1ULL << (8 * sizeof(Integer) - 1))
                   : 0;
    if (whole <= Real((Limits::min)())) return (Limits::min)();
    if (whole >= Real((Limits::max)())) return (Limits::max)();
    return Integer(whole);
}

} // namespace __kb

#define KB_TO_INTEGER(name, Integer, Real)                                              \
    inline Integer name##_rn(Real x) { return __kb::saturate<Integer>(std::rint(x)); }  \
    inline Integer name##_rz(Real x) { return __kb::saturate<Integer>(std::trunc(x)); } \
    inline Integer name##_ru(Real x) { return __kb::saturate<Integer>(std::ceil(x)); }  \
    inline Integer name##_rd(Real x) { return __kb::saturate<Integer>(std::floor(x)); }
KB_TO_INTEGER(__float2int, int, float)
KB_TO_INTEGER(__float2uint, unsigned, float)
KB_TO_INTEGER(__float2ll, long long, float)
KB_TO_INTEGER(__float2ull, unsigned long long, float)
KB_TO_INTEGER(__double2int, int, double)
KB_TO_INTEGER(__double2uint, unsigned, double)
KB_TO_INTEGER(__double2ll, long long, double)
KB_TO_INTEGER(__double2ull, unsigned long long, double)
#undef KB_TO_INTEGER

#define KB_ROUNDED_AS(name, mode, Result, parameters, expression) \
    inline Result name parameters                                 \
    {                                                             \
        __kb::Rounding<mode> rounding;                            \
        using __kb::pin;                                          \
        return pin<Result>(expression);                           \
    }

#define KB_ROUNDED(name, ...)                            \
    KB_ROUNDED_AS(name##_rn, FE_TONEAREST, __VA_ARGS__)  \
    KB_ROUNDED_AS(name##_rz, FE_TOWARDZERO, __VA_ARGS__) \
    KB_ROUNDED_AS(name##_ru, FE_UPWARD, __VA_ARGS__)     \
    KB_ROUNDED_AS(name##_rd, FE_DOWNWARD, __VA_ARGS__)

#define KB_ARITHMETIC(prefix, Real)                             \
    KB_ROUNDED(prefix##add, Real, (Real x, Real y), pin(x) + y) \
    KB_ROUNDED(prefix##sub, Real, (Real x, Real y), pin(x) - y) \
    KB_ROUNDED(prefix##mul, Real, (Real x, Real y), pin(x) * y) \
    KB_ROUNDED(prefix##div, Real, (Real x, Real y), pin(x) / y) \
    KB_ROUNDED(prefix##rcp, Real, (Real x), 1 / pin(x))         \
    KB_ROUNDED(prefix##sqrt, Real, (Real x), std::sqrt(pin(x)))

KB_ARITHMETIC(__f, float)
KB_ARITHMETIC(__d, double)
KB_ROUNDED(__fmaf, float, (float x, float y, float z), fmaf(pin(x), y, z))
KB_ROUNDED(__fma, double, (double x, double y, double z), fma(pin(x), y, z))
KB_ROUNDED(__double2float, float, (double x), float(pin(x)))
KB_ROUNDED(__int2float, float, (int x), float(pin(x)))
KB_ROUNDED(__uint2float, float, (unsigned x), float(pin(x)))
KB_ROUNDED(__ll2float, float, (long long x), float(pin(x)))
KB_ROUNDED(__ull2float, float, (unsigned long long x), float(pin(x)))
KB_ROUNDED(__ll2double, double, (long long x), double(pin(x)))
/* clang converts by a subtraction, which gives -0 for zero when rounding down. */
KB_ROUNDED(__ull2double, double, (unsigned long long x), x ? double(pin(x)) : 0.0)

#undef KB_ROUNDED_AS
#undef KB_ROUNDED
#undef KB_ARITHMETIC

inline double __int2double_rn(int x) { return x; }
inline double __uint2double_rn(unsigned x) { return x; }
inline float __frsqrt_rn(float x) { return float(1 / sqrt(double(x))); }

#endif
