// Kernels with a choice to make.

// Right for any WASTE, and slower for a larger one.
template <int WASTE = 400> __global__ void negate(float *y, const float *x, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    for (long long start = clock64(); WASTE && clock64() - start < 500 * WASTE;) {
    }
    if (i < n) y[i] = -x[i];
}

// Says how it was launched in the first element that is past `limit`.
template <int TILE = 1> __global__ void tell(int *y, const int *x, int n, int limit)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = i < limit ? x[i] : 1000 * TILE + blockDim.x;
}

// Leaves elements unwritten if a block is over 64.
__global__ void small_blocks(float *y, const float *x, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && threadIdx.x < 64) y[i] = x[i];
}

// Depends on its block only where x is negative.
__global__ void by_sign(float *y, const float *x, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] < 0 ? blockDim.x : x[i];
}

// Rounds differently for each block size.
__global__ void sum(float *total, const float *x, int n)
{
    float own = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) own += x[i];
    atomicAdd(total, own);
}

__global__ void increment(int *x, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i]++;
}
