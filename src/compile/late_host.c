/* Shared symbols in host code. A late build is linked with its relocations kept, and those show
 * each place that loading must patch to refer to the first build's variable or function. */
#include "compile/late_build.h"
#include "compile/variable_traits.h"
#include "reflect/demangle.h"

const char *kb_late_compiler_flags(const kb_job *job, bool is_clang)
{
#ifdef __x86_64__
    /* With -mcmodel=medium, gcc assumes that a variable in a named section is within 2 GiB. */
    bool has_sections = false;
    KB_EACH (file, job->program->snapshot.files)
        has_sections |= strstr(file->text, "section(") || strstr(file->text, "__managed__");
    if (kb_job_shares_host_code(job))
        return is_clang || has_sections ? "-mcmodel=large"
                                        : "-mcmodel=medium -mlarge-data-threshold=0";
#endif
    (void)job, (void)is_clang;
    return "";
}

/* Builds share mutable variables, and constants whose addresses can matter: the source's tables,
 * and the type information for exceptions and casts. Other constants that hold addresses are not
 * shared, since they may point to code, and each build must run its own code. */
static bool is_shared(const kb_elf *elf, const kb_elf_symbol *symbol)
{
    if (kb_elf_is_state(elf, symbol)) return true;
    return symbol->type == STT_OBJECT && symbol->section < elf->sections.count &&
           !strpbrk(symbol->name, ".$") &&
           (kb_name_in(symbol->name, "_ZTI* _ZTS*") ||
            kb_name_in(elf->sections.items[symbol->section].name, ".rodata* .lrodata*"));
}

void kb_late_name_variables(kb_job *job, const kb_elf *object)
{
    const kb_elf_symbol **held = kb_alloc(job->arena, object->sections.count, sizeof(void *));
    size_t *counts = kb_alloc(job->arena, object->sections.count, sizeof *counts);
    KB_EACH (symbol, object->symbols) {
        if (!is_shared(object, symbol) || kb_starts_with(symbol->name, ".L")) continue;
        held[symbol->section] = symbol;
        counts[symbol->section]++;
    }
    KB_EACH (table, object->sections)
        for (size_t i = 0; i < kb_elf_relocation_count(table); i++) {
            kb_elf_relocation relocation = kb_elf_relocation_at(table, i);
            if (relocation.symbol >= object->symbols.count) continue;
            const kb_elf_symbol *target = &object->symbols.items[relocation.symbol];
            if (target->section >= object->sections.count || !counts[target->section] ||
                (*target->name && !kb_starts_with(target->name, ".L")))
                continue;
            relocation.addend += (int64_t)target->value;
            const kb_elf_symbol *meant = held[target->section];
            if (counts[target->section] > 1) /* The source put several variables in one section. */
                KB_EACH (symbol, object->symbols)
                    if (symbol->section == target->section && is_shared(object, symbol) &&
                        (uint64_t)relocation.addend - symbol->value < symbol->size)
                        meant = symbol;
            relocation.symbol = (uint32_t)(meant - object->symbols.items);
            relocation.addend -= (int64_t)meant->value;
            kb_elf_set_relocation(object, table, i, relocation);
        }
}

static bool is_cuda_runtime_symbol(const char *symbol)
{
    return kb_name_in(symbol, "cuda* __cuda*");
}

void kb_late_add_linker_flags(const kb_host_build *build, kb_strings *command)
{
    kb_job *job = build->job;
    if (!kb_job_shares_host_code(job)) return;
    kb_add_argument(job, command, "-Wl,--emit-relocs,--no-relax");
    /* A static library may have variables, so call the first build's copy of its functions. */
    KB_EACH (import, job->binary.interface.imports) {
        const kb_shared_symbol *first =
            kb_shared_symbol_named(&job->first_build->shared_symbols, import->name);
        if (first && (first->flags & KB_SYMBOL_FUNCTION) && !is_cuda_runtime_symbol(import->name))
            kb_add_argument(job, command, kb_format(job->arena, "-Wl,--wrap=%s", import->name));
    }
}

typedef struct symbol_group { /* The library's symbols with one name, in the units' order. */
    KB_LIST(const kb_elf_symbol *) symbols;
    size_t taken;
} symbol_group;

