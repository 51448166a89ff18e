/* Reads frameworks' arrays, scalars and streams. _base/readers.py says how to read each type. */
#include "ext.h"

static kb_tensor *new_array(holder *h, int32_t ndim, kb_value *out)
{
    kb_tensor *tensor = holder_alloc(h, sizeof *tensor + 2 * (size_t)ndim * sizeof(int64_t));
    if (!tensor) return NULL;
    int64_t *shape = (int64_t *)(tensor + 1);
    *tensor = (kb_tensor){
        .memory = KB_MEMORY_HOST, .ndim = ndim, .shape = shape, .strides = shape + ndim};
    out->kind = KB_VALUE_ARRAY;
    out->as.array.tensor = tensor;
    return tensor;
}

static int no_such_dtype(const char *name)
{
    PyErr_Format(PyExc_TypeError, "has the dtype %s, which no C type matches", name);
    return -1;
}

kb_dtype dtype_from_text(const char *text, Py_ssize_t size)
{
    kb_dtype dtype = *text == '{' && size <= UINT16_MAX
                         ? (kb_dtype){KB_DTYPE_RECORD, 8, (uint16_t)size}
                         : kb_dtype_named(text);
    if (dtype.bits && size) return dtype;
    no_such_dtype(text);
    return (kb_dtype){0};
}

int describe_dtype(holder *h, PyObject *source, kb_tensor *tensor, kb_value *out)
{
    PyObject *pair = PyObject_CallOneArg(h->st->describe_dtype, source);
    const char *name;
    Py_ssize_t size;
    if (holder_take(h, pair) < 0 || !PyArg_ParseTuple(pair, "sn", &name, &size)) return -1;
    tensor->dtype = dtype_from_text(name, size);
    out->as.array.layout = tensor->dtype.code == KB_DTYPE_RECORD ? name : NULL;
    return tensor->dtype.bits ? 0 : -1;
}

int scale_strides(kb_tensor *tensor)
{
    int64_t item_size = (int64_t)tensor->dtype.bits / 8 * tensor->dtype.lanes;
    for (int32_t axis = 0; tensor->strides && axis < tensor->ndim; axis++) {
        if (tensor->strides[axis] % item_size && tensor->shape[axis] > 1) {
            PyErr_SetString(PyExc_ValueError, "is not contiguous, and its strides are not whole "
                                              "items; make it so with np.ascontiguousarray()");
            return -1;
        }
        tensor->strides[axis] /= item_size;
    }
    return 0;
}

/* Returns the dtype of a buffer with a common format, or a dtype of 0 bits for any other format. */
static kb_dtype plain_dtype(const Py_buffer *view)
{
    const char *format = view->format ? view->format : "B";
    format += *format && strchr("@=<", *format);
    kb_dtype dtype = {.lanes = 1};
    if (!*format || format[1] || !strchr("bhilqnBHILQNcefd?", *format)) return dtype;
    if (*format == 'B' && view->itemsize != 1) return dtype; /* A packed ctypes struct. */
    dtype.code = *format == '?'              ? KB_DTYPE_BOOL
                 : strchr("efd", *format)    ? KB_DTYPE_FLOAT
                 : strchr("bhilqn", *format) ? KB_DTYPE_INT
                                             : KB_DTYPE_UINT;
    dtype.bits = (uint8_t)(8 * view->itemsize);
    return dtype;
}

static int read_buffer(holder *h, PyObject *object, kb_value *out)
{
    const Py_buffer *view = holder_buffer(h, object, PyBUF_RECORDS_RO);
    kb_dtype dtype = view ? plain_dtype(view) : (kb_dtype){0};
    if (!view) { /* NumPy has no buffer format for bfloat16 or a union, so retry without one. */
        PyErr_Clear();
        view = holder_buffer(h, object, PyBUF_STRIDES);
    }
    kb_tensor *tensor = view ? new_array(h, view->ndim, out) : NULL;
    if (!tensor) return -1;
    tensor->data = view->buf;
    tensor->dtype = dtype;
    for (int axis = 0; axis < view->ndim; axis++) {
        tensor->shape[axis] = view->shape[axis];
        tensor->strides[axis] = view->strides ? view->strides[axis] : 0;
    }
    if (!view->strides) tensor->strides = NULL;
    if (view->readonly) out->flags |= KB_VALUE_READ_ONLY;
    if (!dtype.bits && describe_dtype(h, object, tensor, out) < 0) return -1;
    return scale_strides(tensor);
}

