/* C = A * B in plain float32 arithmetic, on any GPU.
 *
 * Block   owns an M x N tile of C, and walks its slice of the K axis in steps of Tiling::K.
 * Thread  keeps a patch of 4 or 8 by 4 or 8 in registers, made of 4x4 squares half a tile apart.
 *         A tile with few patches has several teams of threads, each with a part of every step.
 * Shared  STAGES steps of A and B, both as [k][line], so that a square's values are adjacent.
 * Sync    one barrier per step. Asynchronous copies fill the later stages meanwhile.
 * Edges   out-of-range loads give zero; stores are masked.
 * Why     a long running sum loses accuracy, so every 32 to 128 terms the patch is added to a
 *         second total and zeroed.
 * Needs   C overlaps neither input, and is aligned to 16 bytes.
 */
#pragma once

#include <type_traits>

#include "problem.cuh"

namespace detail
{

template <int M_, int N_, int K_, int PATCH_M_, int PATCH_N_, int TEAMS_, int RESIDENT_>
struct Tiling {
    static constexpr int M = M_, N = N_, K = K_, PATCH_M = PATCH_M_, PATCH_N = PATCH_N_;
    static constexpr int TEAMS = TEAMS_, RESIDENT = RESIDENT_; /* RESIDENT blocks fit on an SM. */
    static constexpr int STAGES = 3, PADDING = 4, PATCH = PATCH_M * PATCH_N, FOLD = 2 * PATCH;
    static constexpr int DOWN = M / PATCH_M, ACROSS = N / PATCH_N, THREADS = DOWN * ACROSS * TEAMS;
    static constexpr int A_FLOATS = K * (M + PADDING), STAGE_FLOATS = A_FLOATS + K * (N + PADDING);
    static constexpr int SHARED_BYTES = STAGES * STAGE_FLOATS * 4;
    static_assert(ACROSS % 8 == 0 && K % TEAMS == 0, "eight lanes go across; teams share a step");
    static_assert((TEAMS - 1) * M * N * 4 <= SHARED_BYTES, "the teams' sums meet in the stages");
};

#if defined(__CUDA_ARCH_LIST__) && __CUDA_ARCH__ >= 800
/* Copies the first `valid` of FLOATS floats to shared memory, and zeros for the rest. */
template <int FLOATS> __device__ void copy_async(float *to, const float *from, int valid)
{
    unsigned address = unsigned(__cvta_generic_to_shared(to));
    /* .ca keeps the data in L1, which helps when all blocks read the same small operand. */
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(address), "l"(from),
                 "n"(FLOATS * 4), "r"(valid * 4));
}
__device__ inline void close_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> __device__ void await_copies()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
#else
template <int FLOATS> __device__ void copy_async(float *to, const float *from, int valid)
{
    for (int i = 0; i < FLOATS; i++) to[i] = i < valid ? from[i] : 0;
}
__device__ inline void close_copies() {}
template <int PENDING> __device__ void await_copies() {}
#endif

/* Copies a thread's share of an operand to shared memory. Adjacent threads read adjacent floats. */
template <class T, int LINES> struct Loader {
    static constexpr int PITCH = LINES + T::PADDING, COUNT = LINES * T::K / T::THREADS;
    static_assert(T::THREADS % LINES == 0 && T::THREADS % T::K == 0 && COUNT > 0, "even shares");
    const float *from;
    int offset, k, lines_left;

    __device__ static bool by_fours(const Operand &x) { return COUNT >= 4 && x.fours_across(); }

    __device__ Loader(const Operand &x, const Job &job, int64_t first)
    {
        int t = threadIdx.x;
        int line = x.along_k ? t / T::K : by_fours(x) ? t * 4 % LINES : t % LINES;
        k = x.along_k ? t % T::K : by_fours(x) ? t * 4 / LINES : t / LINES;
        from = x.at(job.batch, first + line, job.k_begin + k);
        offset = k * PITCH + line;
        lines_left = int(least<int64_t>(x.lines - first, LINES)) - line;
    }

    template <int FLOATS, int LINE_JUMP, int K_JUMP>
    __device__ void copy(const Operand &x, float *stage, int k_left) const
    {
        const float *source = from;
        int64_t jump = LINE_JUMP * x.line_step + K_JUMP * x.k_step;
#pragma unroll
        for (int i = 0; i < COUNT / FLOATS; i++, source += jump) {
            bool inside = i * LINE_JUMP < lines_left && i * K_JUMP < k_left - k;
            copy_async<FLOATS>(stage + offset + i * (LINE_JUMP + K_JUMP * PITCH), source,
                               !inside       ? 0
                               : FLOATS == 1 ? 1
                                             : least(lines_left, FLOATS));
        }
    }

    __device__ void load(const Operand &x, float *stage, int k_left)
    {
        if (x.along_k)
            copy<1, T::THREADS / T::K, 0>(x, stage, k_left);
        else if (by_fours(x))
            copy<4, 0, T::THREADS * 4 / LINES>(x, stage, k_left);
        else
            copy<1, 0, T::THREADS / LINES>(x, stage, k_left);
        from += T::K * x.k_step;
    }
};

