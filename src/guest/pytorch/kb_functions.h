/* The functions and operators of `at` and `torch`. */
#pragma once

#include "kb_tensor.h"

namespace at
{

/* ---- Creation */

#define KB_FACTORY(kernel, name, operation, parameters, ...)                                   \
    KB_RETURNS(Tensor)                                                                         \
    name(KB_SPREAD parameters, TensorOptions o = {}, __kb::Optional<MemoryFormat> format = {}) \
    {                                                                                          \
        if (format.kind) o = o.memory_format(MemoryFormat(format.as.i));                       \
        return __kb::operate<R>(kernel, operation, {__VA_ARGS__, KB_OPTIONS(o)});              \
    }
KB_FACTORY(nullptr, empty, "empty", (IntArrayRef sizes), sizes)
KB_FACTORY(nullptr, zeros, "zeros", (IntArrayRef sizes), sizes)
KB_FACTORY(KB_COMPUTES, ones, "full", (IntArrayRef sizes), sizes, 1.0)
KB_FACTORY(KB_COMPUTES, full, "full", (IntArrayRef sizes, const Scalar &value), sizes, value)
KB_FACTORY(nullptr, empty_like, "empty_like", (const Tensor &like), like)
KB_FACTORY(nullptr, zeros_like, "zeros_like", (const Tensor &like), like)
KB_FACTORY(KB_COMPUTES, ones_like, "full_like", (const Tensor &like), like, 1)
KB_FACTORY(KB_COMPUTES, full_like, "full_like", (const Tensor &like, const Scalar &value), like,
           value)
KB_FACTORY(nullptr, empty_strided, "empty_strided", (IntArrayRef sizes, IntArrayRef strides), sizes,
           strides)
KB_FACTORY(KB_COMPUTES, arange, "arange", (const Scalar &end), 0, end, 1)
KB_FACTORY(KB_COMPUTES, arange, "arange", (const Scalar &start, const Scalar &end), start, end, 1)
KB_FACTORY(KB_COMPUTES, arange, "arange",
           (const Scalar &start, const Scalar &end, const Scalar &step), start, end, step)
KB_FACTORY(KB_COMPUTES, linspace, "linspace",
           (const Scalar &start, const Scalar &end, int64_t count), start, end, count)
KB_FACTORY(KB_COMPUTES, eye, "eye", (int64_t rows), rows, rows)
KB_FACTORY(KB_COMPUTES, eye, "eye", (int64_t rows, int64_t columns), rows, columns)
KB_FACTORY(nullptr, from_blob, "from_blob", (void *data, IntArrayRef sizes), __kb::address(data),
           sizes, {}, {}, {})
KB_FACTORY(nullptr, from_blob, "from_blob", (void *data, IntArrayRef sizes, IntArrayRef strides),
           __kb::address(data), sizes, strides, {}, {})
#undef KB_FACTORY

KB_RETURNS(Tensor) scalar_tensor(const Scalar &value, TensorOptions options = {})
{
    return full({}, value, options.dtype(options.dtype()));
}

template <class Deleter, class = decltype(std::declval<Deleter &>()(static_cast<void *>(nullptr)))>
Tensor from_blob(void *data, IntArrayRef sizes, OptionalIntArrayRef strides, Deleter deleter,
                 TensorOptions options = {})
{
    struct Owner {
        void *data;
        Deleter deleter;
        static void end(Owner *owner) { owner->deleter(owner->data), delete owner; }
    } *owner = new Owner{data, std::move(deleter)};
    try {
        return __kb::operate<Tensor>(nullptr, "from_blob",
                                     {__kb::address(data), sizes, strides,
                                      __kb::address(reinterpret_cast<void *>(Owner::end)),
                                      __kb::address(owner), KB_OPTIONS(options)});
    } catch (...) {
        delete owner;
        throw;
    }
}
template <class Deleter, class = decltype(std::declval<Deleter &>()(static_cast<void *>(nullptr)))>
Tensor from_blob(void *data, IntArrayRef sizes, Deleter deleter, TensorOptions options = {})
{
    return from_blob(data, sizes, OptionalIntArrayRef(), std::move(deleter), options);
}

/* ---- Operations */

#define KB_SELF self
#define KB_FUNCTION(kernel, Result, name, parameters, self, operation, ...) \
    KB_RETURNS(Result) name parameters                                      \
    {                                                                       \
        return __kb::operate<R>(kernel, operation, {__VA_ARGS__}, self);    \
    }
#define KB_OP0(kernel, Result, name, ...) \
    KB_FUNCTION(kernel, Result, name, (const Tensor &self), &self, __VA_ARGS__)
#define KB_OP(kernel, Result, name, parameters, ...)                                     \
    KB_FUNCTION(kernel, Result, name, (const Tensor &self, KB_SPREAD parameters), &self, \
                __VA_ARGS__)
#include "kb_operations.h"

#define KB_COMPUTED(name, parameters, ...) \
    KB_FUNCTION(KB_COMPUTES, Tensor, name, parameters, nullptr, __VA_ARGS__)
/* With a number on the left, PyTorch flips the operator or fills a tensor like `b` with it. */
#define KB_OPERATOR(symbol, name, on_left)                                          \
    template <class R = Tensor> R operator symbol(const Tensor &a, const Tensor &b) \
    {                                                                               \
        return a.name<R>(b);                                                        \
    }                                                                               \
    template <class R = Tensor> R operator symbol(const Tensor &a, const Scalar &b) \
    {                                                                               \
        return a.name<R>(b);                                                        \
    }                                                                               \
    template <class R = Tensor> R operator symbol(const Scalar &a, const Tensor &b) \
    {                                                                               \
        return on_left;                                                             \
    }
#define KB_FLIPS(symbol, name, flipped) KB_OPERATOR(symbol, name, b.flipped<R>(a))
#define KB_FILLS(symbol, name) KB_OPERATOR(symbol, name, full_like(b, a).name##_(b))
// clang-format off
KB_FLIPS(+, add, add) KB_FLIPS(*, mul, mul) KB_FILLS(-, sub) KB_FILLS(/, div) KB_FILLS(%, remainder)
KB_FLIPS(&, bitwise_and, bitwise_and) KB_FLIPS(|, bitwise_or, bitwise_or)
KB_FLIPS(^, bitwise_xor, bitwise_xor) KB_FLIPS(==, eq, eq) KB_FLIPS(!=, ne, ne)
KB_FLIPS(<, lt, gt) KB_FLIPS(<=, le, ge) KB_FLIPS(>, gt, lt) KB_FLIPS(>=, ge, le)
#undef KB_FILLS
#undef KB_FLIPS

KB_COMPUTED(pow, (const Scalar &a, const Tensor &b), "pow", a, b)
KB_COMPUTED(where, (const Tensor &mask, __kb::Value a, __kb::Value b), "where", mask, a, b)
#define KB_JOINS(name, operation) \
    KB_COMPUTED(name, (TensorList list, int64_t dim = 0), operation, __kb::address(list.data(), list.size()), dim)
KB_JOINS(cat, "cat") KB_JOINS(concat, "cat") KB_JOINS(stack, "stack")

/* The `_out` forms compute the result, and then copy it. */
#define KB_OUT(name, parameters, ...)                                                         \
    KB_FUNCTION(KB_COMPUTES, Tensor &, name##_out, (const Tensor &out, KB_SPREAD parameters), \
                &out, "out_", out, at::name(__VA_ARGS__))
KB_OUT(add, (const Tensor &a, __kb::Value b, const Scalar &alpha = 1), a, b, alpha)
KB_OUT(sub, (const Tensor &a, __kb::Value b, const Scalar &alpha = 1), a, b, alpha)
KB_OUT(mul, (const Tensor &a, __kb::Value b), a, b)
KB_OUT(div, (const Tensor &a, __kb::Value b), a, b)
KB_OUT(mm, (const Tensor &a, const Tensor &b), a, b)
KB_OUT(bmm, (const Tensor &a, const Tensor &b), a, b)
KB_OUT(matmul, (const Tensor &a, const Tensor &b), a, b)
KB_OUT(cat, (TensorList list, int64_t dim = 0), list, dim)
KB_OUT(index_select, (const Tensor &a, int64_t dim, const Tensor &index), a, dim, index)
KB_OUT(sum, (const Tensor &a, OptionalIntArrayRef dims, bool keep = false), a, dims, keep, out.scalar_type())
KB_OUT(cumsum, (const Tensor &a, int64_t dim), a, dim, out.scalar_type())
KB_OUT(addmm, (const Tensor &c, const Tensor &a, const Tensor &b, const Scalar &beta = 1, const Scalar &alpha = 1), c, a, b, beta, alpha)
#undef KB_OUT
#undef KB_JOINS
#undef KB_OPERATOR
#undef KB_COMPUTED
#undef KB_FUNCTION

KB_LACKING_OPERATIONS(KB_LACKING_FUNCTION)
KB_LACKING_FUNCTIONS(KB_LACKING_FUNCTION)
KB_LACKING_FACTORIES(KB_LACKING_FACTORY)

inline int64_t numel(const Tensor &tensor) { return tensor.numel(); }
// clang-format on
inline int64_t size(const Tensor &tensor, int64_t dim) { return tensor.size(dim); }
inline int64_t stride(const Tensor &tensor, int64_t dim) { return tensor.stride(dim); }
inline bool is_floating_point(const Tensor &tensor) { return tensor.is_floating_point(); }
inline bool is_complex(const Tensor &tensor) { return tensor.is_complex(); }
inline DeprecatedTypeProperties CPU(ScalarType dtype) { return {dtype, false}; }
inline DeprecatedTypeProperties CUDA(ScalarType dtype) { return {dtype, true}; }
KB_RETURNS(ScalarType) result_type(const Tensor &a, __kb::Value b)
{
    return __kb::operate<R>(nullptr, "result_type", {a, b});
}

} // namespace at

