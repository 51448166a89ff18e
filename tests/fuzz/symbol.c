#include "fuzz.h"
#include "reflect/describe_mangled.h"

kb_error *fuzz(kb_arena *arena, kb_bytes input)
{
    const char *symbol = (const char *)input.data;
    kb_demangled name;
    kb_demangled_name(arena, symbol);
    if (!kb_demangle(arena, symbol, &name)) {
        CHECK(name.text == symbol);
        return NULL;
    }
    kb_signature signature = kb_describe_mangled(arena, &name, &(kb_interface){0}, true);
    use_signature(arena, &signature);
    return NULL;
}
