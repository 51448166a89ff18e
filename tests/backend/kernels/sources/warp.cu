/* Threads working together: shared memory, barriers, warp operations, atomics and groups.
 *
 * A kernel with several results writes one row for each, with a column per thread. Nothing here
 * depends on what CUDA leaves undefined, since a real GPU runs it too. */
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

namespace cg = cooperative_groups;

constexpr unsigned ALL = 0xffffffff;
constexpr int TILE = 16;

__device__ int rank_in_block()
{
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

template <class T> struct Column {
    T *next;
    __device__ explicit Column(T *rows) : next(rows + rank_in_block()) {}
    __device__ void put(T value)
    {
        *next = value;
        next += blockDim.x * blockDim.y * blockDim.z;
    }
};

__global__ void transpose(float *out, const float *in, int rows, int columns)
{
    __shared__ float tile[TILE][TILE + 1];
    int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
    if (row < rows && column < columns) tile[threadIdx.y][threadIdx.x] = in[row * columns + column];
    __syncthreads();
    row = blockIdx.y * TILE + threadIdx.x;
    column = blockIdx.x * TILE + threadIdx.y;
    if (row < rows && column < columns) out[column * rows + row] = tile[threadIdx.x][threadIdx.y];
}

__global__ void block_prefix_sums(int *out, const int *in)
{
    extern __shared__ int sums[];
    int i = threadIdx.x;
    sums[i] = in[blockIdx.x * blockDim.x + i];
    for (int step = 1; step < blockDim.x; step *= 2) {
        __syncthreads();
        int earlier = i >= step ? sums[i - step] : 0;
        __syncthreads();
        sums[i] += earlier;
    }
    out[blockIdx.x * blockDim.x + i] = sums[i];
}

__global__ void reverse_a_range(int *out, const int *in, int first, int end)
{
    __shared__ int values[256];
    int i = threadIdx.x;
    if (i < first || i >= end) return;
    values[i] = in[i];
    __syncthreads();
    out[i] = values[first + end - 1 - i];
}

__global__ void block_votes(int *out, const int *flags)
{
    Column<int> results(out);
    int flag = flags[rank_in_block()];
    results.put(__syncthreads_count(flag));
    results.put(__syncthreads_and(flag) != 0);
    results.put(__syncthreads_or(flag) != 0);
}

template <class T> __device__ void shuffle_each_way(T *out, const T *in, int operand, int width)
{
    Column<T> results(out);
    T value = in[rank_in_block()];
    results.put(__shfl_sync(ALL, value, operand, width));
    results.put(__shfl_up_sync(ALL, value, operand, width));
    results.put(__shfl_down_sync(ALL, value, operand, width));
    results.put(__shfl_xor_sync(ALL, value, operand, width));
}

#define SHUFFLE_KERNEL(name, T)                                       \
    __global__ void name(T *out, const T *in, int operand, int width) \
    {                                                                 \
        shuffle_each_way(out, in, operand, width);                    \
    }
SHUFFLE_KERNEL(shuffle_int32, int)
SHUFFLE_KERNEL(shuffle_int64, long long)
SHUFFLE_KERNEL(shuffle_float32, float)
SHUFFLE_KERNEL(shuffle_float64, double)

/* The lanes inside `mask` and those outside it form two teams, which run the same operations. */
__global__ void warp_teams(unsigned *out, const int *in, unsigned mask)
{
    Column<unsigned> results(out);
    int value = in[threadIdx.x], same;
    unsigned team = mask >> threadIdx.x % 32 & 1 ? mask : ~mask;
    results.put(__ballot_sync(team, value > 0));
    results.put(__any_sync(team, value > 2) != 0);
    results.put(__all_sync(team, value > -3) != 0);
    results.put(__shfl_sync(team, value, __ffs(team) - 1));
    results.put(__match_any_sync(team, value));
    results.put(__match_all_sync(team, value, &same));
    results.put(same != 0);
#if __CUDA_ARCH__ >= 800
    results.put(true);
    results.put(__reduce_add_sync(team, value));
    results.put(__reduce_min_sync(team, value));
    results.put(__reduce_max_sync(team, unsigned(value)));
    results.put(__reduce_xor_sync(team, unsigned(value)));
#endif
}

__global__ void rotate_within_warps(int *values, int steps)
{
    __shared__ int slots[128];
    int i = threadIdx.x, value = values[i];
    for (int step = 0; step < steps; step++) {
        slots[i] = value;
        __syncwarp();
        value = slots[i / 32 * 32 + (i + 1) % 32];
        __syncwarp();
    }
    values[i] = value;
}

/* The loop keeps the compiler from flattening the branches, or merging their two calls. */
__global__ void active_in_branches(unsigned *odd, unsigned *even, int rounds)
{
    if (threadIdx.x % 2) {
        odd[threadIdx.x / 2] = __activemask();
    } else {
        for (int i = 0; i < rounds; i++) atomicOr(&even[threadIdx.x / 2], __activemask());
    }
}

__global__ void keep_positive(int *out, int *count, const int *in, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n || in[i] <= 0) return;
    cg::coalesced_group keepers = cg::coalesced_threads();
    int start = 0;
    if (keepers.thread_rank() == 0) start = atomicAdd(count, keepers.size());
    out[keepers.shfl(start, 0) + keepers.thread_rank()] = in[i];
}

