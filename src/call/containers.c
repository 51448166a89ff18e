#include "call/containers.h"

#include <stdlib.h>

static const char *key_of(kb_arena *arena, const kb_value *container)
{
    return kb_format(arena, "%p", (void *)container->as.list.items);
}

static bool same_container(const kb_value *a, const kb_value *b)
{
    return kb_value_is_container(a) && a->kind == b->kind && a->as.list.items == b->as.list.items;
}

kb_occurrence *kb_note_occurrence(kb_frame *frame, kb_temporary *in, kb_value *container,
                                  bool is_whole, size_t offset, const kb_type *type)
{
    frame->has_shared |= (container->flags & KB_VALUE_SHARED) != 0;
    if (!frame->has_shared || !in || !kb_value_is_container(container) ||
        !container->as.list.count || (container->flags & KB_VALUE_READ_ONLY) ||
        (!is_whole && !offset && same_container(container, in->source)))
        return NULL;
    kb_arena *arena = frame->arena;
    kb_occurrences **all =
        (kb_occurrences **)kb_map_at(arena, &frame->places, key_of(arena, container));
    if (!*all) *all = KB_NEW(arena, kb_occurrences);
    in->has_repeats |= (*all)->list.count && (*all)->list.items[(*all)->list.count - 1]->in == in;
    kb_occurrence *place = KB_NEW(arena, kb_occurrence);
    *place =
        (kb_occurrence){in, offset, type ? type->size : 0, type, is_whole ? NULL : container, *all};
    KB_APPEND(arena, (*all)->list, place);
    KB_APPEND(arena, in->places.list, place);
    return place;
}

kb_temporary *kb_known_temporary(kb_frame *frame, const kb_value *container, const kb_type *pointer,
                                 bool writable)
{
    const kb_occurrences *all = frame->has_shared && kb_value_is_container(container)
                                    ? kb_map_get(&frame->places, key_of(frame->arena, container))
                                    : NULL;
    for (size_t i = 0; all && i < all->list.count; i++) {
        kb_temporary *known = all->list.items[i]->in;
        if (!all->list.items[i]->value && known->writable == writable &&
            known->pointer->kind == pointer->kind && known->pointer->element == pointer->element)
            return known;
    }
    return NULL;
}

static unsigned char *address_of(const kb_occurrence *place)
{
    return place->in->memory + place->offset;
}

static const kb_type *leaf_of(const kb_occurrence *place)
{
    return kb_type_innermost(place->type ? place->type : place->in->item_type);
}

/* Returns whether a container packs to the same bytes in both places, as for int and unsigned. */
static bool packs_alike(kb_arena *arena, const kb_occurrence *first, const kb_occurrence *second)
{
    const kb_type *a = leaf_of(first), *b = leaf_of(second);
    if (first->size != second->size || a->size != b->size) return false;
    if (a->dtype.bits && b->dtype.bits)
        return kb_dtype_equal(a->dtype, b->dtype) ||
               (kb_dtype_is_integer(a->dtype) && kb_dtype_is_integer(b->dtype));
    if (kb_type_same(a, b)) return true;
    if (kb_type_holds_address(a) || kb_type_holds_address(b)) return false;
    KB_EACH (member, a->members)
        if (member->bit_size) return false; /* kb_type_layout leaves bit-fields out. */
    kb_text ours = kb_text_new(arena), theirs = kb_text_new(arena);
    kb_type_layout(a, &ours);
    kb_type_layout(b, &theirs);
    return kb_equal(ours.data, theirs.data);
}

/* Returns whether `inner` is a slice of the list that contains `start`: both have the same objects
 * from `start` on. A list that repeats one object, as `[x] * n` does, never counts as a slice. */
static bool is_slice(const kb_temporary *inner, const kb_occurrence *start)
{
    const kb_temporary *outer = start->in;
    size_t first = start->offset / outer->item_type->size;
    if (inner->has_repeats || inner->item_type->size != outer->item_type->size ||
        start->offset % outer->item_type->size || first + inner->values.count > outer->values.count)
        return false;
    for (size_t i = 0; i < inner->values.count; i++) {
        const kb_value *a = inner->values.items[i], *b = outer->values.items[first + i];
        if (a != b && !same_container(a, b)) return false;
    }
    return true;
}

