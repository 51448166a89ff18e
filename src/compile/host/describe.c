/* Reads a linked library's interface from its DWARF, keeping only what the user's files declare. */
#include "reflect/describe.h"
#include "compile/host/stand_ins.h"
#include "compile/signatures.h"
#include "guest/table.h"

typedef struct wanted { /* A probe's number, and the address of the function it asked for. */
    size_t probe;
    uint64_t address;
} wanted;

typedef struct description {
    kb_host_build *build;
    kb_arena *arena;
    kb_describer dwarf;
    kb_interface_draft draft;
    kb_map symbols;   /* ELF symbols by address. A function's is cleared once it is described. */
    kb_map globals;   /* The symbol names of the globals that are in the interface. */
    kb_map variables; /* By address: a variable's DWARF entry; &globals once in the interface. */
    size_t unit;      /* The unit whose DWARF is being read. */
    KB_LIST(wanted) wanted;
} description;

static void **by_address(description *d, kb_map *map, uint64_t address)
{
    return kb_map_at(d->arena, map, kb_address_key(d->arena, address));
}

static void **symbol_at(description *d, uint64_t address)
{
    return by_address(d, &d->symbols, address);
}

static void add_function(description *d, const kb_die *die, const kb_die *merged, const char *name)
{
    void **slot = symbol_at(d, die->address);
    const kb_elf_symbol *symbol = *slot;
    if (!symbol ||
        !kb_draft_find(&d->draft, KB_DECL_FUNCTION, kb_without_arguments(d->arena, name)))
        return;
    kb_signature signature = kb_describe_function(&d->dwarf, die);
    kb_declared *declared = kb_draft_find_function(&d->draft, &signature, merged->line, d->unit);
    if (!declared || kb_decl_is_device_only(declared->decl)) return;
    if (kb_die_has_this(&d->dwarf, merged)) { /* Skip a method that overloads a static one. */
        declared->is_built = true;
        return;
    }
    bool is_wanted = false;
    KB_EACH (one, d->wanted) {
        if (one->address != die->address) continue;
        kb_probe_answer(d->arena, &d->build->job->binary.interface, one->probe, symbol->name);
        is_wanted = true;
    }
    /* Skip a static function that nothing marks as used: its calling convention may be changed. A
     * tensor function is called only through a pointer that its library takes, so it is safe. */
    is_wanted |= d->build->job->stand_ins.are_used && kb_signature_has_tensor(&signature);
    if (symbol->binding == STB_LOCAL && !is_wanted &&
        !(declared->decl->flags & (KB_DECL_USED | KB_DECL_GLOBAL)))
        return;

    *slot = NULL;
    signature.symbol = symbol->name;
    signature.address = die->address;
    kb_import_graph_search(d->build->import_graph, &signature);
    kb_draft_add_function(&d->draft, signature, declared);
}

static void add_variable(description *d, const kb_die *merged, const char *name)
{
    kb_job *job = d->build->job;
    const kb_decl *decl =
        kb_draft_find(&d->draft, KB_DECL_VARIABLE, kb_without_arguments(d->arena, name));
    const kb_elf_section *section =
        decl ? kb_elf_section_at(&d->build->library, merged->address) : NULL;
    if (!section || (decl->flags & KB_DECL_SHARED)) return;
    if (decl->flags & KB_DECL_TEMPLATE) return;
    bool is_probe_value = kb_starts_with(name, KB_PROBE_VALUE);
    if (strstr(name, "__kb_") && !is_probe_value) return;

    const kb_elf_symbol *symbol = *symbol_at(d, merged->address);
    kb_global global = {name, symbol ? symbol->name : "", kb_describe_type(&d->dwarf, merged->type),
                        .address = merged->address};
    if (decl->flags & (KB_DECL_DEVICE | KB_DECL_CONSTANT | KB_DECL_MANAGED))
        global.flags |= KB_GLOBAL_DEVICE;
    if (decl->flags & KB_DECL_CONSTANT) global.flags |= KB_GLOBAL_CONSTANT;
    if (decl->flags & KB_DECL_MANAGED) global.flags |= KB_GLOBAL_MANAGED;
    /* nvcc's host code reaches a managed variable through a pointer of the same name. */
    if ((decl->flags & KB_DECL_MANAGED) && global.type->element) global.type = global.type->element;
    global.flags |= kb_describe_variable_flags(&d->dwarf, merged->type);
    if (is_probe_value || !(section->flags & SHF_WRITE) || kb_equal(section->name, ".data.rel.ro"))
        global.flags |= KB_GLOBAL_READ_ONLY;
    if (!kb_type_is_only_bytes(global.type)) return;
    *by_address(d, &d->variables, merged->address) = &d->globals;
    kb_set_add(d->arena, &d->globals, global.symbol);
    KB_APPEND(d->arena, job->binary.interface.globals, global);
}

