/* The device. There is one, and each worker thread is one of its multiprocessors. */
#pragma once

#include <sys/sysinfo.h>
#include <unistd.h>

#include "errors.h"

static kb_guest_settings &settings() { return *device().settings; }

static cudaError_t validate_device(int ordinal)
{
    return ordinal ? report(cudaErrorInvalidDevice) : cudaSuccess;
}

KB_API cudaGetDeviceCount(int *out) { return answer(out, 1); }
KB_API cudaGetDevice(int *out) { return answer(out, 0); }
KB_API cudaSetDevice(int ordinal) { return validate_device(ordinal); }
KB_API cudaInitDevice(int ordinal, unsigned, unsigned) { return validate_device(ordinal); }
KB_API cudaChooseDevice(int *out, const cudaDeviceProp *) { return answer(out, 0); }
KB_API cudaRuntimeGetVersion(int *out) { return answer(out, CUDART_VERSION); }
KB_API cudaDriverGetVersion(int *out) { return answer(out, CUDART_VERSION); }
KB_API cudaDeviceSynchronize() { return fault(); }
KB_API cudaThreadSynchronize() { return fault(); }

/* A real reset would free memory that the caller's arrays still use. */
KB_API cudaDeviceReset() { return cudaSuccess; }
KB_API cudaThreadExit() { return cudaSuccess; }

KB_API cudaProfilerStart() { return cudaSuccess; }
KB_API cudaProfilerStop() { return cudaSuccess; }
KB_API cudaCtxResetPersistingL2Cache() { return cudaSuccess; }
KB_API cudaGLSetGLDevice(int ordinal) { return validate_device(ordinal); }
KB_API cudaDeviceSetSharedMemConfig(cudaSharedMemConfig) { return cudaSuccess; }

/* No GPU since Kepler lets the size of a bank be chosen. */
KB_API cudaDeviceGetSharedMemConfig(cudaSharedMemConfig *out)
{
    return answer(out, cudaSharedMemBankSizeFourByte);
}

KB_API cudaSetDeviceFlags(unsigned flags)
{
    return answer(&settings().flags, flags | cudaDeviceMapHost);
}

KB_API cudaGetDeviceFlags(unsigned *out) { return answer(out, settings().flags); }

KB_API cudaDeviceSetCacheConfig(cudaFuncCache config)
{
    return answer(&settings().cache_config, unsigned(config));
}

KB_API cudaDeviceGetCacheConfig(cudaFuncCache *out)
{
    return answer(out, cudaFuncCache(settings().cache_config));
}

KB_API cudaDeviceSetLimit(cudaLimit limit, size_t value)
{
    KB_TRY(require(unsigned(limit) <= cudaLimitPersistingL2CacheSize));
    return answer(&settings().limits[limit], value);
}

KB_API cudaDeviceGetLimit(size_t *out, cudaLimit limit)
{
    KB_TRY(require(unsigned(limit) <= cudaLimitPersistingL2CacheSize));
    return answer(out, settings().limits[limit]);
}

/* The one device has no peer, and is not its own. */
KB_API cudaDeviceEnablePeerAccess(int, unsigned) { return report(cudaErrorInvalidDevice); }
KB_API cudaDeviceDisablePeerAccess(int) { return report(cudaErrorInvalidDevice); }

KB_API cudaDeviceCanAccessPeer(int *out, int ordinal, int peer)
{
    KB_TRY(validate_device(ordinal | peer));
    return answer(out, 0);
}

KB_API cudaDeviceGetPCIBusId(char *out, int size, int ordinal)
{
    KB_TRY(validate_device(ordinal));
    KB_TRY(require(out && size > 0));
    snprintf(out, size_t(size), "0000:00:00.0");
    return cudaSuccess;
}

KB_API cudaMemGetInfo(size_t *out_free, size_t *out_total)
{
    if (out_free) *out_free = size_t(get_avphys_pages()) * size_t(getpagesize());
    if (out_total) *out_total = size_t(get_phys_pages()) * size_t(getpagesize());
    return cudaSuccess;
}

/* ---- Properties. */

