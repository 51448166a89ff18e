/* Reductions over a tile or a coalesced group. */
#ifndef _COOPERATIVE_GROUPS_REDUCE_H
#define _COOPERATIVE_GROUPS_REDUCE_H

#include "../cooperative_groups.h"
#include "../cuda/atomic"

namespace cooperative_groups
{

/* `less` and `greater` return the chosen value, unlike their namesakes in std. */
#define KB_OPERATION(name, expression)                                  \
    template <class Value> struct name {                                \
        Value operator()(Value a, Value b) const { return expression; } \
    };
KB_OPERATION(plus, (a + b))
KB_OPERATION(less, (b < a ? b : a))
KB_OPERATION(greater, (a < b ? b : a))
KB_OPERATION(bit_and, (a & b))
KB_OPERATION(bit_or, (a | b))
KB_OPERATION(bit_xor, (a ^ b))
#undef KB_OPERATION

/* Halving pairs the values as a butterfly of shuffles does, so sums round as on a GPU. */
template <class Value, class Operation>
Value __halve(Value *values, unsigned count, Operation &operation)
{
    while (count > 1) {
        unsigned kept = (count + 1) / 2;
        for (unsigned i = kept; i < count; i++)
            values[i - kept] = operation(values[i - kept], values[i]);
        count = kept;
    }
    return values[0];
}

template <class Value, class Operation>
auto reduce(const __lane_group &group, Value value, Operation &&operation)
{
    unsigned lanes = group.__lanes(), count = 0;
    __kb::Gathered<std::decay_t<decltype(operation(value, value))>> values(lanes, value);
    if (values.live == lanes) return __halve(&values[0], __popc(lanes), operation);
    /* Members that have ended are left out. */
    for (unsigned i = 0; lanes; lanes &= lanes - 1, i++)
        if (values.live & lanes & -lanes) values[count++] = values[i];
    return __halve(&values[0], count, operation);
}

template <unsigned threads, class Value, class Operation>
auto reduce(const __warp_group<threads> &group, Value value, Operation &&operation)
{
    auto totals = group.__from_warps(reduce(tiled_partition<warpSize>(group), value, operation), 0);
    return __halve(&totals[0], group.warps, operation);
}

/* Combines a value into a cuda::atomic or a cuda::atomic_ref, and returns what that held. */
template <class Atomic, class Value, class Operation>
auto __update(Atomic &target, Value value, Operation &operation)
{
    auto old = target.load(cuda::memory_order_relaxed);
    while (!target.compare_exchange_weak(old, operation(old, value), cuda::memory_order_relaxed)) {
    }
    return old;
}

template <class Group, class Atomic, class Value, class Operation>
void reduce_update_async(const Group &group, Atomic &&target, Value value, Operation &&operation)
{
    auto total = reduce(group, value, operation);
    if (!group.thread_rank()) __update(target, total, operation);
}

template <class Group, class Target, class Value, class Operation>
void reduce_store_async(const Group &group, Target &&target, Value value, Operation &&operation)
{
    auto total = reduce(group, value, operation);
    if (group.thread_rank()) return;
    if constexpr (std::is_pointer_v<std::decay_t<Target>>)
        *target = total;
    else
        target.store(total, cuda::memory_order_relaxed);
}

} // namespace cooperative_groups

#endif
