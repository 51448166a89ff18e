/* PTX's tokens, constants and declarations, for unit.c and body.c. */
#pragma once

#include "ptx/unit.h"

typedef enum kb_ptx_token {
    KB_SCAN_END,
    KB_SCAN_NAME,
    KB_SCAN_DIRECTIVE, /* A dot and a word. */
    KB_SCAN_NUMBER,
    KB_SCAN_STRING,
    KB_SCAN_MARK
} kb_ptx_token;

/* After an error, the token is always KB_SCAN_END, so loops end and callers need not check. */
typedef struct kb_scanner {
    kb_arena *arena;
    const char *text, *start, *next; /* The whole PTX, and the token's bounds. */
    kb_ptx_token kind;
    kb_text word;        /* The token, without a directive's dot. The next token replaces it. */
    const char *problem; /* What was expected at `start`; NULL until then. */
    int depth;
} kb_scanner;

kb_scanner kb_scan_from(kb_arena *arena, const char *text, const char *at);
void kb_scan_next(kb_scanner *s);
void kb_scan_fail(kb_scanner *s, const char *expected);
kb_error *kb_scan_error(const kb_scanner *s); /* NULL if there has been none. */

static inline bool kb_scan_at(const kb_scanner *s, char mark)
{
    return s->kind == KB_SCAN_MARK && *s->start == mark && s->next == s->start + 1;
}

static inline bool kb_scan_at_directive(const kb_scanner *s, const char *names)
{
    return s->kind == KB_SCAN_DIRECTIVE && kb_name_in(s->word.data, names);
}

bool kb_scan_accept(kb_scanner *s, char mark);
void kb_scan_expect(kb_scanner *s, char mark);
const char *kb_scan_take(kb_scanner *s, kb_ptx_token kind); /* Returns a copy of the word. */
void kb_scan_skip_line(kb_scanner *s);
void kb_scan_skip_past(kb_scanner *s, char mark);
void kb_scan_skip_braces(kb_scanner *s); /* The token must be an opening brace. */
bool kb_scan_deeper(kb_scanner *s);      /* Counts a level of nesting, or fails. Undo: `depth--`. */

kb_ptx_operand kb_scan_constant(kb_scanner *s); /* An integer expression, or a float. */
uint64_t kb_scan_integer(kb_scanner *s);
uint32_t kb_scan_count(kb_scanner *s, uint32_t most); /* A plain number. */

/* Reads the directives that start a declaration, as in `.global .align 4 .v2 .u32`. */
kb_ptx_variable kb_scan_qualifiers(kb_scanner *s);
/* Reads a name with its lengths and its initial value. */
kb_ptx_variable *kb_scan_declarator(kb_scanner *s, const kb_ptx_variable *qualifiers);
