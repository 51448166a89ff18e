/* 64-bit little-endian ELF: objects, shared libraries and cubins. Every read is bounds-checked. */
#pragma once

#include "base/reader.h"
#include "base/text.h"

enum {
    KB_ELF_SYMTAB = 2,
    KB_ELF_RELA = 4,
    KB_ELF_NOBITS = 8,
    KB_ELF_DYNSYM = 11,
    KB_ELF_INIT_ARRAY = 14
};
enum { KB_ELF_WRITE = 1, KB_ELF_ALLOC = 2, KB_ELF_EXECUTE = 4, KB_ELF_COMPRESSED = 0x800 };
enum { KB_ELF_LOCAL = 0, KB_ELF_GLOBAL = 1, KB_ELF_WEAK = 2, KB_ELF_UNIQUE = 10 };
enum {
    KB_ELF_OBJECT = 1,
    KB_ELF_FUNCTION = 2,
    KB_ELF_THREAD_LOCAL = 6,
    KB_ELF_CHOSEN_FUNCTION = 10 /* IFUNC */
};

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
    size_t file_offset; /* Of its entry. */
} kb_elf_symbol;

typedef struct kb_elf_relocation {
    uint64_t offset;
    uint32_t symbol, type;
    int64_t addend;
} kb_elf_relocation;

typedef KB_LIST(kb_elf_symbol) kb_elf_symbols;

typedef struct kb_elf {
    kb_bytes file; /* Borrowed. */
    uint32_t machine;
    KB_LIST(kb_elf_section) sections;
    kb_elf_symbols symbols, dynamic_symbols;
} kb_elf;

kb_error *kb_elf_parse(kb_arena *arena, kb_bytes file, kb_elf *out);

const kb_elf_section *kb_elf_section_named(const kb_elf *elf, const char *name);
const kb_elf_symbol *kb_elf_symbol_named(const kb_elf *elf, const char *name);
size_t kb_elf_relocation_count(const kb_elf_section *section); /* 0 for any other section. */
kb_elf_relocation kb_elf_relocation_at(const kb_elf_section *section, size_t index);
bool kb_elf_is_call(const kb_elf *elf, const kb_elf_relocation *relocation);

typedef enum kb_elf_use {                           /* How a relocation refers to a variable. */
                          KB_ELF_ADDRESS,           /* By its address, in eight bytes. */
                          KB_ELF_OFFSET_FROM_TABLE, /* By its distance from the global offset table,
                                                       in eight bytes. */
                          KB_ELF_THROUGH_TABLE,     /* By an entry in that table, which holds its
                                                       address. */
                          KB_ELF_NEAR /* In a way that reaches only within the library. */
} kb_elf_use;

kb_elf_use kb_elf_use_of(const kb_elf *elf, const kb_elf_relocation *relocation);
/* Whether it is a variable that can change, and that all threads share. */
bool kb_elf_is_state(const kb_elf *elf, const kb_elf_symbol *symbol);

/* For a shared library: */
const kb_elf_section *kb_elf_section_at(const kb_elf *elf, uint64_t address);
/* Where in the library the pointer at `address` points once loaded; 0 if elsewhere. */
uint64_t kb_elf_pointer_at(const kb_elf *elf, uint64_t address);

/* A copy of an object, in which each global symbol that `names` maps to a string has that name. */
kb_bytes kb_elf_renamed(kb_arena *arena, const kb_elf *object, const kb_map *names);

/* These change the file's bytes, which must be writable. */
void kb_elf_make_weak(const kb_elf *elf, const kb_elf_symbol *symbol);
void kb_elf_make_undefined(const kb_elf *elf, const kb_elf_symbol *symbol);
void kb_elf_set_relocation(const kb_elf *elf, const kb_elf_section *section, size_t index,
                           kb_elf_relocation relocation);
void kb_elf_make_visible(const kb_elf *elf, const kb_elf_symbol *symbol);
/* Adds unused bytes to a section that has none in the file, and aligns it to as many. */
void kb_elf_pad(const kb_elf *elf, const kb_elf_section *section, uint64_t size);
/* The part that a loader needs, without symbols or debug information. */
kb_bytes kb_elf_strip(const kb_elf *elf);
