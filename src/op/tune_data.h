/* Random data like an example's, on which a wrong candidate is unlikely to be right by chance. */
#pragma once

#include "call/frame.h"

typedef struct kb_randomized {
    bool is_changed;
    bool was_constant; /* It had several elements, all equal. */
} kb_randomized;

/* Changes a dense host array, as far as that is safe whatever a kernel does with the values: it may
 * index by them, or need them sorted. `element_size` is that of the C type. */
kb_randomized kb_randomize(const kb_tensor *tensor, size_t element_size, uint64_t *seed);
