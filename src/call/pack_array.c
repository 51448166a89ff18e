/* Packs arrays. A wrong dtype, layout, alignment, writability or device fails; nothing is cast. */
#include "call/pack.h"

kb_error *kb_wrong_dtype(const char *name, kb_dtype wanted, kb_dtype got)
{
    const char *dtype = kb_dtype_name(wanted);
    return kb_errorf(
        KB_ERR_TYPE,
        "needs %s, got %s; convert it with %s.astype(\"%s\"), or in PyTorch %s.to(torch.%s)", dtype,
        got.code == KB_DTYPE_RECORD ? "an array of records" : kb_dtype_name(got), name, dtype, name,
        dtype);
}

static kb_error *check_records(kb_frame *frame, const kb_type *record, const kb_value *value)
{
    const kb_tensor *tensor = value->as.array.tensor;
    if (tensor->dtype.code == KB_DTYPE_RECORD) {
        kb_text layout = kb_text_new(frame->arena);
        kb_type_layout(record, &layout);
        const char *got = value->as.array.layout ? value->as.array.layout : "unknown";
        if (kb_equal(layout.data, got)) return NULL;
        return kb_errorf(KB_ERR_TYPE, "needs the layout %s, got %s; make the array with %s.dtype",
                         layout.data, got, record->name);
    }
    const kb_type *uniform = kb_type_uniform(record);
    bool is_bytes = tensor->dtype.bits == 8 && kb_dtype_is_integer(tensor->dtype);
    if (!is_bytes && !(uniform && kb_dtype_equal(uniform->dtype, tensor->dtype)))
        return kb_errorf(KB_ERR_TYPE, "needs an array of %s.dtype, of uint8%s%s, got %s",
                         record->name, uniform ? " or of " : "",
                         uniform ? kb_dtype_name(uniform->dtype) : "",
                         kb_dtype_name(tensor->dtype));
    size_t needed = record->size / kb_tensor_item_size(tensor);
    if (tensor->ndim && (size_t)tensor->shape[tensor->ndim - 1] == needed) return NULL;
    return kb_errorf(
        KB_ERR_VALUE,
        "needs a last axis of %zu to hold one %s, got shape %s; reshape it to (-1, %zu)", needed,
        record->name, kb_shape_text(frame->arena, tensor->shape, tensor->ndim), needed);
}

/* For a `T (*p)[N]`, validates the last axis, so that `p[i][j]` agrees with the array's rows. */
static kb_error *check_rows(kb_frame *frame, const kb_type *row, const kb_value *value)
{
    const kb_tensor *tensor = value->as.array.tensor;
    while (row->element->kind == KB_KIND_ARRAY) row = row->element;
    if (tensor->ndim < 2 || (value->flags & KB_VALUE_STRIDED) ||
        row->element->kind != KB_KIND_SCALAR || !row->count ||
        (size_t)tensor->shape[tensor->ndim - 1] % row->count == 0)
        return NULL;
    return kb_errorf(KB_ERR_VALUE, "needs a last axis of %zu to hold one %s, got shape %s",
                     row->count, row->name,
                     kb_shape_text(frame->arena, tensor->shape, tensor->ndim));
}

