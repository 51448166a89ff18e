/* An op is a contract applied to a function's parameters. Its "items" are its inputs, scalars,
 * outputs and scratch arrays, in that order. A "scalar" is any parameter that the caller passes and
 * that is not in the contract. After creation, only `instances` and the tuned `choices` change. */
#pragma once

#include "contract/shapes.h"
#include "module/module.h"

/* Where a parameter, or a part of one, gets its value in each call. */
typedef struct kb_param_source {
    enum {
        KB_PARAM_FROM_ARRAY,
        KB_PARAM_FROM_SCALAR,
        KB_PARAM_FROM_EXPRESSION,
        KB_PARAM_FROM_CONSTANT
    } kind;
    size_t param;
    /* A member's path, as "elements" or "offset.0"; NULL for the whole parameter. */
    const char *part;
    size_t index; /* The index of the array or the scalar. */
    const kb_expr *expr;
    kb_value constant;
} kb_param_source;

/* Where a name in the contract gets its value. Names set only by an input's shape need none. */
typedef struct kb_name_source {
    enum {
        KB_NAME_FROM_CONSTANT,
        KB_NAME_FROM_SCALAR,
        KB_NAME_FROM_EXPRESSION,
        KB_NAME_FROM_SM_COUNT,
        KB_NAME_FROM_STRIDE,
        KB_NAME_FROM_ELEMENT_SIZE, /* sizeof(x): the size of the C type that the array x holds. */
        KB_NAME_FROM_ITEM_SIZE, /* sizeof(T): the size of the dtype of the array that decides T. */
        KB_NAME_FROM_PART_SIZE  /* sizeof(T) in complex<T>: half the size of that array's dtype. */
    } kind;
    size_t name;
    int64_t value; /* The constant, or the index of the scalar or the array. */
    const kb_expr *expr;
    size_t dim; /* For a stride, the dimension. */
} kb_name_source;

/* An op's template argument. It comes from `text`, `expr` or `array`, or else is the default. */
typedef struct kb_template_argument {
    const char *name;
    const char *text;    /* The C++ that it is fixed to; or NULL. */
    const kb_expr *expr; /* Computes it in each call; or NULL. */
    int array;           /* The index of the array whose dtype gives it; or -1. */
    const kb_param *param;
    bool is_wrapped; /* The array is a `Name<T> *`, as for `complex<T>`. */
} kb_template_argument;

/* One signature that an op can run. An op on a template has one for each of its instances. */
typedef struct kb_op_instance {
    kb_overload *callee; /* NULL in the `declared_types` of an unbuilt template. */
    const kb_signature *signature;
    /* Each array's pointer type. In `declared_types`, an unknown type or `element` is NULL. */
    const kb_type **pointers;
    const int64_t *key; /* For each template argument, a number or the bytes of a kb_dtype. */
    struct kb_op_instance *next;
} kb_op_instance;

/* The contract, as it applies to one overload. */
typedef struct kb_op_overload {
    kb_overload *callee;
    kb_contract contract;
    KB_LIST(kb_param_source) param_sources;
    KB_LIST(kb_name_source) name_sources; /* Each comes after the names that it uses. */
    KB_LIST(kb_template_argument) template_arguments;
    kb_indices scalars; /* The indices of the parameters that are the op's scalars. */
    /* The types known before any call. For a template, they are guessed from its text. */
    kb_op_instance declared_types;
    bool is_kernel;
    bool depends_on_call;    /* Each call chooses a template instance. */
    bool depends_on_lengths; /* The instance also depends on array lengths or scalars. */
    _Atomic(kb_op_instance *) instances;
} kb_op_overload;

/* The result of tuning: the fastest of an op's candidates on one device. */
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
    KB_LIST(kb_op_overload *) overloads; /* They take the same arguments, in other dtypes. */
    KB_LIST(kb_op_item) items;
    size_t input_count, argument_count;
    bool can_capture;
    _Atomic(kb_choice *) choices; /* Newest first. A call may still be running an older one. */
};

/* Returns the C type of an array's elements; NULL if that is unknown until a template is built. */
static inline const kb_type *kb_op_instance_element(const kb_op_instance *instance, size_t array)
{
    return instance->pointers[array] ? instance->pointers[array]->element : NULL;
}

static inline const kb_param *kb_op_scalar_param(const kb_op_overload *overload,
                                                 const kb_op_instance *instance, size_t index)
{
    return &instance->signature->params.items[overload->scalars.items[index]];
}

/* create.c: as kb_op_create, but with no warnings. For an op made from another op, as in tuning. */
kb_error *kb_op_create_like(kb_function *function, const kb_op_options *options, kb_op **out_op);

/* param_source.c: applies the op's contract to one overload, and finds each parameter's source. */
kb_error *kb_op_overload_create(kb_op *op, kb_overload *callee, kb_op_overload **out);
/* For a `path` such as "A.width", returns the index of the parameter A, or `params->count` if there
 * is none. *out_part is "width", or NULL for a path with no dot. */
size_t kb_path_root(const kb_params *params, const char *path, const char **out_part);
/* Returns the value that bind= gives for `name`; or NULL. */
const kb_value *kb_op_bound(const kb_op *op, const char *name);
const kb_param_source *kb_param_source_of_array(const kb_op_overload *overload, size_t array);

/* template_types.c: lists `overload->template_arguments`, and sets `text` in the fixed ones. */
void kb_op_find_template_arguments(kb_op *op, kb_op_overload *overload);
const kb_template_argument *kb_op_template_argument(const kb_op_overload *overload,
                                                    const char *name);
/* Returns the type that `name` means in the source; NULL if it is unknown or ambiguous. */
const kb_type *kb_op_type_named(kb_op *op, const kb_op_overload *overload, const char *name);
/* Copies the callee's signature. A template's parameter types are guessed, or NULL if unknown. */
kb_signature *kb_op_declared_signature(kb_op *op, const kb_op_overload *overload);
/* Finds an array or an expression for each unfixed template argument. Needs `param_sources`. */
kb_error *kb_op_deduce_template_arguments(kb_op *op, kb_op_overload *overload);

/* name_source.c: fills `overload->name_sources`. */
kb_error *kb_op_find_name_sources(kb_op *op, kb_op_overload *overload);

/* instance.c: fills `out`, and validates the parameter sources against the types in `signature`. */
kb_error *kb_op_instance_init(kb_arena *arena, const kb_op_overload *overload,
                              const kb_signature *signature, kb_op_instance *out);
/* Finds the instance with this `key`, or builds and validates it. */
kb_error *kb_op_instantiate(kb_op *op, kb_op_overload *overload, const int64_t *key,
                            const kb_op_instance **out);

/* param_parts.c: finds the type of a `part` of `type`, such as "offset.0"; NULL if unknown. */
kb_error *kb_part_type(const kb_type *type, const char *part, const kb_type **out);
/* Adds an empty value at `part` within `root`, creating the records and lists that lead to it. */
kb_error *kb_part_value(kb_arena *arena, kb_value *root, const char *part, kb_value **out);

/* saved.c: an op's definition to and from bytes. The decoded strings point into `bytes`. */
kb_bytes kb_op_encode(kb_arena *arena, const kb_function *function, const kb_op_options *options);
kb_error *kb_op_decode(kb_arena *arena, kb_bytes bytes, const char **out_spelling,
                       kb_op_options *out);

/* publish.c: computes the name that kb_op_name returns. */
const char *kb_op_make_name(kb_op *op);
