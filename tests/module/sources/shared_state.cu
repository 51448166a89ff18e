// Every template here is first needed after loading, and uses state that plain functions use too.
struct Config {
    float gain;
    int *cursor;
};

__device__ int pool[4];
__device__ Config config;
__device__ unsigned total;
__device__ int wide[1 << 16];
__constant__ float taps[3] = {1, 2, 3};
__constant__ const float fixed_taps[3] = {10, 20, 30};
__managed__ int managed;
static __device__ int hidden;
template <class T> __device__ T per_type;
__device__ const int steps[3] = {5, 6, 7};
__device__ const int *step;
__device__ int left = 1, right = 2;
__device__ int *const sides[2] = {&left, &right};

namespace
{
__device__ int ticket()
{
    static int next;
    return atomicAdd(&next, 1);
}
} // namespace

__device__ int doubled(int x) { return 2 * x; }
__device__ int negated(int x) { return -x; }
__device__ int (*const choices[2])(int) = {doubled, negated};
__device__ int (*table[2])(int) = {doubled, negated};
__device__ int (*current)(int);

__global__ void start()
{
    config = {3, pool + 1};
    current = negated;
    step = steps + 2;
}

__global__ void add_plain(int times)
{
    for (int i = 0; i < times; i++) atomicAdd(&total, 1);
}

__global__ void draw_plain(int *out) { *out = ticket(); }

__global__ void follow(int *out) { *out = int(config.gain) * *config.cursor; }

template <class T> __global__ void push(T *out, T value)
{
    *config.cursor = int(value);
    pool[2] += 1;
    out[0] = pool[1];
    out[1] = config.cursor - pool;
}

template <class T> __global__ void add(T times)
{
    for (int i = 0; i < times; i++) atomicAdd(&total, 1);
}

template <class T> __global__ void filter(T *out)
{
    out[threadIdx.x] = taps[threadIdx.x] + taps[2] + fixed_taps[threadIdx.x];
}

template <class T> __global__ void touch(T *out) { *out = T(++managed + ++hidden + ++wide[60000]); }

// Names that PTX uses too: an instruction's, and a register's in inline assembly.
__device__ int ret = 1, low = 20;
template <class T> __global__ void clash(T *out)
{
    int own = 300;
#if __CUDA_ARCH__ > 800
    asm("{ .reg .b32 low; mov.b32 low, 300; mov.b32 %0, low; }" : "=r"(own));
#endif
    *out = ret + low + own;
}

template <class T> __global__ void side(T *out, int which) { *out = ++*sides[which]; }

template <class T> __global__ void place_in_steps(T *out) { *out = T(step - steps); }

template <class T> __global__ void draw(T *out) { *out = ticket(); }

template <class T> __global__ void count_floats(T *out) { *out = T(per_type<float> += 1); }

template <class T> __global__ void choose(T *out, int which)
{
    *out = choices[which](5) + table[which](1);
}

template <class T> __global__ void call_current(T *out) { *out = current(5); }

#ifdef WITH_HOST_CODE
void read_taps(float *out) { cudaMemcpyFromSymbol(out, taps, sizeof taps); }
#endif
