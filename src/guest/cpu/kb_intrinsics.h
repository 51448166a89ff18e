/* Intrinsics on bits and integers, loads and stores with cache hints, the clock and traps. */
#ifndef KB_INTRINSICS_H
#define KB_INTRINSICS_H

#include <time.h>

#include "kb_simd.h"
#include "kb_sync.h"
#include "kb_unsupported.h"

namespace __kb
{

template <class To, class From> constexpr To bit_cast(const From &from)
{
    return __builtin_bit_cast(To, from);
}

/* Keeps a parameter out of template argument deduction, so that its argument may convert. */
template <class Value> struct Identity {
    using Type = Value;
};

inline long long nanoseconds()
{
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

inline unsigned long long join(unsigned high, unsigned low)
{
    return (unsigned long long)high << 32 | low;
}

} // namespace __kb

inline int __float_as_int(float x) { return __kb::bit_cast<int>(x); }
inline unsigned __float_as_uint(float x) { return __kb::bit_cast<unsigned>(x); }
inline float __int_as_float(int x) { return __kb::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return __kb::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return __kb::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return __kb::bit_cast<double>(x); }
inline int __double2hiint(double x) { return int(__double_as_longlong(x) >> 32); }
inline int __double2loint(double x) { return int(__double_as_longlong(x)); }
inline double __hiloint2double(int high, int low)
{
    return __longlong_as_double(__kb::join(high, low));
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned __brev(unsigned x)
{
    x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
    x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
    x = (x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f);
    return __builtin_bswap32(x);
}

inline unsigned long long __brevll(unsigned long long x)
{
    return __kb::join(__brev(unsigned(x)), __brev(unsigned(x >> 32)));
}

/* The place of the offset-th set bit from `base`, upward or downward; all ones if there is none. */
inline unsigned __fns(unsigned mask, unsigned base, int offset)
{
    if (!offset) return mask >> base & 1 ? base : ~0u;
    for (int step = offset > 0 ? 1 : -1; base < 32; base += step)
        if (mask >> base & 1 && !(offset -= step)) return base;
    return ~0u;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector)
{
    unsigned result = 0;
    for (int i = 0; i < 4; i++) {
        unsigned source = selector >> 4 * i & 7;
        result |= unsigned(__kb::join(high, low) >> 8 * source & 0xff) << 8 * i;
    }
    return result;
}

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift)
{
    return unsigned(__kb::join(high, low) << (shift < 32 ? shift : 32) >> 32);
}

inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift)
{
    return unsigned(__kb::join(high, low) >> (shift < 32 ? shift : 32));
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift)
{
    return __funnelshift_lc(low, high, shift % 32);
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift)
{
    return __funnelshift_rc(low, high, shift % 32);
}

/* Results wrap on a GPU, so anything that can overflow is computed unsigned or wider. */
inline unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
inline int __mul24(int x, int y)
{
    return unsigned(int(unsigned(x) << 8) >> 8) * unsigned(int(unsigned(y) << 8) >> 8);
}
inline int __mulhi(int x, int y) { return int((long long)x * y >> 32); }
inline unsigned __umulhi(unsigned x, unsigned y)
{
    return unsigned((unsigned long long)x * y >> 32);
}
inline long long __mul64hi(long long x, long long y)
{
    return (long long)(__int128_t(x) * y >> 64);
}
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y)
{
    return (unsigned long long)(__uint128_t(x) * y >> 64);
}
inline int __hadd(int x, int y) { return int(((long long)x + y) >> 1); }
inline int __rhadd(int x, int y) { return int(((long long)x + y + 1) >> 1); }
inline unsigned __uhadd(unsigned x, unsigned y) { return unsigned(((long long)x + y) >> 1); }
inline unsigned __urhadd(unsigned x, unsigned y) { return unsigned(((long long)x + y + 1) >> 1); }
inline unsigned __usad(unsigned x, unsigned y, unsigned sum)
{
    return sum + (x > y ? x - y : y - x);
}
inline unsigned __sad(int x, int y, unsigned sum)
{
    return sum + (x > y ? unsigned(x) - y : unsigned(y) - x);
}

