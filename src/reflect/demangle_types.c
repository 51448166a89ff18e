/* Demangles types, template arguments, and the expressions inside them. */
#include "reflect/demangle_parser.h"

/* Limits against malicious symbols, in which each back-reference could double the text's length. */
enum { MAX_DEPTH = 128, MAX_SPELLING = 1 << 14, MAX_PACK = 1024 };

static const kb_mangled_type blank = {KB_MANGLED_OTHER, "", ""};

static const kb_mangled_type *failure(kb_demangler *d)
{
    kb_demangler_fail(d);
    return &blank;
}

const char *kb_mangled_spelling(kb_arena *arena, const kb_mangled_type *type)
{
    return *type->right ? kb_format(arena, "%s%s", type->left, type->right) : type->left;
}

kb_mangled_type *kb_mangled_new(kb_demangler *d, kb_mangled_form form, const char *left)
{
    if (strlen(left) > MAX_SPELLING) kb_demangler_fail(d);
    return KB_MAKE(d->arena, kb_mangled_type, form, d->failed ? "" : left, "");
}

static const char *listed(kb_demangler *d, const kb_mangled_types *types)
{
    kb_text text = kb_text_new(d->arena);
    KB_EACH (type, *types) {
        const char *spelling = kb_mangled_spelling(d->arena, *type);
        if (text.size > MAX_SPELLING) return kb_demangler_fail(d);
        if (*spelling) kb_text_printf(&text, "%s%s", text.size ? ", " : "", spelling);
    }
    return text.data;
}

static const kb_mangled_type *pack_of(kb_demangler *d, kb_mangled_types items)
{
    if (items.count > MAX_PACK) return failure(d);
    kb_mangled_type *pack = kb_mangled_new(d, KB_MANGLED_PACK, listed(d, &items));
    pack->items = items;
    return pack;
}

static void add_unpacked(kb_demangler *d, kb_mangled_types *list, const kb_mangled_type *type)
{
    if (type->form != KB_MANGLED_PACK) KB_APPEND(d->arena, *list, type);
    KB_EACH (item, type->items) KB_APPEND(d->arena, *list, *item);
}

static const kb_mangled_type *wrap(kb_demangler *d, kb_mangled_form form,
                                   const kb_mangled_type *inner)
{
    if (inner->form == KB_MANGLED_PACK) {
        kb_mangled_types items = {0};
        KB_EACH (item, inner->items) KB_APPEND(d->arena, items, wrap(d, form, *item));
        return pack_of(d, items);
    }
    if (inner->form == KB_MANGLED_REFERENCE) return inner; /* References collapse. */
    if (inner->form == KB_MANGLED_RVALUE_REFERENCE)
        return form == KB_MANGLED_CONST ? inner : wrap(d, form, inner->inner);
    if (inner->form == KB_MANGLED_CONST && form == KB_MANGLED_CONST) return inner;

    const char *mark = form == KB_MANGLED_POINTER ? "*" : form == KB_MANGLED_REFERENCE ? "&" : "&&";
    bool is_bracketed = form != KB_MANGLED_CONST && *inner->right && *inner->right != ')';
    bool is_tight = *inner->left && strchr("* ", inner->left[strlen(inner->left) - 1]);
    kb_mangled_type *type = kb_mangled_new(
        d, form,
        form != KB_MANGLED_CONST ? kb_format(d->arena, "%s%s%s%s", inner->left, is_tight ? "" : " ",
                                             is_bracketed ? "(" : "", mark)
        : inner->form == KB_MANGLED_POINTER ? kb_format(d->arena, "%sconst", inner->left)
                                            : kb_format(d->arena, "const %s", inner->left));
    type->right = is_bracketed ? kb_format(d->arena, ")%s", inner->right) : inner->right;
    type->inner = inner;
    return type;
}

