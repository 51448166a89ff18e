// CUB's collectives. Each kernel writes one row of `out` for each overload that it tries.
#include <cub/block/block_store.cuh>
#include <cub/cub.cuh>
#include <cuda/functional>
#include <cuda/std/limits>
#include <cuda_bf16.h>

#if CUB_VERSION >= 200800
using Larger = cuda::maximum<>;
using Smaller = cuda::minimum<>;
using SmallerInt = cuda::minimum<int>;
#else
using Larger = cub::Max;
using Smaller = cub::Min;
using SmallerInt = cub::Min;
#endif

// x -> scale * x + shift. Composing these is associative but does not commute.
struct Affine {
    unsigned scale, shift, count;
};

struct Then {
    __device__ Affine operator()(const Affine &a, const Affine &b) const
    {
        return {a.scale * b.scale, a.shift * b.scale + b.shift, a.count + b.count};
    }
};

__device__ Affine affine(int x) { return {3, unsigned(x), 1}; }

struct Rows {
    int *at, step;
    __device__ void operator<<(int value) { *at = value, at += step; }
};

// If `size` is not a power of two, each warp holds one logical warp.
template <int size> __global__ void warp_forms(int *out, const int *in, int valid)
{
    using Reduce = cub::WarpReduce<int, size>;
    using Scan = cub::WarpScan<int, size>;
    constexpr int spacing = size & (size - 1) ? 32 : size;
    __shared__ typename Reduce::TempStorage reduces[64 / spacing];
    __shared__ typename Scan::TempStorage scans[64 / spacing];
    __shared__ typename cub::WarpReduce<Affine, size>::TempStorage chains[64 / spacing];
    int group = threadIdx.x / spacing, x = in[threadIdx.x], y, z;
    if (threadIdx.x % spacing >= size) return;
    Rows rows = {out + threadIdx.x, 64};
    auto put = [&](int value) {
        rows << value;
        __syncwarp(0xffffffff >> (32 - size) << group * spacing % 32);
    };
    auto &reducing = reduces[group];
    auto &scanning = scans[group];
    put(Reduce(reducing).Sum(x));
    put(Reduce(reducing).Sum(x, valid));
    put(Reduce(reducing).Reduce(x, Larger()));
    put(cub::WarpReduce<Affine, size>(chains[group]).Reduce(affine(x), Then()).shift);
    put(Reduce(reducing).HeadSegmentedSum(x, threadIdx.x % spacing % 3 == 0));
    put(Reduce(reducing).TailSegmentedSum(x, threadIdx.x % spacing % 3 == 2));
    Scan(scanning).InclusiveSum(x, y), put(y);
    Scan(scanning).ExclusiveSum(x, y, z), put(y), put(z);
    Scan(scanning).ExclusiveScan(x, y, 7, Smaller()), put(y);
    Scan(scanning).Scan(x, y, z, 7, cuda::std::plus<>()), put(y), put(z);
    put(Scan(scanning).Broadcast(x, size - 1));
}

struct Running {
    int total;
    __device__ int operator()(int more) { return (total += more) - more; }
};

