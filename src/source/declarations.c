#include "source/declarations.h"

enum { MAX_NAMESPACE_DEPTH = 64 };

typedef struct scanner {
    kb_arena *arena;
    kb_decls *out;
    kb_map namespaces; /* By their last name. */
    const char *scope;
    bool anonymous;
    int depth;
} scanner;

/* One declaration, as far as it has been read. */
typedef struct statement {
    kb_decl decl;
    const kb_token *start;  /* After any template header. */
    const kb_token *params; /* The '(' of a function. */
    KB_LIST(const kb_token *) declarators;
    bool has_type_body, in_initializer, past_params, ignored;
} statement;

/* nvcc's headers turn `__global__` into `__attribute__((global))`; the CPU's leave it. */
static unsigned qualifier_flag(const kb_token *token, bool in_attribute)
{
    static const struct {
        const char *words, *attribute;
        unsigned flag;
    } table[] = {
        {"__global__", "global", KB_DECL_GLOBAL}, {"__device__", "device", KB_DECL_DEVICE},
        {"__host__", "host", KB_DECL_HOST},       {"__constant__", "constant", KB_DECL_CONSTANT},
        {"__shared__", "shared", KB_DECL_SHARED}, {"__managed__", "managed", KB_DECL_MANAGED},
        {"", "used __used__", KB_DECL_USED},      {"constexpr", "", KB_DECL_CONSTEXPR},
        {"typedef", "", KB_DECL_TYPEDEF},
    };
    for (size_t i = 0; i < KB_COUNT(table); i++)
        if (kb_token_in(token, in_attribute ? table[i].attribute : table[i].words))
            return table[i].flag;
    return kb_token_is(token, "extern") && token[1].kind != KB_TOKEN_LITERAL ? KB_DECL_EXTERN : 0;
}

static const kb_token *next(const kb_token *at) { return at->kind ? at + 1 : at; }

static const kb_token *skip_attributes(const kb_token *at)
{
    for (const kb_token *end; (end = kb_attribute_end(at));) at = next(end);
    return at;
}

static void record(scanner *s, kb_decl decl, kb_decl_kind kind, const kb_token *first_name,
                   const kb_token *name)
{
    decl.kind = kind;
    decl.name_token = name;
    kb_text text = kb_text_new(s->arena);
    kb_text_put(&text, s->scope);
    for (const kb_token *at = first_name; at <= name; at++) kb_text_add(&text, at->text, at->size);
    decl.name = text.data;
    KB_APPEND(s->arena, *s->out, decl);
}

static bool initializes_members(const kb_token *name, const kb_token *open, const kb_token *close)
{
    const kb_token *start = open + 1; /* Of the member. */
    bool is_data = true;
    for (const kb_token *at = start; at < close; at++) {
        bool is_name = name && at->size == name->size && !memcmp(at->text, name->text, at->size);
        if (is_name && kb_token_is(at + 1, "(") && !kb_token_is(at - 1, "~")) return true;
        /* A nested struct's members count as this one's; an enum's values do not. */
        bool opens_struct = kb_token_is(at, "{") && kb_token_in(start, "struct class union");
        bool opens_enum = kb_token_is(at, "{") && kb_token_is(start, "enum");
        if (is_data && !opens_struct && !opens_enum &&
            (kb_token_is(at, "=") || kb_token_is(at, "{")))
            return true;
        if (kb_token_in(at, "static using operator template") ||
            (kb_token_is(at, "(") && !kb_token_is(at - 1, "decltype") && !kb_token_is(at + 1, "*")))
            is_data = false;
        if (kb_attribute_end(at))
            at = kb_attribute_end(at);
        else if (kb_token_is(at, "(") || (kb_token_is(at, "{") && !opens_struct))
            at = kb_token_closer(at);
        if (opens_struct || kb_token_is(at, ";") || kb_token_is(at, "}") ||
            (kb_token_is(at, ":") && at == start + 1)) {
            start = at + 1;
            is_data = true;
        }
    }
    return false;
}

/* At `struct`, `class`, `union` or `enum`. Returns the '}' of a definition, else NULL. */
static const kb_token *scan_type(scanner *s, statement *st, const kb_token *key)
{
    const kb_token *at = skip_attributes(key + 1 + kb_token_in(key + 1, "class struct"));
    const kb_token *name = at->kind == KB_TOKEN_WORD ? at++ : NULL;
    bool specialized = kb_token_is(at, "<") && kb_token_angle_closer(at);
    if (specialized) at = kb_token_angle_closer(at) + 1;
    at += kb_token_is(at, "final");
    if (kb_token_is(at, ":"))
        while (at->kind && !kb_token_is(at, "{") && !kb_token_is(at, ";")) at++;
    if (!kb_token_is(at, "{")) return NULL;

    const kb_token *close = st->decl.last = kb_token_closer(at);
    st->has_type_body = true;
    st->params = NULL;
    if (!kb_token_is(key, "enum") && initializes_members(name, at, close))
        st->decl.flags |= KB_DECL_INITIALIZES;
    if (name && !specialized) record(s, st->decl, KB_DECL_TYPE, name, name);
    return close;
}

