/* PyTorch's rules for layouts: memory formats, broadcasting, and the strides of a result. */
#include "aten/task.h"

static void check_ndim(kb_task *task, size_t ndim)
{
    if (ndim > KB_MOST_AXES) KB_REFUSE(task, "a tensor has at most %d dimensions", KB_MOST_AXES);
}

void kb_task_sizes(kb_task *task, kb_box sizes, kb_layout *out)
{
    check_ndim(task, sizes.count);
    out->ndim = (int32_t)sizes.count;
    out->offset = 0;
    for (size_t i = 0; i < sizes.count; i++) out->sizes[i] = sizes.as.ints[i];
}

void kb_task_insert_axis(kb_task *task, kb_layout *layout, int32_t axis, int64_t size,
                         int64_t stride)
{
    check_ndim(task, (size_t)layout->ndim + 1);
    for (int32_t i = layout->ndim++; i > axis; i--)
        layout->sizes[i] = layout->sizes[i - 1], layout->strides[i] = layout->strides[i - 1];
    layout->sizes[axis] = size;
    layout->strides[axis] = stride;
}

void kb_layout_remove_axis(kb_layout *layout, int32_t axis)
{
    for (layout->ndim--; axis < layout->ndim; axis++) {
        layout->sizes[axis] = layout->sizes[axis + 1];
        layout->strides[axis] = layout->strides[axis + 1];
    }
}

bool kb_aten_same_sizes(const kb_aten *a, const kb_aten *b)
{
    return a->ndim == b->ndim && !memcmp(a->sizes, b->sizes, (size_t)a->ndim * sizeof(int64_t));
}

void kb_task_broadcast(kb_task *task, kb_layout *layout, const kb_aten *tensor)
{
    while (layout->ndim < tensor->ndim) kb_task_insert_axis(task, layout, 0, 1, 0);
    for (int32_t i = 0, axis = layout->ndim - tensor->ndim; i < tensor->ndim; i++, axis++) {
        int64_t *size = &layout->sizes[axis];
        if (*size == 1) *size = tensor->sizes[i];
        if (tensor->sizes[i] != 1 && tensor->sizes[i] != *size)
            KB_REFUSE(task,
                      "The size of tensor a (%lld) must match the size of tensor b (%lld) at "
                      "non-singleton dimension %d",
                      (long long)*size, (long long)tensor->sizes[i], axis);
    }
}

/* ---- Memory formats */

static int32_t ndim_of(int format) { return format == KB_CHANNELS_LAST ? 4 : 5; }

/* Returns the axis at `position` from the innermost, when channels come last. */
static int32_t channels_last_axis(int32_t position, int32_t ndim)
{
    return !position ? 1 : position == ndim - 1 ? 0 : ndim - position;
}

void kb_task_format(kb_task *task, kb_layout *layout, int format)
{
    if (format == KB_CONTIGUOUS) {
        kb_layout_make_contiguous(layout);
        return;
    }
    if (format == KB_PRESERVE) KB_REFUSE(task, "it does not support the memory format Preserve");
    if (layout->ndim != ndim_of(format))
        KB_REFUSE(task, "required rank %d tensor to use this channels_last format",
                  ndim_of(format));
    uint64_t step = 1;
    for (int32_t i = 0; i < layout->ndim; i++) {
        int32_t axis = channels_last_axis(i, layout->ndim);
        layout->strides[axis] = (int64_t)step;
        step *= (uint64_t)layout->sizes[axis];
    }
}

bool kb_aten_has_format(const kb_aten *tensor, int format)
{
    if (format <= KB_PRESERVE) return tensor->is_contiguous;
    if (tensor->ndim != ndim_of(format)) return false;
    int64_t step = 1;
    for (int32_t i = 0; i < tensor->ndim; i++) {
        int32_t axis = channels_last_axis(i, tensor->ndim);
        if (tensor->sizes[axis] != 1 && tensor->strides[axis] != step) return false;
        step *= tensor->sizes[axis];
    }
    return true;
}