/* The members that CUDA 13 removed, with their values. Programs divide by the nominal rates. */
#define KB_REMOVED_PROPERTIES(ROW)           \
    ROW(clockRate, 1000000)                  \
    ROW(memoryClockRate, 1600000)            \
    ROW(computeMode, 0)                      \
    ROW(deviceOverlap, 0)                    \
    ROW(kernelExecTimeoutEnabled, 0)         \
    ROW(singleToDoublePrecisionPerfRatio, 2) \
    ROW(cooperativeMultiDeviceLaunch, 0)     \
    ROW(maxTexture1DLinear, 1 << 28)

struct Properties : cudaDeviceProp {
#define KB_MEMBER(name, value) static constexpr int name = value;
    KB_REMOVED_PROPERTIES(KB_MEMBER)
#undef KB_MEMBER
};

template <size_t count> static void fill(int (&to)[count], const int (&from)[count])
{
    memcpy(to, from, sizeof to);
}

static void describe_textures(cudaDeviceProp &p)
{
    p.textureAlignment = p.surfaceAlignment = 512;
    p.texturePitchAlignment = 32;
    p.maxTexture1D = 131072;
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

/* With CUDA 13 the removed members go at the start of `reserved`: see compile/emulated/cuda_12.c.
 */
static void describe_removed(cudaDeviceProp &p)
{
#if CUDART_VERSION < 13000
#define KB_SET(name, value) p.name = value;
#else
    int *next = p.reserved;
#define KB_SET(name, value) *next++ = value;
#endif
    KB_REMOVED_PROPERTIES(KB_SET)
#undef KB_SET
}

KB_API cudaGetDeviceProperties(cudaDeviceProp *out, int ordinal)
{
    KB_TRY(validate_device(ordinal));
    cudaDeviceProp p = {};
    snprintf(p.name, sizeof p.name, "kernbind CPU");
    p.major = KB_CPU_ARCH / 100;
    p.minor = KB_CPU_ARCH / 10 % 10;
    p.multiProcessorCount = kb_guest_table->worker_count();
    p.warpSize = 32;
    p.maxThreadsPerBlock = KB_CPU_MAX_THREADS;
    fill(p.maxThreadsDim, {KB_CPU_MAX_THREADS, KB_CPU_MAX_THREADS, 64});
    fill(p.maxGridSize, {INT_MAX, 65535, 65535});
    p.maxThreadsPerMultiProcessor = KB_CPU_THREADS_PER_PROCESSOR;
    p.maxBlocksPerMultiProcessor = KB_CPU_BLOCKS_PER_PROCESSOR;
    p.regsPerBlock = p.regsPerMultiprocessor = 65536;
    p.sharedMemPerBlock = 48 << 10;
    p.sharedMemPerBlockOptin = p.sharedMemPerMultiprocessor = KB_CPU_MAX_SHARED;
    cudaMemGetInfo(nullptr, &p.totalGlobalMem);
    p.totalConstMem = 65536;
    p.memPitch = INT_MAX;
    describe_textures(p);
    describe_removed(p);
    /* Nominal. Programs divide by these, and size buffers by them. */
    p.l2CacheSize = 1 << 20;
    p.persistingL2CacheMaxSize = p.l2CacheSize / 4 * 3;
    p.accessPolicyMaxWindowSize = 128 << 20;
    p.memoryBusWidth = 128;
    /* There is no pageable access: the checker refuses it, as most GPUs do. */
    p.integrated = p.canMapHostMemory = p.unifiedAddressing = 1;
    p.managedMemory = p.concurrentManagedAccess = p.directManagedMemAccessFromHost = 1;
    p.hostNativeAtomicSupported = p.hostRegisterSupported = p.memoryPoolsSupported = 1;
    p.canUseHostPointerForRegisteredMem = p.hostRegisterReadOnlySupported = 1;
    p.globalL1CacheSupported = p.localL1CacheSupported = 1;
    p.cooperativeLaunch = p.clusterLaunch = 1;
    return answer(out, p);
}

KB_API cudaDeviceGetAttribute(int *out, cudaDeviceAttr attribute, int ordinal)
{
    Properties properties;
    KB_TRY(cudaGetDeviceProperties(&properties, ordinal));
#define KB_CASE(name, value, member) \
    case value: return answer(out, int(properties.member));
    switch (int(attribute)) {
        KB_CUDA_ATTRIBUTES(KB_CASE)
    default: return report(cudaErrorInvalidValue);
    }
#undef KB_CASE
}
