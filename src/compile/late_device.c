/* Shared symbols in device code. A late build's PTX is rewritten to reach each variable through a
 * "slot": a pointer in constant memory, which is set at load to the first build's variable. */
#include "compile/late_build.h"
#include "compile/variable_traits.h"
#include "reflect/demangle.h"
#include "reflect/ptx_slots.h"

/* A late build drops its own copy of an uninitialised array that is larger than this. */
enum { LARGEST_SPARE_COPY = 64 << 10 };

static bool is_vtable(const kb_ptx_symbol *variable)
{
    return kb_starts_with(variable->name, "_ZTV");
}

static const char *shared_name(const kb_job *job, size_t unit, const kb_ptx_symbol *variable)
{
    return kb_format(job->arena, "device %s",
                     kb_stable_name(job, unit, variable->is_internal, variable->name));
}

static const char *source_name(const kb_job *job, const kb_ptx_symbol *variable)
{
    return kb_demangled_name(job->arena, kb_without_file_prefix(variable->name));
}

/* Returns the global that `interface` lists under the variable's name, or NULL. */
static const kb_global *named_global(const kb_job *job, const kb_interface *interface,
                                     const kb_ptx_symbol *variable)
{
    if (kb_starts_with(variable->name, "_ZZ")) return NULL; /* A function's static. */
    const char *name = source_name(job, variable);
    KB_EACH (global, interface->globals)
        if ((global->flags & KB_GLOBAL_DEVICE) && kb_equal(global->name, name)) return global;
    return NULL;
}

static bool is_generated(const kb_job *job, const kb_ptx_symbol *variable)
{
    const char *name = kb_without_file_prefix(variable->name);
    return kb_name_in(name, "$* _ZT*") || strstr(name, "__kb_") || kb_is_host_constant(job, name) ||
           (kb_starts_with(name, "__") && !kb_source_mentions(job, name));
}

static bool can_change(const kb_job *job, const kb_ptx_symbol *variable)
{
    const kb_global *global = named_global(
        job, kb_job_is_late(job) ? &job->first_build->interface : &job->binary.interface, variable);
    return !is_generated(job, variable) && (global ? !(global->flags & KB_GLOBAL_READ_ONLY)
                                                   : !kb_is_constant_static(job, variable->name));
}

enum { TO_VARIABLE = 1, TO_CONSTANT = 2, TO_CODE = 4 };

/* Returns TO_* flags for what a variable's initialiser points to, ignoring compiler-made data. */
static unsigned addresses_in(const kb_job *job, const kb_ptx *ptx, const kb_ptx_symbol *variable)
{
    static const char digits[] = "0123456789", marks[] = " \t=,;[]{}()+-";
    unsigned found = 0;
    if (strstr(variable->name, "__kb_")) return 0;
    for (const char *at = variable->after_name; *(at += strspn(at, marks)) && *at != '\n';) {
        size_t size = strcspn(at, marks);
        const char *name = strchr(digits, *at) ? "generic" : kb_copy(job->arena, at, size);
        const kb_ptx_symbol *target = kb_map_get(&ptx->symbols, name);
        at += size;
        if (kb_equal(name, "generic")) continue;
        if (!target || target->is_kernel)
            found |= TO_CODE;
        else if (!is_generated(job, target))
            found |= TO_VARIABLE | (target->flags & KB_GLOBAL_CONSTANT ? TO_CONSTANT : 0U);
    }
    return found;
}

static kb_ptx *parse_all(const kb_job *job, const kb_ptx_files *files)
{
    kb_ptx *parsed = kb_alloc(job->arena, files->count, sizeof *parsed);
    for (size_t i = 0; i < files->count; i++)
        parsed[i] = kb_ptx_parse(job->arena, files->items[i].text);
    return parsed;
}

/* Whether each build may keep its own __constant__ variables, which is faster than reading another
 * build's. That is safe if host code never writes them (cudaMemcpyToSymbol) and nothing takes their
 * addresses. An assignment from Python updates every build's copy. */
