/* Makes tensors and views, and changes their layouts. */
#include <stdlib.h>

#include "aten/call.h"

static const struct {
    const char *name;
    kb_dtype dtype;
} dtypes[] = {
#define X(name, number, code, bits) [number] = {#name, {KB_DTYPE_##code, bits, 1}},
    KB_GUEST_DTYPES(X)
#undef X
};

static bool is_known(int dtype) { return (size_t)dtype < KB_COUNT(dtypes) && dtypes[dtype].name; }

kb_dtype kb_aten_dtype(int dtype) { return is_known(dtype) ? dtypes[dtype].dtype : (kb_dtype){0}; }

const char *kb_aten_dtype_name(int dtype)
{
    return is_known(dtype) ? dtypes[dtype].name : "Undefined";
}

int kb_aten_dtype_of(kb_dtype dtype)
{
    for (int i = 0; dtype.bits && (size_t)i < KB_COUNT(dtypes); i++)
        if (kb_dtype_equal(dtypes[i].dtype, dtype)) return i;
    return -1;
}

kb_layout kb_aten_layout(const kb_aten *tensor)
{
    kb_layout layout = {tensor->ndim, tensor->offset};
    memcpy(layout.sizes, tensor->sizes, (size_t)tensor->ndim * sizeof(int64_t));
    memcpy(layout.strides, tensor->strides, (size_t)tensor->ndim * sizeof(int64_t));
    return layout;
}

void kb_layout_make_contiguous(kb_layout *layout)
{
    uint64_t step = 1;
    for (int32_t axis = layout->ndim; axis-- > 0;) {
        layout->strides[axis] = (int64_t)step;
        if (layout->sizes[axis] > 1) step *= (uint64_t)layout->sizes[axis];
    }
}

kb_tensor kb_aten_describe(const kb_aten *tensor)
{
    int gpu = kb_aten_storage_of(tensor)->memory.gpu;
    return (kb_tensor){kb_aten_data(tensor),
                       gpu < 0 ? KB_MEMORY_HOST : KB_MEMORY_CUDA,
                       gpu < 0 ? 0 : gpu,
                       tensor->ndim,
                       kb_aten_dtype(tensor->dtype),
                       tensor->sizes,
                       tensor->strides};
}

bool kb_aten_overlap(const kb_aten *a, const kb_aten *b)
{
    kb_tensor left = kb_aten_describe(a), right = kb_aten_describe(b);
    return kb_tensors_overlap(&left, &right);
}

/* Validates a layout, and gives the bytes of storage that it needs. */
static kb_error *measure(const kb_layout *layout, int dtype, size_t *out_size)
{
    if (!is_known(dtype)) return kb_errorf(KB_ERR_TYPE, "a tensor cannot have the dtype %d", dtype);
    if (layout->ndim > KB_MOST_AXES)
        return kb_errorf(KB_ERR_VALUE, "a tensor has at most %d dimensions", KB_MOST_AXES);
    int64_t count = 1, last = layout->offset, reach, item = dtypes[dtype].dtype.bits / 8;
    bool overflows = false, is_empty = false;
    for (int32_t axis = 0; axis < layout->ndim; axis++) {
        int64_t size = layout->sizes[axis];
        if (size < 0)
            return kb_errorf(KB_ERR_VALUE, "a tensor cannot have the negative dimension %lld",
                             (long long)size);
        is_empty |= !size;
        overflows |= __builtin_mul_overflow(count, size ? size : 1, &count) ||
                     __builtin_mul_overflow(size - 1, layout->strides[axis], &reach) ||
                     __builtin_add_overflow(last, reach, &last);
    }
    if (overflows || last > INT64_MAX / 64)
        return kb_errorf(KB_ERR_VALUE, "the tensor's size overflows 64 bits");
    for (int32_t axis = 0; axis < layout->ndim; axis++)
        if (layout->strides[axis] < 0)
            return kb_errorf(KB_ERR_VALUE, "a tensor cannot have a negative stride");
    if (layout->offset < 0) return kb_errorf(KB_ERR_VALUE, "a tensor's offset cannot be negative");
    *out_size = is_empty ? 0 : (size_t)((last + 1) * item);
    return NULL;
}

static void set_layout(kb_aten *tensor, const kb_layout *layout, int dtype)
{
    size_t count;
    tensor->ndim = layout->ndim;
    tensor->offset = layout->offset;
    for (int32_t axis = 0; axis < layout->ndim; axis++) {
        tensor->sizes[axis] = layout->sizes[axis];
        tensor->strides[axis] = layout->strides[axis];
    }
    tensor->dtype = (int8_t)dtype;
    tensor->item_size = dtypes[dtype].dtype.bits / 8;
    tensor->is_contiguous = kb_tensor_measure(
        &(kb_tensor){.ndim = tensor->ndim, .shape = tensor->sizes, tensor->strides}, &count);
    tensor->count = (int64_t)count;
}

