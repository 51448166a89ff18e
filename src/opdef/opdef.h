/* The definitions of TensorFlow ops: what REGISTER_OP and REGISTER_KERNEL_BUILDER say, parsed.
 * guest/op_defs.h explains how guest code uses them. */
#pragma once

#include "base/locked.h"
#include "base/text.h"
#include "guest/table.h"

typedef uint64_t kb_dtype_set; /* A bit for each of TensorFlow's dtype numbers. */

typedef struct kb_attr_def {
    const char *name;
    char kind; /* As in kb_guest_attr. */
    bool is_list, is_inferred, has_minimum;
    int64_t minimum;     /* Of an integer, or of a list's length. */
    kb_dtype_set dtypes; /* The allowed types, or 0 for all. */
    kb_strings strings;  /* The allowed strings, or none for all. */
    const kb_box *fallback;
} kb_attr_def;

typedef struct kb_arg_def { /* An input or an output. */
    const char *name;
    int dtype;          /* 0 if `type` gives it. */
    kb_attr_def *type;  /* A type or a list of types; or NULL. */
    kb_attr_def *count; /* The N of "N * T", or NULL. */
} kb_arg_def;

typedef KB_LIST(kb_arg_def) kb_arg_defs;

typedef struct kb_kernel_def {
    const char *device;
    int64_t priority;
    KB_LIST(kb_guest_line) lines; /* Its constraints and host memory. */
} kb_kernel_def;

enum { KB_NODE_BUCKETS = 64 };

typedef struct kb_op_def {
    kb_guest_op guest;
    kb_arena arena;
    const char *name; /* In CamelCase. */
    bool is_stateful;
    KB_LIST(kb_attr_def) attrs;
    kb_arg_defs inputs, outputs;
    KB_LIST(kb_attr_def *) given; /* The attributes that are parameters, in their order. */
    KB_LIST(kb_kernel_def) kernels;
    kb_os_mutex mutex; /* Guards `nodes`. */
    struct kb_op_node *nodes[KB_NODE_BUCKETS];
} kb_op_def;

extern const kb_guest_op_table kb_op_def_table;

static inline bool kb_arg_is_list(const kb_arg_def *arg)
{
    return arg->count || (arg->type && arg->type->is_list);
}

static inline kb_box kb_text_box(const char *text)
{
    return text ? (kb_box){KB_BOX_TEXT, strlen(text), {.text = text}} : (kb_box){KB_BOX_NONE};
}

/* ---- dtypes.c. A dtype is TensorFlow's number for it, and 0 means none. */

int kb_tf_dtype_named(const char *name);         /* Takes its name in Python or in a spec. */
int kb_tf_dtype_of_enumerator(const char *name); /* Takes a name such as "DT_FLOAT". */
int kb_tf_dtype_of_tensor(const kb_guest_tensor *tensor);
const char *kb_tf_dtype_name(int dtype); /* Its name in Python. */
bool kb_tf_dtype_is_supported(int dtype);
kb_dtype_set kb_tf_dtypes_named(const char *name); /* One dtype, or a group such as "numbertype". */
kb_strings kb_tf_dtype_names(kb_arena *arena, kb_dtype_set dtypes);

/* ---- spec.c */

kb_error *kb_attr_parse(kb_arena *arena, const char *spec, kb_attr_def *out);
/* Call this once `op` has all its attributes. */
kb_error *kb_arg_parse(kb_op_def *op, const char *spec, kb_arg_def *out);
kb_attr_def *kb_attr_find(const kb_op_def *op, const char *name);

/* ---- node.c */

kb_guest_node *kb_node_resolve(kb_guest_op *op, const kb_box *args, int prefers_gpu, char *message);
/* Forgets every node if `name` is NULL. */
void kb_node_forget(kb_guest_op *op, const char *name, void (*destroy)(void *instance));
