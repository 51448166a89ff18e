/* The AT_DISPATCH macros, which call a lambda with scalar_t set to a dtype's C++ type. */
#pragma once

#include "kb_dtypes.h"

namespace detail
{
constexpr at::ScalarType scalar_type(at::ScalarType dtype) { return dtype; }
constexpr at::ScalarType scalar_type(caffe2::TypeMeta dtype) { return dtype.toScalarType(); }
/* For the result of Tensor::type(), which older sources pass. */
template <class Type> auto scalar_type(const Type &type) -> decltype(type.scalarType())
{
    return type.scalarType();
}
} // namespace detail

#define AT_DISPATCH_SWITCH(TYPE, NAME, ...)                                                     \
    [&] {                                                                                       \
        const ::at::ScalarType _st = ::detail::scalar_type(TYPE);                               \
        switch (_st) {                                                                          \
            __VA_ARGS__                                                                         \
        default:                                                                                \
            KB_FAIL(NotImplementedError, "", "\"", NAME, "\" not implemented for '", _st, "'"); \
        }                                                                                       \
    }()

#define AT_PRIVATE_CASE_TYPE_USING_HINT(dtype, HINT, ...)                       \
    case dtype: {                                                               \
        using HINT [[maybe_unused]] = ::c10::impl::ScalarTypeToCPPTypeT<dtype>; \
        return __VA_ARGS__();                                                   \
    }
#define AT_DISPATCH_CASE(dtype, ...) AT_PRIVATE_CASE_TYPE_USING_HINT(dtype, scalar_t, __VA_ARGS__)

#define AT_DISPATCH_INDEX_TYPES(TYPE, NAME, ...)                                         \
    AT_DISPATCH_SWITCH(TYPE, NAME,                                                       \
                       AT_PRIVATE_CASE_TYPE_USING_HINT(::at::kInt, index_t, __VA_ARGS__) \
                           AT_PRIVATE_CASE_TYPE_USING_HINT(::at::kLong, index_t, __VA_ARGS__))

/* KB_CASES((lambda), dtype...) is a case for each of up to 20 dtypes. */
// clang-format off
#define AT_WRAP(...) __VA_ARGS__
#define AT_EXPAND(...) __VA_ARGS__
#define KB_CASES(body, ...) KB_CASES_FOR(__VA_ARGS__, 20, 19, 18, 17, 16, 15, 14, 13, 12, 11, 10, \
                                         9, 8, 7, 6, 5, 4, 3, 2, 1, 0)(body, __VA_ARGS__)
#define KB_CASES_FOR(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, count, ...) \
    KB_CASES_##count
#define KB_CASES_1(body, dtype) AT_DISPATCH_CASE(dtype, AT_WRAP body)
#define KB_CASES_2(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_1(body, __VA_ARGS__)
#define KB_CASES_3(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_2(body, __VA_ARGS__)
#define KB_CASES_4(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_3(body, __VA_ARGS__)
#define KB_CASES_5(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_4(body, __VA_ARGS__)
#define KB_CASES_6(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_5(body, __VA_ARGS__)
#define KB_CASES_7(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_6(body, __VA_ARGS__)
#define KB_CASES_8(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_7(body, __VA_ARGS__)
#define KB_CASES_9(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_8(body, __VA_ARGS__)
#define KB_CASES_10(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_9(body, __VA_ARGS__)
#define KB_CASES_11(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_10(body, __VA_ARGS__)
#define KB_CASES_12(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_11(body, __VA_ARGS__)
#define KB_CASES_13(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_12(body, __VA_ARGS__)
#define KB_CASES_14(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_13(body, __VA_ARGS__)
#define KB_CASES_15(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_14(body, __VA_ARGS__)
#define KB_CASES_16(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_15(body, __VA_ARGS__)
#define KB_CASES_17(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_16(body, __VA_ARGS__)
#define KB_CASES_18(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_17(body, __VA_ARGS__)
#define KB_CASES_19(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_18(body, __VA_ARGS__)
#define KB_CASES_20(body, dtype, ...) KB_CASES_1(body, dtype) KB_CASES_19(body, __VA_ARGS__)

#define KB_DISPATCH(TYPE, NAME, body, ...) \
    AT_DISPATCH_SWITCH(TYPE, NAME, KB_CASES(body, __VA_ARGS__))
#define AT_DISPATCH_V2(TYPE, NAME, BODY, ...) KB_DISPATCH(TYPE, NAME, (BODY), __VA_ARGS__)

#define AT_INTEGRAL_TYPES ::at::kByte, ::at::kChar, ::at::kInt, ::at::kLong, ::at::kShort
#define AT_BAREBONES_UNSIGNED_TYPES ::at::kUInt16, ::at::kUInt32, ::at::kUInt64
#define AT_INTEGRAL_TYPES_V2 AT_INTEGRAL_TYPES, AT_BAREBONES_UNSIGNED_TYPES
#define AT_FLOATING_TYPES ::at::kDouble, ::at::kFloat
#define AT_FLOAT8_TYPES ::at::kFloat8_e5m2, ::at::kFloat8_e4m3fn
#define AT_COMPLEX_TYPES ::at::kComplexDouble, ::at::kComplexFloat
#define AT_ALL_TYPES AT_INTEGRAL_TYPES, AT_FLOATING_TYPES
#define AT_ALL_TYPES_AND_COMPLEX AT_ALL_TYPES, AT_COMPLEX_TYPES
#define KB_FLOATING_AND_COMPLEX AT_FLOATING_TYPES, AT_COMPLEX_TYPES

