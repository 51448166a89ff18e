#include "reflect/validate.h"

enum { MOST_DEPTH = 1024 }; /* Limits the recursion of code that walks types. */

static bool member_fits(const kb_type *owner, const kb_member *member)
{
    if (!member->type || member->type->kind == KB_KIND_VOID) return false;
    size_t size = member->bit_size ? kb_bit_field_span(member) : member->type->size;
    if (member->bit_size && (size > 8 || !member->type->dtype.bits)) return false;
    return member->offset <= owner->size && size <= owner->size - member->offset;
}

static bool is_consistent(const kb_type *type)
{
    size_t size;
    if (!type->alignment ||
        !type->element == (kb_type_is_address(type) || kb_type_is_sequence(type)))
        return false;
    KB_EACH (member, type->members)
        if (type->kind == KB_KIND_STRUCT ? !member_fits(type, member)
                                         : type->kind != KB_KIND_ENUM || member->type)
            return false;
    switch (type->kind) {
    case KB_KIND_SCALAR:
    case KB_KIND_ENUM: return kb_dtype_spelling(type->dtype) && type->size == type->dtype.bits / 8U;
    case KB_KIND_POINTER:
    case KB_KIND_REFERENCE: return type->size == sizeof(void *);
    case KB_KIND_ARRAY:
    case KB_KIND_VECTOR:
        return !__builtin_mul_overflow(type->count, type->element->size, &size) &&
               size == type->size;
    default: return type->kind <= KB_KIND_OPAQUE;
    }
}

/* Whether the chain of `element`s ends. A type may refer to itself only through a struct member. */
static bool element_chain_ends(const kb_type *type)
{
    for (int i = 0; type && i < MOST_DEPTH; i++) type = type->element;
    return !type;
}

/* Returns how deeply `type` nests, and caches that in `type->number`. The result is over `room` if
 * the type is deeper than `room` or contains itself. */
static size_t depth_of(const kb_type *type, size_t room)
{
    if (!type) return 0;
    if (type->number || !room) return type->number ? type->number : SIZE_MAX / 2;
    size_t deepest = kb_type_is_address(type) ? 0 : depth_of(type->element, room - 1);
    for (size_t i = 0; deepest < room && i < type->members.count; i++) {
        size_t depth = depth_of(type->members.items[i].type, room - 1);
        if (depth > deepest) deepest = depth;
    }
    return ((kb_type *)type)->number = deepest + 1;
}

static bool types_are_valid(kb_type *const *types, size_t count)
{
    bool is_valid = true;
    for (size_t i = 0; is_valid && i < count; i++)
        is_valid = is_consistent(types[i]) && element_chain_ends(types[i]);
    for (size_t i = 0; is_valid && i < count; i++)
        is_valid = depth_of(types[i], MOST_DEPTH) <= MOST_DEPTH;
    for (size_t i = 0; i < count; i++) types[i]->number = 0;
    return is_valid;
}

static bool is_complete(const kb_interface *interface, const kb_signature *signature)
{
    KB_EACH (index, signature->imports)
        if (*index >= interface->imports.count) return false;
    if ((signature->flags & KB_SIGNATURE_UNBUILT) || *signature->refusal) return true;
    KB_EACH (param, signature->params)
        if (!param->type) return false;
    return signature->result;
}

bool kb_interface_is_valid(const kb_interface *interface, kb_type *const *types, size_t count)
{
    KB_EACH (signature, interface->signatures)
        if (!is_complete(interface, signature)) return false;
    KB_EACH (global, interface->globals)
        if (!global->type) return false;
    KB_EACH (named, interface->types)
        if (!named->type ||
            (named->type->kind != KB_KIND_STRUCT && named->type->kind != KB_KIND_ENUM))
            return false;
    return types_are_valid(types, count);
}
