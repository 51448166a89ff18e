/* OpBase, which wraps a kb_op for _op/op.py.
 *
 * A subclass defines `__call__` in Python. That method handles every call, and is what a tracer
 * such as torch.compile reads. The interpreter calls the vectorcall slot instead, which runs an op
 * on plain arrays without Python code, and passes every other call to `__call__`. */
#include "ext.h"

#include <structmember.h>

static PyObject *run_followed(const OpObject *self, PyObject *const *args, size_t positional,
                              PyObject *names)
{
    PyObject *op = PyObject_CallNoArgs(self->followed),
             *result = !op             ? NULL
                       : op == Py_None ? Py_NewRef(Py_NotImplemented)
                                       : op_run((OpObject *)op, args, positional, names, NULL);
    Py_XDECREF(op);
    return result;
}

static PyObject *op_vectorcall(PyObject *self, PyObject *const *args, size_t nargsf,
                               PyObject *names)
{
    const OpObject *op = (OpObject *)self;
    size_t positional = (size_t)PyVectorcall_NARGS(nargsf);
    PyObject *result = op->followed ? run_followed(op, args, positional, names)
                                    : op_run(op, args, positional, names, NULL);
    if (result != Py_NotImplemented) return result;
    Py_DECREF(result);
    PyObject *general = PyObject_GetAttrString(self, "__call__");
    result = general ? PyObject_Vectorcall(general, args, nargsf, names) : NULL;
    Py_XDECREF(general);
    return result;
}

static PyObject *op_init_subclass(PyObject *type, PyObject *Py_UNUSED(args))
{
    ((PyTypeObject *)type)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    Py_RETURN_NONE;
}

/* Makes `self` wrap `op`, or raises `err`. Takes both. */
static PyObject *adopt(OpObject *self, NativeModuleObject *native, kb_op *op, kb_error *err)
{
    if (err) return raise_error(native->st, err);
    if (self->op) {
        kb_op_release(op);
        return raise_format(native->st, KB_ERR_TYPE, "the op is already defined");
    }
    self->native = (NativeModuleObject *)Py_NewRef(native);
    self->op = op;
    self->vectorcall = op_vectorcall;
    UNLOCKED(self->has_state = kb_module_has_state(native->module) || kb_op_is_stateful(op));
    const kb_op_item *item;
    for (size_t i = 0; (item = kb_op_item_at(op, i)); i++) {
        self->input_count += item->role == KB_ROLE_INPUT;
        self->output_count += item->role == KB_ROLE_OUTPUT;
    }
    Py_RETURN_NONE;
}

static PyObject *op_define(PyObject *self, PyObject *const *args, Py_ssize_t positional,
                           PyObject *names)
{
    kb_op_options o = {sizeof o};
    if (positional != 2 ||
        !PyArg_ParseTuple(args[1], "szzzzzzzzz", &o.contract, &o.threads, &o.grid, &o.block,
                          &o.shared, &o.condition, &o.scratch, &o.zeros, &o.host, &o.success))
        return NULL;
    const FunctionObject *function = (FunctionObject *)args[0];
    kb_op *op = NULL;
    kb_error *err = NULL;
    holder h;
    holder_init(&h, function->native->st);
    o.bind = to_values(&h, args + 2, 0, names, &o.bind_count);
    if (o.bind) UNLOCKED(err = kb_op_create(function->function, &o, &op));
    holder_release(&h);
    return o.bind ? adopt((OpObject *)self, function->native, op, err) : NULL;
}

static PyObject *op_restore(PyObject *self, PyObject *args)
{
    NativeModuleObject *native;
    const char *bytes;
    Py_ssize_t size;
    kb_op *op;
    kb_error *err;
    if (!PyArg_ParseTuple(args, "Oy#", &native, &bytes, &size)) return NULL;
    UNLOCKED(err = kb_op_restore(native->module, bytes, (size_t)size, &op));
    return adopt((OpObject *)self, native, op, err);
}

/* Makes the calls that need no Python code run the op `other`, for as long as `other` lives. */
static PyObject *op_follow(PyObject *object, PyObject *other)
{
    OpObject *self = (OpObject *)object;
    PyObject *followed = PyWeakref_NewRef(other, NULL);
    if (!followed) return NULL;
    Py_XSETREF(self->followed, followed);
    self->vectorcall = op_vectorcall;
    Py_RETURN_NONE;
}

