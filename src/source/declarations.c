#include "source/declarations.h"

enum { MAX_SCOPE_DEPTH = 64 };

typedef struct scanner {
    kb_arena *arena;
    kb_decls *out;
    kb_map namespaces, inline_namespaces; /* Sets of unqualified names. */
    kb_map members;                       /* The unqualified names of static member functions. */
    const char *scope;
    const char *owner;         /* The enclosing classes, within `scope`: "A::B::" or "". */
    const kb_token *class_end; /* The '}' of the innermost class; NULL outside classes. */
    bool anonymous;
    int depth;
} scanner;

/* One declaration, as far as it has been read. */
typedef struct statement {
    kb_decl decl;
    const kb_token *start;  /* Its first token after any `template <...>`. */
    const kb_token *params; /* The '(' of a function. */
    KB_LIST(const kb_token *) declarators;
    bool has_type_body, in_initializer, past_params, ignored;
} statement;

/* Returns a qualifier's KB_DECL flag, or 0. Preprocessing for nvcc turns `__global__` into
 * `__attribute__((global))`, while preprocessing for the CPU leaves it as it is. */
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
        {"typedef", "", KB_DECL_TYPEDEF},         {"static", "", KB_DECL_STATIC},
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
    for (const kb_token *at = first_name; at < name; at++) kb_token_put(&text, at);
    decl.scope = text.data;
    decl.name =
        kb_format(s->arena, "%s%s%s", decl.scope, s->owner, kb_token_string(s->arena, name));
    KB_APPEND(s->arena, *s->out, decl);
}

static bool initializes_members(const kb_token *name, const kb_token *open, const kb_token *close)
{
    const kb_token *start = open + 1; /* The first token of the current member. */
    bool is_data = true;
    for (const kb_token *at = start; at < close; at++) {
        bool is_name = name && kb_token_same(at, name);
        if (is_name && kb_token_is(at + 1, "(") && !kb_token_is(at - 1, "~")) return true;
        /* An '=' in a nested struct counts as a default value, but an '=' in an enum does not. */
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

static const kb_token *scan_statement(scanner *s, const kb_token *first);

/* Filters `s->out` from index `first` on, keeping the public members that need no object. */
static void keep_members(scanner *s, size_t first, bool is_public, bool of_template)
{
    size_t kept = first;
    for (size_t i = first; is_public && i < s->out->count; i++) {
        kb_decl decl = s->out->items[i];
        if (decl.kind == KB_DECL_TYPE ? of_template : !(decl.flags & KB_DECL_STATIC)) continue;
        decl.flags |= KB_DECL_MEMBER | (of_template ? KB_DECL_OF_TEMPLATE : 0);
        if (of_template) decl.keep_at = NULL; /* Emitting it could fail for some instances. */
        if (decl.kind == KB_DECL_FUNCTION)
            kb_set_add(s->arena, &s->members, kb_token_string(s->arena, decl.name_token));
        s->out->items[kept++] = decl;
    }
    s->out->count = kept;
}

static void scan_members(scanner *s, const kb_token *name, const kb_token *open, bool is_public,
                         bool of_template)
{
    /* In invalid code a member can run past its class's '}'. Do not scan the code there twice. */
    if (s->depth == MAX_SCOPE_DEPTH || (s->class_end && open > s->class_end)) return;
    const char *outer = s->owner;
    const kb_token *outer_end = s->class_end;
    s->class_end = kb_token_closer(open);
    s->owner = kb_format(s->arena, "%s%s::", outer, kb_token_string(s->arena, name));
    s->depth++;
    for (const kb_token *at = open + 1; at < s->class_end && !kb_token_is(at, "}");) {
        if (kb_token_in(at, "public protected private") && kb_token_is(at + 1, ":")) {
            is_public = kb_token_is(at, "public");
            at += 2;
            continue;
        }
        size_t first = s->out->count;
        at = scan_statement(s, at);
        keep_members(s, first, is_public, of_template);
    }
    s->depth--;
    s->owner = outer;
    s->class_end = outer_end;
}

/* Reads base classes from a type's ':'. Returns its '{', or the ';' if it has no body. */
static const kb_token *scan_bases(scanner *s, const kb_token *at, kb_strings *out)
{
    for (; at->kind && !kb_token_is(at, "{") && !kb_token_is(at, ";"); at++) {
        if (at->kind != KB_TOKEN_WORD || !at[1].kind || !strchr("<,{", *at[1].text)) continue;
        KB_APPEND(s->arena, *out, kb_token_string(s->arena, at));
        if (kb_token_is(at + 1, "<") && kb_token_angle_closer(at + 1))
            at = kb_token_angle_closer(at + 1);
    }
    return at;
}

/* Reads the type at `key` (struct, class, union or enum). Returns its '}', or NULL if none. */
static const kb_token *scan_type(scanner *s, statement *st, const kb_token *key)
{
    const kb_token *at = skip_attributes(key + 1 + kb_token_in(key + 1, "class struct"));
    const kb_token *name = at->kind == KB_TOKEN_WORD ? at++ : NULL;
    bool specialized = kb_token_is(at, "<") && kb_token_angle_closer(at);
    if (specialized) at = kb_token_angle_closer(at) + 1;
    at += kb_token_is(at, "final");
    if (kb_token_is(at, ":")) at = scan_bases(s, at, &st->decl.bases);
    if (!kb_token_is(at, "{")) return NULL;

    const kb_token *close = st->decl.last = st->decl.end = kb_token_closer(at);
    st->has_type_body = true;
    st->params = NULL;
    if (kb_token_is(key, "enum")) {
        st->decl.flags |= KB_DECL_ENUM;
    } else {
        if (initializes_members(name, at, close)) st->decl.flags |= KB_DECL_INITIALIZES;
        if (name)
            scan_members(s, name, at, !kb_token_is(key, "class"),
                         specialized || (st->decl.flags & KB_DECL_TEMPLATE));
    }
    if (name && !specialized) record(s, st->decl, KB_DECL_TYPE, name, name);
    return close;
}

/* Returns the name before a '(' or '::', skipping template arguments; NULL if there is none. */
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
            kb_token_in(at, "extern inline __inline* __forceinline__") ||
            at->kind == KB_TOKEN_LITERAL)
            continue;
        kb_token_append(&text, at);
    }
    return text.data;
}

