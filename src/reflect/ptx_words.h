/* The words of a line of PTX, for its readers. */
#pragma once

#include <stdlib.h>

#include "base/text.h"

typedef struct word {
    const char *text;
    size_t size;
} word;

/* Empty at the end of the line. */
static inline word next_word(const char **at)
{
    *at += strspn(*at, " \t,;[](){}");
    word found = {*at, strcspn(*at, " \t,;[](){}\n")};
    *at += found.size;
    return found;
}

static inline const char *next_line(const char *line)
{
    line += strcspn(line, "\n");
    return line + (*line == '\n');
}

static inline bool is(word w, const char *words) { return kb_word_in(w.text, w.size, words); }

static inline size_t number(word w) { return w.size ? strtoull(w.text, NULL, 10) : 0; }

/* .func (.param .b32 result) name( */
static inline word function_name(const char *at)
{
    at += strspn(at, " \t");
    if (*at == '(') at += strcspn(at, ")\n");
    return next_word(&at);
}
