/* kernbind: load a CUDA source file, inspect it, and call it with validated arguments.
 *
 * These rules apply to every declaration, unless its own comment says otherwise:
 * Errors   A function that can fail returns NULL on success, or an error that the caller frees.
 * Owners   Arguments are borrowed until the function returns. Functions, variables, types and
 *          their strings belong to their module, and are valid until it is destroyed. An object
 *          with a retain function is reference-counted, and is created with one reference.
 * Threads  Any thread may call any function, even while other threads use the same objects. Only
 *          freeing an object, or releasing its last reference, must wait for those threads.
 * Structs  Set a `struct_size` field to the struct's size, so that later versions can add fields
 *          at the end. In such a struct, a field that is zero takes its default. */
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
typedef struct kb_module kb_module;     /* Loaded code, with its functions and variables. */
typedef struct kb_function kb_function; /* All overloads and templates with one name. */
typedef struct kb_variable kb_variable;
typedef struct kb_type kb_type;
typedef struct kb_result kb_result;
typedef struct kb_op kb_op;
typedef struct kb_stream kb_stream;
typedef struct kb_event kb_event;
typedef struct kb_graph kb_graph;
typedef struct kb_array kb_array;
typedef struct kb_texture kb_texture;

/* ---- Errors. The values of all enums in this file are ABI: append, never renumber. */

typedef enum kb_code {
    KB_ERR_TYPE = 1,        /* Wrong kind or dtype of argument, or wrong number of arguments. */
    KB_ERR_VALUE = 2,       /* Invalid shape, layout, launch size or option. */
    KB_ERR_OVERFLOW = 3,    /* A number is outside its parameter's range. */
    KB_ERR_NAME = 4,        /* No function or published op has that name. */
    KB_ERR_FILE = 5,        /* A file cannot be read or written. */
    KB_ERR_COMPILE = 6,     /* The source does not build, or its compiler is missing. */
    KB_ERR_DEVICE = 7,      /* The device, a kernel or a launcher failed. */
    KB_ERR_UNSUPPORTED = 8, /* The function cannot be called, or a feature is not available. */
    KB_ERR_MEMORY = 9,      /* The host or a device is out of memory. */
    KB_ERR_CALLBACK = 10,   /* A callback failed: see kb_error_create. */
    KB_ERR_CHECK = 11       /* The checker found a bug in a kernel: see KB_LOAD_CHECK. */
} kb_code;

KB_API kb_code kb_error_code(const kb_error *err);
KB_API const char *kb_error_message(const kb_error *err); /* Valid until `err` is freed. */
KB_API void kb_error_free(kb_error *err);                 /* Accepts NULL. */
/* Creates an error for a callback to return. `message` is copied. Freeing the error calls
 * `release(cause)`, on any thread. `cause` and `release` may be NULL. */
KB_API kb_error *kb_error_create(const char *message, void *cause, void (*release)(void *cause));
KB_API void *kb_error_cause(const kb_error *err); /* NULL for kernbind's own errors. */
/* Returns the next error when several callbacks failed, else NULL. Freeing `err` frees it too. */
KB_API const kb_error *kb_error_next(const kb_error *err);

/* ---- Tensors. kb_dtype and kb_tensor have the layouts of DLPack's DLDataType and DLTensor. */

enum {
    KB_DTYPE_INT = 0,
    KB_DTYPE_UINT = 1,
    KB_DTYPE_FLOAT = 2,
    KB_DTYPE_RECORD = 3, /* A struct. `bits` is 8, and `lanes` is the struct's size in bytes. */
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
    int32_t ordinal; /* The GPU's number, or -1 to have kernbind ask the driver who owns `data`. */
    int32_t ndim;
    kb_dtype dtype;
    int64_t *shape;
    int64_t *strides; /* In elements; NULL for row-major. */
    uint64_t byte_offset;
} kb_tensor;

/* Returns NumPy's name for a dtype, such as "float32", or "unknown". The string is static. */
KB_API const char *kb_dtype_name(kb_dtype dtype);
/* Returns the dtype with that NumPy name. Its `bits` is 0 if the name is unknown. */
KB_API kb_dtype kb_dtype_named(const char *name);

/* ---- C++ types, as the compiler described them. */

typedef enum kb_kind {
    KB_KIND_VOID = 0,
    KB_KIND_SCALAR = 1,
    KB_KIND_ENUM = 2,
    KB_KIND_POINTER = 3,
    KB_KIND_REFERENCE = 4,
    KB_KIND_ARRAY = 5,
    KB_KIND_VECTOR = 6, /* float3, half2, dim3 and the like. */
    KB_KIND_STRUCT = 7,
    KB_KIND_OPAQUE = 8, /* A type that can be passed only by pointer. */
    KB_KIND_OBJECT = 9  /* A class that a tensor function converts, such as std::vector. */
} kb_kind;

enum {
    KB_MEMBER_BIT_FIELD = 1,
    KB_MEMBER_OVERLAPS = 2,    /* Overlaps another member, so a KB_VALUE_RECORD may omit it. */
    KB_MEMBER_INITIALIZED = 4, /* Its struct has C++ initializers; kernbind runs none. */
    KB_MEMBER_ALTERNATIVE = 8  /* In a union, but not first; a KB_VALUE_LIST skips it. */
};

KB_API kb_kind kb_type_kind(const kb_type *type);
KB_API const char *kb_type_name(const kb_type *type);
KB_API size_t kb_type_size(const kb_type *type);            /* In bytes. */
KB_API kb_dtype kb_type_dtype(const kb_type *type);         /* For a scalar or an enum. */
KB_API const kb_type *kb_type_element(const kb_type *type); /* Element type or pointee, or NULL. */
KB_API size_t kb_type_count(const kb_type *type); /* Counts elements, members or enumerators. */
/* Each returns the name of the member or enumerator at `index`, which must be less than
 * kb_type_count(type). If an enum's dtype is unsigned, cast *out_value to uint64_t. */
