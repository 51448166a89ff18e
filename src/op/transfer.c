#include "op/transfer.h"

enum { LEAST_ALIGNMENT = 16, WORK_ALIGNMENT = 256 };

_Static_assert((int)KB_MOST_AXES >= (int)KB_RANK, "any of a contract's arrays can be copied");

static bool suits(const kb_op_frame *frame, size_t array, const kb_tensor *tensor)
{
    size_t count, alignment = frame->instance->pointers[array]->element->alignment;
    if (alignment < LEAST_ALIGNMENT) alignment = LEAST_ALIGNMENT;
    return kb_tensor_measure(tensor, &count) &&
           (!count || !((uintptr_t)kb_tensor_start(tensor) & (alignment - 1)));
}

static kb_error *acquire(kb_transfers *t, size_t size, void **out)
{
    const kb_op_frame *frame = t->frame;
    const kb_op_call *call = frame->call;
    if (call->allocate) {
        kb_tensor bytes = {NULL, KB_MEMORY_CUDA,        frame->device.ordinal,
                           1,    {KB_DTYPE_UINT, 8, 1}, &(int64_t){(int64_t)size}};
        size_t index =
            frame->overload->contract.arrays.count - frame->op->input_count + t->work_count++;
        if (call->allocate(call->context, index, NULL, &bytes)) return kb_error_no_memory();
        *out = kb_tensor_start(&bytes);
        return NULL;
    }
    kb_allocation *allocation = KB_PUSH(&t->frame->arena, t->allocations);
    kb_scope scope = {frame->device.ordinal, frame->stream};
    allocation->size = size;
    KB_TRY(frame->device.backend->enter(&scope));
    kb_error *err = scope.capturing ? kb_errorf(KB_ERR_VALUE,
                                                "an array needs a copy, and a graph cannot capture "
                                                "its allocation; pass dense, aligned arrays")
                                    : frame->device.backend->acquire(&scope, allocation);
    frame->device.backend->leave(&scope);
    *out = allocation->memory;
    return err;
}

/* Allocates a dense work array with the shape and dtype of `like`. */
static kb_error *new_work(kb_transfers *t, const kb_tensor *like, bool on_host,
                          const kb_tensor **out)
{
    kb_tensor *work = KB_NEW(&t->frame->arena, kb_tensor);
    *work = (kb_tensor){NULL,
                        on_host ? KB_MEMORY_HOST : KB_MEMORY_CUDA,
                        t->frame->device.ordinal,
                        like->ndim,
                        like->dtype,
                        like->shape};
    size_t size = kb_tensor_size(work);
    *out = work;
    kb_stream *on = t->frame->call->on;
    if (on && (!on_host || (kb_stream_captures(on) && !t->frame->on_gpu))) {
        kb_array **array = KB_PUSH(&t->frame->arena, t->arrays);
        KB_TRY(kb_array_like(work, on, array));
        work->data = (*array)->tensor.data;
        return NULL;
    }
    if (!on_host) return acquire(t, size, &work->data);
    work->data = kb_alloc_aligned(&t->frame->arena, size + 1, WORK_ALIGNMENT);
    return NULL;
}

static bool same_view(const kb_tensor *a, const kb_tensor *b)
{
    if (kb_tensor_start(a) != kb_tensor_start(b)) return false;
    if (kb_tensor_is_dense(a) && kb_tensor_is_dense(b)) return true;
    return a->strides && b->strides &&
           !memcmp(a->strides, b->strides, (size_t)a->ndim * sizeof *a->strides);
}

/* Whether writing the output could change what the function reads. */
static bool disturbs_inputs(const kb_op_frame *frame, size_t array)
{
    const kb_tensor *output = &frame->operands[array].tensor;
    int paired = frame->overload->contract.arrays.items[array].paired;
    for (size_t i = 0; i < frame->op->input_count; i++) {
        const kb_tensor *input = &frame->operands[i].tensor;
        if (kb_tensors_overlap(output, input) && !((int)i == paired && same_view(output, input)))
            return true;
    }
    return false;
}

static bool must_copy_to_host(const kb_op_frame *frame, size_t array, const kb_tensor *tensor)
{
    return frame->overload->contract.arrays.items[array].on_host && kb_tensor_on_device(tensor);
}

/* Plans one array's copies, and sets *tensor to the array that the function gets. That array must
 * start with the content of `source`, unless `source` is NULL. */
KB_COLD static kb_error *plan_copies(kb_transfers *t, size_t array, const kb_tensor *source,
                                     bool needs_work, const kb_tensor **tensor)
{
    kb_arena *arena = &t->frame->arena;
    const kb_tensor *real = *tensor, *work = real;
    bool is_output = array >= t->frame->op->input_count;
    if (needs_work) {
        KB_TRY(new_work(t, real, kb_tensor_on_host(real), &work));
        if (is_output) KB_APPEND(arena, t->after, {real, work});
    }
    if (t->frame->overload->contract.arrays.items[array].zeroed)
        KB_APPEND(arena, t->before, {work});
    else if (source && !same_view(work, source))
        KB_APPEND(arena, t->before, {work, source});
    *tensor = work;
    if (!must_copy_to_host(t->frame, array, real)) return NULL;
    KB_TRY(new_work(t, real, true, tensor));
    if (source) KB_APPEND(arena, t->before, {*tensor, work});
    if (is_output) KB_APPEND(arena, t->after, {work, *tensor});
    t->copies_to_host = true;
    return NULL;
}

