#include "reflect/import_graph.h"

/* A section, an import, or a name that stands for the sections that define it. */
typedef struct node {
    KB_LIST(struct node *) edges;
    size_t import; /* Its index, plus one. */
    bool is_code;
    unsigned visit;
} node;

struct kb_reach {
    kb_arena *arena;
    kb_map globals;   /* To nodes. */
    kb_map functions; /* To nodes. Static functions of one name share theirs. */
    node **sections;  /* Of each object. */
    node constructors, pointed_to;
    KB_LIST(node *) stack;
    unsigned visit;
};

static node *named(kb_arena *arena, kb_map *map, const char *name)
{
    void **slot = kb_map_at(arena, map, name);
    if (!*slot) *slot = KB_NEW(arena, node);
    return *slot;
}

static node *define(kb_reach *reach, const kb_elf *object, kb_interface *interface)
{
    kb_arena *arena = reach->arena;
    node *sections = kb_alloc(arena, object->sections.count, sizeof *sections);
    KB_EACH (section, object->sections) {
        node *own = &sections[section - object->sections.items];
        own->is_code = section->flags & KB_ELF_EXECUTE;

        if (section->type == KB_ELF_INIT_ARRAY) KB_APPEND(arena, reach->constructors.edges, own);
    }
    KB_EACH (symbol, object->symbols) {
        if (!symbol->section) continue;
        node *own = &sections[symbol->section < object->sections.count ? symbol->section : 0];
        node *global =
            symbol->binding != KB_ELF_LOCAL ? named(arena, &reach->globals, symbol->name) : NULL;
        node *function =
            symbol->type == KB_ELF_FUNCTION ? named(arena, &reach->functions, symbol->name) : NULL;
        if (function) KB_APPEND(arena, function->edges, own);
        if (kb_elf_is_state(object, symbol)) {
            node *state = KB_NEW(arena, node);
            KB_APPEND(arena, interface->imports, {symbol->name, KB_IMPORT_STATE});
            state->import = interface->imports.count;
            KB_APPEND(arena, own->edges, state);
        }
        if (!global) continue;
        KB_APPEND(arena, global->edges, own);
        global->is_code = own->is_code;
    }
    return sections;
}

static node *target_of(kb_reach *reach, const kb_elf *object, node *sections,
                       const kb_elf_symbol *symbol, kb_interface *interface)
{
    if (symbol->binding == KB_ELF_LOCAL)
        return symbol->section < object->sections.count ? &sections[symbol->section] : NULL;
    node *target = named(reach->arena, &reach->globals, symbol->name);
    if (!target->edges.count && !target->import && symbol->binding != KB_ELF_WEAK) {
        KB_APPEND(reach->arena, interface->imports, {symbol->name, 0});
        target->import = interface->imports.count;
    }
    return target;
}

static void connect(kb_reach *reach, const kb_elf *object, node *sections, kb_interface *interface)
{
    KB_EACH (table, object->sections) {
        if (table->type != KB_ELF_RELA || table->info >= object->sections.count) continue;
        const kb_elf_section *source = &object->sections.items[table->info];
        if (!(source->flags & KB_ELF_ALLOC) || kb_name_in(source->name, ".eh_frame .sframe"))
            continue;
        /* A switch's jump table points into its own function. */
        bool takes_addresses =
            !kb_name_in(source->name, ".rodata* .lrodata*") && source->type != KB_ELF_INIT_ARRAY;
        node *from = &sections[table->info];
        for (size_t i = 0; i < kb_elf_relocation_count(table); i++) {
            kb_elf_relocation relocation = kb_elf_relocation_at(table, i);
            if (relocation.symbol >= object->symbols.count) continue;
            node *to = target_of(reach, object, sections, &object->symbols.items[relocation.symbol],
                                 interface);
            if (!to) continue;
            KB_APPEND(reach->arena, from->edges, to);
            if (takes_addresses && (to->is_code || to->import) &&
                !kb_elf_is_call(object, &relocation))
                KB_APPEND(reach->arena, reach->pointed_to.edges, to);
        }
    }
}

static kb_indices walk(kb_reach *reach, node *start)
{
    kb_indices imports = {0};
    reach->visit++;
    KB_APPEND(reach->arena, reach->stack, start);
    while (reach->stack.count) {
        const node *at = reach->stack.items[--reach->stack.count];
        if (at->import) KB_APPEND(reach->arena, imports, at->import - 1);

        KB_EACH (edge, at->edges) {
            if ((*edge)->visit == reach->visit) continue;
            (*edge)->visit = reach->visit;
            KB_APPEND(reach->arena, reach->stack, *edge);
        }
    }
    return imports;
}

kb_reach *kb_reach_create(kb_arena *arena, const kb_elf *objects, size_t count,
                          kb_interface *interface)
{
    kb_reach *reach = KB_NEW(arena, kb_reach);
    reach->arena = arena;
    node **sections = reach->sections = kb_alloc(arena, count, sizeof(node *));
    for (size_t i = 0; i < count; i++) sections[i] = define(reach, &objects[i], interface);
    for (size_t i = 0; i < count; i++) connect(reach, &objects[i], sections[i], interface);
    kb_indices indirect = walk(reach, &reach->pointed_to);
    KB_EACH (index, indirect) interface->imports.items[*index].flags |= KB_IMPORT_INDIRECT;
    return reach;
}

void kb_reach_function(kb_reach *reach, kb_signature *signature)
{
    signature->imports = walk(reach, named(reach->arena, &reach->functions, signature->symbol));
}

bool kb_reach_found(const kb_reach *reach, size_t object, size_t section)
{
    return reach->sections[object][section].visit == reach->visit;
}

kb_indices kb_reach_constructors(kb_reach *reach) { return walk(reach, &reach->constructors); }
