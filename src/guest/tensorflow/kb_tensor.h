/* TensorFlow's Tensor: a counted handle to a contiguous tensor of the core's. */
#pragma once

#include "kb_tensor_shape.h"

namespace __kb::tf
{

inline kb_box box(int64 number) { return {KB_BOX_INT, 0, {number}}; }

inline kb_box box(kb_guest_tensor *tensor)
{
    kb_box made = {KB_BOX_TENSOR, 0, {}};
    return made.as.tensor = tensor, made;
}

inline kb_box box(const PartialTensorShape &shape)
{
    if (shape.unknown_rank()) return {};
    kb_box made = {KB_BOX_INTS, size_t(shape.dims()), {}};
    return made.as.ints = shape.sizes(), made;
}

inline kb_box box(kb_box_kind kind, const kb_box *items, size_t count)
{
    kb_box made = {kind, count, {}};
    return made.as.items = items, made;
}

} // namespace __kb::tf

namespace tensorflow
{

/* The tag keeps our symbols apart from TensorFlow's own, which may be in the same process. */
class __attribute__((abi_tag("kb"))) Tensor
{
    kb_guest_tensor *handle_ = nullptr;
    DataType dtype_;
    TensorShape shape_;

    /* Makes this the result of one of the core's operations. Returns NULL, or a message. */
    KB_APART const char *become(const char *operation, std::initializer_list<kb_box> args)
    {
        kb_box out[KB_GUEST_MOST_RESULTS];
        const char *failure =
            __kb::tensors().operate(operation, args.begin(), args.size(), nullptr, out);
        if (!failure) *this = Tensor(out->as.tensor);
        return failure;
    }

    KB_APART static Tensor result_of(const char *operation, std::initializer_list<kb_box> args)
    {
        Tensor result;
        if (const char *failure = result.become(operation, args)) __kb::tf::raise({failure});
        return result;
    }

    kb_box self() const
    {
        if (!handle_) __kb::tf::raise({+"the tensor is not initialized"});
        return __kb::tf::box(handle_);
    }

    void *address(bool is_writable) const
    {
        if (!handle_ || !handle_->storage->data) return nullptr;
        if (is_writable && !handle_->storage->is_exposed)
            if (const char *failure = __kb::tensors().expose(handle_)) __kb::tf::raise({failure});
        return handle_->storage->data + handle_->offset * handle_->item_size;
    }

    void check_dtype(DataType wanted) const
    {
        if (wanted != dtype_)
            __kb::tf::raise({+"the kernel reads a ", __kb::tf::about(dtype_).in_python,
                             +" tensor as ", __kb::tf::about(wanted).in_python});
    }

    void check_size(const TensorShape &shape, size_t item_size) const
    {
        if (shape.num_elements() * item_size != TotalBytes())
            __kb::tf::raise({+"cannot view a tensor of shape ", shape_, +" as ", shape});
    }

    /* Folds or pads the outer axes so that `end` of them remain, then the inner ones for `rank`. */
    TensorShape folded(int end, int rank) const
    {
        TensorShape shape = shape_;
        for (; shape.dims() > end; shape.RemoveDim(0))
            shape.set_dim(1, shape.dim_size(0) * shape.dim_size(1));
        while (shape.dims() < (end == kint32max ? rank : end))
            shape.InsertDim(end == kint32max ? shape.dims() : 0, 1);
        for (; shape.dims() > rank; shape.RemoveDim(rank))
            shape.set_dim(rank - 1, shape.dim_size(rank - 1) * shape.dim_size(rank));
        return shape;
    }

