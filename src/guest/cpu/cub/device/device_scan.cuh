/* cub::DeviceScan, on the calling thread. The input may be the output. */
#ifndef KB_CUB_DEVICE_SCAN_CUH
#define KB_CUB_DEVICE_SCAN_CUH

#include "../util_device.cuh"

namespace cub
{

struct DeviceScan {
    template <class Count> using IfCount = std::enable_if_t<std::is_integral_v<Count>>;
    template <class Operation> using IfOperation = std::enable_if_t<!std::is_integral_v<Operation>>;

    template <class Input, class Output, class Operation, class Count, class = IfCount<Count>,
              class = IfOperation<Operation>>
    static cudaError_t InclusiveScan(void *room, size_t &room_size, Input input, Output output,
                                     Operation operation, Count count, cudaStream_t = nullptr)
    {
        using Value = detail::ValueOf<Input>;
        using Total =
            std::decay_t<decltype(operation(std::declval<Value>(), std::declval<Value>()))>;
        return detail::with_room(room, room_size, [&] {
            if (count <= 0) return;
            Total first = Value(*input);
            *output = first;
            scan<true>(input + 1, output + 1, operation, first, count - 1);
        });
    }

    template <class Input, class Output, class Operation, class Initial, class Count,
              class = IfCount<Count>>
    static cudaError_t ExclusiveScan(void *room, size_t &room_size, Input input, Output output,
                                     Operation operation, Initial initial, Count count,
                                     cudaStream_t = nullptr)
    {
        using Total =
            std::decay_t<decltype(operation(initial, std::declval<detail::ValueOf<Input>>()))>;
        return detail::with_room(
            room, room_size, [&] { scan<false>(input, output, operation, Total(initial), count); });
    }

    template <class Input, class Output, class Count, class = IfCount<Count>,
              class = IfOperation<Output>>
    static cudaError_t InclusiveSum(void *room, size_t &room_size, Input input, Output output,
                                    Count count, cudaStream_t = nullptr)
    {
        return InclusiveScan(room, room_size, input, output, Sum(), count);
    }

    template <class Input, class Output, class Count, class = IfCount<Count>,
              class = IfOperation<Output>>
    static cudaError_t ExclusiveSum(void *room, size_t &room_size, Input input, Output output,
                                    Count count, cudaStream_t = nullptr)
    {
        return ExclusiveScan(room, room_size, input, output, Sum(), detail::ValueOf<Input>{},
                             count);
    }

#define KB_IN_PLACE(name)                                                          \
    template <class Data, class Count, class = IfCount<Count>>                     \
    static cudaError_t name(void *room, size_t &room_size, Data data, Count count, \
                            cudaStream_t = nullptr)                                \
    {                                                                              \
        return name(room, room_size, data, data, count);                           \
    }
    KB_IN_PLACE(InclusiveSum)
    KB_IN_PLACE(ExclusiveSum)
#undef KB_IN_PLACE

    KB_REFUSED(static cudaError_t, ExclusiveSumByKey, "cub::DeviceScan::ExclusiveSumByKey")
    KB_REFUSED(static cudaError_t, ExclusiveScanByKey, "cub::DeviceScan::ExclusiveScanByKey")
    KB_REFUSED(static cudaError_t, InclusiveSumByKey, "cub::DeviceScan::InclusiveSumByKey")
    KB_REFUSED(static cudaError_t, InclusiveScanByKey, "cub::DeviceScan::InclusiveScanByKey")

private:
    /* In tiles, as on a GPU, so that a long sum of floats does not lose its small terms. */
    template <bool inclusive, class Input, class Output, class Operation, class Total>
    static void scan(Input input, Output output, Operation &operation, Total before,
                     long long count)
    {
        for (long long i = 0; i < count;) {
            Total within = detail::ValueOf<Input>(input[i]), previous = before;
            for (long long end = CUB_MIN(i + 2048, count);;) {
                Total through = operation(before, within);
                output[i] = inclusive ? through : previous;
                previous = through;
                if (++i == end) break;
                within = operation(within, detail::ValueOf<Input>(input[i]));
            }
            before = previous;
        }
    }
};

} // namespace cub

#endif
