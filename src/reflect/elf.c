#include "reflect/elf.h"

static kb_error *damaged(void)
{
    return kb_errorf(KB_ERR_COMPILE, "the compiler's output is not a valid 64-bit ELF file");
}

static kb_error *parse_sections(kb_arena *arena, kb_elf *elf, const Elf64_Ehdr *header)
{
    Elf64_Shdr entry = {0}; /* Section 0 holds any count or index too large for `header`. */
    kb_copy_at(elf->file, header->e_shoff, &entry, sizeof entry);
    uint64_t count = header->e_shnum ? header->e_shnum : entry.sh_size,
             names = header->e_shstrndx == SHN_XINDEX ? entry.sh_link : header->e_shstrndx;
    if (count > elf->file.size / sizeof entry || names >= count) return damaged();
    for (uint64_t i = 0; i < count; i++) {
        if (!kb_copy_at(elf->file, header->e_shoff + i * sizeof entry, &entry, sizeof entry))
            return damaged();
        /* Some cubin sections have a size but no bytes in the file. They read as empty. */
        kb_reader content = kb_reader_at(elf->file, entry.sh_offset);
        KB_APPEND(arena, elf->sections,
                  {NULL, entry.sh_type, entry.sh_link, entry.sh_info, entry.sh_flags, entry.sh_addr,
                   entry.sh_offset, entry.sh_size,
                   kb_read_bytes(&content, i && entry.sh_type != SHT_NOBITS ? entry.sh_size : 0)});
    }
    for (uint64_t i = 0; i < count; i++)
        elf->sections.items[i].name =
            kb_string_at(elf->sections.items[names].bytes,
                         kb_number_at(elf->file, header->e_shoff + i * sizeof entry, 4));
    return NULL;
}

static kb_error *parse_symbols(kb_arena *arena, const kb_elf *elf, const kb_elf_section *table,
                               kb_elf_symbols *out)
{
    if (table->link >= elf->sections.count) return damaged();
    kb_bytes long_indices = {0};
    KB_EACH (section, elf->sections)
        if (section->type == SHT_SYMTAB_SHNDX) long_indices = section->bytes;
    Elf64_Sym entry;
    for (size_t i = 0; kb_copy_at(table->bytes, i * sizeof entry, &entry, sizeof entry); i++) {
        uint32_t section = entry.st_shndx < SHN_LORESERVE ? entry.st_shndx : UINT32_MAX;
        if (entry.st_shndx == SHN_XINDEX) section = (uint32_t)kb_number_at(long_indices, 4 * i, 4);
        KB_APPEND(arena, *out,
                  {kb_string_at(elf->sections.items[table->link].bytes, entry.st_name),
                   entry.st_value, entry.st_size, section, ELF64_ST_BIND(entry.st_info),
                   ELF64_ST_TYPE(entry.st_info), ELF64_ST_VISIBILITY(entry.st_other),
                   table->offset + i * sizeof entry});
    }
    return NULL;
}

kb_error *kb_elf_parse(kb_arena *arena, kb_bytes file, kb_elf *out)
{
    Elf64_Ehdr header = {0};
    kb_copy_at(file, 0, &header, sizeof header);
    *out = (kb_elf){.file = file, .machine = header.e_machine};
    if (memcmp(header.e_ident, "\177ELF\2\1", 6) != 0) return damaged();
    KB_TRY(parse_sections(arena, out, &header));
    KB_EACH (section, out->sections) {
        if (section->type == SHT_SYMTAB) KB_TRY(parse_symbols(arena, out, section, &out->symbols));
        if (section->type == SHT_DYNSYM)
            KB_TRY(parse_symbols(arena, out, section, &out->dynamic_symbols));
    }
    return NULL;
}

const kb_elf_section *kb_elf_section_named(const kb_elf *elf, const char *name)
{
    KB_EACH (section, elf->sections)
        if (kb_equal(section->name, name)) return section;
    return NULL;
}

const kb_elf_symbol *kb_elf_symbol_named(const kb_elf *elf, const char *name)
{
    KB_EACH (symbol, elf->symbols)
        if (symbol->section && kb_equal(symbol->name, name)) return symbol;
    return NULL;
}

size_t kb_elf_relocation_count(const kb_elf_section *section)
{
    return section->type == SHT_RELA ? section->bytes.size / sizeof(Elf64_Rela) : 0;
}

kb_elf_relocation kb_elf_relocation_at(const kb_elf_section *section, size_t index)
{
    size_t at = index * sizeof(Elf64_Rela);
    return (kb_elf_relocation){kb_number_at(section->bytes, at, 8),
                               (uint32_t)kb_number_at(section->bytes, at + 12, 4),
                               (uint32_t)kb_number_at(section->bytes, at + 8, 4),
                               (int64_t)kb_number_at(section->bytes, at + 16, 8)};
}

bool kb_elf_is_call(const kb_elf *elf, const kb_elf_relocation *relocation)
{
    if (elf->machine == EM_X86_64) return relocation->type == R_X86_64_PLT32;
    return relocation->type == R_AARCH64_JUMP26 || relocation->type == R_AARCH64_CALL26;
}

