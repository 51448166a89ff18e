/* Evaluates a contract for one call: from the input shapes to the output shapes and the launch.
 *
 * While a framework traces, some lengths are unknown. A size that depends on one becomes an
 * expression tree, in the form that kb_op_infer documents, and is validated when the op runs. */
#pragma once

#include "contract/contract.h"

typedef struct kb_size {
    int64_t value;
    const kb_value *tree; /* NULL if the value is known. */
} kb_size;

typedef struct kb_slot { /* The value of one of the contract's names. */
    kb_size size;
    bool is_set;
    int source; /* The input that set it; or -1. */
    /* For a name with a star: the first input that has it, that input's index, and its axes. */
    const kb_tensor *starred;
    int starred_input, first_axis, axis_count;
} kb_slot;

/* The trailing axes that make up one C element: a uchar3 array of shape (h, w, 3) has one, of
 * length 3. A contract leaves these axes out. */
typedef struct kb_element_axes {
    int count;
    const int64_t *lengths;
} kb_element_axes;

typedef struct kb_shapes {
    kb_arena *arena;
    const kb_contract *contract;
    kb_slot *slots;           /* One per name. */
    const kb_tensor **inputs; /* The inputs given to kb_shapes_take so far. */
} kb_shapes;

kb_shapes kb_shapes_new(kb_arena *arena, const kb_contract *contract);
static inline void kb_shapes_set(kb_shapes *shapes, size_t name, kb_size size)
{
    shapes->slots[name] = (kb_slot){size, true, -1};
}

/* Sets n and d from the shape of an input x[n, d]. Fails if a name already has another value. */
kb_error *kb_shapes_take(kb_shapes *shapes, size_t input, const kb_tensor *tensor,
                         kb_element_axes axes);

/* Validates an input's dimensions that are expressions, as in x[n + 1]. This function and the
 * kb_shapes functions below need every name to have a value. */
kb_error *kb_shapes_check(const kb_shapes *shapes, size_t input, kb_element_axes axes);
kb_error *kb_shapes_require(const kb_shapes *shapes); /* Fails if requires= is false. */
/* Computes an output's shape. `out` must hold KB_RANK sizes. *out_ndim is -1 if it is unknown. */
kb_error *kb_shapes_output(const kb_shapes *shapes, size_t array, kb_element_axes axes,
                           kb_size *out, int *out_ndim);
/* Computes the grid, the block and the shared memory. An unknown grid or block size becomes 1. */
kb_error *kb_shapes_launch(const kb_shapes *shapes, kb_launch *out);

kb_error *kb_shapes_evaluate(const kb_shapes *shapes, const kb_expr *expr, kb_size *out);
/* Returns the values of the names in `expr` for a message, as in "; here m is 3, k is 4"; or "". */
const char *kb_shapes_explain(const kb_shapes *shapes, const kb_expr *expr);

/* Applies an operator. Returns false if the result overflows or divides by zero. */
bool kb_size_apply(kb_arena *arena, kb_operator kind, kb_size left, kb_size right, kb_size *out);
/* Returns an unknown size whose tree is the list [kind, numbers...], such as ["axis", 0, 1]. */
kb_size kb_size_leaf(kb_arena *arena, const char *kind, size_t count, const int64_t *numbers);
kb_value kb_size_value(kb_size size);
