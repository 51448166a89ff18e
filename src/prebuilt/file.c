/* Opens a library's file. If the file is something else, the error says what it is. */
#include "prebuilt/prebuilt.h"

static const char ELF_MAGIC[] = "\177ELF", ARCHIVE_MAGIC[] = "!<arch>\n";

bool kb_is_library_file(const char *path)
{
    const char *suffix = strrchr(kb_file_name(path), '.');
    return (suffix && kb_name_in(suffix, ".so .a .dll .dylib")) ||
           kb_os_file_starts_with(path, ELF_MAGIC, strlen(ELF_MAGIC));
}

kb_error *kb_prebuilt_map(kb_prebuilt *library, const char *path, kb_bytes *out)
{
    kb_bytes *mapping = KB_PUSH(library->arena, library->mappings);
    KB_TRY(kb_os_map(path, mapping));
    *out = *mapping;
    return NULL;
}

void kb_prebuilt_close(kb_prebuilt *library)
{
    KB_EACH (mapping, library->mappings) kb_os_unmap(*mapping);
    library->mappings.count = 0;
}

static bool starts_with(kb_bytes bytes, const char *magic)
{
    return bytes.size >= strlen(magic) && !memcmp(bytes.data, magic, strlen(magic));
}

/* Says what the file is, or returns NULL if its header shows a shared library for this machine. */
static const char *what_else(kb_bytes bytes)
{
#ifdef __x86_64__
    enum { OWN_MACHINE = EM_X86_64 };
#else
    enum { OWN_MACHINE = EM_AARCH64 };
#endif
    if (starts_with(bytes, ARCHIVE_MAGIC))
        return "a static library; link it into a shared one, with -shared -Wl,--whole-archive";
    if (starts_with(bytes, "MZ")) return "a library for Windows; build it for Linux";
    if (starts_with(bytes, "\317\372\355\376")) return "a library for macOS; build it for Linux";
    if (!starts_with(bytes, ELF_MAGIC))
        return "not a shared library; if it is a linker script, load the file that it names";
    Elf64_Ehdr header;
    if (!kb_copy_at(bytes, 0, &header, sizeof header)) return "cut short";
    if (header.e_machine == EM_CUDA) return "a cubin, which has no host code; load its source";
    if (header.e_machine != OWN_MACHINE || header.e_ident[EI_CLASS] != ELFCLASS64)
        return "built for another kind of processor";
    if (header.e_type == ET_REL) return "an object file; link it with -shared";
    return header.e_type == ET_DYN ? NULL : "a program, not a shared library; link it with -shared";
}

kb_error *kb_shared_file_parse(kb_arena *arena, kb_bytes bytes, kb_shared_file *file)
{
    const char *what = what_else(bytes);
    if (what) return kb_errorf(KB_ERR_VALUE, "%s is %s", file->path, what);
    kb_elf elf;
    if (!kb_succeeded(kb_elf_parse(arena, bytes, &elf))) {
        /* A header that points to no section table means a stripped file, not a truncated one. */
        file->is_cut = kb_number_at(bytes, offsetof(Elf64_Ehdr, e_shoff), 8);
        return kb_errorf(KB_ERR_VALUE, "%s is cut short or damaged: it has no table of sections",
                         file->path);
    }
    if (!elf.dynamic_symbols.count)
        return kb_errorf(KB_ERR_VALUE,
                         "%s has no symbols for the loader; if it is a debug file, load the "
                         "library that it belongs to",
                         file->path);
    file->is_read = true;
    file->elf = elf;
    file->dynamic = kb_dynamic_of(arena, &elf);
    KB_EACH (symbol, elf.dynamic_symbols)
        if (symbol->section && symbol->binding != STB_LOCAL)
            *kb_map_at(arena, &file->exports, symbol->name) = symbol;
    return NULL;
}

kb_error *kb_prebuilt_read(kb_prebuilt *library, kb_shared_file *file)
{
    kb_bytes bytes;
    KB_TRY(kb_prebuilt_map(library, file->path, &bytes));
    return kb_shared_file_parse(library->arena, bytes, file);
}

kb_error *kb_prebuilt_open(kb_arena *arena, const char *path, kb_prebuilt *out)
{
    *out = (kb_prebuilt){arena, .file = {kb_file_name(path), path}};
    KB_TRY(kb_prebuilt_read(out, &out->file));
    out->hash = kb_hash_bytes(out->file.elf.file.data, out->file.elf.file.size);
    kb_prebuilt_find_debug(out);
    return NULL;
}