KB_API const char *kb_type_member(const kb_type *type, size_t index, const kb_type **out_type,
                                  size_t *out_offset, unsigned *out_flags);
KB_API const char *kb_type_enumerator(const kb_type *type, size_t index, int64_t *out_value);

/* ---- Values: the arguments and results of a call. A value does not own what it points to. Each
 * kind's comment names the field of kb_value that holds the data. */

typedef enum kb_value_kind {
    KB_VALUE_NULL = 0,
    KB_VALUE_BOOL = 1,    /* as.i */
    KB_VALUE_INT = 2,     /* as.i */
    KB_VALUE_UINT = 3,    /* as.u */
    KB_VALUE_FLOAT = 4,   /* as.f[0] */
    KB_VALUE_COMPLEX = 5, /* as.f */
    KB_VALUE_POINTER = 6, /* as.address, passed on without validation */
    KB_VALUE_STREAM = 7,  /* as.address, a cudaStream_t */
    KB_VALUE_STRING = 8,  /* as.string */
    KB_VALUE_ARRAY = 9,   /* as.array */
    KB_VALUE_LIST = 10,   /* as.list; also for a struct or, with one item, a reference */
    KB_VALUE_RECORD = 11, /* as.list, in which each item is named after a struct member */
    KB_VALUE_OTHER = 12,  /* Matches no parameter. as.string describes it for the error message. */
    /* The caller could not convert this argument: as.string says why, and `flags` is a kb_code. */
    KB_VALUE_REFUSED = 13,
    KB_VALUE_TEXTURE = 14 /* as.address, a kb_texture * */
} kb_value_kind;

enum {
    /* Set by the caller. */
    KB_VALUE_READ_ONLY = 1 << 0, /* The array or list must not be written. */
    KB_VALUE_CONST = 1 << 1,   /* The function will not write to it, whatever its signature says. */
    KB_VALUE_STRIDED = 1 << 2, /* The array need not be dense: the function knows its strides. */
    /* The array's owner may free it without waiting for its stream. See kb_result_pending. */
    KB_VALUE_FREED_ANY_TIME = 1 << 3,
    KB_VALUE_HUGE = 1 << 4,   /* This float approximates an integer that needs over 64 bits. */
    KB_VALUE_POOLED = 1 << 5, /* The array is a kb_array. Only kb_array_value may set this. */
    /* This list or record is passed more than once, with the same `items`, and the function must
     * get the same memory each time. The call sets this flag too: if the function makes a pointer
     * item point to one of the call's lists or records, that value replaces the item. */
    KB_VALUE_SHARED = 1 << 6,
    /* For a tensor function: the array's Tensor says requires_grad(). The call sets this on a
     * result that PyTorch's autograd would have traced back to such an argument. */
    KB_VALUE_GRADIENT = 1 << 7,
    KB_VALUE_ON_DEVICE = 1 << 13, /* On the CPU back end, this host array counts as the device's. */
    /* Set by the call. */
    KB_VALUE_WRITTEN = 1 << 8, /* The function got this array through a writable pointer. */
    KB_VALUE_REPLACED = 1 << 9 /* This item of a list or record now holds a new value. */
};

typedef struct kb_value {
    uint16_t kind;       /* kb_value_kind */
    uint16_t flags;      /* KB_VALUE_* */
    kb_dtype dtype;      /* Optional: a number's own type, to choose overloads and templates. */
    const char *name;    /* The parameter's or member's name, if passed by name; else NULL. */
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
            void *stream; /* The cudaStream_t on which a device array's data is ready. */
            /* For KB_DTYPE_RECORD: each member's name, offset and type, then the struct's size, as
             * in "{x@0:float32;v@16:[4]int32;}32". Pointers are uint64. Bit-fields are omitted. */
            const char *layout;
        } array;
        struct {
            struct kb_value *items;
            size_t count;
        } list;
    } as;
} kb_value;

/* Returns whether `value` can be passed as a cudaStream_t. If so, the handle is as.address. */
KB_API int kb_value_is_stream(const kb_value *value);

/* Updates a record after the caller has changed some of its union members, since a call rejects
 * overlapping members that disagree. Each number that differs from `before` is kept, and the items
 * that overlap it are replaced to match. Members that overlap no other may be omitted.
 * `after` receives the struct's bytes. Pass those as `before` next time, or NULL the first time.
 * Both have kb_type_size(type) bytes. The caller frees *out_result, which holds the struct. */
KB_API KB_NODISCARD kb_error *kb_record_settle(const kb_type *type, kb_value *record,
                                               const void *before, void *after,
                                               kb_result **out_result);

/* ---- Loading. */

enum {
    /* Runs on the CPU under the checker: a call fails with KB_ERR_CHECK if a kernel overruns an
     * array, has a data race, and so on. KERNBIND_CHECK=1 sets this flag for every load. */
    KB_LOAD_CHECK = 1 << 0,
    KB_LOAD_INSPECT = 1 << 1 /* Runs none of the code, so the module can only be inspected. */
};

typedef struct kb_load_options {
    size_t struct_size; /* sizeof(kb_load_options) */
    /* Each list is NULL or ends with NULL. A define is "NAME" or "NAME=value". `options` has nvcc's
     * command-line options. */
    const char *const *defines;
    const char *const *include_dirs;
    const char *const *libraries;
    const char *const *options;
    const char *device; /* "auto", "cpu", "cuda" or "cuda:N" */
    /* A GPU to compile for, such as "sm_90"; none need be present. The module cannot run. */
    const char *arch;
    /* Optional callbacks. They and `context` must stay valid for the module's life. They may run on
     * any thread that calls kernbind.
     * `locate` finds files in places that only the caller knows, such as Python wheels. `what` is
     * "program", "library" or "header"; for a header, give its include folders. `locate` writes one
     * path per line to `out` and returns nonzero, or returns 0 if it finds nothing. */
    int (*locate)(void *context, const char *what, const char *name, char *out, size_t capacity);
    void (*warn)(void *context, const char *message);
    void *context;
    uint64_t flags; /* KB_LOAD_* */
    /* For a prebuilt library: the paths of headers that declare the functions which its debug
     * information does not describe. The list ends with NULL. */
    const char *const *headers;
} kb_load_options;

