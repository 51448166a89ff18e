/* Turns source text, as editors and web pages save it, into text that compilers accept. */
#pragma once

#include "base/arena.h"

enum { KB_SOURCE_LIMIT = 64 << 20 };

/* Converts UTF-16 and UTF-32 to UTF-8, drops a byte-order mark, and ends each line with '\n'.
 * Unicode spaces, such as no-break, become plain spaces outside literals. Line numbers are kept. */
kb_error *kb_source_decode(kb_arena *arena, const char *path, kb_bytes bytes, const char **out);
