/* Converts containers (lists, tuples, dicts, structs and kb.refs) to kb_values, and copies a call's
 * changes back into them. */
#include "ext.h"

/* A header allocated just before a container's items, so container_of can find the object. */
struct container {
    _Alignas(16) PyObject *object;
    kb_value *first;            /* The kb_value of the container's first occurrence. */
    kb_value original;          /* A copy of *first from before the call. */
    struct container *previous; /* The next entry in the list h->containers. */
    struct container *next_in_bucket;
    int open_records; /* h->open_records while its items are being read; -1 once they are done. */
};

static struct container **bucket_of(const holder *h, const PyObject *object)
{
    return &h->buckets[((uintptr_t)object * 0x9e3779b97f4a7c15U >> 32) & (h->bucket_count - 1)];
}

static void add_to_bucket(const holder *h, struct container *entry)
{
    struct container **bucket = bucket_of(h, entry->object);
    entry->next_in_bucket = *bucket;
    *bucket = entry;
}

static int remember(holder *h, struct container *entry)
{
    if (h->container_count++ == h->bucket_count) {
        size_t count = h->bucket_count ? 4 * h->bucket_count : 4;
        void *buckets = holder_alloc(h, count * sizeof(struct container *));
        if (!buckets) return -1;
        h->buckets = memset(buckets, 0, count * sizeof(struct container *));
        h->bucket_count = count;
        for (struct container *old = h->containers; old; old = old->previous) add_to_bucket(h, old);
    }
    entry->previous = h->containers;
    h->containers = entry;
    add_to_bucket(h, entry);
    return 0;
}

/* If `object` was already read in this call, makes `out` share its items and returns true. So a
 * struct may point back to a container that holds it. A list that holds itself with no struct in
 * between has no meaning in C: it is read again, until Python's recursion limit raises an error. */
static bool find_again(const holder *h, const PyObject *object, kb_value *out)
{
    struct container *entry = h->containers ? *bucket_of(h, object) : NULL;
    while (entry && entry->object != object) entry = entry->next_in_bucket;
    if (!entry || entry->open_records == h->open_records) return false;
    entry->first->flags |= KB_VALUE_SHARED;
    *out = entry->original;
    out->flags |= KB_VALUE_SHARED;
    return true;
}

/* Converts the items of `object`. They are read from `copy`, since another thread may change
 * `object` once the GIL is released. Takes `copy`. The caller sets out's kind, flags and type. */
static int read_items(holder *h, PyObject *object, PyObject *copy, kb_value *out)
{
    if (holder_take(h, copy) < 0) return -1;
    size_t count = (size_t)PySequence_Fast_GET_SIZE(copy);
    struct container *entry = holder_alloc(h, sizeof *entry + count * sizeof(kb_value));
    if (!entry) return -1;
    kb_value *items = out->as.list.items = (kb_value *)(entry + 1);
    out->as.list.count = count;
    *entry = (struct container){object, out, *out, .open_records = h->open_records};
    bool named = out->kind == KB_VALUE_RECORD;
    if (Py_EnterRecursiveCall(" while reading an argument")) return -1;
    int status = h->is_direct && !(out->flags & KB_VALUE_READ_ONLY) ? remember(h, entry) : 0;
    h->open_records += named;
    for (size_t i = 0; i < count && !status; i++) {
        PyObject *item = PySequence_Fast_GET_ITEM(copy, (Py_ssize_t)i),
                 *key = named ? PyTuple_GET_ITEM(item, 0) : NULL;
        if (named) item = PyTuple_GET_ITEM(item, 1);
        status = to_value(h, item, &items[i]) < 0 ? -1 : note_array(h, &items[i], item);
        if (status || !named) continue;
        items[i].name = PyUnicode_Check(key) ? PyUnicode_AsUTF8(key) : "(not a string)";
        if (!items[i].name) status = -1;
    }
    h->open_records -= named;
    Py_LeaveRecursiveCall();
    h->has_container = true;
    entry->open_records = -1;
    if (!status) return 0;
    entry->object = NULL;                    /* Hides the entry from find_again. */
    memset(items, 0, count * sizeof *items); /* Emptied, as a nested item may point to them. */
    return -1;
}

/* If `object` has a union, makes its members agree after a change in place, like `s.v[0] = 1`. */
static int refresh(const state *st, PyObject *object)
{
    if (!PyObject_TypeCheck(object, (PyTypeObject *)st->overlapping)) return 0;
    return status_of(PyObject_CallMethod(object, "_kb_refresh", NULL));
}

static PyObject *members_of(holder *h, PyObject *object, kb_value *out)
{
    if (Py_TYPE(object) != h->last_class) { /* Cached, for lists of structs of one class. */
        if (address_attribute((PyObject *)Py_TYPE(object), "_kb_type", (void **)&h->last_type) < 0)
            return NULL;
        h->last_class = Py_TYPE(object);
    }
    out->type = h->last_type;
    if (refresh(h->st, object) < 0) return NULL;
    PyObject *members = PyObject_GenericGetDict(object, NULL),
             *items = members ? PyDict_Items(members) : NULL;
    Py_XDECREF(members);
    return items;
}