kb_error *kb_check_dtype(kb_frame *frame, const kb_type *target, const kb_value *value)
{
    kb_dtype got = value->as.array.tensor->dtype;
    if (target->kind == KB_KIND_SCALAR && kb_dtype_equal(target->dtype, got)) return NULL;
    frame->cost += target->kind == KB_KIND_VOID ? 3 : 1;
    const kb_type *element = kb_type_innermost(target);
    if (element->kind == KB_KIND_VOID) return NULL;
    if (element->kind == KB_KIND_STRUCT) return check_records(frame, element, value);
    if (element->kind == KB_KIND_POINTER) {
        /* For a `T **`, accept 64-bit integers on a GPU as addresses, but not on the host. */
        bool is_table = kb_tensor_on_device(value->as.array.tensor) && kb_dtype_is_integer(got) &&
                        got.bits == 64;
        return is_table ? NULL : kb_pack_refuse(frame->arena, "a list of arrays", value);
    }
    kb_dtype wanted = element->dtype;
    bool either_sign = element->kind == KB_KIND_ENUM || (element->flags & KB_TYPE_CHAR);
    if (either_sign && kb_dtype_is_integer(got)) wanted.code = got.code;
    while (target->kind == KB_KIND_ARRAY) target = target->element;
    if (got.code == KB_DTYPE_COMPLEX && kb_type_as_complex(target).bits) /* cuComplex is float2. */
        wanted = kb_type_as_complex(target);
    return kb_dtype_equal(wanted, got) ? NULL : kb_wrong_dtype(frame->name, wanted, got);
}

KB_COLD static kb_error *not_contiguous(const kb_frame *frame, const kb_tensor *tensor)
{
    return kb_errorf(KB_ERR_VALUE,
                     "is not contiguous (shape %s, strides %s); make it so with "
                     "np.ascontiguousarray(%s) or %s.contiguous(), or pass "
                     "kb.strided(%s) to a function that takes strides",
                     kb_shape_text(frame->arena, tensor->shape, tensor->ndim),
                     kb_tuple_text(frame->arena, tensor->strides, tensor->ndim, NULL), frame->name,
                     frame->name, frame->name);
}

static kb_error *note_device(kb_frame *frame, const kb_value *value, const void *data)
{
    int ordinal = value->as.array.tensor->ordinal;
    void *stream = value->as.array.stream;
    if (ordinal < 0) KB_TRY(kb_backend_cuda.ordinal_of(data, &ordinal));
    frame->has_unordered_array |= (value->flags & KB_VALUE_FREED_ANY_TIME) != 0;
    if (value->flags & KB_VALUE_POOLED)
        KB_APPEND(frame->arena, frame->pooled, (kb_array *)value->as.array.tensor);
    if (frame->ordinal < 0) {
        frame->ordinal = ordinal;
        frame->device_name = frame->name;
        if (!frame->own_stream && !frame->on) frame->stream = stream;
    }
    if (ordinal != frame->ordinal)
        return kb_errorf(KB_ERR_VALUE,
                         "is on cuda:%d but '%s' is on cuda:%d; move them to one device", ordinal,
                         frame->device_name, frame->ordinal);
    bool known =
        stream == frame->stream || (!frame->own_stream && kb_stream_covers(frame->on, stream));
    KB_EACH (other, frame->other_streams) known |= *other == stream;
    if (!known) KB_APPEND(frame->arena, frame->other_streams, stream);
    return NULL;
}

kb_error *kb_frame_note_array(kb_frame *frame, const kb_value *value, bool writable, void *slot)
{
    const kb_tensor *tensor = value->as.array.tensor;
    char *data = kb_tensor_start(tensor);
    if (kb_tensor_on_device(tensor))
        return tensor->ordinal >= 0 || kb_tensor_count(tensor) ? note_device(frame, value, data)
                                                               : NULL;
    size_t count;
    bool dense = kb_tensor_measure(tensor, &count);
    kb_region region = {.pointer = data,
                        slot,
                        dense ? NULL : tensor,
                        writable,
                        value->flags & KB_VALUE_FOR_HOST,
                        value->flags,
                        .name = frame->name,
                        kb_tensor_item_size(tensor)};
    if (kb_value_is_resident(value)) region.flags |= KB_VALUE_ON_DEVICE;
    region.size = kb_tensor_span(tensor, &region.start);
    if (value->flags & KB_VALUE_POOLED) {
        const kb_storage *storage = ((const kb_array *)tensor)->storage;
        region.storage = (kb_bytes){(unsigned char *)storage->allocation.memory, storage->size};
    }
    KB_APPEND(frame->arena, frame->regions, region);
    return NULL;
}

