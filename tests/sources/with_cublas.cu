// One launcher that calls cuBLAS, and one that does not.
#include <cublas_v2.h>

__global__ void increment_kernel(float *x) { x[threadIdx.x] += 1; }

void increment(float *x, int n) { increment_kernel<<<1, n>>>(x); }

void increment_then_double(float *x, int n)
{
    static cublasHandle_t handle;
    if (!handle) cublasCreate(&handle);
    const float one = 1;
    increment(x, n);
    cublasSaxpy(handle, n, &one, x, 1, x, 1);
}
