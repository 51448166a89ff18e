/* Makes a module's builds for each device, and prepares overloads to run in them. */
#include "module/registered.h"

static kb_error *inspect_only(void)
{
    return kb_errorf(KB_ERR_UNSUPPORTED, "the module was built only to be inspected");
}

const kb_global *kb_global_find(const kb_device_build *build, const kb_global *like, size_t copy)
{
    KB_EACH (global, build->binary.interface.globals)
        if (kb_equal(global->name, like->name) && global->type->size == like->type->size && !copy--)
            return global;
    return NULL;
}

kb_error *kb_global_address(const kb_device_build *build, const kb_global *global, void **out)
{
    *out = NULL;
    if (!build->image) return inspect_only();
    const kb_backend *backend = build->device.backend;
    kb_scope scope = {build->device.ordinal};
    if (global->flags & KB_GLOBAL_DEVICE) KB_TRY(backend->enter(&scope));
    kb_error *err = backend->variable(build->image, global, out);
    backend->leave(&scope);
    if (err) *out = NULL;
    return err;
}

kb_error *kb_global_transfer(const kb_device_build *build, const kb_global *global, size_t offset,
                             size_t size, void *bytes, bool write)
{
    char *address;
    KB_TRY(kb_global_address(build, global, (void **)&address));
    if (!address) return NULL; /* The device's linker dropped the unused variable. */
    void *to = write ? address + offset : bytes, *from = write ? bytes : address + offset;
    if (!(global->flags & KB_GLOBAL_DEVICE)) {
        memcpy(to, from, size);
        return NULL;
    }
    const kb_backend *backend = build->device.backend;
    kb_scope scope = {build->device.ordinal};
    KB_TRY(backend->enter(&scope));
    kb_error *err = backend->wait(&scope, true);
    if (!err) err = backend->copy(&scope, to, from, size);
    if (!err) err = backend->wait(&scope, false);
    backend->leave(&scope);
    return err;
}

static kb_error *set_variables(kb_module *module, kb_device_build *build)
{
    if (*build->probe) KB_TRY(kb_device_build_share(module, build));
    KB_TRY(kb_device_build_restore(module, build));
    return *build->probe ? NULL : kb_replay_assignments(module, build);
}

kb_error *kb_module_get_deferrable_build(kb_module *module, kb_device device, const kb_probe *probe,
                                         kb_device_build **out)
{
    for (*out = module->builds; *out; *out = (*out)->next)
        if (kb_device_equal((*out)->device, device) &&
            kb_equal((*out)->probe, probe ? probe->text : ""))
            return NULL;

    kb_target target = module->target;
    if (target.is_checked && !kb_device_equal(device, module->device))
        return kb_checks_need_cpu(device);
    if (!kb_device_equal(device, module->device))
        KB_TRY(device.backend->target(device.ordinal, &target));
    kb_device_build *build = KB_NEW(&module->arena, kb_device_build), *first_build = build;
    if (probe) KB_TRY(kb_module_get_deferrable_build(module, device, NULL, &first_build));
    *build = (kb_device_build){device, probe ? probe->text : "", .first_build = first_build,
                               .next = module->builds};
    KB_TRY(probe ? kb_build(&module->arena, &module->program, &target, probe, &first_build->binary,
                            &build->binary)
                 : module->origin->binary(module, &target, &build->binary));
    build->binary.is_checked = target.is_checked;
    if (probe) KB_TRY(kb_device_build_check_sharing(module, build));
    if (!module->inspect_only) {
        if (!module->builds) KB_TRY(kb_state_check_fits(&module->restored, build));
        KB_TRY(kb_device_build_load(module, build));
        if (!probe) kb_device_build_register(module, build);
        kb_error *err = kb_module_defers(module, device) ? NULL : set_variables(module, build);
        if (err && !probe) device.backend->destroy(build->image);
        KB_TRY(err);
    }
    *out = module->builds = build;
    return NULL;
}

/* Sets the variables of the deferred builds, oldest first. A late build that fails here is dropped,
 * so that the next call that needs it builds it again and gets the error. */
static kb_error *set_deferred_variables(kb_module *module, kb_device_build **list)
{
    kb_device_build *build = *list;
    if (!build) return NULL;
    KB_TRY(set_deferred_variables(module, &build->next));
    kb_error *err = kb_module_defers(module, build->device) ? set_variables(module, build) : NULL;
    if (!err || !*build->probe) return err;
    kb_error_free(err);
    *list = build->next;
    return NULL;
}

kb_error *kb_module_get_build(kb_module *module, kb_device device, const kb_probe *probe,
                              kb_device_build **out)
{
    if (kb_module_defers(module, device)) {
        KB_TRY(set_deferred_variables(module, &module->builds));
        module->is_deferred = false;
    }
    return kb_module_get_deferrable_build(module, device, probe, out);
}

kb_error *kb_module_any_device(kb_module *module, kb_device *out)
{
    *out = module->device;
    if (strchr(module->device_option, ':') || module->inspect_only || !kb_device_is_unused(*out))
        return NULL;
    for (kb_device other = {out->backend}; other.ordinal < other.backend->count();
         other.ordinal++) {
        if (kb_device_is_unused(other)) continue;
        kb_device_build *build;
        kb_error *err = kb_module_get_build(module, other, NULL, &build);
        if (!err) *out = other;
        if (!err || kb_build_was_stopped(err)) return err;
        kb_error_free(err); /* The module may not load on this GPU, so try the next. */
    }
    return NULL;
}

