/* Describes a batch of matrix products, and cuts it into jobs for the kernels. */
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstdlib>

namespace detail
{

template <class T> __host__ __device__ constexpr T cdiv(T a, T b) { return (a + b - 1) / b; }
template <class T> __host__ __device__ constexpr T least(T a, T b) { return a < b ? a : b; }
template <class T> __host__ __device__ constexpr T most(T a, T b) { return a < b ? b : a; }

__device__ inline float4 four_at(const float *from)
{
    return __ldg(reinterpret_cast<const float4 *>(from));
}

/* Describes A or B. A "line" is a row of A or a column of B. Each `_step` is a stride in floats. */
struct Operand {
    const float *data;
    int64_t lines, batch_step, line_step, k_step;
    bool along_k;  /* The stride along K is smaller than the stride across lines. */
    bool in_fours; /* The axis with the smaller stride can be read 16 bytes at a time. */

    __host__ __device__ bool fours_along_k() const { return in_fours && along_k; }
    __host__ __device__ bool fours_across() const { return in_fours && !along_k; }

    __device__ const float *at(int64_t batch, int64_t line, int64_t k) const
    {
        return data + batch * batch_step + line * line_step + k * k_step;
    }
};

inline Operand operand(const float *data, int64_t lines, int64_t k, int64_t batch_step,
                       int64_t line_step, int64_t k_step)
{
    bool along_k = lines == 1 || (k > 1 && llabs(k_step) < llabs(line_step));
    int64_t near = along_k ? k_step : line_step, far = along_k ? line_step : k_step;
    bool in_fours = near == 1 && (far % 4 == 0 || lines == 1) && batch_step % 4 == 0 &&
                    uintptr_t(data) % sizeof(float4) == 0;
    return {data, lines, batch_step, line_step, k_step, along_k, in_fours};
}

/* One tile of one product, over one slice of K. */
struct Job {
    int64_t batch, slice, row, column, k_begin, k_count;
};

/* If there are too few tiles to fill the GPU, K is cut into slices. Each slice writes its own C,
 * and `sum_slices` adds them in a fixed order, so that every run gives the same result. */
struct Problem {
    Operand a, b;
    float *c;
    int64_t row_step, column_step; /* The strides of C. It is dense, so one of them is 1. */
    int64_t batch, k, slices, slice_k;

    Problem transposed() const { return {b, a, c, column_step, row_step, batch, k}; }

    __host__ __device__ int64_t job_count(int64_t tile_m, int64_t tile_n) const
    {
        return batch * slices * cdiv(a.lines, tile_m) * cdiv(b.lines, tile_n);
    }

    /* Jobs run down a column of BAND tiles, then the next column, so neighbours share inputs. */
    template <int TILE_M, int TILE_N, int BAND, class Int> __device__ Job job_in(Int index) const
    {
        Int rows = cdiv<Int>(a.lines, TILE_M), columns = cdiv<Int>(b.lines, TILE_N);
        Int product = index / (rows * columns), tile = index - product * rows * columns;
        Int first = tile / columns / BAND * BAND, height = least<Int>(BAND, rows - first);
        Int within = tile - first * columns, across = BAND == 1 ? within : within / height;
        int64_t matrix = product / Int(slices), slice = product - matrix * slices,
                down = first + within - across * height;
        return {matrix,          slice,
                down * TILE_M,   int64_t(across) * TILE_N,
                slice * slice_k, least(slice_k, k - slice * slice_k)};
    }

    /* Divides in 32 bits if it can: a 64-bit division costs as much as multiplying a small tile. */
    template <int TILE_M, int TILE_N, int BAND = 8> __device__ Job job(int64_t index) const
    {
        return (index | a.lines * b.lines) >> 31 ? job_in<TILE_M, TILE_N, BAND, uint64_t>(index)
                                                 : job_in<TILE_M, TILE_N, BAND, unsigned>(index);
    }

    __device__ float *output(const Job &job) const
    {
        return c + (job.slice * batch + job.batch) * a.lines * b.lines + job.row * row_step +
               job.column * column_step;
    }
};

} // namespace detail