static const kb_mangled_type *builtin(kb_demangler *d)
{
    static const char *const names[][2] = {{"v", "void"},
                                           {"b", "bool"},
                                           {"c", "char"},
                                           {"a", "signed char"},
                                           {"h", "unsigned char"},
                                           {"s", "short"},
                                           {"t", "unsigned short"},
                                           {"i", "int"},
                                           {"j", "unsigned int"},
                                           {"l", "long"},
                                           {"m", "unsigned long"},
                                           {"x", "long long"},
                                           {"y", "unsigned long long"},
                                           {"n", "__int128"},
                                           {"o", "unsigned __int128"},
                                           {"f", "float"},
                                           {"d", "double"},
                                           {"e", "long double"},
                                           {"g", "__float128"},
                                           {"w", "wchar_t"},
                                           {"z", "..."},
                                           {"Dn", "std::nullptr_t"},
                                           {"Di", "char32_t"},
                                           {"Ds", "char16_t"},
                                           {"Du", "char8_t"},
                                           {"Da", "auto"},
                                           {"Dc", "decltype(auto)"},
                                           {"Dh", "__fp16"},
                                           {"DF16_", "_Float16"},
                                           {"DF16b", "__bf16"}};
    for (size_t i = 0; i < KB_COUNT(names); i++)
        if (kb_demangler_take(d, names[i][0]))
            return kb_mangled_new(d, KB_MANGLED_BUILTIN, names[i][1]);
    return NULL;
}

/* Reads an index in `base` and returns that item of `list`: "_" is item 0, "0_" is item 1. */
static const kb_mangled_type *pick(kb_demangler *d, const kb_mangled_types *list, size_t base)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
    size_t index = 0;
    bool has_digits = *d->at != '_';
    for (const char *digit; index <= list->count && (digit = memchr(digits, *d->at, base)); d->at++)
        index = index * base + (size_t)(digit - digits);
    index += has_digits;
    return kb_demangler_take(d, "_") && index < list->count ? list->items[index] : failure(d);
}

const kb_mangled_type *kb_demangle_substitution(kb_demangler *d)
{
    static const char *const standard[][2] = {
        {"St", "std"},          {"Sa", "std::allocator"}, {"Sb", "std::basic_string"},
        {"Ss", "std::string"},  {"Si", "std::istream"},   {"So", "std::ostream"},
        {"Sd", "std::iostream"}};
    for (size_t i = 0; i < KB_COUNT(standard); i++)
        if (kb_demangler_take(d, standard[i][0]))
            return kb_mangled_new(d, KB_MANGLED_NAMED, standard[i][1]);
    return kb_demangler_take(d, "S") ? pick(d, &d->seen, 36) : failure(d);
}

static const char *literal(kb_demangler *d)
{
    if (kb_demangler_take(d, "_Z")) {
        const char *name = kb_demangle_encoding(d).full_name;
        return kb_demangler_take(d, "E") ? name : kb_demangler_fail(d);
    }
    const kb_mangled_type *type = kb_demangle_type(d);
    const char *sign = kb_demangler_take(d, "n") ? "-" : "", *digits = d->at;
    d->at += strspn(digits, "0123456789abcdef");
    const char *value = kb_format(d->arena, "%s%.*s", sign, (int)(d->at - digits), digits);
    if (!kb_demangler_take(d, "E")) return kb_demangler_fail(d);
    if (kb_equal(type->left, "bool")) return *value == '0' ? "false" : "true";
    return type->form == KB_MANGLED_BUILTIN ? value
                                            : kb_format(d->arena, "(%s)%s", type->left, value);
}

static const char *simple_name(kb_demangler *d)
{
    const char *name = kb_demangle_identifier(d);
    return *d->at == 'I' ? kb_demangle_arguments(d, name, &(kb_mangled_types){0}) : name;
}

/* A member of a type that depends on the template's arguments, such as is_same<T, U>::value. */
static const char *dependent_name(kb_demangler *d)
{
    if (!kb_is_digit(*d->at)) {
        const char *scope = kb_demangle_type(d)->left;
        return kb_format(d->arena, "%s::%s", scope, simple_name(d));
    }
    kb_text text = kb_text_new(d->arena);
    while (!kb_demangler_ends(d)) kb_text_printf(&text, "%s::", simple_name(d));
    kb_text_put(&text, simple_name(d));
    return text.data;
}

