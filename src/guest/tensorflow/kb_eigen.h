/* The part of Eigen that an op needs to reach its tensors' items and its device. There is no
 * arithmetic: a tensor can only be indexed, filled or copied. */
#pragma once

#include <cuda_runtime_api.h>

#include "kb_status.h"

namespace __kb::tf
{

inline void check_cuda(cudaError_t status)
{
    if (status != cudaSuccess) raise({+"CUDA error: ", cudaGetErrorString(status)});
}

template <class T> struct Constant { /* The result of `tensor.constant(value)`. */
    T value;
};

/* The result of `tensor.device(device)`. */
template <class Map, class Device> struct OnDevice {
    const Map &to;
    const Device &device;

    template <class T> void operator=(const Constant<T> &constant) const
    {
        device.fill(to.data(), to.data() + to.size(), constant.value);
    }
    template <class Other> auto operator=(const Other &from) const -> decltype(void(from.data()))
    {
        static_assert(std::is_same_v<typename Map::Scalar, typename Other::Scalar>);
        if (from.size() != to.size()) raise({+"cannot assign a tensor of another size"});
        device.memcpy(to.data(), from.data(), to.size() * sizeof *to.data());
    }
};

} // namespace __kb::tf

namespace Eigen
{

using Index = ptrdiff_t;
using DenseIndex = ptrdiff_t;
enum { ColMajor = 0, RowMajor = 1, Unaligned = 0, Aligned = 16 };

template <class T, size_t count> struct array {
    T items[count ? count : 1];
    C10_HOST_DEVICE T &operator[](size_t i) { return items[i]; }
    C10_HOST_DEVICE const T &operator[](size_t i) const { return items[i]; }
    static constexpr C10_HOST_DEVICE size_t size() { return count; }
    C10_HOST_DEVICE const T *data() const { return items; }
    C10_HOST_DEVICE const T *begin() const { return items; }
    C10_HOST_DEVICE const T *end() const { return items + count; }
};

template <class I, int rank> struct DSizes : array<I, rank> {
    template <class... Sizes, class = std::enable_if_t<(std::is_integral_v<Sizes> && ...)>>
    C10_HOST_DEVICE DSizes(Sizes... sizes) : array<I, rank>{{I(sizes)...}}
    {
    }
    template <class J>
    C10_HOST_DEVICE DSizes(const array<J, size_t(rank)> &sizes) : array<I, rank>{}
    {
        for (int i = 0; i < rank; i++) (*this)[i] = I(sizes[i]);
    }
    C10_HOST_DEVICE I TotalSize() const
    {
        I count = 1;
        for (int i = 0; i < rank; i++) count *= (*this)[i];
        return count;
    }
};

template <class T> struct NumTraits {
    static C10_HOST_DEVICE T highest() { return most; }
    static C10_HOST_DEVICE T lowest() { return least; }
    static C10_HOST_DEVICE T epsilon() { return step; }
    static C10_HOST_DEVICE T infinity() { return T(HUGE_VALF); }
    static C10_HOST_DEVICE T quiet_NaN() { return T(NAN); }
    enum {
        IsInteger = std::is_integral_v<T>,
        IsSigned = std::numeric_limits<T>::is_signed,
        IsComplex = 0
    };

private: /* Device code can read a constant only if it is a plain number. */
    static constexpr bool is_half = std::is_same_v<T, half>, is_plain = std::is_arithmetic_v<T>;
    static_assert(is_plain || is_half || std::is_same_v<T, bfloat16>);
    using Plain = std::conditional_t<is_plain, T, float>;
    using Limits = std::numeric_limits<Plain>;
    static constexpr Plain most = is_plain ? Limits::max() : Plain(is_half ? 65504 : 0x1.fep127f);
    static constexpr Plain least = is_plain ? Limits::lowest() : Plain(-most);
    static constexpr Plain step = is_plain ? Limits::epsilon() : Plain(is_half ? 0x1p-10 : 0x1p-7);
};

template <class T> constexpr C10_HOST_DEVICE T divup(T a, __kb::NotDeduced<T> b)
{
    return (a + b - 1) / b;
}

struct DefaultDevice {
    void memcpy(void *to, const void *from, size_t size) const { ::memmove(to, from, size); }
    void memcpyHostToDevice(void *to, const void *from, size_t size) const
    {
        memcpy(to, from, size);
    }
    void memcpyDeviceToHost(void *to, const void *from, size_t size) const
    {
        memcpy(to, from, size);
    }
    void memset(void *to, int byte, size_t size) const { ::memset(to, byte, size); }
    template <class T> void fill(T *begin, T *end, const T &value) const
    {
        while (begin != end) *begin++ = value;
    }
    void *allocate(size_t size) const { return malloc(size); }
    void deallocate(void *memory) const { free(memory); }
    void synchronize() const {}
    int numThreads() const { return 1; }
};

struct TensorOpCost {
    TensorOpCost(double = 0, double = 0, double = 0, bool = false, double = 1) {}
};

struct ThreadPoolDevice : DefaultDevice { /* It has one thread: the caller's. */
    template <class Work> void parallelFor(Index count, const TensorOpCost &, Work work) const
    {
        if (count > 0) work(Index(0), count);
    }
};

struct GpuDevice {
    /* The default stream, which kernbind maps to the caller's. */
    const cudaStream_t &stream() const { return stream_; }
    bool ok() const { return cudaPeekAtLastError() == cudaSuccess; }
    void synchronize() const { __kb::tf::check_cuda(cudaStreamSynchronize(stream_)); }

