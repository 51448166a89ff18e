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
    uint32_t file; /* Left to whoever collects the tokens. */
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
/* The next token if it is on the same logical line, as the rest of a directive is; else an end. */
kb_token kb_lex_in_line(kb_lexer *lexer);
/* The size of the blank that web pages use for a space (no-break and the like) at `at`, or 0. */
size_t kb_odd_space(const char *at);

/* Adds a token's text. A name is added as UTF-8, though gcc's preprocessor writes \U000000f6. */
void kb_token_put(kb_text *text, const kb_token *token);
char *kb_token_string(kb_arena *arena, const kb_token *token); /* The same, as a string. */
/* The reverse, for NVRTC, which reads no other form: source text whose names are ASCII, with
 * `escape` for the backslash of each \u00f6. */
const char *kb_with_ascii_names(kb_arena *arena, const char *source, char escape);

static inline bool kb_token_is(const kb_token *token, const char *text)
{
    return token->size == strlen(text) && !memcmp(token->text, text, token->size);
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

/* The rest work on arrays that begin and finish with a KB_TOKEN_END. */

static inline bool kb_token_is_triple(const kb_token *at, const char *mark)
{
    return kb_token_is(at, mark) && kb_token_is(at + 1, mark) && kb_token_is(at + 2, mark);
}

/* The bracket that closes `open`, which is one of ( [ {; or the end. */
const kb_token *kb_token_closer(const kb_token *open);
/* The bracket that opens `close`, which is one of ) ] >; or the beginning. */
const kb_token *kb_token_opener(const kb_token *close);
/* The '>' that closes a template's '<'; NULL if it is a comparison after all. */
const kb_token *kb_token_angle_closer(const kb_token *open);
/* Adds a token, after a space if the source has a gap before it and `text` is not empty. */
void kb_token_append(kb_text *text, const kb_token *token);
/* The tokens [first, end) on one line, spaced so. */
char *kb_tokens_text(kb_arena *arena, const kb_token *first, const kb_token *end);
