/* A module as bytes. They hold source, not compiled code, so they suit any device and any later
 * release. docs/architecture.md gives the format. */
#include "module/module.h"

static const char MAGIC[] = "KBMODULE";
enum { VERSION = 1 };

typedef struct saved_variable {
    const char *name;
    size_t size;
    kb_bytes bytes; /* Without the zeros at the end. */
} saved_variable;

typedef struct saved {
    kb_arena scratch;
    kb_module *module;
    kb_bytes bytes;
    KB_LIST(saved_variable) variables;
    kb_result *result;
} saved;

static void code(kb_codec *codec, const char **device, kb_program *program, saved *s)
{
    kb_codec_string(codec, device);
    kb_program_code(codec, program);
    KB_CODE_LIST(codec, s->variables);
    KB_EACH (variable, s->variables) {
        kb_codec_string(codec, &variable->name);
        KB_CODE_NUMBER(codec, variable->size);
        kb_codec_bytes(codec, &variable->bytes);
    }
}

static bool is_plain(const kb_type *type)
{
    type = kb_type_innermost(type);
    bool plain = type->kind != KB_KIND_OPAQUE && !kb_type_is_address(type) &&
                 !(type->flags & KB_TYPE_INDIRECT);
    if (type->kind == KB_KIND_STRUCT)
        KB_EACH (member, type->members) plain = plain && is_plain(member->type);
    return plain;
}

static bool travels(const kb_global *global)
{
    return !(global->flags & KB_GLOBAL_READ_ONLY) && is_plain(global->type);
}

static kb_error *write_module(void *context)
{
    saved *s = context;
    kb_codec codec = kb_codec_writer(&s->scratch);
    code(&codec, &s->module->device_option, &s->module->program, s);
    s->bytes = kb_codec_seal(&codec, MAGIC, VERSION);
    return NULL;
}

static kb_error *save(void *context)
{
    saved *s = context;
    const kb_program *program = &s->module->program;
    KB_EACH (variable, s->module->variables) {
        if (!travels(variable->global)) continue;
        size_t size = variable->global->type->size, used = size;
        unsigned char *bytes = kb_alloc(&s->scratch, size, 1);
        KB_TRY(kb_variable_copy(variable, bytes));
        while (used && !bytes[used - 1]) used--;
        KB_APPEND(&s->scratch, s->variables, {variable->global->name, size, {bytes, used}});
    }
    if (program->snapshot.is_partial && program->callbacks.warn)
        program->callbacks.warn(
            program->callbacks.context,
            "the saved module lacks the headers that are named by a macro, by __has_include or "
            "by -include; they must be at the same paths wherever it is restored");
    /* The codec stores each field as it reads it. A full scratch must not leave the lock held. */
    kb_os_lock(&s->module->mutex);
    kb_error *err = kb_arena_run(&s->scratch, write_module, s);
    kb_os_unlock(&s->module->mutex);
    if (err) return err;
    s->result = kb_result_new(&s->scratch);
    s->result->value =
        (kb_value){KB_VALUE_STRING, .as.string = {(const char *)s->bytes.data, s->bytes.size}};
    return NULL;
}

kb_error *kb_module_save(kb_module *module, kb_result **out_result)
{
    saved s = {.module = module};
    kb_error *err = kb_arena_run(&s.scratch, save, &s);
    return kb_result_finish(&s.scratch, s.result, err, out_result);
}

static kb_error *read_module(kb_module *module, const kb_load_options *options, void *context)
{
    saved *s = context;
    kb_codec codec;
    kb_bytes bytes = {kb_copy(&module->arena, s->bytes.data, s->bytes.size), s->bytes.size};
    KB_TRY(kb_codec_open(&module->arena, &bytes, MAGIC, VERSION, &codec));
    module->program.callbacks = kb_program_callbacks(options);
    code(&codec, &module->device_option, &module->program, s);
    return codec.in.failed ? kb_errorf(KB_ERR_VALUE, "it is damaged") : NULL;
}

static kb_error *restore_variables(void *context)
{
    saved *s = context;
    KB_EACH (value, s->variables)
        KB_EACH (variable, s->module->variables) {
            const kb_global *global = variable->global;
            if (!kb_equal(global->name, value->name) || !travels(global)) continue;
            if (global->type->size != value->size || value->bytes.size > value->size)
                return kb_errorf(KB_ERR_VALUE, "variable '%s' had %zu bytes, and here has %zu",
                                 global->name, value->size, global->type->size);
            void *bytes = kb_alloc(&s->scratch, value->size, 1);
            if (value->bytes.size) memcpy(bytes, value->bytes.data, value->bytes.size);
            kb_error *err = kb_variable_store(variable, bytes);
            if (err) return kb_error_prefix(err, "variable '%s' ", global->name);
        }
    return NULL;
}

kb_error *kb_module_restore(const void *bytes, size_t size, const kb_load_options *options,
                            kb_module **out_module)
{
    saved s = {.bytes = {bytes, size}};
    kb_error *err = kb_module_create(options, read_module, &s, &s.module);
    if (!err) err = kb_arena_run(&s.scratch, restore_variables, &s);
    kb_arena_free(&s.scratch);
    if (err) kb_module_release(s.module);
    *out_module = err ? NULL : s.module;
    return err ? kb_error_prefix(err, "restoring a saved module: ") : NULL;
}

int kb_module_has_state(const kb_module *module)
{
    const kb_interface *interface = &module->home->bundle.interface;
    bool found = false;
    KB_EACH (global, interface->globals) found |= !(global->flags & KB_GLOBAL_READ_ONLY);
    KB_EACH (import, interface->imports) found |= (import->flags & KB_IMPORT_UNLISTED) != 0;
    return found;
}
