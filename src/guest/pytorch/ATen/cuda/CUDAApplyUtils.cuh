/* Sources include this mostly for its atomics and its launch sizes. */
#pragma once

#include "../../kb_atomics.h"
#include "../../kb_cuda.h"
#include "detail/IndexUtils.cuh"

namespace at::cuda
{

template <class T> C10_HOST_DEVICE T ATenCeilDiv(T a, T b) { return ceil_div(a, b); }

constexpr int getApplyBlockSize() { return 512; }
inline dim3 getApplyBlock(int threads = getApplyBlockSize()) { return dim3(threads); }

template <int step = 1>
bool getApplyGrid(uint64_t count, dim3 &grid, DeviceIndex device, int threads = getApplyBlockSize())
{
    uint64_t blocks = ceil_div<uint64_t>(count, uint64_t(threads) * step);
    if (device != -1) grid = dim3(unsigned(blocks < INT32_MAX ? blocks : INT32_MAX));
    return device != -1;
}

} // namespace at::cuda
