#include "add_kernel.cu"

// extern "C" is for ctypes.
extern "C" void launch_add(float *c, const float *a, const float *b, int n)
{
    add_kernel<<<(n + 255) / 256, 256>>>(c, a, b, n);
}
