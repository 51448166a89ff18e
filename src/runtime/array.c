/* Arrays allocated from the memory pools, and views of them. */
#include <stdlib.h>

#include "runtime/runtime.h"

enum { PITCH_ALIGNMENT = 512, CPU_IDLE_BYTES = 256 << 20 };

static void destroy_storage(kb_resource *resource)
{
    kb_storage *storage = (kb_storage *)resource;
    kb_memory_pool *pool = kb_memory_pool_of(resource->device, storage->allocation.mapped);
    storage->allocation.users = atomic_load(&resource->users) | resource->former_users;
    kb_memory_pool_give(pool, storage->allocation);
    /* The CPU's pool is trimmed now: nothing else would trim it, and freeing needs no wait. */
    if (!resource->device.backend->is_idle)
        kb_error_free(kb_memory_pool_trim(pool, CPU_IDLE_BYTES));
    free(storage);
}

static kb_error *take_memory(kb_storage *storage, const kb_stream *stream)
{
    kb_device device = storage->resource.device;
    kb_allocation *allocation = &storage->allocation;
    /* Reused memory may still be in use by the `tolerated` streams, which `stream` then waits for.
     * Pinned memory tolerates none, since the host uses it at once. Only the default stream
     * tolerates other streams, since waiting would cost any other stream its concurrency. */
    kb_stream_set own = (KB_STREAM_SET_DEFAULT | stream->slot.bit) & ~KB_STREAM_SET_UNKNOWN;
    kb_stream_set tolerated = allocation->mapped    ? 0
                              : stream->slot.handle ? own
                                                    : ~KB_STREAM_SET_UNKNOWN;
    kb_memory_pool *pool = kb_memory_pool_of(device, allocation->mapped);
    if (!kb_memory_pool_reuse(pool, allocation, tolerated)) {
        kb_resources_sweep(false);
        KB_TRY(kb_memory_pool_take(pool, device, allocation, tolerated, "the array"));
    }
    storage->resource.former_users =
        (allocation->users & own) | kb_stream_set_busy(allocation->users & ~own);
    return NULL;
}

static kb_error *check_axes(int32_t ndim, const int64_t *shape)
{
    if (ndim < 0 || ndim > KB_MOST_AXES)
        return kb_errorf(KB_ERR_VALUE, "an array has at most %d axes, got %d", KB_MOST_AXES, ndim);
    for (int32_t axis = 0; axis < ndim; axis++)
        if (shape[axis] < 0)
            return kb_errorf(KB_ERR_VALUE, "a length cannot be negative, got %lld",
                             (long long)shape[axis]);
    return NULL;
}

/* On success, the new array takes over one of the caller's references to `storage`. */
static kb_array *new_array(kb_storage *storage, const kb_tensor *tensor)
{
    size_t size = (size_t)tensor->ndim * sizeof(int64_t);
    kb_array *array = malloc(sizeof *array + 2 * size);
    if (!array) return NULL;
    *array = (kb_array){*tensor, 1, storage};
    array->tensor.shape = array->lengths_and_strides;
    array->tensor.strides = array->lengths_and_strides + tensor->ndim;
    if (size) memcpy(array->tensor.shape, tensor->shape, size);
    if (size) memcpy(array->tensor.strides, tensor->strides, size);
    return array;
}

/* Fills in the tensor's strides, and gives its size in bytes. */
static kb_error *lay_out(kb_tensor *tensor, bool pitched, size_t *out_size)
{
    int64_t item = (int64_t)kb_tensor_item_size(tensor), count = 1, bytes;
    if (!item) return kb_errorf(KB_ERR_TYPE, "an array needs a dtype of one byte or more");
    if (pitched && tensor->ndim < 2)
        return kb_errorf(KB_ERR_VALUE, "a pitched array needs two axes or more");
    int64_t per_boundary =
        PITCH_ALIGNMENT / (int64_t)kb_least((size_t)(item & -item), PITCH_ALIGNMENT);
    bool is_empty = false;
    for (int32_t axis = tensor->ndim; axis--;) {
        tensor->strides[axis] = count;
        is_empty |= !tensor->shape[axis];
        if (__builtin_mul_overflow(count, tensor->shape[axis] ? tensor->shape[axis] : 1, &count) ||
            __builtin_mul_overflow(count, item, &bytes) || bytes > INT64_MAX / 2)
            return kb_errorf(KB_ERR_MEMORY, "out of memory: the array is too large for any device");
        if (pitched && axis == tensor->ndim - 1)
            count = (int64_t)kb_round_up((size_t)count, (size_t)per_boundary);
    }
    *out_size = is_empty ? 0 : (size_t)(count * item);
    return NULL;
}

