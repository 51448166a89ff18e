/* What CUB's device-wide algorithms share. Like all work here, each is done when its call returns.
 */
#ifndef KB_CUB_UTIL_DEVICE_CUH
#define KB_CUB_UTIL_DEVICE_CUH

#include <iterator>

#include "../kb_unsupported.h"
#include "util_type.cuh"

namespace cub::detail
{

/* An iterator that is only for output may have no type of value. */
template <class Iterator, class Otherwise = void,
          class Value = typename std::iterator_traits<Iterator>::value_type>
using ValueOf = std::conditional_t<std::is_void_v<Value>, Otherwise, Value>;

/* A call with no room only asks how much to bring. That is never zero, or it would ask again. */
template <class Work>
cudaError_t with_room(void *room, size_t &room_size, Work work, size_t needed = 1)
{
    if (!room)
        room_size = needed;
    else if (room_size < needed)
        return cudaErrorInvalidValue;
    else
        work();
    return cudaSuccess;
}

/* By halves, as a GPU's tree does. A running total of floats stops growing at 2^24 equal terms. */
template <class Total, class Item, class Operation>
Total fold(Item &item, size_t first, size_t end, Operation &operation)
{
    if (end - first > 32) {
        size_t middle = first + (end - first) / 2;
        Total left = fold<Total>(item, first, middle, operation);
        Total right = fold<Total>(item, middle, end, operation);
        return operation(left, right);
    }
    Total total = item(first);
    while (++first < end) total = operation(total, item(first));
    return total;
}

} // namespace cub::detail

#endif