// `in` has three items for each thread. An overload that takes one item uses the first.
template <int dim_x, int dim_y, int dim_z, bool rakes>
__global__ void block_forms(int *out, const int *in, int valid)
{
    constexpr auto reducing = rakes ? cub::BLOCK_REDUCE_RAKING : cub::BLOCK_REDUCE_WARP_REDUCTIONS;
    constexpr auto scanning = rakes ? cub::BLOCK_SCAN_RAKING : cub::BLOCK_SCAN_WARP_SCANS;
    using Pair = cub::KeyValuePair<int, float>;
    using Reduce = cub::BlockReduce<int, dim_x, reducing, dim_y, dim_z>;
    using ReducePairs = cub::BlockReduce<Pair, dim_x, reducing, dim_y, dim_z>;
    using Scan = cub::BlockScan<int, dim_x, scanning, dim_y, dim_z>;
    using Chain = cub::BlockScan<Affine, dim_x, scanning, dim_y, dim_z>;
    __shared__ union {
        typename Reduce::TempStorage reduce;
        typename ReducePairs::TempStorage pairs;
        typename Scan::TempStorage scan;
    } room;
    int rank = threadIdx.x + dim_x * (threadIdx.y + dim_y * threadIdx.z);
    int x[3] = {in[3 * rank], in[3 * rank + 1], in[3 * rank + 2]}, y[3], total;
    Rows rows = {out + rank, dim_x * dim_y * dim_z};
    auto put = [&](int value) {
        rows << value;
        __syncthreads();
    };
    put(Reduce(room.reduce).Sum(x[0]));
    put(Reduce(room.reduce).Sum(x[0], valid));
    put(Reduce(room.reduce).Sum(x));
    put(Reduce(room.reduce).Reduce(x, SmallerInt()));
    put(ReducePairs(room.pairs).Reduce(Pair(rank, x[0]), cub::ArgMax(), valid).key);

    Scan(room.scan).InclusiveSum(x[0], y[0]), put(y[0]);
    Scan(room.scan).ExclusiveSum(x[0], y[0], total), put(y[0]), put(total);
    Scan(room.scan).ExclusiveScan(x[0], y[0], -7, Larger()), put(y[0]);
    Scan(room.scan).ExclusiveScan(x, y, 7, cuda::std::plus<int>(), total), put(y[2]), put(total);
    Running running = {100};
    Scan(room.scan).ExclusiveSum(x[0], y[0], running), put(y[0]);
    Scan(room.scan).InclusiveSum(x, x, running), put(x[1]);
    Affine chain = affine(in[3 * rank]);
    Chain().InclusiveScan(chain, chain, Then()), put(chain.shift);
}

// Each of the first `valid` items becomes its own value plus 1,000 times its thread's index.
template <bool striped> __global__ void load_and_store(int *data, int *sums, int valid)
{
    using Load =
        cub::BlockLoad<int, 64, 3, striped ? cub::BLOCK_LOAD_STRIPED : cub::BLOCK_LOAD_TRANSPOSE>;
    using Store =
        cub::BlockStore<int, 64, 3,
                        striped ? cub::BLOCK_STORE_STRIPED : cub::BLOCK_STORE_WARP_TRANSPOSE>;
    __shared__ typename Load::TempStorage loading;
    __shared__ typename Store::TempStorage storing;
    int items[3];
    Load(loading).Load(data, items, valid, -1);
    sums[threadIdx.x] = items[0] + items[1] + items[2];
    for (int &item : items) item += 1000 * threadIdx.x;
    __syncthreads();
    Store(storing).Store(data, items, valid);
}

// Runs with fewer threads than BlockReduce is declared for, as many normalisation kernels do.
__global__ void short_block_sum(float *out, const float *in)
{
    __shared__ cub::BlockReduce<float, 1024>::TempStorage room;
    float sum = cub::BlockReduce<float, 1024>(room).Sum(in[threadIdx.x], blockDim.x);
    if (!threadIdx.x) *out = sum;
}

template <class Number> __device__ void put_limits(float *out)
{
    using Limits = cuda::std::numeric_limits<Number>;
    Number limits[] = {Limits::min(), Limits::max(), Limits::lowest(), Limits::epsilon(),
                       Limits::infinity()};
    for (Number limit : limits) *out++ = limit;
}

__global__ void limits(float *out)
{
    put_limits<half>(out);
    put_limits<nv_bfloat16>(out + 5);
}

__global__ void block_sort(int *keys)
{
    __shared__ cub::BlockRadixSort<int, 32, 1>::TempStorage room;
    int own[] = {keys[threadIdx.x]};
    cub::BlockRadixSort<int, 32, 1>(room).Sort(own);
    keys[threadIdx.x] = own[0];
}

