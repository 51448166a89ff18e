/* ArrayBase, the base class of kb.Array, which wraps a kb_array. Also kb.empty and kb.zeros. */
#include "ext.h"

enum { MOST_AXES = 64 }; /* A buffer size. The core refuses a shape that has more axes. */

typedef struct {
    PyObject_HEAD
    state *st;
    kb_array *array;
    PyObject *dtype;
} ArrayObject;

kb_array *array_of(const state *st, PyObject *object)
{
    return PyObject_TypeCheck(object, st->array_base) ? ((ArrayObject *)object)->array : NULL;
}

/* Returns a kb.Array that wraps `array`, or raises `err`. Takes both. */
static PyObject *wrap(state *st, kb_array *array, PyObject *dtype, kb_error *err)
{
    if (err) return raise_error(st, err);
    ArrayObject *self = (ArrayObject *)PyType_GenericAlloc((PyTypeObject *)st->array_type, 0);
    if (!self) {
        kb_array_release(array);
        return NULL;
    }
    self->st = st;
    self->array = array;
    self->dtype = Py_NewRef(dtype);
    return (PyObject *)self;
}

static void array_dealloc(PyObject *object)
{
    ArrayObject *self = (ArrayObject *)object;
    PyTypeObject *type = Py_TYPE(self);
    kb_array_release(self->array);
    Py_DECREF(self->dtype);
    type->tp_free(self);
    Py_DECREF(type);
}

int read_array(holder *h, PyObject *object, kb_value *out)
{
    kb_array *array = ((ArrayObject *)object)->array;
    int32_t memory = kb_array_tensor(array)->memory;
    kb_error *err;
    if (h->on || memory == KB_MEMORY_PINNED)
        UNLOCKED(err = kb_array_value(array, h->on, out));
    else
        err = kb_array_value(array, NULL, out);
    if (memory == KB_MEMORY_CUDA) {
        h->has_own_array = true;
        h->own_device = kb_array_device(array);
    }
    if (err) raise_error(h->st, err);
    return err ? -1 : 0;
}

/* Reads an integer, or a tuple or list of integers, into `out`. Returns how many there are. */
static int32_t read_lengths(state *st, PyObject *object, int64_t *out)
{
    bool is_many = PyTuple_Check(object) || PyList_Check(object);
    PyObject *items = is_many ? PySequence_Tuple(object) : NULL;
    Py_ssize_t count = !is_many ? 1 : items ? PyTuple_GET_SIZE(items) : 0;
    for (Py_ssize_t i = 0; i < count && i < MOST_AXES && !PyErr_Occurred(); i++)
        out[i] = PyNumber_AsSsize_t(items ? PyTuple_GET_ITEM(items, i) : object, NULL);
    Py_XDECREF(items);
    if (!PyErr_Occurred()) return count < INT32_MAX ? (int32_t)count : INT32_MAX;
    PyErr_Clear();
    raise_format(st, KB_ERR_TYPE, "a shape is an integer or a tuple of integers, got %R", object);
    return -1;
}

/* Converts a `dtype=` argument. The cache compares by identity, since two NumPy dtypes can be equal
 * and yet stand for different C types. */
static int read_dtype(state *st, PyObject *key, known_dtype *out)
{
    for (size_t i = 0; i < KNOWN_DTYPES; i++)
        if (st->dtypes[i].key == key) {
            *out = st->dtypes[i];
            Py_INCREF(out->about);
            return 0;
        }
    PyObject *about = PyObject_CallMethod(st->array_type, "_describe_dtype", "(O)", key), *dtype;
    const char *text;
    Py_ssize_t size;
    if (!about || !PyArg_ParseTuple(about, "Osn", &dtype, &text, &size) ||
        !(out->dtype = dtype_from_text(text, size)).bits) {
        if (about) raise_format(st, KB_ERR_TYPE, "no C type matches the dtype %R", key);
        Py_XDECREF(about);
        return -1;
    }
    out->about = about;
    if (PyList_Check(key) || PyDict_Check(key)) return 0; /* A mutable key is not cached. */
    known_dtype *slot = &st->dtypes[st->next_dtype_slot++ % KNOWN_DTYPES], old = *slot;
    *slot = (known_dtype){Py_NewRef(key), Py_NewRef(about), out->dtype};
    Py_XDECREF(old.key);
    Py_XDECREF(old.about);
    return 0;
}

