/* at::Tensor: a counted handle to one of the core's tensors. */
#pragma once

#include "kb_accessors.h"
#include "kb_lacking.h"
#include "kb_operate.h"

namespace at
{

class DeprecatedTypeProperties /* What Tensor::type() returns. */
{
public:
    DeprecatedTypeProperties(ScalarType dtype, bool is_cuda) : dtype_(dtype), is_cuda_(is_cuda) {}

    ScalarType scalarType() const { return dtype_; }
    caffe2::TypeMeta typeMeta() const { return options().dtype(); }
    DeviceType device_type() const { return is_cuda_ ? kCUDA : kCPU; }
    Backend backend() const { return is_cuda_ ? Backend::CUDA : Backend::CPU; }
    Layout layout() const { return kStrided; }
    bool is_cuda() const { return is_cuda_; }
    bool is_sparse() const { return false; }
    DeprecatedTypeProperties toScalarType(ScalarType dtype) const { return {dtype, is_cuda_}; }
    DeprecatedTypeProperties cpu() const { return {dtype_, false}; }
    DeprecatedTypeProperties cuda() const { return {dtype_, true}; }
    TensorOptions options(int index = -1) const
    {
        return TensorOptions(dtype_).device(device_type(), index);
    }
    operator TensorOptions() const { return options(); }
    template <class String = std::string> String toString() const
    {
        return String(is_cuda_ ? "CUDA" : "CPU") + c10::toString(dtype_) + "Type";
    }
    bool operator==(const DeprecatedTypeProperties &other) const
    {
        return dtype_ == other.dtype_ && is_cuda_ == other.is_cuda_;
    }
    bool operator!=(const DeprecatedTypeProperties &other) const { return !(*this == other); }

private:
    ScalarType dtype_;
    bool is_cuda_;
};

class __attribute__((abi_tag("kb"))) Tensor
{
public:
    Tensor() = default;
    template <class T, std::enable_if_t<std::is_same_v<T, kb_guest_tensor>, int> = 0> /* Not {0}. */
    explicit Tensor(T *owned) : handle_(owned)
    {
    }
    Tensor(const Tensor &other) : handle_(__kb::retained(other.handle_)) {}
    Tensor(Tensor &&other) noexcept : handle_(other.handle_) { other.handle_ = nullptr; }
    ~Tensor() { reset(); }
    Tensor &operator=(Tensor other) & noexcept { return std::swap(handle_, other.handle_), *this; }
    /* Assigning to a temporary, as in `x[0] = 1`, writes to its elements. */
    template <class R = Tensor &> R operator=(const Tensor &from) && { return copy_<R>(from); }
    template <class R = Tensor &> R operator=(const Scalar &value) && { return fill_<R>(value); }

    kb_guest_tensor *__kb_handle() const { return handle_; }
    bool defined() const { return handle_; }
    bool has_storage() const { return handle_; }
    bool is_same(const Tensor &other) const { return handle_ == other.handle_; }
    bool is_alias_of(const Tensor &other) const { return get().storage == other.get().storage; }
    void reset()
    {
        if (handle_) __kb::tensors().release(handle_);
        handle_ = nullptr;
    }

    /* ---- Sizes and strides */

    int64_t dim() const { return handle_ ? handle_->ndim : 1; }
    int64_t ndimension() const { return dim(); }
    int64_t numel() const { return handle_ ? handle_->count : 0; }
    IntArrayRef sizes() const
    {
        return IntArrayRef(handle_ ? handle_->sizes : &__kb::no_elements, size_t(dim()));
    }
    IntArrayRef strides() const { return IntArrayRef(get().strides, size_t(dim())); }
    int64_t size(int64_t axis) const { return get().sizes[wrap(axis)]; }
    int64_t stride(int64_t axis) const { return get().strides[wrap(axis)]; }
    int64_t storage_offset() const { return get().offset; }
    IntArrayRef sym_sizes() const { return sizes(); }
    int64_t sym_size(int64_t axis) const { return size(axis); }
    int64_t sym_numel() const { return numel(); }
    bool is_same_size(const Tensor &other) const { return sizes() == other.sizes(); }
    bool is_contiguous(MemoryFormat format = MemoryFormat::Contiguous) const
    {
        if (!handle_ || format == MemoryFormat::Contiguous)
            return !handle_ || handle_->is_contiguous;
        return __kb::operate<bool>(nullptr, "is_contiguous", {*this, format});
    }
    template <class R = bool> R is_non_overlapping_and_dense() const
    {
        return __kb::operate<R>(nullptr, "is_non_overlapping_and_dense", {*this});
    }
    template <class R = MemoryFormat> R suggest_memory_format() const
    {
        return __kb::operate<R>(nullptr, "suggest_memory_format", {*this});
    }

