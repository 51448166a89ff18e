/* The operations that take indices or masks in tensors.
 *
 * Each first turns its indices into offsets, counted in items, and validates them. On a GPU that
 * needs a wait. Then one step gathers from those offsets, or scatters to them. */
#include "aten/task.h"

/* The elements that indices select: element i is base[i], moved on by offsets[i]. */
typedef struct selection {
    kb_aten *base, *offsets;
} selection;

static void check_index(kb_task *task, const kb_aten *index)
{
    if (index->dtype != KB_GUEST_Long && index->dtype != KB_GUEST_Int)
        KB_REFUSE(task, "the index must be a Long or Int tensor, but it is %s",
                  kb_aten_dtype_name(index->dtype));
}

/* Returns `before`, which may be NULL, plus the offsets for `index` on an axis of `self`. */
static kb_aten *add_offsets(kb_task *task, kb_aten *before, const kb_aten *self, int32_t axis,
                            kb_aten *index, bool allows_negative)
{
    check_index(task, index);
    kb_task_same_device(task, self, index);
    kb_layout layout = kb_aten_layout(index);
    if (before) kb_task_broadcast(task, &layout, before);
    kb_aten *out = kb_task_new_contiguous(task, kb_box_ints(layout.sizes, layout.ndim),
                                          KB_GUEST_Long, self->device);
    kb_step_work work = {KB_STEP_MAP, KB_STEP_OFFSET, KB_GUEST_Long,
                         .length = self->ndim ? self->sizes[axis] : 1,
                         .allows_negative = allows_negative};
    work.operands[KB_STEP_C].constant.i = self->ndim ? self->strides[axis] : 0;
    kb_aten *failed = NULL;
    if (kb_aten_is_on_gpu(out)) {
        kb_task_may_wait(task, out, "to validate the indices");
        failed = kb_task_new(task, &(kb_layout){0}, KB_GUEST_Int, out->device);
        kb_task_try(task, kb_aten_clear(task->op->call, failed));
        work.failed = (int32_t *)kb_aten_data(failed);
    }
    if (KB_RUN(task, &work, out, before, index) && !(failed && kb_task_read(task, failed).i))
        return out;
    int64_t low = kb_task_read(task, KB_DO(task, "min", index)).i,
            high = kb_task_read(task, KB_DO(task, "max", index)).i;
    KB_REFUSE(task, "index %lld is out of bounds for dimension %d with size %lld",
              (long long)(high >= work.length ? high : low), axis, (long long)work.length);
}

static kb_aten *gather(kb_task *task, selection from, kb_aten *out)
{
    kb_step_work work = {KB_STEP_GATHER};
    work.operands[KB_STEP_A].along = from.base->item_size;
    KB_RUN(task, &work, out, from.base, from.offsets);
    return out;
}

static kb_aten *gather_contiguous(kb_task *task, selection from)
{
    return gather(
        task, from,
        kb_task_new_like(task, from.base, from.base->dtype, from.base->device, KB_CONTIGUOUS));
}

/* `values` must broadcast to the selection, and have its dtype. */
static void scatter(kb_task *task, int function, selection to, kb_aten *values)
{
    kb_step_work work = {KB_STEP_SCATTER, function, values->dtype};
    work.operands[KB_STEP_OUT].along = to.base->item_size;
    KB_RUN(task, &work, to.base, values, to.offsets);
}

/* Returns a number or a tensor as values to write to `self`. */
static kb_aten *values_for(kb_task *task, const kb_aten *self, kb_box given)
{
    bool is_tensor = given.kind == KB_BOX_TENSOR;
    if (is_tensor && given.as.tensor->dtype != self->dtype)
        KB_REFUSE(task, "the values must have the tensor's dtype %s, but they are %s",
                  kb_aten_dtype_name(self->dtype), kb_aten_dtype_name(given.as.tensor->dtype));
    if (is_tensor && given.as.tensor->ndim)
        return kb_aten_overlap(self, given.as.tensor) ? KB_DO(task, "clone", given, KB_NONE)
                                                      : given.as.tensor;
    kb_aten *value = kb_task_new(task, &(kb_layout){0}, self->dtype, self->device);
    KB_DO(task, "fill_", value, given);
    return value;
}

