/* Math overloads for NVRTC, for calls where its own would give different results from nvcc's. */
namespace __kb
{
template <bool> struct only_if {};
template <> struct only_if<true> {
    typedef double type;
};
template <class T, class = decltype(T() * 1)>
using number = typename only_if<!__is_class(T) && !__is_enum(T)>::type;
} // namespace __kb

/* As in <cmath>, every argument is converted to double unless all are float. */
#define KB_PROMOTING(name, real)                                                         \
    template <class A, class B>                                                          \
    __device__ inline decltype(__kb::number<A>() + __kb::number<B>()) name(A __a, B __b) \
    {                                                                                    \
        return real((double)__a, (double)__b);                                           \
    }
KB_PROMOTING(atan2, atan2)
KB_PROMOTING(fdim, fdim)
KB_PROMOTING(fmax, fmax)
KB_PROMOTING(fmin, fmin)
KB_PROMOTING(fmod, fmod)
KB_PROMOTING(hypot, hypot)
KB_PROMOTING(nextafter, nextafter)
KB_PROMOTING(remainder, remainder)

template <class A, class B>
__device__ inline decltype(__kb::number<A>() + __kb::number<B>()) remquo(A a, B b, int *quotient)
{
    return remquo((double)a, (double)b, quotient);
}

template <class A, class B, class C>
__device__ inline decltype(__kb::number<A>() + __kb::number<B>() + __kb::number<C>()) fma(A a, B b,
                                                                                          C c)
{
    return fma((double)a, (double)b, (double)c);
}

/* An overload cannot override NVRTC's pow(float, int), or make isnan return bool and not int. So
 * compile/nvrtc/parity.c renames a source's calls to the __kb_ functions below. */
__device__ inline float __kb_pow(float a, float b) { return pow(a, b); }
__device__ inline double __kb_pow(double a, double b) { return pow(a, b); }
KB_PROMOTING(__kb_pow, pow)
#undef KB_PROMOTING

#define KB_PREDICATE(name)                                              \
    __device__ inline bool __kb_##name(float __x) { return name(__x); } \
    __device__ inline bool __kb_##name(double __x) { return name(__x); }
KB_PREDICATE(isfinite)
KB_PREDICATE(isinf)
KB_PREDICATE(isnan)
KB_PREDICATE(signbit)
#undef KB_PREDICATE
