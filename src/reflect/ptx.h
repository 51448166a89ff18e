/* What PTX declares: its kernels, its variables and, if compiled with -G, its DWARF. */
#ifndef KB_REFLECT_PTX_H
#define KB_REFLECT_PTX_H

#include "base/text.h"
#include "reflect/dwarf.h"

typedef struct kb_ptx_param {
    size_t size, alignment;
} kb_ptx_param;

typedef struct kb_ptx_symbol {
    const char *name;
    bool is_kernel;
    KB_LIST(kb_ptx_param) params;
    size_t size;             /* A variable's. */
    uint32_t flags;          /* A variable's KB_GLOBAL_* */
    const char *initializer; /* A variable's, if that is one word. */
} kb_ptx_symbol;

typedef struct kb_ptx {
    kb_map symbols; /* To kb_ptx_symbol. */
    KB_LIST(const kb_ptx_symbol *) variables;
    kb_dwarf_sections sections;
} kb_ptx;

kb_ptx kb_ptx_parse(kb_arena *arena, const char *text);
/* The kernels that can synchronise their grid. The text may be several modules, end to end. */
kb_strings kb_ptx_cooperative_kernels(kb_arena *arena, const char *text);

#endif
