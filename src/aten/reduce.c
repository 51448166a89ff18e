/* The operations that work along an axis: reductions, scans, sorts and products of matrices. */
#include "aten/task.h"

/* A work item takes SPAN elements. LANES items read memory that is side by side. */
enum { SPAN = 64, LANES = 32, MERGE_SPAN = 32 };

static int64_t length_of(const kb_aten *lines) { return lines->sizes[lines->ndim - 1]; }

/* Makes a tensor with the lines of `like`, but with another length. */
static kb_aten *new_lines(kb_task *task, const kb_aten *like, int64_t length, int dtype)
{
    kb_layout layout = kb_aten_layout(like);
    layout.sizes[layout.ndim - 1] = length;
    return kb_task_new_contiguous(task, kb_box_ints(layout.sizes, layout.ndim), dtype,
                                  like->device);
}

/* Views a tensor with `axis` last. */
static kb_aten *lines_along(kb_task *task, kb_aten *tensor, int32_t axis)
{
    return tensor->ndim ? KB_DO(task, "movedim", tensor, axis, -1)
                        : KB_DO(task, "unsqueeze", tensor, 0);
}

/* ---- Reductions */

/* Reduces each of `lines`, which must not be empty, to one element of `out`. If `places` is not
 * NULL, it gets the index of that element. Each step leaves one element in about SPAN. */
static void reduce_lines(kb_task *task, int function, kb_aten *lines, kb_aten *out, kb_aten *places)
{
    for (kb_aten *earlier = NULL;;) {
        int64_t length = length_of(lines);
        int64_t width = length > SPAN && lines->strides[lines->ndim - 1] == 1 ? LANES : 1;
        int64_t rest = length % (SPAN * width),
                parts = length / (SPAN * width) * width + (rest < width ? rest : width);
        kb_step_work work = {KB_STEP_REDUCE, function, lines->dtype, .parts = parts,
                             length,         SPAN,     width,        width > 1};
        kb_aten *next =
            parts > 1 ? new_lines(task, lines, parts, kb_wide_dtype(lines->dtype)) : out;
        kb_aten *found =
            parts > 1 && places ? new_lines(task, lines, parts, KB_GUEST_Long) : places;
        KB_RUN(task, &work, next, lines, earlier, NULL, found);
        if (parts == 1) return;
        lines = next, earlier = found;
    }
}

typedef struct reduction {
    kb_aten *lines;  /* The tensor, with the reduced axes as one last axis. */
    kb_layout shape; /* The result's sizes. */
} reduction;

static reduction plan(kb_task *task, kb_aten *self, uint64_t axes, bool keeps_axes)
{
    reduction made = {.shape = kb_aten_layout(self)};
    kb_layout moved = made.shape;
    int64_t length = 1;
    int32_t kept = self->ndim;
    for (int32_t axis = self->ndim - 1; axis >= 0; axis--) {
        if (!(axes >> axis & 1)) continue;
        kb_layout_remove_axis(&moved, axis);
        kb_task_insert_axis(task, &moved, --kept, self->sizes[axis], self->strides[axis]);
        length *= self->sizes[axis];
        made.shape.sizes[axis] = 1;
        if (!keeps_axes) kb_layout_remove_axis(&made.shape, axis);
    }
    kb_aten *view = kb_task_view(task, self, &moved);
    moved.ndim = kept;
    kb_task_insert_axis(task, &moved, kept, length, 0);
    made.lines = KB_DO(task, "reshape", view, kb_box_ints(moved.sizes, moved.ndim));
    return made;
}

/* No list of dimensions means all of them, and so does an empty one. */
static uint64_t axes_or_all(kb_task *task, kb_box dims, const kb_aten *self)
{
    return dims.kind && dims.count ? kb_task_axes(task, dims, self->ndim) : UINT64_MAX;
}

/* Makes a result, and gives a view of it in which each element is a line. */
static kb_aten *new_result(kb_task *task, const reduction *made, int dtype, kb_aten **out_lines)
{
    kb_aten *out = kb_task_new_contiguous(task, kb_box_ints(made->shape.sizes, made->shape.ndim),
                                          dtype, made->lines->device);
    kb_layout layout = kb_aten_layout(made->lines);
    layout.sizes[layout.ndim - 1] = 1;
    *out_lines = KB_DO(task, "view", out, kb_box_ints(layout.sizes, layout.ndim));
    return out;
}

