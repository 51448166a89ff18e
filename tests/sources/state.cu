// Kernels whose results depend on earlier calls, through the module's variables.

__device__ int calls;
__device__ int history; // Each digit that note() got, the last one lowest.

// Adds the number of earlier calls.
__global__ void draw(float *y, const float *x, int n)
{
    if (blockIdx.x || threadIdx.x) return;
    for (int i = 0; i < n; i++) y[i] = x[i] + calls;
    calls++;
}

__global__ void note(float *y, const float *x, int n, int digit)
{
    if (blockIdx.x || threadIdx.x) return;
    history = 10 * history + digit;
    y[0] = x[0];
}