int kb_aten_suggest_format(const kb_aten *tensor)
{
    if ((tensor->ndim != 4 && tensor->ndim != 5) || !tensor->strides[1]) return KB_CONTIGUOUS;
    int64_t least = 0;
    for (int32_t i = 0; i < tensor->ndim; i++) {
        int32_t axis = channels_last_axis(i, tensor->ndim);
        if (!tensor->sizes[axis] || tensor->strides[axis] < least) return KB_CONTIGUOUS;
        /* Sizes such as [N, 1, 1, 1] suit both formats. */
        if (!axis && least == tensor->strides[1]) return KB_CONTIGUOUS;
        least = tensor->strides[axis] * tensor->sizes[axis];
    }
    return tensor->ndim == 4 ? KB_CHANNELS_LAST : KB_CHANNELS_LAST_3D;
}

bool kb_aten_is_dense(const kb_aten *tensor)
{
    if (tensor->is_contiguous) return true;
    for (int64_t step = 1; step < tensor->count;) {
        int32_t axis = 0;
        while (axis < tensor->ndim && (tensor->sizes[axis] == 1 || tensor->strides[axis] != step))
            axis++;
        if (axis == tensor->ndim) return false;
        step *= tensor->sizes[axis];
    }
    return true;
}

kb_aten *kb_aten_do_is_contiguous(kb_task *task, const kb_box *args)
{
    return kb_task_give(task, kb_aten_has_format(args[0].as.tensor, (int)args[1].as.i));
}

kb_aten *kb_aten_do_is_dense(kb_task *task, const kb_box *args)
{
    return kb_task_give(task, kb_aten_is_dense(args[0].as.tensor));
}

kb_aten *kb_aten_do_suggest_format(kb_task *task, const kb_box *args)
{
    return kb_task_give(task, kb_aten_suggest_format(args[0].as.tensor));
}

/* ---- The strides of a result */

static int64_t broadcast_stride(const kb_layout *layout, const kb_box *operand, int32_t axis)
{
    if (operand->kind != KB_BOX_TENSOR) return 0;
    const kb_aten *tensor = operand->as.tensor;
    int32_t own = axis - (layout->ndim - tensor->ndim);
    return own < 0 || tensor->sizes[own] != layout->sizes[axis] ? 0 : tensor->strides[own];
}

/* Returns 1 if axis `a` belongs outside `b`, -1 if inside, and 0 if no operand has a preference. */
static int compare_axes(const kb_layout *layout, const kb_box *operands, size_t count, int32_t a,
                        int32_t b)
{
    for (size_t i = 0; i < count; i++) {
        int64_t left = broadcast_stride(layout, &operands[i], a),
                right = broadcast_stride(layout, &operands[i], b);
        if (!left || !right) continue;
        if (left != right) return left > right ? 1 : -1;
        if (layout->sizes[a] > layout->sizes[b]) return 1;
    }
    return 0;
}

void kb_layout_follow(kb_layout *layout, const kb_box *operands, size_t count)
{
    int32_t
        order[KB_MOST_AXES]; /* Innermost first. An insertion sort, since the order is partial. */
    for (int32_t i = 0; i < layout->ndim; i++) {
        order[i] = layout->ndim - 1 - i;
        for (int32_t moving = i, k = i - 1; k >= 0; k--) {
            int32_t other = order[k];
            int comparison = compare_axes(layout, operands, count, other, order[moving]);
            if (comparison < 0) break;
            if (comparison > 0) order[k] = order[moving], order[moving] = other, moving = k;
        }
    }
    uint64_t step = 1;
    for (int32_t i = 0; i < layout->ndim; i++) {
        layout->strides[order[i]] = (int64_t)step;
        if (layout->sizes[order[i]] > 1) step *= (uint64_t)layout->sizes[order[i]];
    }
}
