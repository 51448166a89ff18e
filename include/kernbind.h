/* kernbind: load a CUDA source file, inspect it, and call it with checked arguments.
 *
 * Errors   A fallible function returns NULL or an error, which the caller frees.
 * Owners   Functions, variables, types and their strings belong to their module and live as long
 *          as it does. Arguments are borrowed for the duration of the call.
 * Threads  Every function may be called from any thread, on the same objects.
 * Structs  Those with a `struct_size` grow at the end, and zero means "default". */
#ifndef KERNBIND_H
#define KERNBIND_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define KB_API __attribute__((visibility("default")))
#define KB_NODISCARD __attribute__((warn_unused_result))
#else
#define KB_API
#define KB_NODISCARD
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define KB_VERSION "0.1.0"

typedef struct kb_error kb_error;
typedef struct kb_module kb_module;
typedef struct kb_function kb_function; /* Every overload and template of one name. */
typedef struct kb_variable kb_variable;
typedef struct kb_type kb_type;
typedef struct kb_result kb_result;
typedef struct kb_op kb_op;
typedef struct kb_stream kb_stream;
typedef struct kb_event kb_event;
typedef struct kb_graph kb_graph;
typedef struct kb_array kb_array;
typedef struct kb_texture kb_texture;

/* ---- Errors. The values of every enum in this file are ABI: append, never renumber. */

typedef enum kb_code {
    KB_ERR_TYPE = 1,        /* An argument's kind or dtype, or their count. */
    KB_ERR_VALUE = 2,       /* A shape, a layout, a launch size or an option. */
    KB_ERR_OVERFLOW = 3,    /* A number outside its parameter's range. */
    KB_ERR_NAME = 4,        /* No such function. */
    KB_ERR_FILE = 5,        /* A source that cannot be read. */
    KB_ERR_COMPILE = 6,     /* The source does not build, or its compiler is missing. */
    KB_ERR_DEVICE = 7,      /* The device, a kernel or a launcher failed. */
    KB_ERR_UNSUPPORTED = 8, /* A function that cannot be called, or a feature that is absent. */
    KB_ERR_MEMORY = 9,      /* The host's or a device's is used up. */
    KB_ERR_CALLBACK = 10,   /* Made by kb_error_create. */
    KB_ERR_CHECK = 11       /* A checked run found a fault in a kernel. */
} kb_code;

KB_API kb_code kb_error_code(const kb_error *err);
KB_API const char *kb_error_message(const kb_error *err); /* Lives as long as err. */
KB_API void kb_error_free(kb_error *err);                 /* Accepts NULL. */
/* For a callback to return. The error holds `cause`, and gives it to `release` when it is freed, on
 * any thread. Both may be NULL. */
KB_API kb_error *kb_error_create(const char *message, void *cause, void (*release)(void *cause));
KB_API void *kb_error_cause(const kb_error *err); /* NULL for kernbind's own errors. */
/* Where several callbacks failed, the next one's error; else NULL. It is freed with `err`. */
KB_API const kb_error *kb_error_next(const kb_error *err);

/* ---- Tensors. kb_dtype and kb_tensor are laid out as DLPack's DLDataType and DLTensor. */

enum {
    KB_DTYPE_INT = 0,
    KB_DTYPE_UINT = 1,
    KB_DTYPE_FLOAT = 2,
    KB_DTYPE_RECORD = 3, /* A struct: 8 bits, with its size in bytes as the lanes. */
    KB_DTYPE_BFLOAT = 4,
    KB_DTYPE_COMPLEX = 5,
    KB_DTYPE_BOOL = 6,
    KB_DTYPE_FLOAT8_E4M3 = 10,
    KB_DTYPE_FLOAT8_E5M2 = 12
};

typedef struct kb_dtype {
    uint8_t code, bits;
    uint16_t lanes;
} kb_dtype;

enum { KB_MEMORY_HOST = 1, KB_MEMORY_CUDA = 2, KB_MEMORY_PINNED = 3, KB_MEMORY_MANAGED = 13 };

typedef struct kb_tensor {
    void *data;
    int32_t memory;  /* KB_MEMORY_* */
    int32_t ordinal; /* Of the GPU; -1 has the driver say which owns `data`. */
    int32_t ndim;
    kb_dtype dtype;
    int64_t *shape;
    int64_t *strides; /* In elements; NULL for row-major. */
    uint64_t byte_offset;
} kb_tensor;

/* NumPy's name for a dtype, such as "float32"; "unknown" if kernbind has none. Static. */
KB_API const char *kb_dtype_name(kb_dtype dtype);
/* The reverse; of 0 bits for a name that is not known. */
KB_API kb_dtype kb_dtype_named(const char *name);

/* ---- Types, as the compiler described them. */

typedef enum kb_kind {
    KB_KIND_VOID = 0,
    KB_KIND_SCALAR = 1,
    KB_KIND_ENUM = 2,
    KB_KIND_POINTER = 3,
    KB_KIND_REFERENCE = 4,
    KB_KIND_ARRAY = 5,
    KB_KIND_VECTOR = 6, /* float3, half2, dim3 and the like. */
    KB_KIND_STRUCT = 7,
    KB_KIND_OPAQUE = 8 /* Can only be pointed to. */
} kb_kind;

