/* Elementwise operations, with PyTorch's broadcasting and promotion of dtypes. */
#include "aten/task.h"

enum { MOST_OPERANDS = 3 };

typedef struct mapping {
    int function;
    size_t count;
    kb_box operands[MOST_OPERANDS];
    kb_box factor; /* For KB_STEP_ADD, a number that takes no part in promotion. */
} mapping;

static bool is_tensor(const kb_box *box) { return box->kind == KB_BOX_TENSOR; }

/* PyTorch skips its search for the best strides if all operands have one size and dense layout. */
static void choose_strides(kb_task *task, kb_layout *layout, const kb_box *operands, size_t count)
{
    const kb_aten *first = operands[0].as.tensor;
    bool same_sizes = true, contiguous = true, channels_last = true, same_strides = true;
    for (size_t i = 0; same_sizes && i < count; i++) {
        const kb_aten *each = operands[i].as.tensor;
        if (!(same_sizes = is_tensor(&operands[i]) && kb_aten_same_sizes(each, first))) break;
        contiguous &= each->is_contiguous;
        channels_last &= kb_aten_has_format(each, KB_CHANNELS_LAST);
        same_strides &=
            !memcmp(each->strides, first->strides, (size_t)each->ndim * sizeof(int64_t));
    }
    if (same_sizes && (contiguous || channels_last))
        kb_task_format(task, layout, contiguous ? KB_CONTIGUOUS : KB_CHANNELS_LAST);
    else if (same_sizes && same_strides && kb_aten_is_dense(first))
        memcpy(layout->strides, first->strides, (size_t)first->ndim * sizeof(int64_t));
    else
        kb_layout_follow(layout, operands, count);
}

/* A number keeps a float's precision in arithmetic with narrower floats, as on PyTorch's GPUs. */
static kb_step_number constant_for(int function, kb_step_number number, int dtype)
{
    bool is_arithmetic = function == KB_STEP_ADD || function == KB_STEP_MUL ||
                         function == KB_STEP_DIV || function == KB_STEP_FLOOR_DIV ||
                         function == KB_STEP_POW;
    if (is_arithmetic && kb_is_floating(dtype) && dtype != KB_GUEST_Double) dtype = KB_GUEST_Float;
    return kb_number_as(number, dtype);
}

static int dtype_for(kb_task *task, const mapping *map)
{
    size_t skipped = map->function == KB_STEP_WHERE;
    if (task->flags & KB_AS_BOOL) return KB_GUEST_Bool;
    int dtype = kb_task_promote(task, map->operands + skipped, map->count - skipped);
    if ((task->flags & KB_TO_FLOAT) && kb_step_is_whole(dtype)) dtype = kb_task_default_dtype(task);
    if (!skipped) kb_task_check_dtype(task, dtype);
    return dtype;
}

/* Computes into `task->into`, or else into a new tensor. */
static kb_aten *apply(kb_task *task, mapping map)
{
    int dtype = dtype_for(task, &map), device = KB_GUEST_HOST;
    int result = task->flags & KB_TO_BOOL      ? KB_GUEST_Bool
                 : map.function == KB_STEP_ABS ? kb_real_dtype(dtype)
                                               : dtype;
    kb_aten *out = task->into, *tensors[MOST_OPERANDS] = {0};
    kb_layout layout;
    layout.ndim = 0, layout.offset = 0;
    for (kb_box *each = map.operands; each < map.operands + map.count; each++) {
        if (!is_tensor(each)) continue;
        kb_task_broadcast(task, &layout, each->as.tensor);
        if (device == KB_GUEST_HOST) device = (int)each->as.tensor->device;
    }
    if (out) {
        if (!kb_aten_same_sizes(out, &(kb_aten){.ndim = layout.ndim, .sizes = layout.sizes}))
            KB_REFUSE(task, "output with shape %s doesn't match the broadcast shape %s",
                      KB_SIZES_TEXT(task, out),
                      kb_task_list_text(task, kb_box_ints(layout.sizes, layout.ndim)));
        kb_task_check_cast(task, result, out->dtype);
        kb_task_will_write(task, out);
        device = (int)out->device;
    }

    kb_step_work work = {KB_STEP_MAP, map.function, dtype};
    if (map.factor.kind)
        work.operands[KB_STEP_C].constant =
            constant_for(map.function, kb_number_of(map.factor), dtype);
    for (size_t i = 0; i < map.count; i++) {
        kb_box *each = &map.operands[i];
        int own = map.function == KB_STEP_WHERE && !i ? KB_GUEST_Bool : dtype;
        /* A host tensor with no dimensions is a number, even beside a GPU's tensors. */
        if (!is_tensor(each) ||
            (!each->as.tensor->ndim && each->as.tensor->device == KB_GUEST_HOST)) {
            kb_step_number number =
                is_tensor(each) ? kb_task_read(task, each->as.tensor) : kb_number_of(*each);
            work.operands[KB_STEP_A + i].constant = constant_for(map.function, number, own);
        } else {
            kb_task_same_device(task, &(kb_aten){.device = (int8_t)device}, each->as.tensor);
            kb_aten *apart = out ? kb_task_apart(task, each->as.tensor, out) : each->as.tensor;
            tensors[i] = each->as.tensor = kb_task_cast(task, apart, own);
        }
    }
    if (!out) {
        /* A number is an operand with no dimensions, except in operations that PyTorch runs as
         * unary. */
        bool is_unary = map.function == KB_STEP_POW || map.function == KB_STEP_CLAMP ||
                        map.function == KB_STEP_MAX || map.function == KB_STEP_MIN ||
                        (map.function == KB_STEP_DIV && !is_tensor(map.operands));
        size_t count = 0;
        for (size_t i = 0; i < map.count; i++)
            if (is_tensor(&map.operands[i]) || !is_unary) map.operands[count++] = map.operands[i];
        choose_strides(task, &layout, map.operands, count);
        out = kb_task_new(task, &layout, result, device);
    }
    if (!KB_RUN(task, &work, out, tensors[0], tensors[1], tensors[2]))
        KB_REFUSE(task, "ZeroDivisionError: an integer was divided by zero");
    return out;
}

