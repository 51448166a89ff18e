// Host functions and variables, for the tests of TensorRT's layers.
__constant__ float gain = 1;
__device__ int calls;

__global__ void amplify(float *y, const float *x, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * gain;
}

__global__ void count(int *y) { *y = ++calls; }

cudaError_t amplify_twice(float *y, const float *x, float *tmp, int n, int block = 64)
{
    amplify<<<(n + block - 1) / block, block>>>(tmp, x, n);
    amplify<<<(n + block - 1) / block, block>>>(y, tmp, n);
    return cudaGetLastError();
}

void running_sum(float *y, const float *x, int n)
{
    for (int i = 0; i < n; i++) y[i] = x[i] + (i ? y[i - 1] : 0);
}

int parity(float *y, const float *x, int n)
{
    *y = *x;
    return n % 2;
}
