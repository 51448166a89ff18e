#pragma once

#include "../../../kb_errors.h"

/* A grid-stride loop. It counts in 64 bits, so that the last step cannot overflow `i`. */
#define CUDA_KERNEL_LOOP_TYPE(i, n, Index)                               \
    int64_t _i_n_d_e_x = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; \
    for (Index i = _i_n_d_e_x; _i_n_d_e_x < (n); i = _i_n_d_e_x += blockDim.x * gridDim.x)
#define CUDA_KERNEL_LOOP(i, n) CUDA_KERNEL_LOOP_TYPE(i, n, int)

namespace at::cuda::detail
{

constexpr int CUDA_NUM_THREADS = 1024;

inline int GET_BLOCKS(int64_t count, int64_t threads = CUDA_NUM_THREADS)
{
    int64_t blocks = (count - 1) / threads + 1;
    TORCH_CHECK(count > 0 && blocks <= INT32_MAX, "cannot launch a grid of ", count, " threads");
    return int(blocks);
}

} // namespace at::cuda::detail