/* Loads a module from source files, which are compiled or found in the cache; or from one bundle (a
 * .kb file), which needs no compiler; or from one prebuilt shared library. In all three load
 * functions, `options` may be NULL, and the caller releases *out_module (NULL on failure). */
KB_API KB_NODISCARD kb_error *kb_module_load(const char *const *paths, size_t path_count,
                                             const kb_load_options *options,
                                             kb_module **out_module);
/* Loads a module from source text. */
KB_API KB_NODISCARD kb_error *kb_module_load_source(const char *text, size_t size,
                                                    const kb_load_options *options,
                                                    kb_module **out_module);
/* Loads a module from the contents of a bundle file. The bytes are copied. */
KB_API KB_NODISCARD kb_error *kb_module_load_bundle(const void *bytes, size_t size,
                                                    const kb_load_options *options,
                                                    kb_module **out_module);
KB_API void kb_module_retain(kb_module *module);
/* Accepts NULL. It is safe while the module's kernels still run: their code stays loaded. */
KB_API void kb_module_release(kb_module *module);

typedef struct kb_bundle_options { /* Each list is NULL or ends with NULL. */
    size_t struct_size;            /* sizeof(kb_bundle_options) */
    /* The targets; by default "75", "80", "90" and "cpu". GPUs newer than all of them use PTX. */
    const char *const *archs;
    const char *const *instances; /* Template instances to include, such as "scale<float>". */
} kb_bundle_options;

/* Compiles source files into a bundle at `out_path`, which must end in ".kb". It needs no GPU and
 * runs none of the code. `options` and `contents` may be NULL.
 * Unless `out_files` is NULL, the caller frees *out_files, which lists the user's files that were
 * read. If `out_path` is NULL, the function only makes that list. */
KB_API KB_NODISCARD kb_error *kb_bundle_build(const char *const *paths, size_t path_count,
                                              const kb_load_options *options,
                                              const kb_bundle_options *contents,
                                              const char *out_path, kb_result **out_files);

/* Saves a module's source, options and variables as bytes, which kb_module_restore can load on any
 * machine with a compiler. A module from a bundle saves the bundle in place of the source. The
 * caller frees *out_result, which holds the bytes as a string. Reading the variables waits for the
 * device. Saving fails if a variable points to anything but a variable of the module. */
KB_API KB_NODISCARD kb_error *kb_module_save(kb_module *module, kb_result **out_result);
/* Like kb_module_save, but saves a bundle in place of the source, so restoring needs no compiler.
 * The bundle includes the template instances built so far, and by default targets the module's own
 * device. `contents` may be NULL, and is ignored unless the module was loaded from source. */
KB_API KB_NODISCARD kb_error *kb_module_save_compiled(kb_module *module,
                                                      const kb_bundle_options *contents,
                                                      kb_result **out_result);
/* Loads a saved module, and so runs its code. Only the callbacks in `options` are used. The caller
 * releases *out_module, which is NULL on failure. */
KB_API KB_NODISCARD kb_error *kb_module_restore(const void *bytes, size_t size,
                                                const kb_load_options *options,
                                                kb_module **out_module);
/* Returns whether the module has writable variables, so that two loads of it can differ. */
KB_API int kb_module_has_state(const kb_module *module);

/* Creates the cache's folder and writes its path to `out`. Returns 0 if either step fails. */
KB_API int kb_cache_folder(char *out, size_t capacity);

/* Counts the files that kernbind has put in the cache, and their total size. */
KB_API KB_NODISCARD kb_error *kb_cache_measure(size_t *out_files, uint64_t *out_bytes);
/* Removes kernbind's files from the cache, and no others. Safe while other processes use it. */
KB_API KB_NODISCARD kb_error *kb_cache_clear(void);

/* Writes a file in the way that kb_bundle_build does: an existing file keeps its mode, owner and
 * links, and is left unchanged if the disk is full. */
KB_API KB_NODISCARD kb_error *kb_file_write(const char *path, const void *data, size_t size);

/* Describes the driver and the compilers that a load with these options would use. The caller
 * frees *out_result, which holds a record. An item is null if what it describes is missing.
 *
 *   driver         the newest CUDA version that NVIDIA's driver supports, such as 13000
 *   gpu_problem    why no GPU can be used
 *   driver_fault   "absent" or "old", if the driver is why no GPU can be used
 *   newest_major   the newest major CUDA version that both the driver and the first GPU support
 *   nvrtc, nvcc    the path of each compiler, as chosen for the first GPU
 *   nvrtc_version, nvcc_version  such as 13000
 *   nvrtc_choice, nvcc_choice    a record: the `reason` for the choice, the `target` it compiles
 *                  for, a list of why others were `passed_over`, whether it `lacks_headers`, and
 *                  a command to `install` a suitable compiler
 *   cxx            the C++ compiler's command, as a list. For the device "cpu" this is the only
 *                  item, and the driver is not started. */
KB_API KB_NODISCARD kb_error *kb_tools_describe(const kb_load_options *options,
                                                kb_result **out_result);

/* Finds the device on which a module loaded with these options would run calls on host arrays: a
 * GPU's ordinal, or KB_DEVICE_CPU. `options` may be NULL. */
KB_API KB_NODISCARD kb_error *kb_device_choose(const kb_load_options *options, int *out_ordinal);

/* Returns the device on which the module runs calls on host arrays: "cpu" or "cuda:N". */
KB_API const char *kb_module_device(const kb_module *module);
/* Returns whether the module's device would be "cpu" on any machine. That is so if the load asked
 * for the CPU or for the checker, or if it named no device and the module has no code for a GPU. */
KB_API int kb_module_is_for_cpu(const kb_module *module);

