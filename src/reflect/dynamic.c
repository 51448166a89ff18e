#include "reflect/dynamic.h"

static void read_entries(kb_arena *arena, kb_bytes entries, kb_bytes strings, kb_dynamic *out)
{
    kb_reader reader = kb_reader_at(entries, 0);
    for (uint64_t tag; (tag = kb_read_uint(&reader, 8));) {
        const char *text = kb_string_at(strings, kb_read_uint(&reader, 8));
        if (tag == DT_NEEDED) KB_APPEND(arena, out->needed, text);
        if (tag == DT_SONAME) out->soname = text;
        if (tag == DT_RPATH) out->rpath = text;
        if (tag == DT_RUNPATH) out->runpath = text;
    }
}

/* Loops over symbol version records. Each has the distance to the next, or 0, at `next_at`. */
#define EACH_RECORD(at, bytes, first, next_at)                                 \
    for (uint64_t at = (first), at##_step = 1; at##_step && at < (bytes).size; \
         at += at##_step = kb_number_at(bytes, at + (next_at), 4))

static void read_needed_versions(kb_arena *arena, kb_bytes bytes, kb_bytes strings, kb_dynamic *out)
{
    EACH_RECORD (file, bytes, 0, 12) {
        const char *library = kb_string_at(strings, kb_number_at(bytes, file + 4, 4));
        EACH_RECORD (version, bytes, file + kb_number_at(bytes, file + 8, 4), 12) {
            if (!(kb_number_at(bytes, version + 4, 2) & VER_FLG_WEAK))
                KB_APPEND(arena, out->needed_versions,
                          {library, kb_string_at(strings, kb_number_at(bytes, version + 8, 4))});
        }
    }
}

static void read_versions(kb_arena *arena, kb_bytes bytes, kb_bytes strings, kb_dynamic *out)
{
    EACH_RECORD (version, bytes, 0, 16) {
        uint64_t names = version + kb_number_at(bytes, version + 12, 4);
        KB_APPEND(arena, out->versions, kb_string_at(strings, kb_number_at(bytes, names, 4)));
    }
}

kb_dynamic kb_dynamic_of(kb_arena *arena, const kb_elf *elf)
{
    kb_dynamic out = {0};
    KB_EACH (section, elf->sections) {
        if (section->link >= elf->sections.count) continue;
        kb_bytes strings = elf->sections.items[section->link].bytes;
        if (section->type == SHT_DYNAMIC) read_entries(arena, section->bytes, strings, &out);
        if (section->type == SHT_GNU_verneed)
            read_needed_versions(arena, section->bytes, strings, &out);
        if (section->type == SHT_GNU_verdef) read_versions(arena, section->bytes, strings, &out);
    }
    return out;
}

bool kb_is_superseded(const kb_elf *elf, const kb_elf_symbol *symbol)
{
    enum { HIDDEN = 0x8000 };
    size_t index = (size_t)(symbol - elf->dynamic_symbols.items);
    KB_EACH (section, elf->sections)
        if (section->type == SHT_GNU_versym)
            return kb_number_at(section->bytes, 2 * index, 2) & HIDDEN;
    return false;
}
