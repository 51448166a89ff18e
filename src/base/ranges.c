#include "base/ranges.h"

#include <stdlib.h>

size_t kb_ranges_rank(const kb_ranges *ranges, uintptr_t number)
{
    size_t low = 0, high = ranges->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ranges->items[middle].start <= number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

kb_range *kb_ranges_find(const kb_ranges *ranges, uintptr_t number)
{
    size_t rank = kb_ranges_rank(ranges, number);
    kb_range *range = rank ? &ranges->items[rank - 1] : NULL;
    return range && number - range->start < range->size ? range : NULL;
}

bool kb_ranges_add(kb_ranges *ranges, kb_range range)
{
    if (ranges->count == ranges->capacity) {
        size_t capacity = 2 * ranges->capacity + 16;
        kb_range *items = realloc(ranges->items, capacity * sizeof range);
        if (!items) return false;
        ranges->items = items;
        ranges->capacity = capacity;
    }
    size_t rank = kb_ranges_rank(ranges, range.start);
    memmove(ranges->items + rank + 1, ranges->items + rank,
            (ranges->count++ - rank) * sizeof range);
    ranges->items[rank] = range;
    return true;
}

void kb_ranges_remove(kb_ranges *ranges, kb_range *range)
{
    memmove(range, range + 1, (--ranges->count - (size_t)(range - ranges->items)) * sizeof *range);
}
