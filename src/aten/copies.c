/* The operations that copy, cast, fill and join tensors. */
#include "aten/task.h"

/* ---- Overlap */

void kb_task_will_write(kb_task *task, kb_aten *to)
{
    for (int32_t axis = 0; to->count && axis < to->ndim; axis++)
        if (to->sizes[axis] > 1 && !to->strides[axis])
            KB_REFUSE(task, "more than one element of the written-to tensor refers to a single "
                            "memory location; clone() it first");
    kb_task_try(task, kb_aten_will_write(to));
}

static bool same_strides(const kb_aten *a, const kb_aten *b)
{
    return a->ndim == b->ndim && !memcmp(a->strides, b->strides, (size_t)a->ndim * sizeof(int64_t));
}

static bool same_elements(const kb_aten *a, const kb_aten *b)
{
    return kb_aten_data(a) == kb_aten_data(b) && a->item_size == b->item_size &&
           kb_aten_same_sizes(a, b) && same_strides(a, b);
}

kb_aten *kb_task_apart(kb_task *task, kb_aten *from, const kb_aten *to)
{
    if (same_elements(from, to) || !kb_aten_overlap(from, to)) return from;
    bool same_span = kb_aten_data(from) == kb_aten_data(to) &&
                     from->count * from->item_size == to->count * to->item_size;
    if (kb_aten_is_dense(from) && kb_aten_is_dense(to) && !(same_span && same_strides(from, to)))
        KB_REFUSE(task, "some elements of the input tensor and the written-to tensor refer to a "
                        "single memory location; clone() the input first");
    return KB_DO(task, "clone", from, KB_NONE);
}

/* Leaves one element on each axis whose elements all share their memory. */
static kb_aten *without_repeats(kb_task *task, kb_aten *tensor)
{
    kb_layout layout = kb_aten_layout(tensor);
    for (int32_t axis = 0; axis < layout.ndim; axis++)
        if (!layout.strides[axis] && layout.sizes[axis]) layout.sizes[axis] = 1;
    return kb_task_view(task, tensor, &layout);
}

/* ---- Copies and casts */

static kb_aten *copy_as(kb_task *task, kb_aten *from, int dtype, int device, int format)
{
    kb_aten *to = kb_task_new_like(task, from, dtype, device, format);
    kb_task_copy(task, to, from);
    return to;
}

kb_aten *kb_task_cast(kb_task *task, kb_aten *tensor, int dtype)
{
    return tensor->dtype == dtype ? tensor
                                  : copy_as(task, tensor, dtype, tensor->device, KB_PRESERVE);
}

void kb_task_copy(kb_task *task, kb_aten *to, kb_aten *from)
{
    if (from->dtype != to->dtype && from->device != to->device) /* The host does the cast. */
        from = copy_as(task, from, from->device == KB_GUEST_HOST ? to->dtype : from->dtype,
                       KB_GUEST_HOST, KB_CONTIGUOUS);
    if (!kb_aten_same_sizes(to, from)) from = KB_DO(task, "expand", from, kb_box_sizes(to));
    if (from->dtype == to->dtype) {
        kb_task_try(task, kb_aten_copy(task->op->call, to, from));
        return;
    }
    int function = to->dtype == KB_GUEST_Bool ? KB_STEP_NE : KB_STEP_COPY;
    KB_RUN(task, (&(kb_step_work){KB_STEP_MAP, function, from->dtype}), to, from);
}

kb_aten *kb_aten_do_contiguous(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    int format = (int)args[1].as.i;
    if (kb_aten_has_format(self, format)) return self;
    if (format == KB_PRESERVE) KB_REFUSE(task, "it does not support the memory format Preserve");
    return copy_as(task, self, self->dtype, self->device, format);
}

kb_aten *kb_aten_do_clone(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    return copy_as(task, self, self->dtype, self->device, (int)kb_box_or(args[1], KB_PRESERVE));
}

