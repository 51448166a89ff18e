/* The operations that give another view of a tensor's memory. */
#include "aten/task.h"

#define LL(value) ((long long)(value)) /* For printf. */

/* Wraps around on overflow. The view's layout is validated afterwards. */
static int64_t times(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }

static kb_aten *view_as(kb_task *task, const kb_aten *base, const kb_layout *layout, int dtype)
{
    kb_aten *view = NULL;
    kb_task_try(task, kb_aten_view(task->op->call, base, layout, dtype, &view));
    return view;
}

kb_aten *kb_task_view(kb_task *task, const kb_aten *base, const kb_layout *layout)
{
    return view_as(task, base, layout, base->dtype);
}

/* Like kb_task_axis, for an operation that needs the tensor to have dimensions. */
static int32_t real_axis(kb_task *task, const kb_aten *self, int64_t dim)
{
    if (!self->ndim) KB_REFUSE(task, "it cannot be applied to a 0-dim tensor");
    return kb_task_axis(task, dim, self->ndim);
}

kb_aten *kb_aten_do_alias(kb_task *task, const kb_box *args)
{
    kb_layout layout = kb_aten_layout(args[0].as.tensor);
    return kb_task_view(task, args[0].as.tensor, &layout);
}

/* ---- New sizes */

/* Gives sizes for `count` elements, in which a -1 has been replaced. */
static void infer_sizes(kb_task *task, kb_box sizes, int64_t count, kb_layout *out)
{
    kb_task_sizes(task, sizes, out);
    int64_t known = 1, *unknown = NULL;
    bool is_valid = true;
    for (int64_t *size = out->sizes; size < out->sizes + out->ndim; size++) {
        if (*size == -1 && !unknown)
            unknown = size;
        else
            is_valid &= *size >= 0 && !__builtin_mul_overflow(known, *size, &known);
    }
    if (!is_valid || (unknown ? !known || count % known : known != count))
        KB_REFUSE(task, "shape '%s' is invalid for input of size %lld",
                  kb_task_list_text(task, sizes), LL(count));
    if (unknown) *unknown = count / known;
}

/* Sets the strides with which `layout` views `self`, if there are any. Each run of old axes that is
 * evenly spaced in memory must become a run of new axes with as many elements. */
static bool find_strides(const kb_aten *self, kb_layout *layout)
{
    kb_layout_make_contiguous(layout);
    if (!self->count && layout->ndim == self->ndim &&
        !memcmp(layout->sizes, self->sizes, (size_t)self->ndim * sizeof(int64_t)))
        *layout = kb_aten_layout(self);
    if (!self->count || !self->ndim) return true;
    int32_t next = layout->ndim - 1;
    int64_t base = self->strides[self->ndim - 1], old_count = 1, new_count = 1;
    for (int32_t axis = self->ndim - 1; axis >= 0; axis--) {
        old_count *= self->sizes[axis];
        if (axis &&
            (self->sizes[axis - 1] == 1 || self->strides[axis - 1] == times(old_count, base)))
            continue;
        for (; next >= 0 && (new_count < old_count || layout->sizes[next] == 1); next--) {
            layout->strides[next] = times(new_count, base);
            new_count *= layout->sizes[next];
        }
        if (new_count != old_count) return false;
        if (axis) base = self->strides[axis - 1];
        old_count = new_count = 1;
    }
    return next < 0;
}

/* The variant says whether it may copy. */
kb_aten *kb_aten_do_reshape(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    kb_layout layout;
    infer_sizes(task, args[1], self->count, &layout);
    if (!find_strides(self, &layout)) {
        if (!task->variant)
            KB_REFUSE(
                task,
                "view size is not compatible with input tensor's size and stride; use reshape()");
        self = KB_DO(task, "clone", self, KB_CONTIGUOUS);
        kb_layout_make_contiguous(&layout);
    }
    layout.offset = self->offset;
    return kb_task_view(task, self, &layout);
}

kb_aten *kb_aten_do_flatten(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    int32_t first = kb_task_axis(task, args[1].as.i, self->ndim),
            last = kb_task_axis(task, args[2].as.i, self->ndim);
    if (first > last) KB_REFUSE(task, "start_dim cannot come after end_dim");
    if (!self->ndim) return KB_DO(task, "unsqueeze", self, 0);
    if (first == last) return self;
    kb_layout layout = kb_aten_layout(self);
    for (; last > first; last--) {
        layout.sizes[first] *= layout.sizes[last];
        kb_layout_remove_axis(&layout, last);
    }
    return KB_DO(task, "reshape", self, kb_box_ints(layout.sizes, layout.ndim));
}

