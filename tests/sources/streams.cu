// Kernels for the tests of arrays, streams and graphs.
#include <cuda_runtime.h>

struct Particle {
    float x;
    int hits;
    double mass;
};

// Waits, so that on a GPU any wrongly ordered work would overtake the caller.
__device__ void dawdle(long long cycles)
{
    for (long long start = clock64(); clock64() - start < cycles;) {
    }
}

__global__ void add_to(float *x, int n, float amount, long long cycles = 0)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    dawdle(cycles);
    if (i < n) x[i] += amount;
}

__global__ void twice(float *y, const float *x, int n, long long cycles = 0)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    dawdle(cycles);
    if (i < n) y[i] = 2 * x[i];
}

__global__ void number_rows(float *image, size_t pitch, int width)
{
    float *row = (float *)((char *)image + blockIdx.x * pitch);
    if (threadIdx.x < width) row[threadIdx.x] = 100 * blockIdx.x + threadIdx.x;
}

__global__ void hit(Particle *particles, int n)
{
    if (threadIdx.x < n) particles[threadIdx.x].hits += 1 + threadIdx.x;
}

__global__ void total(float *sum, const float *x, int n)
{
    if (threadIdx.x < n) atomicAdd(sum, x[threadIdx.x]);
}

__device__ float offset;

template <class T> __global__ void add_offset(T *x) { x[threadIdx.x] += offset; }

void launch_add(float *x, int n, float amount) { add_to<<<1, 256>>>(x, n, amount); }

void launch_add_on(float *x, int n, cudaStream_t stream) { add_to<<<1, 256, 0, stream>>>(x, n, 1); }
