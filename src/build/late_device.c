/* A GPU's variables. A late build's PTX is rewritten to reach them through slots. */
#include "build/late.h"
#include "build/state.h"
#include "reflect/demangle.h"
#include "reflect/ptx_slots.h"

enum { LARGEST_SPARE_COPY = 64 << 10 };

static bool is_vtable(const kb_ptx_symbol *variable)
{
    return kb_starts_with(variable->name, "_ZTV");
}

static const char *link_name(const kb_job *job, size_t unit, const kb_ptx_symbol *variable)
{
    return kb_format(job->arena, "device %s",
                     kb_lasting_name(job, unit, variable->is_internal, variable->name));
}

static const char *source_name(const kb_job *job, const kb_ptx_symbol *variable)
{
    return kb_demangled_name(job->arena, kb_without_file_prefix(variable->name));
}

/* The variable as the interface offers it by name; or NULL. */
static const kb_global *described(const kb_job *job, const kb_interface *interface,
                                  const kb_ptx_symbol *variable)
{
    if (kb_starts_with(variable->name, "_ZZ")) return NULL; /* A function's static. */
    const char *name = source_name(job, variable);
    KB_EACH (global, interface->globals)
        if ((global->flags & KB_GLOBAL_DEVICE) && kb_equal(global->name, name)) return global;
    return NULL;
}

/* Constants and the compiler's own tables are the same in every build, and so need no sharing. */
static bool can_change(const kb_job *job, const kb_interface *interface,
                       const kb_ptx_symbol *variable)
{
    if (kb_name_in(kb_without_file_prefix(variable->name), "$* __* _ZT*") ||
        strstr(variable->name, "__kb_"))
        return false;
    const kb_global *global = described(job, interface, variable);
    return global ? !(global->flags & KB_GLOBAL_READ_ONLY)
                  : !kb_is_constant_static(job, variable->name);
}

/* Whether its first value has the address of a variable that can change. Then even a constant must
 * be the first build's, or it would lead to this build's unused copy. */
static bool points_to_state(const kb_job *job, const kb_interface *interface, const kb_ptx *ptx,
                            const kb_ptx_symbol *variable)
{
    static const char mark[] = "generic(";
    if (!variable->initializer || strstr(variable->name, "__kb_")) return false;
    const char *at = kb_copy(job->arena, variable->after_name, strcspn(variable->after_name, "\n"));
    while ((at = strstr(at, mark))) {
        at += strlen(mark);
        const kb_ptx_symbol *target =
            kb_map_get(&ptx->symbols, kb_copy(job->arena, at, strcspn(at, ")")));
        if (target && can_change(job, interface, target)) return true;
    }
    return false;
}

/* Kernels cannot write constant memory. If host code cannot either, only an assignment does, which
 * can reach each build's own: that is faster to read than another build's. */
static bool keeps_constants(const kb_job *job)
{
    KB_EACH (file, job->program->snapshot.files)
        if (strstr(file->text, "Symbol")) return false;
    return !job->program->snapshot.is_partial;
}

uint32_t kb_late_flags_for(const kb_job *job, const kb_global *global, uint32_t flags)
{
    /* A device function's address means nothing in another build. If the source never changes such
     * a variable, each build's own copy is as good. */
    if (!global || !kb_global_holds_device_code(global)) return flags;
    if (!kb_may_be_assigned(job, global->name)) flags &= ~(uint32_t)KB_LINK_NEEDED;
    return flags | KB_LINK_APART;
}

