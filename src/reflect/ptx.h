/* What PTX declares: its kernels, its variables and, if compiled with -G, its DWARF. */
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
    /* The rest are a variable's. */
    size_t size, alignment;
    uint32_t flags; /* KB_GLOBAL_* */
    bool is_internal, is_extern;
    const char *initializer; /* Its first word; or NULL. */
    const char *after_name;  /* In the text of the declaration. */
} kb_ptx_symbol;

typedef struct kb_ptx {
    kb_map symbols; /* To kb_ptx_symbol. */
    KB_LIST(const kb_ptx_symbol *) variables;
    kb_dwarf_sections sections;
} kb_ptx;

kb_ptx kb_ptx_parse(kb_arena *arena, const char *text);
int kb_ptx_cuda_version(const char *text); /* Of its compiler, such as 13000; or 0. */

typedef struct kb_ptx_traits {
    const char *kernel;
    uint32_t flags; /* KB_SIGNATURE_COOPERATIVE, _FETCHES and _SAMPLES */
} kb_ptx_traits;

typedef KB_LIST(kb_ptx_traits) kb_ptx_traits_list;

/* Of each kernel that has any, by all that it calls. The text may be several modules, end to end.
 */
kb_ptx_traits_list kb_ptx_kernel_traits(kb_arena *arena, const char *text);

/* How each kernel reads the textures among its parameters. It takes the same text. */
kb_texture_reads kb_ptx_texture_reads(kb_arena *arena, const char *text);
