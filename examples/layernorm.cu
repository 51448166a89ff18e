/* Layer norm over the last axis, and its backward pass.
 *
 * Block   handles one row. Its threads stride over the row's d elements.
 * Shared  one T for each thread, to sum over the block. The block's size is a power of two.
 * Saved   each row's mean and 1 / standard deviation (rstd), for the backward pass.
 * Needs   dweight and dbias start at zero: every row adds to them.
 */
template <class T> __device__ T block_sum(T value)
{
    extern __shared__ __align__(16) unsigned char memory[];
    T *partial = reinterpret_cast<T *>(memory);
    __syncthreads(); // Let every thread read the previous sum before it is overwritten.
    partial[threadIdx.x] = value;
    for (unsigned half = blockDim.x / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    __syncthreads();
    return partial[0];
}

template <class T>
__global__ void layernorm(T *y, T *mean, T *rstd, const T *x, const T *weight, const T *bias, int d,
                          float eps = 1e-5f)
{
    size_t row = (size_t)blockIdx.x * d;
    T sum = 0, squares = 0;
    for (int i = threadIdx.x; i < d; i += blockDim.x) sum += x[row + i];
    T mu = block_sum(sum) / d;
    for (int i = threadIdx.x; i < d; i += blockDim.x)
        squares += (x[row + i] - mu) * (x[row + i] - mu);
    T scale = 1 / sqrt(block_sum(squares) / d + eps);
    for (int i = threadIdx.x; i < d; i += blockDim.x)
        y[row + i] = (x[row + i] - mu) * scale * weight[i] + bias[i];
    if (threadIdx.x == 0) {
        mean[blockIdx.x] = mu;
        rstd[blockIdx.x] = scale;
    }
}

template <class T>
__global__ void layernorm_backward(T *dx, T *dweight, T *dbias, const T *dy, const T *dmean,
                                   const T *drstd, const T *x, const T *weight, const T *mean,
                                   const T *rstd, int d)
{
    size_t row = (size_t)blockIdx.x * d;
    T mu = mean[blockIdx.x], scale = rstd[blockIdx.x], sum = 0, dot = 0;
    for (int i = threadIdx.x; i < d; i += blockDim.x) {
        T normal = (x[row + i] - mu) * scale, g = dy[row + i] * weight[i];
        sum += g;
        dot += g * normal;
        atomicAdd(&dweight[i], dy[row + i] * normal);
        atomicAdd(&dbias[i], dy[row + i]);
    }
    sum = block_sum(sum) - dmean[blockIdx.x] / scale;
    dot = block_sum(dot) + drstd[blockIdx.x] * scale;
    for (int i = threadIdx.x; i < d; i += blockDim.x) {
        T normal = (x[row + i] - mu) * scale;
        dx[row + i] = scale * (dy[row + i] * weight[i] - (sum + normal * dot) / d);
    }
}
