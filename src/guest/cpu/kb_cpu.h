/* How a kernel runs on the CPU: the built-in indices, the launch, and the three ways to wait.
 *
 * The rewriter turns `k<<<g, b>>>(args)` into `(__kb::Config(g, b), k(args))`, and a kernel's body
 * into `__kb::launch(name, [=]() mutable { body })`. So calling a kernel launches it, whether it is
 * static, overloaded, a template or behind a pointer, and the loop over threads inlines the body.
 */
#ifndef KB_CPU_H
#define KB_CPU_H

#include "../table.h"
#include "vector_types.h"

/* The rewriter reads and removes these. */
#define __global__ __global__
#define __device__ __device__
#define __host__ __host__
#define __shared__ __shared__
#define __constant__ __constant__
#define __managed__ __managed__

#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __grid_constant__

#pragma GCC visibility push(hidden)

extern "C" {
extern const kb_guest_host *kb_guest_table;
extern __thread const kb_guest_shape *kb_guest_pending;
}

/* File-static indices cannot alias any array, which lets the compiler vectorise over threads.
 * A module of several files shares them instead. */
#ifdef KB_SEVERAL_UNITS
#define KB_THREAD_STATE __attribute__((weak)) __thread
#else
#define KB_THREAD_STATE static __thread
#endif
KB_THREAD_STATE uint3 threadIdx, blockIdx;
KB_THREAD_STATE dim3 blockDim, gridDim;
KB_THREAD_STATE bool __kb_waited;
KB_THREAD_STATE size_t __kb_volatile_write; /* This thread's last, since it last waited. */
#undef KB_THREAD_STATE

constexpr int warpSize = 32;

namespace __kb
{

class Config /* The stream 3 is cudaStreamTailLaunch. */
{
public:
    Config(dim3 grid, dim3 block, size_t shared_bytes = 0, void *stream = nullptr)
        : shape{{grid.x, grid.y, grid.z},
                {block.x, block.y, block.z},
                shared_bytes,
                stream == reinterpret_cast<void *>(3)},
          outer(kb_guest_pending)
    {
        kb_guest_pending = &shape;
    }
    Config(const Config &) = delete;
    ~Config() { kb_guest_pending = outer; }

private:
    kb_guest_shape shape;
    const kb_guest_shape *outer; /* A launch's arguments may themselves launch. */
};

template <class Body> void run_row(const void *closure, const kb_guest_row *row)
{
    const Body &body = *static_cast<const Body *>(closure);
    const kb_guest_shape *shape = row->shape;
    gridDim = dim3(shape->grid.x, shape->grid.y, shape->grid.z);
    blockDim = dim3(shape->block.x, shape->block.y, shape->block.z);
    blockIdx = {row->block.x, row->block.y, row->block.z};
    threadIdx = {row->first.x, row->first.y, row->first.z};
    __kb_waited = false;
    /* Once a thread has waited, the core has given every later thread a fiber of its own. */
    for (unsigned x = row->first.x, end = row->end_x; x < end && !__kb_waited; x++) {
        threadIdx.x = x;
        __kb_volatile_write = 0;
        /* Each thread may change its own parameters. As on a GPU, they are copied bit by bit. */
        if constexpr (__is_trivially_copyable(Body)) {
            Body thread = body;
            thread();
        } else {
            alignas(Body) char thread[sizeof(Body)];
            (*static_cast<Body *>(__builtin_memcpy(thread, &body, sizeof body)))();
        }
    }
}

template <class Body> void launch(const char *name, const Body &body)
{
    kb_guest_table->run(name, kb_guest_pending, run_row<Body>, &body, sizeof body);
}

/* Stops the kernel or launcher, and the Python call raises with `text`. */
[[noreturn]] inline void stop(kb_guest_ending ending, const char *text)
{
    kb_guest_table->escape(ending, 0, text);
    __builtin_trap();
}

/* A thread that writes a volatile element and then reads a neighbour with no barrier between counts
 * on its warp's lanes moving in step. Here they take turns, and the result would be wrong. */
template <class T> constexpr bool is_volatile = false;
template <class T> constexpr bool is_volatile<volatile T &> = true;

template <class T> T &&watch(T &&element, bool writes, const char *refusal)
{
    constexpr size_t NEAR = 4096;
    size_t address = reinterpret_cast<size_t>(&element), last = __kb_volatile_write;
    if (is_volatile<T> && !kb_guest_table->is_private(address)) {
        if (writes)
            __kb_volatile_write = address;
        else if (last && address != last && address - last + NEAR < 2 * NEAR)
            stop(KB_GUEST_UNSUPPORTED, refusal);
    }
    return static_cast<T &&>(element);
}

inline unsigned thread_rank()
{
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

inline unsigned lane() { return thread_rank() % warpSize; }

/* Other threads of the block run, and set threadIdx, while one of these is in scope. */
struct Waiting {
    uint3 index = threadIdx;
    ~Waiting()
    {
        threadIdx = index;
        __kb_waited = true;
        __kb_volatile_write = 0;
    }
};

/* These three are described in table.h. */
inline unsigned barrier(int predicate, unsigned *out_arrived)
{
    Waiting waiting;
    return kb_guest_table->barrier(thread_rank(), predicate, out_arrived);
}

inline unsigned exchange(unsigned mask, unsigned long long value,
                         const unsigned long long **out_values)
{
    Waiting waiting;
    return kb_guest_table->exchange(thread_rank(), mask, value, out_values);
}

inline unsigned converge(unsigned long long site)
{
    Waiting waiting;
    return kb_guest_table->converge(thread_rank(), site);
}

} // namespace __kb

#pragma GCC visibility pop

#endif
