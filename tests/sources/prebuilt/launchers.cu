#include <cuda_runtime.h>

__device__ float square(float x) { return x * x; }

__global__ void add_kernel(float *c, const float *a, const float *b, int n, long long cycles)
{
    for (long long start = clock64(); clock64() - start < cycles;) {
    }
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}

template <class T> __global__ void scale(T *x, T by) { x[threadIdx.x] *= by; }

extern "C" __global__ void plain_kernel(float *x) { x[threadIdx.x] = square(x[threadIdx.x]); }

void launch_add(float *c, const float *a, const float *b, int n, long long cycles)
{
    add_kernel<<<(n + 255) / 256, 256>>>(c, a, b, n, cycles);
}

extern "C" cudaError_t launch_scale(float *x, float by, int threads, cudaStream_t stream)
{
    scale<<<1, threads, 0, stream>>>(x, by);
    return cudaSuccess;
}
