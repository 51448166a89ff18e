#include "contract/shapes.h"

kb_shapes kb_shapes_new(kb_arena *arena, const kb_contract *contract)
{
    return (kb_shapes){arena, contract, kb_alloc(arena, contract->names.count, sizeof(kb_slot)),
                       kb_alloc(arena, contract->input_count, sizeof(kb_tensor *))};
}

/* ---- Inputs. */

KB_COLD static kb_error *misfit(const kb_shapes *shapes, size_t input, const char *why)
{
    const kb_array_spec *array = &shapes->contract->arrays.items[input];
    const kb_tensor *tensor = shapes->inputs[input];
    return kb_errorf(KB_ERR_VALUE, "argument '%s' has shape %s, but the contract has %s%s",
                     array->name, kb_shape_text(shapes->arena, tensor->shape, tensor->ndim),
                     array->text, why);
}

KB_COLD static kb_error *wrong_rank(const kb_shapes *shapes, size_t input, kb_element_axes axes)
{
    if (!axes.count) return misfit(shapes, input, "");
    return misfit(shapes, input,
                  kb_format(shapes->arena, ", and after those axes each element has the shape %s",
                            kb_shape_text(shapes->arena, axes.lengths, axes.count)));
}

KB_COLD static kb_error *conflict(const kb_shapes *shapes, size_t input, const kb_expr *name,
                                  int source, const char *value)
{
    kb_text why = kb_text_new(shapes->arena);
    kb_text_printf(&why, ", and %s is %s", name->text, value);
    if (source >= 0) kb_text_printf(&why, " in '%s'", shapes->contract->arrays.items[source].name);
    return misfit(shapes, input, why.data);
}

static kb_size length_of(const kb_shapes *shapes, int input, int axis)
{
    int64_t length = shapes->inputs[input]->shape[axis];
    return length < 0 ? kb_size_leaf(shapes->arena, "axis", 2, (int64_t[]){input, axis})
                      : (kb_size){length};
}

static kb_error *take_size(kb_shapes *shapes, size_t input, const kb_expr *name, kb_size size)
{
    kb_slot *slot = &shapes->slots[name->value];
    if (!slot->is_set || (slot->size.tree && (!size.tree || slot->source < 0))) {
        slot->size = size;
        slot->is_set = true;
        slot->source = (int)input;
    }
    if (size.tree || size.value == slot->size.value) return NULL;
    return conflict(shapes, input, name, slot->source,
                    kb_format(shapes->arena, "%lld", (long long)slot->size.value));
}

static kb_error *take_star(kb_shapes *shapes, size_t input, const kb_expr *name, int first,
                           int count)
{
    kb_slot *slot = &shapes->slots[name->value];
    const kb_tensor *tensor = shapes->inputs[input];
    if (!slot->starred) {
        slot->starred = tensor;
        slot->starred_input = (int)input;
        slot->first_axis = first;
        slot->axis_count = count;
    }
    kb_size product = {1};
    bool fits = count == slot->axis_count;
    for (int i = 0; fits && i < count; i++) {
        int64_t own = tensor->shape[first + i], known = slot->starred->shape[slot->first_axis + i];
        kb_size length = length_of(shapes, (int)input, first + i);
        fits = own == known || own < 0 || known < 0;
        if (!i)
            product = length;
        else if (!kb_size_apply(shapes->arena, KB_EXPR_MULTIPLY, product, length, &product))
            return misfit(shapes, input, ", which overflows 64 bits");
    }
    if (fits) return take_size(shapes, input, name, product);
    return conflict(
        shapes, input, &(kb_expr){.text = kb_format(shapes->arena, "*%s", name->text)},
        slot->starred_input,
        kb_shape_text(shapes->arena, slot->starred->shape + slot->first_axis, slot->axis_count));
}

static bool is_dimension(const kb_shapes *shapes, const kb_expr *size)
{
    return size->kind == KB_EXPR_NAME && shapes->contract->names.items[size->value].is_dimension;
}

/* Returns the tensor's axis count minus the contract's. It must be 0 unless `array` has a star. */
static int surplus(const kb_array_spec *array, const kb_tensor *tensor, kb_element_axes axes)
{
    return tensor->ndim - axes.count - (int)array->dims.count;
}

static int axis_of(const kb_array_spec *array, int dim, int extra)
{
    return dim > array->star ? dim + extra : dim;
}

kb_error *kb_shapes_take(kb_shapes *shapes, size_t input, const kb_tensor *tensor,
                         kb_element_axes axes)
{
    const kb_array_spec *array = &shapes->contract->arrays.items[input];
    shapes->inputs[input] = tensor;
    if (tensor->ndim < 0) {
        KB_EACH (size, array->dims)
            if (is_dimension(shapes, *size) && !shapes->slots[(*size)->value].is_set)
                kb_shapes_set(shapes, (size_t)(*size)->value,
                              kb_size_leaf(shapes->arena, "unknown", 0, NULL));
        return NULL;
    }
    if (tensor->ndim > KB_RANK)
        return kb_errorf(KB_ERR_VALUE, "argument '%s' is over the limit of %d axes", array->name,
                         KB_RANK);
    int extra = surplus(array, tensor, axes);
    bool fits = array->star < 0 ? extra == 0 : extra >= -1;
    for (int i = 0; fits && i < axes.count; i++) {
        int64_t length = tensor->shape[tensor->ndim - axes.count + i];
        fits = length < 0 || length == axes.lengths[i];
    }
    if (!fits) return wrong_rank(shapes, input, axes);
    for (int dim = 0; dim < (int)array->dims.count; dim++) {
        const kb_expr *size = array->dims.items[dim];
        if (dim == array->star)
            KB_TRY(take_star(shapes, input, size, dim, extra + 1));
        else if (is_dimension(shapes, size))
            KB_TRY(take_size(shapes, input, size,
                             length_of(shapes, (int)input, axis_of(array, dim, extra))));
    }
    return NULL;
}

