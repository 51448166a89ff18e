/* Expands the macros that could define a function, since NVRTC cannot output preprocessed source.
 * One compilation prints each expansion in its log, and a second compiles the expanded text. */
#pragma once

#include "base/text.h"

/* A row is a source line, and later lines until its parentheses close, so no macro call is cut. */
typedef struct kb_row {
    size_t file;
    const char *start, *end;
    uint32_t line;
} kb_row;

typedef struct kb_rows {
    KB_LIST(kb_row) list;
    kb_map all_macros; /* The name of every macro that the files or the `defines` define. */
} kb_rows;

/* Returns the rows of `files` that use a macro which could define a function. The macro may come
 * from `files`, or from the #define directives in `defines`. */
kb_rows kb_rows_to_expand(kb_arena *arena, const kb_strings *files, const kb_strings *defines);

/* Returns `files`, changed to print each row's expansion when compiled after kb_expand_prelude. */
kb_strings kb_expand_print(kb_arena *arena, const kb_strings *files, const kb_rows *rows);
extern const char kb_expand_prelude[];

/* Returns the original `files`, with each row replaced by the expansion printed in `log`. */
kb_strings kb_expand_apply(kb_arena *arena, const kb_strings *files, const kb_rows *rows,
                           const char *log);