enum {
    KB_MEMBER_BIT_FIELD = 1,
    KB_MEMBER_OVERLAPS = 2,    /* Part of a union; may be left out of a record. */
    KB_MEMBER_INITIALIZED = 4, /* C++ may give it a value that is not zero. */
    KB_MEMBER_ALTERNATIVE = 8  /* Not in its union's first member, so values by position skip it. */
};

KB_API kb_kind kb_type_kind(const kb_type *type);
KB_API const char *kb_type_name(const kb_type *type);
KB_API size_t kb_type_size(const kb_type *type);
KB_API kb_dtype kb_type_dtype(const kb_type *type);         /* Of a scalar or an enum. */
KB_API const kb_type *kb_type_element(const kb_type *type); /* What it holds or points to. */
KB_API size_t kb_type_count(const kb_type *type);           /* Elements, members or enumerators. */
/* These two return the name, and need index < kb_type_count(type). If an enum's dtype is unsigned,
 * read *out_value as a uint64_t. */
KB_API const char *kb_type_member(const kb_type *type, size_t index, const kb_type **out_type,
                                  size_t *out_offset, unsigned *out_flags);
KB_API const char *kb_type_enumerator(const kb_type *type, size_t index, int64_t *out_value);

/* ---- Values: the arguments and results of a call. */

typedef enum kb_value_kind {
    KB_VALUE_NULL = 0,
    KB_VALUE_BOOL = 1,    /* as.i */
    KB_VALUE_INT = 2,     /* as.i */
    KB_VALUE_UINT = 3,    /* as.u */
    KB_VALUE_FLOAT = 4,   /* as.f[0] */
    KB_VALUE_COMPLEX = 5, /* as.f */
    KB_VALUE_POINTER = 6, /* as.address, passed on unchecked */
    KB_VALUE_STREAM = 7,  /* as.address, a cudaStream_t */
    KB_VALUE_STRING = 8,  /* as.string */
    KB_VALUE_ARRAY = 9,   /* as.array */
    KB_VALUE_LIST = 10,   /* as.list; a list of one serves for a reference, and any for a struct */
    KB_VALUE_RECORD = 11, /* as.list, with each item named for a struct member */
    KB_VALUE_OTHER = 12,  /* Fits nothing; as.string says what it is, for the message. */
    /* The caller found fault with it; as.string says why, and `flags` is the kb_code. */
    KB_VALUE_REFUSED = 13,
    KB_VALUE_TEXTURE = 14 /* as.address, a kb_texture * */
} kb_value_kind;

enum {
    /* Set by the caller. */
    KB_VALUE_READ_ONLY = 1 << 0,
    KB_VALUE_CONST = 1 << 1,   /* The function will not write it, whatever its signature says. */
    KB_VALUE_STRIDED = 1 << 2, /* The function knows the array's strides. */
    KB_VALUE_FREED_ANY_TIME = 1 << 3, /* Its owner does not free it in its stream's order. */
    KB_VALUE_HUGE = 1 << 4,           /* This float stands for an integer of over 64 bits. */
    KB_VALUE_POOLED = 1 << 5,         /* It is a kb_array's: only kb_array_value sets this. */
    /* Other lists or records of the call have the same `items`, and all are one memory. A call sets
     * it on a pointer that it replaces with one of the caller's own lists or records. */
    KB_VALUE_SHARED = 1 << 6,
    /* Set by the call. */
    KB_VALUE_WRITTEN = 1 << 8, /* An array that was passed as writable. */
    KB_VALUE_REPLACED = 1 << 9 /* An item of a list or record that now holds a new value. */
};

typedef struct kb_value {
    uint16_t kind;       /* kb_value_kind */
    uint16_t flags;      /* KB_VALUE_* */
    kb_dtype dtype;      /* Optional: a number's own type, to choose overloads and templates. */
    const char *name;    /* For an argument passed by name, or a member; else NULL. */
    const kb_type *type; /* Optional: the struct or enum that the value belongs to. */
    union {
        int64_t i;
        uint64_t u;
        double f[2];
        void *address;
        struct {
            const char *text;
            size_t size;
        } string;
        struct {
            const kb_tensor *tensor;
            void *stream; /* On which a device array is ready. */
            /* For KB_DTYPE_RECORD: "{x@0:float32;v@16:[4]int32;}32" gives each member's name,
             * offset and type, then the size. Pointers are uint64; bit-fields are left out. */
            const char *layout;
        } array;
        struct {
            struct kb_value *items;
            size_t count;
        } list;
    } as;
} kb_value;

/* Whether a value can stand for a stream, whose handle is then as.address. */
KB_API int kb_value_is_stream(const kb_value *value);

/* A call refuses a record whose overlapping members disagree. This makes them agree after a change:
 * it stores the numbers that differ from `before`, and replaces the items that those overlap. Both
 * buffers have the struct's size; `before` is the last call's `after`, or NULL at first. Members
 * that overlap no other need not be given. The caller frees *out_result, which holds the struct. */
