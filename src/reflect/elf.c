#include "reflect/elf.h"

enum { SECTION_SIZE = 64, SYMBOL_SIZE = 24, RELOCATION_SIZE = 24 };
enum { MACHINE_AT = 18, SECTIONS_AT = 40, SECTION_COUNT_AT = 60 };
enum { ESCAPED_INDEX = 0xffff, FIRST_RESERVED_INDEX = 0xff00, SYMTAB_SHNDX = 18, X86_64 = 62 };

static kb_error *damaged(void)
{
    return kb_errorf(KB_ERR_COMPILE, "the compiler's output is not a sound 64-bit ELF file");
}

static kb_error *parse_sections(kb_arena *arena, kb_elf *elf)
{
    uint64_t table = kb_number_at(elf->file, SECTIONS_AT, 8);
    uint64_t count = kb_number_at(elf->file, SECTION_COUNT_AT, 2),
             names = kb_number_at(elf->file, SECTION_COUNT_AT + 2, 2);
    if (!count) count = kb_number_at(elf->file, table + 32, 8); /* Too many for the header. */
    if (names == ESCAPED_INDEX) names = kb_number_at(elf->file, table + 40, 4);
    if (count > elf->file.size / SECTION_SIZE || names >= count) return damaged();

    kb_reader reader = kb_reader_at(elf->file, table);
    for (uint64_t i = 0; i < count; i++) {
        kb_elf_section *section = KB_PUSH(arena, elf->sections);
        kb_read_uint(&reader, 4);
        section->type = (uint32_t)kb_read_uint(&reader, 4);
        section->flags = kb_read_uint(&reader, 8);
        section->address = kb_read_uint(&reader, 8);
        section->offset = kb_read_uint(&reader, 8);
        section->size = kb_read_uint(&reader, 8);
        section->link = (uint32_t)kb_read_uint(&reader, 4);
        section->info = (uint32_t)kb_read_uint(&reader, 4);
        kb_read_bytes(&reader, 16);
        /* A cubin has sections of its own types with a size but no bytes. They read as empty. */
        kb_reader content = kb_reader_at(elf->file, section->offset);
        if (i && section->type != KB_ELF_NOBITS)
            section->bytes = kb_read_bytes(&content, section->size);
    }
    if (reader.failed) return damaged();
    for (uint64_t i = 0; i < count; i++)
        elf->sections.items[i].name = kb_string_at(
            elf->sections.items[names].bytes, kb_number_at(elf->file, table + i * SECTION_SIZE, 4));
    return NULL;
}

static kb_error *parse_symbols(kb_arena *arena, const kb_elf *elf, const kb_elf_section *table,
                               kb_elf_symbols *out)
{
    if (table->link >= elf->sections.count) return damaged();
    kb_bytes long_indices = {0};
    KB_EACH (section, elf->sections)
        if (section->type == SYMTAB_SHNDX) long_indices = section->bytes;
    kb_reader reader = kb_reader_at(table->bytes, 0);
    for (size_t i = 0; i < table->bytes.size / SYMBOL_SIZE; i++) {
        kb_elf_symbol *symbol = KB_PUSH(arena, *out);
        symbol->file_offset = table->offset + reader.at;
        symbol->name =
            kb_string_at(elf->sections.items[table->link].bytes, kb_read_uint(&reader, 4));
        uint8_t info = (uint8_t)kb_read_uint(&reader, 1);
        symbol->binding = info >> 4;
        symbol->type = info & 15;
        symbol->visibility = kb_read_uint(&reader, 1) & 3;
        uint64_t index = kb_read_uint(&reader, 2);
        if (index >= FIRST_RESERVED_INDEX)
            index = index == ESCAPED_INDEX ? kb_number_at(long_indices, 4 * i, 4) : UINT32_MAX;
        symbol->section = (uint32_t)index;
        symbol->value = kb_read_uint(&reader, 8);
        symbol->size = kb_read_uint(&reader, 8);
    }
    return NULL;
}

