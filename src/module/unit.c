/* Builds for a device, and functions made ready to run on one. */
#include "module/module.h"
#include "reflect/demangle.h"

static kb_error *inspect_only(void)
{
    return kb_errorf(KB_ERR_UNSUPPORTED, "the module was built only to be inspected");
}

const kb_global *kb_unit_global(const kb_unit *unit, const kb_global *like)
{
    KB_EACH (global, unit->binary.interface.globals)
        if (kb_equal(global->name, like->name) && global->type->size == like->type->size)
            return global;
    return NULL;
}

kb_error *kb_unit_transfer(const kb_unit *unit, const kb_global *global, void *bytes, bool write)
{
    if (!unit->image) return inspect_only();
    const kb_backend *backend = unit->device.backend;
    kb_scope scope = {unit->device.ordinal};
    void *address = NULL;
    KB_TRY(backend->enter(&scope));
    kb_error *err = backend->variable(unit->image, global, &address);
    void *to = write ? address : bytes, *from = write ? bytes : address;
    if (!err && (global->flags & KB_GLOBAL_DEVICE)) {
        err = backend->wait(&scope, true);
        if (!err) err = backend->copy(&scope, to, from, global->type->size);
        if (!err) err = backend->wait(&scope, false);
    } else if (!err) {
        memcpy(to, from, global->type->size);
    }
    backend->leave(&scope);
    return err;
}

kb_error *kb_module_unit(kb_module *module, kb_device device, const kb_probe *probe, kb_unit **out)
{
    for (*out = module->units; *out; *out = (*out)->next)
        if (kb_device_equal((*out)->device, device) &&
            kb_equal((*out)->probe, probe ? probe->text : ""))
            return NULL;

    kb_target target = module->target;
    if (target.is_checked && !kb_device_equal(device, module->device))
        return kb_checks_need_cpu(device);
    if (!kb_device_equal(device, module->device))
        KB_TRY(device.backend->target(device.ordinal, &target));
    kb_unit *unit = KB_NEW(&module->arena, kb_unit);
    *unit = (kb_unit){device, probe ? probe->text : "", .next = module->units};
    KB_TRY(module->origin->binary(module, &target, probe, &unit->binary));
    if (!module->inspect_only) KB_TRY(kb_unit_load(module, unit));
    *out = module->units = unit;

    KB_EACH (variable, module->variables) {
        const kb_global *global =
            variable->written && !probe ? kb_unit_global(unit, variable->global) : NULL;
        if (global) KB_TRY(kb_unit_transfer(unit, global, variable->written, true));
    }
    return NULL;
}

kb_error *kb_overload_from_probe(kb_module *module, kb_probe probe, kb_overload **out)
{
    kb_unit *unit;
    KB_TRY(kb_module_unit(module, module->device, &probe, &unit));
    const kb_signature *signature = kb_interface_instance(&unit->binary.interface, 0);
    if (!signature) return kb_errorf(KB_ERR_COMPILE, "the compiler did not describe it");
    *out = kb_overload_new(module, signature);
    (*out)->probe = probe;
    return NULL;
}

/* The two targets' compilers may spell an instance differently. */
static bool is_named_alike(kb_arena *arena, const kb_signature *a, const kb_signature *b)
{
    KB_EACH (ours, a->aliases)
        KB_EACH (theirs, b->aliases)
            if (kb_equal(*ours, *theirs)) return true;
    return kb_equal(kb_without_spaces(arena, a->full_name), kb_without_spaces(arena, b->full_name));
}

/* They may mangle a name differently too. */
static const kb_signature *counterpart(kb_arena *arena, const kb_unit *unit,
                                       const kb_signature *wanted)
{
    const kb_signature *found = kb_interface_find(&unit->binary.interface, wanted->symbol);
    KB_EACH (signature, unit->binary.interface.signatures)
        if (!found && kb_equal(signature->name, wanted->name) &&
            kb_signature_same(signature, wanted) && is_named_alike(arena, signature, wanted))
            found = signature;
    return found;
}

/* Prefers the build of the source as it is, whose variables are the module's own. */
static kb_error *locate(kb_module *module, const kb_overload *overload, kb_unit *source,
                        kb_unit **out_unit, const kb_signature **out)
{
    *out_unit = source;
    if (!overload->probe.text) {
        *out = source == module->home ? overload->signature
                                      : counterpart(&module->arena, source, overload->signature);
    } else if (!(*out =
                     kb_interface_find(&source->binary.interface, overload->signature->symbol))) {
        KB_TRY(kb_module_unit(module, source->device, &overload->probe, out_unit));
        *out = kb_interface_instance(&(*out_unit)->binary.interface, 0);
    }
    if (*out && kb_signature_same(*out, overload->signature) && !*(*out)->refusal) return NULL;
    return kb_errorf(KB_ERR_UNSUPPORTED,
                     "it is missing or has other types when built for the arguments' device; load "
                     "the source with device=\"%s:%d\"",
                     source->device.backend->name, source->device.ordinal);
}

