/* Runs a tensor function: makes its arguments' tensors, calls it, and accounts for what it did. */
#include "call/tensor_call.h"

#include "backend/definitions.h"

static kb_value note_returned(void *context, kb_aten *tensor)
{
    kb_tensor_call *call = context;
    kb_returned *returned = KB_NEW(call->frame->arena, kb_returned);
    KB_APPEND(call->frame->arena, call->returned, returned);
    __atomic_fetch_add(&tensor->refs, 1, __ATOMIC_RELAXED);
    returned->tensor = tensor;
    bool requires_grad = tensor->requires_grad || kb_aten_storage_of(tensor)->requires_grad;
    return (kb_value){KB_VALUE_ARRAY, requires_grad ? KB_VALUE_GRADIENT : 0,
                      .as.array = {&returned->shown.tensor, call->scope->stream}};
}

static kb_error *take_result(void *context)
{
    kb_tensor_call *call = context;
    call->result->value = kb_box_value(call->frame->arena, call->given, note_returned, call);
    return NULL;
}

static void give(kb_aten_call *aten, const kb_box *result)
{
    kb_tensor_call *call = (kb_tensor_call *)aten;
    call->given = result;
    kb_host_report(kb_arena_run(call->frame->arena, take_result, call));
}

/* Replaces each kb_aten_argument in a packed box with a tensor. */
static kb_error *make_tensors(kb_tensor_call *call, kb_box *box)
{
    for (size_t i = 0; (box->kind == KB_BOX_LIST || box->kind == KB_BOX_TUPLE) && i < box->count;
         i++)
        KB_TRY(make_tensors(call, (kb_box *)&box->as.items[i]));
    if (box->kind != KB_BOX_ADDRESS) return NULL;
    kb_aten_argument *argument = box->as.address;
    KB_TRY(kb_aten_of_argument(&call->aten, argument));
    *box = (kb_box){KB_BOX_TENSOR, .as.tensor = argument->tensor};
    return NULL;
}

static kb_error *make_arguments(kb_tensor_call *call, kb_box **out)
{
    const kb_frame *frame = call->frame;
    const kb_params *params = &frame->signature->params;
    const kb_binding *binding = frame->signature->binding;
    size_t count = params->count - binding->result_count;
    kb_box *boxes = *out = kb_alloc(frame->arena, params->count, sizeof *boxes);
    for (size_t i = 0; i < params->count; i++) {
        boxes[i] = kb_box_of_packed(params->items[i].type, frame->args[i]);
        if (i < count) {
            KB_TRY(make_tensors(call, &boxes[i]));
            continue;
        }
        kb_aten_argument *result = boxes[i].as.address;
        result->hint = &binding->hints[i - count];
        /* A static could keep a pointer to memory that is only lent. */
        if (!binding->may_keep && !call->entry->is_checked)
            KB_APPEND(frame->arena, call->aten.lendable, result);
    }
    return NULL;
}

static kb_error *run(void *context)
{
    kb_tensor_call *call = context;
    const kb_frame *frame = call->frame;
    kb_aten_call *aten = &call->aten;
    kb_box *boxes;
    KB_TRY(make_arguments(call, &boxes));
    if (call->entry->unredirected) aten->scope.stream = NULL;
    call->has_started = true;
    kb_error *err = aten->backend->call(call->scope, call->entry, (void **)boxes, NULL);
    aten->scope.stream = call->scope->stream;
    aten->lendable.count = 0;
    aten->held_before = 0; /* From here on, no tensor is freed early. */
    aten->allocator = frame->allocator;
    KB_EACH (argument, frame->tensors)
        err = kb_error_first(err, kb_aten_check_unchanged(aten, *argument));
    KB_TRY(err);
    return frame->signature->binding->is_for_op ? kb_tensor_call_deliver(call)
                                                : kb_tensor_call_export(call);
}

