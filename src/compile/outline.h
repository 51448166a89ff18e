/* The outline is the declarations in the user's files, read without preprocessing. Macros can make
 * it wrong, so it is used only to edit the compilers' copies, choose a compiler and give hints. */
#pragma once

#include "source/declarations.h"
#include "source/tokenize.h"

typedef struct kb_outline {
    kb_file_tokens *tokenized_files; /* One per file. */
    kb_decls decls;
    bool has_host_code, has_device_lambda, sets_alignment;
    bool is_unreliable; /* A macro or #if may change or hide a default argument or a template. */
} kb_outline;

kb_outline kb_outline_of(kb_arena *arena, const kb_snapshot *snapshot);
/* Whether a conditional directive, such as #if or #endif, lies between two tokens of one file. */
bool kb_outline_has_directive(const kb_outline *outline, const kb_token *first,
                              const kb_token *last);
/* The innermost #if around a declaration; NULL if there is none. */
const char *kb_outline_condition(const kb_outline *outline, const kb_decl *decl);

static inline bool kb_decl_is_device_only(const kb_decl *decl)
{
    return (decl->flags & (KB_DECL_DEVICE | KB_DECL_HOST | KB_DECL_GLOBAL)) == KB_DECL_DEVICE;
}