    template <class T, int rank>
    typename TTypes<T, rank>::Tensor map(const TensorShape &shape, bool is_cast = false) const
    {
        if (!is_cast) check_dtype(DataTypeToEnum<std::remove_const_t<T>>::v());
        check_size(shape, sizeof(T));
        return {(T *)address(!std::is_const_v<T>), shape.AsEigenDSizes<rank>()};
    }

public:
    Tensor() : Tensor(DT_FLOAT) {}
    explicit Tensor(DataType dtype) : dtype_(dtype), shape_{0} {}
    Tensor(DataType dtype, const TensorShape &shape) : Tensor() /* In the host's memory. */
    {
        TF_CHECK_OK(allocate(dtype, shape, KB_GUEST_HOST));
    }
    template <class T, class = decltype(DataTypeToEnum<T>::value)>
    explicit Tensor(T value) : Tensor(DataTypeToEnum<T>::v(), {})
    {
        scalar<T>()() = value;
    }
    KB_APART explicit Tensor(kb_guest_tensor *owned) : handle_(owned)
    {
        auto is_own = [=](const __kb::tf::Dtype &row) { return row.guest == owned->dtype; };
        dtype_ = __kb::tf::find_dtype(is_own).type;
        for (int axis = 0; axis < owned->ndim; axis++) shape_.AddDim(owned->sizes[axis]);
    }
    Tensor(const Tensor &other)
        : handle_(__kb::retained(other.handle_)), dtype_(other.dtype_), shape_(other.shape_)
    {
    }
    KB_APART Tensor &operator=(Tensor other)
    {
        std::swap(handle_, other.handle_);
        dtype_ = other.dtype_;
        shape_ = other.shape_;
        return *this;
    }
    ~Tensor()
    {
        if (handle_) __kb::tensors().release(handle_);
    }

    /* These four are kernbind's. A device is as in tensors.h. */
    kb_guest_tensor *handle() const { return handle_; }
    KB_APART Status allocate(DataType dtype, const TensorShape &shape, int device)
    {
        using __kb::tf::box;
        int guest = __kb::tf::about(dtype).guest;
        if (guest < 0)
            return errors::Unimplemented("a ", DataTypeString(dtype), " tensor is not supported");
        const char *failure =
            become("empty", {box(shape), box(guest), box(device), kb_box{}, box(int64(0))});
        if (!failure) return {};
        return {strstr(failure, "memory") ? error::RESOURCE_EXHAUSTED : error::INVALID_ARGUMENT,
                failure};
    }
    KB_APART Tensor copy_on(int device) const
    {
        using __kb::tf::box;
        return result_of("to", {self(), kb_box{}, box(device), box(int64(0)), box(1)});
    }
    KB_APART Tensor contiguous_on(int device) const
    {
        bool is_there = (self().as.tensor->device == KB_GUEST_HOST) == (device == KB_GUEST_HOST);
        return is_there && handle_->is_contiguous ? *this : copy_on(device);
    }

    DataType dtype() const { return dtype_; }
    const TensorShape &shape() const { return shape_; }
    int dims() const { return shape_.dims(); }
    int64 dim_size(int axis) const { return shape_.dim_size(axis); }
    int64 NumElements() const { return shape_.num_elements(); }
    size_t TotalBytes() const { return handle_ ? handle_->count * handle_->item_size : 0; }
    size_t AllocatedBytes() const { return TotalBytes(); }
    bool IsInitialized() const { return handle_ || !NumElements(); }
    bool IsAligned() const { return size_t(address(false)) % 16 == 0; }
    bool IsSameSize(const Tensor &other) const { return shape_ == other.shape_; }
    bool SharesBufferWith(const Tensor &other) const
    {
        return handle_ && other.handle_ && handle_->storage == other.handle_->storage;
    }
    void *data() const { return address(true); }
    StringPiece tensor_data() const { return {(const char *)address(false), TotalBytes()}; }
    string DebugString(int = 3) const
    {
        return absl::StrCat("Tensor<type: ", DataTypeString(dtype_), " shape: ", shape_, ">");
    }
    string DeviceSafeDebugString() const { return DebugString(); }

