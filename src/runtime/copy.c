/* Copies to, from and between arrays.
 *
 * A device can copy between any strides in memory that it can address. It reaches pageable host
 * memory and other GPUs only by dense copies, so either side may need a dense temporary. */
#include "runtime/runtime.h"

typedef struct copy {
    const kb_value *to, *from;
    kb_array *to_array, *from_array; /* NULL for a side that is not a kb_array. */
    kb_stream *stream;
    bool waits;
    kb_arena arena;
    kb_scope scope;
    kb_array *work;
} copy;

static const char *describe(kb_arena *arena, const kb_value *value)
{
    kb_dtype dtype = value->as.array.tensor->dtype;
    return dtype.code == KB_DTYPE_RECORD
               ? kb_format(arena, "records %s",
                           value->as.array.layout ? value->as.array.layout : "")
               : kb_dtype_name(dtype);
}

static kb_error *check_side(const kb_value *value)
{
    if (value->kind == KB_VALUE_REFUSED)
        return kb_errorf(KB_ERR_TYPE, "the other array %s", value->as.string.text);
    if (value->kind != KB_VALUE_ARRAY) return kb_errorf(KB_ERR_TYPE, "a copy needs two arrays");
    kb_error *err = kb_tensor_count(value->as.array.tensor) && !value->as.array.tensor->data
                        ? kb_errorf(KB_ERR_VALUE, "has no memory")
                        : kb_check_memory(value->as.array.tensor);
    return err ? kb_error_prefix(err, "the other array ") : NULL;
}

static kb_error *check(copy *c)
{
    KB_TRY(check_side(c->to));
    KB_TRY(check_side(c->from));
    const kb_tensor *to = c->to->as.array.tensor, *from = c->from->as.array.tensor;
    if (!kb_dtype_equal(to->dtype, from->dtype) ||
        (to->dtype.code == KB_DTYPE_RECORD &&
         !kb_equal(describe(&c->arena, c->to), describe(&c->arena, c->from))))
        return kb_errorf(KB_ERR_TYPE, "cannot copy %s into an array of %s; convert it first",
                         describe(&c->arena, c->from), describe(&c->arena, c->to));
    bool fits = to->ndim == from->ndim, is_broadcast = false, is_empty = false;
    for (int32_t axis = 0; fits && axis < to->ndim; axis++) {
        fits = to->shape[axis] == from->shape[axis];
        is_empty |= !to->shape[axis];
        is_broadcast |= to->strides && !to->strides[axis] && to->shape[axis] > 1;
    }
    if (!fits)
        return kb_errorf(KB_ERR_VALUE, "cannot copy the shape %s into %s",
                         kb_shape_text(&c->arena, from->shape, from->ndim),
                         kb_shape_text(&c->arena, to->shape, to->ndim));
    if ((c->to->flags & KB_VALUE_READ_ONLY) || (is_broadcast && !is_empty))
        return kb_errorf(KB_ERR_VALUE, "cannot copy into an array that is read-only or broadcast");
    return NULL;
}

static kb_error *new_work(copy *c, const kb_tensor *like, const kb_tensor **out)
{
    KB_TRY(kb_array_like(like, c->stream, &c->work));
    *out = &c->work->tensor;
    return NULL;
}

/* Copies between two tensors that the stream's device can both address. */
static kb_error *copy_within(copy *c, const kb_tensor *to, const kb_tensor *from)
{
    /* Host-GPU copies are fastest when dense, so a strided GPU array goes through a temporary. */
    bool may_go_dense = kb_tensor_on_device(to) != kb_tensor_on_device(from) &&
                        kb_tensor_is_dense(to) != kb_tensor_is_dense(from) &&
                        kb_tensor_is_dense(kb_tensor_on_host(to) ? to : from);
    if (!may_go_dense && !kb_tensors_overlap(to, from)) return kb_tensor_copy(&c->scope, to, from);
    const kb_tensor *work;
    KB_TRY(new_work(c, to, &work));
    KB_TRY(kb_tensor_copy(&c->scope, work, from));
    return kb_tensor_copy(&c->scope, to, work);
}

static kb_tensor dense_on_host(copy *c, const kb_tensor *like)
{
    return kb_host_tensor_like(like, kb_alloc(&c->arena, kb_tensor_size(like), 1));
}

static kb_error *copy_on_host(copy *c, const kb_tensor *to, const kb_tensor *from)
{
    kb_scope now = {0};
    if (!kb_tensors_overlap(to, from)) return kb_tensor_copy(&now, to, from);
    kb_tensor work = dense_on_host(c, to);
    KB_TRY(kb_tensor_copy(&now, &work, from));
    return kb_tensor_copy(&now, to, &work);
}

/* Copies between `near`, on the stream's GPU, and `far`, in pageable memory or on another GPU. */
static kb_error *copy_across(copy *c, const kb_tensor *near, const kb_tensor *far,
                             const kb_tensor *dense_far, bool outwards)
{
    const kb_backend *backend = c->stream->slot.device.backend;
    const kb_tensor *dense_near = near;
    if (!kb_tensor_is_dense(near)) KB_TRY(new_work(c, near, &dense_near));
    char *here = kb_tensor_start(dense_near), *there = kb_tensor_start(dense_far);
    if (outwards && dense_near != near) KB_TRY(kb_tensor_copy(&c->scope, dense_near, near));
    if (!outwards && dense_far != far) KB_TRY(copy_on_host(c, dense_far, far));
    KB_TRY(backend->transfer(&c->scope, outwards ? there : here, outwards ? here : there,
                             kb_tensor_size(near), outwards));
    if (!outwards && dense_near != near) KB_TRY(kb_tensor_copy(&c->scope, near, dense_near));
    if (!outwards || dense_far == far) return NULL;
    KB_TRY(backend->wait(&c->scope, false));
    return copy_on_host(c, far, dense_far);
}

