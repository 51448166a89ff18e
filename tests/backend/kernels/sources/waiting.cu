// Correct kernels whose threads pass values in every way that CUDA allows, spinning included.
#include <cooperative_groups.h>

__device__ int warp_sum(int *values, int lane)
{
    for (int k = 16; k; k /= 2) {
        if (lane < k) values[lane] += values[lane + k];
        __syncwarp();
    }
    return values[0];
}

// The last block to finish adds up every block's part.
__global__ void last_block_sums(int *total, int *parts, unsigned *done, const int *x, int n)
{
    __shared__ int values[32];
    __shared__ bool is_last;
    int i = blockIdx.x * 32 + threadIdx.x;
    values[threadIdx.x] = i < n ? x[i] : 0;
    __syncwarp();
    int sum = warp_sum(values, threadIdx.x);
    if (threadIdx.x == 0) {
        parts[blockIdx.x] = sum;
        __threadfence();
        is_last = atomicInc(done, gridDim.x) == gridDim.x - 1;
    }
    __syncthreads();
    if (!is_last) return;
    for (int block = threadIdx.x; block < gridDim.x; block += 32) atomicAdd(total, parts[block]);
    if (threadIdx.x == 0) *done = 0;
}

__global__ void counts_under_lock(int *total, int *lock)
{
    while (atomicCAS(lock, 0, 1)) {
    }
    __threadfence();
    *total += 1;
    __threadfence();
    atomicExch(lock, 0);
}

// Threads take turns from the last to the first, so all but the last start by waiting.
__global__ void takes_turns(int *order, int *turn)
{
    int count = gridDim.x * blockDim.x, own = blockIdx.x * blockDim.x + threadIdx.x;
    while (atomicAdd(turn, 0) != count - 1 - own) {
    }
    __threadfence();
    order[own] = own + 1 < count ? order[own + 1] + 1 : 0;
    __threadfence();
    atomicAdd(turn, 1);
}

// A hand-written grid barrier, after which each block reads what the next block wrote.
__global__ void meets_by_hand(int *y, int *slots, int *arrived)
{
    slots[blockIdx.x * blockDim.x + threadIdx.x] = blockIdx.x;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(arrived, 1);
        while (*(volatile int *)arrived < gridDim.x) {
        }
        __threadfence();
    }
    __syncthreads();
    y[blockIdx.x * blockDim.x + threadIdx.x] =
        slots[(blockIdx.x + 1) % gridDim.x * blockDim.x + threadIdx.x];
}

__global__ void meets_as_a_grid(int *y, int *slots)
{
    auto grid = cooperative_groups::this_grid();
    int own = grid.thread_rank(), next = (own + blockDim.x) % grid.size();
    slots[own] = blockIdx.x;
    grid.sync();
    int seen = slots[next];
    grid.sync();
    slots[own] = -1;
    y[own] = seen;
}

// One thread sets a flag that the rest of its block spins on.
__global__ void signals(int *y, int setter)
{
    __shared__ volatile int flag;
    __shared__ int message;
    if (threadIdx.x == 0) flag = 0;
    __syncthreads();
    if (threadIdx.x == setter) {
        message = 42;
        __threadfence_block();
        flag = 1;
    }
    while (!flag) {
    }
    __threadfence_block();
    y[threadIdx.x] = message;
}

// Each half of a warp synchronises separately, after the warp's last 8 lanes have returned.
__global__ void halves(int *y)
{
    __shared__ int values[64];
    int t = threadIdx.x;
    if (t % 32 >= 24) return;
    values[t] = t;
    __syncwarp(0xffffu << (t & 16));
    y[t] = values[t ^ 7];
}

// Lane 2 reads what lane 0 wrote. They never synchronise with each other, but both do with lane 1.
__global__ void relays(int *y)
{
    __shared__ int value;
    if (threadIdx.x == 0) value = 5;
    if (threadIdx.x < 2) __syncwarp(3);
    if (threadIdx.x == 1 || threadIdx.x == 2) __syncwarp(6);
    if (threadIdx.x == 2) *y = value;
}

__global__ void raises_one_flag(int *found, const int *x, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && x[i] % 2) *found = 1;
}

__global__ void neighbouring_bytes(unsigned char *y, const unsigned char *x, int n)
{
    extern __shared__ uchar4 staged[];
    int t = threadIdx.x;
    if (t >= n) return;
    if (t % 4 == 0) staged[t / 4] = reinterpret_cast<const uchar4 *>(x)[t / 4];
    __syncthreads();
    y[t] = reinterpret_cast<unsigned char *>(staged)[n - 1 - t];
}

__constant__ int weights[4] = {1, 10, 100, 1000};
__device__ int calls;

__global__ void bins_in_shared(int *total, const int *x, int n)
{
    static const int signs[] = {1, -1};
    __shared__ int bins[4];
    if (threadIdx.x < 4) bins[threadIdx.x] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd(&bins[x[i] % 4], signs[x[i] < 0]);
    __syncthreads();
    if (threadIdx.x < 4) atomicAdd(total, bins[threadIdx.x] * weights[threadIdx.x]);
    atomicAdd(&calls, 1);
}

__global__ void uses_the_heap(int *y)
{
    int *own = (int *)malloc(blockDim.x * sizeof(int));
    for (int i = 0; i < blockDim.x; i++) own[i] = 2 * i;
    y[threadIdx.x] = own[threadIdx.x];
    free(own);
}

__global__ void doubles(int *y, const int *x) { y[threadIdx.x] = 2 * x[threadIdx.x]; }

void doubles_by_copies(int *y, const int *x, int n)
{
    int *memory;
    cudaMalloc(&memory, n * sizeof *x);
    cudaMemcpy(memory, x, n * sizeof *x, cudaMemcpyDefault);
    doubles<<<1, n>>>(memory, memory);
    cudaMemcpy(y, memory, n * sizeof *x, cudaMemcpyDefault);
    cudaFree(memory);
}

// Reads the lane registers, the only inline PTX that runs on the CPU.
__global__ void reads_lane(unsigned (*y)[6])
{
    unsigned *own = y[threadIdx.x];
    asm("mov.u32 %0, %%laneid;" : "=r"(own[0]));
    asm("mov.u32 %0, %%lanemask_eq;" : "=r"(own[1]));
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(own[2]));
    asm("mov.u32 %0, %%lanemask_le;" : "=r"(own[3]));
    asm volatile("mov.u32 %0, %%lanemask_ge;" : "=r"(own[4]));
    asm volatile("mov.u32 %0, %lanemask_gt;" : "=r"(own[5]));
}
