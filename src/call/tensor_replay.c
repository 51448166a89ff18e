/* Captures a call of a tensor function on the CPU back end. As with any host function there, the
 * whole function runs again at each launch of the graph, so the graph needs its own arguments. */
#include <stdlib.h>

#include "call/tensor_call.h"

typedef struct replay {
    kb_arena arena;
    const kb_frame *frame; /* Only while capturing. */
    const kb_signature *signature;
    const kb_runnable *runnable;
    kb_value *values;
} replay;

typedef struct launch {
    const replay *captured;
    kb_arena arena;
    kb_result *result;
} launch;

static kb_value copy_of(kb_arena *arena, kb_value value)
{
    value.name = NULL;
    if (value.kind == KB_VALUE_STRING)
        value.as.string.text = kb_copy(arena, value.as.string.text, value.as.string.size);
    if (value.kind == KB_VALUE_LIST) {
        kb_value *items = kb_alloc(arena, value.as.list.count, sizeof *items);
        for (size_t i = 0; i < value.as.list.count; i++)
            items[i] = copy_of(arena, value.as.list.items[i]);
        value.as.list.items = items;
    }
    if (value.kind != KB_VALUE_ARRAY) return value;
    kb_tensor *tensor = kb_copy(arena, value.as.array.tensor, sizeof *tensor);
    size_t size = (size_t)tensor->ndim * sizeof(int64_t);
    tensor->shape = kb_copy(arena, tensor->shape, size);
    if (tensor->strides) tensor->strides = kb_copy(arena, tensor->strides, size);
    value.as.array.tensor = tensor;
    value.flags = (value.flags & (uint16_t)~KB_VALUE_POOLED) | KB_VALUE_ON_DEVICE;
    return value;
}

static kb_error *copy_values(void *context)
{
    replay *r = context;
    r->values = kb_alloc(&r->arena, r->signature->params.count, sizeof *r->values);
    for (size_t i = 0; i < r->signature->params.count; i++)
        r->values[i] = copy_of(&r->arena, *r->frame->values[i]);
    return NULL;
}

static kb_error *run(void *context)
{
    launch *l = context;
    const replay *r = l->captured;
    kb_call call = {sizeof call, NULL, r->signature->params.count};
    kb_frame frame;
    call.args = kb_alloc(&l->arena, call.count, sizeof *call.args);
    for (size_t i = 0; i < call.count; i++) call.args[i] = copy_of(&l->arena, r->values[i]);
    kb_frame_init(&frame, &l->arena);
    KB_TRY(kb_frame_bind(&frame, r->signature, &call));
    KB_TRY(kb_frame_pack(&frame));
    return kb_frame_run(&frame, r->runnable, NULL, &l->result);
}

static kb_error *launch_again(void *context)
{
    launch l = {context};
    kb_error *err = kb_arena_run(&l.arena, run, &l);
    err = kb_result_finish(&l.arena, l.result, err, &l.result);
    kb_result_free(l.result);
    return err ? kb_error_prefix(err, "%s(): ", l.captured->signature->name) : NULL;
}

static void release(void *context)
{
    kb_arena_free(&((replay *)context)->arena);
    free(context);
}

kb_error *kb_tensor_call_record(const kb_frame *frame, const kb_runnable *runnable,
                                const kb_scope *scope)
{
    const kb_signature *signature = frame->signature;
    if (signature->result->kind != KB_KIND_VOID &&
        (!signature->binding->is_for_op || signature->result->kind == KB_KIND_SCALAR))
        return kb_errorf(KB_ERR_UNSUPPORTED, "the CPU back end cannot capture a function that "
                                             "returns a value, unless that is an op's outputs");
    replay *r = malloc(sizeof *r);
    if (!r) return kb_error_no_memory();
    *r = (replay){.frame = frame, signature, runnable};
    KB_TRY(kb_graph_keep(frame->on->graph, release, r));
    KB_TRY(kb_arena_run(&r->arena, copy_values, r));
    return runnable->device.backend->record_call(scope, launch_again, r);
}