/* The word before a '(' or before the template arguments in front of it. */
static const kb_token *name_before(const kb_token *open)
{
    const kb_token *name = open - 1;
    if (kb_token_is(name, ">")) {
        name = kb_token_opener(name);
        if (!name->kind) return NULL;
        name--;
    }
    bool valid = name->kind == KB_TOKEN_WORD &&
                 !kb_token_in(name, KB_BUILTIN_TYPE_WORDS " decltype __typeof__ requires sizeof");
    return valid && !strchr("*&", *open[1].text) ? name : NULL;
}

static const char *result_text(kb_arena *arena, const kb_token *first, const kb_token *end)
{
    kb_text text = kb_text_new(arena);
    for (const kb_token *at = skip_attributes(first); at < end; at = skip_attributes(at + 1)) {
        if (qualifier_flag(at, false) ||
            kb_token_in(at, "static extern inline __inline* __forceinline__") ||
            at->kind == KB_TOKEN_LITERAL)
            continue;
        kb_token_append(&text, at);
    }
    return text.data;
}

static void record_function(scanner *s, statement *st)
{
    const kb_token *name = name_before(st->params), *first = name;
    for (; kb_token_is(first - 1, "::"); first -= 2)
        if (!kb_map_get(&s->namespaces, kb_copy(s->arena, first[-2].text, first[-2].size)))
            return;                 /* A method. */
    if (first <= st->start) return; /* A macro's use: a function has a return type. */
    if (name + 1 != st->params) st->decl.flags |= KB_DECL_SPECIALIZED;
    st->decl.result = result_text(s->arena, st->start, first);
    st->decl.params = kb_params_scan(s->arena, st->params, kb_token_closer(st->params));
    record(s, st->decl, KB_DECL_FUNCTION, first, name);
}

static void finish(scanner *s, statement *st, size_t first_type, const kb_token *last)
{
    unsigned flags = st->decl.flags;
    st->decl.last = last;
    for (size_t i = first_type; i < s->out->count; i++) s->out->items[i].last = last;
    if (st->ignored) return;
    if (st->params && !(flags & KB_DECL_TYPEDEF)) {
        record_function(s, st);
    } else if (flags & KB_DECL_TYPEDEF) {
        KB_EACH (name, st->declarators)
            if (st->has_type_body && !kb_token_is(*name - 1, "*") && !kb_token_is(*name + 1, "["))
                record(s, st->decl, KB_DECL_TYPE, *name, *name);
    } else if (!(flags & (KB_DECL_TEMPLATE | KB_DECL_EXTERN))) {
        KB_EACH (name, st->declarators) record(s, st->decl, KB_DECL_VARIABLE, *name, *name);
    }
}

static const kb_token *scan_template_header(scanner *s, statement *st, const kb_token *at)
{
    while (kb_token_is(at, "template")) {
        const kb_token *close = kb_token_is(at + 1, "<") ? kb_token_angle_closer(at + 1) : NULL;
        if (!close) { /* An explicit instantiation says nothing that its template does not. */
            st->ignored = true;
            return at + 1;
        }
        st->decl.template_params = kb_params_scan(s->arena, at + 1, close);
        if (st->decl.template_params.count) st->decl.flags |= KB_DECL_TEMPLATE;
        at = close + 1;
    }
    return at;
}

/* Returns the last token it used. */
static const kb_token *scan_word(scanner *s, statement *st, const kb_token *at)
{
    st->decl.flags |= qualifier_flag(at, false);
    if (kb_token_in(at, "operator using static_assert") ||
        (kb_token_is(at, "template") && kb_token_is(at - 1, "extern")))
        st->ignored = true;
    if (kb_token_is(at, "operator")) { /* Its name may hold any punctuation. */
        while (at[1].kind && !kb_token_is(at + 1, "(")) at++;
        st->params = at + 1;
        st->past_params = true;
        return at;
    }
    bool may_be_local =
        kb_token_in(at, "static inline __inline __inline__ __device__ __constant__ __managed__") ||
        (kb_token_is(at, "const") && !kb_token_is(at - 1, "*")) ||
        (s->anonymous && kb_token_in(at, KB_BUILTIN_TYPE_WORDS));
    if (may_be_local && !st->decl.keep_at && !st->params && !st->declarators.count)
        st->decl.keep_at = at;
    if (kb_token_in(at, "struct class union enum")) {
        const kb_token *close = scan_type(s, st, at);
        return close ? close : at;
    }
    const kb_token *after = skip_attributes(at + 1);
    if (at != st->start && after->kind == KB_TOKEN_MARK && strchr("[=,;{", *after->text) &&
        !kb_token_is(at - 1, "::") && !kb_token_in(at - 1, "struct class union enum"))
        KB_APPEND(s->arena, st->declarators, at);
    const kb_token *close = kb_token_is(at + 1, "<") ? kb_token_angle_closer(at + 1) : NULL;
    return close ? close : at;
}

