/* The bounds of a call's arguments, host code's copies within them, and unwritten outputs. */
#include <stdlib.h>

#include "backend/cpu/emulated/emulated.h"

enum { NULL_PAGE = 4096 };

static int by_start_then_largest(const void *left, const void *right)
{
    const kb_emu_area *a = left, *b = right;
    if (a->start != b->start) return a->start < b->start ? -1 : 1;
    return (a->size < b->size) - (a->size > b->size);
}

static void join_overlaps(kb_areas *areas)
{
    size_t count = areas->count;
    qsort(areas->items, count, sizeof *areas->items, by_start_then_largest);
    areas->count = 0;
    for (size_t i = 0; i < count; i++) {
        kb_emu_area area = areas->items[i];
        kb_emu_area *last = areas->count ? &areas->items[areas->count - 1] : NULL;
        if (!last || (area.start >= last->start + last->size && area.start != last->start)) {
            areas->items[areas->count++] = area;
            continue;
        }
        if (area.start + area.size > last->start + last->size)
            last->size = area.start + area.size - last->start;
        if (last->is_read_only && !area.is_read_only) last->name = area.name;
        last->is_read_only &= area.is_read_only;
    }
}

static kb_emu_area *area_of_output(const kb_areas *areas, const kb_span *span)
{
    for (size_t i = 0; span->must_be_written && span->size && i < areas->count; i++)
        if (areas->items[i].start == (uintptr_t)span->start && areas->items[i].size == span->size)
            return &areas->items[i];
    return NULL;
}

kb_error *kb_areas_begin(kb_areas *areas, const kb_arguments *arguments, bool is_checked)
{
    areas->arguments = arguments;
    areas->items = areas->few;
    areas->count = 0;
    if (!arguments) return NULL;
    if (arguments->spans.count > KB_COUNT(areas->few) &&
        !(areas->items = calloc(arguments->spans.count, sizeof *areas->items)))
        return kb_error_no_memory();
    KB_EACH (span, arguments->spans) {
        /* A GPU lets a kernel use all of a view's storage. The checker does not. */
        kb_bytes bytes = span->storage.data && !is_checked
                             ? span->storage
                             : (kb_bytes){(const unsigned char *)span->start, span->size};
        if (bytes.data)
            areas->items[areas->count++] = (kb_emu_area){
                (uintptr_t)bytes.data, bytes.size, KB_EMU_ARGUMENT, !span->is_writable, span->name};
    }
    join_overlaps(areas);
    KB_EACH (span, arguments->spans) {
        kb_emu_area *area = is_checked && span->start ? area_of_output(areas, span) : NULL;
        if (!area || area->written) continue;
        if (!(area->written = calloc(2, span->size))) return kb_error_no_memory();
        memcpy(area->written + span->size, span->start, span->size);
    }
    return NULL;
}

/* Host code writes without setting the flags, so a change of content counts too. */
static bool is_written(const kb_emu_area *area, size_t offset, size_t size)
{
    return area->written[offset] || memchr(area->written + offset, 1, size) ||
           memcmp(area->written + area->size + offset, (const char *)area->start + offset, size) !=
               0;
}

static kb_error *find_unwritten(const kb_span *span, const kb_emu_area *area)
{
    size_t count = 0, first = 0, index = 0;
    for (size_t at = 0; at < span->size; at += span->item_size, index++)
        if (!is_written(area, at, span->item_size) && !count++) first = index;
    if (!count) return NULL;
    return kb_errorf(KB_ERR_CHECK,
                     "unwritten output: %zu of the %zu elements of '%s' %s never written, from the "
                     "flat index %zu on; launch enough threads, or name it in the op's zeros=",
                     count, index, span->name, count == 1 ? "was" : "were", first);
}

