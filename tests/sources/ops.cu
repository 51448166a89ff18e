// Kernels for the tests of ops.
#include <cuda_fp16.h>

#define INDEX ((long)blockIdx.x * blockDim.x + threadIdx.x)

__global__ void add(float *c, const float *a, const float *b, int n)
{
    if (INDEX < n) c[INDEX] = a[INDEX] + b[INDEX];
}

// Nothing is const, so only a contract can say what is written.
template <class T> __global__ void scale(T *y, T *x, T alpha, long n, int offset = 0)
{
    if (INDEX < n) y[INDEX] = alpha * x[INDEX] + T(offset);
}

template <class T> __global__ void square(T *y, const T *x, int n)
{
    if (INDEX < n) y[INDEX] = x[INDEX] * x[INDEX];
}

template <class T> __global__ void product(T *c, const T *a, const T *b, int n, float factor = 1)
{
    if (INDEX < n) c[INDEX] = a[INDEX] * b[INDEX] * T(factor);
}

__global__ void reverse(float *y, const float *x, int n)
{
    if (INDEX < n) y[INDEX] = x[n - 1 - INDEX];
}

__global__ void total(float *sum, const float *x, int n)
{
    if (INDEX < n) atomicAdd(sum, x[INDEX]);
}

__global__ void accumulate(float *y, const float *x, int n)
{
    if (INDEX < n) y[INDEX] += x[n - 1 - INDEX];
}

__global__ void split(float *doubled, int *rounded, const float *x, int n)
{
    if (INDEX >= n) return;
    doubled[INDEX] = 2 * x[INDEX];
    rounded[INDEX] = (int)x[INDEX];
}

__global__ void gather(float *y, const float *x, const int *index, int count)
{
    if (INDEX < count) y[INDEX] = x[index[INDEX]];
}

__global__ void resize(float *y, const float *x, int n, int size)
{
    if (INDEX < size) y[INDEX] = INDEX < n ? x[INDEX] : -1;
}

__global__ void evens(float *y, const float *x, int n)
{
    if (INDEX < n && INDEX % 2 == 0) y[INDEX] = x[INDEX];
}

__global__ void iota(int *y, int n, int start = 0)
{
    if (INDEX < n) y[INDEX] = start + INDEX;
}

__global__ void gray(unsigned char *y, const uchar3 *rgb, int n)
{
    if (INDEX < n) y[INDEX] = (rgb[INDEX].x + rgb[INDEX].y + rgb[INDEX].z) / 3;
}

__global__ void swap(float2 *y, const float2 *x, int n)
{
    if (INDEX < n) y[INDEX] = make_float2(x[INDEX].y, x[INDEX].x);
}

// Loads 16 bytes at a time, though its signature does not say so.
__global__ void wide_copy(float *y, const float *x, int n)
{
    if (INDEX < n / 4) ((float4 *)y)[INDEX] = ((const float4 *)x)[INDEX];
}

__global__ void misalignment(int *bytes, const float *x) { *bytes = (size_t)x % 16; }

__global__ void copy_bytes(void *to, const void *from, long size)
{
    if (INDEX < size) ((char *)to)[INDEX] = ((const char *)from)[INDEX];
}

template <class To, class From> __global__ void convert(To *y, const From *x, int n)
{
    if (INDEX < n) y[INDEX] = To(float(x[INDEX]));
}

template <int D, int STEP = 1> __global__ void row_sums(float *y, const float *x, int rows)
{
    if (INDEX >= rows) return;
    y[INDEX] = 0;
    for (int i = 0; i < D; i += STEP) y[INDEX] += x[INDEX * D + i];
}

__global__ void row_lengths(int *lengths, const int *offsets, const float *rows, int n)
{
    if (INDEX < n) lengths[INDEX] = offsets[INDEX + 1] - offsets[INDEX];
}

struct Matrix {
    int width, height;
    float *elements;
};

__global__ void matmul(Matrix A, Matrix B, Matrix C, const float *bias, float beta)
{
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= C.height || column >= C.width) return;
    float sum = beta + (bias ? bias[column] : 0);
    for (int k = 0; k < A.width; k++)
        sum += A.elements[row * A.width + k] * B.elements[k * B.width + column];
    C.elements[row * C.width + column] = sum;
}

struct Range {
    float low, high;
};
enum class Edge { Clamp, Zero };

__global__ void clip(float *y, const float *x, int n, Range range, float2 line,
                     Edge edge = Edge::Clamp, bool negate = false)
{
    if (INDEX >= n) return;
    float value = fminf(fmaxf(x[INDEX], range.low), range.high);
    if (edge == Edge::Zero && value != x[INDEX]) value = 0;
    y[INDEX] = (negate ? -value : value) * line.x + line.y;
}

struct Tagged {
    float value;
    int tag;
};

__global__ void tag(Tagged *y, Range *ranges, const float *x, int n)
{
    if (INDEX >= n) return;
    y[INDEX] = {x[INDEX], (int)INDEX};
    ranges[INDEX] = {-x[INDEX], x[INDEX]};
}

__global__ void retag(Tagged *items, int n)
{
    if (INDEX < n) items[INDEX].tag += 10;
}

__global__ void through_scratch(float *y, const float *x, double *tmp, int n)
{
    tmp[threadIdx.x] += x[threadIdx.x];
    __syncthreads();
    y[threadIdx.x] = tmp[n - 1 - threadIdx.x];
}

__global__ void launch_size(int *sizes, const float *x)
{
    unsigned found[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z};
    if (!(blockIdx.x + blockIdx.y + blockIdx.z + threadIdx.x + threadIdx.y + threadIdx.z))
        for (int i = 0; i < 6; i++) sizes[i] = found[i];
}

__global__ void echo(long *result, long a, long b, long c, long value) { *result = value; }
__global__ void echo_seed(unsigned *halves, const float *x, unsigned long long seed)
{
    halves[0] = seed >> 32;
    halves[1] = seed;
}

__global__ void twice(float *y, const float *x, int n)
{
    if (INDEX < n) y[INDEX] = 2 * x[INDEX];
}
__global__ void twice(int *y, const int *x, int n)
{
    if (INDEX < n) y[INDEX] = 2 * x[INDEX] + 1;
}

__global__ void behind_const(const float *y, const float *x, int n)
{
    if (INDEX < n) const_cast<float *>(y)[INDEX] = x[INDEX];
}

__global__ void sum_tables(float *y, const float **tables, int n) {}

// Waits first, so that work on the wrong stream overtakes it.
__global__ void slow_copy(float *y, const float *x, int n, long long cycles)
{
    for (long long start = clock64(); clock64() - start < cycles;) {
    }
    if (INDEX < n) y[INDEX] = x[INDEX];
}
