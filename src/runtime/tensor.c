#include "runtime/tensor.h"

kb_error *kb_check_memory(const kb_tensor *tensor)
{
    if (kb_tensor_on_device(tensor) || kb_tensor_on_host(tensor)) return NULL;
    return kb_errorf(KB_ERR_VALUE,
                     "is on a device that is neither the CPU nor a CUDA GPU (DLPack type %d)",
                     tensor->memory);
}

size_t kb_tensor_span(const kb_tensor *tensor, char **out_start)
{
    size_t count, item = kb_tensor_item_size(tensor), size = item;
    *out_start = kb_tensor_start(tensor);
    if (kb_tensor_measure(tensor, &count)) return count * item;
    for (int32_t axis = 0; axis < tensor->ndim; axis++) {
        int64_t reach = (tensor->shape[axis] - 1) * tensor->strides[axis] * (int64_t)item;
        if (reach < 0) *out_start += reach;
        size += (size_t)(reach < 0 ? -reach : reach);
    }
    return size;
}

static const kb_backend *backend_for(const kb_tensor *a, const kb_tensor *b)
{
    return kb_tensor_on_device(a) || kb_tensor_on_device(b) ? &kb_backend_cuda : &kb_backend_cpu;
}

/* Adds an outer axis to the copy, merged with the previous axis if both arrays' steps allow it. */
static void add_axis(kb_strided *copy, int64_t length, int64_t to_step, int64_t from_step)
{
    __typeof__(*copy->axes) *inner = &copy->axes[copy->ndim - 1];
    if (length == 1) return;
    if (to_step == inner->length * inner->to_step && from_step == inner->length * inner->from_step)
        inner->length *= length;
    else
        copy->axes[copy->ndim++] = (__typeof__(*inner)){length, to_step, from_step};
}

static kb_strided describe(const kb_tensor *to, const kb_tensor *from, size_t size)
{
    int64_t item = (int64_t)kb_tensor_item_size(to), dense = item;
    kb_strided copy = {kb_tensor_start(to), kb_tensor_start(from), .ndim = 1,
                       .axes = {{item, 1, 1}}};
    for (int32_t axis = to->ndim; axis--; dense *= to->shape[axis])
        add_axis(&copy, to->shape[axis], to->strides ? to->strides[axis] * item : dense,
                 from->strides ? from->strides[axis] * item : dense);

    /* So far axis 0 counts bytes. Make it count the largest chunks that are always aligned. */
    uint64_t bits = 16 | (uint64_t)copy.axes[0].length | (uintptr_t)copy.to | (uintptr_t)copy.from;
    for (uint32_t i = 1; i < copy.ndim; i++)
        bits |= (uint64_t)(copy.axes[i].to_step | copy.axes[i].from_step);
    copy.chunk_bytes = (uint32_t)(bits & -bits);
    copy.count = size / copy.chunk_bytes;
    copy.axes[0].length /= copy.chunk_bytes;
    copy.axes[0].to_step = copy.axes[0].from_step = copy.chunk_bytes;
    if (copy.axes[0].length == 1 && copy.ndim > 1)
        memmove(copy.axes, copy.axes + 1, --copy.ndim * sizeof *copy.axes);
    return copy;
}

kb_error *kb_tensor_copy(const kb_scope *scope, const kb_tensor *to, const kb_tensor *from)
{
    size_t count;
    bool to_is_dense = kb_tensor_measure(to, &count),
         from_is_dense = kb_tensor_measure(from, &count);
    size_t size = count * kb_tensor_item_size(to);
    if (!size) return NULL;
    const kb_backend *backend = backend_for(to, from);
    if (to_is_dense && from_is_dense)
        return backend->copy(scope, kb_tensor_start(to), kb_tensor_start(from), size);
    kb_strided copy = describe(to, from, size);
    return backend->copy_strided(scope, &copy);
}

kb_error *kb_tensor_clear(const kb_scope *scope, const kb_tensor *tensor)
{
    size_t size = kb_tensor_size(tensor);
    return size ? backend_for(tensor, tensor)->clear(scope, kb_tensor_start(tensor), size) : NULL;
}

bool kb_tensors_overlap(const kb_tensor *a, const kb_tensor *b)
{
    char *a_start, *b_start;
    size_t a_size = kb_tensor_span(a, &a_start), b_size = kb_tensor_span(b, &b_start);
    return a_size && b_size && (uintptr_t)a_start < (uintptr_t)b_start + b_size &&
           (uintptr_t)b_start < (uintptr_t)a_start + a_size;
}
