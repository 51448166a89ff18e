/* Splits each float32 operand into two float16 matrices, or planes, for the tensor cores.
 *
 * Each line is scaled by a power of two, so that its largest entry in the slice lies in
 * [2^14, 2^15). A scaled x becomes high = half(x) and low = half((x - high) * 2^11), which keep 22
 * of its bits. Entries under 2^-14 keep fewer: the line's `loss` bounds their total error.
 *
 * Block   256 threads own a strip of 8 to 64 lines of one operand, over one slice of K.
 * Thread  stays on one line, and reads HELD groups of 8 along K in each round.
 * Shared  each line's maximum and loss.
 * Sync    one pass finds the maxima. A second writes the planes, taking the rounds in reverse,
 *         so that the last round is still in registers and the earlier ones are in the cache.
 * Edges   lines and K are padded with zeros to whole PlaneBlocks.
 * Why     a PlaneBlock is laid out as the tensor cores read it, so one bulk copy loads it,
 *         whatever the input's strides and alignment were.
 */
#pragma once

#include <cuda_fp16.h>

#include "problem.cuh"

namespace detail
{

enum { TILE = 128, TILE_WARPS = 8, PLANE_K = 64, GROUP = 8, PLANE_GROUPS = PLANE_K / GROUP };
enum { SPLIT_THREADS = 256, HELD = 4, WIDEST_STRIP = 64 };
constexpr float LOW_SCALE = 0x1p11F;

struct PlaneBlock {
    uint4 high[PLANE_GROUPS][TILE], low[PLANE_GROUPS][TILE]; /* Each uint4 is 8 float16s. */
};

struct LineScale {
    float unscale;
    float loss; /* Bounds the scaled error from tiny entries. NaN if an entry is not finite. */
};

struct Planes {
    PlaneBlock *blocks; /* [batch][tile][step] */
    LineScale *scales;  /* [batch][slice][tile][line] */
    int64_t tiles, steps;
    int width; /* The rows of A, or columns of B, that one block of `split` converts. */

    __device__ PlaneBlock *block(const Job &job, int64_t line) const
    {
        return blocks + (job.batch * tiles + line / TILE) * steps + job.k_begin / PLANE_K;
    }

    __device__ LineScale *scale(const Problem &p, const Job &job, int64_t line) const
    {
        return scales + (job.batch * p.slices + job.slice) * tiles * TILE + line;
    }

    __host__ __device__ int64_t strips() const { return tiles * (TILE / width); }
};

/* How many elements of a tile each warp has marked for recomputing: see guard.cuh. */
struct alignas(16) Rejects {
    uint16_t counts[TILE_WARPS];
};

/* The work space of a product on the tensor cores. */
struct Split {
    Planes a, b;
    Rejects *rejects;
    float4 *folded; /* One tile of running totals for each block: see `fold`. */

