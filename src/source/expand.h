/* Writes out the macros that could define a function, for a compiler with no preprocessed output.
 * A first compilation prints each expansion in its log, and a second gets them as plain text. */
#pragma once

#include "base/text.h"

/* A line, with those that its parentheses run on to. So a row holds only whole calls of macros. */
typedef struct kb_row {
    size_t file;
    const char *start, *end;
    uint32_t line;
} kb_row;

typedef struct kb_rows {
    KB_LIST(kb_row) list;
    kb_map all_macros; /* By name: each that the files or the `defines` have, of any kind. */
} kb_rows;

/* The rows of `files` that use such a macro, from those files or from the directives `defines`. */
kb_rows kb_rows_to_expand(kb_arena *arena, const kb_strings *files, const kb_strings *defines);

/* The files, changed so that compiling them after kb_expand_prelude prints each row's expansion. */
kb_strings kb_expand_print(kb_arena *arena, const kb_strings *files, const kb_rows *rows);
extern const char kb_expand_prelude[];

/* The same `files`, with the expansions that `log` shows in place of the rows. */
kb_strings kb_expand_apply(kb_arena *arena, const kb_strings *files, const kb_rows *rows,
                           const char *log);
