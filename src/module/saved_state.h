/* The values of a module's variables, in a form that another process can take on.
 *
 * That process loads the module and runs its constructors first. So what has not changed since then
 * need not travel, and an address can travel only as a place in another variable. */
#pragma once

#include "bundle/codec.h"

typedef struct kb_saved_address {
    size_t offset;
    const char *target; /* A variable's name; or "" to keep what the load put there. */
    size_t target_copy, target_offset;
} kb_saved_address;

typedef struct kb_saved_variable {
    const char *name;
    size_t size;
    kb_bytes bytes; /* Without the zeros at the end. */
    size_t copy;    /* Among those of its name. */
    bool is_late;   /* Only an instance that was built after loading has it. */
    KB_LIST(kb_saved_address) addresses;
} kb_saved_variable;

typedef struct kb_state {
    KB_LIST(kb_saved_variable) variables;
    bool is_from_gpu;
    bool
        is_complete; /* Version 1 left variables out, and so asks nothing of those that it names. */
} kb_state;

void kb_state_code(kb_codec *codec, kb_state *state);
