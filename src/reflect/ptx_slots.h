/* Rewrites PTX to load the addresses of chosen variables from "slots": pointers in constant memory.
 * After loading the code, the core can point the slots at another build's variables. */
#pragma once

#include "reflect/ptx.h"

typedef struct kb_ptx_function {
    const char *name;
    bool is_kernel, calls_through_pointer;
    const char *body, *end;                   /* The text between its braces. */
    KB_LIST(const kb_ptx_symbol *) variables; /* The variables that its body uses. */
} kb_ptx_function;

typedef KB_LIST(kb_ptx_function) kb_ptx_functions;

/* Returns the functions that `text` defines. `ptx` must be parsed from `text`. */
kb_ptx_functions kb_ptx_find_functions(kb_arena *arena, const char *text, const kb_ptx *ptx);

typedef struct kb_ptx_slot {
    const char *name;
    /* If true, the slot starts null and the variable shrinks to one byte. If false, the slot starts
     * with the variable's address. */
    bool is_hollow;
} kb_ptx_slot;

/* Returns the rewritten PTX. `slots` maps variable names to kb_ptx_slot. A build cannot read
 * another build's constant memory, so if any of those variables is __constant__, pass
 * `moves_constants`, which moves all constants to global memory. */
const char *kb_ptx_with_slots(kb_arena *arena, const char *text, const kb_map *slots,
                              bool moves_constants);
