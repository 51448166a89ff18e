#include "source/rewrite.h"

#include "source/declarations.h"

typedef struct rewriter {
    kb_arena *arena;
    const kb_snapshot *snapshot;
    kb_edits edits;
    const kb_token *device_end; /* The '}' of the device function being read. */
    kb_map volatiles;           /* The volatile pointers and arrays declared in it. */
    kb_map outer_volatiles;     /* Those declared outside any. */
    unsigned serial;
    const kb_token *declared; /* The next name that declares a volatile, and so is no use of it. */
} rewriter;

static void replace(rewriter *r, const kb_token *first, const kb_token *last, const char *text)
{
    kb_edit_replace(r->arena, &r->edits, first->text, kb_token_end(last), text);
}

static bool is_name_or_type(const kb_token *at)
{
    return at->kind == KB_TOKEN_WORD && !kb_token_in(at, "return else do");
}

static const kb_token *statement_start(const kb_token *at)
{
    while (at[-1].kind && !(at[-1].kind == KB_TOKEN_MARK && strchr(";{}", *at[-1].text))) at--;
    return at;
}

/* The first of `marks` outside brackets, or the end. */
static const kb_token *find_mark(const kb_token *at, const char *marks)
{
    for (; at->kind; at++) {
        if (at->kind != KB_TOKEN_MARK) continue;
        if (strchr(marks, *at->text)) break;
        if (strchr("([{", *at->text)) at = kb_token_closer(at);
        if (!at->kind) break;
    }
    return at;
}

/* A string literal that names this line. */
static const char *located(rewriter *r, const kb_token *at, const char *what)
{
    const char *path =
        at->file < r->snapshot->files.count ? r->snapshot->files.items[at->file].path : "a header";
    kb_text text = kb_text_new(r->arena);
    kb_text_quote(&text, kb_format(r->arena, "%s:%u: %s", path, at->line, what));
    return text.data;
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
            /* In `if (x) (*kernel)<<<...>>>`, one group in parentheses is all there is. */
            if (*at->text == ')' && kb_token_is(open - 1, ")")) return first;
            continue;
        }
        if (!is_name_or_type(at)) return first;
        first = at - kb_token_is(at - 1, "template");
        if (!kb_token_is(first - 1, "::") && !kb_token_is(first - 1, ".") &&
            !kb_token_is(first - 1, "->"))
            return first;
        first--;
    }
}

/* Returns the last token it used. */
static const kb_token *rewrite_launch(rewriter *r, const kb_token *open)
{
    const kb_token *close = open + 3;
    while ((close = find_mark(close, ">;"))->kind && *close->text == '>' &&
           !(kb_token_is_triple(close, ">") && kb_token_is(close + 3, "(")))
        close++;
    /* Anything malformed is left for the compiler to report. */
    if (!kb_token_is(close, ">") || !kb_token_closer(close + 3)->kind) return open + 2;
    kb_edit_insert(
        r->arena, &r->edits, callee_start(open)->text,
        kb_format(r->arena, "(::__kb::Config(%s), ", kb_tokens_text(r->arena, open + 3, close)));
    replace(r, open, close + 2, "");
    kb_edit_insert(r->arena, &r->edits, kb_token_end(kb_token_closer(close + 3)), ")");
    return close + 2;
}

/* At __global__ or __device__. Returns the function's '{', or NULL for any other declaration. */
static const kb_token *enter_device_function(rewriter *r, const kb_token *qualifier)
{
    const kb_token *body = find_mark(qualifier, "{;");
    if (!kb_token_is(body, "{") || find_mark(qualifier, "(={") == body ||
        kb_token_is(body - 1, "="))
        return NULL;
    if (!kb_token_closer(body)->kind) return NULL;
    if (qualifier > r->device_end) {
        r->device_end = kb_token_closer(body);
        r->volatiles = (kb_map){0};
    }
    return body;
}

static void rewrite_kernel(rewriter *r, const kb_token *qualifier)
{
    const kb_token *body = enter_device_function(r, qualifier);
    /* After `void *` or before `extern "C"` an attribute is out of place. */
    replace(r, qualifier, qualifier,
            body && !kb_token_is(qualifier + 1, "extern") ? "__attribute__((used))" : "");
    if (!body) return;
    kb_edit_insert(r->arena, &r->edits, kb_token_end(body),
                   " ::__kb::launch(__func__, [=]() mutable {");
    kb_edit_insert(r->arena, &r->edits, kb_token_closer(body)->text, "}); ");
}

