/* Reductions over a tile or a coalesced group. */
#ifndef _COOPERATIVE_GROUPS_REDUCE_H
#define _COOPERATIVE_GROUPS_REDUCE_H

#include "../cooperative_groups.h"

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

/* Every live member's value, in order of rank. One wait serves where a tree of shuffles needs five.
 */
template <class Value> class __gathered
{
public:
    unsigned count = 0;

    __gathered(const __lane_group &group, const Value &value)
    {
        unsigned long long own[words] = {};
        memcpy(own, &value, sizeof value);
        for (unsigned word = 0; word < words; word++) {
            __kb::Offers offers(group.__lanes(), own[word]);
            count = 0;
            for (unsigned rest = offers.live; rest; rest &= rest - 1)
                storage[count++][word] = offers[__builtin_ctz(rest)];
        }
    }

    Value &operator[](unsigned rank) { return *reinterpret_cast<Value *>(storage[rank]); }

private:
    static constexpr unsigned words = (sizeof(Value) + 7) / 8;
    /* Raw, since Value need not have a default constructor. */
    alignas(Value) alignas(8) unsigned long long storage[warpSize][words];
};

template <class Value, class Operation>
auto reduce(const __lane_group &group, Value value, Operation &&operation)
{
    using Result = std::decay_t<decltype(operation(value, value))>;
    __gathered<Result> values(group, value);
    /* Halving pairs the values as a butterfly of shuffles does, so sums round as on a GPU. */
    for (unsigned count = values.count; count > 1;) {
        unsigned kept = (count + 1) / 2;
        for (unsigned i = kept; i < count; i++)
            values[i - kept] = operation(values[i - kept], values[i]);
        count = kept;
    }
    return Result(values[0]);
}

} // namespace cooperative_groups

#endif
