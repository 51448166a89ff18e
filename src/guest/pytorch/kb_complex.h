/* c10::complex, which unlike std::complex works in kernels. */
#pragma once

#include "kb_narrow_floats.h"

namespace __kb
{

template <class T> struct Same {
    using type = T;
};
template <class T> using NotDeduced = typename Same<T>::type;
template <bool> struct Only;
template <> struct Only<true> : Same<int> {};

/* Real functions, without the cost of <cmath> in a file that has no kernels. */
#ifdef KB_NVIDIA_COMPILER
#define KB_MATH(name) ::name
#else
#define KB_MATH(name) __builtin_##name
#endif
#define KB_UNARY(name)                                                                \
    C10_HOST_DEVICE inline float real_##name(float x) { return KB_MATH(name##f)(x); } \
    C10_HOST_DEVICE inline double real_##name(double x) { return KB_MATH(name)(x); }
#define KB_BINARY(name)                                                                           \
    C10_HOST_DEVICE inline float real_##name(float x, float y) { return KB_MATH(name##f)(x, y); } \
    C10_HOST_DEVICE inline double real_##name(double x, double y) { return KB_MATH(name)(x, y); }
KB_UNARY(exp)
KB_UNARY(log)
KB_UNARY(sqrt)
KB_UNARY(sin)
KB_UNARY(cos)
KB_UNARY(sinh)
KB_UNARY(cosh)
KB_BINARY(hypot)
KB_BINARY(atan2)
KB_BINARY(copysign)
#undef KB_MATH
#undef KB_UNARY
#undef KB_BINARY

} // namespace __kb

namespace c10
{

#define KB_INLINE constexpr C10_HOST_DEVICE

template <class T> struct alignas(2 * sizeof(T)) complex {
    using value_type = T;
    T real_ = T(), imag_ = T();

    complex() = default;
    KB_INLINE complex(const T &real, const T &imag = T()) : real_(real), imag_(imag) {}
    /* Implicit unless it rounds a double. */
    template <class U, typename __kb::Only<sizeof(U) != 8>::type = 0>
    KB_INLINE complex(const complex<U> &other) : real_(other.real_), imag_(other.imag_)
    {
    }
    /* These also convert from and to std::complex and thrust::complex. */
    template <template <class> class Other, class U, class = decltype(Other<U>().imag())>
    explicit KB_INLINE complex(const Other<U> &other) : real_(other.real()), imag_(other.imag())
    {
    }
    template <template <class> class Other, class U, class = decltype(Other<U>().imag()),
              typename __kb::Only<!__is_base_of(Other<U>, complex<U>)>::type = 0>
    explicit KB_INLINE operator Other<U>() const
    {
        return Other<U>(real_, imag_);
    }
    template <template <class> class Other, class U, class = decltype(Other<U>().imag())>
    KB_INLINE complex &operator=(const Other<U> &other)
    {
        return *this = complex(other);
    }

    explicit KB_INLINE operator bool() const { return real_ || imag_; }
    KB_INLINE T real() const { return real_; }
    KB_INLINE T imag() const { return imag_; }
    KB_INLINE void real(T value) { real_ = value; }
    KB_INLINE void imag(T value) { imag_ = value; }

    friend KB_INLINE complex operator+(complex a) { return a; }
    friend KB_INLINE complex operator-(complex a) { return {-a.real_, -a.imag_}; }
    friend KB_INLINE bool operator==(complex a, complex b)
    {
        return a.real_ == b.real_ && a.imag_ == b.imag_;
    }
    friend KB_INLINE bool operator!=(complex a, complex b) { return !(a == b); }

    friend KB_INLINE complex operator+(complex a, complex b)
    {
        return {a.real_ + b.real_, a.imag_ + b.imag_};
    }
    friend KB_INLINE complex operator-(complex a, complex b)
    {
        return {a.real_ - b.real_, a.imag_ - b.imag_};
    }
    friend KB_INLINE complex operator*(complex a, complex b)
    {
        /* Unary plus widens a Half to float. */
        return {T(+a.real_ * b.real_ - +a.imag_ * b.imag_),
                T(+a.real_ * b.imag_ + +a.imag_ * b.real_)};
    }
    /* Smith's method, which squares nothing and so does not overflow early. */
    friend KB_INLINE complex operator/(complex a, complex b)
    {
        if ((b.real_ < 0 ? -b.real_ : b.real_) < (b.imag_ < 0 ? -b.imag_ : b.imag_)) {
            a = complex(a.imag_, -a.real_);
            b = complex(b.imag_, -b.real_);
        }
        if (!b) return a / T(0);
        T ratio = b.imag_ / b.real_, scale = 1 / (b.real_ + b.imag_ * ratio);
        return {(a.real_ + a.imag_ * ratio) * scale, (a.imag_ - a.real_ * ratio) * scale};
    }

    friend KB_INLINE complex operator+(complex a, T b) { return {a.real_ + b, a.imag_}; }
    friend KB_INLINE complex operator-(complex a, T b) { return {a.real_ - b, a.imag_}; }
    friend KB_INLINE complex operator*(complex a, T b) { return {a.real_ * b, a.imag_ * b}; }
    friend KB_INLINE complex operator/(complex a, T b) { return {a.real_ / b, a.imag_ / b}; }
    friend KB_INLINE complex operator*(T a, complex b) { return b * a; }

#define KB_ASSIGNMENT(op)                                                           \
    KB_INLINE complex &operator op## = (T other) { return *this = *this op other; } \
    template <class U> KB_INLINE complex &operator op## = (const complex<U> &other) \
    {                                                                               \
        return *this = *this op complex(other);                                     \
    }
    KB_ASSIGNMENT(+)
    KB_ASSIGNMENT(-)
    KB_ASSIGNMENT(*)
    KB_ASSIGNMENT(/)
#undef KB_ASSIGNMENT
};

#undef KB_INLINE

template <class T> struct is_complex {
    static constexpr bool value = false;
};
template <class T> struct is_complex<complex<T>> {
    static constexpr bool value = true;
};
template <class T> struct scalar_value_type : __kb::Same<T> {};
template <class T> struct scalar_value_type<complex<T>> : __kb::Same<T> {};

template <class T> C10_HOST_DEVICE complex<T> polar(const T &size, const T &angle = T())
{
    return {size * __kb::real_cos(angle), size * __kb::real_sin(angle)};
}

} // namespace c10

