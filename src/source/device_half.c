#include "source/halves.h"
#include "source/launches.h"

/* Namespaces that NVRTC knows from kernbind's headers or from CUDA's. */
static const char KNOWN_NAMESPACES[] =
    "std nvcuda wmma experimental cooperative_groups cuda ptx cub";

typedef struct cutter {
    kb_item_list *items;
    const kb_snapshot *snapshot;
    bool only_instances;
    kb_map namespaces;
    kb_edits edits;
    kb_device_half half;
} cutter;

/* Whether a host function is part of what its class is, although device code cannot call it: a
 * virtual function, or one that makes, copies or destroys an object. Its declaration is kept. */
static bool shapes_class(const cutter *c, const kb_item *function)
{
    if (!kb_item_is_member(function) || (function->flags & KB_ITEM_FRIEND)) return false;
    if (function->flags & KB_ITEM_VIRTUAL) return true;
    const kb_token *owner = c->items->list.items[function->parent].name, *at = function->params + 1;
    bool assigns = (function->flags & KB_ITEM_OPERATOR) && function->params == function->name + 2 &&
                   kb_token_is(function->name + 1, "=");
    if (!owner || (function->flags & KB_DECL_TEMPLATE) ||
        !(assigns || (function->flags & KB_ITEM_STRUCTOR)))
        return false;
    at += kb_token_is(at, "const");
    return kb_token_is(at, ")") ||
           (kb_token_same(at, owner) &&
            kb_token_find_mark(at, ",)") == kb_token_closer(function->params));
}

static kb_item_role role_of_function(const cutter *c, kb_item *item)
{
    unsigned flags = item->flags;
    bool is_for_device = kb_item_spaces(c->items, item) & (KB_DECL_DEVICE | KB_DECL_GLOBAL);
    if (!is_for_device && !(flags & (KB_DECL_CONSTEXPR | KB_ITEM_DEFAULTED))) {
        if (item->body) item->kept_end = kb_token_find_mark(item->params, ":{");
        return shapes_class(c, item) ? KB_KEPT : KB_DROPPED;
    }
    if (kb_item_is_member(item))
        return flags & (KB_ITEM_VIRTUAL | KB_ITEM_STRUCTOR) ? KB_KEPT : KB_KEPT_IF_NAMED;
    if (!item->body || c->only_instances || (flags & KB_DECL_TEMPLATE)) return KB_KEPT_IF_NAMED;
    /* Keep the user's own device functions, so that their mistakes and their statics show. */
    uint32_t file = item->first->file;
    bool is_own = file < c->snapshot->files.count && c->snapshot->files.items[file].is_own;
    return (flags & KB_DECL_GLOBAL) || (is_own && (flags & KB_ITEM_SPACES) == KB_DECL_DEVICE)
               ? KB_KEPT
               : KB_KEPT_IF_NAMED;
}

/* Whether only the device half may be able to test an assertion. Any other is left to the host
 * half, since it may name types that NVRTC lacks. */
static bool is_for_device_alone(const cutter *c, const kb_item *assertion)
{
    uint32_t file = assertion->first->file;
    return kb_item_is_member(assertion) || /* Its class may be instantiated only in device code. */
           (file < c->snapshot->files.count &&
            strstr(c->snapshot->files.items[file].text, "__CUDA_ARCH"));
}

static kb_item_role role_of(cutter *c, kb_item *item)
{
    kb_arena *arena = c->items->arena;
    if (kb_item_is_device_variable(item))
        return c->only_instances ||
                       (item->flags & (KB_DECL_TEMPLATE | KB_DECL_EXTERN | KB_DECL_CONSTEXPR))
                   ? KB_KEPT_IF_NAMED
                   : KB_KEPT;
    switch (item->kind) {
    case KB_ITEM_FUNCTION: return role_of_function(c, item);
    case KB_ITEM_VARIABLE:
        if (kb_item_is_member(item) && !(item->flags & KB_DECL_STATIC)) return KB_KEPT;
        return item->flags & (KB_ITEM_CONST | KB_DECL_CONSTEXPR | KB_DECL_SHARED) ? KB_KEPT_IF_NAMED
                                                                                  : KB_DROPPED;
    case KB_ITEM_TYPE: /* A member with no name, or with a declarator, is data. */
        return kb_item_is_member(item) && item->body && !(item->flags & KB_DECL_TYPEDEF) &&
                       (!item->name_count || !kb_token_is(item->last - 1, "}"))
                   ? KB_KEPT
                   : KB_KEPT_IF_NAMED;
    case KB_ITEM_ALIAS:
        if (kb_token_is(item->start, "namespace"))
            kb_set_add(arena, &c->namespaces, kb_token_string(arena, item->name));
        return KB_KEPT_IF_NAMED;
    case KB_ITEM_NAMESPACE:
        for (const kb_token *at = item->first; at < item->last; at++)
            kb_set_add(arena, &c->namespaces, kb_token_string(arena, at));
        return KB_KEPT;
    case KB_ITEM_DIRECTIVE:
        return kb_token_in(item->last - 1, KNOWN_NAMESPACES) ||
                       kb_map_get_token(&c->namespaces, item->last - 1)
                   ? KB_KEPT
                   : KB_DROPPED;
    case KB_ITEM_ASSERTION: return is_for_device_alone(c, item) ? KB_KEPT : KB_DROPPED;
    case KB_ITEM_INSTANTIATION: return KB_DROPPED; /* The host's object lists the instances. */
    default: return KB_KEPT;
    }
}

