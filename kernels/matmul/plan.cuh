/* Chooses how to run a product. It estimates the time of each way (algorithm), transposed or not,
 * and with K cut into various numbers of slices, and takes the fastest. So the choice depends on
 * the shapes, the layouts and the GPU, and never on a measurement at run time. */
#pragma once

#include <cmath>
#include <initializer_list>

#include "launch.cuh"

namespace detail
{

/* An algorithm's costs in microseconds, fitted to some ninety shapes on an H200: per step along K,
 * per job (one tile), the same two per wave of jobs that run together, and per megabyte moved. */
struct Costs {
    float step, job, wave_step, wave, per_megabyte;
};
constexpr float PER_FLOAT_ALONG_K = 5.3e-5F; /* To transpose one float of an `along_k` operand. */
constexpr float LAUNCH = 3;                  /* The host's cost of one more launch. */
constexpr float SUM = LAUNCH + 2.4F, SUM_PER_MEGABYTE = 0.4F;
constexpr float SPLIT = LAUNCH + 6.3F, SPLIT_PER_MEGABYTE = 0.62F;

struct Way {
    Launcher *launch;
    int m, n, k;
    int threads, shared_bytes; /* Per job. Static shared memory is negligible and not counted. */
    int resident;              /* How many jobs run at once on a multiprocessor that has room. */
    Costs costs;
};

template <int... SHAPE> constexpr Way tiled_way(Costs costs)
{
    using T = Tiling<SHAPE...>;
    return {launch_tiled<T>, T::M, T::N, T::K, T::THREADS, T::SHARED_BYTES, T::RESIDENT, costs};
}

/* tiled_way<tile M, N, K, per-thread M, N, teams that split each step of K, blocks per SM>.
 * Specialised algorithms come first: `choose` does not estimate a way that cannot beat the best. */
const Way WAYS[] = {
    // clang-format off
    {launch_tensor, TILE, TILE, PLANE_K, TENSOR_THREADS, sizeof(TensorShared), 1,
     {0.966, 0.291, 0.0974, 1.57, 0.19}},
    {launch_dots<1>, 1, 1, 1, 1, 0, 1024, {5.54e-06, 0.000297, 0.0892, 0.968, 0.79}},
    {launch_dots<32>, 1, 1, 128, 32, 0, 32, {0.00901, 0.0279, 0.253, 0.203, 0.274}},
    {launch_weigh_rows, 1, WEIGH_COLUMNS, 64, WEIGH_THREADS, 0, 2,
     {0.011, 0.244, 0.0382, 1.63, 0.27}},
    // clang-format on
    tiled_way<64, 128, 16, 8, 8, 1, 3>({0.596, 0.131, 0.418, 1.5, 0.42}),
    tiled_way<64, 128, 16, 8, 8, 1, 4>({0.728, 0.142, 0.331, 1.54, 0.422}),
    tiled_way<64, 64, 16, 8, 4, 1, 5>({0.352, 0.365, 0.345, 0.27, 0.287}),
    tiled_way<64, 64, 32, 8, 8, 2, 3>({0.704, 0.0874, 0.346, 1.38, 0.28}),
    tiled_way<32, 128, 32, 8, 8, 2, 3>({0.737, 0.08, 0.341, 1.59, 0.28}),
    tiled_way<16, 128, 32, 8, 4, 2, 3>({0.493, 0.131, 0.29, 0.694, 0.368}),
    tiled_way<4, 128, 32, 4, 4, 4, 4>({0.257, 0.0689, 0.156, 0.7, 0.328}),
    tiled_way<32, 32, 32, 4, 4, 2, 6>({0.243, 0.111, 0.269, 0.733, 0.283}),
    tiled_way<16, 32, 16, 4, 4, 1, 20>({0.0602, 0.0192, 0.255, 0.863, 0.43}),
};

struct Limits {
    int processors, threads_per_processor, shared_per_processor, shared_per_block;
};

struct Means : Limits {
    int64_t work_bytes;
    bool may_split;
};

/* Returns `way` with `resident` reduced to what the GPU has room for, which may be 0. */
inline Way fitted(Way way, const Limits &gpu)
{
    if (way.shared_bytes > gpu.shared_per_block) way.resident = 0;
    if (way.resident * way.shared_bytes > gpu.shared_per_processor)
        way.resident = gpu.shared_per_processor / way.shared_bytes;
    if (way.resident * way.threads > gpu.threads_per_processor)
        way.resident = gpu.threads_per_processor / way.threads;
    return way;
}

/* Whether `way` is worth estimating: its costs hold only for these shapes. The tensor cores also
 * need K >= 256, since below that plain float32 is more accurate than splitting into float16. */
inline bool suits(const Way &way, const Problem &p, const Means &means)
{
    int64_t thin = least(p.a.lines, p.b.lines), size = p.a.lines * p.b.lines;
    if (way.launch == launch_tensor) return means.may_split && p.k >= 256 && thin >= 48;
    if (way.launch == launch_dots<1>) return thin <= 16 && (p.k <= 32 || size == 1);
    if (way.launch == launch_dots<32>)
        return size <= 16 || (thin == 1 && p.a.along_k && p.b.along_k);
    if (way.launch == launch_weigh_rows) return p.a.lines == 1 && !p.b.along_k;
    return true;
}

inline float estimate(const Way &way, const Problem &p, int64_t tiles, const Plan &plan)
{
    const Costs &c = way.costs;
    float jobs = ceilf(float(tiles * plan.slices) / plan.processors),
          waves = ceilf(jobs / way.resident), steps = float(plan.slice_k) / way.k;
    float megabytes = 4e-6F * p.batch, written = megabytes * plan.slices * p.a.lines * p.b.lines;
    float step = c.step, extra = plan.slices > 1 ? SUM + written * SUM_PER_MEGABYTE : 0;
    if (way.launch == launch_tensor)
        extra += SPLIT + megabytes * p.k * TILE * SPLIT_PER_MEGABYTE *
                             (cdiv<int64_t>(p.a.lines, TILE) + cdiv<int64_t>(p.b.lines, TILE));
    else if (way.m > 1)
        step += (way.m * p.a.along_k + way.n * p.b.along_k) * way.k * PER_FLOAT_ALONG_K;
    float busy = jobs * (steps * step + c.job) + waves * (steps * c.wave_step + c.wave);
    return most(busy, (megabytes * p.k * (p.a.lines + p.b.lines) + written) * c.per_megabyte) +
           extra;
}

/* A cheap lower bound on `estimate` for this way. */
inline float floor_of(const Way &way, const Problem &p, int64_t tiles, int processors)
{
    const Costs &c = way.costs;
    float steps = float(tiles) * p.k / (way.k * processors);
    return most(steps * (c.step + c.wave_step / way.resident),
                4e-6F * p.batch * p.k * (p.a.lines + p.b.lines) * c.per_megabyte);
}

/* Returns the fastest plan. Its `launch` is null if every algorithm needs too much work space. */
inline Plan choose(const Problem &whole, const Means &means)
{
    constexpr int64_t SHORTEST_SLICE = 32, LONGEST_SLICE = 1 << 30;
    Plan best = {};
    float least_time = INFINITY;
    int64_t k = most<int64_t>(whole.k, 1), fewest = cdiv(k, LONGEST_SLICE);
    for (bool swapped : {false, true}) {
        Problem p = swapped ? whole.transposed() : whole;
        for (const Way &listed : WAYS) {
            Way way = fitted(listed, means);
            if (!way.resident || (swapped && way.m == way.n) || !suits(way, p, means)) continue;
            int64_t tiles =
                p.batch * cdiv<int64_t>(p.a.lines, way.m) * cdiv<int64_t>(p.b.lines, way.n);
            float lowest = floor_of(way, p, tiles, means.processors);
            int64_t full = int64_t(means.processors) * way.resident, tried = 0,
                    most_slices = k / most<int64_t>(way.k, SHORTEST_SLICE);
            for (int eighths : {0, 2, 4, 8, 16}) { /* How much of the GPU to fill by slicing. */
                if (lowest + (eighths ? SUM : 0) > least_time) break;
                int64_t slices = most(fewest, least(full * eighths / 8 / tiles, most_slices));
                if (slices == tried) continue;
                tried = slices;
                int64_t slice_k = cdiv<int64_t>(k, slices * way.k) * way.k;
                Plan plan = {way.launch, swapped, cdiv(k, slice_k), slice_k, means.processors};
                float time = estimate(way, p, tiles, plan);
                if (time < least_time && work_bytes(whole, plan) <= means.work_bytes)
                    best = plan, least_time = time;
            }
        }
    }
    /* has_tensor_kernel calls the driver, so ask it last: a small product then never pays. */
    if (best.launch == launch_tensor && !has_tensor_kernel())
        return choose(whole, {means, means.work_bytes, false});
    return best;
}

} // namespace detail
