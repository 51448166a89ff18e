// c = a + b, with one thread per element.
__global__ void add2_kernel(float *c, const float *a, const float *b, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}

// Launches add2_kernel over n elements.
void launch_add2(float *c, const float *a, const float *b, int n)
{
    add2_kernel<<<(n + 255) / 256, 256>>>(c, a, b, n);
}
