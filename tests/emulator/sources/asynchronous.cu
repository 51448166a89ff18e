// Asynchronous copies and the barriers that track them, as libcu++ and as inline PTX.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cuda_pipeline.h>

#include <cuda/barrier>

namespace cg = cooperative_groups;

// Thread t copies its first t % 17 bytes of 16, and the rest become zeros.
__global__ void copies_with_zeros(uint4 *y, const uint4 *x)
{
    __shared__ uint4 staged[64];
    unsigned t = threadIdx.x, to = __cvta_generic_to_shared(staged + t);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(x + t),
                 "r"(t % 17));
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    y[t] = staged[63 - t];
}

__global__ void sums_in_stages(int *y, const int *x, int stages)
{
    __shared__ int staged[2][64];
    int t = threadIdx.x, sum = 0;
    for (int stage = 0; stage <= stages; stage++) {
        if (stage < stages)
            __pipeline_memcpy_async(&staged[stage % 2][t], x + stage * 64 + t, sizeof *x);
        __pipeline_commit();
        __pipeline_wait_prior(1);
        __syncthreads();
        if (stage) sum += staged[(stage - 1) % 2][63 - t];
        __syncthreads();
    }
    y[t] = sum;
}

// Each round passes values one warp along, with an mbarrier and no __syncthreads().
__global__ void rotates(int *y, const int *x, int rounds)
{
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ alignas(16) int values[320];
    auto block = cg::this_thread_block();
    int t = threadIdx.x;
    if (!t) init(&barrier, block.size());
    block.sync();
    cuda::memcpy_async(block, values, x, cuda::aligned_size_t<16>(sizeof values), barrier);
    barrier.arrive_and_wait();
    for (int round = 0; round < rounds; round++) {
        int next = values[(t + 32) % 320];
        barrier.wait(barrier.arrive());
        values[t] = next + 1;
        barrier.arrive_and_wait();
    }
    y[t] = values[t];
}
