/* The runtime API's calls about the device and its kernels. There is one device, and each worker
 * thread is one of its multiprocessors. */
#ifndef KB_RUNTIME_DEVICE_H
#define KB_RUNTIME_DEVICE_H

#include <limits.h>
#include <string.h>

#include "kb_runtime_errors.h"

namespace __kb
{

/* Declared here because <unistd.h> would take names, such as `link` and `pipe`, that nvcc leaves
 * to the program. */
long total_pages() __asm__("get_phys_pages");
long free_pages() __asm__("get_avphys_pages");
int page_size() __asm__("getpagesize");

constexpr int default_shared_bytes = 48 * 1024;

inline cudaError_t check_device(int device)
{
    return device == 0 ? cudaSuccess : report(cudaErrorInvalidDevice);
}

/* By cudaLimit. They start as a GPU's, and are only remembered. */
inline size_t limits[] = {1024, 1 << 20, 8 << 20, 2, 2048, 64, 0};
inline unsigned device_flags = cudaDeviceMapHost;
inline cudaFuncCache cache_config;

template <size_t count> void fill(int (&to)[count], const int (&from)[count])
{
    memcpy(to, from, sizeof to);
}

inline void describe_textures(cudaDeviceProp &p)
{
    p.textureAlignment = p.surfaceAlignment = 512;
    p.texturePitchAlignment = 32;
    p.maxTexture1D = 131072;
    p.maxTexture1DLinear = 1 << 28;
    p.maxTextureCubemap = p.maxSurface1D = 32768;
    fill(p.maxTexture2D, {131072, 65536});
    fill(p.maxTexture2DLinear, {131072, 65000, 2097120});
    fill(p.maxTexture3D, {16384, 16384, 16384});
    fill(p.maxTexture1DLayered, {32768, 2048});
    fill(p.maxTexture2DLayered, {32768, 32768, 2048});
    fill(p.maxTextureCubemapLayered, {32768, 2046});
    fill(p.maxSurface2D, p.maxTexture2D);
    fill(p.maxSurface3D, p.maxTexture3D);
}

} // namespace __kb

inline cudaError_t cudaGetDeviceCount(int *out) { return __kb::answer(out, 1); }
inline cudaError_t cudaGetDevice(int *out) { return __kb::answer(out, 0); }
inline cudaError_t cudaSetDevice(int device) { return __kb::check_device(device); }
inline cudaError_t cudaInitDevice(int device, unsigned, unsigned) { return cudaSetDevice(device); }
inline cudaError_t cudaChooseDevice(int *out, const cudaDeviceProp *) { return cudaGetDevice(out); }
inline cudaError_t cudaRuntimeGetVersion(int *out) { return __kb::answer(out, CUDART_VERSION); }
inline cudaError_t cudaDriverGetVersion(int *out) { return __kb::answer(out, CUDART_VERSION); }

inline cudaError_t cudaDeviceSynchronize() { return __kb::fault(); }
inline cudaError_t cudaThreadSynchronize() { return __kb::fault(); }

/* A real reset would free memory that the caller's arrays still use. */
inline cudaError_t cudaDeviceReset() { return cudaSuccess; }
inline cudaError_t cudaThreadExit() { return cudaSuccess; }

inline cudaError_t cudaProfilerStart() { return cudaSuccess; }
inline cudaError_t cudaProfilerStop() { return cudaSuccess; }
inline cudaError_t cudaCtxResetPersistingL2Cache() { return cudaSuccess; }
inline cudaError_t cudaDeviceSetSharedMemConfig(cudaSharedMemConfig) { return cudaSuccess; }

/* No GPU since Kepler lets the size of a bank be chosen. */
inline cudaError_t cudaDeviceGetSharedMemConfig(cudaSharedMemConfig *out)
{
    return __kb::answer(out, cudaSharedMemBankSizeFourByte);
}

inline cudaError_t cudaSetDeviceFlags(unsigned flags)
{
    __kb::device_flags = flags | cudaDeviceMapHost;
    return cudaSuccess;
}

inline cudaError_t cudaGetDeviceFlags(unsigned *out)
{
    return __kb::answer(out, __kb::device_flags);
}

inline cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache config)
{
    return __kb::answer(&__kb::cache_config, config);
}

