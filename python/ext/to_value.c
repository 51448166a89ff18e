/* Converts Python's built-in types and kernbind's wrappers to kb_values. */
#include "ext.h"

static int from_int(PyObject *object, kb_value *out)
{
    int overflow;
    out->kind = KB_VALUE_INT;
    out->as.i = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (!overflow) return 0;
    out->kind = KB_VALUE_UINT;
    out->as.u = PyLong_AsUnsignedLongLong(object);
    if (!PyErr_Occurred()) return 0;
    PyErr_Clear();
    out->kind = KB_VALUE_FLOAT;
    out->flags = KB_VALUE_HUGE;
    out->as.f[0] = PyLong_AsDouble(object);
    if (PyErr_Occurred()) out->as.f[0] = overflow * Py_HUGE_VAL;
    PyErr_Clear();
    return 0;
}

int address_attribute(PyObject *object, const char *name, void **out)
{
    PyObject *number = PyObject_GetAttrString(object, name);
    *out = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
    return PyErr_Occurred() ? -1 : 0;
}

static int from_marked(holder *h, PyObject *object, kb_value *out)
{
    PyObject *inner = PyObject_GetAttrString(object, "value");
    void *flags;
    if (holder_take(h, inner) < 0 || to_value(h, inner, out) < 0 ||
        address_attribute(object, "flags", &flags) < 0)
        return -1;
    out->flags |= (uint16_t)(uintptr_t)flags;
    return 0;
}

OUT_OF_LINE static int from_other(holder *h, PyObject *object, kb_value *out)
{
    state *st = h->st;
    PyObject *type = (PyObject *)Py_TYPE(object);
    if (type == st->array_type) return read_array(h, object, out);
    if (PyList_Check(object) || PyTuple_Check(object) || PyDict_Check(object) || type == st->ref)
        return read_container(h, object, out);
    if (PyUnicode_Check(object) || PyBytes_Check(object)) {
        Py_ssize_t size = PyBytes_Check(object) ? PyBytes_GET_SIZE(object) : 0;
        out->kind = KB_VALUE_STRING;
        out->as.string.text = PyBytes_Check(object) ? PyBytes_AS_STRING(object)
                                                    : PyUnicode_AsUTF8AndSize(object, &size);
        out->as.string.size = (size_t)size;
        return out->as.string.text ? 0 : -1;
    }
    if (PyComplex_CheckExact(object)) {
        *out = (kb_value){KB_VALUE_COMPLEX,
                          .as.f = {PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object)}};
        return 0;
    }
    if (type == st->pointer) {
        out->kind = KB_VALUE_POINTER;
        return address_attribute(object, "address", &out->as.address);
    }
    if (type == st->marked) return from_marked(h, object, out);
    if (PyObject_TypeCheck(object, (PyTypeObject *)st->record))
        return read_container(h, object, out);
    return read_foreign(h, object, out);
}

HOT int to_value(holder *h, PyObject *object, kb_value *out)
{
    *out = (kb_value){KB_VALUE_NULL};
    if (Py_TYPE(object) == h->st->torch.type) return read_tensor(h, object, out);
    if (PyLong_CheckExact(object)) return from_int(object, out);
    if (PyFloat_CheckExact(object))
        *out = (kb_value){KB_VALUE_FLOAT, .as.f = {PyFloat_AS_DOUBLE(object)}};
    else if (PyBool_Check(object))
        *out = (kb_value){KB_VALUE_BOOL, .as.i = object == Py_True};
    else if (object != Py_None)
        return from_other(h, object, out);
    return 0;
}

/* Turns the exception from reading an argument into a KB_VALUE_REFUSED, so that the core can report
 * it with the parameter's name. Returns -1 for an exception that should propagate unchanged. */
OUT_OF_LINE static int describe_failure(holder *h, kb_value *out)
{
    if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError) ||
        PyErr_ExceptionMatches(PyTuple_GET_ITEM(h->st->errors, KB_ERR_DEVICE)) ||
        PyErr_ExceptionMatches(PyTuple_GET_ITEM(h->st->errors, KB_ERR_UNSUPPORTED)))
        return -1;
    uint16_t code = PyErr_ExceptionMatches(PyExc_ValueError) ? KB_ERR_VALUE : KB_ERR_TYPE;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject *text = PyObject_Str(error); /* Keep one line: PyTorch adds a C++ backtrace. */
    Py_ssize_t line_end = text ? PyUnicode_FindChar(text, '\n', 0, PY_SSIZE_T_MAX, 1) : -1;
    if (line_end > 0) Py_SETREF(text, PyUnicode_Substring(text, 0, line_end));
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    if (holder_take(h, text) < 0) return -1;
    *out = (kb_value){KB_VALUE_REFUSED, code, .as.string.text = PyUnicode_AsUTF8(text)};
    return out->as.string.text ? 0 : -1;
}

HOT kb_value *to_values(holder *h, PyObject *const *args, size_t positional, PyObject *names,
                        size_t *out_count)
{
    size_t count = *out_count = positional + (names ? (size_t)PyTuple_GET_SIZE(names) : 0);
    kb_value *values = holder_alloc(h, count * sizeof *values);
    for (size_t i = 0; values && i < count; i++) {
        if (to_value(h, args[i], &values[i]) < 0 && describe_failure(h, &values[i]) < 0)
            return NULL;
        if (i >= positional && !(values[i].name = PyUnicode_AsUTF8(
                                     PyTuple_GET_ITEM(names, (Py_ssize_t)(i - positional)))))
            return NULL;
    }
    return values;
}
