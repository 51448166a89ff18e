/* Tokens of CUDA C++, before or after preprocessing. */
#pragma once

#include "base/text.h"

typedef enum kb_token_kind {
    KB_TOKEN_END,
    KB_TOKEN_WORD,
    KB_TOKEN_NUMBER,
    KB_TOKEN_LITERAL, /* A string or a character. */
    KB_TOKEN_MARK     /* One character of punctuation, or "::", "->" or "...". */
} kb_token_kind;

typedef struct kb_token {
    const char *text;
    uint32_t size, line;
    uint32_t file; /* Its file's index in the snapshot. Set by tokenize.c; kb_lex leaves it 0. */
    uint8_t kind;
    bool starts_line;
} kb_token;

typedef KB_LIST(kb_token) kb_tokens;

typedef struct kb_lexer {
    const char *at;
    uint32_t line;
    bool starts_line;
} kb_lexer;

/* `text` is zero-terminated and has only '\n' line ends. */
static inline kb_lexer kb_lexer_new(const char *text) { return (kb_lexer){text, 1, true}; }

kb_token kb_lex(kb_lexer *lexer);
/* Like kb_lex, but gives KB_TOKEN_END at the end of a directive's line and its continuations. */
kb_token kb_lex_in_line(kb_lexer *lexer);
/* Returns the size in bytes of the no-break or other Unicode space at `at`, or 0. */
size_t kb_odd_space(const char *at);

/* Appends a token's text. Escapes in a name, such as gcc's \U000000f6, become UTF-8. */
void kb_token_put(kb_text *text, const kb_token *token);
char *kb_token_string(kb_arena *arena, const kb_token *token); /* kb_token_put, as a string. */
/* Returns `source` with the non-ASCII characters in names written as \u00f6, the only form that
 * NVRTC reads. `escape` is the character to write for the backslash. */
const char *kb_with_ascii_names(kb_arena *arena, const char *source, char escape);

static inline bool kb_token_is(const kb_token *token, const char *text)
{
    return token->size == strlen(text) && !memcmp(token->text, text, token->size);
}

static inline bool kb_token_same(const kb_token *a, const kb_token *b)
{
    return a->size == b->size && !memcmp(a->text, b->text, a->size);
}

static inline bool kb_token_in(const kb_token *token, const char *words)
{
    return token->kind == KB_TOKEN_WORD && kb_word_in(token->text, token->size, words);
}

static inline bool kb_token_starts_directive(const kb_token *token)
{
    return token->starts_line && kb_token_is(token, "#");
}

static inline const char *kb_token_end(const kb_token *token) { return token->text + token->size; }

/* ---- These need tokens in an array that begins and ends with a KB_TOKEN_END. */

static inline bool kb_token_is_triple(const kb_token *at, const char *mark)
{
    return kb_token_is(at, mark) && kb_token_is(at + 1, mark) && kb_token_is(at + 2, mark);
}

/* Returns the bracket that closes `open`, which is ( [ or {; or the final KB_TOKEN_END if none. */
const kb_token *kb_token_closer(const kb_token *open);
/* Returns the bracket that opens `close`, which is ) ] or >; or the first KB_TOKEN_END if none. */
const kb_token *kb_token_opener(const kb_token *close);
/* Returns the '>' that closes a template's '<', or NULL if the '<' is a comparison. */
const kb_token *kb_token_angle_closer(const kb_token *open);
/* Appends a token, with a space before it if the source has one there and `text` is not empty. */
void kb_token_append(kb_text *text, const kb_token *token);
/* Returns the tokens [first, end) on one line, spaced as by kb_token_append. */
char *kb_tokens_text(kb_arena *arena, const kb_token *first, const kb_token *end);
