/* Parses DWARF 2 to 5 into entries (DIEs), with the attributes that describe signatures. Every read
 * is bounds-checked. */
#pragma once

#include "reflect/elf.h"

enum {
    DW_TAG_ARRAY = 0x01,
    DW_TAG_CLASS = 0x02,
    DW_TAG_ENUM = 0x04,
    DW_TAG_PARAMETER = 0x05,
    DW_TAG_BLOCK = 0x0b,
    DW_TAG_MEMBER = 0x0d,
    DW_TAG_POINTER = 0x0f,
    DW_TAG_REFERENCE = 0x10,
    DW_TAG_UNIT = 0x11,
    DW_TAG_STRUCT = 0x13,
    DW_TAG_FUNCTION_TYPE = 0x15,
    DW_TAG_TYPEDEF = 0x16,
    DW_TAG_UNION = 0x17,
    DW_TAG_ELLIPSIS = 0x18,
    DW_TAG_BASE_CLASS = 0x1c,
    DW_TAG_INLINED = 0x1d,
    DW_TAG_SUBRANGE = 0x21,
    DW_TAG_BASE_TYPE = 0x24,
    DW_TAG_CONST = 0x26,
    DW_TAG_ENUMERATOR = 0x28,
    DW_TAG_FUNCTION = 0x2e,
    DW_TAG_VARIABLE = 0x34,
    DW_TAG_VOLATILE = 0x35,
    DW_TAG_RESTRICT = 0x37,
    DW_TAG_NAMESPACE = 0x39,
    DW_TAG_UNSPECIFIED = 0x3b,
    DW_TAG_RVALUE_REFERENCE = 0x42,
    DW_TAG_PARAMETER_PACK = 0x4108
};

enum {
    KB_DIE_DECLARATION = 1 << 0,
    KB_DIE_ARTIFICIAL = 1 << 1,
    KB_DIE_DEFAULTED = 1 << 2, /* "= default" in its class. */
    KB_DIE_DELETED = 1 << 3,
    KB_DIE_VIRTUAL = 1 << 4,
    KB_DIE_BITS_FROM_TOP = 1 << 5, /* `bit_offset` counts from the top bit, as before DWARF 4. */
    KB_DIE_EXTERNAL = 1 << 6,
    KB_DIE_PROTOTYPED = 1 << 7
};

enum { DW_CC_NORMAL = 1, DW_CC_PASS_BY_REFERENCE = 4 };

/* One entry. `parent`, `child`, `next`, `type`, `origin` and `specification` are indices into
 * kb_dwarf.dies. Index 0 is a blank entry, which means "none", or void for a type. */
typedef struct kb_die {
    const char *name, *symbol; /* NULL if absent. */
    uint64_t address, size;    /* A function's `size` is valid only from DWARF 4 on. */
    /* Depending on the tag: a constant, a member's offset, a subrange's count, or the offset of a
     * unit's line table. It is 1 for a scoped enum and for an inline namespace. */
    int64_t value;
    int64_t bit_offset;
    uint32_t offset, parent, child, next;
    uint32_t type, origin, specification;
    uint32_t line, alignment, bit_size;
    uint32_t file, column; /* With `line`, the call site of inlined code. */
    uint32_t ranges;       /* For non-contiguous code, 1 + its offset in .debug_ranges; or 0. */
    uint16_t tag;
    /* Depending on the tag: a base type's encoding, a unit's language, the calling convention of a
     * function or a class, or whether an array is a SIMD vector. */
    uint8_t encoding;
    uint8_t flags;
} kb_die;

typedef struct kb_dwarf_sections {
    kb_bytes info, abbrev, str, line_str, str_offsets, addr, line, ranges;
} kb_dwarf_sections;

typedef struct kb_dwarf {
    KB_LIST(kb_die) dies;
} kb_dwarf;

/* Finds and decompresses the DWARF sections. `elf` must be linked, as no relocation is applied. */
kb_error *kb_dwarf_sections_of(kb_arena *arena, const kb_elf *elf, kb_dwarf_sections *out);
kb_error *kb_dwarf_parse(kb_arena *arena, const kb_dwarf_sections *sections, kb_dwarf *out);

#define KB_EACH_CHILD(item, dwarf, die)                                      \
    for (const kb_die *item = &(dwarf)->dies.items[(die)->child]; item->tag; \
         item = &(dwarf)->dies.items[item->next])
