#include "base/hash.h"

#include <string.h>

/* Odd constants with no structure: the fractional bits of the golden ratio and of sqrt(3). */
static const uint64_t FIRST = 0x9e3779b97f4a7c15U, SECOND = 0xbb67ae8584caa73bU;

enum { BLOCK = 32 };

/* A bijection in which each input bit reaches every output bit. */
static uint64_t mix(uint64_t x)
{
    x *= FIRST;
    x = (x ^ (x >> 32)) * SECOND;
    return x ^ (x >> 29);
}

/* Mixes 32 bytes into four words of state, which the processor can update in parallel. Each input
 * word affects two state words, so two inputs collide only if 128 bits of state match. */
static void absorb(uint64_t state[4], const unsigned char *block)
{
    uint64_t words[4];
    memcpy(words, block, sizeof words);
    for (int i = 0; i < 4; i++) state[i] = mix(state[i] ^ words[i]) + words[(i + 1) % 4];
}

void kb_hash_add(kb_hash *hash, const void *data, size_t size)
{
    uint64_t state[4] = {hash->low + FIRST, hash->high + SECOND, mix(size + 1), ~hash->low};
    const unsigned char *at = data;
    for (; size >= BLOCK; size -= BLOCK, at += BLOCK) absorb(state, at);
    unsigned char tail[BLOCK] = {0};
    if (size) memcpy(tail, at, size);
    absorb(state, tail);
    for (int i = 0; i < 4; i++) {
        hash->low = mix(hash->low + state[i]);
        hash->high = mix(hash->high ^ state[3 - i]) + hash->low;
    }
}

void kb_hash_add_string(kb_hash *hash, const char *string)
{
    kb_hash_add(hash, string, string ? strlen(string) : 0);
}

kb_hash kb_hash_bytes(const void *data, size_t size)
{
    kb_hash hash = {0, 0};
    kb_hash_add(&hash, data, size);
    return hash;
}