KB_API KB_NODISCARD kb_error *kb_record_settle(const kb_type *type, kb_value *record,
                                               const void *before, void *after,
                                               kb_result **out_result);

/* ---- Loading. */

enum {
    /* Runs on the CPU, and fails with KB_ERR_CHECK for an overrun, a race and the like. Setting
     * KERNBIND_CHECK=1 adds this to every load. */
    KB_LOAD_CHECK = 1 << 0,
    KB_LOAD_INSPECT = 1 << 1 /* Runs none of the code. The module can only be inspected. */
};

typedef struct kb_load_options {
    size_t struct_size; /* sizeof(kb_load_options) */
    /* Each list ends with NULL. A define is "NAME" or "NAME=value"; options are nvcc's. */
    const char *const *defines;
    const char *const *include_dirs;
    const char *const *libraries;
    const char *const *options;
    const char *device; /* "auto", "cpu", "cuda" or "cuda:N" */
    /* Such as "sm_90": builds for that GPU without needing it. The module can only be inspected. */
    const char *arch;
    /* Both callbacks must stay valid for the module's life, and may run on any calling thread.
     * `locate` is asked about places that only the caller knows: `what` is "program", "library" or
     * "header" (answer with include folders). It writes each path to `out` on a line of its own, or
     * returns 0. */
    int (*locate)(void *context, const char *what, const char *name, char *out, size_t capacity);
    void (*warn)(void *context, const char *message);
    void *context;
    uint64_t flags; /* KB_LOAD_* */
    /* For a shared library built elsewhere: paths of files that declare what its debug information
     * does not describe. The list ends with NULL. */
    const char *const *headers;
} kb_load_options;

/* Compiles the files, or takes them from the cache; or opens one bundle, with no compiler; or
 * one shared library that was built elsewhere.
 * `options` may be NULL. The caller releases *out_module, which is NULL on failure. */
KB_API KB_NODISCARD kb_error *kb_module_load(const char *const *paths, size_t path_count,
                                             const kb_load_options *options,
                                             kb_module **out_module);
KB_API KB_NODISCARD kb_error *kb_module_load_source(const char *text, size_t size,
                                                    const kb_load_options *options,
                                                    kb_module **out_module);
/* From the content of a bundle's file, which is copied. */
KB_API KB_NODISCARD kb_error *kb_module_load_bundle(const void *bytes, size_t size,
                                                    const kb_load_options *options,
                                                    kb_module **out_module);
KB_API void kb_module_retain(kb_module *module);
/* Accepts NULL. Launches that are still running keep their code. */
KB_API void kb_module_release(kb_module *module);

typedef struct kb_bundle_options { /* Each list ends with NULL, and may be NULL. */
    size_t struct_size;            /* sizeof(kb_bundle_options) */
    /* Such as "75", "80", "sm_90" and "cpu", which are the default. GPUs after the last get PTX. */
    const char *const *archs;
    const char *const *instances; /* Of templates, such as "scale<float>". */
} kb_bundle_options;

/* Compiles the files into a bundle at `out_path`, which ends in ".kb". It needs no GPU and runs
 * none of the code. Both options may be NULL, and so may `out_files`; else the caller frees that,
 * which lists the user's files that were read. With no `out_path`, it only lists them. */
KB_API KB_NODISCARD kb_error *kb_bundle_build(const char *const *paths, size_t path_count,
                                              const kb_load_options *options,
                                              const kb_bundle_options *contents,
                                              const char *out_path, kb_result **out_files);

/* A module's source, options and variables as bytes, which any machine with a compiler can restore;
 * or, for a module from a bundle, that and its variables. They are the string in *out_result, which
 * the caller frees. Reading variables waits for the device; one that holds the address of anything
 * but a variable of the module is refused.
 */
KB_API KB_NODISCARD kb_error *kb_module_save(kb_module *module, kb_result **out_result);
/* The same with a bundle in place of the source, so that restoring needs no compiler. That has the
 * instances built so far too, and by default is for the module's own device. `contents` may be
 * NULL, and has no effect on a module that is not from source. */
KB_API KB_NODISCARD kb_error *kb_module_save_compiled(kb_module *module,
                                                      const kb_bundle_options *contents,
                                                      kb_result **out_result);
/* As kb_module_load, and so runs the saved code. Only the options' callbacks are used. */
KB_API KB_NODISCARD kb_error *kb_module_restore(const void *bytes, size_t size,
                                                const kb_load_options *options,
                                                kb_module **out_module);
/* Whether it has variables that can change, so that two loads of its source can differ. */
KB_API int kb_module_has_state(const kb_module *module);

/* Writes the cache's folder to `out`, creating it; returns 0 if there can be none. */
KB_API int kb_cache_folder(char *out, size_t capacity);

/* Counts the files that kernbind has put there, and their bytes. */
KB_API KB_NODISCARD kb_error *kb_cache_measure(size_t *out_files, uint64_t *out_bytes);
/* Removes those files and no others. Other processes may be using the cache. */
KB_API KB_NODISCARD kb_error *kb_cache_clear(void);

