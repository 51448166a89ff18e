/* The texts that describe a registered function: PyTorch's schema, and its type codes. */
#include "fuzz.h"
#include "module/registered.h"

kb_error *fuzz(kb_arena *arena, kb_bytes input)
{
    const char *text = (const char *)input.data;
    kb_definition definition = {0};
    CHECK(strlen(kb_schema_name(arena, text)) <= input.size);
    kb_schema_parameters(arena, text, &definition);
    KB_EACH (parameter, definition.parameters) CHECK(strstr(text, parameter->name));
    for (const kb_type *type; (type = kb_type_of_code(arena, &text));)
        CHECK(kb_type_same(type, kb_copy(arena, type, sizeof *type)));
    CHECK(text <= (const char *)input.data + input.size);
    return NULL;
}
