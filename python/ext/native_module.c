/* NativeModule, which wraps a kb_module for _loading/module.py. Python refers to a variable by its
 * index, and to a kb_type by its address. */
#include "ext.h"

#include <structmember.h>

static int locate(void *context, const char *what, const char *name, char *out, size_t capacity)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *path = PyObject_CallFunction(((state *)context)->locate, "ss", what, name);
    bool found = path && PyBytes_Check(path) && (size_t)PyBytes_GET_SIZE(path) < capacity;
    if (found) memcpy(out, PyBytes_AS_STRING(path), (size_t)PyBytes_GET_SIZE(path) + 1);
    if (!path && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
        PyErr_Clear();
        PyErr_SetInterrupt(); /* KeyboardInterrupt is raised again once the load returns. */
    } else if (!path) {
        PyErr_WriteUnraisable(((state *)context)->locate);
    }
    Py_XDECREF(path);
    PyGILState_Release(gil);
    return found;
}

/* Queues a warning until the load returns, since Python may turn a warning into an exception. */
static void warn(void *context, const char *message)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *text = decode_text(message);
    if (!text || PyList_Append(((state *)context)->warnings, text) < 0) PyErr_WriteUnraisable(NULL);
    Py_XDECREF(text);
    PyGILState_Release(gil);
}

kb_load_options load_options(state *st)
{
    return (kb_load_options){sizeof(kb_load_options), .locate = locate, .warn = warn,
                             .context = st};
}

/* Converts a tuple of bytes objects to a NULL-terminated array of strings. */
static const char *const *to_strings(holder *h, PyObject *tuple)
{
    if (!PyTuple_Check(tuple)) return (void *)PyErr_Format(PyExc_TypeError, "a tuple is needed");
    Py_ssize_t count = PyTuple_GET_SIZE(tuple);
    char **strings = holder_alloc(h, ((size_t)count + 1) * sizeof *strings);
    for (Py_ssize_t i = 0; strings && i < count; i++)
        if (PyBytes_AsStringAndSize(PyTuple_GET_ITEM(tuple, i), &strings[i], NULL) < 0) return NULL;
    if (strings) strings[count] = NULL;
    return (const char *const *)strings;
}

static PyObject *native_new(state *st, kb_module *module)
{
    NativeModuleObject *self = (NativeModuleObject *)PyType_GenericAlloc(st->native_type, 0);
    if (!self) {
        kb_module_release(module);
        return NULL;
    }
    const char *colon = strchr(kb_module_device(module), ':');
    self->st = st;
    self->module = module;
    self->ordinal = colon ? (int)strtol(colon + 1, NULL, 10) : -1;
    if (!(self->classes = PyDict_New())) Py_CLEAR(self);
    return (PyObject *)self;
}

typedef struct sources {
    const char *const *paths;
    size_t count;
    kb_load_options options;
} sources;

/* Fills in `out` from the tuple that _sources() in _loading/load.py returns. */
static bool to_sources(holder *h, PyObject *given, sources *out)
{
    kb_load_options *options = &out->options;
    const char *const **lists[] = {&out->paths,         &options->defines, &options->include_dirs,
                                   &options->libraries, &options->options, &options->headers};
    *out = (sources){.options = load_options(h->st)};
    for (Py_ssize_t i = 0; i < (Py_ssize_t)Py_ARRAY_LENGTH(lists); i++) {
        PyObject *tuple = PyTuple_GetItem(given, i);
        if (!tuple || !(*lists[i] = to_strings(h, tuple))) return false;
    }
    while (out->paths[out->count]) out->count++;
    return true;
}

/* Fills in a bundle's options from two tuples of bytes. `archs` may be None, for the default. */
static bool to_contents(holder *h, PyObject *archs, PyObject *instances, kb_bundle_options *out)
{
    *out = (kb_bundle_options){sizeof *out};
    return (archs == Py_None || (out->archs = to_strings(h, archs))) &&
           (out->instances = to_strings(h, instances));
}

