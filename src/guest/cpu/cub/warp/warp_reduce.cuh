/* cub::WarpReduce. It combines in the order of CUB's shuffles, so sums round as on a GPU. */
#ifndef KB_CUB_WARP_REDUCE_CUH
#define KB_CUB_WARP_REDUCE_CUH

#include "../util_type.cuh"

namespace cub
{

template <class Value, int threads = warpSize, int legacy_arch = 0> class WarpReduce
{
public:
    struct TempStorage {};

    WarpReduce(TempStorage &) {}

    /* Only the first lane is promised a result. Each other has that of the lanes from itself on. */
    template <class Operation> Value Reduce(Value input, Operation operation, int valid = threads)
    {
        if (!Warp::is_member()) return input;
        __kb::Gathered<Value> values(Warp::mask(), input);
        return __kb::fold_up(&values[Warp::rank()], CUB_MIN(valid, threads) - Warp::rank(),
                             operation);
    }

    template <int count, class Operation>
    Value Reduce(const Value (&inputs)[count], Operation operation)
    {
        return Reduce(ThreadReduce(inputs, operation), operation);
    }

#define KB_NAMED(name)                                                                         \
    Value name(Value input, int valid = threads) { return Reduce(input, cub::name(), valid); } \
    template <int count> Value name(const Value(&inputs)[count])                               \
    {                                                                                          \
        return Reduce(inputs, cub::name());                                                    \
    }
    KB_NAMED(Sum)
    KB_NAMED(Max)
    KB_NAMED(Min)
#undef KB_NAMED

    template <class Flag, class Operation>
    Value HeadSegmentedReduce(Value input, Flag is_head, Operation operation)
    {
        return Reduce(input, operation, segment_end(flags(is_head) >> 1));
    }

    template <class Flag, class Operation>
    Value TailSegmentedReduce(Value input, Flag is_tail, Operation operation)
    {
        return Reduce(input, operation, segment_end(flags(is_tail)));
    }

    template <class Flag> Value HeadSegmentedSum(Value input, Flag is_head)
    {
        return HeadSegmentedReduce(input, is_head, cub::Sum());
    }

    template <class Flag> Value TailSegmentedSum(Value input, Flag is_tail)
    {
        return TailSegmentedReduce(input, is_tail, cub::Sum());
    }

private:
    using Warp = detail::LogicalWarp<threads>;

    static unsigned flags(bool own)
    {
        return Warp::is_member() ? __ballot_sync(Warp::mask(), own) >> Warp::first() : 0;
    }

    static int segment_end(unsigned tails)
    {
        tails >>= Warp::rank();
        return tails ? Warp::rank() + __ffs(tails) : threads;
    }
};

} // namespace cub

#endif