static const char *expression(kb_demangler *d);

static const char *operation(kb_demangler *d)
{
    int count = 0;
    const char *mark = kb_demangle_operator(d, &count);
    if (!mark) return kb_demangler_fail(d);
    const char *first = expression(d);
    if (count == 1) return kb_format(d->arena, "%s%s", mark, first);
    kb_text rest = kb_text_new(d->arena);
    for (int i = 1; count ? i < count : !kb_demangler_ends(d); i++)
        kb_text_printf(&rest, "%s%s", i == 1 ? "" : count ? " : " : ", ", expression(d));
    return count ? kb_format(d->arena, "(%s %s %s)", first, mark, rest.data)
                 : kb_format(d->arena, "%s(%s)", first, rest.data);
}

static const char *expression(kb_demangler *d)
{
    const char *text;
    if (++d->depth > MAX_DEPTH) {
        text = kb_demangler_fail(d);
    } else if (kb_demangler_take(d, "L")) {
        text = literal(d);
    } else if (kb_demangler_take(d, "T")) {
        text = pick(d, &d->arguments, 10)->left;
    } else if (kb_demangler_take(d, "sr")) {
        text = dependent_name(d);
    } else if (kb_demangler_take(d, "st")) {
        text = kb_format(d->arena, "sizeof(%s)", kb_demangle_type(d)->left);
    } else if (kb_demangler_take(d, "fp")) {
        kb_demangle_number(d);
        text = kb_demangler_take(d, "_") ? "{parameter}" : kb_demangler_fail(d);
    } else {
        text = kb_is_digit(*d->at) ? simple_name(d) : operation(d);
    }
    d->depth--;
    return text;
}

static const char *closed_expression(kb_demangler *d)
{
    const char *text = expression(d);
    return kb_demangler_take(d, "E") ? text : kb_demangler_fail(d);
}

static const kb_mangled_type *argument(kb_demangler *d)
{
    if (kb_demangler_take(d, "L")) return kb_mangled_new(d, KB_MANGLED_OTHER, literal(d));
    if (kb_demangler_take(d, "X")) return kb_mangled_new(d, KB_MANGLED_OTHER, closed_expression(d));
    if (!kb_demangler_take(d, "J") && !kb_demangler_take(d, "I")) return kb_demangle_type(d);
    kb_mangled_types items = {0};
    if (++d->depth > MAX_DEPTH) kb_demangler_fail(d);
    while (!kb_demangler_ends(d)) add_unpacked(d, &items, argument(d));
    d->depth--;
    return pack_of(d, items);
}

const char *kb_demangle_arguments(kb_demangler *d, const char *name, kb_mangled_types *out)
{
    if (!kb_demangler_take(d, "I") || ++d->depth > MAX_DEPTH) return kb_demangler_fail(d);
    while (!kb_demangler_ends(d)) KB_APPEND(d->arena, *out, argument(d));
    d->depth--;
    const char *text = listed(d, out);
    if (kb_equal(name, "std::__cxx11::basic_string") &&
        kb_equal(text, "char, std::char_traits<char>, std::allocator<char>"))
        return "std::__cxx11::string";
    return kb_format(d->arena, "%s<%s>", name, text);
}

const char *kb_demangle_params(kb_demangler *d, kb_mangled_types *out)
{
    if (!kb_demangler_take(d, "v"))
        while (*d->at && *d->at != 'E' && out->count <= MAX_PACK)
            add_unpacked(d, out, kb_demangle_type(d));
    return kb_format(d->arena, "(%s)", listed(d, out));
}

static const kb_mangled_type *function_type(kb_demangler *d)
{
    kb_demangler_take(d, "Y");
    const char *result = kb_mangled_spelling(d->arena, kb_demangle_type(d));
    kb_mangled_type *type = kb_mangled_new(d, KB_MANGLED_OTHER, result);
    type->right = kb_demangle_params(d, &(kb_mangled_types){0});
    return kb_demangler_take(d, "E") ? type : failure(d);
}