PyObject *write_bundle(PyObject *module, PyObject *args)
{
    state *st = PyModule_GetState(module);
    PyObject *given, *archs, *instances;
    const char *path;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "OOOz#", &given, &archs, &instances, &path, &size)) return NULL;
    holder h;
    holder_init(&h, st);
    sources s;
    kb_bundle_options contents;
    kb_result *files = NULL;
    kb_error *err = NULL;
    bool ready = to_sources(&h, given, &s) && to_contents(&h, archs, instances, &contents);
    if (ready)
        UNLOCKED(err = kb_bundle_build(s.paths, s.count, &s.options, &contents, path, &files));
    holder_release(&h);
    return ready ? from_result(st, files, err) : NULL;
}

PyObject *load_native(PyObject *module, PyObject *args)
{
    state *st = PyModule_GetState(module);
    PyObject *given;
    const char *text, *device, *arch;
    Py_ssize_t size;
    int check, inspect;
    if (!PyArg_ParseTuple(args, "z#Oszpp", &text, &size, &given, &device, &arch, &check, &inspect))
        return NULL;
    holder h;
    holder_init(&h, st);
    sources s;
    bool ready = to_sources(&h, given, &s);
    s.options.device = device;
    s.options.arch = arch;
    s.options.flags = (check ? KB_LOAD_CHECK : 0U) | (inspect ? KB_LOAD_INSPECT : 0U);
    kb_module *loaded = NULL;
    kb_error *err = NULL;
    if (ready)
        UNLOCKED(err = text ? kb_module_load_source(text, (size_t)size, &s.options, &loaded)
                            : kb_module_load(s.paths, s.count, &s.options, &loaded));
    holder_release(&h);
    return err ? raise_error(st, err) : ready ? native_new(st, loaded) : NULL;
}

PyObject *restore_native(PyObject *module, PyObject *bytes)
{
    state *st = PyModule_GetState(module);
    kb_load_options options = load_options(st);
    kb_module *restored;
    kb_error *err;
    char *data;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(bytes, &data, &size) < 0) return NULL;
    UNLOCKED(err = kb_module_restore(data, (size_t)size, &options, &restored));
    return err ? raise_error(st, err) : native_new(st, restored);
}

static PyObject *bytes_from(state *st, kb_result *result, kb_error *err)
{
    if (err) return raise_error(st, err);
    const kb_value *saved = kb_result_value(result);
    PyObject *bytes =
        PyBytes_FromStringAndSize(saved->as.string.text, (Py_ssize_t)saved->as.string.size);
    kb_result_free(result);
    return bytes;
}

static PyObject *native_save(PyObject *object, PyObject *Py_UNUSED(args))
{
    const NativeModuleObject *self = (NativeModuleObject *)object;
    kb_result *result;
    kb_error *err;
    if (native_await(self, false) < 0) return NULL;
    UNLOCKED(err = kb_module_save(self->module, &result));
    return bytes_from(self->st, result, err);
}

static PyObject *native_save_compiled(PyObject *object, PyObject *args)
{
    const NativeModuleObject *self = (NativeModuleObject *)object;
    PyObject *archs, *instances;
    if (!PyArg_ParseTuple(args, "OO", &archs, &instances) || native_await(self, false) < 0)
        return NULL;
    holder h;
    holder_init(&h, self->st);
    kb_bundle_options contents;
    kb_result *result = NULL;
    kb_error *err = NULL;
    bool ready = to_contents(&h, PyObject_IsTrue(archs) ? archs : Py_None, instances, &contents);
    if (ready) UNLOCKED(err = kb_module_save_compiled(self->module, &contents, &result));
    holder_release(&h);
    return ready ? bytes_from(self->st, result, err) : NULL;
}

static PyObject *native_about(PyObject *object, PyObject *Py_UNUSED(args))
{
    const NativeModuleObject *self = (NativeModuleObject *)object;
    kb_result *result;
    kb_error *err = kb_module_describe(self->module, &result);
    return from_result(self->st, result, err);
}

static PyObject *native_reduce(PyObject *self, PyObject *Py_UNUSED(args))
{
    return PyObject_CallOneArg(((NativeModuleObject *)self)->st->reduce_native, self);
}

static PyObject *native_is_for_cpu(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(kb_module_is_for_cpu(((NativeModuleObject *)self)->module));
}

