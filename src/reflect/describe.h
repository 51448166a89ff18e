/* Names, types and signatures from DWARF entries, whether gcc, clang or NVIDIA's compiler wrote
 * them. */
#pragma once

#include "reflect/demangle.h"
#include "reflect/dwarf.h"
#include "reflect/interface.h"

typedef struct kb_describer {
    kb_arena *arena;
    kb_dwarf dwarf;
    kb_type **types;            /* By entry, so that each type is made once. */
    KB_LIST(uint32_t) pointers; /* Entries whose target is still to be described. */
    int depth;
} kb_describer;

kb_error *kb_describer_init(kb_arena *arena, const kb_dwarf_sections *sections, kb_describer *out);

static inline const kb_die *kb_die_at(const kb_describer *d, uint32_t index)
{
    return &d->dwarf.dies.items[index];
}

/* A copy of the entry, completed from the declarations it refers to. */
kb_die kb_die_merged(const kb_describer *d, const kb_die *die);
bool kb_die_at_namespace_scope(const kb_describer *d, const kb_die *merged);
bool kb_die_at_class_scope(const kb_describer *d, const kb_die *merged);
/* Whether a function takes an object as a hidden first argument. */
bool kb_die_has_this(const kb_describer *d, const kb_die *merged);
bool kb_die_defines_type(const kb_die *die); /* One that can have a name. */
/* Qualified, leaving out anonymous namespaces; "" if it has none. */
const char *kb_die_name(const kb_describer *d, const kb_die *merged);
/* `index` may be any type entry. What is not understood is opaque. */
kb_type *kb_describe_type(kb_describer *d, uint32_t index);
/* As C++ would write it, with typedefs kept. */
const char *kb_describe_spelling(const kb_describer *d, uint32_t index);
bool kb_describe_is_const(const kb_describer *d, uint32_t index);
/* The KB_GLOBAL_READ_ONLY and KB_GLOBAL_HANDLE of a variable of that type. */
uint32_t kb_describe_variable_flags(const kb_describer *d, uint32_t index);
/* Names, result and parameters. The rest of the signature is left empty. */
kb_signature kb_describe_function(kb_describer *d, const kb_die *die);
