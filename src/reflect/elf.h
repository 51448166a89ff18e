/* Reads and edits 64-bit little-endian ELF files, including cubins. Every read is bounds-checked.
 * Types, flags and bindings have the values in <elf.h>. */
#pragma once

#include <elf.h>

#include "base/reader.h"
#include "base/text.h"

typedef struct kb_elf_section {
    const char *name;
    uint32_t type, link, info;
    uint64_t flags, address, offset, size;
    kb_bytes bytes;
} kb_elf_section;

typedef struct kb_elf_symbol {
    const char *name;
    uint64_t value, size;
    uint32_t section; /* 0 if undefined. */
    uint8_t binding, type, visibility;
    size_t file_offset; /* Where the symbol's entry is in the file. */
} kb_elf_symbol;

typedef struct kb_elf_relocation {
    uint64_t offset;
    uint32_t symbol, type;
    int64_t addend;
} kb_elf_relocation;

typedef KB_LIST(kb_elf_symbol) kb_elf_symbols;

typedef struct kb_elf {
    kb_bytes file; /* Not copied. */
    uint32_t machine;
    KB_LIST(kb_elf_section) sections;
    kb_elf_symbols symbols, dynamic_symbols;
} kb_elf;

kb_error *kb_elf_parse(kb_arena *arena, kb_bytes file, kb_elf *out);

const kb_elf_section *kb_elf_section_named(const kb_elf *elf, const char *name);
const kb_elf_symbol *kb_elf_symbol_named(const kb_elf *elf, const char *name);
size_t kb_elf_relocation_count(const kb_elf_section *section); /* 0 unless it is a RELA section. */
kb_elf_relocation kb_elf_relocation_at(const kb_elf_section *section, size_t index);
bool kb_elf_is_call(const kb_elf *elf, const kb_elf_relocation *relocation);

/* How a relocation refers to a variable. The "table" is the global offset table (GOT). */
typedef enum kb_elf_use {
    KB_ELF_ADDRESS,           /* By its address, in eight bytes. */
    KB_ELF_OFFSET_FROM_TABLE, /* By its distance from the table, in eight bytes. */
    KB_ELF_THROUGH_TABLE,     /* By a table entry that holds its address. */
    KB_ELF_NEAR               /* By a short offset, which cannot reach another library. */
} kb_elf_use;

kb_elf_use kb_elf_use_of(const kb_elf *elf, const kb_elf_relocation *relocation);
/* Whether `symbol` is a writable variable that is not thread-local. */
bool kb_elf_is_state(const kb_elf *elf, const kb_elf_symbol *symbol);

/* Returns the section of a shared library that contains `address`, or NULL. */
const kb_elf_section *kb_elf_section_at(const kb_elf *elf, uint64_t address);
/* Returns where the pointer at `address` in a shared library points; 0 if outside the library. */
uint64_t kb_elf_pointer_at(const kb_elf *elf, uint64_t address);

/* Returns a copy of `object` with global symbols renamed. `names` maps old names to new names. */
kb_bytes kb_elf_renamed(kb_arena *arena, const kb_elf *object, const kb_map *names);

/* These change the file's bytes, which must be writable. */
void kb_elf_make_weak(const kb_elf *elf, const kb_elf_symbol *symbol);
void kb_elf_make_undefined(const kb_elf *elf, const kb_elf_symbol *symbol);
void kb_elf_set_relocation(const kb_elf *elf, const kb_elf_section *section, size_t index,
                           kb_elf_relocation relocation);
void kb_elf_make_visible(const kb_elf *elf, const kb_elf_symbol *symbol);
/* Returns the part of the file that the loader needs, without symbols or debug information. */
kb_bytes kb_elf_strip(const kb_elf *elf);
