/* TensorFlow's number types and dtypes, and its macros for portability and for listing types. */
#pragma once

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <vector>

#include "../op_defs.h"
#include "../pytorch/kb_text.h"

/* These save much compile time. Code that leads to a KB_COLD function is optimised for size too, so
 * a kernel's successful path must call none. */
#define KB_APART __attribute__((noinline))
#define KB_COLD __attribute__((cold, noinline))

#define TF_MAJOR_VERSION 2
#define TF_MINOR_VERSION 16
#define TF_PATCH_VERSION 0
#define TF_VERSION_STRING "2.16.0"

#define EIGEN_DEVICE_FUNC C10_HOST_DEVICE
#define EIGEN_STRONG_INLINE inline
#define EIGEN_ALWAYS_INLINE inline
#define EIGEN_UNROLL_LOOP
#define EIGEN_PI 3.141592653589793238462643383279502884L
#define eigen_assert assert
#define TF_EXPORT
#define TF_MUST_USE_RESULT
#define TF_ATTRIBUTE_UNUSED __attribute__((unused))
#define TF_ATTRIBUTE_NOINLINE __attribute__((noinline))
#define TF_ATTRIBUTE_ALWAYS_INLINE __attribute__((always_inline))
#define TF_FALLTHROUGH_INTENDED [[fallthrough]]
#define TF_PREDICT_TRUE(condition) (condition)
#define TF_PREDICT_FALSE(condition) (condition)
#define TF_ARRAYSIZE(array) (sizeof(array) / sizeof(*(array)))
#define TF_DISALLOW_COPY_AND_ASSIGN(Class) \
    Class(const Class &) = delete;         \
    void operator=(const Class &) = delete

namespace std
{
template <class> class complex; /* kb_standard.h defines it if the source uses it. */
}

namespace Eigen
{
using half = c10::Half;
using bfloat16 = c10::BFloat16;
} // namespace Eigen

namespace absl
{

using string_view = std::string_view;

template <class T> class Span
{
    using Item = std::remove_const_t<T>;
    T *items_ = nullptr;
    size_t size_ = 0;

public:
    using value_type = Item;
    Span() = default;
    Span(T *items, size_t size) : items_(items), size_(size) {}
    template <size_t size> Span(T (&items)[size]) : Span(items, size) {}
    Span(std::initializer_list<Item> items) : Span(items.begin(), items.size()) {}
    template <class Items,
              class = std::enable_if_t<std::is_convertible_v<
                  decltype(std::declval<Items>().data() + std::declval<Items>().size()), T *>>>
    Span(Items &&items) : Span(items.data(), items.size())
    {
    }
    T *data() const { return items_; }
    T *begin() const { return items_; }
    T *end() const { return items_ + size_; }
    size_t size() const { return size_; }
    bool empty() const { return !size_; }
    T &operator[](size_t i) const { return items_[i]; }
    T &front() const { return items_[0]; }
    T &back() const { return items_[size_ - 1]; }
};

template <class T, size_t> using InlinedVector = std::vector<T>;

} // namespace absl

