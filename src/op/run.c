/* kb_op_run: allocates the outputs, then calls the function, with any copies before and after. */
#include "op/transfer.h"

typedef struct run {
    kb_op_frame frame;
    kb_transfers transfers;
} run;

static kb_error *allocate(kb_op_frame *frame, size_t array)
{
    const kb_op_call *call = frame->call;
    kb_tensor *tensor = &frame->operands[array].tensor;
    int paired = frame->overload->contract.arrays.items[array].paired;
    bool on_host =
        paired >= 0 ? kb_tensor_on_host(&frame->operands[paired].tensor) : !frame->on_gpu;
    tensor->memory = on_host ? KB_MEMORY_HOST : KB_MEMORY_CUDA;
    tensor->ordinal = on_host ? 0 : frame->device.ordinal;
    if (!call->allocate) return kb_errorf(KB_ERR_TYPE, "is not given, and there is no allocator");
    return call->allocate(call->context, array - frame->op->input_count,
                          frame->instance->pointers[array]->element, tensor)
               ? kb_errorf(KB_ERR_MEMORY, "could not be allocated")
               : NULL;
}

static kb_error *check_given_output(const kb_op_frame *frame, size_t array)
{
    const kb_operand *operand = &frame->operands[array];
    const kb_tensor *tensor = &operand->tensor;
    int paired = frame->overload->contract.arrays.items[array].paired;
    bool dense = kb_tensor_is_dense(tensor);
    if (operand->given->flags & KB_VALUE_READ_ONLY)
        return kb_errorf(KB_ERR_VALUE, "is read-only; pass a writable array, or leave out= out");
    if (paired >= 0 &&
        kb_tensor_on_host(tensor) != kb_tensor_on_host(&frame->operands[paired].tensor))
        return kb_errorf(KB_ERR_VALUE, "is not on the device of the input that it updates");
    for (int32_t axis = 0; !dense && axis < tensor->ndim; axis++)
        if (!tensor->strides[axis] && tensor->shape[axis] > 1)
            return kb_errorf(KB_ERR_VALUE, "is broadcast, so its elements share memory");
    for (size_t i = frame->op->input_count; i < array; i++) {
        const kb_tensor *other = &frame->operands[i].tensor;
        /* Allow strided views whose ranges overlap: they may interleave, as two columns do. */
        if (frame->operands[i].given && kb_tensors_overlap(tensor, other) &&
            (dense || kb_tensor_is_dense(other) ||
             kb_tensor_start(tensor) == kb_tensor_start(other)))
            return kb_errorf(KB_ERR_VALUE, "overlaps the output '%s'",
                             frame->overload->contract.arrays.items[i].name);
    }
    return NULL;
}

static kb_error *ready_array(kb_op_frame *frame, size_t array)
{
    const kb_operand *operand = &frame->operands[array];
    if (!operand->given)
        KB_TRY(allocate(frame, array));
    else if (array >= frame->op->input_count)
        KB_TRY(check_given_output(frame, array));
    if (operand->tensor.ndim < 0 || (!operand->tensor.data && kb_tensor_count(&operand->tensor)))
        return kb_errorf(KB_ERR_VALUE,
                         "has no memory: it is a placeholder, or its storage was freed");
    return NULL;
}

static kb_error *check_pure_host(const kb_op_frame *frame)
{
    KB_EACH (array, frame->overload->contract.arrays)
        if (!array->on_host && frame->on_gpu)
            return kb_errorf(KB_ERR_VALUE,
                             "'%s' is on the GPU, but this function makes no CUDA call and would "
                             "read it on the host; make the op with host=True",
                             array->name);
    return NULL;
}

__attribute__((noinline)) static kb_error *run_in_general(run *r, const kb_runnable *runnable,
                                                          const kb_call *call, bool is_empty)
{
    kb_op_frame *frame = &r->frame;
    kb_frame packed;
    kb_result *result = NULL; /* Lives in the frame's arena. */
    kb_frame_init(&packed, &frame->arena);
    KB_TRY(kb_frame_bind(&packed, kb_op_frame_signature(frame), call));
    KB_TRY(kb_frame_pack(&packed));
    if (call->launch && !is_empty) KB_TRY(kb_launch_check(call->launch, &runnable->entry));
    if (runnable->entry.is_pure_host) KB_TRY(check_pure_host(frame));
    KB_TRY(kb_transfers_before(&r->transfers));
    if (!is_empty) KB_TRY(kb_frame_run(&packed, runnable, call->launch, &result));
    if (!is_empty && !call->launch)
        KB_TRY(kb_op_check_status(frame->op, packed.signature->result, result));
    return kb_transfers_after(&r->transfers);
}

static void release_op(void *op) { kb_op_release(op); }

/* A graph that captures a tensor function may use the op's own signature at each launch. */
static kb_error *retain_for_graph(const kb_op_frame *frame)
{
    kb_stream *on = frame->call->on;
    if (!kb_stream_captures(on) || !frame->instance->signature->binding)
        return kb_module_retain_for_graph(frame->op->function->module, on);
    kb_op_retain(frame->op);
    return kb_graph_keep(on->graph, release_op, frame->op);
}

static kb_error *run_op(void *context)
{
    run *r = context;
    kb_op_frame *frame = &r->frame;
    KB_TRY(kb_op_frame_resolve(frame));
    size_t count = frame->overload->contract.arrays.count;
    const kb_prepared *prepared;
    KB_TRY(kb_overload_prepare_call(frame->op->function->module, frame->instance->callee,
                                    frame->device, &prepared));
    KB_TRY(retain_for_graph(frame));
    for (size_t i = 0; i < count; i++) {
        kb_error *err = ready_array(frame, i);
        if (err) return kb_op_array_error(frame, i, err);
    }
    kb_value *arrays = kb_alloc(&frame->arena, count, sizeof *arrays);
    kb_call call;
    KB_TRY(kb_transfers_plan(&r->transfers, arrays));
    KB_TRY(kb_op_frame_values(frame, arrays, &call));

    const kb_transfers *t = &r->transfers;
    bool is_empty = kb_op_frame_is_empty(frame);
    kb_error *err;
    if (!is_empty && !t->before.count && !t->after.count && !frame->needs_ordering &&
        prepared->fast_call && kb_runnable_is_trusted(&prepared->runnable) &&
        kb_fast_call_run(prepared->fast_call, &call, &err))
        return err;
    return run_in_general(r, &prepared->runnable, &call, is_empty);
}

kb_error *kb_op_run(kb_op *op, const kb_op_call *call)
{
    run r;
    kb_op_frame_init(&r.frame, op, call, false);
    r.transfers = (kb_transfers){&r.frame};
    kb_error *err = kb_arena_run(&r.frame.arena, run_op, &r);
    kb_transfers_release(&r.transfers);
    kb_arena_free(&r.frame.arena);
    return err ? kb_error_prefix(err, "%s(): ", op->function->name) : NULL;
}
