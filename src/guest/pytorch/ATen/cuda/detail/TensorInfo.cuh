/* A tensor's address, sizes and strides as a kernel's argument, for any number of dimensions. */
#pragma once

#include "../../../kb_errors.h"

#define MAX_TENSORINFO_DIMS 25

namespace at::cuda::detail
{

template <class T, class Index> struct TensorInfo {
    T *data = nullptr;
    Index sizes[MAX_TENSORINFO_DIMS], strides[MAX_TENSORINFO_DIMS];
    int dims = 0;

    TensorInfo() {}
    template <class Given>
    TensorInfo(T *first, int count, const Given *its_sizes, const Given *its_strides)
        : data(first), dims(count)
    {
        TORCH_CHECK(dims < MAX_TENSORINFO_DIMS, "a TensorInfo must have fewer than 25 dimensions");
        for (int i = 0; i < dims; i++)
            sizes[i] = Index(its_sizes[i]), strides[i] = Index(its_strides[i]);
    }

    void reduceDim(int dim)
    {
        TORCH_CHECK(dim >= 0 && dim < dims, "expected dim between 0 and dims - 1");
        sizes[dim] = 1;
    }
    C10_HOST_DEVICE bool isContiguous() const { return dims == 1 && strides[0] == 1; }
};

/* Finds an item from its row-major position. A `dims` of -1 stands for info.dims. */
template <class T, class Index, int dims> struct IndexToOffset {
    static C10_HOST_DEVICE Index get(Index position, const TensorInfo<T, Index> &info)
    {
        Index offset = 0;
        for (int i = (dims < 0 ? info.dims : dims) - 1; i > 0; i--) {
            offset += position % info.sizes[i] * info.strides[i];
            position /= info.sizes[i];
        }
        return offset + position * info.strides[0];
    }
};

} // namespace at::cuda::detail
