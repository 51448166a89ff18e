/* Reads the items of a preprocessed text. needed_items.c finds which are needed. */
#include "source/items.h"

enum { MAX_DEPTH = 64 };

/* Words that can come before a '(' and are not a function's name. */
static const char NOT_NAMES[] =
    KB_BUILTIN_TYPE_WORDS " const volatile decltype __decltype __typeof* typeof requires sizeof "
                          "explicit __underlying_type "
                          "__restrict*";

typedef struct reader {
    kb_item_list *items;
    kb_item item;
    bool in_initializer, past_params, in_member_initializers, is_alias;
} reader;

static char mark_of(const kb_token *at)
{
    return (char)(at->kind == KB_TOKEN_MARK && at->size == 1 ? *at->text : ' ');
}

static bool is_any(const kb_token *at, const char *marks) { return strchr(marks, mark_of(at)); }
static const kb_token *next(const kb_token *at) { return at->kind ? at + 1 : at; }

static const kb_token *attribute_end(const kb_token *at)
{
    return is_any(at, "[") || (at->kind == KB_TOKEN_WORD && is_any(at + 1, "("))
               ? kb_attribute_end(at)
               : NULL;
}

static const kb_token *skip_attributes(const kb_token *at)
{
    for (const kb_token *end; (end = attribute_end(at));) at = next(end);
    return at;
}

/* Like kb_token_angle_closer, but never passes a function's body. With `spaces_compare`, a '<'
 * between two spaces is a comparison. */
static const kb_token *find_angle(const kb_token *open, bool spaces_compare)
{
    int depth = 1;
    for (const kb_token *at = open + 1; at->kind && !is_any(at, ";)]}"); at = next(at)) {
        bool is_joined = at[1].text == at->text + 1;
        if (is_any(at, "{") && !is_any(at - 1, ">") &&
            (at[-1].kind != KB_TOKEN_WORD || kb_token_in(at - 1, "const noexcept")))
            break;
        if (is_any(at, "([{"))
            at = kb_token_closer(at);
        else if (is_joined && ((is_any(at, "<") && is_any(at + 1, "<=")) ||
                               (is_any(at, ">") && is_any(at + 1, "="))))
            at++;
        else if (is_any(at, "<") && at[-1].kind == KB_TOKEN_WORD)
            depth += !(spaces_compare && !is_joined && at->text[-1] == ' ');
        else if (is_any(at, ">") && !--depth)
            return at;
    }
    return NULL;
}

/* Returns the '>' for a template's '<' at `open`, or NULL if there is no such bracket. */
static const kb_token *angle_closer(const kb_token *open)
{
    if (!is_any(open, "<")) return NULL;
    const kb_token *close = find_angle(open, false);
    return close ? close : find_angle(open, true);
}

static void add_name(reader *r, const kb_token *name)
{
    KB_APPEND(r->items->arena, r->items->names, name);
    r->item.name_count++;
}

static void read_attribute(reader *r, const kb_token *at, const kb_token *end)
{
    static const struct {
        const char *words;
        unsigned flag;
    } table[] = {
        {"global", KB_DECL_GLOBAL},
        {"device", KB_DECL_DEVICE},
        {"host", KB_DECL_HOST},
        {"constant", KB_DECL_CONSTANT},
        {"shared", KB_DECL_SHARED},
        {"managed", KB_DECL_MANAGED},
        {"cudart_builtin", KB_ITEM_BUILT_IN},
        {"used __used__ constructor __constructor__ destructor __destructor__", KB_DECL_USED}};
    if (!kb_token_is(at, "__attribute__")) return;
    for (at += 3; at < end; at = is_any(at, "(") ? kb_token_closer(at) : at + 1)
        for (size_t i = 0; at->kind == KB_TOKEN_WORD && i < KB_COUNT(table); i++)
            if (kb_token_in(at, table[i].words)) r->item.flags |= table[i].flag;
}

