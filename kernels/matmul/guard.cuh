/* Keeps float32's accuracy despite the float16 split. The tensor kernel rejects any element that
 * may be inaccurate: it stores NaN there, and `repair` then recomputes the element in float32.
 *
 * Block   128 threads own a quarter of one of the tensor kernel's tiles. Most have nothing to do.
 * Thread  if its rows have few rejects, each warp finds those in 16 rows and computes their dot
 *         products. If they have many, all the threads multiply the quarter as `tiled` does.
 * Why     `repair` is always launched, which spares the host a wait. As a part of the tensor kernel
 *         it would save a launch, but triple the time to compile that kernel.
 */
#pragma once

#include "dots.cuh"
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

using RepairTiling = Tiling<TILE / 2, TILE / 2, 16, 8, 4, 1, 5>;
enum { WARP_ROWS = TILE / TILE_WARPS, REPAIR_WARPS = RepairTiling::THREADS / 32 };
static_assert(REPAIR_WARPS * WARP_ROWS == RepairTiling::M, "a warp has the rows of one count");

__device__ inline void repair_rows(const Problem &p, const Job &tile, int first_row)
{
    int lane = threadIdx.x % 32;
    for (int at = 0; at < WARP_ROWS * RepairTiling::N; at += 32) {
        Job job = tile;
        job.row += first_row + at / RepairTiling::N;
        job.column += at % RepairTiling::N;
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

__global__ void __launch_bounds__(RepairTiling::THREADS, RepairTiling::RESIDENT)
    repair(Problem p, Split s)
{
    constexpr int MOST_DOTS = 32; /* Recomputing two quarters costs about this many dot products. */
    extern __shared__ float4 stages[];
    Job job = p.job_in<RepairTiling::M, RepairTiling::N, 1>(blockIdx.x);
    const uint16_t *counts = s.rejects_of(p, job).counts + job.row % TILE / WARP_ROWS;
    int total = 0, warp = threadIdx.x / 32;
    for (int i = 0; i < REPAIR_WARPS; i++) total += counts[i];
    if (total > MOST_DOTS)
        multiply_tile<RepairTiling>(p, job, reinterpret_cast<float *>(stages));
    else if (counts[warp])
        repair_rows(p, job, warp * WARP_ROWS);
}

} // namespace detail
