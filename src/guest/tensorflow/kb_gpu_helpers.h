/* The stand-in for gpu_kernel_helper.h and its relatives. Each name has a Gpu and a Cuda spelling.
 */
#pragma once

#include <cuda_runtime.h>

#include "../pytorch/kb_atomics.h"
#include "kb_tensorflow.h"

using gpuStream_t = cudaStream_t;
using gpuError_t = cudaError_t;
#define gpuSuccess cudaSuccess
#define TF_HAS_GPU_FP16
#define TF_RED_WARPSIZE 32

#define GPU_1D_KERNEL_LOOP(i, n) for (int i : ::tensorflow::GpuGridRangeX<int>(n))
#define GPU_AXIS_KERNEL_LOOP(i, n, axis) for (int i : ::tensorflow::GpuGridRange##axis<int>(n))
#define CUDA_1D_KERNEL_LOOP(i, n) GPU_1D_KERNEL_LOOP(i, n)
#define CUDA_AXIS_KERNEL_LOOP(i, n, axis) GPU_AXIS_KERNEL_LOOP(i, n, axis)
#define GPU_DYNAMIC_SHARED_MEM_DECL(alignment, T, name) \
    extern __shared__ __align__(alignment)              \
    T name[]
#define TF_RETURN_IF_CUDA_ERROR(...)                                                               \
    do {                                                                                           \
        if (cudaError_t __kb_error = (__VA_ARGS__))                                                \
            return ::tensorflow::errors::Internal("Cuda error: ", cudaGetErrorString(__kb_error)); \
    } while (0)

namespace tensorflow
{

inline const char *GpuGetErrorString(cudaError_t status) { return cudaGetErrorString(status); }
inline const cudaStream_t &GetGpuStream(OpKernelContext *c)
{
    return c->eigen_gpu_device().stream();
}
inline const cudaStream_t &GetCudaStream(OpKernelContext *c) { return GetGpuStream(c); }
inline int DivUp(int a, int b) { return int((int64(a) + b - 1) / b); }

struct GpuLaunchConfig {
    int virtual_thread_count = -1, thread_per_block = -1, block_count = -1;
};

struct Gpu2DLaunchConfig {
    dim3 virtual_thread_count = dim3(0, 0, 0), thread_per_block = dim3(0, 0, 0),
         block_count = dim3(0, 0, 0);
};

using Gpu3DLaunchConfig = Gpu2DLaunchConfig;
using CudaLaunchConfig = GpuLaunchConfig;
using Cuda2DLaunchConfig = Gpu2DLaunchConfig;
using Cuda3DLaunchConfig = Gpu3DLaunchConfig;

} // namespace tensorflow

namespace __kb::tf
{

inline int least(int a, int b) { return a < b ? a : b; }
inline int at_least_1(int a) { return a < 1 ? 1 : a; }

/* Covers x by y by z items with at most `blocks` blocks of at most `threads` threads. */
inline Gpu3DLaunchConfig cover(int x, int y, int z, int threads, int blocks)
{
    if (x <= 0 || y <= 0 || z <= 0) return {};
    int tx = least(x, threads), ty = least(y, at_least_1(threads / tx));
    int tz = least(least(z, 64), at_least_1(threads / (tx * ty)));
    int bx = least(DivUp(x, tx), blocks), by = least(DivUp(y, ty), DivUp(blocks, bx));
    int bz = least(DivUp(z, tz), DivUp(blocks, bx * by));
    return {dim3(x, y, z), dim3(tx, ty, tz), dim3(bx, by, bz)};
}

struct Occupancy {
    int blocks = 0, threads = 0;
    template <class Kernel> Occupancy(Kernel kernel, size_t shared_bytes, int most_threads)
    {
        check_cuda(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, kernel, shared_bytes,
                                                      most_threads));
    }
};

} // namespace __kb::tf