static const kb_import *import_named(const kb_interface *interface, const kb_indices *among,
                                     const char *name)
{
    for (size_t i = 0; i < (among ? among->count : interface->imports.count); i++) {
        const kb_import *import = &interface->imports.items[among ? among->items[i] : i];
        if (kb_equal(import->name, name)) return import;
    }
    return NULL;
}

/* Units are listed newest first, so those after an instance were built before it. */
static bool was_built_before(const kb_unit *instance, const char *state)
{
    for (const kb_unit *unit = instance->next; unit; unit = unit->next)
        if (kb_device_equal(unit->device, instance->device) &&
            import_named(&unit->binary.interface, NULL, state))
            return true;
    return false;
}

/* A function's static may be one that only instances use. The first to have it keeps it. */
static const kb_unit *keeper_of(const kb_unit *source, const kb_unit *instance,
                                const kb_global *global)
{
    const kb_unit *keeper = source;
    if (!(global->flags & KB_GLOBAL_LOCAL)) return keeper;
    for (const kb_unit *unit = instance->next; unit; unit = unit->next)
        if (kb_device_equal(unit->device, instance->device) && kb_unit_global(unit, global))
            keeper = unit;
    return keeper;
}

static kb_error *refuse_unshared_state(kb_arena *arena, const kb_unit *instance,
                                       const kb_signature *signature)
{
    KB_EACH (index, signature->imports) {
        const kb_import *state = &instance->binary.interface.imports.items[*index];
        if ((state->flags & KB_IMPORT_UNLISTED) && was_built_before(instance, state->name))
            return kb_errorf(
                KB_ERR_UNSUPPORTED,
                "%s would be built apart from the module, with a second copy of the state in %s; "
                "use or instantiate it in the source, so that it is built with the rest",
                signature->full_name, kb_demangled_name(arena, state->name));
    }
    return NULL;
}

/* An instance is a build of its own, with its own copy of each variable. Copying them in before
 * every call, and back after it, keeps no state, and so also holds when a graph replays. */
static kb_error *find_mirrors(const kb_unit *source, const kb_unit *instance, kb_runnable *runnable)
{
    const kb_backend *backend = source->device.backend;
    bool is_kernel = runnable->entry.signature->flags & KB_SIGNATURE_KERNEL;
    KB_EACH (global, instance->binary.interface.globals) {
        const kb_unit *keeper = keeper_of(source, instance, global);
        const kb_global *original = kb_unit_global(keeper, global);
        const kb_type *element = kb_type_innermost(global->type);
        bool on_device = global->flags & KB_GLOBAL_DEVICE;
        /* A device function's address means nothing in another build. */
        bool points_to_code =
            on_device && element->element && element->element->kind == KB_KIND_OPAQUE;
        /* What a GPU's code uses does not show in the host library. */
        bool is_used = (on_device && backend->acquire) ||
                       import_named(&instance->binary.interface,
                                    &runnable->entry.signature->imports, global->symbol);
        if (!original || (global->flags & KB_GLOBAL_READ_ONLY) || !is_used || points_to_code)
            continue;
        kb_mirror *mirror = &runnable->mirrors.items[runnable->mirrors.count++];
        *mirror = (kb_mirror){.size = global->type->size,
                              .on_device = on_device,
                              .copy_back = !is_kernel || !(global->flags & KB_GLOBAL_CONSTANT)};
        KB_TRY(backend->variable(keeper->image, original, &mirror->original));
        KB_TRY(backend->variable(instance->image, global, &mirror->copy));
    }
    return NULL;
}

kb_error *kb_overload_bind(kb_module *module, kb_overload *overload, kb_device device,
                           const kb_binding **out)
{
    if (module->inspect_only) return inspect_only();
    kb_unit *source, *unit;
    const kb_signature *signature;
    KB_TRY(kb_module_unit(module, device, NULL, &source));
    KB_TRY(locate(module, overload, source, &unit, &signature));

    if (unit != source) KB_TRY(refuse_unshared_state(&module->arena, unit, signature));
    kb_binding *binding = KB_NEW(&module->arena, kb_binding);
    kb_runnable *runnable = &binding->runnable;
    *runnable = (kb_runnable){device, {signature, unit->image}};
    runnable->mirrors.items =
        kb_alloc(&module->arena, unit == source ? 0 : unit->binary.interface.globals.count,
                 sizeof(kb_mirror));
    kb_scope scope = {device.ordinal};
    KB_TRY(device.backend->enter(&scope));
    kb_error *err = device.backend->prepare(&runnable->entry);
    if (!err && unit != source) err = find_mirrors(source, unit, runnable);
    device.backend->leave(&scope);
    if (err) return err;
    binding->plan = kb_plan_new(&module->arena, runnable);
    binding->next = atomic_load(&overload->bindings);
    atomic_store(&overload->bindings, binding);
    *out = binding;
    return NULL;
}