inline cudaError_t cudaDeviceGetCacheConfig(cudaFuncCache *out)
{
    return __kb::answer(out, __kb::cache_config);
}

inline cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value)
{
    if (unsigned(limit) > cudaLimitPersistingL2CacheSize)
        return __kb::report(cudaErrorInvalidValue);
    return __kb::answer(&__kb::limits[limit], value);
}

inline cudaError_t cudaDeviceGetLimit(size_t *out, cudaLimit limit)
{
    if (unsigned(limit) > cudaLimitPersistingL2CacheSize)
        return __kb::report(cudaErrorInvalidValue);
    return __kb::answer(out, __kb::limits[limit]);
}

/* The one device has no peer, and is not its own. */
inline cudaError_t cudaDeviceEnablePeerAccess(int, unsigned)
{
    return __kb::report(cudaErrorInvalidDevice);
}
inline cudaError_t cudaDeviceDisablePeerAccess(int) { return __kb::report(cudaErrorInvalidDevice); }

inline cudaError_t cudaDeviceGetPCIBusId(char *out, int size, int device)
{
    if (cudaError_t status = __kb::check_device(device)) return status;
    if (!out || size <= 0) return __kb::report(cudaErrorInvalidValue);
    snprintf(out, size, "0000:00:00.0");
    return cudaSuccess;
}

inline cudaError_t cudaDeviceCanAccessPeer(int *out, int device, int peer)
{
    if (cudaError_t status = __kb::check_device(device | peer)) return status;
    return __kb::answer(out, 0);
}

inline cudaError_t cudaMemGetInfo(size_t *out_free, size_t *out_total)
{
    if (out_free) *out_free = size_t(__kb::free_pages()) * __kb::page_size();
    if (out_total) *out_total = size_t(__kb::total_pages()) * __kb::page_size();
    return cudaSuccess;
}

inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp *out, int device)
{
    if (cudaError_t status = __kb::check_device(device)) return status;
    cudaDeviceProp p = {};
    strcpy(p.name, "kernbind CPU");
    p.major = KB_CPU_ARCH / 100;
    p.minor = KB_CPU_ARCH / 10 % 10;
    p.multiProcessorCount = kb_guest_table->worker_count();
    p.clockRate = 1000000; /* kHz: clock64 counts nanoseconds. */
    p.warpSize = warpSize;
    p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = KB_CPU_MAX_THREADS;
    p.maxThreadsDim[2] = 64;
    p.maxGridSize[0] = INT_MAX;
    p.maxGridSize[1] = p.maxGridSize[2] = 65535;
    p.maxThreadsPerMultiProcessor = KB_CPU_THREADS_PER_PROCESSOR;
    p.maxBlocksPerMultiProcessor = KB_CPU_BLOCKS_PER_PROCESSOR;
    p.regsPerBlock = p.regsPerMultiprocessor = 65536;
    p.sharedMemPerBlock = __kb::default_shared_bytes;
    p.sharedMemPerBlockOptin = p.sharedMemPerMultiprocessor = KB_CPU_MAX_SHARED;
    cudaMemGetInfo(nullptr, &p.totalGlobalMem);
    p.totalConstMem = 65536;
    p.memPitch = INT_MAX;
    __kb::describe_textures(p);
    /* Nominal. Programs divide by these, and size buffers by them. */
    p.l2CacheSize = 1 << 20;
    p.persistingL2CacheMaxSize = p.l2CacheSize / 4 * 3;
    p.accessPolicyMaxWindowSize = 128 << 20;
    p.singleToDoublePrecisionPerfRatio = 2;
    p.memoryClockRate = 1600000;
    p.memoryBusWidth = 128;
    p.integrated = p.canMapHostMemory = p.unifiedAddressing = 1;
    p.managedMemory = p.concurrentManagedAccess = 1;
    p.hostNativeAtomicSupported = p.hostRegisterSupported = p.memoryPoolsSupported = 1;
    p.directManagedMemAccessFromHost =
        1; /* No pageable access: checks refuse it, as most GPUs do. */
    p.canUseHostPointerForRegisteredMem = p.hostRegisterReadOnlySupported = 1;
    p.globalL1CacheSupported = p.localL1CacheSupported = p.cooperativeLaunch = 1;
    return __kb::answer(out, p);
}

