/* Packs a frame's arguments, and the types that are passed by value. */
#include "call/pack.h"

#include "call/containers.h"
#include "call/number.h"
#include "call/tensor_call.h"

kb_error *kb_pack_refuse(kb_arena *arena, const char *wanted, const kb_value *value)
{
    static const char *const kinds[] = {
        "None",         "a bool",   "an integer", "an integer", "a float", "a complex number",
        "a kb.pointer", "a stream", "a string",   "an array",   "a list",  "a dict"};
    if (value->kind == KB_VALUE_REFUSED)
        return kb_errorf(value->flags == KB_ERR_VALUE ? KB_ERR_VALUE : KB_ERR_TYPE, "%s",
                         value->as.string.text);
    const char *got = value->kind < KB_COUNT(kinds) ? kinds[value->kind] : value->as.string.text;
    if (value->kind == KB_VALUE_TEXTURE) got = "a texture";
    if (value->type) got = kb_format(arena, "a %s", value->type->name);
    if (value->kind == KB_VALUE_LIST && (value->flags & KB_VALUE_READ_ONLY)) got = "a tuple";
    return kb_errorf(KB_ERR_TYPE, "needs %s, got %s", wanted, got);
}

/* Ranks a conversion, to choose an overload. Python's int and float count as int and double. */
static unsigned conversion_cost(const kb_type *type, const kb_value *value)
{
    if ((type->kind == KB_KIND_ENUM) != (value->type != NULL)) return 4;
    kb_dtype own = value->dtype, wanted = type->dtype;
    if (!own.bits) {
        static const kb_dtype literals[] = {[KB_VALUE_BOOL] = {KB_DTYPE_BOOL, 8, 1},
                                            [KB_VALUE_INT] = {KB_DTYPE_INT, 32, 1},
                                            [KB_VALUE_UINT] = {KB_DTYPE_UINT, 64, 1},
                                            [KB_VALUE_FLOAT] = {KB_DTYPE_FLOAT, 64, 1},
                                            [KB_VALUE_COMPLEX] = {KB_DTYPE_COMPLEX, 128, 1}};
        own = literals[value->kind];
    }
    if (value->type || kb_dtype_equal(own, wanted)) return 0;
    if (own.code == wanted.code) return wanted.bits >= 32 ? 1 : 2;
    return kb_dtype_is_integer(own) && kb_dtype_is_integer(wanted) ? 2 : wanted.bits == 64 ? 3 : 4;
}

/* Returns the dtype to store `value` as. An enum of unknown sign accepts both signs' ranges. */
static kb_dtype dtype_for(const kb_type *type, const kb_value *value)
{
    kb_dtype dtype = type->dtype;
    if (type->kind == KB_KIND_ENUM && !(type->flags & (KB_TYPE_SIGNED | KB_TYPE_UNSIGNED)))
        dtype.code = value->kind == KB_VALUE_INT && value->as.i < 0 ? KB_DTYPE_INT : KB_DTYPE_UINT;
    return dtype;
}

static kb_error *pack_number(kb_frame *frame, const kb_type *type, const kb_value *value, void *to)
{
    kb_value element;
    if (value->kind == KB_VALUE_ARRAY) {
        const kb_tensor *tensor = value->as.array.tensor;
        if (tensor->ndim || !kb_tensor_on_host(tensor) || !tensor->data ||
            !kb_dtype_spelling(tensor->dtype))
            return kb_errorf(
                KB_ERR_TYPE,
                "needs a number, got an array; check the order of the arguments, or use .item()");
        KB_TRY(kb_check_readable_now(frame->on, value));
        element = kb_number_load(tensor->dtype, kb_tensor_start(tensor));
        value = &element;
    } else if (value->kind == KB_VALUE_STRING && (type->flags & KB_TYPE_CHAR) &&
               value->as.string.size == 1) {
        memcpy(to, value->as.string.text, 1);
        return NULL;
    } else if (value->kind == KB_VALUE_TEXTURE && type->kind == KB_KIND_SCALAR &&
               kb_dtype_equal(type->dtype, (kb_dtype){KB_DTYPE_UINT, 64, 1})) {
        kb_texture *texture = value->as.address;
        unsigned long long handle;
        KB_TRY(kb_texture_handle(texture, frame->signature, &handle));
        memcpy(to, &handle, sizeof handle);
        KB_APPEND(frame->arena, frame->textures, texture);
        return NULL;
    }
    if (!kb_value_is_number(value) ||
        (type->kind == KB_KIND_ENUM && value->type && !kb_type_same(type, value->type)))
        return kb_pack_refuse(frame->arena,
                              type->kind == KB_KIND_ENUM
                                  ? kb_format(frame->arena, "a %s or an integer", type->name)
                                  : "a number",
                              value);
    frame->cost += conversion_cost(type, value);
    frame->made_float |= value->kind < KB_VALUE_FLOAT && !kb_dtype_is_integer(type->dtype);
    return kb_number_store(value, dtype_for(type, value), 0, to);
}