int read_container(holder *h, PyObject *object, kb_value *out)
{
    if (find_again(h, object, out)) return 0;
    bool is_sequence = PyList_Check(object) || PyTuple_Check(object),
         is_ref = (PyObject *)Py_TYPE(object) == h->st->ref;
    out->kind = is_sequence || is_ref ? KB_VALUE_LIST : KB_VALUE_RECORD;
    out->flags = PyTuple_Check(object) ? KB_VALUE_READ_ONLY : 0;
    PyObject *copy = is_sequence ? PySequence_Tuple(object)
                     : is_ref    ? Py_BuildValue("(N)", PyObject_GetAttrString(object, "value"))
                     : PyDict_Check(object) ? PyDict_Items(object)
                                            : members_of(h, object, out);
    return read_items(h, object, copy, out);
}

PyObject *container_of(const kb_value *value)
{
    return Py_NewRef(((struct container *)value->as.list.items)[-1].object);
}

static bool has_items(const kb_value *value)
{
    return value->kind == KB_VALUE_LIST || value->kind == KB_VALUE_RECORD;
}

/* Returns whether write_back has yet to visit `item`. A container may be reached more than once, so
 * write_back marks each visited item with KB_VALUE_WRITTEN. */
static bool is_pending(const kb_value *item)
{
    return (has_items(item) || (item->flags & KB_VALUE_REPLACED)) &&
           !(item->flags & KB_VALUE_WRITTEN);
}

static bool has_pending_items(const kb_value *value)
{
    for (size_t i = 0; has_items(value) && i < value->as.list.count; i++)
        if (is_pending(&value->as.list.items[i])) return true;
    return false;
}

/* Writes `item` back to container[key], or to container.value if `key` is NULL. Takes `key`. */
static int write_item(NativeModuleObject *native, const holder *h, kb_value *item,
                      PyObject *container, PyObject *key)
{
    bool replaced = item->flags & KB_VALUE_REPLACED;
    PyObject *object = PyErr_Occurred() ? NULL
                       : replaced       ? from_value(native, h->arrays, item)
                       : key            ? PyObject_GetItem(container, key)
                                        : PyObject_GetAttrString(container, "value");
    int status = !object                    ? -1
                 : !replaced                ? write_back(native, h, item, object)
                 : PyTuple_Check(container) ? 0
                 : key                      ? PyObject_SetItem(container, key, object)
                                            : PyObject_SetAttrString(container, "value", object);
    Py_XDECREF(object);
    Py_XDECREF(key);
    return status;
}

int write_back(NativeModuleObject *native, const holder *h, kb_value *value, PyObject *object)
{
    const state *st = native->st;
    if (!has_pending_items(value)) return 0;
    if ((PyObject *)Py_TYPE(object) == st->marked)
        return write_item(native, h, value, object, NULL);
    bool is_ref = (PyObject *)Py_TYPE(object) == st->ref;
    PyObject *container = PyObject_TypeCheck(object, (PyTypeObject *)st->record)
                              ? PyObject_GenericGetDict(object, NULL)
                              : Py_NewRef(object);
    int status = container ? 0 : -1;
    for (size_t i = 0; i < value->as.list.count && !status; i++) {
        kb_value *item = &value->as.list.items[i];
        if (!is_pending(item)) continue;
        item->flags |= KB_VALUE_WRITTEN;
        if (!(item->flags & KB_VALUE_REPLACED) && !has_pending_items(item)) continue;
        status = write_item(native, h, item, container,
                            is_ref       ? NULL
                            : item->name ? PyUnicode_FromString(item->name)
                                         : PyLong_FromSize_t(i));
    }
    Py_XDECREF(container);
    return status ? status : refresh(st, object);
}

int write_all_back(NativeModuleObject *native, const holder *h, kb_value *values,
                   PyObject *const *args, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (write_back(native, h, &values[i], args[i]) < 0) return -1;
    /* Visit nested containers too: the call may have overwritten the pointer that led to them. */
    for (struct container *entry = h->containers; entry; entry = entry->previous)
        if ((entry->first < values || entry->first >= values + count) &&
            write_back(native, h, &entry->original, entry->object) < 0)
            return -1;
    return 0;
}

PyObject *native_settle(PyObject *object, PyObject *args)
{
    NativeModuleObject *native = (NativeModuleObject *)object;
    PyObject *members, *whole = NULL;
    unsigned long long address;
    const char *before;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "KO!z#", &address, &PyDict_Type, &members, &before, &size))
        return NULL;
    const kb_type *type = (const kb_type *)(uintptr_t)address;
    PyObject *after = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)kb_type_size(type));
    holder h;
    kb_value record;
    holder_init(&h, native->st);
    if (after && to_value(&h, members, &record) == 0) {
        kb_result *result;
        kb_error *err =
            kb_record_settle(type, &record, size == PyBytes_GET_SIZE(after) ? before : NULL,
                             PyBytes_AS_STRING(after), &result);
        if (err)
            raise_error(h.st, err);
        else if (write_back(native, &h, &record, members) == 0)
            whole = from_value(native, h.arrays, kb_result_value(result));
        kb_result_free(result);
    }
    holder_release(&h);
    PyObject *pair = whole ? PyTuple_Pack(2, after, whole) : NULL;
    Py_XDECREF(after);
    Py_XDECREF(whole);
    return pair;
}