/* Reduces with a function that gives `identity` for no elements. */
static kb_aten *total(kb_task *task, const reduction *made, int function, int identity, int dtype)
{
    kb_aten *lines, *out = new_result(task, made, dtype, &lines);
    if (length_of(made->lines))
        reduce_lines(task, function, made->lines, lines, NULL);
    else
        kb_task_fill(task, out, kb_step_whole(identity));
    return out;
}

/* Casts the input of a sum or product to `dtype`, if there is one, and gives the result's dtype. */
static kb_aten *summand(kb_task *task, kb_aten *self, kb_box dtype, int *out_dtype)
{
    *out_dtype = (int)kb_box_or(dtype, kb_step_is_whole(self->dtype) ? KB_GUEST_Long : self->dtype);
    if (dtype.kind) self = kb_task_cast(task, self, *out_dtype);
    kb_task_check_dtype(task, self->dtype);
    return self;
}

/* The variant is KB_STEP_DIV for a mean. */
kb_aten *kb_aten_do_sum(kb_task *task, const kb_box *args)
{
    int dtype, function = task->variant;
    kb_aten *self = summand(task, args[0].as.tensor, args[3], &dtype);
    reduction made = plan(task, self, axes_or_all(task, args[1], self), args[2].as.i);
    if (function != KB_STEP_DIV)
        return total(task, &made, function, function == KB_STEP_MUL, dtype);
    if (kb_step_is_whole(dtype))
        KB_REFUSE(task, "it needs a floating point or complex dtype, but got %s",
                  kb_aten_dtype_name(self->dtype));
    kb_aten *sum = total(task, &made, KB_STEP_ADD, 0, kb_wide_dtype(dtype));
    return kb_task_cast(task, KB_DO(task, "div_", sum, length_of(made.lines)), dtype);
}

kb_aten *kb_aten_do_any(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    uint64_t axes = args[1].kind ? kb_task_axes(task, args[1], self->ndim) : UINT64_MAX;
    reduction made = plan(task, kb_task_cast(task, self, KB_GUEST_Bool), axes, args[2].as.i);
    return total(task, &made, task->variant, task->variant == KB_STEP_MIN,
                 self->dtype == KB_GUEST_Byte ? KB_GUEST_Byte : KB_GUEST_Bool);
}

/* Returns the maxima or minima, and gives their indices if `out_places` is not NULL. */
static kb_aten *extreme(kb_task *task, kb_aten *self, uint64_t axes, bool keeps_axes,
                        kb_aten **out_places)
{
    kb_task_check_dtype(task, self->dtype);
    reduction made = plan(task, self, axes, keeps_axes);
    if (!length_of(made.lines))
        KB_REFUSE(task, "it cannot reduce an empty dimension of a tensor with sizes %s",
                  KB_SIZES_TEXT(task, self));
    kb_aten *lines, *places = NULL, *out = new_result(task, &made, self->dtype, &lines);
    if (out_places) *out_places = new_result(task, &made, KB_GUEST_Long, &places);
    reduce_lines(task, task->variant, made.lines, lines, places);
    return out;
}

kb_aten *kb_aten_do_amax(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    if (task->count == 1) return extreme(task, self, UINT64_MAX, false, NULL);
    return extreme(task, self, axes_or_all(task, args[1], self), args[2].as.i, NULL);
}

static kb_aten *extreme_along(kb_task *task, const kb_box *args, kb_aten **out_places)
{
    kb_aten *self = args[0].as.tensor;
    uint64_t axes =
        args[1].kind ? (uint64_t)1 << kb_task_axis(task, args[1].as.i, self->ndim) : UINT64_MAX;
    return extreme(task, self, axes, args[2].as.i, out_places);
}

kb_aten *kb_aten_do_max_dim(kb_task *task, const kb_box *args)
{
    kb_aten *places = NULL, *values = extreme_along(task, args, &places);
    task->second = places;
    return values;
}

kb_aten *kb_aten_do_argmax(kb_task *task, const kb_box *args)
{
    kb_aten *places = NULL;
    extreme_along(task, args, &places);
    return places;
}

static kb_aten *give_all(kb_task *task, kb_aten *truths)
{
    return kb_task_give(task, kb_task_read(task, KB_DO(task, "all", truths, KB_NONE, false)).i);
}