static bool keeps_constants(const kb_job *job, const kb_ptx_files *files, const kb_ptx *parsed)
{
    KB_EACH (file, job->program->snapshot.files)
        if (strstr(file->text, "Symbol")) return false;
    KB_EACH (file, *files) {
        if (strstr(file->text, "cvta.const")) return false;
        const kb_ptx *ptx = &parsed[file - files->items];
        KB_EACH (variable, ptx->variables)
            if (addresses_in(job, ptx, *variable) & TO_CONSTANT) return false;
    }
    return !job->program->snapshot.is_partial;
}

uint32_t kb_late_flags_for(const kb_job *job, const kb_global *global, uint32_t flags)
{
    /* A device function's address is valid only in its own build, so the variable cannot be shared.
     * If the source never assigns to the variable, each build's own copy is correct. */
    if (!global || !kb_global_holds_device_code(global)) return flags;
    if (!kb_may_be_assigned(job, global->name)) flags &= ~(uint32_t)KB_SYMBOL_NEEDED;
    return flags | KB_SYMBOL_APART;
}

bool kb_late_rewrite_ptx(kb_job *job, kb_ptx_files *files)
{
    const kb_binary *first_build = job->first_build;
    kb_map slots = {0};
    const kb_ptx *parsed = parse_all(job, files);
    bool moves_constants = false, may_keep = keeps_constants(job, files, parsed);
    KB_EACH (file, *files) {
        const kb_ptx *ptx = &parsed[file - files->items];
        kb_ptx_functions functions = kb_ptx_find_functions(job->arena, file->text, ptx);
        KB_EACH (function, functions)
            KB_EACH (at, function->variables) {
                const kb_ptx_symbol *variable = *at;
                if (kb_map_get(&slots, variable->name)) continue;
                unsigned addresses = addresses_in(job, ptx, variable);
                bool stays = is_generated(job, variable) ||
                             (may_keep && (variable->flags & KB_GLOBAL_CONSTANT));
                if ((stays && !addresses) || (addresses & TO_CODE) ||
                    kb_late_flags_for(job, named_global(job, &first_build->interface, variable), 0))
                    continue;
                const kb_shared_symbol *first = kb_shared_symbol_named(
                    &first_build->shared_symbols, shared_name(job, file->unit, variable));
                kb_ptx_slot *slot = KB_NEW(job->arena, kb_ptx_slot);
                *slot = (kb_ptx_slot){kb_format(job->arena, KB_SLOT_PREFIX "%s", variable->name),
                                      first && first->size > LARGEST_SPARE_COPY &&
                                          job->program->snapshot.unit_count == 1 &&
                                          *variable->after_name == '[' && !variable->initializer};
                *kb_map_at(job->arena, &slots, variable->name) = slot;
                moves_constants |= variable->flags & KB_GLOBAL_CONSTANT;
            }
    }
    if (!slots.count) return false;
    KB_EACH (file, *files)
        file->text = kb_ptx_with_slots(job->arena, file->text, &slots, moves_constants);
    return true;
}

/* Whether the function that the probe asked for may use the variable. A vtable counts as used if
 * any call goes through a pointer. */
static bool is_needed(const kb_job *job, const kb_ptx_functions *functions,
                      const kb_ptx_symbol *variable)
{
    const kb_signature *wanted = kb_interface_instance(&job->binary.interface, 0);
    KB_EACH (function, *functions) {
        if (!wanted ||
            (function->is_kernel && (wanted->flags & KB_SIGNATURE_KERNEL) &&
             !kb_equal(wanted->name,
                       kb_demangled_name(job->arena, kb_without_file_prefix(function->name)))))
            continue;
        if (is_vtable(variable) && function->calls_through_pointer) return true;
        KB_EACH (used, function->variables)
            if (!is_vtable(variable) && kb_equal((*used)->name, variable->name)) return true;
    }
    return false;
}

