#include "source/rewrite.h"

#include "source/declarations.h"
#include "source/launches.h"

typedef struct rewriter {
    kb_arena *arena;
    const kb_snapshot *snapshot;
    const char *text;
    kb_edits edits;
    const kb_token *device_end; /* The '}' of the device function being read. */
    unsigned serial;
} rewriter;

/* Replaces [start, end) without moving the rest of the line, so compiler messages keep their
 * columns. Shorter text is padded, and longer text gets a line marker. Very long lines do move. */
static void edit(rewriter *r, const char *start, const char *end, uint32_t line, const char *text)
{
    enum { MOST_COLUMNS = 200 };
    int column = 0, spare = (int)(end - start) - (int)strlen(text);
    while (column < MOST_COLUMNS && end - column > r->text && end[-column - 1] != '\n') column++;
    if (column < MOST_COLUMNS && column >= end - start)
        text = spare >= 0 ? kb_format(r->arena, "%s%*s", text, spare, "")
                          : kb_format(r->arena, "%s\n# %u\n%*s", text, line, column, "");
    kb_edit_replace(r->arena, &r->edits, start, end, text);
}

/* Replaces the tokens from `first` to `last`. If a bracket is unclosed, either may be KB_TOKEN_END,
 * which is outside the text. Then nothing changes, and the compiler reports the bracket. */
static void replace(rewriter *r, const kb_token *first, const kb_token *last, const char *text)
{
    if (first->kind && last->kind) edit(r, first->text, kb_token_end(last), first->line, text);
}

static void put_before(rewriter *r, const kb_token *at, const char *text)
{
    if (at->kind) edit(r, at->text, at->text, at->line, text);
}

static void put_after(rewriter *r, const kb_token *at, const char *text)
{
    if (at->kind) edit(r, kb_token_end(at), kb_token_end(at), at->line, text);
}

static const kb_token *statement_start(const kb_token *at)
{
    while (at[-1].kind && !(at[-1].kind == KB_TOKEN_MARK && strchr(";{}", *at[-1].text))) at--;
    return at;
}

/* Returns the string literal "file:line: what" for the token `at`. */
static const char *located(rewriter *r, const kb_token *at, const char *what)
{
    const char *path =
        at->file < r->snapshot->files.count ? r->snapshot->files.items[at->file].path : "a header";
    kb_text text = kb_text_new(r->arena);
    kb_text_quote(&text, kb_format(r->arena, "%s:%u: %s", path, at->line, what));
    return text.data;
}

/* Rewrites the `<<<...>>>` that starts at `open`. Returns the last token that it consumed. */
static const kb_token *rewrite_launch(rewriter *r, const kb_token *open)
{
    kb_launch_text launch;
    if (!kb_launch_read(open, &launch)) return open + 2; /* The compiler reports it. */
    put_before(r, launch.first,
               kb_format(r->arena, "(::__kb::Config(%s), ",
                         kb_tokens_text(r->arena, open + 3, launch.close)));
    replace(r, open, launch.close + 2, "");
    put_after(r, launch.last, ")");
    return launch.close + 2;
}

/* Returns the body's '{' for a __global__ or __device__ `qualifier`; NULL if no body follows. */
static const kb_token *enter_device_function(rewriter *r, const kb_token *qualifier)
{
    const kb_token *body = kb_token_find_mark(qualifier, "{;");
    if (!kb_token_is(body, "{") || kb_token_find_mark(qualifier, "(={") == body ||
        kb_token_is(body - 1, "="))
        return NULL;
    if (!kb_token_closer(body)->kind) return NULL;
    if (qualifier > r->device_end) r->device_end = kb_token_closer(body);
    return body;
}

/* Guesses whether each thread handles one element, by a 32-bit index. A wrong guess only costs
 * speed. Such a kernel gets a second loop, which gcc can vectorise: see run_row in kb_cpu.h. */
static bool is_elementwise(const kb_token *body)
{
    bool has_index = false;
    for (const kb_token *at = body, *end = kb_token_closer(body); at < end; at++) {
        if (kb_token_in(at, "for while __shared__ __sync* __shfl*")) return false;
        if (!kb_token_in(at, "blockIdx blockDim") || !kb_token_is(at + 2, "x")) continue;
        if (kb_token_is(at - 1, ")") || (kb_token_is(at - 1, "(") && kb_token_is(at + 3, ")")))
            return false;
        has_index = true;
    }
    return has_index;
}

static void rewrite_kernel(rewriter *r, const kb_token *qualifier)
{
    const kb_token *body = enter_device_function(r, qualifier);
    /* Mark only definitions, since an attribute cannot follow `void *` or precede `extern "C"`. */
    replace(r, qualifier, qualifier,
            body && !kb_token_is(qualifier + 1, "extern") ? "__attribute__((used))" : "");
    if (!body) return;
    put_after(
        r, body,
        kb_format(r->arena, " ::__kb::launch<%d>(__func__, [=]() mutable {", is_elementwise(body)));
    put_before(r, kb_token_closer(body), "::__kb::end_body(); }); ");
}

