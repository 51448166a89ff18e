/* The parser's state and helpers, shared by contract.c and expression.c. */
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
/* Fails unless only spaces are left. `wanted` tells the user what else would have been valid. */
kb_error *kb_parser_end(kb_parser *p, const char *wanted);
KB_COLD kb_error *kb_parser_expected(kb_parser *p, const char *wanted);

/* The next three functions skip spaces, then consume a token, path or expression if one is next. */
bool kb_parser_take(kb_parser *p, const char *token);
const char *kb_parser_path(kb_parser *p); /* A name such as "x" or "A.elements"; or NULL. */
kb_error *kb_parser_expression(kb_parser *p, const kb_expr **out);
/* Returns the text from `start` to the current position, without leading spaces. */
const char *kb_parser_since(const kb_parser *p, const char *start);
