/* The operations that make a tensor. */
#include "aten/task.h"

enum { DEFAULT_DTYPE = -1 }; /* Asking the caller for it takes time, so that is put off. */

typedef struct options {
    int dtype, device, format;
} options;

/* Reads the KB_OPTIONS that end the arguments. The other parameters are the defaults. */
static options options_of(kb_task *task, const kb_box *args, int dtype, int device, int format)
{
    const kb_box *own = args + task->count - 4;
    options read = {(int)kb_box_or(own[0], dtype), (int)kb_box_or(own[1], device),
                    (int)kb_box_or(own[2], format)};
    if (read.dtype == DEFAULT_DTYPE) read.dtype = kb_task_default_dtype(task);
    if (own[3].as.i && kb_step_is_whole(read.dtype))
        KB_REFUSE(task, "Only Tensors of floating point and complex dtype can require gradients");
    return read;
}

static options plain_options(kb_task *task, const kb_box *args, int dtype)
{
    return options_of(task, args, dtype, KB_GUEST_HOST, KB_CONTIGUOUS);
}

static kb_aten *finished(const kb_task *task, const kb_box *args, kb_aten *tensor)
{
    tensor->requires_grad = args[task->count - 1].as.i != 0;
    return tensor;
}

kb_aten *kb_task_new(kb_task *task, const kb_layout *layout, int dtype, int device)
{
    kb_aten *tensor = NULL;
    if (dtype == KB_GUEST_ComplexHalf) /* The frameworks' allocators have no such dtype. */
        KB_REFUSE(task, "it is not implemented for 'ComplexHalf'");
    kb_task_try(task, kb_aten_new(task->op->call, layout, dtype, device, &tensor));
    return tensor;
}

static kb_aten *new_sized(kb_task *task, kb_box sizes, options wanted)
{
    kb_layout layout;
    kb_task_sizes(task, sizes, &layout);
    kb_task_format(task, &layout, wanted.format);
    return kb_task_new(task, &layout, wanted.dtype, wanted.device);
}

kb_aten *kb_task_new_contiguous(kb_task *task, kb_box sizes, int dtype, int device)
{
    return new_sized(task, sizes, (options){dtype, device, KB_CONTIGUOUS});
}

kb_aten *kb_task_new_like(kb_task *task, kb_aten *like, int dtype, int device, int format)
{
    if (format != KB_PRESERVE)
        return new_sized(task, kb_box_sizes(like), (options){dtype, device, format});
    kb_layout layout;
    kb_task_sizes(task, kb_box_sizes(like), &layout);
    if (kb_aten_is_dense(like))
        for (int32_t i = 0; i < like->ndim; i++) layout.strides[i] = like->strides[i];
    else
        kb_layout_follow(&layout, (kb_box[]){kb_box_tensor(like)}, 1);
    return kb_task_new(task, &layout, dtype, device);
}

KB_HOT kb_aten *kb_aten_do_create(kb_task *task, const kb_box *args)
{
    kb_aten *tensor;
    if (args[0].kind == KB_BOX_TENSOR) {
        kb_aten *like = args[0].as.tensor;
        options wanted = options_of(task, args, like->dtype, like->device, KB_PRESERVE);
        tensor = kb_task_new_like(task, like, wanted.dtype, wanted.device, wanted.format);
    } else {
        int dtype = task->variant == KB_FILLED ? kb_task_promote(task, &args[1], 1) : DEFAULT_DTYPE;
        tensor = new_sized(task, args[0], plain_options(task, args, dtype));
    }
    if (task->variant == KB_ZEROED) kb_task_try(task, kb_aten_clear(task->op->call, tensor));
    if (task->variant == KB_FILLED) KB_DO(task, "fill_", tensor, args[1]);
    return finished(task, args, tensor);
}

static kb_layout strided(kb_task *task, kb_box sizes, kb_box strides)
{
    kb_layout layout;
    kb_task_sizes(task, sizes, &layout);
    kb_layout_make_contiguous(&layout);
    if (strides.kind && strides.count != sizes.count)
        KB_REFUSE(task, "it got %zu sizes but %zu strides", sizes.count, strides.count);
    for (size_t i = 0; strides.kind && i < sizes.count; i++) layout.strides[i] = strides.as.ints[i];
    return layout;
}

kb_aten *kb_aten_do_empty_strided(kb_task *task, const kb_box *args)
{
    options wanted = plain_options(task, args, DEFAULT_DTYPE);
    kb_layout layout = strided(task, args[0], args[1]);
    return finished(task, args, kb_task_new(task, &layout, wanted.dtype, wanted.device));
}

