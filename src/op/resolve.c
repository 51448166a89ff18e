/* Resolves a call: chooses its overload and instance, and computes its output shapes and launch. */
#include "call/number.h"
#include "call/pack.h"
#include "op/call.h"

kb_error *kb_op_frame_scalar(const kb_op_frame *frame, size_t index, const kb_value **out)
{
    *out = frame->arguments[frame->op->input_count + index];
    if (*out || !frame->instance->callee) return NULL;
    return kb_overload_default(frame->op->function->module, frame->instance->callee,
                               frame->overload->scalars.items[index], (kb_value **)out);
}

static kb_size unknown(kb_op_frame *frame)
{
    return kb_size_leaf(&frame->arena, "unknown", 0, NULL);
}

static kb_error *scalar_size(kb_op_frame *frame, size_t index, kb_size *out)
{
    static const kb_type widest = {KB_KIND_SCALAR, .name = "long", .size = 8,
                                   .dtype = {KB_DTYPE_INT, 64, 1}};
    const kb_value *value;
    KB_TRY(kb_op_frame_scalar(frame, index, &value));
    if (!value || (frame->inferring && kb_value_is_placeholder(value))) {
        int64_t argument = (int64_t)(frame->op->input_count + index);
        *out = value ? kb_size_leaf(&frame->arena, "argument", 1, &argument) : unknown(frame);
        return NULL;
    }
    /* Validate against the parameter's own type now, before a bad value allocates a huge output. */
    const kb_param *param = kb_op_scalar_param(frame->overload, frame->instance, index);
    const kb_type *own = param->type ? kb_type_without_reference(param->type) : NULL;
    kb_frame packer;
    kb_frame_init(&packer, &frame->arena);
    char bytes[16];
    *out = (kb_size){0};
    kb_error *err = own && own->dtype.bits ? kb_pack(&packer, own, (kb_value *)value, bytes) : NULL;
    if (!err) err = kb_pack(&packer, &widest, (kb_value *)value, &out->value);
    return err ? kb_error_prefix(err, "argument '%s' (%s) ", param->name, param->spelling) : NULL;
}

static kb_error *evaluate_name(kb_op_frame *frame, const kb_name_source *source, kb_size *out)
{
    size_t index = (size_t)source->value;
    if (source->kind == KB_NAME_FROM_SCALAR) return scalar_size(frame, index, out);
    if (source->kind == KB_NAME_FROM_EXPRESSION)
        return kb_shapes_evaluate(&frame->shapes, source->expr, out);
    if (source->kind == KB_NAME_FROM_STRIDE) {
        *out = frame->inferring ? unknown(frame)
                                : (kb_size){kb_op_frame_strides(frame, index)[source->dim]};
        return NULL;
    }
    int count = 0;
    if (source->kind == KB_NAME_FROM_SM_COUNT) {
        if (frame->device_is_known)
            KB_TRY(frame->device.backend->processors(frame->device.ordinal, &count));
        *out = (kb_size){count};
    } else {
        const kb_type *element = kb_op_instance_element(frame->instance, index);
        bool by_type = source->kind == KB_NAME_FROM_ELEMENT_SIZE && element && element->size;
        kb_tensor item = {.dtype = frame->operands[index].tensor.dtype};
        if (source->kind == KB_NAME_FROM_PART_SIZE) item.dtype = kb_dtype_part(item.dtype);
        *out = (kb_size){(int64_t)(by_type ? element->size : kb_tensor_item_size(&item))};
    }
    if (!out->value) *out = unknown(frame);
    return NULL;
}

/* Gives each array its dtype and each name its value, using the types of `frame->instance`. */
static kb_error *bind_names(kb_op_frame *frame)
{
    const kb_op_overload *overload = frame->overload;
    const kb_contract *contract = &overload->contract;
    frame->shapes = kb_shapes_new(&frame->arena, contract);
    frame->operands = kb_alloc(&frame->arena, contract->arrays.count, sizeof(kb_operand));
    for (size_t i = 0; i < contract->arrays.count; i++) {
        kb_operand *operand = &frame->operands[i];
        if ((operand->given = kb_op_frame_given(frame, i)))
            operand->tensor = *operand->given->as.array.tensor;
        /* Use the device found earlier, since an array may not know its own ordinal. */
        if (kb_tensor_on_device(&operand->tensor)) operand->tensor.ordinal = frame->device.ordinal;
    }
    KB_TRY(kb_op_frame_dtypes(frame));
    KB_EACH (source, overload->name_sources)
        if (source->kind == KB_NAME_FROM_CONSTANT)
            kb_shapes_set(&frame->shapes, source->name, (kb_size){source->value});
    for (size_t i = 0; i < contract->input_count; i++)
        KB_TRY(
            kb_shapes_take(&frame->shapes, i, &frame->operands[i].tensor, frame->operands[i].axes));
    KB_EACH (source, overload->name_sources) {
        kb_size size;
        if (source->kind == KB_NAME_FROM_CONSTANT) continue;
        KB_TRY(evaluate_name(frame, source, &size));
        kb_shapes_set(&frame->shapes, source->name, size);
    }
    for (size_t i = 0; i < contract->input_count; i++)
        KB_TRY(kb_shapes_check(&frame->shapes, i, frame->operands[i].axes));
    return kb_shapes_require(&frame->shapes);
}