namespace tensorflow
{

using std::string;
using tstring = std::string;
using StringPiece = absl::string_view;
using int8 = int8_t;
using int16 = int16_t;
using int32 = int32_t;
using int64 = int64_t;
using uint8 = uint8_t;
using uint16 = uint16_t;
using uint32 = uint32_t;
using uint64 = uint64_t;
using bfloat16 = Eigen::bfloat16;
using complex64 = std::complex<float>;
using complex128 = std::complex<double>;
using float8_e5m2 = c10::Float8_e5m2;
using float8_e4m3fn = c10::Float8_e4m3fn;

#define KB_LIMITS(bits)                                                                       \
    constexpr int##bits kint##bits##min = INT##bits##_MIN, kint##bits##max = INT##bits##_MAX; \
    constexpr uint##bits kuint##bits##max = UINT##bits##_MAX;
KB_LIMITS(8)
KB_LIMITS(16)
KB_LIMITS(32)
KB_LIMITS(64)
#undef KB_LIMITS

namespace gtl
{
template <class T> using ArraySlice = absl::Span<const T>;
template <class T> using MutableArraySlice = absl::Span<T>;
using absl::InlinedVector;
} // namespace gtl

enum DataType : int {
    DT_INVALID,
#define X(name, number, ...) DT_##name = number,
    KB_TF_DTYPES(X)
#undef X
};

using DataTypeVector = std::vector<DataType>;
using DataTypeSlice = absl::Span<const DataType>;

template <class T> struct DataTypeToEnum;
template <DataType> struct EnumToDataType;

#define KB_TO_ENUM(T, dtype)                            \
    template <> struct DataTypeToEnum<T> {              \
        static constexpr DataType value = dtype;        \
        static constexpr DataType v() { return dtype; } \
    };
#define KB_BOTH_WAYS(T, dtype)                 \
    KB_TO_ENUM(T, dtype)                       \
    template <> struct EnumToDataType<dtype> { \
        using Type = T;                        \
    };
KB_BOTH_WAYS(float, DT_FLOAT)
KB_BOTH_WAYS(double, DT_DOUBLE)
KB_BOTH_WAYS(Eigen::half, DT_HALF)
KB_BOTH_WAYS(bfloat16, DT_BFLOAT16)
KB_BOTH_WAYS(float8_e5m2, DT_FLOAT8_E5M2)
KB_BOTH_WAYS(float8_e4m3fn, DT_FLOAT8_E4M3FN)
KB_BOTH_WAYS(complex64, DT_COMPLEX64)
KB_BOTH_WAYS(complex128, DT_COMPLEX128)
KB_BOTH_WAYS(bool, DT_BOOL)
KB_BOTH_WAYS(int8, DT_INT8)
KB_BOTH_WAYS(int16, DT_INT16)
KB_BOTH_WAYS(int32, DT_INT32)
KB_BOTH_WAYS(int64, DT_INT64)
KB_BOTH_WAYS(uint8, DT_UINT8)
KB_BOTH_WAYS(uint16, DT_UINT16)
KB_BOTH_WAYS(uint32, DT_UINT32)
KB_BOTH_WAYS(uint64, DT_UINT64)
KB_BOTH_WAYS(tstring, DT_STRING)
KB_TO_ENUM(long long, DT_INT64)
KB_TO_ENUM(unsigned long long, DT_UINT64)
#undef KB_BOTH_WAYS
#undef KB_TO_ENUM

} // namespace tensorflow

namespace __kb::tf
{

using namespace ::tensorflow;

struct Dtype {
    DataType type;
    const char *in_python, *in_spec;
    int guest;
};

/* Returns the first row that `matches`, or a row for DT_INVALID. */
template <class Matches> const Dtype &find_dtype(Matches matches)
{
#define X(name, number, in_python, in_spec, guest) {DT_##name, in_python, in_spec, guest},
    static const Dtype rows[] = {KB_TF_DTYPES(X){DT_INVALID, "invalid", "INVALID", -1}};
#undef X
    const Dtype *row = rows;
    while (row->type && !matches(*row)) row++;
    return *row;
}

KB_APART inline const Dtype &about(DataType type)
{
    return find_dtype([=](const Dtype &row) { return row.type == type; });
}

} // namespace __kb::tf

namespace tensorflow
{

inline string DataTypeString(DataType type) { return __kb::tf::about(type).in_spec; }

inline int DataTypeSize(DataType type)
{
    switch (__kb::tf::about(type).guest) {
#define X(name, number, code, bits) \
    case number: return bits / 8;
        KB_GUEST_DTYPES(X)
#undef X
    default: return 0;
    }
}

inline bool DataTypeIsComplex(DataType type)
{
    return type == DT_COMPLEX64 || type == DT_COMPLEX128;
}
inline bool DataTypeIsFloating(DataType type)
{
    return strstr(__kb::tf::about(type).in_python, "float");
}
inline bool DataTypeIsUnsigned(DataType type) { return *__kb::tf::about(type).in_python == 'u'; }
inline bool DataTypeIsInteger(DataType type)
{
    return DataTypeIsUnsigned(type) || !strncmp(__kb::tf::about(type).in_python, "int", 3);
}

template <class Index, class Limit> C10_HOST_DEVICE bool FastBoundsCheck(Index index, Limit limit)
{
    return uint64(index) < uint64(limit);
}

namespace internal
{
template <class T> C10_HOST_DEVICE T SubtleMustCopy(const T &value) { return value; }
} // namespace internal

} // namespace tensorflow

