/* The comment that documents a declaration. */
#pragma once

#include "base/text.h"

/* Where each line of `text` starts. */
kb_strings kb_source_lines(kb_arena *arena, const char *text);
/* The comment directly above `line` (from 1), without its markers; "" if there is none. */
const char *kb_source_comment(kb_arena *arena, const kb_strings *lines, size_t line);
