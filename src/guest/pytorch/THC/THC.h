/* What older sources use of THC, which PyTorch dropped in 1.11. */
#pragma once

#include "../kb_cuda.h"
#include "../kb_torch.h"

struct THCState;

#define THCudaCheck C10_CUDA_CHECK
#define THAssert(condition) TORCH_CHECK(condition)
#define THError(...) AT_ERROR(::__kb::printed(__VA_ARGS__))
#define THArgCheck(condition, position, ...) \
    TORCH_CHECK_ARG(condition, position, ::__kb::printed(__VA_ARGS__))

namespace __kb
{

template <class... Values> std::string printed(const char *format, Values... values)
{
    char text[2048];
    snprintf(text, sizeof text, format, values..., 0); /* The 0 avoids a warning. */
    return text;
}

} // namespace __kb
