/* TensorFlow's TensorShape and PartialTensorShape. */
#pragma once

#include "kb_eigen.h"

namespace tensorflow
{

struct TensorShapeDim {
    int64 size;
};

class PartialTensorShape /* An unknown rank or length is -1. */
{
protected:
    int rank_ = -1;
    TensorShapeDim dims_[32] = {};

    [[noreturn]] KB_COLD void lacks(int axis) const
    {
        __kb::tf::raise({+"there is no dimension ", axis, +" in the shape ", DebugString()});
    }
    int checked(int axis, int end) const
    {
        if (axis < 0 || axis >= end) lacks(axis);
        return axis;
    }

public:
    PartialTensorShape() = default;
    template <class Sizes, class = decltype(int64(*std::declval<Sizes>().begin()))>
    explicit PartialTensorShape(const Sizes &sizes) : rank_(0)
    {
        for (auto size : sizes) AddDim(size);
    }
    PartialTensorShape(std::initializer_list<int64> sizes) : rank_(0)
    {
        for (int64 size : sizes) AddDim(size);
    }

    static constexpr int MaxDimensions() { return 32; }
    int dims() const { return rank_; }
    bool unknown_rank() const { return rank_ < 0; }
    int64 dim_size(int axis) const { return dims_[checked(axis, rank_)].size; }
    std::vector<int64> dim_sizes() const { return {sizes(), sizes() + (end() - begin())}; }
    const int64 *sizes() const { return &dims_->size; }
    const TensorShapeDim *begin() const { return dims_; }
    const TensorShapeDim *end() const { return dims_ + (rank_ < 0 ? 0 : rank_); }
    bool IsFullyDefined() const { return num_elements() >= 0; }

    int64 num_elements() const
    {
        uint64 count = 1;
        for (TensorShapeDim dim : *this) {
            if (dim.size < 0) return -1;
            count *= dim.size;
        }
        return rank_ < 0 ? -1 : count;
    }

    void set_dim(int axis, int64 size) { dims_[checked(axis, rank_)].size = size; }
    void AddDim(int64 size)
    {
        if (rank_ >= 0) InsertDim(rank_, size);
    }
    KB_APART void InsertDim(int axis, int64 size)
    {
        if (rank_ == MaxDimensions()) __kb::tf::raise({+"a shape has more than 32 dimensions"});
        checked(axis, rank_ + 1);
        memmove(dims_ + axis + 1, dims_ + axis, (rank_++ - axis) * sizeof *dims_);
        dims_[axis].size = size;
    }
    void AppendShape(const PartialTensorShape &other)
    {
        for (TensorShapeDim dim : PartialTensorShape(other)) AddDim(dim.size);
        if (other.unknown_rank()) rank_ = -1;
    }
    /* A negative bound counts from the end: -1 is after the last dimension. */
    void RemoveDimRange(int first, int end)
    {
        first = checked(first < 0 ? rank_ + first + 1 : first, rank_ + 1);
        end = checked(end < 0 ? rank_ + end + 1 : end, rank_ + 1);
        if (first >= end) return;
        memmove(dims_ + first, dims_ + end, (rank_ - end) * sizeof *dims_);
        rank_ -= end - first;
    }
    void RemoveDim(int axis) { RemoveDimRange(checked(axis, rank_), axis + 1); }
    void RemoveLastDims(int count) { RemoveDimRange(checked(rank_ - count, rank_ + 1), rank_); }

    bool IsIdenticalTo(const PartialTensorShape &other) const
    {
        return rank_ == other.rank_ &&
               !memcmp(dims_, other.dims_, (end() - begin()) * sizeof *dims_);
    }
    bool IsCompatibleWith(const PartialTensorShape &other) const
    {
        if (rank_ != other.rank_) return unknown_rank() || other.unknown_rank();
        for (int axis = 0; axis < rank_; axis++) {
            int64 a = dims_[axis].size, b = other.dims_[axis].size;
            if (a != b && a >= 0 && b >= 0) return false;
        }
        return true;
    }
    template <class Shape> bool AsTensorShape(Shape *out) const
    {
        if (IsFullyDefined()) static_cast<PartialTensorShape &>(*out) = *this;
        return IsFullyDefined();
    }

