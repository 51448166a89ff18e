#include "runtime/runtime.h"

/* If more released resources than this await destruction, a release waits and destroys them all. */
enum { MOST_RETIRED = 64 };

static kb_resource *retired;
static atomic_size_t retired_count;

kb_error *kb_resource_use(kb_resource *resource, kb_stream *stream)
{
    if (stream->graph) return kb_graph_hold(stream->graph, resource);
    kb_stream_set bit = stream->slot.bit,
                  users = atomic_load_explicit(&resource->users, memory_order_relaxed);
    if ((users & bit) == bit && bit != KB_STREAM_SET_UNKNOWN) return NULL;
    kb_stream_set earlier = resource->former_users & ~(bit | KB_STREAM_SET_DEFAULT);
    if (earlier && stream->slot.handle) {
        kb_scope scope;
        KB_TRY(kb_stream_enter(stream, &scope));
        kb_error *err = kb_stream_set_order(earlier, &scope);
        kb_stream_leave(stream, &scope);
        if (err) return err;
    }
    atomic_fetch_or(&resource->users, bit);
    return NULL;
}

void kb_resource_retain(kb_resource *resource)
{
    atomic_fetch_add_explicit(&resource->refs, 1, memory_order_relaxed);
}

static void retire(kb_resource *resource)
{
    kb_os_lock(&kb_runtime_mutex);
    resource->next_retired = retired;
    retired = resource;
    atomic_fetch_add(&retired_count, 1);
    kb_os_unlock(&kb_runtime_mutex);
}

void kb_resource_release(kb_resource *resource)
{
    /* acq_rel: the last owner must see the other owners' writes. */
    if (atomic_fetch_sub_explicit(&resource->refs, 1, memory_order_acq_rel) != 1) return;
    if (!resource->waits) {
        resource->destroy(resource);
        return;
    }
    retire(resource);
    kb_resources_sweep(atomic_load(&retired_count) > MOST_RETIRED);
}

static bool try_destroy(kb_resource *resource, bool waits)
{
    const kb_backend *backend = resource->device.backend;
    kb_stream_set users = atomic_load(&resource->users);
    kb_scope scope = {resource->device.ordinal};
    if (!waits && kb_stream_set_busy(users)) return false;
    if (waits && !kb_succeeded(kb_stream_set_wait(users, resource->device))) return false;
    if (!kb_succeeded(backend->enter(&scope))) return false;
    resource->destroy(resource);
    backend->leave(&scope);
    return true;
}

void kb_resources_sweep(bool waits)
{
    if (!atomic_load(&retired_count) || kb_in_callback(NULL)) return;
    kb_os_lock(&kb_runtime_mutex);
    kb_resource *resource = retired;
    retired = NULL;
    atomic_store(&retired_count, 0);
    kb_os_unlock(&kb_runtime_mutex);
    for (kb_resource *next; resource; resource = next) {
        next = resource->next_retired;
        if (!try_destroy(resource, waits)) retire(resource);
    }
}
