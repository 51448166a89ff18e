/* Finds kernel launches, `kernel<<<configuration>>>(arguments)`, among tokens. */
#pragma once

#include "source/lexer.h"

typedef struct kb_launch_text {
    const kb_token *first;        /* The start of the expression that names the kernel. */
    const kb_token *open, *close; /* The first '<' and the first '>'. */
    const kb_token *last;         /* The ')' after the arguments. */
} kb_launch_text;

static inline bool kb_token_starts_launch(const kb_token *at)
{
    return *at->text == '<' && kb_token_is_triple(at, "<") && !kb_token_is(at - 1, "operator");
}

/* Reads the launch whose `<<<` is at `open`. Returns false if it is malformed. */
bool kb_launch_read(const kb_token *open, kb_launch_text *out);

/* Returns the first token outside brackets that is one of `marks`, or the end token. */
const kb_token *kb_token_find_mark(const kb_token *at, const char *marks);

static inline bool kb_token_is_name_or_type(const kb_token *at)
{
    return at->kind == KB_TOKEN_WORD && !kb_token_in(at, "return else do");
}

static inline bool kb_token_is_qualified(const kb_token *name)
{
    return kb_token_is(name - 1, "::") || kb_token_is(name - 1, ".") || kb_token_is(name - 1, "->");
}
