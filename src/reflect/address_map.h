/* Where a watched library has each line of the user's, and each variable. */
#pragma once

#include "reflect/dwarf.h"

typedef struct kb_line { /* It holds up to the next one's address. Line 0 is none of the user's. */
    uint32_t address, file, line, column;
} kb_line;

typedef enum kb_place_kind {
    KB_PLACE_CONSTANT,
    KB_PLACE_VARIABLE,
    KB_PLACE_SHARED,
    KB_PLACE_INTERNAL /* The guest code's or the compiler's. */
} kb_place_kind;

typedef struct kb_place {
    const char *name;
    kb_place_kind kind;
    bool is_per_thread; /* Then the address counts from the anchor, and may wrap around. */
    size_t address, size;
} kb_place;

typedef struct kb_address_map {
    kb_strings files;
    KB_LIST(kb_line) lines; /* In order of address. */
    KB_LIST(kb_place) places;
} kb_address_map;

/* Fills the lines of those files that `map` lists, from DWARF 4. Code that was inlined from any
 * other file counts as the line that calls it. */
void kb_address_map_read_lines(kb_arena *arena, const kb_dwarf_sections *sections,
                               const kb_dwarf *dwarf, size_t code_end, kb_address_map *map);
/* `anchor` names a variable that each thread has. */
void kb_address_map_read_places(kb_arena *arena, const kb_elf *library, const char *anchor,
                                kb_address_map *map);

kb_line kb_address_map_line_at(const kb_address_map *map, size_t address);

static inline bool kb_lines_equal(kb_line a, kb_line b)
{
    return a.line == b.line && a.column == b.column && a.file == b.file;
}
