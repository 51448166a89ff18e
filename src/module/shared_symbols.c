/* Gives a late build the module's variables: see bundle/shared_symbols.h. */
#include "module/module.h"
#include "reflect/demangle.h"

/* NULL if the device's linker dropped it, since nothing in that build uses it. */
static kb_error *address_of(const kb_unit *unit, const kb_link *link, const char *symbol,
                            size_t size, void **out)
{
    kb_global global = {symbol, symbol, &(kb_type){.size = size}, KB_GLOBAL_LOCAL, link->address};
    if (link->flags & KB_LINK_DEVICE) global.flags |= KB_GLOBAL_DEVICE;
    if ((link->flags & KB_LINK_MANAGED) && symbol == link->symbol)
        global.flags |= KB_GLOBAL_MANAGED;
    return unit->device.backend->variable(unit->image, &global, out);
}

/* The link of that name in another build on the unit's device; or NULL. */
static const kb_link *counterpart(const kb_unit *other, const kb_unit *unit, const kb_link *link)
{
    const kb_link *found = kb_device_equal(other->device, unit->device)
                               ? kb_link_named(&other->binary.links, link->name)
                               : NULL;
    return found && !(found->flags & KB_LINK_UNCONSTRUCTED) ? found : NULL;
}

static kb_error *refusal(kb_arena *arena, const kb_link *link, const char *why)
{
    const char *symbol = kb_without_file_prefix(link->symbol);
    if (kb_starts_with(symbol, "_ZTV"))
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "an instance that is built after loading cannot make virtual calls on the "
                         "module's device objects; use or instantiate it in the source");
    return kb_errorf(KB_ERR_UNSUPPORTED,
                     "an instance that is built after loading cannot use '%s', which "
                     "%s; use or instantiate it in the source",
                     kb_variable_name(arena, symbol), why);
}

static bool can_share(const kb_link *link, const kb_link *first)
{
    return !(link->flags & KB_LINK_APART) &&
           ((link->flags & KB_LINK_HOLLOW) || link->size == first->size);
}

kb_error *kb_unit_check_links(kb_module *module, const kb_unit *unit)
{
    KB_EACH (link, unit->binary.links) {
        if (!(link->flags & KB_LINK_NEEDED)) continue;
        const kb_link *first = NULL;
        for (const kb_unit *other = unit->next; other && !first; other = other->next)
            first = counterpart(other, unit, link);
        if (first && !can_share(link, first))
            return refusal(&module->arena, link,
                           "cannot be shared, as a thread_local or a function's address cannot");
        if (!first && (link->flags & KB_LINK_UNCONSTRUCTED))
            return refusal(
                &module->arena, link,
                "needs a static constructor, or another variable's address, for its first value");
    }
    KB_EACH (variable, module->variables)
        if (variable->written && kb_global_holds_device_code(variable->global) &&
            kb_interface_instance(&unit->binary.interface, 0))
            return refusal(&module->arena, &(kb_link){.symbol = variable->global->name},
                           "was assigned a device function's address");
    return NULL;
}

/* The variable in the oldest build from `other` on that has it; or NULL. */
static kb_error *find_first(const kb_unit *other, const kb_unit *unit, const kb_link *link,
                            void **out)
{
    *out = NULL;
    if (!other) return NULL;
    KB_TRY(find_first(other->next, unit, link, out));
    const kb_link *first = *out ? NULL : counterpart(other, unit, link);
    return first && can_share(link, first)
               ? address_of(other, first, first->symbol, first->size, out)
               : NULL;
}

static kb_error *link_variable(kb_module *module, const kb_unit *unit, const kb_link *link)
{
    if ((link->flags & KB_LINK_FUNCTION) ||
        !(link->references.count || (link->flags & (KB_LINK_SLOT | KB_LINK_CONSTANT))))
        return NULL;
    const kb_backend *backend = unit->device.backend;
    void *address, *own;
    KB_TRY(find_first(unit->next, unit, link, &address));
    if (!address)
        return link->flags & KB_LINK_HOLLOW
                   ? refusal(&module->arena, link, "the module's build dropped")
                   : NULL;
    if (!(link->flags & KB_LINK_DEVICE)) return backend->link(unit->image, link, address);
    bool is_slot = link->flags & KB_LINK_SLOT;
    size_t size = is_slot ? sizeof address : link->size;
    KB_TRY(address_of(unit, link,
                      is_slot ? kb_format(&module->arena, KB_SLOT_PREFIX "%s", link->symbol)
                              : link->symbol,
                      size, &own));
    return own ? backend->copy_aside(own, is_slot ? (void *)&address : address, size) : NULL;
}

kb_error *kb_unit_link(kb_module *module, const kb_unit *unit)
{
    const kb_backend *backend = unit->device.backend;
    kb_scope scope = {unit->device.ordinal};
    KB_TRY(backend->enter(&scope));
    kb_error *err = NULL;
    void *unused;
    /* The runtime tells host code where a managed variable is only once that is asked for. */
    KB_EACH (global, unit->home->binary.interface.globals)
        if (!err && (global->flags & KB_GLOBAL_MANAGED))
            err = backend->variable(unit->home->image, global, &unused);
    KB_EACH (link, unit->binary.links)
        if (!err) err = link_variable(module, unit, link);
    backend->leave(&scope);
    return err;
}
