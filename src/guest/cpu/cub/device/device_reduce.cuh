/* cub::DeviceReduce, on the calling thread. */
#ifndef KB_CUB_DEVICE_REDUCE_CUH
#define KB_CUB_DEVICE_REDUCE_CUH

#include "../util_device.cuh"

namespace cub
{

struct DeviceReduce {
    template <class Input, class Output, class Count, class Operation, class Transform,
              class Initial>
    static cudaError_t TransformReduce(void *room, size_t &room_size, Input input, Output output,
                                       Count count, Operation operation, Transform transform,
                                       Initial initial, cudaStream_t = nullptr)
    {
        return detail::with_room(room, room_size, [&] {
            using Total = std::decay_t<decltype(operation(initial, transform(*input)))>;
            auto item = [&](size_t i) { return transform(input[i]); };
            if (count > 0)
                *output = operation(initial, detail::fold<Total>(item, 0, count, operation));
            else
                *output = initial;
        });
    }

    template <class Input, class Output, class Count, class Operation, class Initial>
    static cudaError_t Reduce(void *room, size_t &room_size, Input input, Output output,
                              Count count, Operation operation, Initial initial,
                              cudaStream_t = nullptr)
    {
        auto same = [](const detail::ValueOf<Input> &item) { return item; };
        return TransformReduce(room, room_size, input, output, count, operation, same, initial);
    }

#define KB_NAMED(name, initial)                                                        \
    template <class Input, class Output, class Count>                                  \
    static cudaError_t name(void *room, size_t &room_size, Input input, Output output, \
                            Count count, cudaStream_t = nullptr)                       \
    {                                                                                  \
        return Reduce(room, room_size, input, output, count, cub::name(), initial);    \
    }
#define KB_LIMIT(name) (::cuda::std::numeric_limits<detail::ValueOf<Input>>::name)()
    KB_NAMED(Sum, (detail::ValueOf<Output, detail::ValueOf<Input>>{}))
    KB_NAMED(Min, KB_LIMIT(max))
    KB_NAMED(Max, KB_LIMIT(lowest))
#undef KB_NAMED

/* With no items, CUB gives the index 1 and the limit. */
#define KB_NAMED(name, limit)                                                                     \
    template <class Input, class Output>                                                          \
    static cudaError_t name(void *room, size_t &room_size, Input input, Output output, int count, \
                            cudaStream_t = nullptr)                                               \
    {                                                                                             \
        return detail::with_room(room, room_size,                                                 \
                                 [&] { *output = find(input, count, cub::name(), limit, 0); });   \
    }                                                                                             \
    template <class Input, class Best, class Index,                                               \
              class = std::enable_if_t<!std::is_integral_v<Index>>>                               \
    static cudaError_t name(void *room, size_t &room_size, Input input, Best best, Index index,   \
                            int64_t count, cudaStream_t = nullptr)                                \
    {                                                                                             \
        return detail::with_room(room, room_size, [&] {                                           \
            auto found = find(input, count, cub::name(), limit, count);                           \
            *best = found.value, *index = found.key;                                              \
        });                                                                                       \
    }
    KB_NAMED(ArgMin, KB_LIMIT(max))
    KB_NAMED(ArgMax, KB_LIMIT(lowest))
#undef KB_NAMED
#undef KB_LIMIT

    KB_REFUSED(static cudaError_t, ReduceByKey, "cub::DeviceReduce::ReduceByKey")

private:
    template <class Input, class Operation, class Value, class Index>
    static KeyValuePair<Index, Value> find(Input input, int64_t count, Operation operation,
                                           Value limit, Index)
    {
        using Pair = KeyValuePair<Index, Value>;
        auto item = [&](size_t i) { return Pair(Index(i), input[i]); };
        return count > 0 ? detail::fold<Pair>(item, 0, count, operation) : Pair(1, limit);
    }
};

} // namespace cub

#endif
