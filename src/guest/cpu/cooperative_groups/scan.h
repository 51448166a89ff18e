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

} // namespace cooperative_groups

#endif
