/* Barriers, fences and warp operations. Each warp operation is one exchange: every lane offers a
 * value, and then computes its own result from all of them. */
#ifndef KB_SYNC_H
#define KB_SYNC_H

#include "kb_cpu.h"

__forceinline__ void __syncthreads() { __kb::barrier(0); }

__forceinline__ int __syncthreads_count(int predicate)
{
    __kb::barrier(predicate);
    return kb_guest_table->votes();
}

__forceinline__ int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
__forceinline__ int __syncthreads_and(int predicate)
{
    return __syncthreads_count(!predicate) == 0;
}

/* A block's threads share one OS thread, so within it only the compiler can reorder. A fence makes
 * a loop read memory again, so a thread can spin on one. */
inline void __threadfence_block()
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    __kb::poll();
}

inline void __threadfence()
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    __kb::poll();
}

inline void __threadfence_system() { __threadfence(); }

namespace __kb
{

/* What the lanes of a mask offered. Valid until this thread next waits. */
class Offers
{
public:
    unsigned live;

    template <class Value> Offers(unsigned mask, Value value)
    {
        static_assert(sizeof value <= sizeof *words, "an exchange carries one word");
        unsigned long long word = 0;
        __builtin_memcpy(&word, &value, sizeof value);
        const kb_guest_offers &offers = exchange(mask, word);
        live = offers.groups[lane()];
        words = offers.values;
    }

    /* CUDA leaves an absent lane's value undefined. Zero is repeatable, and harmless in a sum. */
    unsigned long long operator[](unsigned source) const
    {
        return live >> source & 1 ? words[source] : 0;
    }

    unsigned equal_to(unsigned long long word) const
    {
        unsigned lanes = 0;
        for (unsigned rest = live; rest; rest &= rest - 1)
            if (words[__builtin_ctz(rest)] == word) lanes |= rest & -rest;
        return lanes;
    }

private:
    const unsigned long long *words;
};

template <class Value> Value shuffle(unsigned mask, Value value, unsigned source)
{
    unsigned long long word = Offers(mask, value)[source];
    __builtin_memcpy(static_cast<void *>(&value), &word, sizeof value);
    return value;
}

/* The lane that each kind of shuffle reads. Like the hardware, they use only the low five bits of
 * their operand, and a lane whose source is out of range reads itself. */
inline unsigned first_lane(int width) { return lane() & -width; }
inline unsigned last_lane(int width) { return (lane() | (width - 1)) % warpSize; }

inline unsigned source_at(int index, int width)
{
    return (first_lane(width) | (index & (width - 1))) % warpSize;
}

inline unsigned source_up(unsigned delta, int width)
{
    delta %= warpSize;
    return lane() >= first_lane(width) + delta ? lane() - delta : lane();
}

inline unsigned source_down(unsigned delta, int width)
{
    unsigned source = lane() + delta % warpSize;
    return source <= last_lane(width) ? source : lane();
}

inline unsigned source_xor(int bits, int width)
{
    unsigned source = (lane() ^ bits) % warpSize;
    return source <= last_lane(width) ? source : lane();
}

template <class Value> unsigned match_any(unsigned mask, Value value)
{
    Offers offers(mask, value);
    return offers.equal_to(offers[lane()]);
}

template <class Value> unsigned match_all(unsigned mask, Value value, int *out_same)
{
    Offers offers(mask, value);
    *out_same = offers.equal_to(offers[lane()]) == offers.live;
    return *out_same ? offers.live : 0;
}

/* Each lambda has a type of its own, so passing `[] {}` tells one call site from every other. */
template <class Site> unsigned active_lanes(Site)
{
    static char site;
    return converge(reinterpret_cast<unsigned long long>(&site));
}

} // namespace __kb

template <class Site> unsigned __activemask(Site site) { return __kb::active_lanes(site); }
#define __activemask() __activemask([] {})

inline void __syncwarp(unsigned mask = 0xffffffff) { __kb::Offers(mask, 0); }

inline unsigned __ballot_sync(unsigned mask, int predicate)
{
    return __kb::Offers(mask, predicate != 0).equal_to(1);
}

inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }

inline int __uni_sync(unsigned mask, int predicate)
{
    int same;
    __kb::match_all(mask, predicate != 0, &same);
    return same;
}

/* Stays defined for the 16-bit floating-point headers. */
#define KB_SHUFFLES(Value)                                                                        \
    inline Value __shfl_sync(unsigned mask, Value value, int index, int width = warpSize)         \
    {                                                                                             \
        return __kb::shuffle(mask, value, __kb::source_at(index, width));                         \
    }                                                                                             \
    inline Value __shfl_up_sync(unsigned mask, Value value, unsigned delta, int width = warpSize) \
    {                                                                                             \
        return __kb::shuffle(mask, value, __kb::source_up(delta, width));                         \
    }                                                                                             \
    inline Value __shfl_down_sync(unsigned mask, Value value, unsigned delta,                     \
                                  int width = warpSize)                                           \
    {                                                                                             \
        return __kb::shuffle(mask, value, __kb::source_down(delta, width));                       \
    }                                                                                             \
    inline Value __shfl_xor_sync(unsigned mask, Value value, int bits, int width = warpSize)      \
    {                                                                                             \
        return __kb::shuffle(mask, value, __kb::source_xor(bits, width));                         \
    }

#define KB_WARP_VALUE(Value)                                                    \
    KB_SHUFFLES(Value)                                                          \
    inline unsigned __match_any_sync(unsigned mask, Value value)                \
    {                                                                           \
        return __kb::match_any(mask, value);                                    \
    }                                                                           \
    inline unsigned __match_all_sync(unsigned mask, Value value, int *out_same) \
    {                                                                           \
        return __kb::match_all(mask, value, out_same);                          \
    }
KB_WARP_VALUE(int)
KB_WARP_VALUE(unsigned)
KB_WARP_VALUE(long)
KB_WARP_VALUE(unsigned long)
KB_WARP_VALUE(long long)
KB_WARP_VALUE(unsigned long long)
KB_WARP_VALUE(float)
KB_WARP_VALUE(double)
#undef KB_WARP_VALUE

#define KB_REDUCTION(name, Value, combined)                                                 \
    inline Value name(unsigned mask, Value a)                                               \
    {                                                                                       \
        __kb::Offers offers(mask, a);                                                       \
        for (unsigned rest = offers.live & ~(1u << __kb::lane()); rest; rest &= rest - 1) { \
            Value b = Value(offers[__builtin_ctz(rest)]);                                   \
            a = combined;                                                                   \
        }                                                                                   \
        return a;                                                                           \
    }
KB_REDUCTION(__reduce_add_sync, int, unsigned(a) + b)
KB_REDUCTION(__reduce_min_sync, int, (a < b ? a : b))
KB_REDUCTION(__reduce_max_sync, int, (a > b ? a : b))
KB_REDUCTION(__reduce_add_sync, unsigned, (a + b))
KB_REDUCTION(__reduce_min_sync, unsigned, (a < b ? a : b))
KB_REDUCTION(__reduce_max_sync, unsigned, (a > b ? a : b))
KB_REDUCTION(__reduce_and_sync, unsigned, (a & b))
KB_REDUCTION(__reduce_or_sync, unsigned, (a | b))
KB_REDUCTION(__reduce_xor_sync, unsigned, (a ^ b))
#undef KB_REDUCTION

#endif
