/* Decompresses zlib's format, which linkers use for debug information. */
#pragma once

#include "base/arena.h"

/* Fails unless `stream` is valid and decompresses to exactly `size` bytes. */
kb_error *kb_inflate(kb_arena *arena, kb_bytes stream, uint64_t size, kb_bytes *out);
