/* Keeps a call's arguments alive. A `holder` keeps them during the call, and the list st->pending
 * keeps them afterwards, until the GPU is done with them. */
#include "ext.h"

struct chunk {
    _Alignas(16) struct chunk *next;
};

struct held_buffer {
    struct held_buffer *next;
    Py_buffer view;
};

void holder_init(holder *h, state *st)
{
    memset(h, 0, offsetof(holder, inline_bytes));
    h->st = st;
    h->next = h->inline_bytes;
    h->left = sizeof h->inline_bytes;
    h->torch_stream.ordinal = h->cupy_stream.ordinal = -1;
}

void holder_release(holder *h)
{
    for (struct held_buffer *buffer = h->buffers; buffer; buffer = buffer->next)
        PyBuffer_Release(&buffer->view);
    Py_XDECREF(h->kept);
    Py_XDECREF(h->arrays);
    for (struct chunk *chunk = h->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        PyMem_Free(chunk);
    }
}

void *holder_alloc(holder *h, size_t size)
{
    size = (size + 15) & ~(size_t)15;
    if (size > h->left) {
        size_t room = size + sizeof h->inline_bytes;
        struct chunk *chunk = PyMem_Malloc(sizeof *chunk + room);
        if (!chunk) return PyErr_NoMemory();
        chunk->next = h->chunks;
        h->chunks = chunk;
        h->next = (char *)(chunk + 1);
        h->left = room;
    }
    h->next += size;
    h->left -= size;
    return h->next - size;
}

int holder_keep(holder *h, PyObject *object)
{
    if (!h->kept && !(h->kept = PyList_New(0))) return -1;
    return PyList_Append(h->kept, object);
}

int holder_take(holder *h, PyObject *object)
{
    int status = object ? holder_keep(h, object) : -1;
    Py_XDECREF(object);
    return status;
}

int note_array(holder *h, const kb_value *value, PyObject *object)
{
    if (value->kind != KB_VALUE_ARRAY) return 0;
    if (!h->arrays && !(h->arrays = PyDict_New())) return -1;
    const kb_tensor *tensor = value->as.array.tensor;
    PyObject *address = PyLong_FromSize_t((uintptr_t)tensor->data + tensor->byte_offset);
    int status = address && PyDict_SetDefault(h->arrays, address, object) ? 0 : -1;
    Py_XDECREF(address);
    return status;
}

Py_buffer *holder_buffer(holder *h, PyObject *object, int flags)
{
    struct held_buffer *buffer = holder_alloc(h, sizeof *buffer);
    if (!buffer || PyObject_GetBuffer(object, &buffer->view, flags) < 0) return NULL;
    buffer->next = h->buffers;
    h->buffers = buffer;
    return &buffer->view;
}

struct pending {
    struct pending *next;
    kb_result *result;
    kb_event *event;
    PyObject *objects;
};

int pending_add(state *st, kb_result *result, kb_event *event, PyObject *objects)
{
    struct pending *entry = PyMem_Malloc(sizeof *entry);
    if (!entry) { /* Leak `objects` on purpose: the GPU may still be using them. */
        kb_result_free(result);
        UNLOCKED(kb_event_release(event));
        PyErr_NoMemory();
        return -1;
    }
    *entry = (struct pending){NULL, result, event, objects};
    *(st->pending ? &st->last_pending->next : &st->pending) = entry;
    st->last_pending = entry;
    return 0;
}

static bool is_done(const struct pending *entry)
{
    int done = 0;
    if (entry->result) return !kb_result_pending(entry->result);
    kb_error_free(kb_event_query(entry->event, &done));
    return done;
}

OUT_OF_LINE void pending_sweep(state *st)
{
    while (st->pending && is_done(st->pending)) {
        struct pending entry = *st->pending;
        PyMem_Free(st->pending);
        st->pending = entry.next;
        kb_result_free(entry.result);
        if (entry.event) UNLOCKED(kb_event_release(entry.event));
        Py_DECREF(entry.objects); /* Last, since a destructor may re-enter this function. */
    }
}
