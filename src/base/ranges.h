/* Ranges of numbers that do not overlap, in order, each with a value. Zero is an empty set. */
#pragma once

#include "base/arena.h"

typedef struct kb_range {
    uintptr_t start;
    size_t size;
    void *value;
} kb_range;

typedef KB_LIST(kb_range) kb_ranges; /* The owner frees `items`, which are in no arena. */

/* How many start at or before `number`. */
size_t kb_ranges_rank(const kb_ranges *ranges, uintptr_t number);
/* The one that holds `number`, until the next change; or NULL. */
kb_range *kb_ranges_find(const kb_ranges *ranges, uintptr_t number);
bool kb_ranges_add(kb_ranges *ranges, kb_range range); /* False if memory ran out. */
void kb_ranges_remove(kb_ranges *ranges, kb_range *range);
