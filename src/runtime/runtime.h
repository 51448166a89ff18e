/* The internals of streams, graphs, arrays and textures.
 *
 * A "resource" is any object that queued work may still use after its owner releases it. It records
 * each stream that uses it, and a graph that captures it retains it. */
#pragma once

#include <stdatomic.h>

#include "backend/memory_pool.h"
#include "base/os.h"
#include "runtime/tensor.h"

/* Streams are never destroyed: a released stream is reused for the next one created. */
struct kb_stream {
    kb_stream_slot slot; /* First, so that a pointer to the slot is a pointer to the stream. */
    atomic_uint refs;
    _Atomic(kb_error *) failure; /* Its callbacks' errors, until a wait reports them. */
    /* The graph that captures on this stream, or NULL. kb_stream_slots omits a graph's stream. */
    kb_graph *graph;
    void *recording; /* The back end's state for `graph`'s capture. */
    bool has_ended;  /* `graph`'s capture has ended. */
};

typedef struct kb_resource {
    atomic_uint refs;
    kb_device device;
    _Atomic kb_stream_set users; /* The streams that have used the resource. */
    kb_stream_set former_users;  /* Streams that may still use its memory for a previous owner. */
    /* If `waits` is false, the last release calls `destroy`, on any thread. If true, the last
     * release only queues ("retires") the resource. kb_resources_sweep then calls `destroy`, in a
     * kb_scope, once the resource's `users` are idle. */
    void (*destroy)(struct kb_resource *resource);
    bool waits;
    _Atomic uint64_t last_graph; /* The serial number of the last graph to retain it. */
    struct kb_resource *next_retired;
} kb_resource;

typedef struct kb_storage { /* The memory that an array and its views share. */
    kb_resource resource;
    kb_allocation allocation;
    size_t size;
    char layout[]; /* For an array of records, as in kb_value; else empty. */
} kb_storage;

struct kb_array {
    kb_tensor tensor; /* First, so that a kb_value's tensor pointer is also the array's. */
    atomic_uint refs;
    kb_storage *storage;
    int64_t lengths_and_strides[];
};

struct kb_texture {
    kb_resource resource;
    kb_sampler sampler;
    kb_array *texels; /* The memory that `sampler.fetched` reads; else NULL. */
    unsigned flags;
};

static inline bool kb_stream_captures(const kb_stream *stream) { return stream && stream->graph; }

/* Returns whether work on the cudaStream_t `handle` is ordered with `stream` without an event. */
static inline bool kb_stream_covers(const kb_stream *stream, const void *handle)
{
    return stream && (!handle || handle == stream->slot.handle);
}

/* Returns whether the value is an unpinned kb_array of the CPU back end. Though it is in host
 * memory, it counts as a device array, so a graph can capture a call on it. */
static inline bool kb_value_is_resident(const kb_value *value)
{
    return (value->flags & KB_VALUE_POOLED) && value->as.array.tensor->memory == KB_MEMORY_HOST;
}

/* stream.c */
kb_error *kb_stream_enter(kb_stream *stream, kb_scope *out);
static inline void kb_stream_leave(const kb_stream *stream, const kb_scope *scope)
{
    stream->slot.device.backend->leave(scope);
}
/* Replaces a NULL `*stream` with the device's default. Fails if it is another device's stream. */
kb_error *kb_stream_for(kb_device device, const char *what, kb_stream **stream);
/* Fails if the stream is capturing a graph. `action` is a noun for the message, like "a wait". */
kb_error *kb_stream_require_live(const kb_stream *stream, const char *action);
/* Waits for the stream, but leaves its callbacks' errors for a later wait to report. */
kb_error *kb_stream_drain(kb_stream *stream);
kb_error *kb_stream_take_failures(kb_stream *stream);
/* Guards streams' errors, and the lists of streams and retired resources. It is never held during a
 * call to a device. */
extern kb_os_mutex kb_runtime_mutex;

/* resource.c */
/* Records that `stream` is about to use the resource, and makes it wait for `former_users`. */
kb_error *kb_resource_use(kb_resource *resource, kb_stream *stream);
void kb_resource_retain(kb_resource *resource);
void kb_resource_release(kb_resource *resource);
/* Destroys the released resources that no stream still uses. With `waits`, waits to destroy all. */
void kb_resources_sweep(bool waits);

/* graph.c */
kb_error *kb_graph_hold(kb_graph *graph, kb_resource *resource); /* Retains it for the graph. */
kb_stream *kb_graph_last_stream(kb_graph *graph); /* The stream of its latest launch. */

/* texture.c: gives the cudaTextureObject_t that suits the function `reader`, which may be NULL. */
kb_error *kb_texture_handle(const kb_texture *texture, const kb_signature *reader,
                            unsigned long long *out);

/* array.c */
/* Records that `stream` uses the array. The caller does not wait. */
kb_error *kb_array_use(kb_array *array, kb_stream *stream);
/* Creates a dense array with the shape and dtype of `like`, and records that `stream` uses it. */
kb_error *kb_array_like(const kb_tensor *like, kb_stream *stream, kb_array **out);
/* Waits for all work on the array, so that the host can use its memory. */
kb_error *kb_array_wait(kb_array *array);
