/* The types Function and Launch, and direct calls. `function[grid, block]` returns a Launch. */
#include "ext.h"

#include <structmember.h>

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    FunctionObject *kernel;
    kb_launch launch;
    PyObject *stream; /* The stream in the subscript; NULL if none was given. */
    void *handle;     /* The cudaStream_t of `stream`. */
} LaunchObject;

OUT_OF_LINE int current_stream(const NativeModuleObject *native, void **out)
{
    PyObject *handle = PyObject_CallFunction(native->st->current_stream, "i", native->ordinal);
    *out = handle ? PyLong_AsVoidPtr(handle) : NULL;
    Py_XDECREF(handle);
    return PyErr_Occurred() ? -1 : 0;
}

/* Writes a call's changes back to its containers, and returns its value. Takes `result`. */
OUT_OF_LINE static PyObject *finish(NativeModuleObject *native, holder *h, const kb_call *call,
                                    PyObject *const *args, const tensor_call *tensors,
                                    kb_result *result)
{
    int status = 0;
    const kb_value *value = kb_result_value(result);
    bool may_point =
        h->has_container || value->kind == KB_VALUE_POINTER || value->kind == KB_VALUE_RECORD;
    for (size_t i = 0; may_point && i < call->count && !status; i++)
        status = note_array(h, &call->args[i], args[i]);
    if (h->has_container && !status)
        status = write_all_back(native, h, call->args, args, call->count);
    PyObject *returned = status    ? NULL
                         : tensors ? tensor_call_result(tensors, native, result)
                                   : from_value(native, h->arrays, value);
    if (!kb_result_pending(result)) {
        kb_result_free(result);
        return returned;
    }
    for (size_t i = 0; i < call->count && !status; i++) status = holder_keep(h, args[i]);
    if (pending_add(h->st, result, NULL, Py_NewRef(h->kept ? h->kept : Py_None)) < 0 || status)
        Py_CLEAR(returned);
    return returned;
}

OUT_OF_LINE static int use_runtime_stream(holder *h, const LaunchObject *launch,
                                          PyObject *const *args, size_t nargsf, PyObject *names)
{
    if (launch && launch->stream) return choose_stream(h, &launch->stream, 1);
    return choose_stream(
        h, args, (size_t)(PyVectorcall_NARGS(nargsf) + (names ? PyTuple_GET_SIZE(names) : 0)));
}

/* Calls check_foreign_capture with the call's stream: h->on, or else its first GPU array's. */
OUT_OF_LINE static int check_capture_of_call(const holder *h, const kb_call *call)
{
    if (h->on) return check_capture_on(h->st, kb_stream_device(h->on), h->on);
    for (const kb_value *value = call->args; value < call->args + call->count; value++)
        if (value->kind == KB_VALUE_ARRAY && value->as.array.tensor->memory == KB_MEMORY_CUDA)
            return check_foreign_capture(h->st, h->own_device, value->as.array.stream);
    return check_foreign_capture(h->st, h->own_device, NULL);
}

/* Python changes some characters in keywords, such as µ, which can cause the type error `err`. If
 * the source spells any of `names` differently, renames the values in `named`, frees `err` and
 * returns true. The caller then retries. */
OUT_OF_LINE static bool respell(holder *h, const FunctionObject *self, PyObject *names,
                                kb_value *named, kb_error *err)
{
    if (!names || kb_error_code(err) != KB_ERR_TYPE) return false;
    PyObject *others = PyObject_CallFunctionObjArgs(h->st->source_keywords, self, names, NULL);
    bool differ = holder_take(h, others) == 0 && PyObject_RichCompareBool(names, others, Py_NE) > 0;
    for (Py_ssize_t i = 0; differ && i < PyTuple_GET_SIZE(others); i++)
        differ = (named[i].name = PyUnicode_AsUTF8(PyTuple_GET_ITEM(others, i)));
    PyErr_Clear();
    if (differ) kb_error_free(err);
    return differ;
}

