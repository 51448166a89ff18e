/* A sorted set of disjoint ranges of numbers, each with a value. A zeroed set is empty. */
#pragma once

#include "base/arena.h"

typedef struct kb_range {
    uintptr_t start;
    size_t size;
    void *value;
} kb_range;

typedef KB_LIST(kb_range) kb_ranges; /* `items` comes from malloc; the owner frees it. */

/* Returns how many ranges start at or before `number`. */
size_t kb_ranges_rank(const kb_ranges *ranges, uintptr_t number);
/* Returns the range that contains `number`, or NULL. The pointer is valid until the set changes. */
kb_range *kb_ranges_find(const kb_ranges *ranges, uintptr_t number);
bool kb_ranges_add(kb_ranges *ranges, kb_range range); /* False if memory ran out. */
void kb_ranges_remove(kb_ranges *ranges, kb_range *range);
