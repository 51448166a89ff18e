/* Demangles names and whole symbols. demangle_types.c handles types. */
#include <stdlib.h>

#include "reflect/demangle_parser.h"
#include "reflect/type.h"

enum { MAX_DEPTH = 128 };

typedef struct name {
    const char *bare, *full; /* Without and with the last template arguments. */
    kb_mangled_types arguments;
    bool is_instance, is_member, is_special;
    bool lacks_result; /* A constructor or conversion, whose result is never encoded. */
} name;

bool kb_is_unnamed_scope(const char *text) { return kb_name_in(text, "_GLOBAL__N* _INTERNAL_*"); }

size_t kb_demangle_number(kb_demangler *d)
{
    size_t number = 0;
    for (; kb_is_digit(*d->at) && number < UINT32_MAX; d->at++)
        number = 10 * number + (size_t)(*d->at - '0');
    return number;
}

const char *kb_demangle_identifier(kb_demangler *d)
{
    size_t size = kb_demangle_number(d);
    if (!size || strnlen(d->at, size) < size) return kb_demangler_fail(d);
    d->at += size;
    return kb_copy(d->arena, d->at - size, size);
}

const char *kb_demangle_operator(kb_demangler *d, int *out_operands)
{
    /* Each entry is a two-letter code, the number of operands, and the spelling. */
    static const char table[] =
        "nw1new na1new[] dl1delete da1delete[] ps1+ ng1- ad1& de1* co1~ nt1! pp1++ mm1-- pl2+ mi2- "
        "ml2* dv2/ rm2% an2& or2| eo2^ aS2= pL2+= mI2-= mL2*= dV2/= rM2%= aN2&= oR2|= eO2^= ls2<< "
        "rs2>> lS2<<= rS2>>= eq2== ne2!= lt2< gt2> le2<= ge2>= ss2<=> aa2&& oo2|| cm2, pm2->* "
        "pt2-> dt2. cl0() ix2[] qu3? ";
    for (const char *row = table; *row; row = strchr(row, ' ') + 1) {
        if (strncmp(row, d->at, 2) != 0) continue;
        d->at += 2;
        *out_operands = row[2] - '0';
        return kb_copy(d->arena, row + 3, strcspn(row + 3, " "));
    }
    return NULL;
}

static const char *special_part(kb_demangler *d, const char *scope, name *n)
{
    int operands;
    const char *text;
    n->is_special = true;
    if (*d->at && strchr("CD", *d->at) && kb_is_digit(d->at[1])) {
        const char *owner = kb_unqualified(scope);
        n->is_member = n->lacks_result = true;
        d->at += 2;
        return kb_format(d->arena, "%s%.*s", d->at[-2] == 'D' ? "~" : "", (int)strcspn(owner, "<"),
                         owner);
    }
    if (kb_demangler_take(d, "cv")) {
        n->is_member = n->lacks_result = true;
        return kb_format(d->arena, "operator %s",
                         kb_mangled_spelling(d->arena, kb_demangle_type(d)));
    }
    if ((text = kb_demangle_operator(d, &operands)))
        return kb_format(d->arena, "operator%s%s", strchr("nd", *text) ? " " : "", text);
    if (kb_demangler_take(d, "Ul")) {
        text = kb_format(d->arena, "{lambda%s}", kb_demangle_params(d, &(kb_mangled_types){0}));
        kb_demangler_ends(d);
    } else if (kb_demangler_take(d, "Ut")) {
        text = "{unnamed type}";
    }
    kb_demangle_number(d);
    return text && kb_demangler_take(d, "_") ? text : kb_demangler_fail(d);
}