/* Each family of dtypes has a whole switch and a list of cases, also with further dtypes. */
#define AT_DISPATCH_FLOATING_TYPES(TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_FLOATING_TYPES)
#define AT_DISPATCH_CASE_FLOATING_TYPES(...) KB_CASES((__VA_ARGS__), AT_FLOATING_TYPES)
#define AT_DISPATCH_FLOATING_TYPES_AND(a, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_FLOATING_TYPES, a)
#define AT_DISPATCH_CASE_FLOATING_TYPES_AND(a, ...) KB_CASES((__VA_ARGS__), AT_FLOATING_TYPES, a)
#define AT_DISPATCH_FLOATING_TYPES_AND2(a, b, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_FLOATING_TYPES, a, b)
#define AT_DISPATCH_CASE_FLOATING_TYPES_AND2(a, b, ...) \
    KB_CASES((__VA_ARGS__), AT_FLOATING_TYPES, a, b)
#define AT_DISPATCH_FLOATING_TYPES_AND3(a, b, c, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_FLOATING_TYPES, a, b, c)
#define AT_DISPATCH_CASE_FLOATING_TYPES_AND3(a, b, c, ...) \
    KB_CASES((__VA_ARGS__), AT_FLOATING_TYPES, a, b, c)
#define AT_DISPATCH_FLOATING_TYPES_AND4(a, b, c, d, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_FLOATING_TYPES, a, b, c, d)
#define AT_DISPATCH_CASE_FLOATING_TYPES_AND4(a, b, c, d, ...) \
    KB_CASES((__VA_ARGS__), AT_FLOATING_TYPES, a, b, c, d)
#define AT_DISPATCH_FLOATING_TYPES_AND5(a, b, c, d, e, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_FLOATING_TYPES, a, b, c, d, e)
#define AT_DISPATCH_CASE_FLOATING_TYPES_AND5(a, b, c, d, e, ...) \
    KB_CASES((__VA_ARGS__), AT_FLOATING_TYPES, a, b, c, d, e)

#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_FLOATING_TYPES, ::at::kHalf)
#define AT_DISPATCH_CASE_FLOATING_TYPES_AND_HALF(...) \
    KB_CASES((__VA_ARGS__), AT_FLOATING_TYPES, ::at::kHalf)

#define AT_DISPATCH_REDUCED_FLOATING_TYPES(TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), ::at::kHalf, ::at::kBFloat16)
#define AT_DISPATCH_CASE_REDUCED_FLOATING_TYPES(...) \
    KB_CASES((__VA_ARGS__), ::at::kHalf, ::at::kBFloat16)

#define AT_DISPATCH_COMPLEX_TYPES(TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_COMPLEX_TYPES)
#define AT_DISPATCH_CASE_COMPLEX_TYPES(...) KB_CASES((__VA_ARGS__), AT_COMPLEX_TYPES)
#define AT_DISPATCH_COMPLEX_TYPES_AND(a, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_COMPLEX_TYPES, a)
#define AT_DISPATCH_CASE_COMPLEX_TYPES_AND(a, ...) KB_CASES((__VA_ARGS__), AT_COMPLEX_TYPES, a)
#define AT_DISPATCH_COMPLEX_TYPES_AND2(a, b, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_COMPLEX_TYPES, a, b)
#define AT_DISPATCH_CASE_COMPLEX_TYPES_AND2(a, b, ...) \
    KB_CASES((__VA_ARGS__), AT_COMPLEX_TYPES, a, b)

#define AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES(TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), KB_FLOATING_AND_COMPLEX)
#define AT_DISPATCH_CASE_FLOATING_AND_COMPLEX_TYPES(...) \
    KB_CASES((__VA_ARGS__), KB_FLOATING_AND_COMPLEX)
#define AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES_AND1(a, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), KB_FLOATING_AND_COMPLEX, a)
#define AT_DISPATCH_CASE_FLOATING_AND_COMPLEX_TYPES_AND1(a, ...) \
    KB_CASES((__VA_ARGS__), KB_FLOATING_AND_COMPLEX, a)
#define AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES_AND2(a, b, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), KB_FLOATING_AND_COMPLEX, a, b)
#define AT_DISPATCH_CASE_FLOATING_AND_COMPLEX_TYPES_AND2(a, b, ...) \
    KB_CASES((__VA_ARGS__), KB_FLOATING_AND_COMPLEX, a, b)