static const kb_mangled_type *array_type(kb_demangler *d, kb_mangled_form form)
{
    const char *length = kb_is_digit(*d->at) || *d->at == '_' ? NULL : expression(d);
    kb_demangler digits = {.at = length};
    size_t count = kb_demangle_number(length ? &digits : d);
    if (!kb_demangler_take(d, "_")) return failure(d);
    const kb_mangled_type *element = kb_demangle_type(d);
    kb_mangled_type *type = kb_mangled_new(d, form, element->left);
    type->right = kb_format(d->arena, "[%zu]%s", count, element->right);
    type->inner = element;
    type->count = count;
    return strlen(type->right) > MAX_SPELLING ? failure(d) : type;
}

static const kb_mangled_type *instance_of(kb_demangler *d, const kb_mangled_type *template)
{
    return kb_mangled_new(d, KB_MANGLED_NAMED,
                          kb_demangle_arguments(d, template->left, &(kb_mangled_types){0}));
}

/* Reads a type of any kind that a later substitution can refer to. */
static const kb_mangled_type *compound_type(kb_demangler *d)
{
    if (kb_demangler_take(d, "P")) return wrap(d, KB_MANGLED_POINTER, kb_demangle_type(d));
    if (kb_demangler_take(d, "R")) return wrap(d, KB_MANGLED_REFERENCE, kb_demangle_type(d));
    if (kb_demangler_take(d, "O")) return wrap(d, KB_MANGLED_RVALUE_REFERENCE, kb_demangle_type(d));
    d->lacks_qualifier |= *d->at == 'r' || *d->at == 'V' || kb_starts_with(d->at, "DoF");
    if (kb_demangler_take(d, "F") || kb_demangler_take(d, "DoF")) return function_type(d);
    if (kb_demangler_take(d, "A")) return array_type(d, KB_MANGLED_ARRAY);
    if (kb_demangler_take(d, "Dv")) return array_type(d, KB_MANGLED_OTHER);
    if (kb_demangler_take(d, "Dp")) return kb_demangle_type(d);
    if (kb_demangler_take(d, "Dt") || kb_demangler_take(d, "DT"))
        return kb_mangled_new(d, KB_MANGLED_OTHER,
                              kb_format(d->arena, "decltype(%s)", closed_expression(d)));
    if (kb_demangler_take(d, "C"))
        return kb_mangled_new(d, KB_MANGLED_OTHER,
                              kb_format(d->arena, "_Complex %s", kb_demangle_type(d)->left));
    if (kb_demangler_take(d, "M")) {
        const char *owner = kb_demangle_type(d)->left;
        const char *member = kb_mangled_spelling(d->arena, kb_demangle_type(d));
        return kb_mangled_new(d, KB_MANGLED_OTHER, kb_format(d->arena, "%s %s::*", member, owner));
    }
    if (kb_demangler_take(d, "T")) {
        const kb_mangled_type *parameter = pick(d, &d->arguments, 10);
        if (*d->at != 'I') return parameter;
        KB_APPEND(d->arena, d->seen, parameter);
        return instance_of(d, parameter);
    }
    size_t qualifiers = strspn(d->at, "rVK");
    if (!qualifiers) return kb_mangled_new(d, KB_MANGLED_NAMED, kb_demangle_type_name(d));
    d->at += qualifiers;
    bool is_const = d->at[-1] == 'K';
    /* A method's qualifiers and function type count as one entry in `d->seen`, not two. */
    if (kb_demangler_take(d, "F")) return function_type(d);
    return is_const ? wrap(d, KB_MANGLED_CONST, kb_demangle_type(d)) : kb_demangle_type(d);
}

const kb_mangled_type *kb_demangle_type(kb_demangler *d)
{
    if (!*d->at || d->depth > MAX_DEPTH) return failure(d);
    const kb_mangled_type *type = builtin(d);
    if (type) return type;
    if (*d->at == 'S' && d->at[1] != 't') {
        type = kb_demangle_substitution(d);
        if (*d->at != 'I') return type;
    }
    d->depth++;
    type = type ? instance_of(d, type) : compound_type(d);
    d->depth--;
    KB_APPEND(d->arena, d->seen, type);
    return type;
}
