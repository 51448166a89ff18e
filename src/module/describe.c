/* Describes modules, functions and compilers as kb_values. kernbind.h lists the records' items. */
#include "compile/toolchain.h"
#include "module/registered.h"

typedef struct description {
    kb_arena arena;
    kb_module *module;
    kb_function *function;
    kb_job *job; /* For kb_tools_describe: an empty build job for the first GPU. */
    bool is_for_cpu;
    kb_result *result;
} description;

typedef KB_LIST(kb_value) values;

static kb_value text(const char *name, const char *string)
{
    if (!string || !*string) return (kb_value){KB_VALUE_NULL, .name = name};
    return (kb_value){KB_VALUE_STRING, .name = name, .as.string = {string, strlen(string)}};
}

static kb_value flag(const char *name, bool holds)
{
    return (kb_value){KB_VALUE_BOOL, .name = name, .as.i = holds};
}

static kb_value version(const char *name, int number)
{
    return (kb_value){number ? KB_VALUE_INT : KB_VALUE_NULL, .name = name, .as.i = number};
}

static kb_value list(const char *name, values items)
{
    return (kb_value){KB_VALUE_LIST, .name = name, .as.list = {items.items, items.count}};
}

static kb_value texts(kb_arena *arena, const char *name, const kb_strings *strings)
{
    values items = {0};
    KB_EACH (string, *strings) KB_APPEND(arena, items, text(NULL, *string));
    return items.count ? list(name, items) : text(name, NULL);
}

static kb_value record(kb_arena *arena, const kb_value *items, size_t count)
{
    return (kb_value){KB_VALUE_RECORD,
                      .as.list = {kb_copy(arena, items, count * sizeof *items), count}};
}

static const char *kind_name(const kb_type *type)
{
    static const char *const names[] = {
        [KB_KIND_VOID] = "void",           [KB_KIND_SCALAR] = "scalar",
        [KB_KIND_ENUM] = "enum",           [KB_KIND_POINTER] = "pointer",
        [KB_KIND_REFERENCE] = "reference", [KB_KIND_ARRAY] = "array",
        [KB_KIND_VECTOR] = "vector",       [KB_KIND_STRUCT] = "struct",
        [KB_KIND_OPAQUE] = "opaque",       [KB_KIND_OBJECT] = "object"};
    return type && type->kind < KB_COUNT(names) ? names[type->kind] : NULL;
}

/* Describes a function parameter. In a template it has no `type`, so its text is used. */
static kb_value describe_param(kb_arena *arena, const kb_function *function, const kb_param *param)
{
    const char *base = kb_copy(arena, param->bare_type, strcspn(param->bare_type, "*&[")),
               *fixed = kb_fixed_text(function, base);
    const kb_type *type = param->type;
    bool is_stream = kb_param_is_stream(param);
    bool is_pointer =
        !is_stream && (type ? kb_type_is_address(type) : strpbrk(param->bare_type, "*&[") != NULL);
    const kb_type *inner = !type        ? kb_type_spelled(arena, fixed ? fixed : base)
                           : is_pointer ? type->element
                                        : type;
    const kb_type *number = inner ? kb_type_uniform(inner) : NULL;
    bool to_const = type ? type->flags & KB_TYPE_TO_CONST : kb_points_to_const(param->text);
    kb_value items[] = {
        text("name", param->name),
        text("type", type ? param->spelling
                          : kb_format(arena, "%s%s", is_pointer && to_const ? "const " : "",
                                      param->bare_type)),
        text("default", param->default_text),
        text("dtype", number ? kb_dtype_name(number->dtype) : NULL),
        text("base", inner ? inner->name : NULL),
        text("kind", kind_name(inner)),
        flag("is_pointer", is_pointer),
        flag("is_reference",
             type ? type->kind == KB_KIND_REFERENCE : strchr(param->bare_type, '&') != NULL),
        flag("is_writable", is_pointer && !to_const),
        flag("is_text", inner && (inner->flags & KB_TYPE_CHAR)),
        flag("is_stream", is_stream)};
    return record(arena, items, KB_COUNT(items));
}

static kb_value instances_of(kb_arena *arena, const kb_module *module, const kb_signature *declared)
{
    kb_strings names = {0};
    for (size_t i = 0; declared->template_params.count && i < module->built_instances.count; i++) {
        const kb_signature *instance = module->built_instances.items[i]->signature;
        if (kb_template_of(kb_module_interface(module), instance) == declared)
            KB_APPEND(arena, names, instance->full_name);
    }
    return texts(arena, "instances", &names);
}

