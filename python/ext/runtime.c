/* Wraps devices, streams, events, graphs and textures for python/kernbind/_runtime/.
 *
 * Each core object is owned by a capsule. A function's arguments keep their capsules alive until it
 * returns, so one thread may close an object while another is using it. */
#include "ext.h"

static _Thread_local struct {
    kb_stream *stream;
    kb_graph *graph;
} entered; /* Set by this thread's innermost `with`. _runtime/streams.py owns the objects. */

kb_stream *entered_stream(void) { return entered.stream; }

bool is_in_graph(void) { return entered.graph; }

bool may_wait(state *st, const char *action)
{
    if (entered.graph)
        raise_format(st, KB_ERR_VALUE,
                     "a graph cannot capture %s, which waits for the device; do it before or after",
                     action);
    return !entered.graph;
}

OUT_OF_LINE int choose_stream(holder *h, PyObject *const *objects, size_t count)
{
    h->on = entered.stream;
    for (size_t i = 0; i < count; i++) {
        if (Py_TYPE(objects[i]) != h->st->stream_type) continue;
        PyObject *capsule = PyObject_GetAttrString(objects[i], "_target");
        return holder_take(h, capsule) < 0 || !(h->on = OBJECT_IN(capsule, kb_stream)) ? -1 : 0;
    }
    return 0;
}

OUT_OF_LINE int keep_for_stream(holder *h, PyObject *const *objects, size_t count)
{
    if (!entered.graph && !(h->has_device_array && kb_stream_handle(h->on))) return 0;
    for (size_t i = 0; i < count; i++)
        if (holder_keep(h, objects[i]) < 0) return -1;
    if (!h->kept) return 0;
    kb_event *event = NULL;
    kb_error *err;
    if (entered.graph)
        err = kb_graph_keep(entered.graph, release_object, Py_NewRef(h->kept));
    else
        UNLOCKED(err = kb_stream_record(h->on, &event));
    if (err) raise_error(h->st, err);
    return err ? -1 : event ? pending_add(h->st, NULL, event, Py_NewRef(h->kept)) : 0;
}

int read_device(state *st, PyObject *object, int *out_device)
{
    kb_load_options options = load_options(st);
    PyObject *text = object == Py_None ? NULL : PyObject_Str(object);
    if (object != Py_None && !(options.device = text ? PyUnicode_AsUTF8(text) : NULL)) {
        Py_XDECREF(text);
        return -1;
    }
    kb_error *err = NULL;
    if (entered.stream && !text)
        *out_device = kb_stream_device(entered.stream);
    else if (st->has_chosen_device)
        err = kb_device_choose(&options, out_device);
    else /* The first choice may start the driver, which is slow. */
        UNLOCKED(err = kb_device_choose(&options, out_device));
    st->has_chosen_device = true;
    Py_XDECREF(text);
    if (err) raise_error(st, err);
    if (err || !PyList_GET_SIZE(st->warnings)) return err ? -1 : 0;
    return status_of(PyObject_CallFunction(st->issue_warnings, "i", 1));
}