enum { SHAPE, DTYPE, DEVICE, PINNED, PITCHED, PARAMETERS };

static int read_arguments(state *st, PyObject *const *args, Py_ssize_t positional, PyObject *names,
                          PyObject **out)
{
    static const char *const known[] = {"shape", "dtype", "device", "pinned", "pitched"};
    bool fits = positional <= DEVICE + 1;
    for (Py_ssize_t i = 0; fits && i < positional; i++) out[i] = args[i];
    for (Py_ssize_t i = 0; fits && names && i < PyTuple_GET_SIZE(names); i++) {
        int at = PARAMETERS - 1;
        while (at >= 0 && PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(names, i), known[at]))
            at--;
        if ((fits = at >= 0 && !out[at])) out[at] = args[positional + i];
    }
    if (fits && out[SHAPE]) return 0;
    raise_format(
        st, KB_ERR_TYPE,
        "the arguments are (shape, dtype=float32, device=None, *, pinned=False, pitched=False)");
    return -1;
}

static PyObject *create(PyObject *module, PyObject *const *args, Py_ssize_t positional,
                        PyObject *names, unsigned flags)
{
    state *st = PyModule_GetState(module);
    PyObject *given[PARAMETERS] = {0};
    int64_t shape[MOST_AXES];
    kb_array_options options = {sizeof options, shape, .flags = flags, .stream = entered_stream()};
    known_dtype dtype;
    int pinned = 0, pitched = 0;
    if (read_arguments(st, args, positional, names, given) < 0 ||
        (options.ndim = read_lengths(st, given[SHAPE], shape)) < 0 ||
        read_device(st, given[DEVICE] ? given[DEVICE] : Py_None, &options.device) < 0 ||
        (given[PINNED] && (pinned = PyObject_IsTrue(given[PINNED])) < 0) ||
        (given[PITCHED] && (pitched = PyObject_IsTrue(given[PITCHED])) < 0) ||
        ((flags & KB_ARRAY_ZEROS) && check_capture_on(st, options.device, options.stream) < 0) ||
        read_dtype(st, given[DTYPE] ? given[DTYPE] : Py_None, &dtype) < 0)
        return NULL;
    options.flags |= (pinned ? KB_ARRAY_PINNED : 0U) | (pitched ? KB_ARRAY_PITCHED : 0U);
    options.dtype = dtype.dtype;
    if (dtype.dtype.code == KB_DTYPE_RECORD)
        options.layout = PyUnicode_AsUTF8(PyTuple_GET_ITEM(dtype.about, 1));
    kb_array *array;
    kb_error *err;
    UNLOCKED(err = kb_array_create(&options, &array));
    PyObject *made = wrap(st, array, PyTuple_GET_ITEM(dtype.about, 0), err);
    Py_DECREF(dtype.about);
    return made;
}

static PyObject *empty(PyObject *module, PyObject *const *args, Py_ssize_t positional,
                       PyObject *names)
{
    return create(module, args, positional, names, 0);
}

static PyObject *zeros(PyObject *module, PyObject *const *args, Py_ssize_t positional,
                       PyObject *names)
{
    return create(module, args, positional, names, KB_ARRAY_ZEROS);
}

