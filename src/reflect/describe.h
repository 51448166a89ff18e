/* Makes names, types and signatures from the DWARF entries of gcc, clang or NVIDIA's compiler. A
 * parameter called `merged` must be a result of kb_die_merged. */
#pragma once

#include "reflect/demangle.h"
#include "reflect/dwarf.h"
#include "reflect/interface.h"

typedef struct kb_describer {
    kb_arena *arena;
    kb_dwarf dwarf;
    kb_type **types;            /* Caches the type made for each DWARF entry, by its index. */
    KB_LIST(uint32_t) pointers; /* Pointer entries whose target is not yet described. */
    int depth;
} kb_describer;

kb_error *kb_describer_init(kb_arena *arena, const kb_dwarf_sections *sections, kb_describer *out);

static inline const kb_die *kb_die_at(const kb_describer *d, uint32_t index)
{
    return &d->dwarf.dies.items[index];
}

/* Returns a copy of `die`, with missing attributes filled in from its origin or specification. */
kb_die kb_die_merged(const kb_describer *d, const kb_die *die);
bool kb_die_at_namespace_scope(const kb_describer *d, const kb_die *merged);
bool kb_die_at_class_scope(const kb_describer *d, const kb_die *merged);
/* Whether a function takes an object as a hidden first argument. */
bool kb_die_has_this(const kb_describer *d, const kb_die *merged);
bool kb_die_defines_type(const kb_die *die); /* A struct, class, union, enum or typedef. */
/* Returns the qualified name without anonymous namespaces, or "" if the entry has no name. */
const char *kb_die_name(const kb_describer *d, const kb_die *merged);
/* Returns the type of the entry `index`. A type that is not understood is KB_KIND_OPAQUE. */
kb_type *kb_describe_type(kb_describer *d, uint32_t index);
/* Returns the type of the entry `index` as C++ would write it, keeping typedef names. */
const char *kb_describe_spelling(const kb_describer *d, uint32_t index);
bool kb_describe_is_const(const kb_describer *d, uint32_t index);
/* Returns the KB_GLOBAL_READ_ONLY and KB_GLOBAL_HANDLE flags for a variable of type `index`. */
uint32_t kb_describe_variable_flags(const kb_describer *d, uint32_t index);
/* Returns a signature with the function's names, result and parameters. The rest is empty. */
kb_signature kb_describe_function(kb_describer *d, const kb_die *die);
