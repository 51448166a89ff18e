/* Changes to a text, collected in any order and applied at once. */
#pragma once

#include "base/text.h"

typedef struct kb_edit {
    const char *start, *end; /* The span to replace; empty for an insertion. */
    const char *text;
    size_t order;
} kb_edit;

typedef KB_LIST(kb_edit) kb_edits;

/* Adds an edit. Edits at one position apply in the order added. One inside another is ignored. */
void kb_edit_replace(kb_arena *arena, kb_edits *edits, const char *start, const char *end,
                     const char *text);

static inline void kb_edit_insert(kb_arena *arena, kb_edits *edits, const char *at,
                                  const char *text)
{
    kb_edit_replace(arena, edits, at, at, text);
}

/* Returns the edited `source`. Line breaks and directives inside a replaced span are kept, so
 * that line numbers do not change. Pragmas there are removed, except for `#pragma pack`. */
const char *kb_edits_apply(kb_arena *arena, kb_edits *edits, const char *source);
