#include "module/saved_state.h"

#include "backend/tracked_memory.h"
#include "module/module.h"
#include "reflect/demangle.h"

enum { LARGEST_RECORDED = 64 << 10 };

void kb_state_code(kb_codec *codec, kb_state *state)
{
    KB_CODE_LIST(codec, state->variables);
    KB_EACH (variable, state->variables) {
        kb_codec_string(codec, &variable->name);
        KB_CODE_NUMBER(codec, variable->size);
        kb_codec_bytes(codec, &variable->bytes);
        codec->in.failed |= variable->bytes.size > variable->size;
    }
    state->is_complete = codec->writing || codec->version > 1;
    if (!state->is_complete) return;
    KB_CODE_NUMBER(codec, state->is_from_gpu);
    KB_EACH (variable, state->variables) {
        KB_CODE_NUMBER(codec, variable->copy);
        KB_CODE_NUMBER(codec, variable->is_late);
        KB_CODE_LIST(codec, variable->addresses);
        KB_EACH (address, variable->addresses) {
            KB_CODE_NUMBER(codec, address->offset);
            kb_codec_string(codec, &address->target);
            KB_CODE_NUMBER(codec, address->target_copy);
            KB_CODE_NUMBER(codec, address->target_offset);
            codec->in.failed |= variable->size < sizeof(void *) ||
                                address->offset > variable->size - sizeof(void *);
        }
    }
}

/* Returns whether `type` has no pointer and no opaque part. */
static bool is_plain(const kb_type *type)
{
    type = kb_type_innermost(type);
    bool plain = type->kind != KB_KIND_OPAQUE && !kb_type_is_address(type);
    if (type->kind == KB_KIND_STRUCT)
        KB_EACH (member, type->members) plain = plain && is_plain(member->type);
    return plain;
}

static size_t index_of(const kb_device_build *build, const kb_global *global)
{
    return (size_t)(global - build->binary.interface.globals.items);
}

static size_t copy_number(const kb_device_build *build, const kb_global *global)
{
    size_t copy = 0;
    for (const kb_global *at = build->binary.interface.globals.items; at < global; at++)
        copy += kb_equal(at->name, global->name);
    return copy;
}

/* Returns whether `global` is writable, and no older build on this device has it. */
static bool is_own_state(const kb_device_build *build, const kb_global *global)
{
    if (global->flags & KB_GLOBAL_READ_ONLY) return false;
    for (const kb_device_build *older = build->next; *build->probe && older; older = older->next)
        if (kb_device_equal(older->device, build->device) && kb_global_find(older, global, 0))
            return false;
    return true;
}

/* ---- Before the first call. */

kb_error *kb_record_initial_values(kb_module *module, kb_device_build *build)
{
    if (build->initial_values || !build->image) return NULL;
    const kb_backend *backend = build->device.backend;
    kb_initial_value *initial_values =
        kb_alloc(&module->arena, build->binary.interface.globals.count, sizeof *initial_values);
    KB_EACH (global, build->binary.interface.globals) {
        size_t size = global->type->size;
        if (size > LARGEST_RECORDED ||
            (is_plain(global->type) && !(global->flags & KB_GLOBAL_LOCAL)) ||
            !is_own_state(build, global))
            continue;
        unsigned char *first = kb_alloc(&module->arena, size, 1);
        kb_scope scope = {build->device.ordinal};
        void *address = NULL;
        KB_TRY(backend->enter(&scope));
        kb_error *err = backend->variable(build->image, global, &address);
        if (!err && address && (global->flags & KB_GLOBAL_DEVICE))
            err = backend->copy_aside(first, address, size);
        else if (!err && address)
            memcpy(first, address, size);
        backend->leave(&scope);
        /* An unreadable variable makes saving fail later, but must not fail this call. */
        if (err && kb_error_code(err) == KB_ERR_UNSUPPORTED) {
            kb_error_free(err);
            continue;
        }
        KB_TRY(err);
        initial_values[index_of(build, global)].bytes = first;
    }
    build->initial_values = initial_values;
    return NULL;
}

