/* The device's properties, without PyTorch's library. */
#include_next <ATen/cuda/CUDAContextLight.h>

#if !defined(KB_LINKS_PYTORCH) && !defined(KB_ATEN_CUDA_CONTEXT_H)
#define KB_ATEN_CUDA_CONTEXT_H

namespace at::cuda
{

inline cudaDeviceProp *getCurrentDeviceProperties()
{
    static thread_local cudaDeviceProp properties;
    static thread_local int known = -1; /* Asking takes milliseconds. */
    int current = 0;
    cudaGetDevice(&current);
    if (current != known && cudaGetDeviceProperties(&properties, current) == cudaSuccess)
        known = current;
    return &properties;
}

inline int warp_size() { return 32; }

} // namespace at::cuda

#endif
