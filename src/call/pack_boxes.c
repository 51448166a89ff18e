/* Packs the arguments of a tensor function. */
#include <stdlib.h>

#include "call/number.h"
#include "call/pack.h"
#include "call/tensor_call.h"

static kb_error *check_tensor(kb_frame *frame, const kb_value *value)
{
    if (value->kind != KB_VALUE_ARRAY) return kb_pack_refuse(frame->arena, "an array", value);
    const kb_tensor *tensor = value->as.array.tensor;
    KB_TRY(kb_check_memory(tensor));
    if (kb_aten_dtype_of(tensor->dtype) < 0)
        return kb_errorf(KB_ERR_TYPE, "has a dtype that no Tensor can have");
    if (tensor->ndim > KB_MOST_AXES)
        return kb_errorf(KB_ERR_VALUE, "has %d axes, over the limit of %d", tensor->ndim,
                         KB_MOST_AXES);
    if (!kb_tensor_count(tensor)) return NULL;
    if (!tensor->data)
        return kb_errorf(KB_ERR_VALUE,
                         "has no memory: it is a placeholder, or its storage was freed");
    for (int32_t axis = 0; tensor->strides && axis < tensor->ndim; axis++)
        if (tensor->strides[axis] < 0 && tensor->shape[axis] > 1)
            return kb_errorf(KB_ERR_VALUE,
                             "has a negative stride, which no Tensor can have; pass %s.copy()",
                             frame->name);
    if ((uintptr_t)kb_tensor_start(tensor) % (kb_dtype_part(tensor->dtype).bits / 8))
        return kb_errorf(KB_ERR_VALUE, "is not aligned to the size of its items; pass a copy");
    return NULL;
}

static kb_error *pack_tensor(kb_frame *frame, const kb_type *type, kb_value *value, kb_box *out)
{
    /* An op validates its contract with a pointer in place of each array, and runs nothing. */
    bool is_for_op = !frame->signature || frame->signature->binding->is_for_op;
    if ((value->kind == KB_VALUE_NULL && (type->flags & KB_TYPE_OPTIONAL)) ||
        (value->kind == KB_VALUE_POINTER && is_for_op))
        return NULL;
    KB_TRY(check_tensor(frame, value));
    const kb_tensor *tensor = value->as.array.tensor;
    bool is_writable = is_for_op
                           ? value->flags & (KB_VALUE_OUTPUT | KB_VALUE_UNREAD | KB_VALUE_ZEROS)
                           : !(value->flags & (KB_VALUE_READ_ONLY | KB_VALUE_CONST));
    kb_aten_argument *argument = KB_MAKE(
        frame->arena, kb_aten_argument, value, frame->name, kb_tensor_start(tensor),
        frame->regions.count, kb_tensor_on_device(tensor), is_writable, is_for_op && !is_writable);
    *out = (kb_box){KB_BOX_ADDRESS, .as.address = argument};
    KB_APPEND(frame->arena, frame->tensors, argument);
    frame->cost += 3; /* As for `void *`, so an overload with a typed pointer wins. */
    value->flags &= (uint16_t)~KB_VALUE_WRITTEN;
    bool may_write = !(value->flags & KB_VALUE_CONST);
    return kb_frame_note_array(frame, value, may_write, (void *)&argument->data);
}

static kb_error *pack_box(kb_frame *frame, const kb_type *type, kb_value *value, kb_box *out);

static kb_error *pack_items(kb_frame *frame, const kb_type *type, kb_value *value, kb_box *out)
{
    bool is_tuple = type->count == KB_OBJECT_TUPLE;
    if (value->kind != KB_VALUE_LIST)
        return kb_pack_refuse(frame->arena, "a list or a tuple", value);
    size_t count = value->as.list.count;
    if (is_tuple && count != type->members.count)
        return kb_errorf(KB_ERR_TYPE, "needs %zu values, got %zu", type->members.count, count);
    kb_box *items = kb_alloc(frame->arena, count, sizeof *items);
    for (size_t i = 0; i < count; i++) {
        kb_error *err = pack_box(frame, is_tuple ? type->members.items[i].type : type->element,
                                 &value->as.list.items[i], &items[i]);
        if (err) return kb_error_prefix(err, "item %zu ", i);
    }
    *out = (kb_box){is_tuple ? KB_BOX_TUPLE : KB_BOX_LIST, count, .as.items = items};
    return NULL;
}

