/* The extension, kernbind._core, converts Python objects to kb_values and back. The core validates
 * the values. In these files, a function that "takes" an argument becomes its owner. Unless a
 * comment says otherwise, a function that fails sets a Python exception and returns NULL or -1. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>

#include "dlpack.h"
#include "torch_guard.h"

/* The Python objects that the extension uses. _callbacks.py passes them in under these names. */
/* clang-format off */
#define CALLBACKS(X)                                                                        \
    X(allocators) X(array_type) X(chained) X(check_capture) X(check_direct_call)            \
    X(current_stream) X(describe_dtype) X(errors) X(facts) X(issue_warnings) X(locate)      \
    X(make_op) X(marked) X(overlapping) X(pointer) X(reader_for) X(readers) X(record)       \
    X(reduce_native) X(ref) X(source_keywords) X(tensor_results) X(tracing_framework)      \
    X(unpickle_function) X(warnings) X(wrap)
/* clang-format on */

/* HOT groups the code of a common call, and OUT_OF_LINE keeps rare code out of it. Together they
 * reduce instruction cache misses. */
#define HOT __attribute__((hot))
#define OUT_OF_LINE __attribute__((noinline))
#define FAST(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL | METH_KEYWORDS
#define WITH_KEYWORDS(function) \
    (PyCFunction)(void (*)(void))(function), METH_VARARGS | METH_KEYWORDS
/* Releases the GIL. Use it for anything that may wait, since a stream's callback needs the GIL. */
#define UNLOCKED(statement)    \
    do {                       \
        Py_BEGIN_ALLOW_THREADS \
        statement;             \
        Py_END_ALLOW_THREADS   \
    } while (0)

/* The tags of the tuples in which _base/readers.py describes an argument to the extension. */
enum {
    READ_CAPSULE,
    READ_ADDRESS,
    READ_NUMBER,
    READ_STREAM,
    READ_OTHER,
    READ_BUFFER,
    READ_OUTLINE,
    READ_TEXTURE
};

enum { PLAIN_KEY_SETS = 8, TORCH_SCALAR_TYPES = 32 };

/* PyTorch's aoti_torch_get_* functions, which return 0 on success. `tensor` points to the address
 * of a TensorImpl, the C++ object behind a tensor. */
typedef struct torch_getters {
    int32_t (*data)(void **tensor, void **out);
    int32_t (*offset)(void **tensor, int64_t *out); /* Storage offset, in items. */
    int32_t (*ndim)(void **tensor, int64_t *out);
    int32_t (*shape)(void **tensor, int64_t **out);
    int32_t (*strides)(void **tensor, int64_t **out);
    int32_t (*scalar_type)(void **tensor, int32_t *out);
    int32_t (*device_type)(void **tensor, int32_t *out);
    int32_t (*ordinal)(void **tensor, int32_t *out);
    int32_t (*stream)(int32_t ordinal, void **out); /* NULL in a PyTorch without CUDA. */
} torch_getters;

/* The properties shared by all PyTorch tensors whose dispatch keys are `keys`. */
typedef struct torch_traits {
    uint64_t keys;
    bool versioned;     /* The tensor has a version counter, which a write must increase. */
    bool suits_getters; /* torch_getters can read the tensor. */
} torch_traits;

/* The functions and offsets by which torch.c reads tensors. _base/torch_tensors.py finds them. */
typedef struct torch_state {
    PyObject *support; /* A torch_tensors.Support; NULL until PyTorch is first seen. */
    PyTypeObject *type;
    size_t impl_offset, keys_offset; /* 0 if not found; Python then reads every tensor. */
    bool (*requires_grad)(const void *impl);
    void (*bump_version)(void *const *tensor);
    bool (*grad_is_enabled)(void);
    torch_getters get;
    kb_dtype dtypes[TORCH_SCALAR_TYPES]; /* By PyTorch's ScalarType; 0 bits if unsupported. */
    size_t plain_count;
    torch_traits plain[PLAIN_KEY_SETS]; /* The cached results of Support.check. */

    /* For ops. */
    /* Dispatch keys that may be active when an op bypasses PyTorch's dispatcher; 0 if unknown. */
    uint64_t ignorable_keys;
    uint64_t autocast_keys;
    PyObject *forward_ad, *level_name; /* Borrowed: vars(forward_ad), and "_current_level". */
    torch_factory factory;
    /* PyTorch's ScalarType plus 1, or 0 for none; indexed by a dtype's code and size in bytes. */
    int8_t scalar_types[KB_DTYPE_FLOAT8_E5M2 + 1][17];
} torch_state;

