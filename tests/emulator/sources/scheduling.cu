// Kernels whose results show which threads run together, and in what order.
#include <cstdio>

__device__ __noinline__ unsigned active_in_a_call() { return __activemask(); }

// Notes the active lanes in each arm of a branch, after it, inside a call, and after an uneven
// loop.
__global__ void notes_active_lanes(unsigned (*y)[4], const int *x)
{
    unsigned *own = y[threadIdx.x];
    if (x[threadIdx.x] % 3)
        own[0] = __activemask(), own[1] = active_in_a_call();
    else
        own[1] = ~active_in_a_call(), own[0] = ~__activemask();
    own[2] = __activemask();
#pragma unroll 1
    for (int i = 0; i < x[threadIdx.x]; i++) ((volatile unsigned *)own)[3] += i;
    own[3] = __activemask();
}

// The classic reduction that relies on a warp's lanes running in step.
__global__ void sums_in_lockstep(int *total, const int *x)
{
    __shared__ volatile int values[64];
    int t = threadIdx.x;
    values[t] = x[t];
    __syncthreads();
    for (int apart = 32; apart && t < 32; apart /= 2) values[t] += values[t + apart];
    if (!t) *total = values[0];
}

// The two halves of a warp shuffle with each other from different places.
__global__ void meets_across_a_branch(int *y)
{
    int t = threadIdx.x, got;
    if (t % 2)
        asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1;" : "=r"(got) : "r"(t * 10));
    else
        asm volatile("shfl.sync.bfly.b32 %0, %1, 3, 31, -1;" : "=r"(got) : "r"(t + 1000));
    y[t] = got;
}

// The first two warps produce and the other two consume, through two named barriers.
__global__ void hands_over(int *y, int rounds)
{
    __shared__ int slots[64];
    int t = threadIdx.x % 64, sum = 0;
    for (int round = 0; round < rounds; round++) {
        if (threadIdx.x < 64) {
            if (round) asm volatile("bar.sync 2, 128;" ::: "memory");
            slots[t] = round * t;
            asm volatile("bar.arrive 1, 128;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 128;" ::: "memory");
            sum += slots[63 - t];
            if (round < rounds - 1) asm volatile("bar.arrive 2, 128;" ::: "memory");
        }
    }
    if (threadIdx.x >= 64) y[t] = sum;
}

// Each pair of warps has a barrier of its own, chosen by a register.
__global__ void pairs_up(int *y)
{
    __shared__ int values[512];
    values[threadIdx.x] = threadIdx.x;
    asm volatile("bar.sync %0, 64;" ::"r"(1 + threadIdx.x / 64) : "memory");
    y[threadIdx.x] = values[threadIdx.x ^ 63];
}

__device__ __noinline__ int twice(int x) { return 2 * x; }
__device__ __noinline__ int negated(int x) { return -x; }
__device__ __noinline__ int fibonacci(int n)
{
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
__device__ int (*functions[])(int) = {twice, negated, fibonacci};

__global__ void calls_by_pointer(int *y)
{
    y[threadIdx.x] = functions[threadIdx.x % 3](threadIdx.x % 11);
}

__device__ __noinline__ int sum_of_squares(int count)
{
    int *values = (int *)alloca(count * sizeof *values), sum = 0;
    for (int i = 0; i < count; i++) ((volatile int *)values)[i] = i * i;
    for (int i = 0; i < count; i++) sum += ((volatile int *)values)[i];
    return sum;
}

__global__ void uses_alloca(int *y) { y[threadIdx.x] = sum_of_squares(threadIdx.x % 20); }

// Each copy of this has its own registers and labels, and hides the outer ones.
__device__ __forceinline__ int triangle(int n)
{
    int sum;
    asm("{ .reg .pred p; .reg .s32 i, t<2>;\n"
        "  mov.s32 i, %1; mov.s32 t1, 0;\n"
        "again: { .reg .s32 i; mov.s32 i, (1 << 4) - 2 * 8; add.s32 t1, t1, i; }\n"
        "  add.s32 t1, t1, i; /* a brace: } */ sub.s32 i, i, 1;\n"
        "  setp.le.s32 p, i, 0; @!p bra again;\n"
        "  mov.s32 %0, t1; }"
        : "=r"(sum)
        : "r"(n));
    return sum;
}

__global__ void has_inline_ptx(int *y, double *z)
{
    int t = threadIdx.x, chosen;
    asm("{ list: .branchtargets zero, one, two;\n"
        "  brx.idx %1, list;\n"
        "zero: mov.s32 %0, 0x10; bra done;\n"
        "one: mov.s32 %0, -0b11; bra done;\n"
        "two: mov.s32 %0, WARP_SZ;\n"
        "done: }"
        : "=r"(chosen)
        : "r"(t % 3));
    y[t] = triangle(t + 1) + triangle(2) + chosen;
    asm("{ .reg .v2 .f64 v; mov.f64 v.x, 1.5e-1; mov.f64 v.y, 0d4000000000000000;\n"
        "  st.v2.f64 [%0 + 2 * 8], v; }" ::"l"(z)
        : "memory");
}

__global__ void prints()
{
    printf("%5d|%-6.2f|%s|%c|%llx|%hu|%%|%+e|%.3s\n", -42, 3.14159, "text", 'k', 1ULL << 40, 65537,
           0.5, "abcdef");
}

/* Thread 0 overwrites the winner with no barrier after the others' read, as public samplers do. */
__global__ void reads_then_overwrites(int *y, int rounds)
{
    __shared__ int values[1024];
    int t = threadIdx.x, winner = 0;
    for (int round = 0; round < rounds; round++) {
        unsigned zero = y[t];
        for (int i = 0; i < 2000; i++) zero *= zero + 3; /* Takes a GPU some time. */
        values[t] = winner + t + 1 + zero;
        __syncthreads();
        if (t == 0) values[0] = values[blockDim.x - 1];
        __syncthreads();
        winner = values[0];
    }
    y[t] = winner;
}