/* Makes a tensor that the call holds. Takes one reference to `storage`, even on failure. */
static kb_error *make(kb_aten_call *call, kb_aten_storage *storage, const kb_layout *layout,
                      int dtype, int device, kb_aten **out)
{
    kb_aten_body *body = malloc(sizeof *body);
    if (!body) {
        kb_aten_storage_release(storage);
        return kb_error_no_memory();
    }
    body->shown = (kb_aten){1, .storage = &storage->shown, .sizes = body->sizes, body->strides,
                            .device = (int8_t)device};
    body->is_original = body->is_tracked = false;
    body->argument = NULL;
    set_layout(&body->shown, layout, dtype);
    KB_TRY(kb_aten_hold(call, &body->shown));
    *out = &body->shown;
    return NULL;
}

static kb_aten_storage *retained(kb_aten_storage *storage)
{
    atomic_fetch_add_explicit(&storage->refs, 1, memory_order_relaxed);
    return storage;
}

kb_error *kb_aten_adopt(kb_aten_call *call, kb_aten_memory memory, const kb_layout *layout,
                        int dtype, int device, kb_aten **out)
{
    kb_aten_storage *storage = malloc(sizeof *storage);
    if (!storage) {
        kb_aten_memory_release(&memory);
        return kb_error_no_memory();
    }
    *storage = (kb_aten_storage){{memory.data, !memory.argument}, 1, memory};
    return make(call, storage, layout, dtype, device, out);
}

kb_error *kb_aten_of_argument(kb_aten_call *call, kb_aten_argument *argument)
{
    const kb_tensor *given = argument->value->as.array.tensor;
    kb_layout layout;
    layout.ndim = given->ndim;
    layout.offset = 0;
    for (int32_t axis = 0; axis < given->ndim; axis++) {
        layout.sizes[axis] = given->shape[axis];
        /* Packing allows a negative stride only where it has no effect. */
        if (given->strides) layout.strides[axis] = llabs(given->strides[axis]);
    }
    if (!given->strides) kb_layout_make_contiguous(&layout);
    int dtype = kb_aten_dtype_of(given->dtype),
        device = argument->is_on_device ? call->scope.ordinal : KB_GUEST_HOST;
    char *start;
    kb_aten_memory memory = {argument->data, kb_tensor_span(given, &start),
                             call->backend == &kb_backend_cuda ? device : -1, .argument = argument};
    KB_TRY(argument->storage
               ? make(call, retained(argument->storage), &layout, dtype, device, &argument->tensor)
               : kb_aten_adopt(call, memory, &layout, dtype, device, &argument->tensor));
    if (!argument->storage) argument->storage = retained(kb_aten_storage_of(argument->tensor));
    argument->tensor->requires_grad = (argument->value->flags & KB_VALUE_GRADIENT) != 0;
    ((kb_aten_body *)argument->tensor)->is_original = true;
    ((kb_aten_body *)argument->tensor)->argument = argument;
    return NULL;
}

/* Replaces KB_GUEST_CURRENT_DEVICE, and gives the real GPU for the device, or -1. */
static kb_error *locate(const kb_aten_call *call, int *device, int *out_gpu)
{
    if (*device == KB_GUEST_CURRENT_DEVICE) *device = call->scope.ordinal;
    *out_gpu = call->backend == &kb_backend_cuda ? *device : -1;
    if (*out_gpu >= 0 && !call->has_scope)
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "a CUDA tensor can be made only on the thread of a call from kernbind");
    if (*device == KB_GUEST_HOST || *device == call->scope.ordinal) return NULL;
    return kb_errorf(KB_ERR_UNSUPPORTED,
                     "a tensor cannot be made on cuda:%d, since the call runs on cuda:%d", *device,
                     call->scope.ordinal);
}

/* Returns an op's result whose memory can be the new tensor's, which saves a copy; or NULL. */
static kb_aten_argument *lender_for(const kb_aten_call *call, const kb_tensor *like, int device)
{
    KB_EACH (each, call->lendable) {
        const kb_tensor *own = (*each)->value->as.array.tensor;
        size_t hint = atomic_load_explicit((*each)->hint, memory_order_relaxed);
        if (!(*each)->storage && (!hint || hint == call->allocation_count) &&
            (*each)->is_on_device == (device != KB_GUEST_HOST) &&
            kb_dtype_equal(own->dtype, like->dtype) &&
            kb_tensor_count(own) == kb_tensor_count(like))
            return *each;
    }
    return NULL;
}