/* Tells the caller which arrays were written, and staging which ones to download. */
static void note_writes(const kb_tensor_call *call)
{
    const kb_frame *frame = call->frame;
    /* Nearly every tensor's pointer is taken, so that suggests a write only if the function returns
     * no tensor. PyTorch itself reports no write through a pointer. */
    bool trusts_exposure =
        !call->returned.count && !(frame->signature->binding->flags & KB_GUEST_KEEPS_DEVICES);
    KB_EACH (each, frame->tensors) {
        const kb_aten_argument *argument = *each;
        kb_value *value = argument->value;
        bool may_have = argument->was_written || (argument->was_exposed && argument->is_writable);
        if (argument->was_written ||
            (may_have && trusts_exposure && !(value->flags & KB_VALUE_GRADIENT)))
            value->flags |= KB_VALUE_WRITTEN;
        if (kb_tensor_on_host(value->as.array.tensor))
            frame->regions.items[argument->region].writable =
                may_have || (value->flags & KB_VALUE_OUTPUT);
    }
}

/* Ends the loan of an argument's memory, which a static has kept. The caller's array then stays
 * alive if it can. Otherwise the static gets a copy. */
KB_COLD static kb_error *keep(kb_tensor_call *call, kb_aten_argument *argument)
{
    const kb_allocator *allocator = call->frame->allocator;
    kb_aten_memory *memory = &argument->storage->memory;
    bool is_callers = argument->data == kb_tensor_start(argument->value->as.array.tensor) &&
                      !(argument->value->flags & KB_VALUE_READ_ONLY) && !call->entry->is_checked &&
                      !call->frame->signature->binding->is_for_op;
    if (is_callers && allocator && allocator->keep &&
        (memory->owner = allocator->keep(allocator->context, argument->value))) {
        memory->release = allocator->release;
        memory->family = allocator->family;
        return NULL;
    }
    call->aten.allocator = NULL;
    kb_error *err = kb_aten_move(&call->aten, argument->storage, memory->size);
    if (err) argument->storage->shown.data = argument->storage->memory.data = NULL;
    return err;
}

static kb_error *end(kb_tensor_call *call)
{
    const kb_binding *binding = call->frame->signature->binding;
    kb_error *err = NULL;
    KB_EACH (returned, call->returned)
        if ((*returned)->tensor) kb_aten_release((*returned)->tensor);
    kb_aten_call_release(&call->aten, call->has_started && !call->aten.has_returned,
                         binding->may_keep ? (void *)call->entry->thunk : NULL);
    KB_EACH (each, call->frame->tensors) {
        kb_aten_argument *argument = *each;
        if (!argument->storage) continue;
        if (atomic_load(&argument->storage->refs) > 1)
            err = kb_error_first(err, keep(call, argument));
        argument->storage->memory.argument = NULL;
        argument->storage->shown.is_exposed = true;
        kb_aten_storage_release(argument->storage);
    }
    kb_aten_call_release(&call->aten, false, NULL);
    return err;
}

kb_error *kb_tensor_call_run(kb_frame *frame, const kb_runnable *runnable, const kb_scope *scope,
                             kb_result *result)
{
    const kb_binding *binding = frame->signature->binding;
    const kb_allocator *allocator = frame->allocator;
    if (scope->capturing && runnable->device.backend->record_call)
        return kb_tensor_call_record(frame, runnable, scope);
    kb_tensor_call call = {.frame = frame, &runnable->entry, scope, result};
    kb_aten_call *aten = &call.aten;
    kb_aten_call_init(aten, runnable->device.backend, scope);
    aten->on = frame->own_stream ? NULL : frame->on;
    /* The checker knows the bounds only of kernbind's own allocations. */
    aten->allocator = runnable->entry.is_checked ? NULL : allocator;
    aten->allocates_on_gpu = allocator && (allocator->flags & KB_ALLOCATOR_GPU) &&
                             (frame->ordinal >= 0 || (binding->flags & KB_GUEST_KEEPS_DEVICES));
    aten->may_resize =
        allocator && (allocator->flags & KB_ALLOCATOR_RESIZES) && !binding->is_for_op;
    aten->caller = allocator;
    aten->callbacks = binding->callbacks;
    aten->give = give;

    kb_aten_call *outer = kb_aten_call_switch(aten);
    kb_error *err = kb_arena_run(frame->arena, run, &call);
    note_writes(&call);
    err = kb_error_first(err, end(&call));
    kb_aten_call_switch(outer);
    return err;
}