/* Returns the token after the statement. */
static const kb_token *scan_statement(scanner *s, const kb_token *first)
{
    statement st = {.decl.first = first};
    size_t first_type = s->out->count;
    const kb_token *at = st.start = scan_template_header(s, &st, first);
    for (; at->kind && !kb_token_is(at, ";") && !kb_token_is(at, "}"); at = next(at)) {
        /* What came before was a macro that needs no semicolon. */
        if (at > st.start && kb_token_is(at, "template") && kb_token_is(at + 1, "<")) return at;
        if (at > st.start && kb_token_is(at, "namespace") && !kb_token_is(at - 1, "using"))
            return at;
        if (at > st.start && kb_token_is(at, "extern") && at[1].kind && kb_token_is(at + 2, "{"))
            return at;

        const kb_token *attribute = kb_attribute_end(at);
        if (attribute) {
            if (kb_token_is(at, "__attribute__") && at + 3 < attribute)
                st.decl.flags |= qualifier_flag(at + 3, true);
            at = attribute;
        } else if (at->kind == KB_TOKEN_WORD) {
            if (!st.in_initializer) at = scan_word(s, &st, at);
        } else if (kb_token_is(at, "{") && st.params && !st.in_initializer) {
            st.decl.body = at;
            st.decl.flags |= KB_DECL_DEFINED;
            at = kb_token_closer(at);
            break;
        } else if (at->kind == KB_TOKEN_MARK && strchr("([{", *at->text)) {
            if (*at->text == '(' && !st.in_initializer && !st.past_params && name_before(at))
                st.params = at;
            at = kb_token_closer(at);
        } else if (kb_token_is(at, "=") || kb_token_is(at, ",")) {
            st.in_initializer = *at->text == '=';
        } else if (st.params && (kb_token_is(at, ":") || kb_token_is(at, "->"))) {
            st.past_params = true;
        }
    }
    if (!at->kind || (kb_token_is(at, "}") && !st.decl.body)) {
        s->out->count = first_type;
        return at;
    }
    finish(s, &st, first_type, at);
    return at + 1;
}

/* Returns the '}' that ends the scope, or the end. */
static const kb_token *scan_scope(scanner *s, const kb_token *at)
{
    while (at->kind && !kb_token_is(at, "}")) {
        const kb_token *open = at + kb_token_is(at, "inline");
        const char *outer = s->scope, *inner = outer;
        bool is_namespace = kb_token_is(open, "namespace"), was_anonymous = s->anonymous;
        if (is_namespace) {
            for (open++; (open = skip_attributes(open))->kind == KB_TOKEN_WORD;
                 open += 1 + kb_token_is(open + 1, "::")) {
                char *name = kb_copy(s->arena, open->text, open->size);
                *kb_map_at(s->arena, &s->namespaces, name) = name;
                inner = kb_format(s->arena, "%s%s::", inner, name);
            }
        } else {
            open = kb_token_is(at, "extern") && at[1].kind == KB_TOKEN_LITERAL ? at + 2 : NULL;
        }
        if (!open || !kb_token_is(open, "{")) {
            size_t count = s->out->count;
            at = scan_statement(s, at);
            if (is_namespace) s->out->count = count; /* An alias. */
        } else if (s->depth == MAX_NAMESPACE_DEPTH) {
            at = next(kb_token_closer(open));
        } else {
            s->scope = inner;
            s->anonymous |= is_namespace && inner == outer;
            s->depth++;
            at = next(scan_scope(s, open + 1));
            s->depth--;
            s->anonymous = was_anonymous;
            s->scope = outer;
        }
    }
    return at;
}

void kb_declarations_scan(kb_arena *arena, const kb_tokens *tokens, kb_decls *out)
{
    scanner s = {.arena = arena, .out = out, .scope = ""};
    for (const kb_token *at = tokens->items + 1; at->kind;) at = next(scan_scope(&s, at));
}