static kb_error *clear(kb_array *array, kb_stream *stream)
{
    const kb_storage *storage = array->storage;
    if (storage->allocation.mapped && !stream->graph) {
        memset(storage->allocation.memory, 0, storage->size);
        return NULL;
    }
    kb_scope scope;
    KB_TRY(kb_array_use(array, stream));
    KB_TRY(kb_stream_enter(stream, &scope));
    kb_error *err =
        stream->slot.device.backend->clear(&scope, storage->allocation.memory, storage->size);
    kb_stream_leave(stream, &scope);
    return err;
}

kb_error *kb_array_create(const kb_array_options *options, kb_array **out_array)
{
    kb_array_options o = {0};
    kb_copy_sized(&o, options, sizeof o, options->struct_size);
    *out_array = NULL;
    kb_device device = kb_device_numbered(o.device);
    bool pinned = o.flags & KB_ARRAY_PINNED, on_gpu = o.device != KB_DEVICE_CPU && !pinned;
    int64_t strides[KB_MOST_AXES];
    kb_tensor tensor = {NULL,
                        on_gpu   ? KB_MEMORY_CUDA
                        : pinned ? KB_MEMORY_PINNED
                                 : KB_MEMORY_HOST,
                        on_gpu ? o.device : 0,
                        o.ndim,
                        o.dtype,
                        (int64_t *)o.shape,
                        strides};
    size_t size = 0, layout_size = strlen(o.layout ? o.layout : "");
    KB_TRY(check_axes(o.ndim, o.shape));
    KB_TRY(lay_out(&tensor, o.flags & KB_ARRAY_PITCHED, &size));
    if (o.stream && !kb_device_equal(o.stream->slot.device, device)) o.stream = NULL;
    KB_TRY(kb_stream_for(device, "the array", &o.stream));
    if (kb_in_callback(device.backend)) return kb_callback_refusal();

    kb_storage *storage = malloc(sizeof *storage + layout_size + 1);
    if (!storage) return kb_error_no_memory();
    *storage = (kb_storage){{1, device, .destroy = destroy_storage}, {NULL, size, pinned}, size};
    memcpy(storage->layout, layout_size ? o.layout : "", layout_size + 1);
    kb_error *err = take_memory(storage, o.stream);
    if (err) {
        free(storage);
        return err;
    }
    tensor.data = storage->allocation.memory;
    kb_array *array = new_array(storage, &tensor);
    if (!array) {
        destroy_storage(&storage->resource);
        return kb_error_no_memory();
    }
    if ((o.flags & KB_ARRAY_ZEROS) && (err = clear(array, o.stream))) {
        kb_array_release(array);
        return err;
    }
    *out_array = array;
    return NULL;
}

kb_error *kb_array_like(const kb_tensor *like, kb_stream *stream, kb_array **out)
{
    kb_array_options options = {
        sizeof options,  like->shape, like->ndim, like->dtype, .device = kb_stream_device(stream),
        .stream = stream};
    kb_error *err = kb_array_create(&options, out);
    if (*out && (err = kb_array_use(*out, stream))) {
        kb_array_release(*out);
        *out = NULL;
    }
    return err;
}