#define CUPY_ATTRIBUTES(X) X(data) X(ptr) X(device_id) X(dtype) X(shape) X(strides)

typedef struct cupy_state {
#define X(name) PyObject *name; /* The attribute's name, as an interned string. */
    CUPY_ATTRIBUTES(X)
#undef X
    PyObject *current_stream; /* cupy.cuda.get_current_stream; NULL until CuPy is first seen. */
    PyObject *last_dtype;     /* The last dtype read, which converts to last_kb_dtype. */
    kb_dtype last_kb_dtype;
} cupy_state;

/* What recording.c needs to find out whether a framework may be recording a graph. */
typedef struct recording_state {
    PyObject *modules;                         /* sys.modules */
    PyObject *torch_cuda, *initialized, *cupy; /* Interned names to look up. */
    PyObject *torch_stream; /* PyTorch's getter of its current stream; NULL until it uses a GPU. */
} recording_state;

enum { KNOWN_DTYPES = 8 };

typedef struct known_dtype {
    PyObject *key;   /* What the caller wrote, such as np.float32. */
    PyObject *about; /* The tuple (NumPy dtype, name or record layout, item size). */
    kb_dtype dtype;
} known_dtype;

typedef struct state {
#define X(field) PyObject *field;
    CALLBACKS(X)
#undef X
    PyTypeObject *native_type, *function_type, *launch_type, *op_type, *array_base;
    PyTypeObject *stream_type; /* kb.Stream; NULL until there is a stream or a graph. */
    void *spare_launch;        /* A freed Launch's memory, kept for the next Launch. */
    struct pending *pending, *last_pending; /* The queue of pending_add, oldest first. */
    torch_state torch;
    cupy_state cupy;
    recording_state recording;
    known_dtype dtypes[KNOWN_DTYPES]; /* The dtypes last given to kb.empty and kb.zeros. */
    size_t next_dtype_slot;
    bool has_chosen_device;
} state;

typedef struct {
    PyObject_HEAD
    state *st;
    kb_module *module;
    int ordinal;           /* The number of the module's GPU; -1 for the CPU. */
    PyObject *classes;     /* A dict in which _base/c_types.py caches struct and enum classes. */
    PyObject *await_calls; /* The function that native_await calls; set by JAX support, or NULL. */
} NativeModuleObject;

/* Releases the result of a Python call. Returns 0, or -1 if the call raised. */
static inline int status_of(PyObject *result)
{
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* Waits for the calls that a framework has queued and that change the module's variables. Before an
 * assignment to a variable, pass `assigns` to also wait for the calls that read them. */
static inline int native_await(const NativeModuleObject *native, bool assigns)
{
    if (!native->await_calls) return 0;
    return status_of(PyObject_CallOneArg(native->await_calls, assigns ? Py_True : Py_False));
}

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    NativeModuleObject *native; /* Owns `function`. */
    kb_function *function;
    unsigned traits; /* kb_function_traits */
} FunctionObject;

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    NativeModuleObject *native;
    kb_op *op; /* NULL until _define, _restore or _share has run. */
    size_t input_count, output_count;
    bool has_state;
    PyObject *result_type; /* The named tuple class that holds several outputs. */
    PyObject *followed;    /* A weak reference to the op that calls are forwarded to; or NULL. */
    char has_operator;     /* Registered with PyTorch, so a user may have added an autocast rule. */
} OpObject;

