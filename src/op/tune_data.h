/* Makes random data like a tuning example's, so that a wrong candidate cannot pass by luck. */
#pragma once

#include "call/frame.h"

typedef struct kb_randomized {
    bool is_changed;
    bool was_constant; /* The array had several elements, all equal. */
} kb_randomized;

/* Randomizes a dense host array in place. Values stay in range, as they may be indices, and sorted
 * rows stay sorted. `element_size` is the size of the C type. */
kb_randomized kb_randomize(const kb_tensor *tensor, size_t element_size, uint64_t *seed);
