/* Creates and frees modules, and lists their functions, variables and types. */
#include "module/module.h"

#include <stdio.h>
#include <stdlib.h>

#include "module/registered.h"

static const char CHECKED[] = "cpu, checked"; /* The `device_option` of a checked module. */

typedef struct loading {
    kb_module *module;
    kb_module_opener *opener;
    void *from;
    kb_load_options options;
} loading;

typedef struct sources {
    const char *const *paths;
    size_t path_count;
    kb_bytes text;
} sources;

kb_error *kb_module_locked(kb_module *module, kb_error *(*body)(void *context), void *context)
{
    return kb_run_locked(&module->lock, &module->arena, body, context);
}

kb_overload *kb_overload_new(kb_module *module, const kb_signature *signature)
{
    kb_overload *overload = KB_NEW(&module->arena, kb_overload);
    overload->signature = signature;
    overload->defaults =
        kb_alloc(&module->arena, signature->params.count, sizeof *overload->defaults);
    return overload;
}

static kb_function *function_named(kb_module *module, const char *name)
{
    kb_function *function = kb_map_get(&module->by_name, name);
    if (function) return function;
    function = KB_MAKE(&module->arena, kb_function, module, name);
    *kb_map_at(&module->arena, &module->by_name, name) = function;
    KB_APPEND(&module->arena, module->functions, function);
    return function;
}

static void list_functions(kb_module *module)
{
    kb_arena *arena = &module->arena;
    KB_EACH (signature, kb_module_interface(module)->signatures) {
        if (signature->flags & KB_SIGNATURE_HIDDEN) continue;
        kb_overload *overload = kb_overload_new(module, signature);
        kb_function *function = function_named(module, signature->name);
        if (signature->flags & KB_SIGNATURE_INSTANCE)
            KB_APPEND(arena, module->built_instances, overload);
        else
            KB_APPEND(arena, function->overloads, overload);
    }
    /* If a macro hides a template from the lexer, its built instances become the overloads. */
    KB_EACH (instance, module->built_instances) {
        kb_function *function = function_named(module, (*instance)->signature->name);
        bool has_template = false;
        KB_EACH (overload, function->overloads)
            has_template |= (*overload)->signature->template_params.count > 0;
        if (!has_template) KB_APPEND(arena, function->overloads, *instance);
    }
}

kb_error *kb_checks_need_cpu(kb_device device)
{
    return kb_errorf(KB_ERR_VALUE,
                     "checks run on the CPU, and this is for %s; use host arrays and leave device= "
                     "out, or check on the GPU with `kernbind check --gpu`",
                     kb_device_named(device).text);
}

static kb_error *choose_target(kb_module *module, const kb_load_options *options)
{
    const char *arch = options->arch;
    if (arch) {
        if (!kb_gpu_target_named(&module->arena, options->arch, &arch))
            return kb_errorf(KB_ERR_VALUE, "arch is '%s'; it must be like 'sm_90'", options->arch);
        module->inspect_only = module->target.is_gpu = true;
        module->device = (kb_device){&kb_backend_cuda, 0};
        snprintf(module->target.name, sizeof module->target.name, "%s", arch);
    } else {
        KB_TRY(kb_device_select(options, &module->device));
    }
    module->device_name = kb_device_named(module->device);
    if (arch) return NULL;
    module->inspect_only = options->flags & KB_LOAD_INSPECT;
    if (module->inspect_only) return kb_device_require(module->device, &module->target);
    bool is_checked = options->flags & KB_LOAD_CHECK;
    if (is_checked && module->device.backend != &kb_backend_cpu)
        return kb_checks_need_cpu(module->device);
    KB_TRY(kb_device_require(module->device, &module->target));
    module->target.is_checked = is_checked;
    return NULL;
}

static bool can_be_checked(const kb_module *module)
{
    KB_EACH (binary, module->open_bundle.bundle.binaries)
        if (kb_binary_is_emulated(binary)) return true;
    return kb_module_compiles(module);
}

/* Applies KERNBIND_CHECK. That variable affects every load in the process, so compiled code that
 * cannot be checked gets a warning and not an error. */