    /* ---- Dtype and device */

    ScalarType scalar_type() const
    {
        return handle_ ? ScalarType(handle_->dtype) : ScalarType::Undefined;
    }
    caffe2::TypeMeta dtype() const { return caffe2::TypeMeta::fromScalarType(scalar_type()); }
    int64_t element_size() const { return get().item_size; }
    size_t itemsize() const { return get().item_size; }
    size_t nbytes() const { return size_t(numel()) * itemsize(); }
    bool is_floating_point() const { return isFloatingType(scalar_type()); }
    bool is_complex() const { return isComplexType(scalar_type()); }
    bool is_signed() const { return isSignedType(scalar_type()); }
    Device device() const { return Device::__kb_from(get().device); }
    DeviceIndex get_device() const { return get().device; }
    bool is_cuda() const { return handle_ && handle_->device != KB_GUEST_HOST; }
    bool is_cpu() const { return handle_ && handle_->device == KB_GUEST_HOST; }
    Layout layout() const { return kStrided; }
    TensorOptions options() const { return TensorOptions(device()).dtype(scalar_type()); }
    DeprecatedTypeProperties type() const { return {scalar_type(), is_cuda()}; }
    template <class String = std::string> String toString() const
    {
        return handle_ ? type().toString<String>() : "UndefinedType";
    }
#define KB_NEVER(name) \
    bool name() const { return false; }
    // clang-format off
    KB_NEVER(is_sparse) KB_NEVER(is_sparse_csr) KB_NEVER(is_quantized) KB_NEVER(is_mkldnn)
    KB_NEVER(is_nested) KB_NEVER(is_meta) KB_NEVER(is_mps) KB_NEVER(is_xpu) KB_NEVER(is_hip)
    KB_NEVER(is_conj) KB_NEVER(is_neg) KB_NEVER(is_pinned) KB_NEVER(has_names)
#undef KB_NEVER

    bool requires_grad() const { return handle_ && handle_->requires_grad; }
    // clang-format on
    template <class R = Tensor &> R requires_grad_(bool wanted = true) const
    {
        return __kb::operate<R>(nullptr, "requires_grad_", {*this, wanted}, this);
    }
    template <class R = Tensor &> R set_requires_grad(bool wanted) const
    {
        return requires_grad_<R>(wanted);
    }

    /* ---- The elements */

    const void *const_data_ptr() const
    {
        const kb_guest_tensor &tensor = get();
        const char *data = tensor.storage->data;
        return data && tensor.count ? data + tensor.offset * tensor.item_size : nullptr;
    }
    void *data_ptr() const
    {
        if (!get().storage->is_exposed)
            if (const char *message = __kb::tensors().expose(handle_)) __kb::raise(message);
        return const_cast<void *>(const_data_ptr());
    }
    void *mutable_data_ptr() const { return data_ptr(); }
    template <class T> const T *const_data_ptr() const
    {
        expect(CppTypeToScalarType<std::remove_const_t<T>>::value);
        return static_cast<const T *>(const_data_ptr());
    }
    template <class T> T *data_ptr() const
    {
        if constexpr (std::is_const_v<T>) {
            return const_data_ptr<T>();
        } else {
            expect(CppTypeToScalarType<T>::value);
            return static_cast<T *>(data_ptr());
        }
    }
    template <class T> T *mutable_data_ptr() const { return data_ptr<T>(); }
    template <class T> T *data() const { return data_ptr<T>(); }
    Tensor data() const { return __kb::operate<Tensor>(nullptr, "detach", {*this}); }
    Scalar item() const { return __kb::operate<Scalar>(nullptr, "item", {*this}); }
    template <class T> T item() const { return item().to<T>(); }

