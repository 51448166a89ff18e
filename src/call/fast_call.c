#include "call/fast_call.h"

#include <float.h>
#include <math.h>

#include "call/number.h"
#include "call/pack.h"

typedef struct step { /* What one parameter accepts. */
    uint8_t kind;     /* A kb_value_kind. */
    bool writable;
    kb_dtype dtype;
    int64_t low;
    uint64_t high; /* An integer's largest value; for a pointer, its alignment minus 1. */
} step;

struct kb_fast_call {
    kb_device device;
    kb_entry entry;
    size_t count;
    bool is_kernel;
    step steps[];
};

static bool make_step(const kb_type *type, step *out)
{
    kb_dtype dtype = type->dtype;
    if (type->kind == KB_KIND_POINTER && type->element->kind == KB_KIND_SCALAR) {
        *out = (step){KB_VALUE_ARRAY, !(type->flags & KB_TYPE_TO_CONST), type->element->dtype,
                      .high = type->element->alignment - 1};
        return true;
    }
    if (type->kind != KB_KIND_SCALAR) return false;
    *out = (step){dtype.code == KB_DTYPE_FLOAT ? KB_VALUE_FLOAT : KB_VALUE_INT, .dtype = dtype};
    if (kb_dtype_is_integer(dtype)) kb_integer_range(dtype, 0, &out->low, &out->high);
    return kb_dtype_is_integer(dtype) || (dtype.code == KB_DTYPE_FLOAT && dtype.bits >= 32);
}

const kb_fast_call *kb_fast_call_new(kb_arena *arena, const kb_runnable *runnable)
{
    const kb_signature *signature = runnable->entry.signature;
    size_t count = signature->params.count;
    if (!runnable->device.backend->acquire || runnable->entry.is_pure_host || signature->binding ||
        signature->result->size || count > KB_INLINE_PARAMS)
        return NULL;
    kb_fast_call *fast_call = kb_alloc(arena, 1, sizeof *fast_call + count * sizeof(step));
    *fast_call = (kb_fast_call){runnable->device, runnable->entry, count,
                                signature->flags & KB_SIGNATURE_KERNEL};
    for (size_t i = 0; i < count; i++)
        if (!make_step(signature->params.items[i].type, &fast_call->steps[i])) return NULL;
    return fast_call;
}

const kb_device *kb_fast_call_device(const kb_fast_call *fast_call) { return &fast_call->device; }

typedef union slot {
    uint64_t bits; /* Little-endian, so it also holds any narrower integer. */
    float single;
} slot;

static bool take_array(const kb_fast_call *fast_call, const step *s, const kb_value *value,
                       slot *out)
{
    const kb_tensor *tensor = value->as.array.tensor;
    size_t count;
    out->bits = (uintptr_t)tensor->data + tensor->byte_offset;
    return tensor->memory == KB_MEMORY_CUDA && tensor->ordinal == fast_call->device.ordinal &&
           kb_dtype_equal(tensor->dtype, s->dtype) && tensor->data && !(out->bits & s->high) &&
           kb_tensor_measure(tensor, &count);
}

static bool take_number(const step *s, const kb_value *value, slot *out)
{
    out->bits = value->as.u;
    if (s->kind == KB_VALUE_INT)
        return value->as.i < 0 ? value->as.i >= s->low : value->as.u <= s->high;
    if (s->dtype.bits == 64) return true;
    out->single = (float)value->as.f[0];
    return fabs(value->as.f[0]) <= FLT_MAX;
}

KB_HOT bool kb_fast_call_run(const kb_fast_call *fast_call, const kb_call *call,
                             kb_error **out_error)
{
    slot slots[KB_INLINE_PARAMS];
    void *args[KB_INLINE_PARAMS];
    const kb_value *first_array = NULL;
    kb_guest_shape shape;
    if (call->count != fast_call->count || call->flags || call->on ||
        fast_call->is_kernel != (call->launch != NULL))
        return false;
    if (call->launch && !kb_launch_shape(call->launch, &shape)) return false;
    for (size_t i = 0; i < fast_call->count; i++) {
        const step *s = &fast_call->steps[i];
        kb_value *value = &call->args[i];
        args[i] = &slots[i];
        if (value->kind != s->kind || (value->flags & ~(KB_VALUE_WRITTEN | KB_VALUE_POOLED)) ||
            value->name)
            return false;
        if (s->kind != KB_VALUE_ARRAY) {
            if (!take_number(s, value, &slots[i])) return false;
            continue;
        }
        if (!first_array) first_array = value;
        if (!take_array(fast_call, s, value, &slots[i]) ||
            value->as.array.stream != first_array->as.array.stream)
            return false;
        value->flags =
            (uint16_t)((value->flags & KB_VALUE_POOLED) | (s->writable ? KB_VALUE_WRITTEN : 0));
    }
    if (!first_array || (call->launch && kb_shape_is_empty(&shape))) return false;

    const kb_backend *backend = fast_call->device.backend;
    kb_scope scope = {fast_call->device.ordinal, first_array->as.array.stream};
    if ((*out_error = backend->enter(&scope))) return true;
    *out_error = call->launch ? backend->launch(&scope, &fast_call->entry, &shape, args)
                              : backend->call(&scope, &fast_call->entry, args, NULL);
    backend->leave(&scope);
    return true;
}