static kb_error *gpu_of(const kb_tensor *tensor, int *out)
{
    *out = kb_tensor_on_device(tensor) ? tensor->ordinal : KB_DEVICE_CPU;
    return kb_tensor_on_device(tensor) && *out < 0
               ? kb_backend_cuda.ordinal_of(kb_tensor_start(tensor), out)
               : NULL;
}

/* Makes the copy come after the work that is queued on one of its two arrays. */
static kb_error *order_after(copy *c, kb_array *array, const kb_value *value, int gpu,
                             bool by_device)
{
    bool is_own = gpu == kb_stream_device(c->stream);
    if (array && by_device && (is_own || array->storage->allocation.mapped))
        return kb_array_use(array, c->stream);
    if (array) return kb_array_wait(array);
    void *handle = value->as.array.stream;
    if (gpu == KB_DEVICE_CPU || (is_own && kb_stream_covers(c->stream, handle))) return NULL;
    kb_scope scope = {gpu, handle};
    KB_TRY(kb_backend_cuda.enter(&scope));
    kb_error *err = kb_backend_cuda.wait(&scope, false);
    kb_backend_cuda.leave(&scope);
    return err;
}

static bool is_on_cpu(const kb_array *array)
{
    return array && kb_array_device(array) == KB_DEVICE_CPU;
}

static kb_error *run(void *context)
{
    copy *c = context;
    KB_TRY(check(c));
    const kb_tensor *to = c->to->as.array.tensor, *from = c->from->as.array.tensor;
    if (!kb_tensor_size(to)) return NULL;
    int to_gpu, from_gpu;
    KB_TRY(gpu_of(to, &to_gpu));
    KB_TRY(gpu_of(from, &from_gpu));
    int device = to_gpu != KB_DEVICE_CPU ? to_gpu : from_gpu;
    bool outwards = to_gpu != device;
    const kb_tensor *near = outwards ? from : to, *far = outwards ? to : from;
    const kb_array *far_array = outwards ? c->to_array : c->from_array;
    if (c->stream && device == KB_DEVICE_CPU && !c->stream->graph &&
        kb_stream_device(c->stream) != device)
        c->stream = NULL;
    KB_TRY(kb_stream_for(kb_device_numbered(device), "the array", &c->stream));

    /* `within`: one device can address both sides, so the copy can be queued with no wait. */
    bool is_pinned = far_array && far_array->storage->allocation.mapped &&
                     far_array->storage->resource.device.backend == c->stream->slot.device.backend;
    bool within = to_gpu == from_gpu || is_pinned;
    bool by_device = device != KB_DEVICE_CPU ||
                     (is_on_cpu(c->to_array) && is_on_cpu(c->from_array) &&
                      (to->memory == KB_MEMORY_HOST || from->memory == KB_MEMORY_HOST));
    c->waits |=
        !within || !by_device || (!c->stream->slot.handle && far->memory == KB_MEMORY_PINNED);
    if (c->waits)
        KB_TRY(kb_stream_require_live(c->stream,
                                      "a copy that must wait, such as one with an array "
                                      "that is neither pinned nor on the graph's device"));
    if (!within && kb_tensor_on_device(far) && !kb_tensor_is_dense(far))
        return kb_errorf(KB_ERR_VALUE, "a copy from another GPU needs a contiguous array");
    KB_TRY(order_after(c, c->to_array, c->to, to_gpu, by_device));
    KB_TRY(order_after(c, c->from_array, c->from, from_gpu, by_device));
    if (!by_device) return copy_on_host(c, to, from);

    /* Allocate first: if the arena runs out of memory, its longjmp would skip kb_stream_leave. */
    kb_tensor dense_far = within || kb_tensor_is_dense(far) ? *far : dense_on_host(c, far);
    KB_TRY(kb_stream_enter(c->stream, &c->scope));
    kb_error *err =
        within ? copy_within(c, to, from)
               : copy_across(c, near, far, kb_tensor_is_dense(far) ? far : &dense_far, outwards);
    if (c->waits) err = kb_error_first(err, c->stream->slot.device.backend->wait(&c->scope, false));
    kb_stream_leave(c->stream, &c->scope);
    return err;
}

static kb_value value_of(const kb_array *array)
{
    return (kb_value){KB_VALUE_ARRAY, .as.array = {&array->tensor, NULL, array->storage->layout}};
}

static kb_error *run_copy(copy c)
{
    kb_error *err = kb_arena_run(&c.arena, run, &c);
    kb_array_release(c.work);
    kb_arena_free(&c.arena);
    return err;
}

kb_error *kb_array_copy(kb_array *to, kb_array *from, kb_stream *stream)
{
    kb_value values[] = {value_of(to), value_of(from)};
    return run_copy((copy){&values[0], &values[1], to, from, stream});
}

kb_error *kb_array_write(kb_array *to, const kb_value *from, kb_stream *stream)
{
    kb_value own = value_of(to);
    return run_copy((copy){&own, from, to, NULL, stream, .waits = true});
}

kb_error *kb_array_read(kb_array *from, const kb_value *to, kb_stream *stream)
{
    kb_value own = value_of(from);
    KB_TRY(kb_array_wait(from));
    return run_copy((copy){to, &own, NULL, from, stream, .waits = true});
}