    __device__ Rejects &rejects_of(const Problem &p, const Job &job) const
    {
        return rejects[((job.batch * p.slices + job.slice) * a.tiles + job.row / TILE) * b.tiles +
                       job.column / TILE];
    }
};

/* Reads GROUP entries along K. Those from `count` on are out of range, and become zero. */
__device__ inline void read_group(const Operand &x, const float *from, int count, float *to)
{
    if (count >= GROUP && x.fours_along_k()) {
#pragma unroll
        for (int i = 0; i < GROUP; i += 4) {
            float4 four = four_at(from + i);
            to[i] = four.x, to[i + 1] = four.y, to[i + 2] = four.z, to[i + 3] = four.w;
        }
    } else {
#pragma unroll
        for (int i = 0; i < GROUP; i++, from += x.k_step) to[i] = i < count ? __ldg(from) : 0;
    }
}

/* Error bounds are summed as integer multiples of this, so the threads' order does not matter. */
constexpr float LOSS_UNIT = 0x1p-45F;

/* Splits GROUP floats into `high` and `low` float16s. Returns an error bound, in LOSS_UNITs. */
__device__ inline unsigned write_group(const float *from, float scale, uint4 *high, uint4 *low)
{
    unsigned loss = 0, highs[GROUP / 2], lows[GROUP / 2];
#pragma unroll
    for (int i = 0; i < GROUP; i += 2) {
        float x = from[i] * scale, y = from[i + 1] * scale;
        __half2 first = __floats2half2_rn(x, y);
        __half2 second = __floats2half2_rn((x - __low2float(first)) * LOW_SCALE,
                                           (y - __high2float(first)) * LOW_SCALE);
        memcpy(&highs[i / 2], &first, 4);
        memcpy(&lows[i / 2], &second, 4);
    }
    *high = {highs[0], highs[1], highs[2], highs[3]};
    *low = {lows[0], lows[1], lows[2], lows[3]};
    float smallest = fabsf(from[0]);
#pragma unroll
    for (int i = 1; i < GROUP; i++) smallest = fminf(smallest, fabsf(from[i]));
    if (smallest * scale >= 0x1p-14F) return 0;
#pragma unroll
    for (int i = 0; i < GROUP; i++) {
        float size = fabsf(from[i] * scale);
        if (size < 0x1p-14F && from[i] != 0)
            loss += 1 + unsigned(fminf(size, 0x1p-35F) * (1 / LOSS_UNIT));
    }
    return loss;
}

__device__ __forceinline__ void split_strip(const Problem &p, const Operand &x,
                                            const Planes &planes, int64_t strip)
{
    __shared__ unsigned maxima[WIDEST_STRIP];
    __shared__ unsigned long long losses[WIDEST_STRIP];
    int64_t product = strip / planes.strips();
    Job job = {product / p.slices, product % p.slices};
    job.k_begin = job.slice * p.slice_k;
    int k_count = int(least(p.slice_k, p.k - job.k_begin));

    /* To coalesce reads, a warp spans `abreast` lines (rows of A or columns of B). If `along_k`,
     * 4 threads read 32 adjacent floats of each line; else adjacent threads read adjacent lines. */
    int t = threadIdx.x, width = planes.width, abreast = x.along_k ? 8 : least(width, 32);
    int warp = t / 32, warps_abreast = width / abreast, stride = SPLIT_THREADS / width;
    int own = t % abreast + warp % warps_abreast * abreast;
    int first = t % 32 / abreast + warp / warps_abreast * (32 / abreast);
    int64_t line = strip % planes.strips() * width + own;
    int groups = cdiv<int>(k_count, PLANE_K) * PLANE_GROUPS, rounds = cdiv(groups, HELD * stride);
    const float *from = x.at(job.batch, line, job.k_begin);
    float held[HELD][GROUP];
    auto read_round = [&](int round) {
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            int k = (first + (round * HELD + i) * stride) * GROUP;
            read_group(x, from + k * x.k_step, line < x.lines ? k_count - k : 0, held[i]);
        }
    };

    if (t < WIDEST_STRIP) maxima[t] = 0, losses[t] = 0;
    __syncthreads();
    unsigned largest = 0; /* The bits of |x|, so that NaN compares above infinity. */
    for (int round = 0; round < rounds; round++) {
        read_round(round);
#pragma unroll
        for (int i = 0; i < HELD * GROUP; i++)
            largest = most(largest, __float_as_uint(held[i / GROUP][i % GROUP]) & 0x7fffffff);
    }
    atomicMax(&maxima[own], largest);
    __syncthreads();
    int exponent = int(maxima[own] >> 23) - 127;
    int shift = maxima[own] ? least(14 - exponent, 126) : 0;
    float scale = __int_as_float((127 + shift) << 23);

    PlaneBlock *blocks = planes.block(job, line);
    unsigned long long loss = 0;
    for (int round = rounds - 1; round >= 0; round--) {
        if (round < rounds - 1) read_round(round);
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            unsigned group = first + (round * HELD + i) * stride, at = line % TILE;
            PlaneBlock *block = blocks + group / PLANE_GROUPS;
            if (int(group) < groups)
                loss += write_group(held[i], scale, &block->high[group % PLANE_GROUPS][at],
                                    &block->low[group % PLANE_GROUPS][at]);
        }
    }
    if (loss) atomicAdd(&losses[own], loss);
    __syncthreads();
    if (!first)
        *planes.scale(p, job, line) = {__int_as_float((127 - shift) << 23),
                                       exponent == 128 ? nanf("") : losses[own] * LOSS_UNIT};
}

__global__ void __launch_bounds__(SPLIT_THREADS, 4) split(Problem p, Planes a, Planes b)
{
    int64_t of_b = p.batch * p.slices * b.strips();
    if (blockIdx.x < of_b)
        split_strip(p, p.b, b, blockIdx.x);
    else
        split_strip(p, p.a, a, blockIdx.x - of_b);
}

} // namespace detail