HOT static PyObject *call_function(const FunctionObject *self, const LaunchObject *launch,
                                   PyObject *const *args, size_t nargsf, PyObject *names)
{
    NativeModuleObject *native = self->native;
    kb_call call = {sizeof call, .launch = launch ? &launch->launch : NULL};
    PyObject *returned = NULL;
    kb_result *result;
    kb_error *err;
    tensor_call tensors;
    holder h;
    holder_init(&h, native->st);
    h.is_direct = true;
    h.notes_gradients = self->traits;
    h.allows_gradients = self->traits & KB_FUNCTION_AS_IN_PYTORCH;
    if (h.st->pending) pending_sweep(h.st);
    if (native_await(native, false) < 0) goto done;

    if (h.st->stream_type && use_runtime_stream(&h, launch, args, nargsf, names) < 0) goto done;
    if (!(call.args = to_values(&h, args, (size_t)PyVectorcall_NARGS(nargsf), names, &call.count)))
        goto done;
    call.on = h.on;
    if (check_direct_call(&h, self, args, call.count) < 0) goto done;
    if ((h.has_own_array || h.on) && !(launch && launch->stream) &&
        check_capture_of_call(&h, &call) < 0)
        goto done;
    if (launch && launch->stream && Py_TYPE(launch->stream) != h.st->stream_type) {
        call.stream = launch->handle;
        call.flags = KB_CALL_OWN_STREAM;
    } else if (!h.has_device_array && !h.has_own_array && !h.on && native->ordinal >= 0 &&
               current_stream(native, &call.stream) < 0) {
        goto done;
    }
    if (self->traits) {
        tensor_call_init(&tensors, &h, args, call.args, call.count, NULL);
        if (tensor_call_choose_results(&tensors) < 0) goto done;
        call.allocator = &tensors.allocator;
    }
    UNLOCKED(err = kb_function_call(self->function, &call, &result));
    if (err && respell(&h, self, names, &call.args[PyVectorcall_NARGS(nargsf)], err))
        UNLOCKED(err = kb_function_call(self->function, &call, &result));
    if (call.allocator) err = tensor_call_end(&tensors, err);

    if (may_have_written(err) &&
        (torch_bump_versions(&h) < 0 || (h.on && keep_for_stream(&h, args, call.count) < 0))) {
        kb_error_free(err);
        kb_result_free(result);
    } else {
        returned = err ? raise_error(h.st, err)
                   : result
                       ? finish(native, &h, &call, args, call.allocator ? &tensors : NULL, result)
                       : Py_NewRef(Py_None);
    }
done:
    holder_release(&h);
    return returned;
}

HOT static PyObject *function_call(PyObject *self, PyObject *const *args, size_t nargsf,
                                   PyObject *names)
{
    return call_function((FunctionObject *)self, NULL, args, nargsf, names);
}

HOT static PyObject *launch_call(PyObject *self, PyObject *const *args, size_t nargsf,
                                 PyObject *names)
{
    return call_function(((LaunchObject *)self)->kernel, (LaunchObject *)self, args, nargsf, names);
}

PyObject *function_new(NativeModuleObject *native, kb_function *function)
{
    FunctionObject *self = PyObject_New(FunctionObject, native->st->function_type);
    if (!self) return NULL;
    self->vectorcall = function_call;
    self->native = (NativeModuleObject *)Py_NewRef(native);
    self->function = function;
    self->traits = kb_function_traits(function);
    return (PyObject *)self;
}

HOT static int read_size(const FunctionObject *self, PyObject *object, const char *what,
                         int64_t *out)
{
    int overflow = 0;
    bool is_integer = PyLong_CheckExact(object) || PyIndex_Check(object);
    *out = is_integer ? PyLong_AsLongLongAndOverflow(object, &overflow) : -1;
    if (overflow) *out = overflow > 0 ? INT64_MAX : INT64_MIN;
    if (*out != -1 || (is_integer && !PyErr_Occurred())) return 0;
    PyErr_Clear();
    raise_format(self->native->st, KB_ERR_TYPE,
                 "%s(): the %s needs integers, got %R; divide with //",
                 kb_function_name(self->function), what, object);
    return -1;
}

HOT static int read_axes(const FunctionObject *self, PyObject *object, const char *what,
                         int64_t out[3])
{
    out[1] = out[2] = 1;
    if (!PyTuple_Check(object) && !PyList_Check(object)) return read_size(self, object, what, out);
    Py_ssize_t count = PySequence_Fast_GET_SIZE(object);
    if (count < 1 || count > 3) {
        raise_format(self->native->st, KB_ERR_VALUE, "%s(): the %s needs 1 to 3 axes, got %R",
                     kb_function_name(self->function), what, object);
        return -1;
    }
    for (Py_ssize_t i = 0; i < count && i < PySequence_Fast_GET_SIZE(object); i++)
        if (read_size(self, PySequence_Fast_GET_ITEM(object, i), what, &out[i]) < 0) return -1;
    return 0;
}