static void apply_check_variable(kb_module *module, kb_load_options *options)
{
    if ((options->flags & KB_LOAD_CHECK) || !kb_wants_checks(options)) return;
    if (can_be_checked(module)) {
        options->flags |= KB_LOAD_CHECK;
        return;
    }
    /* Run a bundle on the CPU if it has code for it, since the checked modules run there. */
    KB_EACH (binary, module->open_bundle.bundle.binaries)
        module->prefers_cpu |= !kb_target_capability(binary->target);
    if (!(options->flags & KB_LOAD_INSPECT))
        kb_warn(&module->program.callbacks, "%s is already compiled, and so runs unchecked",
                module->title);
}

static kb_error *load(void *context)
{
    loading *l = context;
    kb_module *module = l->module;
    module->program.callbacks = kb_program_callbacks(&l->options);
    module->device_option =
        kb_copy_string(&module->arena, l->options.device ? l->options.device : "auto");
    KB_TRY(l->opener(module, &l->options, l->from));
    if (l->options.headers && *l->options.headers && module->origin != &kb_origin_prebuilt)
        return kb_errorf(KB_ERR_VALUE,
                         "headers= describes a shared library, and %s is a %s, which needs none",
                         module->title, module->origin->kind);
    if (kb_equal(module->device_option, CHECKED)) l->options.flags |= KB_LOAD_CHECK;
    bool asks_for_checks = l->options.flags & KB_LOAD_CHECK;
    apply_check_variable(module, &l->options);
    const char *setting = kb_os_variable("KERNBIND_DEVICE");
    bool takes_cpu = kb_equal(module->device_option, CHECKED) ||
                     (module->prefers_cpu && kb_equal(module->device_option, "auto") &&
                      (!setting || kb_equal(setting, "auto")));
    l->options.device = takes_cpu ? "cpu" : module->device_option;
    KB_TRY(choose_target(module, &l->options));
    if (module->target.is_checked && !can_be_checked(module))
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "%s is a %s, and checks are compiled into the code; load its source",
                         module->title, module->origin->kind);
    if (asks_for_checks) module->device_option = CHECKED;
    /* Other code may use a prebuilt library's variables, so setting them cannot be deferred. */
    module->is_deferred = !module->inspect_only && module->origin != &kb_origin_prebuilt &&
                          kb_device_is_unused(module->device);
    KB_TRY(kb_module_get_deferrable_build(module, module->device, NULL, &module->first_build));
    list_functions(module);
    kb_module_list_registered(module);
    kb_map names = {0};
    KB_EACH (global, kb_module_interface(module)->globals)
        if (kb_set_add(&module->arena, &names, global->name) &&
            !(global->flags & KB_GLOBAL_LOCAL) && !kb_starts_with(global->name, KB_PROBE_VALUE))
            KB_APPEND(&module->arena, module->variables, {module, global});
    return NULL;
}

kb_load_options kb_known_options(const kb_load_options *options)
{
    kb_load_options known = {0};
    if (options) kb_copy_sized(&known, options, sizeof known, options->struct_size);
    return known;
}

kb_error *kb_device_choose(const kb_load_options *options, int *out_ordinal)
{
    kb_load_options known = kb_known_options(options);
    kb_device device;
    if (kb_wants_checks(&known)) known.flags |= KB_LOAD_CHECK;
    KB_TRY(kb_device_select(&known, &device));
    *out_ordinal = kb_device_number(device);
    return NULL;
}

kb_error *kb_module_create(const kb_load_options *options, kb_module_opener *opener, void *from,
                           kb_module **out_module)
{
    *out_module = NULL;
    kb_module *module = calloc(1, sizeof *module);
    if (!module) return kb_error_no_memory();
    atomic_init(&module->refs, 1);
    loading l = {module, opener, from, kb_known_options(options)};
    kb_error *err = kb_module_locked(module, load, &l);
    kb_prebuilt_state_close(&module->prebuilt);
    if (err)
        kb_module_release(module);
    else
        *out_module = module;
    return err;
}

