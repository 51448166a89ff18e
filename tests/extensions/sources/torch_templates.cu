// Kernels alone, with only one of PyTorch's headers.
#include <c10/util/Half.h>

// The source never includes cuda_fp16.h.
__global__ void through_cudas_type(at::Half *x) { x[0] = __hmul(x[0], __float2half(3)); }

// Nothing instantiates these, and each compiles with just one of the two types for float16.
template <class scalar_t> __global__ void leaky(scalar_t *y, const scalar_t *x, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] > 0 ? x[i] : static_cast<scalar_t>(x[i] * 0.5);
}

template <class scalar_t> __global__ void for_cudas_type(scalar_t *x)
{
    __half *own = x;
    *own = __hneg(*own);
}
