/* Products too thin for a tile, in float32: dot products, and a vector times a matrix.
 *
 * Block   `dots`: 256 threads in groups of LANES; each group computes one element of C.
 *         `weigh_rows`: 512 threads own 32 columns of a C that has one row.
 * Thread  sums a strided share of the terms, 16 bytes at a time where it can. For accuracy, it
 *         adds them in short runs, and adds each run's sum to a total.
 * Shared  in `weigh_rows`, 4096 weights (elements of A) at a time, and each warp's 32 sums.
 * Why     these products read each float once, so tiles in shared memory would only add work.
 */
#pragma once

#include "problem.cuh"

namespace detail
{

enum { DOT_THREADS = 256, RUN = 32 };

/* Returns the total that `term(k, sum)` adds to `sum`, for k in [first, end) in steps of STEP. */
template <int STEP, class Sum, class Term>
__device__ Sum sum_in_runs(int64_t first, int64_t end, Term term)
{
    Sum total = {};
    for (int64_t k = first; k < end;) {
        int terms = int(least<int64_t>(cdiv<int64_t>(end - k, STEP), RUN));
        Sum sum = {};
#pragma unroll 8
        for (int i = 0; i < terms; i++, k += STEP) term(k, sum);
        total += sum;
    }
    return total;
}

struct Four {
    float at[4];

    __device__ void operator+=(const Four &other)
    {
        for (int i = 0; i < 4; i++) at[i] += other.at[i];
    }
    __device__ void add(float4 a, float4 b)
    {
        *this = {fmaf(a.x, b.x, at[0]), fmaf(a.y, b.y, at[1]), fmaf(a.z, b.z, at[2]),
                 fmaf(a.w, b.w, at[3])};
    }
};

/* Returns the element of C at the job's row and column, to every lane of the group. */
template <int LANES> __device__ float dot(const Problem &p, const Job &job)
{
    static_assert(LANES == 1 || LANES == 32, "a thread or a warp");
    const float *a = p.a.at(job.batch, job.row, job.k_begin),
                *b = p.b.at(job.batch, job.column, job.k_begin);
    int lane = threadIdx.x % LANES;
    int64_t whole = LANES > 1 && p.a.fours_along_k() && p.b.fours_along_k() ? job.k_count & ~3 : 0;
    Four four = sum_in_runs<4 * LANES, Four>(
        4 * lane, whole, [&](int64_t k, Four &sum) { sum.add(four_at(a + k), four_at(b + k)); });
    float total = sum_in_runs<LANES, float>(whole + lane, job.k_count, [&](int64_t k, float &sum) {
        sum = fmaf(__ldg(a + k * p.a.k_step), __ldg(b + k * p.b.k_step), sum);
    });
    if (whole) total += (four.at[0] + four.at[1]) + (four.at[2] + four.at[3]);
    for (int apart = LANES / 2; apart; apart /= 2) total += __shfl_xor_sync(~0U, total, apart);
    return total;
}

template <int LANES>
__global__ void __launch_bounds__(DOT_THREADS) dots(Problem p, int64_t first_block)
{
    int64_t index = ((first_block + blockIdx.x) * DOT_THREADS + threadIdx.x) / LANES;
    if (index >= p.job_count(1, 1)) return;
    Job job = p.job<1, 1, 1>(index);
    float value = dot<LANES>(p, job);
    if (threadIdx.x % LANES == 0) *p.output(job) = value;
}

enum { WEIGH_COLUMNS = 32, WEIGH_THREADS = 512, WEIGHTS = 4096 };

/* Multiplies a row of A by B, WIDTH columns to a thread. A WIDTH of 4 reads 16 bytes at a time, so
 * it needs b.fours_across() and a number of columns that is a multiple of 4. */
template <int WIDTH>
__global__ void __launch_bounds__(WEIGH_THREADS, 2) weigh_rows(Problem p, int64_t first_job)
{
    constexpr int ABREAST = WEIGH_COLUMNS / WIDTH, STEP = WEIGH_THREADS / ABREAST;
    constexpr int WARPS = WEIGH_THREADS / 32, TERMS = WIDTH == 1 ? 16 : 8; /* Loads in flight. */
    static_assert(WEIGHTS % (TERMS * STEP) == 0, "a run lies within the weights at hand");
    struct alignas(4 * WIDTH) Floats {
        float at[WIDTH];
    };
    __shared__ float sums[WARPS][WEIGH_COLUMNS], weights[WEIGHTS];
    Job job = p.job<1, WEIGH_COLUMNS, 1>(first_job + blockIdx.x);
    int t = threadIdx.x, column = t % ABREAST * WIDTH, first = t / ABREAST;
    const float *b = p.b.at(job.batch, job.column + column, job.k_begin + first);
    float total[WIDTH] = {};
    for (int64_t begin = 0; begin < job.k_count; begin += WEIGHTS) {
        int count = int(least<int64_t>(job.k_count - begin, WEIGHTS));
        __syncthreads();
#pragma unroll
        for (int k = 0; k < WEIGHTS; k += WEIGH_THREADS)
            weights[k + t] =
                k + t < count ? *p.a.at(job.batch, job.row, job.k_begin + begin + k + t) : 0;
        __syncthreads();
        for (int k = first; k < count && job.column + column < p.b.lines; k += TERMS * STEP) {
            Floats rows[TERMS] = {};
#pragma unroll
            for (int i = 0; i < TERMS; i++, b += STEP * p.b.k_step)
                if (k + i * STEP < count) rows[i] = *reinterpret_cast<const Floats *>(b);
#pragma unroll
            for (int j = 0; j < WIDTH; j++) {
                float sum = 0;
#pragma unroll
                for (int i = 0; i < TERMS; i++)
                    sum = fmaf(weights[k + i * STEP], rows[i].at[j], sum);
                total[j] += sum;
            }
        }
    }
    for (int j = 0; j < WIDTH; j++) {
        for (int apart = ABREAST; apart < 32; apart *= 2)
            total[j] += __shfl_xor_sync(~0U, total[j], apart);
        if (t % 32 < ABREAST) sums[t / 32][column + j] = total[j];
    }
    __syncthreads();
    if (t >= WEIGH_COLUMNS || job.column + t >= p.b.lines) return;
    float sum = 0;
    for (int warp = 0; warp < WARPS; warp++) sum += sums[warp][t];
    p.output(job)[t * p.column_step] = sum;
}

} // namespace detail
