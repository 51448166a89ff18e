#include "reflect/ptx.h"

#include "fuzz.h"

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
    return use_dwarf(arena, &ptx.sections);
}
