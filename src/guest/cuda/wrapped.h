/* The CUDA runtime's functions that are safe when a launcher's default stream is redirected. */
#ifndef KB_GUEST_CUDA_WRAPPED_H
#define KB_GUEST_CUDA_WRAPPED_H

/* The functions that hooks.cpp wraps. */
#define KB_CUDA_WRAPPED                                                                          \
    "__cudaLaunchKernel cudaLaunchKernel cudaLaunchCooperativeKernel __cudaRegisterManagedVar "  \
    "cudaMemcpy cudaMemcpyAsync cudaMemcpy2D cudaMemcpy2DAsync cudaMemset cudaMemsetAsync "      \
    "cudaMemcpyToSymbol cudaMemcpyToSymbolAsync cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync " \
    "cudaMallocAsync cudaFreeAsync cudaEventRecord cudaStreamWaitEvent cudaStreamQuery "         \
    "cudaStreamSynchronize cudaDeviceSynchronize cudaDeviceReset cudaThreadSynchronize "         \
    "cudaThreadExit"

/* Functions that need no wrapper, since they put no work on the default stream. */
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
