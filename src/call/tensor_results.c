/* Hands a tensor function's results to the caller, with no copy where that is possible. */
#include "call/tensor_call.h"

static bool is_original(const kb_aten *tensor)
{
    return ((const kb_aten_body *)tensor)->is_original;
}

/* Whether the tensor is all of its memory, in row-major order. */
static bool fills_storage(const kb_aten *tensor)
{
    return tensor->is_contiguous && !tensor->offset &&
           (size_t)tensor->count * tensor->item_size == kb_aten_storage_of(tensor)->memory.size;
}

/* Whether the caller can use the tensor's memory where it is. */
static bool is_usable(const kb_tensor_call *call, const kb_aten *tensor)
{
    const kb_allocator *allocator = call->frame->allocator;
    const kb_aten_memory *memory = &kb_aten_storage_of(tensor)->memory;
    bool makes_views = !allocator || (allocator->flags & KB_ALLOCATOR_VIEWS);
    if (memory->argument)
        return makes_views && !(memory->argument->value->flags & KB_VALUE_READ_ONLY);
    /* With no allocator, borrowed memory could change or vanish while the result is alive. */
    if (!allocator) return memory->serial && (memory->gpu < 0 || call->frame->ordinal >= 0);
    return memory->family == allocator->family &&
           (memory->gpu < 0 || call->aten.allocates_on_gpu) &&
           (makes_views ||
            (fills_storage(tensor) && kb_dtype_equal(memory->dtype, kb_aten_dtype(tensor->dtype))));
}

/* Copies a tensor to where the caller wants it. A permuted one keeps its strides. */
static kb_error *copy_out(kb_tensor_call *call, kb_aten *tensor, kb_aten **out)
{
    kb_aten_call *aten = &call->aten;
    const kb_allocator *allocator = call->frame->allocator;
    bool stays = !kb_aten_is_on_gpu(tensor) ||
                 (allocator ? aten->allocates_on_gpu : call->frame->ordinal >= 0);
    kb_layout layout = kb_aten_layout(tensor);
    kb_tensor described = kb_aten_describe(tensor);
    char *start;
    layout.offset = 0;
    bool has_no_gaps = kb_tensor_span(&described, &start) == kb_tensor_size(&described);
    if (!has_no_gaps || (allocator && !(allocator->flags & KB_ALLOCATOR_VIEWS)))
        kb_layout_make_contiguous(&layout);
    /* Host code that uses its own streams may have left work running on one. */
    if (!stays) KB_TRY(aten->backend->wait(&aten->scope, call->entry->unredirected));
    KB_TRY(kb_aten_new(aten, &layout, tensor->dtype, stays ? tensor->device : KB_GUEST_HOST, out));
    return kb_aten_copy(aten, *out, tensor);
}

static kb_error *describe(kb_tensor_call *call, kb_aten *tensor, kb_returned_tensor *out)
{
    kb_arena *arena = call->frame->arena;
    out->is_on_device = tensor->device != KB_GUEST_HOST;
    if (!is_usable(call, tensor)) KB_TRY(copy_out(call, tensor, &tensor));
    kb_aten_storage *storage = kb_aten_storage_of(tensor);
    const kb_aten_argument *argument = storage->memory.argument;
    size_t bytes = (size_t)tensor->ndim * sizeof(int64_t);
    out->tensor = kb_aten_describe(tensor);
    out->tensor.shape = kb_copy(arena, tensor->sizes, bytes);
    out->tensor.strides = kb_copy(arena, tensor->strides, bytes);
    out->tensor.data = storage->memory.data;
    out->tensor.byte_offset = (uint64_t)tensor->offset * tensor->item_size;
    out->is_whole = is_original(tensor) && storage->memory.serial;
    if (argument) { /* The caller sees its own array, and not a staged copy. */
        const kb_tensor *given = argument->value->as.array.tensor;
        out->argument = argument->value;
        out->tensor.data = kb_tensor_start(given);
        out->tensor.memory = given->memory;
        out->tensor.ordinal = given->ordinal;
        return NULL;
    }
    out->owner = storage->memory.family ? storage->memory.owner : NULL;
    KB_APPEND(arena, call->result->storages, storage);
    atomic_fetch_add(&storage->refs, 1);
    return NULL;
}

