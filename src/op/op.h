/* An op: a contract, wired to a function's parameters. All but the lists of variants and of choices
 * is fixed once the op is made. */
#pragma once

#include "contract/shapes.h"
#include "module/module.h"

/* What a parameter, or a part of one, is given in each call. */
typedef struct kb_param_source {
    enum {
        KB_PARAM_FROM_ARRAY,
        KB_PARAM_FROM_SCALAR,
        KB_PARAM_FROM_EXPRESSION,
        KB_PARAM_FROM_CONSTANT
    } kind;
    size_t param;
    const char *part; /* "elements" or "offset.0"; NULL for the whole parameter. */
    size_t index;     /* Of the array or the scalar. */
    const kb_expr *expr;
    kb_value constant;
} kb_param_source;

/* Where a name's value comes from, unless from an input's shape alone. */
typedef struct kb_name_source {
    enum {
        KB_NAME_FROM_CONSTANT,
        KB_NAME_FROM_SCALAR,
        KB_NAME_FROM_EXPRESSION,
        KB_NAME_FROM_SM_COUNT,
        KB_NAME_FROM_STRIDE,
        KB_NAME_FROM_ELEMENT_SIZE, /* Of an array's C type. */
        KB_NAME_FROM_ITEM_SIZE,    /* Of its dtype. */
        KB_NAME_FROM_PART_SIZE     /* The same, but of a complex number's parts. */
    } kind;
    size_t name;
    int64_t value; /* The constant, or the index of the scalar or the array. */
    const kb_expr *expr;
    size_t dim; /* Of a stride. */
} kb_name_source;

typedef struct kb_template_argument {
    const char *name;
    const char *text;    /* If it is fixed. With none of these three, it takes its default. */
    const kb_expr *expr; /* If it is a number that a call decides. */
    int array;           /* If it is that array's dtype; else -1. */
    const kb_param *param;
    bool is_wrapped; /* The array is a `Name<T> *`, as for `complex<T>`. */
} kb_template_argument;

/* One signature that an op runs. A template has one for each instance. */
typedef struct kb_op_instance {
    kb_overload *callee; /* NULL in a sketch. */
    const kb_signature *signature;
    const kb_type **pointers; /* Per array. A sketch may lack one, or its element. */
    const int64_t *key;       /* Per template argument. */
    struct kb_op_instance *next;
} kb_op_instance;

/* The contract, as it applies to one overload. */
typedef struct kb_op_overload {
    kb_overload *callee;
    kb_contract contract;
    KB_LIST(kb_param_source) param_sources;
    KB_LIST(kb_name_source) name_sources; /* Each after those that it uses. */
    KB_LIST(kb_template_argument) template_arguments;
    kb_indices scalars; /* The parameters that a call supplies. */
    /* What is known before any call: for a template, as far as its text shows the types. */
    kb_op_instance declared_types;
    bool is_kernel, depends_on_call; /* Open: the variant depends on the call. */
    bool depends_on_lengths;         /* And on more than its dtypes. */
    _Atomic(kb_op_instance *) instances;
} kb_op_overload;

/* The fastest of an op's candidates on one device. */
typedef struct kb_choice {
    kb_device device;
    kb_op *op; /* Owned. */
    struct kb_choice *next;
} kb_choice;

struct kb_op {
    atomic_uint refs;
    kb_lock lock; /* Guards the arena, after creation. */
    kb_arena arena;
    kb_function *function;
    kb_bytes saved;
    kb_op_options options; /* Points into `saved`. */
    const char *name;
    KB_LIST(kb_op_overload *) overloads; /* They agree in their items, but for the dtypes. */
    KB_LIST(kb_op_item) items;
    size_t input_count, argument_count;
    bool can_capture;
    _Atomic(kb_choice *) choices; /* Newest first. A call may still be running an older one. */
};

/* What an array holds; NULL where a sketch does not know. */
static inline const kb_type *kb_op_instance_element(const kb_op_instance *instance, size_t array)
{
    return instance->pointers[array] ? instance->pointers[array]->element : NULL;
}

static inline const kb_param *kb_op_scalar_param(const kb_op_overload *overload,
                                                 const kb_op_instance *instance, size_t index)
{
    return &instance->signature->params.items[overload->scalars.items[index]];
}

/* create.c: as kb_op_create, without the warnings that the original has given. */
kb_error *kb_op_create_like(kb_function *function, const kb_op_options *options, kb_op **out_op);

/* wire.c */
kb_error *kb_op_overload_create(kb_op *op, kb_overload *callee, kb_op_overload **out);
/* The parameter that a path starts with, or the count of them; *out_part is the rest, or NULL. */
size_t kb_path_root(const kb_params *params, const char *path, const char **out_part);
/* The named value in `bind`; or NULL. */
const kb_value *kb_op_bound(const kb_op *op, const char *name);
const kb_param_source *kb_param_source_of_array(const kb_op_overload *overload, size_t array);

/* sketch.c */
void kb_op_find_template_arguments(kb_op *op, kb_op_overload *overload);
const kb_template_argument *kb_op_template_argument(const kb_op_overload *overload,
                                                    const char *name);
/* A type by its name in the source; NULL if that does not settle it. */
const kb_type *kb_op_type_named(kb_op *op, const kb_op_overload *overload, const char *name);
const kb_signature *kb_op_declared_signature(kb_op *op, const kb_op_overload *overload);
/* Says where each open template argument comes from. Needs the wires. */
kb_error *kb_op_deduce_template_arguments(kb_op *op, kb_op_overload *overload);

/* names.c: fills the meanings. */
kb_error *kb_op_find_name_sources(kb_op *op, kb_op_overload *overload);

/* variant.c. Both check that the wires suit the types. */
kb_error *kb_op_instance_init(kb_arena *arena, const kb_op_overload *overload,
                              const kb_signature *signature, kb_op_instance *out);
/* Builds the instance, unless the form has it. A key is a number, or a dtype's bytes. */
kb_error *kb_op_instantiate(kb_op *op, kb_op_overload *overload, const int64_t *key,
                            const kb_op_instance **out);

/* parts.c */
/* The type of a part; NULL where a sketch does not know. */
kb_error *kb_part_type(const kb_type *type, const char *part, const kb_type **out);
/* The value of a part, made on the way as records and lists. */
kb_error *kb_part_value(kb_arena *arena, kb_value *root, const char *part, kb_value **out);

/* saved.c */
kb_bytes kb_op_encode(kb_arena *arena, const kb_function *function, const kb_op_options *options);
/* The results point into `bytes`. */
kb_error *kb_op_decode(kb_arena *arena, kb_bytes bytes, const char **out_spelling,
                       kb_op_options *out);

/* publish.c */
const char *kb_op_make_name(kb_op *op);
