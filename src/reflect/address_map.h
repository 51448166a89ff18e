/* Maps addresses in a CPU build to the user's lines and variables, to report memory accesses. */
#pragma once

#include "reflect/dwarf.h"

typedef struct kb_line { /* The line of the code up to the next kb_line; 0 if not the user's. */
    uint32_t address, file, line, column;
} kb_line;

typedef enum kb_place_kind {
    KB_PLACE_CONSTANT,
    KB_PLACE_VARIABLE,
    KB_PLACE_SHARED,
    KB_PLACE_INTERNAL /* A variable of the guest code or of the compiler. */
} kb_place_kind;

/* A variable, or a section of constants. */
typedef struct kb_place {
    const char *name;
    kb_place_kind kind;
    bool is_per_thread; /* If so, `address` is relative to KB_GUEST_ANCHOR, and may wrap. */
    size_t address, size;
} kb_place;

typedef struct kb_address_map {
    kb_strings files;
    KB_LIST(kb_line) lines; /* In order of address. */
    KB_LIST(kb_place) places;
} kb_address_map;

/* Fills in `map->lines` for the files in `map->files`, from DWARF 4. Code that was inlined from any
 * other file gets the line of its call. */
void kb_address_map_read_lines(kb_arena *arena, const kb_dwarf_sections *sections,
                               const kb_dwarf *dwarf, size_t code_end, kb_address_map *map);
/* Fills in `map->places`. `anchor` names a thread-local variable, and the addresses of other
 * thread-local variables are relative to it. */
void kb_address_map_read_places(kb_arena *arena, const kb_elf *library, const char *anchor,
                                kb_address_map *map);

kb_line kb_address_map_line_at(const kb_address_map *map, size_t address);

static inline bool kb_lines_equal(kb_line a, kb_line b)
{
    return a.line == b.line && a.column == b.column && a.file == b.file;
}
