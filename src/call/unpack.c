/* Converts C bytes to kb_values. The user may keep any address in the result, so the allocation
 * that it points into is no longer freed when the module unloads (backend/tracked_memory.h). */
#include "backend/tracked_memory.h"
#include "call/number.h"
#include "call/pack.h"

static kb_value unpack_member(kb_arena *arena, const kb_member *member, const unsigned char *base)
{
    kb_value value = member->bit_size ? kb_bit_field_load(member, base)
                                      : kb_unpack(arena, member->type, base + member->offset);
    if (member->type->kind == KB_KIND_ENUM) value.type = member->type;
    value.name = member->name;
    return value;
}

kb_value kb_unpack(kb_arena *arena, const kb_type *type, const unsigned char *from)
{
    kb_value value = {KB_VALUE_NULL};
    if (type->kind == KB_KIND_SCALAR || type->kind == KB_KIND_ENUM) {
        value = kb_number_load(type->dtype, from);
        if (kb_dtype_is_integer(type->dtype) && type->size == sizeof(void *))
            kb_tracked_forget(value.as.u);
    } else if (kb_type_is_address(type)) {
        memcpy((void *)&value.as.address, from, sizeof value.as.address);
        if (value.as.address) value.kind = KB_VALUE_POINTER;
        kb_tracked_forget((uintptr_t)value.as.address);
    } else if (kb_type_is_sequence(type) || type->kind == KB_KIND_STRUCT) {
        size_t count = kb_type_count(type);
        kb_value *items = kb_alloc(arena, count, sizeof *items);
        for (size_t i = 0; i < count; i++)
            items[i] = type->element
                           ? kb_unpack(arena, type->element, from + i * type->element->size)
                           : unpack_member(arena, &type->members.items[i], from);
        value = (kb_value){type->element ? KB_VALUE_LIST : KB_VALUE_RECORD,
                           type->kind == KB_KIND_VECTOR ? KB_VALUE_READ_ONLY : 0,
                           .as.list = {items, count}};
    }
    if (type->kind == KB_KIND_ENUM || type->kind == KB_KIND_STRUCT) value.type = type;
    return value;
}
