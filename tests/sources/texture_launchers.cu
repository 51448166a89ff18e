// Launchers for the kernels of texture_reads.cu.
#include "texture_reads.cu"

template <class T> static __global__ void hidden(float *out, Texture t)
{
    *out = tex1D<T>(t, 0.5f);
}

void launch(float *out, Texture counts, Texture image) { two<<<1, 1>>>(out, image, counts); }

void launch_as(float *out, Texture t, bool is_integer)
{
    void *arguments[] = {&out, &t};
    if (is_integer)
        hidden<int><<<1, 1>>>(out, t);
    else
        cudaLaunchKernel((void *)hidden<float>, 1, 1, arguments, 0, 0);
}
