/* What older sources use of THC, which PyTorch dropped in 1.11. */
#pragma once

#include "../kb_cuda.h"
#include "../kb_torch.h"

/* The state is never evaluated, because sources declare it `extern` and PyTorch defined it. */
#define THCState_getCurrentStream(state) ::at::cuda::getCurrentCUDAStream().stream()
#define THCudaMalloc(state, size) ::__kb::allocated(size)
#define THCudaFree(state, memory) C10_CUDA_CHECK(cudaFreeAsync(memory, nullptr))
#define THCudaCheck C10_CUDA_CHECK
#define THAssert(condition) TORCH_CHECK(condition)
#define THError(...) AT_ERROR(::__kb::printed(__VA_ARGS__))
#define THArgCheck(condition, position, ...) \
    TORCH_CHECK_ARG(condition, position, ::__kb::printed(__VA_ARGS__))

namespace __kb
{

inline void *allocated(size_t size)
{
    void *memory = nullptr;
    C10_CUDA_CHECK(cudaMallocAsync(&memory, size, nullptr));
    return memory;
}

template <class... Values> std::string printed(const char *format, Values... values)
{
    char text[2048];
    snprintf(text, sizeof text, format, values..., 0); /* The 0 avoids a warning. */
    return text;
}

} // namespace __kb
