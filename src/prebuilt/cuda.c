/* Detects a library's use of CUDA, and finds its kernels and its static CUDA runtime. */
#include <stdlib.h>

#include "prebuilt/prebuilt.h"

static const char DRIVER[] = "libcuda.so", STATIC_RUNTIME[] = "cudaErrorInsufficientDriver";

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
    const kb_elf *elf = &library->file.elf;
    bool found =
        has_device_code(elf) || holds(constants(elf), STATIC_RUNTIME, strlen(STATIC_RUNTIME));
    KB_EACH (symbol, elf->dynamic_symbols)
        found |= !symbol->section && kb_name_in(symbol->name, "cuda* __cuda* cublas* cuLaunch*");
    KB_EACH (need, library->needs)
        found |= has_device_code(&(*need)->elf) ||
                 kb_nvidia_stem(library->arena, kb_file_name((*need)->name));
    library->needs_gpu = found;
    library->uses_cuda = found || holds(constants(elf), DRIVER, strlen(DRIVER));
}

/* Adds each mangled name in the read-only data. Kernels and device variables are registered with
 * the CUDA runtime by name, and nothing else has a reason to keep a mangled name there. */
static void add_mangled_constants(kb_arena *arena, kb_bytes bytes, kb_map *out)
{
    for (size_t at = 0; at + 1 < bytes.size; at++) {
        if (bytes.data[at] != '_' || bytes.data[at + 1] != 'Z') continue;
        const char *name = kb_string_at(bytes, at);
        *kb_map_at(arena, out, name) = (void *)name;
    }
}

/* Adds the extern "C" kernels. An unmangled name in read-only data may be just a __func__, so this
 * looks for the host stub that nvcc emits for each kernel: __device_stub__Z1f... for `f`. */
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
        /* Skip a C++ kernel, since an unrelated host function may have its unmangled name. */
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
        if (symbol->section && symbol->type == STT_OBJECT &&
            holds(constants(elf), symbol->name, strlen(symbol->name) + 1))
            *kb_map_at(arena, &names, symbol->name) = symbol;
    return names;
}

/* Returns the start of the function that contains `address`, from the unwinding table; or 0. */
static uint64_t function_holding(const kb_elf *elf, uint64_t address)
{
    enum { USUAL_ENCODINGS = 0x3b031b01, FIRST_ENTRY = 12, ENTRY_SIZE = 8 };
    const kb_elf_section *table = kb_elf_section_named(elf, ".eh_frame_hdr");
    uint64_t found = 0;
    if (!table || kb_number_at(table->bytes, 0, 4) != USUAL_ENCODINGS) return 0;
    for (size_t at = FIRST_ENTRY; at + ENTRY_SIZE <= table->bytes.size; at += ENTRY_SIZE) {
        uint64_t start = table->address + (uint64_t)(int32_t)kb_number_at(table->bytes, at, 4);
        if (start <= address) found = start;
    }
    return found;
}

/* Returns the last function that loads the address of the string `name` with x86's `lea`; or 0. */
static uint64_t function_naming(const kb_elf *elf, const char *name)
{
    enum { LEA_SIZE = 7 };
    const kb_elf_section *code = kb_elf_section_named(elf, ".text"),
                         *data = kb_elf_section_named(elf, ".rodata");
    if (!code || !data || !holds(data->bytes, name, strlen(name) + 1)) return 0;
    for (size_t end = code->bytes.size; end >= LEA_SIZE; end--) {
        const unsigned char *lea = code->bytes.data + end - LEA_SIZE;
        if (lea[1] != 0x8d || (lea[0] & 0xfb) != 0x48 || (lea[2] & 0xc7) != 5) continue;
        uint64_t target =
            code->address + end + (uint64_t)(int32_t)kb_number_at(code->bytes, end - 4, 4);
        if (kb_equal(kb_string_at(data->bytes, target - data->address), name))
            return function_holding(elf, code->address + end - LEA_SIZE);
    }
    return 0;
}

bool kb_prebuilt_has_static_runtime(const kb_prebuilt *library)
{
    const kb_elf *elf = &library->file.elf;
    KB_EACH (symbol, elf->dynamic_symbols)
        if (kb_name_in(symbol->name, "cudaGetLastError __cudaRegisterFatBinary")) return false;
    return holds(constants(elf), STATIC_RUNTIME, strlen(STATIC_RUNTIME)) &&
           holds(constants(elf), DRIVER, strlen(DRIVER));
}

/* In a stripped library, finds the function by its name string, which each CUDA runtime function
 * passes to profilers. Other code may use that string too, but the runtime is linked last. */
size_t kb_prebuilt_runtime_function(const kb_prebuilt *library, const char *name)
{
    const kb_elf_symbol *own = kb_elf_symbol_named(&library->debug, name);
    if (own) return own->value;
    return kb_prebuilt_has_static_runtime(library) ? function_naming(&library->file.elf, name) : 0;
}