static bool may_reach(kb_arena *arena, const kb_device_build *caller, const kb_signature *signature,
                      const kb_global *global)
{
    /* Assume that GPU code or a prebuilt library can reach it, since `imports` cannot tell. */
    if ((global->flags & KB_GLOBAL_PREBUILT) ||
        ((global->flags & KB_GLOBAL_DEVICE) && caller->device.backend->acquire))
        return true;
    const kb_interface *interface = &caller->binary.interface;
    const char *name = kb_variable_name(arena, global->symbol);
    KB_EACH (import, interface->imports) {
        if (!(import->flags & KB_IMPORT_STATE) || !strstr(import->name, kb_unqualified(name)))
            continue;
        bool is_reached = import->flags & KB_IMPORT_INDIRECT;
        KB_EACH (index, signature->imports)
            is_reached |= &interface->imports.items[*index] == import;
        if (is_reached && kb_equal(name, kb_variable_name(arena, import->name))) return true;
    }
    return false;
}

kb_error *kb_module_note_call(kb_module *module, const kb_device_build *caller,
                              const kb_signature *signature)
{
    for (kb_device_build *build = module->builds; build; build = build->next) {
        if (!kb_device_equal(build->device, caller->device)) continue;
        KB_TRY(kb_record_initial_values(module, build));
        KB_EACH (global, build->binary.interface.globals) {
            kb_initial_value *initial = &build->initial_values[index_of(build, global)];
            if (initial->bytes && !initial->is_reachable && !is_plain(global->type))
                initial->is_reachable = may_reach(&module->arena, caller, signature, global);
        }
    }
    return NULL;
}

/* ---- Saving. */

typedef struct place {
    const kb_device_build *build;
    const kb_global *global;
    uintptr_t start;
} place;

typedef struct saving {
    kb_arena *arena;
    KB_LIST(place) places; /* Where each variable on the device is. */
    const place *own;      /* The variable that is being saved. */
    unsigned char *bytes;
    kb_saved_variable variable;
} saving;

static const place *place_holding(const saving *s, uintptr_t address)
{
    const place *found = NULL;
    KB_EACH (at, s->places) {
        if (*at->build->probe && at->build != s->own->build)
            continue; /* Skip other late builds, which may not exist once the module is restored. */
        size_t offset = address - at->start;
        if (offset < at->global->type->size) return at;
        if (offset == at->global->type->size) found = at; /* A pointer just past the end. */
    }
    return found;
}

static const char *title_of(const saving *s)
{
    const kb_global *global = s->own->global;
    if (!(global->flags & KB_GLOBAL_LOCAL))
        return kb_format(s->arena, "variable '%s'", global->name);
    const char *symbol = kb_without_file_prefix(global->symbol),
               *name = kb_variable_name(s->arena, symbol);
    return kb_starts_with(symbol, "_ZZ") ? kb_format(s->arena, "the static '%s' of %s", name,
                                                     kb_demangled_name(s->arena, symbol))
                                         : kb_format(s->arena, "variable '%s'", name);
}

/* Saves the word at `offset` as an address, if it is one. `pointer` is the word's type, or NULL if
 * the word might hold either an address or a number. */
static kb_error *save_word(saving *s, size_t offset, const kb_type *pointer)
{
    enum { PAGE = 4096 };
    uintptr_t word;
    memcpy(&word, s->bytes + offset, sizeof word);
    if (!word || (!pointer && (word < PAGE || word >> 56))) return NULL;
    const place *target = place_holding(s, word);
    if (!target && !pointer && !kb_os_is_mapped(word)) return NULL;

    kb_saved_address address = {offset, ""};
    if (target) {
        address =
            (kb_saved_address){offset, target->global->name,
                               copy_number(target->build, target->global), word - target->start};
    } else {
        const kb_initial_value *initial =
            &s->own->build->initial_values[index_of(s->own->build, s->own->global)];
        bool is_unchanged = initial->bytes && !memcmp(initial->bytes + offset, &word, sizeof word),
             is_reproducible =
                 kb_os_is_in_library(word) ||
                 (pointer && ((pointer->flags & KB_TYPE_TO_CONST) || kb_type_holds_code(pointer)));
        if (!is_unchanged || (initial->is_reachable && !is_reproducible))
            return kb_errorf(KB_ERR_UNSUPPORTED,
                             "%s holds the address of memory outside the module's variables, which "
                             "cannot be saved; save a module that has not used it yet, or make it "
                             "const if it never changes",
                             title_of(s));
    }
    KB_APPEND(s->arena, s->variable.addresses, address);
    return NULL;
}