typedef struct listing {
    kb_host_build *build;
    kb_job *job;
    kb_map by_name;    /* From a symbol's name to a symbol_group. */
    kb_map by_address; /* From an address to its variable's index in `shared_symbols`, plus one. */
    kb_map users_code; /* The names of the functions in the source's own objects. */
    KB_LIST(const kb_elf_symbol *) initialisers; /* Generated functions that construct variables. */
} listing;

static void **index_at(listing *l, uint64_t address)
{
    return kb_map_at(l->job->arena, &l->by_address, kb_address_key(l->job->arena, address));
}

static kb_shared_symbol *variable_at(listing *l, uint64_t address)
{
    uintptr_t number = (uintptr_t)*index_at(l, address);
    return number ? &l->job->binary.shared_symbols.items[number - 1] : NULL;
}

/* Whether the symbol is nvcc's or kernbind's own data, which each build must keep to itself. */
static bool belongs_to_build(kb_job *job, const char *symbol)
{
    static const char *const parts[] = {"__device_stub_", "__nv_hdl_", "__nv_dl_", "__kb_"};
    for (size_t i = 0; i < KB_COUNT(parts); i++)
        if (strstr(symbol, parts[i])) return true;
    return kb_name_in(kb_demangled_name(job->arena, kb_without_file_prefix(symbol)),
                      "__nv_* __cuda* __fat* __module_id* __sti_* hostRef* DW.ref.* .L*");
}

/* Whether a static constructor initialises the variable, as its guard variable (_ZGV) shows. Late
 * builds run no constructors, so such a variable stays uninitialised if no earlier build has it. */
static bool needs_constructor(listing *l, const char *symbol)
{
    return kb_starts_with(symbol, "_Z") && !kb_name_in(symbol, "_ZZ* _ZNSt*") &&
           kb_map_get(&l->by_name, kb_format(l->job->arena, "_ZGV%s", symbol + 2));
}

static void add_variable(listing *l, size_t unit, const kb_elf_symbol *symbol)
{
    kb_job *job = l->job;
    bool is_internal = symbol->binding == STB_LOCAL, is_per_thread = symbol->type == STT_TLS;
    symbol_group *same = kb_map_get(&l->by_name, symbol->name);
    if (!same || (is_internal && same->taken == same->symbols.count)) return;
    const kb_elf_symbol *linked = same->symbols.items[is_internal ? same->taken++ : 0];
    if (belongs_to_build(job, symbol->name) ||
        (is_per_thread && !kb_is_thread_local(job, symbol->name)))
        return;
    uint32_t flags = is_per_thread ? KB_SYMBOL_APART : 0;
    if (kb_job_is_late(job)) {
        /* Only mutable variables must be shared: a late build may use its copy of a constant. */
        if (kb_import_graph_reached(l->build->import_graph, unit, symbol->section) &&
            (is_per_thread || kb_elf_is_state(&l->build->objects[unit], symbol)))
            flags |= KB_SYMBOL_NEEDED;
        if (!is_per_thread && needs_constructor(l, symbol->name)) {
            flags |= KB_SYMBOL_UNCONSTRUCTED;
            /* Needed even if nothing reads it, since its constructor may have side effects. */
            if (kb_source_mentions(job, symbol->name) &&
                kb_interface_instance(&job->binary.interface, 0))
                flags |= KB_SYMBOL_NEEDED;
        }
        KB_EACH (global, job->binary.interface.globals)
            if (!is_per_thread && global->address == linked->value)
                flags = kb_late_flags_for(job, global, flags);
    }
    kb_shared_symbol *known = is_per_thread ? NULL : variable_at(l, linked->value);
    if (known) { /* An inline variable, already listed from another unit. */
        known->flags |= flags;
        return;
    }
    const char *name = kb_stable_name(job, unit, is_internal, symbol->name);
    KB_APPEND(job->arena, job->binary.shared_symbols,
              {name, symbol->name, flags, linked->value, linked->size});
    if (!is_per_thread)
        *index_at(l, linked->value) = (void *)(uintptr_t)job->binary.shared_symbols.count;
    KB_EACH (global, job->binary.interface.globals)
        if ((global->flags & KB_GLOBAL_LOCAL) && !is_per_thread && global->address == linked->value)
            global->name = name;
}

/* Lists a function whose address the source compares. Each build has its own copy at another
 * address, so a late build that can reach the function must be refused. */