#define KB_DOT_PRODUCTS(Sum, Bytes, Shorts)                                         \
    inline Sum __dp4a(Bytes a, Bytes b, Sum sum)                                    \
    {                                                                               \
        return unsigned(sum) + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;       \
    }                                                                               \
    inline Sum __dp2a_lo(Shorts a, Bytes b, Sum sum)                                \
    {                                                                               \
        return unsigned(sum) + a.x * b.x + a.y * b.y;                               \
    }                                                                               \
    inline Sum __dp2a_hi(Shorts a, Bytes b, Sum sum)                                \
    {                                                                               \
        return unsigned(sum) + a.x * b.z + a.y * b.w;                               \
    }                                                                               \
    inline Sum __dp4a(Sum a, Sum b, Sum sum)                                        \
    {                                                                               \
        return __dp4a(__kb::bit_cast<Bytes>(a), __kb::bit_cast<Bytes>(b), sum);     \
    }                                                                               \
    inline Sum __dp2a_lo(Sum a, Sum b, Sum sum)                                     \
    {                                                                               \
        return __dp2a_lo(__kb::bit_cast<Shorts>(a), __kb::bit_cast<Bytes>(b), sum); \
    }                                                                               \
    inline Sum __dp2a_hi(Sum a, Sum b, Sum sum)                                     \
    {                                                                               \
        return __dp2a_hi(__kb::bit_cast<Shorts>(a), __kb::bit_cast<Bytes>(b), sum); \
    }
KB_DOT_PRODUCTS(int, char4, short2)
KB_DOT_PRODUCTS(unsigned, uchar4, ushort2)
#undef KB_DOT_PRODUCTS

template <class Value> Value __ldg(const Value *address) { return *address; }
template <class Value> Value __ldca(const Value *address) { return *address; }
template <class Value> Value __ldcs(const Value *address) { return *address; }
template <class Value> Value __ldlu(const Value *address) { return *address; }

/* These two are used to poll what another block writes, so they must not leave a loop. */
template <class Value> Value __ldcg(const Value *address)
{
    __asm__ volatile("" ::: "memory");
    return __kb::polled(address, *address);
}
template <class Value> Value __ldcv(const Value *address) { return __ldcg(address); }

#define KB_STORE(name)                                                                           \
    template <class Value> void name(Value *address, typename __kb::Identity<Value>::Type value) \
    {                                                                                            \
        *address = value;                                                                        \
    }
KB_STORE(__stwb)
KB_STORE(__stcg)
KB_STORE(__stcs)
KB_STORE(__stwt)
#undef KB_STORE

/* The device reports a 1 GHz clock to match. A loop that reads a clock is likely waiting. */
inline long long clock64() { return __kb::spin(), __kb::nanoseconds(); }

/* CUDA allows any delay from zero to twice the request. The fence lets other threads run. */
inline void __nanosleep(unsigned) { __threadfence_block(); }

/* A kernel that never asks about its cluster runs the same without one. */
#define __cluster_dims__(...)

/* Addresses within one kind of memory serve inline PTX, which is refused too. */
KB_REFUSED(size_t, __cvta_generic_to_shared, "__cvta_generic_to_shared")
KB_REFUSED(size_t, __cvta_generic_to_global, "__cvta_generic_to_global")
KB_REFUSED(void *, __cvta_shared_to_generic, "__cvta_shared_to_generic")
KB_REFUSED(void *, __cvta_global_to_generic, "__cvta_global_to_generic")
KB_REFUSED(unsigned, __isGlobal, "__isGlobal")
KB_REFUSED(unsigned, __isShared, "__isShared")
KB_REFUSED(unsigned, __isConstant, "__isConstant")
KB_REFUSED(unsigned, __isLocal, "__isLocal")
KB_REFUSED(void, __barrier_sync, "a named barrier")
KB_REFUSED(void, __barrier_sync_count, "a named barrier")

[[noreturn]] inline void __trap() { __kb::stop(KB_GUEST_ABORT, "__trap() was called"); }
[[noreturn]] inline void __brkpt() { __kb::stop(KB_GUEST_ABORT, "__brkpt() was called"); }

#endif
