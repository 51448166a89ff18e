/* Counts the values of x in equal bins over [low, high). Values outside that range are ignored.
 *
 * Block   strides over x, counting in shared memory, then adds its counts to the result.
 * Shared  one int for each bin.
 * Needs   counts starts at zero.
 */
__global__ void histogram(int *counts, const float *x, long n, int bins, float low = 0,
                          float high = 1)
{
    extern __shared__ int local[];
    for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) local[bin] = 0;
    __syncthreads();
    for (long i = (long)blockIdx.x * blockDim.x + threadIdx.x; i < n;
         i += (long)gridDim.x * blockDim.x)
        if (x[i] >= low && x[i] < high)
            atomicAdd(&local[min((int)((x[i] - low) / (high - low) * bins), bins - 1)], 1);
    __syncthreads();
    for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) atomicAdd(&counts[bin], local[bin]);
}
