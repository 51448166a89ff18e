/* kb_op_infer: validates a call and describes its outputs, without running it. */
#include "op/call.h"

typedef struct inference {
    kb_op_frame frame;
    kb_result *result;
} inference;

static kb_value list_of(kb_arena *arena, size_t count)
{
    return (kb_value){KB_VALUE_LIST, .as.list = {kb_alloc(arena, count, sizeof(kb_value)), count}};
}

static kb_error *check_values(kb_op_frame *frame)
{
    kb_value arrays = list_of(&frame->arena, frame->overload->contract.arrays.count);
    for (size_t i = 0; i < arrays.as.list.count; i++)
        arrays.as.list.items[i].kind = KB_VALUE_POINTER;
    kb_call call;
    kb_frame packer;
    kb_frame_init(&packer, &frame->arena);
    KB_TRY(kb_op_frame_values(frame, arrays.as.list.items, &call));
    KB_TRY(kb_frame_bind(&packer, frame->instance->signature, &call));
    return kb_frame_pack(&packer);
}

static kb_value describe_output(kb_op_frame *frame, size_t index)
{
    const kb_operand *operand = &frame->operands[index];
    int paired = frame->overload->contract.arrays.items[index].paired,
        source = paired >= 0 ? paired : frame->first_on_device;
    const char *dtype = kb_dtype_name(operand->tensor.dtype);
    kb_value output = list_of(&frame->arena, 3), *items = output.as.list.items;
    items[0] = (kb_value){KB_VALUE_STRING, .as.string = {dtype, strlen(dtype)}};
    if (operand->tensor.ndim >= 0) items[1] = list_of(&frame->arena, (size_t)operand->tensor.ndim);
    for (int32_t axis = 0; axis < operand->tensor.ndim; axis++)
        items[1].as.list.items[axis] = kb_size_value(operand->sizes[axis]);
    if (source >= 0) items[2] = (kb_value){KB_VALUE_INT, .as.i = source};
    return output;
}

static kb_error *describe(kb_op_frame *frame, kb_value *out)
{
    const kb_contract *contract = &frame->overload->contract;
    *out = list_of(&frame->arena, frame->needed_length.tree ? 1 : 2);
    out->kind = KB_VALUE_RECORD;
    kb_value *items = out->as.list.items;
    if (frame->needed_length.tree) {
        items[0] = *frame->needed_length.tree;
        items[0].name = "needs";
        return NULL;
    }
    items[0] = list_of(&frame->arena, contract->arrays.count - contract->input_count);
    items[0].name = "outputs";
    for (size_t i = 0; i < items[0].as.list.count; i++)
        items[0].as.list.items[i] = describe_output(frame, contract->input_count + i);
    items[1] = list_of(&frame->arena, frame->overload->scalars.count);
    items[1].name = "scalars";
    for (size_t i = 0; i < frame->overload->scalars.count; i++) {
        const kb_value *value;
        KB_TRY(kb_op_frame_scalar(frame, i, &value));
        if (!frame->arguments[contract->input_count + i]) items[1].as.list.items[i] = *value;
    }
    return NULL;
}

static kb_error *infer(void *context)
{
    inference *n = context;
    kb_op_frame *frame = &n->frame;
    frame->arena.left = 0; /* Skip `inline_memory`: the result outlives the frame. */
    KB_TRY(kb_op_frame_resolve(frame));
    if (!frame->needed_length.tree) KB_TRY(check_values(frame));
    if (!frame->needed_length.tree && frame->overload->is_kernel && !kb_op_frame_is_empty(frame))
        KB_TRY(kb_launch_check_anywhere(&frame->launch));
    n->result = kb_result_new(&frame->arena, (kb_value){0});
    return describe(frame, &n->result->value);
}

kb_error *kb_op_infer(kb_op *op, const kb_op_call *call, kb_result **out_result)
{
    inference n = {.result = NULL};
    kb_op_frame_init(&n.frame, op, call, true);
    kb_error *err = kb_arena_run(&n.frame.arena, infer, &n);
    if (err) err = kb_error_prefix(err, "%s(): ", op->function->name);
    return kb_result_finish(&n.frame.arena, n.result, err, out_result);
}