namespace __kb
{

/* Copies the numbers at `items` into a new tensor. If `widens` is set, the default dtype is Long
 * for an int and PyTorch's default for a float, as for torch::tensor. For at::tensor it is T's own.
 */
template <class T>
at::Tensor tensor_from(const T *items, c10::IntArrayRef sizes, c10::TensorOptions given,
                       bool widens)
{
    c10::ScalarType own = c10::CppTypeToScalarType<T>::value, usual = own;
    if (widens && own == c10::kInt) usual = c10::kLong;
    if (widens && (own == c10::kFloat || own == c10::kDouble))
        usual = c10::get_default_dtype_as_scalartype();
    c10::TensorOptions options = c10::TensorOptions(usual).merge_in(given);
    return operate<at::Tensor>(nullptr, "tensor",
                               {address(items), sizes, own, KB_OPTIONS(options)});
}

} // namespace __kb

#define KB_TENSOR_FUNCTIONS(widens)                                                             \
    template <class T> Tensor tensor(std::initializer_list<T> list, TensorOptions options = {}) \
    {                                                                                           \
        return __kb::tensor_from(list.begin(), int64_t(list.size()), options, widens);          \
    }                                                                                           \
    template <class C, class = typename C::const_iterator>                                      \
    Tensor tensor(const C &list, TensorOptions options = {})                                    \
    {                                                                                           \
        return __kb::tensor_from(list.data(), int64_t(list.size()), options, widens);           \
    }                                                                                           \
    template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>                      \
    Tensor tensor(T number, TensorOptions options = {})                                         \
    {                                                                                           \
        const int64_t one = 1;                                                                  \
        return __kb::tensor_from(&number, IntArrayRef(&one, widens ? 0 : 1), options, widens);  \
    }

namespace at
{
KB_TENSOR_FUNCTIONS(false)
}

namespace torch
{

using namespace at;
using at::Tensor;
namespace indexing = at::indexing;

KB_TENSOR_FUNCTIONS(true)
template <class T>
Tensor tensor(std::initializer_list<std::initializer_list<T>> rows, TensorOptions options = {})
{
    std::vector<Tensor> list;
    for (const auto &row : rows) list.push_back(torch::tensor(row, options));
    return stack(list);
}

namespace nn::functional
{

struct PadFuncOptions { /* It has no `mode`, so the padding is a constant. */
    std::vector<int64_t> __kb_amounts;
    double __kb_value = 0;
    PadFuncOptions(std::vector<int64_t> amounts) : __kb_amounts(std::move(amounts)) {}
    PadFuncOptions &value(double value) { return __kb_value = value, *this; }
};

KB_RETURNS(Tensor) pad(const Tensor &self, const PadFuncOptions &options)
{
    return constant_pad_nd(self, options.__kb_amounts, options.__kb_value);
}

} // namespace nn::functional

} // namespace torch

#undef KB_TENSOR_FUNCTIONS

#include "kb_utilities.h"
