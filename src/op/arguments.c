/* Matches a call's values with the op's inputs and scalars, and finds its device. */
#include "call/number.h"
#include "call/pack.h"
#include "op/call.h"

void kb_op_frame_init(kb_op_frame *frame, kb_op *op, const kb_op_call *call, bool inferring)
{
    *frame = (kb_op_frame){.op = op, call, inferring, .first_on_device = -1};
    frame->arena = (kb_arena){.next = frame->inline_memory, .left = sizeof frame->inline_memory};
}

KB_COLD static kb_error *mismatch(kb_op_frame *frame, const char *problem)
{
    kb_text names = kb_text_new(&frame->arena);
    for (size_t i = 0; i < frame->op->argument_count; i++) {
        const kb_op_item *item = &frame->op->items.items[i];
        kb_text_printf(&names, "%s%s%s", i ? ", " : "", item->name,
                       item->flags & KB_ITEM_OPTIONAL ? "=..." : "");
    }
    return kb_errorf(KB_ERR_TYPE, "%s; the op takes (%s)", problem, names.data);
}

static size_t index_of(const kb_op *op, const char *name, const char **out_part)
{
    size_t root = strcspn(name, "."), found = op->argument_count;
    for (size_t i = 0; i < op->argument_count; i++) {
        const char *own = op->items.items[i].name;
        bool is_part =
            i >= op->input_count && name[root] && !strncmp(own, name, root) && !own[root];
        *out_part = is_part ? name + root + 1 : NULL;
        if (is_part || kb_equal(own, name)) return i;
        if (kb_name_escapes(name, own)) found = i;
    }
    return found;
}

static kb_error *match_names(kb_op_frame *frame, size_t positional)
{
    const kb_op *op = frame->op;
    kb_arena *arena = &frame->arena;
    kb_value *wholes = NULL; /* The scalars that are given in parts, such as "p.x" and "p.y". */
    for (size_t i = positional; i < frame->call->count; i++) {
        const kb_value *value = &frame->call->args[i];
        const char *part = NULL;
        size_t index = index_of(op, value->name, &part);
        if (index == op->argument_count)
            return mismatch(frame, kb_format(arena, "there is no argument '%s'", value->name));
        if (part && !wholes) wholes = kb_alloc(arena, op->argument_count, sizeof *wholes);
        if (frame->arguments[index] && (!part || frame->arguments[index] != &wholes[index]))
            return mismatch(frame, kb_format(arena, "argument '%s' is given twice", value->name));
        frame->arguments[index] = part ? &wholes[index] : value;
        if (!part) continue;
        kb_value *leaf;
        kb_error *err = kb_part_value(arena, &wholes[index], part, &leaf);
        if (err) return kb_error_prefix(err, "argument '%s' ", op->items.items[index].name);
        const char *name = leaf->name;
        *leaf = *value;
        leaf->name = name;
    }
    return NULL;
}

static kb_error *match(kb_op_frame *frame)
{
    const kb_op *op = frame->op;
    const kb_op_call *call = frame->call;
    frame->arguments = kb_alloc(&frame->arena, op->argument_count, sizeof(kb_value *));
    size_t positional = call->count;
    while (positional && call->args[positional - 1].name) positional--;
    if (positional > op->argument_count)
        return mismatch(frame, kb_format(&frame->arena, "takes %zu argument%s, got %zu",
                                         op->argument_count, op->argument_count == 1 ? "" : "s",
                                         call->count));
    for (size_t i = 0; i < positional; i++) frame->arguments[i] = &call->args[i];
    if (positional < call->count) KB_TRY(match_names(frame, positional));
    for (size_t i = 0; i < op->argument_count; i++) {
        const kb_op_item *item = &op->items.items[i];
        if (i >= op->input_count && frame->arguments[i] && !frame->arguments[i]->kind)
            frame->arguments[i] = NULL;
        if (!frame->arguments[i] && !(item->flags & KB_ITEM_OPTIONAL))
            return mismatch(frame,
                            kb_format(&frame->arena, "argument '%s' is missing", item->name));
    }
    return NULL;
}