/* `extern __shared__ T a[];` becomes a reference to the worker's buffer, whose address is fixed. */
static void rewrite_dynamic_shared(rewriter *r, const kb_token *keyword, const kb_token *first,
                                   const kb_token *end)
{
    replace(r, keyword, keyword, "typedef");
    kb_text references = kb_text_new(r->arena);
    for (const kb_token *at = first; at < end; at++) {
        if (kb_attribute_end(at)) {
            replace(r, at, kb_attribute_end(at), ""); /* The buffer is aligned to a page. */
            at = kb_attribute_end(at);
        } else if (at->kind == KB_TOKEN_WORD && kb_token_is(at + 1, "[") &&
                   !kb_token_is(at - 1, "[")) {
            const char *type = kb_format(r->arena, "__kb_shared_%u", r->serial++);
            replace(r, at, at, type);
            kb_text_printf(
                &references,
                " static thread_local %s &%.*s = *(%s *)kb_guest_table->dynamic_shared();", type,
                (int)at->size, at->text, type);
        }
    }
    kb_edit_insert(r->arena, &r->edits, kb_token_end(end), references.data);
}

/* A worker runs one block at a time, so what is per thread there is per block. */
static void rewrite_shared(rewriter *r, const kb_token *qualifier)
{
    const kb_token *first = statement_start(qualifier), *end = find_mark(qualifier, ";"),
                   *storage = NULL;
    for (const kb_token *at = first; at < end; at++)
        if (kb_token_in(at, "extern static")) storage = at;
    if (storage && kb_token_is(storage, "extern") && end->kind) {
        replace(r, qualifier, qualifier, "");
        rewrite_dynamic_shared(r, storage, first, end);
        return;
    }
    /* alignas must come before every specifier, wherever CUDA let it stand. */
    for (const kb_token *at = qualifier + 1; kb_token_is(at, "alignas") && kb_attribute_end(at);
         at = kb_attribute_end(at) + 1) {
        const kb_token *close = kb_attribute_end(at);
        kb_edit_insert(r->arena, &r->edits,
                       (storage && storage < qualifier ? storage : qualifier)->text,
                       kb_format(r->arena, "%s ", kb_tokens_text(r->arena, at, close + 1)));
        replace(r, at, close, "");
    }
    replace(r, qualifier, qualifier, storage ? "thread_local" : "static thread_local");
}

static void rewrite_asm(rewriter *r, const kb_token *keyword)
{
    const kb_token *open = keyword + 1;
    while (open->kind == KB_TOKEN_WORD) open++;
    if (!kb_token_is(open, "(") || !kb_token_closer(open)->kind || kb_token_is(open + 1, "\"\""))
        return;
    replace(r, keyword, kb_token_closer(open),
            kb_format(r->arena, "::__kb::stop(KB_GUEST_UNSUPPORTED, %s)",
                      located(r, keyword, "inline PTX")));
}

/* Notes the pointers and arrays of a declaration. One too many does no harm. */
static void note_volatile(rewriter *r, const kb_token *qualifier)
{
    for (const kb_token *at = qualifier; at == qualifier || kb_token_is(at, ",");
         at = find_mark(at + 1, ",;){")) {
        const kb_token *end = find_mark(at + 1, "=,;)[{"), *name = end - 1;
        if (name->kind != KB_TOKEN_WORD ||
            (!kb_token_is(end, "[") && find_mark(at + 1, "*;") > name))
            continue;
        if (!r->declared || r->declared < qualifier) r->declared = name;
        char *key = kb_copy(r->arena, name->text, name->size);
        *kb_map_at(r->arena, qualifier < r->device_end ? &r->volatiles : &r->outer_volatiles, key) =
            key;
    }
}

/* Whether `at`, which follows a comma, is one more declarator of a declaration. */
static bool continues_declaration(const kb_token *at)
{
    if (kb_token_is(find_mark(at, ");"), ")")) return false;
    at = statement_start(at);
    return is_name_or_type(at) &&
           (at[1].kind == KB_TOKEN_WORD || (kb_token_is(at + 1, "*") && !kb_token_is(at + 2, "=")));
}