/* Turns `extern __shared__ T a[];` into a reference to the worker thread's fixed-address buffer. */
static void rewrite_dynamic_shared(rewriter *r, const kb_token *keyword, const kb_token *first,
                                   const kb_token *end)
{
    replace(r, keyword, keyword, "typedef");
    kb_text references = kb_text_new(r->arena);
    for (const kb_token *at = first; at < end; at++) {
        if (kb_attribute_end(at)) {
            replace(r, at, kb_attribute_end(at), ""); /* The buffer is already page-aligned. */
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
    put_after(r, end, references.data);
}

/* __shared__ becomes thread_local, since each worker thread runs one block at a time. */
static void rewrite_shared(rewriter *r, const kb_token *qualifier)
{
    const kb_token *first = statement_start(qualifier), *end = kb_token_find_mark(qualifier, ";"),
                   *storage = NULL;
    for (const kb_token *at = first; at < end; at++)
        if (kb_token_in(at, "extern static")) storage = at;
    if (storage && kb_token_is(storage, "extern") && end->kind) {
        replace(r, qualifier, qualifier, "");
        rewrite_dynamic_shared(r, storage, first, end);
        return;
    }
    /* CUDA allows alignas after __shared__, but C++ needs it before every specifier, so move it. */
    for (const kb_token *at = qualifier + 1; kb_token_is(at, "alignas") && kb_attribute_end(at);
         at = kb_attribute_end(at) + 1) {
        const kb_token *close = kb_attribute_end(at);
        if (!close->kind) break;
        put_before(r, storage && storage < qualifier ? storage : qualifier,
                   kb_format(r->arena, "%s ", kb_tokens_text(r->arena, at, close + 1)));
        replace(r, at, close, "");
    }
    replace(r, qualifier, qualifier, storage ? "thread_local" : "static thread_local");
}

/* Translates PTX that reads a lane register, such as `"mov.u32 %0, %%laneid;" : "=r"(x)`, for which
 * CUDA C++ has no function. Returns the value as C++, or NULL for any other PTX. */
static const char *lane_register(rewriter *r, const kb_token *open)
{
    static const char *const values[][2] = {{"laneid", "::__kb::lane()"},
                                            {"lanemask_eq", "1u << ::__kb::lane()"},
                                            {"lanemask_lt", "(1u << ::__kb::lane()) - 1"},
                                            {"lanemask_le", "(2u << ::__kb::lane()) - 1"},
                                            {"lanemask_ge", "~0u << ::__kb::lane()"},
                                            {"lanemask_gt", "~1u << ::__kb::lane()"}};
    const kb_token *close = kb_token_closer(open);
    if (close - open < 7 || !kb_token_is(open + 4, "(") || kb_token_closer(open + 4) + 1 != close)
        return NULL;
    const char *text = kb_without_spaces(r->arena, kb_tokens_text(r->arena, open + 1, open + 4));
    for (size_t i = 0; i < 2 * KB_COUNT(values); i++)
        if (kb_equal(text, kb_format(r->arena, "\"mov.u32%%0,%s%s;\":\"=r\"", i % 2 ? "%" : "%%",
                                     values[i / 2][0])))
            return values[i / 2][1];
    return NULL;
}

static void rewrite_asm(rewriter *r, const kb_token *keyword)
{
    const kb_token *open = keyword + 1;
    while (open->kind == KB_TOKEN_WORD) open++;
    if (!kb_token_is(open, "(") || !kb_token_closer(open)->kind) return;
    const kb_token *close = kb_token_closer(open);
    if (kb_token_is(open + 1, "\"\"")) {
        if (kb_equal(kb_without_spaces(r->arena, kb_tokens_text(r->arena, open + 2, close)),
                     ":::\"memory\""))
            replace(r, keyword, close, "::__kb::spin()");
        return;
    }
    const char *value = lane_register(r, open);
    replace(r, keyword, close,
            value ? kb_format(r->arena, "%s = %s", kb_tokens_text(r->arena, open + 4, close), value)
                  : kb_format(r->arena, "::__kb::stop(KB_GUEST_UNSUPPORTED, %s)",
                              located(r, keyword, "inline PTX")));
}

/* Guesses whether the tokens change nothing: no assignment, ++ or --, and no call that might. */
static bool only_reads(const kb_token *at, const kb_token *end)
{
    static const char harmless[] = "if __syncthreads* __syncwarp __any_sync __all_sync "
                                   "__ballot_sync __shfl_sync __ldg __ldca __ldcs __ldlu";
    for (; at < end; at++) {
        if (kb_token_is(at + 1, "(") && (at->kind == KB_TOKEN_WORD || strchr(">])", *at->text)) &&
            at + 1 < end && !kb_token_in(at, harmless))
            return false;
        if (at->kind != KB_TOKEN_MARK) continue;
        if (kb_starts_with(at->text, "++") || kb_starts_with(at->text, "--") ||
            kb_starts_with(at->text, "<<=") || kb_starts_with(at->text, ">>="))
            return false;
        if (*at->text == '=' && at->text[1] != '=' && !strchr("=!<>", at->text[-1])) return false;
    }
    return true;
}

/* Applies only_reads to the body of a `while` or `do` loop whose condition ends at `close`. */
static bool body_only_reads(const kb_token *keyword, const kb_token *close)
{
    const kb_token *body = close + 1;
    if (kb_token_is(body, "{")) return only_reads(body, kb_token_closer(body));
    if (!kb_token_is(body, ";"))
        return !kb_token_in(body, "if do") && only_reads(body, kb_token_find_mark(body, ";"));
    if (kb_token_is(keyword - 1, "}"))
        body = kb_token_opener(keyword - 1);
    else if (kb_token_is(keyword - 1, ";"))
        body = statement_start(keyword - 1) + 1;
    return !body->kind || !kb_token_is(body - 1, "do") || only_reads(body, keyword);
}

/* A loop that changes nothing, such as `while (!*flag);`, must be waiting for another thread. Its
 * condition gets a call that lets other threads run, and makes the compiler reread the flag. */
static void rewrite_while(rewriter *r, const kb_token *keyword)
{
    if (!kb_token_is(keyword + 1, "(")) return;
    const kb_token *close = kb_token_closer(keyword + 1);
    if (!close->kind || !only_reads(keyword + 2, close) || !body_only_reads(keyword, close)) return;
    put_before(r, keyword + 1, "(");
    put_after(r, close, " && ::__kb::goes_on())");
}

/* Makes clock() let other threads run. clock64() does so in a stand-in, but libc owns this name. */
static void rewrite_clock(rewriter *r, const kb_token *name)
{
    if (kb_token_is(name + 1, "(") && kb_token_is(name + 2, ")") &&
        !kb_token_is_name_or_type(name - 1) && !kb_token_is_qualified(name))
        replace(r, name, name + 2, "(::__kb::spin(), clock())");
}

/* The last token of `reinterpret_cast<T *>(p)`, `(T *)(p)` or `(T *)&a[i]` at `first`; or NULL. */
static const kb_token *pointer_cast_end(const kb_token *first)
{
    if (kb_token_is(first, "reinterpret_cast") && kb_token_is(first + 1, "<")) {
        const kb_token *close = kb_token_angle_closer(first + 1);
        return close && kb_token_is(close + 1, "(") ? kb_token_closer(close + 1) : NULL;
    }
    const kb_token *last = first + 1;
    while (last->kind == KB_TOKEN_WORD) last++;
    if (!kb_token_is(first, "(") || kb_token_is_name_or_type(first - 1) || last == first + 1 ||
        !kb_token_is(last, "*") || !kb_token_is(last + 1, ")"))
        return NULL;
    last += 2 + kb_token_is(last + 2, "&");
    if (last->kind != KB_TOKEN_WORD && !kb_token_is(last, "(")) return NULL;
    if (kb_token_is(last, "(")) last = kb_token_closer(last);
    while (last->kind && kb_token_is(last + 1, "[")) last = kb_token_closer(last + 1);
    return last->kind && last[1].kind && strchr(");,=+", *last[1].text) && last[1].text[1] != '+'
               ? last
               : NULL;
}

/* Adds an alignment check to a cast that is dereferenced at once. Other casts are left alone, since
 * code may test a pointer's alignment after casting it. */
static void check_cast(rewriter *r, const kb_token *first)
{
    const kb_token *last = pointer_cast_end(first), *open = first, *close = last;
    if (!last || !last->kind) return;
    if (kb_token_is(first - 1, "(") && !kb_token_is_name_or_type(first - 2))
        close = kb_token_closer(--open);
    if (!close->kind || !(kb_token_is(open - 1, "*") || kb_token_is(close + 1, "["))) return;
    put_before(r, first, " ::__kb::aligned(");
    put_after(r, last, ")");
}

static void rewrite_word(rewriter *r, const kb_token *at)
{
    if (at < r->device_end) {
        if (at->file != KB_FILE_SYSTEM && kb_token_in(at, "asm __asm __asm__")) rewrite_asm(r, at);
        if (kb_token_is(at, "while")) rewrite_while(r, at);
        if (kb_token_is(at, "clock")) rewrite_clock(r, at);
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
                               const kb_tokens *tokens, bool checks_casts)
{
    rewriter r = {.arena = arena, .snapshot = snapshot, .text = text, .device_end = tokens->items};
    for (const kb_token *at = tokens->items + 1; at->kind; at++) {
        if (checks_casts && at < r.device_end && at->file != KB_FILE_SYSTEM) check_cast(&r, at);
        if (at->kind == KB_TOKEN_WORD)
            rewrite_word(&r, at);
        else if (kb_token_starts_launch(at))
            at = rewrite_launch(&r, at);
    }
    return kb_edits_apply(arena, &r.edits, text);
}