static bool lies_within(int64_t offset, const kb_tensor *view, int64_t count)
{
    int64_t ends[] = {offset, offset}, reach, elements = 1;
    bool overflows = false;
    for (int32_t axis = 0; axis < view->ndim; axis++) {
        if (!view->shape[axis]) return true;
        overflows |= __builtin_mul_overflow(elements, view->shape[axis], &elements) ||
                     __builtin_mul_overflow(view->shape[axis] - 1, view->strides[axis], &reach) ||
                     __builtin_add_overflow(ends[reach > 0], reach, &ends[reach > 0]);
    }
    return !overflows && ends[0] >= 0 && ends[1] < count;
}

kb_error *kb_array_view(kb_array *array, int64_t offset, int32_t ndim, const int64_t *shape,
                        const int64_t *strides, kb_array **out_view)
{
    kb_storage *storage = array->storage;
    kb_tensor view = array->tensor;
    int64_t item = (int64_t)kb_tensor_item_size(&view), start;
    *out_view = NULL;
    view.ndim = ndim;
    view.shape = (int64_t *)shape;
    view.strides = (int64_t *)strides;
    KB_TRY(check_axes(ndim, shape));
    if (__builtin_add_overflow(((char *)view.data - storage->allocation.memory) / item, offset,
                               &start) ||
        !lies_within(start, &view, (int64_t)storage->size / item))
        return kb_errorf(KB_ERR_VALUE, "the view reaches outside its array's memory");
    if (kb_tensor_count(&view)) view.data = storage->allocation.memory + start * item;
    if (!(*out_view = new_array(storage, &view))) return kb_error_no_memory();
    kb_resource_retain(&storage->resource);
    return NULL;
}

void kb_array_retain(kb_array *array)
{
    atomic_fetch_add_explicit(&array->refs, 1, memory_order_relaxed);
}

void kb_array_release(kb_array *array)
{
    if (!array || atomic_fetch_sub_explicit(&array->refs, 1, memory_order_acq_rel) != 1) return;
    kb_resource_release(&array->storage->resource);
    free(array);
}

const kb_tensor *kb_array_tensor(const kb_array *array) { return &array->tensor; }

int kb_array_device(const kb_array *array)
{
    return kb_device_number(array->storage->resource.device);
}

kb_error *kb_array_use(kb_array *array, kb_stream *stream)
{
    return kb_resource_use(&array->storage->resource, stream);
}

kb_error *kb_array_wait(kb_array *array)
{
    const kb_resource *resource = &array->storage->resource;
    /* A callback would deadlock if it waited for its stream. It can use a pinned array with no
     * wait, since the stream's earlier copies are done. */
    if (kb_in_callback(resource->device.backend))
        return array->storage->allocation.mapped ? NULL : kb_callback_refusal();
    return kb_stream_set_wait(atomic_load(&resource->users), resource->device);
}

kb_error *kb_array_value(kb_array *array, kb_stream *stream, kb_value *out)
{
    const kb_storage *storage = array->storage;
    kb_device device = storage->resource.device;
    *out = (kb_value){KB_VALUE_ARRAY, .as.array = {&array->tensor, NULL,
                                                   *storage->layout ? storage->layout : NULL}};
    out->flags = KB_VALUE_POOLED;
    if (storage->allocation.mapped) return kb_array_wait(array);
    /* Ignore another device's stream here: the call itself reports that error. */
    if (stream && !kb_device_equal(stream->slot.device, device)) stream = NULL;
    KB_TRY(kb_stream_for(device, "the array", &stream));
    out->as.array.stream = stream->slot.handle;
    return kb_array_use(array, stream);
}

kb_error *kb_array_export(kb_array *array, void *handle)
{
    kb_resource *resource = &array->storage->resource;
    const kb_backend *backend = resource->device.backend;
    if (!backend->order) return NULL;
    if (array->storage->allocation.mapped) {
        KB_TRY(kb_array_wait(array));
    } else {
        kb_scope scope = {resource->device.ordinal};
        KB_TRY(backend->enter(&scope));
        /* The default stream waits for all of kernbind's streams, so waiting for it is enough. */
        kb_error *err = backend->order(NULL, handle);
        backend->leave(&scope);
        if (err) return err;
    }
    atomic_fetch_or(&resource->users, KB_STREAM_SET_UNKNOWN);
    return NULL;
}
