/* Runs an op on NumPy, PyTorch, CuPy or kernbind arrays, and makes its outputs of the same kind. */
#include "ext.h"

/* The most arrays that a contract can have, plus one temporary allocation for each. */
enum { MOST_ALLOCATIONS = 128 };

typedef struct run_state {
    const OpObject *self;
    holder *h;
    PyObject *allocator; /* Makes the outputs. See ALLOCATORS in _base/readers.py. */
    PyObject *const *inputs;
    const kb_value *values;
    PyThreadState *thread;
    bool may_cast; /* PyTorch's autocast is on, and may still have to cast the inputs. */
    size_t count;
    struct made {
        size_t index;
        void *impl; /* A TensorImpl from torch_allocate; or else NULL, and `object` is set. */
        PyObject *object;
    } made[MOST_ALLOCATIONS];
} run_state;

/* Returns the input from which a `void *` output of structs takes its dtype, or NULL. That is the
 * input named by the output's `generic`. An op with several overloads may name none, and then the
 * first input whose structs have the right size is used. */
static PyObject *input_with_records(const run_state *a, size_t output, kb_dtype dtype)
{
    const kb_op *op = a->self->op;
    size_t first = a->self->input_count;
    while (kb_op_item_at(op, first)->role == KB_ROLE_SCALAR) first++;
    const char *name = kb_op_item_at(op, first + output)->generic;
    PyObject *found = NULL;
    for (size_t i = 0; i < a->self->input_count; i++) {
        kb_dtype own = a->values[i].as.array.tensor->dtype;
        if (own.code != dtype.code || own.lanes != dtype.lanes) continue;
        if (!found || (name && !strcmp(name, kb_op_item_at(op, i)->name))) found = a->inputs[i];
    }
    return found;
}

/* Returns the allocator's `record`: for an array of structs, a dtype or (module, C type). */
static PyObject *record_source(const run_state *a, size_t output, const kb_type *element,
                               kb_dtype dtype)
{
    if (dtype.code != KB_DTYPE_RECORD) return Py_NewRef(Py_None);
    PyObject *input =
        kb_type_kind(element) == KB_KIND_VOID ? input_with_records(a, output, dtype) : NULL;
    if (input) return PyObject_GetAttrString(input, "dtype");
    return Py_BuildValue("ON", a->self->native, PyLong_FromVoidPtr((void *)element));
}

OUT_OF_LINE static PyObject *allocate_in_python(run_state *a, size_t index, const kb_type *element,
                                                kb_tensor *tensor)
{
    PyObject *array = PyObject_CallMethod(
        a->allocator, "allocate", "NsiN", to_tuple(tensor->shape, tensor->ndim),
        kb_dtype_name(tensor->dtype), tensor->memory == KB_MEMORY_HOST ? -1 : tensor->ordinal,
        record_source(a, index, element, tensor->dtype));
    kb_value *value = array ? holder_alloc(a->h, sizeof *value) : NULL;
    if (!value || to_value(a->h, array, value) < 0) {
        Py_XDECREF(array);
        return NULL;
    }
    if (value->kind == KB_VALUE_ARRAY) { /* If not, the core refuses the NULL `data`. */
        tensor->data = value->as.array.tensor->data;
        tensor->byte_offset = value->as.array.tensor->byte_offset;
    }
    return array;
}

static int allocate(void *context, size_t index, const kb_type *element, kb_tensor *tensor)
{
    run_state *a = context;
    const torch_state *torch = &a->h->st->torch;
    struct made made = {index,
                        a->allocator == torch->support ? torch_allocate(torch, tensor) : NULL};
    if (!made.impl) {
        PyEval_RestoreThread(a->thread);
        made.object = allocate_in_python(a, index, element, tensor);
        a->thread = PyEval_SaveThread();
        if (!made.object) return -1;
    }
    a->made[a->count++] = made;
    return 0;
}

static PyObject *allocator_for(const state *st, PyObject *array)
{
    if (Py_TYPE(array) == st->torch.type) return st->torch.support;
    return PyDict_GetItem(st->allocators, (PyObject *)Py_TYPE(array));
}

/* Returns the one allocator that the inputs and `out` all have; or NULL if there is none. */
static PyObject *common_allocator(const OpObject *self, PyObject *const *inputs, PyObject *out)
{
    const state *st = self->native->st;
    bool several = out && PyTuple_Check(out);
    size_t count = self->input_count + (several ? (size_t)PyTuple_GET_SIZE(out) : out != NULL);
    PyObject *allocator = NULL;
    for (size_t i = 0; i < count; i++) {
        PyObject *array = i < self->input_count ? inputs[i]
                          : several ? PyTuple_GET_ITEM(out, (Py_ssize_t)(i - self->input_count))
                                    : out;
        PyObject *own = allocator_for(st, array);
        if (!own || (allocator && own != allocator)) return NULL;
        allocator = own;
    }
    return allocator;
}