namespace __kb::complex_math
{

#define KB_OF(Result, name) template <class T> C10_HOST_DEVICE Result name(const c10::complex<T> &z)
KB_OF(T, real) { return z.real_; }
KB_OF(T, imag) { return z.imag_; }
KB_OF(T, abs) { return real_hypot(z.real_, z.imag_); }
KB_OF(T, arg) { return real_atan2(z.imag_, z.real_); }
KB_OF(T, norm) { return z.real_ * z.real_ + z.imag_ * z.imag_; }
KB_OF(c10::complex<T>, conj) { return {z.real_, -z.imag_}; }
KB_OF(c10::complex<T>, log) { return {real_log(abs(z)), arg(z)}; }
KB_OF(c10::complex<T>, exp)
{
    T size = real_exp(z.real_);
    return z.imag_ == 0 ? c10::complex<T>(size, z.imag_) : c10::polar(size, z.imag_);
}
KB_OF(c10::complex<T>, sin)
{
    return {real_sin(z.real_) * real_cosh(z.imag_), real_cos(z.real_) * real_sinh(z.imag_)};
}
KB_OF(c10::complex<T>, cos)
{
    return {real_cos(z.real_) * real_cosh(z.imag_), -real_sin(z.real_) * real_sinh(z.imag_)};
}
KB_OF(c10::complex<T>, sqrt)
{
    if (!z) return {0, z.imag_};
    T large = real_sqrt(abs(z) / 2 + real_copysign(z.real_, T(1)) / 2);
    T small = real_copysign(z.imag_, T(1)) / (2 * large);
    return {z.real_ < 0 ? small : large, real_copysign(z.real_ < 0 ? large : small, z.imag_)};
}
#undef KB_OF

} // namespace __kb::complex_math

/* As in PyTorch, the functions are in std, and those that <math.h> has are also global. */
#define KB_IN_STD(name)             \
    namespace std                   \
    {                               \
    using __kb::complex_math::name; \
    }
#define KB_EVERYWHERE(name) KB_IN_STD(name) using __kb::complex_math::name;
KB_IN_STD(real)
KB_IN_STD(imag)
KB_IN_STD(abs)
KB_IN_STD(arg)
KB_IN_STD(norm)
KB_IN_STD(conj)
KB_EVERYWHERE(exp)
KB_EVERYWHERE(log)
KB_EVERYWHERE(sqrt)
KB_EVERYWHERE(sin)
KB_EVERYWHERE(cos)
#undef KB_IN_STD
#undef KB_EVERYWHERE
