/* Finds the comment that documents a declaration. */
#pragma once

#include "base/text.h"

/* Returns a pointer to the start of each line of `text`. */
kb_strings kb_source_lines(kb_arena *arena, const char *text);
/* Returns the comment directly above `line` (counted from 1) without its markers, or "". */
const char *kb_source_comment(kb_arena *arena, const kb_strings *lines, size_t line);
