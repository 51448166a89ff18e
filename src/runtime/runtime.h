/* Streams, graphs, arrays and textures, as the library itself sees them.
 *
 * Whatever work can still use when its owner lets go is a resource. It learns of each stream that
 * uses it, and a graph that captures it keeps it. */
#pragma once

#include <stdatomic.h>

#include "backend/memory_pool.h"
#include "base/os.h"
#include "runtime/tensor.h"

/* One that has no owner is kept, and serves as a later one. */
struct kb_stream {
    kb_stream_slot slot; /* First, so that the list of lanes is that of streams. */
    atomic_uint refs;
    _Atomic(kb_error *) failure; /* Its callbacks', until they are reported. */
    kb_graph *graph;             /* That this is the own stream of; it is then on no list. */
    void *recording;
    bool has_ended; /* Its capture. */
};

typedef struct kb_resource {
    atomic_uint refs;
    kb_device device;
    _Atomic kb_stream_set users;
    kb_stream_set former_users; /* Of its memory, before it was this. */
    /* With `waits`, this runs in a scope once its users are done. Otherwise at once, anywhere. */
    void (*destroy)(struct kb_resource *resource);
    bool waits;
    _Atomic uint64_t last_graph; /* The serial number of the last to keep it. */
    struct kb_resource *next_retired;
} kb_resource;

typedef struct kb_storage {
    kb_resource resource;
    kb_allocation allocation;
    size_t size;
    char layout[]; /* Of its records; or empty. */
} kb_storage;

struct kb_array {
    kb_tensor tensor; /* First, so that a value leads back to its array. */
    atomic_uint refs;
    kb_storage *storage;
    int64_t lengths_and_strides[];
};

struct kb_texture {
    kb_resource resource;
    kb_sampler sampler;
    kb_array *texels; /* NULL if the sampler has its own. */
    unsigned flags;
};

static inline bool kb_stream_captures(const kb_stream *stream) { return stream && stream->graph; }

/* Whether work on `handle` needs no event to be in order with the stream's. */
static inline bool kb_stream_covers(const kb_stream *stream, const void *handle)
{
    return stream && (!handle || handle == stream->slot.handle);
}

/* Whether a host array is in what the CPU back end has for device memory. */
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
/* Makes a NULL `*stream` the device's default, and refuses one of another device. */
kb_error *kb_stream_for(kb_device device, const char *what, kb_stream **stream);
/* Fails while it is being captured. `action` is like "waiting for it". */
kb_error *kb_stream_require_live(const kb_stream *stream, const char *action);
/* Waits, and leaves callbacks' failures for later. */
kb_error *kb_stream_drain(kb_stream *stream);
kb_error *kb_stream_take_failures(kb_stream *stream);
/* Guards the short lists. It is never held while a device is asked anything. */
extern kb_os_mutex kb_runtime_mutex;

/* resource.c */
kb_error *kb_resource_use(kb_resource *resource, kb_stream *stream);
void kb_resource_retain(kb_resource *resource);
void kb_resource_release(kb_resource *resource);
/* Destroys the retired ones whose users are done; or waits for those, and destroys them all. */
void kb_resources_sweep(bool waits);

/* graph.c */
kb_error *kb_graph_hold(kb_graph *graph, kb_resource *resource);
kb_stream *kb_graph_last_stream(kb_graph *graph); /* That it was launched on. */

/* texture.c: the cudaTextureObject_t for this function, which may be NULL. */
kb_error *kb_texture_handle(const kb_texture *texture, const kb_signature *reader,
                            unsigned long long *out);

/* array.c */
/* Notes the use, and does not wait. */
kb_error *kb_array_use(kb_array *array, kb_stream *stream);
/* A dense array with the shape and dtype of `like`, already in use on the stream. */
kb_error *kb_array_like(const kb_tensor *like, kb_stream *stream, kb_array **out);
/* For all work on it, so that the host can use it. */
kb_error *kb_array_wait(kb_array *array);