static PyObject *op_share(PyObject *self, PyObject *object)
{
    const OpObject *other = (OpObject *)object;
    kb_op_retain(other->op);
    return adopt((OpObject *)self, other->native, other->op, NULL);
}

/* Returns (name, saved bytes, can_capture, the contract's items). */
static PyObject *op_describe(PyObject *self, PyObject *Py_UNUSED(args))
{
    const kb_op *op = ((OpObject *)self)->op;
    PyObject *items = PyList_New(0);
    const kb_op_item *item;
    for (size_t i = 0; items && (item = kb_op_item_at(op, i)); i++)
        list_append(&items, Py_BuildValue("siIszi", item->name, item->role, item->flags,
                                          item->dtype.bits ? kb_dtype_name(item->dtype) : "",
                                          item->generic, item->updates));
    size_t size;
    const char *saved = kb_op_save(op, &size);
    return Py_BuildValue("sy#NN", kb_op_name(op), saved, (Py_ssize_t)size,
                         PyBool_FromLong(kb_op_can_capture(op)), items);
}

static PyObject *op_had_name(PyObject *self, PyObject *name)
{
    const char *text = PyUnicode_AsUTF8(name);
    return text ? PyBool_FromLong(kb_op_had_name(((OpObject *)self)->op, text)) : NULL;
}

static PyObject *op_is_stateful(PyObject *self, PyObject *Py_UNUSED(args))
{
    int answer;
    UNLOCKED(answer = kb_op_is_stateful(((OpObject *)self)->op));
    return PyBool_FromLong(answer);
}

/* Publishes the op, and returns its name. `stored` is True if the name will be saved to a file. */
static PyObject *op_publish(PyObject *object, PyObject *stored)
{
    const OpObject *self = (OpObject *)object;
    const char *name;
    kb_error *err;
    UNLOCKED(err = (stored == Py_True ? kb_op_publish_stored : kb_op_publish)(self->op, &name));
    return err ? raise_error(self->native->st, err) : PyUnicode_FromString(name);
}

static PyObject *op_rename(PyObject *object, PyObject *name)
{
    const OpObject *self = (OpObject *)object;
    const char *text = PyUnicode_AsUTF8(name);
    return text ? none_or_raise(self->native->st, kb_op_rename(self->op, text)) : NULL;
}

static PyObject *op_withdraw(PyObject *Py_UNUSED(self), PyObject *name)
{
    const char *text = PyUnicode_AsUTF8(name);
    if (text) kb_op_withdraw(text);
    return text ? Py_NewRef(Py_None) : NULL;
}

/* _infer(outputs, *args, **named), where `outputs` is a tuple of the caller's output arrays. */
static PyObject *op_infer(PyObject *object, PyObject *const *args, Py_ssize_t positional,
                          PyObject *names)
{
    const OpObject *self = (OpObject *)object;
    kb_result *result = NULL;
    kb_error *err = NULL;
    size_t count;
    holder h;
    holder_init(&h, self->native->st);
    const kb_value *values = to_values(&h, args, (size_t)positional, names, &count);
    if (values)
        UNLOCKED(err = kb_op_infer(self->op,
                                   &(kb_op_call){sizeof(kb_op_call), values + 1, count - 1,
                                                 values->as.list.items, values->as.list.count},
                                   &result));
    PyObject *answer = err      ? raise_error(h.st, err)
                       : result ? from_value(self->native, NULL, kb_result_value(result))
                                : NULL;
    kb_result_free(result);
    holder_release(&h);
    return answer;
}

static kb_error *report(void *function, size_t index, double milliseconds, const char *rejection)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *none = PyObject_CallFunction(function, "ndN", (Py_ssize_t)index, milliseconds,
                                           rejection ? decode_text(rejection) : Py_NewRef(Py_None));
    kb_error *err = none ? NULL : error_from_exception();
    Py_XDECREF(none);
    PyGILState_Release(gil);
    return err;
}

