/* Reads the signatures of a prebuilt library from the headers that the user gives. */
#include <stdlib.h>

#include "compile/prebuilt/exports.h"

typedef struct declaration {
    const kb_decl *decl;
    kb_signature signature;
    bool is_matched;
} declaration;

typedef struct reading {
    kb_export_table *table;
    kb_arena *arena;
    const kb_decls *decls;
    KB_LIST(declaration) declarations;
} reading;

static kb_error *describe(reading *r, const kb_elf *elf)
{
    kb_map targets = {0};
    KB_EACH (section, elf->sections)
        for (size_t i = 0; i < kb_elf_relocation_count(section); i++) {
            kb_elf_relocation relocation = kb_elf_relocation_at(section, i);
            if (relocation.symbol && relocation.symbol < elf->dynamic_symbols.count)
                *kb_map_at(r->arena, &targets, kb_address_key(r->arena, relocation.offset)) =
                    (void *)elf->dynamic_symbols.items[relocation.symbol].name;
        }
    kb_dwarf_sections sections;
    kb_describer dwarf;
    KB_TRY(kb_dwarf_sections_of(r->arena, elf, &sections));
    KB_TRY(kb_describer_init(r->arena, &sections, &dwarf));
    KB_EACH (die, dwarf.dwarf.dies) {
        if (kb_die_defines_type(die) && kb_die_at_namespace_scope(&dwarf, die)) {
            const kb_decl *decl =
                kb_draft_find(&r->table->draft, KB_DECL_TYPE, kb_die_name(&dwarf, die));
            if (decl)
                kb_draft_add_type(
                    &r->table->draft, decl,
                    kb_describe_type(&dwarf, (uint32_t)(die - dwarf.dwarf.dies.items)));
        }
        if (die->tag != DW_TAG_VARIABLE || !die->address) continue;
        kb_die merged = kb_die_merged(&dwarf, die);
        if (!merged.name || !kb_starts_with(merged.name, KB_DECLARED_POINTER)) continue;
        size_t number = strtoul(merged.name + strlen(KB_DECLARED_POINTER), NULL, 10);
        const kb_die *function = kb_die_at(&dwarf, kb_die_at(&dwarf, merged.type)->type);
        const char *symbol = kb_map_get(&targets, kb_address_key(r->arena, die->address));
        if (!symbol || number >= r->decls->count || function->tag != DW_TAG_FUNCTION_TYPE) continue;
        declaration *declared = KB_PUSH(r->arena, r->declarations);
        *declared = (declaration){&r->decls->items[number], kb_describe_function(&dwarf, function)};
        declared->signature.symbol = symbol;
    }
    return NULL;
}

static void match(declaration *declared, kb_export *export)
{
    declared->is_matched = true;
    if (export->decl && export->decl < declared->decl) return;
    export->decl = declared->decl;
    export->declared = declared->signature;
}

static bool is_overloaded(const reading *r, const declaration *declared)
{
    KB_EACH (other, r->declarations)
        if (kb_equal(other->decl->name, declared->decl->name) &&
            !kb_equal(other->signature.symbol, declared->signature.symbol))
            return true;
    return false;
}

/* Handles a declaration whose symbol the library lacks. That is an error only if the library has a
 * different function of the same name. */
static kb_error *match_by_name(reading *r, declaration *declared)
{
    const kb_decl *decl = declared->decl;
    kb_export *plain = kb_map_get(&r->table->by_symbol, decl->name);
    if (plain && kb_starts_with(declared->signature.symbol, "_Z") && !is_overloaded(r, declared)) {
        if (kb_token_is(decl->name_token + 2, ")"))
            declared->signature.refusal =
                "in C, its header's () leaves its parameters open; write (void) if it has none";
        match(declared, plain); /* A C function, declared without extern "C". */
        return NULL;
    }
    for (const kb_export *at = kb_map_get(&r->table->by_name, decl->name); at;
         at = at->next_of_name) {
        if (at->decl || at->name.result) continue;
        kb_demangled name;
        bool is_mangled = kb_demangle(r->arena, declared->signature.symbol, &name);
        return kb_exports_mismatch(
            r->table, decl,
            kb_format(r->arena,
                      is_mangled ? "%s, whose symbol is %s" : "extern \"C\" %s, whose symbol is %s",
                      name.text, declared->signature.symbol),
            kb_format(r->arena, "%s, whose symbol is %s", at->name.text, at->symbol->name));
    }
    return NULL;
}

/* Finds an instance's template, which names its parameters and shows that it is not a method. */
static void match_template(const reading *r, kb_export *instance)
{
    const kb_decl *first = NULL;
    for (const kb_declared *at = kb_map_get(&r->table->draft.by_name, instance->name.name); at;
         at = at->next) {
        const kb_decl *decl = at->decl;
        if (decl->kind != KB_DECL_FUNCTION ||
            (decl->flags & (KB_DECL_TEMPLATE | KB_DECL_MEMBER)) != KB_DECL_TEMPLATE ||
            decl->params.count != instance->name.params.count)
            continue;
        if (!first) first = decl;
        if (!kb_decls_agree(first, decl)) return;
    }
    instance->decl = first;
}

kb_error *kb_exports_read_headers(kb_export_table *table, kb_host_build *build)
{
    reading r = {table, table->arena, &build->decls[0]};
    kb_elf elf;
    KB_TRY(kb_exports_compile_headers(table, build, &elf));
    KB_EACH (decl, build->decls[0]) {
        decl->flags &= ~(unsigned)KB_DECL_DEFINED; /* A library has no late builds. */
        kb_draft_declare(&table->draft, decl, 0);
    }
    KB_TRY(describe(&r, &elf));

    KB_EACH (declared, r.declarations) {
        kb_export *export = kb_map_get(&table->by_symbol, declared->signature.symbol);
        if (export) match(declared, export);
    }
    KB_EACH (declared, r.declarations)
        if (!declared->is_matched && !kb_decl_is_device_only(declared->decl) &&
            !(declared->decl->flags & KB_DECL_MEMBER))
            KB_TRY(match_by_name(&r, declared));
    KB_EACH (export, table->exports)
        if ((*export)->name.result) match_template(&r, *export);
    return NULL;
}