/* Returns where `inner` also occurs in a temporary whose final address is known; or NULL. */
static const kb_occurrence *find_enclosing(kb_arena *arena, const kb_temporary *inner)
{
    KB_EACH (own, inner->places.list) {
        bool is_all = (*own)->size == inner->values.count * inner->item_type->size;
        for (size_t i = 0; !(*own)->offset && i < (*own)->all->list.count; i++) {
            const kb_occurrence *other = (*own)->all->list.items[i];
            if (other->in->root && other->offset + inner->size <= other->in->size &&
                (uintptr_t)address_of(other) % inner->pointer->element->alignment == 0 &&
                packs_alike(arena, *own, other) && (is_all || is_slice(inner, other)))
                return other;
        }
    }
    return NULL;
}

static int largest_first(const void *left, const void *right)
{
    const kb_temporary *a = *(kb_temporary *const *)left, *b = *(kb_temporary *const *)right;
    size_t x = a->pointer->element->alignment, y = b->pointer->element->alignment;
    return a->size != b->size ? (a->size < b->size) - (a->size > b->size) : (x < y) - (x > y);
}

typedef KB_LIST(kb_temporary *) temporaries;

/* Returns an address's new location if it is in a moved temporary, and otherwise the address. */
static void *relocated(const temporaries *moved, void *address)
{
    KB_EACH (each, *moved) {
        size_t offset = (uintptr_t)address - (uintptr_t)(*each)->packed_at;
        if (offset < (*each)->size) return (*each)->memory + offset;
    }
    return address;
}

static void move_inward(kb_frame *frame)
{
    size_t count = frame->temporaries.count;
    kb_temporary **sorted =
        kb_copy(frame->arena, (void *)frame->temporaries.items, count * sizeof(kb_temporary *));
    qsort((void *)sorted, count, sizeof(kb_temporary *), largest_first);
    temporaries moved = {0};
    for (size_t i = 0; i < count; i++) {
        kb_temporary *inner = sorted[i];
        const kb_occurrence *enclosing = find_enclosing(frame->arena, inner);
        inner->root = enclosing ? enclosing->in->root : inner;
        if (!enclosing) continue;
        inner->memory = address_of(enclosing);
        inner->root->for_host &= inner->for_host; /* Merged temporaries are staged all or none. */
        KB_APPEND(frame->arena, moved, inner);
    }
    KB_EACH (slot, frame->stream_params) *slot = relocated(&moved, *slot);
    KB_EACH (region, frame->regions) {
        const kb_temporary *own = region->temporary;
        region->slot = relocated(&moved, region->slot);
        if (!own) continue;
        region->start = region->pointer = (char *)own->memory;
        region->size = kb_least(region->size, (size_t)(own->root->end - own->memory));
        region->for_host = own->root->for_host;
        memcpy(region->slot, (void *)&region->pointer, sizeof region->pointer);
    }
}

/* Chooses the writable place to write back to a container, preferring a whole temporary. */
static const kb_occurrence *main_place(const kb_occurrences *all)
{
    const kb_occurrence *found = NULL;
    KB_EACH (place, all->list)
        if ((*place)->in->writable && (!found || (found->value && !(*place)->value)))
            found = *place;
    return found;
}

/* Sets `original` in a container's other writable places. Fails if they are in two arguments. */
static kb_error *find_originals(kb_arena *arena, const kb_occurrences *all)
{
    const kb_occurrence *first = main_place(all);
    KB_EACH (each, all->list) {
        kb_occurrence *place = *each;
        const kb_temporary *in = place->in;
        if (!in->writable || address_of(place) == address_of(first)) continue;
        place->original = first;
        if (place->value && in->root == first->in->root) continue;
        return kb_errorf(
            KB_ERR_VALUE, "argument '%s' (%s) %s '%s', %s, and both are writable; pass a copy",
            in->name, in->pointer->name,
            place->value   ? "has a part that is also in"
            : first->value ? "is also part of"
                           : "is also passed as",
            first->in->name,
            packs_alike(arena, place, first) ? "laid out so that the two cannot overlap"
                                             : "of another type");
    }
    return NULL;
}

kb_error *kb_frame_join(kb_frame *frame)
{
    if (frame->has_shared) move_inward(frame);
    KB_EACH (each, frame->temporaries) {
        kb_temporary *own = *each;
        KB_EACH (place, own->places.list)
            if (*place == (*place)->all->list.items[0])
                KB_TRY(find_originals(frame->arena, (*place)->all));
        if (!own->writable) continue;
        own->before = kb_copy(frame->arena, own->memory, own->values.count * own->item_type->size);
        frame->needs_write_back = true;
    }
    return NULL;
}
