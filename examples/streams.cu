// The distance of each x from the origin, on a plane that is `height` away.
__global__ void distance(float *y, const float *x, int n, float height)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = hypotf(x[i], height);
}
