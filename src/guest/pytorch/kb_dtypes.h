/* PyTorch's dtypes, and the C++ types that go with them. */
#pragma once

#include <type_traits>

#include "../tensors.h"
#include "kb_errors.h"
#include "kb_numbers.h"

/* Each dtype's C++ type and name, then what TypeMeta calls it. */
#define KB_SCALAR_TYPES(X)                                             \
    X(uint8_t, Byte, "unsigned char")                                  \
    X(int8_t, Char, "signed char")                                     \
    X(int16_t, Short, "short int")                                     \
    X(int, Int, "int")                                                 \
    X(int64_t, Long, "long int")                                       \
    X(c10::Half, Half, "c10::Half")                                    \
    X(float, Float, "float")                                           \
    X(double, Double, "double")                                        \
    X(c10::complex<c10::Half>, ComplexHalf, "c10::complex<c10::Half>") \
    X(c10::complex<float>, ComplexFloat, "c10::complex<float>")        \
    X(c10::complex<double>, ComplexDouble, "c10::complex<double>")     \
    X(bool, Bool, "bool")                                              \
    X(c10::BFloat16, BFloat16, "c10::BFloat16")                        \
    X(c10::Float8_e5m2, Float8_e5m2, "c10::Float8_e5m2")               \
    X(c10::Float8_e4m3fn, Float8_e4m3fn, "c10::Float8_e4m3fn")         \
    X(uint16_t, UInt16, "short unsigned int")                          \
    X(uint32_t, UInt32, "unsigned int")                                \
    X(uint64_t, UInt64, "long unsigned int")

namespace c10
{

enum class ScalarType : int8_t {
#define X(Type, name, spelling) name = KB_GUEST_##name,
    KB_SCALAR_TYPES(X)
#undef X
        Undefined = 44,
    NumOptions
};

template <class T> struct CppTypeToScalarType;
namespace impl
{
template <ScalarType> struct ScalarTypeToCPPType;
template <ScalarType dtype> using ScalarTypeToCPPTypeT = typename ScalarTypeToCPPType<dtype>::type;
} // namespace impl

#define X(Type, name, spelling)                                                                    \
    constexpr ScalarType k##name = ScalarType::name;                                               \
    template <> struct CppTypeToScalarType<Type> : std::integral_constant<ScalarType, k##name> {}; \
    template <> struct impl::ScalarTypeToCPPType<k##name> {                                        \
        using type = Type;                                                                         \
        static type t; /* Only for decltype. */                                                    \
    };
KB_SCALAR_TYPES(X)
#undef X

