/* Finds a library's separate debug file, in the places where debuggers look. A file from another
 * build would give wrong types, so its build ID or its checksum must match. */
#include "prebuilt/prebuilt.h"

#define SYSTEM_FOLDER "/usr/lib/debug"

static kb_bytes build_id(const kb_elf *elf)
{
    enum { ID_AT = 16 };
    const kb_elf_section *note = kb_elf_section_named(elf, ".note.gnu.build-id");
    if (!note) return (kb_bytes){0};
    kb_reader reader = kb_reader_at(note->bytes, ID_AT);
    return kb_read_bytes(&reader, kb_number_at(note->bytes, 4, 4));
}

static uint32_t crc32(kb_bytes bytes)
{
    uint32_t table[256], crc = UINT32_MAX;
    for (uint32_t i = 0; i < KB_COUNT(table); i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++)
            table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xedb88320 : 0);
    }
    for (size_t i = 0; i < bytes.size; i++) crc = table[(crc ^ bytes.data[i]) & 255] ^ crc >> 8;
    return ~crc;
}

static bool belongs(const kb_elf *elf, const kb_elf_section *link, const kb_elf *debug)
{
    kb_bytes ours = build_id(elf), theirs = build_id(debug);
    if (ours.size && theirs.size)
        return ours.size == theirs.size && !memcmp(ours.data, theirs.data, ours.size);
    return link && kb_number_at(link->bytes, link->bytes.size - 4, 4) == crc32(debug->file);
}

static bool adopt(kb_prebuilt *library, const kb_elf_section *link, const char *path)
{
    if (!kb_os_is_file(path)) return false;
    kb_bytes bytes;
    kb_elf debug;
    bool is_read = kb_succeeded(kb_prebuilt_map(library, path, &bytes)) &&
                   kb_succeeded(kb_elf_parse(library->arena, bytes, &debug));
    if (!is_read || !belongs(&library->file.elf, link, &debug)) {
        library->debug_problem = kb_format(library->arena, "its debug file %s %s", path,
                                           is_read ? "is from another build" : "cannot be read");
        return false;
    }
    library->debug = debug;
    library->debug_hash = kb_hash_bytes(bytes.data, bytes.size);
    library->debug_problem = NULL;
    return true;
}

void kb_prebuilt_find_debug(kb_prebuilt *library)
{
    kb_arena *arena = library->arena;
    const kb_elf *elf = &library->file.elf;
    library->debug = *elf;
    if (kb_elf_section_named(elf, ".debug_info")) return;

    const kb_elf_section *link = kb_elf_section_named(elf, ".gnu_debuglink");
    kb_bytes id = build_id(elf);
    kb_text by_id = kb_text_new(arena);
    for (size_t i = 0; i < id.size; i++) kb_text_printf(&by_id, "%02x%s", id.data[i], i ? "" : "/");
    if (adopt(library, link, kb_format(arena, SYSTEM_FOLDER "/.build-id/%s.debug", by_id.data)) ||
        !link)
        return;

    const char *name = kb_string_at(link->bytes, 0),
               *real = kb_os_real_path(arena, library->file.path),
               *folder = kb_folder_of(arena, real ? real : library->file.path);
    const char *places[] = {kb_format(arena, "%s/%s", folder, name),
                            kb_format(arena, "%s/.debug/%s", folder, name),
                            kb_format(arena, SYSTEM_FOLDER "%s/%s", folder, name)};
    for (size_t i = 0; i < KB_COUNT(places); i++)
        if (adopt(library, link, places[i])) return;
    if (!library->debug_problem)
        library->debug_problem = kb_format(arena, "its debug file %s is not beside it", name);
}
