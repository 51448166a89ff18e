/* What the stand-ins in libraries/ need, for kernels that are compiled to the processor's code. */
#pragma once

#include "cuda_runtime.h"
#include "kb_unsupported.h"

#define KB_ANYWHERE
#define KB_REFUSE_ANYWHERE(site, feature, instruction) ::__kb::refuse(site, feature)

namespace __kb
{

template <class Task> void for_each_task(long long count, Task task)
{
    Config config(unsigned(count < INT_MAX ? count : INT_MAX), 1, 0, nullptr);
    launch("cublas_gemm", [=] {
        for (long long index = blockIdx.x; index < count; index += gridDim.x) task(index);
    });
}

inline void reach(const void *, size_t, bool) {}
inline void note_written(const void *, size_t) {}

inline bool withhold(const char *start, size_t size, const char *feature, Site site)
{
    auto *part = new (std::nothrow) Withheld{start, size, feature, site};
    if (part) part->next = __atomic_exchange_n(&withheld, part, __ATOMIC_ACQ_REL);
    return part;
}

} // namespace __kb
