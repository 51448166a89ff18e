// Unusual syntax, and faults that would hang a GPU or end its process.
#include <assert.h>
#include <cooperative_groups.h>

#define KEEP_IN_MEMORY(array) asm volatile("" : : "l"(array) : "memory")

extern __shared__ float everywhere[];

template <class T> struct Dynamic {
    __device__ T *get()
    {
        extern T __shared__ typed[];
        return typed;
    }
};

__global__ void __launch_bounds__(64) spellings(float *out)
{
    extern __shared__ __align__(16) unsigned char bytes[], same[];
    static __shared__ int first;
    __shared__ alignas(64) float second[2];
    if (!threadIdx.x) first = 1, second[1] = 2, everywhere[0] = 4;
    __syncthreads();
    auto read = [=] __device__() { return *(float *)bytes + *(float *)same; };
    out[threadIdx.x] = first + second[1] + read() + Dynamic<float>().get()[0] + (size_t)second % 64;
}

namespace ns
{
template <int N> __global__ void add(int *out) { atomicAdd(out, N); }
} // namespace ns

__device__ __noinline__ int one() { return 1; }
__global__ void add_value(int *out, int value) { *out += value * one(); }

static int launches_too(int *out)
{
    ns::add<100><<<1, 1>>>(out);
    return 1000;
}

void launch_forms(int *out, int n)
{
    void (*table[])(int *) = {ns::add<1>, ns::add<10>};
    if (n) ::ns::add<1><<<dim3(1, 1), (n > 1 ? 2 : 1)>>>(out);
    if (n) (*table[1])<<<1, 1>>>(out);
    for (int i = 0; i < 2; i++) table[i]<<<1, 1, 0, 0>>>(out);
    // clang-format off
    add_value << <1, n >> 1 >> > (out, launches_too(out));
    // clang-format on
}

__global__ void count_threads(unsigned long long *total)
{
    unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    if (thread < 5) return;
    unsigned long long arrived = __syncthreads_count(1);
    atomicAdd(total, arrived * 1000000 + block * 1000 + threadIdx.z);
}

__global__ void architecture(int *out)
{
#if __CUDA_ARCH__ >= 600
    *out = __CUDA_ARCH__;
#endif
}

__global__ void big_locals(int *out)
{
    int values[100000];
    for (int i = 0; i < 100000; i++) values[i] = threadIdx.x;
    KEEP_IN_MEMORY(values);
    __syncthreads();
    out[threadIdx.x] = values[0] + values[99999];
}

__global__ void uses_ptx(int *out) { asm volatile("mov.u32 %0, %%smid;" : "=r"(*out)); }

__global__ void launches_too_many_threads(int *out) { add_value<<<1, 2048>>>(out, 1); }

__global__ void launches_itself(int *out) { launches_itself<<<1, 1>>>(out); }

__global__ void one_block_leaves(int *out)
{
    if (blockIdx.x != *out) cooperative_groups::this_grid().sync();
}

__global__ void deadlocks(int *out)
{
    if (threadIdx.x < 16)
        *out = __shfl_sync(0xffffffff, 1, 0);
    else
        __syncthreads();
}

__global__ void asserts(int *)
{
    __syncthreads();
    assert(threadIdx.x != 40);
}

void launches_asserts(int *out) { asserts<<<50, 64>>>(out); }

// A race that rarely shows on a GPU: nothing orders the read of `slot` before its second write.
__global__ void reuses_a_slot(int *out)
{
    __shared__ int slot;
    if (!threadIdx.x) slot = 7;
    __syncthreads();
    int seen = __shfl_xor_sync(0xffffffff, slot, 1);
    if (!threadIdx.x) slot = -1;
    __syncthreads();
    out[threadIdx.x] = seen * slot;
}

__device__ int depth_of(int n)
{
    int local[64] = {n};
    KEEP_IN_MEMORY(local);
    return n ? depth_of(n - 1) + (local[0] > 0) : 0;
}

__global__ void recurses(int *out, int n, int thread)
{
    __syncthreads();
    if (threadIdx.x == thread) *out = depth_of(n);
}

__global__ void recurses_in_a_crowd(int *out, int n)
{
    cooperative_groups::this_grid().sync();
    if (threadIdx.x == 1000 && blockIdx.x == *out) *out = depth_of(n);
}

