/* Maps addresses in a CPU build to the user's lines, for messages. */
#pragma once

#include "reflect/dwarf.h"

typedef struct kb_line { /* The line of the code up to the next kb_line; 0 if not the user's. */
    uint32_t address, file, line, column;
} kb_line;

typedef struct kb_place { /* The format has a list of these, which no binary fills. */
    const char *name;
    size_t kind, is_per_thread, address, size;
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

kb_line kb_address_map_line_at(const kb_address_map *map, size_t address);

static inline bool kb_lines_equal(kb_line a, kb_line b)
{
    return a.line == b.line && a.column == b.column && a.file == b.file;
}