/* ---- Along one axis */

static kb_aten *with_an_axis(kb_task *task, kb_aten *tensor)
{
    return tensor->ndim ? tensor : KB_DO(task, "unsqueeze", tensor, 0);
}

/* As for index_select: `index` lists positions on `axis`. */
static selection select_slices(kb_task *task, kb_aten *self, int32_t axis, kb_aten *index)
{
    if (index->ndim > 1 || (!self->ndim && index->count != 1))
        KB_REFUSE(task, "an index of sizes %s is not a vector that suits the tensor",
                  KB_SIZES_TEXT(task, index));
    kb_aten *offsets = add_offsets(task, NULL, self, axis, index, false);
    kb_layout layout = kb_aten_layout(self);
    if (self->ndim) layout.sizes[axis] = index->count, layout.strides[axis] = 0;
    for (int32_t i = axis + 1; i < self->ndim; i++) offsets = KB_DO(task, "unsqueeze", offsets, -1);
    return (selection){kb_task_view(task, self, &layout), offsets};
}

/* Fails unless `index` has `tensor`'s dimensions, and is no larger except on `axis`. */
static void check_fits(kb_task *task, const kb_aten *index, const kb_aten *tensor, int32_t axis)
{
    bool fits = index->ndim == tensor->ndim;
    for (int32_t i = 0; fits && i < index->ndim; i++)
        fits = i == axis || index->sizes[i] <= tensor->sizes[i];
    if (!fits)
        KB_REFUSE(task, "an index of sizes %s does not fit a tensor of sizes %s",
                  KB_SIZES_TEXT(task, index), KB_SIZES_TEXT(task, tensor));
}

/* As for gather: each element of `index` replaces its own position on `axis`. */
static selection select_elements(kb_task *task, kb_aten *self, int32_t axis, kb_aten *index)
{
    self = with_an_axis(task, self);
    check_fits(task, with_an_axis(task, index), self, axis);
    kb_aten *offsets = add_offsets(task, NULL, self, axis, index, false);
    kb_layout layout = kb_aten_layout(index);
    layout.offset = self->offset;
    for (int32_t i = 0; i < index->ndim; i++) layout.strides[i] = i == axis ? 0 : self->strides[i];
    return (selection){kb_task_view(task, self, &layout), offsets};
}

kb_aten *kb_aten_do_index_select(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    return gather_contiguous(
        task,
        select_slices(task, self, kb_task_axis(task, args[1].as.i, self->ndim), args[2].as.tensor));
}

kb_aten *kb_aten_do_gather(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor, *index = args[2].as.tensor;
    int32_t axis = kb_task_axis(task, args[1].as.i, self->ndim);
    if (!index->count)
        return kb_task_new_like(task, index, self->dtype, self->device, KB_CONTIGUOUS);
    return gather_contiguous(task, select_elements(task, self, axis, index));
}

/* Returns the tensor that a scatter writes to. A sum is made in a Long or Double copy of it, since
 * a GPU has atomic additions for those. */
static kb_aten *begin_writing(kb_task *task, kb_aten *self, int function)
{
    if (task->into) kb_task_will_write(task, self);
    if (function == KB_STEP_ADD) kb_task_check_dtype(task, self->dtype);
    int dtype = function == KB_STEP_ADD ? kb_wide_dtype(self->dtype) : self->dtype;
    if (task->into && dtype == self->dtype) return self;
    kb_aten *copy = kb_task_new_like(task, self, dtype, self->device, KB_CONTIGUOUS);
    kb_task_copy(task, copy, self);
    return copy;
}