    template <class T, size_t N> TensorAccessor<T, N> accessor() const
    {
        expect_axes(N);
        return TensorAccessor<T, N>(data_ptr<T>(), handle_->sizes, handle_->strides);
    }
    template <class T, size_t N, template <class> class Traits = DefaultPtrTraits,
              class Index = int64_t>
    GenericPackedTensorAccessor<T, N, Traits, Index> generic_packed_accessor() const
    {
        expect_axes(N);
        if (sizeof(Index) < 8 && numel() > INT32_MAX)
            __kb::raise("numel needs to be smaller than int32_t max; use packed_accessor64");
        const int64_t *sizes = handle_->sizes, *strides = handle_->strides;
        return GenericPackedTensorAccessor<T, N, Traits, Index>(data_ptr<T>(), sizes, strides);
    }
    template <class T, size_t N, template <class> class Traits = DefaultPtrTraits,
              class Index = int64_t>
    GenericPackedTensorAccessor<T, N, Traits, Index> packed_accessor() const
    {
        return generic_packed_accessor<T, N, Traits, Index>();
    }
    template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
    GenericPackedTensorAccessor<T, N, Traits, int32_t> packed_accessor32() const
    {
        return generic_packed_accessor<T, N, Traits, int32_t>();
    }
    template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
    GenericPackedTensorAccessor<T, N, Traits, int64_t> packed_accessor64() const
    {
        return generic_packed_accessor<T, N, Traits, int64_t>();
    }

    /* ---- Copies. Each `bool` with no name is `non_blocking`. */

    Tensor contiguous(MemoryFormat format = MemoryFormat::Contiguous) const
    {
        if (is_contiguous(format)) return *this;
        return __kb::operate<Tensor>(nullptr, "contiguous", {*this, format});
    }
#define KB_TO(kernel, target, ...)                                                               \
    template <class R = Tensor>                                                                  \
    R to(__VA_ARGS__, bool = false, bool copy = false, __kb::Optional<MemoryFormat> format = {}) \
        const                                                                                    \
    {                                                                                            \
        TensorOptions o = target;                                                                \
        kb_box chosen = format.kind ? kb_box(format) : o.__kb_format();                          \
        return __kb::operate<R>(kernel, "to",                                                    \
                                {*this, o.__kb_dtype(), o.__kb_device(), chosen, copy});         \
    }
    KB_TO(KB_COMPUTES, options, TensorOptions options = {})
    KB_TO(KB_COMPUTES, other.options(), const Tensor &other)
    KB_TO(KB_COMPUTES, c10::dtype(dtype).device(device), Device device, ScalarType dtype)
    KB_TO(KB_COMPUTES, c10::dtype(dtype).device(device), Device device, caffe2::TypeMeta dtype)
    KB_TO(KB_COMPUTES, dtype, ScalarType dtype)
    KB_TO(nullptr, device, Device device)
    KB_TO(nullptr, device, DeviceType device)
#undef KB_TO
    template <class R = Tensor> R cpu() const { return to<R>(kCPU); }
    template <class R = Tensor> R cuda() const { return to<R>(kCUDA); }
    template <class R = Tensor> R toType(ScalarType dtype) const { return to<R>(dtype); }
    template <class R = Tensor> R type_as(const Tensor &other) const { return to<R>(other); }
    template <class R = Tensor> R pin_memory() const { return to<R>(kCPU, false, true); }

#define KB_NEW_TENSOR(kernel, name, operation, parameters, ...)                              \
    template <class R = Tensor> R name(KB_SPREAD parameters, TensorOptions given = {}) const \
    {                                                                                        \
        TensorOptions o = options().merge_in(given);                                         \
        return __kb::operate<R>(kernel, operation, {__VA_ARGS__, KB_OPTIONS(o)});            \
    }
    KB_NEW_TENSOR(nullptr, new_empty, "empty", (IntArrayRef sizes), sizes)
    KB_NEW_TENSOR(nullptr, new_empty_strided, "empty_strided",
                  (IntArrayRef sizes, IntArrayRef strides), sizes, strides)
    KB_NEW_TENSOR(nullptr, new_zeros, "zeros", (IntArrayRef sizes), sizes)
    KB_NEW_TENSOR(KB_COMPUTES, new_ones, "full", (IntArrayRef sizes), sizes, 1)
    KB_NEW_TENSOR(KB_COMPUTES, new_full, "full", (IntArrayRef sizes, const Scalar &value), sizes,
                  value)
#undef KB_NEW_TENSOR

