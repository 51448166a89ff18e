// Host functions and variables, for the tests of ops.
#include <cstring>

__constant__ float gain = 1;

__global__ void amplify(float *y, const float *x, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = gain * x[i];
}

template <class T> __global__ void add_kernel(T *c, const T *a, const T *b, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}

void add(float *c, const float *a, const float *b, int n)
{
    add_kernel<<<(n + 255) / 256, 256>>>(c, a, b, n);
}

template <class T> cudaError_t doubled(T *y, cudaStream_t stream, const T *x, int n)
{
    add_kernel<<<(n + 255) / 256, 256, 0, stream>>>(y, x, x, n);
    return cudaGetLastError();
}

// Takes host pointers and does its own copies, as many tutorials do.
void add_from_host(float *c, const float *a, const float *b, int n)
{
    float *device;
    cudaMalloc(&device, 2 * n * sizeof(float));
    cudaMemcpy(device, a, n * sizeof(float), cudaMemcpyHostToDevice);
    cudaMemcpy(device + n, b, n * sizeof(float), cudaMemcpyHostToDevice);
    add(device, device, device + n, n);
    cudaMemcpy(c, device, n * sizeof(float), cudaMemcpyDeviceToHost);
    c[0] += a[0];
    cudaFree(device);
}

// Reads `times` and writes `count` on the host.
void repeat_add(float *y, const float *x, const int *times, int &count, int n)
{
    for (count = 0; count < times[0] + times[1]; count++) add(y, y, x, n);
}

void running_sum(float *y, const float *x, int n, const char *mode)
{
    for (int i = 0; i < n; i++) y[i] = (i ? y[i - 1] : 0) + (strcmp(mode, "minus") ? x[i] : -x[i]);
}

cudaError_t failing(float *y, const float *x, int n)
{
    add(y, x, x, n);
    return cudaErrorInvalidValue;
}

// Doubles x, and returns `status`.
template <class Status> Status reporting(float *y, const float *x, int n, long long status)
{
    add(y, x, x, n);
    return Status(status);
}

int own_status(float *y, const float *x, int n, int status)
{
    return reporting<int>(y, x, n, status);
}
bool own_bool(float *y, const float *x, int n, int status)
{
    return reporting<bool>(y, x, n, status);
}
size_t own_size(float *y, const float *x, int n, int status)
{
    return reporting<size_t>(y, x, n, status);
}

enum class Outcome { diverged = -1, solved, unsure };
Outcome own_enum(float *y, const float *x, int n, int status)
{
    return reporting<Outcome>(y, x, n, status);
}

template <int STEP = 1, class T> int whole_numbers(T *y, const T *x, int n)
{
    for (int i = 0; i < n; i++)
        if ((y[i] = int(x[i])) != x[i]) return -1;
    return 0;
}
