/* The build for a prebuilt library: reads its interface, and compiles thunks and guest code.
 *
 * A function's types come from the first of three sources that has them: the library's DWARF, the
 * user's headers, and the function's mangled name. */
#pragma once

#include "compile/host/host_code.h"
#include "compile/signatures.h"
#include "prebuilt/prebuilt.h"
#include "reflect/demangle.h"
#include "reflect/describe.h"

typedef struct kb_export { /* A function of the library. */
    const kb_elf_symbol *symbol;
    kb_demangled name;
    bool is_kernel;
    bool is_hidden; /* Not to be listed: a method, or a __device__ function's host stub. */
    kb_signature described, declared; /* From DWARF; from a header. `result` is NULL if unknown. */
    const kb_decl *decl;              /* The function's or its template's declaration, or NULL. */
    struct kb_export *next_of_name;   /* The next overload. */
} kb_export;

typedef struct kb_export_table { /* What is known so far about the library's functions. */
    kb_arena *arena;
    const kb_prebuilt *library;
    kb_interface_draft draft;
    kb_map device_symbols;
    KB_LIST(kb_export *) exports;
    kb_map by_symbol, by_name;
    const char *no_dwarf; /* Why DWARF may not describe a function, as a clause for messages. */
    bool has_cxx_types;
} kb_export_table;

/* Sets each export's `described`, and lists the variables. Unreadable DWARF counts as none. */
void kb_exports_read_dwarf(kb_export_table *table);
/* Sets each export's `declared` and `decl`, and lists types. Fails if a header contradicts one. */
kb_error *kb_exports_read_headers(kb_export_table *table, kb_host_build *build);

/* Compiles the headers into the library `out`, and reads their declarations into `build`. For each
 * function, `out` has a pointer whose name is KB_DECLARED_POINTER plus the declaration's index. */
#define KB_DECLARED_POINTER "__kb_declared_"
kb_error *kb_exports_compile_headers(const kb_export_table *table, kb_host_build *build,
                                     kb_elf *out);

KB_COLD kb_error *kb_exports_mismatch(const kb_export_table *table, const kb_decl *decl,
                                      const char *declared, const char *found);
