/* The interface between demangle.c and demangle_types.c, which call each other recursively. After a
 * failure, every function returns at once with an empty result. */
#pragma once

#include "reflect/demangle.h"

typedef struct kb_demangler {
    kb_arena *arena;
    const char *at;
    bool failed;
    int depth;
    kb_mangled_types seen; /* The types and names that a substitution (S_, S0_) can refer to. */
    kb_mangled_types arguments; /* The function's own template arguments. */
    bool lacks_qualifier;       /* So far: see kb_demangled. */
} kb_demangler;

static inline const char *kb_demangler_fail(kb_demangler *d) /* Returns "". */
{
    d->failed = true;
    return d->at = "";
}

static inline bool kb_demangler_take(kb_demangler *d, const char *prefix)
{
    if (!kb_starts_with(d->at, prefix)) return false;
    d->at += strlen(prefix);
    return true;
}

/* Consumes the 'E' that closes a list, if it is next. Also returns true after a failure. */
static inline bool kb_demangler_ends(kb_demangler *d)
{
    if (!*d->at) kb_demangler_fail(d);
    return d->failed || kb_demangler_take(d, "E");
}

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
/* Reads template arguments, and returns "name<arguments>". */
const char *kb_demangle_arguments(kb_demangler *d, const char *name, kb_mangled_types *out);
/* Reads parameter types up to the end or an 'E', which is not consumed. Returns "(types)". */
const char *kb_demangle_params(kb_demangler *d, kb_mangled_types *out);
