/* The mathematical functions that CUDA adds to libm's.
 *
 * glibc declares some of these names: __expf and its kin always (without exporting them), sinpi and
 * rsqrt in recent releases. A definition that is extern "C" and noexcept agrees with those
 * declarations, and stands alone where they are absent. */
#ifndef KB_MATH_H
#define KB_MATH_H

#include <math.h>

namespace __kb
{

constexpr double pi = 3.14159265358979323846;
constexpr double root_pi = 1.77245385090551602730;
constexpr double root_two = 1.41421356237309504880;

/* As on a GPU, a NaN loses and -0 is below +0. libm's fmin would be a call, and stop vectorising.
 */
template <class Real> Real lesser(Real a, Real b)
{
    return a < b || b != b || (a == b && __builtin_signbit(a)) ? a : b;
}

template <class Real> Real greater(Real a, Real b)
{
    return a > b || b != b || (a == b && __builtin_signbit(b)) ? a : b;
}

} // namespace __kb

/* Only nvcc declares these, so a C++ file may have its own even if it includes CUDA's headers. */
#ifndef KB_PLAIN_UNIT
#define KB_INTEGER_ORDER(Result, Left, Right)                                    \
    inline Result min(Left a, Right b) { return (Result)a < (Result)b ? a : b; } \
    inline Result max(Left a, Right b) { return (Result)a > (Result)b ? a : b; }
#define KB_INTEGER_ORDERS(Signed)                                       \
    KB_INTEGER_ORDER(Signed, Signed, Signed)                            \
    KB_INTEGER_ORDER(Signed unsigned, Signed unsigned, Signed unsigned) \
    KB_INTEGER_ORDER(Signed unsigned, Signed, Signed unsigned)          \
    KB_INTEGER_ORDER(Signed unsigned, Signed unsigned, Signed)
#define KB_REAL_ORDER(Result, Left, Right)                                    \
    inline Result min(Left a, Right b) { return __kb::lesser<Result>(a, b); } \
    inline Result max(Left a, Right b) { return __kb::greater<Result>(a, b); }
KB_INTEGER_ORDERS(int)
KB_INTEGER_ORDERS(long)
KB_INTEGER_ORDERS(long long)
KB_REAL_ORDER(float, float, float)
KB_REAL_ORDER(double, double, double)
KB_REAL_ORDER(double, float, double)
KB_REAL_ORDER(double, double, float)
#undef KB_INTEGER_ORDER
#undef KB_INTEGER_ORDERS
#undef KB_REAL_ORDER

inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }
#endif