static PyObject *array_view(PyObject *object, PyObject *args)
{
    const ArrayObject *self = (ArrayObject *)object;
    int64_t shape[MOST_AXES], strides[MOST_AXES] = {0};
    PyObject *tuples[2];
    long long offset;
    int32_t ndim;
    if (!PyArg_ParseTuple(args, "LOO", &offset, &tuples[0], &tuples[1]) ||
        (ndim = read_lengths(self->st, tuples[0], shape)) < 0 ||
        read_lengths(self->st, tuples[1], strides) < 0)
        return NULL;
    kb_array *view;
    kb_error *err = kb_array_view(self->array, offset, ndim, shape, strides, &view);
    return wrap(self->st, view, self->dtype, err);
}

static PyObject *copy(const ArrayObject *self, PyObject *other, bool is_write, kb_stream *stream)
{
    kb_array *other_array = array_of(self->st, other);
    if (check_capture_on(self->st, kb_array_device(self->array), stream) < 0 ||
        (other_array && kb_array_device(other_array) != kb_array_device(self->array) &&
         check_capture_on(self->st, kb_array_device(other_array), stream) < 0))
        return NULL;
    kb_error *err = NULL;
    size_t count;
    holder h;
    holder_init(&h, self->st);
    kb_value *value = other_array ? NULL : to_values(&h, &other, 1, NULL, &count);
    if (other_array)
        UNLOCKED(err = kb_array_copy(is_write ? self->array : other_array,
                                     is_write ? other_array : self->array, stream));
    else if (value)
        UNLOCKED(err = (is_write ? kb_array_write : kb_array_read)(self->array, value, stream));
    holder_release(&h);
    return other_array || value ? none_or_raise(self->st, err) : NULL;
}

static PyObject *array_write(PyObject *self, PyObject *from)
{
    return copy((ArrayObject *)self, from, true, entered_stream());
}

/* Like array_write, but copies at once even while a graph is being captured. */
static PyObject *array_write_now(PyObject *self, PyObject *from)
{
    return copy((ArrayObject *)self, from, true, NULL);
}

static PyObject *array_read(PyObject *self, PyObject *to)
{
    return copy((ArrayObject *)self, to, false, entered_stream());
}

/* Waits for the work on a pinned array, so that the host can use its memory. */
static PyObject *array_wait(PyObject *object, PyObject *Py_UNUSED(args))
{
    const ArrayObject *self = (ArrayObject *)object;
    kb_value value;
    kb_error *err;
    if (!may_wait(self->st, "the host's use of a pinned array")) return NULL;
    UNLOCKED(err = kb_array_value(self->array, NULL, &value));
    return none_or_raise(self->st, err);
}

static PyObject *array_export(PyObject *object, PyObject *stream)
{
    const ArrayObject *self = (ArrayObject *)object;
    void *handle = PyLong_AsVoidPtr(stream);
    kb_error *err;
    if (PyErr_Occurred()) return NULL;
    if (is_in_graph())
        return raise_format(self->st, KB_ERR_VALUE,
                            "a graph cannot capture a framework's use of a kb.Array; share the "
                            "array before or after the capture");
    UNLOCKED(err = kb_array_export(self->array, handle));
    return none_or_raise(self->st, err);
}

/* A DLPack consumer calls these two deleters on any thread, with or without the GIL. */
static void delete_versioned(kb_dlpack_versioned *managed)
{
    kb_array_release(managed->owner);
    free(managed);
}

static void delete_legacy(kb_dlpack_legacy *managed)
{
    kb_array_release(managed->owner);
    free(managed);
}

/* Frees a DLPack capsule's tensor, unless a consumer has taken it and so renamed the capsule. */
static void drop_capsule(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, "dltensor_versioned"))
        delete_versioned(PyCapsule_GetPointer(capsule, "dltensor_versioned"));
    if (PyCapsule_IsValid(capsule, "dltensor"))
        delete_legacy(PyCapsule_GetPointer(capsule, "dltensor"));
}