kb_aten *kb_aten_do_as_strided(kb_task *task, const kb_box *args)
{
    kb_layout layout = strided(task, args[1], args[2]);
    layout.offset = kb_box_or(args[3], args[0].as.tensor->offset);
    return kb_task_view(task, args[0].as.tensor, &layout);
}

/* Fills a tensor of one dimension with start + step * index, computed as `dtype`. */
static void ramp(kb_task *task, kb_aten *out, kb_step_number start, kb_step_number step, int dtype)
{
    kb_step_work work = {KB_STEP_RAMP, .dtype = dtype, .parts = out->count};
    work.operands[KB_STEP_A].constant = start;
    work.operands[KB_STEP_B].constant = step;
    if (out->dtype == KB_GUEST_Bool) KB_REFUSE(task, "it is not implemented for 'Bool'");
    KB_RUN(task, &work, out);
}

kb_aten *kb_aten_do_arange(kb_task *task, const kb_box *args)
{
    bool are_whole = kb_step_is_whole(kb_task_promote(task, args, 3));
    options wanted = plain_options(task, args, are_whole ? KB_GUEST_Long : DEFAULT_DTYPE);
    kb_step_number start = kb_number_of(args[0]), end = kb_number_of(args[1]),
                   step = kb_number_of(args[2]);
    if (step.re == 0 || (kb_step_is_whole(wanted.dtype) && !step.i))
        KB_REFUSE(task, "step must be nonzero");
    double length = ceil((end.re - start.re) / step.re);
    if (are_whole) length = (double)ceill(((long double)end.i - start.i) / step.i);
    if (!(length < 0x1p62) || (end.re - start.re) * step.re < 0)
        KB_REFUSE(task, "it cannot count from %g to %g in steps of %g", start.re, end.re, step.re);
    kb_aten *out = new_sized(task, kb_box_ints(&(int64_t){(int64_t)length}, 1), wanted);
    ramp(task, out, start, step, kb_wide_dtype(wanted.dtype));
    return finished(task, args, out);
}

kb_aten *kb_aten_do_linspace(kb_task *task, const kb_box *args)
{
    int64_t count = args[2].as.i;
    kb_aten *out =
        new_sized(task, kb_box_ints(&count, 1), plain_options(task, args, DEFAULT_DTYPE));
    kb_task_check_dtype(task, kb_task_promote(task, args, 2));
    kb_step_number start = kb_number_as(kb_number_of(args[0]), out->dtype),
                   end = kb_number_as(kb_number_of(args[1]), out->dtype);
    double step = count > 1 ? (end.re - start.re) / (double)(count - 1) : 0;
    ramp(task, out, start, kb_step_real(step, 0), KB_GUEST_Double);
    if (count > 1) kb_task_fill(task, KB_DO(task, "select", out, 0, -1), end); /* Exactly. */
    return finished(task, args, out);
}

kb_aten *kb_aten_do_eye(kb_task *task, const kb_box *args)
{
    int64_t sizes[] = {args[0].as.i, args[1].as.i};
    kb_aten *out = new_sized(task, kb_box_ints(sizes, 2), plain_options(task, args, DEFAULT_DTYPE));
    kb_task_try(task, kb_aten_clear(task->op->call, out));
    kb_task_fill(task, KB_DO(task, "diagonal", out, 0, 0, 1), kb_step_whole(1));
    return finished(task, args, out);
}

kb_aten *kb_aten_do_from_blob(kb_task *task, const kb_box *args)
{
    options wanted = plain_options(task, args, DEFAULT_DTYPE);
    kb_layout layout = strided(task, args[1], args[2]);
    if (!args[2].kind) kb_task_format(task, &layout, wanted.format);
    void (*deleter)(void *) = args[3].kind ? (void (*)(void *))args[3].as.address : NULL;
    kb_aten *out = NULL;
    kb_task_try(task,
                kb_aten_borrow(task->op->call, args[0].as.address, &layout, wanted.dtype,
                               wanted.device, deleter, deleter ? args[4].as.address : NULL, &out));
    return finished(task, args, out);
}

kb_aten *kb_aten_do_tensor(kb_task *task, const kb_box *args)
{
    int dtype = (int)args[2].as.i;
    kb_layout layout = strided(task, args[1], KB_NONE);
    kb_aten *given = NULL, *out = new_sized(task, args[1], plain_options(task, args, dtype));
    kb_task_try(task, kb_aten_borrow(task->op->call, args[0].as.address, &layout, dtype,
                                     KB_GUEST_HOST, NULL, NULL, &given));
    kb_task_copy(task, out, given);
    return finished(task, args, out);
}
