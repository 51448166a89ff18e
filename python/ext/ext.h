/* The extension converts Python objects to kb_values and back. The checks are the library's. */
#ifndef KB_EXT_EXT_H
#define KB_EXT_EXT_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>

#include "dlpack.h"
#include "torch_guard.h"

/* The Python objects that the extension uses. _callbacks.py passes each by its name here. */
/* clang-format off */
#define CALLBACKS(X)                                                                        \
    X(allocators) X(array_type) X(chained) X(check_capture) X(check_direct_call)            \
    X(current_stream) X(describe_dtype) X(errors) X(facts) X(issue_warnings) X(locate)      \
    X(make_op) X(marked) X(overlapping) X(pointer) X(reader_for) X(readers) X(record)       \
    X(reduce_native) X(ref) X(source_keywords) X(tracing_framework) X(unpickle_function)    \
    X(warnings) X(wrap)
/* clang-format on */

/* These keep the code that a common call runs through small, and together: see call/fast_call.h. */
#define HOT __attribute__((hot))
#define FAST(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL | METH_KEYWORDS
#define WITH_KEYWORDS(function) \
    (PyCFunction)(void (*)(void))(function), METH_VARARGS | METH_KEYWORDS
/* For anything that may wait: a stream's callback may need the GIL before that can end. */
#define UNLOCKED(statement)    \
    do {                       \
        Py_BEGIN_ALLOW_THREADS \
        statement;             \
        Py_END_ALLOW_THREADS   \
    } while (0)
#define OUT_OF_LINE __attribute__((noinline))

/* The first item of the tuple that a reader returns. _base/readers.py lists the other items. */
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

/* PyTorch's aoti_torch_get_*, which give 0 on success. A tensor is passed as the address of a
 * pointer to its implementation. */
typedef struct torch_getters {
    int32_t (*data)(void **tensor, void **out);
    int32_t (*offset)(void **tensor, int64_t *out); /* In items, from its storage's start. */
    int32_t (*ndim)(void **tensor, int64_t *out);
    int32_t (*shape)(void **tensor, int64_t **out);
    int32_t (*strides)(void **tensor, int64_t **out);
    int32_t (*scalar_type)(void **tensor, int32_t *out);
    int32_t (*device_type)(void **tensor, int32_t *out);
    int32_t (*ordinal)(void **tensor, int32_t *out);
    int32_t (*stream)(int32_t ordinal, void **out); /* NULL in a PyTorch without CUDA. */
} torch_getters;

/* What a tensor's dispatch keys decide. */
typedef struct torch_traits {
    uint64_t keys;
    bool versioned;
    bool suits_getters;
} torch_traits;

/* See _base/torch_tensors.py. */
typedef struct torch_state {
    PyObject *support; /* NULL until the first tensor. */
    PyTypeObject *type;
    size_t impl_offset, keys_offset; /* Both 0 where only Python can be asked. */
    bool (*requires_grad)(const void *impl);
    void (*bump_version)(void *const *tensor);
    bool (*grad_is_enabled)(void);
    torch_getters get;
    kb_dtype dtypes[TORCH_SCALAR_TYPES]; /* By PyTorch's number; of 0 bits if kernbind has none. */
    size_t plain_count;
    torch_traits plain[PLAIN_KEY_SETS];

    /* For ops. */
    uint64_t harmless_keys; /* 0 where PyTorch's modes cannot be seen. */
    uint64_t autocast_keys;
    PyObject *forward_ad, *level_name; /* A module's dict, and a key in it; `support` keeps them. */
    torch_factory factory;
    /* One more than PyTorch's number, by a dtype's code and bytes. */
    int8_t scalar_types[KB_DTYPE_FLOAT8_E5M2 + 1][17];
} torch_state;

#define CUPY_ATTRIBUTES(X) X(data) X(ptr) X(device_id) X(dtype) X(shape) X(strides)

typedef struct cupy_state {
#define X(name) PyObject *name; /* Its own name, interned. */
    CUPY_ATTRIBUTES(X)
#undef X
    PyObject *current_stream; /* NULL until the first array. */
    PyObject *last_dtype;
    kb_dtype last_meaning;
} cupy_state;

/* See recording.c. */
typedef struct recording_state {
    PyObject *modules;                         /* sys.modules */
    PyObject *torch_cuda, *initialized, *cupy; /* Names, interned. */
    PyObject *torch_stream; /* Gives PyTorch's current cudaStream_t; NULL until it uses a GPU. */
} recording_state;

enum { KNOWN_DTYPES = 8 };

typedef struct known_dtype {
    PyObject *key;   /* What the caller wrote, such as np.float32. */
    PyObject *about; /* NumPy's dtype, and its name or layout. */
    kb_dtype dtype;
} known_dtype;

typedef struct state {
#define X(field) PyObject *field;
    CALLBACKS(X)
#undef X
    PyTypeObject *native_type, *function_type, *launch_type, *op_type, *array_base;
    PyTypeObject *stream_type; /* kb.Stream; NULL until there is a stream or a graph. */
    void *spare_launch;        /* The memory of the last Launch, for the next. */
    struct pending *pending, *last_pending; /* Oldest first. */
    torch_state torch;
    cupy_state cupy;
    recording_state recording;
    known_dtype dtypes[KNOWN_DTYPES];
    size_t dtype_turn;
    bool has_chosen; /* A device. */
} state;