static kb_box box_of_number(kb_value number)
{
    static const kb_box_kind kinds[] = {[KB_VALUE_BOOL] = KB_BOX_BOOL,
                                        [KB_VALUE_INT] = KB_BOX_INT,
                                        [KB_VALUE_UINT] = KB_BOX_UINT,
                                        [KB_VALUE_FLOAT] = KB_BOX_FLOAT,
                                        [KB_VALUE_COMPLEX] = KB_BOX_COMPLEX};
    kb_box box = {kinds[number.kind]};
    memcpy(box.as.f, number.as.f, sizeof box.as.f);
    return box;
}

static kb_error *pack_device(const char *name, kb_box *out)
{
    size_t digits = kb_starts_with(name, "cuda:") ? strspn(name + 5, "0123456789") : 0;
    *out = (kb_box){KB_BOX_INT,
                    .as.i = kb_equal(name, "cpu") ? KB_GUEST_HOST : KB_GUEST_CURRENT_DEVICE};
    if (kb_name_in(name, "cpu cuda")) return NULL;
    if (!digits || digits > 2 || name[5 + digits])
        return kb_errorf(KB_ERR_VALUE, "needs \"cpu\", \"cuda\" or \"cuda:N\", got \"%s\"", name);
    out->as.i = strtol(name + 5, NULL, 10);
    return NULL;
}

static kb_error *pack_text(kb_frame *frame, const kb_type *type, const kb_value *value, kb_box *out)
{
    if (value->kind != KB_VALUE_STRING)
        return kb_pack_refuse(frame->arena,
                              type->count == KB_OBJECT_TEXT    ? "a string"
                              : type->count == KB_OBJECT_DTYPE ? "a dtype"
                                                               : "a device",
                              value);
    const char *text = kb_copy(frame->arena, value->as.string.text, value->as.string.size);
    *out = (kb_box){KB_BOX_TEXT, value->as.string.size, .as.text = text};
    if (type->count == KB_OBJECT_TEXT) return NULL;
    if (type->count == KB_OBJECT_DEVICE) return pack_device(text, out);
    *out = (kb_box){KB_BOX_INT, .as.i = kb_aten_dtype_of(kb_dtype_named(text))};
    return out->as.i < 0 ? kb_errorf(KB_ERR_VALUE, "needs a dtype, got \"%s\"", text) : NULL;
}

static kb_error *pack_box(kb_frame *frame, const kb_type *type, kb_value *value, kb_box *out)
{
    if (type->flags & KB_TYPE_TENSOR) return pack_tensor(frame, type, value, out);
    if (value->kind == KB_VALUE_NULL && (type->flags & KB_TYPE_OPTIONAL)) return NULL;
    if (type->kind == KB_KIND_SCALAR) {
        _Alignas(16) char bytes[16] = {0};
        KB_TRY(kb_pack(frame, type, value, bytes));
        *out = box_of_number(kb_number_load(type->dtype, bytes));
        return NULL;
    }
    switch (type->count) {
    case KB_OBJECT_OPTIONAL: return pack_box(frame, type->element, value, out);
    case KB_OBJECT_LIST:
    case KB_OBJECT_TUPLE: return pack_items(frame, type, value, out);
    case KB_OBJECT_NUMBER:
        if (!kb_value_is_number(value)) return kb_pack_refuse(frame->arena, "a number", value);
        *out = box_of_number(*value);
        return NULL;
    default: return pack_text(frame, type, value, out);
    }
}

kb_error *kb_pack_boxed(kb_frame *frame, const kb_type *type, kb_value *value, void *to)
{
    kb_box *box = KB_NEW(frame->arena, kb_box);
    memcpy(to, (void *)&box, sizeof(kb_box *));
    return pack_box(frame, type, value, box);
}

kb_box kb_box_of_packed(const kb_type *type, const void *packed)
{
    return type->kind == KB_KIND_SCALAR ? box_of_number(kb_number_load(type->dtype, packed))
                                        : **(kb_box *const *)packed;
}

void kb_frame_place_tensors(kb_frame *frame)
{
    const kb_binding *binding = frame->signature->binding;
    bool stages = frame->ordinal < 0 && !(binding->flags & KB_GUEST_FOR_HOST) &&
                  (binding->is_for_op || !(binding->flags & KB_GUEST_KEEPS_DEVICES));
    KB_EACH (each, frame->tensors) {
        kb_aten_argument *argument = *each;
        if (argument->is_on_device) continue;
        kb_region *region = &frame->regions.items[argument->region];
        bool is_marked = (region->flags & KB_VALUE_ON_DEVICE) && frame->ordinal < 0 &&
                         !(binding->flags & KB_GUEST_FOR_HOST);
        argument->is_on_device = !(region->flags & KB_VALUE_FOR_HOST) && (stages || is_marked);
        region->for_host = !argument->is_on_device;
        region->flags |= argument->is_on_device ? KB_VALUE_FOR_DEVICE : 0;
    }
}
