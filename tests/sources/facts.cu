// Kernels that use known amounts of registers and shared memory, for kernel.facts().
__global__ void plain(float *x) { x[threadIdx.x] = 1; }

template <int FLOATS> __global__ void staged(float *x)
{
    __shared__ float tile[FLOATS];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = tile[FLOATS - 1 - threadIdx.x];
}

// Must spill: the launch bounds allow 32 registers, and 96 values are live.
__global__ void __launch_bounds__(1024, 2) crowded(volatile float *x)
{
    float held[96];
#pragma unroll
    for (int i = 0; i < 96; i++) held[i] = x[i];
#pragma unroll
    for (int i = 0; i < 96; i++) x[i] = held[95 - i];
}

__global__ void __launch_bounds__(128) bounded(float *x) { x[threadIdx.x] = 1; }

__global__ void overrun(float *x) { x[1 << 28] = 1; }

#ifdef WITH_HOST_CODE
void launch(float *x) { plain<<<1, 1>>>(x); }
#endif
