#include "fuzz.h"
#include "reflect/ptx_slots.h"

kb_error *fuzz(kb_arena *arena, kb_bytes input)
{
    const char *text = (const char *)input.data;
    kb_ptx_cuda_version(text);
    kb_ptx_traits_list traits = kb_ptx_kernel_traits(arena, text);
    KB_EACH (kernel, traits) CHECK(kernel->flags && strstr(text, kernel->kernel));
    kb_texture_reads reads = kb_ptx_texture_reads(arena, text);
    KB_EACH (read, reads) CHECK(read->ways && strstr(text, read->kernel));
    kb_ptx ptx = kb_ptx_parse(arena, text);
    KB_EACH (variable, ptx.variables) CHECK(kb_map_get(&ptx.symbols, (*variable)->name));
    kb_map slots = {0};
    kb_ptx_slot kinds[] = {{"slot", false}, {"slot", true}};
    KB_EACH (variable, ptx.variables)
        *kb_map_at(arena, &slots, (*variable)->name) = &kinds[(*variable)->size % 2];
    CHECK(kb_equal(kb_ptx_with_slots(arena, text, &(kb_map){0}, false), text));
    CHECK(kb_ptx_with_slots(arena, text, &slots, true));
    return use_dwarf(arena, &ptx.sections);
}
