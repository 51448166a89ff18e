/* What a symbol's name says under the Itanium C++ ABI, which gcc, clang and nvcc follow. */
#pragma once

#include "base/text.h"

typedef enum kb_mangled_form {
    KB_MANGLED_BUILTIN,
    KB_MANGLED_NAMED, /* A class or an enum: the name does not say which. */
    KB_MANGLED_CONST,
    KB_MANGLED_POINTER,
    KB_MANGLED_REFERENCE,
    KB_MANGLED_RVALUE_REFERENCE,
    KB_MANGLED_ARRAY,
    KB_MANGLED_PACK,
    KB_MANGLED_OTHER /* A function, a constant or an expression. */
} kb_mangled_form;

typedef KB_LIST(const struct kb_mangled_type *) kb_mangled_types;

typedef struct kb_mangled_type {
    kb_mangled_form form;
    const char *left, *right; /* Its spelling, on each side of a declared name. */
    const struct kb_mangled_type *inner;
    size_t count;           /* Of an array. */
    kb_mangled_types items; /* Of a pack. */
} kb_mangled_type;

typedef struct kb_demangled {
    const char *name;      /* Qualified, without the last template arguments. */
    const char *full_name; /* With them. */
    const char *text;      /* All of it: "void a::f<int>(const int *)". */
    bool is_function, is_variadic;
    bool is_member;  /* Certainly: a plain method's name is like that of a namespace's function. */
    bool is_special; /* A constructor, an operator, a vtable, a function's static and the like. */
    const kb_mangled_type *result; /* Only a template's instance has it in its name; else NULL. */
    kb_mangled_types params;
} kb_demangled;

/* False if `symbol` is not mangled or is not understood. All three texts are then the symbol. */
bool kb_demangle(kb_arena *arena, const char *symbol, kb_demangled *out);
const char *kb_mangled_spelling(kb_arena *arena, const kb_mangled_type *type);

/* Whether `text` starts as a compiler's own name for an anonymous or internal namespace does. */
bool kb_is_unnamed_scope(const char *text);
/* "a::b::f" for the symbol of a::b::f<int>(float), or of a static in it; any other text is returned
 * as it is. Unlike kb_demangle it reads no types, so none can make it fail. */
const char *kb_demangled_name(kb_arena *arena, const char *symbol);
/* The same, but for a function's static it is the static's own name. */
const char *kb_variable_name(kb_arena *arena, const char *symbol);
/* Where device code is linked, nvcc puts a prefix for the file on what has internal linkage. */
const char *kb_without_file_prefix(const char *symbol);
