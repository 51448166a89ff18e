/* Finds the comment that documents a declaration. */
#pragma once

#include "base/text.h"

/* Returns the comment directly above `line` (counted from 1) without its markers, or "". */
const char *kb_source_comment(kb_arena *arena, const kb_strings *lines, size_t line);
