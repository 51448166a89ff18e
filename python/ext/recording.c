/* A framework that is tracing or capturing a graph could leave a kernbind call out of the graph.
 * The cheap tests here rule that out for most calls. For the rest, Python code decides. */
#include "ext.h"

int recording_init(state *st)
{
    recording_state *rec = &st->recording;
    *rec = (recording_state){
        Py_NewRef(PyImport_GetModuleDict()), PyUnicode_InternFromString("torch.cuda"),
        PyUnicode_InternFromString("_initialized"), PyUnicode_InternFromString("cupy")};
    return rec->torch_cuda && rec->initialized && rec->cupy ? 0 : -1;
}

/* Returns whether `handle`, a cudaStream_t as an int, is a non-default stream. Takes `handle`,
 * which is NULL if the framework raised; that exception is cleared. */
static bool is_side_stream(PyObject *handle)
{
    bool is_side = handle && PyObject_IsTrue(handle) > 0;
    if (!handle) PyErr_Clear();
    Py_XDECREF(handle);
    return is_side;
}

/* Whether PyTorch is on a non-default stream. Does not ask until it uses a GPU, as asking would
 * initialize CUDA. */
static bool torch_is_on_side_stream(recording_state *rec, PyObject *device)
{
    if (!rec->torch_stream) {
        PyObject *cuda = PyDict_GetItem(rec->modules, rec->torch_cuda);
        if (!cuda || !PyModule_Check(cuda) ||
            PyDict_GetItem(PyModule_GetDict(cuda), rec->initialized) != Py_True)
            return false;
        PyObject *torch_c = PyImport_ImportModule("torch._C");
        rec->torch_stream =
            torch_c ? PyObject_GetAttrString(torch_c, "_cuda_getCurrentRawStream") : NULL;
        Py_XDECREF(torch_c);
    }
    return is_side_stream(rec->torch_stream ? PyObject_CallOneArg(rec->torch_stream, device)
                                            : NULL);
}

static bool cupy_is_on_side_stream(state *st, PyObject *device)
{
    if (!st->cupy.current_stream) {
        PyObject *cupy = PyDict_GetItem(st->recording.modules, st->recording.cupy);
        if (!cupy) return false;
        if (cupy_attach(st, cupy) < 0) return is_side_stream(NULL); /* CuPy is being imported. */
    }
    PyObject *stream = PyObject_CallOneArg(st->cupy.current_stream, device),
             *handle = stream ? PyObject_GetAttr(stream, st->cupy.ptr) : NULL;
    Py_XDECREF(stream);
    return is_side_stream(handle);
}

int check_foreign_capture(state *st, int device, void *stream)
{
    if (device == KB_DEVICE_CPU || is_in_graph()) return 0;
    PyObject *number = PyLong_FromLong(device);
    if (!number) return -1;
    /* A framework that is on the default stream cannot be capturing. */
    bool may_capture =
        torch_is_on_side_stream(&st->recording, number) || cupy_is_on_side_stream(st, number);
    Py_DECREF(number);
    return may_capture ? status_of(PyObject_CallFunction(st->check_capture, "iN", device,
                                                         PyLong_FromVoidPtr(stream)))
                       : 0;
}

int check_capture_on(state *st, int device, const kb_stream *on)
{
    bool is_there = on && kb_stream_device(on) == device;
    return check_foreign_capture(st, device, is_there ? kb_stream_handle(on) : NULL);
}

OUT_OF_LINE static int ask_about_direct_call(const holder *h, const FunctionObject *function,
                                             PyObject *const *args, size_t count)
{
    PyObject *given = PyList_New(0), *tensors = PyList_New(0);
    for (size_t i = 0; given && i < count; i++) list_append(&given, Py_NewRef(args[i]));
    for (const seen_tensor *seen = h->tensors; tensors && seen; seen = seen->next)
        list_append(&tensors, Py_NewRef(seen->object));
    return status_of(PyObject_CallFunction(h->st->check_direct_call, "OONN", function,
                                           function->native, given, tensors));
}

HOT int check_direct_call(const holder *h, const FunctionObject *function, PyObject *const *args,
                          size_t count)
{
    state *st = h->st;
    bool is_eager = st->torch.support
                        ? torch_is_plain_eager(&st->torch)
                        : !PyDict_GetItem(st->recording.modules, st->recording.torch_cuda);
    return is_eager ? 0 : ask_about_direct_call(h, function, args, count);
}