inline const char *toString(ScalarType dtype)
{
#define X(Type, name, spelling) \
    if (dtype == k##name) return #name;
    KB_SCALAR_TYPES(X)
#undef X
    return "Undefined";
}

template <class Stream> Stream &operator<<(Stream &out, ScalarType dtype)
{
    out << toString(dtype);
    return out;
}

constexpr size_t elementSize(ScalarType dtype)
{
#define X(Type, name, spelling) \
    if (dtype == k##name) return sizeof(Type);
    KB_SCALAR_TYPES(X)
#undef X
    return 0;
}

constexpr bool isFloat8Type(ScalarType t) { return t == kFloat8_e5m2 || t == kFloat8_e4m3fn; }
constexpr bool isReducedFloatingType(ScalarType t)
{
    return t == kHalf || t == kBFloat16 || isFloat8Type(t);
}
constexpr bool isFloatingType(ScalarType t)
{
    return t == kFloat || t == kDouble || isReducedFloatingType(t);
}
constexpr bool isComplexType(ScalarType t) { return t >= kComplexHalf && t <= kComplexDouble; }
constexpr bool isQIntType(ScalarType) { return false; }
constexpr bool isIntegralType(ScalarType t, bool includes_bool = false)
{
    return t <= kLong || (t >= kUInt16 && t <= kUInt64) || (includes_bool && t == kBool);
}
constexpr bool isSignedType(ScalarType t) { return t != kByte && t != kBool && t < kUInt16; }

constexpr ScalarType toRealValueType(ScalarType t)
{
    return t == kComplexHalf     ? kHalf
           : t == kComplexFloat  ? kFloat
           : t == kComplexDouble ? kDouble
                                 : t;
}

inline ScalarType toComplexType(ScalarType t)
{
    ScalarType real = toRealValueType(t);
    TORCH_CHECK(isFloatingType(real) && !isFloat8Type(real), t, " has no complex form");
    return real == kHalf ? kComplexHalf : real == kDouble ? kComplexDouble : kComplexFloat;
}

} // namespace c10

namespace caffe2
{

/* What Tensor::dtype() returns. */
class TypeMeta
{
    c10::ScalarType dtype_ = c10::ScalarType::Undefined;

public:
    constexpr TypeMeta() = default;
    explicit constexpr TypeMeta(c10::ScalarType dtype) : dtype_(dtype) {}
    static constexpr TypeMeta fromScalarType(c10::ScalarType dtype) { return TypeMeta(dtype); }
    template <class T> static constexpr TypeMeta Make()
    {
        return TypeMeta(c10::CppTypeToScalarType<T>::value);
    }
    template <class T> constexpr bool Match() const { return *this == Make<T>(); }
    constexpr c10::ScalarType toScalarType() const { return dtype_; }
    constexpr bool isScalarType(c10::ScalarType dtype) const { return dtype_ == dtype; }
    constexpr size_t itemsize() const { return elementSize(dtype_); }

    std::string_view name() const
    {
#define X(Type, name, spelling) \
    if (dtype_ == c10::k##name) return spelling;
        KB_SCALAR_TYPES(X)
#undef X
        return "nullptr (uninitialized)";
    }

#define KB_COMPARISON(op)                                                                      \
    friend constexpr bool operator op(TypeMeta a, TypeMeta b) { return a.dtype_ op b.dtype_; } \
    friend constexpr bool operator op(TypeMeta a, c10::ScalarType b) { return a.dtype_ op b; } \
    friend constexpr bool operator op(c10::ScalarType a, TypeMeta b) { return a op b.dtype_; }
    KB_COMPARISON(==)
    KB_COMPARISON(!=)
#undef KB_COMPARISON
};

template <class Stream> Stream &operator<<(Stream &out, TypeMeta dtype)
{
    out << dtype.name();
    return out;
}

} // namespace caffe2

namespace c10
{
constexpr ScalarType typeMetaToScalarType(caffe2::TypeMeta dtype) { return dtype.toScalarType(); }
constexpr caffe2::TypeMeta scalarTypeToTypeMeta(ScalarType t) { return caffe2::TypeMeta(t); }
} // namespace c10

namespace at
{

/* The type that arithmetic on T is done in. */
template <class T> struct OpMathType {
    using type = std::conditional_t<__kb::operand<T> == __kb::Operand::narrow, float, T>;
};
template <class T> struct OpMathType<complex<T>> {
    using type = complex<typename OpMathType<T>::type>;
};
template <class T> using opmath_type = typename OpMathType<T>::type;

/* The type that a sum of Ts is kept in. */
template <class T, bool is_cuda> struct AccumulateType {
    using type = std::conditional_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, int64_t,
                                    opmath_type<T>>;
};
template <> struct AccumulateType<float, false> : __kb::Same<double> {};
template <> struct AccumulateType<__half, true> : __kb::Same<float> {};
template <class T, bool is_cuda> struct AccumulateType<complex<T>, is_cuda> {
    using type = complex<typename AccumulateType<T, is_cuda>::type>;
};
template <class T, bool is_cuda> using acc_type = typename AccumulateType<T, is_cuda>::type;

constexpr ScalarType toOpMathType(ScalarType t)
{
    return isReducedFloatingType(t) ? kFloat : t == kComplexHalf ? kComplexFloat : t;
}

constexpr ScalarType toAccumulateType(ScalarType t, bool is_cuda)
{
    if (isIntegralType(t)) return kLong;
    if (!is_cuda && t == kFloat) return kDouble;
    return !is_cuda && t == kComplexFloat ? kComplexDouble : toOpMathType(t);
}

} // namespace at

namespace torch
{
using Dtype = ScalarType;
constexpr Dtype kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong;
constexpr Dtype kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble;
constexpr Dtype kU8 = kByte, kU16 = kUInt16, kU32 = kUInt32, kU64 = kUInt64;
constexpr Dtype kI8 = kChar, kI16 = kShort, kI32 = kInt, kI64 = kLong;
constexpr Dtype kF16 = kHalf, kF32 = kFloat, kF64 = kDouble;
} // namespace torch