kb_error *kb_aten_new(kb_aten_call *call, const kb_layout *layout, int dtype, int device,
                      kb_aten **out)
{
    size_t size = 0, count;
    int gpu;
    KB_TRY(measure(layout, dtype, &size));
    KB_TRY(locate(call, &device, &gpu));
    kb_tensor like = {NULL,
                      gpu < 0 ? KB_MEMORY_HOST : KB_MEMORY_CUDA,
                      gpu < 0 ? 0 : gpu,
                      layout->ndim,
                      dtypes[dtype].dtype,
                      (int64_t *)layout->sizes,
                      (int64_t *)layout->strides};
    int64_t items = (int64_t)(size / kb_tensor_item_size(&like));
    bool is_dense = kb_tensor_measure(&like, &count) && !layout->offset;
    like.strides = NULL;
    if (!is_dense) {
        like.ndim = 1;
        like.shape = &items;
    }
    call->allocation_count++;
    kb_aten_argument *lender = lender_for(call, &like, device);
    kb_aten_memory memory;
    if (lender)
        memory =
            (kb_aten_memory){lender->data, size, gpu, .argument = lender, call->allocation_count};
    else
        KB_TRY(kb_aten_allocate(call, &like, &memory));
    KB_TRY(kb_aten_adopt(call, memory, layout, dtype, device, out));
    if (lender) lender->storage = retained(kb_aten_storage_of(*out));
    ((kb_aten_body *)*out)->is_original = is_dense;
    return NULL;
}

kb_error *kb_aten_borrow(kb_aten_call *call, void *data, const kb_layout *layout, int dtype,
                         int device, void (*deleter)(void *context), void *context, kb_aten **out)
{
    kb_aten_memory memory = {data, .owner = context, deleter};
    KB_TRY(measure(layout, dtype, &memory.size));
    KB_TRY(locate(call, &device, &memory.gpu));
    return kb_aten_adopt(call, memory, layout, dtype, device, out);
}

kb_error *kb_aten_view(kb_aten_call *call, const kb_aten *base, const kb_layout *layout, int dtype,
                       kb_aten **out)
{
    kb_aten_storage *storage = kb_aten_storage_of(base);
    size_t size = 0;
    KB_TRY(measure(layout, dtype, &size));
    if (size > storage->memory.size)
        return kb_errorf(KB_ERR_VALUE,
                         "the view is out of bounds: it needs %zu bytes, and its storage has %zu",
                         size, storage->memory.size);
    return make(call, retained(storage), layout, dtype, base->device, out);
}

kb_error *kb_aten_bytes(kb_aten_call *call, kb_aten_storage *storage, kb_aten **out)
{
    kb_layout layout = {1, 0, {(int64_t)storage->memory.size}, {1}};
    return make(call, retained(storage), &layout, KB_GUEST_Byte, storage->memory.gpu, out);
}

/* Call this before a tensor's layout or storage changes. */
static kb_error *will_change(const kb_aten_call *call, kb_aten *tensor)
{
    kb_aten_body *body = (kb_aten_body *)tensor;
    if (body->argument && !call->may_resize)
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "it changes the shape of argument '%s' in place, which only a direct call "
                         "on PyTorch tensors allows; pass an array of the right shape",
                         body->argument->name);
    body->is_original = false;
    return NULL;
}

static bool has_layout(const kb_aten *tensor, const kb_layout *layout)
{
    bool same = tensor->ndim == layout->ndim && tensor->offset == layout->offset;
    for (int32_t axis = 0; same && axis < tensor->ndim; axis++)
        same = tensor->sizes[axis] == layout->sizes[axis] &&
               tensor->strides[axis] == layout->strides[axis];
    return same;
}

kb_error *kb_aten_reshape(kb_aten_call *call, kb_aten *tensor, const kb_layout *layout)
{
    kb_aten_storage *storage = kb_aten_storage_of(tensor);
    size_t size = 0;
    if (has_layout(tensor, layout)) return NULL;
    KB_TRY(measure(layout, tensor->dtype, &size));
    KB_TRY(will_change(call, tensor));
    if (size > storage->memory.size) KB_TRY(kb_aten_move(call, storage, size));
    set_layout(tensor, layout, tensor->dtype);
    return NULL;
}

kb_error *kb_aten_assign(kb_aten_call *call, kb_aten *tensor, const kb_aten *source)
{
    kb_layout layout = kb_aten_layout(source);
    kb_aten *old; /* Keeps the old memory for as long as any other unused tensor's. */
    KB_TRY(will_change(call, tensor));
    KB_TRY(kb_aten_bytes(call, kb_aten_storage_of(tensor), &old));
    tensor->storage = &retained(kb_aten_storage_of(source))->shown;
    kb_aten_storage_release(kb_aten_storage_of(old));
    tensor->device = source->device;
    set_layout(tensor, &layout, source->dtype);
    return NULL;
}

kb_error *kb_aten_will_write(kb_aten *tensor)
{
    kb_aten_argument *argument = kb_aten_storage_of(tensor)->memory.argument;
    if (!argument) return NULL;
    if (argument->is_op_input)
        return kb_errorf(KB_ERR_VALUE,
                         "it writes to the input '%s'; name that on both sides of the contract",
                         argument->name);
    if (!argument->is_writable) return kb_errorf(KB_ERR_VALUE, KB_WROTE_READ_ONLY, argument->name);
    argument->was_written = true;
    return NULL;
}
