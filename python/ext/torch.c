/* Reads PyTorch tensors without running Python code. _base/torch_tensors.py explains how. */
#include "ext.h"

static int attach_for_ops(torch_state *torch, uintptr_t release)
{
    PyObject *found = PyObject_GetAttrString(torch->support, "for_ops"), *types, *name, *number;
    unsigned long long empty_cpu, empty_cuda, wrap, ignorable, autocast = 0;
    bool parsed = found && PyArg_ParseTuple(found, "KKKO!KO!U|K", &empty_cpu, &empty_cuda, &wrap,
                                            &PyDict_Type, &types, &ignorable, &PyDict_Type,
                                            &torch->forward_ad, &torch->level_name, &autocast);
    Py_XDECREF(found);
    if (!parsed) return -1;
    torch->factory = (torch_factory){empty_cpu, empty_cuda, wrap, release};
    torch->ignorable_keys = ignorable;
    torch->autocast_keys = autocast;
    for (Py_ssize_t at = 0; PyDict_Next(types, &at, &name, &number);) {
        kb_dtype dtype = kb_dtype_named(PyUnicode_AsUTF8(name));
        size_t type = PyLong_AsSize_t(number);
        torch->scalar_types[dtype.code][dtype.bits / 8] = (int8_t)(type + 1);
        if (type < TORCH_SCALAR_TYPES) torch->dtypes[type] = dtype;
    }
    return 0;
}

int torch_attach(state *st, PyObject *support)
{
    torch_state *torch = &st->torch;
    if (torch->support) return 0;
    PyObject *type, *found = PyObject_GetAttrString(support, "for_calls");
    unsigned long long impl_offset, keys_offset, requires_grad, bump_version, grad_mode, release;
    const char *getters;
    Py_ssize_t size;
    bool parsed = found && PyArg_ParseTuple(found, "O!z#KKKKKK", &PyType_Type, &type, &getters,
                                            &size, &impl_offset, &keys_offset, &requires_grad,
                                            &bump_version, &grad_mode, &release);
    Py_XDECREF(found); /* `support` keeps the tuple's items alive. */
    if (!parsed) return -1;
    *torch = (torch_state){Py_NewRef(support),
                           (PyTypeObject *)type,
                           impl_offset,
                           keys_offset,
                           (bool (*)(const void *))(uintptr_t)requires_grad,
                           (void (*)(void *const *))(uintptr_t)bump_version,
                           (bool (*)(void))(uintptr_t)grad_mode};
    if (size == sizeof torch->get) memcpy(&torch->get, getters, sizeof torch->get);
    return attach_for_ops(torch, release);
}

/* Gets a tensor's traits from Support.check, and caches them. `known` is the index of the tensor's
 * keys in torch->plain, or plain_count if they are new. */
OUT_OF_LINE static int check_in_python(const holder *h, PyObject *object, size_t known,
                                       torch_traits *traits)
{
    torch_state *torch = &h->st->torch;
    PyObject *pair =
        PyObject_CallMethod(torch->support, "check", "Oi", object, h->allows_gradients);
    int versioned, suits_getters;
    bool parsed = pair && PyArg_ParseTuple(pair, "pp", &versioned, &suits_getters);
    Py_XDECREF(pair);
    if (!parsed) return -1;
    traits->versioned = versioned;
    traits->suits_getters = suits_getters && torch->get.data;
    if (torch->impl_offset && known == torch->plain_count && known < PLAIN_KEY_SETS)
        torch->plain[torch->plain_count++] = *traits;
    return 0;
}

/* Gets a tensor's traits. Raises if the tensor needs a gradient or a kernel would misread it. */
static int check(const holder *h, PyObject *object, void *impl, bool needs_grad, torch_traits *out)
{
    const torch_state *torch = &h->st->torch;
    out->keys = 0;
    if (impl) memcpy(&out->keys, (char *)impl + torch->keys_offset, sizeof out->keys);
    size_t known = 0;
    while (known < torch->plain_count && torch->plain[known].keys != out->keys) known++;
    if (known == torch->plain_count || needs_grad) return check_in_python(h, object, known, out);
    *out = torch->plain[known];
    return 0;
}

/* Sets a view's data to NULL if its storage has no memory. For such a view PyTorch reports the
 * address NULL plus `offset` items, which would look valid. */
static void clear_if_no_memory(kb_tensor *view, int64_t offset)
{
    if ((uintptr_t)view->data + view->byte_offset == (uint64_t)offset * view->dtype.bits / 8) {
        view->data = NULL;
        view->byte_offset = 0;
    }
}

/* Fills in `out` through PyTorch's C getters. Returns false for a dtype or a device that kernbind
 * does not know, and the caller then uses DLPack. */