extern "C" {

inline float __expf(float x) noexcept { return expf(x); }
inline float __exp10f(float x) noexcept { return exp10f(x); }
inline float __logf(float x) noexcept { return logf(x); }
inline float __log2f(float x) noexcept { return log2f(x); }
inline float __log10f(float x) noexcept { return log10f(x); }
inline float __sinf(float x) noexcept { return sinf(x); }
inline float __cosf(float x) noexcept { return cosf(x); }
inline float __tanf(float x) noexcept { return tanf(x); }
inline float __tanhf(float x) noexcept { return tanhf(x); }
inline void __sincosf(float x, float *sine, float *cosine) noexcept { sincosf(x, sine, cosine); }

/* Unlike powf, this is NaN for every negative base. */
inline float __powf(float x, float y) noexcept { return float(exp2(y * log2(double(x)))); }

/* The GPU multiplies by a reciprocal, which it flushes to zero when that would be subnormal. */
inline float __fdividef(float x, float y) noexcept
{
    return fabsf(y) > 0x1p126f ? x * copysignf(0, y) : x / y;
}

inline float fdividef(float x, float y) noexcept { return x / y; }
inline float __saturatef(float x) noexcept { return x > 1 ? 1 : x > 0 ? x : 0; }

inline double rsqrt(double x) noexcept { return 1 / sqrt(x); }
inline float rsqrtf(float x) noexcept { return 1 / sqrtf(x); }
inline double rcbrt(double x) noexcept { return 1 / cbrt(x); }

inline void sincospi(double x, double *sine, double *cosine) noexcept
{
    /* Reducing before the multiplication by pi is exact, whatever the size of x. */
    int quadrant = 0;
    double angle = remquo(x, 0.5, &quadrant) * __kb::pi;
    double s = sin(angle), c = cos(angle);
    *sine = (quadrant & 1 ? c : s) * (quadrant & 2 ? -1 : 1);
    *cosine = (quadrant & 1 ? -s : c) * (quadrant & 2 ? -1 : 1);
    if (*sine == 0) *sine = copysign(0.0, x);
    if (*cosine == 0) *cosine = 0;
}

inline void sincospif(float x, float *sine, float *cosine) noexcept
{
    double s, c;
    sincospi(x, &s, &c);
    *sine = float(s);
    *cosine = float(c);
}

inline double sinpi(double x) noexcept
{
    double sine, cosine;
    sincospi(x, &sine, &cosine);
    return sine;
}

inline double cospi(double x) noexcept
{
    double sine, cosine;
    sincospi(x, &sine, &cosine);
    return cosine;
}

inline double erfcx(double x) noexcept
{
    if (x < -27) return HUGE_VAL;
    if (x < 26) { /* exp magnifies the rounding of x * x, so that is put back. */
        double square = x * x;
        return exp(square) * erfc(x) * (1 + fma(x, x, -square));
    }
    double series = 1; /* erfc underflows near here; the asymptotic series has converged. */
    for (int odd = 15; odd > 0; odd -= 2) series = 1 - odd * series / (2 * x * x);
    return series / __kb::root_pi / x;
}

inline double erfcinv(double y) noexcept;

inline double erfinv(double y) noexcept
{
    if (fabs(y) > 0.5) return copysign(erfcinv(1 - fabs(y)), y);
    double x = y * (__kb::root_pi / 2);
    for (int step = 0; step < 4; step++) x -= (erf(x) - y) * exp(x * x) * (__kb::root_pi / 2);
    return copysign(x, y);
}

inline double erfcinv(double y) noexcept
{
    if (y > 1.5) return -erfcinv(2 - y);
    if (y >= 0.5) return erfinv(1 - y);
    if (y == 0) return HUGE_VAL;
    /* Newton's method on log(erfc(x)), which is concave: from above, it cannot overshoot. */
    double target = log(y), x = sqrt(-target);
    for (int step = 0; step < 6; step++) {
        double scaled = erfcx(x);
        x += (log(scaled) - fma(x, x, target)) * scaled * (__kb::root_pi / 2);
    }
    return x;
}

inline double normcdf(double x) noexcept
{
    constexpr double root_half = __kb::root_two / 2, root_half_rest = -4.8336466567264565e-17;
    double t = -x * root_half, result = erfc(t) / 2;
    /* In the tail, erfc magnifies the rounding of t by 2t. */
    if (t > 1 && t < 28) result *= 1 - 2 * t * (fma(-x, root_half, -t) - x * root_half_rest);
    return result;
}

inline double normcdfinv(double p) noexcept { return 0 - __kb::root_two * erfcinv(2 * p); }

inline double rhypot(double a, double b) noexcept { return 1 / hypot(a, b); }
inline double norm3d(double a, double b, double c) noexcept { return hypot(hypot(a, b), c); }
inline double rnorm3d(double a, double b, double c) noexcept { return 1 / norm3d(a, b, c); }
inline double norm4d(double a, double b, double c, double d) noexcept
{
    return hypot(hypot(a, b), hypot(c, d));
}
inline double rnorm4d(double a, double b, double c, double d) noexcept
{
    return 1 / norm4d(a, b, c, d);
}

inline float rhypotf(float a, float b) noexcept { return float(rhypot(a, b)); }
inline float norm3df(float a, float b, float c) noexcept { return float(norm3d(a, b, c)); }
inline float rnorm3df(float a, float b, float c) noexcept { return float(rnorm3d(a, b, c)); }
inline float norm4df(float a, float b, float c, float d) noexcept
{
    return float(norm4d(a, b, c, d));
}
inline float rnorm4df(float a, float b, float c, float d) noexcept
{
    return float(rnorm4d(a, b, c, d));
}

} // extern "C"

#define KB_NORM(name, Real, result)                                                \
    inline Real name(int count, const Real *values)                                \
    {                                                                              \
        double length = 0;                                                         \
        for (int i = 0; i < count; i++) length = hypot(length, double(values[i])); \
        return Real(result);                                                       \
    }
KB_NORM(norm, double, length)
KB_NORM(normf, float, length)
KB_NORM(rnorm, double, 1 / length)
KB_NORM(rnormf, float, 1 / length)
#undef KB_NORM

#define KB_FLOAT_FORMS(name)                                                             \
    extern "C" inline float name##f(float x) noexcept { return float(name(double(x))); } \
    inline float name(float x) { return name##f(x); }
KB_FLOAT_FORMS(rcbrt)
KB_FLOAT_FORMS(sinpi)
KB_FLOAT_FORMS(cospi)
KB_FLOAT_FORMS(erfcx)
KB_FLOAT_FORMS(erfinv)
KB_FLOAT_FORMS(erfcinv)
KB_FLOAT_FORMS(normcdf)
KB_FLOAT_FORMS(normcdfinv)
#undef KB_FLOAT_FORMS

inline float rsqrt(float x) { return rsqrtf(x); }
inline float exp10(float x) { return exp10f(x); }
inline void sincos(float x, float *sine, float *cosine) { sincosf(x, sine, cosine); }
inline void sincospi(float x, float *sine, float *cosine) { sincospif(x, sine, cosine); }

#endif
