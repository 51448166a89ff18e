/* The part of the guest interface that gives host code its tensors.
 *
 * The stand-ins for PyTorch's and TensorFlow's headers hold no logic. Their Tensor is a counted
 * handle to a kb_guest_tensor, and each method asks the core for an operation by name. Stored
 * bundles depend on these layouts and numbers, and on each operation's name and arguments. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* PyTorch's name and number for each dtype, then its kb_dtype. */
#define KB_GUEST_DTYPES(X)               \
    X(Byte, 0, UINT, 8)                  \
    X(Char, 1, INT, 8)                   \
    X(Short, 2, INT, 16)                 \
    X(Int, 3, INT, 32)                   \
    X(Long, 4, INT, 64)                  \
    X(Half, 5, FLOAT, 16)                \
    X(Float, 6, FLOAT, 32)               \
    X(Double, 7, FLOAT, 64)              \
    X(ComplexHalf, 8, COMPLEX, 32)       \
    X(ComplexFloat, 9, COMPLEX, 64)      \
    X(ComplexDouble, 10, COMPLEX, 128)   \
    X(Bool, 11, BOOL, 8)                 \
    X(BFloat16, 15, BFLOAT, 16)          \
    X(Float8_e5m2, 23, FLOAT8_E5M2, 8)   \
    X(Float8_e4m3fn, 24, FLOAT8_E4M3, 8) \
    X(UInt16, 27, UINT, 16)              \
    X(UInt32, 28, UINT, 32)              \
    X(UInt64, 29, UINT, 64)

enum {
#define X(name, number, code, bits) KB_GUEST_##name = number,
    KB_GUEST_DTYPES(X)
#undef X
};

/* A device is a GPU's ordinal, or one of these. The CPU back end's own device is 0. */
enum { KB_GUEST_HOST = -1, KB_GUEST_CURRENT_DEVICE = -2 };

typedef struct kb_guest_storage { /* The memory that a tensor and its views share. */
    char *data;
    int is_exposed; /* Until this is set, call `expose` before giving out a writable pointer. */
} kb_guest_storage;

typedef struct kb_guest_tensor { /* Guest code changes nothing here, except to add to `refs`. */
    unsigned refs;               /* Atomic. */
    int32_t ndim;
    kb_guest_storage *storage;
    int64_t offset; /* In items, like the strides. */
    int64_t count;
    int64_t *sizes, *strides;
    int8_t dtype, device;
    uint8_t item_size, is_contiguous, requires_grad;
} kb_guest_tensor;

typedef enum kb_box_kind { /* Each comment names the field of kb_box that holds the data. */
                           KB_BOX_NONE,    /* An empty optional, or an undefined tensor. */
                           KB_BOX_BOOL,    /* as.i */
                           KB_BOX_INT,     /* as.i; also a dtype, a device or any other enum */
                           KB_BOX_UINT,    /* as.i, whose bits are a uint64_t */
                           KB_BOX_FLOAT,   /* as.f[0] */
                           KB_BOX_COMPLEX, /* as.f */
                           KB_BOX_TEXT,    /* as.text, with `count` bytes and then a zero */
                           KB_BOX_TENSOR,  /* as.tensor */
                           KB_BOX_INTS,    /* as.ints, with `count` items */
                           KB_BOX_LIST,    /* as.items, with `count` items */
                           KB_BOX_TUPLE,   /* as.items, with `count` items */
                           KB_BOX_ADDRESS  /* as.address */
} kb_box_kind;

typedef struct kb_box { /* A value of any type. It does not own what it points to. */
    kb_box_kind kind;
    size_t count;
    union {
        int64_t i;
        double f[2];
        const char *text;
        kb_guest_tensor *tensor;
        const int64_t *ints;
        const struct kb_box *items;
        void *address;
    } as;
} kb_box;

/* Queues one step of an operation on the GPU, and returns a cudaError_t. A library defines
 * KB_GUEST_LAUNCHER only if its code refers to it, because compiling the kernel takes time. */
