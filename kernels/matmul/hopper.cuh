/* Wrappers for the Hopper instructions in tensor.cuh. `unsigned` addresses are in shared memory. */
#pragma once

#include <cstdint>

namespace detail
{

__device__ inline unsigned shared_address(const void *pointer)
{
    return unsigned(__cvta_generic_to_shared(pointer));
}

__device__ inline void barrier_init(unsigned barrier, int arrivals)
{
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

/* Arrives at the barrier, and makes its current phase also wait for `bytes` of bulk copies. */
__device__ inline void barrier_expect(unsigned barrier, int bytes)
{
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

__device__ inline void barrier_arrive(unsigned barrier)
{
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ inline void barrier_wait(unsigned barrier, unsigned parity)
{
    asm volatile("{ .reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "  @!done bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

/* Starts a copy by the tensor memory accelerator (TMA), which reports its bytes to `barrier`. */
__device__ inline void bulk_copy(unsigned to, const void *from, int bytes, unsigned barrier)
{
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(to),
        "l"(from), "r"(bytes), "r"(barrier)
        : "memory");
}

__device__ inline void add_to_memory(float4 *to, float4 four)
{
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0 /* No vector reductions in 12.0. */
    atomicAdd(&to->x, four.x), atomicAdd(&to->y, four.y);
    atomicAdd(&to->z, four.z), atomicAdd(&to->w, four.w);
#else
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(four.x),
                 "f"(four.y), "f"(four.z), "f"(four.w)
                 : "memory");
#endif
}

/* Returns wgmma's descriptor for unswizzled float16s, laid out [k / 8][row or column][k % 8]. */
__device__ inline uint64_t matrix_at(unsigned address, unsigned group_bytes)
{
    constexpr uint64_t EIGHT_LINES = 128;
    return (address & 0x3ffff) >> 4 | (group_bytes >> 4) << 16 | (EIGHT_LINES >> 4) << 32;
}

#define KB_FOUR(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define KB_SIXTEEN(d, i) KB_FOUR(d, i), KB_FOUR(d, i + 4), KB_FOUR(d, i + 8), KB_FOUR(d, i + 12)
#define KB_ALL(d) KB_SIXTEEN(d, 0), KB_SIXTEEN(d, 16), KB_SIXTEEN(d, 32), KB_SIXTEEN(d, 48)

/* Starts d[64, 128] = a[64, 16] * b[16, 128] + (adds ? d : 0), across a warpgroup. */
__device__ inline void mma_start(float (&d)[64], uint64_t a, uint64_t b, bool adds)
{
    asm volatile("{ .reg .pred adds;\n"
                 "  setp.ne.b32 adds, %66, 0;\n"
                 "  wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
                 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
                 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
                 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
                 "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
                 "}, %64, %65, adds, 1, 1, 0, 0; }"
                 : KB_ALL(d)
                 : "l"(a), "l"(b), "r"(int(adds)));
}

__device__ inline void mma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void mma_close()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Waits until at most PENDING batches, each ended by mma_close, are running. Then read `d`. */
template <int PENDING> __device__ void mma_await(float (&d)[64])
{
    asm volatile("wgmma.wait_group.sync.aligned %64;" : KB_ALL(d) : "n"(PENDING) : "memory");
}

#undef KB_FOUR
#undef KB_SIXTEEN
#undef KB_ALL

} // namespace detail