/* Adds to `names` the names in [at, end) that are only asked about, as in `decltype(f(x))`. */
static void find_unevaluated(kb_arena *arena, const kb_token *at, const kb_token *end,
                             kb_map *names)
{
    for (const kb_token *operand_end = at; at < end; at++) {
        if (at->kind != KB_TOKEN_WORD) continue;
        if (at >= operand_end && kb_token_is(at + 1, "(") &&
            kb_token_in(at, "decltype sizeof noexcept requires")) {
            operand_end = kb_token_closer(at + 1);
            if (kb_token_is(at, "requires") && operand_end->kind &&
                kb_token_is(operand_end + 1, "{"))
                operand_end = kb_token_closer(operand_end + 1);
        }
        bool is_members_address =
            kb_token_is(at - 1, "::") && at[-2].kind && kb_token_is(at - 3, "&");
        if (is_members_address || (at < operand_end && strchr("(<", *at[1].text)))
            kb_set_add(arena, names, kb_token_string(arena, at));
    }
}

/* Device code may ask about a host function, as a type trait does, and must get nvcc's answer. So
 * this keeps the declaration of any that it asks about. Returns whether it found a new one. */
static bool keep_queried(kb_item_list *items)
{
    kb_map names = {0};
    bool found = false;
    KB_EACH (item, items->list) {
        if (!item->is_needed) continue;
        bool has_members = item->end > (size_t)(item - items->list.items) + 1;
        find_unevaluated(items->arena, item->first,
                         item->kept_end ? item->kept_end
                         : has_members  ? item->body
                                        : item->last,
                         &names);
    }
    KB_EACH (item, items->list) {
        if (item->kind != KB_ITEM_FUNCTION || item->role != KB_DROPPED || item->owner ||
            !kb_map_get_token(&names, item->name))
            continue;
        item->role = KB_KEPT_IF_NAMED;
        found = true;
    }
    return found;
}

static void keep_function(cutter *c, const kb_item *item)
{
    kb_arena *arena = c->items->arena;
    const kb_token *start = item->start;
    /* NVRTC accepts no host function, not even a constexpr one or a declaration. */
    while (kb_token_is(start, "[") && kb_token_closer(start)->kind)
        start = kb_token_closer(start) + 1;
    if (!(item->flags & (KB_DECL_DEVICE | KB_DECL_GLOBAL | KB_ITEM_DEFAULTED)))
        kb_edit_insert(arena, &c->edits, start->text,
                       kb_items_spaces_named(c->items, item->name) == KB_DECL_GLOBAL
                           ? "__global__ "
                           : "__device__ ");
    if (item->kept_end) {
        kb_edit_replace(arena, &c->edits, item->kept_end->text, kb_token_end(item->last), ";");
        return;
    }
    for (const kb_token *at = item->body; at && at < item->last; at++)
        if (kb_token_starts_launch(at))
            kb_obstruct(&c->half.obstacle, at, "a launch from device code");
}

/* Whether a device variable is declared `extern`, and defined in another unit if at all. */
static bool is_defined_elsewhere(const cutter *c, const kb_item *variable)
{
    if (!kb_item_is_device_variable(variable) || !(variable->flags & KB_DECL_EXTERN) ||
        !variable->name)
        return false;
    KB_EACH (other, c->items->list)
        if (other->name && kb_token_same(other->name, variable->name) &&
            kb_item_is_device_variable(other) && !(other->flags & KB_DECL_EXTERN))
            return false;
    return true;
}

static void list_constants(cutter *c)
{
    kb_item_list *items = c->items;
    kb_map of_device = {0};
    for (int pass = 0; pass < 2; pass++)
        KB_EACH (item, items->list) {
            bool is_host = item->kind == KB_ITEM_VARIABLE && !(item->flags & KB_ITEM_SPACES) &&
                           (!kb_item_is_member(item) || (item->flags & KB_DECL_STATIC));
            if (!item->is_needed || !(pass ? is_host : kb_item_is_device_variable(item))) continue;
            for (size_t i = 0; i < item->name_count; i++) {
                const char *name =
                    kb_token_string(items->arena, items->names.items[item->first_name + i]);
                if (!pass) kb_set_add(items->arena, &of_device, name);
                if (!kb_map_get(&of_device, name)) KB_APPEND(items->arena, c->half.constants, name);
            }
        }
}

kb_device_half kb_device_half_of(kb_device_source *source, const kb_snapshot *snapshot,
                                 const char *instances, bool only_instances)
{
    kb_item_list *items = &source->items;
    cutter c = {items, snapshot, only_instances};
    KB_EACH (item, items->list) item->role = role_of(&c, item);
    do kb_items_mark(items, instances);
    while (keep_queried(items));
    KB_EACH (item, items->list) {
        if (!item->is_needed) {
            kb_item_remove(items, item, &c.edits);
            continue;
        }
        if (item->kind == KB_ITEM_FUNCTION) keep_function(&c, item);
        if (is_defined_elsewhere(&c, item))
            kb_obstruct(&c.half.obstacle, item->first, "a device variable of another file");
        c.half.has_layouts |= kb_item_is_member(item) && item->kind == KB_ITEM_VARIABLE &&
                              !(item->flags & KB_DECL_STATIC);
        for (const kb_token *at = item->first; at < item->start; at++)
            c.half.has_auto_argument |= kb_token_is(at, "auto");
    }
    list_constants(&c);
    c.half.text =
        kb_device_text_trim(items->arena, kb_edits_apply(items->arena, &c.edits, source->text),
                            instances, &c.half.headers);
    return c.half;
}
