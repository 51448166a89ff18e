/* Parameter lists of functions and templates. */
#include "source/declarations.h"

#define QUALIFIERS \
    "const volatile register __restrict* __grid_constant__ struct union enum class typename"

const kb_token *kb_attribute_end(const kb_token *at)
{
    if (kb_token_is(at, "[") && kb_token_is(at + 1, "[")) return kb_token_closer(at);
    bool takes_arguments =
        kb_token_in(at, "__attribute__ __declspec alignas __align__ __launch_bounds__ "
                        "__cluster_dims__ __maxnreg__ _Pragma __asm__ __asm asm noexcept throw");
    return takes_arguments && kb_token_is(at + 1, "(") ? kb_token_closer(at + 1) : NULL;
}

/* The last token of the bracketed group that starts at `at`, or `at` itself. */
static const kb_token *group_end(const kb_token *at)
{
    const kb_token *end = kb_attribute_end(at);
    if (end) return end;
    if (at->kind != KB_TOKEN_MARK) return at;
    if (strchr("([{", *at->text)) return kb_token_closer(at);
    end = *at->text == '<' && at[-1].kind == KB_TOKEN_WORD ? kb_token_angle_closer(at) : NULL;
    return end ? end : at;
}

static const kb_token *find_name(const kb_token *first, const kb_token *end, bool of_template)
{
    const kb_token *name = NULL;
    bool seen_type = false;
    for (const kb_token *at = first; at < end; at = group_end(at) + 1) {
        if (kb_token_is(at, "(") && strchr("*&", *at[1].text)) { /* float (*rows)[4] */
            const kb_token *inner = kb_token_closer(at) - 1;
            return inner->kind == KB_TOKEN_WORD && !kb_token_in(inner, QUALIFIERS) ? inner : NULL;
        }
        if (at->kind != KB_TOKEN_WORD || kb_attribute_end(at)) continue;
        if (kb_token_in(at, QUALIFIERS)) {
            seen_type |= of_template && kb_token_in(at, "class typename");
            continue;
        }
        bool is_type = !seen_type || kb_token_in(at, KB_BUILTIN_TYPE_WORDS) ||
                       kb_token_is(at - 1, "::") || kb_token_is(at + 1, "::") ||
                       kb_token_is(at + 1, "<");
        name = is_type ? NULL : at;
        seen_type = true;
    }
    return name;
}

static kb_decl_param scan_param(kb_arena *arena, const kb_token *first, const kb_token *end,
                                bool of_template)
{
    const kb_token *equals = first;
    while (equals < end && !kb_token_is(equals, "=")) equals = group_end(equals) + 1;
    if (equals > end) equals = end;
    const kb_token *name = find_name(first, equals, of_template);

    kb_text text = kb_text_new(arena), bare = kb_text_new(arena);
    for (const kb_token *at = first; at < equals; at++) {
        const kb_token *attribute = kb_attribute_end(at);
        if (attribute || kb_token_is(at, "__grid_constant__")) {
            at = attribute ? attribute : at;
            continue;
        }
        kb_token_append(&text, at);
        if (kb_token_is(at, "[") && kb_token_is(at + 1, "]"))
            kb_text_put(&bare, "*");
        else if (at != name && !kb_token_in(at, QUALIFIERS) &&
                 !(kb_token_is(at, "]") && kb_token_is(at - 1, "[")))
            kb_token_put(&bare, at);
    }
    return (kb_decl_param){name ? kb_token_string(arena, name) : "", text.data,
                           kb_tokens_text(arena, equals + 1, end), bare.data, equals};
}

kb_decl_params kb_params_scan(kb_arena *arena, const kb_token *open, const kb_token *close)
{
    kb_decl_params params = {0};
    if (close == open + 2 && kb_token_is(open + 1, "void")) return params;
    for (const kb_token *first = open + 1, *at = first; first < close; first = ++at) {
        while (at < close && !kb_token_is(at, ",")) at = group_end(at) + 1;
        if (at > close) at = close;
        KB_APPEND(arena, params, scan_param(arena, first, at, kb_token_is(open, "<")));
    }
    return params;
}
