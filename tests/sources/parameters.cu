// One kernel for each kind of parameter. Each copies what it was given to where a test can see it.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

#ifdef WITH_HOST_CODE
int host_code() { return 1; }
#endif

enum Axis { ROWS = -1, COLUMNS = 7 };
enum class Mode : unsigned char { Keep, Negate = 200 };
enum Unused { SPARE = 3 };

struct Point {
    float x, y;
};

struct Mixed {
    char tag;
    int4 wide;
    short small;
    double matrix[2][3];
    Point at;
    float *out;
};

typedef struct {
    int id;
    double mass;
} Body;

struct Flags {
    unsigned low : 3;
    int middle : 5;
    bool on : 1;
    union {
        int bits;
        float value;
    };
};

struct Base {
    int first;
};

struct Derived : Base {
    int second;
};

struct Tuned {
    int steps = 4;
    float rate = 0.5f;
};

struct alignas(32) Padded {
    float value;
};

struct Untouched {
    int a;
    float b;
};

// c = a + b, one element per thread.
__global__ void add(float *c, const float *a, const float *b, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}

__global__ void integers(int64_t *out, int8_t a, uint8_t b, short c, int d, unsigned e, long long f,
                         size_t g, bool h, char i)
{
    int64_t all[] = {a, b, c, d, e, f, (int64_t)g, h, i};
    for (int at = 0; at < 9; at++) out[at] = all[at];
}

__global__ void floats(double *out, float a, double b, half c, __nv_bfloat16 d)
{
    out[0] = a, out[1] = b, out[2] = __half2float(c), out[3] = __bfloat162float(d);
}

__global__ void vectors(float *out, float3 a, dim3 b, half2 c, uchar4 d)
{
    float all[] = {
        a.x,       a.y, a.z, (float)b.x, (float)b.y, (float)b.z, __low2float(c), __high2float(c),
        (float)d.w};
    for (int at = 0; at < 9; at++) out[at] = all[at];
}

__global__ void enums(int *out, Axis axis, Mode mode) { out[0] = axis, out[1] = (int)mode; }

__global__ void sum_quads(float *out, const float4 *in)
{
    float4 quad = in[threadIdx.x];
    out[threadIdx.x] = quad.x + quad.y + quad.z + quad.w;
}

__global__ void green(unsigned char *out, const uchar3 *pixels)
{
    out[threadIdx.x] = pixels[threadIdx.x].y;
}

__global__ void swap_halves(half2 *pairs)
{
    pairs[threadIdx.x] = __lowhigh2highlow(pairs[threadIdx.x]);
}

__global__ void mixed(Mixed m)
{
    float all[] = {(float)m.tag, (float)m.wide.w, (float)m.small, (float)m.matrix[1][2], m.at.y};
    for (int at = 0; at < 5; at++) m.out[at] = all[at];
}

__global__ void mirror(Point *points)
{
    Point point = points[threadIdx.x];
    points[threadIdx.x] = {point.y, point.x};
}

__global__ void grow(Body *bodies) { bodies[threadIdx.x].mass += bodies[threadIdx.x].id; }

__global__ void flip(Flags *flags)
{
    flags->low += 1, flags->middle = -flags->middle, flags->on = !flags->on, flags->value *= 2;
}

__global__ void derived(int *out, Derived d, Tuned t)
{
    out[0] = d.first, out[1] = d.second, out[2] = t.steps;
}

__global__ void padded(float *out, char before, Padded p, const Padded *many)
{
    *out = before + p.value + (many ? many[1].value : 0);
}

__global__ void is_null(bool *out, const Untouched *pointer) { *out = !pointer; }

__global__ void copy_bytes(void *to, const void *from)
{
    ((char *)to)[threadIdx.x] = ((const char *)from)[threadIdx.x];
}

__global__ void gather(float **outs, const float *const *ins)
{
    *outs[threadIdx.x] = ins[threadIdx.x][1];
}

__global__ void bump(int *value, int by) { *value += by; }

__global__ void length(int *out, const char *text)
{
    for (*out = 0; text[*out];) ++*out;
}

__global__ void take(float *out, float *in, int stride)
{
    out[threadIdx.x] = in[(int)threadIdx.x * stride];
}

__global__ void fill(float *out, int stride, float value)
{
    out[(int)threadIdx.x * stride] = value;
}

__global__ void second_row(float *out, const float (*rows)[4])
{
    out[threadIdx.x] = rows[1][threadIdx.x];
}

__global__ void distance(long long *out, const float *first, const float *last)
{
    *out = last - first;
}

#define FACTOR (2 + 1)
constexpr int TILE = 16;

__global__ void defaults(double *out, int a = -3, float b = 0.1f, Mode mode = Mode::Negate,
                         const int *none = nullptr, int tiles = TILE * FACTOR, unsigned mask = -1)
{
    out[0] = a, out[1] = b, out[2] = (int)mode, out[3] = !none, out[4] = tiles, out[5] = mask;
}

__global__ void where(int *out)
{
    if (threadIdx.x + threadIdx.y + threadIdx.z + blockIdx.x + blockIdx.y + blockIdx.z) return;
    unsigned all[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z};
    for (int at = 0; at < 6; at++) out[at] = all[at];
}

__global__ void last_shared(int *out, int count)
{
    extern __shared__ int dynamic[];
    __shared__ int fixed[2048];
    fixed[threadIdx.x] = 1, dynamic[count - 1] = count;
    __syncthreads();
    *out = dynamic[count - 1] + fixed[0];
}
