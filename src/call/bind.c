/* Matches a call's arguments with a function's parameters. */
#include "call/frame.h"

#define PYTHON_KEYWORDS                                                                           \
    "as assert async await def del elif except finally from global import in is lambda nonlocal " \
    "pass raise with yield None True False"

void kb_frame_init(kb_frame *frame, kb_arena *arena)
{
    memset(frame, 0, offsetof(kb_frame, inline_values));
    frame->arena = arena;
    frame->ordinal = -1;
}

bool kb_param_is_stream(const kb_param *param)
{
    return param->type ? param->type->flags & KB_TYPE_STREAM
                       : kb_name_in(param->bare_type, "cudaStream_t CUstream");
}

bool kb_name_escapes(const char *given, const char *name)
{
    return kb_starts_with(given, name) && kb_equal(given + strlen(name), "_") &&
           kb_name_in(name, PYTHON_KEYWORDS);
}

static size_t index_of(const kb_params *params, const char *name)
{
    size_t found = params->count;
    for (size_t i = 0; i < params->count && *name; i++) {
        const char *own = params->items[i].name;
        if (kb_equal(own, name)) return i;
        if (kb_name_escapes(name, own)) found = i;
    }
    return found;
}

/* Returns whether the stream at `index` is left out, so that `value` is for a later parameter. */
static bool skips_stream(const kb_frame *frame, size_t index, const kb_value *value,
                         size_t values_left)
{
    const kb_params *params = &frame->signature->params;
    if (!kb_param_is_stream(&params->items[index]) || value->kind == KB_VALUE_STREAM) return false;
    bool could_be_stream = value->kind == KB_VALUE_NULL || value->kind == KB_VALUE_INT ||
                           value->kind == KB_VALUE_POINTER;
    size_t later = 0;
    for (size_t i = index + 1; i < params->count; i++)
        later += !frame->values[i] && !kb_param_is_stream(&params->items[i]) &&
                 !(could_be_stream && *params->items[i].default_text);
    return values_left <= later;
}

KB_COLD static kb_error *mismatch(const kb_frame *frame, const char *problem)
{
    return kb_errorf(KB_ERR_TYPE, "%s; the signature is %s", problem,
                     kb_signature_text(frame->arena, frame->signature));
}

kb_error *kb_frame_bind(kb_frame *frame, const kb_signature *signature, const kb_call *call)
{
    const kb_params *params = &signature->params;
    kb_arena *arena = frame->arena;
    frame->signature = signature;
    frame->own_stream = call->flags & KB_CALL_OWN_STREAM;
    frame->on = call->on;
    frame->allocator = KB_ALLOCATOR_OF(call);
    frame->stream = call->on && !frame->own_stream ? kb_stream_handle(call->on) : call->stream;
    bool fits = params->count <= KB_INLINE_PARAMS;
    frame->values = fits ? frame->inline_values : kb_alloc(arena, params->count, sizeof(void *));
    frame->args = fits ? frame->inline_args : kb_alloc(arena, params->count, sizeof(void *));

    size_t positional = call->count;
    while (positional && call->args[positional - 1].name) positional--;
    if (positional == call->count && positional == params->count) {
        for (size_t i = 0; i < positional; i++) frame->values[i] = &call->args[i];
        return NULL;
    }
    for (size_t i = 0; i < params->count; i++) frame->values[i] = NULL;
    for (size_t i = positional; i < call->count; i++) {
        size_t index = index_of(params, call->args[i].name);
        if (index == params->count)
            return mismatch(frame,
                            kb_format(arena, "there is no parameter '%s'", call->args[i].name));
        if (frame->values[index])
            return mismatch(frame,
                            kb_format(arena, "argument '%s' is given twice", call->args[i].name));
        frame->values[index] = &call->args[i];
    }
    for (size_t i = 0, index = 0; i < positional; i++, index++) {
        while (index < params->count && skips_stream(frame, index, &call->args[i], positional - i))
            index++;
        if (index == params->count)
            return mismatch(frame, kb_format(arena, "takes %zu argument%s, got %zu", params->count,
                                             params->count == 1 ? "" : "s", call->count));
        if (frame->values[index])
            return mismatch(
                frame, kb_format(arena, "argument '%s' is given twice", params->items[index].name));
        frame->values[index] = &call->args[i];
    }
    for (size_t i = 0; i < params->count; i++) {
        const kb_param *param = &params->items[i];
        if (!frame->values[i] && !*param->default_text && !kb_param_is_stream(param))
            return mismatch(frame, *param->name
                                       ? kb_format(arena, "argument '%s' is missing", param->name)
                                       : kb_format(arena, "argument %zu is missing", i + 1));
    }
    return NULL;
}
