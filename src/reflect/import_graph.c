#include "reflect/import_graph.h"

/* A section, an import, or a name that stands for the sections that define it. */
typedef struct node {
    KB_LIST(struct node *) edges;
    size_t import; /* Its index in kb_interface.imports, plus one; or 0. */
    bool is_code;
    unsigned visit;
} node;

struct kb_import_graph {
    kb_arena *arena;
    kb_map globals;   /* Maps global names to nodes. */
    kb_map functions; /* Maps function names to nodes. Statics with one name share a node. */
    node **sections;  /* For each object, an array with a node for each section. */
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

static node *define(kb_import_graph *graph, const kb_elf *object, kb_interface *interface)
{
    kb_arena *arena = graph->arena;
    node *sections = kb_alloc(arena, object->sections.count, sizeof *sections);
    KB_EACH (section, object->sections) {
        node *own = &sections[section - object->sections.items];
        own->is_code = section->flags & SHF_EXECINSTR;
        if (section->type == SHT_INIT_ARRAY) KB_APPEND(arena, graph->constructors.edges, own);
    }
    KB_EACH (symbol, object->symbols) {
        if (!symbol->section) continue;
        node *own = &sections[symbol->section < object->sections.count ? symbol->section : 0];
        node *global =
            symbol->binding != STB_LOCAL ? named(arena, &graph->globals, symbol->name) : NULL;
        node *function =
            symbol->type == STT_FUNC ? named(arena, &graph->functions, symbol->name) : NULL;
        if (function) KB_APPEND(arena, function->edges, own);
        if (kb_elf_is_state(object, symbol)) {
            KB_APPEND(arena, interface->imports, {symbol->name, KB_IMPORT_STATE});
            KB_APPEND(arena, own->edges, KB_MAKE(arena, node, .import = interface->imports.count));
        }
        if (!global) continue;
        KB_APPEND(arena, global->edges, own);
        global->is_code = own->is_code;
    }
    return sections;
}

static node *target_of(kb_import_graph *graph, const kb_elf *object, node *sections,
                       const kb_elf_symbol *symbol, kb_interface *interface)
{
    if (symbol->binding == STB_LOCAL)
        return symbol->section < object->sections.count ? &sections[symbol->section] : NULL;
    node *target = named(graph->arena, &graph->globals, symbol->name);
    if (!target->edges.count && !target->import && symbol->binding != STB_WEAK) {
        KB_APPEND(graph->arena, interface->imports, {symbol->name, 0});
        target->import = interface->imports.count;
    }
    return target;
}

static void connect(kb_import_graph *graph, const kb_elf *object, node *sections,
                    kb_interface *interface)
{
    KB_EACH (table, object->sections) {
        if (table->type != SHT_RELA || table->info >= object->sections.count) continue;
        const kb_elf_section *source = &object->sections.items[table->info];
        if (!(source->flags & SHF_ALLOC) || kb_name_in(source->name, ".eh_frame .sframe")) continue;
        /* Addresses in read-only data are taken for switch tables, not for function pointers. */
        bool takes_addresses =
            !kb_name_in(source->name, ".rodata* .lrodata*") && source->type != SHT_INIT_ARRAY;
        node *from = &sections[table->info];
        for (size_t i = 0; i < kb_elf_relocation_count(table); i++) {
            kb_elf_relocation relocation = kb_elf_relocation_at(table, i);
            if (relocation.symbol >= object->symbols.count) continue;
            node *to = target_of(graph, object, sections, &object->symbols.items[relocation.symbol],
                                 interface);
            if (!to) continue;
            KB_APPEND(graph->arena, from->edges, to);
            if (takes_addresses && (to->is_code || to->import) &&
                !kb_elf_is_call(object, &relocation))
                KB_APPEND(graph->arena, graph->pointed_to.edges, to);
        }
    }
}

static kb_indices walk(kb_import_graph *graph, node *start)
{
    kb_indices imports = {0};
    graph->visit++;
    KB_APPEND(graph->arena, graph->stack, start);
    while (graph->stack.count) {
        const node *at = graph->stack.items[--graph->stack.count];
        if (at->import) KB_APPEND(graph->arena, imports, at->import - 1);
        KB_EACH (edge, at->edges) {
            if ((*edge)->visit == graph->visit) continue;
            (*edge)->visit = graph->visit;
            KB_APPEND(graph->arena, graph->stack, *edge);
        }
    }
    return imports;
}

kb_import_graph *kb_import_graph_create(kb_arena *arena, const kb_elf *objects, size_t count,
                                        kb_interface *interface)
{
    kb_import_graph *graph = KB_MAKE(arena, kb_import_graph, arena);
    node **sections = graph->sections = kb_alloc(arena, count, sizeof(node *));
    for (size_t i = 0; i < count; i++) sections[i] = define(graph, &objects[i], interface);
    for (size_t i = 0; i < count; i++) connect(graph, &objects[i], sections[i], interface);
    kb_indices indirect = walk(graph, &graph->pointed_to);
    KB_EACH (index, indirect) interface->imports.items[*index].flags |= KB_IMPORT_INDIRECT;
    return graph;
}

void kb_import_graph_search(kb_import_graph *graph, kb_signature *signature)
{
    signature->imports = walk(graph, named(graph->arena, &graph->functions, signature->symbol));
}

bool kb_import_graph_reached(const kb_import_graph *graph, size_t object, size_t section)
{
    return graph->sections[object][section].visit == graph->visit;
}

kb_indices kb_import_graph_constructors(kb_import_graph *graph)
{
    return walk(graph, &graph->constructors);
}