static bool is_plain(const kb_value *value, bool may_be_array)
{
    bool plain = value->kind != KB_VALUE_OTHER && value->kind != KB_VALUE_REFUSED &&
                 (may_be_array || value->kind != KB_VALUE_ARRAY);
    if (value->kind == KB_VALUE_LIST || value->kind == KB_VALUE_RECORD)
        for (size_t i = 0; i < value->as.list.count; i++)
            plain = plain && is_plain(&value->as.list.items[i], may_be_array);
    return plain;
}

/* Returns whether two inputs that share a template parameter differ in dtype. Under autocast they
 * are cast first: trying the call as it is would compile an instance that may never be used. */
OUT_OF_LINE static bool has_mixed_inputs(const OpObject *self, const kb_value *values)
{
    for (size_t i = 0; i < self->input_count; i++)
        for (size_t j = 0; j < i; j++) {
            const char *own = kb_op_item_at(self->op, i)->generic,
                       *other = kb_op_item_at(self->op, j)->generic;
            if (own && other && *own && !strcmp(own, other) &&
                memcmp(&values[i].as.array.tensor->dtype, &values[j].as.array.tensor->dtype,
                       sizeof(kb_dtype)) != 0)
                return true;
        }
    return false;
}

/* Returns the op's outputs, and takes a->made. `out` is NULL, or the array or tuple in out=. */
static PyObject *collect(run_state *a, PyObject *out, bool failed)
{
    const OpObject *self = a->self;
    Py_ssize_t count = (Py_ssize_t)self->output_count;
    PyTypeObject *type = (PyTypeObject *)self->result_type;
    PyObject *result = failed || count == 1 ? NULL
                       : type               ? type->tp_alloc(type, count)
                                            : PyTuple_New(count);
    failed |= count > 1 && !result;
    for (Py_ssize_t i = 0; out && !failed && i < count; i++) {
        PyObject *array = Py_NewRef(PyTuple_Check(out) ? PyTuple_GET_ITEM(out, i) : out);
        if (count == 1)
            result = array;
        else
            PyTuple_SET_ITEM(result, i, array);
    }
    for (const struct made *made = a->made; made < a->made + a->count; made++) {
        PyObject *array = made->impl ? torch_wrap(&a->h->st->torch, made->impl) : made->object;
        failed |= !array || (a->h->on && holder_keep(a->h, array) < 0);
        if (failed || made->index >= self->output_count)
            Py_XDECREF(array);
        else if (count == 1)
            result = array;
        else
            PyTuple_SET_ITEM(result, (Py_ssize_t)made->index, array);
    }
    if (failed) Py_CLEAR(result);
    return result;
}

/* Bumps the PyTorch version counters of `out`, then returns the result or raises. Takes `err`. */
static PyObject *finish(run_state *a, kb_value *outputs, size_t given, PyObject *out, kb_error *err)
{
    bool failed = err != NULL, raised = PyErr_Occurred(); /* The allocator may have raised. */
    if (out && may_have_written(err)) {
        for (size_t i = 0; i < given; i++) outputs[i].flags |= KB_VALUE_WRITTEN;
        raised = torch_bump_versions(a->h) < 0;
    }
    PyObject *type = NULL, *error = NULL, *traceback = NULL;
    if (raised) PyErr_Fetch(&type, &error, &traceback);
    PyObject *result = collect(a, out, failed || raised);
    if (!raised) return err ? raise_error(a->h->st, err) : result;
    kb_error_free(err);
    PyErr_Restore(type, error, traceback);
    return NULL;
}

