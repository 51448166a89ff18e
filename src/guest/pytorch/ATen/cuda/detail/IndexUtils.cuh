#pragma once

#include "../../../kb_torch.h"
#include "TensorInfo.cuh"

namespace at::cuda::detail
{

inline bool canUse32BitIndexMath(const Tensor &tensor, int64_t limit = INT32_MAX)
{
    int64_t last = 0;
    for (int i = 0; i < tensor.dim(); i++) last += (tensor.size(i) - 1) * tensor.stride(i);
    return tensor.numel() < limit && (!tensor.numel() || last < limit);
}

template <class T, class Index> TensorInfo<T, Index> getTensorInfo(const Tensor &tensor)
{
    return {tensor.data_ptr<T>(), int(tensor.dim()), tensor.sizes().data(),
            tensor.strides().data()};
}

} // namespace at::cuda::detail
