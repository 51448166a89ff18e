/* Which memory a kernel may use: its call's arguments, allocations, variables, its parameters and
 * its shared memory. Anything else is an overrun, or is unknown and may be allowed. */
#include <stdio.h>

#include "emulator/check/checker.h"
#include "emulator/run/memory.h"

enum {
    NULL_PAGE = 4096,
    NEAR = 4096,
    LEAST_POINTER = 4 << 20 /* No program has memory below this. */
};

typedef struct search {
    uint64_t address;
    kb_emu_area below, above; /* The last that starts at or before the address, and the next. */
} search;

static void consider(search *s, kb_emu_area area)
{
    if (!area.kind) return;
    if (area.start > s->address) {
        if (!s->above.kind || area.start < s->above.start) s->above = area;
    } else if (!s->below.kind ||
               (area.start > s->below.start && !kb_area_has(&s->below, s->address, 1))) {
        s->below = area;
    }
}

/* An allocation that holds an argument is a pool's block, or an array that the call has a view of.
 */
static void consider_allocation(search *s, const kb_emu_launch *launch, kb_emu_area area)
{
    for (size_t i = 0; i < launch->argument_count; i++)
        if (kb_area_has(&area, launch->arguments[i].start, 1)) return;
    consider(s, area);
}

static search search_global(const kb_emu_grid *grid, uint64_t address)
{
    const kb_emu_launch *launch = grid->launch;
    search s = {address};
    kb_emu_area around[2];
    for (size_t i = 0; i < launch->argument_count; i++) consider(&s, launch->arguments[i]);
    consider(&s, grid->params);
    if (launch->is_cooperative)
        consider(
            &s, (kb_emu_area){(uintptr_t)grid->workspace, sizeof grid->workspace, KB_EMU_VARIABLE});
    if (kb_area_has(&s.below, address, 1)) return s;
    kb_variables_around(address, around);
    for (size_t i = 0; i < 2; i++) consider_allocation(&s, launch, around[i]);
    launch->host->allocations_around((const void *)address, around);
    for (size_t i = 0; i < 2; i++) consider_allocation(&s, launch, around[i]);
    return s;
}

static uint64_t param_word(const kb_emu_grid *grid, size_t index)
{
    return 8 * index + 8 <= grid->params.size ? ((const uint64_t *)grid->params.start)[index] : 0;
}

/* A pointer to an area's end counts as its own, unless other memory may start there. */
static bool points_into(const kb_emu_grid *grid, uint64_t pointer, const kb_emu_area *area)
{
    return area->kind &&
           pointer - area->start < area->size + !(area->size && grid->launch->has_unknown_memory);
}

void kb_classify_params(kb_emu_grid *grid)
{
    grid->unknown_pointers = KB_ORIGIN_UNKNOWN;
    KB_EACH_BIT (index, grid->code->origins & ~KB_ORIGIN_UNKNOWN) {
        uint64_t word = param_word(grid, index);
        if ((int64_t)word < LEAST_POINTER) continue;
        search s = search_global(grid, word);
        *(points_into(grid, word, &s.below) ? &grid->known_pointers : &grid->unknown_pointers) |=
            1ULL << index;
    }
}

static bool is_in_shared_window(uint64_t address)
{
    return address >> 32 == KB_SHARED_WINDOW >> 32;
}

/* Returns the shared variable that is nearest to the address; or zeros. */
static kb_emu_region nearest_shared(const kb_emu_grid *grid, uint64_t address)
{
    const kb_kernel_plan *plan = grid->plan;
    uint32_t rank = (uint32_t)address >> KB_RANK_SHIFT, own = address % (1 << KB_RANK_SHIFT);
    if (rank > grid->team_size) rank = 0;
    kb_emu_region best = {
        {KB_DYNAMIC_SHARED_START, grid->launch->shape.shared_bytes, KB_EMU_DYNAMIC_SHARED},
        0,
        (uint32_t)plan->shared.count,
        (uint32_t)plan->shared_size,
        rank};
    KB_EACH (place, plan->shared) {
        uint64_t start = place->variable->start - KB_VARIABLE_GAP / 2;
        bool is_dynamic = best.area.kind == KB_EMU_DYNAMIC_SHARED;
        if (own >= start ? is_dynamic || start > best.area.start ||
                               own < best.area.start - KB_VARIABLE_GAP / 2
                         : is_dynamic && own > KB_STATIC_SHARED_START / 2)
            best = (kb_emu_region){*place->variable, 0, (uint32_t)(place - plan->shared.items),
                                   (uint32_t)place->offset, rank};
    }
    best.area.start += KB_SHARED_WINDOW + ((uint64_t)rank << KB_RANK_SHIFT);
    best.pointers = ~0ULL;
    return best;
}

/* Returns the known area that holds the address, or else the unknown memory around it. */
static kb_emu_region global_region(const kb_emu_grid *grid, uint64_t address)
{
    const kb_emu_launch *launch = grid->launch;
    search s = search_global(grid, address);
    kb_emu_region region = {s.below,
                            launch->is_direct || s.below.kind == KB_EMU_PARAMETERS ? 0 : ~0ULL};
    if (kb_area_has(&s.below, address, 1)) {
        KB_EACH_BIT (index, grid->known_pointers)
            region.pointers |= (uint64_t)points_into(grid, param_word(grid, index), &s.below)
                               << index;
        return region;
    }
    if (launch->is_checked && !launch->has_unknown_memory) return (kb_emu_region){0};
    /* The first byte after a known area is left out, so that a plain overrun is still caught. */
    uint64_t start = s.below.kind ? s.below.start + s.below.size + !launch->has_unknown_memory
                                  : NULL_PAGE,
             end = s.above.kind ? s.above.start : 1ULL << 48;
    if (address < KB_SHARED_WINDOW)
        end = kb_least(end, KB_SHARED_WINDOW);
    else if (start < KB_LOCAL_WINDOW + (1ULL << 32))
        start = KB_LOCAL_WINDOW + (1ULL << 32);
    return (kb_emu_region){{start, end > start ? end - start : 0}};
}

