/* A contract's values for one call: from the inputs' shapes to the outputs' and the launch.
 *
 * While a framework traces, some lengths are not known. What depends on one becomes a tree, in the
 * form that kb_op_infer describes, and checks on it wait for the run. */
#pragma once

#include "contract/contract.h"

typedef struct kb_size {
    int64_t value;
    const kb_value *tree; /* NULL if the value is known. */
} kb_size;

typedef struct kb_slot { /* What a name stands for. */
    kb_size size;
    bool is_set;
    int source; /* The input that set it; or -1. */
    /* For `*n`: the input with those axes, once one is seen, and where they are. */
    const kb_tensor *starred;
    int starred_input, first_axis, axis_count;
} kb_slot;

/* The axes that hold one C element, such as the 3 of a uchar3. They follow the dimensions. */
typedef struct kb_element_axes {
    int count;
    const int64_t *lengths;
} kb_element_axes;

typedef struct kb_shapes {
    kb_arena *arena;
    const kb_contract *contract;
    kb_slot *slots;           /* Per name. */
    const kb_tensor **inputs; /* Those taken so far. */
} kb_shapes;

kb_shapes kb_shapes_new(kb_arena *arena, const kb_contract *contract);
static inline void kb_shapes_set(kb_shapes *shapes, size_t name, kb_size size)
{
    shapes->slots[name] = (kb_slot){size, true, -1};
}

/* Reads the dimensions that stand alone, and checks them against what is set. */
kb_error *kb_shapes_take(kb_shapes *shapes, size_t input, const kb_tensor *tensor,
                         kb_element_axes axes);

/* The rest need every name to be set. This checks the inputs' other dimensions. */
kb_error *kb_shapes_check(const kb_shapes *shapes, size_t input, kb_element_axes axes);
kb_error *kb_shapes_require(const kb_shapes *shapes);
/* `out` has room for KB_RANK. *out_ndim is -1 if it is not known. */
kb_error *kb_shapes_output(const kb_shapes *shapes, size_t array, kb_element_axes axes,
                           kb_size *out, int *out_ndim);
/* A size that is not known is given as 1. */
kb_error *kb_shapes_launch(const kb_shapes *shapes, kb_launch *out);

kb_error *kb_shapes_evaluate(const kb_shapes *shapes, const kb_expr *expr, kb_size *out);
/* "; here m is 3, k is 4", for the names in `expr`; or "". */
const char *kb_shapes_explain(const kb_shapes *shapes, const kb_expr *expr);

/* False if the result overflows or divides by zero. */
bool kb_size_apply(kb_arena *arena, kb_operator kind, kb_size left, kb_size right, kb_size *out);
/* [kind, numbers...] */
kb_size kb_size_leaf(kb_arena *arena, const char *kind, size_t count, const int64_t *numbers);
kb_value kb_size_value(kb_size size);
