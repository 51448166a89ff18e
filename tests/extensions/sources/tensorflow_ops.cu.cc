#if GOOGLE_CUDA
#define EIGEN_USE_GPU
#include "tensorflow_ops.h"

#include "tensorflow/core/util/cuda_kernel_helper.h"
#include "tensorflow/core/util/gpu_kernel_helper.h"
#include "third_party/gpus/cuda/include/cuda_runtime.h"

using namespace tensorflow;

__global__ void add_one_kernel(const int *in, int count, int *out)
{
    for (int i : GpuGridRangeX(count)) out[i] = in[i] + 1;
}

void launch_add_one(const int *in, int count, int *out)
{
    add_one_kernel<<<2, 32>>>(in, count, out);
}

template <class T>
__global__ void scale_kernel(CudaLaunchConfig config, const T *in, float by, T *out)
{
    CUDA_1D_KERNEL_LOOP(i, config.virtual_thread_count) out[i] = ldg(in + i) * T(by);
}

template <class Device, class T>
void Scale<Device, T>::operator()(const Device &device, typename TTypes<T>::ConstFlat in, float by,
                                  typename TTypes<T>::Flat out)
{
    if (!in.size()) return;
    CudaLaunchConfig config = GetCudaLaunchConfig(in.size(), device);
    scale_kernel<T><<<config.block_count, config.thread_per_block, 0, device.stream()>>>(
        config, in.data(), by, out.data());
}

template struct Scale<Eigen::GpuDevice, Eigen::half>;
template struct Scale<Eigen::GpuDevice, float>;
template struct Scale<Eigen::GpuDevice, double>;

template <class T>
__global__ void sum_rows_kernel(Gpu2DLaunchConfig config, typename TTypes<T>::ConstMatrix rows,
                                const int *ids, typename TTypes<T>::Matrix sums)
{
    GPU_AXIS_KERNEL_LOOP(row, config.virtual_thread_count.y, Y)
    GPU_AXIS_KERNEL_LOOP(column, config.virtual_thread_count.x, X)
    GpuAtomicAdd(&sums(ids[row], column), rows(row, column));
}

Status sum_rows(const Eigen::GpuDevice &device, TTypes<float>::ConstMatrix rows, const int *ids,
                TTypes<float>::Matrix sums)
{
    Gpu2DLaunchConfig config = GetGpu2DLaunchConfig(rows.dimension(1), rows.dimension(0), device,
                                                    sum_rows_kernel<float>, 0, 128);
    return GpuLaunchKernel(sum_rows_kernel<float>, config.block_count, config.thread_per_block, 0,
                           device.stream(), config, rows, ids, sums);
}
#endif