/* Describes where the module's code came from. The caller frees *out_result, which holds a record.
 * An item is null if it does not apply.
 *
 *   origin        "source", "bundle" or "library" (a prebuilt library)
 *   target        the target of the binary from which the module's signatures were read
 *   targets       a list of all the targets in a bundle; a name like "compute_90" means PTX
 *   cuda_version  the version of the compiler that built that binary, such as 13000
 *   compiled_by   for a source and a GPU: "NVRTC", "NVRTC and C++" or "nvcc"
 *   why_nvcc      if that is "nvcc", what in the source or on the machine needed it
 *   needs         a list of the shared libraries that the module loads
 *   problems      for a library opened with KB_LOAD_INSPECT, a list of reasons it would not load
 *   inline_namespaces  a list of the qualified names of the module's inline namespaces
 *   lacks         a list of the framework's names that the source uses and the stand-in lacks
 *   definitions   a record for each thing that a loaded extension has registered: its `kind`
 *                 ("function", "schema", "implementation" or "constant"), `library`, `name`,
 * dispatch `key`, `schema`, `types` (see src/guest/tensors.h), its function's `spelling` for
 *                 kb_module_find, and a constant's `value` */
KB_API KB_NODISCARD kb_error *kb_module_describe(kb_module *module, kb_result **out_result);

/* These list a module's contents. Each returns the qualified name at `index`; NULL past the end. */
KB_API const char *kb_module_function(kb_module *module, size_t index, kb_function **out_function);
KB_API const char *kb_module_variable(kb_module *module, size_t index, kb_variable **out_variable);
KB_API const char *kb_module_type(kb_module *module, size_t index, const kb_type **out_type);

/* Finds a function by any C++ spelling: "f", "ns::f<float, 256>" or "f(float *, int)". May compile.
 * The module owns *out_function. */
KB_API KB_NODISCARD kb_error *kb_module_find(kb_module *module, const char *spelling,
                                             kb_function **out_function);

/* ---- Calling. */

KB_API const char *kb_function_name(const kb_function *function);
/* Returns this function's spelling for kb_module_find, with any fixed template arguments. */
KB_API const char *kb_function_spelling(const kb_function *function);
/* Gives a text with each overload's signature and doc comment, and the reason if an overload cannot
 * be called. The module owns the text. */
KB_API KB_NODISCARD kb_error *kb_function_help(kb_function *function, const char **out_text);

/* Like kb_function_help, but as data. The caller frees *out_result, which holds a list with one
 * record per overload. An item is null if it does not apply.
 *
 *   signature, symbol, doc, location, returns  strings
 *   refusal              why the overload cannot be called
 *   is_kernel            whether it is __global__
 *   template_parameters  a list of their names
 *   instances            for a template, the names of the instances built with the module
 *   parameters           a record for each: name, type, default, is_pointer, is_reference,
 *                        is_writable, is_text and is_stream. Three more items describe the value,
 *                        or a pointer's target: dtype, base (the type's name) and kind (its
 *                        kb_kind, such as "scalar")
 *   result               a record like a parameter's, for the value that a call returns */
KB_API KB_NODISCARD kb_error *kb_function_describe(kb_function *function, kb_result **out_result);

typedef struct kb_kernel_facts { /* On the CPU, `registers` to `constant_bytes` are 0. */
    size_t struct_size;          /* sizeof(kb_kernel_facts) */
    int64_t registers;           /* Per thread. */
    int64_t spill_bytes;         /* Spilled from registers, per thread; -1 if unknown. */
    int64_t local_bytes;         /* Local memory, per thread. */
    int64_t shared_bytes;        /* Static shared memory, per block. */
    int64_t constant_bytes;
    int64_t max_threads;
    int64_t suggested_block;      /* The largest block size that gives the best occupancy. */
    int64_t blocks_per_processor; /* How many run at once on a multiprocessor; 0 if none fits. */
    double occupancy; /* The fraction of a multiprocessor's warps that the launch fills. */
    int cooperative;  /* Whether it is launched cooperatively, so that its grid can sync. */
} kb_kernel_facts;

/* Fills in `out` for a launch on the module's device, with `block` threads (0 for the suggested
 * number) and `shared_bytes` of dynamic shared memory. The kernel must have one overload, with all
 * template parameters fixed. May compile. To avoid opening a context, it asks a GPU that is already
 * in use if the module's GPU is not, unless the load named that GPU by number. */
KB_API KB_NODISCARD kb_error *kb_function_facts(kb_function *function, int64_t block,
                                                int64_t shared_bytes, kb_kernel_facts *out);

/* Gives `function` with some template parameters fixed. Each value has a parameter's name, and is a
 * number or a string of C++. The module owns *out_function. */
KB_API KB_NODISCARD kb_error *kb_function_specialize(kb_function *function, const kb_value *values,
                                                     size_t count, kb_function **out_function);

typedef struct kb_launch {
    int64_t grid[3], block[3];
    int64_t shared_bytes; /* Dynamic shared memory, per block. */
} kb_launch;

/* A tensor function takes or returns the Tensor of PyTorch or TensorFlow: see docs/extensions.md.
 */
enum {
    KB_FUNCTION_TENSORS = 1,      /* It has an overload that is a tensor function. */
    KB_FUNCTION_AS_IN_PYTORCH = 2 /* It was built by kernbind.cpp_extension. */
};

KB_API unsigned kb_function_traits(const kb_function *function);

enum {
    KB_ALLOCATOR_GPU = 1, /* It can allocate on a GPU. If not, results come back on the host. */
    KB_ALLOCATOR_VIEWS =
        2, /* A result may be any view. If not, it is all of its owner, reshaped. */
    KB_ALLOCATOR_RESIZES = 4 /* The caller applies kb_result_resized to its arrays. */
};

/* The global settings of PyTorch's that an extension can read. Each is 0 by default. */
typedef enum kb_setting {
    KB_SETTING_DTYPE, /* The default dtype: float32, float64, float16 or bfloat16, from 0. */
    KB_SETTING_DETERMINISTIC, /* 1 if algorithms must be deterministic; 2 to only warn. */
    KB_SETTING_TF32           /* 1 if matrix products may use TF32. */
} kb_setting;

