/* The part of the standard library that device code commonly uses. A source that needs more fails
 * to compile with NVRTC, and is then compiled with nvcc. */
#include <cstdint>

namespace std
{
using ::ptrdiff_t, ::intmax_t, ::uintmax_t;
using nullptr_t = decltype(nullptr);

template <class T, T V> struct integral_constant {
    static constexpr T value = V;
    using value_type = T;
    using type = integral_constant;
    __device__ constexpr operator T() const noexcept { return V; }
    __device__ constexpr T operator()() const noexcept { return V; }
};
template <bool V> using bool_constant = integral_constant<bool, V>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <class T> struct __kb_is {
    using type = T;
};
template <class...> using void_t = void;
template <class T> __device__ T &&declval() noexcept;

template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> : __kb_is<T> {};
template <bool B, class T = void> using enable_if_t = typename enable_if<B, T>::type;

template <bool, class T, class F> struct conditional : __kb_is<T> {};
template <class T, class F> struct conditional<false, T, F> : __kb_is<F> {};
template <bool B, class T, class F> using conditional_t = typename conditional<B, T, F>::type;

template <class, class> struct is_same : false_type {};
template <class T> struct is_same<T, T> : true_type {};
template <class T, class U> constexpr bool is_same_v = is_same<T, U>::value;

#define KB_REMOVE(name, from)                             \
    template <class T> struct name : __kb_is<T> {};       \
    template <class T> struct name<from> : __kb_is<T> {}; \
    template <class T> using name##_t = typename name<T>::type;
KB_REMOVE(remove_const, const T)
KB_REMOVE(remove_volatile, volatile T)
KB_REMOVE(remove_reference, T &)
KB_REMOVE(remove_pointer, T *)
#undef KB_REMOVE
template <class T> struct remove_reference<T &&> : __kb_is<T> {};
template <class T> struct remove_pointer<T *const> : __kb_is<T> {};
template <class T> struct remove_pointer<T *volatile> : __kb_is<T> {};
template <class T> struct remove_pointer<T *const volatile> : __kb_is<T> {};
template <class T> struct remove_cv : remove_const<remove_volatile_t<T>> {};
template <class T> using remove_cv_t = typename remove_cv<T>::type;

template <class T> struct __kb_decay : remove_cv<T> {};
template <class T> struct __kb_decay<T[]> : __kb_is<T *> {};
template <class T, size_t N> struct __kb_decay<T[N]> : __kb_is<T *> {};
template <class R, class... A> struct __kb_decay<R(A...)> : __kb_is<R (*)(A...)> {};
template <class T> struct decay : __kb_decay<remove_reference_t<T>> {};
template <class T> using decay_t = typename decay<T>::type;

template <size_t SIZE, size_t ALIGNMENT = 16> struct aligned_storage {
    union type {
        unsigned char __data[SIZE];
        struct alignas(ALIGNMENT) {
        } __align;
    };
};
template <size_t SIZE, size_t ALIGNMENT = 16>
using aligned_storage_t = typename aligned_storage<SIZE, ALIGNMENT>::type;

template <class, class...> struct __kb_among : false_type {};
template <class T, class U, class... Rest>
struct __kb_among<T, U, Rest...>
    : bool_constant<is_same_v<remove_cv_t<T>, U> || __kb_among<T, Rest...>::value> {};

#define KB_TRAIT(name, ...)                                           \
    template <class T> struct name : bool_constant<(__VA_ARGS__)> {}; \
    template <class T> constexpr bool name##_v = name<T>::value;
KB_TRAIT(is_void, __kb_among<T, void>::value)
KB_TRAIT(is_floating_point, __kb_among<T, float, double, long double>::value)
KB_TRAIT(is_integral, __kb_among<T, bool, char, signed char, unsigned char, short, unsigned short,
                                 int, unsigned, long, unsigned long, long long, unsigned long long,
                                 wchar_t, char16_t, char32_t>::value)
KB_TRAIT(is_arithmetic, is_integral_v<T> || is_floating_point_v<T>)
KB_TRAIT(is_signed, conditional_t<is_arithmetic_v<T>, T, bool>(-1) < 0)
KB_TRAIT(is_unsigned, is_arithmetic_v<T> && !is_signed_v<T>)
KB_TRAIT(is_const, !is_same_v<T, remove_const_t<T>>)
KB_TRAIT(is_pointer, !is_same_v<T, remove_pointer_t<T>>)
KB_TRAIT(is_enum, __is_enum(T))
KB_TRAIT(is_class, __is_class(T))
KB_TRAIT(is_trivially_copyable, __is_trivially_copyable(T))
#undef KB_TRAIT
template <class T, class U> struct is_convertible : bool_constant<__is_convertible_to(T, U)> {};
template <class T, class U> constexpr bool is_convertible_v = __is_convertible_to(T, U);
template <class T, class U> struct is_base_of : bool_constant<__is_base_of(T, U)> {};
template <class T, class U> constexpr bool is_base_of_v = __is_base_of(T, U);

template <class T> __device__ constexpr const T &min(const T &a, const T &b)
{
    return b < a ? b : a;
}
template <class T> __device__ constexpr const T &max(const T &a, const T &b)
{
    return a < b ? b : a;
}
template <class T> __device__ constexpr const T &clamp(const T &x, const T &low, const T &high)
{
    return std::min(std::max(x, low), high);
}

template <class T> struct __kb_integer_limits {
    static constexpr bool is_specialized = true, is_integer = true, is_signed = is_signed_v<T>,
                          has_infinity = false, has_quiet_NaN = false;
    static constexpr int digits = is_same_v<T, bool> ? 1 : 8 * sizeof(T) - is_signed;
    __device__ static constexpr T max() noexcept { return T(~0ULL >> (64 - digits)); }
    __device__ static constexpr T min() noexcept { return is_signed ? T(-max() - 1) : T(); }
    __device__ static constexpr T lowest() noexcept { return min(); }
    __device__ static constexpr T epsilon() noexcept { return T(); }
    __device__ static constexpr T infinity() noexcept { return T(); }
    __device__ static constexpr T quiet_NaN() noexcept { return T(); }
};

template <class T, bool IS_FLOAT = sizeof(T) == 4> struct __kb_real_limits {
    static constexpr bool is_specialized = true, is_integer = false, is_signed = true,
                          has_infinity = true, has_quiet_NaN = true;
    static constexpr int digits = IS_FLOAT ? FLT_MANT_DIG : DBL_MANT_DIG;
    __device__ static constexpr T max() noexcept { return T(IS_FLOAT ? FLT_MAX : DBL_MAX); }
    __device__ static constexpr T min() noexcept { return T(IS_FLOAT ? FLT_MIN : DBL_MIN); }
    __device__ static constexpr T lowest() noexcept { return -max(); }
    __device__ static constexpr T epsilon() noexcept
    {
        return T(IS_FLOAT ? FLT_EPSILON : DBL_EPSILON);
    }
    __device__ static constexpr T infinity() noexcept
    {
        return IS_FLOAT ? T(__builtin_inff()) : T(__builtin_inf());
    }
    __device__ static constexpr T quiet_NaN() noexcept
    {
        return IS_FLOAT ? T(__builtin_nanf("")) : T(__builtin_nan(""));
    }
};

/* For any other type it is empty, so that a use does not compile. */
template <class T>
struct numeric_limits : conditional_t<is_integral_v<T>, __kb_integer_limits<remove_cv_t<T>>,
                                      conditional_t<__kb_among<T, float, double>::value,
                                                    __kb_real_limits<remove_cv_t<T>>, __kb_is<T>>> {
};
} // namespace std