static PyObject *run(run_state *a, PyObject *const *args, size_t positional, PyObject *names,
                     PyObject *out)
{
    const OpObject *self = a->self;
    holder *h = a->h;
    kb_op_call call = {sizeof call, .allocate = allocate, .context = a};
    if (h->st->pending) pending_sweep(h->st);
    if (h->st->stream_type) call.on = h->on = entered_stream();
    kb_value *values = to_values(h, args, positional, names, &call.count), *outputs = NULL;
    if (!values) return NULL;
    for (size_t i = 0; h->only_plain && i < call.count; i++)
        if (!is_plain(&values[i], i < self->input_count || (out && i + 1 == call.count)))
            Py_RETURN_NOTIMPLEMENTED;
    if (a->may_cast && has_mixed_inputs(self, values)) Py_RETURN_NOTIMPLEMENTED;
    if (out) {
        outputs = &values[--call.count];
        call.output_count = outputs->kind == KB_VALUE_LIST ? outputs->as.list.count : 1;
        if (outputs->kind == KB_VALUE_LIST) outputs = outputs->as.list.items;
        if (call.output_count != self->output_count) Py_RETURN_NOTIMPLEMENTED;
    }
    a->values = call.args = values;
    call.outputs = outputs;
    if (a->allocator != h->st->torch.support && !h->has_device_array) call.flags = KB_OP_RECORDS;
    if (!h->has_device_array && !h->has_own_array && !h->on && self->native->ordinal >= 0 &&
        current_stream(self->native, &call.stream) < 0)
        return NULL;
    if ((h->has_own_array || h->on) &&
        check_capture_on(h->st, h->on ? kb_stream_device(h->on) : h->own_device, h->on) < 0)
        return NULL;
    if (native_await(self->native, false) < 0) return NULL;
    /* A tensor function's temporaries on a GPU come from the framework, so its graphs own them. */
    tensor_call tensors;
    tensors.failure = NULL;
    if (h->has_device_array) {
        tensor_call_init(&tensors, h, args, values, call.count,
                         a->allocator == h->st->torch.support ? a->allocator : NULL);
        call.allocator = &tensors.allocator;
    }
    a->thread = PyEval_SaveThread();
    kb_error *err = kb_op_run(self->op, &call);
    PyEval_RestoreThread(a->thread);
    if (tensors.failure) err = tensor_call_end(&tensors, err);
    PyObject *result = finish(a, outputs, call.output_count, out, err);
    if (result && h->on && keep_for_stream(h, args, call.count + (out != NULL)) < 0)
        Py_CLEAR(result);
    return result;
}

/* Returns whether any of the op's argument names is not ASCII. Python changes some characters in
 * keywords, such as µ, and only Op.__call__ can match those to the source's spelling. */
OUT_OF_LINE static bool has_non_ascii_names(const kb_op *op)
{
    const kb_op_item *item;
    for (size_t i = 0; (item = kb_op_item_at(op, i)); i++)
        for (const char *at = item->name; *at; at++)
            if (*at & 0x80) return true;
    return false;
}

PyObject *op_run(const OpObject *self, PyObject *const *args, size_t positional, PyObject *names,
                 PyObject *allocator)
{
    state *st = self->native->st;
    Py_ssize_t named = names ? PyTuple_GET_SIZE(names) : 0;
    /* If `out` is given but is not the last keyword, leave the call to Python code. */
    bool has_out = false;
    for (Py_ssize_t i = 0; i < named; i++) {
        if (has_out) Py_RETURN_NOTIMPLEMENTED;
        has_out = !PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(names, i), "out");
    }
    PyObject *out = has_out ? args[positional + (size_t)named - 1] : NULL;
    if (positional < self->input_count) Py_RETURN_NOTIMPLEMENTED;

    holder h;
    run_state a; /* Not zeroed, since `made` is large. */
    a.self = self;
    a.h = &h;
    a.inputs = args;
    a.count = 0;
    a.allocator = allocator ? allocator : common_allocator(self, args, out);
    bool skips_dispatcher = !allocator && a.allocator == st->torch.support;
    if (!a.allocator || (skips_dispatcher && !torch_is_plain_eager(&st->torch)))
        Py_RETURN_NOTIMPLEMENTED;
    if (self->has_state && !allocator && !out &&
        !strcmp(Py_TYPE(args[0])->tp_name, "numpy.ndarray")) {
        /* The op uses module variables, so if a framework is tracing, its graph must record the
         * call even though NumPy inputs are constants. */
        PyObject *framework = PyObject_CallNoArgs(st->tracing_framework);
        if (!framework) return NULL;
        bool is_traced = framework != Py_None;
        Py_DECREF(framework);
        if (is_traced) Py_RETURN_NOTIMPLEMENTED;
    }
    a.may_cast = skips_dispatcher && torch_is_autocasting(&st->torch);
    if (a.may_cast && self->has_operator) Py_RETURN_NOTIMPLEMENTED;
    holder_init(&h, st);
    h.only_plain = !allocator;
    PyObject *result = run(&a, args, positional, names, out);
    holder_release(&h);
    if (result || !PyErr_ExceptionMatches(PyExc_TypeError)) return result;
    /* Let Python code retry after a TypeError that autocast or respelled keywords may fix. */
    if (!a.may_cast && !(names && !allocator && has_non_ascii_names(self->op))) return NULL;
    PyErr_Clear();
    Py_RETURN_NOTIMPLEMENTED;
}
