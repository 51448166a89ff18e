/* The declarations of the user's files as written, before any preprocessing. Macros can mislead
 * this reading, so it serves only for marking the copies, choosing a compiler and giving hints. */
#pragma once

#include "source/declarations.h"
#include "source/tokenize.h"

typedef struct kb_outline {
    kb_file_tokens *tokenized_files; /* One per file. */
    kb_decls decls;
    bool has_host_code, has_device_lambda, sets_alignment;
    bool misleads; /* The preprocessor may change or hide a default argument or a template. */
} kb_outline;

kb_outline kb_outline_of(kb_arena *arena, const kb_snapshot *snapshot);
/* Whether a directive stands between two tokens of one file. */
bool kb_outline_has_directive(const kb_outline *outline, const kb_token *first,
                              const kb_token *last);
/* The innermost #if around a declaration; NULL if there is none. */
const char *kb_outline_condition(const kb_outline *outline, const kb_decl *decl);

static inline bool kb_decl_is_device_only(const kb_decl *decl)
{
    return (decl->flags & (KB_DECL_DEVICE | KB_DECL_HOST | KB_DECL_GLOBAL)) == KB_DECL_DEVICE;
}