static kb_error *pack_sequence(kb_frame *frame, const kb_type *type, kb_value *value,
                               unsigned char *to)
{
    const kb_type *element = type->element;
    bool is_dim3 = type->flags & KB_TYPE_DIM3;
    if (value->kind == KB_VALUE_ARRAY && !is_dim3)
        return kb_pack_array_copy(frame, type, value, to);
    if (value->kind == KB_VALUE_STRING && (element->flags & KB_TYPE_CHAR)) {
        if (value->as.string.size >= type->count)
            return kb_errorf(KB_ERR_VALUE, "holds %zu characters and a terminator, got %zu",
                             type->count - 1, value->as.string.size);
        memcpy(to, value->as.string.text, value->as.string.size);
        return NULL;
    }
    if (value->kind == KB_VALUE_COMPLEX && kb_type_as_complex(type).bits) { /* cuComplex */
        frame->cost++;
        return pack_number(frame, &(kb_type){KB_KIND_SCALAR, .dtype = kb_type_as_complex(type)},
                           value, to);
    }
    bool is_list = value->kind == KB_VALUE_LIST;
    if (!is_list && !(is_dim3 && kb_value_is_number(value)))
        return kb_pack_refuse(frame->arena,
                              is_dim3
                                  ? "an integer or a tuple"
                                  : kb_format(frame->arena, "a tuple of %zu values", type->count),
                              value);
    size_t count = is_list ? value->as.list.count : 1;
    if (is_dim3 ? count < 1 || count > 3 : count != type->count)
        return kb_errorf(KB_ERR_VALUE, "needs %s%zu values, got %zu", is_dim3 ? "1 to " : "",
                         type->count, count);
    frame->cost += is_list ? 0 : 5;
    for (size_t i = 0; i < type->count; i++) {
        kb_value one = {KB_VALUE_INT, .as.i = 1};
        kb_error *err = kb_pack(frame, element,
                                i >= count ? &one
                                : is_list  ? &value->as.list.items[i]
                                           : value,
                                to + i * element->size);
        if (err) return kb_error_prefix(err, "item %zu ", i);
    }
    return NULL;
}

static kb_error *pack_member(kb_frame *frame, const kb_member *member, kb_value *value,
                             unsigned char *base)
{
    const char *outer = frame->name;
    frame->name = member->name;
    kb_error *err;
    if (!member->bit_size) {
        /* Clear any bytes left by another member of a union. */
        memset(base + member->offset, 0, member->type->size);
        err = kb_pack(frame, member->type, value, base + member->offset);
    } else {
        err = kb_value_is_number(value) ? kb_bit_field_store(value, member, base)
                                        : kb_pack_refuse(frame->arena, "an integer", value);
    }
    frame->name = outer;
    return err ? kb_error_prefix(err, "member '%s' (%s) ", member->name, member->type->name) : NULL;
}

/* Returns the member that `item` fills, or NULL. A list fills only the first member of a union. */
static const kb_member *member_for(const kb_type *type, const kb_value *whole, const kb_value *item,
                                   const kb_member *previous)
{
    if (whole->kind == KB_VALUE_RECORD) {
        /* Search from the end, since a derived class's members hide those of its base. */
        for (size_t i = type->members.count; item->name && i--;)
            if (kb_equal(type->members.items[i].name, item->name)) return &type->members.items[i];
        return NULL;
    }
    KB_EACH (member, type->members)
        if ((!previous || member > previous) && !(member->flags & KB_MEMBER_ALTERNATIVE))
            return member;
    return NULL;
}

