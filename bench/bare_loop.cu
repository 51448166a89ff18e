// The baseline for call overhead: cuLaunchKernel in a C loop, with no validation or conversion.
#include <cuda.h>

#include "add_kernel.cu"

extern "C" int bare_loop(float *c, const float *a, const float *b, int n, int count)
{
    static cudaFunction_t function;
    if (!function && cudaGetFuncBySymbol(&function, (const void *)add_kernel)) return -1;
    void *args[] = {&c, &a, &b, &n};
    int status = 0;
    while (count-- && !status)
        status = cuLaunchKernel(function, 1, 1, 1, 256, 1, 1, 0, nullptr, args, nullptr);
    return status;
}
