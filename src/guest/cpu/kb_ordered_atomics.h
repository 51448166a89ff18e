/* nvcc's built-in __nv_atomic_* functions. As in <cuda/atomic>, an order is a fence of the given
 * scope beside the access, and a thread may spin on any that reads. */
#ifndef KB_ORDERED_ATOMICS_H
#define KB_ORDERED_ATOMICS_H

#include "kb_atomics.h"
#include "kb_intrinsics.h"

enum {
    __NV_ATOMIC_RELAXED,
    __NV_ATOMIC_CONSUME,
    __NV_ATOMIC_ACQUIRE,
    __NV_ATOMIC_RELEASE,
    __NV_ATOMIC_ACQ_REL,
    __NV_ATOMIC_SEQ_CST
};

enum {
    __NV_THREAD_SCOPE_THREAD,
    __NV_THREAD_SCOPE_BLOCK,
    __NV_THREAD_SCOPE_CLUSTER,
    __NV_THREAD_SCOPE_DEVICE,
    __NV_THREAD_SCOPE_SYSTEM
};

#define KB_ORDER int order, int scope = __NV_THREAD_SCOPE_SYSTEM
#define KB_OPERAND typename __kb::Identity<Value>::Type

inline void __nv_atomic_thread_fence(KB_ORDER)
{
    if (order == __NV_ATOMIC_RELAXED) return;
    scope <= __NV_THREAD_SCOPE_BLOCK ? __threadfence_block() : __threadfence();
}

namespace __kb
{

class Ordered /* Fences the access that is made while it is in scope. */
{
public:
    Ordered(int order, int scope) : order(order), scope(scope)
    {
        if (order >= __NV_ATOMIC_RELEASE) __nv_atomic_thread_fence(order, scope);
    }
    ~Ordered()
    {
        if (order != __NV_ATOMIC_RELEASE) __nv_atomic_thread_fence(order, scope);
    }

private:
    int order, scope;
};

/* The type to add in: integers wrap. */
template <class Value>
using Wrapping = std::conditional_t<std::is_integral_v<Value>, unsigned long long, Value>;

} // namespace __kb

template <class Value> Value __nv_atomic_load_n(Value *address, KB_ORDER)
{
    __kb::Ordered ordered(order, scope);
    Value value;
    __atomic_load(address, &value, __ATOMIC_RELAXED);
    return __kb::polled(address, value);
}

template <class Value> void __nv_atomic_store_n(Value *address, KB_OPERAND value, KB_ORDER)
{
    __kb::Ordered ordered(order, scope);
    __atomic_store(address, &value, __ATOMIC_RELAXED);
}

template <class Value> Value __nv_atomic_exchange_n(Value *address, KB_OPERAND value, KB_ORDER)
{
    __kb::Ordered ordered(order, scope);
    return __kb::swap(address, value);
}

/* A failure's order is no stronger than a success's. */
template <class Value>
bool __nv_atomic_compare_exchange_n(Value *address, Value *expected, KB_OPERAND desired, bool,
                                    int order, int, int scope = __NV_THREAD_SCOPE_SYSTEM)
{
    __kb::Ordered ordered(order, scope);
    Value hoped = *expected, old = __kb::compare_and_swap(address, hoped, desired);
    if (!__builtin_memcmp(&old, &hoped, sizeof old)) return true;
    *expected = old;
    return false;
}

template <class Value> void __nv_atomic_load(Value *address, Value *out, KB_ORDER)
{
    *out = __nv_atomic_load_n(address, order, scope);
}

template <class Value> void __nv_atomic_store(Value *address, Value *value, KB_ORDER)
{
    __nv_atomic_store_n(address, *value, order, scope);
}

template <class Value> void __nv_atomic_exchange(Value *address, Value *value, Value *out, KB_ORDER)
{
    *out = __nv_atomic_exchange_n(address, *value, order, scope);
}

template <class Value, class... Orders>
bool __nv_atomic_compare_exchange(Value *address, Value *expected, Value *desired, Orders... rest)
{
    return __nv_atomic_compare_exchange_n(address, expected, *desired, rest...);
}

#define KB_UPDATE(name, updated)                                                               \
    template <class Value>                                                                     \
    Value __nv_atomic_fetch_##name(Value *address, KB_OPERAND value, KB_ORDER)                 \
    {                                                                                          \
        __kb::Ordered ordered(order, scope);                                                   \
        KB_ATOMIC_UPDATE(Value, Value(updated));                                               \
    }                                                                                          \
    template <class Value> void __nv_atomic_##name(Value *address, KB_OPERAND value, KB_ORDER) \
    {                                                                                          \
        __nv_atomic_fetch_##name(address, value, order, scope);                                \
    }
KB_UPDATE(add, __kb::Wrapping<Value>(old) + value)
KB_UPDATE(sub, __kb::Wrapping<Value>(old) - value)
KB_UPDATE(and, (old & value))
KB_UPDATE(or, old | value)
KB_UPDATE(xor, old ^ value)
KB_UPDATE(min, (value < old ? value : old))
KB_UPDATE(max, (value > old ? value : old))

#undef KB_UPDATE
#undef KB_OPERAND
#undef KB_ORDER

#endif
