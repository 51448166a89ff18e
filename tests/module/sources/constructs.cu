// Inline namespaces, parameter packs, and names that are not ASCII.
#ifdef WITH_HOST_CODE
int host_code() { return 1; }
#endif

namespace lib
{
namespace v1
{
__global__ void version(int *out) { *out = 1; }
} // namespace v1

inline namespace v2
{
struct Size {
    int n;
};
enum Order { ROW, COLUMN };
__device__ int calls;

__global__ void version(int *out) { *out = 2; }
__global__ void mixed(int *out, int) { *out = 20; }
template <class T> __global__ void width(int *out, T) { *out = sizeof(T); }

inline namespace fast
{
namespace detail
{
__global__ void deep(int *out, Size size) { *out = size.n + ++calls; }
} // namespace detail
} // namespace fast
} // namespace v2

__global__ void mixed(int *out, double) { *out = 21; }
} // namespace lib

template <class... Terms> __global__ void total(double *out, Terms... terms)
{
    out[0] = (0.0 + ... + terms), out[1] = (0 + ... + sizeof(Terms));
}
template <class T, class... Ts> __global__ void add_all(T *y, int n, const Ts *...xs)
{
    if (threadIdx.x < n) y[threadIdx.x] = (xs[threadIdx.x] + ...);
}
template <class... Ts> __global__ void bump(Ts... places) { (++*places, ...); }
template <int... Ns> __global__ void product(int *out) { *out = (Ns * ...); }

__global__ void count(int *out) { *out = -1; }
template <class First, class... Rest> __global__ void count(int *out, First, Rest...)
{
    *out = 1 + sizeof...(Rest);
}

struct Maße {
    float höhe, µ; // µ is the micro sign, which Python reads as the Greek letter mu.
};
enum Farbe { grün = 3, µm };

__global__ void weigh(float *Δ, const float *größe, float µ, int 数)
{
    if (threadIdx.x < 数) Δ[threadIdx.x] = µ * größe[threadIdx.x];
}
template <class Ä> __global__ void twice(Ä *ö) { *ö *= 2; }
