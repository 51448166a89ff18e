/* Keeps the split from costing accuracy: the tensor kernel stores a doubtful element as NaN and
 * counts it, and after its last tile computes those again in float32.
 *
 * Block   the 256 multiplying threads go back over their own tiles, if any had a reject.
 * Thread  with few rejects in a tile, each warp finds those in its rows and takes their dot
 *         products. With many, all multiply the tile as `tiled` does.
 * Why     the host need not wait to learn whether there were any, and nearly always there are none.
 */
#pragma once

#include "dots.cuh"
#include "hopper.cuh"
#include "split.cuh"
#include "tiled.cuh"

namespace detail
{

/* The largest product of two unscales at which no sum of K terms can overflow. */
__device__ inline float largest_unscale(const Problem &p) { return 0x1p97F / float(p.k); }

/* An element in the caller's units, or NaN. The other operand's entries are under 2^15, so the
 * split moved `sum` by at most 2^15 times the losses; up to 2^-22 of it is allowed. Sums that could
 * overflow, and scales that underflow, are also left to float32 itself. */
__device__ inline float guarded(float sum, LineScale row, LineScale column, float largest)
{
    float unscale = row.unscale * column.unscale;
    bool trusted =
        (row.loss + column.loss) * 0x1p37F <= fabsf(sum) && unscale > 0 && unscale <= largest;
    return trusted ? sum * unscale : nanf("");
}

/* `guarded` trusts whatever two such lines make. */
__device__ inline bool is_beyond_doubt(LineScale line, float largest)
{
    return line.loss == 0 && line.unscale >= 0x1p-74F && line.unscale * line.unscale <= largest;
}

struct RepairTiling : Tiling<TILE, TILE, 16, 8, 8, 1, 1> {
    /* The block's loading warps take no part. */
    __device__ static void sync() { asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory"); }
};
static_assert(RepairTiling::THREADS == TILE_WARPS * 32, "a warp has the rows that it counted");

__device__ inline void repair_rows(const Problem &p, const Job &tile, int first_row)
{
    int lane = threadIdx.x % 32;
    for (int at = 0; at < TILE / TILE_WARPS * TILE; at += 32) {
        Job job = tile;
        job.row += first_row + at / TILE;
        job.column += at % TILE;
        bool inside = job.row < p.a.lines && job.column + lane < p.b.lines;
        for (unsigned found = __ballot_sync(~0U, inside && isnan(p.output(job)[lane])); found;
             found &= found - 1) {
            Job element = job;
            element.column += __ffs(found) - 1;
            float value = dot<32>(p, element);
            if (!lane) *p.output(element) = value;
        }
    }
}

__device__ inline void repair_tile(const Problem &p, const Job &job, const Rejects &rejects,
                                   float *shared)
{
    constexpr int MOST_DOTS = 64; /* A tile costs about as much as this many strided ones. */
    int total = 0, warp = threadIdx.x / 32;
    for (int count : Rejects(rejects).counts) total += count;
    if (total > MOST_DOTS)
        multiply_tile<RepairTiling>(p, job, shared);
    else if (rejects.counts[warp])
        repair_rows(p, job, warp * (TILE / TILE_WARPS));
}

} // namespace detail
