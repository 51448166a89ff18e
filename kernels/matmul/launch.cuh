/* Launches the kernels of each way (algorithm) to compute a product. */
#pragma once

#include "dots.cuh"
#include "slices.cuh"
#include "tensor.cuh"
#include "tiled.cuh"

namespace detail
{

struct Plan;
using Launcher = void(const Problem &, const Plan &, char *work, cudaStream_t);

struct Plan {
    Launcher *launch;
    bool swapped; /* Computes C's transpose as B^T * A^T, so that a tile's M and N are exchanged. */
    int64_t slices, slice_k;
    int processors;
};

constexpr int64_t LARGEST_GRID = 0x7fffffff;

template <class Kernel> void allow_shared(Kernel *kernel, int bytes)
{
    if (bytes > 48 << 10)
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

inline void launch_blocks(void (*kernel)(Problem, int64_t), const Problem &p, int64_t blocks,
                          int threads, int shared_bytes, cudaStream_t stream)
{
    allow_shared(kernel, shared_bytes);
    for (int64_t first = 0; first < blocks; first += LARGEST_GRID)
        kernel<<<least(blocks - first, LARGEST_GRID), threads, shared_bytes, stream>>>(p, first);
}

template <class T> void launch_tiled(const Problem &p, const Plan &, char *, cudaStream_t stream)
{
    launch_blocks(tiled<T>, p, p.job_count(T::M, T::N), T::THREADS, T::SHARED_BYTES, stream);
}

template <int LANES> void launch_dots(const Problem &p, const Plan &, char *, cudaStream_t stream)
{
    int64_t blocks = cdiv<int64_t>(p.job_count(1, 1), DOT_THREADS / LANES);
    launch_blocks(dots<LANES>, p, blocks, DOT_THREADS, 0, stream);
}

inline void launch_weigh_rows(const Problem &p, const Plan &, char *, cudaStream_t stream)
{
    launch_blocks(p.b.fours_across() && p.b.lines % 4 == 0 ? weigh_rows<4> : weigh_rows<1>, p,
                  p.job_count(1, WEIGH_COLUMNS), WEIGH_THREADS, 0, stream);
}

/* A bump allocator over the work space. With a null `work`, it only counts the bytes needed. */
struct Carver {
    char *work;
    int64_t used = 0;

    template <class T> T *take(int64_t count)
    {
        T *taken = work ? reinterpret_cast<T *>(work + used) : nullptr;
        used += cdiv<int64_t>(count * sizeof(T), 128) * 128;
        return taken;
    }
};

inline Planes carve_planes(const Problem &p, const Operand &x, int processors, Carver &carver)
{
    Planes planes = {nullptr, nullptr, cdiv<int64_t>(x.lines, TILE), cdiv<int64_t>(p.k, PLANE_K)};
    planes.blocks = carver.take<PlaneBlock>(p.batch * planes.tiles * planes.steps);
    planes.scales = carver.take<LineScale>(p.batch * p.slices * planes.tiles * TILE);
    /* One block of `split` converts `width` rows of A or columns of B. Raise that to what fits in
     * registers, or at least to a whole cache line, while enough blocks remain to fill the GPU. */
    int64_t wanted = most<int64_t>(SPLIT_THREADS * HELD * GROUP / p.slice_k, x.along_k ? 8 : 32);
    planes.width = 8;
    while (2 * planes.width <= least<int64_t>(wanted, WIDEST_STRIP) &&
           p.batch * p.slices * planes.strips() >= 3 * processors)
        planes.width *= 2;
    return planes;
}

inline Split carve_split(const Problem &p, int processors, Carver &carver)
{
    bool folds = p.slice_k > FOLD_STEPS * PLANE_K;
    return {carve_planes(p, p.a, processors, carver), carve_planes(p, p.b, processors, carver),
            carver.take<Rejects>(p.job_count(TILE, TILE)),
            carver.take<float4>(folds ? processors * TILE * TILE / 4 : 0)};
}

/* Whether the loaded `tensor` kernel is the real one, and not the placeholder. Even Hopper gets the
 * placeholder if the code was built from PTX for compute_90 or for an older GPU. */
inline bool has_tensor_kernel()
{
#ifdef KB_COMPILE_TOGETHER /* Asking about `tensor` compiles it, and its launch needs the others. \
                            */
    const void *kernels[] = {(void *)tensor, (void *)split, (void *)repair};
    KB_COMPILE_TOGETHER(kernels);
#endif
    cudaFuncAttributes attributes = {};
    cudaFuncGetAttributes(&attributes, tensor);
    return attributes.maxThreadsPerBlock == TENSOR_THREADS;
}

inline void launch_tensor(const Problem &p, const Plan &plan, char *work, cudaStream_t stream)
{
    Carver carver = {work};
    Split s = carve_split(p, plan.processors, carver);
    int64_t strips = p.batch * p.slices * (s.a.strips() + s.b.strips());
    int64_t blocks = least<int64_t>(p.job_count(TILE, TILE), plan.processors);
    split<<<strips, SPLIT_THREADS, 0, stream>>>(p, s.a, s.b);
    allow_shared(tensor, sizeof(TensorShared));
    tensor<<<blocks, TENSOR_THREADS, sizeof(TensorShared), stream>>>(p, s);
    using R = RepairTiling;
    repair<<<p.job_count(R::M, R::N), R::THREADS, R::SHARED_BYTES, stream>>>(p, s);
}

/* Applies the plan to `p`. If K is sliced, p.c becomes partial results in the work space. */
inline Problem planned(Problem p, const Plan &plan, Carver &carver)
{
    if (plan.swapped) p = p.transposed();
    p.slices = plan.slices;
    p.slice_k = plan.slice_k;
    if (p.slices > 1) p.c = carver.take<float>(p.slices * p.batch * p.a.lines * p.b.lines);
    return p;
}

inline int64_t work_bytes(const Problem &whole, const Plan &plan)
{
    Carver carver = {nullptr};
    Problem p = planned(whole, plan, carver);
    if (plan.launch == launch_tensor) carve_split(p, plan.processors, carver);
    return carver.used;
}

inline void run(const Problem &whole, const Plan &plan, char *work, cudaStream_t stream)
{
    Carver carver = {work};
    Problem p = planned(whole, plan, carver);
    plan.launch(p, plan, work + carver.used, stream);
    int64_t size = p.batch * p.a.lines * p.b.lines;
    if (p.slices >= 16)
        sum_slices<8><<<cdiv<int64_t>(size, SUM_THREADS / 8), SUM_THREADS, 0, stream>>>(
            whole.c, p.c, size, int(p.slices));
    else if (p.slices > 1)
        sum_slices<1><<<cdiv<int64_t>(size, SUM_THREADS), SUM_THREADS, 0, stream>>>(
            whole.c, p.c, size, int(p.slices));
}

} // namespace detail
