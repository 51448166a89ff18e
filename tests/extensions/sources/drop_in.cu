// An extension with a CPU path and a CUDA path, bound by pybind11 and by TORCH_LIBRARY.
#include <torch/extension.h>

#ifndef STEP
#define STEP 1
#endif

__global__ void step_kernel(float *y, const float *x, int n, float step)
{
    if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x] + step;
}

torch::Tensor step_cuda(const torch::Tensor &x, double times, int64_t beyond)
{
    TORCH_CHECK(x.is_cuda(), "x must be a CUDA tensor");
    torch::Tensor dense = x.contiguous(), y = torch::empty_like(dense);
    step_kernel<<<1, 64>>>(y.data_ptr<float>(), dense.data_ptr<float>(), x.numel() + beyond,
                           STEP * times);
    return y;
}

// This steps the other way, so that a test can tell which path ran.
torch::Tensor step_cpu(const torch::Tensor &x, double times, int64_t)
{
    TORCH_CHECK(x.is_cpu(), "x must be a CPU tensor");
    torch::Tensor dense = x.contiguous(), y = torch::empty_like(dense);
    for (int64_t i = 0; i < x.numel(); i++)
        y.data_ptr<float>()[i] = dense.data_ptr<float>()[i] - STEP * times;
    return y;
}

torch::Tensor step(torch::Tensor x) { return x.is_cuda() ? step_cuda(x, 1, 0) : step_cpu(x, 1, 0); }

std::vector<torch::Tensor> swap_devices(std::vector<torch::Tensor> tensors)
{
    for (torch::Tensor &x : tensors) x = x.to(x.is_cuda() ? torch::kCPU : torch::kCUDA);
    return tensors;
}

void clear(torch::Tensor x) { x.zero_(); }

std::tuple<int64_t, bool> measure(torch::Tensor x, std::optional<torch::Tensor> other,
                                  std::vector<int64_t> axes)
{
    return {x.size(axes[0]), other.has_value()};
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)
{
    m.def("step", &step);
    m.def("step_cuda", &step_cuda, py::arg("x"), py::arg("times") = 1.0, py::arg("beyond") = 0);
    m.def_submodule("inner").def("swap_devices", &swap_devices);
    m.attr("STEP") = STEP;
}

TORCH_LIBRARY(drop_in, m)
{
    m.def("step(Tensor x, float times=1.0, *, int beyond=0) -> Tensor");
    m.def("clear(Tensor(a!) x) -> ()");
    m.def("measure", &measure);
}

TORCH_LIBRARY_IMPL(drop_in, CPU, m)
{
    m.impl("step", &step_cpu);
    m.impl("clear", &clear);
}

TORCH_LIBRARY_IMPL(drop_in, CUDA, m) { m.impl("step", &step_cuda); }
