/* A parsed contract, such as "x[n, d] -> y[n]": a list of arrays, with an expression for each
 * dimension. A name that is an input's dimension, such as n, gets its value from that input's
 * shape. src/op supplies the values of all other names, such as a function's parameters. */
#pragma once

#include "base/text.h"

enum { KB_CONTRACT_BYTES = 4096, KB_CONTRACT_ARRAYS = 64, KB_CONTRACT_DEPTH = 64, KB_RANK = 32 };

typedef enum kb_operator {
    KB_EXPR_NUMBER,
    KB_EXPR_NAME,
    KB_EXPR_ADD,
    KB_EXPR_SUBTRACT,
    KB_EXPR_MULTIPLY,
    KB_EXPR_DIVIDE,
    KB_EXPR_MODULO,
    KB_EXPR_CDIV,
    KB_EXPR_MIN,
    KB_EXPR_MAX,
    /* The remaining operators occur only in requires=. `not x` is parsed as `x == 0`. */
    KB_EXPR_EQUAL,
    KB_EXPR_UNEQUAL,
    KB_EXPR_AT_MOST,
    KB_EXPR_AT_LEAST,
    KB_EXPR_LESS,
    KB_EXPR_GREATER,
    KB_EXPR_AND,
    KB_EXPR_OR
} kb_operator;

extern const char *const kb_operator_texts[];

typedef struct kb_expr {
    kb_operator kind;
    /* `height` is the tree's depth. `weight` counts its nodes, a shared node once for each use. */
    int height, weight;
    int64_t value; /* A number's value, or a name's index in kb_contract.names. */
    const struct kb_expr *left, *right;
    const char *text;
} kb_expr;

typedef KB_LIST(const kb_expr *) kb_exprs;

typedef struct kb_contract_name {
    const char *text;  /* "n", or "sm_count", "sizeof(float)", "stride(a, 0)", "A.width". */
    bool is_dimension; /* The name alone is a dimension of an input, as in x[n]. */
    bool is_starred;   /* The name follows a star in an input, as in x[*n]. */
} kb_contract_name;

typedef struct kb_array_spec {
    const char *name, *text;
    kb_exprs dims;
    int star;         /* The index in `dims` of the dimension with a star; or -1. */
    kb_dtype dtype;   /* As in `y: float16[n]`; it has 0 bits if none is given. */
    int dtype_from;   /* For `y: x.dtype[n]`, the index of the input x; or -1. */
    int paired;       /* For an array on both sides of "->", its other index; else -1. */
    uint32_t strided; /* Bit d is set if an expression uses stride(this array, d). */
    bool zeroed, on_host;
} kb_array_spec;

/* Returns the index of the input whose dtype `array`, which is at `index`, must have; or -1. */
static inline int kb_dtype_source(const kb_array_spec *array, size_t index)
{
    return array->dtype_from >= 0       ? array->dtype_from
           : array->paired < (int)index ? array->paired
                                        : -1;
}

typedef struct kb_contract {
    KB_LIST(kb_array_spec) arrays; /* Inputs, outputs, then scratch. */
    size_t input_count, output_count;
    KB_LIST(kb_contract_name) names;
    kb_exprs threads, grid, block; /* A kernel has `block`, and either `threads` or `grid`. */
    const kb_expr *shared, *condition;
} kb_contract;

/* Parses the contract and the other options, except `bind` and `success`. */
kb_error *kb_contract_parse(kb_arena *arena, const kb_op_options *options, bool has_launch,
                            kb_contract *out);
/* Parses one more expression, and adds its names to `contract`. `what` names `text` in an error. */
kb_error *kb_contract_expression(kb_arena *arena, kb_contract *contract, const char *what,
                                 const char *text, const kb_expr **out);

/* Each returns the index of the first array or name with this text; or -1. */
int kb_contract_array(const kb_contract *contract, const char *name);
int kb_contract_name_index(const kb_contract *contract, const char *text);
bool kb_expr_uses(const kb_expr *expr, size_t name);
