// The CUDA half of a small PyTorch extension. load_inline adds PyTorch's headers and the binding.
#include <c10/cuda/CUDAStream.h>

void add(torch::Tensor c, torch::Tensor a, torch::Tensor b, int n)
{
    add_kernel<<<(n + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
        c.data_ptr<float>(), a.data_ptr<float>(), b.data_ptr<float>(), n);
}

torch::Tensor added(torch::Tensor a, torch::Tensor b)
{
    TORCH_CHECK(a.is_cuda() && a.is_contiguous(), "a must be a contiguous CUDA tensor");
    torch::Tensor c = torch::empty_like(a);
    add(c, a, b, a.numel());
    return c;
}
