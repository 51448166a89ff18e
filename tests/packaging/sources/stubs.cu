// One of each thing that a generated stub must describe.
#include <cuda_runtime.h>
#include <vector>

enum class Mode { Keep, Negate, None };
enum Side { left, right };

struct Range {
    float low, high;
    int in;
};

struct Other {
    int self;
    struct Range Range;
};

__constant__ float gain;

// y = factor * x
template <class T> __global__ void scale(T *y, const T *x, int n, T factor = 2)
{
    if (threadIdx.x < n) y[threadIdx.x] = factor * x[threadIdx.x];
}
template __global__ void scale<float>(float *, const float *, int, float);

__global__ void mark(int *x) { *x = 1; }
__global__ void mark(const float *, int *x) { *x = 2; }

/* """; raise SystemExit('ran') #
   \N{oops} \
# mypy: ignore-errors
   ends with a quote " */
float width(Range range) { return range.high - range.low; }

Range widen(const Range &range, float by = 1) { return {range.low - by, range.high + by}; }
Mode flip(Mode mode) { return mode == Mode::Keep ? Mode::Negate : Mode::Keep; }
Side side(bool is_left) { return is_left ? left : right; }
int own(const Other *other) { return other->self; }
void count(int &total) { total++; }
int length(const char *text) { return text[0] ? 1 + length(text + 1) : 0; }
const char *greet() { return "hello"; }
cudaError_t wait(cudaStream_t stream, int n) { return cudaStreamSynchronize(stream); }
int volume(dim3 size, float2 unused) { return size.x * size.y * size.z; }
int twice(int x) { return 2 * x; }
double twice(double x) { return 2 * x; }
int lambda(int self, int from) { return self - from; }
int list(int str) { return str; }
int device() { return 7; }
int total(std::vector<int> values) { return values.size(); }

namespace outer
{
struct Point {
    int x;
};
int unique(Point point) { return point.x; }
int shared() { return 1; }
namespace inner
{
int shared() { return 2; }
} // namespace inner
} // namespace outer