/* Defines wrap_<type>, which raises `err` or returns a capsule that owns `object`. */
#define CAPSULE_OF(type)                                                        \
    static void drop_##type(PyObject *capsule)                                  \
    {                                                                           \
        type *object = OBJECT_IN(capsule, type);                                \
        UNLOCKED(type##_release(object));                                       \
    }                                                                           \
    static PyObject *wrap_##type(PyObject *module, type *object, kb_error *err) \
    {                                                                           \
        if (err) return raise_error(PyModule_GetState(module), err);            \
        PyObject *capsule = PyCapsule_New(object, #type, drop_##type);          \
        if (!capsule) type##_release(object);                                   \
        return capsule;                                                         \
    }

CAPSULE_OF(kb_stream)
CAPSULE_OF(kb_event)
CAPSULE_OF(kb_graph)
CAPSULE_OF(kb_texture)

/* Defines a converter from a capsule, for PyArg_ParseTuple's "O&". */
#define CONVERTER(name, type)                                      \
    static int name(PyObject *capsule, void *out)                  \
    {                                                              \
        return (*(type **)out = OBJECT_IN(capsule, type)) != NULL; \
    }

CONVERTER(to_stream, kb_stream)
CONVERTER(to_event, kb_event)
CONVERTER(to_graph, kb_graph)

/* Runs `call` without the GIL, calls pending_sweep, and then returns None or raises. */
#define RETURN_NONE_AFTER(call)                               \
    do {                                                      \
        kb_error *err;                                        \
        UNLOCKED(err = (call));                               \
        pending_sweep(PyModule_GetState(module));             \
        return none_or_raise(PyModule_GetState(module), err); \
    } while (0)

static PyObject *choose_device(PyObject *module, PyObject *object)
{
    int device;
    return read_device(PyModule_GetState(module), object, &device) < 0 ? NULL
                                                                       : PyLong_FromLong(device);
}

static PyObject *gpu_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    int count;
    UNLOCKED(count = kb_gpu_count());
    return PyLong_FromLong(count);
}

/* Returns (name, capability, memory, limits). */
static PyObject *describe_device(PyObject *module, PyObject *args)
{
    int device;
    kb_device_info d = {sizeof d};
    kb_error *err;
    if (!PyArg_ParseTuple(args, "i", &device)) return NULL;
    UNLOCKED(err = kb_device_describe(device, &d));
    if (err) return raise_error(PyModule_GetState(module), err);
    return Py_BuildValue("N(LL)L{sLsLsLsLsNsNsLsLsL}", decode_text(d.name), d.major, d.minor,
                         d.memory, "processors", d.processors, "warp_size", d.warp_size,
                         "threads_per_block", d.threads_per_block, "threads_per_processor",
                         d.threads_per_processor, "block", to_tuple(d.block, 3), "grid",
                         to_tuple(d.grid, 3), "shared_bytes", d.shared_bytes, "constant_bytes",
                         d.constant_bytes, "registers_per_block", d.registers_per_block);
}

static PyObject *free_memory(PyObject *module, PyObject *args)
{
    int device;
    size_t bytes;
    kb_error *err;
    if (!PyArg_ParseTuple(args, "i", &device)) return NULL;
    UNLOCKED(err = kb_device_free_memory(device, &bytes));
    return err ? raise_error(PyModule_GetState(module), err) : PyLong_FromSize_t(bytes);
}

static PyObject *synchronize(PyObject *module, PyObject *args)
{
    int device;
    if (!PyArg_ParseTuple(args, "i", &device) ||
        !may_wait(PyModule_GetState(module), "synchronize()"))
        return NULL;
    RETURN_NONE_AFTER(kb_device_synchronize(device));
}

static PyObject *release_memory(PyObject *module, PyObject *Py_UNUSED(args))
{
    RETURN_NONE_AFTER(kb_memory_release());
}

/* Python arguments: (the class kb.Stream, device, whether to open the default stream). */
static PyObject *stream_open(PyObject *module, PyObject *args)
{
    state *st = PyModule_GetState(module);
    PyTypeObject *type;
    int device, is_default;
    kb_stream *stream;
    kb_error *err;
    if (!PyArg_ParseTuple(args, "O!ip", &PyType_Type, &type, &device, &is_default)) return NULL;
    if (!st->stream_type) st->stream_type = (PyTypeObject *)Py_NewRef(type);
    UNLOCKED(err = (is_default ? kb_stream_default : kb_stream_create)(device, &stream));
    return wrap_kb_stream(module, stream, err);
}

/* enter(stream, graph) sets this thread's `entered`. Each argument is a capsule or None. */
static PyObject *enter(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *stream, *graph;
    if (!PyArg_ParseTuple(args, "OO", &stream, &graph)) return NULL;
    entered.stream = stream == Py_None ? NULL : OBJECT_IN(stream, kb_stream);
    entered.graph = graph == Py_None ? NULL : OBJECT_IN(graph, kb_graph);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *stream_handle(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    kb_stream *stream;
    return to_stream(capsule, (void *)&stream) ? PyLong_FromVoidPtr(kb_stream_handle(stream))
                                               : NULL;
}

static PyObject *stream_synchronize(PyObject *module, PyObject *capsule)
{
    kb_stream *stream;
    if (!to_stream(capsule, (void *)&stream)) return NULL;
    RETURN_NONE_AFTER(kb_stream_synchronize(stream));
}

static kb_error *call_back(void *function)
{
    if (!Py_IsInitialized()) return NULL;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result = PyObject_CallNoArgs(function);
    kb_error *err = result && PyErr_CheckSignals() == 0 ? NULL : error_from_exception();
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return err;
}

static PyObject *stream_call(PyObject *module, PyObject *args)
{
    kb_stream *stream;
    PyObject *function;
    if (!PyArg_ParseTuple(args, "O&O", to_stream, &stream, &function) ||
        check_capture_on(PyModule_GetState(module), kb_stream_device(stream), stream) < 0)
        return NULL;
    Py_INCREF(function);
    RETURN_NONE_AFTER(kb_stream_call(stream, call_back, release_object, function));
}

static PyObject *stream_record(PyObject *module, PyObject *capsule)
{
    kb_stream *stream;
    kb_event *event;
    kb_error *err;
    if (!to_stream(capsule, (void *)&stream)) return NULL;
    UNLOCKED(err = kb_stream_record(stream, &event));
    return wrap_kb_event(module, event, err);
}

static PyObject *stream_wait(PyObject *module, PyObject *args)
{
    kb_stream *stream;
    kb_event *event;
    if (!PyArg_ParseTuple(args, "O&O&", to_stream, &stream, to_event, &event)) return NULL;
    RETURN_NONE_AFTER(kb_stream_wait(stream, event));
}

static PyObject *event_synchronize(PyObject *module, PyObject *capsule)
{
    kb_event *event;
    if (!to_event(capsule, (void *)&event)) return NULL;
    RETURN_NONE_AFTER(kb_event_synchronize(event));
}

static PyObject *event_query(PyObject *module, PyObject *capsule)
{
    kb_event *event;
    int done;
    kb_error *err;
    if (!to_event(capsule, (void *)&event)) return NULL;
    UNLOCKED(err = kb_event_query(event, &done));
    return err ? raise_error(PyModule_GetState(module), err) : PyBool_FromLong(done);
}

static PyObject *event_elapsed(PyObject *module, PyObject *args)
{
    kb_event *earlier, *later;
    double milliseconds;
    kb_error *err;
    if (!PyArg_ParseTuple(args, "O&O&", to_event, &earlier, to_event, &later)) return NULL;
    UNLOCKED(err = kb_event_elapsed(earlier, later, &milliseconds));
    return err ? raise_error(PyModule_GetState(module), err) : PyFloat_FromDouble(milliseconds);
}

/* Returns (graph, its stream, kb_graph_decoy). The stream must not outlive the graph. */
static PyObject *graph_begin(PyObject *module, PyObject *args)
{
    int device;
    kb_graph *graph;
    kb_error *err;
    if (!PyArg_ParseTuple(args, "i", &device)) return NULL;
    UNLOCKED(err = kb_graph_begin(device, &graph));
    PyObject *capsule = wrap_kb_graph(module, graph, err);
    return capsule ? Py_BuildValue("NNN", capsule,
                                   PyCapsule_New(kb_graph_stream(graph), "kb_stream", NULL),
                                   PyLong_FromVoidPtr(kb_graph_decoy(graph)))
                   : NULL;
}

static PyObject *graph_end(PyObject *module, PyObject *capsule)
{
    kb_graph *graph;
    if (!to_graph(capsule, (void *)&graph)) return NULL;
    RETURN_NONE_AFTER(kb_graph_end(graph));
}

static PyObject *graph_launch(PyObject *module, PyObject *capsule)
{
    kb_graph *graph;
    if (!to_graph(capsule, (void *)&graph) ||
        check_capture_on(PyModule_GetState(module), kb_stream_device(kb_graph_stream(graph)),
                         entered.stream) < 0)
        return NULL;
    RETURN_NONE_AFTER(kb_graph_launch(graph, entered.stream));
}

static PyObject *texture_open(PyObject *module, PyObject *args)
{
    state *st = PyModule_GetState(module);
    PyObject *array;
    kb_texture_options options = {sizeof options, .stream = entered.stream};
    kb_texture *texture;
    kb_error *err;
    if (!PyArg_ParseTuple(args, "O!Iii", st->array_base, &array, &options.flags,
                          &options.address[0], &options.address[1]))
        return NULL;
    kb_array *texels = array_of(st, array);
    if (check_capture_on(st, kb_array_device(texels), entered.stream) < 0) return NULL;
    UNLOCKED(err = kb_texture_create(texels, &options, &texture));
    return wrap_kb_texture(module, texture, err);
}

/* Returns (median, spread, least, calls). */
static PyObject *bench(PyObject *module, PyObject *args)
{
    kb_stream *stream;
    PyObject *function;
    double seconds;
    kb_timing t = {sizeof t};
    kb_error *err;
    if (!PyArg_ParseTuple(args, "O&Od", to_stream, &stream, &function, &seconds)) return NULL;
    UNLOCKED(err = kb_bench(stream, call_back, function, seconds, &t));
    return err ? raise_error(PyModule_GetState(module), err)
               : Py_BuildValue("dddL", t.median, t.spread, t.least, t.calls);
}

#define FUNCTION(name, how) {#name, name, METH_##how}

PyMethodDef runtime_functions[] = {
    FUNCTION(choose_device, O),         FUNCTION(gpu_count, NOARGS),
    FUNCTION(describe_device, VARARGS), FUNCTION(free_memory, VARARGS),
    FUNCTION(synchronize, VARARGS),     FUNCTION(release_memory, NOARGS),
    FUNCTION(stream_open, VARARGS),     FUNCTION(enter, VARARGS),
    FUNCTION(stream_handle, O),         FUNCTION(stream_synchronize, O),
    FUNCTION(stream_call, VARARGS),     FUNCTION(stream_record, O),
    FUNCTION(stream_wait, VARARGS),     FUNCTION(event_synchronize, O),
    FUNCTION(event_query, O),           FUNCTION(event_elapsed, VARARGS),
    FUNCTION(graph_begin, VARARGS),     FUNCTION(graph_end, O),
    FUNCTION(graph_launch, O),          FUNCTION(texture_open, VARARGS),
    FUNCTION(bench, VARARGS),           {0},
};