/* Returns a DLPack capsule. `versioned` holds its flags, or is None for a legacy capsule. */
static PyObject *array_capsule(PyObject *object, PyObject *versioned)
{
    bool is_versioned = versioned != Py_None;
    uint64_t flags = is_versioned ? PyLong_AsUnsignedLongLong(versioned) : 0;
    if (PyErr_Occurred()) return NULL;
    kb_array *array = ((ArrayObject *)object)->array;
    kb_tensor tensor = *kb_array_tensor(array);
    /* Report pinned memory as host memory: few frameworks accept DLPack's type for it. */
    if (tensor.memory == KB_MEMORY_PINNED) tensor.memory = KB_MEMORY_HOST;
    for (int32_t axis = 0; axis < tensor.ndim; axis++)
        if (!tensor.shape[axis]) tensor.data = NULL;
    union {
        kb_dlpack_versioned versioned;
        kb_dlpack_legacy legacy;
    } *managed = malloc(sizeof *managed);
    if (!managed) return PyErr_NoMemory();
    if (is_versioned)
        managed->versioned = (kb_dlpack_versioned){
            KB_DLPACK_MAJOR, KB_DLPACK_MINOR, array, (void *)delete_versioned, flags, tensor};
    else
        managed->legacy = (kb_dlpack_legacy){tensor, array, (void *)delete_legacy};
    PyObject *capsule =
        PyCapsule_New(managed, is_versioned ? "dltensor_versioned" : "dltensor", drop_capsule);
    if (capsule)
        kb_array_retain(array);
    else
        free(managed);
    return capsule;
}

enum { GET_SHAPE, GET_STEPS, GET_DTYPE, GET_DEVICE, GET_PINNED, GET_ADDRESS };

static PyObject *array_get(PyObject *object, void *which)
{
    const ArrayObject *self = (ArrayObject *)object;
    const kb_tensor *tensor = kb_array_tensor(self->array);
    switch ((uintptr_t)which) {
    case GET_SHAPE: return to_tuple(tensor->shape, tensor->ndim);
    case GET_STEPS: return to_tuple(tensor->strides, tensor->ndim);
    case GET_DTYPE: return Py_NewRef(self->dtype);
    case GET_DEVICE: return PyLong_FromLong(kb_array_device(self->array));
    case GET_PINNED: return PyBool_FromLong(tensor->memory == KB_MEMORY_PINNED);
    default: return PyLong_FromVoidPtr(tensor->data);
    }
}

static PyMethodDef methods[] = {
    {"_view", array_view, METH_VARARGS},     {"_write", array_write, METH_O},
    {"_write_now", array_write_now, METH_O}, {"_read", array_read, METH_O},
    {"_wait", array_wait, METH_NOARGS},      {"_export", array_export, METH_O},
    {"_capsule", array_capsule, METH_O},     {0},
};
static PyGetSetDef properties[] = {
    {"shape", array_get, .closure = (void *)GET_SHAPE},
    {"dtype", array_get, .closure = (void *)GET_DTYPE},
    {"pinned", array_get, .closure = (void *)GET_PINNED},
    {"_steps", array_get, .closure = (void *)GET_STEPS},
    {"_device", array_get, .closure = (void *)GET_DEVICE},
    {"_address", array_get, .closure = (void *)GET_ADDRESS},
    {0},
};
static PyType_Slot slots[] = {{Py_tp_dealloc, (void *)array_dealloc},
                              {Py_tp_methods, methods},
                              {Py_tp_getset, properties},
                              {0}};

PyType_Spec array_spec = {
    "kernbind._core.ArrayBase", sizeof(ArrayObject), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};

#define PARAMETER_TEXT \
    "(shape, dtype='float32', device=None, *, pinned=False, pitched=False)\n--\n\n"

PyMethodDef array_functions[] = {
    {"empty", FAST(empty),
     "empty" PARAMETER_TEXT "Returns an uninitialized kb.Array from the device's memory pool.\n\n"
     "pinned   allocate host memory, which the device can copy to and from asynchronously\n"
     "pitched  start each row on a multiple of 512 bytes; `.pitch` is the bytes between rows"},
    {"zeros", FAST(zeros), "zeros" PARAMETER_TEXT "Like `empty`, but filled with zeros."},
    {0},
};
