/* A contract as it is written: arrays, and expressions over names. What a name stands for, unless
 * it is an input's dimension, is for the caller to say: this folder knows no function. */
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
    /* Only in a condition. `not x` is `x == 0`. */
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
    int height, weight; /* The weight counts nodes, and a shared one each time. */
    int64_t value;      /* A number, or the index of a name. */
    const struct kb_expr *left, *right;
    const char *text;
} kb_expr;

typedef KB_LIST(const kb_expr *) kb_exprs;

typedef struct kb_contract_name {
    const char *text;  /* Also "sm_count", "sizeof(float)", "stride(a, 0)" or "A.width". */
    bool is_dimension; /* It stands alone in an input's brackets. */
    bool is_starred;   /* There, with a star. */
} kb_contract_name;

typedef struct kb_array_spec {
    const char *name, *text;
    kb_exprs dims;
    int star;         /* Which of them is `*n`; or -1. */
    kb_dtype dtype;   /* Of 0 bits unless given. */
    int dtype_from;   /* The input that `x.dtype` names; or -1. */
    int paired;       /* The array of this name on the other side; or -1. */
    uint32_t strided; /* A bit for each dimension whose stride an expression uses. */
    bool zeroed, on_host;
} kb_array_spec;

/* The input whose dtype the contract gives to an array; or -1. */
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
    kb_exprs threads, grid, block; /* With a launch, the block and one of the others are set. */
    const kb_expr *shared, *condition;
} kb_contract;

/* Reads all of the options but `bind`. */
kb_error *kb_contract_parse(kb_arena *arena, const kb_op_options *options, bool has_launch,
                            kb_contract *out);
/* Reads one more expression, and adds its names. `what` names the text in a message. */
kb_error *kb_contract_expression(kb_arena *arena, kb_contract *contract, const char *what,
                                 const char *text, const kb_expr **out);

/* The first of that name, or -1. */
int kb_contract_array(const kb_contract *contract, const char *name);
int kb_contract_name_index(const kb_contract *contract, const char *text);
bool kb_expr_uses(const kb_expr *expr, size_t name);
