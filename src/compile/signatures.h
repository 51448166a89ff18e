/* Fills in a job's interface from two sources. The compiler describes types and symbols; the
 * lexer's declarations add CUDA's qualifiers, templates, default arguments and comments. */
#pragma once

#include "compile/job.h"

typedef struct kb_declared {
    const kb_decl *decl;
    size_t unit;
    bool is_built;
    struct kb_declared *next; /* The next declaration with the same name. */
} kb_declared;

typedef struct kb_joiner {
    kb_job *job;
    kb_map by_name;
    KB_LIST(kb_declared *) all;
    kb_strings *lines; /* Each file's lines, split on first use. */
    kb_map type_names;
} kb_joiner;

/* Adds a declaration that survived preprocessing in `unit`. */
void kb_join_declare(kb_joiner *joiner, const kb_decl *decl, size_t unit);
/* Returns the first declaration of that kind and name, or NULL. */
const kb_decl *kb_join_find(const kb_joiner *joiner, kb_decl_kind kind, const char *name);
/* Whether `a` and `b` declare the same function, judging by their parameters' text. */
bool kb_decls_agree(const kb_decl *a, const kb_decl *b);
/* Returns the declaration that best matches a function that DWARF places at `line`, or NULL. */
kb_declared *kb_join_find_function(const kb_joiner *joiner, const kb_signature *signature,
                                   uint32_t line, size_t unit);

/* `declared` is NULL if a macro hides the function from the lexer. */
void kb_join_add_function(kb_joiner *joiner, kb_signature signature, kb_declared *declared);
void kb_join_add_type(kb_joiner *joiner, const kb_decl *decl, kb_type *type);
void kb_join_add_inline_namespace(kb_joiner *joiner, const char *name);
/* Adds templates, functions that were not emitted, and the types that signatures use. */
void kb_join_finish(kb_joiner *joiner);

/* Fails, with the likely cause, if the job's interface has no function. */
kb_error *kb_require_functions(kb_job *job);