static unsigned specifier_flag(const kb_token *at)
{
    static const struct {
        const char *word;
        unsigned flag;
    } table[] = {{"inline", KB_ITEM_INLINE},       {"__inline__", KB_ITEM_INLINE},
                 {"__inline", KB_ITEM_INLINE},     {"constexpr", KB_DECL_CONSTEXPR},
                 {"consteval", KB_DECL_CONSTEXPR}, {"static", KB_DECL_STATIC},
                 {"virtual", KB_ITEM_VIRTUAL},     {"friend", KB_ITEM_FRIEND},
                 {"const", KB_ITEM_CONST},         {"auto", KB_ITEM_DEDUCED}};
    for (size_t i = 0; i < KB_COUNT(table); i++)
        if (*at->text == *table[i].word && kb_token_is(at, table[i].word)) return table[i].flag;
    return kb_token_is(at, "extern") && at[1].kind != KB_TOKEN_LITERAL ? KB_DECL_EXTERN : 0;
}

static const kb_token *read_scope(kb_item_list *items, const kb_token *at, size_t parent,
                                  int depth);

/* Reads from `struct`, `class`, `union` or `enum`. Returns the last token that it consumed. */
static const kb_token *read_type(reader *r, const kb_token *key)
{
    bool is_enum = kb_token_is(key, "enum");
    const kb_token *at = skip_attributes(key + 1 + kb_token_in(key + 1, "class struct")),
                   *name = NULL;
    for (at += kb_token_is(at, "::"); at->kind == KB_TOKEN_WORD; at++) {
        name = at;
        at = angle_closer(at + 1) ? angle_closer(at + 1) + 1 : at + 1;
        if (!kb_token_is(at, "::")) break;
    }
    at += kb_token_is(at, "final");
    if (is_any(at, ":"))
        while (at->kind && !is_any(at, "{;}"))
            at = next(is_any(at, "(")    ? kb_token_closer(at)
                      : angle_closer(at) ? angle_closer(at)
                                         : at);
    if (!is_any(at, "{;")) return key; /* It only names a type, as in `struct stat *p`. */

    r->item.kind = KB_ITEM_TYPE;
    r->item.name = name;
    r->item.params = NULL;
    if (name) add_name(r, name);
    if (name)
        kb_set_add(r->items->arena, &r->items->classes, kb_token_string(r->items->arena, name));
    if (is_any(at, ";")) return at - 1;
    const kb_token *close = kb_token_closer(r->item.body = at);
    r->item.flags |= is_enum ? KB_DECL_ENUM : 0;
    for (; is_enum && at < close; at = is_any(at, "(") ? kb_token_closer(at) : at + 1)
        if (is_any(at, "{,") && at[1].kind == KB_TOKEN_WORD) add_name(r, at + 1);
    return close;
}

/* Returns the name that ends just before `after`, skipping template arguments; or NULL. */
static const kb_token *name_before(const kb_token *after)
{
    const kb_token *name = is_any(after - 1, ">") ? kb_token_opener(after - 1) : after;
    return name->kind && name[-1].kind == KB_TOKEN_WORD ? name - 1 : NULL;
}

static void set_name(reader *r, const kb_token *name)
{
    const kb_token *first = name - is_any(name - 1, "~");
    r->item.name = name;
    r->item.owner = kb_token_is(first - 1, "::") ? name_before(first - 1) : NULL;
}

/* Whether `at` is the `requires` of a requires-expression, whose braces are not a body. */
static bool starts_requirements(const kb_token *at)
{
    return kb_token_is(at, "requires") &&
           (kb_token_is(at - 1, "requires") || is_any(at - 1, "&|")) &&
           is_any(is_any(at + 1, "(") ? next(kb_token_closer(at + 1)) : at + 1, "{");
}