namespace tensorflow
{

/* As in TensorFlow, the grid may have fewer threads than items, so the kernel must loop. */
inline GpuLaunchConfig GetGpuLaunchConfig(int count, const Eigen::GpuDevice &device)
{
    CHECK_GE(count, 0);
    int threads = __kb::tf::least(1024, device.maxGpuThreadsPerBlock());
    return {count, threads,
            __kb::tf::least(DivUp(count, threads), device.getNumGpuMultiProcessors())};
}

template <class Kernel>
GpuLaunchConfig GetGpuLaunchConfig(int count, const Eigen::GpuDevice &, Kernel kernel,
                                   size_t shared_bytes, int most_threads)
{
    CHECK_GE(count, 0);
    __kb::tf::Occupancy best(kernel, shared_bytes, most_threads);
    return {count, best.threads, __kb::tf::least(best.blocks, DivUp(count, best.threads))};
}

template <class Kernel>
GpuLaunchConfig GetGpuLaunchConfigFixedBlockSize(int count, const Eigen::GpuDevice &device,
                                                 Kernel kernel, size_t shared_bytes, int threads)
{
    CHECK_GE(count, 0);
    int each = 0;
    __kb::tf::check_cuda(
        cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads, shared_bytes));
    return {count, threads,
            __kb::tf::least(each * device.getNumGpuMultiProcessors(), DivUp(count, threads))};
}

inline Gpu2DLaunchConfig GetGpu2DLaunchConfig(int x, int y, const Eigen::GpuDevice &device)
{
    int threads = device.getNumGpuMultiProcessors() * device.maxGpuThreadsPerMultiProcessor();
    return __kb::tf::cover(x, y, 1, 256, __kb::tf::at_least_1(threads / 256));
}

template <class Kernel>
Gpu3DLaunchConfig GetGpu3DLaunchConfig(int x, int y, int z, const Eigen::GpuDevice &, Kernel kernel,
                                       size_t shared_bytes, int most_threads)
{
    __kb::tf::Occupancy best(kernel, shared_bytes, most_threads);
    return __kb::tf::cover(x, y, z, best.threads, best.blocks);
}

template <class Kernel>
Gpu2DLaunchConfig GetGpu2DLaunchConfig(int x, int y, const Eigen::GpuDevice &device, Kernel kernel,
                                       size_t shared_bytes, int most_threads)
{
    return GetGpu3DLaunchConfig(x, y, 1, device, kernel, shared_bytes, most_threads);
}

#define KB_OLD_NAME(where, old, name) \
    template <class... Arguments> where auto old(Arguments... args) { return name(args...); }
KB_OLD_NAME(, GetCudaLaunchConfig, GetGpuLaunchConfig)
KB_OLD_NAME(, GetCudaLaunchConfigFixedBlockSize, GetGpuLaunchConfigFixedBlockSize)
KB_OLD_NAME(, GetCuda2DLaunchConfig, GetGpu2DLaunchConfig)
KB_OLD_NAME(, GetCuda3DLaunchConfig, GetGpu3DLaunchConfig)

template <class... Parameters, class... Arguments>
Status GpuLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, size_t shared_bytes,
                       cudaStream_t stream, Arguments... arguments)
{
#ifdef KB_FOR_GPU /* Early releases of CUDA 12 do not accept a pointer to a function. */
    auto function = reinterpret_cast<const void *>(kernel);
#else
    auto function = kernel;
#endif
    auto launch = [&](Parameters... converted) {
        void *addresses[] = {(void *)&converted..., nullptr};
        return cudaLaunchKernel(function, grid, block, addresses, shared_bytes, stream);
    };
    bool is_empty = !grid.x || !grid.y || !grid.z || !block.x || !block.y || !block.z;
    cudaError_t status = is_empty ? cudaSuccess : launch(arguments...);
    return status ? errors::Internal(cudaGetErrorString(status)) : Status();
}

template <class... Arguments> Status CudaLaunchKernel(Arguments... arguments)
{
    return GpuLaunchKernel(arguments...);
}

template <class T> C10_HOST_DEVICE T ldg(const T *address) { return *address; }
template <class T> C10_HOST_DEVICE T GpuLdg(const T *address) { return *address; }
template <class T> C10_HOST_DEVICE T CudaLdg(const T *address) { return *address; }
template <class T> C10_HOST_DEVICE T tf_min(T a, T b) { return a != a || b < a ? b : a; }
template <class T> C10_HOST_DEVICE T tf_max(T a, T b) { return a != a || b > a ? b : a; }

#ifdef __CUDACC__