kb_aten *kb_aten_do_map(kb_task *task, const kb_box *args)
{
    return apply(task, (mapping){task->variant, task->count, {args[0], args[task->count - 1]}});
}

/* The variant is -1 for a subtraction. */
kb_aten *kb_aten_do_add(kb_task *task, const kb_box *args)
{
    mapping map = {KB_STEP_ADD, 2, {args[0], args[1]}, args[2]};
    int dtype = kb_task_promote(task, args, 2);
    if (map.factor.kind >= (kb_step_is_whole(dtype) ? KB_BOX_FLOAT : KB_BOX_COMPLEX) &&
        !kb_step_is_complex(dtype))
        KB_REFUSE(task, "alpha is of a higher kind of number than the %s operands",
                  kb_aten_dtype_name(dtype));
    if (task->variant < 0) {
        for (size_t i = 0; i < 2; i++)
            kb_task_check_dtype(task, kb_task_promote(task, &args[i], 1));
        if (map.factor.kind < KB_BOX_FLOAT)
            map.factor = kb_box_int((int64_t)(0 - (uint64_t)args[2].as.i));
        else
            map.factor.as.f[0] *= -1, map.factor.as.f[1] *= -1;
    }
    return apply(task, map);
}

kb_aten *kb_aten_do_div_mode(kb_task *task, const kb_box *args)
{
    if (!args[2].kind) return kb_task_do(task, task->into ? "div_" : "div", args, 2);
    bool floors = !strcmp(args[2].as.text, "floor");
    if (!floors && strcmp(args[2].as.text, "trunc") != 0)
        KB_REFUSE(task, "rounding_mode must be 'trunc' or 'floor', not '%s'", args[2].as.text);
    kb_aten *out =
        apply(task, (mapping){floors ? KB_STEP_FLOOR_DIV : KB_STEP_DIV, 2, {args[0], args[1]}});
    return floors || kb_step_is_whole(out->dtype) ? out : KB_DO(task, "trunc_", out);
}

kb_aten *kb_aten_do_pow(kb_task *task, const kb_box *args)
{
    if (args[1].kind == KB_BOX_INT && args[1].as.i < 0 &&
        kb_step_is_whole(kb_task_promote(task, args, 2)))
        KB_REFUSE(task, "Integers to negative integer powers are not allowed");
    /* PyTorch takes a square root for these, which differs for -0 and -infinity. */
    if (args[1].kind == KB_BOX_FLOAT && fabs(args[1].as.f[0]) == 0.5) {
        task->flags |= KB_TO_FLOAT;
        return apply(task,
                     (mapping){args[1].as.f[0] > 0 ? KB_STEP_SQRT : KB_STEP_RSQRT, 1, {args[0]}});
    }
    return apply(task, (mapping){KB_STEP_POW, 2, {args[0], args[1]}});
}

/* For clamp_min and clamp_max, the variant is the position of the one bound among clamp's. */
kb_aten *kb_aten_do_clamp(kb_task *task, const kb_box *given_args)
{
    kb_box args[3] = {given_args[0]};
    for (size_t i = 1; i < task->count; i++)
        args[task->variant ? (size_t)task->variant : i] = given_args[i];
    if (!args[1].kind && !args[2].kind)
        KB_REFUSE(task, "at least one of 'min' and 'max' must be given");
    int dtype = kb_task_promote(task, args, 3);
    kb_box bounds[] = {args[1], args[2]};
    for (size_t i = 0; i < 2; i++) {
        if (!bounds[i].kind || is_tensor(&bounds[i]) || !kb_step_is_whole(dtype)) continue;
        kb_step_number given = kb_number_of(bounds[i]);
        if (kb_number_as(given, dtype).i == given.i) continue;
        if ((given.i > 0) != i)
            KB_REFUSE(task, "the bound %lld is outside the range of %s", (long long)given.i,
                      kb_aten_dtype_name(dtype));
        bounds[i] = KB_NONE; /* It limits nothing. */
    }
    if (!bounds[0].kind && !bounds[1].kind)
        return apply(task, (mapping){KB_STEP_COPY, 1, {args[0]}});
    if (bounds[0].kind && bounds[1].kind)
        return apply(task, (mapping){KB_STEP_CLAMP, 3, {args[0], args[1], args[2]}});
    return apply(task, (mapping){bounds[0].kind ? KB_STEP_MAX : KB_STEP_MIN,
                                 2,
                                 {args[0], bounds[!bounds[0].kind]}});
}