/* Removes inline namespaces from a name: "a::v2::f" becomes "::a::f" if v2 is inline. */
static const char *without_inline(const scanner *s, const char *name)
{
    kb_text text = kb_text_new(s->arena);
    for (const char *end; (end = strstr(name, "::")); name = end + 2) {
        const char *part = kb_copy(s->arena, name, (size_t)(end - name));
        if (!kb_map_get(&s->inline_namespaces, part)) kb_text_printf(&text, "::%s", part);
    }
    kb_text_printf(&text, "::%s", name);
    return text.data;
}

/* Finds the declaration of a function that is defined under the qualified name `written`, or NULL.
 * `written` may omit inline namespaces and, for a member, those opened by `using namespace`. */
static const kb_decl *declaration_of(const scanner *s, const char *written, const kb_decl *own,
                                     bool is_member)
{
    const char *whole = kb_format(s->arena, "%s%s", s->scope, written);
    const kb_decl *found = NULL;
    int best = 0;
    KB_EACH (decl, *s->out) {
        if (decl->kind != KB_DECL_FUNCTION || !(decl->flags & KB_DECL_MEMBER) == is_member ||
            decl->params.count != own->params.count ||
            !kb_ends_with(decl->name, strrchr(written, ':') + 1))
            continue;
        if (kb_equal(decl->name, whole)) return decl;
        const char *plain = without_inline(s, decl->name);
        int fit = kb_equal(plain, without_inline(s, whole))
                      ? 2
                      : is_member && kb_ends_with(plain, without_inline(s, written));
        if (fit <= best) continue;
        best = fit;
        found = decl;
    }
    return found;
}

static void record_function(scanner *s, statement *st)
{
    const kb_token *name = name_before(st->params), *first = name;
    const char *own = kb_token_string(s->arena, name), *written = own;
    bool is_member = false;
    while (kb_token_is(first - 1, "::")) {
        if (!(first = name_before(first - 1))) return;
        const char *qualifier = kb_token_string(s->arena, first);
        is_member |= !kb_map_get(&s->namespaces, qualifier);
        written = kb_format(s->arena, "%s::%s", qualifier, written);
    }
    if (first <= st->start) return; /* With no return type, it is a macro call. */
    if (is_member && !kb_map_get(&s->members, own)) return;
    kb_decl decl = st->decl;
    if (name + 1 != st->params) decl.flags |= KB_DECL_SPECIALIZED;
    decl.result = result_text(s->arena, st->start, first);
    decl.params = kb_params_scan(s->arena, st->params, kb_token_closer(st->params));
    const kb_decl *declared = is_member || (first != name && s->inline_namespaces.count)
                                  ? declaration_of(s, written, &decl, is_member)
                                  : NULL;
    if (!declared) {
        if (!is_member) record(s, decl, KB_DECL_FUNCTION, first, name);
        return;
    }
    decl.kind = KB_DECL_FUNCTION;
    decl.name = declared->name;
    decl.scope = declared->scope;
    decl.name_token = name;
    decl.flags |= declared->flags & (KB_DECL_STATIC | KB_DECL_MEMBER | KB_DECL_OF_TEMPLATE);
    KB_APPEND(s->arena, *s->out, decl);
}

