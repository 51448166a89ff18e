#include "source/rewrite.h"

#include "source/declarations.h"

typedef struct rewriter {
    kb_arena *arena;
    const kb_snapshot *snapshot;
    kb_edits edits;
    const kb_token *device_end; /* The '}' of the device function being read. */
    kb_map volatiles;           /* The volatile pointers and arrays declared in it. */
    unsigned serial;
} rewriter;

static void replace(rewriter *r, const kb_token *first, const kb_token *last, const char *text)
{
    kb_edit_replace(r->arena, &r->edits, first->text, kb_token_end(last), text);
}

static bool is_triple(const kb_token *at, const char *mark)
{
    return kb_token_is(at, mark) && kb_token_is(at + 1, mark) && kb_token_is(at + 2, mark);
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

/* An expression that stops the kernel and names this line. */
static const char *refusal(rewriter *r, const kb_token *at, const char *what)
{
    const char *path =
        at->file < r->snapshot->files.count ? r->snapshot->files.items[at->file].path : "a header";
    kb_text text = kb_text_new(r->arena);
    kb_text_put(&text, "::__kb::stop(KB_GUEST_UNSUPPORTED, ");
    kb_text_quote(&text, kb_format(r->arena, "%s:%u: %s", path, at->line, what));
    kb_text_put(&text, ")");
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
        if (at->kind != KB_TOKEN_WORD || kb_token_in(at, "return else do")) return first;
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
           !(is_triple(close, ">") && kb_token_is(close + 3, "(")))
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
                   kb_token_is(at + 2, "]")) {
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
    const kb_token *first = qualifier, *end = find_mark(qualifier, ";"), *storage = NULL;
    while (first[-1].kind && !(first[-1].kind == KB_TOKEN_MARK && strchr(";{}", *first[-1].text)))
        first--;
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
    replace(r, keyword, kb_token_closer(open), refusal(r, keyword, "inline PTX"));
}

static void note_volatile(rewriter *r, const kb_token *qualifier)
{
    const kb_token *name = find_mark(qualifier, "=,;)[") - 1;
    if (name->kind != KB_TOKEN_WORD) return;
    char *key = kb_copy(r->arena, name->text, name->size);
    *kb_map_at(r->arena, &r->volatiles, key) = key;
}

static bool is_volatile_element(const rewriter *r, const kb_token *at)
{
    return at->kind == KB_TOKEN_WORD && kb_token_is(at + 1, "[") &&
           kb_map_get(&r->volatiles, kb_copy(r->arena, at->text, at->size));
}

/* `v[i] += v[i + 16];` on a volatile array with no barrier after it counts on a warp's lanes moving
 * in step. Here they take turns, and the sum would be wrong. */
static void refuse_lockstep(rewriter *r, const kb_token *target)
{
    const kb_token *at = kb_token_closer(target + 1), *end = find_mark(target, ";)}");
    if (!kb_token_is(end, ";") || at + 2 >= end ||
        !(kb_token_is(at + 1, "=") || kb_token_is(at + 2, "=")))
        return;
    while (at < end && !is_volatile_element(r, at)) at++;
    if (at == end) return;
    const kb_token *following = end + 1;
    while (following < r->device_end && kb_token_is(following, "}")) following++;
    for (at = following; at < r->device_end && !kb_token_is(at, ";"); at++)
        if (kb_token_in(at, "__sync* sync")) return;
    const char *what = "exchanging values through volatile memory with no __syncwarp()";
    kb_edit_insert(r->arena, &r->edits, end->text,
                   kb_format(r->arena, ", %s", refusal(r, target, what)));
}

static void rewrite_word(rewriter *r, const kb_token *at)
{
    if (at < r->device_end && at->file != KB_FILE_SYSTEM) {
        if (kb_token_in(at, "asm __asm __asm__")) rewrite_asm(r, at);
        if (kb_token_is(at, "volatile")) note_volatile(r, at);
        if (r->volatiles.count && is_volatile_element(r, at)) refuse_lockstep(r, at);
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
        else if (is_triple(at, "<") && !kb_token_is(at - 1, "operator"))
            at = rewrite_launch(&r, at);
    }
    kb_text out = kb_text_new(arena);
    kb_edits_apply(&r.edits, text, &out);
    return out.data;
}
