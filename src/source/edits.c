#include "source/edits.h"

#include <stdlib.h>

void kb_edit_replace(kb_arena *arena, kb_edits *edits, const char *start, const char *end,
                     const char *text)
{
    KB_APPEND(arena, *edits, {start, end, text, edits->count});
}

static int by_place(const void *left, const void *right)
{
    const kb_edit *a = left, *b = right;
    if (a->start != b->start) return a->start < b->start ? -1 : 1;
    if ((a->end == a->start) != (b->end == b->start)) return a->end == a->start ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

/* Whether a line is a directive that outlives the code around it, as `#pragma unroll` must not. */
static bool stays(const char *line)
{
    return *line == '#' &&
           (!kb_starts_with(line, "#pragma") || kb_starts_with(line, "#pragma pack"));
}

const char *kb_edits_apply(kb_arena *arena, kb_edits *edits, const char *source)
{
    kb_text out = kb_text_new(arena);
    if (edits->count) qsort(edits->items, edits->count, sizeof *edits->items, by_place);
    KB_EACH (edit, *edits) {
        if (edit->start < source) continue;
        kb_text_add(&out, source, (size_t)(edit->start - source));
        kb_text_put(&out, edit->text);
        for (source = edit->start; source < edit->end; source++)
            if (*source == '\n')
                kb_text_add(&out, source, stays(source + 1) ? 1 + strcspn(source + 1, "\n") : 1);
    }
    kb_text_put(&out, source);
    return out.data;
}
