/* Computes an input's strides for stride(a, 0), and decides whether the input needs a copy. */
#include "op/call.h"

/* Merges the `count` axes before *axis into one, and subtracts `count` from *axis. Returns whether
 * one stride, *out_stride items, steps through them all. *dense is their stride in a dense array,
 * which is used if they have at most one element. On return, it is multiplied by their length. */
static bool merge_axes(const kb_tensor *tensor, int count, int *axis, int64_t *dense,
                       int64_t *out_stride)
{
    int64_t length = 1;
    bool is_even = true;
    *out_stride = *dense;
    while (count--) {
        int64_t own = tensor->shape[--*axis];
        if (own > 1 && tensor->strides && length == 1) *out_stride = tensor->strides[*axis];
        if (own > 1 && tensor->strides) is_even &= tensor->strides[*axis] == *out_stride * length;
        length *= own;
    }
    *dense *= length;
    return is_even;
}

/* Returns whether a strided input can be used without a dense copy. A staged host array cannot if
 * it is mostly gaps, since staging would upload the gaps too. */
static bool can_keep_strides(const kb_op_frame *frame, size_t array)
{
    const kb_tensor *tensor = &frame->operands[array].tensor;
    const kb_type *element = kb_op_instance_element(frame->instance, array);
    size_t count;
    char *start;
    bool is_dense = kb_tensor_measure(tensor, &count), on_host = kb_tensor_on_host(tensor),
         for_host = frame->overload->contract.arrays.items[array].on_host;
    if (!count || (!on_host && for_host && !is_dense)) return false;
    if (element && element->alignment > 1 &&
        (uintptr_t)kb_tensor_start(tensor) % element->alignment)
        return false;
    bool is_staged = on_host && !for_host && frame->device.backend->acquire;
    return !is_staged || kb_tensor_span(tensor, &start) / 2 <= count * kb_tensor_item_size(tensor);
}

const int64_t *kb_op_frame_strides(kb_op_frame *frame, size_t index)
{
    const kb_array_spec *array = &frame->overload->contract.arrays.items[index];
    kb_operand *operand = &frame->operands[index];
    const kb_tensor *tensor = &operand->tensor;
    if (operand->strides) return operand->strides;
    size_t dims = array->dims.count;
    int64_t *own = kb_alloc(&frame->arena, 2 * dims, sizeof *own), *of_copy = own + dims;
    int64_t dense = 1, stride;
    int axis = tensor->ndim, starred = axis - operand->axes.count - (int)dims + 1;
    bool keeps = merge_axes(tensor, operand->axes.count, &axis, &dense, &stride) && stride == 1 &&
                 can_keep_strides(frame, index);
    int64_t items = dense; /* The array items in one C element. */
    for (int dim = (int)dims; dim--;) {
        of_copy[dim] = dense / items;
        keeps &= merge_axes(tensor, dim == array->star ? starred : 1, &axis, &dense, &stride);
        own[dim] = stride / items;
        keeps &= stride % items == 0 && ((array->strided >> dim & 1) || own[dim] == of_copy[dim]);
    }
    operand->keeps_strides = keeps;
    operand->strides = keeps ? own : of_copy;
    return operand->strides;
}