static kb_value describe_result(kb_arena *arena, const kb_function *function,
                                const kb_signature *signature)
{
    const kb_type *type = signature->result;
    const char *spelling = signature->result_spelling;
    bool is_none = type ? type->kind == KB_KIND_VOID || (type->flags & KB_TYPE_STATUS)
                        : (signature->flags & KB_SIGNATURE_KERNEL) || kb_equal(spelling, "void");
    if (is_none) return text("result", NULL);
    kb_value result =
        describe_param(arena, function, &(kb_param){"", type, spelling, spelling, "", spelling});
    result.name = "result";
    return result;
}

static kb_value describe_overload(kb_arena *arena, const kb_function *function,
                                  const kb_signature *signature, const char *refusal)
{
    values params = {0}, template_params = {0};
    KB_EACH (param, signature->params)
        KB_APPEND(arena, params, describe_param(arena, function, param));
    KB_EACH (param, signature->template_params)
        KB_APPEND(arena, template_params, text(NULL, param->name));
    kb_value items[] = {text("signature", kb_signature_text(arena, signature)),
                        text("symbol", signature->symbol),
                        text("doc", signature->doc),
                        text("location", signature->location),
                        text("returns", signature->result_spelling),
                        text("refusal", refusal),
                        flag("is_kernel", signature->flags & KB_SIGNATURE_KERNEL),
                        list("template_parameters", template_params),
                        instances_of(arena, function->module, signature),
                        list("parameters", params),
                        describe_result(arena, function, signature)};
    return record(arena, items, KB_COUNT(items));
}

/* Returns why an overload cannot be called, or "". May prepare it, to detect a missing symbol. */
static const char *missing_symbol(description *d, kb_overload *overload)
{
    kb_module *module = d->function->module;
    const kb_signature *signature = overload->signature;
    bool may_lack = false;
    for (size_t i = 0; !overload->probe.text && i < signature->imports.count; i++)
        may_lack |= kb_module_interface(module)->imports.items[signature->imports.items[i]].flags &
                    KB_IMPORT_DYNAMIC;
    if (!may_lack || module->inspect_only || *signature->refusal) return signature->refusal;
    const kb_prepared *prepared;
    kb_error *err = NULL;
    if (!kb_device_is_unused(module->device))
        err = kb_overload_prepare(module, overload, module->device, &prepared);
    else if (!(signature->flags & KB_SIGNATURE_KERNEL))
        err = module->device.backend->prepare(&(kb_entry){signature, module->first_build->image});
    const char *message = err ? kb_error_message(err) : "", *reason = strstr(message, ": ");
    reason = kb_copy_string(&d->arena, reason ? reason + 2 : message);
    kb_error_free(err);
    return reason;
}

static kb_error *describe_function(void *context)
{
    description *d = context;
    values overloads = {0};
    KB_EACH (overload, d->function->overloads)
        KB_APPEND(&d->arena, overloads,
                  describe_overload(&d->arena, d->function, (*overload)->signature,
                                    missing_symbol(d, *overload)));
    d->result = kb_result_new(&d->arena, list(NULL, overloads));
    return NULL;
}

kb_error *kb_function_describe(kb_function *function, kb_result **out_result)
{
    description d = {.function = function};
    kb_error *err = kb_arena_run(&d.arena, describe_function, &d);
    return kb_result_finish(&d.arena, d.result, err, out_result);
}

static kb_value describe_lacks(kb_arena *arena, const kb_interface *interface)
{
    kb_strings names = {0};
    KB_EACH (import, interface->imports)
        if (kb_starts_with(import->name, KB_GUEST_LACKS))
            KB_APPEND(arena, names, kb_lacking_name(arena, import->name));
    return texts(arena, "lacks", &names);
}

static kb_value describe_definitions(kb_arena *arena, const kb_definitions *definitions)
{
    static const char *const kinds[] = {[KB_GUEST_FUNCTION] = "function",
                                        [KB_GUEST_SCHEMA] = "schema",
                                        [KB_GUEST_IMPLEMENTATION] = "implementation",
                                        [KB_GUEST_CONSTANT] = "constant"};
    values all = {0};
    KB_EACH (definition, definitions->all) {
        if (definition->kind >= KB_COUNT(kinds) || !kinds[definition->kind]) continue;
        kb_value items[] = {definition->value,
                            text("kind", kinds[definition->kind]),
                            text("library", definition->library),
                            text("name", kb_schema_name(arena, definition->name)),
                            text("key", definition->key),
                            text("schema", strchr(definition->name, '(') ? definition->name : NULL),
                            text("types", definition->types),
                            text("spelling", kb_definition_spelling(arena, definition))};
        items[0].name = "value";
        KB_APPEND(arena, all, record(arena, items, KB_COUNT(items)));
    }
    return list("definitions", all);
}

