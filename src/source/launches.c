#include "source/launches.h"

const kb_token *kb_token_find_mark(const kb_token *at, const char *marks)
{
    for (; at->kind; at++) {
        if (at->kind != KB_TOKEN_MARK) continue;
        if (strchr(marks, *at->text)) break;
        if (strchr("([{", *at->text)) at = kb_token_closer(at);
        if (!at->kind) break;
    }
    return at;
}

/* The first token of the expression that names the kernel in front of `<<<`. */
static const kb_token *callee_start(const kb_token *launch)
{
    const kb_token *first = launch;
    for (;;) {
        const kb_token *at = first - 1;
        if (at->kind == KB_TOKEN_MARK && at->size == 1 && strchr(")]>", *at->text)) {
            const kb_token *open = kb_token_opener(at);
            if (!open->kind) return first;
            if (*at->text == ')' && kb_token_in(open - 1, "if for while switch constexpr"))
                return first;
            first = open;
            /* In `if (x) (*kernel)<<<...>>>`, the kernel is only the last group in parentheses. */
            if (*at->text == ')' && kb_token_is(open - 1, ")")) return first;
            continue;
        }
        if (!kb_token_is_name_or_type(at)) return first;
        first = at - kb_token_is(at - 1, "template");
        if (!kb_token_is_qualified(first)) return first;
        first--;
    }
}

bool kb_launch_read(const kb_token *open, kb_launch_text *out)
{
    const kb_token *close = open + 3;
    while ((close = kb_token_find_mark(close, ">;"))->kind && *close->text == '>' &&
           !(kb_token_is_triple(close, ">") && kb_token_is(close + 3, "(")))
        close++;
    if (!kb_token_is(close, ">") || !kb_token_closer(close + 3)->kind) return false;
    *out = (kb_launch_text){callee_start(open), open, close, kb_token_closer(close + 3)};
    return true;
}
