// Namespaces, overloads, templates and variables.
#ifdef WITH_HOST_CODE
int host_code() { return 1; }
#endif

__constant__ float weights[2][2] = {{1, 2}, {3, 4}};
__device__ int counter;
static __device__ int offset = 5;
__managed__ int managed_total;
__device__ const int fixed[2] = {8, 9};

struct Range {
    int low, high;
};
__device__ Range range;

__global__ void weigh(float *out)
{
    out[threadIdx.x] = weights[threadIdx.x / 2][threadIdx.x % 2] + offset;
}

__global__ void count(int by)
{
    counter += by + fixed[by % 2] * 0, managed_total += range.high - range.low;
}

namespace outer
{
namespace inner
{
enum Rounding { DOWN, UP };

/* Says which
 * function ran. */
__global__ void which(int *out) { *out = 1; }
} // namespace inner

__global__ void which(int *out) { *out = 2; }

template <class T, int N> __global__ void repeat(T *out, T value)
{
    for (int i = 0; i < N; i++) out[i] = value;
}
} // namespace outer

namespace
{
__global__ void hidden(int *out) { *out = 3; }
} // namespace

static __global__ void local(int *out) { *out = 4; }
extern "C" __global__ void unmangled(int *out) { *out = 5; }
__global__ void device(int *out) { *out = 6; }

#define DEFINE(name, value) \
    __global__ void name(int *out) { *out = value; }
DEFINE(from_macro, 7)

__global__ void pick(int *out, const float *) { *out = 10; }
__global__ void pick(int *out, const double *) { *out = 11; }
__global__ void pick(int *out, int) { *out = 12; }
__global__ void pick(int *out, double) { *out = 13; }
__global__ void pick(int *out, const float *, int) { *out = 14; }

__global__ void tie(int *out, short) { *out = 20; }
__global__ void tie(int *out, signed char) { *out = 21; }

// y = factor * x
template <typename T> __global__ void scale(const T *__restrict__ x, T *y, T factor, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = factor * x[i];
}

template <class T, int ROWS, bool FLIP = false, unsigned char STEP = 2>
__global__ void shaped(T *out, T start = T(40) + ROWS)
{
    out[0] = start, out[1] = FLIP, out[2] = STEP, out[3] = sizeof(T);
}

template <class T> __global__ void kind(int *out, const T *) { *out = 30; }
template <> __global__ void kind<short>(int *out, const short *) { *out = 31; }
template <class T> __global__ void kind(int *out, const T *, int) { *out = 32; }
__global__ void kind(int *out, const float *) { *out = 33; }

template <outer::inner::Rounding R> __global__ void rounded(int *out) { *out = R; }

template <class T> __global__ void tally(T *out) { *out = weights[1][1] + counter++; }

template __global__ void outer::repeat<float, 2>(float *, float);

#if NEVER_DEFINED
template <class T> __global__ void absent(T *out) {}
#endif

__host__ __device__ inline int twice(int x) { return 2 * x; }
__device__ int device_only() { return twice(1); }
