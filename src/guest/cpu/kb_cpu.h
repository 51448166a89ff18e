/* How a kernel runs on the CPU: the built-in indices, the launch, and the ways to wait.
 *
 * The rewriter turns `k<<<g, b>>>(args)` into `(__kb::Config(g, b), k(args))`, and a kernel's body
 * into `__kb::launch<...>(name, [=]() mutable { body })`. So calling a kernel launches it, whether
 * it is static, overloaded, a template or behind a pointer, and the loop over threads inlines the
 * body.
 */
#ifndef KB_CPU_H
#define KB_CPU_H

#include <type_traits>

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

#if defined(KB_WATCHED) && !defined(KB_HOOKS)
#define KB_WAITS_IN_HOOKS
#endif

#pragma GCC visibility push(hidden)

extern "C" {
extern const kb_core_table *kb_guest_table;
extern __thread const kb_guest_shape *kb_guest_pending;
}

#ifdef KB_WAITS_IN_HOOKS
/* Only hooks.cpp changes them, and the compiler puts no hook before the read of a constant. */
extern const __thread __attribute__((tls_model("local-dynamic"))) uint3 threadIdx, blockIdx;
extern const __thread __attribute__((tls_model("local-dynamic"))) dim3 blockDim, gridDim;
#else
/* File-static indices cannot alias any array, which lets the compiler vectorise over threads.
 * A module of several files shares them instead, as the hooks do theirs. */
#ifdef KB_HOOKS
#define KB_THREAD_STATE __thread
#elif defined(KB_SEVERAL_UNITS)
#define KB_THREAD_STATE __attribute__((weak)) __thread
#else
#define KB_THREAD_STATE static __thread
#endif
KB_THREAD_STATE uint3 threadIdx, blockIdx;
KB_THREAD_STATE dim3 blockDim, gridDim;
KB_THREAD_STATE void *__kb_worker;
KB_THREAD_STATE bool __kb_waited;
KB_THREAD_STATE unsigned __kb_polls;
#undef KB_THREAD_STATE
#endif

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

/* Each thread may change its own parameters. As on a GPU, they are copied bit by bit. */
template <class Body> struct alignas(Body) Bytes {
    char bytes[sizeof(Body)];
};

template <class Body>
using Copy = std::conditional_t<std::is_trivially_copy_constructible_v<Body>, Body, Bytes<Body>>;