    void memcpy(void *to, const void *from, size_t size) const
    {
        copy(to, from, size, cudaMemcpyDeviceToDevice);
    }
    void memcpyHostToDevice(void *to, const void *from, size_t size) const
    {
        copy(to, from, size, cudaMemcpyHostToDevice);
    }
    void memcpyDeviceToHost(void *to, const void *from, size_t size) const
    {
        copy(to, from, size, cudaMemcpyDeviceToHost);
    }
    void memset(void *to, int byte, size_t size) const
    {
        if (size) __kb::tf::check_cuda(cudaMemsetAsync(to, byte, size, stream_));
    }
    template <class T> void fill(T *begin, T *end, const T &value) const
    {
        const unsigned char *bytes = (const unsigned char *)&value;
        size_t count = end - begin;
        if (!count || !::memcmp(bytes, bytes + 1, sizeof(T) - 1))
            return memset(begin, *bytes, count * sizeof(T));
        /* Set one item and keep doubling it. This needs no kernel, and a graph can capture it. */
        for (size_t i = 0; i < sizeof(T); i++) memset((char *)begin + i, bytes[i], 1);
        for (size_t done = 1; done < count; done *= 2)
            memcpy(begin + done, begin, (done < count - done ? done : count - done) * sizeof(T));
    }
    void *allocate(size_t size) const
    {
        void *memory = nullptr;
        __kb::tf::check_cuda(cudaMalloc(&memory, size));
        return memory;
    }
    void deallocate(void *memory) const { cudaFree(memory); }

#define KB_ATTRIBUTE(name, which) \
    int name() const { return attribute(cudaDevAttr##which); }
#define KB_BOTH_NAMES(before, after, which) \
    KB_ATTRIBUTE(before##Gpu##after, which) KB_ATTRIBUTE(before##Cuda##after, which)
    KB_BOTH_NAMES(getNum, MultiProcessors, MultiProcessorCount)
    KB_BOTH_NAMES(max, ThreadsPerBlock, MaxThreadsPerBlock)
    KB_BOTH_NAMES(max, ThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor)
    KB_ATTRIBUTE(sharedMemPerBlock, MaxSharedMemoryPerBlock)
    KB_ATTRIBUTE(majorDeviceVersion, ComputeCapabilityMajor)
    KB_ATTRIBUTE(minorDeviceVersion, ComputeCapabilityMinor)
#undef KB_BOTH_NAMES
#undef KB_ATTRIBUTE

private:
    cudaStream_t stream_ = nullptr;

    void copy(void *to, const void *from, size_t size, cudaMemcpyKind kind) const
    {
        if (size) __kb::tf::check_cuda(cudaMemcpyAsync(to, from, size, kind, stream_));
    }
    static int attribute(cudaDeviceAttr which)
    {
        int device = 0, value = 0;
        __kb::tf::check_cuda(cudaGetDevice(&device));
        __kb::tf::check_cuda(cudaDeviceGetAttribute(&value, which, device));
        return value;
    }
};

template <class T, int rank, int options = ColMajor, class I = DenseIndex>
struct Tensor; /* Only a name for TensorMap. */

template <class Of, int alignment = Unaligned> class TensorMap;

template <class T, int rank, class I, int alignment>
class TensorMap<Tensor<T, rank, RowMajor, I>, alignment>
{
    T *items_;
    DSizes<I, rank> sizes_;

public:
    using Scalar = std::remove_const_t<T>;
    using Index = I;
    using Dimensions = DSizes<I, rank>;
    enum { NumIndices = rank, NumDimensions = rank };

    template <class... Sizes>
    C10_HOST_DEVICE TensorMap(T *items, const Sizes &...sizes) : items_(items), sizes_(sizes...)
    {
    }
    TensorMap(const TensorMap &) = default;
    template <class U, int other, class = std::enable_if_t<std::is_convertible_v<U *, T *>>>
    C10_HOST_DEVICE TensorMap(const TensorMap<Tensor<U, rank, RowMajor, I>, other> &map)
        : items_(map.data()), sizes_(map.dimensions())
    {
    }

    C10_HOST_DEVICE T *data() const { return items_; }
    C10_HOST_DEVICE I size() const { return sizes_.TotalSize(); }
    C10_HOST_DEVICE I dimension(size_t axis) const { return sizes_[axis]; }
    C10_HOST_DEVICE const Dimensions &dimensions() const { return sizes_; }

    /* Takes an index for each axis, or one index into all the items. */
    template <class... Indices> C10_HOST_DEVICE T &operator()(Indices... indices) const
    {
        static_assert(sizeof...(indices) == rank || sizeof...(indices) == 1);
        I at = 0;
        [[maybe_unused]] int axis = 0;
        ((at = at * sizes_[axis++] + I(indices)), ...);
        return items_[at];
    }
    template <class J> C10_HOST_DEVICE T &operator()(const array<J, size_t(rank)> &indices) const
    {
        I at = 0;
        for (int axis = 0; axis < rank; axis++) at = at * sizes_[axis] + I(indices[axis]);
        return items_[at];
    }
    C10_HOST_DEVICE T &operator[](I at) const { return items_[at]; }
    C10_HOST_DEVICE T coeff(I at) const { return items_[at]; }
    C10_HOST_DEVICE T &coeffRef(I at) const { return items_[at]; }

    __kb::tf::Constant<Scalar> constant(const Scalar &value) const { return {value}; }
    template <class Device> __kb::tf::OnDevice<TensorMap, Device> device(const Device &on) const
    {
        return {*this, on};
    }
    TensorMap &setConstant(const Scalar &value) { return *this = constant(value); }
    TensorMap &setZero() { return setConstant(Scalar(0)); }

    /* As in Eigen, assignment copies the items. */
    template <class From> TensorMap &operator=(const From &from)
    {
        return device(DefaultDevice()) = from, *this;
    }
    TensorMap &operator=(const TensorMap &from) { return operator= <TensorMap>(from); }
};

} // namespace Eigen

namespace tensorflow
{

template <class T, int axes = 1, class I = Eigen::DenseIndex> struct TTypes {
    template <class U, int count, class J = I>
    using Map = Eigen::TensorMap<Eigen::Tensor<U, count, Eigen::RowMajor, J>, Eigen::Aligned>;
#define KB_MAPS(name, count)                 \
    using name = Map<T, count>;              \
    using Const##name = Map<const T, count>; \
    using Unaligned##name = name;            \
    using UnalignedConst##name = Const##name;
    KB_MAPS(Tensor, axes)
    KB_MAPS(Scalar, 0)
    KB_MAPS(Flat, 1)
    KB_MAPS(Vec, 1)
    KB_MAPS(Matrix, 2)
#undef KB_MAPS
    using Tensor32Bit = Map<T, axes, int>;
};

template <class Map> auto To32Bit(const Map &map)
{
    using Item = std::remove_pointer_t<decltype(map.data())>;
    return typename TTypes<Item, Map::NumIndices>::Tensor32Bit(map.data(), map.dimensions());
}

namespace functor
{
template <class Device, class T> struct SetZeroFunctor {
    void operator()(const Device &device, typename TTypes<T>::Flat out)
    {
        device.memset(out.data(), 0, out.size() * sizeof(T));
    }
};
} // namespace functor

} // namespace tensorflow
