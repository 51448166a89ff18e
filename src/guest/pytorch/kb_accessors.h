/* Accessors, which index a tensor's memory by its strides. A packed one holds its own copy of the
 * sizes and strides, so it can be passed to a kernel. */
#pragma once

#include "kb_macros.h"

namespace c10
{
template <class T> class ArrayRef;
}

namespace at
{

template <class T> struct DefaultPtrTraits {
    using PtrType = T *;
};
template <class T> struct RestrictPtrTraits {
    using PtrType = T *__restrict__;
};

template <class T, size_t N, template <class> class PtrTraits = DefaultPtrTraits,
          class index_t = int64_t>
class TensorAccessor;

/* What indexing gives: an accessor with one dimension fewer, or a vector's item. */
template <class T, size_t N, template <class> class PtrTraits, class index_t> struct AccessorItem {
    using type = TensorAccessor<T, N - 1, PtrTraits, index_t>;
    static C10_HOST_DEVICE type get(T *first, const index_t *sizes, const index_t *strides)
    {
        return {first, sizes + 1, strides + 1};
    }
};
template <class T, template <class> class PtrTraits, class index_t>
struct AccessorItem<T, 1, PtrTraits, index_t> {
    using type = T &;
    static C10_HOST_DEVICE T &get(T *item, const index_t *, const index_t *) { return *item; }
};

#define KB_ACCESS                                                           \
    using PtrType = typename PtrTraits<T>::PtrType;                         \
    using Item = AccessorItem<T, N, PtrTraits, index_t>;                    \
    C10_HOST_DEVICE index_t size(index_t i) const { return sizes_[i]; }     \
    C10_HOST_DEVICE index_t stride(index_t i) const { return strides_[i]; } \
    C10_HOST_DEVICE T *data() const { return data_; }                       \
    c10::ArrayRef<index_t> sizes() const { return {sizes_, N}; }            \
    c10::ArrayRef<index_t> strides() const { return {strides_, N}; }        \
    C10_HOST_DEVICE typename Item::type operator[](index_t i) const         \
    {                                                                       \
        return Item::get(data_ + strides_[0] * i, sizes_, strides_);        \
    }

template <class T, size_t N, template <class> class PtrTraits, class index_t> class TensorAccessor
{
public:
    KB_ACCESS
    C10_HOST_DEVICE TensorAccessor(T *data, const index_t *sizes, const index_t *strides)
        : data_(data), sizes_(sizes), strides_(strides)
    {
    }

protected:
    PtrType data_;
    const index_t *sizes_, *strides_;
};

template <class T, size_t N, template <class> class PtrTraits = DefaultPtrTraits,
          class index_t = int64_t>
class GenericPackedTensorAccessor
{
public:
    KB_ACCESS
    template <class Index>
    C10_HOST_DEVICE GenericPackedTensorAccessor(T *data, const Index *sizes, const Index *strides)
        : data_(data)
    {
        for (size_t i = 0; i < N; i++)
            sizes_[i] = index_t(sizes[i]), strides_[i] = index_t(strides[i]);
    }

    GenericPackedTensorAccessor transpose(index_t a, index_t b) const
    {
        CUDA_KERNEL_ASSERT(size_t(a) < N && size_t(b) < N);
        GenericPackedTensorAccessor swapped = *this;
        swapped.sizes_[a] = sizes_[b], swapped.strides_[a] = strides_[b];
        swapped.sizes_[b] = sizes_[a], swapped.strides_[b] = strides_[a];
        return swapped;
    }

protected:
    PtrType data_;
    index_t sizes_[N], strides_[N];
};

#undef KB_ACCESS

template <class T, size_t N, template <class> class PtrTraits = DefaultPtrTraits,
          class index_t = int64_t>
using PackedTensorAccessor = GenericPackedTensorAccessor<T, N, PtrTraits, index_t>;
template <class T, size_t N, template <class> class PtrTraits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, PtrTraits, int32_t>;
template <class T, size_t N, template <class> class PtrTraits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, PtrTraits, int64_t>;

} // namespace at
