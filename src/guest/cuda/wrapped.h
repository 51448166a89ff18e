/* The CUDA runtime's functions as the linker and the CUDA back end must know them. */
#ifndef KB_GUEST_CUDA_WRAPPED_H
#define KB_GUEST_CUDA_WRAPPED_H

/* hooks.cpp stands in for each of these. */
#define KB_CUDA_WRAPPED                                                                          \
    "__cudaLaunchKernel cudaLaunchKernel cudaLaunchCooperativeKernel __cudaRegisterManagedVar "  \
    "cudaMemcpy cudaMemcpyAsync cudaMemcpy2D cudaMemcpy2DAsync cudaMemset cudaMemsetAsync "      \
    "cudaMemcpyToSymbol cudaMemcpyToSymbolAsync cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync " \
    "cudaMallocAsync cudaFreeAsync cudaEventRecord cudaStreamWaitEvent cudaStreamQuery "         \
    "cudaStreamSynchronize cudaDeviceSynchronize cudaDeviceReset cudaThreadSynchronize "         \
    "cudaThreadExit"

/* These put no work on the default stream. */
#define KB_CUDA_HARMLESS                                                                          \
    "__cudaPushCallConfiguration __cudaPopCallConfiguration __cudaGetKernel __cudaInitModule "    \
    "__cudaRegister* __cudaUnregister* cudaGetLastError cudaPeekAtLastError cudaGetError* "       \
    "cudaMalloc cudaMallocHost cudaMallocManaged cudaMallocPitch cudaHostAlloc cudaFree "         \
    "cudaFreeHost "                                                                               \
    "cudaHostGetDevicePointer cudaHostRegister cudaHostUnregister cudaMemGetInfo cudaGetDevice* " \
    "cudaSetDevice cudaDeviceGet* cudaDriverGetVersion cudaRuntimeGetVersion cudaFunc* "          \
    "cudaOccupancy* cudaThreadGet* "                                                              \
    "cudaGetSymbol* cudaPointerGetAttributes cudaEventCreate* cudaEventDestroy "                  \
    "cudaEventElapsedTime* "                                                                      \
    "cudaEventQuery cudaEventSynchronize cudaStreamDestroy"

#endif