kb_error *kb_pack_members(kb_frame *frame, const kb_type *type, kb_value *value, bool *given,
                          kb_union_writes *writes, unsigned char *to)
{
    const kb_member *member = NULL;
    for (size_t i = 0; i < value->as.list.count; i++) {
        kb_value *item = &value->as.list.items[i];
        member = member_for(type, value, item, member);
        if (!member && value->kind == KB_VALUE_LIST)
            return kb_errorf(KB_ERR_TYPE, "takes %zu values, got %zu", i, value->as.list.count);
        if (!member)
            return kb_errorf(KB_ERR_TYPE, "has no member '%s'", item->name ? item->name : "");
        KB_TRY(pack_member(frame, member, item, to));
        if (given) given[member - type->members.items] = true;
        if (!(member->flags & KB_MEMBER_OVERLAPS)) continue;
        size_t size = member->bit_size ? kb_bit_field_span(member) : member->type->size;
        KB_APPEND(frame->arena, *writes,
                  {member, item, kb_copy(frame->arena, to, member->offset + size)});
    }
    return NULL;
}

static kb_error *pack_struct(kb_frame *frame, const kb_type *type, kb_value *value,
                             unsigned char *to)
{
    enum { BY_POSITION_COST = 64 }; /* So a tuple prefers a vector overload to a struct. */
    if (value->kind == KB_VALUE_ARRAY) return kb_pack_array_copy(frame, type, value, to);
    if (!kb_value_is_container(value) || (value->type && !kb_type_same(type, value->type)))
        return kb_pack_refuse(frame->arena, kb_format(frame->arena, "a %s or a dict", type->name),
                              value);
    bool by_position = value->kind == KB_VALUE_LIST;
    bool *given = kb_alloc(frame->arena, type->members.count, sizeof *given);
    kb_union_writes writes = {0};
    frame->cost += by_position ? BY_POSITION_COST : 0;
    KB_TRY(kb_pack_members(frame, type, value, given, &writes, to));
    KB_EACH (member, type->members)
        if (!given[member - type->members.items] &&
            !(member->flags & (by_position ? KB_MEMBER_ALTERNATIVE : KB_MEMBER_OVERLAPS)))
            return kb_errorf(KB_ERR_TYPE, "needs a value for its member '%s'", member->name);
    return writes.count > 1 ? kb_union_merge(&writes, NULL, to) : NULL;
}

kb_error *kb_pack(kb_frame *frame, const kb_type *type, kb_value *value, void *to)
{
    if (value->kind == KB_VALUE_REFUSED) return kb_pack_refuse(frame->arena, "", value);
    if (type->kind == KB_KIND_SCALAR || type->kind == KB_KIND_ENUM)
        return pack_number(frame, type, value, to);
    if (type->kind == KB_KIND_OBJECT || (type->flags & KB_TYPE_TENSOR))
        return kb_pack_boxed(frame, type, value, to);
    if (frame->depth > 2 * KB_MAX_NESTING) return kb_errorf(KB_ERR_VALUE, "is nested too deeply");
    if (!kb_type_is_address(type) && (frame->has_shared || (value->flags & KB_VALUE_SHARED))) {
        kb_temporary *in = frame->filling;
        kb_note_occurrence(frame, in, value, false,
                           in ? (size_t)((unsigned char *)to - in->memory) : 0, type);
    }
    frame->depth++;
    kb_error *err =
        kb_type_is_address(type)    ? kb_pack_address(frame, type, value, to)
        : kb_type_is_sequence(type) ? pack_sequence(frame, type, value, to)
        : type->kind == KB_KIND_STRUCT
            ? pack_struct(frame, type, value, to)
            : kb_errorf(KB_ERR_TYPE, "is a %s, which only C++ can construct", type->name);
    frame->depth--;
    return err;
}

kb_error *kb_frame_pack(kb_frame *frame)
{
    static const kb_value current_stream = {KB_VALUE_NULL};
    const kb_params *params = &frame->signature->params;
    size_t used = 0;
    for (size_t i = 0; i < params->count; i++) {
        const kb_param *param = &params->items[i];
        const kb_type *type = param->type;
        if (type->size <= 16 && used < KB_INLINE_BYTES) {
            frame->args[i] = memset(frame->inline_bytes + used, 0, 16);
            used += 16;
        } else {
            frame->args[i] = kb_alloc_aligned(frame->arena, type->size, type->alignment);
        }
        frame->name = *param->name ? param->name : "x";
        kb_error *err =
            kb_pack(frame, type, frame->values[i] ? frame->values[i] : (kb_value *)&current_stream,
                    frame->args[i]);
        if (err && *param->name)
            return kb_error_prefix(err, "argument '%s' (%s) ", param->name, param->spelling);
        if (err) return kb_error_prefix(err, "argument %zu (%s) ", i + 1, param->spelling);
    }
    if (frame->tensors.count) kb_frame_place_tensors(frame);
    return frame->temporaries.count ? kb_frame_join(frame) : NULL;
}
