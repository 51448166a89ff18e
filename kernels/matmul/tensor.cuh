/* C = A * B from the split planes, on Hopper's tensor cores:
 * high * high + (high * low + low * high) / 2^11.
 *
 * Block   stays on its multiprocessor, and takes one 128x128 tile after another. One thread loads;
 *         two warpgroups each multiply 64 rows.
 * Thread  has three sets of 64 sums: the latest high * high, their total, and the low products.
 * Shared  three stages of 64 along K, each 32 KiB of A and 32 KiB of B; the tiles' scales.
 * Sync    a stage has a barrier for "full" and one for "empty". The loader starts on the next
 *         tile while the current one is stored.
 * Edges   the planes are padded; stores are masked.
 * Why     tensor cores truncate, which biases a long sum. So every 32 along K, while the low
 *         products run, ordinary arithmetic adds high * high to the total. Every 1024, the total
 *         is added to a second total in memory. Kahan's summation would cost a third more.
 * Guard   an element that the split may have harmed is stored as NaN and repaired: see guard.cuh.
 * Needs   sm_90a.
 */
#pragma once

#include "guard.cuh"
#include "split.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "hopper.cuh"
#endif

namespace detail
{

enum { TENSOR_STAGES = 3, TENSOR_THREADS = 384 };
enum { FOLD_STEPS = 16 }; /* Steps of PLANE_K between calls of `fold`. */

struct TensorShared {
    struct {
        PlaneBlock a, b;
    } stages[TENSOR_STAGES];
    struct {
        LineScale rows[TILE], columns[TILE];
    } scales[TENSOR_STAGES + 1]; /* The loading thread can be TENSOR_STAGES tiles ahead. */
    uint64_t full[TENSOR_STAGES], empty[TENSOR_STAGES];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* A position in a block's tiles and in its ring of shared-memory buffers. Each thread has one. */
struct Walk {
    int index = blockIdx.x, stage = 0, slot = 0;
    unsigned parity = 0;