kb_aten *kb_aten_do_unflatten(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    int32_t axis = real_axis(task, self, args[1].as.i);
    if (!args[2].count) KB_REFUSE(task, "sizes must be non-empty");
    kb_layout layout = kb_aten_layout(self), parts;
    infer_sizes(task, args[2], self->sizes[axis], &parts);
    kb_layout_remove_axis(&layout, axis);
    for (int32_t i = 0; i < parts.ndim; i++)
        kb_task_insert_axis(task, &layout, axis + i, parts.sizes[i], 0);
    return KB_DO(task, "view", self, kb_box_ints(layout.sizes, layout.ndim));
}

kb_aten *kb_aten_do_expand(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    kb_layout layout;
    kb_task_sizes(task, args[1], &layout);
    layout.offset = self->offset;
    bool is_valid = layout.ndim >= self->ndim;
    for (int32_t axis = layout.ndim - 1, own = self->ndim - 1; is_valid && axis >= 0;
         axis--, own--) {
        int64_t size = own < 0 ? 1 : self->sizes[own];
        if (layout.sizes[axis] == -1 && own >= 0) layout.sizes[axis] = size;
        is_valid = layout.sizes[axis] == size || (size == 1 && layout.sizes[axis] >= 0);
        if (layout.sizes[axis] != size || !self->ndim)
            layout.strides[axis] = 0;
        else if (own >= 0)
            layout.strides[axis] = self->strides[own];
        else
            layout.strides[axis] = times(layout.sizes[axis + 1], layout.strides[axis + 1]);
    }
    if (!is_valid)
        KB_REFUSE(task, "a tensor of sizes %s cannot be expanded to %s", KB_SIZES_TEXT(task, self),
                  kb_task_list_text(task, args[1]));
    return kb_task_view(task, self, &layout);
}

kb_aten *kb_aten_do_squeeze(kb_task *task, const kb_box *args)
{
    kb_layout layout = kb_aten_layout(args[0].as.tensor);
    uint64_t axes = task->variant ? kb_task_axes(task, args[1], layout.ndim) : UINT64_MAX;
    for (int32_t axis = layout.ndim - 1; axis >= 0; axis--)
        if ((axes >> axis & 1) && layout.sizes[axis] == 1) kb_layout_remove_axis(&layout, axis);
    return kb_task_view(task, args[0].as.tensor, &layout);
}

kb_aten *kb_aten_do_unsqueeze(kb_task *task, const kb_box *args)
{
    kb_layout layout = kb_aten_layout(args[0].as.tensor);
    int32_t axis = kb_task_axis(task, args[1].as.i, layout.ndim + 1);
    kb_task_insert_axis(task, &layout, axis, 1,
                        axis < layout.ndim ? times(layout.sizes[axis], layout.strides[axis]) : 1);
    return kb_task_view(task, args[0].as.tensor, &layout);
}

/* ---- New dtypes */

kb_aten *kb_aten_do_view_dtype(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    kb_layout layout = kb_aten_layout(self);
    int dtype = (int)args[1].as.i;
    int64_t old = self->item_size, new = kb_aten_dtype(dtype).bits / 8;
    if (new && new != old) {
        int32_t last = self->ndim - 1;
        bool is_valid = last >= 0 && self->strides[last] == 1 && self->offset * old % new == 0;
        for (int32_t axis = 0; axis <= last; axis++) {
            int64_t *scaled = axis == last ? &layout.sizes[axis] : &layout.strides[axis];
            is_valid &= times(*scaled, old) % new == 0;
            *scaled = times(*scaled, old) / new;
        }
        layout.offset = self->offset * old / new;
        if (!is_valid)
            KB_REFUSE(task,
                      "to view %s as %s, the last dimension must have the stride 1, and it, the "
                      "other strides and the offset must each cover whole elements",
                      kb_aten_dtype_name(self->dtype), kb_aten_dtype_name(dtype));
    }
    return view_as(task, self, &layout, dtype);
}

