/* Finds declarations in a source's tokens: those at namespace scope, and the public static members
 * and nested types of classes.
 *
 * The scan supplies only what debug information lacks: CUDA's qualifiers, templates, default
 * arguments, and the names of a kernel's parameters. Types always come from the compiler. */
#pragma once

#include "source/lexer.h"

enum {
    KB_DECL_GLOBAL = 1 << 0,
    KB_DECL_DEVICE = 1 << 1,
    KB_DECL_HOST = 1 << 2,
    KB_DECL_CONSTANT = 1 << 3,
    KB_DECL_SHARED = 1 << 4,
    KB_DECL_MANAGED = 1 << 5,
    KB_DECL_USED = 1 << 6, /* __attribute__((used)) */
    KB_DECL_CONSTEXPR = 1 << 7,
    KB_DECL_EXTERN = 1 << 8,
    KB_DECL_TYPEDEF = 1 << 9,
    KB_DECL_TEMPLATE = 1 << 10, /* Not set for an explicit specialisation. */
    KB_DECL_SPECIALIZED = 1 << 11,
    KB_DECL_DEFINED = 1 << 12,     /* A function's definition, with a body. */
    KB_DECL_INITIALIZES = 1 << 13, /* A struct with a constructor or default member values. */
    KB_DECL_STATIC = 1 << 14,
    KB_DECL_MEMBER = 1 << 15,
    KB_DECL_OF_TEMPLATE = 1 << 16, /* A member of a class template. */
    KB_DECL_ENUM = 1 << 17
};

typedef enum kb_decl_kind {
    KB_DECL_FUNCTION,
    KB_DECL_VARIABLE,
    KB_DECL_TYPE,
    KB_DECL_INLINE_NAMESPACE
} kb_decl_kind;

/* A parameter of a function or of a template. A part that is absent is "". */
typedef struct kb_decl_param {
    const char *name;
    const char *text; /* The parameter as written, without its default. */
    const char *default_text;
    const char *bare_type; /* No name, qualifiers or spaces: "T*" for `const T *__restrict__ x`. */
    const kb_token *end;   /* The token after `text`. */
} kb_decl_param;

typedef KB_LIST(kb_decl_param) kb_decl_params;

typedef struct kb_decl {
    kb_decl_kind kind;
    unsigned flags;
    const char *name;  /* Qualified, without anonymous namespaces or template arguments. */
    const char *scope; /* The namespaces in `name`: "a::b::" or "". */
    const kb_token *first, *name_token, *last;
    const kb_token *end; /* Equals `last`; for a member, the `last` of its outermost class. */
    /* Where to insert __attribute__((used)) so that the compiler emits it; NULL if not needed. */
    const kb_token *keep_at;
    const kb_token *body; /* A function's '{'. */
    const char *result;   /* A function's return type, as written. */
    kb_strings bases;     /* A class's bases (unqualified), or an enum's underlying type. */
    kb_decl_params params, template_params;
} kb_decl;

typedef KB_LIST(kb_decl) kb_decls;

/* Appends the declarations in `tokens` to `out`. They point into `tokens`. */
void kb_declarations_scan(kb_arena *arena, const kb_tokens *tokens, kb_decls *out);

/* Parses the parameters between the brackets `open` and `close`, which are ( ) or < >. */
kb_decl_params kb_params_scan(kb_arena *arena, const kb_token *open, const kb_token *close);
/* If `at` starts an attribute, or a qualifier with arguments, returns its last token; else NULL. */
const kb_token *kb_attribute_end(const kb_token *at);

#define KB_BUILTIN_TYPE_WORDS "void bool char short int long signed unsigned float double auto"
