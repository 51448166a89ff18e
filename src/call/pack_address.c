/* Pointers and references, to anything but an array. */
#include "call/number.h"
#include "call/pack.h"

typedef KB_LIST(kb_value *) value_list;

static void store_pointer(void *to, const void *pointer)
{
    memcpy(to, (const void *)&pointer, sizeof pointer);
}

int kb_value_is_stream(const kb_value *value)
{
    /* A small integer other than CUDA's three named streams is some other argument. */
    if (value->kind == KB_VALUE_INT)
        return value->as.i >= 0 && (value->as.i <= 2 || value->as.i > UINT16_MAX);
    return value->kind == KB_VALUE_STREAM || value->kind == KB_VALUE_POINTER;
}

static kb_error *pack_stream(kb_frame *frame, const kb_value *value, void *to)
{
    /* Only a parameter chooses the call's stream; a struct's member just holds one. */
    bool is_parameter = frame->depth == 1;
    if (value->kind == KB_VALUE_NULL) {
        KB_APPEND(frame->arena, frame->stream_slots, to);
        return NULL;
    }
    if (!kb_value_is_stream(value)) return kb_pack_refuse(frame->arena, "a stream", value);
    store_pointer(to, value->as.address);
    if (!is_parameter || frame->own_stream || frame->was_given_stream) return NULL;
    frame->was_given_stream = true;
    if (frame->on && value->as.address == frame->stream) return NULL;
    if (frame->ordinal >= 0) KB_APPEND(frame->arena, frame->other_streams, frame->stream);
    frame->stream = value->as.address;
    frame->own_stream = true;
    return NULL;
}

static kb_error *pack_string(kb_frame *frame, const kb_type *type, const kb_value *value, void *to)
{
    const kb_type *target = type->element;
    bool is_bytes =
        target->kind == KB_KIND_VOID ||
        (target->size == 1 && target->kind == KB_KIND_SCALAR && kb_dtype_is_integer(target->dtype));
    if (!is_bytes)
        return kb_pack_refuse(frame->arena, kb_format(frame->arena, "an array of %s", target->name),
                              value);
    /* Within a list or a struct, as in main's argv, text is char * by habit. */
    if (kb_may_write(type, value) && frame->depth == 1)
        return kb_errorf(KB_ERR_VALUE,
                         "is writable, but a string is read-only; pass a bytearray, or "
                         "kb.const(%s) if it is only read",
                         frame->name);
    char *copy = kb_copy(frame->arena, value->as.string.text, value->as.string.size);
    store_pointer(to, copy);
    frame->cost += !(target->flags & KB_TYPE_CHAR);
    KB_APPEND(frame->arena, frame->regions,
              {copy, value->as.string.size + 1, copy, to, .for_host = target->flags & KB_TYPE_CHAR,
               .name = frame->name});
    return NULL;
}

/* A list that is passed twice is one memory, as an array is. */
static kb_error *join_repeated(const kb_frame *frame, const kb_type *target, kb_region *region)
{
    KB_EACH (other, frame->regions) {
        if (other->items != region->items) continue;
        if (kb_type_same(other->unit, region->unit) && other->size == region->size &&
            other->for_host == region->for_host &&
            (uintptr_t)other->start % target->alignment == 0) {
            region->start = region->pointer = other->start;
            break;
        }
        if (other->writable && region->writable)
            return kb_errorf(
                KB_ERR_VALUE,
                "is also passed as '%s', of another type, and both are writable; pass a copy",
                other->name);
    }
    return NULL;
}

/* Lays the values, which are those of `whole`, out as an array of `unit`, and points `to` at it. */
static kb_error *pack_temporary(kb_frame *frame, const kb_type *type, const kb_type *unit,
                                const kb_value *whole, value_list values, bool writable,
                                bool is_list, void *to)
{
    kb_arena *arena = frame->arena;
    /* Whole targets, and one more of zeros to end a table such as argv. */
    size_t used = values.count * unit->size, size = kb_round_up(used, type->element->size) +
                                                    (kb_type_is_address(unit) ? unit->size : 0);
    /* The spare byte parts it from the next, so that a checked call sees an overrun. */
    unsigned char *memory = kb_alloc_aligned(arena, size + 1, type->element->alignment);
    unsigned cost = frame->cost, worst = 0;
    for (size_t i = 0; i < values.count; i++) {
        frame->cost = 0;
        kb_error *err = kb_pack(frame, unit, values.items[i], memory + i * unit->size);
        if (err) return is_list ? kb_error_prefix(err, "item %zu ", i) : err;
        if (frame->cost > worst) worst = frame->cost;
    }
    frame->cost = cost + worst;
    kb_region region = {(char *)memory,
                        size,
                        (char *)memory,
                        to,
                        NULL,
                        writable,
                        type->kind == KB_KIND_REFERENCE,
                        .name = frame->name,
                        .unit = unit};
    bool has_items = whole->kind == KB_VALUE_LIST || whole->kind == KB_VALUE_RECORD;
    if (frame->depth == 1 && has_items && whole->as.list.count) {
        region.items = whole->as.list.items;
        KB_TRY(join_repeated(frame, type->element, &region));
    }
    memory = (unsigned char *)region.start;
    store_pointer(to, memory);
    KB_APPEND(arena, frame->regions, region);
    if (writable)
        KB_APPEND(arena, frame->updates,
                  {unit, values.items, values.count, memory, kb_copy(arena, memory, used)});
    return NULL;
}

