/* Source text as editors and web pages save it, made into what compilers read. */
#pragma once

#include "base/arena.h"

enum { KB_SOURCE_LIMIT = 64 << 20 };

/* Drops a byte-order mark, converts UTF-16 and UTF-32, makes line ends '\n' and odd blanks spaces.
 * Line numbers and the bytes of string literals stay as they are. */
kb_error *kb_source_decode(kb_arena *arena, const char *path, kb_bytes bytes, const char **out);