typedef struct {
    PyObject_HEAD
    state *st;
    kb_module *module;
    int ordinal;       /* Of its device; -1 for the CPU. */
    PyObject *classes; /* For _base/c_types.py. */
    PyObject
        *await_calls; /* Set by a framework that queues calls on the module's state; or NULL. */
} NativeModuleObject;

/* Waits for a framework's queued calls that change the module's state; before an assignment, also
 * for those that read it. */
static inline int native_await(const NativeModuleObject *native, bool assigns)
{
    if (!native->await_calls) return 0;
    PyObject *none = PyObject_CallOneArg(native->await_calls, assigns ? Py_True : Py_False);
    Py_XDECREF(none);
    return none ? 0 : -1;
}

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    NativeModuleObject *native; /* Owns `function`. */
    kb_function *function;
} FunctionObject;

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    NativeModuleObject *native;
    kb_op *op; /* NULL until it is defined. */
    size_t input_count, output_count;
    bool has_state;
    PyObject *result_type; /* A named tuple, for several outputs. */
    PyObject *followed;    /* In place of an op of its own, a weak reference to another OpBase. */
    char has_operator; /* In PyTorch's dispatcher, where a user may have given it an autocast rule.
                        */
} OpObject;

extern PyType_Spec native_spec, function_spec, launch_spec, op_spec, array_spec;
extern PyMethodDef array_functions[], runtime_functions[];

PyObject *load_native(PyObject *module, PyObject *args);
PyObject *write_bundle(PyObject *module, PyObject *args);
/* NativeModule.settle(type, members, before): kb_record_settle's bytes and result. */
PyObject *native_settle(PyObject *native, PyObject *args);
PyObject *restore_native(PyObject *module, PyObject *bytes);
/* With callbacks that ask the package. */
kb_load_options load_options(state *st);
/* For a call with no device array: the stream of whichever framework is in use. */
int current_stream(const NativeModuleObject *native, void **out);
/* Runs an op; `kind` makes its outputs. If that is NULL, the arrays decide, and the result is
 * NotImplemented for a call that a framework must see, or whose arguments Python must convert. */
PyObject *op_run(const OpObject *self, PyObject *const *args, size_t positional, PyObject *names,
                 PyObject *kind);
PyObject *function_new(NativeModuleObject *native, kb_function *function);

/* Both return NULL. The first frees `err`. */
PyObject *raise_error(state *st, kb_error *err);
PyObject *raise_format(state *st, kb_code code, const char *format, ...);
/* None if there is no error. */
PyObject *none_or_raise(state *st, kb_error *err);
/* Takes the exception that is set; raise_error raises it again. */
kb_error *error_from_exception(void);
/* Py_DECREF, from any thread. */
void release_object(void *object);
/* Takes both; the result has no struct or enum. */
PyObject *from_result(state *st, kb_result *result, kb_error *err);
/* Takes `item`. On failure, also takes `list`. */
void list_append(PyObject **list, PyObject *item);
PyObject *to_tuple(const int64_t *numbers, int32_t count);
/* Text from a compiler or a source, in whatever encoding. */
PyObject *decode_text(const char *text);

typedef struct seen_tensor {
    struct seen_tensor *next;
    const kb_value *value;
    PyObject *object;
    void *impl; /* NULL where only Python can bump its version. */
} seen_tensor;

/* Holds what the values of one call point into. */
typedef struct holder {
    state *st;
    kb_stream *on;    /* The call's, if it is one of the runtime's. */
    PyObject *kept;   /* A list, made at first need. */
    PyObject *arrays; /* A dict from address to array, likewise. */
    struct block *blocks;
    struct held_buffer *buffers;
    seen_tensor *tensors;
    char *next;
    size_t left;
    bool has_device_array, has_own_array; /* Another library's on a GPU, and a kb.Array there. */
    int own_device;                       /* That kb.Array's. */
    bool has_container;
    bool is_direct;   /* Not an op's call: a container that occurs twice is then read once. */
    int open_records; /* Dicts and structs whose items are being read. */
    struct container *containers,
        **buckets; /* A list and a hash table of those of a direct call. */
    size_t container_count, bucket_count;
    const PyTypeObject *last_class; /* Of the last struct that was read, */
    const kb_type *last_type;       /* and its type. */
    bool only_plain; /* A tensor that needs a gradient is KB_VALUE_OTHER, which is quick. */
    struct {
        int32_t ordinal; /* -1 until it is asked for, once in a call. */
        void *handle;
    } torch_stream, cupy_stream;
    _Alignas(16) char inline_bytes[2048];
} holder;

void holder_init(holder *h, state *st);
void holder_release(holder *h);
/* These set an exception when they fail, as do all that return a negative int. */
void *holder_alloc(holder *h, size_t size); /* Not cleared. */
int holder_keep(holder *h, PyObject *object);
/* Takes `object`, which may be NULL with an exception set. */
int holder_take(holder *h, PyObject *object);
Py_buffer *holder_buffer(holder *h, PyObject *object, int flags);