extern PyType_Spec native_spec, function_spec, launch_spec, op_spec, array_spec;
extern PyMethodDef array_functions[], runtime_functions[];

PyObject *load_native(PyObject *module, PyObject *args);
PyObject *write_bundle(PyObject *module, PyObject *args);
/* NativeModule.settle(type, members, before): calls kb_record_settle. Returns (bytes, struct). */
PyObject *native_settle(PyObject *native, PyObject *args);
PyObject *restore_native(PyObject *module, PyObject *bytes);
/* Returns load options whose `locate` and `warn` callbacks are handled in Python. */
kb_load_options load_options(state *st);
/* Gets PyTorch's or CuPy's current cudaStream_t, for a call that has no GPU array. */
int current_stream(const NativeModuleObject *native, void **out);
/* Runs an op. `allocator` makes the outputs: see ALLOCATORS in _base/readers.py. If it is NULL, the
 * arrays' type chooses one. The result is then NotImplemented if Python code must handle the call,
 * because a framework has to see it or an argument needs converting. */
PyObject *op_run(const OpObject *self, PyObject *const *args, size_t positional, PyObject *names,
                 PyObject *allocator);
PyObject *function_new(NativeModuleObject *native, kb_function *function);

/* These two set an exception and return NULL. raise_error takes `err`. */
PyObject *raise_error(state *st, kb_error *err);
PyObject *raise_format(state *st, kb_code code, const char *format, ...);
/* Returns None if `err` is NULL, and otherwise calls raise_error. */
PyObject *none_or_raise(state *st, kb_error *err);
/* Moves the current exception into a kb_error, from which raise_error can raise it again. */
kb_error *error_from_exception(void);
/* Py_DECREF, from any thread. */
void release_object(void *object);
/* Converts `result` to Python or raises `err`; takes both. `result` must hold no struct or enum. */
PyObject *from_result(state *st, kb_result *result, kb_error *err);
/* Appends and takes `item`. On failure, releases *list and sets it to NULL. */
void list_append(PyObject **list, PyObject *item);
PyObject *to_tuple(const int64_t *numbers, int32_t count);
/* Decodes text from a compiler or a source as UTF-8, replacing any invalid bytes. */
PyObject *decode_text(const char *text);

/* A tensor argument, whose PyTorch version counter must increase if the call writes to it. */
typedef struct seen_tensor {
    struct seen_tensor *next;
    const kb_value *value;
    PyObject *object;
    void *impl; /* Its TensorImpl; NULL if the version must be increased through Python. */
} seen_tensor;

/* Owns the memory and the Python objects that one call's kb_values point into. */
typedef struct holder {
    state *st;
    kb_stream *on;    /* The call's kb.Stream, or NULL. */
    PyObject *kept;   /* A list of the objects to keep alive; NULL while it is empty. */
    PyObject *arrays; /* A dict from address to array, filled by note_array; or NULL. */
    struct chunk *chunks;
    struct held_buffer *buffers;
    seen_tensor *tensors;
    char *next; /* The free space for holder_alloc, which has `left` bytes. */
    size_t left;
    bool has_device_array; /* An argument is a framework's array on a GPU. */
    bool has_own_array;    /* An argument is a kb.Array on a GPU. */
    int own_device;        /* The GPU of the last such kb.Array argument. */
    bool has_container;
    bool is_direct;   /* A direct call, in which a container that is passed twice is read once. */
    int open_records; /* How many nested dicts and structs are being read. */
    struct container *containers; /* The list of a direct call's containers. */
    struct container **buckets;   /* A hash table of `containers`, by their objects. */
    size_t container_count, bucket_count;
    const PyTypeObject *last_class; /* The class of the last struct that was read. */
    const kb_type *last_type;       /* The C type of last_class. */
    bool only_plain; /* A tensor that needs a gradient becomes KB_VALUE_OTHER, not an error. */
    /* For a tensor function: set KB_VALUE_GRADIENT; and do not refuse a tensor that needs one. */
    bool notes_gradients, allows_gradients;
    struct {
        int32_t ordinal; /* The GPU that `handle` is for; -1 until a stream has been read. */
        void *handle;
    } torch_stream, cupy_stream; /* Each framework's current stream, cached for the call. */
    _Alignas(16) char inline_bytes[2048];
} holder;

