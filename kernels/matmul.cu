/* C[batch, m, n] = A[batch, m, k] * B[batch, k, n] in float32, for inputs with any strides.
 *
 *   matmul/problem.cuh  describes a product, and cuts it into jobs
 *   matmul/plan.cuh     estimates the time of each way (algorithm), and picks the fastest
 *   matmul/launch.cuh   lays out the work space, and launches a way's kernels
 *   matmul/split.cuh    splits each operand into two float16 matrices, called planes
 *   matmul/tensor.cuh   multiplies the planes on Hopper's tensor cores
 *   matmul/guard.cuh    recomputes in float32 any element that the split may have harmed
 *   matmul/tiled.cuh    multiplies in float32, in tiles of several shapes
 *   matmul/dots.cuh     multiplies in float32 when one operand is a vector
 *   matmul/slices.cuh   adds the partial results when K was cut into slices to fill the GPU */
#include "matmul/plan.cuh"

namespace detail
{

inline int attribute(cudaDeviceAttr which, int device)
{
    int value = 0;
    cudaDeviceGetAttribute(&value, which, device);
    return value;
}

inline Limits limits_of(int device)
{
    return {attribute(cudaDevAttrMultiProcessorCount, device),
            attribute(cudaDevAttrMaxThreadsPerMultiProcessor, device),
            attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor, device),
            attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device)};
}

} // namespace detail

/* The `_step` parameters are strides, in floats. `c` and `work` are dense and aligned to 16 bytes.
 * Picks the fastest algorithm whose work space fits in `work_bytes`. `may_split` lets it split each
 * input into two float16 matrices for the tensor cores; otherwise all arithmetic is float32. */
cudaError_t matmul(float *c, const float *a, const float *b, int64_t batch, int64_t m, int64_t n,
                   int64_t k, int64_t a_batch_step, int64_t a_row_step, int64_t a_column_step,
                   int64_t b_batch_step, int64_t b_row_step, int64_t b_column_step, uint8_t *work,
                   int64_t work_bytes, bool may_split, cudaStream_t stream)
{
    using namespace detail;
    int device = 0;
    cudaError_t status = cudaGetDevice(&device);
    if (status != cudaSuccess || !batch || !m || !n) return status;
    Problem problem = {operand(a, m, k, batch > 1 ? a_batch_step : 0, a_row_step, a_column_step),
                       operand(b, n, k, batch > 1 ? b_batch_step : 0, b_column_step, b_row_step),
                       c,
                       n,
                       1,
                       batch,
                       k};
    Means means = {limits_of(device), work_bytes,
                   may_split && attribute(cudaDevAttrComputeCapabilityMajor, device) == 9};
    Plan plan = choose(problem, means);
    if (!plan.launch) return cudaErrorInvalidValue;
    run(problem, plan, reinterpret_cast<char *>(work), stream);
    return cudaGetLastError();
}
