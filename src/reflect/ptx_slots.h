/* Rewrites PTX so that its functions take the addresses of some variables from slots in constant
 * memory. Whoever loads the code can then point the slots at another module's variables. */
#pragma once

#include "reflect/ptx.h"

typedef struct kb_ptx_function {
    const char *name;
    bool is_kernel, calls_through_pointer;
    const char *body, *end;                   /* What lies between its braces. */
    KB_LIST(const kb_ptx_symbol *) variables; /* That it names. */
} kb_ptx_function;

typedef KB_LIST(kb_ptx_function) kb_ptx_functions;

/* The functions that `text` defines. `ptx` was parsed from that text. */
kb_ptx_functions kb_ptx_find_functions(kb_arena *arena, const char *text, const kb_ptx *ptx);

typedef struct kb_ptx_slot {
    const char *name;
    /* The slot starts as null and the variable shrinks to a byte. Else it starts at the variable.
     */
    bool is_hollow;
} kb_ptx_slot;

/* `slots` maps variables' names to kb_ptx_slot. A module's constant memory is its own, so if one of
 * those variables is there, `moves_constants` must move all constants to global memory. */
const char *kb_ptx_with_slots(kb_arena *arena, const char *text, const kb_map *slots,
                              bool moves_constants);