kb_elf_use kb_elf_use_of(const kb_elf *elf, const kb_elf_relocation *relocation)
{
    uint32_t type = relocation->type;
    if (elf->machine != EM_X86_64) {
        if (type == R_AARCH64_ADR_GOT_PAGE || type == R_AARCH64_LD64_GOT_LO12_NC)
            return KB_ELF_THROUGH_TABLE;
        return type == R_AARCH64_ABS64 ? KB_ELF_ADDRESS : KB_ELF_NEAR;
    }
    if (type == R_X86_64_GOTPCREL || type == R_X86_64_GOT64 || type == R_X86_64_GOTPCRELX ||
        type == R_X86_64_REX_GOTPCRELX)
        return KB_ELF_THROUGH_TABLE;
    if (type == R_X86_64_GOTOFF64) return KB_ELF_OFFSET_FROM_TABLE;
    return type == R_X86_64_64 ? KB_ELF_ADDRESS : KB_ELF_NEAR;
}

bool kb_elf_is_state(const kb_elf *elf, const kb_elf_symbol *symbol)
{
    if (symbol->type != STT_OBJECT || symbol->section >= elf->sections.count) return false;
    const kb_elf_section *section = &elf->sections.items[symbol->section];
    return (section->flags & SHF_WRITE) &&
           !kb_name_in(section->name, ".data.rel.ro* .ldata.rel.ro*");
}

const kb_elf_section *kb_elf_section_at(const kb_elf *elf, uint64_t address)
{
    /* Thread-local sections are skipped, since their addresses overlap the next section's. */
    KB_EACH (section, elf->sections)
        if ((section->flags & (SHF_ALLOC | SHF_TLS)) == SHF_ALLOC &&
            address - section->address < section->size)
            return section;
    return NULL;
}

uint64_t kb_elf_pointer_at(const kb_elf *elf, uint64_t address)
{
    KB_EACH (section, elf->sections) {
        if (!(section->flags & SHF_ALLOC)) continue; /* The loader does not read this section. */
        for (size_t i = 0; i < kb_elf_relocation_count(section); i++) {
            kb_elf_relocation relocation = kb_elf_relocation_at(section, i);
            if (relocation.offset == address)
                return relocation.symbol ? 0 : (uint64_t)relocation.addend;
        }
    }
    /* A packed (RELR) relocation stores the target in the pointer itself. */
    const kb_elf_section *section = kb_elf_section_at(elf, address);
    return section ? kb_number_at(section->bytes, address - section->address, 8) : 0;
}

static size_t header_offset(const kb_elf *elf, const kb_elf_section *section)
{
    return kb_number_at(elf->file, offsetof(Elf64_Ehdr, e_shoff), 8) +
           (size_t)(section - elf->sections.items) * sizeof(Elf64_Shdr);
}

/* The copy's string table is moved to the end of the file, so that new names can be appended. */
kb_bytes kb_elf_renamed(kb_arena *arena, const kb_elf *object, const kb_map *names)
{
    const kb_elf_section *strings = NULL;
    KB_EACH (section, object->sections)
        if (section->type == SHT_SYMTAB) strings = &object->sections.items[section->link];
    if (!strings || !names->count) return object->file;
    kb_text copy = kb_text_new(arena);
    kb_text_add(&copy, object->file.data, object->file.size);
    kb_text_add(&copy, strings->bytes.data, strings->bytes.size);
    KB_EACH (symbol, object->symbols) {
        const char *name = symbol->binding == STB_LOCAL ? NULL : kb_map_get(names, symbol->name);
        if (!name) continue;
        uint32_t at = (uint32_t)(copy.size - object->file.size);
        memcpy(copy.data + symbol->file_offset, &at, sizeof at);
        kb_text_add(&copy, name, strlen(name) + 1);
    }
    const uint64_t place[] = {object->file.size, copy.size - object->file.size};
    memcpy(copy.data + header_offset(object, strings) + 24, place, sizeof place);
    return (kb_bytes){(const unsigned char *)copy.data, copy.size};
}

static unsigned char *writable(const kb_elf *elf, size_t offset)
{
    return (unsigned char *)elf->file.data + offset;
}

void kb_elf_make_weak(const kb_elf *elf, const kb_elf_symbol *symbol)
{
    *writable(elf, symbol->file_offset + 4) = (unsigned char)ELF64_ST_INFO(STB_WEAK, symbol->type);
}

void kb_elf_make_undefined(const kb_elf *elf, const kb_elf_symbol *symbol)
{
    memset(writable(elf, symbol->file_offset + 6), 0, 10); /* Zeroes st_shndx and st_value. */
}

void kb_elf_set_relocation(const kb_elf *elf, const kb_elf_section *section, size_t index,
                           kb_elf_relocation relocation)
{
    uint64_t fields[] = {relocation.offset, (uint64_t)relocation.symbol << 32 | relocation.type,
                         (uint64_t)relocation.addend};
    memcpy(writable(elf, section->offset + index * sizeof(Elf64_Rela)), fields, sizeof fields);
}

void kb_elf_make_visible(const kb_elf *elf, const kb_elf_symbol *symbol)
{
    *writable(elf, symbol->file_offset + 5) &= (unsigned char)~3U;
}

kb_bytes kb_elf_strip(const kb_elf *elf)
{
    size_t end = 0;
    KB_EACH (section, elf->sections)
        if ((section->flags & SHF_ALLOC) && section->bytes.size &&
            section->offset + section->size > end)
            end = section->offset + section->size;
    memset(writable(elf, offsetof(Elf64_Ehdr, e_shoff)), 0, 8);
    memset(writable(elf, offsetof(Elf64_Ehdr, e_shnum)), 0, 4); /* Also zeroes e_shstrndx. */
    return (kb_bytes){elf->file.data, end};
}
