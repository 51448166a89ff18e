/* Global variables. Each device has its own copy: an assignment reaches them all, and a read
 * takes that of the device which ran last. */
#include "call/pack.h"
#include "module/module.h"

typedef struct access {
    kb_variable *variable;
    kb_value *value;
    kb_arena arena;
    void *bytes;
    kb_result *result;
} access;

const kb_type *kb_variable_type(const kb_variable *variable) { return variable->global->type; }

static kb_error *named(const kb_variable *variable, kb_error *err)
{
    return err ? kb_error_prefix(err, "variable '%s' (%s) ", variable->global->name,
                                 variable->global->type->name)
               : NULL;
}

static kb_error *copy_out(void *context)
{
    const access *a = context;
    kb_module *module = a->variable->module;
    kb_unit *unit;
    KB_TRY(kb_module_unit(module, *atomic_load(&module->last_device), NULL, &unit));
    const kb_global *global = kb_unit_global(unit, a->variable->global);
    return kb_unit_transfer(global ? unit : module->home, global ? global : a->variable->global,
                            a->bytes, false);
}

kb_error *kb_variable_copy(kb_variable *variable, void *out)
{
    kb_error *err = kb_module_locked(variable->module, copy_out, &(access){variable, .bytes = out});
    return err ? named(variable, kb_error_prefix(err, "cannot be read: ")) : NULL;
}

static kb_error *read_value(void *context)
{
    access *a = context;
    const kb_type *type = kb_variable_type(a->variable);
    unsigned char *bytes = kb_alloc(&a->arena, type->size, 1);
    KB_TRY(kb_variable_copy(a->variable, bytes));
    a->result = kb_result_new(&a->arena);
    a->result->value = kb_unpack(&a->arena, type, bytes);
    return NULL;
}

kb_error *kb_variable_read(kb_variable *variable, kb_result **out_result)
{
    access a = {variable};
    kb_error *err = kb_arena_run(&a.arena, read_value, &a);
    return kb_result_finish(&a.arena, a.result, err, out_result);
}

static kb_error *copy_in(void *context)
{
    const access *a = context;
    kb_variable *variable = a->variable;
    size_t size = variable->global->type->size;
    if (!variable->written) variable->written = kb_alloc(&variable->module->arena, size, 1);
    memcpy(variable->written, a->bytes, size);
    for (const kb_unit *unit = variable->module->units; unit; unit = unit->next) {
        const kb_global *global = *unit->probe ? NULL : kb_unit_global(unit, variable->global);
        if (global) KB_TRY(kb_unit_transfer(unit, global, a->bytes, true));
    }
    return NULL;
}

kb_error *kb_variable_store(kb_variable *variable, void *bytes)
{
    kb_error *err =
        kb_module_locked(variable->module, copy_in, &(access){variable, .bytes = bytes});
    return err ? kb_error_prefix(err, "cannot be written: ") : NULL;
}

static kb_error *write_value(void *context)
{
    access *a = context;
    const kb_global *global = a->variable->global;
    if (global->flags & KB_GLOBAL_READ_ONLY)
        return kb_errorf(KB_ERR_TYPE,
                         "is const, and the compiler may have built its value into the code");
    kb_frame frame;
    kb_frame_init(&frame, &a->arena);
    frame.name = "value";
    a->bytes = kb_alloc(&a->arena, global->type->size, 1);
    KB_TRY(kb_pack(&frame, global->type, a->value, a->bytes));
    if (frame.regions.count || frame.ordinal >= 0)
        return kb_errorf(KB_ERR_TYPE, "would outlive the array it points to; keep the array alive "
                                      "yourself, and assign kb.pointer(its address)");
    if (frame.textures.count)
        return kb_errorf(KB_ERR_TYPE, "would outlive the texture; pass that as an argument");
    return kb_variable_store(a->variable, a->bytes);
}

kb_error *kb_variable_write(kb_variable *variable, kb_value *value)
{
    access a = {variable, value};
    kb_error *err = kb_arena_run(&a.arena, write_value, &a);
    kb_arena_free(&a.arena);
    return named(variable, err);
}