static bool describe(holder *h, void *impl, kb_tensor *out)
{
    enum { CPU, CUDA }; /* c10::DeviceType */
    const torch_state *torch = &h->st->torch;
    const torch_getters *get = &torch->get;
    int64_t ndim, offset;
    int32_t type, device;
    *out = (kb_tensor){.memory = KB_MEMORY_HOST};
    if (get->scalar_type(&impl, &type) || type >= TORCH_SCALAR_TYPES || !torch->dtypes[type].bits ||
        get->device_type(&impl, &device) || get->data(&impl, &out->data) ||
        get->ndim(&impl, &ndim) || get->shape(&impl, &out->shape) ||
        get->strides(&impl, &out->strides) || get->offset(&impl, &offset))
        return false;
    out->ndim = (int32_t)ndim;
    out->dtype = torch->dtypes[type];
    clear_if_no_memory(out, offset);
    if (device == CPU) return true;
    if (device != CUDA || !get->stream || get->ordinal(&impl, &out->ordinal) ||
        (out->ordinal != h->torch_stream.ordinal &&
         get->stream(out->ordinal, &h->torch_stream.handle)))
        return false;
    out->memory = KB_MEMORY_CUDA;
    h->torch_stream.ordinal = out->ordinal;
    h->has_device_array = true;
    return true;
}

OUT_OF_LINE static int export_in_python(holder *h, PyObject *object, kb_tensor *room, kb_value *out)
{
    PyObject *capsule, *parts = PyObject_CallMethod(h->st->torch.support, "export", "O", object);
    unsigned long long stream;
    long long offset;
    const char *dtype;
    int status = parts && PyArg_ParseTuple(parts, "OKLz", &capsule, &stream, &offset, &dtype)
                     ? read_capsule(h, capsule, (void *)(uintptr_t)stream, out)
                     : -1;
    if (!status) {
        *room = *out->as.array.tensor;
        if (dtype) room->dtype = kb_dtype_named(dtype);
        clear_if_no_memory(room, offset);
        out->as.array.tensor = room;
    }
    Py_XDECREF(parts);
    return status;
}

HOT int read_tensor(holder *h, PyObject *object, kb_value *out)
{
    torch_state *torch = &h->st->torch;
    void *impl = torch->impl_offset ? *(void **)((char *)object + torch->impl_offset) : NULL;
    bool requires_grad = impl && torch->requires_grad(impl),
         needs_grad = requires_grad && !h->allows_gradients && torch->grad_is_enabled();
    if (requires_grad && h->notes_gradients) out->flags |= KB_VALUE_GRADIENT;
    if (needs_grad && h->only_plain) {
        out->kind = KB_VALUE_OTHER;
        return 0;
    }
    torch_traits traits;
    kb_tensor *tensor = holder_alloc(h, sizeof *tensor);
    if (!tensor || check(h, object, impl, needs_grad, &traits) < 0) return -1;
    if (traits.suits_getters && describe(h, impl, tensor)) {
        out->kind = KB_VALUE_ARRAY;
        out->as.array.tensor = tensor;
        if (tensor->memory == KB_MEMORY_CUDA) out->as.array.stream = h->torch_stream.handle;
    } else if (export_in_python(h, object, tensor, out) < 0) {
        return -1;
    }
    if (!traits.versioned) return 0;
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
        /* Replacing a list item or member clears its KB_VALUE_WRITTEN, so assume it was written. */
        if (!(seen->value->flags & (KB_VALUE_WRITTEN | KB_VALUE_REPLACED))) continue;
        if (seen->impl)
            torch->bump_version(&seen->impl);
        else if (status_of(PyObject_CallMethod(torch->support, "bump_version", "O", seen->object)))
            return -1;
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

/* This thread's included [0] and excluded [1] dispatch keys, each XORed with the default set. */
static _Thread_local const uint64_t *included;

bool torch_is_autocasting(const torch_state *torch) { return included[1] & torch->autocast_keys; }

HOT bool torch_is_plain_eager(torch_state *torch)
{
    if (!torch->ignorable_keys || !(included || (included = find_included_keys(torch))))
        return false;
    /* Forward-mode AD sets no dispatch key, so read its level, which is negative when it is off. */
    PyObject *level = PyDict_GetItem(torch->forward_ad, torch->level_name);
    return !(*included & ~torch->ignorable_keys) && level && PyLong_AsLong(level) < 0;
}

#ifdef KB_HAS_CXX
void *torch_allocate(const torch_state *torch, kb_tensor *tensor)
{
    const torch_factory *factory = &torch->factory;
    kb_dtype dtype = tensor->dtype;
    int type = dtype.code <= KB_DTYPE_FLOAT8_E5M2 && dtype.bits <= 128
                   ? torch->scalar_types[dtype.code][dtype.bits / 8]
                   : 0;
    if (!type || !factory->wrap || !torch->get.data ||
        !(tensor->memory == KB_MEMORY_HOST ? factory->empty_cpu : factory->empty_cuda))
        return NULL;
    void *impl = torch_try_empty(factory, tensor, (int8_t)(type - 1));
    tensor->data = NULL; /* If `data` stays NULL, the core refuses the output. */
    if (impl) torch->get.data(&impl, &tensor->data);
    return impl;
}

PyObject *torch_wrap(torch_state *torch, void *impl)
{
    PyObject *object = torch_try_wrap(&torch->factory, impl);
    return object || PyErr_Occurred() ? object : PyErr_NoMemory();
}

void torch_release(const torch_factory *factory, void *impl) { torch_try_release(factory, impl); }
#else
void torch_release(const torch_factory *factory, void *impl) { (void)factory, (void)impl; }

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
