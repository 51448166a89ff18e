/* Overloads of std's functions that round their results to Half or BFloat16. */
#pragma once

#include <math.h>

#include "../../kb_numbers.h"

namespace std
{

#define KB_ROUNDED(name) \
    template <class T> C10_HOST_DEVICE __kb::IfNarrow<T> name(T x) { return ::name##f(x); }
KB_ROUNDED(acos)
KB_ROUNDED(asin)
KB_ROUNDED(atan)
KB_ROUNDED(atanh)
KB_ROUNDED(ceil)
KB_ROUNDED(cos)
KB_ROUNDED(cosh)
KB_ROUNDED(erf)
KB_ROUNDED(erfc)
KB_ROUNDED(exp)
KB_ROUNDED(expm1)
KB_ROUNDED(floor)
KB_ROUNDED(lgamma)
KB_ROUNDED(log)
KB_ROUNDED(log10)
KB_ROUNDED(log1p)
KB_ROUNDED(log2)
KB_ROUNDED(nearbyint)
KB_ROUNDED(sin)
KB_ROUNDED(sinh)
KB_ROUNDED(sqrt)
KB_ROUNDED(tan)
KB_ROUNDED(tanh)
KB_ROUNDED(trunc)
#undef KB_ROUNDED

template <class T> C10_HOST_DEVICE __kb::IfNarrow<T> abs(T x) { return ::fabsf(x); }
template <class T> C10_HOST_DEVICE __kb::IfNarrow<T> rsqrt(T x) { return 1.0 / ::sqrtf(x); }
template <class T> C10_HOST_DEVICE __kb::IfNarrow<T> fmod(T x, T y) { return ::fmodf(x, y); }
template <class T> C10_HOST_DEVICE __kb::IfNarrow<T> pow(T x, T y) { return ::powf(x, y); }
template <class T> C10_HOST_DEVICE __kb::IfNarrow<T> pow(T x, double y)
{
    return ::pow(double(x), y);
}

} // namespace std