/* Writes a file as kb_bundle_build does. One that exists keeps its mode, owner and links, and a
 * full disk leaves it as it was. */
KB_API KB_NODISCARD kb_error *kb_file_write(const char *path, const void *data, size_t size);

/* What a load with these options would build with. The caller frees *out_result, which holds a
 * record; an item is null for what is missing:
 *
 *   driver         the newest CUDA that NVIDIA's driver runs, such as 13000
 *   gpu_problem    why no GPU can be used
 *   newest_major   of CUDA, that both the driver and the first GPU can use
 *   nvrtc, nvcc    the paths of the compilers that are chosen for the first GPU
 *   nvrtc_version, nvcc_version  such as 13000
 *   nvrtc_choice, nvcc_choice    records: the `reason`; the `target` that it builds; why others
 * were `passed_over`, as a list; whether it `lacks_headers`; and a command to `install` one cxx the
 * C++ compiler's command, as a list */
KB_API KB_NODISCARD kb_error *kb_tools_describe(const kb_load_options *options,
                                                kb_result **out_result);

/* Where a load with these options would run host arrays: a GPU's ordinal, or KB_DEVICE_CPU. It uses
 * their `device` and `warn`, and they may be NULL. */
KB_API KB_NODISCARD kb_error *kb_device_choose(const kb_load_options *options, int *out_ordinal);

/* Where host arrays run: "cpu" or "cuda:N". */
KB_API const char *kb_module_device(const kb_module *module);
/* Whether that is "cpu" on any machine: the load asked for the CPU or for checks, or it named no
 * device and the module has nothing for a GPU. */
KB_API int kb_module_is_for_cpu(const kb_module *module);

/* Where its code comes from. The caller frees *out_result, which holds a record; an item is null
 * where it does not apply:
 *
 *   origin        "source", "bundle" or "library"
 *   target        what the code that describes the module was built for
 *   targets       all that a bundle has code for, as a list; "compute_90" is PTX
 *   cuda_version  of the compiler that made that code, such as 13000
 *   needs         the shared libraries that it loads, as a list
 *   problems      why the loader would refuse a library that is only inspected, as a list
 *   inline_namespaces  their qualified names, as a list */
KB_API KB_NODISCARD kb_error *kb_module_describe(kb_module *module, kb_result **out_result);

/* Each returns the qualified name at `index`, or NULL past the end. */
KB_API const char *kb_module_function(kb_module *module, size_t index, kb_function **out_function);
KB_API const char *kb_module_variable(kb_module *module, size_t index, kb_variable **out_variable);
KB_API const char *kb_module_type(kb_module *module, size_t index, const kb_type **out_type);

/* Finds a function by any C++ spelling: "f", "ns::f<float, 256>" or "f(float *, int)". May
 * compile. */
KB_API KB_NODISCARD kb_error *kb_module_find(kb_module *module, const char *spelling,
                                             kb_function **out_function);

/* ---- Calling. */

KB_API const char *kb_function_name(const kb_function *function);
/* With this, kb_module_find gives the same function, fixed template parameters included. */
KB_API const char *kb_function_spelling(const kb_function *function);
/* Each overload's signature and comment, and why it cannot be called if so. */
KB_API KB_NODISCARD kb_error *kb_function_help(kb_function *function, const char **out_text);

/* The same for programs. The caller frees *out_result, which holds a list with a record for each
 * overload; an item is null where it does not apply:
 *
 *   signature, symbol, doc, location, returns  text
 *   refusal              why it cannot be called
 *   is_kernel
 *   template_parameters  their names
 *   instances            the names of a template's that were built with the module
 *   parameters           records: name, type, default; is_pointer, is_reference, is_writable,
 *                        is_text, is_stream; and of the value, or of what a pointer points to: its
 *                        dtype, its type's name as base, and its kb_kind as kind ("scalar", ...)
 *   result               such a record for what a call gives */
KB_API KB_NODISCARD kb_error *kb_function_describe(kb_function *function, kb_result **out_result);

typedef struct kb_kernel_facts { /* The CPU reports 0 for the first five. */
    size_t struct_size;          /* sizeof(kb_kernel_facts) */
    int64_t registers;           /* For each thread, as are the next two. */
    int64_t spill_bytes;         /* Stored for want of registers; -1 if that is unknown. */
    int64_t local_bytes;
    int64_t shared_bytes; /* Static. */
    int64_t constant_bytes;
    int64_t max_threads;
    int64_t suggested_block;      /* The largest of those that give the best occupancy. */
    int64_t blocks_per_processor; /* That run at once; 0 if the block does not fit. */
    double occupancy;             /* Their share of the warps that a multiprocessor holds. */
    int cooperative;              /* It is launched so that its whole grid can synchronise. */
} kb_kernel_facts;

/* For a kernel with one overload and no open template parameter, on its module's device, launched
 * with `block` threads (0 for the suggested number) and dynamic `shared_bytes`. May compile.
 * If that device is an unused GPU that was not named by number, a GPU in use answers instead. */