static kb_error *make_key(kb_op_frame *frame, int64_t **out)
{
    const kb_op_overload *overload = frame->overload;
    *out = kb_alloc(&frame->arena, overload->template_arguments.count, sizeof **out);
    for (size_t i = 0; i < overload->template_arguments.count; i++) {
        const kb_template_argument *argument = &overload->template_arguments.items[i];
        kb_size size = {0};
        if (argument->array >= 0) {
            kb_dtype dtype = kb_op_frame_stated_dtype(frame, (size_t)argument->array);
            memcpy(&size.value, &dtype, sizeof dtype);
        }
        if (argument->expr) KB_TRY(kb_shapes_evaluate(&frame->shapes, argument->expr, &size));
        if (size.tree) frame->needed_length = size;
        if (size.tree && !frame->inferring)
            return kb_errorf(KB_ERR_TYPE,
                             "the template parameter '%s' depends on a default; pass that argument",
                             argument->name);
        (*out)[i] = size.value;
    }
    return NULL;
}

/* Chooses the template instance. If it depends on array lengths, those are read twice: with
 * `declared_types` to choose it, then with its real types. Fails if the two readings differ. */
static kb_error *choose_instance(kb_op_frame *frame)
{
    kb_op_overload *overload = frame->overload;
    int64_t *key;
    if (overload->depends_on_lengths) KB_TRY(bind_names(frame));
    KB_TRY(make_key(frame, &key));
    if (frame->needed_length.tree) return NULL;
    KB_TRY(kb_op_instantiate(frame->op, overload, key, &frame->instance));
    KB_TRY(bind_names(frame));
    if (overload->depends_on_lengths) KB_TRY(make_key(frame, &key));
    if (!memcmp(key, frame->instance->key, overload->template_arguments.count * sizeof *key))
        return NULL;
    return kb_errorf(KB_ERR_TYPE,
                     "the lengths that choose the template's instance depend on that instance's "
                     "types; fix the template parameters with specialize()");
}

static kb_error *shape_output(kb_op_frame *frame, size_t index)
{
    kb_operand *operand = &frame->operands[index];
    kb_tensor *tensor = &operand->tensor;
    kb_size sizes[KB_RANK];
    int ndim;
    KB_TRY(kb_shapes_output(&frame->shapes, index, operand->axes, sizes, &ndim));
    size_t count = ndim < 0 ? 0 : (size_t)ndim;
    int64_t *shape = kb_alloc(&frame->arena, count, sizeof *shape),
            bytes = (int64_t)kb_tensor_item_size(tensor);
    bool compares = operand->given && ndim >= 0 && tensor->ndim >= 0,
         fits = !compares || tensor->ndim == ndim;
    for (size_t axis = 0; axis < count; axis++) {
        shape[axis] = sizes[axis].tree ? -1 : sizes[axis].value;
        if (fits && compares && tensor->shape[axis] != shape[axis])
            fits = frame->inferring && (tensor->shape[axis] < 0 || shape[axis] < 0);
        if (shape[axis] > 0 && __builtin_mul_overflow(bytes, shape[axis], &bytes))
            return kb_errorf(KB_ERR_VALUE, "the size of %s overflows 64 bits",
                             frame->overload->contract.arrays.items[index].text);
    }
    if (frame->inferring) operand->sizes = kb_copy(&frame->arena, sizes, count * sizeof *sizes);
    if (!fits)
        return kb_op_array_error(
            frame, index,
            kb_errorf(KB_ERR_VALUE, "needs the shape %s, got %s",
                      kb_shape_text(&frame->arena, shape, ndim),
                      kb_shape_text(&frame->arena, tensor->shape, tensor->ndim)));
    tensor->shape = shape;
    tensor->ndim = ndim;
    return NULL;
}

static kb_error *resolve_overload(kb_op_frame *frame, kb_op_overload *overload)
{
    frame->overload = overload;
    frame->instance = &overload->declared_types;
    KB_TRY(overload->depends_on_call ? choose_instance(frame) : bind_names(frame));
    if (frame->needed_length.tree) return NULL;
    for (size_t i = overload->contract.input_count; i < overload->contract.arrays.count; i++)
        KB_TRY(shape_output(frame, i));
    return overload->is_kernel ? kb_shapes_launch(&frame->shapes, &frame->launch) : NULL;
}

