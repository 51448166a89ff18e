// What launchers do that needs the host half and the device half to agree. Each function writes
// numbers that test_halves.py knows.
#include <algorithm>
#include <cassert>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <numeric>
#include <string>
#include <type_traits>
#include <vector>

using namespace std;

enum class Mode : char { ADD = 3, MULTIPLY = -2 };

template <class T, int N> __global__ void scaled(double *y, T x) { *y = x * N + sizeof(T); }
template <> __global__ void scaled<bool, 1>(double *y, bool) { *y = -1; }
template <Mode M, bool NEGATES = false> __global__ void moded(double *y)
{
    *y = NEGATES ? -int(M) : int(M);
}
template <class... T> __global__ void summed(double *y, T... each) { *y = (each + ... + 0); }
template <class T> __global__ void overloaded(double *y, T *) { *y = 1; }
template <class T> __global__ void overloaded(double *y, T *, int) { *y = 2; }
template <class T, enable_if_t<is_integral_v<T>, int> = 0> __global__ void chosen(double *y, T)
{
    *y = 5;
}

template <class T> __global__ void defined_later(T *y);

#define LAUNCH(kernel, ...) kernel<<<1, 1>>>(y++, ##__VA_ARGS__)

void templates(double *y)
{
    scaled<float, 2><<<1, 1>>>(y++, 1.5f);
    scaled<int64_t, -3><<<dim3(1), dim3(1, 1), 0, nullptr>>>(y++, 2);
    scaled<bool, 1><<<1, 1>>>(y++, true);
    LAUNCH(moded<Mode::ADD>);
    LAUNCH((moded<Mode::MULTIPLY, true>));
    LAUNCH(summed, 1, 2.5, 'a');
    LAUNCH(summed);
    LAUNCH(overloaded, static_cast<char *>(nullptr));
    LAUNCH(overloaded, static_cast<char *>(nullptr), 0);
    LAUNCH(defined_later);
    [&](auto x) { chosen<<<1, 1>>>(y, x); }(short(1));
}

template <class T> __global__ void defined_later(T *y) { *y = 9; }

namespace
{
struct Twice {
    __device__ double operator()(double x) const { return 2 * x; }
};
__global__ void unnamed(double *y, int, double x = 4) { *y = x; }
} // namespace

static __global__ void file_local(double *y) { *y = 7; }
__device__ double thrice(double x) { return 3 * x; }
template <class F> __global__ void applied(double *y, F f)
{
    [&](auto x) { *y = f(x); }(10);
}
template <double (*F)(double)> __global__ void pointed(double *y) { *y = F(10); }

namespace outer::inner
{
__global__ void nested(double *y);
}
__global__ void outer::inner::nested(double *y) { *y = 8; }

void names(double *y)
{
    LAUNCH(unnamed, 0);
    LAUNCH(applied, Twice());
    LAUNCH(pointed<thrice>);
    void (*table[])(double *) = {file_local, outer::inner::nested};
    for (auto kernel : table) kernel<<<1, 1>>>(y++);
    void *arguments[] = {&y};
    cudaLaunchKernel(reinterpret_cast<void *>(file_local), 1, 1, arguments, 0, nullptr);
}

struct Base {
    short tag;
    __host__ __device__ Base() : tag(3) {}
};

// Its host members use types that NVRTC does not have.
struct Shape : Base {
    char small;
    alignas(16) double lengths[2];
    unsigned low : 3, high : 7;
    explicit Shape(const vector<double> &given)
        : small(2), lengths{given[0], given[1]}, low(5), high(99)
    {
    }
    string text() const { return to_string(lengths[0]); }
    __device__ double area() const;
};
__device__ double Shape::area() const { return lengths[0] * lengths[1]; }

__global__ void measure(double *y, Shape shape)
{
    y[0] = shape.area(), y[1] = shape.tag + shape.small + shape.low + shape.high;
}

// Device code asks about a function that only the host has.
template <class T, class = void> struct has_text : false_type {};
struct Labelled {
    int text() const { return 1; }
};
template <class T> struct has_text<T, void_t<decltype(declval<T>().text())>> : true_type {};
struct Sized {
    int width() const { return 1; }
};
template <class T> constexpr auto has_width(int) -> decltype(&T::width, 0) { return 1; }
template <class T> constexpr int has_width(long) { return 0; }
__global__ void ask(double *y) { *y = 10 * has_width<Sized>(0) + has_width<Base>(0); }

void classes(double *y)
{
    map<string, vector<double>> shapes = {{"wide", {6, 0.5}}};
    Shape shape(shapes.at("wide"));
    measure<<<1, 1>>>(y, shape);
    ask<<<1, 1>>>(y + 2);
}

__constant__ float weights[] = {1, 2, 3};
__device__ int counter = 5;
static __device__ long never_read;
__device__ double (*operation)(double) = thrice;
const float HALF = 0.5f;
int calls; // A host variable with the name of a kernel's parameter.

__global__ void weigh(double *y, int calls)
{
    *y = operation(weights[2] * HALF) + (counter += calls);
}

int symbols(double *y)
{
    float changed = 8;
    long large = 1L << 40;
    int count;
    cudaMemcpyToSymbol(weights, &changed, sizeof changed, 2 * sizeof changed);
    cudaMemcpyToSymbol(never_read, &large, sizeof large);
    cudaMemcpyToSymbol(counter, &(count = 5), sizeof count);
    weigh<<<1, 1>>>(y, calls = 2);
    cudaMemcpyFromSymbol(&count, counter, sizeof count);
    cudaMemcpyFromSymbol(&(large = 0), never_read, sizeof large);
    return count + int(large >> 38);
}

template <int THREADS> __global__ void __launch_bounds__(THREADS) reversed(double *y, int last)
{
    extern __shared__ double memory[];
    memory[last] = 6;
    *y = memory[last];
}

int attributes(double *y)
{
    enum { BYTES = 60 << 10 };
    int blocks = 0;
    cudaFuncSetAttribute(reversed<64>, cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, reversed<64>, 64, BYTES);
    reversed<64><<<1, 1, BYTES>>>(y, BYTES / sizeof(double) - 1);
    return blocks;
}

struct Padded {
    char first;
    double second;
};

__global__ void library(double *y, int n, float x)
{
    assert(y != NULL);
    register int twice = 2 * n;
    double values[] = {std::sqrt(n),
                       pow(x, 2),
                       std::min<double>(INFINITY, DBL_MAX) / DBL_MAX,
                       double(std::isnan(NAN)),
                       double(numeric_limits<int16_t>::lowest()),
                       double(offsetof(Padded, second)),
                       double(std::max(twice, RAND_MAX)),
                       std::abs(-x)};
    for (double value : values) *y++ = value;
}

double standard(double *y)
{
    library<<<1, 1>>>(y, 9, 1.1f);
    vector<int> numbers = {3, 1, 2};
    sort(numbers.begin(), numbers.end());
    return ::max(numbers[2], 1) + ::min(2.5f, 7.0) + accumulate(numbers.begin(), numbers.end(), 0);
}