KB_API KB_NODISCARD kb_error *kb_function_facts(kb_function *function, int64_t block,
                                                int64_t shared_bytes, kb_kernel_facts *out);

/* Fixes template parameters. Each value is named, and is a number or a string of C++. */
KB_API KB_NODISCARD kb_error *kb_function_specialize(kb_function *function, const kb_value *values,
                                                     size_t count, kb_function **out_function);

typedef struct kb_launch {
    int64_t grid[3], block[3];
    int64_t shared_bytes;
} kb_launch;

enum { KB_CALL_OWN_STREAM = 1 };

typedef struct kb_call {
    size_t struct_size; /* sizeof(kb_call) */
    kb_value *args;     /* Those by position come first. The call sets flags and replaces items. */
    size_t count;
    const kb_launch *launch; /* For a kernel; NULL for a host function. */
    /* Used when no argument is a device array, or always with KB_CALL_OWN_STREAM. Otherwise the
     * call runs on the first device array's stream, in order with those of the others. */
    void *stream;
    unsigned flags;
    /* If not NULL, the call runs on this instead, which must be of the call's device, and in order
     * with its arrays' streams. Only a stream given as above or as an argument overrides it. */
    kb_stream *on;
} kb_call;

/* Checks the arguments, then runs the function. Host arrays hold their results on return; work on
 * device arrays may still be running. *out_result is NULL when there is nothing to report. The
 * caller frees it, after reading any replaced items, which may point into it. */
KB_API KB_NODISCARD kb_error *kb_function_call(kb_function *function, const kb_call *call,
                                               kb_result **out_result);

KB_API const kb_value *kb_result_value(const kb_result *result);
/* True while the work runs out of order with one of its device arrays: keep those alive. */
KB_API int kb_result_pending(kb_result *result);
KB_API void kb_result_free(kb_result *result); /* Accepts NULL. */

/* ---- Ops: a function with a contract, which says what its arrays are. See docs/ops.md. */

typedef struct kb_op_options {
    size_t struct_size;   /* sizeof(kb_op_options) */
    const char *contract; /* "a[m, k], b[k, n] -> c[m, n]" */
    /* Each of these may be NULL. Several items are separated by commas. */
    const char *threads, *grid, *block, *shared;
    const char *condition; /* Python's `requires`. */
    const char *scratch, *zeros;
    const char *host; /* "*" for every array. */
    /* Each is named for a parameter or a part of one ("A.width", "offset.0"), and is a number,
     * null, or a string: an expression, or the text for a `const char *`. */
    const kb_value *bind;
    size_t bind_count;
    /* The one result of a host function that is no failure, in decimal, or "any". If NULL, a call
     * fails when it returns a negative integer, false, or a cudaError_t other than cudaSuccess. */
    const char *success;
} kb_op_options;

/* Checks the contract against the function, and may compile. The op retains the module. The caller
 * releases *out_op, which is NULL on failure. */
KB_API KB_NODISCARD kb_error *kb_op_create(kb_function *function, const kb_op_options *options,
                                           kb_op **out_op);
KB_API void kb_op_retain(kb_op *op);
KB_API void kb_op_release(kb_op *op); /* Accepts NULL. */

/* An op's function and options as bytes, which live as long as the op. */
KB_API const void *kb_op_save(const kb_op *op, size_t *out_size);
KB_API KB_NODISCARD kb_error *kb_op_restore(kb_module *module, const void *bytes, size_t size,
                                            kb_op **out_op);

typedef enum kb_role {
    KB_ROLE_INPUT = 0,
    KB_ROLE_SCALAR = 1,
    KB_ROLE_OUTPUT = 2,
    KB_ROLE_SCRATCH = 3
} kb_role;

enum {
    KB_ITEM_OPTIONAL = 1, /* A scalar with a default. */
    KB_ITEM_COMPOUND = 2, /* A scalar that is a struct or a vector. */
    KB_ITEM_ON_HOST = 4   /* An array that the function reads or writes on the host. */
};

typedef struct kb_op_item { /* Grows at the end. */
    const char *name;
    kb_role role;
    unsigned flags;      /* KB_ITEM_* */
    kb_dtype dtype;      /* Of an array's numbers; of 0 bits where a call decides. */
    const char *generic; /* Arrays that share this name must then have one dtype; or NULL. */
    int updates;         /* For an output, the input of the same name; else -1. */
} kb_op_item;

/* The items in order of role, which for the first two is the order of the arguments; NULL past the
 * end. They live as long as the op. */
KB_API const kb_op_item *kb_op_item_at(const kb_op *op, size_t index);
/* Whether a call on device arrays and host numbers can always be captured in a graph. */
KB_API int kb_op_can_capture(const kb_op *op);
/* Whether its module's code can change state that outlasts a call: variables, functions' statics or
 * the C library's random numbers. A framework must then make every call, in order. A template's own
 * statics show only once an instance is built, so ask after kb_op_infer. */
KB_API int kb_op_is_stateful(const kb_op *op);

