/* PyTorch's names for the warp operations. */
#pragma once

#include "../../kb_numbers.h"

inline __device__ unsigned ACTIVE_MASK() { return __activemask(); }
inline __device__ void WARP_SYNC(unsigned mask = ~0u) { __syncwarp(mask); }
inline __device__ unsigned WARP_BALLOT(int vote, unsigned mask = ~0u)
{
    return __ballot_sync(mask, vote);
}

#define KB_SHUFFLE(name, shuffle, Lane)                                                          \
    template <class T>                                                                           \
    __device__ T name(T value, Lane lane, int width = C10_WARP_SIZE, unsigned mask = ~0u)        \
    {                                                                                            \
        if constexpr (c10::is_complex<T>::value)                                                 \
            return {name(value.real_, lane, width, mask), name(value.imag_, lane, width, mask)}; \
        else if constexpr (__kb::operand<T> == __kb::Operand::narrow)                            \
            return T(shuffle(mask, value.x, lane, width), T::from_bits());                       \
        else                                                                                     \
            return shuffle(mask, value, lane, width);                                            \
    }
KB_SHUFFLE(WARP_SHFL, __shfl_sync, int)
KB_SHUFFLE(WARP_SHFL_XOR, __shfl_xor_sync, int)
KB_SHUFFLE(WARP_SHFL_UP, __shfl_up_sync, unsigned)
KB_SHUFFLE(WARP_SHFL_DOWN, __shfl_down_sync, unsigned)
#undef KB_SHUFFLE

template <class T> __device__ T doLdg(const T *address) { return __ldg(address); }