static const kb_op_item *item_of(const kb_op *op, size_t array)
{
    return &op->items.items[array < op->input_count ? array
                                                    : array - op->input_count + op->argument_count];
}

const kb_value *kb_op_frame_given(const kb_op_frame *frame, size_t array)
{
    size_t output = array - frame->op->input_count;
    if (array < frame->op->input_count) return frame->arguments[array];
    const kb_value *value =
        output < frame->call->output_count ? &frame->call->outputs[output] : NULL;
    return value && value->kind != KB_VALUE_NULL ? value : NULL;
}

kb_error *kb_op_array_error(const kb_op_frame *frame, size_t array, kb_error *err)
{
    const char *role = array < frame->op->input_count ? "argument" : "output",
               *name = item_of(frame->op, array)->name;
    if (!frame->instance || !frame->instance->pointers[array])
        return kb_error_prefix(err, "%s '%s' ", role, name);
    const kb_param_source *source = kb_param_source_of_array(frame->overload, array);
    return kb_error_prefix(err, "%s '%s' (%s) ", role, name,
                           source->part
                               ? frame->instance->pointers[array]->name
                               : frame->instance->signature->params.items[source->param].spelling);
}

KB_COLD static kb_error *wrong_device(kb_op_frame *frame, int ordinal)
{
    return kb_errorf(KB_ERR_VALUE, "is on %s but '%s' is on cuda:%d; move them to one device",
                     ordinal < 0 ? "the host" : kb_format(&frame->arena, "cuda:%d", ordinal),
                     item_of(frame->op, (size_t)frame->first_on_device)->name,
                     frame->device.ordinal);
}

static kb_error *note_array(kb_op_frame *frame, size_t array, const kb_value *value)
{
    if (value->kind != KB_VALUE_ARRAY) return kb_pack_refuse(&frame->arena, "an array", value);
    const kb_tensor *tensor = value->as.array.tensor;
    if (frame->inferring && !tensor->memory) frame->device_is_known = false;
    if (!kb_tensor_on_device(tensor)) return tensor->memory ? kb_check_memory(tensor) : NULL;
    int ordinal = tensor->ordinal;
    if (ordinal < 0 && tensor->data) KB_TRY(kb_backend_cuda.ordinal_of(tensor->data, &ordinal));
    if (frame->first_on_device < 0 || frame->device.ordinal < 0) {
        frame->first_on_device = (int)array;
        frame->device = (kb_device){&kb_backend_cuda, ordinal};
        if (!frame->call->on) frame->stream = value->as.array.stream;
    }
    frame->needs_ordering |=
        kb_op_on_other_stream(frame, value) || (value->flags & KB_VALUE_FREED_ANY_TIME);
    return ordinal < 0 || ordinal == frame->device.ordinal ? NULL : wrong_device(frame, ordinal);
}

static kb_error *find_device(kb_op_frame *frame)
{
    const kb_op *op = frame->op;
    size_t count = op->input_count + frame->call->output_count;
    int on_host = -1;
    if (frame->call->output_count > op->items.count - op->argument_count)
        return kb_errorf(KB_ERR_TYPE, "got %zu output arrays, but the op has only %zu",
                         frame->call->output_count, op->items.count - op->argument_count);
    frame->device = op->function->module->device;
    frame->stream = frame->call->on ? kb_stream_handle(frame->call->on) : frame->call->stream;
    frame->device_is_known = true;
    for (size_t i = 0; i < count; i++) {
        const kb_value *value = kb_op_frame_given(frame, i);
        kb_error *err = value ? note_array(frame, i, value) : NULL;
        if (err) return kb_op_array_error(frame, i, err);
        if (!value || !kb_tensor_on_host(value->as.array.tensor)) continue;
        if (kb_stream_captures(frame->call->on) && !kb_value_is_resident(value))
            return kb_not_capturable();
        if (!(item_of(op, i)->flags & KB_ITEM_ON_HOST)) on_host = (int)i;
    }
    frame->on_gpu = frame->first_on_device >= 0 || (frame->call->flags & KB_OP_ON_GPU);
    /* An empty array may not say which GPU it is on. */
    if (frame->on_gpu && (frame->first_on_device < 0 || frame->device.ordinal < 0))
        frame->device = (kb_device){&kb_backend_cuda, frame->call->ordinal};
    kb_stream *on = frame->call->on;
    if (on) KB_TRY(kb_stream_for(frame->device, "the call", &on));
    if (on_host < 0 || frame->first_on_device < 0) return NULL;
    return kb_op_array_error(frame, (size_t)on_host, wrong_device(frame, -1));
}