static kb_aten *end_writing(kb_task *task, const kb_aten *self, kb_aten *written)
{
    if (task->into && task->into != written) kb_task_copy(task, task->into, written);
    return task->into ? task->into : kb_task_cast(task, written, self->dtype);
}

kb_aten *kb_aten_do_scatter(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor, *index = args[2].as.tensor;
    int32_t axis = kb_task_axis(task, args[1].as.i, self->ndim);
    kb_aten *values = values_for(task, self, args[3]),
            *out = begin_writing(task, self, task->variant);
    if (!index->count) return end_writing(task, self, out);
    if (args[3].kind == KB_BOX_TENSOR) {
        values = with_an_axis(task, values);
        check_fits(task, with_an_axis(task, index), values, -1);
        values = KB_DO(task, "as_strided", values, kb_box_sizes(index),
                       kb_box_ints(values->strides, index->ndim), KB_NONE);
    }
    scatter(task, task->variant, select_elements(task, out, axis, index),
            kb_task_cast(task, values, out->dtype));
    return end_writing(task, self, out);
}

kb_aten *kb_aten_do_index_add(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    kb_aten *values = values_for(task, self, args[3]),
            *out = begin_writing(task, self, KB_STEP_ADD);
    selection to =
        select_slices(task, out, kb_task_axis(task, args[1].as.i, self->ndim), args[2].as.tensor);
    if (!kb_aten_same_sizes(values, to.base))
        KB_REFUSE(task, "the source must have the sizes %s, but has %s",
                  KB_SIZES_TEXT(task, to.base), KB_SIZES_TEXT(task, values));
    scatter(task, KB_STEP_ADD, to, kb_task_cast(task, values, out->dtype));
    return end_writing(task, self, out);
}

/* ---- Masks */

/* Returns the positions of the true elements, in the flattened tensor. A running count says where
 * each belongs, and every false element is written to a spare first place. */
static kb_aten *true_positions(kb_task *task, kb_aten *mask)
{
    kb_task_may_wait(task, mask, "to learn the result's size");
    mask = KB_DO(task, "flatten", kb_task_cast(task, mask, KB_GUEST_Bool), 0, -1);
    kb_aten *counts = KB_DO(task, "cumsum", mask, 0, KB_NONE);
    int64_t count = mask->count ? kb_task_read(task, KB_DO(task, "select", counts, 0, -1)).i : 0;
    kb_aten *out = kb_task_new_contiguous(task, kb_box_ints(&(int64_t){count + 1}, 1),
                                          KB_GUEST_Long, mask->device);
    kb_box range[] = {kb_box_int(0),    kb_box_int(mask->count),  kb_box_int(1),
                      KB_NONE,          kb_box_int(mask->device), KB_NONE,
                      kb_box_int(false)};
    kb_aten *base = kb_task_view(task, out, &(kb_layout){1, 0, {mask->count}, {0}});
    scatter(task, KB_STEP_COPY, (selection){base, KB_DO(task, "mul_", counts, mask)},
            kb_task_do(task, "arange", range, KB_COUNT(range)));
    return KB_DO(task, "narrow", out, 0, 1, count);
}

kb_aten *kb_aten_do_nonzero(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor, *positions = true_positions(task, self);
    kb_layout layout = {
        2, 0, {positions->count, self->ndim}, {1, positions->count ? positions->count : 1}};
    kb_aten *out = kb_task_new(task, &layout, KB_GUEST_Long, self->device);
    for (int32_t axis = self->ndim - 1; out->count && axis >= 0; axis--) {
        kb_task_copy(task, KB_DO(task, "select", out, 1, axis),
                     KB_DO(task, "remainder", positions, self->sizes[axis]));
        KB_DO(task, "floor_divide_", positions, self->sizes[axis]);
    }
    return out;
}

