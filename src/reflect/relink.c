/* New strings go into a new segment, after all the others. That works because the loader finds a
 * string by its offset from the string table, even if the offset leads outside the table. */
#include "reflect/relink.h"

#include <elf.h>

#include "base/reader.h"

enum { LARGEST_PAGE = 64 << 10 };

typedef struct relink {
    kb_arena *arena;
    kb_bytes old;
    KB_LIST(Elf64_Phdr) segments;
    KB_LIST(Elf64_Dyn) entries;
    uint64_t file_end, memory_end;
    uint64_t table_address; /* The address of the original string table. */
    uint64_t strings_address;
    kb_text strings;
} relink;

static bool read_segments(relink *r, const Elf64_Ehdr *header)
{
    for (size_t i = 0; i < header->e_phnum; i++) {
        Elf64_Phdr *at = KB_PUSH(r->arena, r->segments);
        if (!kb_copy_at(r->old, header->e_phoff + i * sizeof *at, at, sizeof *at)) return false;
        if (at->p_type != PT_LOAD) continue;
        if (at->p_offset > r->old.size || at->p_filesz > r->old.size - at->p_offset) return false;
        if (at->p_offset + at->p_filesz > r->file_end) r->file_end = at->p_offset + at->p_filesz;
        if (at->p_vaddr + at->p_memsz > r->memory_end) r->memory_end = at->p_vaddr + at->p_memsz;
    }
    r->old.size = r->file_end;
    return r->file_end >= sizeof *header;
}

static uint64_t offset_of(const relink *r, uint64_t address) /* If unmapped, the file's size. */
{
    KB_EACH (at, r->segments)
        if (at->p_type == PT_LOAD && address - at->p_vaddr < at->p_filesz)
            return at->p_offset + address - at->p_vaddr;
    return r->old.size;
}

static const char *old_string(const relink *r, uint64_t index)
{
    return kb_string_at(r->old, offset_of(r, r->table_address + index));
}

static uint64_t new_string(relink *r, const char *text)
{
    uint64_t index = r->strings_address + r->strings.size - r->table_address;
    kb_text_add(&r->strings, text, strlen(text) + 1);
    return index;
}

static const char *with_origin(kb_arena *arena, const char *path, const char *origin)
{
    return kb_replaced(arena, kb_replaced(arena, path, "${ORIGIN}", "$ORIGIN"), "$ORIGIN", origin);
}

/* Returns the string index of the replacement for a library's name or a search path. */
static uint64_t replaced(relink *r, const kb_relinking *how, uint64_t index)
{
    const char *old = old_string(r, index), *name = kb_map_get(&how->names, old);
    if (!name && how->origin && strchr(old, '$')) name = with_origin(r->arena, old, how->origin);
    return name ? new_string(r, name) : index;
}

/* Renames a symbol version; `at` is the offset of its name's string index. The name's stored hash
 * can stay, since the loader only compares it with the hash stored in the other library. */
static void rename_version(relink *r, const kb_relinking *how, uint64_t at, char *copy)
{
    uint32_t index;
    if (!kb_copy_at(r->old, at, &index, sizeof index)) return;
    const char *name = kb_map_get(&how->versions, old_string(r, index));
    if (name) memcpy(copy + at, &(uint32_t){(uint32_t)new_string(r, name)}, sizeof index);
}

static void rename_defined(relink *r, const kb_relinking *how, uint64_t address, char *copy)
{
    Elf64_Verdef version = {.vd_next = 1};
    for (uint64_t at = offset_of(r, address);
         version.vd_next && kb_copy_at(r->old, at, &version, sizeof version); at += version.vd_next)
        rename_version(r, how, at + version.vd_aux + offsetof(Elf64_Verdaux, vda_name), copy);
}

/* Renames the symbol versions that the library needs, and the libraries that they come from. */
static void rename_needed(relink *r, const kb_relinking *how, uint64_t address, char *copy)
{
    Elf64_Verneed need = {.vn_next = 1};
    for (uint64_t at = offset_of(r, address);
         need.vn_next && kb_copy_at(r->old, at, &need, sizeof need); at += need.vn_next) {
        need.vn_file = (uint32_t)replaced(r, how, need.vn_file);
        memcpy(copy + at, &need, sizeof need);
        Elf64_Vernaux version = {.vna_next = 1};
        for (uint64_t own = at + need.vn_aux;
             version.vna_next && kb_copy_at(r->old, own, &version, sizeof version);
             own += version.vna_next)
            rename_version(r, how, own + offsetof(Elf64_Vernaux, vna_name), copy);
    }
}

