/* Reads and assigns global variables. Each device has its own copy: an assignment writes them all,
 * and a read uses the device that ran last. A `static` variable also has a copy in each file that
 * defines it. An assignment writes those copies too, and a read fails if they differ. */
#include <stdlib.h>

#include "call/pack.h"
#include "module/module.h"

/* New bytes for a variable, from `offset` on. With a mask, only the bytes marked 1 are written. */
typedef struct patch {
    size_t offset, size;
    unsigned char *bytes, *mask;
} patch;

typedef struct access {
    kb_variable *variable;
    kb_value *value;
    const kb_items *items; /* NULL for the whole variable. */
    kb_arena arena;
    patch patch;
    kb_result *result;
} access;

const kb_type *kb_variable_type(const kb_variable *variable) { return variable->global->type; }

static kb_error *named(const kb_variable *variable, kb_error *err)
{
    return err ? kb_error_prefix(err, "variable '%s' (%s) ", variable->global->name,
                                 variable->global->type->name)
               : NULL;
}

static kb_error *check_copies(const kb_variable *variable)
{
    const kb_interface *interface = kb_module_interface(variable->module);
    const kb_global *first = variable->global;
    size_t listed = 0, defined = 0;
    KB_EACH (global, interface->globals) {
        if (!kb_equal(global->name, first->name)) continue;
        if (!kb_type_same(global->type, first->type))
            return kb_errorf(KB_ERR_TYPE, "another file has a %s of that name; rename one of them",
                             global->type->name);
        listed++;
    }
    /* A bundle of version 1 lists only one copy of a static, so count them in `imports`. */
    if (kb_starts_with(first->symbol, "_ZL"))
        KB_EACH (import, interface->imports) defined += kb_equal(import->name, first->symbol);
    if (defined <= listed) return NULL;
    return kb_errorf(KB_ERR_UNSUPPORTED, "another file has a variable of that name which cannot be "
                                         "reached; rename it, or build the bundle again");
}

static kb_error *copy_out(void *context)
{
    access *a = context;
    kb_module *module = a->variable->module;
    const kb_global *like = a->variable->global, *global;
    size_t size = like->type->size;
    kb_device_build *build;
    KB_TRY(check_copies(a->variable));
    KB_TRY(kb_module_last_build(module, &build));
    if (!kb_global_find(build, like, 0))
        KB_TRY(kb_module_get_build(module, module->device, NULL, &build));
    KB_TRY(
        kb_global_transfer(build, kb_global_find(build, like, 0), 0, size, a->patch.bytes, false));
    for (size_t copy = 1; (global = kb_global_find(build, like, copy)); copy++) {
        if (copy == 1) a->patch.mask = kb_alloc(&a->arena, size, 1);
        KB_TRY(kb_global_transfer(build, global, 0, size, a->patch.mask, false));
        if (memcmp(a->patch.bytes, a->patch.mask, size) != 0)
            return kb_errorf(KB_ERR_VALUE,
                             "several files have their own copy of it, and the copies differ; to "
                             "have one, define it in one file and declare it extern in the others");
    }
    return NULL;
}

/* Nests kb_arena_run inside the lock, so that running out of memory cannot skip the unlock. */
static kb_error *copy_out_locked(void *context)
{
    return kb_arena_run(&((access *)context)->arena, copy_out, context);
}

kb_error *kb_variable_copy(kb_variable *variable, void *out)
{
    access a = {variable, .patch.bytes = out};
    kb_error *err = kb_module_locked(variable->module, copy_out_locked, &a);
    kb_arena_free(&a.arena);
    return err ? named(variable, kb_error_prefix(err, "cannot be read: ")) : NULL;
}

static kb_error *read_value(void *context)
{
    access *a = context;
    const kb_type *type = kb_variable_type(a->variable);
    unsigned char *bytes = kb_alloc(&a->arena, type->size, 1);
    KB_TRY(kb_variable_copy(a->variable, bytes));
    a->result = kb_result_new(&a->arena, kb_unpack(&a->arena, type, bytes));
    return NULL;
}

kb_error *kb_variable_read(kb_variable *variable, kb_result **out_result)
{
    access a = {variable};
    kb_error *err = kb_arena_run(&a.arena, read_value, &a);
    return kb_result_finish(&a.arena, a.result, err, out_result);
}

/* Moves *start to the next run of bytes to write, and returns the run's size; 0 at the end. */
static size_t next_run(const patch *p, size_t *start)
{
    if (!p->mask) return p->size - *start;
    const unsigned char *end = p->mask + p->size,
                        *first = memchr(p->mask + *start, 1, p->size - *start);
    if (!first) return 0;
    const unsigned char *gap = memchr(first, 0, (size_t)(end - first));
    *start = (size_t)(first - p->mask);
    return (size_t)((gap ? gap : end) - first);
}

/* Writes a patch to one variable. Each run of bytes costs a wait for the device, so with many runs
 * the whole span is read, patched and written back. */
static kb_error *apply(const kb_device_build *build, const kb_global *global, const patch *p)
{
    enum { MOST_RUNS = 256 };
    size_t runs = 0;
    for (size_t start = 0, size; runs <= MOST_RUNS && (size = next_run(p, &start)); start += size)
        runs++;
    unsigned char *span = runs > MOST_RUNS ? malloc(p->size) : NULL;
    kb_error *err =
        span ? kb_global_transfer(build, global, p->offset, p->size, span, false) : NULL;
    for (size_t start = 0, size; !err && (size = next_run(p, &start)); start += size)
        if (span)
            memcpy(span + start, p->bytes + start, size);
        else
            err =
                kb_global_transfer(build, global, p->offset + start, size, p->bytes + start, true);
    if (span && !err) err = kb_global_transfer(build, global, p->offset, p->size, span, true);
    free(span);
    return err;
}

