/* A part is a member or an item within a parameter, named by a path such as "offset.0". */
#include <stdlib.h>

#include "op/op.h"

enum { MADE_HERE = 1 << 13 }; /* Flags a container that kb_part_value made and may extend. */

static bool is_index(const char *part) { return kb_is_digit(*part); }

static bool is_step(const char *name, const char *part, size_t size)
{
    return name && !strncmp(name, part, size) && !name[size];
}

kb_error *kb_part_type(const kb_type *type, const char *part, const kb_type **out)
{
    for (size_t size; type && part; part = part[size] ? part + size + 1 : NULL) {
        size = strcspn(part, ".");
        if (type->kind == KB_KIND_REFERENCE || (type->element && !is_index(part)))
            type = type->element;
        if (!type) break;
        const kb_type *found = is_index(part) ? type->element : NULL;
        KB_EACH (member, type->members)
            if (is_step(member->name, part, size)) found = member->type;
        if (!found && !(is_index(part) && kb_type_is_address(type)))
            return kb_errorf(KB_ERR_VALUE, "%s has no member '%.*s'", type->name, (int)size, part);
        type = found;
    }
    *out = type;
    return NULL;
}

kb_error *kb_part_value(kb_arena *arena, kb_value *root, const char *part, kb_value **out)
{
    const char *whole = part;
    for (size_t size; part; part = part[size] ? part + size + 1 : NULL) {
        size = strcspn(part, ".");
        uint16_t kind = is_index(part) ? KB_VALUE_LIST : KB_VALUE_RECORD;
        if (root->kind == KB_VALUE_NULL) *root = (kb_value){kind, MADE_HERE, .name = root->name};
        size_t count = root->as.list.count, index = is_index(part) ? strtoull(part, NULL, 10) : 0;
        if (root->kind != kind || root->flags != MADE_HERE || index > count)
            return kb_errorf(KB_ERR_VALUE, "has the part '%s' twice, or out of order", whole);
        while (!is_index(part) && index < count &&
               !is_step(root->as.list.items[index].name, part, size))
            index++;
        if (index == count) {
            /* Infer the capacity: a list doubles from 4, so it is full only at a power of 2. */
            size_t capacity = count < 4 ? count ? 4 : 0 : count + (count & (count - 1) ? 1 : 0);
            root->as.list.items =
                kb_list_reserve(arena, root->as.list.items, count, &capacity, sizeof(kb_value));
            if (!is_index(part)) root->as.list.items[count].name = kb_copy(arena, part, size);
            root->as.list.count++;
        }
        root = &root->as.list.items[index];
    }
    *out = root;
    return root->kind ? kb_errorf(KB_ERR_VALUE, "has the part '%s' twice", whole) : NULL;
}