static bool read_entries(relink *r, const Elf64_Phdr *dynamic)
{
    Elf64_Dyn entry;
    do {
        if (!kb_copy_at(r->old, dynamic->p_offset + r->entries.count * sizeof entry, &entry,
                        sizeof entry))
            return false;
        if (entry.d_tag == DT_STRTAB) r->table_address = entry.d_un.d_ptr;
        KB_APPEND(r->arena, r->entries, entry);
    } while (entry.d_tag != DT_NULL);
    return true;
}

static Elf64_Phdr *segment_of_type(const relink *r, uint32_t type)
{
    KB_EACH (at, r->segments)
        if (at->p_type == type) return at;
    return NULL;
}

kb_bytes kb_relinked(kb_arena *arena, kb_bytes library, const kb_relinking *how)
{
    relink *r = &(relink){arena, library, .strings = kb_text_new(arena)};
    Elf64_Ehdr header;
    if (!kb_copy_at(library, 0, &header, sizeof header) || !read_segments(r, &header))
        return (kb_bytes){0};
    Elf64_Phdr *added = KB_PUSH(arena, r->segments), *dynamic = segment_of_type(r, PT_DYNAMIC),
               *own = segment_of_type(r, PT_PHDR);
    if (!dynamic || !read_entries(r, dynamic)) return (kb_bytes){0};

    /* The new segment holds the segment table, then the dynamic entries, then the strings. */
    uint64_t offset = kb_round_up(r->file_end, LARGEST_PAGE),
             address = kb_round_up(r->memory_end, LARGEST_PAGE),
             table_size = r->segments.count * sizeof(Elf64_Phdr),
             entries_size = (how->added.count + r->entries.count) * sizeof(Elf64_Dyn);
    r->strings_address = address + table_size + entries_size;
    if (r->strings_address - r->table_address > UINT32_MAX / 2) return (kb_bytes){0};
    kb_text copy = kb_text_new(arena), entries = kb_text_new(arena);
    kb_text_add(&copy, r->old.data, r->old.size);
    KB_EACH (name, how->added)
        kb_text_add(&entries, &(Elf64_Dyn){DT_NEEDED, {new_string(r, *name)}}, sizeof(Elf64_Dyn));
    KB_EACH (entry, r->entries) {
        if (entry->d_tag == DT_NEEDED || entry->d_tag == DT_SONAME || entry->d_tag == DT_RPATH ||
            entry->d_tag == DT_RUNPATH)
            entry->d_un.d_val = replaced(r, how, entry->d_un.d_val);
        if (entry->d_tag == DT_VERDEF) rename_defined(r, how, entry->d_un.d_ptr, copy.data);
        if (entry->d_tag == DT_VERNEED) rename_needed(r, how, entry->d_un.d_ptr, copy.data);
        kb_text_add(&entries, entry, sizeof *entry);
    }

    uint64_t size = table_size + entries_size + r->strings.size;
    *added = (Elf64_Phdr){PT_LOAD, PF_R | PF_W, offset, address, address, size, size, LARGEST_PAGE};
    if (own)
        *own = (Elf64_Phdr){PT_PHDR, PF_R, offset, address, address, table_size, table_size, 8};
    if (how->added.count)
        *dynamic = (Elf64_Phdr){
            PT_DYNAMIC,           PF_R | PF_W,  offset + table_size, address + table_size,
            address + table_size, entries_size, entries_size,        8};
    else /* Leave the dynamic entries where they are in the file on disk, where debuggers look. */
        memcpy(copy.data + dynamic->p_offset, entries.data, entries.size);
    header.e_phoff = offset;
    header.e_phnum = (uint16_t)r->segments.count;
    header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
    memcpy(copy.data, &header, sizeof header);
    kb_text_add(&copy, kb_alloc(arena, offset - copy.size, 1), offset - copy.size);
    kb_text_add(&copy, r->segments.items, table_size);
    kb_text_add(&copy, entries.data, entries.size);
    kb_text_add(&copy, r->strings.data, r->strings.size);
    return (kb_bytes){(const unsigned char *)copy.data, copy.size};
}
