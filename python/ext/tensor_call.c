/* Gives a tensor function the caller's allocator, and turns its results into the caller's arrays.
 * _runtime/tensor_results.py does what needs Python. */
#include "ext.h"

typedef struct owner { /* The "owner" of kb_allocator. */
    PyObject *object;
    void *impl; /* Or a TensorImpl from torch_allocate that has no Python object yet. */
    torch_factory factory;
} owner;

static void release(void *handle)
{
    owner *own = handle;
    if (own->object) release_object(own->object);
    if (own->impl) torch_release(&own->factory, own->impl);
    free(own);
}

/* Returns the Python object that became `wanted`, which is `value` or inside it; or NULL. */
static PyObject *find_object(const state *st, const kb_value *value, PyObject *object,
                             const kb_value *wanted)
{
    if ((PyObject *)Py_TYPE(object) == st->marked) {
        if (!(object = PyObject_GetAttrString(object, "value"))) return NULL;
        Py_DECREF(object); /* The Marked keeps it. */
        return find_object(st, value, object, wanted);
    }
    if (value == wanted) return object;
    if (value->kind != KB_VALUE_LIST || !(PyList_Check(object) || PyTuple_Check(object)))
        return NULL;
    PyObject *found = NULL;
    for (Py_ssize_t i = 0;
         !found && (size_t)i < value->as.list.count && i < PySequence_Fast_GET_SIZE(object); i++)
        found =
            find_object(st, &value->as.list.items[i], PySequence_Fast_GET_ITEM(object, i), wanted);
    return found;
}

static PyObject *object_of(const tensor_call *t, const kb_value *wanted)
{
    PyObject *found = NULL;
    for (size_t i = 0; !found && i < t->count; i++)
        found = find_object(t->h->st, &t->values[i], t->args[i], wanted);
    return found ? found
                 : raise_format(t->h->st, KB_ERR_VALUE, "a list of arrays changed during the call");
}

/* Returns the first array among `values`, preferring one on a GPU; or `best` if none is better. */
static const kb_value *leading_array(const kb_value *values, size_t count, const kb_value *best)
{
    for (const kb_value *value = values; value < values + count; value++) {
        if (value->kind == KB_VALUE_LIST)
            best = leading_array(value->as.list.items, value->as.list.count, best);
        if (value->kind != KB_VALUE_ARRAY) continue;
        if (!best || (best->as.array.tensor->memory == KB_MEMORY_HOST &&
                      value->as.array.tensor->memory != KB_MEMORY_HOST))
            best = value;
    }
    return best;
}

/* Sets `t->maker`, and returns its KB_ALLOCATOR flags; or -1. */
static int choose_maker(tensor_call *t)
{
    state *st = t->h->st;
    const kb_value *leading = leading_array(t->values, t->count, NULL);
    PyObject *sample = leading ? object_of(t, leading) : Py_None;
    int flags = KB_ALLOCATOR_GPU | KB_ALLOCATOR_VIEWS | KB_ALLOCATOR_RESIZES;
    if (!(t->sample = sample)) return -1;
    if (st->torch.type && PyObject_TypeCheck(sample, st->torch.type)) {
        t->maker = st->torch.support;
        return flags;
    }
    PyObject *about =
        PyObject_CallMethod(st->tensor_results, "maker_for", "Oi", sample, t->h->allows_gradients);
    bool parsed = holder_take(t->h, about) == 0 &&
                  PyArg_ParseTuple(about, "OiO", &t->maker, &flags, &t->convert);
    if (t->convert == Py_None) t->convert = NULL;
    return parsed ? flags : -1;
}

OUT_OF_LINE static PyObject *allocate_in_python(tensor_call *t, kb_tensor *tensor)
{
    if (!t->maker && choose_maker(t) < 0) return NULL;
    PyObject *array =
        PyObject_CallMethod(t->maker, "allocate", "NsiO", to_tuple(tensor->shape, tensor->ndim),
                            kb_dtype_name(tensor->dtype),
                            tensor->memory == KB_MEMORY_HOST ? -1 : tensor->ordinal, Py_None);
    /* Read it with another holder, since the call's would keep even a freed temporary alive. But
     * on a kb.Stream, which the array's framework does not know of, that is needed. */
    holder brief;
    kb_value value;
    holder_init(&brief, t->h->st);
    brief.on = t->h->on;
    if (!array || to_value(&brief, array, &value) < 0 ||
        (brief.on && holder_keep(t->h, array) < 0)) {
        Py_CLEAR(array);
    } else if (value.kind == KB_VALUE_ARRAY) {
        tensor->data = value.as.array.tensor->data;
        tensor->byte_offset = value.as.array.tensor->byte_offset;
    } else {
        Py_SETREF(array, PyErr_Format(PyExc_TypeError, "allocating gave %R, not an array", array));
    }
    holder_release(&brief);
    return array;
}

static void *allocate(void *context, kb_tensor *tensor)
{
    tensor_call *t = context;
    const torch_state *torch = &t->h->st->torch;
    owner *own = malloc(sizeof *own);
    if (!own) return NULL;
    *own = (owner){.factory = torch->factory};
    if (t->maker && t->maker == torch->support && !t->h->on &&
        (own->impl = torch_allocate(torch, tensor)))
        return own;
    PyGILState_STATE gil = PyGILState_Ensure();
    own->object = allocate_in_python(t, tensor);
    kb_error_free(t->failure);
    t->failure = own->object ? NULL : error_from_exception();
    PyGILState_Release(gil);
    if (own->object) return own;
    free(own);
    return NULL;
}