    /* These share the memory of the other tensor, or of this one. */
    bool CopyFrom(const Tensor &other, const TensorShape &shape)
    {
        if (other.NumElements() != shape.num_elements()) return false;
        return *this = result_of("view", {other.self(), __kb::tf::box(shape)}), true;
    }
    Status BitcastFrom(const Tensor &other, DataType dtype, const TensorShape &shape)
    {
        if (!DataTypeSize(dtype) ||
            size_t(shape.num_elements() * DataTypeSize(dtype)) != other.TotalBytes())
            return errors::InvalidArgument(
                "input and output shapes/data type sizes are not compatible");
        Tensor flat;
        flat.CopyFrom(other, {other.NumElements()});
        CopyFrom(
            result_of("view.dtype", {flat.self(), __kb::tf::box(__kb::tf::about(dtype).guest)}),
            shape);
        return {};
    }
    Tensor Slice(int64 first, int64 end) const
    {
        using __kb::tf::box;
        CHECK(first >= 0);
        return result_of("narrow", {self(), box(int64(0)), box(first), box(end - first)});
    }
    Tensor SubSlice(int64 index) const
    {
        CHECK(index >= 0);
        return result_of("select", {self(), __kb::tf::box(int64(0)), __kb::tf::box(index)});
    }

#define KB_VIEW(name, rank, parameters, ...)                                                       \
    KB_HEAD typename TTypes<T, rank>::Tensor name parameters { return map<T, rank>(__VA_ARGS__); } \
    KB_HEAD typename TTypes<T, rank>::ConstTensor name parameters const                            \
    {                                                                                              \
        return map<const T, rank>(__VA_ARGS__);                                                    \
    }
#define KB_HEAD template <class T>
    KB_VIEW(scalar, 0, (), {})
    KB_VIEW(vec, 1, (), shape_)
    KB_VIEW(matrix, 2, (), shape_)
    KB_VIEW(flat, 1, (), {NumElements()})
    KB_VIEW(unaligned_flat, 1, (), {NumElements()})
#undef KB_HEAD
#define KB_HEAD template <class T, size_t n = 2>
    KB_VIEW(tensor, n, (), shape_)
    KB_VIEW(shaped, n, (gtl::ArraySlice<int64> sizes), TensorShape(sizes))
    KB_VIEW(unaligned_shaped, n, (gtl::ArraySlice<int64> sizes), TensorShape(sizes))
    KB_VIEW(bit_casted_tensor, n, (), shape_, true)
    KB_VIEW(bit_casted_shaped, n, (gtl::ArraySlice<int64> sizes), TensorShape(sizes), true)
    KB_VIEW(flat_inner_dims, n, (), folded(n, n))
    KB_VIEW(flat_outer_dims, n, (), folded(kint32max, n))
#undef KB_HEAD
#undef KB_VIEW
};

struct AllocatorAttributes {
    bool is_on_host = false;
    void set_on_host(bool value) { is_on_host = value; }
    bool on_host() const { return is_on_host; }
    void set_gpu_compatible(bool) {}
};

struct PersistentTensor { /* TensorFlow 1's way to keep a tensor in a kernel. */
    Tensor tensor;
    Tensor *AccessTensor(const void *) { return &tensor; }
    bool IsInitialized() const { return tensor.handle(); }
    int64 NumElements() const { return tensor.NumElements(); }
};

namespace tensor
{

inline Tensor DeepCopy(const Tensor &other)
{
    return other.handle() ? other.copy_on(other.handle()->device) : other;
}

inline Status MakeShape(const Tensor &sizes, TensorShape *out)
{
    if (sizes.dims() != 1 || (sizes.dtype() != DT_INT32 && sizes.dtype() != DT_INT64))
        return errors::InvalidArgument("shape must be a vector of {int32,int64}, got ",
                                       sizes.DebugString());
    return sizes.dtype() == DT_INT32 ? TensorShapeUtils::MakeShape(sizes.vec<int32>(), out)
                                     : TensorShapeUtils::MakeShape(sizes.vec<int64>(), out);
}

} // namespace tensor

inline Status TensorShapeUtils::MakeShape(const Tensor &sizes, TensorShape *out)
{
    return tensor::MakeShape(sizes, out);
}

} // namespace tensorflow
