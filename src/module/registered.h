/* Turns what an extension registered into functions of its module. */
#pragma once

#include "module/module.h"

/* Adds a signature to the build's interface for each function in `build->definitions`, and makes
 * the source's own tensor functions callable. Call it once the build is loaded. */
void kb_device_build_register(kb_module *module, kb_device_build *build);
/* Makes kb_module_find find each registered function by kb_definition_spelling. */
void kb_module_list_registered(kb_module *module);
/* Returns a spelling that finds the definition's function, with only those overloads that have the
 * same name and dispatch key; or NULL if the definition has no function. */
const char *kb_definition_spelling(kb_arena *arena, const kb_definition *definition);

/* ---- schema.c */

/* Returns the operator's name in a PyTorch schema: "add.out" for "ns::add.out(Tensor a) -> ()". */
const char *kb_schema_name(kb_arena *arena, const char *schema);
/* Appends a schema's parameters, in the form of kb_definition.parameters. */
void kb_schema_parameters(kb_arena *arena, const char *schema, kb_definition *out);
/* Reads one type from a kb_guest_definition's `types`, and advances `*text`. Returns NULL if the
 * type cannot be converted or the text is malformed. */
const kb_type *kb_type_of_code(kb_arena *arena, const char **text);
const kb_type *kb_tensor_type(kb_arena *arena);