static void add_if_compared(listing *l, const kb_strings *compared, size_t unit,
                            const kb_elf_symbol *symbol)
{
    kb_job *job = l->job;
    KB_EACH (name, *compared) {
        if (!kb_equal(*name, kb_unqualified(kb_demangled_name(job->arena, symbol->name)))) continue;
        bool is_needed = kb_job_is_late(job) &&
                         kb_import_graph_reached(l->build->import_graph, unit, symbol->section);
        KB_APPEND(job->arena, job->binary.shared_symbols,
                  {kb_stable_name(job, unit, symbol->binding == STB_LOCAL, symbol->name),
                   symbol->name, KB_SYMBOL_APART | (is_needed ? KB_SYMBOL_NEEDED : 0U)});
        return;
    }
}

static void add_variables(listing *l)
{
    kb_strings compared = kb_compared_functions(l->job);
    const kb_host_build *build = l->build;
    kb_arena *arena = l->job->arena;
    KB_EACH (symbol, build->library.symbols) {
        if (!symbol->section || (symbol->type != STT_OBJECT && symbol->type != STT_TLS)) continue;
        symbol_group **same = (symbol_group **)kb_map_at(arena, &l->by_name, symbol->name);
        if (!*same) *same = KB_NEW(arena, symbol_group);
        KB_APPEND(arena, (*same)->symbols, symbol);
    }
    const kb_signature *wanted = kb_interface_instance(&l->job->binary.interface, 0);
    kb_import_graph_search(build->import_graph,
                           &(kb_signature){.symbol = wanted ? wanted->symbol : ""});
    for (size_t unit = 0; unit < l->job->program->snapshot.unit_count; unit++)
        KB_EACH (symbol, build->objects[unit].symbols) {
            if (!symbol->section) continue;
            if (symbol->type == STT_FUNC) {
                kb_set_add(arena, &l->users_code, symbol->name);
                add_if_compared(l, &compared, unit, symbol);
            }
            if (is_shared(&build->objects[unit], symbol) || symbol->type == STT_TLS)
                add_variable(l, unit, symbol);
        }
}

static kb_shared_symbol *function_named(kb_job *job, const char *name)
{
    kb_shared_symbol *shared =
        (kb_shared_symbol *)kb_shared_symbol_named(&job->binary.shared_symbols, name);
    if (!shared)
        *(shared = KB_PUSH(job->arena, job->binary.shared_symbols)) =
            (kb_shared_symbol){name, "", KB_SYMBOL_FUNCTION};
    return shared;
}

/* Lists the anchor kernels, and for late builds to call, the CUDA runtime and static libraries. */
static void add_functions(listing *l)
{
    KB_EACH (symbol, l->build->library.symbols) {
        if (!symbol->section || symbol->type != STT_FUNC) continue;
        bool is_linked_in =
            !kb_map_get(&l->users_code, symbol->name) &&
            (is_cuda_runtime_symbol(symbol->name) ||
             (symbol->binding == STB_GLOBAL && !kb_name_in(symbol->name, "__* kb_guest_*")));
        if (kb_starts_with(symbol->name, KB_ANCHOR_KERNEL) ||
            (is_linked_in && !kb_job_is_late(l->job)))
            KB_APPEND(l->job->arena, l->job->binary.shared_symbols,
                      {symbol->name, "", KB_SYMBOL_FUNCTION, symbol->value});
    }
}

/* Whether the code at `place` constructs a template's variable. A static or const one has no guard
 * variable, so the only sign is that a function in `initialisers` refers to it. */
static bool constructs(const listing *l, const kb_shared_symbol *shared, uint64_t place)
{
    kb_demangled found;
    KB_EACH (function, l->initialisers)
        if (place - (*function)->value < (*function)->size)
            return kb_demangle(l->job->arena, shared->symbol, &found) && !found.is_special &&
                   strchr(found.full_name, '<') && !kb_starts_with(found.name, "std::");
    return false;
}

