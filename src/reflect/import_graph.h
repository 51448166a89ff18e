/* Finds which imports each function can reach. An import is a symbol that the object files use but
 * do not define. The graph's nodes are sections and its edges are relocations, so the objects must
 * be compiled with one section for each function and variable. */
#pragma once

#include "reflect/elf.h"
#include "reflect/interface.h"

typedef struct kb_import_graph kb_import_graph;

/* Builds the graph. Adds every import, and every writable variable, to `interface->imports`. */
kb_import_graph *kb_import_graph_create(kb_arena *arena, const kb_elf *objects, size_t count,
                                        kb_interface *interface);
/* Sets `signature->imports` to the imports that the function `signature->symbol` can reach. */
void kb_import_graph_search(kb_import_graph *graph, kb_signature *signature);
/* Whether the most recent search reached this section of this object. */
bool kb_import_graph_reached(const kb_import_graph *graph, size_t object, size_t section);
/* Returns the imports that static constructors can reach. */
kb_indices kb_import_graph_constructors(kb_import_graph *graph);