kb_aten *kb_aten_do_to(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    int dtype = (int)kb_box_or(args[1], self->dtype),
        device = (int)kb_box_or(args[2], self->device),
        format = (int)kb_box_or(args[3], KB_PRESERVE);
    if (device == KB_GUEST_CURRENT_DEVICE) device = kb_aten_scope(task->op->call)->ordinal;
    if (dtype == self->dtype && device == self->device && !args[4].as.i &&
        (format == KB_PRESERVE || format == kb_aten_suggest_format(self)))
        return self;
    return copy_as(task, self, dtype, device, format);
}

kb_aten *kb_aten_do_copy(kb_task *task, const kb_box *args)
{
    kb_aten *to = args[0].as.tensor, *from = args[1].as.tensor;
    if (same_elements(to, from) && to->dtype == from->dtype) return NULL;
    kb_task_will_write(task, to);
    kb_task_copy(task, to, kb_task_apart(task, from, to));
    return NULL;
}

kb_aten *kb_aten_do_out(kb_task *task, const kb_box *args)
{
    kb_aten *out = args[0].as.tensor, *result = args[1].as.tensor;
    kb_task_same_device(task, out, result);
    kb_task_check_cast(task, result->dtype, out->dtype);
    KB_DO(task, "resize_", out, kb_box_sizes(result), KB_NONE);
    return kb_aten_do_copy(task, args);
}

/* ---- Single elements */

void kb_task_may_wait(kb_task *task, const kb_aten *tensor, const char *reason)
{
    if (kb_aten_is_on_gpu(tensor) && kb_aten_scope(task->op->call)->capturing)
        KB_REFUSE(task, "a graph cannot capture it, since it waits for the GPU %s", reason);
}

kb_step_number kb_task_read(kb_task *task, kb_aten *tensor)
{
    if (tensor->count != 1)
        KB_REFUSE(task, "a Tensor with %lld elements cannot be converted to Scalar",
                  (long long)tensor->count);
    kb_task_may_wait(task, tensor, "to read a value");
    if (kb_aten_is_on_gpu(tensor))
        tensor = copy_as(task, tensor, tensor->dtype, KB_GUEST_HOST, KB_CONTIGUOUS);
    return kb_step_load(kb_aten_data(tensor), tensor->dtype);
}

kb_aten *kb_aten_do_item(kb_task *task, const kb_box *args)
{
    int dtype = (int)args[0].as.tensor->dtype;
    kb_step_number number = kb_task_read(task, args[0].as.tensor);
    kb_box *out = task->op->out;
    if (kb_step_is_whole(dtype))
        *out = (kb_box){dtype == KB_GUEST_Bool          ? KB_BOX_BOOL
                        : number.i < 0 && number.re > 0 ? KB_BOX_UINT
                                                        : KB_BOX_INT,
                        .as.i = number.i};
    else
        *out = (kb_box){kb_step_is_complex(dtype) ? KB_BOX_COMPLEX : KB_BOX_FLOAT,
                        .as.f = {number.re, number.im}};
    return NULL;
}

void kb_task_fill(kb_task *task, kb_aten *to, kb_step_number value)
{
    kb_step_work work = {KB_STEP_MAP, KB_STEP_COPY, to->dtype};
    work.operands[KB_STEP_A].constant = kb_number_as(value, to->dtype);
    KB_RUN(task, &work, to);
}

kb_aten *kb_aten_do_fill(kb_task *task, const kb_box *args)
{
    kb_aten *to = without_repeats(task, args[0].as.tensor), *from = args[1].as.tensor;
    kb_task_will_write(task, to);
    if (args[1].kind != KB_BOX_TENSOR) {
        kb_task_check_range(task, args[1], to->dtype);
        kb_task_fill(task, to, kb_number_of(args[1]));
    } else if (from->ndim) {
        KB_REFUSE(task, "the value must be a number or a 0-dim tensor, but has %d dimensions",
                  from->ndim);
    } else if (from->device == KB_GUEST_HOST) {
        kb_task_fill(task, to, kb_task_read(task, from));
    } else {
        kb_task_copy(task, to, KB_DO(task, "clone", from, KB_NONE));
    }
    return NULL;
}

