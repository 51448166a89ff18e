/* Splits PTX into lines and words, for the ptx*.c files. */
#pragma once

#include <stdlib.h>

#include "base/text.h"

typedef struct word {
    const char *text;
    size_t size;
} word;

/* Returns the next word and advances `*at`. The word is empty at the end of the line. */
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

/* Returns the name in `.func (.param .b32 result) name(`. `at` is just after ".func". */
static inline word function_name(const char *at)
{
    at += strspn(at, " \t");
    if (*at == '(') at += strcspn(at, ")\n");
    return next_word(&at);
}