static void find_references_to_variables(listing *l, const kb_elf_section *table, uint64_t origin)
{
    const kb_elf *library = &l->build->library;
    for (size_t i = 0; i < kb_elf_relocation_count(table); i++) {
        kb_elf_relocation relocation = kb_elf_relocation_at(table, i);
        const kb_elf_symbol *target = relocation.symbol < library->symbols.count
                                          ? &library->symbols.items[relocation.symbol]
                                          : NULL;
        kb_shared_symbol *shared =
            target && is_shared(library, target) ? variable_at(l, target->value) : NULL;
        if (!shared) continue;
        kb_elf_use use = kb_elf_use_of(library, &relocation);
        if (use == KB_ELF_ADDRESS)
            KB_APPEND(l->job->arena, shared->references, {relocation.offset, relocation.addend});
        if (use == KB_ELF_OFFSET_FROM_TABLE)
            KB_APPEND(l->job->arena, shared->references,
                      {relocation.offset, relocation.addend - (int64_t)origin, true});
        if (use == KB_ELF_NEAR) shared->flags |= KB_SYMBOL_APART;
        if (kb_elf_is_state(library, target) && constructs(l, shared, relocation.offset))
            shared->flags |= KB_SYMBOL_UNCONSTRUCTED;
    }
}

static void find_references_to_functions(listing *l, const kb_elf_section *table)
{
    static const char wrapper[] = "__wrap_";
    const kb_elf *library = &l->build->library;
    for (size_t i = 0; i < kb_elf_relocation_count(table); i++) {
        kb_elf_relocation relocation = kb_elf_relocation_at(table, i);
        if (!relocation.symbol || relocation.symbol >= library->dynamic_symbols.count) continue;
        const kb_elf_symbol *target = &library->dynamic_symbols.items[relocation.symbol];
        const char *name =
            target->name + (kb_starts_with(target->name, wrapper) ? strlen(wrapper) : 0);
        const kb_shared_symbol *first =
            target->section ? NULL
                            : kb_shared_symbol_named(&l->job->first_build->shared_symbols, name);
        if (!first || !(first->flags & KB_SYMBOL_FUNCTION)) continue;
        kb_elf_make_weak(library, target);
        KB_EACH (import, l->job->binary.interface.imports)
            if (kb_equal(import->name, name)) import->flags &= ~(uint32_t)KB_IMPORT_DYNAMIC;
        kb_shared_symbol *shared = function_named(l->job, name);
        KB_APPEND(l->job->arena, shared->references, {relocation.offset, relocation.addend});
    }
}

/* Whether a late build must skip this constructor or destructor, since the first build runs it.
 * Only the constructor that registers the late build's own kernels still runs. */
static bool has_run_already(listing *l, uint64_t function)
{
    KB_EACH (symbol, l->build->library.symbols)
        if (symbol->type == STT_FUNC && symbol->value == function &&
            kb_map_get(&l->users_code, symbol->name))
            return !strstr(symbol->name, "__cudaRegisterAll");
    return false;
}

static void find_references(listing *l)
{
    const kb_elf *library = &l->build->library;
    const kb_elf_symbol *origin = kb_elf_symbol_named(library, "_GLOBAL_OFFSET_TABLE_");
    KB_EACH (symbol, library->symbols)
        if (kb_name_in(symbol->name, "_GLOBAL__sub_I* _Z41__static_init* __cxx_global_var_init*"))
            KB_APPEND(l->job->arena, l->initialisers, symbol);
    KB_EACH (section, library->sections) {
        if (section->type == SHT_RELA && (section->flags & SHF_ALLOC))
            find_references_to_functions(l, section);
        else if (section->type == SHT_RELA && section->info < library->sections.count &&
                 (library->sections.items[section->info].flags & SHF_ALLOC))
            find_references_to_variables(l, section, origin ? origin->value : 0);
        bool is_table = kb_equal(section->name, ".got");
        if (!is_table && !kb_name_in(section->name, ".init_array .fini_array")) continue;
        for (size_t place = section->address; place < section->address + section->size;
             place += 8) {
            uint64_t target = kb_elf_pointer_at(library, place);
            kb_shared_symbol *shared = is_table ? variable_at(l, target)
                                       : has_run_already(l, target)
                                           ? function_named(l->job, KB_SYMBOL_IDLE)
                                           : NULL;
            if (shared) KB_APPEND(l->job->arena, shared->references, {place});
        }
    }
}

void kb_list_host_symbols(kb_host_build *build)
{
    listing l = {build, build->job};
    add_variables(&l);
    if (!build->job->target->bundled) add_functions(&l);
    if (kb_job_shares_host_code(build->job)) find_references(&l);
}
