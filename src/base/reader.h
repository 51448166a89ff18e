/* Bounds-checked reading of little-endian bytes. A read past the end yields zeros and sets
 * `failed`, so a parser checks once per record. */
#pragma once

#include <string.h>

#include "base/arena.h"

typedef struct kb_reader {
    kb_bytes bytes;
    size_t at;
    bool failed;
} kb_reader;

static inline kb_reader kb_reader_at(kb_bytes bytes, uint64_t offset)
{
    return (kb_reader){bytes, offset <= bytes.size ? offset : bytes.size, offset > bytes.size};
}

static inline kb_bytes kb_read_bytes(kb_reader *reader, uint64_t size)
{
    if (size > reader->bytes.size - reader->at) reader->failed = true;
    if (reader->failed || !size) return (kb_bytes){NULL, 0};
    reader->at += size;
    return (kb_bytes){reader->bytes.data + reader->at - size, size};
}

/* Reads an unsigned integer of `size` bytes, at most 8. */
static inline uint64_t kb_read_uint(kb_reader *reader, size_t size)
{
    kb_bytes bytes = kb_read_bytes(reader, size);
    uint64_t value = 0;
    for (size_t i = 0; i < bytes.size; i++) value |= (uint64_t)bytes.data[i] << (8 * i);
    return value;
}

static inline uint64_t kb_number_at(kb_bytes bytes, uint64_t offset, size_t size)
{
    kb_reader reader = kb_reader_at(bytes, offset);
    return kb_read_uint(&reader, size);
}

/* Copies the `size` bytes at `offset` to `out`. Returns false if they are out of bounds. */
static inline bool kb_copy_at(kb_bytes bytes, uint64_t offset, void *out, size_t size)
{
    return offset <= bytes.size && size <= bytes.size - offset &&
           memcpy(out, bytes.data + offset, size);
}

static inline uint64_t kb_read_leb128(kb_reader *reader, bool is_signed)
{
    uint64_t value = 0, byte;
    unsigned shift = 0;
    do {
        byte = kb_read_uint(reader, 1);
        if (shift < 64) value |= (byte & 0x7f) << shift;
        shift += 7;
    } while (byte & 0x80);
    return is_signed && shift < 64 && (byte & 0x40) ? value | ~(uint64_t)0 << shift : value;
}

/* Reads a zero-terminated string without copying it. Returns "" on failure. */
static inline const char *kb_read_string(kb_reader *reader)
{
    size_t left = reader->bytes.size - reader->at;
    const char *start = left ? (const char *)reader->bytes.data + reader->at : "";
    if (!memchr(start, 0, left)) reader->failed = true;
    if (reader->failed) return "";
    reader->at += strlen(start) + 1;
    return start;
}

static inline const char *kb_string_at(kb_bytes bytes, uint64_t offset)
{
    kb_reader reader = kb_reader_at(bytes, offset);
    return kb_read_string(&reader);
}
