// Defaults, templates and variables that a bundle must carry, so that calls need no compiler.
#include <cuda_fp16.h>

#define TILE 8

enum class Mode { Keep, Negate };

struct Affine {
    float gain, offset;
};

__constant__ float bias[2] = {0, 0};
__device__ int calls;

// c = a + b
__global__ void add(float *c, const float *a, const float *b, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i] + bias[0];
}

__global__ void affine(float *x, Affine f = Affine{2, 1}, int n = 2 * TILE)
{
    if (threadIdx.x < n) x[threadIdx.x] = f.gain * x[threadIdx.x] + f.offset;
}

template <class T> __global__ void scale(T *y, const T *x, int n, T factor = T(TILE / 4))
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * factor;
    if (!i) calls++;
}

namespace tiles
{
template <class T, int N = 4, Mode M = Mode::Keep, bool Twice = false> __global__ void fill(T *x)
{
    x[threadIdx.x] = (M == Mode::Negate ? -N : N) * (Twice ? 2 : 1);
}
} // namespace tiles

template <int N = 7> __global__ void all_defaults(int *x) { *x = N; }

__global__ void mark(int *x) { *x = 1; }
__global__ void mark(const float *, unsigned long *x) { *x = 2; }

template <class T> __global__ void pick(T *x) { *x = 1; }
template <class T> __global__ void pick(T *x, T value) { *x = value; }

__global__ void architecture(int *out)
{
#ifdef __CUDA_ARCH__
    *out = __CUDA_ARCH__;
#endif
}