static kb_error *apply_to_copies(const kb_device_build *build, const kb_variable *variable,
                                 const patch *p)
{
    const kb_global *global;
    for (size_t copy = 0; (global = kb_global_find(build, variable->global, copy)); copy++)
        KB_TRY(apply(build, global, p));
    return NULL;
}

kb_error *kb_replay_assignments(kb_module *module, kb_device_build *build)
{
    KB_EACH (variable, module->variables) {
        if (!variable->written) continue;
        KB_TRY(kb_record_initial_values(module, build));
        KB_TRY(apply_to_copies(
            build, variable,
            &(patch){0, variable->global->type->size, variable->written, variable->is_written}));
    }
    return NULL;
}

/* Records an assignment, for the devices that load the module later. */
static void note_written(kb_variable *variable, const patch *p)
{
    kb_arena *arena = &variable->module->arena;
    size_t size = variable->global->type->size;
    if (!variable->written) {
        variable->is_written = p->mask ? kb_alloc(arena, size, 1) : NULL;
        variable->written = kb_alloc(arena, size, 1);
    }
    if (!p->mask) {
        memcpy(variable->written, p->bytes, size);
        variable->is_written = NULL;
    }
    for (size_t i = 0; p->mask && i < p->size; i++) {
        if (!p->mask[i]) continue;
        variable->written[p->offset + i] = p->bytes[i];
        if (variable->is_written) variable->is_written[p->offset + i] = 1;
    }
}

static kb_error *copy_in(void *context)
{
    const access *a = context;
    kb_variable *variable = a->variable;
    kb_module *module = variable->module;
    KB_TRY(check_copies(variable));
    for (const kb_device_build *build = module->builds; build; build = build->next)
        if (*build->probe && kb_global_holds_device_code(variable->global))
            return kb_errorf(
                KB_ERR_UNSUPPORTED,
                "it holds a device function's address, which is of no use to the "
                "instances that were built after loading; instantiate those in the source");
    note_written(variable, &a->patch);
    for (kb_device_build *build = module->builds; build; build = build->next) {
        if (kb_module_defers(module, build->device)) continue;
        /* Late builds share the variable, except that each has a copy of PTX's constant memory. */
        if (*build->probe &&
            !((variable->global->flags & KB_GLOBAL_CONSTANT) && build->binary.cuda_version))
            continue;
        KB_TRY(kb_record_initial_values(module, build));
        KB_TRY(apply_to_copies(build, variable, &a->patch));
    }
    return NULL;
}

static kb_error *pack(access *a, const kb_type *type, unsigned char **out)
{
    kb_frame frame;
    kb_frame_init(&frame, &a->arena);
    frame.name = "value";
    *out = kb_alloc(&a->arena, type->size, 1);
    KB_TRY(kb_pack(&frame, type, a->value, *out));
    if (frame.regions.count || frame.ordinal >= 0)
        return kb_errorf(KB_ERR_TYPE, "would outlive the array it points to; keep the array alive "
                                      "yourself, and assign kb.pointer(its address)");
    if (frame.textures.count)
        return kb_errorf(KB_ERR_TYPE, "would outlive the texture; pass the texture as an argument");
    return NULL;
}

static kb_error *pack_items(access *a)
{
    const kb_items *items = a->items;
    size_t size = items->type->size, whole = kb_variable_type(a->variable)->size, low = whole,
           high = 0;
    for (size_t i = 0; i < items->count; i++) {
        uint64_t offset = items->offsets[i];
        if (offset > whole || size > whole - offset)
            return kb_errorf(KB_ERR_VALUE, "has no item at offset %llu",
                             (unsigned long long)offset);
        if (offset < low) low = offset;
        if (offset + size > high) high = offset + size;
    }
    if (!items->count) return NULL;
    size_t given = items->is_one_for_all ? 1 : items->count;
    unsigned char *values;
    KB_TRY(pack(a,
                &(kb_type){KB_KIND_ARRAY, .name = kb_variable_type(a->variable)->name,
                           .size = given * size, .alignment = items->type->alignment,
                           .element = items->type, .count = given},
                &values));
    a->patch = (patch){low, high - low, kb_alloc(&a->arena, high - low, 1),
                       kb_alloc(&a->arena, high - low, 1)};
    for (size_t i = 0; i < items->count; i++) {
        memcpy(a->patch.bytes + items->offsets[i] - low, values + i % given * size, size);
        memset(a->patch.mask + items->offsets[i] - low, 1, size);
    }
    return NULL;
}

static kb_error *write_value(void *context)
{
    access *a = context;
    const kb_global *global = a->variable->global;
    if (global->flags & KB_GLOBAL_READ_ONLY)
        return kb_errorf(KB_ERR_TYPE,
                         "is const, and the compiler may have built its value into the code");
    if (!a->items) a->patch.size = global->type->size;
    KB_TRY(a->items ? pack_items(a) : pack(a, global->type, &a->patch.bytes));
    kb_error *err = a->patch.size ? kb_module_locked(a->variable->module, copy_in, a) : NULL;
    return err ? kb_error_prefix(err, "cannot be written: ") : NULL;
}

kb_error *kb_variable_write_items(kb_variable *variable, const kb_items *items, kb_value *value)
{
    access a = {variable, value, items};
    return named(variable, kb_arena_run_once(&a.arena, write_value, &a));
}

kb_error *kb_variable_write(kb_variable *variable, kb_value *value)
{
    return kb_variable_write_items(variable, NULL, value);
}