kb_aten *kb_aten_do_view_as_real(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    if (!kb_step_is_complex(self->dtype)) KB_REFUSE(task, "it needs a complex tensor");
    return KB_DO(task, "view.dtype", KB_DO(task, "unsqueeze", self, -1),
                 kb_real_dtype(self->dtype));
}

kb_aten *kb_aten_do_view_as_complex(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    if (self->dtype < KB_GUEST_Half || self->dtype > KB_GUEST_Double || !self->ndim ||
        self->sizes[self->ndim - 1] != 2)
        KB_REFUSE(task, "it needs a Half, Float or Double tensor with a last dimension of size 2");
    kb_aten *pairs =
        KB_DO(task, "view.dtype", self, self->dtype - KB_GUEST_Half + KB_GUEST_ComplexHalf);
    return KB_DO(task, "select", pairs, -1, 0);
}

/* ---- New orders of axes */

kb_aten *kb_aten_do_permute(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    if (args[1].count != (size_t)self->ndim)
        KB_REFUSE(task, "the tensor has %d dimensions, but the order is %s", self->ndim,
                  kb_task_list_text(task, args[1]));
    kb_task_axes(task, args[1], self->ndim);
    kb_layout layout = kb_aten_layout(self);
    for (int32_t i = 0; i < self->ndim; i++) {
        int32_t axis = kb_task_axis(task, args[1].as.ints[i], self->ndim);
        layout.sizes[i] = self->sizes[axis], layout.strides[i] = self->strides[axis];
    }
    return kb_task_view(task, self, &layout);
}

kb_aten *kb_aten_do_movedim(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    int32_t from = kb_task_axis(task, args[1].as.i, self->ndim),
            to = kb_task_axis(task, args[2].as.i, self->ndim);
    kb_layout layout = kb_aten_layout(self);
    if (from != to) {
        kb_layout_remove_axis(&layout, from);
        kb_task_insert_axis(task, &layout, to, self->sizes[from], self->strides[from]);
    }
    return kb_task_view(task, self, &layout);
}

kb_aten *kb_aten_do_transpose(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    int32_t a = kb_task_axis(task, args[1].as.i, self->ndim),
            b = kb_task_axis(task, args[2].as.i, self->ndim);
    kb_layout layout = kb_aten_layout(self);
    if (a != b) {
        layout.sizes[a] = self->sizes[b], layout.strides[a] = self->strides[b];
        layout.sizes[b] = self->sizes[a], layout.strides[b] = self->strides[a];
    }
    return kb_task_view(task, self, &layout);
}

kb_aten *kb_aten_do_t(kb_task *task, const kb_box *args)
{
    if (args[0].as.tensor->ndim > 2)
        KB_REFUSE(task, "it expects a tensor with <= 2 dimensions, but got %d",
                  args[0].as.tensor->ndim);
    return KB_DO(task, "transpose", args[0], 0, -1);
}

/* ---- Parts */

kb_aten *kb_aten_do_select(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    int32_t axis = real_axis(task, self, args[1].as.i);
    int64_t index = args[2].as.i, size = self->sizes[axis];
    if (index < -size || index >= size)
        KB_REFUSE(task, "index %lld is out of bounds for dimension %d with size %lld", LL(index),
                  axis, LL(size));
    kb_layout layout = kb_aten_layout(self);
    layout.offset += (index < 0 ? index + size : index) * self->strides[axis];
    kb_layout_remove_axis(&layout, axis);
    return kb_task_view(task, self, &layout);
}

static int64_t slice_bound(int64_t bound, int64_t least, int64_t size)
{
    if (bound < 0) bound += size;
    return bound < least ? least : bound > size ? size : bound;
}

kb_aten *kb_aten_do_slice(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    int32_t axis = real_axis(task, self, args[1].as.i);
    int64_t size = self->sizes[axis], step = args[4].as.i;
    if (step <= 0) KB_REFUSE(task, "slice step must be positive");
    int64_t start = slice_bound(kb_box_or(args[2], 0), 0, size),
            end = slice_bound(kb_box_or(args[3], size), start, size);
    kb_layout layout = kb_aten_layout(self);
    layout.offset += times(start, self->strides[axis]);
    layout.sizes[axis] = end > start ? (end - start - 1) / step + 1 : 0;
    layout.strides[axis] = times(self->strides[axis], step);
    return kb_task_view(task, self, &layout);
}

