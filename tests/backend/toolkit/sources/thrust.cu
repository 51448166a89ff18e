// Thrust, beside CUB and kernels of the file's own.
#include <cub/block/block_reduce.cuh>
#include <cuda/atomic>
#include <cuda/std/limits>
#include <cuda/std/tuple>
#include <cuda_fp16.h>
#include <thrust/device_free.h>
#include <thrust/device_malloc.h>
#include <thrust/device_vector.h>
#include <thrust/for_each.h>
#include <thrust/host_vector.h>
#include <thrust/iterator/constant_iterator.h>
#include <thrust/iterator/zip_iterator.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/system/cuda/execution_policy.h>
#include <thrust/transform_reduce.h>
#include <thrust/tuple.h>

#if !defined(__CUDACC__) || !defined(__NVCC__)
#error "CUDA's macros must outlast Thrust's headers"
#endif

void sort_pairs(int *keys, float *values, int n)
{
    thrust::device_ptr<int> first(keys);
    thrust::stable_sort_by_key(first, first + n, thrust::device_pointer_cast(values));
}

void sort_floats(float *x, int n) { thrust::stable_sort(thrust::device, x, x + n); }

struct Square {
    __device__ long operator()(int x) const { return long(x) * x; }
};

long sum_of_squares(const int *x, int n)
{
    return thrust::transform_reduce(thrust::device, x, x + n, Square(), 0L,
                                    cuda::std::plus<long>());
}

// y = the running sums of factor * x + y
void scan_on_stream(const int *x, int *y, int n, int factor)
{
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    auto pairs = thrust::make_zip_iterator(x, y);
    thrust::for_each(thrust::cuda::par.on(stream), pairs, pairs + n,
                     [=] __device__(thrust::tuple<const int &, int &> pair) {
                         thrust::get<1>(pair) += factor * thrust::get<0>(pair);
                     });
    thrust::inclusive_scan(thrust::cuda::par_nosync.on(stream), y, y + n, y);
    cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
}

__global__ void add_largest(int *x)
{
    using Reduce = cub::BlockReduce<int, 64>;
    __shared__ Reduce::TempStorage room;
    int largest = Reduce(room).Reduce(x[threadIdx.x], [](int a, int b) { return a > b ? a : b; });
    if (!threadIdx.x) cuda::atomic_ref<int, cuda::thread_scope_device>(*x) += largest;
}

int through_vectors()
{
    thrust::host_vector<int> host(64, 2);
    thrust::device_vector<int> device = host;
    device[40] = 30;
    add_largest<<<1, 64>>>(thrust::raw_pointer_cast(device.data()));
    host = device;
    return host[0];
}

bool memory_is_the_runtimes()
{
    int *raw;
    cudaMalloc(&raw, sizeof *raw);
    thrust::device_free(thrust::device_pointer_cast(raw));
    return cudaFree(thrust::device_malloc<int>(4).get()) == cudaSuccess &&
           cudaFree(thrust::device_allocator<int>().allocate(4).get()) == cudaSuccess;
}

float sum_of_ones(int n)
{
    thrust::constant_iterator<float> ones(1);
    return thrust::reduce(thrust::device, ones, ones + n);
}

bool has_half_limits() { return THRUST_VERSION >= 200800; }
float largest_half() { return cuda::std::numeric_limits<half>::max(); }