/* As in <cmath>, a function of one number converts an integer to double. */
#define KB_OF_INTEGER(name)                                              \
    template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0> \
    __device__ inline auto name(T __x) -> decltype(name(0.0))            \
    {                                                                    \
        return name((double)__x);                                        \
    }                                                                    \
    namespace std                                                        \
    {                                                                    \
    using ::name;                                                        \
    }
// clang-format off
KB_OF_INTEGER(acos) KB_OF_INTEGER(acosh) KB_OF_INTEGER(asin) KB_OF_INTEGER(asinh)
KB_OF_INTEGER(atan) KB_OF_INTEGER(atanh) KB_OF_INTEGER(cbrt) KB_OF_INTEGER(ceil)
KB_OF_INTEGER(cos) KB_OF_INTEGER(cosh) KB_OF_INTEGER(erf) KB_OF_INTEGER(erfc)
KB_OF_INTEGER(exp) KB_OF_INTEGER(exp2) KB_OF_INTEGER(expm1) KB_OF_INTEGER(fabs)
KB_OF_INTEGER(floor) KB_OF_INTEGER(lgamma) KB_OF_INTEGER(llrint) KB_OF_INTEGER(llround)
KB_OF_INTEGER(log) KB_OF_INTEGER(log10) KB_OF_INTEGER(log1p) KB_OF_INTEGER(log2)
KB_OF_INTEGER(lrint) KB_OF_INTEGER(lround) KB_OF_INTEGER(nearbyint) KB_OF_INTEGER(rint)
KB_OF_INTEGER(round) KB_OF_INTEGER(sin) KB_OF_INTEGER(sinh) KB_OF_INTEGER(sqrt)
KB_OF_INTEGER(tan) KB_OF_INTEGER(tanh) KB_OF_INTEGER(tgamma) KB_OF_INTEGER(trunc)
#undef KB_OF_INTEGER

namespace std
{
    // clang-format on
    using ::__kb_isfinite, ::__kb_isinf, ::__kb_isnan, ::__kb_pow,
        ::__kb_signbit; /* kb_overloads.h */
    using ::abs, ::atan2, ::copysign, ::fdim, ::fma, ::fmax, ::fmin, ::fmod, ::frexp, ::hypot,
        ::ldexp;
    using ::ceilf, ::cosf, ::expf, ::fabsf, ::floorf, ::fmaxf, ::fminf, ::logf, ::powf, ::sinf,
        ::sqrtf;
    using ::free, ::malloc, ::memcpy, ::memset, ::printf;
    using ::labs, ::llabs, ::modf, ::nextafter, ::remainder, ::remquo, ::scalbn, ::tanhf;
} // namespace std