static kb_error *pack_one(kb_frame *frame, const kb_type *type, const kb_value *whole,
                          kb_value *value, bool writable, void *to)
{
    value_list one = {0};
    KB_APPEND(frame->arena, one, value);
    return pack_temporary(frame, type, type->element, whole, one, writable, false, to);
}

static kb_error *collect(kb_frame *frame, kb_value *list, bool flatten, bool writable,
                         value_list *out, int depth)
{
    if (writable && (list->flags & KB_VALUE_READ_ONLY))
        return kb_errorf(KB_ERR_VALUE,
                         "is writable, but a tuple is read-only; pass a list, or kb.const(%s) if "
                         "it is only read",
                         frame->name);
    for (size_t i = 0; i < list->as.list.count; i++) {
        kb_value *item = &list->as.list.items[i];
        const kb_value *first = list->as.list.items;
        bool is_row = item->kind == KB_VALUE_LIST || first->kind == KB_VALUE_LIST;
        if (!flatten || !is_row || depth == KB_MAX_NESTING) {
            KB_APPEND(frame->arena, *out, item);
            continue;
        }
        if (first->kind != item->kind || first->as.list.count != item->as.list.count)
            return kb_errorf(KB_ERR_VALUE, "needs rows of one length");
        KB_TRY(collect(frame, item, flatten, writable, out, depth + 1));
    }
    return NULL;
}

static kb_error *pack_list(kb_frame *frame, const kb_type *type, kb_value *list, bool writable,
                           void *to)
{
    /* For a float3 *, either triples or plain floats. */
    const kb_type *unit = type->element;
    if (unit->kind == KB_KIND_POINTER && list->as.list.count &&
        kb_value_is_number(list->as.list.items))
        return kb_pack_refuse(frame->arena, "a list of arrays, or kb.ref(None) to receive one",
                              list->as.list.items);
    if (list->as.list.count && kb_value_is_number(list->as.list.items))
        unit = kb_type_innermost(unit);
    bool is_table = kb_type_is_address(unit);
    /* A table of arrays is usually only read, so a tuple serves. */
    if (is_table && (list->flags & KB_VALUE_READ_ONLY)) writable = false;
    value_list values = {0};
    KB_TRY(collect(frame, list, !is_table && !kb_type_is_sequence(unit), writable, &values, 0));
    return pack_temporary(frame, type, unit, list, values, writable, true, to);
}

static kb_error *pack_reference(kb_frame *frame, const kb_type *type, kb_value *value,
                                bool writable, void *to)
{
    bool is_list = value->kind == KB_VALUE_LIST, is_mutable = !(value->flags & KB_VALUE_READ_ONLY);
    bool is_sequence = kb_type_is_sequence(type->element);
    if (is_list && is_mutable && value->as.list.count == 1 &&
        !(is_sequence && type->element->count == 1))
        return pack_one(frame, type, value, value->as.list.items, writable, to);
    if (writable && value->kind != KB_VALUE_RECORD && !(is_list && is_mutable && is_sequence))
        return kb_pack_refuse(frame->arena, "kb.ref(value), whose .value then holds the result",
                              value);
    return pack_one(frame, type, value, value, writable, to);
}

static const char *wanted_for(kb_arena *arena, const kb_type *target)
{
    if (target->kind == KB_KIND_STRUCT)
        return kb_format(arena, "a %s, a dict or an array", target->name);
    if (target->kind == KB_KIND_POINTER) return "a list of arrays, or kb.ref(None) to receive one";
    return kb_format(arena, "an array of %s, a list or a kb.ref (a raw address goes in kb.pointer)",
                     kb_dtype_name(kb_type_innermost(target)->dtype));
}

kb_error *kb_pack_address(kb_frame *frame, const kb_type *type, kb_value *value, void *to)
{
    const kb_type *target = type->element;
    if (type->flags & KB_TYPE_STREAM) return pack_stream(frame, value, to);
    bool is_reference = type->kind == KB_KIND_REFERENCE;
    /* For `T *const &`, an array or an address is the referent. */
    bool is_referent = is_reference && target->kind == KB_KIND_POINTER;
    if (value->kind == KB_VALUE_ARRAY && target->kind != KB_KIND_OPAQUE && !is_referent)
        return kb_pack_array(frame, type, value, to);
    if (value->kind == KB_VALUE_POINTER && !is_referent) {
        store_pointer(to, value->as.address);
        frame->has_raw_pointer = true;
        return NULL;
    }
    bool writable = kb_may_write(type, value);
    if (is_reference) return pack_reference(frame, type, value, writable, to);
    if (value->kind == KB_VALUE_NULL) {
        frame->has_null_pointer = true;
        return NULL;
    }
    if (value->kind == KB_VALUE_STRING && target->kind != KB_KIND_OPAQUE)
        return pack_string(frame, type, value, to);

    /* A host function may destroy or reassign an object that was never constructed. */
    bool constructible =
        target->kind != KB_KIND_OPAQUE && target->kind != KB_KIND_VOID &&
        !(target->kind == KB_KIND_STRUCT && (target->flags & KB_TYPE_INDIRECT) && writable &&
          frame->signature && !(frame->signature->flags & KB_SIGNATURE_KERNEL));
    if (!constructible)
        return kb_pack_refuse(frame->arena,
                              target->kind == KB_KIND_VOID ? "an array" : "a kb.pointer or None",
                              value);
    if (value->kind == KB_VALUE_LIST) return pack_list(frame, type, value, writable, to);
    if (value->kind == KB_VALUE_RECORD && target->kind == KB_KIND_STRUCT)
        return pack_one(frame, type, value, value, writable, to);
    return kb_pack_refuse(frame->arena, wanted_for(frame->arena, target), value);
}
