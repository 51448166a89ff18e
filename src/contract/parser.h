/* Between the two halves of the parser. */
#pragma once

#include "contract/contract.h"

typedef struct kb_parser {
    kb_arena *arena;
    kb_contract *contract;
    const char *what, *text, *at;
    bool in_condition;
    int depth;
} kb_parser;

kb_error *kb_parser_start(kb_parser *p, const char *what, const char *text);
/* Fails unless only spaces are left. `wanted` says what else could have come. */
kb_error *kb_parser_end(kb_parser *p, const char *wanted);
KB_COLD kb_error *kb_parser_expected(kb_parser *p, const char *wanted);

/* Each skips spaces, then takes what it is asked for if that is next. */
bool kb_parser_take(kb_parser *p, const char *token);
const char *kb_parser_path(kb_parser *p); /* "x" or "A.elements"; else NULL. */
kb_error *kb_parser_expression(kb_parser *p, const kb_expr **out);
/* The text from `start` to here, without spaces around it. */
const char *kb_parser_since(const kb_parser *p, const char *start);
