/* The traces that CUDA leaves in a library. */
#include <stdlib.h>

#include "prebuilt/prebuilt.h"

const char *kb_nvidia_stem(kb_arena *arena, const char *name)
{
    const char *suffix = strstr(name, ".so");
    if (!suffix || !kb_starts_with(name, "lib")) return NULL;
    const char *stem = kb_copy(arena, name + 3, (size_t)(suffix - name) - 3);
    return kb_name_in(stem, KB_NVIDIA_LIBRARIES) ? stem : NULL;
}

static kb_bytes constants(const kb_elf *elf)
{
    const kb_elf_section *section = kb_elf_section_named(elf, ".rodata");
    return section ? section->bytes : (kb_bytes){0};
}

static bool holds(kb_bytes bytes, const char *text, size_t size)
{
    return bytes.size && memmem(bytes.data, bytes.size, text, size);
}

static bool has_device_code(const kb_elf *elf) { return kb_elf_section_named(elf, ".nv_fatbin"); }

void kb_prebuilt_find_cuda(kb_prebuilt *library)
{
    static const char driver[] = "libcuda.so", static_runtime[] = "cudaErrorInsufficientDriver";
    const kb_elf *elf = &library->file.elf;
    bool found =
        has_device_code(elf) || holds(constants(elf), static_runtime, strlen(static_runtime));
    KB_EACH (symbol, elf->dynamic_symbols)
        found |= !symbol->section && kb_name_in(symbol->name, "cuda* __cuda* cublas* cuLaunch*");
    KB_EACH (need, library->needs)
        found |= has_device_code(&(*need)->elf) ||
                 kb_nvidia_stem(library->arena, kb_file_name((*need)->name));
    library->needs_gpu = found;
    library->uses_cuda = found || holds(constants(elf), driver, strlen(driver));
}

/* Whatever is on the device is registered with the runtime by name, and nothing else has a reason
 * to keep a mangled name among the constants. */
static void add_mangled_constants(kb_arena *arena, kb_bytes bytes, kb_map *out)
{
    for (size_t at = 0; at + 1 < bytes.size; at++) {
        if (bytes.data[at] != '_' || bytes.data[at + 1] != 'Z') continue;
        const char *name = kb_string_at(bytes, at);
        *kb_map_at(arena, out, name) = (void *)name;
    }
}

/* A plain name may be there for __func__. But nvcc gives the extern "C" kernel `f` a companion
 * called __device_stub__Z1f and so on. */
static void add_plain_kernels(kb_arena *arena, const kb_elf_symbols *symbols, kb_map *out)
{
    static const char mark[] = "__device_stub__Z";
    KB_EACH (symbol, *symbols) {
        const char *stub = strstr(symbol->name, mark);
        if (!stub || !kb_starts_with(symbol->name, "_Z")) continue;
        char *start;
        size_t size = strtoul(stub + strlen(mark), &start, 10),
               whole = strtoul(symbol->name + 2, NULL, 10);
        if (!size || size > strlen(start) || whole < strlen(mark) || whole > strlen(stub)) continue;
        /* A kernel with C++ linkage has one too, and a host function may share its name. */
        const char *mangled =
            kb_format(arena, "_Z%.*s", (int)(whole - strlen(mark)), stub + strlen(mark));
        if (!kb_map_get(out, mangled)) *kb_map_at(arena, out, kb_copy(arena, start, size)) = symbol;
    }
}

kb_map kb_prebuilt_device_symbols(const kb_prebuilt *library)
{
    kb_arena *arena = library->arena;
    const kb_elf *elf = &library->file.elf;
    kb_map names = {0};
    if (!has_device_code(elf)) return names;
    add_mangled_constants(arena, constants(elf), &names);
    add_plain_kernels(arena, &elf->dynamic_symbols, &names);
    add_plain_kernels(arena, &library->debug.symbols, &names);
    KB_EACH (symbol, elf->dynamic_symbols)
        if (symbol->section && symbol->type == KB_ELF_OBJECT &&
            holds(constants(elf), symbol->name, strlen(symbol->name) + 1))
            *kb_map_at(arena, &names, symbol->name) = symbol;
    return names;
}
