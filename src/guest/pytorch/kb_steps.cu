/* The one kernel behind every tensor operation on a GPU: a thread for each work item of steps.h.
 * A library gets this file only if its code refers to kb_guest_launch_step. */
#include "../steps.h"

/* Lets threads read the parameter where it is, and not from copies of their own. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
#define KB_IN_PLACE __grid_constant__
#else
#define KB_IN_PLACE
#endif

enum { KB_STEP_THREADS = 128, KB_STEP_MOST_BLOCKS = 1 << 20 };

static __global__ void __launch_bounds__(KB_STEP_THREADS)
    __kb_step(const KB_IN_PLACE kb_step_work work)
{
    int64_t count = work.lines * work.parts, stride = int64_t(gridDim.x) * KB_STEP_THREADS;
    for (int64_t i = int64_t(blockIdx.x) * KB_STEP_THREADS + threadIdx.x; i < count; i += stride) {
        kb_step_item item = kb_step_locate(&work, i);
        if (!kb_step_do(&work, &item) && work.failed) *work.failed = 1;
    }
}

extern "C" int kb_guest_launch_step(const kb_step_work *work, void *stream)
{
    if (work->kind >= KB_STEP_KIND_COUNT || work->function >= KB_STEP_FUNCTION_COUNT)
        return cudaErrorNotSupported;
    int64_t blocks = (work->lines * work->parts + KB_STEP_THREADS - 1) / KB_STEP_THREADS;
    if (blocks > KB_STEP_MOST_BLOCKS) blocks = KB_STEP_MOST_BLOCKS;
    void *args[] = {const_cast<kb_step_work *>(work)};
    return cudaLaunchKernel(reinterpret_cast<const void *>(__kb_step), dim3(unsigned(blocks)),
                            dim3(KB_STEP_THREADS), args, 0, static_cast<cudaStream_t>(stream));
}