/* Takes the first overload whose dtypes fit. The list is sorted with the closest fit first. */
__attribute__((noinline)) static kb_error *resolve_overloads(kb_op_frame *frame)
{
    kb_text refusals = kb_text_new(&frame->arena);
    KB_EACH (overload, frame->op->overloads) {
        kb_error *err = resolve_overload(frame, *overload);
        if (!err || kb_error_code(err) != KB_ERR_TYPE) return err;
        const char *message = kb_copy_string(&frame->arena, kb_error_message(err));
        kb_error_free(err);
        kb_list_signature(&refusals, (*overload)->callee->signature, message);
    }
    return kb_errorf(KB_ERR_TYPE, "no overload takes these arguments:%s", refusals.data);
}

static kb_error *resolve_any_overload(kb_op_frame *frame)
{
    return frame->op->overloads.count == 1 ? resolve_overload(frame, frame->op->overloads.items[0])
                                           : resolve_overloads(frame);
}

/* Resolves the call with the op tuned for its device. Returns false if none accepts the call. */
__attribute__((noinline)) static bool resolves_as_tuned(kb_op_frame *frame, const kb_choice *choice)
{
    while (choice && !kb_device_equal(choice->device, frame->device)) choice = choice->next;
    if (!choice || frame->inferring) return false;
    kb_op *original = frame->op;
    frame->op = choice->op;
    kb_error *err = resolve_any_overload(frame);
    if (!err && frame->overload->is_kernel) err = kb_launch_check_anywhere(&frame->launch);
    if (err) frame->op = original;
    kb_error_free(err);
    return !err;
}

kb_error *kb_op_frame_resolve(kb_op_frame *frame)
{
    KB_TRY(kb_op_frame_match(frame));
    const kb_choice *choice = atomic_load_explicit(&frame->op->choices, memory_order_acquire);
    return choice && !(frame->call->flags & KB_OP_UNTUNED) && resolves_as_tuned(frame, choice)
               ? NULL
               : resolve_any_overload(frame);
}

bool kb_op_frame_is_empty(const kb_op_frame *frame)
{
    const kb_contract *contract = &frame->overload->contract;
    const int64_t *grid = frame->launch.grid;
    if (frame->overload->is_kernel && (!grid[0] || !grid[1] || !grid[2])) return true;
    for (size_t i = 0; i < contract->output_count; i++) {
        const kb_tensor *output = &frame->operands[contract->input_count + i].tensor;
        bool is_empty = false;
        for (int32_t axis = 0; axis < output->ndim; axis++) is_empty |= !output->shape[axis];
        if (!is_empty) return false;
    }
    return true;
}

static kb_error *value_of(kb_op_frame *frame, const kb_param_source *source, const kb_value *arrays,
                          kb_value *out)
{
    static const char zeros[16];
    const kb_value *value =
        source->kind == KB_PARAM_FROM_ARRAY ? &arrays[source->index] : &source->constant;
    if (source->kind == KB_PARAM_FROM_EXPRESSION) {
        kb_size size;
        KB_TRY(kb_shapes_evaluate(&frame->shapes, source->expr, &size));
        *out = (kb_value){KB_VALUE_INT, .as.i = size.value};
        return NULL;
    }
    if (source->kind == KB_PARAM_FROM_SCALAR)
        KB_TRY(kb_op_frame_scalar(frame, source->index, &value));
    *out = *value;
    if (frame->inferring && kb_value_is_placeholder(value) && value->as.array.tensor->ndim <= 0 &&
        kb_dtype_spelling(value->as.array.tensor->dtype))
        *out = kb_number_load(value->as.array.tensor->dtype, zeros);
    return NULL;
}

kb_error *kb_op_frame_values(kb_op_frame *frame, const kb_value *arrays, kb_call *out)
{
    size_t count = frame->instance->signature->params.count;
    kb_value *values = kb_alloc(&frame->arena, count, sizeof *values);
    KB_EACH (source, frame->overload->param_sources) {
        kb_value *to = &values[source->param];
        if (source->part) KB_TRY(kb_part_value(&frame->arena, to, source->part, &to));
        const char *name = to->name;
        KB_TRY(value_of(frame, source, arrays, to));
        to->name = name;
    }
    *out = (kb_call){sizeof *out,
                     values,
                     count,
                     frame->overload->is_kernel ? &frame->launch : NULL,
                     frame->stream,
                     .on = frame->call->on,
                     KB_ALLOCATOR_OF(frame->call)};
    return NULL;
}
