/* Between the demangler's two halves, which call each other as the grammar does. After a failure
 * every function returns at once, with a blank. */
#pragma once

#include "reflect/demangle.h"

typedef struct kb_demangler {
    kb_arena *arena;
    const char *at;
    bool failed;
    int depth;
    kb_mangled_types seen;      /* What a substitution can stand for. */
    kb_mangled_types arguments; /* The function's own template arguments. */
} kb_demangler;

static inline void kb_demangler_fail(kb_demangler *d)
{
    d->failed = true;
    d->at = "";
}

static inline bool kb_demangler_take(kb_demangler *d, const char *prefix)
{
    if (!kb_starts_with(d->at, prefix)) return false;
    d->at += strlen(prefix);
    return true;
}

/* Takes the 'E' that closes a list, if it is next. */
static inline bool kb_demangler_ends(kb_demangler *d)
{
    if (!*d->at) kb_demangler_fail(d);
    return d->failed || kb_demangler_take(d, "E");
}

static inline bool kb_is_digit(char c) { return c >= '0' && c <= '9'; }

/* demangle.c */
size_t kb_demangle_number(kb_demangler *d);
const char *kb_demangle_identifier(kb_demangler *d);
const char *kb_demangle_type_name(kb_demangler *d);
const char *kb_demangle_operator(kb_demangler *d, int *out_operands); /* NULL if none is next. */
kb_demangled kb_demangle_encoding(kb_demangler *d);

/* demangle_types.c */
kb_mangled_type *kb_mangled_new(kb_demangler *d, kb_mangled_form form, const char *left);
const kb_mangled_type *kb_demangle_type(kb_demangler *d);
const kb_mangled_type *kb_demangle_substitution(kb_demangler *d);
/* `name` followed by the template arguments that come next. */
const char *kb_demangle_arguments(kb_demangler *d, const char *name, kb_mangled_types *out);
/* Up to the end, or an 'E', which it leaves. Returns them in brackets. */
const char *kb_demangle_params(kb_demangler *d, kb_mangled_types *out);