kb_aten *kb_aten_do_equal(kb_task *task, const kb_box *args)
{
    kb_task_same_device(task, args[0].as.tensor, args[1].as.tensor);
    if (!kb_aten_same_sizes(args[0].as.tensor, args[1].as.tensor)) return kb_task_give(task, false);
    return give_all(task, kb_task_do(task, "eq", args, 2));
}

static void check_same_dtype(kb_task *task, const kb_aten *a, const kb_aten *b)
{
    if (a->dtype != b->dtype)
        KB_REFUSE(task, "both tensors must have the same dtype, but got %s and %s",
                  kb_aten_dtype_name(a->dtype), kb_aten_dtype_name(b->dtype));
}

kb_aten *kb_aten_do_allclose(kb_task *task, const kb_box *args)
{
    kb_aten *a = args[0].as.tensor, *b = args[1].as.tensor;
    check_same_dtype(task, a, b);
    kb_aten *close = KB_DO(task, "eq", a, b);
    if (args[4].as.i)
        KB_DO(task, "bitwise_or_", close,
              KB_DO(task, "bitwise_and", KB_DO(task, "isnan", a), KB_DO(task, "isnan", b)));
    if (kb_step_is_whole(a->dtype))
        a = kb_task_cast(task, a, KB_GUEST_Float), b = kb_task_cast(task, b, KB_GUEST_Float);
    kb_aten *error = KB_DO(task, "abs", KB_DO(task, "sub", a, b, 1));
    kb_aten *allowed =
        KB_DO(task, "add", KB_DO(task, "abs", KB_DO(task, "mul", b, args[2])), args[3], 1);
    kb_aten *near = KB_DO(task, "bitwise_and", KB_DO(task, "isfinite", error),
                          KB_DO(task, "le", error, allowed));
    return give_all(task, KB_DO(task, "bitwise_or", close, near));
}

/* ---- Scans */

/* Reduces each SPAN of a line, scans those totals, and then scans each SPAN from its total. */
static void scan_lines(kb_task *task, kb_aten *lines, kb_aten *out)
{
    int64_t length = length_of(lines), parts = (length + SPAN - 1) / SPAN;
    kb_step_work work = {
        KB_STEP_REDUCE, task->variant, lines->dtype, .parts = parts, length, SPAN, 1};
    kb_aten *totals = NULL;
    if (parts > 1) {
        totals = new_lines(task, lines, parts, kb_wide_dtype(lines->dtype));
        KB_RUN(task, &work, totals, lines);
        scan_lines(task, totals, totals);
    }
    work.kind = KB_STEP_SCAN;
    KB_RUN(task, &work, out, lines, totals);
}

kb_aten *kb_aten_do_scan(kb_task *task, const kb_box *args)
{
    int dtype;
    kb_aten *self = summand(task, args[0].as.tensor, args[2], &dtype);
    int32_t axis = kb_task_axis(task, args[1].as.i, self->ndim);
    kb_aten *out = kb_task_new_like(task, self, dtype, self->device, KB_CONTIGUOUS);
    scan_lines(task, lines_along(task, self, axis), lines_along(task, out, axis));
    return out;
}

/* ---- Sorts */

/* Returns the order of each line, by a stable merge sort of integer keys. */
static kb_aten *order_of(kb_task *task, kb_aten *lines, bool descending)
{
    int64_t length = length_of(lines), width = 1;
    kb_aten *keys[2], *places[2];
    for (int i = 0; i < 2; i++) {
        keys[i] = new_lines(task, lines, length, KB_GUEST_Long);
        places[i] = new_lines(task, lines, length, KB_GUEST_Long);
    }
    kb_step_work keying = {KB_STEP_MAP, KB_STEP_KEY, lines->dtype};
    keying.operands[KB_STEP_B].constant.i = descending;
    KB_RUN(task, &keying, keys[0], lines);
    int now = 0;
    do {
        int64_t span = 2 * width < MERGE_SPAN ? 2 * width : MERGE_SPAN;
        kb_step_work work = {
            KB_STEP_MERGE, .parts = (length + span - 1) / span, length, span, width, true};
        KB_RUN(task, &work, keys[!now], keys[now], width > 1 ? places[now] : NULL, NULL,
               places[!now]);
        now = !now;
    } while ((width *= 2) < length);
    return places[now];
}