/* `object` must outlive the holder. */
int to_value(holder *h, PyObject *object, kb_value *out);
/* Converts vectorcall arguments, naming the keywords. */
kb_value *to_values(holder *h, PyObject *const *args, size_t positional, PyObject *names,
                    size_t *out_count);
/* A list, a tuple, a dict, a struct or a ref. */
int read_container(holder *h, PyObject *object, kb_value *out);
/* The object whose items a value has. */
PyObject *container_of(const kb_value *value);
int address_attribute(PyObject *object, const char *name, void **out);
/* Anything that is not one of Python's own types. */
int read_foreign(holder *h, PyObject *object, kb_value *out);
int read_capsule(holder *h, PyObject *capsule, void *stream, kb_value *out);
/* `shape` and `strides` are tuples, or None for no strides. The strides are in bytes until
 * scale_strides, which needs the dtype. */
kb_tensor *new_shaped_array(holder *h, PyObject *shape, PyObject *strides, kb_value *out);
int scale_strides(kb_tensor *tensor);
/* `source` is a NumPy dtype, or a buffer. */
int describe_dtype(holder *h, PyObject *source, kb_tensor *tensor, kb_value *out);

/* Of a name or a layout; of 0 bits, with an exception, if no C type matches. */
kb_dtype dtype_from_text(const char *text, Py_ssize_t size);

int read_array(holder *h, PyObject *array, kb_value *out);
int read_cupy(holder *h, PyObject *array, kb_value *out);
int cupy_attach(state *st, PyObject *module);
int read_tensor(holder *h, PyObject *object, kb_value *out);
int torch_attach(state *st, PyObject *support);
int torch_bump_versions(holder *h);
/* Whether no mode, transform or tracer of PyTorch's is watching this thread's operations. */
bool torch_is_unwatched(torch_state *torch);
/* Only after torch_is_unwatched has been true on this thread. */
bool torch_is_autocasting(const torch_state *torch);
/* Gives the tensor memory, with no need of the GIL. NULL if Python must do it. */
void *torch_allocate(const torch_state *torch, kb_tensor *tensor);
/* Takes what torch_allocate returned. */
PyObject *torch_wrap(torch_state *torch, void *impl);

int recording_init(state *st);
/* Refuses work on the cudaStream_t `stream` while PyTorch or CuPy captures a graph on another one.
 */
int check_foreign_capture(state *st, int device, void *stream);
/* The same for `on`, which may be NULL for the default stream of `device`. */
int check_capture_on(state *st, int device, const kb_stream *on);
/* Refuses a direct call that PyTorch's tracers or forward mode would not see. */
int check_direct_call(const holder *h, const FunctionObject *function, PyObject *const *args,
                      size_t count);

/* The stream of the `with` that this thread is in; or NULL. */
kb_stream *entered_stream(void);
bool is_in_graph(void); /* Whether this thread is inside a `with` of a kb.Graph. */
/* False, with an exception, while this thread captures a graph. */
bool may_wait(state *st, const char *action);

/* A function that fails midway may have; one that was refused has not. */
static inline bool may_have_written(const kb_error *err)
{
    return !err || kb_error_code(err) == KB_ERR_DEVICE || kb_error_code(err) == KB_ERR_CHECK;
}

/* Sets the holder's stream: the first kb.Stream among the objects, or else the entered one. */
int choose_stream(holder *h, PyObject *const *objects, size_t count);
/* After a call on the holder's stream, keeps the objects and the holder's own for as long as work
 * may use them: in the graph being captured, or else until the stream has passed this point. Other
 * libraries would free their arrays in the order of another stream. */
int keep_for_stream(holder *h, PyObject *const *objects, size_t count);
/* Reads a `device=`, where None is the entered stream's if there is one. */
int read_device(state *st, PyObject *object, int *out_device);
/* NULL if it is not one. */
kb_array *array_of(const state *st, PyObject *object);
/* The capsules that hold the runtime's objects are named for their types. */
#define OBJECT_IN(capsule, type) ((type *)PyCapsule_GetPointer(capsule, #type))

/* Remembers an array, so that a pointer which the function moves or returns can lead back to it. */
int note_array(holder *h, const kb_value *value, PyObject *object);
/* `arrays` is a holder's, and may be NULL. */
PyObject *from_value(NativeModuleObject *native, PyObject *arrays, const kb_value *value);
/* Carries replaced items back into the lists, dicts, structs and refs under `object`. */
int write_back(NativeModuleObject *native, const holder *h, kb_value *value, PyObject *object);
/* The same for all of a direct call's arguments. */
int write_all_back(NativeModuleObject *native, const holder *h, kb_value *values,
                   PyObject *const *args, size_t count);

/* Takes all three, and holds `objects` until the work is done. One of the first two is NULL. */
int pending_add(state *st, kb_result *result, kb_event *event, PyObject *objects);
void pending_sweep(state *st);

#endif