struct kb_step_work;
typedef int kb_guest_launcher(const struct kb_step_work *work, void *stream);
#define KB_GUEST_LAUNCHER "kb_guest_launch_step"

/* Code that uses a name which the stand-ins lack refers to an undefined symbol: this prefix, then
 * the name with "__" in place of each "::". */
#define KB_GUEST_LACKS "kb_lacks_"

typedef enum kb_guest_definition_kind {
    KB_GUEST_SOURCE_FUNCTION, /* A function that is known only by its C++ name. */
    KB_GUEST_FUNCTION,        /* pybind11's m.def, or a TensorFlow op */
    KB_GUEST_SCHEMA,          /* TORCH_LIBRARY's m.def; it may come with a function */
    KB_GUEST_IMPLEMENTATION,  /* TORCH_LIBRARY's m.impl */
    KB_GUEST_CONSTANT         /* pybind11's m.attr */
} kb_guest_definition_kind;

enum {
    KB_GUEST_KEEPS_DEVICES = 1, /* As in PyTorch, a host array is always a CPU tensor. */
    KB_GUEST_FOR_HOST = 2       /* The function has no use for a GPU, so it wants CPU tensors. */
};

typedef struct kb_guest_parameter {
    const char *name;
    const kb_box *fallback; /* The default value, or NULL. */
} kb_guest_parameter;

/* Something that an extension registers. The core copies all of it but `callable`. Any pointer may
 * be NULL if it does not apply.
 *
 * `types` has the result's type, then each parameter's:
 *   v void   b bool   c s i l  integers of 1 to 8 bytes   C S I L  unsigned ones   f d  float,
 * double z complex   n any number   t text   T tensor   y dtype   D device   x  cannot be converted
 *   ?X  an optional X      [X  a list of X      (XY...)  a tuple */
typedef struct kb_guest_definition {
    kb_guest_definition_kind kind;
    unsigned flags;
    const char *library; /* TORCH_LIBRARY's namespace, or a submodule's path as in "a::b". */
    const char *name;    /* For KB_GUEST_SCHEMA, the whole schema. */
    const char *key;     /* A dispatch key, such as "CUDA". */
    const char *doc;
    const char *types;
    const kb_guest_parameter *parameters;
    size_t parameter_count;
    /* A kb_guest_thunk. `args` is really an array of kb_box. It reports through `give` or `fail`.
     */
    void (*invoke)(void *callable, void **args, void *unused);
    void *callable;
    const void *address; /* The C++ function that is called, if it is a plain one. */
    const kb_box *value; /* A constant's value. */
} kb_guest_definition;

/* A registrar calls `define`. Each is listed in the section KB_GUEST_REGISTRARS, and is not a
 * static constructor, so that a symbol which one function lacks does not stop the library from
 * loading. */
typedef void kb_guest_registrar(void);
#define KB_GUEST_REGISTRARS "kb_registrars"

enum { KB_GUEST_MOST_RESULTS = 2 };

typedef struct kb_guest_tensor_table {
    /* Runs the operation `name`, and returns NULL; or a message, valid until this thread's next
     * operation. The caller owns a reference to each tensor in `out`, which has room for
     * KB_GUEST_MOST_RESULTS. `launcher` may be NULL if the operation needs no kernel. */
    const char *(*operate)(const char *name, const kb_box *args, size_t count,
                           kb_guest_launcher *launcher, kb_box *out);
    void (*release)(kb_guest_tensor *tensor);
    const char *(*expose)(kb_guest_tensor *tensor); /* Returns as `operate` does. */
    void (*define)(const kb_guest_definition *definition);
    void (*give)(const kb_box *result); /* Sets the current call's result. */
    void (*fail)(const char *message);  /* Makes the current call fail once it returns. */
    void (*warn)(const char *message);
} kb_guest_tensor_table;