static kb_error *save_addresses(saving *s, const kb_type *type, size_t offset, bool is_certain)
{
    if (kb_type_is_address(type)) return save_word(s, offset, is_certain ? type : NULL);
    if (kb_type_is_sequence(type) && !is_plain(type))
        for (size_t i = 0; i < type->count; i++)
            KB_TRY(save_addresses(s, type->element, offset + i * type->element->size, is_certain));
    if (type->kind == KB_KIND_STRUCT)
        KB_EACH (member, type->members)
            if (!member->bit_size)
                KB_TRY(save_addresses(s, member->type, offset + member->offset,
                                      is_certain && !(member->flags & KB_MEMBER_OVERLAPS)));
    /* Opaque objects and 64-bit unsigned integers (CUdeviceptr) may hold addresses. Do not scan
     * random engines and atomic numbers, whose values could look like addresses by chance. */
    bool may_hide =
        type->kind == KB_KIND_OPAQUE
            ? !strstr(type->name, "_engine<") &&
                  (!kb_starts_with(type->name, "std::atomic<") || strchr(type->name, '*')) &&
                  (*type->name || type->alignment >= sizeof(void *))
            : type->kind == KB_KIND_SCALAR && type->dtype.code == KB_DTYPE_UINT &&
                  type->size == sizeof(void *);
    for (size_t at = 0; may_hide && at + sizeof(void *) <= type->size; at += sizeof(void *)) {
        uint64_t word;
        memcpy(&word, s->bytes + offset + at, sizeof word);
        /* Assume that an integer below 2^40 is a size, unless a device allocation starts there. */
        if (type->kind == KB_KIND_OPAQUE || word >> 40 || kb_tracked_starts_at(word))
            KB_TRY(save_word(s, offset + at, NULL));
    }
    return NULL;
}

static kb_error *save_variable(saving *s, kb_state *out)
{
    const kb_device_build *build = s->own->build;
    const kb_global *global = s->own->global;
    size_t size = global->type->size, used = size;
    s->bytes = kb_alloc(s->arena, size, 1);
    s->variable = (kb_saved_variable){global->name, size, .copy = copy_number(build, global),
                                      .is_late = *build->probe};
    KB_TRY(kb_global_transfer(build, global, 0, size, s->bytes, false));
    KB_TRY(save_addresses(s, global->type, 0, true));
    const unsigned char *first = build->initial_values[index_of(build, global)].bytes;
    if (first && (global->flags & KB_GLOBAL_LOCAL) && !memcmp(first, s->bytes, size)) return NULL;
    KB_EACH (address, s->variable.addresses) memset(s->bytes + address->offset, 0, sizeof(void *));
    while (used && !s->bytes[used - 1]) used--;
    if (used && (global->flags & KB_GLOBAL_HANDLE))
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "%s holds a texture or a surface, which cannot be saved; save a module "
                         "that has not used it yet",
                         title_of(s));
    s->variable.bytes = (kb_bytes){s->bytes, used};
    KB_APPEND(s->arena, out->variables, s->variable);
    return NULL;
}

static const kb_global *global_for(const kb_device_build *build, const char *name, size_t copy)
{
    KB_EACH (global, build->binary.interface.globals)
        if (kb_equal(global->name, name) && !copy--) return global;
    return NULL;
}

