/* Packs pointers and references to anything but an array: streams, strings and containers. */
#include "call/containers.h"
#include "call/number.h"
#include "call/pack.h"

static void store_pointer(void *to, const void *pointer)
{
    memcpy(to, (const void *)&pointer, sizeof pointer);
}

int kb_value_is_stream(const kb_value *value)
{
    /* 0, 1 and 2 are CUDA's default streams. Any other small integer cannot be a handle. */
    if (value->kind == KB_VALUE_INT)
        return value->as.i >= 0 && (value->as.i <= 2 || value->as.i > UINT16_MAX);
    return value->kind == KB_VALUE_STREAM || value->kind == KB_VALUE_POINTER;
}

static kb_error *pack_stream(kb_frame *frame, const kb_value *value, void *to)
{
    /* A stream parameter chooses the call's stream, but a stream in a struct does not. */
    bool is_parameter = frame->depth == 1;
    if (value->kind == KB_VALUE_NULL) {
        KB_APPEND(frame->arena, frame->stream_params, to);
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
    /* Allow a non-const char * inside a list or a struct, where it is common, as in main's argv. */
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
               .name = frame->name, .source = kb_copy(frame->arena, value, sizeof *value)});
    return NULL;
}

bool kb_is_row(const kb_type *item_type, const kb_value *item)
{
    if (item->kind != KB_VALUE_LIST || kb_type_is_address(item_type) ||
        kb_type_is_sequence(item_type))
        return false;
    /* For a struct type, [1, 2] is one struct's members, but a list of whole structs is a row. */
    for (int i = 0; i < KB_MAX_NESTING && item->kind == KB_VALUE_LIST && item->as.list.count; i++)
        item = item->as.list.items;
    return item_type->kind != KB_KIND_STRUCT || item->kind == KB_VALUE_LIST ||
           (item->kind == KB_VALUE_ARRAY && item->as.array.tensor->dtype.code == KB_DTYPE_RECORD) ||
           (item->kind == KB_VALUE_RECORD && (!item->type || kb_type_same(item_type, item->type)));
}

/* Appends a list's items to the temporary's values, flattening nested rows. */
static kb_error *collect(kb_frame *frame, kb_temporary *made, kb_value *list, int depth)
{
    if (made->writable && (list->flags & KB_VALUE_READ_ONLY))
        return kb_errorf(KB_ERR_VALUE,
                         "is writable, but a tuple is read-only; pass a list, or kb.const(%s) if "
                         "it is only read",
                         frame->name);
    const kb_value *first = list->as.list.items;
    bool has_rows = list->as.list.count && kb_is_row(made->item_type, first);
    for (size_t i = 0; i < list->as.list.count; i++) {
        kb_value *item = &list->as.list.items[i];
        bool is_row = has_rows || (item->kind == KB_VALUE_LIST && kb_is_row(made->item_type, item));
        if (!is_row || depth == KB_MAX_NESTING) {
            KB_APPEND(frame->arena, made->values, item);
            continue;
        }
        if (first->kind != item->kind || first->as.list.count != item->as.list.count)
            return kb_errorf(KB_ERR_VALUE, "needs rows of one length");
        size_t offset = made->values.count * made->item_type->size;
        kb_occurrence *place = kb_note_occurrence(frame, made, item, false, offset, NULL);
        KB_TRY(collect(frame, made, item, depth + 1));
        if (place) place->size = made->values.count * made->item_type->size - offset;
    }
    return NULL;
}

static bool has_complex(const kb_value *value, int depth)
{
    for (size_t i = 0;
         value->kind == KB_VALUE_LIST && depth < KB_MAX_NESTING && i < value->as.list.count; i++)
        if (has_complex(&value->as.list.items[i], depth + 1)) return true;
    return value->kind == KB_VALUE_COMPLEX;
}

static bool starts_with_number(const kb_value *list)
{
    return list->as.list.count && list->as.list.items && kb_value_is_number(list->as.list.items);
}

/* Returns a list's item type: `float3 *` takes triples or floats, `float2 *` also complex. */
static const kb_type *item_type_of(kb_arena *arena, const kb_type *target, const kb_value *list)
{
    if (kb_type_as_complex(target).bits && has_complex(list, 0))
        return kb_type_scalar(arena, target->name, kb_type_as_complex(target));
    return starts_with_number(list) ? kb_type_innermost(target) : target;
}