template <class T> struct Patch {
    static constexpr int SIZE = T::PATCH;
    float sums[SIZE] = {};
    int team, row, column;

    __device__ Patch()
    {
        int member = threadIdx.x % (T::DOWN * T::ACROSS);
        team = T::TEAMS == 1 ? 0 : threadIdx.x / (T::DOWN * T::ACROSS);
        row = member / 8 % T::DOWN * 4;
        column = (member % 8 + member / (8 * T::DOWN) * 8) * 4;
    }

    template <int COUNT, int LINES> __device__ static void read(float *to, const float *from)
    {
#pragma unroll
        for (int i = 0; i < COUNT; i += 4) {
            float4 four = *reinterpret_cast<const float4 *>(from + i * (LINES / COUNT));
            to[i] = four.x, to[i + 1] = four.y, to[i + 2] = four.z, to[i + 3] = four.w;
        }
    }

    __device__ void multiply(const float *stage)
    {
        constexpr int DEPTH = T::K / T::TEAMS;
        const float *left = stage + team * DEPTH * (T::M + T::PADDING) + row,
                    *right = stage + T::A_FLOATS + team * DEPTH * (T::N + T::PADDING) + column;
#pragma unroll
        for (int k = 0; k < DEPTH; k++) {
            float a[T::PATCH_M], b[T::PATCH_N];
            read<T::PATCH_M, T::M>(a, left + k * (T::M + T::PADDING));
            read<T::PATCH_N, T::N>(b, right + k * (T::N + T::PADDING));
#pragma unroll
            for (int j = 0; j < T::PATCH_N; j++)
#pragma unroll
                for (int turn = 0; turn < T::PATCH_M; turn++) {
                    /* Zigzag, so that each FMA reuses an operand of the previous one. */
                    int i = j % 2 ? T::PATCH_M - 1 - turn : turn;
                    sums[i * T::PATCH_N + j] = fmaf(a[i], b[j], sums[i * T::PATCH_N + j]);
                }
        }
    }

    /* Adds every team's sums into team 0's. Teams are groups of threads that share out K. */
    __device__ void join_teams(float *shared)
    {
        constexpr int MEMBERS = T::DOWN * T::ACROSS;
        __syncthreads();
        float *own = shared + threadIdx.x % MEMBERS;
#pragma unroll
        for (int i = 0; i < SIZE; i++)
            if (team) own[((team - 1) * SIZE + i) * MEMBERS] = sums[i];
        __syncthreads();
        for (int other = 0; !team && other < T::TEAMS - 1; other++)
#pragma unroll
            for (int i = 0; i < SIZE; i++) sums[i] += own[(other * SIZE + i) * MEMBERS];
    }

    /* Writes four floats that are adjacent in C. Only the first `room` are within its bounds. */
    template <int STEP>
    __device__ static void write(float *to, const float *from, int room, bool aligned)
    {
        if (aligned && room > 0)
            *reinterpret_cast<float4 *>(to) = {from[0], from[STEP], from[2 * STEP], from[3 * STEP]};
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (!aligned && i < room) to[i] = from[i * STEP];
    }

    __device__ void store(const Problem &p, const Job &job) const
    {
        float *c = p.output(job) + row * p.row_step + column * p.column_step;
        int rows = int(least<int64_t>(p.a.lines - job.row, T::M)) - row,
            columns = int(least<int64_t>(p.b.lines - job.column, T::N)) - column;
        if (p.column_step == 1) {
#pragma unroll
            for (int at = 0; at < SIZE; at += 4) {
                int i = at / T::PATCH_N, down = i / 4 * (T::M / 2) + i % 4,
                    across = at % T::PATCH_N / 4 * (T::N / 2);
                write<1>(c + down * p.row_step + across, sums + at,
                         down < rows ? columns - across : 0, p.b.lines % 4 == 0);
            }
        } else {
#pragma unroll
            for (int at = 0; at < SIZE / 4; at++) {
                int square = at / T::PATCH_N, j = at % T::PATCH_N, down = square * (T::M / 2),
                    across = j / 4 * (T::N / 2) + j % 4;
                write<T::PATCH_N>(c + across * p.column_step + down,
                                  sums + square * 4 * T::PATCH_N + j,
                                  across < columns ? rows - down : 0, p.a.lines % 4 == 0);
            }
        }
    }
};

