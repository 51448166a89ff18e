// Kernels that take strides, for the tests of stride().
template <class T>
__global__ void gather(T *y, int *seen, const T *x, int rows, int width, long down, long across)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < rows * width) y[i] = x[i / width * down + i % width * across];
    if (!i) seen[0] = down, seen[1] = across, seen[2] = reinterpret_cast<long>(x) % (1 << 30);
}