kb_emu_region *kb_find_region(kb_crew *c, const kb_use *use)
{
    kb_emu_worker *w = c->worker;
    const kb_emu_grid *grid = w->grid;
    kb_emu_region *region = w->regions, *end = region + kb_least(w->region_count, KB_REGIONS);
    while (region < end && !kb_region_allows(grid, region, use->address, use->size, use->origins))
        region++;
    if (region == end) {
        kb_emu_region found = (is_in_shared_window(use->address) ? nearest_shared : global_region)(
            grid, use->address);
        if (!kb_region_allows(grid, &found, use->address, use->size, use->origins)) return NULL;
        *(region = &w->regions[w->region_count++ % KB_REGIONS]) = found;
    }
    if (!region->area.kind) w->access = use->op;
    return region;
}

void kb_forget_allocation(kb_emu_worker *w, uint64_t address)
{
    for (kb_emu_region *region = w->regions; region < w->regions + KB_REGIONS; region++)
        if (region->area.start == address || !region->area.kind) *region = (kb_emu_region){0};
    if (w->grid->checker) kb_check_forget(w->grid->checker, address);
}

/* ---- Reports. */

kb_phrase kb_area_phrase(const kb_emu_area *area)
{
    static const char *const nouns[] = {"memory",
                                        "argument",
                                        "an allocation",
                                        "the variable",
                                        "the parameters",
                                        "the shared variable",
                                        "dynamic shared memory",
                                        "a local variable"};
    kb_phrase phrase;
    snprintf(phrase.text, sizeof phrase.text, area->name && *area->name ? "%s '%.100s'" : "%s",
             nouns[area->kind], area->name);
    return phrase;
}

const char *kb_verb(unsigned kind)
{
    return kind & KB_ATOMIC ? "atomically changes" : kind & KB_WRITES ? "writes" : "reads";
}

void kb_overran(kb_crew *c, const kb_use *use, const kb_emu_area *area)
{
    uint64_t offset = use->address - area->start;
    /* Shared and local addresses wrap at 32 bits. */
    bool wraps = area->kind >= KB_EMU_SHARED && use->address >> 32 == area->start >> 32;
    kb_lane_fails(c, use->op, use->lane, KB_ERR_CHECK, "overrun",
                  "%s %zu byte%s at offset %lld of %s, which has %zu", kb_verb(use->kind),
                  (size_t)use->size, use->size == 1 ? "" : "s",
                  wraps ? (int32_t)offset : (long long)offset, kb_area_phrase(area).text,
                  area->size);
}

static uint64_t distance(const kb_emu_area *area, uint64_t address)
{
    if (!area->kind) return UINT64_MAX;
    if (address < area->start) return area->start - address;
    return address - area->start < area->size ? 0 : address - area->start - area->size + 1;
}

/* Returns the area that the use was most likely meant for; or zeros. */
static kb_emu_area meant_area(const kb_emu_grid *grid, const kb_use *use, const kb_emu_region *last)
{
    kb_emu_area meant = {0};
    if (is_in_shared_window(use->address)) return nearest_shared(grid, use->address).area;
    KB_EACH_BIT (index, kb_bound_by(grid, use->origins)) {
        kb_emu_area own = search_global(grid, param_word(grid, index)).below;
        if (distance(&own, use->address) < distance(&meant, use->address)) meant = own;
    }
    if (meant.kind || use->address < NULL_PAGE) return meant;
    search s = search_global(grid, use->address);
    meant =
        distance(&s.below, use->address) <= distance(&s.above, use->address) ? s.below : s.above;
    uint64_t gap = distance(&meant, use->address);
    if (gap > 2 * use->size && last && last->area.kind && !kb_is_shared(&last->area))
        return last->area;
    return gap < (meant.kind == KB_EMU_PARAMETERS ? use->size + 1 : NEAR) ? meant
                                                                          : (kb_emu_area){0};
}

kb_emu_region *kb_require_region(kb_crew *c, const kb_use *use, const kb_emu_region *last)
{
    kb_emu_region *region = kb_find_region(c, use);
    if (region) return region;
    kb_emu_area meant = meant_area(c->worker->grid, use, last);
    if (meant.kind) kb_overran(c, use, &meant);
    kb_lane_fails(c, use->op, use->lane, KB_ERR_CHECK, "invalid access",
                  "%s %zu byte%s at 0x%llx, %s", kb_verb(use->kind), (size_t)use->size,
                  use->size == 1 ? "" : "s", (unsigned long long)use->address,
                  use->address < NULL_PAGE
                      ? "through a null pointer"
                      : "which is in no argument of this call, allocation or variable: it is far "
                        "out of bounds, freed, or the host's");
}

const kb_emu_op *kb_step_is_constant(kb_crew *c, const kb_emu_op *op)
{
    uint32_t *answers = kb_set_varying(kb_step_output(c, op, 0));
    KB_EACH_LANE (lane, c->lanes) {
        uint64_t address = kb_lane(kb_step_input(c, op, 0), lane, true);
        kb_emu_area area = search_global(c->worker->grid, address).below;
        answers[lane] =
            -(uint32_t)(kb_area_has(&area, address, 1) && area.is_read_only &&
                        area.kind == (op->in.mode ? KB_EMU_PARAMETERS : KB_EMU_VARIABLE));
    }
    return op + 1;
}