/* The variant says whether the sorted values are wanted too. */
kb_aten *kb_aten_do_sort(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    int32_t axis = kb_task_axis(task, args[1].as.i, self->ndim);
    kb_task_check_dtype(task, self->dtype);
    kb_aten *lines = lines_along(task, self, axis), *order = order_of(task, lines, args[2].as.i);
    kb_aten *indices = kb_task_new_like(task, self, KB_GUEST_Long, self->device, KB_PRESERVE);
    kb_task_copy(task, lines_along(task, indices, axis), order);
    if (!task->variant) return indices;
    kb_aten *values = kb_task_new_like(task, self, self->dtype, self->device, KB_PRESERVE);
    if (self->count) {
        kb_step_work work = {KB_STEP_GATHER};
        work.operands[KB_STEP_A].along = lines->strides[lines->ndim - 1] * lines->item_size;
        KB_RUN(task, &work, lines_along(task, values, axis), KB_DO(task, "narrow", lines, -1, 0, 1),
               order);
    }
    task->second = indices;
    return values;
}

kb_aten *kb_aten_do_topk(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    int32_t axis = kb_task_axis(task, args[2].as.i, self->ndim);
    if (args[1].as.i < 0 || args[1].as.i > (self->ndim ? self->sizes[axis] : 1))
        KB_REFUSE(task, "selected index k out of range");
    kb_aten *values = KB_DO(task, "sort", self, axis, args[3]);
    if (!self->ndim) return values;
    task->second =
        KB_DO(task, "clone", KB_DO(task, "narrow", task->second, axis, 0, args[1]), KB_CONTIGUOUS);
    return KB_DO(task, "clone", KB_DO(task, "narrow", values, axis, 0, args[1]), KB_CONTIGUOUS);
}

/* ---- Products of matrices, with one work item for each element of the result */

/* The variant is the number of dimensions that `b` must have, or 0. For 1, `a` must have 2. */
kb_aten *kb_aten_do_matmul(kb_task *task, const kb_box *args)
{
    kb_aten *a = args[0].as.tensor, *b = args[1].as.tensor;
    int32_t needed = task->variant;
    if (!a->ndim || !b->ndim || a->sizes[a->ndim - 1] != b->sizes[b->ndim > 1 ? b->ndim - 2 : 0] ||
        (needed && (a->ndim != (needed > 1 ? needed : 2) || b->ndim != needed)) ||
        (needed == 3 && a->sizes[0] != b->sizes[0]))
        KB_REFUSE(task, "tensors of sizes %s and %s cannot be multiplied", KB_SIZES_TEXT(task, a),
                  KB_SIZES_TEXT(task, b));
    check_same_dtype(task, a, b);
    kb_task_check_dtype(task, a->dtype);
    /* Their sizes become [..., rows, 1, length] and [..., 1, columns, length]. */
    kb_aten *rows = b->ndim > 1 ? KB_DO(task, "unsqueeze", a, -2) : a;
    kb_aten *columns = b->ndim > 1 ? KB_DO(task, "transpose", b, -1, -2) : b;
    if (a->ndim > 1 && b->ndim > 1) columns = KB_DO(task, "unsqueeze", columns, -3);
    kb_layout layout = kb_aten_layout(rows);
    kb_task_broadcast(task, &layout, columns);
    kb_aten *out = kb_task_new_contiguous(task, kb_box_ints(layout.sizes, layout.ndim - 1),
                                          a->dtype, a->device);
    kb_step_work work = {KB_STEP_DOT, .dtype = a->dtype, .length = length_of(a)};
    KB_RUN(task, &work, KB_DO(task, "unsqueeze", out, -1), rows, columns);
    return out;
}

/* beta * self + alpha * product. The variant is the number of dimensions of the right factor. */
kb_aten *kb_aten_do_add_product(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    kb_aten *out =
        kb_task_do(task, (const char *[]){"mv", "mm", "bmm"}[task->variant - 1], args + 1, 2);
    check_same_dtype(task, self, out);
    self = KB_DO(task, "expand", self, kb_box_sizes(out));
    kb_step_number beta = kb_number_of(args[3]), alpha = kb_number_of(args[4]);
    if (alpha.re != 1 || alpha.im != 0) KB_DO(task, "mul_", out, args[4]);
    if (beta.re != 0 || beta.im != 0)
        KB_DO(task, "add_", out, self, args[3]); /* Else even a NaN is ignored. */
    if (!task->into) return out;
    if (!kb_aten_same_sizes(task->into, out))
        KB_REFUSE(task, "the tensor must have the product's sizes, %s", KB_SIZES_TEXT(task, out));
    return KB_DO(task, "copy_", task->into, out);
}
