// Kernels that synchronise their grid, and one that only asks for its place in it.
#include <cooperative_groups.h>

namespace cg = cooperative_groups;

__device__ __noinline__ void wait_for_all() { cg::this_grid().sync(); }

// Each turn, every element takes its neighbour's value, by way of shared memory.
static __global__ void rotate(int *x, int turns)
{
    __shared__ int held[256];
    cg::grid_group grid = cg::this_grid();
    for (int turn = 0; turn < turns; turn++) {
        held[threadIdx.x] = x[(grid.thread_rank() + 1) % grid.size()];
        grid.sync();
        x[grid.thread_rank()] = held[threadIdx.x];
        grid.sync();
    }
}

namespace
{
__global__ void reverse(int *x)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x, other = x[gridDim.x * blockDim.x - 1 - i];
    wait_for_all();
    x[i] = other;
}
} // namespace

template <class T> __global__ void normalize(T *y, const T *x, T *sum, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(sum, x[i]);
    cg::this_grid().sync();
    if (i < n) y[i] = x[i] / *sum;
}

__global__ void count(int *total) { atomicAdd(total, cg::this_grid().thread_rank() % 2); }

#ifdef WITH_HOST_CODE
cudaError_t launch_rotate(int *x, int blocks, int turns)
{
    void *args[] = {&x, &turns};
    return cudaLaunchCooperativeKernel((void *)rotate, blocks, 32, args);
}
#endif
