/* Replaces the host's radix sort, which differs from a GPU's: it parts -0 from +0, and in
 * Thrust 3.0 it puts negative ints last. */
#ifndef KB_THRUST_STABLE_PRIMITIVE_SORT_H
#define KB_THRUST_STABLE_PRIMITIVE_SORT_H

#include <thrust/system/detail/sequential/stable_merge_sort.h>

THRUST_NAMESPACE_BEGIN
namespace system::detail::sequential
{

/* As in a GPU's radix sort, a NaN lies beyond the infinity of its sign. */
template <class Iterator> struct RadixOrder {
    using Key = typename ::std::iterator_traits<Iterator>::value_type;

    static int side(Key x)
    {
        if constexpr (::std::is_floating_point_v<Key>)
            if (x != x) return __builtin_signbit(x) ? -1 : 1;
        return 0;
    }

    bool operator()(Key a, Key b) const { return a < b || side(a) < side(b); }
};

template <class Policy, class Keys>
void stable_primitive_sort(execution_policy<Policy> &policy, Keys first, Keys last)
{
    sequential::stable_merge_sort(policy, first, last, RadixOrder<Keys>());
}

template <class Policy, class Keys, class Values>
void stable_primitive_sort_by_key(execution_policy<Policy> &policy, Keys first, Keys last,
                                  Values values)
{
    sequential::stable_merge_sort_by_key(policy, first, last, values, RadixOrder<Keys>());
}

} // namespace system::detail::sequential
THRUST_NAMESPACE_END

#endif
