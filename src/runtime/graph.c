/* Graphs: capturing, launching, and keeping alive whatever their work uses. */
#include <stdlib.h>

#include "runtime/runtime.h"

typedef struct kept {
    void (*release)(void *object); /* NULL if `object` is a kb_resource. */
    void *object;
} kept;

struct kb_graph {
    kb_resource resource;
    uint64_t serial;
    kb_stream stream;
    void *handle;                     /* NULL until the capture has ended successfully. */
    _Atomic(kb_stream *) last_stream; /* Retained. */
    kb_arena arena;
    KB_LIST(kept) kept;
};

static void destroy(kb_resource *resource)
{
    kb_graph *graph = (kb_graph *)resource;
    if (graph->handle) resource->device.backend->destroy_graph(graph->handle);
    KB_EACH (each, graph->kept) {
        if (each->release)
            each->release(each->object);
        else
            kb_resource_release(each->object);
    }
    kb_stream_release(atomic_load(&graph->last_stream));
    kb_arena_free(&graph->arena);
    free(graph);
}

kb_error *kb_graph_begin(int device, kb_graph **out_graph)
{
    static _Atomic uint64_t serials;
    kb_stream *first;
    kb_scope scope;
    *out_graph = NULL;
    KB_TRY(kb_stream_default(device, &first));
    KB_TRY(kb_stream_enter(first, &scope));
    kb_graph *graph = malloc(sizeof *graph);
    kb_error *err = graph ? first->slot.device.backend->capture(&scope) : kb_error_no_memory();
    kb_stream_leave(first, &scope);
    if (err) {
        free(graph);
        return err;
    }
    *graph = (kb_graph){
        {1, first->slot.device, .destroy = destroy, .waits = true},
        atomic_fetch_add(&serials, 1) + 1,
        {{first->slot.device, scope.stream}, .graph = graph, .recording = scope.recording}};
    *out_graph = graph;
    return NULL;
}

kb_stream *kb_graph_stream(kb_graph *graph) { return &graph->stream; }

void *kb_graph_decoy(const kb_graph *graph)
{
    const kb_backend *backend = graph->resource.device.backend;
    return backend->decoy && !graph->stream.has_ended ? backend->decoy(graph->stream.recording)
                                                      : NULL;
}

kb_stream *kb_graph_last_stream(kb_graph *graph) { return atomic_load(&graph->last_stream); }

typedef struct addition {
    kb_graph *graph;
    kept item;
} addition;

static kb_error *append(void *context)
{
    const addition *a = context;
    if (a->graph->stream.has_ended) return kb_errorf(KB_ERR_VALUE, "the graph's capture has ended");
    KB_APPEND(&a->graph->arena, a->graph->kept, a->item);
    return NULL;
}

kb_error *kb_graph_keep(kb_graph *graph, void (*release)(void *object), void *object)
{
    kb_error *err = kb_arena_run(&graph->arena, append, &(addition){graph, {release, object}});
    if (err && release) release(object);
    return err;
}

kb_error *kb_graph_hold(kb_graph *graph, kb_resource *resource)
{
    if (atomic_load(&resource->last_graph) == graph->serial) return NULL;
    KB_TRY(kb_graph_keep(graph, NULL, resource));
    kb_resource_retain(resource);
    atomic_store(&resource->last_graph, graph->serial);
    return NULL;
}

kb_error *kb_graph_end(kb_graph *graph)
{
    kb_scope scope;
    KB_TRY(kb_stream_enter(&graph->stream, &scope));
    graph->stream.has_ended = true;
    kb_error *err = graph->resource.device.backend->end_capture(&scope, &graph->handle);
    kb_stream_leave(&graph->stream, &scope);
    if (err) graph->handle = NULL;
    return err;
}

kb_error *kb_graph_launch(kb_graph *graph, kb_stream *stream)
{
    if (!graph->handle)
        return kb_errorf(KB_ERR_VALUE, "the graph cannot be launched: its capture %s",
                         graph->stream.has_ended ? "failed" : "has not ended");
    KB_TRY(kb_stream_for(graph->resource.device, "the graph", &stream));
    KB_TRY(kb_stream_require_live(stream, "the launch of another graph"));
    KB_TRY(kb_resource_use(&graph->resource, stream));
    KB_EACH (each, graph->kept)
        if (!each->release) KB_TRY(kb_resource_use(each->object, stream));
    kb_stream_retain(stream);
    kb_stream_release(atomic_exchange(&graph->last_stream, stream));
    kb_scope scope;
    KB_TRY(kb_stream_enter(stream, &scope));
    kb_error *err = graph->resource.device.backend->launch_graph(&scope, graph->handle);
    kb_stream_leave(stream, &scope);
    return err;
}

void kb_graph_release(kb_graph *graph)
{
    if (!graph) return;
    if (!graph->stream.has_ended) kb_error_free(kb_graph_end(graph));
    kb_resource_release(&graph->resource);
}