enum {
    KB_OP_RECORDS = 1, /* The allocator can make arrays of KB_DTYPE_RECORD. */
    KB_OP_ON_GPU = 2   /* The outputs go on a GPU even if no input is on one. */
};

typedef struct kb_op_call {
    size_t struct_size; /* sizeof(kb_op_call) */
    /* Those by position come first. A name may be that of a part of a scalar, as in `bind`. A null
     * scalar takes its default, and one that is an array of no axes is read, with a wait. */
    const kb_value *args;
    size_t count;
    /* Arrays for the first of the outputs and scratch, in that order; a null one is allocated. What
     * the function does not write may change too. */
    const kb_value *outputs;
    size_t output_count;
    /* Sets `tensor->data` to a dense array that is ready on the call's stream, or returns nonzero.
     * `index` counts the outputs; from their count on, the memory is work space, which may be freed
     * in the stream's order once the call returns. `element` is the array's C type. If this is
     * NULL, every output must be given, and a call that needs work space on a GPU waits. */
    int (*allocate)(void *context, size_t index, const kb_type *element, kb_tensor *tensor);
    void *context;
    void *stream; /* Used when no array is on a device. */
    unsigned flags;
    int32_t ordinal; /* The GPU, where no array says. */
    kb_stream *on;   /* As in kb_call. */
} kb_op_call;

/* Checks the arguments, then runs the op, on the first device array's stream. A refused call
 * changes no array. Host arrays hold their results on return. May compile a template. */
KB_API KB_NODISCARD kb_error *kb_op_run(kb_op *op, const kb_op_call *call);

/* Makes the checks of kb_op_run, and describes the outputs. No array's data is read. A length or
 * an ndim of -1 is not known, nor is a memory of 0, nor a scalar that is an array with no data.
 * The caller frees *out_result, which holds a record:
 *
 *   outputs  for each output and scratch array, a list: its dtype's name, its shape (null for an
 *            unknown ndim), and the input on whose device it goes (null for the host)
 *   scalars  each scalar's default where the call leaves it out, else null
 *   needs    instead of those two, a length that must be known to choose a template's instance
 *
 * A length is an integer or a list: ["axis", input, axis], ["argument", index], ["unknown"], or
 * [operator, length, length] for "+", "-", "*", "//", "%", "cdiv", "min" and "max". */
KB_API KB_NODISCARD kb_error *kb_op_infer(kb_op *op, const kb_op_call *call,
                                          kb_result **out_result);

typedef struct kb_candidate {
    const char *block;          /* As in kb_op_options; NULL keeps the op's own. */
    const kb_value *parameters; /* As for kb_function_specialize. */
    size_t parameter_count;
} kb_candidate;

typedef struct kb_tune_options {
    size_t struct_size; /* sizeof(kb_tune_options) */
    const kb_candidate *candidates;
    size_t count;
    /* Told of each candidate in turn: its time, or why it is rejected. An error stops the tuning
     * and is returned. May be NULL. It is not called if the cache knows the winner. */
    kb_error *(*report)(void *context, size_t index, double milliseconds, const char *rejection);
    void *context;
} kb_tune_options;

/* Times the candidates on copies of the example's arguments, rejecting those whose outputs differ
 * from the op's own, on those or on random data like them. An example too uniform for that is
 * refused. The module's state is not changed. From then on the op runs the fastest on that device,
 * in every call that it accepts. The cache keeps the choice. Of the example, only `args`, `count`
 * and `on` are used. */
KB_API KB_NODISCARD kb_error *kb_op_tune(kb_op *op, const kb_op_call *example,
                                         const kb_tune_options *options, size_t *out_winner);

/* An identifier made from the source's text and the op's definition, and so the same on every
 * machine. It lives as long as the op. */
KB_API const char *kb_op_name(const kb_op *op);
/* Whether kernbind 0.1 called the op `name` instead, as it did if the source uses -include. */
KB_API int kb_op_had_name(const kb_op *op, const char *name);
/* For a framework's graphs, which refer to an op by name and may outlive any owner: keeps the op
 * until kb_op_withdraw has been called once for each publishing. The static name is kb_op_name's,
 * with a number added if an op that could behave differently has ever had that. */
KB_API KB_NODISCARD kb_error *kb_op_publish(kb_op *op, const char **out_name);
KB_API void kb_op_withdraw(const char *name);
/* For a program that is stored: keeps the op until the process ends. In another process the name
 * finds a published op of the same kb_op_name, unless either process has published that from
 * several modules with state. */
KB_API KB_NODISCARD kb_error *kb_op_publish_stored(kb_op *op, const char **out_name);
/* The caller releases *out_op, which is NULL on failure. */
KB_API KB_NODISCARD kb_error *kb_op_published(const char *name, size_t size, kb_op **out_op);

/* ---- Global variables. Reading and writing wait for the device. */

KB_API const kb_type *kb_variable_type(const kb_variable *variable);
/* Copies kb_type_size() bytes to `out`. */
KB_API KB_NODISCARD kb_error *kb_variable_copy(kb_variable *variable, void *out);
/* The caller frees *out_result, which holds the value. */
KB_API KB_NODISCARD kb_error *kb_variable_read(kb_variable *variable, kb_result **out_result);
KB_API KB_NODISCARD kb_error *kb_variable_write(kb_variable *variable, kb_value *value);

