// Functions that the tests run through the command line.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

struct Range {
    float low, high;
};

enum class Mode { keep, negate = 3 };

__constant__ float gain;

// c = a + b
__global__ void add(float *c, const float *a, const float *b, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}

template <class T, int FACTOR = 2> __global__ void scale(T *x, int n)
{
    if (threadIdx.x < n) x[threadIdx.x] *= FACTOR;
}

__global__ void clip(float *x, int *clipped, Range range, Mode mode = Mode::keep)
{
    float inside = fminf(fmaxf(x[threadIdx.x], range.low), range.high);
    if (inside != x[threadIdx.x]) atomicAdd(clipped, 1);
    x[threadIdx.x] = mode == Mode::negate ? -inside : inside;
}

void launch_add(float *c, const float *a, const float *b, int n)
{
    add<<<(n + 255) / 256, 256>>>(c, a, b, n);
}

int length(const char *text) { return strlen(text); }

void third(int *y, const int *x) { *y = *x / 3; }
void third(float *y, const float *x) { *y = *x / 3; }
void third(double *y, const double *x) { *y = *x / 3; }

struct Span {
    int *items, n;
};

void bump(Span span)
{
    while (span.n--) span.items[span.n]++;
}

void halve(double &x) { x /= 2; }

float sum_on_host(const float *x, int n)
{
    float sum = 0;
    while (n--) sum += x[n];
    return sum;
}

long crash_in_libc() { return strtol((const char *)8, nullptr, 10); }

int size_of(const std::vector<int> &v) { return v.size(); }

int elsewhere();
int incomplete() { return elsewhere(); }

int main(int argc, char **argv)
{
    for (int i = 1; argv[i]; i++) printf("<%s>", argv[i]);
    if (argc == 2) exit(atoi(argv[1]));
    return argc - 1;
}