static void finish(scanner *s, statement *st, size_t first_type, const kb_token *last)
{
    unsigned flags = st->decl.flags;
    st->decl.last = last;
    st->decl.end = last;
    for (size_t i = first_type; i < s->out->count; i++) {
        kb_decl *inner = &s->out->items[i];
        inner->end = last;
        if (inner->kind == KB_DECL_TYPE) inner->last = last;
    }
    if (st->ignored) return;
    if (st->params && !(flags & KB_DECL_TYPEDEF)) {
        record_function(s, st);
    } else if (flags & KB_DECL_TYPEDEF) {
        KB_EACH (name, st->declarators)
            if (st->has_type_body && !kb_token_is(*name - 1, "*") && !kb_token_is(*name + 1, "["))
                record(s, st->decl, KB_DECL_TYPE, *name, *name);
    } else if (!(flags & KB_DECL_EXTERN)) {
        KB_EACH (name, st->declarators) record(s, st->decl, KB_DECL_VARIABLE, *name, *name);
    }
}

static const kb_token *scan_template_header(scanner *s, statement *st, const kb_token *at)
{
    while (kb_token_is(at, "template")) {
        const kb_token *close = kb_token_is(at + 1, "<") ? kb_token_angle_closer(at + 1) : NULL;
        if (!close) { /* An explicit instantiation adds nothing to its template. */
            st->ignored = true;
            return at + 1;
        }
        st->decl.template_params = kb_params_scan(s->arena, at + 1, close);
        if (st->decl.template_params.count) st->decl.flags |= KB_DECL_TEMPLATE;
        at = close + 1;
    }
    return at;
}

/* Handles a keyword or name in a statement. Returns the last token that it consumed. */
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

/* Finds the name in `int (*table[2])(int)` or `float (*rows)[4]`. `at` is the first '('. */
static void scan_pointer_declarator(scanner *s, statement *st, const kb_token *at)
{
    if (!kb_token_is(++at, "*")) return;
    while (kb_token_is(at, "*") || kb_token_in(at, "const volatile __restrict*")) at++;
    if (at->kind == KB_TOKEN_WORD && (kb_token_is(at + 1, ")") || kb_token_is(at + 1, "[")))
        KB_APPEND(s->arena, st->declarators, at);
}

/* Reads one declaration, and returns the token after it. */
static const kb_token *scan_statement(scanner *s, const kb_token *first)
{
    statement st = {.decl.first = first};
    size_t first_type = s->out->count;
    const kb_token *at = st.start = scan_template_header(s, &st, first);
    for (; at->kind && !kb_token_is(at, ";") && !kb_token_is(at, "}"); at = next(at)) {
        /* These tokens start a new declaration, so what came before was a macro with no ';'. */
        if (at > st.start && kb_token_is(at, "template") && kb_token_is(at + 1, "<")) return at;
        if (at > st.start && kb_token_is(at, "namespace") && !kb_token_is(at - 1, "using"))
            return at;
        if (at > st.start && kb_token_in(at, "public protected private") &&
            kb_token_is(at + 1, ":"))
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
            else if (*at->text == '(' && !st.in_initializer && !st.params)
                scan_pointer_declarator(s, &st, at);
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

/* Appends the namespace names that start at `at` to *scope. Returns the token after the names. */
static const kb_token *scan_namespace_head(scanner *s, const kb_token *first, const kb_token *at,
                                           const char **scope)
{
    bool is_inline = kb_token_is(first, "inline");
    for (; (at = skip_attributes(at))->kind == KB_TOKEN_WORD; at += 1 + kb_token_is(at + 1, "::")) {
        if (kb_token_is(at, "inline")) { /* namespace a::inline b */
            is_inline = true;
            continue;
        }
        char *name = kb_token_string(s->arena, at);
        kb_set_add(s->arena, &s->namespaces, name);
        if (is_inline) {
            kb_set_add(s->arena, &s->inline_namespaces, name);
            KB_APPEND(s->arena, *s->out,
                      {KB_DECL_INLINE_NAMESPACE, 0, kb_format(s->arena, "%s%s", *scope, name),
                       *scope, first, at, at, at});
        }
        is_inline = false;
        *scope = kb_format(s->arena, "%s%s::", *scope, name);
    }
    return at;
}

/* Reads the declarations in a scope. Returns its closing '}', or the end token. */
static const kb_token *scan_scope(scanner *s, const kb_token *at)
{
    while (at->kind && !kb_token_is(at, "}")) {
        const kb_token *open = at + kb_token_is(at, "inline");
        const char *outer = s->scope, *inner = outer;
        bool is_namespace = kb_token_is(open, "namespace"), was_anonymous = s->anonymous;
        if (is_namespace) {
            open = scan_namespace_head(s, at, open + 1, &inner);
        } else {
            open = kb_token_is(at, "extern") && at[1].kind == KB_TOKEN_LITERAL ? at + 2 : NULL;
        }
        if (!open || !kb_token_is(open, "{")) {
            size_t count = s->out->count;
            at = scan_statement(s, at);
            if (is_namespace) s->out->count = count; /* Ignore a namespace alias. */
        } else if (s->depth == MAX_SCOPE_DEPTH) {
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
    scanner s = {.arena = arena, .out = out, .scope = "", .owner = ""};
    for (const kb_token *at = tokens->items + 1; at->kind;) at = next(scan_scope(&s, at));
}