kb_error *kb_module_last_build(kb_module *module, kb_device_build **out)
{
    const kb_device *last = atomic_load(&module->last_device);
    kb_device device;
    if (last)
        device = *last;
    else
        KB_TRY(kb_module_any_device(module, &device));
    return kb_module_get_build(module, device, NULL, out);
}

kb_error *kb_overload_from_probe(kb_module *module, kb_probe probe, kb_overload **out)
{
    kb_device_build *build;
    KB_TRY(kb_module_get_deferrable_build(module, module->device, &probe, &build));
    const kb_signature *signature = kb_interface_instance(&build->binary.interface, 0);
    if (!signature) return kb_errorf(KB_ERR_COMPILE, "the compiler did not describe it");
    *out = kb_overload_new(module, signature);
    (*out)->probe = probe;
    return NULL;
}

/* Compares names, and `aliases` too, since two compilers may spell one instance differently. */
static bool is_named_alike(kb_arena *arena, const kb_signature *a, const kb_signature *b)
{
    KB_EACH (ours, a->aliases)
        KB_EACH (theirs, b->aliases)
            if (kb_equal(*ours, *theirs)) return true;
    return kb_equal(kb_without_spaces(arena, a->full_name), kb_without_spaces(arena, b->full_name));
}

/* Finds `wanted` in a build for another target, whose compiler may mangle its name differently. */
static const kb_signature *counterpart(kb_arena *arena, const kb_device_build *build,
                                       const kb_signature *wanted)
{
    const kb_signature *found = kb_interface_find(&build->binary.interface, wanted->symbol);
    KB_EACH (signature, build->binary.interface.signatures)
        if (!found && kb_equal(signature->name, wanted->name) &&
            kb_signature_same(signature, wanted) && is_named_alike(arena, signature, wanted))
            found = signature;
    return found;
}

/* Finds the build and the signature that run `overload` on one device. Prefers `source`, that
 * device's first build, to a late build, because the first build owns the variables. */
static kb_error *locate(kb_module *module, const kb_overload *overload, kb_device_build *source,
                        kb_device_build **out_build, const kb_signature **out)
{
    *out_build = source;
    if (!overload->probe.text) {
        *out = source == module->first_build
                   ? overload->signature
                   : counterpart(&module->arena, source, overload->signature);
    } else if (!(*out =
                     kb_interface_find(&source->binary.interface, overload->signature->symbol))) {
        KB_TRY(kb_module_get_build(module, source->device, &overload->probe, out_build));
        *out = kb_interface_instance(&(*out_build)->binary.interface, 0);
    }
    if (*out && kb_signature_same(*out, overload->signature) && !*(*out)->refusal) return NULL;
    return kb_errorf(KB_ERR_UNSUPPORTED,
                     "it is missing or has other types when built for the arguments' device; load "
                     "the source with device=\"%s:%d\"",
                     source->device.backend->name, source->device.ordinal);
}

static kb_error *prepare(kb_module *module, const kb_overload *overload, kb_device device,
                         kb_entry *out)
{
    const kb_signature *signature = overload->signature;
    /* A host function that uses no CUDA and no variable can run without opening a GPU context. */
    if (kb_module_defers(module, device) && !overload->probe.text &&
        !(signature->flags & KB_SIGNATURE_KERNEL)) {
        *out = (kb_entry){signature, module->first_build->image};
        KB_TRY(device.backend->prepare(out));
        if (out->is_pure_host) return NULL;
    }
    kb_device_build *source, *build;
    KB_TRY(kb_module_get_build(module, device, NULL, &source));
    KB_TRY(locate(module, overload, source, &build, &signature));
    KB_TRY(kb_module_note_call(module, build, signature));
    *out = (kb_entry){signature, build->image};
    kb_scope scope = {device.ordinal};
    KB_TRY(device.backend->enter(&scope));
    kb_error *err = device.backend->prepare(out);
    device.backend->leave(&scope);
    return err;
}

typedef struct preparation {
    kb_module *module;
    kb_overload *overload;
    kb_device device;
    const kb_prepared **out;
} preparation;

static kb_error *add_prepared(void *context)
{
    const preparation *p = context;
    if (p->module->inspect_only) return inspect_only();
    kb_prepared *prepared = KB_NEW(&p->module->arena, kb_prepared);
    prepared->runnable.device = p->device;
    KB_TRY(prepare(p->module, p->overload, p->device, &prepared->runnable.entry));
    prepared->fast_call = kb_fast_call_new(&p->module->arena, &prepared->runnable);
    prepared->next = atomic_load(&p->overload->prepared);
    atomic_store(&p->overload->prepared, prepared);
    *p->out = prepared;
    return NULL;
}

kb_error *kb_overload_prepare(kb_module *module, kb_overload *overload, kb_device device,
                              const kb_prepared **out)
{
    *out = atomic_load_explicit(&overload->prepared, memory_order_acquire);
    while (*out && !kb_device_equal((*out)->runnable.device, device)) *out = (*out)->next;
    if (*out) return NULL;
    return kb_module_locked(module, add_prepared, &(preparation){module, overload, device, out});
}

kb_error *kb_overload_prepare_call(kb_module *module, kb_overload *overload, kb_device device,
                                   const kb_prepared **out)
{
    KB_TRY(kb_overload_prepare(module, overload, device, out));
    /* Variables are read from `last_device`, so skip a pure host function, which uses none. */
    if (!(*out)->runnable.entry.is_pure_host)
        atomic_store_explicit(&module->last_device, &(*out)->runnable.device, memory_order_release);
    return NULL;
}