/* The variant says whether it is logical, and not bitwise. */
kb_aten *kb_aten_do_not(kb_task *task, const kb_box *args)
{
    bool is_logical = task->variant || args[0].as.tensor->dtype == KB_GUEST_Bool;
    return apply(task,
                 (mapping){is_logical ? KB_STEP_EQ : KB_STEP_NOT, 1, {args[0]}}); /* b is 0. */
}

kb_aten *kb_aten_do_relu(kb_task *task, const kb_box *args)
{
    task->flags |= KB_NOT_BOOL;
    return apply(task, (mapping){KB_STEP_MAX, 1, {args[0]}});
}

/* Multiplies what is not positive by a number. The variant says whether expm1 comes first. */
kb_aten *kb_aten_do_leaky(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    if (!kb_is_floating(self->dtype))
        KB_REFUSE(task, "not implemented for '%s'", kb_aten_dtype_name(self->dtype));
    kb_aten *below = KB_DO(task, "mul", task->variant ? KB_DO(task, "expm1", self) : self, args[1]);
    kb_aten *mask = KB_DO(task, "gt", self, 0);
    if (!task->into)
        task->into = KB_DO(task, "neg", self); /* Has the strides of an elementwise result. */
    return apply(task,
                 (mapping){KB_STEP_WHERE, 3, {kb_box_tensor(mask), args[0], kb_box_tensor(below)}});
}

kb_aten *kb_aten_do_square(kb_task *task, const kb_box *args)
{
    if (args[0].as.tensor->dtype == KB_GUEST_Bool)
        return apply(task, (mapping){KB_STEP_POW, 2, {args[0], kb_box_int(2)}});
    return apply(task, (mapping){KB_STEP_MUL, 2, {args[0], args[0]}});
}

kb_aten *kb_aten_do_reciprocal(kb_task *task, const kb_box *args)
{
    return apply(task, (mapping){KB_STEP_DIV, 2, {kb_box_int(1), args[0]}});
}

kb_aten *kb_aten_do_isnan(kb_task *task, const kb_box *args)
{
    return apply(task, (mapping){KB_STEP_NE, 2, {args[0], args[0]}});
}

/* The variant is the comparison with infinity. */
kb_aten *kb_aten_do_isinf(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    kb_task_check_dtype(task, self->dtype);
    if (kb_step_is_whole(self->dtype)) {
        kb_aten *out = kb_task_new_like(task, self, KB_GUEST_Bool, self->device, KB_PRESERVE);
        kb_task_fill(task, out, kb_step_whole(task->variant != KB_STEP_EQ));
        return out;
    }
    kb_aten *size = KB_DO(task, "abs", self);
    return apply(task, (mapping){task->variant, 2, {kb_box_tensor(size), kb_box_float(INFINITY)}});
}

static void check_mask(kb_task *task, const kb_aten *mask, bool allows_bytes)
{
    if (mask->dtype != KB_GUEST_Bool && !(allows_bytes && mask->dtype == KB_GUEST_Byte))
        KB_REFUSE(task, "the mask must be a Bool tensor, but it is %s",
                  kb_aten_dtype_name(mask->dtype));
}

kb_aten *kb_aten_do_where(kb_task *task, const kb_box *args)
{
    check_mask(task, args[0].as.tensor, true);
    for (size_t i = 1; i < 3; i++)
        if (!is_tensor(&args[i]))
            kb_task_check_range(task, args[i], kb_task_promote(task, args + 1, 2));
    return apply(task, (mapping){KB_STEP_WHERE, 3, {args[0], args[1], args[2]}});
}

kb_aten *kb_aten_do_masked_fill(kb_task *task, const kb_box *args)
{
    kb_aten *self = args[0].as.tensor;
    check_mask(task, args[1].as.tensor, false);
    if (!task->into) {
        kb_layout layout = kb_aten_layout(self);
        kb_task_broadcast(task, &layout, args[1].as.tensor);
        task->into = kb_task_new_contiguous(task, kb_box_ints(layout.sizes, layout.ndim),
                                            self->dtype, self->device);
    }
    kb_aten *value = kb_task_new(task, &(kb_layout){0}, self->dtype,
                                 is_tensor(&args[2]) ? args[2].as.tensor->device : KB_GUEST_HOST);
    KB_DO(task, "fill_", value, args[2]);
    return apply(task, (mapping){KB_STEP_WHERE, 3, {args[1], kb_box_tensor(value), args[0]}});
}