static kb_error *fill(kb_frame *frame, kb_temporary *made, bool is_list)
{
    const kb_type *target = made->pointer->element, *item_type = made->item_type;
    made->size = kb_round_up(made->values.count * item_type->size, target->size);
    /* A table of pointers gets a NULL at its end. */
    size_t size = made->size + (kb_type_is_address(item_type) ? item_type->size : 0);
    /* One spare byte keeps temporaries apart, so that the checker can detect an overrun. */
    made->memory = made->packed_at = kb_alloc_aligned(frame->arena, size + 1, target->alignment);
    made->end = made->memory + size;
    kb_temporary *outer = frame->filling;
    unsigned cost = frame->cost, worst = 0;
    frame->filling = made;
    for (size_t i = 0; i < made->values.count; i++) {
        frame->cost = 0;
        kb_error *err =
            kb_pack(frame, item_type, made->values.items[i], made->memory + i * item_type->size);
        if (err) return is_list ? kb_error_prefix(err, "item %zu ", i) : err;
        if (frame->cost > worst) worst = frame->cost;
    }
    frame->filling = outer;
    frame->cost = cost + worst;
    KB_APPEND(frame->arena, frame->temporaries, made);
    return NULL;
}

/* Copies a container to a temporary, and stores its address at `to`. If `only` is not NULL, the
 * temporary holds that one value: `whole` or its single item. Otherwise it holds all the items. */
static kb_error *pack_container(kb_frame *frame, const kb_type *type, kb_value *whole,
                                kb_value *only, bool writable, void *to)
{
    kb_arena *arena = frame->arena;
    kb_temporary *made = kb_known_temporary(frame, whole, type, writable);
    if (!made) {
        made = KB_NEW(arena, kb_temporary);
        *made = (kb_temporary){type,
                               only ? type->element : item_type_of(arena, type->element, whole),
                               .source = kb_copy(arena, whole, sizeof *whole),
                               frame->name,
                               writable,
                               type->kind == KB_KIND_REFERENCE};
        kb_occurrence *place = kb_note_occurrence(frame, made, whole, true, 0, NULL);
        if (only)
            KB_APPEND(arena, made->values, only);
        else
            KB_TRY(collect(frame, made, whole, 0));
        if (place) place->size = made->values.count * made->item_type->size;
        KB_TRY(fill(frame, made, !only));
    }
    char *memory = (char *)made->memory;
    store_pointer(to, memory);
    KB_APPEND(arena, frame->regions,
              {memory, (size_t)(made->end - made->memory), memory, to, NULL, writable,
               made->for_host, .name = frame->name, .source = made->source, .temporary = made});
    return NULL;
}

static kb_error *pack_list(kb_frame *frame, const kb_type *type, kb_value *list, bool writable,
                           void *to)
{
    bool is_table = kb_type_is_address(type->element);
    if (is_table && starts_with_number(list))
        return kb_pack_refuse(frame->arena, "a list of arrays, or kb.ref(None) to receive one",
                              list->as.list.items);
    /* A table of pointers is usually only read, so accept a tuple. */
    if (is_table && (list->flags & KB_VALUE_READ_ONLY)) writable = false;
    return pack_container(frame, type, list, NULL, writable, to);
}

static kb_error *pack_reference(kb_frame *frame, const kb_type *type, kb_value *value,
                                bool writable, void *to)
{
    bool is_list = value->kind == KB_VALUE_LIST, is_mutable = !(value->flags & KB_VALUE_READ_ONLY);
    bool is_sequence = kb_type_is_sequence(type->element);
    if (is_list && is_mutable && value->as.list.count == 1 &&
        !(is_sequence && type->element->count == 1))
        return pack_container(frame, type, value, value->as.list.items, writable, to);
    if (writable && value->kind != KB_VALUE_RECORD && !(is_list && is_mutable && is_sequence))
        return kb_pack_refuse(frame->arena, "kb.ref(value), whose .value then holds the result",
                              value);
    return pack_container(frame, type, value, value, writable, to);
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
    /* For `T *const &`, an array or an address is the value of the `T *`, not its location. */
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

    /* Refuse a struct with a copy constructor or destructor if a host function may write it. It
     * would be built with no constructor, and the function may destroy or reassign it. */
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
        return pack_container(frame, type, value, value, writable, to);
    return kb_pack_refuse(frame->arena, wanted_for(frame->arena, target), value);
}
