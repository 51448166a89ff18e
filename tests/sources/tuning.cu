// Kernels for the tests of op.tune, whose block size or template arguments can vary.

// Gives the same result for any WASTE, but takes longer as WASTE grows.
template <int WASTE = 400> __global__ void negate(float *y, const float *x, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    for (long long start = clock64(); WASTE && clock64() - start < 500 * WASTE;) {
    }
    if (i < n) y[i] = -x[i];
}

// Copies x. From index `limit` on, writes a number that shows TILE and the block size instead.
template <int TILE = 1> __global__ void tell(int *y, const int *x, int n, int limit)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = i < limit ? x[i] : 1000 * TILE + blockDim.x;
}

// Leaves elements unwritten if a block has more than 64 threads.
__global__ void small_blocks(float *y, const float *x, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && threadIdx.x < 64) y[i] = x[i];
}

// The result depends on the block size only where x is negative.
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

// row_sum and row_max miss elements if a block has fewer than n threads.
template <class T> __global__ void row_sum(T *y, const T *x, int n, float factor = 1)
{
    if (threadIdx.x) return;
    T sum = 0;
    for (int i = 0; i < blockDim.x; i++) sum += x[blockIdx.x * n + i];
    y[blockIdx.x] = sum * factor;
}

template <class T> __global__ void row_max(T *y, const T *x, int n)
{
    if (threadIdx.x) return;
    T most = x[blockIdx.x * n];
    for (int i = 1; i < blockDim.x; i++) most = max(most, x[blockIdx.x * n + i]);
    y[blockIdx.x] = most;
}

// The result depends on the block size only where `edges` is unsorted or an index is out of range.
__global__ void look_up(float *y, const float *edges, const int *index, const float *place, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    int a = index[i], b = roundf(place[i]);
    bool is_valid = (!i || edges[i - 1] <= edges[i]) && a >= 0 && a < n && b >= 0 && b < n;
    y[i] = is_valid ? edges[a] + edges[b] : -1e6f * blockDim.x;
}

// Writes the backward difference of x. A block's first thread writes the forward difference.
__global__ void slope(float *y, const float *x, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = threadIdx.x ? x[i] - x[i - 1] : x[i + 1] - x[i];
}