static bool is_on_gpu(const kb_tensor *tensor)
{
    return tensor->memory == KB_MEMORY_CUDA || tensor->memory == KB_MEMORY_MANAGED;
}

/* Reads a DLPack capsule without consuming it, so that freeing the capsule releases the array. */
int read_capsule(holder *h, PyObject *capsule, void *stream, kb_value *out)
{
    const kb_tensor *tensor;
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const kb_dlpack_versioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (managed->major != KB_DLPACK_MAJOR) {
            PyErr_Format(PyExc_TypeError, "uses DLPack %u, and kernbind reads version 1",
                         managed->major);
            return -1;
        }
        if (managed->flags & (KB_DLPACK_READ_ONLY | KB_DLPACK_COPIED))
            out->flags |= KB_VALUE_READ_ONLY;
        tensor = &managed->tensor;
    } else if (!(tensor = PyCapsule_GetPointer(capsule, "dltensor"))) {
        return -1;
    }
    /* Refuse host items such as 4-bit ones: staging counts whole bytes, and would lose data. */
    if (!is_on_gpu(tensor) && tensor->dtype.bits * tensor->dtype.lanes % 8) {
        PyErr_Format(PyExc_TypeError, "has items of %d bits; pass its bytes, as uint8",
                     tensor->dtype.bits * tensor->dtype.lanes);
        return -1;
    }
    out->kind = KB_VALUE_ARRAY;
    out->as.array.tensor = tensor;
    out->as.array.stream = stream;
    h->has_device_array |= is_on_gpu(tensor);
    return holder_keep(h, capsule);
}

/* Like read_capsule, but sets the GPU's number to -1, so that the core asks the driver for it. The
 * capsule's number is unreliable: TensorFlow numbers GPUs its own way, and managed memory always
 * has 0. An empty array keeps its number, since its address may be invalid. */
static int read_any_capsule(holder *h, PyObject *capsule, kb_value *out)
{
    if (read_capsule(h, capsule, NULL, out) < 0) return -1;
    const kb_tensor *given = out->as.array.tensor;
    bool asks_driver = is_on_gpu(given) && given->data;
    for (int32_t axis = 0; axis < given->ndim; axis++) asks_driver &= given->shape[axis] != 0;
    if (!asks_driver) return 0;
    kb_tensor *tensor = holder_alloc(h, sizeof *tensor);
    if (!tensor) return -1;
    *tensor = *given;
    tensor->ordinal = -1;
    out->as.array.tensor = tensor;
    return 0;
}

static int read_numbers(PyObject *tuple, int32_t count, int64_t *out)
{
    for (int32_t i = 0; i < count && !PyErr_Occurred(); i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        out[i] = item ? PyLong_AsLongLong(item) : 0;
    }
    return PyErr_Occurred() ? -1 : 0;
}

kb_tensor *new_shaped_array(holder *h, PyObject *shape, PyObject *strides, kb_value *out)
{
    Py_ssize_t ndim = PyTuple_Size(shape);
    kb_tensor *tensor = ndim < 0 ? NULL : new_array(h, (int32_t)ndim, out);
    if (!tensor || read_numbers(shape, tensor->ndim, tensor->shape) < 0) return NULL;
    if (strides == Py_None) tensor->strides = NULL;
    return tensor->strides && read_numbers(strides, tensor->ndim, tensor->strides) < 0 ? NULL
                                                                                       : tensor;
}

