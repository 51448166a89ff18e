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

typedef struct kb_interface_draft { /* Start with only `job` set; end with kb_draft_finish. */
    kb_job *job;
    kb_map by_name;
    KB_LIST(kb_declared *) all;
    kb_strings *lines; /* Each file's lines, split on first use. */
    kb_map type_names;
} kb_interface_draft;

/* Adds a declaration that survived preprocessing in `unit`. */
void kb_draft_declare(kb_interface_draft *draft, const kb_decl *decl, size_t unit);
/* Returns the first declaration of that kind and name, or NULL. */
const kb_decl *kb_draft_find(const kb_interface_draft *draft, kb_decl_kind kind, const char *name);
/* Whether `a` and `b` declare the same function, judging by their parameters' text. */
bool kb_decls_agree(const kb_decl *a, const kb_decl *b);
/* Returns the declaration that best matches a function that DWARF places at `line`, or NULL. */
kb_declared *kb_draft_find_function(const kb_interface_draft *draft, const kb_signature *signature,
                                    uint32_t line, size_t unit);

/* Adds a function to the interface. `declared` is NULL if a macro hid it from the lexer. */
void kb_draft_add_function(kb_interface_draft *draft, kb_signature signature,
                           kb_declared *declared);
void kb_draft_add_type(kb_interface_draft *draft, const kb_decl *decl, kb_type *type);
void kb_draft_add_inline_namespace(kb_interface_draft *draft, const char *name);
/* Adds templates, functions that were not emitted, and the types that signatures use. */
void kb_draft_finish(kb_interface_draft *draft);

/* Fails, with the likely cause, if the job's interface has no function. */
kb_error *kb_require_functions(kb_job *job);
/* Whether a described host function takes or returns at::Tensor, alone or in a container. */
bool kb_signature_has_tensor(const kb_signature *signature);