kb_aten *kb_aten_do_zero(kb_task *task, const kb_box *args)
{
    kb_aten *to = without_repeats(task, args[0].as.tensor);
    kb_task_will_write(task, to);
    /* Copying one zero to each element leaves the gaps alone, and needs no launcher. */
    kb_aten *zero =
        kb_aten_is_dense(to) ? to : kb_task_new(task, &(kb_layout){0}, to->dtype, to->device);
    kb_task_try(task, kb_aten_clear(task->op->call, zero));
    if (zero != to) kb_task_copy(task, to, zero);
    return NULL;
}

/* ---- Changes to the tensor itself */

kb_aten *kb_aten_do_resize(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    kb_layout layout;
    kb_task_sizes(task, args[1], &layout);
    if (!args[2].kind &&
        kb_aten_same_sizes(self, &(kb_aten){.ndim = layout.ndim, .sizes = layout.sizes}))
        return NULL;
    kb_task_format(task, &layout, (int)kb_box_or(args[2], KB_CONTIGUOUS));
    layout.offset = self->offset;
    kb_task_try(task, kb_aten_reshape(task->op->call, self, &layout));
    return NULL;
}

kb_aten *kb_aten_do_set(kb_task *task, const kb_box *args)
{
    kb_task_try(task, kb_aten_assign(task->op->call, args[0].as.tensor, args[1].as.tensor));
    return NULL;
}

/* ---- Joining */

static bool is_skipped(const kb_aten *tensor) { return tensor->ndim == 1 && !tensor->count; }

static kb_aten *concatenate(kb_task *task, const kb_box *list, size_t count, int64_t dim)
{
    kb_aten *model = list[0].as.tensor;
    int format = kb_aten_suggest_format(model);
    for (size_t i = 0; i < count; i++) {
        kb_aten *each = list[i].as.tensor;
        if (!each->ndim)
            KB_REFUSE(task, "zero-dimensional tensor (at position %zu) cannot be concatenated", i);
        kb_task_same_device(task, model, each);
        if (kb_aten_suggest_format(each) != format) format = KB_CONTIGUOUS;
        if (is_skipped(model)) model = each;
    }
    int32_t axis = is_skipped(model) ? 0 : kb_task_axis(task, dim, model->ndim);
    kb_layout layout;
    kb_task_sizes(task, kb_box_sizes(model), &layout);
    layout.sizes[axis] = 0;
    for (size_t i = 0; i < count; i++) {
        kb_aten *each = list[i].as.tensor;
        if (is_skipped(each)) continue;
        bool matches = each->ndim == model->ndim;
        for (int32_t k = 0; matches && k < each->ndim; k++)
            matches = k == axis || each->sizes[k] == model->sizes[k];
        if (!matches ||
            __builtin_add_overflow(layout.sizes[axis], each->sizes[axis], &layout.sizes[axis]))
            KB_REFUSE(task, "Sizes of tensors must match except in dimension %d, but got %s and %s",
                      axis, KB_SIZES_TEXT(task, model), KB_SIZES_TEXT(task, each));
    }
    kb_task_format(task, &layout, format);
    kb_aten *out = kb_task_new(task, &layout, kb_task_promote(task, list, count), model->device);
    int64_t start = 0;
    for (size_t i = 0; i < count; i++) {
        kb_aten *each = list[i].as.tensor;
        if (is_skipped(each)) continue;
        kb_task_copy(task, KB_DO(task, "narrow", out, axis, start, each->sizes[axis]), each);
        start += each->sizes[axis];
    }
    return out;
}