/* Reads one part of a qualified name, and returns it appended to `scope`. */
static const char *add_part(kb_demangler *d, const char *scope, name *n)
{
    n->is_instance = n->lacks_result = false;
    kb_demangler_take(d, "L"); /* Internal linkage. */
    const char *part = kb_is_digit(*d->at) ? kb_demangle_identifier(d) : special_part(d, scope, n);
    while (kb_demangler_take(d, "B")) kb_demangle_identifier(d); /* An ABI tag. */
    if (kb_is_unnamed_scope(part)) return scope;
    return *scope ? kb_format(d->arena, "%s::%s", scope, part) : part;
}

static void remember(kb_demangler *d, const char *text)
{
    KB_APPEND(d->arena, d->seen, kb_mangled_new(d, KB_MANGLED_NAMED, text));
}

static void add_arguments(kb_demangler *d, name *n)
{
    n->bare = n->full;
    n->arguments = (kb_mangled_types){0};
    n->full = kb_demangle_arguments(d, n->bare, &n->arguments);
    n->is_instance = true;
}

static void nested_name(kb_demangler *d, name *n)
{
    for (; *d->at && strchr("rVKRO", *d->at); d->at++) n->is_member = true;
    while (!kb_demangler_ends(d)) {
        bool is_new = true;
        if (*d->at == 'I') {
            add_arguments(d, n);
        } else if (kb_demangler_take(d, "M")) { /* The member that a lambda initialises. */
            continue;
        } else if (*d->at == 'S' || *d->at == 'T' || kb_starts_with(d->at, "Dt") ||
                   kb_starts_with(d->at, "DT")) {
            n->bare = n->full =
                (*d->at == 'S' ? kb_demangle_substitution : kb_demangle_type)(d)->left;
            is_new = false;
        } else {
            n->bare = n->full = add_part(d, n->full, n);
        }
        if (is_new && *d->at != 'E') remember(d, n->full);
    }
}

static name read_name(kb_demangler *d);

/* Reads the name of something that is declared inside a function. */
static void local_name(kb_demangler *d, name *n)
{
    const char *function = kb_demangle_encoding(d).text;
    if (!kb_demangler_take(d, "E")) kb_demangler_fail(d);
    if (!kb_demangler_take(d, "s")) *n = read_name(d);
    if (*d->at == '_' && kb_is_digit(d->at[1])) d->at += 2; /* Skip a same-named local's number. */
    n->bare = kb_format(d->arena, "%s::%s", function, n->bare);
    n->full = kb_format(d->arena, "%s::%s", function, n->full);
    n->is_special = true;
}

static name read_name(kb_demangler *d)
{
    name n = {"", ""};
    if (++d->depth > MAX_DEPTH) {
        kb_demangler_fail(d);
    } else if (kb_demangler_take(d, "N")) {
        nested_name(d, &n);
    } else if (kb_demangler_take(d, "Z")) {
        local_name(d, &n);
    } else if (*d->at == 'S' && d->at[1] != 't') {
        n.bare = n.full = kb_demangle_substitution(d)->left;
        if (*d->at == 'I') add_arguments(d, &n);
    } else {
        n.bare = n.full = add_part(d, kb_demangler_take(d, "St") ? "std" : "", &n);
        if (*d->at == 'I') remember(d, n.full);
        if (*d->at == 'I') add_arguments(d, &n);
    }
    d->depth--;
    return n;
}

const char *kb_demangle_type_name(kb_demangler *d) { return read_name(d).full; }

/* Describes a symbol that the compiler generates, such as a vtable. Returns NULL for any other. */
static const char *artifact(kb_demangler *d)
{
    static const char *const of_types[][2] = {
        {"TV", "vtable"}, {"TT", "VTT"}, {"TI", "typeinfo"}, {"TS", "typeinfo name"}};
    static const char *const of_names[][2] = {
        {"GV", "guard variable"}, {"TH", "TLS initialiser"}, {"TW", "TLS wrapper"}};
    for (size_t i = 0; i < KB_COUNT(of_types); i++)
        if (kb_demangler_take(d, of_types[i][0]))
            return kb_format(d->arena, "%s for %s", of_types[i][1],
                             kb_mangled_spelling(d->arena, kb_demangle_type(d)));
    for (size_t i = 0; i < KB_COUNT(of_names); i++)
        if (kb_demangler_take(d, of_names[i][0]))
            return kb_format(d->arena, "%s for %s", of_names[i][1], read_name(d).full);
    if (!kb_demangler_take(d, "Th") && !kb_demangler_take(d, "Tv")) return NULL;
    d->at += strspn(d->at, "n_0123456789");
    return *d->at == 'N' ? kb_format(d->arena, "thunk to %s", kb_demangle_encoding(d).text) : NULL;
}

