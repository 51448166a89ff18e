/* Reads what PTX declares: its kernels, its variables and, if compiled with -G, its DWARF. */
#pragma once

#include "base/text.h"
#include "reflect/dwarf.h"
#include "reflect/interface.h"

typedef struct kb_ptx_param {
    size_t size, alignment;
} kb_ptx_param;

typedef struct kb_ptx_symbol {
    const char *name;
    bool is_kernel;
    KB_LIST(kb_ptx_param) params;
    /* The remaining fields are set only for a variable. */
    size_t size, alignment;
    uint32_t flags; /* KB_GLOBAL_* */
    bool is_internal, is_extern;
    const char *initializer; /* The first word of its initial value, or NULL. */
    const char *after_name;  /* Points into the PTX, just after the declared name. */
} kb_ptx_symbol;

typedef struct kb_ptx {
    kb_map symbols; /* Maps names to kb_ptx_symbol. */
    KB_LIST(const kb_ptx_symbol *) variables, kernels;
    kb_strings extern_functions; /* Those that it declares, and leaves to others to define. */
    kb_dwarf_sections sections;
} kb_ptx;

kb_ptx kb_ptx_parse(kb_arena *arena, const char *text);
int kb_ptx_cuda_version(const char *text); /* Its compiler's CUDA version: 13000, or 0. */

typedef struct kb_ptx_traits {
    const char *kernel;
    uint32_t flags; /* KB_SIGNATURE_COOPERATIVE, _FETCHES and _SAMPLES */
} kb_ptx_traits;

typedef KB_LIST(kb_ptx_traits) kb_ptx_traits_list;

/* Returns the flags of each kernel that has any, including flags from the functions that it calls.
 * `text` may be several PTX modules, one after another. */
kb_ptx_traits_list kb_ptx_kernel_traits(kb_arena *arena, const char *text);

/* Returns how each kernel reads the textures in its parameters. `text` may be several modules. */
kb_texture_reads kb_ptx_texture_reads(kb_arena *arena, const char *text);