template <class T> struct GpuGridRange { /* It is its own iterator. */
    T at, step, limit;
    __device__ GpuGridRange begin() const { return *this; }
    __device__ GpuGridRange end() const { return *this; }
    __device__ T operator*() const { return at; }
    __device__ void operator++() { at = limit - at > step ? at + step : limit; }
    __device__ bool operator!=(const GpuGridRange &) const { return at < limit; }
};

#define KB_RANGE(AXIS, axis)                                                   \
    template <class T> __device__ GpuGridRange<T> GpuGridRange##AXIS(T count)  \
    {                                                                          \
        return {T(T(blockIdx.axis) * blockDim.axis + threadIdx.axis),          \
                T(T(gridDim.axis) * blockDim.axis), count};                    \
    }                                                                          \
    template <class T> __device__ GpuGridRange<T> CudaGridRange##AXIS(T count) \
    {                                                                          \
        return GpuGridRange##AXIS(count);                                      \
    }
KB_RANGE(X, x)
KB_RANGE(Y, y)
KB_RANGE(Z, z)
#undef KB_RANGE

template <class T> __global__ void SetZero(const int count, T *items)
{
    GPU_1D_KERNEL_LOOP(i, count) items[i] = T(0);
}

template <class T, class U = T> __global__ void SetToValue(const int count, T *items, U value)
{
    GPU_1D_KERNEL_LOOP(i, count) items[i] = T(value);
}

#define KB_ATOMIC(name, result)                                                   \
    template <class T, class U> __device__ T GpuAtomic##name(T *address, U given) \
    {                                                                             \
        T value = T(given);                                                       \
        return result;                                                            \
    }                                                                             \
    KB_OLD_NAME(__device__, CudaAtomic##name, GpuAtomic##name)
#define KB_UPDATE(name, next) \
    KB_ATOMIC(name, __kb::update_atomically(address, [=](T old) -> T { return next; }))
KB_ATOMIC(Add, gpuAtomicAdd(address, value))
KB_ATOMIC(Sub, gpuAtomicAdd(address, T(T(0) - value)))
KB_UPDATE(Mul, old *value)
KB_UPDATE(Div, old / value)
KB_UPDATE(Max, tf_max(old, value))
KB_UPDATE(Min, tf_min(old, value))
#undef KB_UPDATE
#undef KB_ATOMIC

constexpr unsigned kCudaWarpAll = 0xffffffff, kGpuWarpAll = kCudaWarpAll;

__device__ inline unsigned GpuLaneId()
{
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32;
}
__device__ inline void GpuSyncWarp(unsigned mask = kGpuWarpAll) { __syncwarp(mask); }
__device__ inline unsigned GpuBallotSync(unsigned mask, int x) { return __ballot_sync(mask, x); }
__device__ inline int GpuAnySync(unsigned mask, int x) { return __any_sync(mask, x); }
__device__ inline int GpuAllSync(unsigned mask, int x) { return __all_sync(mask, x); }
KB_OLD_NAME(__device__, CudaLaneId, GpuLaneId)
KB_OLD_NAME(__device__, CudaSyncWarp, GpuSyncWarp)
KB_OLD_NAME(__device__, CudaBallotSync, GpuBallotSync)
KB_OLD_NAME(__device__, CudaAnySync, GpuAnySync)
KB_OLD_NAME(__device__, CudaAllSync, GpuAllSync)

#define KB_SHUFFLE(name, shuffle)                                                             \
    template <class T> __device__ T Gpu##name(unsigned mask, T value, int by, int width = 32) \
    {                                                                                         \
        using Plain = std::conditional_t<std::is_arithmetic_v<T>, T, float>;                  \
        return T(shuffle(mask, +Plain(value), by, width));                                    \
    }                                                                                         \
    KB_OLD_NAME(__device__, Cuda##name, Gpu##name)
KB_SHUFFLE(ShuffleSync, __shfl_sync)
KB_SHUFFLE(ShuffleUpSync, __shfl_up_sync)
KB_SHUFFLE(ShuffleDownSync, __shfl_down_sync)
KB_SHUFFLE(ShuffleXorSync, __shfl_xor_sync)
#undef KB_SHUFFLE

#endif

#undef KB_OLD_NAME

} // namespace tensorflow