__global__ void divides(int *out, int by) { out[blockIdx.x] /= by; }

__global__ void spins_for_ever(int *flag)
{
    /* One block works for a while, and ends when the others are already waiting. */
    for (long long start = clock64(); blockIdx.x == 1;)
        if (threadIdx.x || clock64() - start > 20000000) return;
    while (!atomicAdd(flag, 0)) __nanosleep(100);
}

// The last warp of the last block sets a flag that is neither volatile nor atomic.
__global__ void waits_plainly(int *woken, int *flag, int form)
{
    if (blockIdx.x == gridDim.x - 1 && threadIdx.x >= blockDim.x - 32) {
        if (threadIdx.x == blockDim.x - 1) *flag = 1;
        return;
    }
    if (form == 0)
        for (int seen = 0; !seen; seen = *flag) __syncwarp();
    if (form == 1)
        while (__any_sync(~0u, !*flag)) {
        }
    if (form == 2)
        while (flag[0] == 0);
    if (form == 3) do {
        } while (!*flag);
    if (form == 4)
        while (!*flag) asm volatile("" ::: "memory");
    if (form == 5)
        while (!*flag) clock64();
    if (form == 6)
        for (clock_t start = clock(); !*flag && clock() - start < 5000000000;) {
        }
    if (form == 7) do
            __syncthreads();
        while (!*flag);
    while (form == 8) {
        if (*flag) break;
    }
    atomicAdd(woken, *flag);
}

// Loops that look like spin loops, but wait for nothing.
__device__ constexpr int skips(const int *x)
{
    int i = 0;
    while (x[++i] < 3);
    do i++;
    while (x[i] < 5);
    do {
        i++;
    } while (x[i] < 7);
    while (int more = i < 7) {
    }
    while (i) break;
    return i;
}

constexpr int rising[] = {0, 1, 2, 3, 4, 5, 6, 7};
static_assert(skips(rising) == 7, "they stay constant expressions");

__global__ void counts_active_lanes(int *fewest, int *count)
{
    __syncthreads();
    for (int i = 0; i < 20; i++) atomicAdd(count, 1);
    atomicMin(fewest, __popc(__activemask()));
}

// Lane 0 spins until the other lanes pass __activemask(), so they must not wait there for lane 0.
__global__ void spins_on_active_lanes(int *count)
{
    if (threadIdx.x)
        atomicAdd(count, __activemask() != 0);
    else
        while (atomicAdd(count, 0) < 31) __nanosleep(10);
}

#define RELAXED __NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE

// Threads take turns from the last to the first.
__global__ void uses_built_in_atomics(int *x, float *sum, int *turn)
{
    int own = gridDim.x * blockDim.x - 1 - (blockIdx.x * blockDim.x + threadIdx.x), old, next;
    while (__nv_atomic_load_n(turn, __NV_ATOMIC_ACQUIRE) != own) __nanosleep(10);
    __nv_atomic_add(sum, 0.5f, RELAXED);
    __nv_atomic_sub(x, 2, RELAXED);
    __nv_atomic_and(x + 1, ~own, RELAXED);
    __nv_atomic_or(x + 2, own, RELAXED);
    __nv_atomic_xor(x + 3, own, RELAXED);
    __nv_atomic_min(x + 4, -own, RELAXED);
    x[6] += __nv_atomic_fetch_max(x + 5, own, RELAXED);
    __nv_atomic_exchange(x + 7, &own, &old, RELAXED);
    x[8] += old;
    for (old = -1, next = 0;
         !__nv_atomic_compare_exchange(x + 9, &old, &next, false, __NV_ATOMIC_RELAXED, RELAXED);)
        next = old + 3;
    __nv_atomic_store_n(turn, own + 1, __NV_ATOMIC_RELEASE);
}

int bank_size()
{
    cudaSharedMemConfig config;
    return cudaDeviceGetSharedMemConfig(&config) ? -1 : config;
}

__global__ void computes_for_ever(float *x)
{
    for (float angle = 0; angle != *x; angle = sinf(angle) + 1) asm volatile("");
}

void launches_for_ever(int *out)
{
    for (;;) add_value<<<1, 1>>>(out, 1);
}

__global__ void notes_large_indices(unsigned *out)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i - 0x7ffffffeu < 4) out[i - 0x7ffffffeu] = i;
}
