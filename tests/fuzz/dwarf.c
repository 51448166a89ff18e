/* The input is the sections, in the order of kb_dwarf_sections. */
#include "fuzz.h"

kb_error *fuzz(kb_arena *arena, kb_bytes input)
{
    kb_dwarf_sections s;
    kb_bytes *parts[] = {&s.info,        &s.abbrev, &s.str,  &s.line_str,
                         &s.str_offsets, &s.addr,   &s.line, &s.ranges};
    for (size_t i = 0; i < KB_COUNT(parts); i++) *parts[i] = next_part(arena, &input, PART_MARK);
    return use_dwarf(arena, &s);
}