/* Adds to the interface, as raw bytes, a local static, variable template or constructed object. */
static void add_unnamed_global(kb_job *job, size_t unit, const kb_ptx_symbol *variable)
{
    KB_EACH (decl, job->outline.decls)
        if (decl->kind == KB_DECL_VARIABLE && (decl->flags & KB_DECL_CONSTEXPR) &&
            kb_equal(decl->name, source_name(job, variable)))
            return;
    if (!kb_source_mentions(job, variable->name) ||
        kb_name_in(source_name(job, variable), "cuda::* thrust::*"))
        return;
    const kb_type *bytes = kb_type_of_bytes(job->arena, variable->size, variable->alignment);
    KB_APPEND(job->arena, job->binary.interface.globals,
              {kb_stable_name(job, unit, variable->is_internal, variable->name), variable->name,
               bytes, variable->flags | KB_GLOBAL_LOCAL});
}

static uint32_t late_flags(const kb_job *job, const kb_ptx_functions *functions,
                           const kb_map *slots, const kb_ptx_symbol *variable, unsigned addresses)
{
    /* A variable's address in the initialiser is wrong here: it is of this build's unused copy. */
    uint32_t needed = is_needed(job, functions, variable) ? KB_SYMBOL_NEEDED : 0,
             flags = needed | (addresses & TO_VARIABLE ? KB_SYMBOL_UNCONSTRUCTED : 0U);
    const kb_ptx_symbol *slot = kb_map_get(slots, variable->name);
    const kb_global *global = named_global(job, &job->first_build->interface, variable);
    /* Never share vtables, or unnamed tables, which each build may number differently. */
    if (is_vtable(variable) || kb_name_in(variable->name, "$* __unnamed*"))
        return flags | KB_SYMBOL_APART;
    if (slot) return flags | KB_SYMBOL_SLOT | (slot->initializer ? 0 : KB_SYMBOL_HOLLOW);
    if (addresses & TO_VARIABLE) return flags | KB_SYMBOL_APART;
    if (global && kb_global_holds_device_code(global)) return kb_late_flags_for(job, global, flags);
    if (addresses & TO_CODE) return (can_change(job, variable) ? flags : 0) | KB_SYMBOL_APART;
    return flags | (variable->flags & KB_GLOBAL_CONSTANT ? KB_SYMBOL_CONSTANT : 0U);
}

void kb_list_device_symbols(kb_job *job, const kb_ptx_files *files, const kb_elf *cubin)
{
    const kb_ptx *parsed = parse_all(job, files);
    kb_ptx_functions functions = {0};
    kb_map slots = {0}, listed = {0};
    for (size_t i = 0; kb_job_is_late(job) && i < files->count; i++) {
        kb_ptx_functions own = kb_ptx_find_functions(job->arena, files->items[i].text, &parsed[i]);
        KB_EACH (function, own) KB_APPEND(job->arena, functions, *function);
        KB_EACH (variable, parsed[i].variables)
            if (kb_starts_with((*variable)->name, KB_SLOT_PREFIX))
                *kb_map_at(job->arena, &slots, (*variable)->name + strlen(KB_SLOT_PREFIX)) =
                    (void *)*variable;
    }
    for (size_t i = 0; i < files->count; i++)
        KB_EACH (at, parsed[i].variables) {
            const kb_ptx_symbol *variable = *at;
            const char *name = shared_name(job, files->items[i].unit, variable);
            unsigned addresses = addresses_in(job, &parsed[i], variable);
            if (variable->is_extern ||
                (is_generated(job, variable) && !(addresses & TO_VARIABLE) &&
                 !is_vtable(variable)) ||
                (cubin && !kb_elf_symbol_named(cubin, variable->name)) ||
                !kb_set_add(job->arena, &listed, name))
                continue;
            if (can_change(job, variable) && !named_global(job, &job->binary.interface, variable))
                add_unnamed_global(job, files->items[i].unit, variable);
            uint32_t flags =
                KB_SYMBOL_DEVICE | (variable->flags & KB_GLOBAL_MANAGED ? KB_SYMBOL_MANAGED : 0);
            if (kb_job_is_late(job))
                flags |= late_flags(job, &functions, &slots, variable, addresses);
            KB_APPEND(job->arena, job->binary.shared_symbols,
                      {name, variable->name, flags, .size = variable->size});
        }
}