kb_error *kb_areas_end(kb_areas *areas, kb_error *err)
{
    for (size_t i = 0; !err && areas->count && i < areas->arguments->spans.count; i++) {
        const kb_span *span = &areas->arguments->spans.items[i];
        const kb_emu_area *area = area_of_output(areas, span);
        if (area && area->written) err = find_unwritten(span, area);
    }
    for (size_t i = 0; i < areas->count; i++) free(areas->items[i].written);
    if (areas->items != areas->few) free(areas->items);
    return err;
}

/* Host code may use any memory, so only what starts inside an area can be said to overrun it. Gives
 * that area, or zeros. */
static kb_error *locate(const kb_areas *areas, const void *start, size_t size, bool is_write,
                        const void *site, kb_emu_area *out)
{
    uintptr_t address = (uintptr_t)start;
    *out = (kb_emu_area){0};
    for (size_t i = 0; areas && i < areas->count; i++)
        if (address - areas->items[i].start < areas->items[i].size) *out = areas->items[i];
    if (!out->size) {
        kb_emu_area around[2];
        kb_cpu_areas_around(start, around);
        if (address - around[0].start < around[0].size) *out = around[0];
    }
    size_t offset = address - out->start;
    if (!size || (out->size ? size <= out->size - offset : address >= NULL_PAGE)) return NULL;
    kb_host_line line = kb_host_line_at(site);
    const char *at = *line.text ? " at " : "", *verb = is_write ? "writes" : "reads";
    if (!out->size)
        return kb_errorf(KB_ERR_CHECK,
                         "invalid access%s%s: host code %s %zu bytes through a null pointer", at,
                         line.text, verb, size);
    const char *noun = out->kind == KB_EMU_ARGUMENT   ? "argument '"
                       : out->kind == KB_EMU_VARIABLE ? "the variable '"
                                                      : NULL;
    return kb_errorf(KB_ERR_CHECK,
                     "overrun%s%s: host code %s %zu bytes at offset %zu of %s%s%s, which has %zu",
                     at, line.text, verb, size, offset, noun ? noun : "an allocation",
                     noun && out->name ? out->name : "", noun ? "'" : "", out->size);
}

kb_error *kb_areas_reach(const kb_areas *areas, const void *start, size_t size, bool is_write,
                         const void *site)
{
    kb_emu_area area;
    return locate(areas, start, size, is_write, site, &area);
}

void kb_areas_note_written(const kb_areas *areas, const void *start, size_t size)
{
    kb_emu_area area;
    if (kb_succeeded(locate(areas, start, size, true, NULL, &area)) && area.written)
        memset(area.written + ((uintptr_t)start - area.start), 1, size);
}

/* A copy of an unwritten byte is unwritten too. Call this before the bytes themselves move. */
static void carry_flags(const kb_emu_area *to, size_t to_offset, const kb_emu_area *from,
                        size_t from_offset, size_t size)
{
    enum { WORD = 4 };
    const unsigned char *content = (const unsigned char *)from->start;
    bool backward = to->start == from->start && to_offset > from_offset;
    for (size_t done = 0; done < size; done++) {
        size_t i = backward ? size - 1 - done : done, at = from_offset + i, word = at - at % WORD;
        to->written[to_offset + i] =
            from->written[at] || memcmp(from->written + from->size + word, content + word,
                                        kb_least(WORD, from->size - word)) != 0;
    }
    memcpy(to->written + to->size + to_offset, content + from_offset, size);
}

kb_error *kb_areas_copy(const kb_areas *areas, void *to, const void *from, size_t size,
                        const void *site)
{
    kb_emu_area source, target;
    KB_TRY(locate(areas, from, size, false, site, &source));
    KB_TRY(locate(areas, to, size, true, site, &target));
    size_t offset = (uintptr_t)to - target.start;
    if (target.written && source.written)
        carry_flags(&target, offset, &source, (uintptr_t)from - source.start, size);
    else if (target.written)
        memset(target.written + offset, 1, size);
    memmove(to, from, size);
    return NULL;
}
