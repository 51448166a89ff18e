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
    KB_ERR_MEMORY = 9
} kb_code;

KB_API kb_code kb_error_code(const kb_error *err);
KB_API const char *kb_error_message(const kb_error *err); /* Lives as long as err. */
KB_API void kb_error_free(kb_error *err);                 /* Accepts NULL. */

/* ---- Arrays. kb_dtype and kb_tensor are laid out as DLPack's DLDataType and DLTensor. */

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
    KB_MEMBER_OVERLAPS = 2,   /* Part of a union; may be left out of a record. */
    KB_MEMBER_INITIALIZED = 4 /* C++ may give it a value that is not zero. */
};

KB_API kb_kind kb_type_kind(const kb_type *type);
KB_API const char *kb_type_name(const kb_type *type);
KB_API size_t kb_type_size(const kb_type *type);
KB_API kb_dtype kb_type_dtype(const kb_type *type);         /* Of a scalar or an enum. */
KB_API const kb_type *kb_type_element(const kb_type *type); /* What it holds or points to. */
KB_API size_t kb_type_count(const kb_type *type);           /* Elements, members or enumerators. */
/* These two return the name, and need index < kb_type_count(type). */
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
    KB_VALUE_LIST = 10,   /* as.list; a list of one serves for a reference */
    KB_VALUE_RECORD = 11, /* as.list, with each item named for a struct member */
    KB_VALUE_OTHER = 12,  /* Fits nothing; as.string says what it is, for the message. */
    KB_VALUE_REFUSED =
        13 /* The caller found fault with it; as.string says why, and `flags` is the kb_code. */
} kb_value_kind;

enum {
    /* Set by the caller. */
    KB_VALUE_READ_ONLY = 1 << 0,
    KB_VALUE_CONST = 1 << 1,   /* The function will not write it, whatever its signature says. */
    KB_VALUE_STRIDED = 1 << 2, /* The function knows the array's strides. */
    KB_VALUE_FREED_ANY_TIME = 1 << 3, /* Its owner does not free it in its stream's order. */
    KB_VALUE_HUGE = 1 << 4,           /* This float stands for an integer of over 64 bits. */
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

/* ---- Loading. */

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
     * `locate` is asked for what the usual places lack: `what` is "program", "library" or "header"
     * (answer with its include folders, one to a line). It writes the path to `out`, or returns 0.
     */
    int (*locate)(void *context, const char *what, const char *name, char *out, size_t capacity);
    void (*warn)(void *context, const char *message);
    void *context;
} kb_load_options;

/* Compiles the files, or takes them from the cache. `options` may be NULL. The caller releases
 * *out_module, which is NULL on failure. */
KB_API KB_NODISCARD kb_error *kb_module_load(const char *const *paths, size_t path_count,
                                             const kb_load_options *options,
                                             kb_module **out_module);
KB_API KB_NODISCARD kb_error *kb_module_load_source(const char *text, size_t size,
                                                    const kb_load_options *options,
                                                    kb_module **out_module);
KB_API void kb_module_retain(kb_module *module);
/* Accepts NULL. Launches that are still running keep their code. */
KB_API void kb_module_release(kb_module *module);

/* Where host arrays run: "cpu" or "cuda:N". */
KB_API const char *kb_module_device(const kb_module *module);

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
/* Each overload's signature and comment, and why it cannot be called if so. */
KB_API KB_NODISCARD kb_error *kb_function_help(kb_function *function, const char **out_text);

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

/* ---- Global variables. Reading and writing wait for the device. */

KB_API const kb_type *kb_variable_type(const kb_variable *variable);
/* Copies kb_type_size() bytes to `out`. */
KB_API KB_NODISCARD kb_error *kb_variable_copy(kb_variable *variable, void *out);
/* The caller frees *out_result, which holds the value. */
KB_API KB_NODISCARD kb_error *kb_variable_read(kb_variable *variable, kb_result **out_result);
KB_API KB_NODISCARD kb_error *kb_variable_write(kb_variable *variable, kb_value *value);

#ifdef __cplusplus
}
#endif

#endif