kb_error *kb_tensor_call_export(kb_tensor_call *call)
{
    KB_EACH (each, call->frame->tensors) {
        if (is_original((*each)->tensor)) continue;
        kb_resized *resized = KB_PUSH(call->frame->arena, call->result->resized);
        resized->argument = (*each)->value;
        KB_TRY(describe(call, (*each)->tensor, &resized->tensor));
    }
    KB_EACH (each, call->returned) {
        kb_returned *returned = *each;
        const kb_aten_argument *argument = ((kb_aten_body *)returned->tensor)->argument;
        if (argument)
            returned->shown =
                (kb_returned_tensor){*argument->value->as.array.tensor, NULL, argument->value, true,
                                     returned->tensor->device != KB_GUEST_HOST};
        else
            KB_TRY(describe(call, returned->tensor, &returned->shown));
    }
    return NULL;
}

static kb_error *check_result(kb_arena *arena, const kb_aten_argument *output, const kb_aten *got)
{
    const kb_tensor *wanted = output->value->as.array.tensor;
    const char *dtype = kb_dtype_name(kb_aten_dtype(got->dtype));
    if (!kb_dtype_equal(wanted->dtype, kb_aten_dtype(got->dtype)))
        return kb_errorf(KB_ERR_TYPE,
                         "it returned %s for '%s', and the contract says %s; write %s: %s[...]",
                         dtype, output->name, kb_dtype_name(wanted->dtype), output->name, dtype);
    bool fits = wanted->ndim == got->ndim;
    for (int32_t axis = 0; fits && axis < got->ndim; axis++)
        fits = wanted->shape[axis] == got->sizes[axis];
    if (fits) return NULL;
    return kb_errorf(KB_ERR_VALUE, "it returned the shape %s for '%s', and the contract says %s",
                     kb_shape_text(arena, got->sizes, got->ndim), output->name,
                     kb_shape_text(arena, wanted->shape, wanted->ndim));
}

kb_error *kb_tensor_call_deliver(kb_tensor_call *call)
{
    kb_frame *frame = call->frame;
    size_t count = frame->signature->binding->result_count;
    if (!count) return NULL;
    if (call->returned.count != count)
        return kb_errorf(KB_ERR_VALUE, "it returned %zu tensor%s, and the contract names %zu",
                         call->returned.count, call->returned.count == 1 ? "" : "s", count);
    kb_aten_argument **outputs = frame->tensors.items + frame->tensors.count - count;
    for (size_t i = 0; i < count; i++)
        KB_TRY(check_result(frame->arena, outputs[i], call->returned.items[i]->tensor));
    /* First move every result out of memory that was lent by the wrong output. */
    for (size_t i = 0; i < count; i++) {
        const kb_aten *tensor = call->returned.items[i]->tensor;
        kb_aten_storage *storage = kb_aten_storage_of(tensor);
        const kb_aten_argument *lender = storage->memory.argument;
        size_t serial = fills_storage(tensor) ? storage->memory.serial : 0;
        atomic_store_explicit(outputs[i]->hint, serial ? serial : SIZE_MAX, memory_order_relaxed);
        if (lender && lender->hint && (lender != outputs[i] || !serial))
            KB_TRY(kb_aten_move(&call->aten, storage, storage->memory.size));
    }
    for (size_t i = 0; i < count; i++) {
        kb_aten *tensor = call->returned.items[i]->tensor;
        if (kb_aten_storage_of(tensor)->memory.argument == outputs[i]) continue;
        KB_TRY(kb_aten_of_argument(&call->aten, outputs[i]));
        KB_TRY(kb_aten_copy(&call->aten, outputs[i]->tensor, tensor));
    }
    return NULL;
}