/* Handles a word outside brackets. Returns the last token that it consumed. */
static const kb_token *read_word(reader *r, const kb_token *at)
{
    const kb_token *close = angle_closer(at + 1);
    if (r->in_initializer) return close ? close : at;
    if (starts_requirements(at))
        return kb_token_closer(is_any(at + 1, "(") ? kb_token_closer(at + 1) + 1 : at + 1);
    if (r->item.params && kb_token_is(at, "requires")) r->past_params = true;
    if (r->past_params) return close ? close : at;
    unsigned flag = specifier_flag(at);
    r->item.flags |= flag;
    if (flag) return at;
    if (kb_token_is(at, "operator")) {
        set_name(r, at);
        for (at += 1 + is_any(at + 1, "("); at->kind && !is_any(at, "(;");) at++;
        r->item.flags |= KB_ITEM_OPERATOR;
        r->past_params = true;
        if (!is_any(at, "(")) return at - 1;
        return kb_token_closer(r->item.params = at);
    }
    if (kb_token_in(at, "typedef using namespace concept")) {
        r->is_alias = true;
        return at;
    }
    if (kb_token_in(at, "struct class union enum")) return read_type(r, at);
    const kb_token *after = skip_attributes(close ? close + 1 : at + 1);
    if (is_any(after, "[=,;{") && !r->item.params && at != r->item.start) {
        add_name(r, at);
        if (!r->item.name) set_name(r, at);
    }
    return close ? close : at;
}

/* Handles a '(' before any initialiser: it may hold parameters, a declarator or a first value. */
static void read_parentheses(reader *r, const kb_token *open)
{
    const kb_token *name = name_before(open), *inner = open + 1;
    bool wraps_name =
        inner->kind == KB_TOKEN_WORD && is_any(inner + 1, ")") && is_any(inner + 2, "(");
    if (name && kb_token_in(name, "decltype __decltype __typeof* typeof explicit requires")) {
        r->item.flags |= kb_token_is(inner, "auto") ? KB_ITEM_DEDUCED : 0;
    } else if (is_any(inner, "*&")) { /* int (*table[2])(int) */
        while (is_any(inner, "*&") || kb_token_in(inner, "const volatile __restrict*")) inner++;
        r->item.flags &= ~(unsigned)KB_ITEM_CONST;
        r->item.flags |= kb_token_is(inner - 1, "const") ? KB_ITEM_CONST : 0;
        if (inner->kind != KB_TOKEN_WORD || r->item.params) return;
        set_name(r, inner);
        if (is_any(inner + 1, "(")) /* A function that returns a pointer to a function. */
            r->item.params = inner + 1;
        else
            add_name(r, inner);
    } else if (wraps_name) { /* T (max)() */
        set_name(r, inner);
        r->item.params = inner + 2;
    } else if (name && !kb_token_in(name, NOT_NAMES)) {
        set_name(r, name);
        if (inner->kind == KB_TOKEN_NUMBER || inner->kind == KB_TOKEN_LITERAL ||
            is_any(inner, "-{") || kb_token_in(inner, "true false nullptr new"))
            add_name(r, name);
        else
            r->item.params = open;
    }
}

/* Reads up to the item's last token, and returns that. */
static const kb_token *read_rest(reader *r, const kb_token *at)
{
    kb_item *item = &r->item;
    for (; at->kind && !is_any(at, ";}"); at = next(at)) {
        const kb_token *attribute = attribute_end(at);
        if (attribute) {
            if (!r->in_initializer) read_attribute(r, at, attribute);
            at = attribute;
        } else if (at->kind == KB_TOKEN_WORD) {
            at = read_word(r, at);
        } else if (is_any(at, "{") && item->params && !r->in_initializer &&
                   !(r->in_member_initializers && name_before(at))) {
            at = kb_token_closer(item->body = at);
            while (at->kind && kb_token_is(at + 1, "catch") && is_any(at + 2, "("))
                at = kb_token_closer(next(kb_token_closer(at + 2)));
            return at;
        } else if (is_any(at, "([{")) {
            if (is_any(at, "(") && !r->in_initializer && !r->past_params) read_parentheses(r, at);
            at = kb_token_closer(at);
        } else if (is_any(at, "=,") && !r->in_member_initializers) {
            r->in_initializer = is_any(at, "=");
            if (kb_token_in(at + 1, "default delete")) item->flags |= KB_ITEM_DEFAULTED;
            if (is_any(at, ",") && item->params) item->name = NULL; /* int f(), g(); */
        } else if (is_any(at, "*") && !r->in_initializer && !item->name) {
            item->flags &= ~(unsigned)KB_ITEM_CONST;
        } else if (item->params && !r->in_initializer &&
                   (is_any(at, ":") || kb_token_is(at, "->"))) {
            r->past_params = true;
            r->in_member_initializers |= is_any(at, ":");
            if (!is_any(at, ":") && !kb_token_is(at + 1, "auto") && !kb_token_is(at + 3, "auto"))
                item->flags &= ~(unsigned)KB_ITEM_DEDUCED;
        }
    }
    return is_any(at, ";") ? at : at - 1;
}