/* Gives a tensor function its memory. An "owner" is the caller's own handle to an array. */
typedef struct kb_allocator {
    size_t struct_size; /* sizeof(kb_allocator) */
    void *context;
    /* Allocates a dense array that is ready on the call's stream: sets `tensor->data`, and returns
     * its owner; or NULL on failure. It runs on the calling thread. */
    void *(*allocate)(void *context, kb_tensor *tensor);
    /* Optional. Returns an owner for an argument that the function keeps after the call; or NULL.
     */
    void *(*keep)(void *context, const kb_value *argument);
    /* Frees an owner, in stream order. If the function keeps the tensor in a variable, this runs
     * after the call, on any thread. */
    void (*release)(void *owner);
    const void *family; /* Not NULL. Allocators with the same family can use each other's owners. */
    unsigned flags;     /* KB_ALLOCATOR_* */
    int (*setting)(void *context, kb_setting which); /* Optional. It runs on the calling thread. */
} kb_allocator;

/* In a tensor function's result, the `tensor` of each KB_VALUE_ARRAY is really one of these. Its
 * memory is valid until the result is freed, or for as long as its owner or argument is alive. */
typedef struct kb_returned_tensor {
    kb_tensor tensor;         /* `data` is the start of the owner or argument. */
    void *owner;              /* The allocator's array that this is a view of; or NULL. */
    const kb_value *argument; /* Or the argument that this is a view of; or NULL. */
    int is_whole;             /* It is that array itself. */
    int is_on_device;         /* The function saw it as a CUDA tensor. */
} kb_returned_tensor;

enum { KB_CALL_OWN_STREAM = 1 };

typedef struct kb_call {
    size_t struct_size; /* sizeof(kb_call) */
    /* Positional arguments come first. The call may set their flags and replace their items. */
    kb_value *args;
    size_t count;
    const kb_launch *launch; /* For a kernel; NULL for a host function. */
    /* The cudaStream_t to run on if no argument is a device array, or if `flags` has
     * KB_CALL_OWN_STREAM. Otherwise the call runs on the first device array's stream, and is
     * ordered with the other arrays' streams. */
    void *stream;
    unsigned flags;
    /* If not NULL, the call runs on this stream, which must be on the call's device, and is ordered
     * with its arrays' streams. KB_CALL_OWN_STREAM or a stream argument overrides it. */
    kb_stream *on;
    const kb_allocator *allocator; /* For a tensor function. If NULL, kernbind allocates. */
} kb_call;

/* Validates the arguments, then runs the function. Host arrays hold their results on return, but
 * work on device arrays may still be running. Concurrent calls must not share `call->args`.
 * *out_result is NULL if there is nothing to report. The caller frees it, but only after reading
 * any replaced items, which may point into it. */
KB_API KB_NODISCARD kb_error *kb_function_call(kb_function *function, const kb_call *call,
                                               kb_result **out_result);

KB_API const kb_value *kb_result_value(const kb_result *result); /* Valid until it is freed. */
/* Lists the arguments whose Tensor the function resized. Returns what the argument must become, or
 * NULL if `index` is past the end. */
KB_API const kb_returned_tensor *kb_result_resized(const kb_result *result, size_t index,
                                                   const kb_value **out_argument);
/* Returns true while the call's work may still use a device array whose own stream does not wait
 * for that work. Keep the call's arrays alive until this returns false. */
KB_API int kb_result_pending(kb_result *result);
KB_API void kb_result_free(kb_result *result); /* Accepts NULL. */

/* ---- Ops. An op is a function plus a contract, which names its arrays and gives their shapes.
 * docs/ops.md explains contracts and each option. */

typedef struct kb_op_options {
    size_t struct_size;   /* sizeof(kb_op_options) */
    const char *contract; /* "a[m, k], b[k, n] -> c[m, n]" */
    /* The rest are optional, and match the arguments of Python's op(). Lists use commas. */
    const char *threads, *grid, *block, *shared;
    const char *condition; /* `requires` in Python. */
    const char *scratch, *zeros;
    const char *host; /* The arrays that the function uses on the host; "*" for all. */
    /* Fixed arguments. Each is named after a parameter or a part of one ("A.width", "offset.0"). It
     * is a number, null, or a string: an expression, or the text for a `const char *`. */
    const kb_value *bind;
    size_t bind_count;
    /* The return value with which a host function reports success, in decimal; or "any". If NULL, a
     * negative integer, false, or a cudaError_t other than cudaSuccess is a failure. */
    const char *success;
} kb_op_options;

/* Validates the contract against the function's signature, and may compile. The op retains the
 * function's module. The caller releases *out_op, which is NULL on failure. */
KB_API KB_NODISCARD kb_error *kb_op_create(kb_function *function, const kb_op_options *options,
                                           kb_op **out_op);
KB_API void kb_op_retain(kb_op *op);
KB_API void kb_op_release(kb_op *op); /* Accepts NULL. */

/* Returns the op's definition (its function's name and options) as bytes, which the op owns. */
KB_API const void *kb_op_save(const kb_op *op, size_t *out_size);
/* Makes an op of `module` from kb_op_save's bytes. The caller releases *out_op. */
KB_API KB_NODISCARD kb_error *kb_op_restore(kb_module *module, const void *bytes, size_t size,
                                            kb_op **out_op);

typedef enum kb_role {
    KB_ROLE_INPUT = 0,
    KB_ROLE_SCALAR = 1,
    KB_ROLE_OUTPUT = 2,
    KB_ROLE_SCRATCH = 3
} kb_role;

enum {
    KB_ITEM_OPTIONAL = 1, /* The scalar has a default. */
    KB_ITEM_COMPOUND = 2, /* The scalar is a struct or a vector. */
    KB_ITEM_ON_HOST = 4   /* The function reads or writes the array on the host. */
};

