/* What the C files behind layer.h share. */
#pragma once

#include <stdatomic.h>

#include "adapters/tensorrt/layer.h"
#include "base/text.h"

enum { KB_LAYER_ALIGNMENT = 256 }; /* Each scratch array starts on a multiple of this. */

struct kb_layer {
    atomic_uint refs;
    kb_arena arena;
    kb_load_options options;
    struct kb_layer_code *code;
    kb_op *op;
    kb_layer_field fields[KB_LAYER_FIELDS];
    size_t inputs, outputs, scratch; /* How many arrays have each role. */
    kb_dtype dtypes[KB_LAYER_ARRAYS];
    KB_LIST(kb_value) scalars;
};

/* calls.c: calls kb_op_infer with every input in `memory`. The caller frees *out_result.
 * *out_arrays is its list of outputs and scratch, or NULL if no template instance can be chosen. */
kb_error *kb_layer_infer(const kb_layer *layer, const kb_tensor *inputs, int32_t memory,
                         kb_result **out_result, const kb_value **out_arrays);

/* These two read an item of kb_layer_infer's *out_arrays. */
static inline kb_dtype kb_inferred_dtype(const kb_value *array)
{
    return kb_dtype_named(array->as.list.items[0].as.string.text);
}

static inline const kb_value *kb_inferred_shape(const kb_value *array)
{
    return &array->as.list.items[1];
}
