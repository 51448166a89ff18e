/* Initializes kernbind._core, converts errors, and has the functions that belong to no type. */
#include "ext.h"

#include <signal.h>
#include <unistd.h>

PyObject *decode_text(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

void list_append(PyObject **list, PyObject *item)
{
    if (!item || PyList_Append(*list, item) < 0) Py_CLEAR(*list);
    Py_XDECREF(item);
}

PyObject *to_tuple(const int64_t *numbers, int32_t count)
{
    PyObject *tuple = PyTuple_New(count);
    for (int32_t i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (number)
            PyTuple_SET_ITEM(tuple, i, number);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *raise_message(state *st, kb_code code, PyObject *message)
{
    if (message) PyErr_SetObject(PyTuple_GET_ITEM(st->errors, code), message);
    Py_XDECREF(message);
    return NULL;
}

/* Raises the exceptions of several failed callbacks: the first, with the rest as its context. */
static void raise_chained(state *st, const kb_error *err)
{
    PyObject *all = PyList_New(0);
    for (; all && err; err = kb_error_next(err))
        if (kb_error_cause(err)) list_append(&all, Py_NewRef(kb_error_cause(err)));
    PyObject *first = all ? PyObject_CallOneArg(st->chained, all) : NULL;
    Py_XDECREF(all);
    /* Not PyErr_SetObject, which would overwrite the context with any exception being handled. */
    if (first) PyErr_Restore(Py_NewRef(Py_TYPE(first)), first, PyException_GetTraceback(first));
}

PyObject *raise_error(state *st, kb_error *err)
{
    /* Ctrl-C kills the compiler too, so raise a pending KeyboardInterrupt instead of its error. */
    PyObject *cause = kb_error_cause(err);
    if (cause && kb_error_next(err))
        raise_chained(st, err);
    else if (cause)
        PyErr_SetObject((PyObject *)Py_TYPE(cause), cause);
    else if (PyErr_CheckSignals() == 0)
        raise_message(st, kb_error_code(err), decode_text(kb_error_message(err)));
    kb_error_free(err);
    return NULL;
}

PyObject *none_or_raise(state *st, kb_error *err)
{
    return err ? raise_error(st, err) : Py_NewRef(Py_None);
}

void release_object(void *object)
{
    if (!Py_IsInitialized()) return;
    PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF(object);
    PyGILState_Release(gil);
}

kb_error *error_from_exception(void)
{
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return kb_error_create("a Python function raised an exception", error, release_object);
}

PyObject *from_result(state *st, kb_result *result, kb_error *err)
{
    PyObject *object = err ? raise_error(st, err) : from_value(NULL, NULL, kb_result_value(result));
    kb_result_free(result);
    return object;
}

PyObject *raise_format(state *st, kb_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    PyObject *message = PyUnicode_FromFormatV(format, args);
    va_end(args);
    return raise_message(st, code, message);
}

static int add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **out)
{
    *out = (PyTypeObject *)PyType_FromModuleAndSpec(module, spec, NULL);
    return *out ? PyModule_AddType(module, *out) : -1;
}

/* Returns _core.CONSTANTS, a dict of the enumerators that the Python package uses. */
static PyObject *make_constants(void)
{
    /* clang-format off */
#define X(name) {#name, name}
    static const struct { const char *name; int value; } all[] = {
        X(KB_ERR_TYPE), X(KB_ERR_VALUE), X(KB_ERR_OVERFLOW), X(KB_ERR_NAME), X(KB_ERR_FILE),
        X(KB_ERR_COMPILE), X(KB_ERR_DEVICE), X(KB_ERR_UNSUPPORTED), X(KB_ERR_MEMORY),
        X(KB_ERR_CHECK),
        X(KB_KIND_SCALAR), X(KB_KIND_ENUM), X(KB_KIND_ARRAY), X(KB_KIND_VECTOR), X(KB_KIND_STRUCT),
        X(KB_MEMBER_BIT_FIELD), X(KB_MEMBER_OVERLAPS), X(KB_MEMBER_INITIALIZED),
        X(KB_MEMBER_ALTERNATIVE),
        X(KB_VALUE_BOOL), X(KB_VALUE_INT), X(KB_VALUE_UINT), X(KB_VALUE_FLOAT), X(KB_VALUE_COMPLEX),
        X(KB_VALUE_READ_ONLY), X(KB_VALUE_CONST), X(KB_VALUE_STRIDED), X(KB_VALUE_FREED_ANY_TIME),
        X(KB_VALUE_ON_DEVICE), X(KB_ALLOCATOR_GPU), X(KB_ALLOCATOR_VIEWS), X(KB_ALLOCATOR_RESIZES),
        X(KB_SETTING_DTYPE), X(KB_SETTING_DETERMINISTIC),
        X(KB_ROLE_INPUT), X(KB_ROLE_SCALAR), X(KB_ROLE_OUTPUT),
        X(KB_ITEM_OPTIONAL), X(KB_ITEM_COMPOUND),
        X(KB_MEMORY_HOST), X(KB_MEMORY_CUDA), X(KB_MEMORY_MANAGED),
        X(KB_DEVICE_CPU),
        X(KB_DLPACK_COPIED),
        X(KB_ADDRESS_CLAMP), X(KB_ADDRESS_BORDER), X(KB_ADDRESS_WRAP), X(KB_ADDRESS_MIRROR),
        X(KB_TEXTURE_LINEAR), X(KB_TEXTURE_NORMALIZED), X(KB_TEXTURE_AS_FLOAT),
        X(KB_TEXTURE_CHANNELS), X(KB_TEXTURE_FETCHED), X(KB_TEXTURE_SAMPLED),
        X(READ_CAPSULE), X(READ_ADDRESS), X(READ_NUMBER), X(READ_STREAM), X(READ_OTHER),
        X(READ_BUFFER), X(READ_OUTLINE), X(READ_TEXTURE),
    };
#undef X
    /* clang-format on */
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < Py_ARRAY_LENGTH(all); i++) {
        PyObject *value = PyLong_FromLong(all[i].value);
        if (!value || PyDict_SetItemString(dict, all[i].name, value) < 0) Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    return dict;
}

static int execute(PyObject *module)
{
    state *st = PyModule_GetState(module);
    if (recording_init(st) < 0 || add_type(module, &native_spec, &st->native_type) < 0 ||
        add_type(module, &function_spec, &st->function_type) < 0 ||
        add_type(module, &launch_spec, &st->launch_type) < 0 ||
        add_type(module, &op_spec, &st->op_type) < 0 ||
        add_type(module, &array_spec, &st->array_base) < 0 ||
        PyModule_AddFunctions(module, array_functions) < 0 ||
        PyModule_AddFunctions(module, runtime_functions) < 0)
        return -1;
    PyObject *constants = make_constants();
    int status = PyModule_AddObjectRef(module, "CONSTANTS", constants);
    Py_XDECREF(constants);
    return status < 0 ? -1 : PyModule_AddStringConstant(module, "VERSION", KB_VERSION);
}

#define OWN_REFERENCES(X)     \
    X(native_type)            \
    X(function_type)          \
    X(op_type)                \
    X(array_base)             \
    X(stream_type)            \
    X(recording.modules)      \
    X(recording.torch_stream) \
    X(launch_type) X(torch.support) X(cupy.current_stream) X(cupy.last_dtype)

static int traverse(PyObject *module, visitproc visit, void *arg)
{
    state *st = PyModule_GetState(module);
#define X(field) Py_VISIT(st->field);
    CALLBACKS(X)
    OWN_REFERENCES(X)
#undef X
    return 0;
}

static int clear(PyObject *module)
{
    state *st = PyModule_GetState(module);
#define X(field) Py_CLEAR(st->field);
    CALLBACKS(X)
    OWN_REFERENCES(X)
#undef X
    return 0;
}

static PyObject *cache_folder(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    char path[4096];
    return kb_cache_folder(path, sizeof path) ? PyUnicode_DecodeFSDefault(path)
                                              : Py_NewRef(Py_None);
}

/* Returns (number of files, total bytes). */
static PyObject *cache_measure(PyObject *module, PyObject *Py_UNUSED(args))
{
    size_t files;
    uint64_t bytes;
    kb_error *err;
    UNLOCKED(err = kb_cache_measure(&files, &bytes));
    return err ? raise_error(PyModule_GetState(module), err)
               : Py_BuildValue("nK", (Py_ssize_t)files, (unsigned long long)bytes);
}

static PyObject *cache_clear(PyObject *module, PyObject *Py_UNUSED(args))
{
    kb_error *err;
    UNLOCKED(err = kb_cache_clear());
    return none_or_raise(PyModule_GetState(module), err);
}

/* Python arguments: (path as bytes, data). */
static PyObject *write_file(PyObject *module, PyObject *args)
{
    const char *path;
    Py_buffer data;
    kb_error *err;
    if (!PyArg_ParseTuple(args, "yy*", &path, &data)) return NULL;
    UNLOCKED(err = kb_file_write(path, data.buf, (size_t)data.len));
    PyBuffer_Release(&data);
    return none_or_raise(PyModule_GetState(module), err);
}

static PyObject *tools(PyObject *module, PyObject *args)
{
    kb_load_options options = load_options(PyModule_GetState(module));
    if (!PyArg_ParseTuple(args, "|s", &options.device)) return NULL;
    kb_result *result;
    kb_error *err;
    UNLOCKED(err = kb_tools_describe(&options, &result));
    return from_result(PyModule_GetState(module), result, err);
}

static void explain_crash(int number)
{
    static const char text[] =
        "kernbind: the source's code crashed on the host; check each array's size "
        "and any null pointer, or an integer division by zero\n";
    ssize_t written = write(STDERR_FILENO, text, sizeof text - 1);
    (void)written;
    signal(number, SIG_DFL);
    raise(number);
}

/* Installs signal handlers that explain a crash. They are process-wide, so only the CLI does. */
static PyObject *explain_crashes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    signal(SIGSEGV, explain_crash);
    signal(SIGFPE, explain_crash);
    Py_RETURN_NONE;
}

static PyObject *options_as_bytes(PyObject *module, PyObject *Py_UNUSED(args))
{
    kb_load_options options = load_options(PyModule_GetState(module));
    return PyBytes_FromStringAndSize((const char *)&options, sizeof options);
}

static PyObject *set_callbacks(PyObject *module, PyObject *Py_UNUSED(args), PyObject *keywords)
{
    state *st = PyModule_GetState(module);
#define X(field)                                                      \
    Py_XSETREF(st->field, PyMapping_GetItemString(keywords, #field)); \
    if (!st->field) return NULL;
    CALLBACKS(X)
#undef X
    Py_RETURN_NONE;
}

static PyObject *attach_torch(PyObject *module, PyObject *support)
{
    return torch_attach(PyModule_GetState(module), support) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {{"load", load_native, METH_VARARGS},
                                {"write_bundle", write_bundle, METH_VARARGS},
                                {"restore", restore_native, METH_O},
                                {"set_callbacks", WITH_KEYWORDS(set_callbacks)},
                                {"attach_torch", attach_torch, METH_O},
                                {"cache_folder", cache_folder, METH_NOARGS},
                                {"cache_measure", cache_measure, METH_NOARGS},
                                {"cache_clear", cache_clear, METH_NOARGS},
                                {"write_file", write_file, METH_VARARGS},
                                {"tools", tools, METH_VARARGS},
                                {"explain_crashes", explain_crashes, METH_NOARGS},
                                {"load_options", options_as_bytes, METH_NOARGS},
                                {0}};
static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)execute}, {0}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "kernbind._core", .m_size = sizeof(state),
    .m_methods = methods,  .m_slots = slots,           .m_traverse = traverse,
    .m_clear = clear,
};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
