#include "compile/variable_traits.h"

#include <stdlib.h>

#include "reflect/demangle.h"

const char *kb_stable_name(const kb_job *job, size_t unit, bool is_internal, const char *symbol)
{
    kb_text name = kb_text_new(job->arena);
    if (is_internal && job->program->snapshot.unit_count > 1) kb_text_printf(&name, "%zu:", unit);
    symbol = kb_without_file_prefix(symbol);
    if (!kb_starts_with(symbol, "_Z")) {
        kb_text_printf(&name, "%zu%s", strlen(symbol), symbol);
        return name.data;
    }
    /* Drop what differs between compilers: the mangling's letters for nesting and internal linkage,
     * and unnamed namespaces, whose names change with each build. */
    for (symbol += 2; *symbol;) {
        char *word;
        size_t size = strtoul(symbol, &word, 10);
        if (size && size <= strlen(word)) {
            if (!kb_is_unnamed_scope(word)) kb_text_printf(&name, "%zu%.*s", size, (int)size, word);
            symbol = word + size;
        } else {
            if (!strchr("ZNLE", *symbol)) kb_text_add(&name, symbol, 1);
            symbol++;
        }
    }
    return name.data;
}

/* Returns the first name that a declaration declares. `at` is one of its specifiers. */
static const kb_token *declared_name(const kb_token *at, bool *out_is_const)
{
    *out_is_const = kb_token_in(at - 1, "const constexpr");
    for (; at[1].kind && !strchr(";=[({,", *at[1].text); at++) {
        const kb_token *closer = kb_token_is(at + 1, "<") ? kb_token_angle_closer(at + 1) : NULL;
        if (closer) at = closer - 1;
        *out_is_const =
            kb_token_in(at + 1, "const constexpr") || (*out_is_const && !kb_token_is(at + 1, "*"));
    }
    return at;
}

#define EACH_TOKEN(token, job)                                                 \
    for (size_t file = 0; file < (job)->program->snapshot.files.count; file++) \
        KB_EACH (token, (job)->outline.tokenized_files[file].tokens)

bool kb_source_mentions(const kb_job *job, const char *symbol)
{
    const char *name =
        kb_unqualified(kb_demangled_name(job->arena, kb_without_file_prefix(symbol)));
    KB_EACH (file, job->program->snapshot.files)
        if (strstr(file->text, name)) return true;
    return false;
}

bool kb_is_constant_static(const kb_job *job, const char *symbol)
{
    if (!kb_starts_with(symbol, "_ZZ")) return false;
    const char *name = kb_variable_name(job->arena, symbol);
    bool found = false, is_const;
    EACH_TOKEN(token, job)
    {
        if (!kb_token_in(token, "static") || !kb_token_is(declared_name(token, &is_const), name))
            continue;
        if (!is_const) return false;
        found = true;
    }
    return found;
}

bool kb_is_thread_local(const kb_job *job, const char *symbol)
{
    const char *name = kb_unqualified(kb_variable_name(job->arena, symbol));
    EACH_TOKEN(token, job)
    {
        if (!kb_token_in(token, "thread_local __thread")) continue;
        for (const kb_token *at = token; at->kind && !kb_token_is(at, ";"); at++)
            if (kb_token_is(at, name)) return true;
    }
    return false;
}

static bool is_assigned_at(const kb_token *name)
{
    if (kb_token_is(name - 1, "&") || (kb_token_is(name - 1, "(") && name[-2].kind &&
                                       kb_token_in(name - 2, "cudaMemcpyToSymbol*")))
        return true;
    if (kb_token_is(name - 1, ",")) {
        const kb_token *at = name;
        while (at->kind && !strchr(";{}", *at->text) && !kb_token_is(at, "cudaGetSymbolAddress"))
            at--;
        if (kb_token_is(at, "cudaGetSymbolAddress")) return true;
    }
    const kb_token *after = name + 1;
    while (after->kind && after[1].kind && strchr("[.", *after->text)) {
        after = *after->text == '[' ? kb_token_closer(after) : after + 1;
        after += after->kind != KB_TOKEN_END;
    }
    if (!after->kind) return false;
    if (kb_token_is(after, "=")) return !kb_token_is(after + 1, "=");
    return strchr("+-*/|&^", *after->text) &&
           (kb_token_is(after + 1, "=") ||
            (after[1].kind && *after[1].text == *after->text && strchr("+-", *after->text)));
}