static PyObject *native_has_state(PyObject *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(kb_module_has_state(((NativeModuleObject *)self)->module));
}

static PyObject *native_address(PyObject *self, void *Py_UNUSED(closure))
{
    return PyLong_FromVoidPtr(((NativeModuleObject *)self)->module);
}

/* Returns [(name, kind, number)]. The number is a variable's index, a type's address, or 0. */
static PyObject *native_symbols(PyObject *object, PyObject *Py_UNUSED(args))
{
    kb_module *module = ((NativeModuleObject *)object)->module;
    PyObject *list = PyList_New(0);
    const char *name;
    const kb_type *type;
    kb_variable *variable;
    kb_function *function;
    for (size_t i = 0; list && (name = kb_module_type(module, i, &type)); i++)
        list_append(&list, Py_BuildValue("NsN", decode_text(name), "type",
                                         PyLong_FromVoidPtr((void *)type)));
    for (size_t i = 0; list && (name = kb_module_variable(module, i, &variable)); i++)
        list_append(&list, Py_BuildValue("Nsn", decode_text(name), "variable", (Py_ssize_t)i));
    for (size_t i = 0; list && (name = kb_module_function(module, i, &function)); i++)
        list_append(&list, Py_BuildValue("Nsi", decode_text(name), "function", 0));
    return list;
}

static PyObject *native_find(PyObject *object, PyObject *args)
{
    NativeModuleObject *self = (NativeModuleObject *)object;
    const char *spelling;
    kb_function *function;
    kb_error *err;
    if (!PyArg_ParseTuple(args, "s", &spelling)) return NULL;
    UNLOCKED(err = kb_module_find(self->module, spelling, &function));
    return err ? raise_error(self->st, err) : function_new(self, function);
}

static PyObject *describe_member(const kb_type *type, size_t index)
{
    int64_t value;
    const kb_type *inner;
    size_t offset;
    unsigned flags;
    bool is_enum = kb_type_kind(type) == KB_KIND_ENUM;
    const char *name = is_enum ? kb_type_enumerator(type, index, &value)
                               : kb_type_member(type, index, &inner, &offset, &flags);
    if (is_enum) return Py_BuildValue("NL", decode_text(name), (long long)value);
    return Py_BuildValue("NNnI", decode_text(name), PyLong_FromVoidPtr((void *)inner),
                         (Py_ssize_t)offset, flags);
}

/* Describes the kb_type at `address`, as the fields of Description in _base/c_types.py. */
static PyObject *native_describe(PyObject *Py_UNUSED(object), PyObject *address)
{
    const kb_type *type = PyLong_AsVoidPtr(address);
    PyObject *members = type ? PyList_New(0) : NULL;
    for (size_t i = 0; members && !kb_type_element(type) && i < kb_type_count(type); i++)
        list_append(&members, describe_member(type, i));
    if (!members) return NULL;
    return Py_BuildValue("iNnsNnN", kb_type_kind(type), decode_text(kb_type_name(type)),
                         (Py_ssize_t)kb_type_size(type), kb_dtype_name(kb_type_dtype(type)),
                         PyLong_FromVoidPtr((void *)kb_type_element(type)),
                         (Py_ssize_t)kb_type_count(type), members);
}

static kb_variable *variable_at(PyObject *self, Py_ssize_t index)
{
    kb_variable *variable;
    if (!kb_module_variable(((NativeModuleObject *)self)->module, (size_t)index, &variable))
        PyErr_SetString(PyExc_IndexError, "no such variable");
    return variable;
}

static PyObject *native_variable_type(PyObject *object, PyObject *args)
{
    Py_ssize_t index;
    if (!PyArg_ParseTuple(args, "n", &index)) return NULL;
    const kb_variable *variable = variable_at(object, index);
    return variable ? PyLong_FromVoidPtr((void *)kb_variable_type(variable)) : NULL;
}