kb_demangled kb_demangle_encoding(kb_demangler *d)
{
    const char *made = artifact(d);
    if (made) return (kb_demangled){made, made, made, .is_special = true};
    name n = read_name(d);
    kb_demangled out = {n.bare,
                        n.full,
                        n.full,
                        .is_member = n.is_member,
                        .is_special = n.is_special,
                        .lacks_qualifier = d->lacks_qualifier};
    if (!*d->at || *d->at == 'E') return out;

    kb_mangled_types outer = d->arguments;
    if (n.is_instance) d->arguments = n.arguments;
    if (n.is_instance && !n.lacks_result) out.result = kb_demangle_type(d);
    const char *params = kb_demangle_params(d, &out.params);
    d->arguments = outer;
    out.is_function = true;
    out.is_variadic =
        out.params.count && kb_equal(out.params.items[out.params.count - 1]->left, "...");
    out.params.count -= out.is_variadic;
    out.text =
        kb_format(d->arena, "%s%s%s%s", out.result ? kb_mangled_spelling(d->arena, out.result) : "",
                  out.result ? " " : "", n.full, params);
    return out;
}

bool kb_demangle(kb_arena *arena, const char *symbol, kb_demangled *out)
{
    kb_demangler d = {arena, symbol};
    if (kb_demangler_take(&d, "_Z")) {
        *out = kb_demangle_encoding(&d);
        if (!d.failed && !*d.at) return true;
    }
    *out = (kb_demangled){symbol, symbol, symbol};
    return false;
}

const char *kb_demangled_name(kb_arena *arena, const char *symbol)
{
    if (!kb_starts_with(symbol, "_Z")) return symbol;
    const char *first = symbol + 2 + strspn(symbol + 2, "Z"); /* A Z for each enclosing function. */
    bool nested = *first == 'N';
    kb_text found = kb_text_new(arena);
    for (const char *at = first + nested; nested || !found.size;) {
        at += *at == 'L' || *at == 'K'; /* Internal linkage, or a const method. */
        char *start;
        size_t size = strtoul(at, &start, 10);
        if (!size || size > strlen(start)) break;
        const char *part = kb_copy(arena, start, size);
        if (!kb_is_unnamed_scope(part))
            kb_text_printf(&found, "%s%s", found.size ? "::" : "", part);
        at = start + size;
    }
    return found.size ? found.data : symbol;
}

const char *kb_variable_name(kb_arena *arena, const char *symbol)
{
    if (!kb_starts_with(symbol, "_ZZ")) return kb_demangled_name(arena, symbol);
    for (const char *at = symbol + strlen(symbol); at > symbol; at--) {
        char *start;
        size_t size = at[-1] == 'E' ? strtoul(at, &start, 10) : 0;
        if (size && size <= strlen(start) && strchr("_", start[size]))
            return kb_copy(arena, start, size);
    }
    return symbol;
}

/* The symbol is __nv_static_LENGTH_FILE_name, where LENGTH is the length of FILE. */
const char *kb_without_file_prefix(const char *symbol)
{
    static const char prefix[] = "__nv_static_";
    if (!kb_starts_with(symbol, prefix)) return symbol;
    char *rest;
    size_t size = strtoul(symbol + strlen(prefix), &rest, 10);
    return size < strlen(rest) && size + 2 < strlen(rest) ? rest + size + 2 : symbol;
}