/* Computes one job's tile. All T::THREADS threads call this. job.k_count must be under 2^31. */
template <class T>
__device__ __forceinline__ void multiply_tile(const Problem &p, const Job &job, float *shared)
{
    Loader<T, T::M> a(p.a, job, job.row);
    Loader<T, T::N> b(p.b, job, job.column);
    Patch<T> patch;
    /* For accuracy, the running sums are regularly moved into `folded`. Over 16 of them would not
     * fit in registers, so volatile puts them in local memory. The struct keeps nvcc from sharing
     * that memory with a caller's register array. */
    struct {
        std::conditional_t<(T::PATCH > 16), volatile float, float> sums[T::PATCH];
    } folded;
    constexpr int AHEAD = (T::STAGES - 1) * T::K;
    /* If threads or blocks share out K, move the sums at least every 64 terms, for accuracy. */
    int fold_k = (T::TEAMS > 1 || p.slices > 1 ? least(T::FOLD, 64) : T::FOLD) * T::TEAMS;
    int k_count = int(job.k_count), filling = 0;

    for (int k = -AHEAD; k < k_count; k += T::K) {
        await_copies<T::STAGES - 2>();
        __syncthreads();
        if (k + AHEAD < k_count) {
            a.load(p.a, shared + filling * T::STAGE_FLOATS, k_count - k - AHEAD);
            b.load(p.b, shared + filling * T::STAGE_FLOATS + T::A_FLOATS, k_count - k - AHEAD);
        }
        close_copies();
        filling = filling == T::STAGES - 1 ? 0 : filling + 1;
        if (k < 0) continue;
        if (k == fold_k) { /* Stores, not adds. A separate loop avoids a branch per element. */
#pragma unroll
            for (int i = 0; i < patch.SIZE; i++) folded.sums[i] = patch.sums[i], patch.sums[i] = 0;
        } else if (k && !(k & (fold_k - 1))) {
#pragma unroll
            for (int i = 0; i < patch.SIZE; i++)
                folded.sums[i] = folded.sums[i] + patch.sums[i], patch.sums[i] = 0;
        }
        patch.multiply(shared + filling * T::STAGE_FLOATS);
    }
    if (k_count > fold_k) {
#pragma unroll
        for (int i = 0; i < patch.SIZE; i++) patch.sums[i] += folded.sums[i];
    }
    if (T::TEAMS > 1) patch.join_teams(shared);
    if (!patch.team) patch.store(p, job);
}

template <class T>
__global__ void __launch_bounds__(T::THREADS, T::RESIDENT) tiled(Problem p, int64_t first_job)
{
    extern __shared__ float4 stages[];
    multiply_tile<T>(p, p.job<T::M, T::N>(first_job + blockIdx.x),
                     reinterpret_cast<float *>(stages));
}

} // namespace detail