static kb_error *compile(kb_module *module, const kb_target *target, kb_binary *out)
{
    return kb_build(&module->arena, &module->program, target, NULL, NULL, out);
}

static kb_error *code_source(kb_codec *codec, kb_module *module)
{
    kb_program_code(codec, &module->program, 1);
    if (!codec->writing && !codec->in.failed)
        module->title = module->program.snapshot.files.items[0].path;
    return NULL;
}

const kb_origin kb_origin_source = {"source", "KBMODULE", NULL, compile, code_source};

static kb_error *read_sources(kb_module *module, const kb_load_options *options, void *context)
{
    const sources *s = context;
    KB_TRY(kb_program_init(&module->arena, s->paths, s->path_count, s->text, options,
                           &module->program));
    module->origin = &kb_origin_source;
    module->title = module->program.snapshot.files.items[0].path;
    return NULL;
}

kb_error *kb_module_load(const char *const *paths, size_t path_count,
                         const kb_load_options *options, kb_module **out_module)
{
    *out_module = NULL;
    if (!path_count) return kb_errorf(KB_ERR_VALUE, "there is no file to load");
    if (path_count == 1 && kb_is_bundle_file(*paths))
        return kb_module_create(options, kb_module_open_bundle, (void *)*paths, out_module);
    if (path_count == 1 && kb_is_library_file(*paths))
        return kb_module_create(options, kb_module_open_prebuilt, (void *)*paths, out_module);
    return kb_module_create(options, read_sources, &(sources){paths, path_count}, out_module);
}

kb_error *kb_module_load_source(const char *text, size_t size, const kb_load_options *options,
                                kb_module **out_module)
{
    return kb_module_create(options, read_sources,
                            &(sources){.text = {(const unsigned char *)text, size}}, out_module);
}

kb_error *kb_module_load_bundle(const void *bytes, size_t size, const kb_load_options *options,
                                kb_module **out_module)
{
    return kb_module_create(options, kb_module_open_bundle_bytes, &(kb_bytes){bytes, size},
                            out_module);
}

void kb_module_retain(kb_module *module)
{
    atomic_fetch_add_explicit(&module->refs, 1, memory_order_relaxed);
}

void kb_module_release(kb_module *module)
{
    /* acq_rel: the last owner must see the other owners' writes. */
    if (!module || atomic_fetch_sub_explicit(&module->refs, 1, memory_order_acq_rel) != 1) return;
    for (const kb_device_build *build = module->builds; build; build = build->next)
        if (build->image && !*build->probe) build->device.backend->destroy(build->image);
    size_t assigned = 0;
    KB_EACH (variable, module->variables)
        assigned += variable->written ? variable->global->type->size : 0;
    kb_arena_free(&module->arena);
    free(module);
    if (assigned >> 20) kb_os_trim_heap(); /* Or malloc would keep the freed `written` pages. */
}

static void release_kept(void *module) { kb_module_release(module); }

kb_error *kb_module_retain_for_graph(kb_module *module, kb_stream *stream)
{
    if (!kb_stream_captures(stream)) return NULL;
    kb_module_retain(module);
    return kb_graph_keep(stream->graph, release_kept, module);
}

const char *kb_module_device(const kb_module *module) { return module->device_name.text; }

const char *kb_module_function(kb_module *module, size_t index, kb_function **out_function)
{
    *out_function = index < module->functions.count ? module->functions.items[index] : NULL;
    return *out_function ? (*out_function)->name : NULL;
}

const char *kb_module_variable(kb_module *module, size_t index, kb_variable **out_variable)
{
    *out_variable = index < module->variables.count ? &module->variables.items[index] : NULL;
    return *out_variable ? (*out_variable)->global->name : NULL;
}

const char *kb_module_type(kb_module *module, size_t index, const kb_type **out_type)
{
    const kb_interface *interface = kb_module_interface(module);
    *out_type = index < interface->types.count ? interface->types.items[index].type : NULL;
    return *out_type ? interface->types.items[index].name : NULL;
}