    /* ---- Operations */

#define KB_FOR_METHODS
#define KB_SELF (*this)
#define KB_OP0(kernel, Result, name, ...) KB_OP(kernel, Result, name, (), __VA_ARGS__)
#define KB_OP(kernel, Result, name, parameters, operation, ...)          \
    template <class R = Result> R name parameters const                  \
    {                                                                    \
        return __kb::operate<R>(kernel, operation, {__VA_ARGS__}, this); \
    }
    KB_OP(nullptr, Tensor, operator[], (int64_t index), "select", *this, 0, index)
    KB_OP(nullptr, Tensor, operator[], (const Tensor &index), "select", *this, 0,
          index.item<int64_t>())
    KB_OP(nullptr, Tensor, mT, (), "transpose", *this, -2, -1)
    KB_OP(nullptr, Tensor &, set_, (const Tensor &source), "set_", *this, source)
    KB_OP(nullptr, Tensor &, set_data, (const Tensor &source), "set_", *this, source)
    KB_OP(KB_COMPUTES, Tensor, where, (const Tensor &mask, __kb::Value other), "where", mask, *this,
          other)
    KB_OP(KB_COMPUTES, Tensor, index, (ArrayRef<indexing::TensorIndex> at), "index", *this,
          __kb::Indices(at).list)
    KB_OP(KB_COMPUTES, Tensor &, index_put_,
          (ArrayRef<indexing::TensorIndex> at, __kb::Value value), "index_put_", *this,
          __kb::Indices(at).list, value)
    KB_OP(KB_COMPUTES, Tensor, operator-, (), "neg", *this)
    KB_OP(KB_COMPUTES, Tensor, operator~, (), "bitwise_not", *this)
    KB_OP(KB_COMPUTES, Tensor &, operator+=, (__kb::Value other), "add_", *this, other, 1)
    KB_OP(KB_COMPUTES, Tensor &, operator-=, (__kb::Value other), "sub_", *this, other, 1)
    KB_OP(KB_COMPUTES, Tensor &, operator*=, (__kb::Value other), "mul_", *this, other)
    KB_OP(KB_COMPUTES, Tensor &, operator/=, (__kb::Value other), "div_", *this, other)
    KB_OP(KB_COMPUTES, Tensor &, operator&=, (__kb::Value other), "bitwise_and_", *this, other)
    KB_OP(KB_COMPUTES, Tensor &, operator|=, (__kb::Value other), "bitwise_or_", *this, other)
    KB_OP(KB_COMPUTES, Tensor &, operator^=, (__kb::Value other), "bitwise_xor_", *this, other)
#include "kb_operations.h"

    KB_LACKING_OPERATIONS(KB_LACKING_METHOD)
    KB_LACKING_METHODS(KB_LACKING_METHOD)

private:
    const kb_guest_tensor &get() const
    {
        if (!handle_) __kb::raise("the tensor is undefined, so it has no sizes, device or data");
        return *handle_;
    }
    int64_t wrap(int64_t axis) const
    {
        int64_t count = get().ndim;
        if (axis >= -count && axis < count) return axis < 0 ? axis + count : axis;
        if (!count) fail("Dimension specified as %ld but tensor has no dimensions", axis);
        fail("Dimension out of range (expected to be in range of [%ld, %ld], but got %ld)", -count,
             count - 1, axis);
    }
    void expect(ScalarType dtype) const
    {
        if (dtype != ScalarType(get().dtype))
            fail("expected scalar type %s but found %s", c10::toString(dtype),
                 c10::toString(scalar_type()));
    }
    void expect_axes(size_t count) const
    {
        if (int64_t(count) != get().ndim)
            fail("TensorAccessor expected %zu dims but tensor has %ld", count, dim());
    }
    template <class... Values>
    [[noreturn]] __attribute__((cold, noinline)) static void fail(const char *format,
                                                                  Values... values)
    {
        char message[160];
        __builtin_snprintf(message, sizeof message, format, values...);
        __kb::raise(message);
    }

    kb_guest_tensor *handle_ = nullptr;
};

using TensorBase = Tensor;

KB_PRINTER(DeprecatedTypeProperties) { return out << value.toString(), out; }
KB_PRINTER(Tensor) /* Prints the elements in one line, and then what PyTorch prints last. */
{
    if (!value.defined()) return out << "[ Tensor (undefined) ]", out;
    T items = value.cpu().reshape(-1);
    for (int64_t i = 0; i < items.numel(); i++) out << " " << items[i].item();
    out << "\n[ " << value.toString() << "{";
    for (int64_t i = 0; i < value.dim(); i++) out << (i ? "," : "") << value.size(i);
    return out << "} ]", out;
}

} // namespace at

inline kb_guest_tensor *__kb::handle_of(const at::Tensor &tensor) { return tensor.__kb_handle(); }
