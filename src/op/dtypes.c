/* Finds each array's dtype, and the trailing axes that make up one C element (kb_element_axes). */
#include "call/pack.h"
#include "op/call.h"

static const kb_dtype BYTES = {KB_DTYPE_UINT, 8, 1};

kb_dtype kb_op_frame_stated_dtype(const kb_op_frame *frame, size_t index)
{
    const kb_array_spec *array = &frame->overload->contract.arrays.items[index];
    int source = index < frame->op->input_count ? (int)index : kb_dtype_source(array, index);
    if (array->dtype.bits || source < 0) return array->dtype;
    return frame->arguments[source]->as.array.tensor->dtype;
}

static void take_dtype(kb_operand *operand, const kb_value *value)
{
    operand->tensor.dtype = value->as.array.tensor->dtype;
    operand->layout = value->as.array.layout;
}

/* Chooses the dtype of an output whose C type allows several, such as a struct. In order, it tries
 * the dtype of an input of the same C type, records, the members' common dtype, and bytes. */
static void choose_dtype(kb_op_frame *frame, const kb_type *target, kb_operand *operand)
{
    for (size_t i = 0; i < frame->op->input_count; i++)
        if (kb_op_instance_element(frame->instance, i) &&
            kb_type_same(kb_op_instance_element(frame->instance, i), target)) {
            take_dtype(operand, frame->arguments[i]);
            return;
        }
    const kb_type *element = kb_type_innermost(target), *uniform = kb_type_uniform(element);
    operand->tensor.dtype = element->dtype;
    if (element->kind != KB_KIND_STRUCT) return;
    operand->tensor.dtype = uniform ? uniform->dtype : BYTES;
    if (!(frame->call->flags & KB_OP_RECORDS) || element->size > UINT16_MAX) return;
    kb_text layout = kb_text_new(&frame->arena);
    kb_type_layout(element, &layout);
    operand->tensor.dtype = (kb_dtype){KB_DTYPE_RECORD, 8, (uint16_t)element->size};
    operand->layout = layout.data;
}

kb_error *kb_operand_find_axes(kb_arena *arena, const kb_type *target, const char *name,
                               kb_operand *operand)
{
    kb_dtype dtype = operand->tensor.dtype;
    KB_LIST(int64_t) lengths = {0};
    const kb_type *type = target;
    for (; kb_type_is_sequence(type); type = type->element)
        if (type->kind != KB_KIND_VECTOR || dtype.code != KB_DTYPE_COMPLEX)
            KB_APPEND(arena, lengths, (int64_t)type->count);
    int64_t items = (int64_t)(type->size / kb_tensor_item_size(&operand->tensor));
    if (type->kind == KB_KIND_STRUCT && dtype.code != KB_DTYPE_RECORD)
        KB_APPEND(arena, lengths, items);
    operand->axes = (kb_element_axes){(int)lengths.count, lengths.items};

    kb_frame packer;
    kb_frame_init(&packer, arena);
    packer.name = name;
    kb_tensor one = {.ndim = 1, .dtype = dtype, .shape = &items};
    return kb_check_dtype(&packer, target,
                          &(kb_value){KB_VALUE_ARRAY, .as.array = {&one, NULL, operand->layout}});
}

static kb_error *settle(kb_op_frame *frame, size_t index)
{
    const kb_array_spec *array = &frame->overload->contract.arrays.items[index];
    const kb_type *target = kb_op_instance_element(frame->instance, index);
    kb_operand *operand = &frame->operands[index];
    int source = kb_dtype_source(array, index);
    kb_dtype stated =
        source < 0 || array->dtype.bits ? array->dtype : frame->operands[source].tensor.dtype;
    if (operand->given) {
        take_dtype(operand, operand->given);
        if (stated.bits && !kb_dtype_equal(stated, operand->tensor.dtype))
            return kb_wrong_dtype(array->name, stated, operand->tensor.dtype);
    } else if (stated.bits) {
        operand->tensor.dtype = stated;
        operand->layout = source < 0 ? NULL : frame->operands[source].layout;
    } else if (target) {
        choose_dtype(frame, target, operand);
    }
    if (!target ||
        (target->kind == KB_KIND_SCALAR && kb_dtype_equal(target->dtype, operand->tensor.dtype)))
        return NULL;
    if (kb_tensor_item_size(&operand->tensor))
        return kb_operand_find_axes(&frame->arena, target, array->name, operand);
    return operand->given ? kb_errorf(KB_ERR_TYPE, "has a dtype of less than a byte") : NULL;
}

kb_error *kb_op_frame_dtypes(kb_op_frame *frame)
{
    for (size_t i = 0; i < frame->overload->contract.arrays.count; i++) {
        kb_error *err = settle(frame, i);
        if (err) return kb_op_array_error(frame, i, err);
    }
    return NULL;
}
