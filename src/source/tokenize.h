/* Turns a whole text into an array of tokens, without the preprocessor directives. Each array
 * begins and ends with a KB_TOKEN_END. */
#pragma once

#include "source/lexer.h"
#include "source/snapshot.h"

/* The tokens from `first_token` to the next region. `condition` is their innermost #if, or NULL. */
typedef struct kb_if_region {
    size_t first_token;
    const char *condition;
} kb_if_region;

typedef struct kb_file_tokens {
    kb_tokens tokens;
    KB_LIST(kb_if_region) if_regions;
    /* The tokens may lack declarations: an #if branch was skipped, or a macro's body has a
     * template, a namespace or a kernel's default argument. */
    bool hides_declarations;
    /* The file has an #undef. */
    bool undefines;
} kb_file_tokens;

/* Tokenizes a file as written. Every branch of an #if is kept, unless brackets would not match. */
kb_file_tokens kb_tokenize_file(kb_arena *arena, const kb_snapshot *snapshot, size_t file);

/* Compilers see the user's folders through links with this prefix, and probes under this name. */
#define KB_USER_FOLDER_PREFIX "kb_folder_"
#define KB_PROBE_FILE "<kernbind>"

/* A token's `file` is an index into the snapshot, or one of these. */
#define KB_FILE_UNCOPIED (UINT32_MAX - 1) /* Generated, or the user's but outside the snapshot. */
#define KB_FILE_SYSTEM UINT32_MAX

/* For a line marker in a preprocessor's output, these return its path, and that path's `file`. */
const char *kb_marker_path(kb_arena *arena, const kb_token *literal);
uint32_t kb_marker_file(kb_arena *arena, const kb_snapshot *snapshot, const char *path);

static inline bool kb_is_clang_output(const char *preprocessed)
{
    return strstr(preprocessed, "\"<built-in>\" 3"); /* Only clang writes this line marker. */
}

enum { KB_LOOK_AHEAD = 6 }; /* How many KB_TOKEN_END can be read after a preprocessed text. */

/* Tokenizes a preprocessor's output. Tokens from system headers are kept only with `keep_system`.
 * Each file that is not in the snapshot is added to `out_others`, once. */
kb_tokens kb_tokenize_preprocessed(kb_arena *arena, const kb_snapshot *snapshot, const char *text,
                                   bool keep_system, kb_strings *out_others);
