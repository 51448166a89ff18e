/* Adds the slices' results, always in the same order.
 *
 * Block   256 threads. With few slices, each sums one element; with many, 8 warps share 32 of them.
 * Why     the sums are doubles, so that a thousand slices add no error of their own.
 */
#pragma once

#include "problem.cuh"

namespace detail
{

enum { SUM_THREADS = 256 };

template <int SHARES>
__global__ void __launch_bounds__(SUM_THREADS)
    sum_slices(float *c, const float *parts, int64_t size, int slices)
{
    constexpr int WIDTH = SUM_THREADS / SHARES;
    __shared__ double sums[SHARES][WIDTH];
    int share = threadIdx.x / WIDTH, lane = threadIdx.x % WIDTH;
    int64_t at = int64_t(blockIdx.x) * WIDTH + lane;
    double sum = 0;
    if (at < size) {
#pragma unroll 4
        for (int slice = share; slice < slices; slice += SHARES) sum += parts[slice * size + at];
    }
    if (SHARES > 1) {
        sums[share][lane] = sum;
        __syncthreads();
        for (int other = 1; !share && other < SHARES; other++) sum += sums[other][lane];
    }
    if (!share && at < size) c[at] = float(sum);
}

} // namespace detail
