/* Keeps float32's accuracy despite the float16 split. The tensor kernel rejects any element that
 * may be inaccurate: it stores NaN there, and recomputes it in float32 after its last tile.
 *
 * Block   the 256 multiplying threads revisit the block's tiles, if any element was rejected.
 * Thread  if a tile has few rejects, each warp finds those in its rows and computes their dot
 *         products. If it has many, all the threads multiply the tile as `tiled` does.
 * Why     repairing in the same kernel spares the host a wait, and rejects are rare.
 */
#pragma once

#include "dots.cuh"
#include "hopper.cuh"
#include "split.cuh"
#include "tiled.cuh"

namespace detail
{

/* The largest row.unscale * column.unscale for which a sum of K terms cannot overflow. */
__device__ inline float largest_unscale(const Problem &p) { return 0x1p97F / float(p.k); }

/* Returns `sum` with its row's and column's scaling undone, or NaN to have it recomputed. Scaled
 * entries are under 2^15, so splitting into float16 errs by at most 2^15 times the two losses. The
 * result is NaN if that exceeds 2^-22 of `sum`, the sum could overflow, or a scale underflows. */
__device__ inline float guarded(float sum, LineScale row, LineScale column, float largest)
{
    float unscale = row.unscale * column.unscale;
    bool trusted =
        (row.loss + column.loss) * 0x1p37F <= fabsf(sum) && unscale > 0 && unscale <= largest;
    return trusted ? sum * unscale : nanf("");
}

/* If true of a row and of a column, `guarded` accepts any sum there, so it can be skipped. */
__device__ inline bool is_beyond_doubt(LineScale line, float largest)
{
    return line.loss == 0 && line.unscale >= 0x1p-74F && line.unscale * line.unscale <= largest;
}

struct RepairTiling : Tiling<TILE, TILE, 16, 8, 8, 1, 1> {
    /* A barrier for the multiplying threads only, without the block's loading warps. */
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
    constexpr int MOST_DOTS = 64; /* Recomputing a tile costs about this many dot products. */
    int total = 0, warp = threadIdx.x / 32;
    for (int count : Rejects(rejects).counts) total += count;
    if (total > MOST_DOTS)
        multiply_tile<RepairTiling>(p, job, shared);
    else if (rejects.counts[warp])
        repair_rows(p, job, warp * (TILE / TILE_WARPS));
}

} // namespace detail