size_t room_to_select(int *data, int n)
{
    size_t size = 0;
    cub::DeviceSelect::Unique(nullptr, size, data, data, data, n);
    return size;
}

// Asks `call` how much temporary storage it needs, allocates that, and runs `call` again.
template <class Call> static cudaError_t with_room(Call call)
{
    size_t size = 0;
    void *room = nullptr;
    cudaError_t status = call(room, size);
    if (!status) status = cudaMalloc(&room, size);
    if (!status) status = call(room, size);
    cudaFree(room);
    return status;
}
#define RUN(function, ...)                                                                     \
    if (cudaError_t status = with_room(                                                        \
            [&](void *room, size_t &size) { return cub::function(room, size, __VA_ARGS__); })) \
    return status

// Writes the 64-bit sum, the minimum, the maximum, max(7, maximum), and the maximum's first index.
cudaError_t device_reductions(long *out, const int *in, int n)
{
    RUN(DeviceReduce::Sum, in, out, n);
    RUN(DeviceReduce::Min, in, out + 1, n);
    RUN(DeviceReduce::Max, in, out + 2, n);
    RUN(DeviceReduce::Reduce, in, out + 3, n, Larger(), 7);
#if CUB_VERSION >= 200800
    RUN(DeviceReduce::ArgMax, in, out + 2, out + 4, n);
#else // It writes a pair of ints, of which only the first is wanted.
    RUN(DeviceReduce::ArgMax, in, (cub::KeyValuePair<int, int> *)(out + 4), n);
    cudaMemset((int *)(out + 4) + 1, 0, sizeof(int));
#endif
    return cudaSuccess;
}

cudaError_t device_scans(int *out, int *in, int n)
{
    RUN(DeviceScan::InclusiveSum, in, out, n);
    RUN(DeviceScan::InclusiveScan, in, out + n, Larger(), n);
    RUN(DeviceScan::ExclusiveScan, in, out + 2 * n, Smaller(), 7, n);
    RUN(DeviceScan::ExclusiveSum, in, n);
    return cudaSuccess;
}

cudaError_t sort_floats_down(float *out_keys, int *out_values, const float *keys, const int *values,
                             int n)
{
    RUN(DeviceRadixSort::SortPairsDescending, keys, out_keys, values, out_values, n);
    return cudaSuccess;
}

// Returns which half of `keys` holds the result.
int sort_by_bits(int *keys, int n, int first_bit, int end_bit)
{
    cub::DoubleBuffer<int> halves(keys, keys + n);
    with_room([&](void *room, size_t &size) {
        return cub::DeviceRadixSort::SortKeys(room, size, halves, n, first_bit, end_bit);
    });
    return halves.selector;
}

// The second reduction reuses the storage with no barrier between.
__global__ void reuses_too_soon(int *out)
{
    __shared__ cub::BlockReduce<int, 64>::TempStorage room;
    int sum = cub::BlockReduce<int, 64>(room).Sum(1);
    sum += cub::BlockReduce<int, 64>(room).Sum(2);
    if (!threadIdx.x) *out = sum;
}

// One build holds every instance that the tests use.
#define WARP(size) \
    if (n == size) warp_forms<size><<<1, 64>>>(out, in, valid)
void run_warp_forms(int *out, const int *in, int n, int valid)
{
    WARP(32);
    WARP(8);
    WARP(7);
}

#define BLOCK(x, y, z, rakes) \
    if (n == x * y * z) block_forms<x, y, z, rakes><<<1, dim3(x, y, z)>>>(out, in, valid)
void run_block_forms(int *out, const int *in, int n, int valid)
{
    BLOCK(20, 1, 1, true);
    BLOCK(10, 7, 1, false);
    BLOCK(8, 4, 4, true);
    BLOCK(1024, 1, 1, false);
}

void run_load_and_store(int *data, int *sums, int valid, bool striped)
{
    (striped ? load_and_store<true> : load_and_store<false>)<<<1, 64>>>(data, sums, valid);
}
