// Cooperative groups wider than a warp, and libcu++'s barriers, pipelines and atomics.
#if CUDART_VERSION < 12010
#include <new> // Older versions of libcu++ do not include <new>.
#endif

#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/semaphore>
#include <cuda_pipeline.h>

namespace cg = cooperative_groups;

struct Rows {
    int *at;
    __device__ void operator<<(int value) { *at = value, at += blockDim.x; }
};

// Tile t rotates its values by one rank t + 1 times, so no two tiles synchronise equally often.
template <unsigned size> __device__ void wide_tile(int *out, const int *in)
{
    __shared__ int passed[1024];
#if __CUDA_ARCH__ < 800 // Later GPUs keep shared memory aside for wide tiles.
    __shared__ cg::block_tile_memory<1024> scratch;
    cg::thread_block block = cg::this_thread_block(scratch);
#else
    cg::thread_block block = cg::this_thread_block();
#endif
    cg::thread_block_tile<size> tile = cg::tiled_partition<size>(block);
    int x = in[threadIdx.x], *own = passed + size * tile.meta_group_rank(), moved = x;
    for (unsigned round = 0; round <= tile.meta_group_rank(); round++) {
        own[(tile.thread_rank() + 1) % size] = moved;
        tile.sync();
        moved = own[tile.thread_rank()];
        cg::sync(tile);
    }
    Rows rows = {out + threadIdx.x};
    rows << moved;
    rows << cg::reduce(tile, x, cg::plus<int>());
    rows << cg::reduce(tile, x, cg::greater<int>());
    rows << cg::inclusive_scan(tile, x);
    rows << cg::exclusive_scan(tile, x);
    rows << tile.shfl(x, 37);
    rows << tile.any(threadIdx.x == 40) + 2 * tile.all(threadIdx.x != 40);
    rows << cg::reduce(cg::tiled_partition<size / 2>(tile), x, cg::plus<int>());
}

__global__ void wide_tiles(int *out, const int *in, int size)
{
    if (size == 64) wide_tile<64>(out, in);
    if (size == 128) wide_tile<128>(out, in);
    if (size == 512) wide_tile<512>(out, in);
}

__device__ void describe(Rows &rows, const cg::coalesced_group &group)
{
    rows << group.thread_rank();
    rows << group.size();
    rows << group.meta_group_rank();
    rows << group.meta_group_size();
    rows << cg::reduce(group, int(threadIdx.x), cg::plus<int>());
#if CUDART_VERSION >= 12010
    rows << cg::invoke_one_broadcast(group, [](int x) { return x; }, int(group.size()));
#else
    rows << group.shfl(int(group.size()), 0);
#endif
}

__global__ void release(int *out) { *out = CUDART_VERSION; }

__global__ void partitions(int *out, const int *labels)
{
    auto tile = cg::tiled_partition<16>(cg::this_thread_block());
    Rows rows = {out + threadIdx.x};
    describe(rows, cg::labeled_partition(tile, labels[threadIdx.x]));
    describe(rows, cg::binary_partition(tile, labels[threadIdx.x] > 1));
}

// Reserves `counts[i]` consecutive places for thread i, and writes the first to `starts[i]`.
__global__ void allocate(int *starts, int *totals, const int *counts)
{
    using Atomic = cuda::atomic_ref<int, cuda::thread_scope_device>;
    auto tile = cg::tiled_partition<32>(cg::this_thread_block());
    int i = cg::this_grid().thread_rank();
    starts[i] = cg::exclusive_scan_update(tile, Atomic(totals[0]), counts[i]);
    cg::reduce_update_async(tile, Atomic(totals[1]), counts[i], cg::greater<int>());
}

enum { THREADS = 64, ROUNDS = 5 };

