/* Which memory a kernel may use: its call's arguments, allocations, its library's variables, and
 * its block's shared memory. Anything else is an overrun of the nearest. */
#include <stdio.h>

#include "backend/cpu/block.h"
#include "backend/cpu/check/check.h"
#include "backend/cpu/cpu.h"

enum { NEAR = 4096, PAGE = 4096 };

kb_label kb_area_name(const kb_area *area)
{
    static const char *const nouns[] = {"memory",
                                        "argument",
                                        "an allocation",
                                        "the variable",
                                        "a constant",
                                        "the shared variable",
                                        "dynamic shared memory"};
    kb_label name;
    snprintf(name.text, sizeof name.text, area->name && *area->name ? "%s '%.100s'" : "%s",
             nouns[area->kind], area->name);
    return name;
}

const char *kb_access_verb(unsigned kind)
{
    if (kind & KB_GUEST_ATOMIC)
        return kind & KB_GUEST_WRITE ? "atomically changes" : "atomically reads";
    return kind & KB_GUEST_WRITE ? "writes" : "reads";
}

static kb_label deed(size_t size, unsigned kind)
{
    kb_label name = {"uses memory"};
    if (kind)
        snprintf(name.text, sizeof name.text, "%s %zu byte%s", kb_access_verb(kind), size,
                 size == 1 ? "" : "s");
    return name;
}

kb_error *kb_overrun(const char *where, const char *who, const kb_area *area, const void *address,
                     size_t size, unsigned kind)
{
    return kb_errorf(KB_ERR_CHECK, "overrun%s: %s %s at offset %lld of %s, which has %zu", where,
                     who, deed(size, kind).text, (long long)((uintptr_t)address - area->start),
                     kb_area_name(area).text, area->size);
}

typedef struct search {
    uintptr_t address;
    size_t distance; /* 0 if it is inside. */
    kb_area best;
} search;

static void consider(search *s, kb_area area)
{
    size_t offset = s->address - area.start;
    size_t distance = s->address < area.start ? area.start - s->address + 1
                      : offset < area.size    ? 0
                                              : offset - area.size + 1;
    bool may_be_meant = area.kind != KB_AREA_UNCHECKED && area.kind != KB_AREA_CONSTANT;
    if (distance >= s->distance || (distance && !may_be_meant)) return;
    s->distance = distance;
    s->best = area;
}

/* One that holds an argument is a pool's block, or an array of which the call has a view. */
static void consider_allocation(search *s, const kb_checked_call *call, kb_emu_area range)
{
    for (size_t i = 0; call && i < call->area_count; i++)
        if (call->areas[i].start - range.start < range.size) return;
    if (range.size) consider(s, (kb_area){range.start, range.size, KB_AREA_ALLOCATION});
}

static void consider_library(search *s, const kb_host_code *library)
{
    static const kb_area_kind kinds[] = {KB_AREA_CONSTANT, KB_AREA_VARIABLE, KB_AREA_SHARED,
                                         KB_AREA_UNCHECKED};
    uintptr_t anchor = (uintptr_t)library->exports->anchor();
    for (const kb_host_code *each = library->first_build; each; each = each->next_late)
        KB_EACH (place, each->binary->address_map.places)
            if (each == library || !place->is_per_thread)
                consider(s, (kb_area){place->address +
                                          (place->is_per_thread ? anchor : (uintptr_t)each->base),
                                      place->size, kinds[place->kind % KB_COUNT(kinds)],
                                      place->kind == KB_PLACE_CONSTANT, place->name});
}

static search look_around(const kb_tracker *t, const void *address)
{
    const kb_worker *w = t->worker;
    const kb_grid_launch *launch = t->checker->launch;
    const kb_checked_call *call = launch->call->checked;
    search s = {(uintptr_t)address, NEAR};
    for (size_t i = 0; call && i < call->area_count; i++) consider(&s, call->areas[i]);
    kb_emu_area around[2];
    kb_cpu_areas_around(address, around);
    consider_allocation(&s, call, around[0]);
    consider_allocation(&s, call, around[1]);
    consider_library(&s, launch->library);
    consider(&s,
             (kb_area){(uintptr_t)w->shared, launch->shape.shared_bytes, KB_AREA_DYNAMIC_SHARED});
    consider(&s, (kb_area){(uintptr_t)w, sizeof *w});
    consider(&s, (kb_area){(uintptr_t)w->stacks, KB_STACKS_SIZE});
    consider(&s, (kb_area){(uintptr_t)&kb_cpu_table, sizeof(kb_core_table)});
    consider(&s, (kb_area){(uintptr_t)kb_cpu_table.last_error(), sizeof(int)});
    return s;
}

/* Memory behind a raw address, or in a launch from another thread, has no known end. */
static bool may_be_unknown(const kb_tracker *t, const search *s)
{
    const kb_checked_call *call = t->checker->launch->call->checked;
    bool has_unknown = !call || !call->arguments || call->arguments->has_raw_pointer;
    return has_unknown && s->address >= PAGE && s->distance > 1;
}

kb_area *kb_area_of(kb_tracker *t, const void *address, size_t size, unsigned kind,
                    const void *site)
{
    kb_checker *checker = t->checker;
    const kb_range *known = kb_ranges_find(&checker->areas, (uintptr_t)address);
    if (known && kb_area_holds(known->value, address, size)) return known->value;
    search s = look_around(t, address);
    if (kb_area_holds(&s.best, address, size)) {
        kb_area *area = memcpy(kb_checker_alloc(checker, sizeof *area), &s.best, sizeof *area);
        kb_checker_insert(&checker->areas, (kb_range){area->start, area->size, area});
        return area;
    }
    if (may_be_unknown(t, &s)) return &checker->nowhere;

    kb_site_name where = kb_site_at(t->worker, site);
    kb_label who = kb_running_thread_name(t->worker);
    const struct kb_recent *recent = kb_checker_recent(checker, site);
    /* What the same instruction last used is likelier meant than what lies nearest. */
    const kb_area *meant = recent->site == site && recent->area->kind && recent->area->size &&
                                   s.distance > 1 && s.address >= PAGE
                               ? recent->area
                               : &s.best;
    if (meant->kind) kb_block_fail(kb_overrun(where.text, who.text, meant, address, size, kind));
    kb_block_fail(kb_errorf(
        KB_ERR_CHECK, "invalid access%s: %s %s at 0x%llx, %s", where.text, who.text,
        deed(size, kind).text, (unsigned long long)s.address,
        s.address < PAGE ? "through a null pointer"
                         : "which is in no argument of this call, allocation or variable: it is "
                           "far out of bounds, freed, or the host's"));
}

void kb_area_forget(kb_tracker *t, const void *address)
{
    kb_range *known = kb_ranges_find(&t->checker->areas, (uintptr_t)address);
    kb_area *area = known ? known->value : NULL;
    if (!area || area->kind != KB_AREA_ALLOCATION) return;
    area->size = 0;
    for (size_t i = 0; i < KB_COUNT(t->checker->recent); i++)
        if (t->checker->recent[i].area == area) t->checker->recent[i].size = 0;
    kb_ranges_remove(&t->checker->areas, known);
}