static void add_entry(description *d, const kb_die *die)
{
    if (die->tag == DW_TAG_UNIT) d->unit++;
    bool is_code = die->tag == DW_TAG_FUNCTION, is_data = die->tag == DW_TAG_VARIABLE;
    bool is_type = kb_die_defines_type(die);
    if (!is_type && !((is_code || is_data) && die->address)) return;
    kb_die merged = kb_die_merged(&d->dwarf, die);
    if (is_data) { /* An inline variable is described by every unit that uses it; take one. */
        void **known = by_address(d, &d->variables, die->address);
        if (*known) return;
        *known = (void *)die;
    }
    /* Skip typedefs in classes: the standard headers alone have many thousands. */
    if (!kb_die_at_namespace_scope(&d->dwarf, &merged) &&
        (!kb_die_at_class_scope(&d->dwarf, &merged) || die->tag == DW_TAG_TYPEDEF))
        return;
    const char *name = kb_die_name(&d->dwarf, &merged);
    if (is_code) add_function(d, die, &merged, name);
    if (is_data) add_variable(d, &merged, name);
    const kb_decl *decl = is_type ? kb_draft_find(&d->draft, KB_DECL_TYPE, name) : NULL;
    if (decl)
        kb_draft_add_type(&d->draft, decl,
                          kb_describe_type(&d->dwarf, (uint32_t)(die - d->dwarf.dwarf.dies.items)));
}

/* Flags the user's variables that Python cannot reach by name: functions' statics, private static
 * members, and globals that are not plain data. */
static void mark_unlisted_state(description *d)
{
    KB_EACH (import, d->build->job->binary.interface.imports) {
        if (!(import->flags & KB_IMPORT_STATE) || kb_map_get(&d->globals, import->name)) continue;
        const char *name = kb_demangled_name(d->arena, import->name);
        const char *scope =
            kb_copy(d->arena, name,
                    kb_unqualified(name) == name ? 0 : (size_t)(kb_unqualified(name) - name) - 2);
        /* A static in a lambda that PYBIND11_MODULE registers is the user's too. */
        if ((!strstr(name, "__kb_") || strstr(name, "__kb_fill_")) &&
            !strstr(import->name, "__kb_warned") &&
            (kb_map_get(&d->draft.by_name, name) || kb_draft_find(&d->draft, KB_DECL_TYPE, scope)))
            import->flags |= KB_IMPORT_UNLISTED;
    }
}

/* Adds the variables that mark_unlisted_state flagged to the interface, as KB_GLOBAL_LOCAL, so that
 * a saved module includes them. kb_list_host_symbols later renames them with kb_stable_name. */