static kb_aten *part(kb_task *task, kb_aten *self, int32_t axis, int64_t start, int64_t length)
{
    kb_layout layout = kb_aten_layout(self);
    layout.offset += times(start, self->strides[axis]);
    layout.sizes[axis] = length;
    return kb_task_view(task, self, &layout);
}

kb_aten *kb_aten_do_narrow(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    int32_t axis = real_axis(task, self, args[1].as.i);
    int64_t size = self->sizes[axis], start = args[2].as.i, length = args[3].as.i;
    if (start < 0) start += size;
    if (start < 0 || length < 0 || start > size - length)
        KB_REFUSE(task, "start (%lld) and length (%lld) do not fit in a dimension of size %lld",
                  LL(args[2].as.i), LL(length), LL(size));
    return part(task, self, axis, start, length);
}

kb_aten *kb_aten_do_diagonal(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    int32_t a = real_axis(task, self, args[2].as.i), b = real_axis(task, self, args[3].as.i);
    if (a == b) KB_REFUSE(task, "the diagonal's dimensions cannot be identical");
    int64_t shift = args[1].as.i, rows = self->sizes[a] + (shift < 0 ? shift : 0),
            columns = self->sizes[b] - (shift > 0 ? shift : 0),
            size = rows < columns ? rows : columns;
    kb_layout layout = kb_aten_layout(self);
    if (size > 0) layout.offset += shift < 0 ? -shift * self->strides[a] : shift * self->strides[b];
    kb_layout_remove_axis(&layout, a > b ? a : b);
    kb_layout_remove_axis(&layout, a > b ? b : a);
    kb_task_insert_axis(task, &layout, layout.ndim, size > 0 ? size : 0,
                        self->strides[a] + self->strides[b]);
    return kb_task_view(task, self, &layout);
}

kb_aten *kb_aten_do_unfold(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    int32_t axis = kb_task_axis(task, args[1].as.i, self->ndim);
    int64_t size = args[2].as.i, step = args[3].as.i, most = self->ndim ? self->sizes[axis] : 1;
    if (size < 0 || size > most || step <= 0)
        KB_REFUSE(task, "the size must be from 0 to %lld, and the step must be positive", LL(most));
    kb_layout layout = kb_aten_layout(self);
    kb_task_insert_axis(task, &layout, self->ndim, size, self->ndim ? self->strides[axis] : 1);
    if (self->ndim) {
        layout.sizes[axis] = (most - size) / step + 1;
        layout.strides[axis] = times(self->strides[axis], step);
    }
    return kb_task_view(task, self, &layout);
}

kb_aten *kb_aten_do_unbind(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    return args[2].as.i < self->sizes[real_axis(task, self, args[1].as.i)]
               ? kb_aten_do_select(task, args)
               : NULL;
}

/* The variant says whether the number counts the pieces, or each piece's size. */
kb_aten *kb_aten_do_split(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    int32_t axis = real_axis(task, self, args[2].as.i);
    int64_t number = args[1].as.i, position = args[3].as.i, size = self->sizes[axis];
    if (number < 0 || (!number && (size || task->variant)))
        KB_REFUSE(task, "it needs a positive number, but got %lld", LL(number));
    if (!size) return position < (task->variant ? number : 1) ? part(task, self, axis, 0, 0) : NULL;
    int64_t each = task->variant ? (size - 1) / number + 1 : number;
    if (position > (size - 1) / each) return NULL;
    int64_t left = size - position * each;
    return part(task, self, axis, size - left, each < left ? each : left);
}

kb_aten *kb_aten_do_split_sizes(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    int32_t axis = real_axis(task, self, args[2].as.i);
    const int64_t *sizes = args[1].as.ints;
    size_t position = (size_t)args[3].as.i, i = 0;
    int64_t left = self->sizes[axis], start = 0;
    for (; i < args[1].count && sizes[i] >= 0 && sizes[i] <= left; i++) {
        left -= sizes[i];
        start += i < position ? sizes[i] : 0;
    }
    if (left || i < args[1].count)
        KB_REFUSE(task, "the sizes %s must sum exactly to %lld", kb_task_list_text(task, args[1]),
                  LL(self->sizes[axis]));
    return position < args[1].count ? part(task, self, axis, start, sizes[position]) : NULL;
}
