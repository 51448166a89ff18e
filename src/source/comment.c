#include "source/comment.h"

static const char *trimmed(kb_arena *arena, const char *line)
{
    line += strspn(line, " \t");
    size_t size = strlen(line);
    while (size && strchr(" \t", line[size - 1])) size--;
    return kb_copy(arena, line, size);
}

/* Returns the index of the first line of the comment just above line `end`; `end` if none. */
static size_t comment_start(kb_arena *arena, const kb_strings *lines, size_t end)
{
    const char *last = trimmed(arena, lines->items[end - 1]);
    size_t first = end;
    if (kb_ends_with(last, "*/") && !kb_starts_with(last, "//")) {
        while (first && !strstr(last = trimmed(arena, lines->items[first - 1]), "/*")) first--;
        return first && kb_starts_with(last, "/*") ? first - 1 : end;
    }
    while (first && kb_starts_with(trimmed(arena, lines->items[first - 1]), "//")) first--;
    return first;
}

const char *kb_source_comment(kb_arena *arena, const kb_strings *lines, size_t line)
{
    if (line < 2 || line > lines->count) return "";
    kb_text comment = kb_text_new(arena);
    for (size_t i = comment_start(arena, lines, line - 1); i < line - 1; i++) {
        const char *text = trimmed(arena, lines->items[i]);
        text += strspn(text, "/*!");
        text += *text == ' ';
        size_t size = strlen(text);
        if (kb_ends_with(text, "*/"))
            for (size--; size && strchr("* ", text[size - 1]);) size--;
        if (!size || strspn(text, "-=") == size) continue; /* A blank line or a ruler. */
        if (comment.size) kb_text_put(&comment, "\n");
        kb_text_add(&comment, text, size);
    }
    return comment.data;
}