kb_error *kb_pack_array(kb_frame *frame, const kb_type *type, kb_value *value, void *to)
{
    const kb_tensor *tensor = value->as.array.tensor;
    const kb_type *target = type->element;
    KB_TRY(kb_check_memory(tensor));
    KB_TRY(kb_check_dtype(frame, target, value));
    if (target->kind == KB_KIND_ARRAY && type->kind == KB_KIND_POINTER)
        KB_TRY(check_rows(frame, target, value));
    size_t count;
    bool dense = kb_tensor_measure(tensor, &count);
    size_t size = count * kb_tensor_item_size(tensor);
    if (!dense && !(value->flags & KB_VALUE_STRIDED)) return not_contiguous(frame, tensor);
    if (size < target->size && (count || type->kind == KB_KIND_REFERENCE))
        return kb_errorf(KB_ERR_VALUE, "needs %zu bytes, got %zu", target->size, size);
    if (!tensor->data && count)
        return kb_errorf(KB_ERR_VALUE,
                         "has no memory: it is a placeholder, or its storage was freed");

    bool writable = kb_may_write(type, value);
    if (writable && (value->flags & KB_VALUE_READ_ONLY))
        return kb_errorf(KB_ERR_VALUE,
                         "is writable, but the array is read-only; pass a writable copy, or "
                         "kb.const(%s) if it is only read",
                         frame->name);
    /* Clear the flag left by an overload tried earlier, unless this call packs a value twice. */
    if (!frame->has_shared) value->flags &= (uint16_t)~KB_VALUE_WRITTEN;
    if (writable) value->flags |= KB_VALUE_WRITTEN;
    frame->cost += !(type->flags & KB_TYPE_TO_CONST) !=
                   !(value->flags & (KB_VALUE_READ_ONLY | KB_VALUE_CONST));

    char *data = kb_tensor_start(tensor);
    if (count && (uintptr_t)data & (target->alignment - 1))
        return kb_errorf(KB_ERR_VALUE,
                         "must be aligned to %zu bytes, but starts %zu past such a boundary, as a "
                         "slice can; pass a copy",
                         target->alignment, (size_t)((uintptr_t)data % target->alignment));
    memcpy(to, (void *)&data, sizeof data);
    return kb_frame_note_array(frame, value, writable, to);
}

kb_error *kb_check_readable_now(const kb_stream *on, const kb_value *value)
{
    if (!kb_stream_captures(on) || !(value->flags & KB_VALUE_POOLED)) return NULL;
    return kb_errorf(KB_ERR_VALUE,
                     "would be read at the capture, before the graph has run; pass a number");
}

kb_error *kb_pack_array_copy(kb_frame *frame, const kb_type *type, const kb_value *value, void *to)
{
    const kb_tensor *tensor = value->as.array.tensor;
    if (!kb_tensor_on_host(tensor) || !tensor->data)
        return kb_errorf(KB_ERR_TYPE,
                         "is passed by value, so it needs a host array; copy this one to the host");
    KB_TRY(kb_check_readable_now(frame->on, value));
    KB_TRY(kb_check_dtype(frame, type, value));
    size_t count;
    if (!kb_tensor_measure(tensor, &count))
        return kb_errorf(KB_ERR_VALUE,
                         "is not contiguous; make it so with np.ascontiguousarray(%s)",
                         frame->name);
    bool fits = count * kb_tensor_item_size(tensor) == type->size;
    const kb_type *level = type;
    for (int32_t axis = 0; tensor->ndim > 1 && axis < tensor->ndim && kb_type_is_sequence(level);
         axis++, level = level->element)
        fits &= (size_t)tensor->shape[axis] == level->count;
    if (!fits)
        return kb_errorf(KB_ERR_VALUE, "does not have the shape of the array given, %s",
                         kb_shape_text(frame->arena, tensor->shape, tensor->ndim));
    memcpy(to, kb_tensor_start(tensor), type->size);
    return NULL;
}
