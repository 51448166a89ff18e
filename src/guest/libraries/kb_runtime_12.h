/* What CUDA 13 removed from the runtime API: see compile/emulated/cuda_12.c. */
#pragma once

#define cudaDevAttrCooperativeMultiDeviceLaunch cudaDeviceAttr(96)

extern "C" cudaError_t cudaThreadSynchronize();
extern "C" cudaError_t cudaThreadExit();

inline cudaError_t cudaMemPrefetchAsync(const void *, size_t, int, cudaStream_t = nullptr)
{
    return cudaSuccess;
}

inline cudaError_t cudaMemAdvise(const void *, size_t, cudaMemoryAdvise, int)
{
    return cudaSuccess;
}