inline cudaError_t cudaDeviceGetAttribute(int *out, cudaDeviceAttr attribute, int device)
{
    cudaDeviceProp properties;
    if (cudaError_t status = cudaGetDeviceProperties(&properties, device)) return status;
#define KB_CASE(name, value, member) \
    case name: return __kb::answer(out, int(properties.member));
    switch (attribute) {
        KB_CUDA_ATTRIBUTES(KB_CASE)
    }
#undef KB_CASE
    return __kb::report(cudaErrorInvalidValue);
}

template <class Kernel> cudaError_t cudaFuncSetCacheConfig(Kernel *, cudaFuncCache)
{
    return cudaSuccess;
}
template <class Kernel> cudaError_t cudaFuncSetSharedMemConfig(Kernel *, cudaSharedMemConfig)
{
    return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel *, cudaFuncAttribute attribute, int value)
{
    bool valid =
        attribute == cudaFuncAttributeMaxDynamicSharedMemorySize
            ? value >= 0 && value <= KB_CPU_MAX_SHARED
            : value >= cudaSharedmemCarveoutDefault && value <= cudaSharedmemCarveoutMaxShared;
    return __kb::report(valid ? cudaSuccess : cudaErrorInvalidValue);
}

/* Registers and static shared memory limit no launch on the CPU, so a kernel's use of them is 0. */
template <class Kernel> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *out, Kernel *)
{
    cudaFuncAttributes attributes = {};
    attributes.maxThreadsPerBlock = KB_CPU_MAX_THREADS;
    attributes.ptxVersion = attributes.binaryVersion = KB_CPU_ARCH / 10;
    attributes.maxDynamicSharedSizeBytes = KB_CPU_MAX_SHARED;
    attributes.preferredShmemCarveout = cudaSharedmemCarveoutDefault;
    return __kb::answer(out, attributes);
}

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *out, Kernel, int threads,
                                                          size_t shared_bytes)
{
    if (threads <= 0) return __kb::report(cudaErrorInvalidValue);
    return __kb::answer(out, kb_guest_table->resident_blocks(threads, shared_bytes));
}

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *out, Kernel kernel,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned)
{
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(out, kernel, threads, shared_bytes);
}

template <class Kernel>
cudaError_t cudaOccupancyAvailableDynamicSMemPerBlock(size_t *out, Kernel, int blocks, int threads)
{
    if (blocks <= 0 || blocks > kb_guest_table->resident_blocks(threads, 0))
        return __kb::report(cudaErrorInvalidValue);
    return __kb::answer(out, size_t(KB_CPU_MAX_SHARED / blocks));
}

template <class Kernel, class SharedBytes>
cudaError_t cudaOccupancyMaxPotentialBlockSizeVariableSMem(int *out_grid, int *out_block, Kernel,
                                                           SharedBytes shared_bytes, int limit = 0)
{
    if (!out_grid || !out_block || limit < 0) return __kb::report(cudaErrorInvalidValue);
    if (limit == 0 || limit > KB_CPU_MAX_THREADS) limit = KB_CPU_MAX_THREADS;
    int best_blocks = 0, best_threads = 0;
    for (int threads = limit; threads > 0; threads = (threads - 1) / warpSize * warpSize) {
        int blocks = kb_guest_table->resident_blocks(threads, shared_bytes(threads));
        if (blocks * threads > best_blocks * best_threads) {
            best_blocks = blocks;
            best_threads = threads;
        }
    }
    *out_grid = best_blocks * kb_guest_table->worker_count();
    *out_block = best_threads;
    return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int *out_grid, int *out_block, Kernel kernel,
                                               size_t shared_bytes = 0, int limit = 0)
{
    return cudaOccupancyMaxPotentialBlockSizeVariableSMem(
        out_grid, out_block, kernel, [=](int) { return shared_bytes; }, limit);
}

template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSizeWithFlags(int *out_grid, int *out_block,
                                                        Kernel kernel, size_t shared_bytes = 0,
                                                        int limit = 0, unsigned = 0)
{
    return cudaOccupancyMaxPotentialBlockSize(out_grid, out_block, kernel, shared_bytes, limit);
}

#endif