void holder_init(holder *h, state *st);
void holder_release(holder *h);
void *holder_alloc(holder *h, size_t size); /* The memory is not cleared. */
int holder_keep(holder *h, PyObject *object);
/* Like holder_keep, but takes `object`, which may be NULL with an exception set. */
int holder_take(holder *h, PyObject *object);
Py_buffer *holder_buffer(holder *h, PyObject *object, int flags);

/* Converts a Python object to a kb_value. `object` must outlive the holder. */
int to_value(holder *h, PyObject *object, kb_value *out);
/* Converts vectorcall arguments. The value of a keyword argument gets the keyword as its name. */
kb_value *to_values(holder *h, PyObject *const *args, size_t positional, PyObject *names,
                    size_t *out_count);
/* Converts a container: a list, a tuple, a dict, a struct or a kb.ref. */
int read_container(holder *h, PyObject *object, kb_value *out);
/* Returns a new reference to the container from which read_container made `value`. */
PyObject *container_of(const kb_value *value);
int address_attribute(PyObject *object, const char *name, void **out);
/* Converts an object of a type that is not built in, such as a framework's array or stream. */
int read_foreign(holder *h, PyObject *object, kb_value *out);
int read_capsule(holder *h, PyObject *capsule, void *stream, kb_value *out);
/* Makes `out` an array, and returns its tensor. `shape` is a tuple, and `strides` a tuple or None.
 * The strides are in bytes: set the dtype, then call scale_strides to convert them to items. */
kb_tensor *new_shaped_array(holder *h, PyObject *shape, PyObject *strides, kb_value *out);
int scale_strides(kb_tensor *tensor);
/* Sets tensor->dtype, and out's layout for a struct, from `source`: a NumPy dtype or a buffer. */
int describe_dtype(holder *h, PyObject *source, kb_tensor *tensor, kb_value *out);

/* Parses a dtype's name or a record layout. If no C type matches, raises and returns 0 bits. */
kb_dtype dtype_from_text(const char *text, Py_ssize_t size);

int read_array(holder *h, PyObject *array, kb_value *out);
int read_cupy(holder *h, PyObject *array, kb_value *out);
int cupy_attach(state *st, PyObject *module);
int read_tensor(holder *h, PyObject *object, kb_value *out);
int torch_attach(state *st, PyObject *support);
int torch_bump_versions(holder *h);
/* Returns true if this thread has no PyTorch mode, transform, tracer or forward-mode AD active. */
bool torch_is_plain_eager(torch_state *torch);
/* Returns whether autocast is on. First, torch_is_plain_eager must return true on this thread. */
bool torch_is_autocasting(const torch_state *torch);
/* Allocates a PyTorch tensor as `tensor` describes, and sets tensor->data. Needs no GIL. Returns
 * the TensorImpl; or NULL, with no exception, if the tensor must be allocated through Python. */
void *torch_allocate(const torch_state *torch, kb_tensor *tensor);
/* Takes a TensorImpl from torch_allocate, and returns a torch.Tensor for it. */
PyObject *torch_wrap(torch_state *torch, void *impl);

/* Releases a TensorImpl from torch_allocate. Needs no GIL. */
void torch_release(const torch_factory *factory, void *impl);

typedef struct tensor_call { /* The allocator and the results of a call of a tensor function. */
    kb_allocator allocator;
    holder *h;
    PyObject *const *args;
    const kb_value *values;
    size_t count;
    PyObject *maker;   /* As in ALLOCATORS in _base/readers.py; NULL until it is chosen. */
    PyObject *convert; /* Turns the maker's arrays into the caller's; or NULL. */
    kb_error *failure; /* The exception of the last allocation, if that failed. */
    PyObject *sample;  /* The argument that decided the maker, or None. */
} tensor_call;

