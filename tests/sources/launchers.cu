// Host functions, as people write them.
#include <assert.h>
#include <cuda_fp16.h>
#include <stdexcept>
#include <stdio.h>
#include <vector>

#define CHECK(call) \
    if (cudaError_t status = (call)) exit(status)

struct Span {
    float *data;
    int size;
};

struct Small {
    float a;
    int b;
    double c;
};

struct Pair {
    double x, y;
};

struct Large {
    long values[9];
};

enum class Color { Red, Green };

int calls;
static float gain = 2;
__constant__ float bias;

__global__ void add_kernel(float *c, const float *a, const float *b, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i] + bias;
}

// Adds on the default stream.
void add(float *c, const float *a, const float *b, int n)
{
    add_kernel<<<(n + 127) / 128, 128>>>(c, a, b, n);
}

void add_on(cudaStream_t stream, float *c, const float *a, int n)
{
    add_kernel<<<(n + 127) / 128, 128, 0, stream>>>(c, a, a, n);
}

size_t stream_handle(const float *, cudaStream_t stream = 0) { return calls++, (size_t)stream; }

// Takes host pointers, and does its own copies.
cudaError_t add_with_copies(float *c, const float *a, int n)
{
    float *both;
    size_t size = n * sizeof(float);
    CHECK(cudaMalloc(&both, 2 * size));
    CHECK(cudaMemcpy(both, a, size, cudaMemcpyHostToDevice));
    add(both + n, both, both, n);
    CHECK(cudaMemcpy(c, both + n, size, cudaMemcpyDeviceToHost));
    return cudaFree(both);
}

void clear_then_add(float *c, const float *a, int n)
{
    cudaMemset(c, 0, n * sizeof(float));
    add(c, c, a, n);
}

void add_and_wait(float *c, const float *a, int n)
{
    add(c, a, a, n);
    cudaDeviceSynchronize();
}

void add_spans(const Span &c, const Span *a, Span b) { add(c.data, a->data, b.data, c.size); }

void set_bias(float value) { cudaMemcpyToSymbol(bias, &value, sizeof value); }

void launch_sized(float *c, int grid, int block) { add_kernel<<<grid, block>>>(c, c, c, 1); }

void launch_checked(float *c, int block)
{
    launch_sized(c, 1, block);
    if (cudaGetLastError()) exit(3);
}

void allocate_too_much()
{
    void *memory;
    cudaMalloc(&memory, (size_t)1 << 60);
}

__global__ void last_shared(int *out, int count)
{
    extern __shared__ int values[];
    values[count - 1] = count;
    *out = values[count - 1];
}

void use_shared(int *out, int count) { last_shared<<<1, 1, count * sizeof(int)>>>(out, count); }

template <class T> __global__ void fill_kernel(T *out, T value) { out[threadIdx.x] = value + bias; }

template <class T> int fill(T *out, T value, int n)
{
    fill_kernel<<<1, n>>>(out, value);
    return ++calls;
}

void reset() { cudaDeviceReset(); }
void allocate(float **out, int n) { cudaMalloc(out, n * sizeof(float)); }
void release(float *memory) { cudaFree(memory); }
void download(float *to, const float *from, int n)
{
    cudaMemcpy(to, from, n * sizeof(float), cudaMemcpyDeviceToHost);
}

cudaError_t returns_status(int status) { return (cudaError_t)status; }
void exits(int status) { exit(status); }
void aborts() { abort(); }
void asserts(int x) { assert(x > 0); }
void throws(const char *why) { throw std::runtime_error(why); }

const char *greeting(bool any) { return any ? "h\xc3\xa9llo" : nullptr; }
float *second(float *values) { return calls++, values + 1; }
Color other(Color color) { return color == Color::Red ? Color::Green : Color::Red; }
float3 cross(float3 a, const float3 &b)
{
    return make_float3(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x);
}
Small small(char first, Small s, Pair p, half h, half2 h2)
{
    return {s.a + __half2float(h) + __high2float(h2), s.b + first, s.c + p.y};
}
Large reversed(int, Large in)
{
    Large out;
    for (int i = 0; i < 9; i++) out.values[i] = in.values[8 - i];
    return out;
}
double many(int a, float b, long c, double d, int e, int f, int g, int h, int i, Pair p, float j)
{
    return a + b + c + d + e + f + g + h + i + p.x + j;
}

void divide(int a, int b, int &quotient, int *rest) { quotient = a / b, *rest = a % b; }
void measure(Span &span) { span.size = (int)span.data[0]; }

float host_sum(const float *values, int n)
{
    float sum = 0;
    while (n--) sum += values[n];
    return sum;
}

static float amplified(float x) { return gain * x; }
inline int inlined(int x) { return x + 1; }
int nice(int x) { return x + 100; }
int calls_nice() { return nice(1); }
int in_order(int first, int in, const char *label = "abc", int runtime = calls)
{
    return first - in + label[2] + runtime;
}

int takes_vector(const std::vector<int> &values) { return values.size(); }
int defined_elsewhere(int);
extern int variable_elsewhere;
int needs_function() { return defined_elsewhere(1); }
int needs_variable() { return variable_elsewhere; }

int main(int argc, char **argv)
{
    printf("main got %s\n", argv[argc - 1]);
    return argv[argc] ? -1 : argc;
}
