/* Demangles symbols under the Itanium C++ ABI, which gcc, clang and nvcc follow. */
#pragma once

#include "base/text.h"

typedef enum kb_mangled_form {
    KB_MANGLED_BUILTIN,
    KB_MANGLED_NAMED, /* A class or an enum: a mangled name does not say which. */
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
    const char *left, *right; /* The spelling before and after a declared name: "int (*", ")[4]". */
    const struct kb_mangled_type *inner;
    size_t count;           /* An array's length. */
    kb_mangled_types items; /* A pack's types. */
} kb_mangled_type;

typedef struct kb_demangled {
    const char *name;      /* Qualified, without the last template arguments. */
    const char *full_name; /* `name` with those template arguments. */
    const char *text;      /* The whole declaration: "void a::f<int>(const int *)". */
    bool is_function, is_variadic;
    bool is_member;  /* Certainly a method. Most methods are mangled like namespace functions. */
    bool is_special; /* A constructor, an operator, a vtable, a function's static and the like. */
    const kb_mangled_type *result; /* NULL unless mangled, as only a template instance's is. */
    kb_mangled_types params;
    bool lacks_qualifier; /* `full_name` leaves out a `volatile`, a `restrict` or a `noexcept`. */
} kb_demangled;

/* Returns false if `symbol` is not mangled or not understood; `out`'s strings are then `symbol`. */
bool kb_demangle(kb_arena *arena, const char *symbol, kb_demangled *out);
const char *kb_mangled_spelling(kb_arena *arena, const kb_mangled_type *type);

/* Whether `text` starts with a compiler's name for an anonymous or internal namespace. */
bool kb_is_unnamed_scope(const char *text);
/* Returns "a::b::f" for the symbol of a::b::f<int>(float), or of a static variable in it. Other
 * text is returned unchanged. Unlike kb_demangle, it reads no types and so cannot fail on one. */
const char *kb_demangled_name(kb_arena *arena, const char *symbol);
/* Like kb_demangled_name, but for a function's static variable it returns the variable's name. */
const char *kb_variable_name(kb_arena *arena, const char *symbol);
/* Removes the per-file prefix that nvcc gives to internal symbols when device code is linked. */
const char *kb_without_file_prefix(const char *symbol);
