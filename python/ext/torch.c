/* PyTorch tensors, read without running Python code. _torch.py explains how, and is the fallback.
 */
#include "ext.h"

int torch_attach(state *st, PyObject *support)
{
    torch_state *torch = &st->torch;
    if (torch->support) return 0;
    PyObject *type, *exchange, *native = PyObject_GetAttrString(support, "native");
    unsigned long long impl_offset, keys_offset, requires_grad, bump_version, describe;
    bool parsed =
        native && PyArg_ParseTuple(native, "O!OKKKKK", &PyType_Type, &type, &exchange, &impl_offset,
                                   &keys_offset, &requires_grad, &bump_version, &describe);
    Py_XDECREF(native); /* `support` keeps its items. */
    if (!parsed) return -1;
    const kb_dlpack_exchange *table = PyCapsule_IsValid(exchange, "dlpack_exchange_api")
                                          ? PyCapsule_GetPointer(exchange, "dlpack_exchange_api")
                                          : NULL;
    *torch = (torch_state){Py_NewRef(support),
                           (PyTypeObject *)type,
                           table && table->major == KB_DLPACK_MAJOR && table->borrow_tensor ? table
                                                                                            : NULL,
                           impl_offset,
                           keys_offset,
                           (bool (*)(const void *))(uintptr_t)requires_grad,
                           (void (*)(void *const *))(uintptr_t)bump_version,
                           (torch_describe *)(uintptr_t)describe};
    return 0;
}

/* `known` is the index of `keys` among the plain sets, or their count. */
OUT_OF_LINE static int check_in_python(torch_state *torch, PyObject *object, uint64_t keys,
                                       size_t known, bool *out_versioned)
{
    PyObject *versioned = PyObject_CallMethod(torch->support, "check", "O", object);
    if (!versioned) return -1;
    *out_versioned = versioned == Py_True;
    Py_DECREF(versioned);
    if (torch->impl_offset && known == torch->plain_count && known < PLAIN_KEY_SETS) {
        torch->plain[known].keys = keys;
        torch->plain[known].versioned = *out_versioned;
        torch->plain_count++;
    }
    return 0;
}

/* Refuses a tensor whose memory is not its value, or that autograd is tracking. */
static int check(torch_state *torch, PyObject *object, void *impl, bool *out_versioned)
{
    uint64_t keys = 0;
    if (impl) memcpy(&keys, (char *)impl + torch->keys_offset, sizeof keys);
    size_t known = 0;
    while (known < torch->plain_count && torch->plain[known].keys != keys) known++;
    if (known == torch->plain_count || torch->requires_grad(impl))
        return check_in_python(torch, object, keys, known, out_versioned);
    *out_versioned = torch->plain[known].versioned;
    return 0;
}

/* The exchange table calls the same function, but copies the tensor's handle first, and each copy
 * and its release take the GIL anew. On a failure it is asked anyway, for the exception. */
static bool describe_directly(const torch_state *torch, void *impl, kb_tensor *out)
{
#ifdef KB_HAS_CXX
    return torch->describe && torch_try_describe(torch->describe, impl, out);
#else
    (void)torch, (void)impl, (void)out;
    return false;
#endif
}

static int borrow(holder *h, PyObject *object, void *impl, kb_value *out)
{
    const kb_dlpack_exchange *exchange = h->st->torch.exchange;
    kb_tensor *tensor = holder_alloc(h, sizeof *tensor);
    if (!tensor || (!describe_directly(&h->st->torch, impl, tensor) &&
                    exchange->borrow_tensor(object, tensor)))
        return -1;
    out->kind = KB_VALUE_ARRAY;
    out->as.array.tensor = tensor;
    if (tensor->memory != KB_MEMORY_CUDA) return 0;
    if (tensor->ordinal != h->torch_stream.ordinal &&
        exchange->current_stream(tensor->memory, tensor->ordinal, &h->torch_stream.handle))
        return -1;
    h->torch_stream.ordinal = tensor->ordinal;
    h->has_device_array = true;
    out->as.array.stream = h->torch_stream.handle;
    return 0;
}

OUT_OF_LINE static int export_in_python(holder *h, PyObject *object, kb_value *out)
{
    PyObject *capsule, *pair = PyObject_CallMethod(h->st->torch.support, "export", "O", object);
    unsigned long long stream;
    int status = pair && PyArg_ParseTuple(pair, "OK", &capsule, &stream)
                     ? read_capsule(h, capsule, (void *)(uintptr_t)stream, out)
                     : -1;
    Py_XDECREF(pair);
    return status;
}

int read_tensor(holder *h, PyObject *object, kb_value *out)
{
    torch_state *torch = &h->st->torch;
    void *impl = torch->impl_offset ? *(void **)((char *)object + torch->impl_offset) : NULL;
    bool versioned;
    if (check(torch, object, impl, &versioned) < 0 ||
        (torch->exchange ? borrow(h, object, impl, out) : export_in_python(h, object, out)) < 0)
        return -1;
    if (!versioned) return 0;
    seen_tensor *seen = holder_alloc(h, sizeof *seen);
    if (!seen) return -1;
    *seen = (seen_tensor){h->tensors, out, object, impl};
    h->tensors = seen;
    return 0;
}

int torch_bump_versions(holder *h)
{
    const torch_state *torch = &h->st->torch;
    for (seen_tensor *seen = h->tensors; seen; seen = seen->next) {
        /* Only an array that the function itself replaced has lost its flag. */
        if (!(seen->value->flags & (KB_VALUE_WRITTEN | KB_VALUE_REPLACED))) continue;
        if (seen->impl) {
            torch->bump_version(&seen->impl);
            continue;
        }
        PyObject *none = PyObject_CallMethod(torch->support, "bump_version", "O", seen->object);
        if (!none) return -1;
        Py_DECREF(none);
    }
    return 0;
}
