/* The values of a module's variables, as data that another process can restore.
 *
 * That process first loads the module and runs its constructors, so what the load sets up need not
 * be saved. An address can be saved only as an offset into one of the module's variables. */
#pragma once

#include "bundle/codec.h"

typedef struct kb_saved_address { /* A pointer that is stored at `offset` in a variable. */
    size_t offset;
    /* The name of the variable pointed into; "" to keep the pointer that the new load sets up. */
    const char *target;
    size_t target_copy, target_offset;
} kb_saved_address;

typedef struct kb_saved_variable {
    const char *name;
    size_t size;
    kb_bytes bytes; /* Without the zeros at the end. */
    size_t copy;    /* Its index among the variables with this name. */
    bool is_late;   /* Only a late build has the variable. */
    KB_LIST(kb_saved_address) addresses;
} kb_saved_variable;

typedef struct kb_state {
    KB_LIST(kb_saved_variable) variables;
    bool is_from_gpu;
    bool is_complete; /* False for version 1, whose variables may be missing from the build. */
} kb_state;

void kb_state_code(kb_codec *codec, kb_state *state);
