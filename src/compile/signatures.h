/* Joins what the compiler described with what the lexer read, into the job's interface. */
#pragma once

#include "compile/job.h"

typedef struct kb_declared {
    const kb_decl *decl;
    size_t unit;
    bool is_built;
    struct kb_declared *next; /* Of the same name. */
} kb_declared;

typedef struct kb_joiner {
    kb_job *job;
    kb_map by_name;
    KB_LIST(kb_declared *) all;
    kb_strings *lines; /* Per file, made at first need. */
    kb_map type_names;
} kb_joiner;

/* Adds a declaration that the compiler saw. */
void kb_join_declare(kb_joiner *joiner, const kb_decl *decl, size_t unit);
/* The first declaration of that kind and name, or NULL. */
const kb_decl *kb_join_find(const kb_joiner *joiner, kb_decl_kind kind, const char *name);
/* Whether `b` declares the same function as `a`, by their text. */
bool kb_decls_agree(const kb_decl *a, const kb_decl *b);
/* The declaration of a function that the compiler places at `line` of some file of `unit`, or NULL.
 */
kb_declared *kb_join_find_function(const kb_joiner *joiner, const kb_signature *signature,
                                   uint32_t line, size_t unit);

/* `declared` may be NULL, when a macro hides the function from the lexer. */
void kb_join_add_function(kb_joiner *joiner, kb_signature signature, kb_declared *declared);
void kb_join_add_type(kb_joiner *joiner, const kb_decl *decl, kb_type *type);
void kb_join_add_inline_namespace(kb_joiner *joiner, const char *name);
/* Adds templates, functions that were not emitted, and the types that signatures use. */
void kb_join_finish(kb_joiner *joiner);

/* Fails, with the likely cause, if the job's interface has no function. */
kb_error *kb_require_functions(kb_job *job);
