// Kernels that launch kernels.
__global__ void fill(int *row, int value) { row[threadIdx.x] = value + threadIdx.x; }

__global__ void double_row(int *row) { row[threadIdx.x] *= 2; }

// Each thread launches twice, and its launches run in order.
__global__ void fill_rows(int *rows, int width)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    fill<<<1, width>>>(rows + i * width, 100 * i);
    double_row<<<1, width>>>(rows + i * width);
}

// A child of the same kernel has shared memory of its own.
__global__ void descend(int *out, int depth)
{
    __shared__ int own[2];
    own[threadIdx.x] = depth;
    __syncthreads();
    if (threadIdx.x == 0 && depth) descend<<<1, 2>>>(out, depth - 1);
    __syncthreads();
    atomicAdd(out + depth, own[1 - threadIdx.x] + 10 * blockDim.x);
}

__global__ void sum_up(int *x, int n)
{
    for (int i = 0; i < n; i++) x[n] += x[i];
}

// The tail launch is made first, and runs last.
__global__ void fill_then_sum(int *x, int n)
{
    if (blockIdx.x == 0) sum_up<<<1, 1, 0, cudaStreamTailLaunch>>>(x, n);
    fill<<<1, 1, 0, cudaStreamFireAndForget>>>(x + blockIdx.x, blockIdx.x);
}

#define LAUNCH(kernel, ...) kernel<<<1, 4>>>(__VA_ARGS__)

template <int VALUE> __global__ void by_macro(int *x) { LAUNCH(fill, x, VALUE); }

void launch_rows(int *rows, int count, int width) { fill_rows<<<count, 1>>>(rows, width); }
