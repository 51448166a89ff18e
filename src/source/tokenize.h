/* A whole text as an array of tokens with the directives taken out. Each array begins and
 * finishes with a KB_TOKEN_END. */
#pragma once

#include "source/lexer.h"
#include "source/snapshot.h"

/* Tokens from here on stand under `condition`, the innermost open #if; NULL for none. */
typedef struct kb_if_region {
    size_t first_token;
    const char *condition;
} kb_if_region;

typedef struct kb_file_tokens {
    kb_tokens tokens;
    KB_LIST(kb_if_region) if_regions;
    /* A branch was left out, or a macro holds a template, a namespace or a default argument. */
    bool hides_declarations;
    bool undefines;
    bool has_volatile; /* Other than after `asm`; macros count too. */
} kb_file_tokens;

/* A file as written. Every branch of an #if is kept, unless that would unbalance the brackets. */
kb_file_tokens kb_tokenize_file(kb_arena *arena, const kb_snapshot *snapshot, size_t file);

/* Paths by which compilers reach the user's folders, and the name of generated code, start so. */
#define KB_USER_FOLDER_PREFIX "kb_folder_"
#define KB_PROBE_FILE "<kernbind>"

/* A token's `file` is an index into the snapshot, or one of these. */
#define KB_FILE_UNCOPIED (UINT32_MAX - 1) /* The user's, but outside the snapshot. */
#define KB_FILE_SYSTEM UINT32_MAX

/* A preprocessor's output. Every other file that it read is added to `out_others`, once. */
kb_tokens kb_tokenize_preprocessed(kb_arena *arena, const kb_snapshot *snapshot, const char *text,
                                   bool keep_system, kb_strings *out_others);