bool kb_late_redirect(kb_job *job, kb_ptx_files *files)
{
    const kb_binary *home = job->home;
    kb_map slots = {0};
    bool moves_constants = false, may_keep = keeps_constants(job);
    KB_EACH (file, *files) {
        kb_ptx ptx = kb_ptx_parse(job->arena, file->text);
        kb_ptx_functions functions = kb_ptx_find_functions(job->arena, file->text, &ptx);
        KB_EACH (function, functions)
            KB_EACH (at, function->variables) {
                const kb_ptx_symbol *variable = *at;
                if (kb_map_get(&slots, variable->name) ||
                    kb_late_flags_for(job, described(job, &home->interface, variable), 0))
                    continue;
                bool stays = !can_change(job, &home->interface, variable) ||
                             (may_keep && (variable->flags & KB_GLOBAL_CONSTANT));
                if (stays && !points_to_state(job, &home->interface, &ptx, variable)) continue;
                const kb_link *first =
                    kb_link_named(&home->links, link_name(job, file->unit, variable));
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

/* Whether the function that the probe asked for may use the variable. Any call through a pointer
 * may be a virtual one. */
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

/* Functions' statics, variable templates and objects with constructors, as plain bytes. */
static void add_unnamed_global(kb_job *job, size_t unit, const kb_ptx_symbol *variable)
{
    bool is_users = false;
    KB_EACH (file, job->program->snapshot.files)
        is_users = is_users || strstr(file->text, kb_unqualified(source_name(job, variable)));
    KB_EACH (decl, job->outline.decls)
        if (decl->kind == KB_DECL_VARIABLE && (decl->flags & KB_DECL_CONSTEXPR) &&
            kb_equal(decl->name, source_name(job, variable)))
            return;
    if (!is_users || kb_starts_with(source_name(job, variable), "cuda::") ||
        kb_starts_with(source_name(job, variable), "thrust::"))
        return;
    const kb_type *bytes = kb_type_of_bytes(job->arena, variable->size, variable->alignment);
    KB_APPEND(job->arena, job->binary.interface.globals,
              {kb_lasting_name(job, unit, variable->is_internal, variable->name), variable->name,
               bytes, variable->flags | KB_GLOBAL_LOCAL});
}

static uint32_t late_flags(const kb_job *job, const kb_ptx_functions *functions,
                           const kb_map *slots, const kb_ptx_symbol *variable, bool has_addresses)
{
    uint32_t needed = is_needed(job, functions, variable) ? KB_LINK_NEEDED : 0,
             flags = needed | (has_addresses ? KB_LINK_UNCONSTRUCTED : 0U);
    const kb_ptx_symbol *slot = kb_map_get(slots, variable->name);
    /* A table that the compiler has only numbered may be another one in another build. */
    if (is_vtable(variable) || kb_name_in(variable->name, "$* __unnamed*"))
        return flags | KB_LINK_APART;
    if (slot) return flags | KB_LINK_SLOT | (slot->initializer ? 0 : KB_LINK_HOLLOW);
    flags = kb_late_flags_for(job, described(job, &job->home->interface, variable), flags);
    if (flags & KB_LINK_APART) return flags | (has_addresses ? needed : 0);
    return flags | (variable->flags & KB_GLOBAL_CONSTANT ? KB_LINK_CONSTANT : 0U);
}

void kb_list_device_links(kb_job *job, const kb_ptx_files *files, const kb_elf *cubin)
{
    kb_ptx *parsed = kb_alloc(job->arena, files->count, sizeof *parsed);
    kb_ptx_functions functions = {0};
    kb_map slots = {0}, listed = {0};
    for (size_t i = 0; i < files->count; i++) {
        parsed[i] = kb_ptx_parse(job->arena, files->items[i].text);
        if (!kb_job_is_late(job)) continue;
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
            const char *name = link_name(job, files->items[i].unit, variable);
            bool is_state = can_change(job, &job->binary.interface, variable),
                 has_addresses = points_to_state(job, &job->binary.interface, &parsed[i], variable);
            if (variable->is_extern || (!is_state && !has_addresses && !is_vtable(variable)) ||
                kb_map_get(&listed, name) || (cubin && !kb_elf_symbol_named(cubin, variable->name)))
                continue;
            *kb_map_at(job->arena, &listed, name) = &listed;
            if (is_state && !described(job, &job->binary.interface, variable))
                add_unnamed_global(job, files->items[i].unit, variable);
            uint32_t flags =
                KB_LINK_DEVICE | (variable->flags & KB_GLOBAL_MANAGED ? KB_LINK_MANAGED : 0);
            if (kb_job_is_late(job))
                flags |= late_flags(job, &functions, &slots, variable, has_addresses);
            KB_APPEND(job->arena, job->binary.links,
                      {name, variable->name, flags, .size = variable->size});
        }
}
