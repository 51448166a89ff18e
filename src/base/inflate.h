/* zlib's format, in which linkers compress debug information. */
#pragma once

#include "base/arena.h"

/* Fails unless `stream` is sound and holds exactly `size` bytes. */
kb_error *kb_inflate(kb_arena *arena, kb_bytes stream, uint64_t size, kb_bytes *out);
