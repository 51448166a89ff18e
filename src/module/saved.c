/* Saves and restores a module: its origin's data and its variables. See docs/formats.md. */
#include "module/module.h"

enum { VERSION = 2 };

static const kb_origin *const origins[] = {&kb_origin_source, &kb_origin_bundle,
                                           &kb_origin_prebuilt};

typedef struct saved {
    kb_arena scratch;
    kb_module *module;
    kb_module *stored; /* Its code is saved: `module`, or a bundle compiled from it. */
    const kb_bundle_options *contents;
    kb_used_instances used_instances;
    kb_bytes bytes;
    kb_state state;
    kb_result *result;
} saved;

static kb_error *code(kb_codec *codec, kb_module *module, kb_state *state)
{
    kb_codec_string(codec, &module->device_option);
    KB_TRY(module->origin->code(codec, module));
    kb_state_code(codec, state);
    return NULL;
}

static kb_error *read_state(void *context)
{
    saved *s = context;
    return kb_module_read_state(s->module, &s->scratch, &s->state);
}

/* Nests kb_arena_run inside the lock, so that running out of memory cannot skip the unlock. */
static kb_error *read_state_locked(void *context)
{
    return kb_arena_run(&((saved *)context)->scratch, read_state, context);
}

static kb_error *save(void *context)
{
    saved *s = context;
    KB_TRY(kb_module_locked(s->module, read_state_locked, s));
    kb_codec codec = kb_codec_writer(&s->scratch);
    KB_TRY(code(&codec, s->stored, &s->state));
    s->bytes = kb_codec_seal(&codec, s->stored->origin->magic, VERSION);
    s->result = kb_result_new(
        &s->scratch,
        (kb_value){KB_VALUE_STRING, .as.string = {(const char *)s->bytes.data, s->bytes.size}});
    return NULL;
}

kb_error *kb_module_save(kb_module *module, kb_result **out_result)
{
    saved s = {.module = module, .stored = module};
    kb_error *err = kb_arena_run(&s.scratch, save, &s);
    return kb_result_finish(&s.scratch, s.result, err, out_result);
}

static kb_error *copy_used_instances(void *context)
{
    saved *s = context;
    KB_EACH (used, s->module->used_instances) KB_APPEND(&s->scratch, s->used_instances, *used);
    return NULL;
}

static kb_error *save_compiled(void *context)
{
    saved *s = context;
    const kb_target *target = &s->module->target;
    const char *own[] = {target->is_gpu ? target->name : "cpu", NULL};
    s->stored = KB_MAKE(&s->scratch, kb_module, .origin = &kb_origin_bundle,
                        .device_option = "auto", .open_bundle.folder = "");
    KB_TRY(kb_run_locked(&s->module->lock, &s->scratch, copy_used_instances, s));
    KB_TRY(kb_bundle_compile(&s->scratch, &s->module->program, s->contents, own, &s->used_instances,
                             &s->stored->open_bundle.bytes));
    return save(s);
}

kb_error *kb_module_save_compiled(kb_module *module, const kb_bundle_options *contents,
                                  kb_result **out_result)
{
    if (!kb_module_compiles(module)) return kb_module_save(module, out_result);
    saved s = {.module = module, .contents = contents};
    kb_error *err = kb_arena_run(&s.scratch, save_compiled, &s);
    return kb_result_finish(&s.scratch, s.result, err, out_result);
}

static kb_error *read_module(kb_module *module, const kb_load_options *options, void *context)
{
    (void)options;
    saved *s = context;
    kb_codec codec;
    kb_bytes bytes = {kb_copy(&module->arena, s->bytes.data, s->bytes.size), s->bytes.size};
    module->origin = origins[0];
    for (size_t i = 0; i < KB_COUNT(origins); i++)
        if (kb_codec_has_magic(bytes, origins[i]->magic)) module->origin = origins[i];
    KB_TRY(kb_codec_open(&module->arena, &bytes, module->origin->magic, VERSION, &codec));
    KB_TRY(code(&codec, module, &module->restored));
    module->prebuilt.is_private = module->restored.variables.count > 0;
    return codec.in.failed ? kb_errorf(KB_ERR_VALUE, "it is damaged") : NULL;
}

kb_error *kb_module_restore(const void *bytes, size_t size, const kb_load_options *options,
                            kb_module **out_module)
{
    saved s = {.bytes = {bytes, size}};
    kb_error *err = kb_module_create(options, read_module, &s, out_module);
    return err ? kb_error_prefix(err, "restoring a saved module: ") : NULL;
}

int kb_module_is_for_cpu(const kb_module *module)
{
    return kb_starts_with(module->device_option, "cpu") || /* Also matches "cpu, checked". */
           (module->prefers_cpu && kb_equal(module->device_option, "auto"));
}

int kb_module_has_state(const kb_module *module)
{
    const kb_interface *interface = kb_module_interface(module);
    bool found = module->restored.variables.count;
    KB_EACH (global, interface->globals) found |= !(global->flags & KB_GLOBAL_READ_ONLY);
    KB_EACH (import, interface->imports) found |= (import->flags & KB_IMPORT_UNLISTED) != 0;
    return found;
}