kb_aten *kb_aten_do_masked_select(kb_task *task, const kb_box *args)
{
    kb_aten *mask = args[1].as.tensor;
    if (mask->dtype != KB_GUEST_Bool)
        KB_REFUSE(task, "the mask must be a Bool tensor, but it is %s",
                  kb_aten_dtype_name(mask->dtype));
    kb_layout layout = kb_aten_layout(args[0].as.tensor);
    kb_task_broadcast(task, &layout, mask);
    kb_box sizes = kb_box_ints(layout.sizes, layout.ndim);
    kb_aten *flat = KB_DO(task, "flatten", KB_DO(task, "expand", args[0], sizes), 0, -1);
    return KB_DO(task, "index_select", flat, 0,
                 true_positions(task, KB_DO(task, "expand", mask, sizes)));
}

/* ---- Python's brackets */

static bool is_mask(const kb_box *index)
{
    return index->kind == KB_BOX_TENSOR &&
           (index->as.tensor->dtype == KB_GUEST_Bool || index->as.tensor->dtype == KB_GUEST_Byte);
}

static int32_t axes_taken(const kb_box *index)
{
    if (is_mask(index)) return index->as.tensor->ndim;
    return index->kind != KB_BOX_NONE && index->kind != KB_BOX_TEXT && index->kind != KB_BOX_BOOL;
}

/* Gives an index tensor for each axis that `mask` covers in `view`, from `axis` on. */
static void expand_mask(kb_task *task, kb_aten *mask, const kb_aten *view, int32_t axis,
                        kb_aten **out)
{
    if (!kb_aten_same_sizes(mask, &(kb_aten){.ndim = mask->ndim, .sizes = view->sizes + axis}))
        KB_REFUSE(task, "a mask of sizes %s does not match the sizes %s at dimension %d",
                  KB_SIZES_TEXT(task, mask), KB_SIZES_TEXT(task, view), axis);
    kb_aten *found = KB_DO(task, "nonzero", mask);
    for (int32_t i = 0; i < mask->ndim; i++) out[axis + i] = KB_DO(task, "select", found, 1, i);
}

/* Applies the indices that give a view, and puts each of the others in `out`, by its axis. */
static kb_aten *apply_plain(kb_task *task, kb_aten *view, kb_box list, kb_aten **out)
{
    int32_t spare = view->ndim, axis = 0;
    for (size_t i = 0; i < list.count; i++) spare -= axes_taken(&list.as.items[i]);
    if (spare < 0) KB_REFUSE(task, "too many indices for tensor of dimension %d", view->ndim);
    for (size_t i = 0; i < list.count; i++) {
        kb_box index = list.as.items[i];
        if (index.kind == KB_BOX_TENSOR && !index.as.tensor->ndim) {
            if (!is_mask(&index)) check_index(task, index.as.tensor);
            index = (kb_box){is_mask(&index) ? KB_BOX_BOOL : KB_BOX_INT,
                             .as.i = kb_task_read(task, index.as.tensor).i};
        }
        if (index.kind == KB_BOX_INT) {
            view = KB_DO(task, "select", view, axis, index);
        } else if (index.kind == KB_BOX_TEXT) {
            if (strcmp(index.as.text, "...") != 0)
                KB_REFUSE(task, "the only text that is an index is \"...\"");
            axis += spare, spare = 0;
        } else if (index.kind == KB_BOX_TUPLE) {
            const kb_box *bounds = index.as.items;
            kb_box all[] = {kb_box_tensor(view), kb_box_int(axis++), bounds[0], bounds[1],
                            kb_box_int(kb_box_or(bounds[2], 1))};
            view = kb_task_do(task, "slice", all, KB_COUNT(all));
        } else if (is_mask(&index)) {
            expand_mask(task, index.as.tensor, view, axis, out);
            axis += index.as.tensor->ndim;
        } else if (index.kind == KB_BOX_TENSOR) {
            out[axis++] = index.as.tensor;
        } else { /* None adds an axis. So does a bool, which then selects all of it or nothing. */
            view = KB_DO(task, "unsqueeze", view, axis);
            if (index.kind) {
                out[axis] = kb_task_new_contiguous(
                    task, kb_box_ints(&(int64_t){index.as.i != 0}, 1), KB_GUEST_Long, view->device);
                kb_task_try(task, kb_aten_clear(task->op->call, out[axis]));
            }
            axis++;
        }
    }
    return view;
}