typedef struct kb_items { /* Parts of a variable, all of one type. */
    const kb_type *type;
    const uint64_t *offsets; /* In bytes. */
    size_t count;
    int is_one_for_all;
} kb_items;

/* Leaves the rest of the variable as it is. `value` is a list or an array, with a value for each
 * item or with one for them all. `items` may be NULL, for the whole. */
KB_API KB_NODISCARD kb_error *kb_variable_write_items(kb_variable *variable, const kb_items *items,
                                                      kb_value *value);

/* ---- The runtime. See docs/runtime.md.
 *
 * A `device` is a GPU's ordinal, or KB_DEVICE_CPU. Where a stream may be NULL, that is the default
 * stream. Each constructor's object is NULL on failure, and is the caller's to release. A release
 * accepts NULL, and is safe while work still uses the object. */

enum { KB_DEVICE_CPU = -1 };

typedef struct kb_device_info {
    size_t struct_size; /* sizeof(kb_device_info) */
    char name[256];
    int64_t major, minor; /* The compute capability. */
    int64_t memory;       /* In bytes. */
    int64_t processors, warp_size, threads_per_block, threads_per_processor;
    int64_t block[3], grid[3];
    int64_t shared_bytes, constant_bytes, registers_per_block;
} kb_device_info;

KB_API int kb_gpu_count(void); /* 0 also where the driver is missing or fails. */
KB_API KB_NODISCARD kb_error *kb_device_describe(int device, kb_device_info *out);
KB_API KB_NODISCARD kb_error *kb_device_free_memory(int device, size_t *out_bytes);
/* Waits for all its work, and returns the failures of the callbacks on any of its streams. */
KB_API KB_NODISCARD kb_error *kb_device_synchronize(int device);
/* Gives back what the pools hold of dropped arrays, and what dropped modules had taken, on every
 * device. Waits for work on those. */
KB_API KB_NODISCARD kb_error *kb_memory_release(void);

/* Streams run side by side. Each is in order with the default stream, as cudaStreamCreate's are. */
KB_API KB_NODISCARD kb_error *kb_stream_create(int device, kb_stream **out_stream);
KB_API KB_NODISCARD kb_error *kb_stream_default(int device, kb_stream **out_stream);
KB_API void kb_stream_retain(kb_stream *stream);
KB_API void kb_stream_release(kb_stream *stream);
KB_API int kb_stream_device(const kb_stream *stream);
KB_API void *kb_stream_handle(const kb_stream *stream); /* Its cudaStream_t. */
/* Waits, and returns the failures of its callbacks since the last time: see kb_error_next. */
KB_API KB_NODISCARD kb_error *kb_stream_synchronize(kb_stream *stream);
/* Runs `function` on some thread, after the stream's earlier work and before its later work. It may
 * not use that kind of device. `release` may be NULL; it gets `context` once that is not needed,
 * even if this fails. */
KB_API KB_NODISCARD kb_error *kb_stream_call(kb_stream *stream,
                                             kb_error *(*function)(void *context),
                                             void (*release)(void *context), void *context);

/* An event is the moment when a stream finishes the work that it had at the recording. */
KB_API KB_NODISCARD kb_error *kb_stream_record(kb_stream *stream, kb_event **out_event);
/* The stream's later work waits for the event. The caller does not. */
KB_API KB_NODISCARD kb_error *kb_stream_wait(kb_stream *stream, kb_event *event);
/* Waits, and returns callbacks' failures as kb_stream_synchronize does. */
KB_API KB_NODISCARD kb_error *kb_event_synchronize(kb_event *event);
KB_API KB_NODISCARD kb_error *kb_event_query(kb_event *event, int *out_done);
/* Waits for both. */
KB_API KB_NODISCARD kb_error *kb_event_elapsed(kb_event *earlier, kb_event *later,
                                               double *out_milliseconds);
KB_API void kb_event_release(kb_event *event);

/* Until kb_graph_end, what is put on the graph's own stream is recorded and not run. The graph
 * keeps the kb_arrays, textures, modules and callbacks that it uses. One thread at a time may
 * capture in a graph. */
KB_API KB_NODISCARD kb_error *kb_graph_begin(int device, kb_graph **out_graph);
KB_API kb_stream *kb_graph_stream(kb_graph *graph); /* Borrowed. */
/* A cudaStream_t to make other libraries' current stream until kb_graph_end. Work that they put on
 * it does not run, and makes kb_graph_end fail. NULL on the CPU. */
KB_API void *kb_graph_decoy(const kb_graph *graph);
/* Calls `release(object)`, on any thread, once the graph is released and no replay is running; or
 * at once, if this fails. */
KB_API KB_NODISCARD kb_error *kb_graph_keep(kb_graph *graph, void (*release)(void *object),
                                            void *object);