/* clang-format off */
#define TF_CALL_float(m) m(float)
#define TF_CALL_double(m) m(double)
#define TF_CALL_half(m) m(Eigen::half)
#define TF_CALL_bfloat16(m) m(::tensorflow::bfloat16)
#define TF_CALL_bool(m) m(bool)
#define TF_CALL_int8(m) m(::tensorflow::int8)
#define TF_CALL_int16(m) m(::tensorflow::int16)
#define TF_CALL_int32(m) m(::tensorflow::int32)
#define TF_CALL_int64(m) m(::int64_t)
#define TF_CALL_uint8(m) m(::tensorflow::uint8)
#define TF_CALL_uint16(m) m(::tensorflow::uint16)
#define TF_CALL_uint32(m) m(::tensorflow::uint32)
#define TF_CALL_uint64(m) m(::tensorflow::uint64)
#define TF_CALL_complex64(m) m(::tensorflow::complex64)
#define TF_CALL_complex128(m) m(::tensorflow::complex128)
/* No tensor can have these types here, so nothing is registered for them. */
#define TF_CALL_string(m)
#define TF_CALL_tstring(m)
#define TF_CALL_resource(m)
#define TF_CALL_variant(m)
#define TF_CALL_QUANTIZED_TYPES(m)

#define TF_CALL_INTEGRAL_TYPES_NO_INT32(m) TF_CALL_uint64(m) TF_CALL_int64(m) TF_CALL_uint32(m) \
    TF_CALL_uint16(m) TF_CALL_int16(m) TF_CALL_uint8(m) TF_CALL_int8(m)
#define TF_CALL_INTEGRAL_TYPES(m) TF_CALL_INTEGRAL_TYPES_NO_INT32(m) TF_CALL_int32(m)
#define TF_CALL_FLOAT_TYPES(m) TF_CALL_half(m) TF_CALL_bfloat16(m) TF_CALL_float(m) TF_CALL_double(m)
#define TF_CALL_COMPLEX_TYPES(m) TF_CALL_complex64(m) TF_CALL_complex128(m)
#define TF_CALL_REAL_NUMBER_TYPES(m) TF_CALL_INTEGRAL_TYPES(m) TF_CALL_FLOAT_TYPES(m)
#define TF_CALL_REAL_NUMBER_TYPES_NO_INT32(m) TF_CALL_FLOAT_TYPES(m) TF_CALL_INTEGRAL_TYPES_NO_INT32(m)
#define TF_CALL_REAL_NUMBER_TYPES_NO_BFLOAT16(m) TF_CALL_INTEGRAL_TYPES(m) TF_CALL_half(m) \
    TF_CALL_float(m) TF_CALL_double(m)
#define TF_CALL_NUMBER_TYPES(m) TF_CALL_REAL_NUMBER_TYPES(m) TF_CALL_COMPLEX_TYPES(m)
#define TF_CALL_NUMBER_TYPES_NO_INT32(m) TF_CALL_REAL_NUMBER_TYPES_NO_INT32(m) TF_CALL_COMPLEX_TYPES(m)
#define TF_CALL_POD_TYPES(m) TF_CALL_NUMBER_TYPES(m) TF_CALL_bool(m)
#define TF_CALL_POD_STRING_TYPES(m) TF_CALL_POD_TYPES(m)
#define TF_CALL_ALL_TYPES(m) TF_CALL_POD_TYPES(m)
/* Without bfloat16, as before TensorFlow 2.12: older sources have no code for it. */
#define TF_CALL_GPU_NUMBER_TYPES(m) TF_CALL_half(m) TF_CALL_float(m) TF_CALL_double(m)
#define TF_CALL_GPU_NUMBER_TYPES_NO_HALF(m) TF_CALL_float(m) TF_CALL_double(m)
#define TF_CALL_GPU_ALL_TYPES(m) TF_CALL_GPU_NUMBER_TYPES(m) TF_CALL_COMPLEX_TYPES(m) TF_CALL_bool(m)
/* clang-format on */