// Reverses each round's 64 values through shared memory. `way` chooses how they are copied there.
__global__ void staged_reverse(int *out, const int *in, int way)
{
    __shared__ int stages[2][THREADS];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    auto block = cg::this_thread_block();
    int t = threadIdx.x;
    if (!t) init(&barrier, THREADS);
    auto shared = cuda::make_pipeline(block, &state);
    auto own = cuda::make_pipeline();
    for (int round = 0; round < ROUNDS; round++, in += THREADS, out += THREADS) {
        int *stage = stages[round % 2];
        if (way == 0) {
            cg::memcpy_async(block, stage, in, sizeof *stages);
            cg::wait(block);
        } else if (way == 1) {
            cg::memcpy_async(block, stage, THREADS, in, 1000);
            cg::wait_prior<0>(block);
        } else if (way == 2) {
            cuda::memcpy_async(block, stage, in, cuda::aligned_size_t<4>(sizeof *stages), barrier);
            barrier.wait(barrier.arrive());
        } else if (way == 3) {
            shared.producer_acquire();
            cuda::memcpy_async(block, stage, in, sizeof *stages, shared);
            shared.producer_commit();
            shared.consumer_wait();
        } else if (way == 4) {
            own.producer_acquire();
            cuda::memcpy_async(stage + t, in + t, sizeof *in, own);
            own.producer_commit();
            cuda::pipeline_consumer_wait_prior<0>(own);
            block.sync();
        } else {
            __pipeline_memcpy_async(stage + t, in + t, sizeof *in);
            __pipeline_commit();
            __pipeline_wait_prior(0);
            block.sync();
        }
        out[t] = stage[THREADS - 1 - t];
        if (way == 3) shared.consumer_release();
    }
}

// Reverses each round's 64 values. The upper 64 threads produce, and the lower 64 consume.
__global__ void specialised_reverse(int *out, const int *in)
{
    __shared__ int stages[2][THREADS];
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    int t = threadIdx.x % THREADS;
    bool produces = threadIdx.x >= THREADS;
    auto pipeline = cuda::make_pipeline(cg::this_thread_block(), &state,
                                        produces ? cuda::pipeline_role::producer
                                                 : cuda::pipeline_role::consumer);
    for (int round = 0; round < ROUNDS; round++, in += THREADS, out += THREADS) {
        if (produces) {
            pipeline.producer_acquire();
            cuda::memcpy_async(&stages[round % 2][t], in + t, sizeof *in, pipeline);
            pipeline.producer_commit();
        } else {
            pipeline.consumer_wait();
            out[t] = stages[round % 2][THREADS - 1 - t];
            pipeline.consumer_release();
        }
    }
    __syncthreads();
}

// Thread t leaves after t rounds. out[r] is how many threads came to round r.
__global__ void dwindle(int *out)
{
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ int counts[THREADS];
    if (!threadIdx.x) init(&barrier, THREADS);
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (int round = 0; round < threadIdx.x; round++) {
        atomicAdd(&counts[round], 1);
        barrier.arrive_and_wait();
        if (threadIdx.x == THREADS - 1) out[round] = counts[round];
    }
    barrier.arrive_and_drop();
    __syncthreads();
}

__global__ void atomics(int *ints, float *sum)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    auto at = [&](int index) {
        return cuda::atomic_ref<int, cuda::thread_scope_device>(ints[index]);
    };
    at(0)++;
    at(1).fetch_sub(i, cuda::memory_order_relaxed);
    at(2).fetch_max(i);
    at(3) |= 1 << i % 20;
    for (int old = at(4).load(); !at(4).compare_exchange_weak(old, old + 3);) {
    }
    cuda::atomic_ref<float>(*sum).fetch_add(0.5f);
}

__device__ cuda::binary_semaphore<cuda::thread_scope_device> lock(1);

__global__ void locked_count(int *count)
{
    lock.acquire();
    ++*count;
    lock.release();
}

// The first warp waits for the last warp, which on the CPU has not started yet.
__global__ void handed_back(int *out)
{
    __shared__ cuda::atomic<int, cuda::thread_scope_block> flag;
    __shared__ int message;
    if (!threadIdx.x) flag.store(0);
    __syncthreads();
    if (threadIdx.x == blockDim.x - 1) {
        message = 42;
        flag.store(1, cuda::std::memory_order_release);
    } else if (!threadIdx.x) {
        while (!flag.load(cuda::std::memory_order_acquire)) {
        }
        *out = message;
    }
}
