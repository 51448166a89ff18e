/* Results, and what a function changed in the caller's lists and structs. */
#include "backend/taken.h"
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
            kb_taken_forget(value.as.u);
    } else if (kb_type_is_address(type)) {
        memcpy((void *)&value.as.address, from, sizeof value.as.address);
        if (value.as.address) value.kind = KB_VALUE_POINTER;
        kb_taken_forget((uintptr_t)value.as.address);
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

static void replace(kb_value *value, kb_value fresh)
{
    fresh.name = value->name;
    fresh.flags |= KB_VALUE_REPLACED;
    *value = fresh;
}

static void update(kb_arena *arena, const kb_type *type, const unsigned char *before,
                   const unsigned char *now, kb_value *value);

static void update_record(kb_arena *arena, const kb_type *type, const unsigned char *before,
                          const unsigned char *now, kb_value *record)
{
    KB_EACH (member, type->members) {
        bool changed =
            member->bit_size
                ? kb_bit_field_load(member, before).as.u != kb_bit_field_load(member, now).as.u
                : memcmp(before + member->offset, now + member->offset, member->type->size) != 0;
        if (!changed) continue;
        size_t count = record->as.list.count, index = 0;
        while (index < count && !kb_equal(record->as.list.items[index].name, member->name)) index++;
        if (index == count) { /* Part of a union, and left out. */
            kb_value *items = kb_alloc(arena, count + 1, sizeof *items);
            if (count) memcpy(items, record->as.list.items, count * sizeof *items);
            items[count].name = member->name;
            record->as.list.items = items;
            record->as.list.count++;
        }
        kb_value *item = &record->as.list.items[index];
        if (member->bit_size)
            replace(item, unpack_member(arena, member, now));
        else
            update(arena, member->type, before + member->offset, now + member->offset, item);
    }
}

/* Only what changed is replaced, so a pointer that still points to its array stays that array. */
static void update(kb_arena *arena, const kb_type *type, const unsigned char *before,
                   const unsigned char *now, kb_value *value)
{
    if (!memcmp(before, now, type->size)) return;
    bool is_list = value->kind == KB_VALUE_LIST && !(value->flags & KB_VALUE_READ_ONLY);
    if (type->kind == KB_KIND_STRUCT && value->kind == KB_VALUE_RECORD) {
        update_record(arena, type, before, now, value);
    } else if (kb_type_is_sequence(type) && is_list && value->as.list.count == type->count) {
        size_t size = type->element->size;
        for (size_t i = 0; i < type->count; i++)
            update(arena, type->element, before + i * size, now + i * size,
                   &value->as.list.items[i]);
    } else {
        replace(value, kb_unpack(arena, type, now));
    }
}

void kb_apply_update(kb_arena *arena, const kb_update *entry)
{
    size_t size = entry->type->size;
    for (size_t i = 0; i < entry->count; i++)
        update(arena, entry->type, entry->before + i * size, entry->now + i * size,
               entry->values[i]);
}