/* The last token of `v[i][j]`, `*v` or `*(v + i)` around the name at `at`; NULL for any other use.
 */
static const kb_token *element_around(const kb_token *at, const kb_token **out_first)
{
    const kb_token *last = at, *star = at - 1 - kb_token_is(at - 1, "(");
    *out_first = at;
    while (kb_token_is(last + 1, "[") && kb_token_closer(last + 1)->kind)
        last = kb_token_closer(last + 1);
    if (last != at) {
        bool declares = is_name_or_type(at - 1);
        declares |= kb_token_is(at - 1, "*") &&
                    kb_token_in(at - 2, KB_BUILTIN_TYPE_WORDS " const volatile");
        return declares || kb_token_is(at - 1, "&") || kb_token_is(at - 1, ".") ||
                       kb_token_is(at - 1, "->")
                   ? NULL
                   : last;
    }
    if (!kb_token_is(star, "*") || is_name_or_type(star - 1) || strchr("*>", *star[-1].text) ||
        !at[1].kind)
        return NULL;
    /* The name is a pointer, so the star multiplies only in `n * (p - q)`. */
    if (star + 1 != at && !kb_token_is(at + 1, "+")) return NULL;
    *out_first = star;
    return star + 1 == at ? (kb_token_is(at + 1, "->") || kb_token_is(at + 1, ".") ? NULL : at)
                          : kb_token_closer(star + 1);
}

/* Has each access to a volatile element pass through __kb::watch, which kb_cpu.h explains. */
static void watch_volatile(rewriter *r, const kb_token *name)
{
    const char *key = kb_copy(r->arena, name->text, name->size);
    if (!kb_map_get(&r->volatiles, key) && !kb_map_get(&r->outer_volatiles, key)) return;
    if (name == r->declared) return;
    const kb_token *first, *last = element_around(name, &first), *after = last;

    if (!last || !last->kind || (kb_token_is(first - 1, ",") && continues_declaration(first)))
        return;
    while (kb_token_is(after + 1, ".") && after[2].kind) after += 2;
    const char *next = after[1].text;
    bool writes =
        (*next == '=' && next[1] != '=') || (*next && strchr("+-*/%&|^", *next) && next[1] == '=');
    kb_edit_insert(r->arena, &r->edits, first->text, " ::__kb::watch(");
    kb_edit_insert(
        r->arena, &r->edits, kb_token_end(last),
        kb_format(
            r->arena, ", %d, %s)", writes,
            located(r, name, "exchanging values through volatile memory with no __syncwarp()")));
}

static void rewrite_word(rewriter *r, const kb_token *at)
{
    if (at->file != KB_FILE_SYSTEM && kb_token_is(at, "volatile")) note_volatile(r, at);
    if (at->file != KB_FILE_SYSTEM && at < r->device_end) {
        if (kb_token_in(at, "asm __asm __asm__")) rewrite_asm(r, at);
        if (r->volatiles.count || r->outer_volatiles.count) watch_volatile(r, at);
    }
    if (*at->text != '_') return;
    if (kb_token_is(at, "__global__")) {
        rewrite_kernel(r, at);
    } else if (kb_token_is(at, "__shared__")) {
        rewrite_shared(r, at);
    } else if (kb_token_in(at, "__device__ __host__ __constant__ __managed__")) {
        if (kb_token_is(at, "__device__")) enter_device_function(r, at);
        replace(r, at, at, "");
    } else if (kb_token_is(at, "__noinline__") && !strchr("(,:", *at[-1].text)) {
        replace(r, at, at, ""); /* CUDA's qualifier, not gcc's attribute. */
    }
}

const char *kb_rewrite_for_cpu(kb_arena *arena, const kb_snapshot *snapshot, const char *text,
                               const kb_tokens *tokens)
{
    rewriter r = {.arena = arena, .snapshot = snapshot, .device_end = tokens->items};
    for (const kb_token *at = tokens->items + 1; at->kind; at++) {
        if (at->kind == KB_TOKEN_WORD)
            rewrite_word(&r, at);
        else if (kb_token_is_triple(at, "<") && !kb_token_is(at - 1, "operator"))
            at = rewrite_launch(&r, at);
    }
    kb_text out = kb_text_new(arena);
    kb_edits_apply(&r.edits, text, &out);
    return out.data;
}
