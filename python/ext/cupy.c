/* Reads CuPy arrays from their attributes, since a DLPack export costs more than a launch. */
#include "ext.h"

/* Takes `number`, which may be NULL with an exception set. */
static long long take_integer(PyObject *number)
{
    long long value = number ? PyLong_AsLongLong(number) : -1;
    Py_XDECREF(number);
    return value;
}

static int read_memory(const cupy_state *cupy, PyObject *array, kb_tensor *tensor)
{
    PyObject *memory = PyObject_GetAttr(array, cupy->data);
    if (!memory) return -1;
    tensor->data = (void *)(uintptr_t)take_integer(PyObject_GetAttr(memory, cupy->ptr));
    if (!PyErr_Occurred())
        tensor->ordinal = (int32_t)take_integer(PyObject_GetAttr(memory, cupy->device_id));
    tensor->memory = KB_MEMORY_CUDA;
    Py_DECREF(memory);
    return PyErr_Occurred() ? -1 : 0;
}

static int read_dtype(holder *h, PyObject *array, kb_tensor *tensor, kb_value *out)
{
    cupy_state *cupy = &h->st->cupy;
    PyObject *dtype = PyObject_GetAttr(array, cupy->dtype);
    int status = dtype ? 0 : -1;
    tensor->dtype = cupy->last_kb_dtype;
    if (dtype && dtype != cupy->last_dtype) {
        status = describe_dtype(h, dtype, tensor, out);
        if (!status && !out->as.array.layout) {
            cupy->last_kb_dtype = tensor->dtype;
            Py_XSETREF(cupy->last_dtype, Py_NewRef(dtype));
        }
    }
    Py_XDECREF(dtype);
    return status;
}

static int read_stream(holder *h, int32_t ordinal, kb_value *out)
{
    if (ordinal != h->cupy_stream.ordinal) {
        PyObject *stream = PyObject_CallFunction(h->st->cupy.current_stream, "i", ordinal);
        h->cupy_stream.handle = (void *)(uintptr_t)take_integer(
            stream ? PyObject_GetAttr(stream, h->st->cupy.ptr) : NULL);
        Py_XDECREF(stream);
        if (PyErr_Occurred()) return -1;
        h->cupy_stream.ordinal = ordinal;
    }
    out->as.array.stream = h->cupy_stream.handle;
    h->has_device_array = true;
    return 0;
}

int read_cupy(holder *h, PyObject *array, kb_value *out)
{
    const cupy_state *cupy = &h->st->cupy;
    PyObject *shape = PyObject_GetAttr(array, cupy->shape),
             *strides = shape ? PyObject_GetAttr(array, cupy->strides) : NULL;
    kb_tensor *tensor = strides ? new_shaped_array(h, shape, strides, out) : NULL;
    Py_XDECREF(shape);
    Py_XDECREF(strides);
    if (!tensor || read_memory(cupy, array, tensor) < 0 || read_dtype(h, array, tensor, out) < 0 ||
        scale_strides(tensor) < 0)
        return -1;
    return read_stream(h, tensor->ordinal, out);
}

int cupy_attach(state *st, PyObject *module)
{
    cupy_state *cupy = &st->cupy;
    if (cupy->current_stream) return 0;
#define X(name) \
    if (!cupy->name && !(cupy->name = PyUnicode_InternFromString(#name))) return -1;
    CUPY_ATTRIBUTES(X)
#undef X
    PyObject *cuda = PyObject_GetAttrString(module, "cuda");
    cupy->current_stream = cuda ? PyObject_GetAttrString(cuda, "get_current_stream") : NULL;
    Py_XDECREF(cuda);
    return cupy->current_stream ? 0 : -1;
}
