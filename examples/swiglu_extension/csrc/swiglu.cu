// y = silu(gate) * up, and its gradients. This is an ordinary PyTorch extension.
#include <ATen/cuda/CUDAContext.h>
#include <torch/extension.h>

template <class T> __global__ void forward_kernel(T *y, const T *gate, const T *up, int64_t n)
{
    int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (i < n) y[i] = gate[i] / (1 + exp(-gate[i])) * up[i];
}

template <class T>
__global__ void backward_kernel(T *d_gate, T *d_up, const T *d_y, const T *gate, const T *up,
                                int64_t n)
{
    int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
    if (i >= n) return;
    T sigmoid = 1 / (1 + exp(-gate[i]));
    d_gate[i] = d_y[i] * up[i] * sigmoid * (1 + gate[i] * (1 - sigmoid));
    d_up[i] = d_y[i] * gate[i] * sigmoid;
}

static torch::Tensor checked(const torch::Tensor &x, const torch::Tensor &gate)
{
    TORCH_CHECK(x.is_cuda(), "swiglu needs CUDA tensors");
    TORCH_CHECK(x.sizes() == gate.sizes(), "the shapes differ: ", x.sizes(), " and ", gate.sizes());
    return x.contiguous();
}

torch::Tensor forward(torch::Tensor gate, torch::Tensor up)
{
    gate = checked(gate, gate), up = checked(up, gate);
    torch::Tensor y = torch::empty_like(gate);
    int64_t n = y.numel();
    AT_DISPATCH_FLOATING_TYPES(y.scalar_type(), "swiglu", [&] {
        forward_kernel<<<n / 256 + 1, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
            y.data_ptr<scalar_t>(), gate.data_ptr<scalar_t>(), up.data_ptr<scalar_t>(), n);
    });
    return y;
}

std::vector<torch::Tensor> backward(torch::Tensor d_y, torch::Tensor gate, torch::Tensor up)
{
    d_y = checked(d_y, gate), gate = checked(gate, gate), up = checked(up, gate);
    torch::Tensor d_gate = torch::empty_like(gate), d_up = torch::empty_like(up);
    int64_t n = gate.numel();
    AT_DISPATCH_FLOATING_TYPES(gate.scalar_type(), "swiglu", [&] {
        backward_kernel<<<n / 256 + 1, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
            d_gate.data_ptr<scalar_t>(), d_up.data_ptr<scalar_t>(), d_y.data_ptr<scalar_t>(),
            gate.data_ptr<scalar_t>(), up.data_ptr<scalar_t>(), n);
    });
    return {d_gate, d_up};
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)
{
    m.def("forward", &forward);
    m.def("backward", &backward);
}