/* The variant says whether to stack the tensors along a new axis. */
kb_aten *kb_aten_do_cat(kb_task *task, const kb_box *args)
{
    kb_aten **tensors = args[0].as.address;
    size_t count = args[0].count;
    if (!count) KB_REFUSE(task, "it expects a non-empty list of tensors");
    kb_box *list = kb_alloc(task->op->arena, count, sizeof *list);
    for (size_t i = 0; i < count; i++) {
        if (task->variant && !kb_aten_same_sizes(tensors[0], tensors[i]))
            KB_REFUSE(task, "it expects each tensor to be equal size, but got %s and %s",
                      KB_SIZES_TEXT(task, tensors[0]), KB_SIZES_TEXT(task, tensors[i]));
        list[i] = kb_box_tensor(task->variant ? KB_DO(task, "unsqueeze", tensors[i], args[1])
                                              : tensors[i]);
    }
    return concatenate(task, list, count, args[1].as.i);
}

/* Views both tensors with an axis of repeats before each axis, and copies. The variant says whether
 * repeats may be left out for the first axes. */
kb_aten *kb_aten_do_repeat(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    kb_layout whole, from = {.offset = self->offset};
    kb_task_sizes(task, args[1], &whole);
    while (task->variant && whole.ndim < self->ndim) kb_task_insert_axis(task, &whole, 0, 1, 0);
    if (whole.ndim < self->ndim)
        KB_REFUSE(task, "it needs a repeat for each of the %d dimensions", self->ndim);
    for (int32_t axis = 0, own = self->ndim - whole.ndim; axis < whole.ndim; axis++, own++) {
        int64_t *size = &whole.sizes[axis];
        if (*size != 1) kb_task_insert_axis(task, &from, from.ndim, *size, 0);
        if (own >= 0)
            kb_task_insert_axis(task, &from, from.ndim, self->sizes[own], self->strides[own]);
        if (*size < 0 || (own >= 0 && __builtin_mul_overflow(*size, self->sizes[own], size)))
            KB_REFUSE(task, "the repeats %s are invalid", kb_task_list_text(task, args[1]));
    }
    kb_layout_make_contiguous(&whole);
    kb_aten *out = kb_task_new(task, &whole, self->dtype, self->device);
    kb_task_copy(task, KB_DO(task, "view", out, kb_box_ints(from.sizes, from.ndim)),
                 kb_task_view(task, self, &from));
    return out;
}

/* The amounts come in pairs, from the last axis backwards. A negative one cuts elements off. */
kb_aten *kb_aten_do_pad(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    const int64_t *amounts = args[1].as.ints;
    if (args[1].count % 2 || args[1].count / 2 > (size_t)self->ndim)
        KB_REFUSE(task, "the padding %s must be one pair each for up to %d dimensions",
                  kb_task_list_text(task, args[1]), self->ndim);
    int format = kb_aten_suggest_format(self);
    kb_layout layout;
    kb_task_sizes(task, kb_box_sizes(self), &layout);
    bool grows = false;
    for (size_t i = 0; i < args[1].count; i++) {
        int32_t axis = self->ndim - 1 - (int32_t)(i / 2);
        if (__builtin_add_overflow(layout.sizes[axis], amounts[i], &layout.sizes[axis]))
            KB_REFUSE(task, "the padding %s is too large", kb_task_list_text(task, args[1]));
        grows |= amounts[i] > 0;
        if (amounts[i] >= 0) continue;
        int64_t left = self->sizes[axis] + amounts[i];
        self = KB_DO(task, "narrow", self, axis, i % 2 || left < 0 ? 0 : -amounts[i], left);
    }
    if (!grows) return KB_DO(task, "clone", self, KB_NONE);
    kb_task_format(task, &layout, format);
    kb_aten *out = kb_task_new(task, &layout, self->dtype, self->device), *inner = out;
    KB_DO(task, "fill_", out, args[2]);
    for (size_t i = 0; i < args[1].count; i += 2) {
        int32_t axis = self->ndim - 1 - (int32_t)(i / 2);
        inner =
            KB_DO(task, "narrow", inner, axis, amounts[i] > 0 ? amounts[i] : 0, self->sizes[axis]);
    }
    kb_task_copy(task, inner, self);
    return out;
}
