/* The module's state, and errors. */
#include "ext.h"

PyObject *decode_text(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

void list_append(PyObject **list, PyObject *item)
{
    if (!item || PyList_Append(*list, item) < 0) Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *raise_message(state *st, kb_code code, PyObject *message)
{
    if (message) PyErr_SetObject(PyTuple_GET_ITEM(st->errors, code), message);
    Py_XDECREF(message);
    return NULL;
}

PyObject *raise_error(state *st, kb_error *err)
{
    /* Ctrl-C also stops the compiler, and is then the better explanation. */
    if (PyErr_CheckSignals() == 0)
        raise_message(st, kb_error_code(err), decode_text(kb_error_message(err)));
    kb_error_free(err);
    return NULL;
}

PyObject *raise_format(state *st, kb_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    PyObject *message = PyUnicode_FromFormatV(format, args);
    va_end(args);
    return raise_message(st, code, message);
}

PyObject *import_from(const char *module_name, const char *name)
{
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *object = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return object;
}

static int add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **out)
{
    *out = (PyTypeObject *)PyType_FromModuleAndSpec(module, spec, NULL);
    return *out ? PyModule_AddType(module, *out) : -1;
}

static int execute(PyObject *module)
{
    state *st = PyModule_GetState(module);
#define X(field, from, name) \
    if (!(st->field = import_from("kernbind." from, name))) return -1;
    IMPORTS(X)
#undef X
    if (add_type(module, &library_spec, &st->library_type) < 0 ||
        add_type(module, &function_spec, &st->function_type) < 0 ||
        add_type(module, &launch_spec, &st->launch_type) < 0 ||
        add_type(module, &op_spec, &st->op_type) < 0)
        return -1;
    return PyModule_AddStringConstant(module, "VERSION", KB_VERSION);
}

#define OWN_REFERENCES(X) \
    X(library_type, , )   \
    X(function_type, , )  \
    X(op_type, , )        \
    X(launch_type, , ) X(torch.support, , ) X(cupy.current_stream, , ) X(cupy.last_dtype, , )

static int traverse(PyObject *module, visitproc visit, void *arg)
{
    state *st = PyModule_GetState(module);
#define X(field, from, name) Py_VISIT(st->field);
    IMPORTS(X)
    OWN_REFERENCES(X)
#undef X
    return 0;
}

static int clear(PyObject *module)
{
    state *st = PyModule_GetState(module);
#define X(field, from, name) Py_CLEAR(st->field);
    IMPORTS(X)
    OWN_REFERENCES(X)
#undef X
    return 0;
}

static PyObject *cache_folder(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    char path[4096];
    return kb_cache_folder(path, sizeof path) ? PyUnicode_DecodeFSDefault(path)
                                              : Py_NewRef(Py_None);
}

static PyObject *options_as_bytes(PyObject *module, PyObject *unused)
{
    (void)unused;
    kb_load_options options = load_options(PyModule_GetState(module));
    return PyBytes_FromStringAndSize((const char *)&options, sizeof options);
}

static PyObject *has_default_gpu(PyObject *module, PyObject *unused)
{
    (void)unused;
    state *st = PyModule_GetState(module);
    kb_load_options options = load_options(st);
    int ordinal;
    kb_error *err;
    Py_BEGIN_ALLOW_THREADS
    err = kb_device_choose(&options, &ordinal);
    Py_END_ALLOW_THREADS
    return err ? raise_error(st, err) : PyBool_FromLong(ordinal >= 0);
}

static PyObject *attach_torch(PyObject *module, PyObject *support)
{
    return torch_attach(PyModule_GetState(module), support) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {{"load", library_load, METH_VARARGS},
                                {"restore", library_restore, METH_O},
                                {"attach_torch", attach_torch, METH_O},
                                {"cache_folder", cache_folder, METH_NOARGS},
                                {"has_default_gpu", has_default_gpu, METH_NOARGS},
                                {"load_options", options_as_bytes, METH_NOARGS},
                                {0}};
static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)execute}, {0}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "kernbind._core", .m_size = sizeof(state),
    .m_methods = methods,  .m_slots = slots,           .m_traverse = traverse,
    .m_clear = clear,
};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
