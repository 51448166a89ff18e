/* Events. A captured graph runs its work in one sequence, so an event could add no order to it. An
 * event recorded during a capture is therefore a placeholder, with no handle from the back end. */
#include <stdlib.h>

#include "runtime/runtime.h"

struct kb_event {
    kb_resource resource;
    kb_stream *stream; /* Retained. `stream` and `handle` are NULL for a captured event. */
    void *handle;
};

static void destroy(kb_resource *resource)
{
    kb_event *event = (kb_event *)resource;
    resource->device.backend->destroy_event(event->handle);
    kb_stream_release(event->stream);
    free(event);
}

kb_error *kb_stream_record(kb_stream *stream, kb_event **out_event)
{
    kb_scope scope;
    void *handle = NULL;
    *out_event = NULL;
    KB_TRY(kb_stream_enter(stream, &scope));
    kb_event *event = malloc(sizeof *event);
    kb_error *err = event ? NULL : kb_error_no_memory();
    if (!err && !stream->graph)
        err = stream->slot.device.backend->record_event(&scope, true, &handle);
    kb_stream_leave(stream, &scope);
    if (err) {
        free(event);
        return err;
    }
    *event = (kb_event){{1, stream->slot.device, .destroy = destroy, .waits = true},
                        handle ? stream : NULL,
                        handle};
    if (handle) kb_stream_retain(stream);
    *out_event = event;
    return NULL;
}

static kb_error *enter(const kb_event *event, kb_scope *out)
{
    if (event->stream) return kb_stream_enter(event->stream, out);
    return kb_errorf(
        KB_ERR_VALUE,
        "the event was recorded while a graph was being captured, so it never happens; "
        "record one after launching the graph");
}

static kb_error *await(const kb_event *event)
{
    kb_scope scope;
    KB_TRY(enter(event, &scope));
    kb_error *err = event->resource.device.backend->wait_event(event->handle);
    kb_stream_leave(event->stream, &scope);
    return err;
}

kb_error *kb_stream_wait(kb_stream *stream, kb_event *event)
{
    const kb_backend *backend = stream->slot.device.backend;
    if (backend != event->resource.device.backend)
        return kb_stream_for(event->resource.device, "the event", &stream);
    /* A graph cannot wait for an event from outside its capture, so the host waits for it now. */
    if (stream->graph || !event->stream)
        return stream->graph && !event->stream ? NULL : await(event);
    kb_scope scope;
    KB_TRY(kb_stream_enter(stream, &scope));
    kb_error *err = backend->follow_event(&scope, event->handle);
    kb_stream_leave(stream, &scope);
    return err;
}

kb_error *kb_event_synchronize(kb_event *event)
{
    KB_TRY(await(event));
    return kb_stream_take_failures(event->stream);
}

kb_error *kb_event_query(kb_event *event, int *out_done)
{
    kb_scope scope;
    KB_TRY(enter(event, &scope));
    *out_done = event->resource.device.backend->event_is_done(event->handle);
    kb_stream_leave(event->stream, &scope);
    return NULL;
}

kb_error *kb_event_elapsed(kb_event *earlier, kb_event *later, double *out_milliseconds)
{
    kb_device device = later->resource.device;
    if (!kb_device_equal(earlier->resource.device, device))
        return kb_errorf(
            KB_ERR_VALUE, "one event is on %s and the other on %s, which share no clock",
            kb_device_named(earlier->resource.device).text, kb_device_named(device).text);
    kb_scope scope;
    KB_TRY(await(earlier));
    KB_TRY(await(later));
    KB_TRY(enter(later, &scope));
    kb_error *err = device.backend->elapsed(earlier->handle, later->handle, out_milliseconds);
    kb_stream_leave(later->stream, &scope);
    return err;
}

void kb_event_release(kb_event *event)
{
    if (event) kb_resource_release(&event->resource);
}
