/* Writes a function's changes back to the caller's lists and structs. */
#include "call/containers.h"
#include "call/number.h"
#include "call/pack.h"

static void replace(kb_value *value, kb_value fresh)
{
    fresh.name = value->name;
    fresh.flags |= KB_VALUE_REPLACED;
    *value = fresh;
}

/* Turns pointers to the call's short-lived copies into the caller's original values. */
static void restore_sources(const kb_frame *frame, const kb_type *type, kb_value *value)
{
    for (size_t i = 0; kb_value_is_container(value) && i < value->as.list.count; i++)
        restore_sources(frame, type->element ? type->element : type->members.items[i].type,
                        &value->as.list.items[i]);
    if (value->kind != KB_VALUE_POINTER) return;
    KB_EACH (region, frame->regions) {
        const kb_temporary *copy = region->temporary;
        /* Skip references: the source may be a default argument, which the caller must not get. */
        if (!region->source || region->pointer != value->as.address ||
            (copy && !kb_type_same(copy->pointer, type)) || type->kind != KB_KIND_POINTER)
            continue;
        replace(value, *region->source);
        if (copy) value->flags |= KB_VALUE_SHARED;
        return;
    }
}

kb_value kb_frame_unpack(const kb_frame *frame, const kb_type *type, const unsigned char *from)
{
    kb_value value = kb_unpack(frame->arena, type, from);
    if (frame->regions.count) restore_sources(frame, type, &value);
    return value;
}

static void update(const kb_frame *frame, const kb_type *type, const unsigned char *before,
                   const unsigned char *now, kb_value *value);

static bool has_changed(const kb_member *member, const unsigned char *before,
                        const unsigned char *now)
{
    return member->bit_size
               ? kb_bit_field_load(member, before).as.u != kb_bit_field_load(member, now).as.u
               : memcmp(before + member->offset, now + member->offset, member->type->size) != 0;
}

void kb_update_member(const kb_frame *frame, const kb_member *member, const unsigned char *before,
                      const unsigned char *now, kb_value *value)
{
    if (!member->bit_size)
        update(frame, member->type, before + member->offset, now + member->offset, value);
    else if (has_changed(member, before, now))
        replace(value, kb_bit_field_load(member, now));
}

static kb_value *item_named(const kb_value *record, const char *name)
{
    for (size_t i = 0; i < record->as.list.count; i++)
        if (kb_equal(record->as.list.items[i].name, name)) return &record->as.list.items[i];
    return NULL;
}

static void update_record(const kb_frame *frame, const kb_type *type, const unsigned char *before,
                          const unsigned char *now, kb_value *record)
{
    KB_EACH (member, type->members) {
        kb_value *item = has_changed(member, before, now) ? item_named(record, member->name) : NULL;
        if (item) kb_update_member(frame, member, before, now, item);
    }
    /* Add the changed union members that the record lacks. This moves the items, so do it last. */
    KB_EACH (member, type->members) {
        if (!(member->flags & KB_MEMBER_OVERLAPS) || !has_changed(member, before, now) ||
            item_named(record, member->name))
            continue;
        size_t count = record->as.list.count++;
        kb_value *items = kb_alloc(frame->arena, count + 1, sizeof *items);
        if (count) memcpy(items, record->as.list.items, count * sizeof *items);
        items[count].name = member->name;
        record->as.list.items = items;
        kb_update_member(frame, member, before, now, &items[count]);
    }
}

/* Replaces only the values that changed, so an unchanged pointer remains the caller's array. */
static void update(const kb_frame *frame, const kb_type *type, const unsigned char *before,
                   const unsigned char *now, kb_value *value)
{
    if (!memcmp(before, now, type->size)) return;
    bool is_list = value->kind == KB_VALUE_LIST && !(value->flags & KB_VALUE_READ_ONLY);
    if (type->kind == KB_KIND_STRUCT && value->kind == KB_VALUE_RECORD) {
        update_record(frame, type, before, now, value);
    } else if (kb_type_is_sequence(type) && is_list && value->as.list.count == type->count) {
        size_t size = type->element->size;
        for (size_t i = 0; i < type->count; i++)
            update(frame, type->element, before + i * size, now + i * size,
                   &value->as.list.items[i]);
    } else if (value->kind == KB_VALUE_COMPLEX && kb_type_as_complex(type).bits) {
        replace(value, kb_number_load(kb_type_as_complex(type), now));
    } else {
        replace(value, kb_frame_unpack(frame, type, now));
    }
}

/* Unpacks a new list shaped like `row`, from item *index on, and marks those items as done. */
static kb_value fresh_row(const kb_frame *frame, kb_temporary *copy, const kb_value *row,
                          size_t *index)
{
    const kb_type *type = copy->item_type;
    size_t count = row->as.list.count;
    kb_value *items = kb_alloc(frame->arena, count, sizeof *items);
    for (size_t i = 0; i < count && *index < copy->values.count; i++) {
        if (kb_is_row(type, &row->as.list.items[i])) {
            items[i] = fresh_row(frame, copy, &row->as.list.items[i], index);
            continue;
        }
        items[i] = kb_frame_unpack(frame, type, copy->memory + *index * type->size);
        copy->values.items[(*index)++] = NULL;
    }
    return (kb_value){KB_VALUE_LIST, .as.list = {items, count}};
}

/* In `[[0, 0]] * 2`, one Python list stands for two rows in C. If the rows differ after the call,
 * the second gets a list of its own. */
static void separate_copies(const kb_frame *frame, kb_temporary *copy)
{
    size_t done = 0;
    KB_EACH (each, copy->places.list) {
        const kb_occurrence *place = *each, *original = place->original;
        if (!original || place->offset < done) continue;
        done = place->offset + place->size;
        const unsigned char *now = copy->memory + place->offset;
        if (place->size == original->size &&
            !memcmp(now, original->in->memory + original->offset, place->size))
            continue;
        size_t index = place->offset / copy->item_type->size;
        replace(place->value, place->type ? kb_frame_unpack(frame, place->type, now)
                                          : fresh_row(frame, copy, place->value, &index));
    }
}

void kb_write_back(const kb_frame *frame, kb_temporary *copy)
{
    const kb_type *type = copy->item_type;
    separate_copies(frame, copy);
    for (size_t i = 0; i < copy->values.count; i++) {
        kb_value *value = copy->values.items[i];
        size_t at = i * type->size;
        if (value) update(frame, type, copy->before + at, copy->memory + at, value);
    }
}
