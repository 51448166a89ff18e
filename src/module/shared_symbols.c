/* Makes a late build use the module's existing variables: see bundle/shared_symbols.h. */
#include "module/module.h"
#include "reflect/demangle.h"

/* Finds a shared symbol's address in `build`; NULL if the device's linker dropped it as unused. */
static kb_error *address_of(const kb_device_build *build, const kb_shared_symbol *shared,
                            const char *symbol, size_t size, void **out)
{
    kb_global global = {symbol, symbol, &(kb_type){.size = size}, KB_GLOBAL_LOCAL, shared->address};
    if (shared->flags & KB_SYMBOL_DEVICE) global.flags |= KB_GLOBAL_DEVICE;
    if ((shared->flags & KB_SYMBOL_MANAGED) && symbol == shared->symbol)
        global.flags |= KB_GLOBAL_MANAGED;
    return build->device.backend->variable(build->image, &global, out);
}

/* Returns the symbol like `shared` in the build `other`, if that is on the same device; or NULL. */
static const kb_shared_symbol *counterpart(const kb_device_build *other,
                                           const kb_device_build *build,
                                           const kb_shared_symbol *shared)
{
    const kb_shared_symbol *found =
        kb_device_equal(other->device, build->device)
            ? kb_shared_symbol_named(&other->binary.shared_symbols, shared->name)
            : NULL;
    return found && !(found->flags & KB_SYMBOL_UNCONSTRUCTED) ? found : NULL;
}

static kb_error *refusal(kb_arena *arena, const kb_shared_symbol *shared, const char *why)
{
    const char *symbol = kb_without_file_prefix(shared->symbol);
    if (kb_starts_with(symbol, "_ZTV"))
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "an instance that is built after loading cannot make virtual calls on the "
                         "module's device objects; use or instantiate it in the source");
    return kb_errorf(KB_ERR_UNSUPPORTED,
                     "an instance that is built after loading cannot use '%s', which "
                     "%s; use or instantiate it in the source",
                     kb_variable_name(arena, symbol), why);
}

static bool can_share(const kb_shared_symbol *shared, const kb_shared_symbol *first)
{
    return !(shared->flags & KB_SYMBOL_APART) &&
           ((shared->flags & KB_SYMBOL_HOLLOW) || shared->size == first->size);
}

kb_error *kb_device_build_check_sharing(kb_module *module, const kb_device_build *build)
{
    KB_EACH (shared, build->binary.shared_symbols) {
        if (!(shared->flags & KB_SYMBOL_NEEDED)) continue;
        const kb_shared_symbol *first = NULL;
        for (const kb_device_build *other = build->next; other && !first; other = other->next)
            first = counterpart(other, build, shared);
        if (first && !can_share(shared, first))
            return refusal(&module->arena, shared,
                           "cannot be shared, as a thread_local or a function's address cannot");
        if (!first && (shared->flags & KB_SYMBOL_UNCONSTRUCTED))
            return refusal(
                &module->arena, shared,
                "needs a static constructor, or another variable's address, for its first value");
    }
    KB_EACH (variable, module->variables)
        if (variable->written && kb_global_holds_device_code(variable->global) &&
            kb_interface_instance(&build->binary.interface, 0))
            return refusal(&module->arena, &(kb_shared_symbol){.symbol = variable->global->name},
                           "was assigned a device function's address");
    return NULL;
}

/* Finds the symbol's address in the oldest build that has it, searching from `other`; or NULL. */
static kb_error *find_first(const kb_device_build *other, const kb_device_build *build,
                            const kb_shared_symbol *shared, void **out)
{
    *out = NULL;
    if (!other) return NULL;
    KB_TRY(find_first(other->next, build, shared, out));
    const kb_shared_symbol *first = *out ? NULL : counterpart(other, build, shared);
    return first && can_share(shared, first)
               ? address_of(other, first, first->symbol, first->size, out)
               : NULL;
}

static kb_error *share_variable(kb_module *module, const kb_device_build *build,
                                const kb_shared_symbol *shared)
{
    if ((shared->flags & KB_SYMBOL_FUNCTION) ||
        !(shared->references.count || (shared->flags & (KB_SYMBOL_SLOT | KB_SYMBOL_CONSTANT))))
        return NULL;
    const kb_backend *backend = build->device.backend;
    void *address, *own;
    KB_TRY(find_first(build->next, build, shared, &address));
    if (!address)
        return shared->flags & KB_SYMBOL_HOLLOW
                   ? refusal(&module->arena, shared, "the module's build dropped")
                   : NULL;
    if (!(shared->flags & KB_SYMBOL_DEVICE)) return backend->share(build->image, shared, address);
    bool is_slot = shared->flags & KB_SYMBOL_SLOT;
    size_t size = is_slot ? sizeof address : shared->size;
    KB_TRY(address_of(build, shared,
                      is_slot ? kb_format(&module->arena, KB_SLOT_PREFIX "%s", shared->symbol)
                              : shared->symbol,
                      size, &own));
    return own ? backend->copy_aside(own, is_slot ? (void *)&address : address, size) : NULL;
}

kb_error *kb_device_build_share(kb_module *module, const kb_device_build *build)
{
    const kb_backend *backend = build->device.backend;
    kb_scope scope = {build->device.ordinal};
    KB_TRY(backend->enter(&scope));
    kb_error *err = NULL;
    void *unused;
    /* Host code gets a managed variable's address only after a look-up, so look each one up. */
    KB_EACH (global, build->first_build->binary.interface.globals)
        if (!err && (global->flags & KB_GLOBAL_MANAGED))
            err = backend->variable(build->first_build->image, global, &unused);
    KB_EACH (shared, build->binary.shared_symbols)
        if (!err) err = share_variable(module, build, shared);
    backend->leave(&scope);
    return err;
}
