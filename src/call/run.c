/* Runs a packed frame: streams, staging, the function itself, and its results. */
#include "backend/host_code.h"
#include "call/containers.h"
#include "call/pack.h"
#include "call/stage.h"
#include "call/tensor_call.h"

typedef struct run {
    kb_frame *frame;
    const kb_runnable *runnable;
    const kb_backend *backend;
    const kb_guest_shape *shape; /* NULL for a host function. */
    kb_scope scope;
    kb_stage stage;
    unsigned char *returned;
    kb_result *result;
} run;

bool kb_launch_shape(const kb_launch *launch, kb_guest_shape *out)
{
    const int64_t *g = launch->grid, *b = launch->block;
    *out = (kb_guest_shape){{(unsigned)g[0], (unsigned)g[1], (unsigned)g[2]},
                            {(unsigned)b[0], (unsigned)b[1], (unsigned)b[2]},
                            (size_t)launch->shared_bytes};
    return (uint64_t)(g[0] | g[1] | g[2] | b[0] | b[1] | b[2] | launch->shared_bytes) <= UINT32_MAX;
}

KB_COLD static kb_error *out_of_range(const kb_launch *launch)
{
    const int64_t *g = launch->grid, *b = launch->block;
    return kb_errorf(KB_ERR_VALUE,
                     "grid (%lld, %lld, %lld), block (%lld, %lld, %lld) and %lld bytes of shared "
                     "memory: a size is negative or too large",
                     (long long)g[0], (long long)g[1], (long long)g[2], (long long)b[0],
                     (long long)b[1], (long long)b[2], (long long)launch->shared_bytes);
}

kb_error *kb_launch_check(const kb_launch *launch, const kb_entry *limits)
{
    kb_guest_shape shape;
    if (!kb_launch_shape(launch, &shape)) return out_of_range(launch);
    return kb_shape_is_empty(&shape) ? NULL : kb_check_shape(&shape, limits);
}

static kb_error *invoke(void *context)
{
    run *r = context;
    const kb_entry *entry = &r->runnable->entry;
    if (entry->signature->binding)
        return kb_tensor_call_run(r->frame, r->runnable, &r->scope, r->result);
    return r->shape ? r->backend->launch(&r->scope, entry, r->shape, r->frame->args)
                    : r->backend->call(&r->scope, entry, r->frame->args, r->returned);
}

/* Runs the function, turning a host function's faults into errors. That costs more than a launch,
 * so it is skipped if all pointers are device arrays and such a call has worked before. */
static kb_error *invoke_trapped(run *r)
{
    const kb_frame *frame = r->frame;
    bool is_plain = frame->ordinal >= 0 && !frame->regions.count && !frame->has_raw_pointer &&
                    !frame->has_null_pointer;
    if (r->shape || (is_plain && kb_runnable_is_trusted(r->runnable))) return invoke(r);
    kb_fault_trap trap = {r->stage.allocations[0]};
    kb_error *err = kb_host_trap_faults(&trap, invoke, r);
    if (!err && is_plain) atomic_store(&((kb_runnable *)r->runnable)->is_trusted, true);
    if (trap.used_device_memory) return kb_error_first(kb_stage_misuse(&r->stage), err);
    if (err && trap.used_bad_address && frame->ordinal >= 0)
        return kb_error_prefix(err,
                               "argument '%s' is on the GPU, where host code cannot read it, and ",
                               frame->device_name);
    return err;
}

/* Synchronizes with the arrays' other streams. Before the call, its stream waits for them. After
 * the call, they wait for its stream, unless the caller chose that stream. */
static kb_error *order_streams(const run *r, bool before)
{
    if (r->scope.capturing || (!before && r->frame->own_stream)) return NULL;
    KB_EACH (other, r->frame->other_streams)
        if (*other != r->scope.stream)
            KB_TRY(before ? r->backend->order(*other, r->scope.stream)
                          : r->backend->order(r->scope.stream, *other));
    return NULL;
}

static kb_error *run_staged(run *r)
{
    kb_error *err = kb_stage_upload(&r->stage, &r->scope);
    /* A launcher may use streams of its own, which would not wait for the uploads. */
    if (!err && !r->shape && r->stage.allocations[0].memory)
        err = r->backend->wait(&r->scope, false);
    if (!err) err = invoke_trapped(r);
    /* Wait even after a failure, so that nothing still uses the copies. A launcher may use any
     * stream. Waiting before the download also hides a faulted kernel's output from the caller. */
    err = kb_error_first(err, r->backend->wait(&r->scope, !r->shape));
    if (!err) err = kb_stage_download(&r->stage);
    kb_stage_release(&r->stage);
    return err;
}

/* Returns whether the caller must keep the arrays alive until the call's event has passed. */
static bool needs_event(const run *r)
{
    const kb_frame *frame = r->frame;
    return frame->has_unordered_array || (frame->own_stream && frame->other_streams.count);
}

