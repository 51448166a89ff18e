/* Streams, and their callbacks. */
#include <stdlib.h>

#include "runtime/runtime.h"

kb_os_mutex kb_runtime_mutex;
static _Atomic(kb_stream *) defaults[KB_MAX_GPUS + 1];

static void reset_after_fork(void) { kb_runtime_mutex = (kb_os_mutex){0}; }

/* Creates a stream. A default stream goes in *shared, unless another thread's got there first. */
static kb_error *add_stream(kb_device device, void *handle, _Atomic(kb_stream *) *shared,
                            kb_stream **out)
{
    kb_stream *stream = calloc(1, sizeof *stream);
    if (!stream) return kb_error_no_memory();
    stream->slot = (kb_stream_slot){device, handle};
    atomic_init(&stream->refs, 1);
    kb_os_lock(&kb_runtime_mutex);
    if (!kb_stream_slots()) kb_os_in_forked_child(reset_after_fork);
    *out = shared && atomic_load(shared) ? atomic_load(shared) : stream;
    if (*out == stream) kb_stream_slot_add(&stream->slot);
    if (shared) atomic_store(shared, *out);
    kb_os_unlock(&kb_runtime_mutex);
    if (*out != stream) free(stream);
    return NULL;
}

kb_error *kb_stream_default(int device, kb_stream **out_stream)
{
    _Atomic(kb_stream *) *shared =
        device >= KB_DEVICE_CPU && device < KB_MAX_GPUS ? &defaults[device + 1] : NULL;
    if ((*out_stream = shared ? atomic_load(shared) : NULL)) return NULL;
    KB_TRY(kb_device_require(kb_device_numbered(device), &(kb_target){0}));
    return add_stream(kb_device_numbered(device), NULL, shared, out_stream);
}

static kb_stream *take_unowned(kb_device device, kb_stream_set avoided)
{
    for (kb_stream_slot *slot = kb_stream_slots(); slot; slot = slot->next) {
        kb_stream *stream = (kb_stream *)slot;
        unsigned none = 0;
        if (!slot->handle || !kb_device_equal(slot->device, device) || (slot->bit & avoided) ||
            !atomic_compare_exchange_strong(&stream->refs, &none, 1))
            continue;
        if (!atomic_load(&stream->failure) && kb_stream_slot_is_idle(slot)) return stream;
        kb_stream_release(stream);
    }
    return NULL;
}

kb_error *kb_stream_create(int device, kb_stream **out_stream)
{
    kb_stream *first;
    kb_scope scope;
    void *handle;
    *out_stream = NULL;
    KB_TRY(kb_stream_default(device, &first));
    KB_TRY(kb_stream_enter(first, &scope));
    *out_stream = take_unowned(first->slot.device, KB_STREAM_SET_UNKNOWN);
    if (!*out_stream) *out_stream = take_unowned(first->slot.device, 0);
    kb_error *err = *out_stream ? NULL : first->slot.device.backend->open_stream(&handle);
    kb_stream_leave(first, &scope);
    return err || *out_stream ? err : add_stream(first->slot.device, handle, NULL, out_stream);
}

/* A default stream's count is never read, so its retains and releases need not balance. */
void kb_stream_retain(kb_stream *stream) { atomic_fetch_add(&stream->refs, 1); }

void kb_stream_release(kb_stream *stream)
{
    if (stream) atomic_fetch_sub(&stream->refs, 1);
}

int kb_stream_device(const kb_stream *stream) { return kb_device_number(stream->slot.device); }

void *kb_stream_handle(const kb_stream *stream) { return stream->slot.handle; }

static kb_error *has_ended(void)
{
    return kb_errorf(KB_ERR_VALUE, "the stream is a graph's own, and its capture has ended");
}

kb_error *kb_stream_enter(kb_stream *stream, kb_scope *out)
{
    if (stream->has_ended) return has_ended();
    *out = (kb_scope){stream->slot.device.ordinal, stream->slot.handle,
                      .recording = stream->recording};
    return stream->slot.device.backend->enter(out);
}

kb_error *kb_stream_for(kb_device device, const char *what, kb_stream **stream)
{
    if (!*stream) return kb_stream_default(kb_device_number(device), stream);
    if ((*stream)->has_ended) return has_ended();
    if (kb_device_equal((*stream)->slot.device, device)) return NULL;
    return kb_errorf(
        KB_ERR_VALUE, "%s is on %s, but the %s is on %s; make them with the same device=", what,
        kb_device_named(device).text, (*stream)->graph ? "graph being captured" : "stream",
        kb_device_named((*stream)->slot.device).text);
}

kb_error *kb_stream_require_live(const kb_stream *stream, const char *action)
{
    if (!stream->graph) return NULL;
    return kb_errorf(KB_ERR_VALUE, "a graph cannot capture %s; do it before or after", action);
}

kb_error *kb_stream_drain(kb_stream *stream)
{
    kb_scope scope;
    KB_TRY(kb_stream_require_live(stream, "a wait"));
    KB_TRY(kb_stream_enter(stream, &scope));
    kb_error *err = stream->slot.device.backend->wait(&scope, false);
    kb_stream_leave(stream, &scope);
    return err;
}

kb_error *kb_stream_take_failures(kb_stream *stream)
{
    kb_os_lock(&kb_runtime_mutex);
    kb_error *err = atomic_exchange(&stream->failure, NULL);
    kb_os_unlock(&kb_runtime_mutex);
    return err;
}

kb_error *kb_stream_synchronize(kb_stream *stream)
{
    KB_TRY(kb_stream_drain(stream));
    kb_resources_sweep(false);
    return kb_stream_take_failures(stream);
}

typedef struct callback {
    kb_error *(*function)(void *context);
    void (*release)(void *context);
    void *context;
    kb_stream *stream; /* Retained, unless it is a graph's own stream. */
} callback;

static void drop_callback(void *data)
{
    callback *c = data;
    if (c->release) c->release(c->context);
    if (!c->stream->graph) kb_stream_release(c->stream);
    free(c);
}

static void run_callback(void *data)
{
    callback *c = data;
    kb_graph *graph = c->stream->graph;
    kb_stream *stream = graph ? kb_graph_last_stream(graph) : c->stream;
    const kb_backend *outer = kb_set_callback_backend(stream->slot.device.backend);
    kb_error *err = c->function(c->context);
    kb_os_lock(&kb_runtime_mutex);
    atomic_store(&stream->failure, kb_error_join(atomic_load(&stream->failure), err));
    kb_os_unlock(&kb_runtime_mutex);
    if (!graph) drop_callback(c);
    kb_set_callback_backend(outer);
}

kb_error *kb_stream_call(kb_stream *stream, kb_error *(*function)(void *context),
                         void (*release)(void *context), void *context)
{
    callback *c = malloc(sizeof *c);
    if (!c) {
        if (release) release(context);
        return kb_error_no_memory();
    }
    *c = (callback){function, release, context, stream};
    kb_graph *graph = stream->graph;
    if (graph)
        KB_TRY(kb_graph_keep(graph, drop_callback, c));
    else
        kb_stream_retain(stream);
    kb_scope scope;
    kb_error *err = kb_stream_enter(stream, &scope);
    if (!err) {
        err = stream->slot.device.backend->call_host(&scope, run_callback, c);
        kb_stream_leave(stream, &scope);
    }
    if (err && !graph) drop_callback(c);
    return err;
}
