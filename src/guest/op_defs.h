/* The part of the guest interface that serves TensorFlow's REGISTER_OP.
 *
 * The stand-in collects what a source registers, as lines. The core parses them, checks each call's
 * attributes, and chooses its kernel. Stored bundles depend on these layouts and numbers. */
#pragma once

#include "tensors.h"

/* TensorFlow's name and number for each dtype, its name in Python, its name in a spec, and its
 * number in KB_GUEST_DTYPES; or -1 if a tensor cannot have it here. */
#define KB_TF_DTYPES(X)                                                    \
    X(FLOAT, 1, "float32", "float", KB_GUEST_Float)                        \
    X(DOUBLE, 2, "float64", "double", KB_GUEST_Double)                     \
    X(INT32, 3, "int32", "int32", KB_GUEST_Int)                            \
    X(UINT8, 4, "uint8", "uint8", KB_GUEST_Byte)                           \
    X(INT16, 5, "int16", "int16", KB_GUEST_Short)                          \
    X(INT8, 6, "int8", "int8", KB_GUEST_Char)                              \
    X(STRING, 7, "string", "string", -1)                                   \
    X(COMPLEX64, 8, "complex64", "complex64", KB_GUEST_ComplexFloat)       \
    X(INT64, 9, "int64", "int64", KB_GUEST_Long)                           \
    X(BOOL, 10, "bool", "bool", KB_GUEST_Bool)                             \
    X(QINT8, 11, "qint8", "qint8", -1)                                     \
    X(QUINT8, 12, "quint8", "quint8", -1)                                  \
    X(QINT32, 13, "qint32", "qint32", -1)                                  \
    X(BFLOAT16, 14, "bfloat16", "bfloat16", KB_GUEST_BFloat16)             \
    X(QINT16, 15, "qint16", "qint16", -1)                                  \
    X(QUINT16, 16, "quint16", "quint16", -1)                               \
    X(UINT16, 17, "uint16", "uint16", KB_GUEST_UInt16)                     \
    X(COMPLEX128, 18, "complex128", "complex128", KB_GUEST_ComplexDouble)  \
    X(HALF, 19, "float16", "half", KB_GUEST_Half)                          \
    X(RESOURCE, 20, "resource", "resource", -1)                            \
    X(VARIANT, 21, "variant", "variant", -1)                               \
    X(UINT32, 22, "uint32", "uint32", KB_GUEST_UInt32)                     \
    X(UINT64, 23, "uint64", "uint64", KB_GUEST_UInt64)                     \
    X(FLOAT8_E5M2, 24, "float8_e5m2", "float8_e5m2", KB_GUEST_Float8_e5m2) \
    X(FLOAT8_E4M3FN, 25, "float8_e4m3fn", "float8_e4m3fn", KB_GUEST_Float8_e4m3fn)

typedef enum kb_guest_line_kind {
    KB_LINE_OP,    /* The op's name. `number` is 1 if the op is stateful. */
    KB_LINE_INPUT, /* A spec, such as "x: N * T". */
    KB_LINE_OUTPUT,
    KB_LINE_ATTR,
    KB_LINE_DOC,
    KB_LINE_KERNEL,     /* Begins a kernel. The text is its device, and `number` its priority. */
    KB_LINE_CONSTRAINT, /* An attribute's name. `number` has a bit for each allowed dtype. */
    KB_LINE_HOST_MEMORY /* The name of an input or an output. */
} kb_guest_line_kind;

typedef struct kb_guest_line {
    kb_guest_line_kind kind;
    const char *text;
    int64_t number;
} kb_guest_line;

/* An op's function takes the inputs, then the attributes that the inputs do not decide, then the
 * name of the calling node. docs/formats.md describes it, and the op's hidden functions. */
typedef struct kb_guest_op {
    const char *name;    /* In snake_case. */
    const char *problem; /* Why the op cannot be called, or NULL. */
    const char *doc;
    const char *types, *inference_types; /* As in kb_guest_definition. */
    const kb_guest_parameter *parameters;
    size_t parameter_count, input_count, output_count;
    kb_box description;
    int has_gpu_kernel;
} kb_guest_op;

/* `kind` is 'i'nt, 'f'loat, 'b'ool, 's'tring, 't'ype or s'h'ape. A type's value is its name in
 * Python. A shape is a KB_BOX_LIST of lengths, or KB_BOX_NONE if its rank is unknown. */
typedef struct kb_guest_attr {
    const char *name;
    char kind, is_list;
    kb_box value;
} kb_guest_attr;

typedef struct kb_guest_range { /* An input or an output. A list has any number of slots. */
    const char *name;
    int first, count, is_list;
} kb_guest_range;

typedef struct kb_guest_slot { /* One tensor. */
    int dtype;                 /* TensorFlow's number. */
    int is_on_host;
} kb_guest_slot;

typedef struct kb_guest_side { /* All the inputs, or all the outputs. */
    const kb_guest_range *ranges;
    const kb_guest_slot *slots;
    int range_count, slot_count;
} kb_guest_side;

/* An op with values for all its attributes. Calls with the same values and name share a node. */
typedef struct kb_guest_node {
    const char *name;
    const kb_guest_attr *attrs;
    size_t attr_count;
    kb_guest_side inputs, outputs;
    int kernel; /* Counts the lines of kind KB_LINE_KERNEL. */
    int is_for_gpu;
    void *instance; /* The OpKernel, which the guest sets atomically; NULL at first. */
} kb_guest_node;

enum { KB_GUEST_MESSAGE_SIZE = 1024 };

typedef struct kb_guest_op_table {
    /* Copies the lines, of which the first is KB_LINE_OP. Returns NULL if memory runs out. */
    kb_guest_op *(*open)(const kb_guest_line *lines, size_t count);
    /* Returns the node for the arguments of the op's function, or NULL after writing a message. In
     * place of a tensor there may be a tuple that starts with a dtype's name. */
    kb_guest_node *(*resolve)(kb_guest_op *op, const kb_box *args, int prefers_gpu,
                              char message[KB_GUEST_MESSAGE_SIZE]);
    /* Frees the nodes with this name, which no call may be using. `destroy` gets each instance. */
    void (*forget)(kb_guest_op *op, const char *name, void (*destroy)(void *instance));
    void (*close)(kb_guest_op *op, void (*destroy)(void *instance));
} kb_guest_op_table;