static kb_error *check_capture(const run *r)
{
    bool needs_host = r->stage.regions.count;
    /* The CPU stages nothing, but refuses the same captures as a GPU. */
    KB_EACH (region, r->frame->regions)
        needs_host |= !r->backend->acquire && !(region->flags & KB_VALUE_ON_DEVICE);
    return needs_host ? kb_not_capturable() : NULL;
}

kb_error *kb_not_capturable(void)
{
    return kb_errorf(KB_ERR_VALUE, "host arrays, lists and kb.ref need a copy and a wait, so they "
                                   "cannot be captured in a graph; pass device arrays");
}

static void release_resource(void *resource) { kb_resource_release(resource); }

/* Marks `resource` as used on a stream that is not kernbind's. A capturing graph retains it. */
static void use_elsewhere(const run *r, kb_resource *resource)
{
    atomic_fetch_or(&resource->users, KB_STREAM_SET_UNKNOWN);
    if (!r->scope.capturing || !r->backend->keep_in_graph) return;
    kb_resource_retain(resource);
    r->backend->keep_in_graph(&r->scope, release_resource, resource);
}

static kb_error *use_textures(const run *r)
{
    kb_stream *on = r->frame->own_stream ? NULL : r->frame->on;
    KB_EACH (texture, r->frame->textures) {
        kb_resource *resource = &(*texture)->resource;
        if (!kb_device_equal(resource->device, r->runnable->device))
            return kb_errorf(
                KB_ERR_VALUE,
                "the texture is on %s, but the call is on %s; make them with the same device=",
                kb_device_named(resource->device).text, kb_device_named(r->runnable->device).text);
        unsigned long long packed, needed;
        KB_TRY(kb_texture_handle(*texture, r->frame->signature, &packed));
        KB_TRY(kb_texture_handle(*texture, r->runnable->entry.signature, &needed));
        if (packed != needed)
            return kb_errorf(KB_ERR_VALUE, "the module was described for another device; make the "
                                           "texture with fetched=True or False");
        if (on || !r->scope.stream) {
            KB_TRY(kb_stream_for(resource->device, "the texture", &on));
            KB_TRY(kb_resource_use(resource, on));
        } else {
            use_elsewhere(r, resource);
        }
    }
    return NULL;
}

static kb_error *run_in_scope(run *r)
{
    const kb_frame *frame = r->frame;
    if (r->scope.capturing) KB_TRY(check_capture(r));
    KB_TRY(use_textures(r));
    /* kernbind cannot track work on a stream that the caller chose, or in a framework's graph. */
    if (frame->own_stream || (r->scope.capturing && !kb_stream_captures(frame->on)))
        KB_EACH (array, frame->pooled) use_elsewhere(r, &(*array)->storage->resource);
    KB_EACH (slot, frame->stream_params)
        memcpy(*slot, (void *)&r->scope.stream, sizeof r->scope.stream);
    KB_TRY(order_streams(r, true));
    if (r->stage.regions.count) return run_staged(r);
    KB_TRY(invoke_trapped(r));
    KB_TRY(order_streams(r, false));
    if (r->scope.capturing || r->runnable->entry.is_pure_host) return NULL;
    if (needs_event(r) && r->backend->order) {
        r->result->backend = r->backend;
        return r->backend->record_event(&r->scope, false, &r->result->event);
    }
    /* Wait now if the caller has no device array or stream to wait on later. */
    bool is_asynchronous =
        frame->ordinal >= 0 || frame->has_raw_pointer || frame->own_stream || frame->on;
    return is_asynchronous ? NULL : r->backend->wait(&r->scope, false);
}

static bool is_device_memory(const run *r, const void *address)
{
    int ordinal;
    return r->backend->ordinal_of && kb_succeeded(r->backend->ordinal_of(address, &ordinal));
}

static kb_error *read_returned(run *r, const kb_type *type)
{
    kb_arena *arena = r->frame->arena;
    kb_stage_restore(&r->stage, type, 1, r->returned);
    kb_value value = kb_type_is_address(type) ? kb_unpack(arena, type, r->returned)
                                              : kb_frame_unpack(r->frame, type, r->returned);
    if (type->flags & KB_TYPE_STATUS) {
        const char *name = "an error";
        KB_EACH (enumerator, type->members)
            if (enumerator->value == value.as.i) name = enumerator->name;
        return value.as.i
                   ? kb_errorf(KB_ERR_DEVICE, "it returned %s (%lld)", name, (long long)value.as.i)
                   : NULL;
    }

    if (value.kind == KB_VALUE_POINTER && type->kind == KB_KIND_POINTER &&
        (type->element->flags & KB_TYPE_CHAR) && !is_device_memory(r, value.as.address)) {
        const char *text = kb_copy_string(arena, value.as.address);
        value = (kb_value){KB_VALUE_STRING, .as.string = {text, strlen(text)}};
    }
    r->result->value = value;
    return NULL;
}