/* Sets a function's names and flags, once it is read. */
static void finish_function(reader *r)
{
    kb_item_list *items = r->items;
    kb_item *item = &r->item;
    const kb_token *in_class =
        kb_item_is_member(item) ? items->list.items[item->parent].name : NULL;
    if (item->owner) in_class = item->owner;
    bool is_guide = !in_class && kb_token_is(next(kb_token_closer(item->params)), "->") &&
                    kb_token_same(item->name, next(next(kb_token_closer(item->params))));
    if (is_guide || (in_class && kb_token_same(item->name, in_class)))
        item->flags |= KB_ITEM_STRUCTOR;
    if (item->body) item->flags |= KB_DECL_DEFINED;
    if (is_any(item->params - 1, ">") && !(item->flags & KB_ITEM_OPERATOR))
        item->flags |= KB_DECL_SPECIALIZED;
    items->names.count = item->first_name;
    item->name_count = 0;
    if (!(item->flags & KB_ITEM_OPERATOR)) {
        add_name(r, item->name);
    } else if (!item->owner && !kb_item_is_member(item)) {
        /* No code names an operator, but code that uses one has an object of one of its classes. */
        for (const kb_token *at = item->params, *end = kb_token_closer(at); at < end; at++)
            if (at->kind == KB_TOKEN_WORD && kb_map_get_token(&items->classes, at)) add_name(r, at);
    }
    /* A definition outside its class, or a specialisation, may leave out its qualifiers. */
    unsigned spaces = item->flags & KB_ITEM_SPACES;
    if (!spaces && (item->owner || (item->flags & KB_DECL_SPECIALIZED))) return;
    unsigned **known = (unsigned **)kb_map_at(items->arena, &items->functions,
                                              kb_token_string(items->arena, item->name));
    if (!*known) *known = KB_NEW(items->arena, unsigned);
    **known |= spaces ? spaces : KB_DECL_HOST;
}

static kb_item_kind kind_of(const reader *r, bool is_instantiation)
{
    const kb_item *item = &r->item;
    const kb_token *start = item->start + kb_token_is(item->start, "__extension__");
    if (kb_token_in(start, "static_assert _Static_assert")) return KB_ITEM_ASSERTION;
    if (kb_token_is(start, "using") && kb_token_is(start + 1, "namespace"))
        return KB_ITEM_DIRECTIVE;
    if (!item->name && !item->name_count)
        return item->body && !item->params ? item->kind : KB_ITEM_UNKNOWN;
    if (is_instantiation) return KB_ITEM_INSTANTIATION;
    if (item->kind == KB_ITEM_TYPE) return KB_ITEM_TYPE;
    if (r->is_alias) return KB_ITEM_ALIAS;
    return !item->params ? KB_ITEM_VARIABLE : item->name ? KB_ITEM_FUNCTION : KB_ITEM_UNKNOWN;
}

