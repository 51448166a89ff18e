// Kernels on PyTorch's number types, and the host code that dispatches to them.
#include <ATen/AccumulateType.h>
#include <ATen/Dispatch_v2.h>
#include <ATen/cuda/Atomic.cuh>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/DeviceUtils.cuh>
#include <ATen/cuda/detail/IndexUtils.cuh>
#include <ATen/cuda/detail/KernelUtils.h>
#include <torch/extension.h>

using at::Half;
using at::cuda::detail::GET_BLOCKS;

template <class A, class B> constexpr bool same = std::is_same_v<A, B>;
static_assert(same<decltype(Half() + Half()), Half> && same<decltype(2 * Half()), Half>);
static_assert(same<decltype(Half() / 2.f), float> && same<decltype(2. - Half()), double>);
static_assert(same<at::acc_type<Half, true>, float> && same<at::acc_type<float, false>, double>);
static_assert(same<at::acc_type<int8_t, true>, int64_t> && same<at::opmath_type<int>, int>);
static_assert(sizeof(Half) == 2 && std::is_trivial_v<Half>);

#define DISPATCH_NARROW(dtype, ...)                                                 \
    AT_DISPATCH_V2(dtype, "narrow", AT_WRAP(__VA_ARGS__), at::kHalf, at::kBFloat16, \
                   AT_EXPAND(AT_FLOAT8_TYPES))

template <class To, class From> __global__ void convert_kernel(To *y, const From *x, int n)
{
    CUDA_KERNEL_LOOP(i, n) y[i] = x[i];
}

// Converts from or to float, in a kernel or on the host.
void convert(at::Tensor y, at::Tensor x, bool in_kernel)
{
    auto run = [&](auto *to, auto *from) {
        if (in_kernel) convert_kernel<<<GET_BLOCKS(x.numel(), 256), 256>>>(to, from, x.numel());
        for (int i = 0; !in_kernel && i < x.numel(); i++) to[i] = from[i];
    };
    at::Tensor in = in_kernel ? x : x.cpu(), out = in_kernel ? y : y.cpu();
    if (x.dtype() == torch::kFloat32)
        DISPATCH_NARROW(y.scalar_type(),
                        [&] { run(out.data_ptr<scalar_t>(), in.data_ptr<float>()); });
    else
        DISPATCH_NARROW(x.scalar_type(),
                        [&] { run(out.data_ptr<float>(), in.data_ptr<scalar_t>()); });
    if (!in_kernel) y.copy_(out);
}

std::vector<double> limits(at::Tensor like)
{
    return DISPATCH_NARROW(like.scalar_type(), [] {
        using L = std::numeric_limits<scalar_t>;
        return std::vector<double>{L::lowest(), L::max(), L::min(), L::epsilon()};
    });
}

template <class T> using Matrix = at::PackedTensorAccessor32<T, 2, at::RestrictPtrTraits>;

template <class T> __global__ void arithmetic_kernel(Matrix<T> out, const T *x, const T *y)
{
    CUDA_KERNEL_LOOP(i, out.size(1))
    {
        T a = __ldg(x + i), b = y[i], c = a;
        c += 0.1f;
        T results[] = {a + b,    a - b, a * b, a / b,  -a,    a * 2049,
                       a * 0.1f, c,     a < b, a >= 0, a == b};
        for (int row = 0; row < out.size(0); row++) out[row][i] = results[row];
    }
}

void arithmetic(at::Tensor out, at::Tensor x, at::Tensor y)
{
    AT_DISPATCH_REDUCED_FLOATING_TYPES(
        x.type(), "arithmetic", ([&] {
            arithmetic_kernel<<<2, 64, 0, at::cuda::getCurrentCUDAStream()>>>(
                out.packed_accessor32<scalar_t, 2, at::RestrictPtrTraits>(), x.data<scalar_t>(),
                y.data<scalar_t>());
        }));
    C10_CUDA_KERNEL_LAUNCH_CHECK();
}

template <class T> __global__ void complex_kernel(Matrix<T> out, const T *x, const T *y)
{
    T a = x[threadIdx.x], b = y[threadIdx.x];
    T results[] = {a + b,       2 - a,       a * b,        a / b,       1 / a,       std::abs(a),
                   std::exp(a), std::log(a), std::sqrt(a), std::sin(a), std::cos(a), std::conj(a)};
    for (int row = 0; row < out.size(0); row++) out[row][threadIdx.x] = results[row];
}

void complex_arithmetic(at::Tensor out, at::Tensor x, at::Tensor y)
{
    AT_DISPATCH_COMPLEX_TYPES(x.scalar_type(), "complex_arithmetic", [&] {
        complex_kernel<<<1, x.numel()>>>(
            out.packed_accessor32<scalar_t, 2, at::RestrictPtrTraits>(), x.data_ptr<scalar_t>(),
            y.data_ptr<scalar_t>());
    });
}

// The four results are neighbours, so small ones share a word.
template <class T> __global__ void reduce_kernel(T *out, const T *x)
{
    T value = WARP_SHFL_XOR(x[blockIdx.x * blockDim.x + threadIdx.x], 1);
    atomicAdd(out, value);
    gpuAtomicMax(out + 1, value);
    gpuAtomicMin(out + 2, value);
    gpuAtomicMul(out + 3, value < 0 ? -1 : 1);
}

void reduce(at::Tensor out, at::Tensor x)
{
    AT_DISPATCH_ALL_TYPES_AND2(at::kHalf, at::ScalarType::BFloat16, x.scalar_type(), "reduce", [&] {
        reduce_kernel<<<x.numel() / 32, 32>>>(out.data_ptr<scalar_t>(), x.data_ptr<scalar_t>());
    });
}

using Info = at::cuda::detail::TensorInfo<float, int>;

__global__ void flatten_kernel(float *y, Info x)
{
    y[threadIdx.x] = x.data[at::cuda::detail::IndexToOffset<float, int, -1>::get(threadIdx.x, x)];
}

void flatten(at::Tensor y, at::Tensor x)
{
    flatten_kernel<<<1, x.numel()>>>(y.data_ptr<float>(),
                                     at::cuda::detail::getTensorInfo<float, int>(x));
}