typedef struct kb_op_item { /* One of an op's arrays or scalars. Later versions add fields. */
    const char *name;
    kb_role role;
    unsigned flags;      /* KB_ITEM_* */
    kb_dtype dtype;      /* The array's dtype. `bits` is 0 if it can differ from call to call. */
    const char *generic; /* Arrays with the same name here share a dtype; NULL if it is fixed. */
    int updates; /* For an output that updates an input in place, the input's index; or -1. */
} kb_op_item;

/* Returns the item at `index`, which the op owns, or NULL past the end. Items are sorted by role.
 * The inputs and scalars are in the order of the op's arguments. */
KB_API const kb_op_item *kb_op_item_at(const kb_op *op, size_t index);
/* Returns whether a CUDA graph can capture every call that has device arrays and host scalars. */
KB_API int kb_op_can_capture(const kb_op *op);
/* Returns whether the op's module can change state that outlasts a call: variables, function
 * statics or the C library's random generator. If so, a framework must not skip or reorder calls. A
 * template's statics are known only once an instance is built, so ask after kb_op_infer. */
KB_API int kb_op_is_stateful(const kb_op *op);

enum {
    KB_OP_RECORDS = 1, /* The `allocate` callback can make arrays of KB_DTYPE_RECORD. */
    KB_OP_ON_GPU = 2   /* The outputs go on a GPU even if no input is on a GPU. */
};

typedef struct kb_op_call {
    size_t struct_size; /* sizeof(kb_op_call) */
    /* Positional arguments come first. A name may select part of a scalar, as in `bind`. A null
     * scalar takes its default. A scalar may be an array with no axes; reading that may wait. */
    const kb_value *args;
    size_t count;
    /* Optional: arrays for the outputs, then for the scratch. Any that is null or missing is
     * allocated. The op may overwrite even the elements that its function does not write. */
    const kb_value *outputs;
    size_t output_count;
    /* Allocates a dense array that is ready on the call's stream: sets `tensor->data` and returns
     * 0, or returns nonzero on failure. It runs on the calling thread. `index` is the output's
     * number. A higher index asks for work space, which the caller may free in stream order once
     * the call returns. `element` is the array's C type, or NULL for plain bytes.
     * If `allocate` is NULL, every output must be given, and a call that needs work space on a GPU
     * waits for its work to finish. */
    int (*allocate)(void *context, size_t index, const kb_type *element, kb_tensor *tensor);
    void *context;
    void *stream;                  /* The cudaStream_t to run on if no array is on a device. */
    unsigned flags;                /* KB_OP_* */
    int32_t ordinal;               /* The GPU to run on if no array is on one. */
    kb_stream *on;                 /* As in kb_call. */
    const kb_allocator *allocator; /* As in kb_call, for a tensor function's temporaries. */
} kb_op_call;

/* Validates the arguments, then runs the op on the first device array's stream. An invalid call
 * changes no array. Host arrays hold their results on return. May compile a template. */
KB_API KB_NODISCARD kb_error *kb_op_run(kb_op *op, const kb_op_call *call);

/* Validates a call as kb_op_run does, and describes its outputs without reading any array's data.
 * To mark something as unknown, pass -1 for a length or an ndim, 0 for a tensor's `memory`, or an
 * array with no data for a scalar. The caller frees *out_result, which holds a record:
 *
 *   outputs  a list for each output and scratch array: its dtype's name, its shape (null if its
 *            ndim is unknown), and the input whose device it goes on (null for the host)
 *   scalars  for each scalar, its default if the call omits it, else null
 *   needs    replaces `outputs` and `scalars` if no template instance can be chosen yet: the
 *            length that must be known first
 *
 * A length is an integer or a list: ["axis", input, axis], ["argument", index], ["unknown"], or
 * [operator, length, length] for "+", "-", "*", "//", "%", "cdiv", "min" and "max". */
KB_API KB_NODISCARD kb_error *kb_op_infer(kb_op *op, const kb_op_call *call,
                                          kb_result **out_result);

typedef struct kb_candidate {   /* One configuration for kb_op_tune to try. */
    const char *block;          /* As in kb_op_options. NULL keeps the op's block size. */
    const kb_value *parameters; /* Template arguments, as for kb_function_specialize. */
    size_t parameter_count;
} kb_candidate;

typedef struct kb_tune_options {
    size_t struct_size; /* sizeof(kb_tune_options) */
    const kb_candidate *candidates;
    size_t count;
    /* Optional. Called on the tuning thread with each candidate's time, or with why it was
     * rejected. If it returns an error, kb_op_tune stops and returns that error. It is not called
     * if the winner is already in the cache. */
    kb_error *(*report)(void *context, size_t index, double milliseconds, const char *rejection);
    void *context;
} kb_tune_options;

/* Times each candidate on copies of the example's arguments, and gives the fastest one's index.
 * From then on, the op uses the winner for every call on that device that the winner accepts. The
 * choice is cached. The module's state is not changed.
 * A candidate is rejected if its outputs differ from the untuned op's, on the example or on random
 * data like it. Tuning fails if the example is too uniform to show such differences. Only the
 * example's `args`, `count` and `on` are used. */
KB_API KB_NODISCARD kb_error *kb_op_tune(kb_op *op, const kb_op_call *example,
                                         const kb_tune_options *options, size_t *out_winner);

/* Returns a name derived from the source's text and the op's definition, which is therefore the
 * same on every machine. The op owns the string. */
KB_API const char *kb_op_name(const kb_op *op);
/* Replaces the op's name, so that stored graphs still find the op after its source is edited. The
 * name is copied. Call this before the op is published or used by another thread. */
KB_API KB_NODISCARD kb_error *kb_op_rename(kb_op *op, const char *name);
/* kernbind 0.1 named an op differently if its source was loaded with -include, and stored graphs
 * may use that name. Returns whether `name` ends in the old name's hash; 0 without -include. */
KB_API int kb_op_had_name(const kb_op *op, const char *name);
/* Publishes the op under a name, by which a framework's graphs can find it. This retains the op
 * until each kb_op_publish has been matched by a kb_op_withdraw. *out_name is never freed. It is
 * kb_op_name, with a number appended if an op that could behave differently ever had that name. */
