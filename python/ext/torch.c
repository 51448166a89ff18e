/* PyTorch tensors, read without running Python code. _torch.py explains how, and is the fallback.
 */
#include "ext.h"

static int attach_for_ops(torch_state *torch)
{
    PyObject *found = PyObject_GetAttrString(torch->support, "for_ops"), *types, *name, *number;
    unsigned long long empty_cpu, empty_cuda, wrap, harmless, autocast = 0;
    bool parsed = found && PyArg_ParseTuple(found, "KKKO!KO!U|K", &empty_cpu, &empty_cuda, &wrap,
                                            &PyDict_Type, &types, &harmless, &PyDict_Type,
                                            &torch->forward_ad, &torch->level_name, &autocast);
    Py_XDECREF(found);
    if (!parsed) return -1;
    torch->factory = (torch_factory){empty_cpu, empty_cuda, wrap};
    torch->harmless_keys = harmless;
    torch->autocast_keys = autocast;
    for (Py_ssize_t at = 0; PyDict_Next(types, &at, &name, &number);) {
        kb_dtype dtype = kb_dtype_named(PyUnicode_AsUTF8(name));
        torch->scalar_types[dtype.code][dtype.bits / 8] = (int8_t)(PyLong_AsLong(number) + 1);
    }
    return 0;
}

int torch_attach(state *st, PyObject *support)
{
    torch_state *torch = &st->torch;
    if (torch->support) return 0;
    PyObject *type, *exchange, *native = PyObject_GetAttrString(support, "native");
    unsigned long long impl_offset, keys_offset, requires_grad, bump_version, grad_mode, describe;
    bool parsed = native && PyArg_ParseTuple(native, "O!OKKKKKK", &PyType_Type, &type, &exchange,
                                             &impl_offset, &keys_offset, &requires_grad,
                                             &bump_version, &grad_mode, &describe);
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
                           (bool (*)(void))(uintptr_t)grad_mode,
                           (torch_describe *)(uintptr_t)describe};
    return attach_for_ops(torch);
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
static int check(torch_state *torch, PyObject *object, void *impl, bool needs_grad,
                 bool *out_versioned)
{
    uint64_t keys = 0;
    if (impl) memcpy(&keys, (char *)impl + torch->keys_offset, sizeof keys);
    size_t known = 0;
    while (known < torch->plain_count && torch->plain[known].keys != keys) known++;
    if (known == torch->plain_count || needs_grad)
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

HOT int read_tensor(holder *h, PyObject *object, kb_value *out)
{
    torch_state *torch = &h->st->torch;
    void *impl = torch->impl_offset ? *(void **)((char *)object + torch->impl_offset) : NULL;
    bool versioned, needs_grad = impl && torch->requires_grad(impl) && torch->grad_is_enabled();
    if (needs_grad && h->only_plain) {
        out->kind = KB_VALUE_OTHER;
        return 0;
    }
    if (check(torch, object, impl, needs_grad, &versioned) < 0 ||
        (torch->exchange ? borrow(h, object, impl, out) : export_in_python(h, object, out)) < 0)
        return -1;
    if (!versioned) return 0;
    seen_tensor *seen = holder_alloc(h, sizeof *seen);
    if (!seen) return -1;
    *seen = (seen_tensor){h->tensors, out, object, impl};
    h->tensors = seen;
    return 0;
}

HOT int torch_bump_versions(holder *h)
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

OUT_OF_LINE static const uint64_t *find_included_keys(const torch_state *torch)
{
    PyObject *address = PyObject_CallMethod(torch->support, "included_keys", NULL);
    const uint64_t *found = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    PyErr_Clear();
    return found;
}

/* How the keys that this thread includes, and then those that it excludes, differ from the usual.
 */
static _Thread_local const uint64_t *included;

bool torch_is_autocasting(const torch_state *torch) { return included[1] & torch->autocast_keys; }

HOT bool torch_is_unwatched(torch_state *torch)
{
    if (!torch->harmless_keys || !(included || (included = find_included_keys(torch))))
        return false;
    /* A tensor's keys do not show that it has a tangent. */
    PyObject *level = PyDict_GetItem(torch->forward_ad, torch->level_name);
    return !(*included & ~torch->harmless_keys) && level && PyLong_AsLong(level) < 0;
}

#ifdef KB_HAS_CXX
void *torch_allocate(const torch_state *torch, kb_tensor *tensor)
{
    const torch_factory *factory = &torch->factory;
    kb_dtype dtype = tensor->dtype;
    int type = dtype.code <= KB_DTYPE_FLOAT8_E5M2 && dtype.bits <= 128
                   ? torch->scalar_types[dtype.code][dtype.bits / 8]
                   : 0;
    if (!type || !factory->wrap || !torch->describe ||
        !(tensor->memory == KB_MEMORY_HOST ? factory->empty_cpu : factory->empty_cuda))
        return NULL;
    void *impl = torch_try_empty(factory, tensor, (int8_t)(type - 1));
    kb_tensor made = {0}; /* Without data, the op refuses it. */
    if (impl) torch_try_describe(torch->describe, impl, &made);
    tensor->data = made.data ? (char *)made.data + made.byte_offset : NULL;
    return impl;
}

PyObject *torch_wrap(torch_state *torch, void *impl)
{
    void *left = impl;
    PyObject *object = torch_try_wrap(&torch->factory, &left);
    /* Had PyTorch copied the tensor, each would leak. Those already made are still wrapped. */
    if (left == impl) torch->factory.empty_cpu = torch->factory.empty_cuda = 0;
    return object || PyErr_Occurred() ? object : PyErr_NoMemory();
}
#else
void *torch_allocate(const torch_state *torch, kb_tensor *tensor)
{
    (void)torch, (void)tensor;
    return NULL;
}

PyObject *torch_wrap(torch_state *torch, void *impl)
{
    (void)torch, (void)impl;
    Py_UNREACHABLE();
}
#endif
