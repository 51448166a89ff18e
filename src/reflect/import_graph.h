/* Which imports each function can reach, from the relocations of objects compiled with one
 * section per function and per variable. */
#pragma once

#include "reflect/elf.h"
#include "reflect/interface.h"

typedef struct kb_import_graph kb_import_graph;

/* Lists in `interface` every symbol that the objects need and do not define, and their state. */
kb_import_graph *kb_import_graph_create(kb_arena *arena, const kb_elf *objects, size_t count,
                                        kb_interface *interface);
/* Sets the signature's imports, going by its symbol. */
void kb_import_graph_search(kb_import_graph *graph, kb_signature *signature);
/* Whether the function that was last asked about can reach that section of that object. */
bool kb_import_graph_reached(const kb_import_graph *graph, size_t object, size_t section);
/* The imports that static constructors can reach. */
kb_indices kb_import_graph_constructors(kb_import_graph *graph);