    __device__ bool has_job(const Problem &p) const { return index < p.job_count(TILE, TILE); }
    __device__ Job job(const Problem &p) const { return p.job_in<TILE, TILE, 12, unsigned>(index); }
    __device__ void next_job()
    {
        index += gridDim.x;
        slot = (slot + 1) % (TENSOR_STAGES + 1);
    }
    __device__ void next_stage()
    {
        if (++stage == TENSOR_STAGES) stage = 0, parity ^= 1;
    }
};

__device__ inline void load_tiles(const Problem &p, const Split &s, TensorShared &sh)
{
    constexpr int BYTES = sizeof(PlaneBlock), SCALE_BYTES = TILE * sizeof(LineScale);
    for (Walk walk; walk.has_job(p); walk.next_job()) {
        Job job = walk.job(p);
        const PlaneBlock *a = s.a.block(job, job.row), *b = s.b.block(job, job.column);
        const LineScale *rows = s.a.scale(p, job, job.row),
                        *columns = s.b.scale(p, job, job.column);
        int steps = cdiv<int>(int(job.k_count), PLANE_K);
#pragma unroll 1
        for (int step = 0; step < steps; step++, walk.next_stage()) {
            unsigned full = shared_address(&sh.full[walk.stage]),
                     to = shared_address(&sh.stages[walk.stage]);
            barrier_wait(shared_address(&sh.empty[walk.stage]), walk.parity ^ 1);
            barrier_expect(full, 2 * BYTES + (step ? 0 : 2 * SCALE_BYTES));
            bulk_copy(to, a + step, BYTES, full);
            bulk_copy(to + BYTES, b + step, BYTES, full);
            if (step) continue;
            bulk_copy(shared_address(sh.scales[walk.slot].rows), rows, SCALE_BYTES, full);
            bulk_copy(shared_address(sh.scales[walk.slot].columns), columns, SCALE_BYTES, full);
        }
    }
}

/* Stores a tile, and returns how many elements the warp stored as NaN, to be recomputed. A thread
 * holds two adjacent columns out of every eight, in two rows that are eight apart. */
__device__ inline int store_tile(const Problem &p, const Job &job, const LineScale *rows,
                                 const LineScale *columns, const float (&sums)[64])
{
    int lane = threadIdx.x % 32, row = threadIdx.x / 32 * 16 + lane / 4, column = lane % 4 * 2;
    int height = int(least<int64_t>(p.a.lines - job.row, TILE)) - row,
        width = int(least<int64_t>(p.b.lines - job.column, TILE)) - column;
    float largest = largest_unscale(p), *corner = p.output(job) + row * p.row_step + column;
    auto store = [&](bool in_pairs) {
#pragma unroll
        for (int lower = 0; lower < 2; lower++) {
            float *c = corner + lower * 8 * p.row_step, own = rows[row + lower * 8].unscale;
            int room = lower * 8 < height ? width : 0;
#pragma unroll
            for (int at = 0; at < TILE; at += 8) {
                float4 two = *reinterpret_cast<const float4 *>(columns + column + at);
                float x = sums[at / 2 + lower * 2] * (own * two.x),
                      y = sums[at / 2 + lower * 2 + 1] * (own * two.z);
                if (in_pairs && at < room) *reinterpret_cast<float2 *>(c + at) = {x, y};
                if (!in_pairs && at < room) c[at] = x;
                if (!in_pairs && at + 1 < room) c[at + 1] = y;
            }
        }
    };

    bool is_sure = is_beyond_doubt(rows[row], largest) & is_beyond_doubt(rows[row + 8], largest);
    for (int at = lane; at < TILE; at += 32) is_sure &= is_beyond_doubt(columns[at], largest);
    if (__all_sync(~0U, is_sure)) {
        p.row_step % 2 ? store(false) : store(true);
        return 0;
    }
    /* This case is rare, so it is a short loop over a copy in local memory, to compile quickly. */
    struct {
        volatile float sums[64];
    } copy;
#pragma unroll
    for (int i = 0; i < 64; i++) copy.sums[i] = sums[i];
    int rejected = 0;
#pragma unroll 4
    for (int i = 0; i < 64; i++) {
        int down = i / 2 % 2 * 8, across = i / 4 * 8 + i % 2;
        float value = guarded(copy.sums[i], rows[row + down], columns[column + across], largest);
        if (down >= height || across >= width) continue;
        corner[down * p.row_step + across] = value;
        rejected += isnan(value);
    }
    return __reduce_add_sync(~0U, rejected);
}

/* Adds `total` to `folded` in global memory, without waiting, and zeroes it to keep sums short. */
__device__ inline void fold(float4 *folded, bool is_first, float (&total)[64])
{
    auto move = [&](auto write) {
#pragma unroll
        for (int i = 0; i < 64; i += 4)
            write(folded + i / 4 * TILE_WARPS * 32,
                  {total[i], total[i + 1], total[i + 2], total[i + 3]});
    };
    if (is_first)
        move([](float4 *to, float4 four) { __stcg(to, four); });
    else
        move([](float4 *to, float4 four) { add_to_memory(to, four); });
#pragma unroll
    for (int i = 0; i < 64; i++) total[i] = 0;
}

__device__ inline void unfold(const float4 *folded, float (&total)[64])
{
#pragma unroll
    for (int i = 0; i < 64; i += 4) {
        float4 four = __ldcg(folded + i / 4 * TILE_WARPS * 32);
        total[i] += four.x, total[i + 1] += four.y, total[i + 2] += four.z, total[i + 3] += four.w;
    }
}

__device__ inline void multiply_tiles(const Problem &p, const Split &s, TensorShared &sh)
{
    constexpr unsigned GROUP_BYTES = TILE * sizeof(uint4);
    /* wgmma's descriptors count in 16 bytes. One instruction reads two groups of 8 along K. */
    constexpr unsigned NEXT = 2 * GROUP_BYTES / 16, LOW = sizeof(PlaneBlock) / 2 / 16;
    constexpr int HIGH_RUN = 2; /* `high` is added to `total` after this many instructions. */
    int lane = threadIdx.x % 32, first_row = __shfl_sync(~0U, threadIdx.x / 128 * 64, 0);
    float4 *folded = s.folded + blockIdx.x * (TILE * TILE / 4) + threadIdx.x;
    auto release = [&](int stage) {
        if (!lane) barrier_arrive(shared_address(&sh.empty[stage]));
    };
    for (Walk walk; walk.has_job(p); walk.next_job()) {
        float high[64] = {}, low[64] = {}, total[64] = {};
        int steps = cdiv<int>(int(walk.job(p).k_count), PLANE_K), previous = 0;
        bool folds = steps > FOLD_STEPS;
        for (int step = 0; step < steps; step++, previous = walk.stage, walk.next_stage()) {
            auto &stage = sh.stages[walk.stage];
            uint64_t a = matrix_at(shared_address(&stage.a.high[0][first_row]), GROUP_BYTES),
                     b = matrix_at(shared_address(&stage.b), GROUP_BYTES);
            barrier_wait(shared_address(&sh.full[walk.stage]), walk.parity);
#pragma unroll 1 /* Unrolling would need registers for a fourth array of 64 sums. */
            for (int run = 0; run < PLANE_GROUPS / 2;
                 run += HIGH_RUN, a += HIGH_RUN * NEXT, b += HIGH_RUN * NEXT) {
                mma_begin();
#pragma unroll
                for (int i = 0; i < HIGH_RUN; i++) mma_start(high, a + i * NEXT, b + i * NEXT, i);
                mma_close();
#pragma unroll
                for (int i = 0; i < HIGH_RUN; i++) {
                    mma_start(low, a + i * NEXT, b + LOW + i * NEXT, true);
                    mma_start(low, a + LOW + i * NEXT, b + i * NEXT, true);
                }
                mma_close();
                mma_await<1>(high);
                if (step && !run) release(previous);
#pragma unroll
                for (int i = 0; i < 64; i++) total[i] += high[i];
            }
            /* The warpgroups call `fold` at different steps, so the tensor cores stay busy. */
            if (folds && step % FOLD_STEPS == (first_row ? FOLD_STEPS / 2 : FOLD_STEPS) - 1 &&
                step < steps - 1)
                fold(folded, step < FOLD_STEPS, total);
        }
        mma_await<0>(low);
        release(previous);
#pragma unroll
        for (int i = 0; i < 64; i++) total[i] = fmaf(low[i], 1 / LOW_SCALE, total[i]);
        if (folds) unfold(folded, total);
        Job job = walk.job(p);
        int rejected =
            store_tile(p, job, sh.scales[walk.slot].rows, sh.scales[walk.slot].columns, total);
        if (!lane) s.rejects_of(p, job).counts[threadIdx.x / 32] = uint16_t(rejected);
    }
}

__global__ void __launch_bounds__(TENSOR_THREADS, 1) tensor(Problem p, Split s)
{
    extern __shared__ __align__(128) TensorShared tensor_shared[];
    TensorShared &sh = *tensor_shared;
    if (!threadIdx.x) {
        for (int stage = 0; stage < TENSOR_STAGES; stage++) {
            barrier_init(shared_address(&sh.full[stage]), 1);
            barrier_init(shared_address(&sh.empty[stage]), TILE_WARPS);
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
    if (threadIdx.x >= TILE_WARPS * 32) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x == TILE_WARPS * 32) load_tiles(p, s, sh);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        multiply_tiles(p, s, sh);
    }
}

#else

/* A placeholder. has_tensor_kernel detects its launch bound of 1, which also fails any launch. */
__global__ void __launch_bounds__(1) tensor(Problem, Split) { __trap(); }

#endif

} // namespace detail
