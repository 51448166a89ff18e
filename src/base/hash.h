/* A fast 128-bit hash for cache keys and checksums. It detects accidents but not attacks, which is
 * enough for a private cache. Stored files hold these hashes, so the algorithm cannot change. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct kb_hash {
    uint64_t low, high;
} kb_hash;

/* Adds one field to the hash. Boundaries count: ("ab", "c") and ("a", "bc") hash differently. */
void kb_hash_add(kb_hash *hash, const void *data, size_t size);
void kb_hash_add_string(kb_hash *hash, const char *string); /* NULL counts as "". */
kb_hash kb_hash_bytes(const void *data, size_t size);

static inline bool kb_hash_equal(kb_hash a, kb_hash b)
{
    return a.low == b.low && a.high == b.high;
}