/* The selection has no `offsets` if it is a plain view. */
static selection select_indexed(kb_task *task, kb_aten *self, kb_box list)
{
    kb_aten *indices[KB_MOST_AXES] = {0}, *offsets = NULL,
            *view = apply_plain(task, self, list, indices);
    kb_layout layout = kb_aten_layout(view);
    int32_t first =
        -1; /* The indexed axes go where they were if they are neighbours, else first. */
    bool has_gap = false;
    for (int32_t axis = view->ndim - 1; axis >= 0; axis--) {
        kb_aten *index = indices[axis];
        if (!index) continue;
        if (index->device == KB_GUEST_HOST && view->device != KB_GUEST_HOST) {
            index = kb_task_new_like(task, index, index->dtype, view->device, KB_CONTIGUOUS);
            kb_task_copy(task, index, indices[axis]);
        }
        offsets = add_offsets(task, offsets, view, axis, index, true);
        kb_layout_remove_axis(&layout, axis);
        has_gap |= first > axis + 1;
        first = axis;
    }
    if (!offsets) return (selection){view};
    if (has_gap) first = 0;
    int32_t after = layout.ndim - first;
    for (int32_t i = offsets->ndim - 1; i >= 0; i--)
        kb_task_insert_axis(task, &layout, first, offsets->sizes[i], 0);
    while (after--) offsets = KB_DO(task, "unsqueeze", offsets, -1);
    /* Add the leading axes, as PyTorch does. Their strides affect the result's order in memory. */
    while (first--) offsets = KB_DO(task, "unsqueeze", offsets, 0);
    return (selection){kb_task_view(task, view, &layout), offsets};
}

kb_aten *kb_aten_do_index(kb_task *task, const kb_box *args)
{
    selection from = select_indexed(task, args[0].as.tensor, args[1]);
    if (!from.offsets) return KB_DO(task, "alias", from.base);
    kb_layout layout;
    kb_task_sizes(task, kb_box_sizes(from.base), &layout);
    kb_layout_follow(&layout, (kb_box[]){kb_box_tensor(from.base), kb_box_tensor(from.offsets)}, 2);
    return gather(task, from, kb_task_new(task, &layout, from.base->dtype, from.base->device));
}

kb_aten *kb_aten_do_index_put(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    kb_box value = args[2];
    const kb_box *first = args[1].as.items;
    if (args[1].count == 1 && first->kind == KB_BOX_TENSOR &&
        first->as.tensor->dtype == KB_GUEST_Bool && kb_aten_same_sizes(self, first->as.tensor) &&
        first->as.tensor->device == self->device && value.kind != KB_BOX_TENSOR)
        return KB_DO(task, "masked_fill_", self, *first, value); /* This needs no wait. */
    selection to = select_indexed(task, self, args[1]);
    while (value.kind == KB_BOX_TENSOR && value.as.tensor->ndim > to.base->ndim &&
           value.as.tensor->sizes[0] == 1)
        value.as.tensor = KB_DO(task, "select", value, 0, 0);
    if (!to.offsets)
        return KB_DO(task, value.kind == KB_BOX_TENSOR && value.as.tensor->ndim ? "copy_" : "fill_",
                     to.base, value);
    kb_task_try(task, kb_aten_will_write(self));
    scatter(task, KB_STEP_COPY, to,
            KB_DO(task, "expand", values_for(task, self, value), kb_box_sizes(to.base)));
    return NULL;
}