KB_API KB_NODISCARD kb_error *kb_op_publish(kb_op *op, const char **out_name);
KB_API void kb_op_withdraw(const char *name); /* Undoes one kb_op_publish. */
/* Publishes the op until the process ends, under a name that a saved program can store. In another
 * process, that name finds a published op with the same kb_op_name. That look-up fails as ambiguous
 * if either process has published the op from several modules that have state. */
KB_API KB_NODISCARD kb_error *kb_op_publish_stored(kb_op *op, const char **out_name);
/* Finds a published op by name. The caller releases *out_op, which is NULL on failure. */
KB_API KB_NODISCARD kb_error *kb_op_published(const char *name, size_t size, kb_op **out_op);

/* ---- A module's global variables. Reading and writing wait for the device. */

KB_API const kb_type *kb_variable_type(const kb_variable *variable);
/* Copies the variable's bytes to `out`, which must have room for kb_type_size() bytes. */
KB_API KB_NODISCARD kb_error *kb_variable_copy(kb_variable *variable, void *out);
/* Reads the variable as a value. The caller frees *out_result, which holds that value. */
KB_API KB_NODISCARD kb_error *kb_variable_read(kb_variable *variable, kb_result **out_result);
/* Converts `value` to the variable's type and writes it. Fails if the variable is const. */
KB_API KB_NODISCARD kb_error *kb_variable_write(kb_variable *variable, kb_value *value);

typedef struct kb_items { /* Selects parts of a variable that all have one type. */
    const kb_type *type;
    const uint64_t *offsets; /* In bytes from the variable's start. */
    size_t count;
    int is_one_for_all; /* Whether a single value is written to every part. */
} kb_items;

/* Writes the selected parts, or the whole variable if `items` is NULL. `value` is a list or an
 * array with one element per part, or with a single element if `is_one_for_all` is set. */
KB_API KB_NODISCARD kb_error *kb_variable_write_items(kb_variable *variable, const kb_items *items,
                                                      kb_value *value);

/* ---- The runtime: devices, streams, events, graphs, arrays and textures. See docs/runtime.md.
 *
 * A `device` is a GPU's ordinal, or KB_DEVICE_CPU. Where a stream may be NULL, NULL means the
 * default stream. A function that creates an object gives NULL on failure; otherwise the caller
 * releases the object. Every release function accepts NULL, and is safe while queued work still
 * uses the object. */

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

KB_API int kb_gpu_count(void); /* Also returns 0 if the driver is missing or fails. */
KB_API KB_NODISCARD kb_error *kb_device_describe(int device, kb_device_info *out);
KB_API KB_NODISCARD kb_error *kb_device_free_memory(int device, size_t *out_bytes);
/* Waits for all work on the device, and returns the errors of the callbacks on all its streams. */
KB_API KB_NODISCARD kb_error *kb_device_synchronize(int device);
/* On every device, frees the memory that the pools keep from released arrays, and the memory that
 * released modules had allocated. Waits for any work that still uses that memory. */
KB_API KB_NODISCARD kb_error *kb_memory_release(void);

/* Creates a stream. It runs concurrently with other streams, but synchronises with the default
 * stream, as one from cudaStreamCreate does. */
KB_API KB_NODISCARD kb_error *kb_stream_create(int device, kb_stream **out_stream);
/* Gives the device's default stream, which is never destroyed. Releasing it is optional. */
KB_API KB_NODISCARD kb_error *kb_stream_default(int device, kb_stream **out_stream);
KB_API void kb_stream_retain(kb_stream *stream);
KB_API void kb_stream_release(kb_stream *stream);
KB_API int kb_stream_device(const kb_stream *stream);
KB_API void *kb_stream_handle(const kb_stream *stream); /* Returns its cudaStream_t. */
/* Waits for the stream. Returns its callbacks' unreported errors, chained by kb_error_next. */
KB_API KB_NODISCARD kb_error *kb_stream_synchronize(kb_stream *stream);
/* Queues `function(context)` to run on any thread, after the stream's earlier work and before its
 * later work. A GPU stream's callback must not use any GPU, and a CPU stream's must not use the CPU
 * back end. `release(context)` is called afterwards, or if this fails. `release` may be NULL. */
KB_API KB_NODISCARD kb_error *kb_stream_call(kb_stream *stream,
                                             kb_error *(*function)(void *context),
                                             void (*release)(void *context), void *context);

/* Records an event, which happens when the stream finishes the work queued on it so far. */
KB_API KB_NODISCARD kb_error *kb_stream_record(kb_stream *stream, kb_event **out_event);
/* Makes the stream's later work wait for the event. The caller does not wait. */
KB_API KB_NODISCARD kb_error *kb_stream_wait(kb_stream *stream, kb_event *event);
/* Waits for the event, and returns its stream's callback errors as kb_stream_synchronize does. */
KB_API KB_NODISCARD kb_error *kb_event_synchronize(kb_event *event);
KB_API KB_NODISCARD kb_error *kb_event_query(kb_event *event, int *out_done);
/* Waits for both events, and gives the time between them. */
KB_API KB_NODISCARD kb_error *kb_event_elapsed(kb_event *earlier, kb_event *later,
                                               double *out_milliseconds);
KB_API void kb_event_release(kb_event *event);

/* Starts capturing a graph. Until kb_graph_end, work queued on kb_graph_stream is recorded instead
 * of run. The graph retains the kb_arrays, textures, modules and callbacks that the work uses. Only
 * one thread at a time may capture into a given graph. */
KB_API KB_NODISCARD kb_error *kb_graph_begin(int device, kb_graph **out_graph);
KB_API kb_stream *kb_graph_stream(kb_graph *graph); /* The graph owns this stream. */
/* Returns a cudaStream_t to make each framework's current stream until kb_graph_end; NULL on the
 * CPU. Work queued on it is not part of the graph: it never runs, and makes kb_graph_end fail. */
KB_API void *kb_graph_decoy(const kb_graph *graph);
/* Ties `object` to a graph that is being captured. `release(object)` is called, on any thread, once
 * the graph is released and no launch of it is running; or at once, if this function fails. */