kb_error *kb_module_read_state(kb_module *module, kb_arena *arena, kb_state *out)
{
    saving s = {arena};
    kb_device_build *last;
    KB_TRY(kb_module_last_build(module, &last));
    *out = (kb_state){.is_from_gpu = last->device.backend != &kb_backend_cpu};
    for (kb_device_build *build = module->builds; build; build = build->next) {
        if (!kb_device_equal(build->device, last->device)) continue;
        KB_TRY(kb_record_initial_values(module, build));
        KB_EACH (global, build->binary.interface.globals) {
            void *address = NULL;
            if (is_own_state(build, global))
                KB_TRY(kb_global_address(build, global, &address));
            else if (!*build->probe) /* List constants, as pointers may point to them. */
                kb_error_free(kb_global_address(build, global, &address));
            if (address) KB_APPEND(arena, s.places, {build, global, (uintptr_t)address});
        }
    }
    KB_EACH (own, s.places) {
        s.own = own;
        if (!(own->global->flags & KB_GLOBAL_READ_ONLY)) KB_TRY(save_variable(&s, out));
    }
    /* Keep the restored values that belong to a late build which this process has not made yet. */
    KB_EACH (variable, module->restored.variables) {
        bool is_built = !variable->is_late;
        KB_EACH (own, s.places) is_built |= kb_equal(own->global->name, variable->name);
        if (!is_built) KB_APPEND(arena, out->variables, *variable);
    }
    return NULL;
}

/* ---- Restoring. */

static kb_error *rebase(const kb_device_build *build, const kb_saved_address *saved, void *out)
{
    const kb_device_build *first_build = build->first_build;
    const kb_global *target = global_for(first_build, saved->target, saved->target_copy);
    if (target)
        build = first_build;
    else
        target = global_for(build, saved->target, saved->target_copy);
    char *start = NULL;
    if (target && saved->target_offset <= target->type->size)
        KB_TRY(kb_global_address(build, target, (void **)&start));
    if (!start)
        return kb_errorf(KB_ERR_VALUE, "points into '%s', which this build lacks", saved->target);
    start += saved->target_offset;
    memcpy(out, (void *)&start, sizeof start);
    return NULL;
}

static kb_error *restore_variable(kb_arena *scratch, const kb_device_build *build,
                                  const kb_global *global, const kb_saved_variable *saved)
{
    size_t size = global->type->size;
    if (size != saved->size)
        return kb_errorf(KB_ERR_VALUE, "had %zu bytes, and here has %zu", saved->size, size);
    unsigned char *bytes = kb_alloc(scratch, size, 1);
    if (saved->bytes.size) memcpy(bytes, saved->bytes.data, saved->bytes.size);
    KB_EACH (address, saved->addresses)
        KB_TRY(*address->target ? rebase(build, address, bytes + address->offset)
                                : kb_global_transfer(build, global, address->offset, sizeof(void *),
                                                     bytes + address->offset, false));
    return kb_global_transfer(build, global, 0, size, bytes, true);
}

typedef struct restoring {
    kb_arena scratch;
    kb_module *module;
    kb_device_build *build;
} restoring;

static kb_error *restore(void *context)
{
    restoring *r = context;
    const kb_state *state = &r->module->restored;
    const kb_device_build *build = r->build;
    KB_EACH (saved, state->variables) {
        const kb_global *global = global_for(build, saved->name, saved->copy);
        if (!global || !is_own_state(build, global)) continue;
        kb_error *err = restore_variable(&r->scratch, build, global, saved);
        if (err) return kb_error_prefix(err, "variable '%s' ", saved->name);
    }
    return NULL;
}

kb_error *kb_state_check_fits(const kb_state *state, const kb_device_build *first)
{
    bool is_other_kind = state->is_from_gpu != (first->device.backend != &kb_backend_cpu);
    KB_EACH (saved, state->variables)
        if (state->is_complete && !global_for(first, saved->name, saved->copy) &&
            (saved->is_late ? is_other_kind : saved->bytes.size || saved->addresses.count))
            return kb_errorf(KB_ERR_VALUE,
                             "variable '%s' is not in this build; restore it on the kind of device "
                             "that it was saved from",
                             saved->name);
    return NULL;
}

kb_error *kb_device_build_restore(kb_module *module, kb_device_build *build)
{
    if (!module->restored.variables.count) return NULL;
    KB_TRY(kb_record_initial_values(module, build));
    restoring r = {.module = module, .build = build};
    return kb_arena_run_once(&r.scratch, restore, &r);
}
