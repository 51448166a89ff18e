// A PyTorch extension: the launcher takes pointers, and uses PyTorch's stream and error macros.
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/BFloat16.h>

#ifdef WITH_PROPERTIES
#include <ATen/cuda/CUDAContextLight.h>

int processors() { return at::cuda::getCurrentDeviceProperties()->multiProcessorCount; }
#endif

__global__ void twice_kernel(c10::BFloat16 *y, const c10::BFloat16 *x, int n)
{
    if (threadIdx.x < n) y[threadIdx.x] = 2 * float(x[threadIdx.x]);
}

void twice(c10::BFloat16 *y, const c10::BFloat16 *x, int n)
{
    TORCH_CHECK(n > 0, "n is ", n);
    TORCH_INTERNAL_ASSERT(n != 13, "unlucky");
    twice_kernel<<<1, n, 0, c10::cuda::getCurrentCUDAStream()>>>(y, x, n);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
}