/* Reads the item at `first`, with its members. Returns the token after it. */
static const kb_token *read_item(kb_item_list *items, const kb_token *first, size_t parent,
                                 int depth)
{
    reader r = {items, {.first = first, .first_name = items->names.count, .parent = parent}};
    const kb_token *at = first + kb_token_is(first, "__extension__");
    bool is_extern = kb_token_is(at, "extern") && kb_token_is(at + 1, "template"), is_clear = true;
    bool is_instantiation = is_extern || (kb_token_is(at, "template") && !is_any(at + 1, "<"));
    for (; !is_instantiation && kb_token_is(at, "template") && is_clear; at++) {
        const kb_token *close = angle_closer(at + 1);
        r.item.flags |= close == at + 2 ? KB_DECL_SPECIALIZED : KB_DECL_TEMPLATE;
        if ((is_clear = close)) at = close;
    }
    r.item.start = at;
    r.item.last = read_rest(&r, at);
    r.item.last -= !r.item.last->kind; /* A bracket was left open. */
    r.item.kind = is_clear ? kind_of(&r, is_instantiation) : KB_ITEM_UNKNOWN;
    if (r.is_alias && !(r.item.flags & KB_ITEM_OPERATOR)) r.item.flags |= KB_DECL_TYPEDEF;
    if (r.item.params && r.item.name && r.item.kind != KB_ITEM_UNKNOWN) finish_function(&r);

    size_t index = items->list.count;
    KB_APPEND(items->arena, items->list, r.item);
    if (r.item.kind == KB_ITEM_TYPE && r.item.body && !(r.item.flags & KB_DECL_ENUM))
        read_scope(items, r.item.body + 1, index, depth + 1);
    items->list.items[index].end = items->list.count;
    return r.item.last + 1;
}

/* Returns the '{' if a namespace or an `extern "C" {` starts at `at`; else NULL. */
static const kb_token *scope_opener(const kb_token *at)
{
    if (kb_token_is(at, "extern") && at[1].kind == KB_TOKEN_LITERAL)
        return is_any(at + 2, "{") ? at + 2 : NULL;
    at += kb_token_is(at, "inline");
    if (!kb_token_is(at, "namespace")) return NULL;
    while ((at = skip_attributes(at))->kind == KB_TOKEN_WORD || kb_token_is(at, "::")) at++;
    return is_any(at, "{") ? at : NULL;
}

/* Reads the items of a namespace or a class. Returns its '}', or the end token. */
static const kb_token *read_scope(kb_item_list *items, const kb_token *at, size_t parent, int depth)
{
    while (at->kind && !is_any(at, "}")) {
        const kb_token *open = parent == SIZE_MAX ? scope_opener(at) : NULL;
        if (is_any(at, ";")) {
            at++;
        } else if (is_any(at + 1, ":") && kb_token_in(at, "public protected private")) {
            at += 2;
        } else if (depth > MAX_DEPTH) {
            at = next(is_any(at, "{") ? kb_token_closer(at) : at);
        } else if (open) {
            KB_APPEND(items->arena, items->list,
                      {KB_ITEM_NAMESPACE, 0, at, open, at, .parent = parent,
                       .end = items->list.count + 1});
            at = next(read_scope(items, open + 1, parent, depth + 1));
        } else {
            at = read_item(items, at, parent, depth);
        }
    }
    return at;
}

kb_item_list kb_items_of(kb_arena *arena, const kb_tokens *tokens)
{
    kb_item_list *items = KB_MAKE(arena, kb_item_list, arena);
    for (const kb_token *at = tokens->items + 1; at->kind;)
        at = next(read_scope(items, at, SIZE_MAX, 0));
    return *items;
}

unsigned kb_items_spaces_named(const kb_item_list *items, const kb_token *name)
{
    const unsigned *spaces = kb_map_get_token(&items->functions, name);
    return spaces ? *spaces : 0;
}

unsigned kb_item_spaces(const kb_item_list *items, const kb_item *item)
{
    unsigned spaces = item->flags & KB_ITEM_SPACES;
    bool inherits = item->kind == KB_ITEM_FUNCTION && !spaces &&
                    (item->owner || (item->flags & KB_DECL_SPECIALIZED));
    return inherits ? kb_items_spaces_named(items, item->name) : spaces;
}