    KB_APART string DebugString() const
    {
        if (unknown_rank()) return "<unknown>";
        __kb::Text out;
        for (const TensorShapeDim &dim : *this) {
            out << (&dim == dims_ ? "" : ",");
            dim.size < 0 ? out << "?" : out << dim.size;
        }
        return __kb::join({+"[", out.text, +"]"});
    }
};

template <class Stream> Stream &operator<<(Stream &out, const PartialTensorShape &shape)
{
    return out << shape.DebugString(), out;
}

/* A negative or overflowing size is refused when a tensor is made with the shape. */
class TensorShape : public PartialTensorShape
{
public:
    TensorShape() { rank_ = 0; }
    template <class Sizes, class = decltype(int64(*std::declval<Sizes>().begin()))>
    explicit TensorShape(const Sizes &sizes) : PartialTensorShape(sizes)
    {
    }
    TensorShape(std::initializer_list<int64> sizes) : PartialTensorShape(sizes) {}

    void Clear() { rank_ = 0; }
    bool IsSameSize(const TensorShape &other) const { return IsIdenticalTo(other); }
    bool operator==(const TensorShape &other) const { return IsIdenticalTo(other); }
    bool operator!=(const TensorShape &other) const { return !IsIdenticalTo(other); }

    Status AddDimWithStatus(int64 size) { return InsertDimWithStatus(rank_, size); }
    Status InsertDimWithStatus(int axis, int64 size)
    {
        int64 count;
        if (size < 0) return errors::InvalidArgument("Expected a non-negative size, got ", size);
        if (axis < 0 || axis > rank_ || rank_ == MaxDimensions() ||
            __builtin_mul_overflow(num_elements(), size, &count))
            return errors::InvalidArgument("Cannot add the size ", size, " to ", DebugString());
        return InsertDim(axis, size), Status();
    }
    Status SetDimWithStatus(int axis, int64 size)
    {
        if (axis < 0 || axis >= rank_) return errors::InvalidArgument("No dimension ", axis);
        return RemoveDim(axis), InsertDimWithStatus(axis, size);
    }
    Status AppendShapeWithStatus(const TensorShape &other)
    {
        for (TensorShapeDim dim : TensorShape(other))
            TF_RETURN_IF_ERROR(AddDimWithStatus(dim.size));
        return {};
    }
    static Status BuildTensorShape(absl::Span<const int64> sizes, TensorShape *out)
    {
        out->Clear();
        for (int64 size : sizes) TF_RETURN_IF_ERROR(out->AddDimWithStatus(size));
        return {};
    }

    template <int rank, class I = Eigen::DenseIndex> Eigen::DSizes<I, rank> AsEigenDSizes() const
    {
        if (rank != rank_)
            __kb::tf::raise({+"asked for ", rank, +" dimensions of the shape ", DebugString()});
        Eigen::DSizes<I, rank> sizes;
        for (int axis = 0; axis < rank; axis++) sizes[axis] = I(dims_[axis].size);
        return sizes;
    }
};

class __attribute__((abi_tag("kb"))) Tensor;

struct TensorShapeUtils {
    static Status MakeShape(const Tensor &sizes, TensorShape *out);
    static bool IsScalar(const TensorShape &shape) { return shape.dims() == 0; }
    static bool IsVector(const TensorShape &shape) { return shape.dims() == 1; }
    static bool IsVectorOrHigher(const TensorShape &shape) { return shape.dims() >= 1; }
    static bool IsMatrix(const TensorShape &shape) { return shape.dims() == 2; }
    static bool IsMatrixOrHigher(const TensorShape &shape) { return shape.dims() >= 2; }
    static bool IsSquareMatrix(const TensorShape &shape)
    {
        return IsMatrix(shape) && shape.dim_size(0) == shape.dim_size(1);
    }
    static bool StartsWith(const TensorShape &shape, const TensorShape &part)
    {
        return shape.dims() >= part.dims() &&
               !memcmp(shape.begin(), part.begin(), part.dims() * sizeof(int64));
    }
    static bool EndsWith(const TensorShape &shape, const TensorShape &part)
    {
        return shape.dims() >= part.dims() &&
               !memcmp(shape.end() - part.dims(), part.begin(), part.dims() * sizeof(int64));
    }
    template <class T> static Status MakeShape(const T *sizes, int64 count, TensorShape *out)
    {
        out->Clear();
        for (int64 i = 0; i < count; i++) TF_RETURN_IF_ERROR(out->AddDimWithStatus(sizes[i]));
        return {};
    }
    template <class Sizes> static Status MakeShape(const Sizes &sizes, TensorShape *out)
    {
        return MakeShape(sizes.data(), sizes.size(), out);
    }
};

} // namespace tensorflow