static const kb_arguments *list_arguments(const kb_frame *frame)
{
    kb_arguments *arguments = KB_NEW(frame->arena, kb_arguments);
    arguments->has_raw_pointer = frame->has_raw_pointer;
    KB_EACH (region, frame->regions) {
        bool is_unread = region->flags & KB_VALUE_UNREAD,
             is_output = region->flags & KB_VALUE_OUTPUT;
        KB_APPEND(frame->arena, arguments->spans,
                  {region->start, region->name, region->size, region->item_size,
                   /* An op's scratch is written too, though it is not marked `writable`. */
                   region->writable || (region->flags & (KB_VALUE_UNREAD | KB_VALUE_ZEROS)),
                   is_unread && is_output, region->storage});
    }
    KB_EACH (texture, frame->textures)
        KB_APPEND(frame->arena, arguments->textures, (*texture)->sampler);
    return arguments;
}

kb_error *kb_frame_run(kb_frame *frame, const kb_runnable *runnable, const kb_launch *launch,
                       kb_result **out_result)
{
    const kb_type *returns = frame->signature->result;
    kb_guest_shape shape;
    run r = {frame,
             runnable,
             runnable->device.backend,
             launch ? &shape : NULL,
             {runnable->device.ordinal, frame->stream, .has_raw_pointer = frame->has_raw_pointer,
              .recording = frame->on ? frame->on->recording : NULL}};
    if (frame->on) KB_TRY(kb_stream_for(runnable->device, "the call", &frame->on));
    if (frame->own_stream && kb_stream_captures(frame->on))
        return kb_errorf(KB_ERR_VALUE, "work on another library's stream would be missing from the "
                                       "graph being captured; leave the stream out");
    if (launch && !kb_launch_shape(launch, &shape)) return out_of_range(launch);
    if (launch && kb_shape_is_empty(&shape)) return NULL;
    if (runnable->entry.is_pure_host && frame->ordinal >= 0)
        return kb_errorf(KB_ERR_VALUE,
                         "argument '%s' is on the GPU, but this function makes no CUDA call and "
                         "would read it on the host; pass a host array",
                         frame->device_name);

    /* Allocate first: running out of memory after `enter` would unwind past `leave`. */
    if (frame->regions.count && r.backend->acquire && !runnable->entry.is_pure_host)
        KB_TRY(kb_stage_plan(frame, r.backend, launch, &r.stage));
    if (runnable->entry.needs_bounds || frame->textures.count)
        r.scope.arguments = list_arguments(frame);
    bool is_raw = returns->size && !frame->signature->binding; /* Not a tensor function's. */
    if (is_raw)
        r.returned = returns->size <= 16 && frame->signature->params.count < KB_INLINE_BYTES / 16
                         ? memset(frame->inline_bytes + KB_INLINE_BYTES - 16, 0, 16)
                         : kb_alloc_aligned(frame->arena, returns->size, returns->alignment);
    bool has_value = frame->signature->binding || (is_raw && !(returns->flags & KB_TYPE_STATUS));
    if (has_value || frame->needs_write_back || needs_event(&r))
        *out_result = r.result = kb_result_new(frame->arena, (kb_value){0});

    if (!runnable->entry.is_pure_host || !kb_device_is_unused(runnable->device))
        KB_TRY(r.backend->enter(&r.scope));
    kb_error *err = run_in_scope(&r);
    r.backend->leave(&r.scope);
    if (err) return err;
    KB_EACH (each, frame->temporaries) {
        kb_temporary *copy = *each;
        if (!copy->writable) continue;
        kb_stage_restore(&r.stage, copy->item_type, copy->values.count, copy->memory);
        kb_write_back(frame, copy);
    }
    return is_raw ? read_returned(&r, returns) : NULL;
}

kb_result *kb_result_new(kb_arena *arena, kb_value value)
{
    return KB_MAKE(arena, kb_result, .value = value);
}

kb_error *kb_result_finish(kb_arena *arena, kb_result *result, kb_error *err, kb_result **out)
{
    if (result)
        result->arena = *arena;
    else
        kb_arena_free(arena);
    if (err) kb_result_free(result);
    *out = err ? NULL : result;
    return err;
}

const kb_value *kb_result_value(const kb_result *result) { return &result->value; }

const kb_returned_tensor *kb_result_resized(const kb_result *result, size_t index,
                                            const kb_value **out_argument)
{
    if (index >= result->resized.count) return NULL;
    *out_argument = result->resized.items[index].argument;
    return &result->resized.items[index].tensor;
}

int kb_result_pending(kb_result *result)
{
    return result->event && !result->backend->event_is_done(result->event);
}

void kb_result_free(kb_result *result)
{
    if (!result) return;
    if (result->event) result->backend->destroy_event(result->event);
    KB_EACH (storage, result->storages) kb_aten_storage_release(*storage);
    kb_arena arena = result->arena;
    kb_arena_free(&arena);
}
