/* Stand-in that gives the device's properties without linking PyTorch. */
#include_next <ATen/cuda/CUDAContextLight.h>

#if !defined(KB_LINKS_PYTORCH) && !defined(KB_ATEN_CUDA_CONTEXT_H)
#define KB_ATEN_CUDA_CONTEXT_H

namespace at::cuda
{

inline cudaDeviceProp *getCurrentDeviceProperties()
{
    static thread_local cudaDeviceProp properties;
    static thread_local int known = -1; /* The cached device. A query takes milliseconds. */
    int current = 0;
    cudaGetDevice(&current);
    if (current != known && cudaGetDeviceProperties(&properties, current) == cudaSuccess)
        known = current;
    return &properties;
}

inline int warp_size() { return 32; }

} // namespace at::cuda

#endif