__global__ void histogram(unsigned *bins, const unsigned char *in, int n)
{
    __shared__ unsigned local[256];
    for (int i = threadIdx.x; i < 256; i += blockDim.x) local[i] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        atomicAdd_block(&local[in[i]], 1);
    __syncthreads();
    for (int i = threadIdx.x; i < 256; i += blockDim.x) atomicAdd(&bins[i], local[i]);
}

__global__ void integer_atomics(int *cells, unsigned *counters, unsigned long long *wide,
                                const int *in)
{
    int value = in[blockIdx.x * blockDim.x + threadIdx.x];
    atomicAdd(&cells[0], value);
    atomicSub(&cells[1], value);
    atomicMin(&cells[2], value);
    atomicMax(&cells[3], value);
    atomicAnd(&cells[4], value | 0x5550);
    atomicOr(&cells[5], value & 0x5550);
    atomicXor(&cells[6], value);
    atomicInc(&counters[0], 16);
    atomicDec(&counters[1], 16);
    atomicAdd(wide, (unsigned long long)value << 20);
}

__global__ void real_atomics(float *single, double *twice, float *largest, const float *in)
{
    float value = in[blockIdx.x * blockDim.x + threadIdx.x];
    atomicAdd(single, value);
    atomicAdd(twice, value);
    int seen = 0, assumed;
    do {
        assumed = seen;
        seen = atomicCAS((int *)largest, assumed,
                         __float_as_int(fmaxf(value, __int_as_float(assumed))));
    } while (seen != assumed);
}

__global__ void take_tickets(int *tickets, int *displaced, int *cells)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    tickets[i] = atomicAdd(&cells[0], 1);
    displaced[i] = atomicExch(&cells[1], i + 1);
}

__global__ void last_block_sums(int *total, int *partial, unsigned *finished, const int *in)
{
    int sum = in[blockIdx.x * 32 + threadIdx.x];
    for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(ALL, sum, step);
    if (threadIdx.x != 0) return;
    partial[blockIdx.x] = sum;
    __threadfence();
    if (atomicInc(finished, gridDim.x) != gridDim.x - 1) return;
    __threadfence();
    for (int block = 0; block < gridDim.x; block++) *total += __ldcg(&partial[block]);
}

template <unsigned SIZE> __device__ void use_tile(int *out, const int *in)
{
    Column<int> results(out);
    cg::thread_block block = cg::this_thread_block();
    cg::thread_block_tile<SIZE> tile = cg::tiled_partition<SIZE>(block);
    int value = in[block.thread_rank()];
    results.put(tile.thread_rank());
    results.put(tile.meta_group_rank());
    results.put(tile.meta_group_size());
    results.put(tile.shfl(value, 3));
    results.put(tile.shfl_up(value, 1));
    results.put(tile.shfl_down(value, 2));
    results.put(tile.shfl_xor(make_int3(0, 0, value), 1).z);
    results.put(tile.ballot(value > 0));
    results.put(cg::reduce(tile, value, cg::plus<int>()));
    results.put(cg::reduce(tile, value, cg::less<int>()));
    results.put(cg::reduce(tile, float(value), cg::greater<float>()));
    results.put(cg::inclusive_scan(tile, value));
    results.put(cg::exclusive_scan(tile, value));
}

__global__ void tiles_of_4(int *out, const int *in) { use_tile<4>(out, in); }
__global__ void tiles_of_32(int *out, const int *in) { use_tile<32>(out, in); }

__device__ int group_sum(cg::thread_group group, int *slots, int value)
{
    slots[group.thread_rank()] = value;
    group.sync();
    int sum = 0;
    for (int i = 0; i < group.size(); i++) sum += slots[i];
    group.sync();
    return sum;
}

__global__ void sums_by_any_group(int *out, const int *in, int size)
{
    __shared__ int slots[64];
    Column<int> results(out);
    cg::thread_block block = cg::this_thread_block();
    int i = block.thread_rank();
    results.put(group_sum(block, slots, in[i]));
    results.put(group_sum(cg::tiled_partition(block, size), slots + i / size * size, in[i]));
}

__global__ void grid_ranks(int *out)
{
    cg::grid_group grid = cg::this_grid();
    int block = blockIdx.y * gridDim.x + blockIdx.x;
    out[block * cg::this_thread_block().size() + rank_in_block()] = grid.thread_rank();
}
