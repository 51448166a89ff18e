/* A checked call: the areas of its arguments, its host code's copies, and its outputs. */
#include <stdlib.h>

#include "backend/cpu/check/check.h"
#include "backend/cpu/cpu.h"

enum { LARGEST_SCALAR = 16 };

static _Thread_local kb_checked_call *current;

static int by_start(const void *left, const void *right)
{
    uintptr_t a = ((const kb_area *)left)->start, b = ((const kb_area *)right)->start;
    return (a > b) - (a < b);
}

static void join_overlaps(kb_checked_call *call, size_t count)
{
    qsort(call->areas, count, sizeof *call->areas, by_start);
    call->area_count = 0;
    for (size_t i = 0; i < count; i++) {
        kb_area area = call->areas[i];
        kb_area *last = call->area_count ? &call->areas[call->area_count - 1] : NULL;
        if (!last || area.start >= last->start + last->size) {
            call->areas[call->area_count++] = area;
            continue;
        }
        if (area.start + area.size > last->start + last->size)
            last->size = area.start + area.size - last->start;
        if (last->is_read_only && !area.is_read_only) last->name = area.name;
        last->is_read_only &= area.is_read_only;
    }
}

static kb_area *area_of_output(const kb_checked_call *call, const kb_span *span)
{
    for (size_t i = 0; span->must_be_written && span->size && i < call->area_count; i++)
        if (call->areas[i].start == (uintptr_t)span->start && call->areas[i].size == span->size)
            return &call->areas[i];
    return NULL;
}

kb_error *kb_checked_call_begin(kb_checked_call *call)
{
    call->outer = current;
    current = call;
    if (!call->arguments || !call->arguments->spans.count) return NULL;
    if (!(call->areas = calloc(call->arguments->spans.count, sizeof *call->areas)))
        return kb_error_no_memory();
    size_t count = 0;
    KB_EACH (span, call->arguments->spans)
        if (span->start)
            call->areas[count++] = (kb_area){(uintptr_t)span->start, span->size, KB_AREA_ARGUMENT,
                                             !span->is_writable, span->name};
    join_overlaps(call, count);
    KB_EACH (span, call->arguments->spans) {
        kb_area *area = area_of_output(call, span);
        if (!span->start || !area || area->written) continue;
        /* A copy follows: it shows the writes of code that has no hooks, such as a library's. */
        if (!(area->written = calloc(2, span->size))) return kb_error_no_memory();
        memcpy(area->written + span->size, span->start, span->size);
    }
    return NULL;
}

static kb_error *find_unwritten(const kb_span *span, const unsigned char *written)
{
    size_t count = 0, first = 0, index = 0, item = span->item_size;
    for (size_t at = 0; at < span->size; at += item, index++) {
        if (written[at] || memchr(written + at, 1, item) ||
            memcmp(written + span->size + at, span->start + at, item) != 0)
            continue;
        if (!count++) first = index;
    }
    if (!count) return NULL;
    return kb_errorf(KB_ERR_CHECK,
                     "unwritten output: %zu of the %zu elements of '%s' %s never written, from the "
                     "flat index %zu on; launch enough threads, or name it in the op's zeros=",
                     count, index, span->name, count == 1 ? "was" : "were", first);
}

kb_error *kb_checked_call_end(kb_checked_call *call, kb_error *err)
{
    current = call->outer;
    for (size_t i = 0; !err && call->areas && i < call->arguments->spans.count; i++) {
        const kb_span *span = &call->arguments->spans.items[i];
        const kb_area *area = area_of_output(call, span);
        if (area) err = find_unwritten(span, area->written);
    }
    for (size_t i = 0; call->areas && i < call->area_count; i++) free(call->areas[i].written);
    free(call->areas);
    return err;
}

/* Host code may use any memory, so only what starts inside an area can be said to overrun it. */
void kb_checked_host_access(const void *address, size_t size, unsigned kind, const void *site)
{
    const kb_checked_call *call = current;
    if (!call) return;
    kb_area area = {0};
    for (size_t i = 0; i < call->area_count; i++)
        if ((uintptr_t)address - call->areas[i].start < call->areas[i].size) area = call->areas[i];
    if (!area.size && size > LARGEST_SCALAR) {
        kb_emu_area around[2];
        kb_cpu_areas_around(address, around);
        area = (kb_area){around[0].start, around[0].size, KB_AREA_ALLOCATION};
    }
    size_t offset = (uintptr_t)address - area.start;
    if (offset >= area.size) return;
    if (size > area.size - offset)
        kb_host_abandon(kb_overrun(kb_site_in(call->library, site).text, "host code", &area,
                                   address, size, kind));
    else if (area.written && (kind & KB_GUEST_WRITE))
        memset(area.written + offset, 1, size);
}
