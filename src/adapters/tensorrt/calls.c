/* Turns a layer's arrays and scalars into a call of its op. */
#include "adapters/tensorrt/parts.h"

typedef struct call {
    const kb_layer *layer;
    const kb_tensor *inputs, *outputs;
    int32_t memory;
    void *stream;
    char *workspace;
    kb_result *inferred;
    kb_arena arena;
} call;

static kb_value array_of(call *c, const kb_tensor *given)
{
    kb_tensor *tensor = KB_NEW(&c->arena, kb_tensor);
    *tensor = (kb_tensor){given->data, c->memory, -1, given->ndim, given->dtype, given->shape};
    /* An empty array's address may be invalid, so the driver must not be asked about it. */
    for (int32_t axis = 0; axis < tensor->ndim; axis++)
        if (!tensor->shape[axis]) tensor->data = NULL;
    return (kb_value){KB_VALUE_ARRAY, .as.array = {tensor, c->stream}};
}

static kb_op_call arguments(call *c)
{
    const kb_layer *layer = c->layer;
    size_t count = layer->inputs + layer->scalars.count;
    kb_value *args = kb_alloc(&c->arena, count, sizeof *args);
    for (size_t i = 0; i < count; i++)
        args[i] = i < layer->inputs ? array_of(c, &c->inputs[i])
                                    : layer->scalars.items[i - layer->inputs];
    return (kb_op_call){sizeof(kb_op_call), args, count, .stream = c->stream};
}

static const kb_value *arrays_of(const kb_result *result)
{
    const kb_value *first = kb_result_value(result)->as.list.items;
    return kb_equal(first->name, "outputs") ? first->as.list.items : NULL;
}

static kb_error *infer(void *context)
{
    call *c = context;
    kb_op_call op_call = arguments(c);
    return kb_op_infer(c->layer->op, &op_call, &c->inferred);
}

/* Takes a scratch array from the workspace, which kb_layer_workspace made large enough. */
static kb_value carve(call *c, const kb_value *array)
{
    const kb_value *shape = kb_inferred_shape(array);
    size_t ndim = shape->as.list.count;
    kb_tensor tensor = {c->workspace, .ndim = (int32_t)ndim, kb_inferred_dtype(array),
                        kb_alloc(&c->arena, ndim, sizeof(int64_t))};
    size_t size = tensor.dtype.bits / 8;
    for (size_t axis = 0; axis < ndim; axis++)
        size *= (size_t)(tensor.shape[axis] = shape->as.list.items[axis].as.i);
    if (c->workspace) c->workspace += kb_round_up(size, KB_LAYER_ALIGNMENT);
    return array_of(c, &tensor);
}

static kb_error *run(void *context)
{
    call *c = context;
    const kb_layer *layer = c->layer;
    kb_op_call op_call = arguments(c);
    if (layer->scratch) KB_TRY(kb_op_infer(layer->op, &op_call, &c->inferred));
    const kb_value *arrays = layer->scratch ? arrays_of(c->inferred) : NULL;
    op_call.output_count = layer->outputs + (arrays ? layer->scratch : 0);
    kb_value *outputs = kb_alloc(&c->arena, op_call.output_count, sizeof *outputs);
    for (size_t i = 0; i < layer->outputs; i++) outputs[i] = array_of(c, &c->outputs[i]);
    for (size_t i = layer->outputs; arrays && i < op_call.output_count; i++)
        outputs[i] = carve(c, &arrays[i]);
    op_call.outputs = outputs;
    return kb_op_run(layer->op, &op_call);
}

static kb_error *make(call *c, kb_error *(*body)(void *context))
{
    _Alignas(16) char room[1024] = {0};
    c->arena = (kb_arena){.next = room, .left = sizeof room};
    kb_error *err = kb_arena_run(&c->arena, body, c);
    kb_arena_free(&c->arena);
    c->arena = (kb_arena){0};
    return err;
}

kb_error *kb_layer_infer(const kb_layer *layer, const kb_tensor *inputs, int32_t memory,
                         kb_result **out_result, const kb_value **out_arrays)
{
    call c = {layer, inputs, .memory = memory};
    kb_error *err = make(&c, infer);
    *out_result = c.inferred;
    *out_arrays = err ? NULL : arrays_of(c.inferred);
    return err;
}

kb_error *kb_layer_run(const kb_layer *layer, const kb_tensor *inputs, const kb_tensor *outputs,
                       void *workspace, void *stream)
{
    int32_t memory = kb_gpu_count() ? KB_MEMORY_CUDA : KB_MEMORY_HOST;
    call c = {layer, inputs, outputs, memory, stream, workspace};
    kb_error *err = make(&c, run);
    kb_result_free(c.inferred);
    return err;
}
