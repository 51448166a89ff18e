/* PyTorch's atomics, for every dtype. Only the headers that define them in PyTorch include this
 * one, because a source that includes none of those often defines its own. */
#pragma once

#include "kb_numbers.h"

#ifdef KB_MENTIONS_CUDA_VERSION
#include <cuda.h>
#endif

#ifdef __CUDACC__
namespace __kb
{

/* Replaces *address with change(*address), and returns the old value. */
template <class T, class Change> __device__ T update_atomically(T *address, Change change)
{
#ifdef KB_CPU_H
    KB_ATOMIC_UPDATE(T, change(old));
#else
    if constexpr (sizeof(T) == 8) {
        unsigned long long *word = (unsigned long long *)address, seen = *word, expected;
        do {
            T next = change(same_bits<T>(expected = seen));
            seen = atomicCAS(word, expected, same_bits<unsigned long long>(next));
        } while (seen != expected);
        return same_bits<T>(seen);
    } else { /* A smaller value is changed inside the aligned word that holds it. */
        unsigned offset = (size_t)address & 3, shift = 8 * offset;
        unsigned mask = ~0u >> (32 - 8 * sizeof(T)) << shift;
        unsigned *word = (unsigned *)((char *)address - offset), seen = *word, expected;
        do {
            T next = change(same_bits<T>((expected = seen) >> shift));
            unsigned bits = 0;
            memcpy(&bits, &next, sizeof next);
            seen = atomicCAS(word, expected, (expected & ~mask) | bits << shift);
        } while (seen != expected);
        return same_bits<T>(seen >> shift);
    }
#endif
}

} // namespace __kb

template <class T> __device__ T gpuAtomicAdd(T *address, __kb::NotDeduced<T> value)
{
    return __kb::update_atomically(address, [=](T old) -> T { return old + value; });
}
template <class T> __device__ T gpuAtomicMul(T *address, __kb::NotDeduced<T> value)
{
    return __kb::update_atomically(address, [=](T old) -> T { return old * value; });
}
/* A NaN in either operand is the result. */
template <class T> __device__ T gpuAtomicMax(T *address, __kb::NotDeduced<T> value)
{
    return __kb::update_atomically(address,
                                   [=](T old) { return old != old || old > value ? old : value; });
}
template <class T> __device__ T gpuAtomicMin(T *address, __kb::NotDeduced<T> value)
{
    return __kb::update_atomically(address,
                                   [=](T old) { return old != old || old < value ? old : value; });
}

/* The sums that a GPU has an instruction for. */
#define KB_NATIVE_ADD(T, Native)                                      \
    template <> inline __device__ T gpuAtomicAdd(T *address, T value) \
    {                                                                 \
        return T(atomicAdd((Native *)address, (Native)value));        \
    }
KB_NATIVE_ADD(int, int)
KB_NATIVE_ADD(int64_t, unsigned long long)
KB_NATIVE_ADD(float, float)
#if KB_PTX_ARCH >= 600
KB_NATIVE_ADD(double, double)
#endif
#undef KB_NATIVE_ADD

#define KB_NATIVE_ADD(T, suffix)                                      \
    template <> inline __device__ T gpuAtomicAdd(T *address, T value) \
    {                                                                 \
        unsigned short old;                                           \
        asm volatile("atom.add.noftz." suffix " %0, [%1], %2;"        \
                     : "=h"(old)                                      \
                     : "l"(address), "h"(value.x)                     \
                     : "memory");                                     \
        return {old, T::from_bits()};                                 \
    }
#if KB_PTX_ARCH >= 700
KB_NATIVE_ADD(at::Half, "f16")
#endif
#if KB_PTX_ARCH >= 900
KB_NATIVE_ADD(at::BFloat16, "bf16")
#endif
#undef KB_NATIVE_ADD

/* Each part is added atomically, but not both together. */
template <class T>
__device__ void gpuAtomicAdd(c10::complex<T> *address, __kb::NotDeduced<c10::complex<T>> value)
{
    gpuAtomicAdd(&address->real_, value.real_);
    gpuAtomicAdd(&address->imag_, value.imag_);
}

template <class T> __device__ void gpuAtomicAddNoReturn(T *address, __kb::NotDeduced<T> value)
{
    gpuAtomicAdd(address, value);
}

#define KB_ADD(T) \
    inline __device__ T atomicAdd(T *address, T value) { return gpuAtomicAdd(address, value); }
KB_ADD(at::Half)
KB_ADD(at::BFloat16)
KB_ADD(bool)
KB_ADD(uint8_t)
KB_ADD(int8_t)
KB_ADD(int16_t)
KB_ADD(int64_t)
#undef KB_ADD
#endif