kb_error *kb_shapes_check(const kb_shapes *shapes, size_t input, kb_element_axes axes)
{
    const kb_array_spec *array = &shapes->contract->arrays.items[input];
    const kb_tensor *tensor = shapes->inputs[input];
    for (int dim = 0; tensor->ndim >= 0 && dim < (int)array->dims.count; dim++) {
        const kb_expr *expr = array->dims.items[dim];
        if (is_dimension(shapes, expr)) continue;
        kb_size size;
        KB_TRY(kb_shapes_evaluate(shapes, expr, &size));
        int64_t length = tensor->shape[axis_of(array, dim, surplus(array, tensor, axes))];
        if (!size.tree && length >= 0 && length != size.value)
            return misfit(shapes, input, kb_shapes_explain(shapes, expr));
    }
    return NULL;
}

kb_error *kb_shapes_require(const kb_shapes *shapes)
{
    const kb_expr *condition = shapes->contract->condition;
    kb_size holds = {1};
    if (condition) KB_TRY(kb_shapes_evaluate(shapes, condition, &holds));
    if (holds.tree || holds.value) return NULL;
    return kb_errorf(KB_ERR_VALUE, "it requires %s%s", condition->text,
                     kb_shapes_explain(shapes, condition));
}

/* ---- Outputs and the launch. */

static kb_error *measure(const kb_shapes *shapes, const char *what, const kb_expr *expr,
                         kb_size *out)
{
    KB_TRY(kb_shapes_evaluate(shapes, expr, out));
    if (out->tree || out->value >= 0) return NULL;
    return kb_errorf(KB_ERR_VALUE, "%s has a negative size: %s is %lld%s", what, expr->text,
                     (long long)out->value, expr->left ? kb_shapes_explain(shapes, expr) : "");
}

kb_error *kb_shapes_output(const kb_shapes *shapes, size_t index, kb_element_axes axes,
                           kb_size *out, int *out_ndim)
{
    const kb_array_spec *array = &shapes->contract->arrays.items[index];
    const kb_slot *star =
        array->star < 0 ? NULL : &shapes->slots[array->dims.items[array->star]->value];
    int ndim = 0;
    if ((int)array->dims.count + axes.count + (star ? star->axis_count - 1 : 0) > KB_RANK)
        return kb_errorf(KB_ERR_VALUE, "%s is over the limit of %d axes", array->text, KB_RANK);
    for (int dim = 0; dim < (int)array->dims.count; dim++) {
        if (!star || dim != array->star) {
            KB_TRY(measure(shapes, array->text, array->dims.items[dim], &out[ndim++]));
            continue;
        }
        for (int i = 0; i < star->axis_count; i++)
            out[ndim++] = length_of(shapes, star->starred_input, star->first_axis + i);
    }
    for (int i = 0; i < axes.count; i++) out[ndim++] = (kb_size){axes.lengths[i]};
    *out_ndim = star && !star->starred ? -1 : ndim;
    return NULL;
}

static kb_error *measure_axes(const kb_shapes *shapes, const char *what, const kb_exprs *exprs,
                              int64_t out[3], bool *out_known)
{
    out[0] = out[1] = out[2] = 1;
    for (size_t i = 0; i < exprs->count; i++) {
        kb_size size;
        KB_TRY(measure(shapes, what, exprs->items[i], &size));
        if (!size.tree) out[i] = size.value;
        *out_known &= !size.tree;
    }
    return NULL;
}

kb_error *kb_shapes_launch(const kb_shapes *shapes, kb_launch *out)
{
    const kb_contract *contract = shapes->contract;
    bool known = true, by_threads = contract->threads.count;
    kb_size shared = {0};
    KB_TRY(measure_axes(shapes, "block", &contract->block, out->block, &known));
    KB_TRY(measure_axes(shapes, by_threads ? "threads" : "grid",
                        by_threads ? &contract->threads : &contract->grid, out->grid, &known));
    for (size_t i = 0; i < contract->threads.count; i++) {
        /* Convert threads to blocks. A block size of 0 is left for the launch to refuse. */
        if (out->grid[i] && out->block[i]) out->grid[i] = (out->grid[i] - 1) / out->block[i] + 1;
        if (out->grid[i] && !known) out->grid[i] = 1;
    }
    if (contract->shared) KB_TRY(measure(shapes, "shared", contract->shared, &shared));
    out->shared_bytes = shared.value;
    return NULL;
}