/* Makes `t->allocator` ready for an op's temporaries. `maker` may be NULL. */
void tensor_call_init(tensor_call *t, holder *h, PyObject *const *args, const kb_value *values,
                      size_t count, PyObject *maker);
/* Then makes it ready for a direct call, whose results are like its first array. */
int tensor_call_choose_results(tensor_call *t);
/* Takes the call's `err`, and returns it; or a failed allocation's exception, which says more. */
kb_error *tensor_call_end(tensor_call *t, kb_error *err);
PyObject *tensor_call_result(const tensor_call *t, NativeModuleObject *native,
                             const kb_result *result);

int recording_init(state *st);
/* Refuses work on the cudaStream_t `stream` if PyTorch or CuPy is capturing a different stream. */
int check_foreign_capture(state *st, int device, void *stream);
/* check_foreign_capture for a kb_stream. `on` may be NULL for the default stream of `device`. */
int check_capture_on(state *st, int device, const kb_stream *on);
/* Refuses a direct call that PyTorch's tracers or forward-mode AD would miss. */
int check_direct_call(const holder *h, const FunctionObject *function, PyObject *const *args,
                      size_t count);

/* Returns the stream of this thread's innermost `with` of a kb.Stream or kb.Graph; or NULL. */
kb_stream *entered_stream(void);
bool is_in_graph(void); /* Whether this thread is inside a `with` of a kb.Graph. */
/* Returns whether `action` may wait for the device. Inside a kb.Graph it may not: this raises. */
bool may_wait(state *st, const char *action);

/* Returns whether a call may have written to its arguments: it succeeded, or failed midway. */
static inline bool may_have_written(const kb_error *err)
{
    return !err || kb_error_code(err) == KB_ERR_DEVICE || kb_error_code(err) == KB_ERR_CHECK;
}

/* Sets h->on to the first kb.Stream among `objects`, or else to entered_stream(). */
int choose_stream(holder *h, PyObject *const *objects, size_t count);
/* After a call on the stream h->on, keeps `objects` and h->kept alive until the call's work is
 * done, or in a capture for as long as the graph lives. Otherwise a framework could free an array
 * too early, since it waits only for its own stream. */
int keep_for_stream(holder *h, PyObject *const *objects, size_t count);
/* Parses a `device=` argument. None means the device of entered_stream(), or else the default. */
int read_device(state *st, PyObject *object, int *out_device);
/* Returns the kb_array of a kb.Array; or NULL, with no exception, for any other object. */
kb_array *array_of(const state *st, PyObject *object);
/* Gets the kb_stream, kb_event, kb_graph or kb_texture from a capsule, whose name is the C type. */
#define OBJECT_IN(capsule, type) ((type *)PyCapsule_GetPointer(capsule, #type))

/* Records an array's address, so that from_value can turn a pointer to it back into the array. */
int note_array(holder *h, const kb_value *value, PyObject *object);
/* Converts a kb_value to a Python object. `arrays` is a holder's `arrays`, or NULL. */
PyObject *from_value(NativeModuleObject *native, PyObject *arrays, const kb_value *value);
/* Copies the items that a call replaced in `value` into `object` and its nested containers. */
int write_back(NativeModuleObject *native, const holder *h, kb_value *value, PyObject *object);
/* Calls write_back for each argument of a direct call. */
int write_all_back(NativeModuleObject *native, const holder *h, kb_value *values,
                   PyObject *const *args, size_t count);

/* Keeps `objects` alive until the GPU work of `result` or `event` is done; pass NULL for one of the
 * two. Takes all three. pending_sweep releases the objects whose work is done. */
int pending_add(state *st, kb_result *result, kb_event *event, PyObject *objects);
void pending_sweep(state *st);
