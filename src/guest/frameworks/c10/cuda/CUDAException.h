/* Stand-in for C10_CUDA_CHECK, and the macros that use it, that works without linking PyTorch. */
#include_next <c10/cuda/CUDAException.h>

#ifndef KB_LINKS_PYTORCH
#undef C10_CUDA_CHECK
#define C10_CUDA_CHECK(call)                                                      \
    do {                                                                          \
        const cudaError_t __kb_status = call;                                     \
        TORCH_CHECK(__kb_status == cudaSuccess, cudaGetErrorString(__kb_status)); \
    } while (0)
#endif
