/* The operations that are both a method of Tensor and a function of `at`. kb_tensor.h and
 * kb_functions.h each include this list, and define the macros for it.
 *
 * KB_OP(kernel, Result, name, (parameters), operation, arguments) has the tensor and more
 * parameters, and KB_OP0(kernel, Result, name, operation, arguments) has only the tensor, which is
 * KB_SELF. `kernel` is KB_COMPUTES, or nullptr for an operation that needs no launcher. */

#define KB_VIEW(name, parameters, ...) \
    KB_OP(nullptr, Tensor, name, parameters, #name, KB_SELF, __VA_ARGS__)
#define KB_VIEW0(name) KB_OP0(nullptr, Tensor, name, #name, KB_SELF)
#define KB_LIST_OF(name, parameters, ...) \
    KB_OP(nullptr, std::vector<Tensor>, name, parameters, __VA_ARGS__)
#define KB_MATH(name, parameters, ...) \
    KB_OP(KB_COMPUTES, Tensor, name, parameters, #name, KB_SELF, __VA_ARGS__)
#define KB_MATH0(name) KB_OP0(KB_COMPUTES, Tensor, name, #name, KB_SELF)
#define KB_PAIR(name, parameters, ...) KB_OP(KB_COMPUTES, __kb::Pair, name, parameters, __VA_ARGS__)
/* These also have an in-place form. */
#define KB_BOTH_AS(kernel, name, operation, parameters, ...)                 \
    KB_OP(kernel, Tensor, name, parameters, operation, KB_SELF, __VA_ARGS__) \
    KB_OP(kernel, Tensor &, name##_, parameters, operation "_", KB_SELF, __VA_ARGS__)
#define KB_BOTH(name, parameters, ...) KB_BOTH_AS(KB_COMPUTES, name, #name, parameters, __VA_ARGS__)
#define KB_UNARY_AS(kernel, name, operation)         \
    KB_OP0(kernel, Tensor, name, operation, KB_SELF) \
    KB_OP0(kernel, Tensor &, name##_, operation "_", KB_SELF)
#define KB_UNARY(name) KB_UNARY_AS(KB_COMPUTES, name, #name)
#define KB_BINARY_AS(name, operation) \
    KB_BOTH_AS(KB_COMPUTES, name, operation, (__kb::Value other), other)
#define KB_BINARY(name) KB_BINARY_AS(name, #name)
#define KB_DTYPE __kb::Optional<ScalarType> dtype = {}

// clang-format off
#ifdef KB_FOR_METHODS /* `at` has no such functions, so a source may use the names for its own. */
KB_VIEW(view, (IntArrayRef sizes), sizes)
KB_OP(nullptr, Tensor, view, (ScalarType dtype), "view.dtype", KB_SELF, dtype)
KB_OP(nullptr, Tensor, expand, (IntArrayRef sizes, bool = false), "expand", KB_SELF, sizes)
KB_OP(nullptr, Tensor, expand_as, (const Tensor &other), "expand", KB_SELF, other.sizes())
KB_OP(nullptr, Tensor, view_as, (const Tensor &other), "view", KB_SELF, other.sizes())
KB_OP(nullptr, Tensor, reshape_as, (const Tensor &other), "reshape", KB_SELF, other.sizes())
KB_VIEW(unfold, (int64_t dim, int64_t size, int64_t step), dim, size, step)
KB_VIEW(repeat, (IntArrayRef repeats), repeats)
#else /* Tensor has no such methods. */
KB_BOTH(leaky_relu, (const Scalar &slope = 0.01), slope)
KB_BOTH(elu, (const Scalar &alpha = 1), alpha)
KB_MATH(constant_pad_nd, (IntArrayRef amounts, const Scalar &value = 0), amounts, value)
#endif

KB_VIEW0(alias) KB_VIEW0(view_as_real) KB_VIEW0(view_as_complex)
KB_UNARY_AS(nullptr, detach, "detach") KB_UNARY_AS(nullptr, t, "t")
KB_UNARY_AS(nullptr, squeeze, "squeeze")
KB_BOTH_AS(nullptr, squeeze, "squeeze.dims", (IntArrayRef dims), dims)
KB_BOTH_AS(nullptr, unsqueeze, "unsqueeze", (int64_t dim), dim)
KB_BOTH_AS(nullptr, transpose, "transpose", (int64_t a, int64_t b), a, b)
KB_BOTH_AS(nullptr, swapaxes, "transpose", (int64_t a, int64_t b), a, b)
KB_BOTH_AS(nullptr, as_strided, "as_strided", (IntArrayRef sizes, IntArrayRef strides, __kb::Optional<int64_t> offset = {}), sizes, strides, offset)
KB_VIEW(reshape, (IntArrayRef sizes), sizes)
KB_VIEW(flatten, (int64_t first = 0, int64_t last = -1), first, last)
KB_VIEW(unflatten, (int64_t dim, IntArrayRef sizes), dim, sizes)
KB_OP0(nullptr, Tensor, ravel, "flatten", KB_SELF.contiguous(), 0, -1)
KB_OP(nullptr, Tensor, broadcast_to, (IntArrayRef sizes), "expand", KB_SELF, sizes)
KB_VIEW(permute, (IntArrayRef dims), dims)
KB_VIEW(movedim, (int64_t from, int64_t to), from, to)
KB_VIEW(select, (int64_t dim, int64_t index), dim, index)
KB_VIEW(narrow, (int64_t dim, int64_t start, int64_t length), dim, start, length)
KB_VIEW(slice, (int64_t dim = 0, __kb::Optional<int64_t> start = {}, __kb::Optional<int64_t> end = {}, int64_t step = 1), dim, start, end, step)
KB_VIEW(diagonal, (int64_t offset = 0, int64_t a = 0, int64_t b = 1), offset, a, b)
KB_LIST_OF(unbind, (int64_t dim = 0), "unbind", KB_SELF, dim)
KB_LIST_OF(chunk, (int64_t chunks, int64_t dim = 0), "chunk", KB_SELF, chunks, dim)
KB_LIST_OF(split, (int64_t size, int64_t dim = 0), "split", KB_SELF, size, dim)
KB_LIST_OF(split, (IntArrayRef sizes, int64_t dim = 0), "split.sizes", KB_SELF, sizes, dim)
KB_LIST_OF(split_with_sizes, (IntArrayRef sizes, int64_t dim = 0), "split.sizes", KB_SELF, sizes, dim)

KB_VIEW(tile, (IntArrayRef repeats), repeats)
KB_VIEW(clone, (__kb::Optional<MemoryFormat> format = {}), format)
KB_OP0(nullptr, Tensor &, zero_, "zero_", KB_SELF)
KB_OP(KB_COMPUTES, Tensor &, fill_, (__kb::Value value), "fill_", KB_SELF, value)
KB_OP(KB_COMPUTES, Tensor &, copy_, (const Tensor &from, bool = false), "copy_", KB_SELF, from)
KB_OP(nullptr, Tensor &, resize_, (IntArrayRef sizes, __kb::Optional<MemoryFormat> format = {}), "resize_", KB_SELF, sizes, format)
KB_OP(nullptr, Tensor &, resize_as_, (const Tensor &other), "resize_", KB_SELF, other.sizes(), {})

KB_UNARY(neg) KB_UNARY(abs) KB_UNARY(sign) KB_UNARY(square) KB_UNARY(reciprocal) KB_UNARY(relu)
KB_UNARY(floor) KB_UNARY(ceil) KB_UNARY(round) KB_UNARY(trunc) KB_UNARY(sqrt) KB_UNARY(rsqrt)
KB_UNARY(exp) KB_UNARY(exp2) KB_UNARY(expm1) KB_UNARY(log) KB_UNARY(log2) KB_UNARY(log10)
KB_UNARY(log1p) KB_UNARY(sin) KB_UNARY(cos) KB_UNARY(tan) KB_UNARY(asin) KB_UNARY(acos)
KB_UNARY(atan) KB_UNARY(tanh) KB_UNARY(sigmoid) KB_UNARY(silu) KB_UNARY(erf)
KB_UNARY(logical_not) KB_UNARY(bitwise_not) KB_MATH0(isnan) KB_MATH0(isinf) KB_MATH0(isfinite)
KB_BOTH(add, (__kb::Value other, const Scalar &alpha = 1), other, alpha)
KB_BOTH(sub, (__kb::Value other, const Scalar &alpha = 1), other, alpha)
KB_BINARY(mul) KB_BINARY(div) KB_BINARY(floor_divide) KB_BINARY(remainder) KB_BINARY(fmod)
KB_BINARY(pow) KB_BINARY(atan2) KB_BINARY(maximum) KB_BINARY(minimum)
KB_BINARY(eq) KB_BINARY(ne) KB_BINARY(lt) KB_BINARY(le) KB_BINARY(gt) KB_BINARY(ge)
KB_BINARY(logical_and) KB_BINARY(logical_or) KB_BINARY(logical_xor) KB_BINARY(bitwise_and)
KB_BINARY(bitwise_or) KB_BINARY(bitwise_xor) KB_BINARY(clamp_min) KB_BINARY(clamp_max)
KB_BINARY_AS(multiply, "mul") KB_BINARY_AS(divide, "div") KB_BINARY_AS(true_divide, "div")
KB_BOTH_AS(KB_COMPUTES, div, "div.mode", (__kb::Value other, __kb::Word mode), other, mode)
KB_BOTH(clamp, (__kb::Value low = {}, __kb::Value high = {}), low, high)
KB_BOTH_AS(KB_COMPUTES, clip, "clamp", (__kb::Value low = {}, __kb::Value high = {}), low, high)
KB_BOTH(masked_fill, (const Tensor &mask, __kb::Value value), mask, value)

#define KB_ACCUMULATE(name) \
    KB_MATH(name, (KB_DTYPE), {}, false, dtype) \
    KB_MATH(name, (OptionalIntArrayRef dims, bool keep = false, KB_DTYPE), dims, keep, dtype)
#define KB_EXTREME(name, pairwise) \
    KB_MATH0(name) \
    KB_PAIR(name, (int64_t dim, bool keep = false), #name ".dim", KB_SELF, dim, keep) \
    KB_OP(KB_COMPUTES, Tensor, name, (const Tensor &other), pairwise, KB_SELF, other) \
    KB_MATH(a##name, (IntArrayRef dims = {}, bool keep = false), dims, keep) \
    KB_MATH(arg##name, (__kb::Optional<int64_t> dim = {}, bool keep = false), dim, keep)
KB_ACCUMULATE(sum) KB_ACCUMULATE(mean) KB_ACCUMULATE(prod)
KB_EXTREME(max, "maximum") KB_EXTREME(min, "minimum")
KB_MATH(any, (OptionalIntArrayRef dims = {}, bool keep = false), dims, keep)
KB_MATH(all, (OptionalIntArrayRef dims = {}, bool keep = false), dims, keep)
KB_MATH(cumsum, (int64_t dim, KB_DTYPE), dim, dtype)
KB_MATH(cumprod, (int64_t dim, KB_DTYPE), dim, dtype)
KB_OP(KB_COMPUTES, bool, equal, (const Tensor &other), "equal", KB_SELF, other)
KB_OP(KB_COMPUTES, bool, allclose, (const Tensor &other, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false), "allclose", KB_SELF, other, rtol, atol, equal_nan)

/* Every sort is stable. */
KB_PAIR(sort, (int64_t dim = -1, bool descending = false), "sort", KB_SELF, dim, descending)
KB_PAIR(sort, (__kb::Optional<bool>, int64_t dim, bool descending), "sort", KB_SELF, dim, descending)
KB_MATH(argsort, (int64_t dim = -1, bool descending = false), dim, descending)
KB_MATH(argsort, (bool, int64_t dim, bool descending), dim, descending)
KB_PAIR(topk, (int64_t k, int64_t dim = -1, bool largest = true, bool = true), "topk", KB_SELF, k, dim, largest)

KB_MATH(index_select, (int64_t dim, const Tensor &index), dim, index)
KB_MATH(gather, (int64_t dim, const Tensor &index, bool = false), dim, index)
KB_BOTH(scatter, (int64_t dim, const Tensor &index, __kb::Value from), dim, index, from)
KB_BOTH(scatter_add, (int64_t dim, const Tensor &index, const Tensor &from), dim, index, from)
KB_BOTH(index_add, (int64_t dim, const Tensor &index, const Tensor &from), dim, index, from)
KB_MATH(masked_select, (const Tensor &mask), mask)
KB_MATH0(nonzero)
#define KB_PRODUCT(name) KB_OP(KB_MULTIPLIES, Tensor, name, (const Tensor &other), #name, KB_SELF, other)
KB_PRODUCT(mm) KB_PRODUCT(bmm) KB_PRODUCT(mv) KB_PRODUCT(matmul)
#define KB_ADD_PRODUCT(name) \
    KB_BOTH_AS(KB_MULTIPLIES, name, #name, (const Tensor &a, const Tensor &b, const Scalar &beta = 1, const Scalar &alpha = 1), a, b, beta, alpha)
KB_ADD_PRODUCT(addmv) KB_ADD_PRODUCT(addmm) KB_ADD_PRODUCT(baddbmm)
// clang-format on

#undef KB_OP
#undef KB_OP0
#undef KB_SELF
#undef KB_VIEW
#undef KB_VIEW0
#undef KB_LIST_OF
#undef KB_MATH
#undef KB_MATH0
#undef KB_PAIR
#undef KB_BOTH_AS
#undef KB_BOTH
#undef KB_UNARY_AS
#undef KB_UNARY
#undef KB_BINARY_AS
#undef KB_BINARY
#undef KB_DTYPE
#undef KB_ACCUMULATE
#undef KB_EXTREME
#undef KB_PRODUCT
#undef KB_ADD_PRODUCT
#undef KB_FOR_METHODS