static kb_error *describe_module(void *context)
{
    description *d = context;
    const kb_binary *binary = &d->module->first_build->binary;
    kb_strings targets = kb_bundle_targets(&d->arena, &d->module->open_bundle.bundle);
    kb_value items[] = {text("origin", d->module->origin->kind),
                        text("target", binary->target),
                        texts(&d->arena, "targets", &targets),
                        version("cuda_version", binary->cuda_version),
                        text("compiled_by", binary->compiled_by),
                        text("why_nvcc", binary->why_nvcc),
                        texts(&d->arena, "needs", &binary->needs),
                        texts(&d->arena, "inline_namespaces", &binary->interface.inline_namespaces),
                        describe_lacks(&d->arena, &binary->interface),
                        describe_definitions(&d->arena, &d->module->first_build->definitions),
                        texts(&d->arena, "problems", &d->module->prebuilt.problems)};
    d->result = kb_result_new(&d->arena, record(&d->arena, items, KB_COUNT(items)));
    return NULL;
}

kb_error *kb_module_describe(kb_module *module, kb_result **out_result)
{
    description d = {.module = module};
    kb_error *err = kb_arena_run(&d.arena, describe_module, &d);
    return kb_result_finish(&d.arena, d.result, err, out_result);
}

static kb_value describe_tool(kb_job *job, kb_tool_kind kind, const char *name)
{
    const kb_tool *tool = kb_toolchain_choose(job, kind);
    kb_value items[] = {
        text("reason", tool->reason), text("target", *job->target->name ? tool->target : NULL),
        texts(job->arena, "passed_over", &tool->passed_over), text("install", tool->install),
        flag("lacks_headers", kind == KB_NVRTC && tool->path && kb_nvrtc_lacks_headers(job))};
    kb_value value = record(job->arena, items, KB_COUNT(items));
    value.name = name;
    return value;
}

static kb_error *describe_tools(void *context)
{
    description *d = context;
    kb_job *job = d->job;
    kb_strings cxx = kb_find_cxx(&d->arena);
    kb_value cxx_item = texts(&d->arena, "cxx", &cxx);
    d->result = kb_result_new(&d->arena, record(&d->arena, &cxx_item, 1));
    if (d->is_for_cpu) return NULL;
    kb_target *target = KB_NEW(&d->arena, kb_target);
    kb_error *err = kb_backend_cuda.target(0, target);
    const char *problem = err ? kb_copy_string(&d->arena, kb_error_message(err)) : NULL;
    kb_error_free(err);
    int driver = kb_backend_cuda.version();
    target->driver = driver < KB_OLDEST_CUDA ? 0 : driver;
    job->target = target;
    KB_TRY(kb_toolchain_check_settings(job));
    const kb_tool *nvrtc = kb_toolchain_choose(job, KB_NVRTC),
                  *nvcc = kb_toolchain_choose(job, KB_NVCC);
    kb_value items[] = {version("driver", driver),
                        text("gpu_problem", problem),
                        text("driver_fault", kb_backend_cuda.driver_fault()),
                        version("newest_major", kb_toolchain_newest_major(job)),
                        text("nvrtc", nvrtc->path),
                        version("nvrtc_version", nvrtc->version),
                        describe_tool(job, KB_NVRTC, "nvrtc_choice"),
                        text("nvcc", nvcc->path),
                        version("nvcc_version", nvcc->version),
                        describe_tool(job, KB_NVCC, "nvcc_choice"),
                        cxx_item};
    d->result = kb_result_new(&d->arena, record(&d->arena, items, KB_COUNT(items)));
    return NULL;
}

kb_error *kb_tools_describe(const kb_load_options *options, kb_result **out_result)
{
    kb_load_options known = kb_known_options(options);
    kb_program program = {.callbacks = kb_program_callbacks(&known)};
    description d = {.is_for_cpu = known.device && kb_equal(known.device, "cpu")};
    kb_job job = {&d.arena, &program};
    d.job = &job;
    kb_error *err = kb_arena_run(&d.arena, describe_tools, &d);
    kb_toolchain_end(&job);
    kb_job_end(&job);
    return kb_result_finish(&d.arena, d.result, err, out_result);
}