static void *keep(void *context, const kb_value *argument)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *object = object_of(context, argument);
    owner *own = object ? malloc(sizeof *own) : NULL;
    if (own) *own = (owner){Py_NewRef(object)};
    PyErr_Clear();
    PyGILState_Release(gil);
    return own;
}

static int setting(void *context, kb_setting which)
{
    const tensor_call *t = context;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *number = PyObject_CallMethod(t->maker, "setting", "i", which);
    long value = number ? PyLong_AsLong(number) : 0;
    if (PyErr_Occurred()) PyErr_WriteUnraisable(t->maker);
    Py_XDECREF(number);
    PyGILState_Release(gil);
    return (int)value;
}

void tensor_call_init(tensor_call *t, holder *h, PyObject *const *args, const kb_value *values,
                      size_t count, PyObject *maker)
{
    *t = (tensor_call){{sizeof t->allocator, t, allocate, keep, release, t, KB_ALLOCATOR_GPU},
                       h,
                       args,
                       values,
                       count,
                       maker};
}

int tensor_call_choose_results(tensor_call *t)
{
    int flags = choose_maker(t);
    t->allocator.flags = (unsigned)flags;
    t->allocator.family = t->maker;
    if (flags >= 0 && (flags & KB_ALLOCATOR_RESIZES)) t->allocator.setting = setting; /* PyTorch. */
    return flags < 0 ? -1 : 0;
}

kb_error *tensor_call_end(tensor_call *t, kb_error *err)
{
    kb_error_free(err && t->failure ? err : t->failure);
    return err && t->failure ? t->failure : err;
}

static PyObject *array_of_result(const tensor_call *t, const kb_returned_tensor *returned)
{
    state *st = t->h->st;
    owner *own = returned->owner;
    if (own && own->impl) {
        void *impl = own->impl;
        own->impl = NULL;
        own->object = torch_wrap(&st->torch, impl);
    }
    PyObject *base = own ? own->object : object_of(t, returned->argument);
    if (!base) return NULL;
    const kb_tensor *tensor = &returned->tensor;
    PyObject *array = returned->is_whole
                          ? Py_NewRef(base)
                          : PyObject_CallMethod(st->tensor_results, "view", "ONNKsi", base,
                                                to_tuple(tensor->shape, tensor->ndim),
                                                to_tuple(tensor->strides, tensor->ndim),
                                                (unsigned long long)tensor->byte_offset,
                                                kb_dtype_name(tensor->dtype), own != NULL);
    if (array && own && returned->is_on_device && tensor->memory == KB_MEMORY_HOST &&
        t->maker == st->torch.support &&
        status_of(PyObject_CallMethod(t->maker, "note_on_device", "OO", array,
                                      t->h->allows_gradients ? Py_None : t->sample)) < 0)
        Py_CLEAR(array);
    if (array && own && t->convert) Py_SETREF(array, PyObject_CallOneArg(t->convert, array));
    return array;
}

static PyObject *from_tensors(const tensor_call *t, NativeModuleObject *native,
                              const kb_value *value)
{
    if (value->kind == KB_VALUE_ARRAY) {
        const kb_returned_tensor *returned = (const kb_returned_tensor *)value->as.array.tensor;
        PyObject *array = array_of_result(t, returned);
        if (array && (value->flags & KB_VALUE_GRADIENT) && !returned->argument)
            Py_SETREF(array, PyObject_CallMethod(t->h->st->tensor_results, "refusing_backward", "O",
                                                 array));
        return array;
    }
    if (value->kind != KB_VALUE_LIST || value->type || (value->flags & KB_VALUE_SHARED))
        return from_value(native, t->h->arrays, value);
    PyObject *items = PyList_New(0);
    for (size_t i = 0; items && i < value->as.list.count; i++)
        list_append(&items, from_tensors(t, native, &value->as.list.items[i]));
    if (items && (value->flags & KB_VALUE_READ_ONLY)) Py_SETREF(items, PyList_AsTuple(items));
    return items;
}

PyObject *tensor_call_result(const tensor_call *t, NativeModuleObject *native,
                             const kb_result *result)
{
    state *st = t->h->st;
    /* The results come first, since a view of an argument needs that argument as it was. */
    PyObject *returned = from_tensors(t, native, kb_result_value(result));
    const kb_returned_tensor *resized;
    const kb_value *argument;
    for (size_t i = 0; returned && (resized = kb_result_resized(result, i, &argument)); i++) {
        PyObject *target = object_of(t, argument);
        if (!target || status_of(PyObject_CallMethod(st->tensor_results, "become", "ON", target,
                                                     array_of_result(t, resized))) < 0)
            Py_CLEAR(returned);
    }
    if (returned && PyList_GET_SIZE(st->warnings) &&
        status_of(PyObject_CallFunction(st->issue_warnings, "i", 1)) < 0)
        Py_CLEAR(returned);
    return returned;
}