OUT_OF_LINE static int read_stream(const FunctionObject *self, PyObject *object,
                                   LaunchObject *launch)
{
    holder h;
    kb_value value;
    holder_init(&h, self->native->st);
    int status = to_value(&h, object, &value);
    holder_release(&h);
    if (status < 0) return -1;
    if (!kb_value_is_stream(&value)) {
        raise_format(
            h.st, KB_ERR_TYPE,
            "%s(): the fourth item in [grid, block, shared_bytes, stream] needs a stream, got %R",
            kb_function_name(self->function), object);
        return -1;
    }
    launch->stream = Py_NewRef(object);
    launch->handle = value.as.address;
    return 0;
}

HOT static PyObject *function_subscript(PyObject *object, PyObject *key)
{
    FunctionObject *self = (FunctionObject *)object;
    Py_ssize_t count = PyTuple_Check(key) ? PyTuple_GET_SIZE(key) : 1;
    if (count < 2 || count > 4)
        return raise_format(
            self->native->st, KB_ERR_TYPE,
            "%s(): a launch is [grid, block] or [grid, block, shared_bytes, stream], got %R",
            kb_function_name(self->function), key);
    state *st = self->native->st;
    LaunchObject *launch = st->spare_launch ? st->spare_launch : PyObject_Malloc(sizeof *launch);
    if (!launch) return PyErr_NoMemory();
    st->spare_launch = NULL;
    PyObject_Init((PyObject *)launch, st->launch_type);
    launch->vectorcall = launch_call;
    launch->kernel = (FunctionObject *)Py_NewRef(self);
    launch->stream = NULL;
    launch->launch.shared_bytes = 0;
    if (read_axes(self, PyTuple_GET_ITEM(key, 0), "grid", launch->launch.grid) < 0 ||
        read_axes(self, PyTuple_GET_ITEM(key, 1), "block", launch->launch.block) < 0 ||
        (count > 2 && read_size(self, PyTuple_GET_ITEM(key, 2), "shared memory",
                                &launch->launch.shared_bytes) < 0) ||
        (count > 3 && PyTuple_GET_ITEM(key, 3) != Py_None &&
         read_stream(self, PyTuple_GET_ITEM(key, 3), launch) < 0))
        Py_CLEAR(launch);
    return (PyObject *)launch;
}

static PyObject *function_specialize(PyObject *object, PyObject *const *args, Py_ssize_t positional,
                                     PyObject *names)
{
    FunctionObject *self = (FunctionObject *)object;
    kb_function *function = NULL;
    kb_error *err = NULL;
    size_t count;
    holder h;
    holder_init(&h, self->native->st);
    kb_value *values = to_values(&h, args, (size_t)positional, names, &count);
    if (values) UNLOCKED(err = kb_function_specialize(self->function, values, count, &function));
    if (err && respell(&h, self, names, &values[positional], err))
        UNLOCKED(err = kb_function_specialize(self->function, values, count, &function));
    holder_release(&h);
    return err ? raise_error(h.st, err) : values ? function_new(self->native, function) : NULL;
}

/* Calls the Python function `function` as a method of `self`. */
static PyObject *forward(PyObject *function, PyObject *self, PyObject *args, PyObject *keywords)
{
    PyObject *method = PyMethod_New(function, self),
             *result = method ? PyObject_Call(method, args, keywords) : NULL;
    Py_XDECREF(method);
    return result;
}

static PyObject *function_op(PyObject *self, PyObject *args, PyObject *keywords)
{
    return forward(((FunctionObject *)self)->native->st->make_op, self, args, keywords);
}

static PyObject *function_facts(PyObject *self, PyObject *args, PyObject *keywords)
{
    return forward(((FunctionObject *)self)->native->st->facts, self, args, keywords);
}

static PyObject *function_read_facts(PyObject *object, PyObject *args)
{
    const FunctionObject *self = (FunctionObject *)object;
    long long block, shared_bytes;
    kb_kernel_facts f = {sizeof f};
    kb_error *err;
    if (!PyArg_ParseTuple(args, "LL", &block, &shared_bytes)) return NULL;
    UNLOCKED(err = kb_function_facts(self->function, block, shared_bytes, &f));
    if (err) return raise_error(self->native->st, err);
    return Py_BuildValue("LLLLLLLLdN", f.registers, f.spill_bytes, f.local_bytes, f.shared_bytes,
                         f.constant_bytes, f.max_threads, f.suggested_block, f.blocks_per_processor,
                         f.occupancy, PyBool_FromLong(f.cooperative));
}

