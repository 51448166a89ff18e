#include "add_kernel.cu"

// Only the ctypes benchmark needs extern "C"; kernbind does not.
extern "C" void launch_add(float *c, const float *a, const float *b, int n)
{
    add_kernel<<<(n + 255) / 256, 256>>>(c, a, b, n);
}
