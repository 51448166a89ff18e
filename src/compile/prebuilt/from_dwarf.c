/* Reads the signatures and variables of a prebuilt library from its own DWARF. */
#include "compile/prebuilt/exports.h"

typedef enum language { OTHER, C, CXX } language;

typedef struct reading {
    kb_export_table *table;
    kb_describer dwarf;
    uint8_t *languages; /* For each entry, its unit's language; OTHER if the unit has no types. */
    kb_map functions;   /* From symbols to entries. */
} reading;

/* Reads a unit's DW_LANG code. Other languages are skipped: their calling conventions differ. */
static language language_of(const kb_die *unit)
{
    static const char c[] = {0x01, 0x02, 0x0c, 0x1d, 0x2c, 0},
                      cxx[] = {0x04, 0x19, 0x1a, 0x21, 0x2a, 0x2b, 0};
    if (!unit->encoding) return OTHER;
    return strchr(c, unit->encoding) ? C : strchr(cxx, unit->encoding) ? CXX : OTHER;
}

/* Fills in `languages`. A unit built with -g1 has no types: each function looks like `void f()`. */
static void find_languages(reading *r)
{
    const kb_die *dies = r->dwarf.dwarf.dies.items;
    size_t count = r->dwarf.dwarf.dies.count;
    r->languages = kb_alloc(r->table->arena, count, 1);
    for (size_t first = 1, end; first < count; first = end) {
        bool has_types = false;
        for (end = first + 1; end < count && dies[end].parent; end++)
            has_types |= dies[end].type || (dies[end].flags & KB_DIE_PROTOTYPED);
        if (has_types) memset(r->languages + first, (int)language_of(&dies[first]), end - first);
    }
}

/* Returns the symbol that an entry defines, or NULL. Matching by address would fail, since linkers
 * merge functions that have identical code but different types. */
static const char *symbol_of(const reading *r, const kb_die *die, const kb_die *merged)
{
    if ((die->flags & KB_DIE_DECLARATION) || !r->languages[merged->parent]) return NULL;
    return merged->symbol ? merged->symbol : merged->flags & KB_DIE_EXTERNAL ? merged->name : NULL;
}

static void note_function(reading *r, const kb_die *die, const char *symbol)
{
    const kb_export *export = kb_map_get(&r->table->by_symbol, symbol);
    if (!export) return;
    /* A function that was split up, or merged into another, has no address in its entry. */
    void **best = kb_map_at(r->table->arena, &r->functions, symbol);
    if (die->address == export->symbol->value || (!die->address && !*best)) *best = (void *)die;
}

static void add_variable(reading *r, const kb_die *merged, const char *name)
{
    kb_export_table *table = r->table;
    const kb_shared_file *file = &table->library->file;
    kb_interface *interface = &table->draft.job->binary.interface;
    const kb_elf_symbol *symbol = kb_map_get(&file->exports, name);
    if (!symbol || symbol->type != STT_OBJECT || symbol->binding != STB_GLOBAL ||
        symbol->value != merged->address || kb_map_get(&table->device_symbols, name) ||
        !(kb_die_at_namespace_scope(&r->dwarf, merged) || kb_die_at_class_scope(&r->dwarf, merged)))
        return;
    if (kb_starts_with(name, "__fatbinwrap")) return;
    KB_EACH (known, interface->globals)
        if (known->address == symbol->value) return;
    const kb_elf_section *section = kb_elf_section_at(&file->elf, symbol->value);
    kb_global global = {kb_die_name(&r->dwarf, merged), name,
                        kb_describe_type(&r->dwarf, merged->type), KB_GLOBAL_PREBUILT,
                        symbol->value};
    if (!section || global.type->size != symbol->size || !kb_type_is_only_bytes(global.type))
        return;
    if (kb_describe_is_const(&r->dwarf, merged->type) || !kb_elf_is_state(&file->elf, symbol))
        global.flags |= KB_GLOBAL_READ_ONLY;
    KB_APPEND(table->arena, interface->globals, global);
}

/* Detects the host body that nvcc gives a __device__ function, by its variable named ___. */
static bool is_device_stub(const reading *r, const kb_die *die, int depth)
{
    KB_EACH_CHILD (child, &r->dwarf.dwarf, die) {
        if (child->tag == DW_TAG_VARIABLE && child->name && kb_equal(child->name, "___"))
            return true;
        if (child->tag == DW_TAG_BLOCK && !depth && is_device_stub(r, child, 1)) return true;
    }
    return false;
}

static void describe(reading *r, kb_export *export, const kb_die *die)
{
    kb_die merged = kb_die_merged(&r->dwarf, die);
    export->is_hidden = kb_die_has_this(&r->dwarf, &merged) || is_device_stub(r, &merged, 0);
    if (export->is_hidden) return;
    kb_signature signature = kb_describe_function(&r->dwarf, die);
    if (export->name.is_function && export->name.params.count != signature.params.count) return;
    bool is_c = r->languages[merged.parent] == C;
    r->table->has_cxx_types |= !is_c;
    KB_EACH (param, signature.params)
        if (is_c && !(merged.flags & KB_DIE_PROTOTYPED) &&
            kb_dtype_equal(param->type->dtype, kb_dtype_named("float32")))
            signature.refusal = "it has no prototype, and so takes its float as a double";
    if (merged.encoding > DW_CC_NORMAL) signature.refusal = "it has an unusual calling convention";
    export->described = signature;
}

void kb_exports_read_dwarf(kb_export_table *table)
{
    kb_arena *arena = table->arena;
    const kb_prebuilt *library = table->library;
    reading r = {table};
    kb_dwarf_sections sections;
    kb_error *err = kb_dwarf_sections_of(arena, &library->debug, &sections);
    if (!err) err = kb_describer_init(arena, &sections, &r.dwarf);
    table->no_dwarf = err                      ? kb_copy_string(arena, kb_error_message(err))
                      : library->debug_problem ? library->debug_problem
                      : sections.info.size     ? "its debug information has no types for it"
                                               : "the library has no debug information";
    kb_error_free(err);
    if (err) return;

    find_languages(&r);
    KB_EACH (die, r.dwarf.dwarf.dies) {
        if (die->tag == DW_TAG_NAMESPACE && die->value && die->name)
            kb_draft_add_inline_namespace(&table->draft, kb_die_name(&r.dwarf, die));
        if (die->tag != DW_TAG_FUNCTION && (die->tag != DW_TAG_VARIABLE || !die->address)) continue;
        kb_die merged = kb_die_merged(&r.dwarf, die);
        const char *symbol = symbol_of(&r, die, &merged);
        if (symbol && die->tag == DW_TAG_FUNCTION) note_function(&r, die, symbol);
        if (symbol && die->tag == DW_TAG_VARIABLE) add_variable(&r, &merged, symbol);
    }
    KB_EACH (export, table->exports) {
        const kb_die *die = kb_map_get(&r.functions, (*export)->symbol->name);
        if (die) describe(&r, *export, die);
    }
}
