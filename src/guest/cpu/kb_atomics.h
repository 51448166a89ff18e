/* Atomics. Blocks run on several OS threads, so these are the processor's own.
 *
 * CUDA promises only relaxed order. Ours also acquire and release, because locks written without
 * fences often work on a GPU and would otherwise fail on aarch64. */
#ifndef KB_ATOMICS_H
#define KB_ATOMICS_H

#include "kb_cpu.h"

#ifdef KB_CHECKED /* The checker must see only what is promised. */
#define KB_ATOMIC_ORDER __ATOMIC_RELAXED
#define KB_ATOMIC_READ_ORDER __ATOMIC_RELAXED
#else
#define KB_ATOMIC_ORDER __ATOMIC_ACQ_REL
#define KB_ATOMIC_READ_ORDER __ATOMIC_ACQUIRE
#endif

namespace __kb
{

template <class Value> Value compare_and_swap(Value *address, Value expected, Value desired)
{
    __atomic_compare_exchange(address, &expected, &desired, false, KB_ATOMIC_ORDER,
                              KB_ATOMIC_READ_ORDER);
    return polled(address, expected);
}

template <class Value> Value swap(Value *address, Value value)
{
    Value old;
    __atomic_exchange(address, &value, &old, KB_ATOMIC_ORDER);
    return polled(address, old);
}

} // namespace __kb

/* The body of a read-modify-write that the processor lacks. It compares bits, so NaN ends it too.
 * Stays defined for the 16-bit floating-point headers. */
#define KB_ATOMIC_UPDATE(Value, updated)                                             \
    Value old, next;                                                                 \
    __atomic_load(address, &old, __ATOMIC_RELAXED);                                  \
    do {                                                                             \
        next = updated;                                                              \
    } while (!__atomic_compare_exchange(address, &old, &next, true, KB_ATOMIC_ORDER, \
                                        __ATOMIC_RELAXED));                          \
    return __kb::polled(address, old)

#define KB_SCOPES(name, Value, ...)                                                         \
    inline Value name(Value *address, Value value) { __VA_ARGS__; }                         \
    inline Value name##_block(Value *address, Value value) { return name(address, value); } \
    inline Value name##_system(Value *address, Value value) { return name(address, value); }

#define KB_FETCH(name, Value, operation) \
    KB_SCOPES(                           \
        name, Value,                     \
        return __kb::polled(address, __atomic_fetch_##operation(address, value, KB_ATOMIC_ORDER)))

#define KB_UPDATE(name, Value, updated) KB_SCOPES(name, Value, KB_ATOMIC_UPDATE(Value, updated))

#define KB_COMPARE_AND_SWAP(name, Value)                             \
    inline Value name(Value *address, Value expected, Value desired) \
    {                                                                \
        return __kb::compare_and_swap(address, expected, desired);   \
    }

#define KB_ORDER_AND_BITS(Value)                             \
    KB_UPDATE(atomicMin, Value, (value < old ? value : old)) \
    KB_UPDATE(atomicMax, Value, (value > old ? value : old)) \
    KB_FETCH(atomicAnd, Value, and)                          \
    KB_FETCH(atomicOr, Value, or)                            \
    KB_FETCH(atomicXor, Value, xor)

#define KB_INTEGER(Value)                                           \
    KB_ORDER_AND_BITS(Value)                                        \
    KB_FETCH(atomicAdd, Value, add)                                 \
    KB_SCOPES(atomicExch, Value, return __kb::swap(address, value)) \
    KB_COMPARE_AND_SWAP(atomicCAS, Value)                           \
    KB_COMPARE_AND_SWAP(atomicCAS_block, Value)                     \
    KB_COMPARE_AND_SWAP(atomicCAS_system, Value)

KB_INTEGER(int)
KB_INTEGER(unsigned)
KB_INTEGER(unsigned long long)
KB_ORDER_AND_BITS(long long)
KB_FETCH(atomicSub, int, sub)
KB_FETCH(atomicSub, unsigned, sub)
KB_UPDATE(atomicInc, unsigned, (old >= value ? 0 : old + 1))
KB_UPDATE(atomicDec, unsigned, (old == 0 || old > value ? value : old - 1))
KB_UPDATE(atomicAdd, float, old + value)
KB_UPDATE(atomicAdd, double, old + value)
KB_SCOPES(atomicExch, float, return __kb::swap(address, value))
KB_COMPARE_AND_SWAP(atomicCAS, unsigned short)

#undef KB_SCOPES
#undef KB_FETCH
#undef KB_UPDATE
#undef KB_COMPARE_AND_SWAP
#undef KB_ORDER_AND_BITS
#undef KB_INTEGER

#endif
