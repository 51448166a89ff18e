/* Collects what an extension registers while its host code loads. */
#pragma once

#include "backend/host_code.h"

typedef struct kb_definition { /* A copy of a kb_guest_definition. An absent string is "". */
    kb_guest_definition_kind kind;
    unsigned flags;
    const char *library, *name, *key, *doc, *types;
    /* One for each kb_guest_parameter: its name, and its default or else KB_VALUE_OTHER. */
    KB_LIST(kb_value) parameters;
    kb_guest_thunk *invoke;
    void *callable;
    size_t address; /* As in kb_signature; 0 if it is not a plain function of this library. */
    kb_value value;
} kb_definition;

typedef struct kb_definitions {
    kb_arena *arena;
    KB_LIST(kb_definition) all;
} kb_definitions;

/* Runs the library's static constructors, and then a first build's registrars. */
kb_error *kb_host_start(const kb_host_code *library, kb_os_constructors constructors);
void kb_host_define(const kb_guest_definition *definition); /* For kb_guest_tensor_table. */

/* Returns "at::mm" for the symbol KB_GUEST_LACKS "at__mm". Three underscores are a space. */
static inline const char *kb_lacking_name(kb_arena *arena, const char *symbol)
{
    return kb_replaced(arena, kb_replaced(arena, symbol + strlen(KB_GUEST_LACKS), "___", " "), "__",
                       "::");
}

/* Copies a box into `arena` as a value. `tensor(context, ...)` converts each tensor in it; if
 * `tensor` is NULL, a tensor becomes a value that matches no parameter. */
kb_value kb_box_value(kb_arena *arena, const kb_box *box,
                      kb_value (*tensor)(void *context, kb_guest_tensor *tensor), void *context);

/* Each back end's kb_core_table points to one of these. src/aten/table.c defines them. */
extern const kb_guest_tensor_table kb_cpu_tensors, kb_cuda_tensors;
extern const kb_guest_op_table kb_op_def_table; /* src/opdef defines this. */
