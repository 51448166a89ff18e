#pragma once

#include "../../../kb_atomics.h"

namespace at::native
{

template <class T, class Index>
__device__ void fastAtomicAdd(T *items, Index index, const Index /* count */, T value, bool)
{
    gpuAtomicAdd(items + index, value);
}

} // namespace at::native