/* Converts a list of (block size as text or None, dict of parameters) to tuning candidates. */
static kb_candidate *to_candidates(holder *h, const kb_value *list)
{
    kb_candidate *candidates = holder_alloc(h, list->as.list.count * sizeof *candidates);
    for (size_t i = 0; candidates && i < list->as.list.count; i++) {
        const kb_value *pair = list->as.list.items[i].as.list.items;
        candidates[i] =
            (kb_candidate){pair[0].kind == KB_VALUE_STRING ? pair[0].as.string.text : NULL,
                           pair[1].as.list.items, pair[1].as.list.count};
    }
    return candidates;
}

/* _tune(report, candidates, *args): returns the index of the fastest candidate. */
static PyObject *op_tune(PyObject *object, PyObject *const *args, Py_ssize_t positional,
                         PyObject *names)
{
    const OpObject *self = (OpObject *)object;
    if (native_await(self->native, false) < 0) return NULL;
    size_t count, winner = 0;
    kb_error *err = NULL;
    holder h;
    holder_init(&h, self->native->st);
    h.on = entered_stream();
    const kb_value *values = to_values(&h, args + 1, (size_t)positional - 1, names, &count);
    if (values && values->kind != KB_VALUE_LIST) {
        raise_format(h.st, KB_ERR_TYPE, "a candidate %s", values->as.string.text);
        values = NULL;
    }
    const kb_candidate *candidates = values ? to_candidates(&h, values) : NULL;
    if (candidates)
        UNLOCKED(
            err = kb_op_tune(self->op,
                             (&(kb_op_call){sizeof(kb_op_call), values + 1, count - 1, .on = h.on}),
                             (&(kb_tune_options){sizeof(kb_tune_options), candidates,
                                                 values->as.list.count, report, args[0]}),
                             &winner));
    holder_release(&h);
    return err ? raise_error(h.st, err) : candidates ? PyLong_FromSize_t(winner) : NULL;
}

/* _run(allocator, *args, **named): see op_run. */
static PyObject *op_run_any(PyObject *self, PyObject *const *args, Py_ssize_t positional,
                            PyObject *names)
{
    return op_run((OpObject *)self, args + 1, (size_t)positional - 1, names, args[0]);
}

static PyObject *op_run_plain(PyObject *self, PyObject *const *args, Py_ssize_t positional,
                              PyObject *names)
{
    return op_run((OpObject *)self, args, (size_t)positional, names, NULL);
}

static int op_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((OpObject *)self)->native);
    Py_VISIT(((OpObject *)self)->result_type);
    return 0;
}

static void op_dealloc(PyObject *object)
{
    OpObject *self = (OpObject *)object;
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    kb_op_release(self->op);
    Py_XDECREF(self->native);
    Py_XDECREF(self->result_type);
    Py_XDECREF(self->followed);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {
    {"__init_subclass__", op_init_subclass, METH_CLASS | METH_NOARGS},
    {"_define", FAST(op_define)},
    {"_restore", op_restore, METH_VARARGS},
    {"_follow", op_follow, METH_O},
    {"_share", op_share, METH_O},
    {"_describe", op_describe, METH_NOARGS},
    {"_had_name", op_had_name, METH_O},
    {"_is_stateful", op_is_stateful, METH_NOARGS},
    {"_publish", op_publish, METH_O},
    {"_rename", op_rename, METH_O},
    {"_withdraw", op_withdraw, METH_O},
    {"_infer", FAST(op_infer)},
    {"_tune", FAST(op_tune)},
    {"_run", FAST(op_run_any)},
    {"_run_plain", FAST(op_run_plain)},
    {0},
};
static PyMemberDef members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(OpObject, vectorcall), READONLY},
    {"_native", T_OBJECT_EX, offsetof(OpObject, native), READONLY},
    {"_result_type", T_OBJECT, offsetof(OpObject, result_type)},
    {"_has_operator", T_BOOL, offsetof(OpObject, has_operator)},
    {0}};
static PyType_Slot slots[] = {
    {Py_tp_new, (void *)PyType_GenericNew},
    {Py_tp_dealloc, (void *)op_dealloc},
    {Py_tp_traverse, (void *)op_traverse},
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {0},
};

PyType_Spec op_spec = {"kernbind._core.OpBase", sizeof(OpObject), 0,
                       Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE, slots};
