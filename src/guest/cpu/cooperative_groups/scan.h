/* Prefix sums over a tile or a coalesced group. */
#ifndef _COOPERATIVE_GROUPS_SCAN_H
#define _COOPERATIVE_GROUPS_SCAN_H

#include "reduce.h"

namespace cooperative_groups
{

/* A tree of shuffles and not a running total, so that sums round as on a GPU. */
template <class Value, class Operation = plus<Value>>
auto inclusive_scan(const __lane_group &group, Value value, Operation &&operation = Operation())
{
    std::decay_t<decltype(operation(value, value))> total = value;
    for (unsigned delta = 1; delta < group.size(); delta *= 2) {
        auto earlier = group.shfl_up(total, delta);
        if (delta <= group.thread_rank()) total = operation(total, earlier);
    }
    return total;
}

template <class Value, class Operation = plus<Value>>
auto exclusive_scan(const __lane_group &group, Value value, Operation &&operation = Operation())
{
    auto total = group.shfl_up(inclusive_scan(group, value, operation), 1);
    return group.thread_rank() ? total : decltype(total)();
}

template <bool inclusive, unsigned threads, class Value, class Operation>
auto __scan_warps(const __warp_group<threads> &group, Value value, Operation &operation)
{
    auto warp = tiled_partition<warpSize>(group);
    auto total = inclusive_scan(warp, value, operation);
    auto totals = group.__from_warps(total, warpSize - 1);
    if (!inclusive) total = warp.shfl_up(total, 1);
    bool is_empty = !inclusive && !warp.thread_rank();
    if (!warp.meta_group_rank()) return is_empty ? decltype(total)() : total;
    auto before = __kb::fold_down(&totals[0], warp.meta_group_rank(), operation);
    return is_empty ? before : decltype(total)(operation(before, total));
}

template <unsigned threads, class Value, class Operation = plus<Value>>
auto inclusive_scan(const __warp_group<threads> &group, Value value,
                    Operation &&operation = Operation())
{
    return __scan_warps<true>(group, value, operation);
}

template <unsigned threads, class Value, class Operation = plus<Value>>
auto exclusive_scan(const __warp_group<threads> &group, Value value,
                    Operation &&operation = Operation())
{
    return __scan_warps<false>(group, value, operation);
}

/* These start from what the atomic held, and add the group's total to it. */
template <class Group, class Atomic, class Value, class Operation = plus<Value>>
auto inclusive_scan_update(const Group &group, Atomic &&target, Value value,
                           Operation &&operation = Operation())
{
    auto total = inclusive_scan(group, value, operation), old = total;
    unsigned last = group.size() - 1;
    if (group.thread_rank() == last) old = __update(target, total, operation);
    return decltype(total)(operation(group.shfl(old, last), total));
}

template <class Group, class Atomic, class Value, class Operation = plus<Value>>
auto exclusive_scan_update(const Group &group, Atomic &&target, Value value,
                           Operation &&operation = Operation())
{
    auto before = exclusive_scan(group, value, operation), old = before;
    unsigned last = group.size() - 1;
    if (group.thread_rank() == last)
        old = __update(target, last ? decltype(old)(operation(before, value)) : value, operation);
    old = group.shfl(old, last);
    return group.thread_rank() ? decltype(old)(operation(old, before)) : old;
}

} // namespace cooperative_groups

#endif
