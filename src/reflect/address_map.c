#include "reflect/address_map.h"

#include <stdlib.h>

enum { EXTENDED, COPY, ADVANCE_PC, ADVANCE_LINE, SET_FILE, SET_COLUMN };
enum { CONST_ADD_PC = 8, FIXED_ADVANCE_PC };
enum { END_SEQUENCE = 1, SET_ADDRESS };

typedef struct painter {
    kb_arena *arena;
    const kb_dwarf_sections *sections;
    kb_address_map *map;
    KB_LIST(kb_line) colours;
    uint32_t *canvas; /* For each byte of code, the index of its line in `colours`. */
    size_t size;

    /* The line program of the current translation unit. */
    KB_LIST(size_t) files; /* For each of its files, the index in `map->files` plus one; or 0. */
    kb_reader program;
    uint64_t step, line_range, first_special;
    int64_t line_base;
    kb_bytes operand_counts;
} painter;

static const char *without_dot(const char *path)
{
    while (kb_starts_with(path, "./")) path += 2;
    return path;
}

/* Returns the index of `path` in `map->files` plus one, or 0. A suffix matches too, since a
 * compiler may drop the part of a path that it shares with the working folder. */
static size_t users_file(const painter *p, const char *path)
{
    size_t found = 0, size = strlen(path = without_dot(path));
    for (size_t i = 0; i < p->map->files.count; i++) {
        const char *own = without_dot(p->map->files.items[i]);
        if (kb_equal(own, path)) return i + 1;
        size_t spare = strlen(own) - size;
        if (strlen(own) > size && own[spare - 1] == '/' && kb_equal(own + spare, path))
            found = i + 1;
    }
    return found;
}

static void read_header(painter *p, uint64_t offset)
{
    kb_reader whole = kb_reader_at(p->sections->line, offset);
    kb_reader *in = &p->program;
    *in = kb_reader_at(kb_read_bytes(&whole, kb_read_uint(&whole, 4)), 0);
    uint64_t version = kb_read_uint(in, 2);
    kb_read_uint(in, 4);
    p->step = kb_read_uint(in, 1);
    kb_read_bytes(in, version >= 4 ? 2 : 1);
    p->line_base = (int64_t)(kb_read_uint(in, 1) ^ 0x80) - 0x80;
    p->line_range = kb_read_uint(in, 1);
    p->first_special = kb_read_uint(in, 1);
    p->operand_counts = kb_read_bytes(in, p->first_special - 1);
    in->failed |= version > 4 || !p->line_range;
    kb_strings folders = {0};
    for (const char *folder; *(folder = kb_read_string(in));) KB_APPEND(p->arena, folders, folder);
    p->files.count = 0;
    for (const char *name; *(name = kb_read_string(in));) {
        uint64_t folder = kb_read_leb128(in, false) - 1;
        if (folder < folders.count) {
            const char *start = folders.items[folder];
            name = kb_format(p->arena, kb_equal(start, "/") ? "%s%s" : "%s/%s", start, name);
        }
        kb_read_leb128(in, false);
        kb_read_leb128(in, false);
        KB_APPEND(p->arena, p->files, users_file(p, name));
    }
}

/* Assigns `line` to the code in [start, end). Code at address 0 was dropped by the linker. */
static void paint(painter *p, uint64_t start, uint64_t end, kb_line line)
{
    size_t file = line.file - 1 < p->files.count ? p->files.items[line.file - 1] : 0;
    if (!file || !line.line || !start || start >= end || end > p->size) return;
    line.file = (uint32_t)file - 1;
    KB_APPEND(p->arena, p->colours, line);
    while (start < end) p->canvas[start++] = (uint32_t)p->colours.count - 1;
}

static void paint_call(painter *p, const kb_die *die, uint64_t base)
{
    kb_line call = {0, die->file, die->line, die->column};
    if (!die->ranges) paint(p, die->address, die->address + die->size, call);
    for (kb_reader in = kb_reader_at(p->sections->ranges, die->ranges - 1); die->ranges;) {
        uint64_t start = kb_read_uint(&in, 8), end = kb_read_uint(&in, 8);
        if (!start && !end) break;
        if (start == UINT64_MAX)
            base = end;
        else
            paint(p, base + start, base + end, call);
    }
}

static void paint_rows(painter *p)
{
    const kb_line first = {.file = 1, .line = 1};
    kb_reader *in = &p->program;
    kb_line row = first, last = {0};
    uint64_t origin = 0;
    while (!in->failed && in->at < in->bytes.size) {
        uint64_t op = kb_read_uint(in, 1), advance = 0;
        bool emits = op == COPY || op >= p->first_special, ends = false;
        if (op >= p->first_special) {
            advance = (op - p->first_special) / p->line_range;
            row.line +=
                (uint32_t)(p->line_base + (int64_t)((op - p->first_special) % p->line_range));
        } else if (op == EXTENDED) {
            kb_reader body = kb_reader_at(kb_read_bytes(in, kb_read_leb128(in, false)), 0);
            uint64_t extended = kb_read_uint(&body, 1);
            emits = ends = extended == END_SEQUENCE;
            if (extended == SET_ADDRESS) row.address = (uint32_t)(origin = kb_read_uint(&body, 8));
        } else if (op == CONST_ADD_PC) {
            advance = (255 - p->first_special) / p->line_range;
        } else if (op == FIXED_ADVANCE_PC) {
            row.address += (uint32_t)kb_read_uint(in, 2);
        } else {
            uint64_t operand = 0;
            for (size_t i = 0; i < p->operand_counts.data[op - 1]; i++)
                operand = kb_read_leb128(in, op == ADVANCE_LINE);
            if (op == ADVANCE_PC) advance = operand;
            if (op == ADVANCE_LINE) row.line += (uint32_t)operand;
            if (op == SET_FILE) row.file = (uint32_t)operand;
            if (op == SET_COLUMN) row.column = (uint32_t)operand;
        }
        row.address += (uint32_t)(advance * p->step);
        if (!emits) continue;
        if (origin) paint(p, last.address, row.address, last);
        last = ends ? (kb_line){0} : row;
        if (ends) row = first;
    }
}

/* Each byte of code is "painted" with a line. Later paint wins: an inlined call overrides the call
 * around it, and the line table overrides both. So a byte gets its innermost user-code line. */
void kb_address_map_read_lines(kb_arena *arena, const kb_dwarf_sections *sections,
                               const kb_dwarf *dwarf, size_t code_end, kb_address_map *map)
{
    painter p = {arena, sections, map, .canvas = kb_alloc(arena, code_end, sizeof(uint32_t)),
                 .size = code_end};
    KB_APPEND(arena, p.colours, {0});
    uint64_t base = 0;
    KB_EACH (die, dwarf->dies) {
        if (die->tag == DW_TAG_INLINED) paint_call(&p, die, base);
        if (die->tag != DW_TAG_UNIT) continue;
        paint_rows(&p);
        read_header(&p, (uint64_t)die->value);
        base = die->address;
    }
    paint_rows(&p);
    kb_line last = {0};
    for (size_t at = 0; at < code_end; at++) {
        if (kb_lines_equal(last, p.colours.items[p.canvas[at]])) continue;
        last = p.colours.items[p.canvas[at]];
        last.address = (uint32_t)at;
        KB_APPEND(arena, map->lines, last);
    }
}

kb_line kb_address_map_line_at(const kb_address_map *map, size_t address)
{
    kb_line found = {0};
    for (size_t low = 0, high = map->lines.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (map->lines.items[middle].address > address) {
            high = middle;
        } else {
            found = map->lines.items[middle];
            low = middle + 1;
        }
    }
    return found;
}