static void add_unlisted_state(description *d)
{
    kb_job *job = d->build->job;
    kb_map unlisted = {0}, guards = {0};
    KB_EACH (import, job->binary.interface.imports)
        if (import->flags & KB_IMPORT_UNLISTED) kb_set_add(d->arena, &unlisted, import->name);
    KB_EACH (symbol, d->build->library.symbols) {
        const kb_die *die = kb_map_get(&unlisted, symbol->name)
                                ? *by_address(d, &d->variables, symbol->value)
                                : NULL;
        if (!die || (void *)die == &d->globals) continue;
        const kb_decl *decl =
            kb_draft_find(&d->draft, KB_DECL_VARIABLE, kb_demangled_name(d->arena, symbol->name));
        /* The host's symbol is only a placeholder for a variable in the PTX. */
        if (decl && (decl->flags & (KB_DECL_DEVICE | KB_DECL_CONSTANT | KB_DECL_MANAGED))) continue;
        uint32_t type = kb_die_merged(&d->dwarf, die).type,
                 flags = kb_describe_variable_flags(&d->dwarf, type);
        kb_type *described = kb_describe_type(&d->dwarf, type);
        if (flags & KB_GLOBAL_READ_ONLY) continue;
        if (described->size != symbol->size)
            described = kb_type_of_bytes(d->arena, symbol->size, sizeof(void *));
        KB_APPEND(d->arena, job->binary.interface.globals,
                  {symbol->name, symbol->name, described, flags | KB_GLOBAL_LOCAL, symbol->value});
        if (kb_starts_with(symbol->name, "_ZZ"))
            kb_set_add(d->arena, &guards, kb_format(d->arena, "_ZGV%s", symbol->name + 2));
    }
    KB_EACH (symbol, d->build->library.symbols) /* Also save each static's "initialised" flag. */
        if (kb_map_get(&guards, symbol->name))
            KB_APPEND(d->arena, job->binary.interface.globals,
                      {symbol->name, symbol->name, kb_type_of_bytes(d->arena, symbol->size, 1),
                       KB_GLOBAL_LOCAL, symbol->value});
}

static void describe_address_map(const description *d, const kb_dwarf_sections *sections)
{
    kb_job *job = d->build->job;
    kb_address_map *address_map = &job->binary.address_map;
    const kb_elf_section *code = kb_elf_section_named(&d->build->library, ".text");
    KB_EACH (file, job->program->snapshot.files)
        KB_APPEND(d->arena, address_map->files, kb_source_marked_path(d->arena, file));
    if (code)
        kb_address_map_read_lines(d->arena, sections, &d->dwarf.dwarf, code->address + code->size,
                                  address_map);
}

kb_error *kb_host_build_describe(kb_host_build *build)
{
    kb_job *job = build->job;
    description d = {build, job->arena, .draft = {job}, .unit = SIZE_MAX};
    kb_dwarf_sections sections;
    KB_TRY(kb_dwarf_sections_of(job->arena, &build->library, &sections));
    KB_TRY(kb_describer_init(job->arena, &sections, &d.dwarf));
    for (size_t unit = 0; unit < job->program->snapshot.unit_count; unit++)
        KB_EACH (decl, build->decls[unit]) kb_draft_declare(&d.draft, decl, unit);
    /* Skip names with a dot: they are an optimiser's clones, with their own calling conventions. */
    KB_EACH (symbol, build->library.symbols)
        if (symbol->section && (symbol->type == STT_FUNC || symbol->type == STT_OBJECT) &&
            !strchr(symbol->name, '.'))
            *symbol_at(&d, symbol->value) = symbol;
    KB_EACH (symbol, build->library.symbols)
        if (symbol->section && kb_probe_number(symbol->name) != SIZE_MAX)
            KB_APPEND(
                job->arena, d.wanted,
                {kb_probe_number(symbol->name), kb_elf_pointer_at(&build->library, symbol->value)});

    KB_EACH (die, d.dwarf.dwarf.dies) add_entry(&d, die);
    mark_unlisted_state(&d);
    if (job->target->is_emulated) describe_address_map(&d, &sections);
    kb_draft_finish(&d.draft);
    kb_stand_ins_list_names(build);
    add_unlisted_state(&d);
    KB_EACH (one, d.wanted)
        if (!kb_interface_instance(&job->binary.interface, one->probe))
            return KB_BUILD_ERROR(KB_BUILD_NOT_A_FUNCTION,
                                  "it is not a kernel or a host function that the source defines");
    return NULL;
}
