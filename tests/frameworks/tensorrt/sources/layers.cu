// Kernels for the tests of TensorRT's layers.
#include <cuda_fp16.h>

#define INDEX (int)(blockIdx.x * blockDim.x + threadIdx.x)

template <class T> __global__ void product(T *c, const T *a, const T *b, int n, float factor = 2)
{
    if (INDEX < n) c[INDEX] = T(float(a[INDEX]) * float(b[INDEX]) * factor);
}

template <int WIDTH> __global__ void row_sums(float *sums, const float *x, int rows)
{
    for (int i = 0; INDEX < rows && i < WIDTH; i++) sums[INDEX] += x[INDEX * WIDTH + i];
}

__global__ void split(float *doubled, int *rounded, const float *x, int n)
{
    if (INDEX < n) doubled[INDEX] = 2 * x[INDEX], rounded[INDEX] = (int)x[INDEX];
}

__global__ void accumulate(float *y, const float *x, int n)
{
    if (INDEX < n) y[INDEX] += x[INDEX];
}

__global__ void resize(float *y, const float *x, int n, int size)
{
    if (INDEX < size) y[INDEX] = x[INDEX % n];
}

__global__ void iota(long *y, int n, long start)
{
    if (INDEX < n) y[INDEX] = start + INDEX;
}

__global__ void gray(float *y, const float3 *rgb, int n)
{
    if (INDEX < n) y[INDEX] = (rgb[INDEX].x + rgb[INDEX].y + rgb[INDEX].z) / 3;
}

__global__ void widen(double *y, const float *x, int n)
{
    if (INDEX < n) y[INDEX] = x[INDEX];
}

__global__ void copy_bytes(void *y, const void *x, int size)
{
    if (INDEX < size) ((char *)y)[INDEX] = ((const char *)x)[INDEX];
}

struct Range {
    float low, high;
};
enum class Edge { Clamp, Zero };

__global__ void clip(float *y, const float *x, int n, Range range, Edge edge, bool negate,
                     unsigned long long seed)
{
    if (INDEX >= n) return;
    float kept = fminf(fmaxf(x[INDEX], range.low), range.high);
    if (edge == Edge::Zero && kept != x[INDEX]) kept = 0;
    y[INDEX] = (negate ? -kept : kept) + (seed >> 62);
}

// Runs as one block. Writes all of both scratch arrays, and needs `marks` to start as zeros.
__global__ void reverse(float *y, const float *x, double *copy, char *marks, int n, int size)
{
    for (int i = threadIdx.x; i < n; i += blockDim.x) copy[i] = x[i];
    for (int i = threadIdx.x; i < size; i += blockDim.x) marks[i]++;
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x)
        y[i] = copy[n - 1 - i] * (size ? marks[size - 1] : 1);
}
