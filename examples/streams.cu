// Finds a planet's position on its orbit: solves Kepler's x - e sin x = mean by Newton's method.
__global__ void kepler(float *anomaly, const float *mean, int n, double e)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    double x = M_PI, step;
    do {
        step = (x - e * sin(x) - mean[i]) / (1 - e * cos(x));
        x -= step;
    } while (fabs(step) > 1e-12);
    anomaly[i] = x;
}