static PyObject *function_describe(PyObject *object, PyObject *Py_UNUSED(args))
{
    const FunctionObject *self = (FunctionObject *)object;
    kb_result *result;
    kb_error *err;
    UNLOCKED(err = kb_function_describe(self->function, &result));
    return from_result(self->native->st, result, err);
}

static PyObject *function_reduce(PyObject *object, PyObject *Py_UNUSED(args))
{
    const FunctionObject *self = (FunctionObject *)object;
    return Py_BuildValue("O(ON)", self->native->st->unpickle_function, self->native,
                         decode_text(kb_function_spelling(self->function)));
}

static PyObject *function_doc(PyObject *object, void *Py_UNUSED(closure))
{
    FunctionObject *self = (FunctionObject *)object;
    const char *text;
    kb_error *err;
    UNLOCKED(err = kb_function_help(self->function, &text));
    return err ? raise_error(self->native->st, err) : decode_text(text);
}

static PyObject *function_name(PyObject *self, void *Py_UNUSED(closure))
{
    return decode_text(kb_function_name(((FunctionObject *)self)->function));
}

static PyObject *function_repr(PyObject *self)
{
    return PyUnicode_FromFormat("<kernbind function %s>",
                                kb_function_name(((FunctionObject *)self)->function));
}

static void function_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    Py_DECREF(((FunctionObject *)self)->native);
    PyObject_Free(self);
    Py_DECREF(type);
}

HOT static void launch_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    FunctionObject *kernel = ((LaunchObject *)self)->kernel;
    state *st = kernel->native->st;
    Py_XDECREF(((LaunchObject *)self)->stream);
    if (st->spare_launch)
        PyObject_Free(self);
    else
        st->spare_launch = self;
    Py_DECREF(kernel);
    Py_DECREF(type);
}

_Static_assert(offsetof(FunctionObject, vectorcall) == offsetof(LaunchObject, vectorcall),
               "the types share `members`");
static PyMemberDef members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(FunctionObject, vectorcall), READONLY, NULL},
    {0}};
static PyGetSetDef properties[] = {{"__doc__", function_doc}, {"__name__", function_name}, {0}};
static PyMethodDef methods[] = {
    {"specialize", FAST(function_specialize),
     "Fixes template parameters by name, as in specialize(BM=128, T=\"float\")."},
    {"op", WITH_KEYWORDS(function_op),
     "op($self, contract, *, threads=None, grid=None, block=None, shared=None, bind=None, "
     "requires=None, zeros=(), scratch=None, host=False, success=None)\n--\n\n"
     "Makes an op for NumPy, PyTorch, CuPy, JAX and TensorFlow from a contract, such as\n"
     "\"a[m, k], b[k, n] -> c[m, n]\"."},
    {"facts", WITH_KEYWORDS(function_facts),
     "facts($self, block=None, shared=0)\n--\n\n"
     "Returns a kernel's registers, spills and shared memory, a suggested block size, and its\n"
     "occupancy with `block`, which defaults to the suggested size."},
    {"_facts", function_read_facts, METH_VARARGS},
    {"_describe", function_describe, METH_NOARGS},
    {"__reduce__", function_reduce, METH_NOARGS},
    {0},
};

enum {
    FLAGS = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION |
    Py_TPFLAGS_IMMUTABLETYPE
};

static PyType_Slot function_slots[] = {
    {Py_tp_call, (void *)PyVectorcall_Call},
    {Py_mp_subscript, (void *)function_subscript},
    {Py_tp_repr, (void *)function_repr},
    {Py_tp_dealloc, (void *)function_dealloc},
    {Py_tp_members, members},
    {Py_tp_getset, properties},
    {Py_tp_methods, methods},
    {0},
};
static PyType_Slot launch_slots[] = {{Py_tp_call, (void *)PyVectorcall_Call},
                                     {Py_tp_dealloc, (void *)launch_dealloc},
                                     {Py_tp_members, members},
                                     {0}};

PyType_Spec function_spec = {"kernbind._core.Function", sizeof(FunctionObject), 0, FLAGS,
                             function_slots};
PyType_Spec launch_spec = {"kernbind._core.Launch", sizeof(LaunchObject), 0, FLAGS, launch_slots};
