/* Converts kb_values to Python objects. */
#include "ext.h"

static PyObject *from_items(NativeModuleObject *native, PyObject *arrays, const kb_value *value)
{
    bool named = value->kind == KB_VALUE_RECORD;
    PyObject *items = named ? PyDict_New() : PyList_New(0);
    for (size_t i = 0; items && i < value->as.list.count; i++) {
        const kb_value *child = &value->as.list.items[i];
        PyObject *item = from_value(native, arrays, child);
        if (!item || (named ? PyDict_SetItemString(items, child->name, item)
                            : PyList_Append(items, item)) < 0)
            Py_CLEAR(items);
        Py_XDECREF(item);
    }
    if (items && (value->flags & KB_VALUE_READ_ONLY)) Py_SETREF(items, PyList_AsTuple(items));
    return items;
}

/* Converts a pointer to Python. A pointer in a struct or a list becomes the argument array that
 * starts at its address, if there is one. Otherwise the result is a kb.pointer, which keeps all the
 * call's arrays alive, since it may point into one. */
static PyObject *from_address(NativeModuleObject *native, PyObject *arrays, const kb_value *value)
{
    PyObject *address = PyLong_FromVoidPtr(value->as.address);
    if (!address) return NULL;
    bool is_in_container = value->name || (value->flags & KB_VALUE_REPLACED);
    PyObject *array = arrays && is_in_container ? PyDict_GetItem(arrays, address) : NULL;
    PyObject *object = array ? Py_NewRef(array) : PyObject_CallOneArg(native->st->pointer, address);
    if (object && !array && arrays && PyObject_SetAttrString(object, "_arrays", arrays) < 0)
        Py_CLEAR(object);
    Py_DECREF(address);
    return object;
}

static PyObject *from_plain(NativeModuleObject *native, PyObject *arrays, const kb_value *value)
{
    switch (value->kind) {
    case KB_VALUE_BOOL: return PyBool_FromLong(value->as.i);
    case KB_VALUE_INT: return PyLong_FromLongLong(value->as.i);
    case KB_VALUE_UINT: return PyLong_FromUnsignedLongLong(value->as.u);
    case KB_VALUE_FLOAT: return PyFloat_FromDouble(value->as.f[0]);
    case KB_VALUE_COMPLEX: return PyComplex_FromDoubles(value->as.f[0], value->as.f[1]);
    case KB_VALUE_POINTER: return from_address(native, arrays, value);
    case KB_VALUE_STRING:
        return PyUnicode_DecodeUTF8(value->as.string.text, (Py_ssize_t)value->as.string.size,
                                    "surrogateescape");
    case KB_VALUE_LIST:
    case KB_VALUE_RECORD: return from_items(native, arrays, value);
    default: Py_RETURN_NONE;
    }
}

PyObject *from_value(NativeModuleObject *native, PyObject *arrays, const kb_value *value)
{
    if (value->flags & KB_VALUE_SHARED) return container_of(value);
    PyObject *plain = from_plain(native, arrays, value);
    if (!plain || !value->type) return plain;
    return PyObject_CallFunction(native->st->wrap, "ONN", native,
                                 PyLong_FromVoidPtr((void *)value->type), plain);
}