/* Returns a host array's staging flags: only inputs are uploaded, and only outputs downloaded. */
static unsigned host_flags(const kb_contract *contract, size_t index)
{
    const kb_array_spec *array = &contract->arrays.items[index];
    bool is_input = index < contract->input_count,
         is_output = !is_input && index < contract->input_count + contract->output_count;
    unsigned content = array->zeroed                    ? KB_VALUE_ZEROS
                       : is_input || array->paired >= 0 ? 0
                                                        : KB_VALUE_UNREAD;
    return content | (is_output ? KB_VALUE_OUTPUT : KB_VALUE_CONST) |
           (array->on_host ? KB_VALUE_FOR_HOST : KB_VALUE_FOR_DEVICE);
}

kb_error *kb_transfers_plan(kb_transfers *t, kb_value *out)
{
    const kb_op_frame *frame = t->frame;
    for (size_t i = 0; i < frame->overload->contract.arrays.count; i++) {
        const kb_array_spec *array = &frame->overload->contract.arrays.items[i];
        if (array->paired > (int)i) continue; /* An updated array is passed as its output. */
        const kb_operand *operand = &frame->operands[i];
        const kb_tensor *tensor = &operand->tensor;
        bool is_output = i >= frame->op->input_count;
        bool needs_work = (!operand->keeps_strides && !suits(frame, i, tensor)) ||
                          (is_output && operand->given && disturbs_inputs(frame, i));
        if (needs_work || array->zeroed || array->paired >= 0 ||
            must_copy_to_host(frame, i, tensor)) {
            const kb_tensor *source = array->paired >= 0 ? &frame->operands[array->paired].tensor
                                      : operand->given && !array->zeroed ? tensor
                                                                         : NULL;
            KB_TRY(plan_copies(t, i, source, needs_work, &tensor));
        }
        out[i] = (kb_value){KB_VALUE_ARRAY, .as.array = {tensor, frame->stream, operand->layout}};
        if (kb_tensor_on_host(tensor))
            out[i].flags = (uint16_t)host_flags(&frame->overload->contract, i);
        else if (is_output && frame->instance->signature->binding)
            out[i].flags = KB_VALUE_OUTPUT;
        /* In a capture on the CPU, all arrays are kb_arrays: find_device has refused any other. */
        if (!frame->on_gpu && kb_stream_captures(frame->call->on))
            out[i].flags |= KB_VALUE_ON_DEVICE;
        if (operand->keeps_strides && !kb_tensor_is_dense(tensor)) out[i].flags |= KB_VALUE_STRIDED;
    }
    return NULL;
}

static const kb_value *device_array(const kb_op_frame *frame, size_t index)
{
    const kb_operand *operand = &frame->operands[index];
    return operand->given && kb_tensor_on_device(&operand->tensor) ? operand->given : NULL;
}

static kb_error *make(const kb_transfers *t, const kb_scope *scope, bool before)
{
    const kb_op_frame *frame = t->frame;
    const kb_backend *backend = frame->device.backend;
    size_t count = before ? t->before.count : t->after.count,
           arrays = scope->capturing ? 0 : frame->overload->contract.arrays.count;
    bool waits = t->copies_to_host;
    if (waits && scope->capturing)
        return kb_errorf(KB_ERR_VALUE, "arrays in host= need a copy and a wait, so they cannot be "
                                       "captured in a graph");
    for (size_t i = 0; before && i < arrays; i++)
        if (device_array(frame, i) && kb_op_on_other_stream(frame, device_array(frame, i)))
            KB_TRY(backend->order(device_array(frame, i)->as.array.stream, scope->stream));
    /* A host function may have left a copy to the host running, on any stream. */
    if (waits && !before) KB_TRY(backend->wait(scope, true));
    for (size_t i = 0; i < count; i++) {
        const kb_transfer *step = before ? &t->before.items[i] : &t->after.items[count - 1 - i];
        KB_TRY(step->from ? kb_tensor_copy(scope, step->to, step->from)
                          : kb_tensor_clear(scope, step->to));
    }
    for (size_t i = 0; !before && i < arrays; i++) {
        const kb_value *array = device_array(frame, i);
        waits |= array && (array->flags & KB_VALUE_FREED_ANY_TIME);
        if (array && kb_op_on_other_stream(frame, array))
            KB_TRY(backend->order(scope->stream, array->as.array.stream));
    }
    return waits ? backend->wait(scope, false) : NULL;
}

static kb_error *make_in_scope(const kb_transfers *t, bool before)
{
    const kb_op_frame *frame = t->frame;
    kb_scope scope = {frame->device.ordinal, frame->stream};
    if (frame->call->on) scope.recording = frame->call->on->recording;
    if (!frame->on_gpu && !scope.recording) return make(t, &scope, before);
    KB_TRY(frame->device.backend->enter(&scope));
    kb_error *err = make(t, &scope, before);
    frame->device.backend->leave(&scope);
    return err;
}

kb_error *kb_transfers_before(const kb_transfers *t)
{
    return t->before.count || t->copies_to_host || t->frame->needs_ordering ? make_in_scope(t, true)
                                                                            : NULL;
}

kb_error *kb_transfers_after(const kb_transfers *t)
{
    return t->after.count || t->frame->needs_ordering ? make_in_scope(t, false) : NULL;
}

void kb_transfers_release(const kb_transfers *t)
{
    KB_EACH (array, t->arrays) kb_array_release(*array);
    if (!t->allocations.count) return;
    const kb_backend *backend = t->frame->device.backend;
    kb_scope scope = {t->frame->device.ordinal, t->frame->stream};
    if (!kb_succeeded(backend->enter(&scope))) return;
    if (!scope.capturing) kb_error_free(backend->wait(&scope, false));
    KB_EACH (allocation, t->allocations)
        if (allocation->memory) backend->release(&scope, *allocation);
    backend->leave(&scope);
}