static bool is_in_declaration(const kb_job *job, const kb_token *token)
{
    KB_EACH (decl, job->outline.decls)
        if (decl->kind == KB_DECL_VARIABLE && decl->name_token == token) return true;
    return false;
}

bool kb_may_be_assigned(const kb_job *job, const char *name)
{
    name = kb_unqualified(name);
    EACH_TOKEN(token, job)
    if (token->kind && kb_token_is(token, name) && !is_in_declaration(job, token) &&
        is_assigned_at(token))
        return true;
    return false;
}

static bool is_equality(const kb_token *first)
{
    return first->kind && strchr("=!", *first->text) && kb_token_is(first + 1, "=");
}

kb_strings kb_compared_functions(const kb_job *job)
{
    kb_map functions = {0};
    kb_strings found = {0};
    KB_EACH (decl, job->outline.decls)
        if (decl->kind == KB_DECL_FUNCTION && !kb_decl_is_device_only(decl))
            kb_set_add(job->arena, &functions, kb_unqualified(decl->name));
    EACH_TOKEN(token, job)
    {
        if (!is_equality(token)) continue;
        const kb_token *right = token + 2 + kb_token_is(token + 2, "&");
        while (right->kind && kb_token_is(right + 1, "::")) right += 2;
        const kb_token *sides[] = {token - 1, right};
        for (size_t i = 0; i < KB_COUNT(sides); i++) {
            const char *name = sides[i]->kind == KB_TOKEN_WORD && !kb_token_is(sides[i] + 1, "(")
                                   ? kb_token_string(job->arena, sides[i])
                                   : "";
            if (kb_map_get(&functions, name) && !kb_token_is(sides[i] - 1, ".") &&
                !kb_token_is(sides[i] - 1, "->"))
                KB_APPEND(job->arena, found, name);
        }
    }
    return found;
}

/* Whether `at` starts the declaration of a mutable local static with no constructor arguments. */
static bool starts_plain_static(const kb_token *at)
{
    if (!kb_token_is(at, "static") || !strchr("{;}", *at[-1].text)) return false;
    bool is_const;
    const kb_token *name = declared_name(at, &is_const);
    for (; at < name; at++)
        if (kb_token_in(at, "__shared__")) return false;
    return !is_const && !kb_token_is(name + 1, "(");
}

void kb_keep_statics(const kb_job *job, const kb_decl *function, kb_edits *edits)
{
    for (const kb_token *at = function->body; at && at < function->last; at++)
        if (starts_plain_static(at))
            kb_edit_insert(job->arena, edits, at->text, "__attribute__((used)) ");
}

bool kb_templates_have_state(const kb_job *job)
{
    KB_EACH (decl, job->outline.decls) {
        if (!(decl->flags & KB_DECL_TEMPLATE)) continue;
        if (decl->kind == KB_DECL_VARIABLE && !(decl->flags & KB_DECL_CONSTEXPR) &&
            !kb_token_in(decl->name_token - 1, "concept") &&
            !kb_token_in(decl->name_token - 2, "const"))
            return true;
        for (const kb_token *at = decl->first + 1; at < decl->last; at++)
            if (starts_plain_static(at)) return true;
    }
    return false;
}

bool kb_is_files_own_variable(const kb_job *job, const kb_decl *decl)
{
    if (decl->kind != KB_DECL_VARIABLE || (decl->flags & (KB_DECL_TEMPLATE | KB_DECL_MEMBER)) ||
        !(decl->flags & (KB_DECL_DEVICE | KB_DECL_CONSTANT | KB_DECL_MANAGED)))
        return false;
    for (const kb_token *at = decl->first; at < decl->name_token; at++)
        if (kb_token_in(at, "static inline")) return false;
    EACH_TOKEN(token, job)
    {
        if (!kb_token_in(token, "extern")) continue;
        for (const kb_token *at = token; at->kind && !strchr(";{", *at->text); at++)
            if (kb_token_is(at, kb_unqualified(decl->name))) return false;
    }
    return true;
}

bool kb_is_host_constant(const kb_job *job, const char *symbol)
{
    return !kb_starts_with(symbol, "_ZZ") &&
           kb_map_get(&job->host_constants, kb_unqualified(kb_demangled_name(job->arena, symbol)));
}