kb_error *kb_elf_parse(kb_arena *arena, kb_bytes file, kb_elf *out)
{
    *out = (kb_elf){.file = file, .machine = (uint32_t)kb_number_at(file, MACHINE_AT, 2)};
    if (file.size < 64 || memcmp(file.data, "\177ELF\2\1", 6) != 0) return damaged();
    KB_TRY(parse_sections(arena, out));
    KB_EACH (section, out->sections) {
        if (section->type == KB_ELF_SYMTAB)
            KB_TRY(parse_symbols(arena, out, section, &out->symbols));
        if (section->type == KB_ELF_DYNSYM)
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
    return section->type == KB_ELF_RELA ? section->bytes.size / RELOCATION_SIZE : 0;
}

kb_elf_relocation kb_elf_relocation_at(const kb_elf_section *section, size_t index)
{
    size_t at = index * RELOCATION_SIZE;
    return (kb_elf_relocation){kb_number_at(section->bytes, at, 8),
                               (uint32_t)kb_number_at(section->bytes, at + 12, 4),
                               (uint32_t)kb_number_at(section->bytes, at + 8, 4),
                               (int64_t)kb_number_at(section->bytes, at + 16, 8)};
}

bool kb_elf_is_call(const kb_elf *elf, const kb_elf_relocation *relocation)
{
    enum { X86_64_PLT32 = 4, AARCH64_JUMP26 = 282, AARCH64_CALL26 = 283 };
    if (elf->machine == X86_64) return relocation->type == X86_64_PLT32;
    return relocation->type == AARCH64_JUMP26 || relocation->type == AARCH64_CALL26;
}

kb_elf_use kb_elf_use_of(const kb_elf *elf, const kb_elf_relocation *relocation)
{
    enum {
        X86_64_64 = 1,
        GOTPCREL = 9,
        GOTOFF64 = 25,
        GOT64 = 27,
        GOTPCRELX = 41,
        REX_GOTPCRELX = 42
    };
    enum { AARCH64_ABS64 = 257, ADR_GOT_PAGE = 311, LD64_GOT_LO12_NC = 312 };
    uint32_t type = relocation->type;
    if (elf->machine != X86_64)
        return type == AARCH64_ABS64                              ? KB_ELF_ADDRESS
               : type == ADR_GOT_PAGE || type == LD64_GOT_LO12_NC ? KB_ELF_THROUGH_TABLE
                                                                  : KB_ELF_NEAR;
    if (type == GOTPCREL || type == GOT64 || type == GOTPCRELX || type == REX_GOTPCRELX)
        return KB_ELF_THROUGH_TABLE;
    return type == X86_64_64  ? KB_ELF_ADDRESS
           : type == GOTOFF64 ? KB_ELF_OFFSET_FROM_TABLE
                              : KB_ELF_NEAR;
}

bool kb_elf_is_state(const kb_elf *elf, const kb_elf_symbol *symbol)
{
    if (symbol->type != KB_ELF_OBJECT || symbol->section >= elf->sections.count) return false;
    const kb_elf_section *section = &elf->sections.items[symbol->section];
    return (section->flags & KB_ELF_WRITE) &&
           !kb_name_in(section->name, ".data.rel.ro* .ldata.rel.ro*");
}

const kb_elf_section *kb_elf_section_at(const kb_elf *elf, uint64_t address)
{
    enum { THREAD_LOCAL = 0x400 }; /* Such a section's addresses overlap the next one's. */
    KB_EACH (section, elf->sections)
        if ((section->flags & (KB_ELF_ALLOC | THREAD_LOCAL)) == KB_ELF_ALLOC &&
            address - section->address < section->size)
            return section;
    return NULL;
}

uint64_t kb_elf_pointer_at(const kb_elf *elf, uint64_t address)
{
    KB_EACH (section, elf->sections) {
        if (!(section->flags & KB_ELF_ALLOC)) continue; /* The loader does not read it. */
        for (size_t i = 0; i < kb_elf_relocation_count(section); i++) {
            kb_elf_relocation relocation = kb_elf_relocation_at(section, i);
            if (relocation.offset == address)
                return relocation.symbol ? 0 : (uint64_t)relocation.addend;
        }
    }
    /* Packed relocations keep the target in place. */
    const kb_elf_section *section = kb_elf_section_at(elf, address);
    return section ? kb_number_at(section->bytes, address - section->address, 8) : 0;
}

static size_t header_offset(const kb_elf *elf, const kb_elf_section *section)
{
    return kb_number_at(elf->file, SECTIONS_AT, 8) +
           (size_t)(section - elf->sections.items) * SECTION_SIZE;
}

/* The table of names moves to the file's end, where it can grow. */
kb_bytes kb_elf_renamed(kb_arena *arena, const kb_elf *object, const kb_map *names)
{
    const kb_elf_section *strings = NULL;
    KB_EACH (section, object->sections)
        if (section->type == KB_ELF_SYMTAB) strings = &object->sections.items[section->link];
    if (!strings || !names->count) return object->file;
    kb_text copy = kb_text_new(arena);
    kb_text_add(&copy, object->file.data, object->file.size);
    kb_text_add(&copy, strings->bytes.data, strings->bytes.size);
    KB_EACH (symbol, object->symbols) {
        const char *name = symbol->binding == KB_ELF_LOCAL ? NULL : kb_map_get(names, symbol->name);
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
    *writable(elf, symbol->file_offset + 4) = (unsigned char)(KB_ELF_WEAK << 4 | symbol->type);
}

void kb_elf_make_undefined(const kb_elf *elf, const kb_elf_symbol *symbol)
{
    memset(writable(elf, symbol->file_offset + 6), 0, 10); /* Its section and its value. */
}

void kb_elf_set_relocation(const kb_elf *elf, const kb_elf_section *section, size_t index,
                           kb_elf_relocation relocation)
{
    uint64_t fields[] = {relocation.offset, (uint64_t)relocation.symbol << 32 | relocation.type,
                         (uint64_t)relocation.addend};
    memcpy(writable(elf, section->offset + index * RELOCATION_SIZE), fields, sizeof fields);
}

void kb_elf_make_visible(const kb_elf *elf, const kb_elf_symbol *symbol)
{
    *writable(elf, symbol->file_offset + 5) &= (unsigned char)~3U;
}

void kb_elf_pad(const kb_elf *elf, const kb_elf_section *section, uint64_t size)
{
    size_t header = header_offset(elf, section);
    memcpy(writable(elf, header + 32), &(uint64_t){section->size + size}, sizeof size);
    if (kb_number_at(elf->file, header + 48, 8) < size)
        memcpy(writable(elf, header + 48), &size, sizeof size);
}

kb_bytes kb_elf_strip(const kb_elf *elf)
{
    size_t end = 0;
    KB_EACH (section, elf->sections)
        if ((section->flags & KB_ELF_ALLOC) && section->bytes.size &&
            section->offset + section->size > end)
            end = section->offset + section->size;
    memset(writable(elf, SECTIONS_AT), 0, 8);
    memset(writable(elf, SECTION_COUNT_AT), 0, 4);
    return (kb_bytes){elf->file.data, end};
}