KB_COLD static kb_error *fetch(const kb_value *value, void *to)
{
    const kb_tensor *tensor = value->as.array.tensor;
    const kb_backend *backend = &kb_backend_cuda;
    const char *data = kb_tensor_start(tensor);
    kb_scope scope = {tensor->ordinal, value->as.array.stream};
    if (scope.ordinal < 0) KB_TRY(backend->ordinal_of(data, &scope.ordinal));
    KB_TRY(backend->enter(&scope));
    kb_error *err = scope.capturing
                        ? kb_errorf(KB_ERR_VALUE, "is on the GPU, and reading it needs a wait, "
                                                  "which a graph cannot capture; pass a number")
                        : backend->copy(&scope, to, data, kb_tensor_item_size(tensor));
    if (!err) err = backend->wait(&scope, false);
    backend->leave(&scope);
    return err;
}

/* Replaces each 0-d array in a scalar argument with its number. A placeholder (an array with no
 * data) is kept if it is the whole argument, as a size may use it. A nested one becomes 0. */
static kb_error *read_numbers(kb_op_frame *frame, kb_value *value, int depth)
{
    kb_arena *arena = &frame->arena;
    if (kb_value_is_container(value) && depth < KB_MAX_NESTING) {
        size_t count = value->as.list.count;
        value->as.list.items = kb_copy(arena, value->as.list.items, count * sizeof *value);
        for (size_t i = 0; i < count; i++)
            KB_TRY(read_numbers(frame, &value->as.list.items[i], depth + 1));
    }
    const kb_tensor *tensor = value->kind == KB_VALUE_ARRAY ? value->as.array.tensor : NULL;
    if (!tensor || tensor->ndim > 0 || !kb_dtype_spelling(tensor->dtype) ||
        (!tensor->data && !depth))
        return NULL;
    KB_TRY(kb_check_readable_now(frame->call->on, value));
    char bytes[16] = {0};
    if (tensor->data && kb_tensor_on_device(tensor))
        KB_TRY(fetch(value, bytes));
    else if (tensor->data && kb_tensor_on_host(tensor))
        memcpy(bytes, kb_tensor_start(tensor), kb_tensor_item_size(tensor));
    else if (tensor->data)
        return kb_check_memory(tensor);
    const char *name = value->name;
    *value = kb_number_load(tensor->dtype, bytes);
    value->name = name;
    return NULL;
}

kb_error *kb_op_frame_match(kb_op_frame *frame)
{
    const kb_op *op = frame->op;
    if (frame->call->struct_size < offsetof(kb_op_call, allocator))
        return kb_errorf(KB_ERR_VALUE, "kb_op_call.struct_size is not set");
    KB_TRY(match(frame));
    KB_TRY(find_device(frame));
    for (size_t i = op->input_count; i < op->argument_count; i++) {
        const kb_value *value = frame->arguments[i];
        if (!value || (value->kind != KB_VALUE_ARRAY && !kb_value_is_container(value))) continue;
        kb_value *copy = kb_copy(&frame->arena, value, sizeof *value);
        kb_error *err = read_numbers(frame, copy, 0);
        if (err) return kb_error_prefix(err, "argument '%s' ", op->items.items[i].name);
        frame->arguments[i] = copy;
    }
    return NULL;
}