KB_API KB_NODISCARD kb_error *kb_graph_end(kb_graph *graph);
KB_API KB_NODISCARD kb_error *kb_graph_launch(kb_graph *graph, kb_stream *stream);
KB_API void kb_graph_release(kb_graph *graph);

enum {
    KB_ARRAY_ZEROS = 1,
    KB_ARRAY_PINNED = 2, /* Host memory that the device copies to and from by itself. */
    KB_ARRAY_PITCHED = 4 /* Each run along the last axis starts on a multiple of 512 bytes. */
};

typedef struct kb_array_options {
    size_t struct_size; /* sizeof(kb_array_options) */
    const int64_t *shape;
    int32_t ndim;
    kb_dtype dtype;
    const char *layout; /* For KB_DTYPE_RECORD, as in kb_value. */
    int device;
    unsigned flags;    /* KB_ARRAY_* */
    kb_stream *stream; /* Where it will be used first; may be NULL. */
} kb_array_options;

/* Memory from a pool. Once released, it serves again only in order with the work that used it. */
KB_API KB_NODISCARD kb_error *kb_array_create(const kb_array_options *options,
                                              kb_array **out_array);
/* Shares the array's memory, and must lie within it. Strides and the offset count elements. */
KB_API KB_NODISCARD kb_error *kb_array_view(kb_array *array, int64_t offset, int32_t ndim,
                                            const int64_t *shape, const int64_t *strides,
                                            kb_array **out_view);
KB_API void kb_array_retain(kb_array *array);
KB_API void kb_array_release(kb_array *array);
/* It has strides and no byte offset, and lives as long as the array. */
KB_API const kb_tensor *kb_array_tensor(const kb_array *array);
KB_API int kb_array_device(const kb_array *array);
/* The array as an argument of one call whose `on` is `stream`, which may be NULL. That is how the
 * pool learns who uses it. For a pinned array it waits for earlier copies, so that the caller may
 * also use its memory. */
KB_API KB_NODISCARD kb_error *kb_array_value(kb_array *array, kb_stream *stream, kb_value *out);
/* For code outside kernbind to use the array: makes the cudaStream_t `handle` follow all work on
 * it, or waits if it is pinned. Its memory then serves again only after a wait for the device. */
KB_API KB_NODISCARD kb_error *kb_array_export(kb_array *array, void *handle);

/* Copies between arrays of one shape and dtype, with any strides. The stream may be NULL. The first
 * returns at once, unless it is between devices, between pinned arrays, or to or from one on the
 * default stream. The others take any KB_VALUE_ARRAY, and are done with it on return. */
KB_API KB_NODISCARD kb_error *kb_array_copy(kb_array *to, kb_array *from, kb_stream *stream);
KB_API KB_NODISCARD kb_error *kb_array_write(kb_array *to, const kb_value *from, kb_stream *stream);
KB_API KB_NODISCARD kb_error *kb_array_read(kb_array *from, const kb_value *to, kb_stream *stream);

enum { KB_ADDRESS_CLAMP = 0, KB_ADDRESS_BORDER = 1, KB_ADDRESS_WRAP = 2, KB_ADDRESS_MIRROR = 3 };

enum {
    KB_TEXTURE_LINEAR = 1,     /* Interpolates. Integers need KB_TEXTURE_AS_FLOAT. */
    KB_TEXTURE_NORMALIZED = 2, /* Coordinates span 0 to 1, as wrapping and mirroring need. */
    KB_TEXTURE_AS_FLOAT = 4,   /* Integers of 8 or 16 bits are read as fractions of their range. */
    KB_TEXTURE_CHANNELS = 8,   /* The last axis holds a texel's 1, 2 or 4 channels. */
    /* Whether tex1Dfetch or tex1D reads a vector; needed only for code that has both. */
    KB_TEXTURE_FETCHED = 16,
    KB_TEXTURE_SAMPLED = 32
};

typedef struct kb_texture_options {
    size_t struct_size; /* sizeof(kb_texture_options) */
    unsigned flags;     /* KB_TEXTURE_* */
    int address[2];     /* KB_ADDRESS_*, along x (the last axis) and y. */
    kb_stream *stream;  /* On which the array is ready; may be NULL. */
} kb_texture_options;

/* A copy of an array of one or two axes, on its device, for a cudaTextureObject_t. It waits. */
KB_API KB_NODISCARD kb_error *kb_texture_create(kb_array *array, const kb_texture_options *options,
                                                kb_texture **out_texture);
KB_API void kb_texture_release(kb_texture *texture);

typedef struct kb_timing { /* Milliseconds for one call, over several rounds of calls. */
    size_t struct_size;    /* sizeof(kb_timing) */
    double median, spread; /* The spread is the distance between the quartiles. */
    double least;
    int64_t calls;
} kb_timing;

/* Calls `function` for about `seconds`, after a warm-up, and times its work with events on the
 * stream. Work that it puts on the device's other streams counts too. Its error is returned. */
KB_API KB_NODISCARD kb_error *kb_bench(kb_stream *stream, kb_error *(*function)(void *context),
                                       void *context, double seconds, kb_timing *out);

#ifdef __cplusplus
}
#endif

#endif