#define AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES_AND3(a, b, c, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), KB_FLOATING_AND_COMPLEX, a, b, c)
#define AT_DISPATCH_CASE_FLOATING_AND_COMPLEX_TYPES_AND3(a, b, c, ...) \
    KB_CASES((__VA_ARGS__), KB_FLOATING_AND_COMPLEX, a, b, c)
#define AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES_AND4(a, b, c, d, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), KB_FLOATING_AND_COMPLEX, a, b, c, d)
#define AT_DISPATCH_CASE_FLOATING_AND_COMPLEX_TYPES_AND4(a, b, c, d, ...) \
    KB_CASES((__VA_ARGS__), KB_FLOATING_AND_COMPLEX, a, b, c, d)
#define AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES_AND5(a, b, c, d, e, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), KB_FLOATING_AND_COMPLEX, a, b, c, d, e)
#define AT_DISPATCH_CASE_FLOATING_AND_COMPLEX_TYPES_AND5(a, b, c, d, e, ...) \
    KB_CASES((__VA_ARGS__), KB_FLOATING_AND_COMPLEX, a, b, c, d, e)
#define AT_DISPATCH_FLOATING_AND_COMPLEX_TYPES_AND6(a, b, c, d, e, f, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), KB_FLOATING_AND_COMPLEX, a, b, c, d, e, f)
#define AT_DISPATCH_CASE_FLOATING_AND_COMPLEX_TYPES_AND6(a, b, c, d, e, f, ...) \
    KB_CASES((__VA_ARGS__), KB_FLOATING_AND_COMPLEX, a, b, c, d, e, f)

#define AT_DISPATCH_INTEGRAL_TYPES(TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_INTEGRAL_TYPES)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES(...) KB_CASES((__VA_ARGS__), AT_INTEGRAL_TYPES)
#define AT_DISPATCH_INTEGRAL_TYPES_AND(a, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_INTEGRAL_TYPES, a)
#define AT_DISPATCH_CASE_INTEGRAL_TYPES_AND(a, ...) KB_CASES((__VA_ARGS__), AT_INTEGRAL_TYPES, a)

#define AT_DISPATCH_ALL_TYPES(TYPE, NAME, ...) KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_ALL_TYPES)
#define AT_DISPATCH_CASE_ALL_TYPES(...) KB_CASES((__VA_ARGS__), AT_ALL_TYPES)
#define AT_DISPATCH_ALL_TYPES_AND(a, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_ALL_TYPES, a)
#define AT_DISPATCH_CASE_ALL_TYPES_AND(a, ...) KB_CASES((__VA_ARGS__), AT_ALL_TYPES, a)
#define AT_DISPATCH_ALL_TYPES_AND2(a, b, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_ALL_TYPES, a, b)
#define AT_DISPATCH_CASE_ALL_TYPES_AND2(a, b, ...) KB_CASES((__VA_ARGS__), AT_ALL_TYPES, a, b)
#define AT_DISPATCH_ALL_TYPES_AND3(a, b, c, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_ALL_TYPES, a, b, c)
#define AT_DISPATCH_CASE_ALL_TYPES_AND3(a, b, c, ...) KB_CASES((__VA_ARGS__), AT_ALL_TYPES, a, b, c)

#define AT_DISPATCH_ALL_TYPES_AND_COMPLEX(TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX)
#define AT_DISPATCH_CASE_ALL_TYPES_AND_COMPLEX(...) \
    KB_CASES((__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX)
#define AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND(a, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX, a)
#define AT_DISPATCH_CASE_ALL_TYPES_AND_COMPLEX_AND(a, ...) \
    KB_CASES((__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX, a)
#define AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND2(a, b, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX, a, b)
#define AT_DISPATCH_CASE_ALL_TYPES_AND_COMPLEX_AND2(a, b, ...) \
    KB_CASES((__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX, a, b)
#define AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND3(a, b, c, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX, a, b, c)
#define AT_DISPATCH_CASE_ALL_TYPES_AND_COMPLEX_AND3(a, b, c, ...) \
    KB_CASES((__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX, a, b, c)
#define AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND4(a, b, c, d, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX, a, b, c, d)
#define AT_DISPATCH_CASE_ALL_TYPES_AND_COMPLEX_AND4(a, b, c, d, ...) \
    KB_CASES((__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX, a, b, c, d)
#define AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND5(a, b, c, d, e, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX, a, b, c, d, e)
#define AT_DISPATCH_CASE_ALL_TYPES_AND_COMPLEX_AND5(a, b, c, d, e, ...) \
    KB_CASES((__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX, a, b, c, d, e)
#define AT_DISPATCH_ALL_TYPES_AND_COMPLEX_AND6(a, b, c, d, e, f, TYPE, NAME, ...) \
    KB_DISPATCH(TYPE, NAME, (__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX, a, b, c, d, e, f)
#define AT_DISPATCH_CASE_ALL_TYPES_AND_COMPLEX_AND6(a, b, c, d, e, f, ...) \
    KB_CASES((__VA_ARGS__), AT_ALL_TYPES_AND_COMPLEX, a, b, c, d, e, f)
// clang-format on
