// Kernels whose threads wait for each other, or run for different times.

__device__ float warp_sum(float value)
{
    for (int offset = 16; offset; offset /= 2) value += __shfl_down_sync(~0u, value, offset);
    return value;
}

// A block sums one row: each warp by shuffles, and then the first warp sums the warps' results.
__global__ void row_sums(float *sums, const float *x, int width)
{
    __shared__ float parts[32];
    int t = threadIdx.x;
    float sum = 0;
    for (int i = t; i < width; i += blockDim.x) sum += x[blockIdx.x * width + i];
    sum = warp_sum(sum);
    if (t % 32 == 0) parts[t / 32] = sum;
    __syncthreads();
    if (t >= 32) return;
    sum = warp_sum(t < blockDim.x / 32 ? parts[t] : 0);
    if (t == 0) sums[blockIdx.x] = sum;
}

// Each thread has a pixel of the square from -2 - 1.25i to 0.5 + 1.25i. Neighbours are often alike.
__global__ void mandelbrot(int *steps, int side, int limit)
{
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= side || row >= side) return;
    float real = 2.5f * column / side - 2, imaginary = 2.5f * row / side - 1.25f, x = 0, y = 0;
    int count = 0;
    for (; count < limit && x * x + y * y <= 4; count++) {
        float next = x * x - y * y + real;
        y = 2 * x * y + imaginary;
        x = next;
    }
    steps[row * side + column] = count;
}

// Thread i counts the steps from i + 1 to 1. Neighbours are seldom alike.
__global__ void collatz(int *steps, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x, count = 0;
    if (i >= n) return;
    for (unsigned long long x = i + 1; x != 1; count++) x = x % 2 ? 3 * x + 1 : x / 2;
    steps[i] = count;
}