KB_API KB_NODISCARD kb_error *kb_graph_keep(kb_graph *graph, void (*release)(void *object),
                                            void *object);
/* Ends the capture. After a failure, the graph cannot be launched but must still be released. */
KB_API KB_NODISCARD kb_error *kb_graph_end(kb_graph *graph);
/* Queues the captured work on `stream`, which may be NULL. A graph can be launched many times. */
KB_API KB_NODISCARD kb_error *kb_graph_launch(kb_graph *graph, kb_stream *stream);
KB_API void kb_graph_release(kb_graph *graph);

enum {
    KB_ARRAY_ZEROS = 1,
    KB_ARRAY_PINNED = 2, /* Page-locked host memory, which the device can copy asynchronously. */
    KB_ARRAY_PITCHED = 4 /* Each row (along the last axis) starts on a multiple of 512 bytes. */
};

typedef struct kb_array_options {
    size_t struct_size; /* sizeof(kb_array_options) */
    const int64_t *shape;
    int32_t ndim;
    kb_dtype dtype;
    const char *layout; /* For KB_DTYPE_RECORD, as in kb_value. */
    int device;
    unsigned flags;    /* KB_ARRAY_* */
    kb_stream *stream; /* The stream that will use the array first; may be NULL. */
} kb_array_options;

/* Allocates from a memory pool. Released memory is reused only after the work that used it. */
KB_API KB_NODISCARD kb_error *kb_array_create(const kb_array_options *options,
                                              kb_array **out_array);
/* Creates a view that shares and retains the array's memory, and must lie within that memory.
 * `offset` and `strides` count elements. */
KB_API KB_NODISCARD kb_error *kb_array_view(kb_array *array, int64_t offset, int32_t ndim,
                                            const int64_t *shape, const int64_t *strides,
                                            kb_array **out_view);
KB_API void kb_array_retain(kb_array *array);
KB_API void kb_array_release(kb_array *array);
/* The array owns the returned tensor, which always has strides and a byte_offset of 0. */
KB_API const kb_tensor *kb_array_tensor(const kb_array *array);
KB_API int kb_array_device(const kb_array *array);
/* Fills in `out` to pass the array to one call, whose `on` must be `stream` (which may be NULL).
 * Get a new value for each call, so that the memory pool knows which streams use the array. For a
 * pinned array, this waits for earlier copies, so the caller may also use the memory directly. */
KB_API KB_NODISCARD kb_error *kb_array_value(kb_array *array, kb_stream *stream, kb_value *out);
/* Prepares the array for use outside kernbind: makes the cudaStream_t `handle` wait for all work on
 * the array. For a pinned array, this function itself waits instead. Once the array is released,
 * its memory is reused only after a wait for the whole device. */
KB_API KB_NODISCARD kb_error *kb_array_export(kb_array *array, void *handle);

/* These copy between arrays with the same shape and dtype, and any strides. `stream` may be NULL.
 * kb_array_copy is asynchronous, unless the copy is between two devices, between two pinned arrays,
 * or to or from a pinned array on the default stream. kb_array_write and kb_array_read take any
 * KB_VALUE_ARRAY as the other side, and have finished with it when they return. */
KB_API KB_NODISCARD kb_error *kb_array_copy(kb_array *to, kb_array *from, kb_stream *stream);
KB_API KB_NODISCARD kb_error *kb_array_write(kb_array *to, const kb_value *from, kb_stream *stream);
KB_API KB_NODISCARD kb_error *kb_array_read(kb_array *from, const kb_value *to, kb_stream *stream);

enum { KB_ADDRESS_CLAMP = 0, KB_ADDRESS_BORDER = 1, KB_ADDRESS_WRAP = 2, KB_ADDRESS_MIRROR = 3 };

enum {
    KB_TEXTURE_LINEAR = 1,     /* Interpolates linearly. Integer texels need KB_TEXTURE_AS_FLOAT. */
    KB_TEXTURE_NORMALIZED = 2, /* Coordinates run from 0 to 1. Wrap and mirror modes need this. */
    KB_TEXTURE_AS_FLOAT = 4,   /* Integers of 8 or 16 bits are read as fractions of their range. */
    KB_TEXTURE_CHANNELS = 8,   /* The last axis holds a texel's 1, 2 or 4 channels. */
    /* A 1-D texture is read by tex1Dfetch or by tex1D. Set one only if the code uses both. */
    KB_TEXTURE_FETCHED = 16,
    KB_TEXTURE_SAMPLED = 32
};

typedef struct kb_texture_options {
    size_t struct_size; /* sizeof(kb_texture_options) */
    unsigned flags;     /* KB_TEXTURE_* */
    int address[2];     /* KB_ADDRESS_*, along x (the last axis) and y. */
    kb_stream *stream;  /* The stream on which the array's data is ready; may be NULL. */
} kb_texture_options;

/* Creates a texture, to pass as a cudaTextureObject_t, from a copy of a 1-D or 2-D array. The
 * texture is on the array's device. This waits for the copy. `options` may be NULL. */
KB_API KB_NODISCARD kb_error *kb_texture_create(kb_array *array, const kb_texture_options *options,
                                                kb_texture **out_texture);
KB_API void kb_texture_release(kb_texture *texture);

typedef struct kb_timing { /* Milliseconds per call, measured over several rounds of calls. */
    size_t struct_size;    /* sizeof(kb_timing) */
    double median, spread; /* `spread` is the interquartile range. */
    double least;
    int64_t calls;
} kb_timing;

/* Warms up, then calls `function` repeatedly on this thread for about `seconds`, and times its work
 * with events on `stream`. Work that `function` queues on the device's other streams counts too. If
 * `function` returns an error, kb_bench stops and returns that error. */
KB_API KB_NODISCARD kb_error *kb_bench(kb_stream *stream, kb_error *(*function)(void *context),
                                       void *context, double seconds, kb_timing *out);

#ifdef __cplusplus
}
#endif

#endif
