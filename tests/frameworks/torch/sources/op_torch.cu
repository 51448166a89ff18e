// Kernels for the tests of PyTorch's autocast and tracers. The module has no variables.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i = n)

__global__ void times(float *c, const float *a, const float *b, int n, float factor = 1)
{
    EACH(i, n) c[i] = a[i] * b[i] * factor;
}

__global__ void gather(float *y, const float *x, const int *at, int n)
{
    EACH(i, n) y[i] = x[at[i]];
}

__global__ void add_into(float *y, const float *x, int n) { EACH(i, n) y[i] += x[i]; }

__global__ void halve(__half *y, const __half *x, int n) { EACH(i, n) y[i] = float(x[i]) / 2; }

template <class T> __global__ void sum(T *c, const T *a, const T *b, int n)
{
    EACH(i, n) c[i] = float(a[i]) + float(b[i]);
}

__global__ void negate(double *y, const double *x, int n) { EACH(i, n) y[i] = -x[i]; }

__global__ void negate(float *y, const float *x, int n) { EACH(i, n) y[i] = -x[i]; }

struct Line {
    float slope, offset;
};

__global__ void line(float *y, const float *x, int n, Line by)
{
    EACH(i, n) y[i] = by.slope * x[i] + by.offset;
}