static int read_address(holder *h, PyObject *reading, kb_value *out)
{
    PyObject *shape, *strides, *dtype;
    unsigned long long data, stream;
    int tag;
    if (!PyArg_ParseTuple(reading, "iKOOOKH", &tag, &data, &shape, &strides, &dtype, &stream,
                          &out->flags))
        return -1;
    kb_tensor *tensor = new_shaped_array(h, shape, strides, out);
    if (!tensor || describe_dtype(h, dtype, tensor, out) < 0) return -1;
    tensor->data = (void *)(uintptr_t)data;
    tensor->memory = KB_MEMORY_CUDA;
    tensor->ordinal = -1;
    out->as.array.stream = (void *)(uintptr_t)stream;
    h->has_device_array = true;
    return scale_strides(tensor);
}

static int read_outline(holder *h, PyObject *reading, kb_value *out)
{
    PyObject *shape;
    const char *dtype;
    int tag, memory, ordinal;
    if (!PyArg_ParseTuple(reading, "iOsii", &tag, &shape, &dtype, &memory, &ordinal)) return -1;
    kb_tensor *tensor =
        shape == Py_None ? new_array(h, 0, out) : new_shaped_array(h, shape, Py_None, out);
    if (!tensor) return -1;
    *tensor = (kb_tensor){
        NULL,         memory, ordinal, shape == Py_None ? -1 : tensor->ndim, kb_dtype_named(dtype),
        tensor->shape};
    return tensor->dtype.bits ? 0 : no_such_dtype(dtype);
}

static int from_reading(holder *h, PyObject *reading, kb_value *out)
{
    PyObject *object;
    const char *text;
    unsigned long long address;
    int tag = (int)PyLong_AsLong(PyTuple_GET_ITEM(reading, 0));
    switch (tag) {
    case READ_CAPSULE:
        if (!PyArg_ParseTuple(reading, "iOH", &tag, &object, &out->flags)) return -1;
        return read_any_capsule(h, object, out);
    case READ_ADDRESS: return read_address(h, reading, out);
    case READ_OUTLINE: return read_outline(h, reading, out);
    case READ_NUMBER:
        if (!PyArg_ParseTuple(reading, "iOsK", &tag, &object, &text, &address) ||
            to_value(h, object, out) < 0)
            return -1;
        out->dtype = kb_dtype_named(text);
        out->type = (const kb_type *)(uintptr_t)address;
        return 0;
    case READ_STREAM:
        if (!PyArg_ParseTuple(reading, "iK", &tag, &address)) return -1;
        *out = (kb_value){KB_VALUE_STREAM, .as.address = (void *)(uintptr_t)address};
        return 0;
    case READ_TEXTURE:
        *out = (kb_value){KB_VALUE_TEXTURE,
                          .as.address = OBJECT_IN(PyTuple_GET_ITEM(reading, 1), kb_texture)};
        return out->as.address ? 0 : -1;
    case READ_BUFFER:
        return PyArg_ParseTuple(reading, "iO", &tag, &object) ? read_buffer(h, object, out) : -1;
    default:
        out->kind = KB_VALUE_OTHER;
        return PyArg_ParseTuple(reading, "is", &tag, &out->as.string.text) ? 0 : -1;
    }
}

int read_foreign(holder *h, PyObject *object, kb_value *out)
{
    state *st = h->st;
    PyObject *reader = PyDict_GetItemWithError(st->readers, (PyObject *)Py_TYPE(object));

    reader = reader             ? Py_NewRef(reader)
             : PyErr_Occurred() ? NULL
                                : PyObject_CallOneArg(st->reader_for, object);
    if (!reader) return -1;
    int status;
    if (reader == Py_None) {
        status = read_buffer(h, object, out);
    } else if (PyModule_Check(reader)) {
        status = cupy_attach(st, reader) < 0 ? -1 : read_cupy(h, object, out);
    } else if (!PyCallable_Check(reader)) {
        status = torch_attach(st, reader) < 0 ? -1 : read_tensor(h, object, out);
    } else {
        PyObject *reading = PyObject_CallOneArg(reader, object);
        status = holder_take(h, reading) < 0 ? -1 : from_reading(h, reading, out);
    }
    Py_DECREF(reader);
    return status;
}
