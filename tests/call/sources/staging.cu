// Kernels and launchers that the tests call with large host arrays.
#include <cstdint>

__global__ void increment(int *y, const int *x, int64_t n, int64_t every = 1)
{
    int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < n && i % every == 0) y[i] = x[i] + 1;
}

__global__ void accumulate(int *y, int *work, const int *x, int64_t n)
{
    int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < n) y[i] += work[i] + x[i], work[i] = 5;
}

// Reads `every` on the host.
void launch(int *y, const int *x, int64_t n, const int *every)
{
    increment<<<(n + 255) / 256, 256>>>(y, x, n, every ? *every : 1);
}

void launch_and_look(int *y, const int *x, int64_t n)
{
    launch(y, x, n, nullptr);
    cudaDeviceSynchronize();
    y[0] = y[n - 1];
}

void launch_apart(int *y, const int *x, int64_t n)
{
    cudaStream_t own;
    cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking);
    increment<<<(n + 255) / 256, 256, 0, own>>>(y, x, n);
    cudaStreamDestroy(own);
}