/* read(index, raw=False): returns a variable's value; or, if `raw`, its bytes as a bytearray. */
static PyObject *native_read(PyObject *object, PyObject *args)
{
    NativeModuleObject *self = (NativeModuleObject *)object;
    Py_ssize_t index;
    int raw = 0;
    if (!PyArg_ParseTuple(args, "n|p", &index, &raw)) return NULL;
    kb_variable *variable = variable_at(object, index);
    if (!variable || !may_wait(self->st, "reading a variable") || native_await(self, false) < 0)
        return NULL;
    Py_ssize_t size = (Py_ssize_t)kb_type_size(kb_variable_type(variable));
    PyObject *bytes = raw ? PyByteArray_FromStringAndSize(NULL, size) : NULL;
    if (raw && !bytes) return NULL;
    kb_result *result = NULL;
    kb_error *err;
    UNLOCKED(err = bytes ? kb_variable_copy(variable, PyByteArray_AS_STRING(bytes))
                         : kb_variable_read(variable, &result));
    PyObject *value = err     ? raise_error(self->st, err)
                      : bytes ? Py_NewRef(bytes)
                              : from_value(self, NULL, kb_result_value(result));
    Py_XDECREF(bytes);
    kb_result_free(result);
    return value;
}

/* write(index, value) assigns a variable. Three more arguments select parts of it: see kb_items. */
static PyObject *native_write(PyObject *object, PyObject *args)
{
    const NativeModuleObject *self = (NativeModuleObject *)object;
    PyObject *source, *type = NULL;
    kb_items items = {0};
    Py_ssize_t index, size = 0;
    if (!PyArg_ParseTuple(args, "nO|Oy#p", &index, &source, &type, &items.offsets, &size,
                          &items.is_one_for_all) ||
        (type && !(items.type = PyLong_AsVoidPtr(type))))
        return NULL;
    kb_variable *variable = variable_at(object, index);
    if (!variable || !may_wait(self->st, "assigning a variable") || native_await(self, true) < 0)
        return NULL;
    items.count = (size_t)size / sizeof *items.offsets;
    kb_error *err = NULL;
    size_t count;
    holder h;
    holder_init(&h, self->st);
    kb_value *value = to_values(&h, &source, 1, NULL, &count);
    if (value) UNLOCKED(err = kb_variable_write_items(variable, type ? &items : NULL, value));
    holder_release(&h);
    return value ? none_or_raise(h.st, err) : NULL;
}

static PyObject *native_device(PyObject *self, void *Py_UNUSED(closure))
{
    return PyUnicode_FromString(kb_module_device(((NativeModuleObject *)self)->module));
}

static int native_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((NativeModuleObject *)self)->classes);
    return 0;
}

static void native_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    Py_CLEAR(((NativeModuleObject *)self)->classes);
    Py_CLEAR(((NativeModuleObject *)self)->await_calls);
    kb_module_release(((NativeModuleObject *)self)->module);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {
    {"symbols", native_symbols, METH_NOARGS},
    {"find", native_find, METH_VARARGS},
    {"describe", native_describe, METH_O},
    {"settle", native_settle, METH_VARARGS},
    {"variable_type", native_variable_type, METH_VARARGS},
    {"read", native_read, METH_VARARGS},
    {"write", native_write, METH_VARARGS},
    {"save", native_save, METH_NOARGS},
    {"save_compiled", native_save_compiled, METH_VARARGS},
    {"about", native_about, METH_NOARGS},
    {"__reduce__", native_reduce, METH_NOARGS},
    {0},
};
static PyGetSetDef properties[] = {{"device", native_device},
                                   {"is_for_cpu", native_is_for_cpu},
                                   {"has_state", native_has_state},
                                   {"address", native_address},
                                   {0}};
static PyMemberDef members[] = {
    {"classes", T_OBJECT_EX, offsetof(NativeModuleObject, classes), READONLY},
    {"await_calls", T_OBJECT_EX, offsetof(NativeModuleObject, await_calls)},
    {0}};
static PyType_Slot slots[] = {
    {Py_tp_dealloc, (void *)native_dealloc},
    {Py_tp_traverse, (void *)native_traverse},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {Py_tp_members, members},
    {0},
};

PyType_Spec native_spec = {
    "kernbind._core.NativeModule", sizeof(NativeModuleObject), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