inline unsigned thread_rank()
{
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

inline unsigned lane() { return thread_rank() % warpSize; }

#ifdef KB_WATCHED
/* In hooks.cpp, these stand in front of those below. The checker tells barriers by their callers.
 */
namespace watched
{
void enter(const kb_guest_row *row);
#ifdef __clang__
__attribute__((nomerge))
#endif
void barrier(int predicate) noexcept;
const kb_guest_offers &exchange(unsigned mask, unsigned long long value) noexcept;
unsigned converge(unsigned long long site) noexcept;
void poll(unsigned long long seen = 0) noexcept;
void end_body() noexcept;
} // namespace watched
#endif

#ifdef KB_WAITS_IN_HOOKS
using namespace watched;

/* It takes in all that it calls, so that the compiler sees which array each pointer came from. */
template <class Body> __attribute__((noinline, flatten)) void run_thread(Copy<Body> parameters)
{
    reinterpret_cast<Body &>(parameters)();
}

/* Here a row has one thread. */
template <bool, class Body>
__attribute__((no_sanitize("thread", "undefined"))) void run_row(const void *closure,
                                                                 kb_guest_row *row)
{
    enter(row);
    run_thread<Body>(*static_cast<const Copy<Body> *>(closure));
}
#else
inline void enter(const kb_guest_row *row)
{
    const kb_guest_shape *shape = row->shape;
    gridDim = dim3(shape->grid.x, shape->grid.y, shape->grid.z);
    blockDim = dim3(shape->block.x, shape->block.y, shape->block.z);
    blockIdx = {row->block.x, row->block.y, row->block.z};
    threadIdx = {row->first.x, row->first.y, row->first.z};
    __kb_worker = row->worker;
    __kb_waited = false;
}

template <class Body> __forceinline__ void run_thread(Copy<Body> parameters)
{
    reinterpret_cast<Body &>(parameters)();
}

/* gcc vectorises the loop only if it sees that an index rises evenly. With a 64-bit index it does.
 * With an int the loop must count that `global` index, and is then also split at `if (i < n)`. */
template <bool global, class Body> void run_row(const void *closure, kb_guest_row *row)
{
    enter(row);
    const Copy<Body> parameters = *static_cast<const Copy<Body> *>(closure);
    using Index = std::conditional_t<global, int, unsigned>;
    unsigned first = threadIdx.x, end_x = row->end_x, end_block = row->end_block_x;
    for (unsigned block = blockIdx.x;; row->block.x = block) {
        unsigned base = global ? block * blockDim.x : 0;
        /* Once a thread has waited, the core has given every later thread a fiber of its own. */
        for (Index i = base + first, end = base + end_x; i < end && !__kb_waited; i++) {
            blockIdx.x = block;
            threadIdx.x = unsigned(i) - base;
            run_thread<Body>(parameters);
        }
        if (__kb_waited || ++block >= end_block) return;
    }
}

template <class Body>
__attribute__((flatten)) void run_elements(const void *closure, kb_guest_row *row)
{
    run_row<true, Body>(closure, row);
}

/* Other threads of the block run, and set threadIdx, while one of these is in scope. */
struct Waiting {
    unsigned x = threadIdx.x, y = threadIdx.y, z = threadIdx.z;
    ~Waiting()
    {
        threadIdx.x = x, threadIdx.y = y, threadIdx.z = z;
        __kb_waited = true;
    }
};

/* These are described in table.h. */
__forceinline__ void barrier(int predicate)
{
    Waiting waiting;
    kb_guest_table->barrier(__kb_worker, thread_rank(), predicate);
}

inline const kb_guest_offers &exchange(unsigned mask, unsigned long long value)
{
    Waiting waiting;
    const kb_guest_offers *offers;
    kb_guest_table->exchange(thread_rank(), mask, value, &offers);
    return *offers;
}

inline unsigned converge(unsigned long long site)
{
    Waiting waiting;
    const kb_guest_offers *offers;
    unsigned rank = thread_rank();
    kb_guest_table->converge(rank, site, &offers);
    return offers->groups[rank % warpSize];
}

inline void poll(unsigned long long seen = 0)
{
    if (__builtin_expect(++__kb_polls % KB_GUEST_POLL_INTERVAL, 1)) return;
    unsigned x = threadIdx.x, y = threadIdx.y, z = threadIdx.z;
    if (!kb_guest_table->poll(thread_rank(), seen)) return;
    Waiting waited{x, y, z};
}

inline void end_body() {} /* The rewriter ends each kernel with this. */
#endif

template <bool global = false, class Body> void launch(const char *name, const Body &body)
{
    const kb_guest_shape *shape = kb_guest_pending;
    kb_guest_row_function *function = run_row<false, Body>;
#if !defined(KB_WATCHED) && !defined(__clang__)
    if constexpr (global)
        if (shape && 1ULL * shape->grid.x * shape->block.x <= __INT_MAX__)
            function = run_elements<Body>;
#endif
    kb_guest_table->run(name, shape, function, &body, sizeof body);
}

/* For the rewriter: the compiler tests the alignment of a reference as it is bound. */
template <class Cast> __forceinline__ Cast aligned(Cast cast)
{
    if constexpr (std::is_pointer_v<Cast> && std::is_class_v<std::remove_pointer_t<Cast>>)
        [[maybe_unused]]
        auto &target = *cast;
    return cast;
}

/* Stops the kernel or launcher, and the Python call raises with `text`. */
[[noreturn]] inline void stop(kb_guest_ending ending, const char *text)
{
    kb_guest_table->escape(ending, 0, text);
    __builtin_trap();
}

/* For a loop that can only be waiting. Lets others run, and makes the loop read memory again. */
inline void spin()
{
    __asm__ volatile("" ::: "memory");
    poll();
}

/* The rewriter adds this to such a loop's condition. */
constexpr bool goes_on() { return __builtin_is_constant_evaluated() || (spin(), true); }

/* For whatever reads a value that another thread may change. Returns that value. */
template <class Value> Value polled(const volatile void *address, Value value)
{
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value < sizeof bits ? sizeof value : sizeof bits);
    poll(reinterpret_cast<size_t>(address) + bits * KB_GUEST_POLL_FACTOR);
    return value;
}

} // namespace __kb

#pragma GCC visibility pop

#endif
