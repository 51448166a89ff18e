/* Loads units of PTX: links their names, and gives their variables memory. */
#include <stdlib.h>

#include "base/ranges.h"
#include "emulator/code.h"
#include "reflect/demangle.h"
#include "reflect/type.h"

enum { LEAST_ALIGNMENT = 256, MOST_SHARED = 1 << 20 };

typedef struct kb_image_variable {
    kb_emu_area *area;
    void *memory; /* From calloc. It has a gap on each side of the variable. */
} image_variable;

static struct { /* What all the loaded images have, by address. */
    kb_os_mutex mutex;
    kb_ranges variables, routines;
} loaded;

const kb_emu_area kb_reserved_shared = {KB_STATIC_SHARED_START, 1 << 10, KB_EMU_SHARED,
                                        .name = "(reserved)"};

static void lock(void) { kb_os_lock(&loaded.mutex); }

static void unlock(void) { kb_os_unlock(&loaded.mutex); }

static kb_error *publish(kb_ranges *ranges, kb_range range)
{
    static atomic_bool watching_forks;
    if (!atomic_exchange(&watching_forks, true)) kb_os_around_forks(lock, unlock);
    lock();
    bool is_added = kb_ranges_add(ranges, range);
    unlock();
    return is_added ? NULL : kb_error_no_memory();
}

static void withdraw(kb_ranges *ranges, uintptr_t start)
{
    lock();
    kb_range *range = kb_ranges_find(ranges, start);
    if (range) kb_ranges_remove(ranges, range);
    unlock();
}

void kb_variables_around(uintptr_t address, kb_emu_area out[2])
{
    const kb_ranges *all = &loaded.variables;
    lock();
    size_t rank = kb_ranges_rank(all, address);
    out[0] = rank ? *(kb_emu_area *)all->items[rank - 1].value : (kb_emu_area){0};
    out[1] = rank < all->count ? *(kb_emu_area *)all->items[rank].value : (kb_emu_area){0};
    unlock();
}

kb_routine *kb_routine_at(uint64_t address)
{
    lock();
    const kb_range *range = kb_ranges_find(&loaded.routines, address);
    bool is_one = range && (address - range->start) % sizeof(kb_routine) == 0;
    unlock();
    return is_one ? (kb_routine *)address : NULL;
}

static kb_error *place_shared(kb_emu_image *image, const kb_ptx_variable *variable,
                              kb_emu_area *area)
{
    if (variable->linkage == KB_PTX_EXTERN && !variable->size) {
        *area = (kb_emu_area){KB_DYNAMIC_SHARED_START, 0, KB_EMU_DYNAMIC_SHARED};
        return NULL;
    }
    area->kind = KB_EMU_SHARED;
    area->start = kb_round_up(image->shared_end, KB_VARIABLE_GAP);
    if (area->size > MOST_SHARED || area->start + area->size >= 1 << KB_RANK_SHIFT)
        return kb_errorf(KB_ERR_UNSUPPORTED, "there is too much shared memory, with %s",
                         area->name);
    image->shared_end = (uint32_t)(area->start + area->size + KB_VARIABLE_GAP);
    return NULL;
}

kb_error *kb_place_variable(kb_emu_unit *unit, const kb_ptx_variable *variable, kb_emu_area **out)
{
    kb_emu_image *image = unit->image;
    const char *symbol = kb_without_file_prefix(kb_copy_string(&image->arena, variable->name));
    bool is_literal = kb_name_in(symbol, "$str* __unnamed*");
    kb_emu_area *area = *out =
        KB_MAKE(&image->arena, kb_emu_area, 0, variable->size, KB_EMU_VARIABLE,
                is_literal || variable->space == KB_PTX_CONST,
                is_literal ? "a string" : kb_unqualified(kb_variable_name(&image->arena, symbol)));
    if (variable->space == KB_PTX_SHARED) return place_shared(image, variable, area);
    size_t alignment = kb_round_up(LEAST_ALIGNMENT, variable->alignment);
    image_variable *own = KB_PUSH(&image->arena, image->variables);
    *own = (image_variable){area, calloc(1, variable->size + 3 * alignment)};
    if (!own->memory) return kb_error_no_memory();
    area->start = kb_round_up((uintptr_t)own->memory, alignment) + alignment;
    return publish(&loaded.variables, (kb_range){area->start, area->size + 1, area});
}

kb_error *kb_initialize_variable(kb_emu_unit *unit, const kb_ptx_variable *variable,
                                 const kb_emu_area *area)
{
    if (!variable->value.count || variable->space == KB_PTX_SHARED) return NULL;
    memcpy((void *)area->start, variable->value.items, variable->value.count);
    KB_EACH (relocation, variable->relocations) {
        const kb_ptx_variable *v = kb_map_get(&unit->ptx.variables_by_name, relocation->target);
        const kb_ptx_routine *r = kb_map_get(&unit->ptx.routines_by_name, relocation->target);
        const kb_emu_area *target = v ? unit->variables[v->number] : NULL;
        if (!target && !r)
            return kb_errorf(KB_ERR_UNSUPPORTED, "%s needs the address of %s, which is not defined",
                             area->name, relocation->target);
        uint64_t address = target ? target->start : (uintptr_t)unit->routines[r->number];
        if (target && v->space == KB_PTX_SHARED && relocation->is_generic)
            address += KB_SHARED_WINDOW;
        address = (address + (uint64_t)relocation->addend) >> 8 * relocation->first_byte;
        memcpy((char *)area->start + relocation->offset, &address, relocation->size);
    }
    return NULL;
}

/* ---- Linking. A name that is not internal means its first strong definition, else its first. */

typedef struct definition {
    void *meaning;
    kb_ptx_linkage linkage;
} definition;

static void offer(kb_arena *arena, kb_map *exports, const char *name, definition offered)
{
    if (!offered.linkage) return;
    definition **known = (definition **)kb_map_at(arena, exports, name);
    if (!*known || offered.linkage < (*known)->linkage)
        *known = kb_copy(arena, &offered, sizeof offered);
}

static void *linked(const kb_map *exports, const char *name, definition own)
{
    const definition *found = own.linkage ? kb_map_get(exports, name) : NULL;
    return found ? found->meaning : own.meaning;
}

static kb_error *define(kb_emu_unit *unit, kb_routine **next, kb_map *routines, kb_map *variables)
{
    kb_arena *arena = &unit->image->arena;
    unit->routines = kb_alloc(arena, unit->ptx.routines.count, sizeof *unit->routines);
    unit->variables = kb_alloc(arena, unit->ptx.variables.count, sizeof *unit->variables);
    KB_EACH (at, unit->ptx.routines) {
        const kb_ptx_routine *r = *at;
        kb_routine *routine = unit->routines[r->number] = (*next)++;
        routine->unit = unit;
        routine->ptx = r;
        if (r->body) offer(arena, routines, r->name, (definition){routine, r->linkage});
    }
    KB_EACH (at, unit->ptx.variables) {
        const kb_ptx_variable *v = *at;
        if (v->linkage == KB_PTX_EXTERN && (v->size || v->space != KB_PTX_SHARED)) continue;
        kb_emu_area **area = &unit->variables[v->number];
        KB_TRY(kb_place_variable(unit, v, area));
        offer(arena, variables, v->name, (definition){*area, v->linkage});
    }
    return NULL;
}

/* A unit keeps a strong definition of its own, even if another unit has one of that name. */
static kb_error *link_unit(kb_emu_unit *unit, const kb_map *routines, const kb_map *variables)
{
    size_t count = unit->ptx.variables.count;
    kb_emu_area **own = kb_copy(&unit->image->arena, unit->variables, count * sizeof *own);
    KB_EACH (at, unit->ptx.routines) {
        kb_routine **routine = &unit->routines[(*at)->number];
        if (!(*at)->body || ((*at)->linkage == KB_PTX_WEAK && !(*at)->is_kernel))
            *routine = linked(routines, (*at)->name, (definition){*routine, (*at)->linkage});
    }
    for (size_t i = 0; i < count; i++) {
        const kb_ptx_variable *v = unit->ptx.variables.items[i];
        if (v->linkage != KB_PTX_VISIBLE)
            unit->variables[i] = linked(variables, v->name, (definition){own[i], v->linkage});
    }
    for (size_t i = 0; i < count; i++)
        if (own[i]) KB_TRY(kb_initialize_variable(unit, unit->ptx.variables.items[i], own[i]));
    return NULL;
}

typedef struct loading {
    kb_emu_image *image;
    const char *const *texts;
    size_t count;
} loading;

static kb_error *load(void *context)
{
    const loading *l = context;
    kb_emu_image *image = l->image;
    kb_arena *arena = &image->arena;
    kb_map routines = {0}, variables = {0};
    image->shared_end = KB_STATIC_SHARED_START + 2 * KB_VARIABLE_GAP;
    for (size_t i = 0; i < l->count; i++) {
        kb_emu_unit *unit = KB_PUSH(arena, image->units);
        unit->image = image;
        KB_TRY(kb_ptx_read(arena, kb_copy_string(arena, l->texts[i]), &unit->ptx));
        image->routine_count += unit->ptx.routines.count;
    }
    kb_routine *next = image->routines = kb_alloc(arena, image->routine_count, sizeof *next);
    KB_EACH (unit, image->units) KB_TRY(define(unit, &next, &routines, &variables));
    KB_EACH (unit, image->units) KB_TRY(link_unit(unit, &routines, &variables));
    if (!image->routine_count) return NULL;
    return publish(&loaded.routines,
                   (kb_range){(uintptr_t)image->routines, image->routine_count * sizeof *next});
}

kb_error *kb_emu_load(const char *const *units, size_t count, kb_emu_image **out)
{
    kb_emu_image *image = calloc(1, sizeof *image);
    *out = NULL;
    if (!image) return kb_error_no_memory();
    kb_error *err = kb_arena_run(&image->arena, load, &(loading){image, units, count});
    if (err)
        kb_emu_unload(image);
    else
        *out = image;
    return err;
}

void kb_emu_unload(kb_emu_image *image)
{
    if (!image) return;
    withdraw(&loaded.routines, (uintptr_t)image->routines);
    KB_EACH (variable, image->variables) {
        withdraw(&loaded.variables, variable->area->start);
        free(variable->memory);
    }
    kb_arena_free(&image->arena);
    free(image);
}

void kb_emu_name_files(kb_emu_image *image, const char *(*name)(void *context, const char *path),
                       void *context)
{
    KB_EACH (unit, image->units)
        KB_EACH (file, unit->ptx.files)
            if (*file) *file = name(context, *file);
}

kb_emu_kernel *kb_emu_find_kernel(kb_emu_image *image, size_t unit, const char *symbol)
{
    KB_EACH (each, image->units) {
        if (unit != KB_EMU_ANY_UNIT && unit != (size_t)(each - image->units.items)) continue;
        const kb_ptx_routine *r = kb_map_get(&each->ptx.routines_by_name, symbol);
        kb_routine *found = r ? each->routines[r->number] : NULL;
        if (found && found->ptx->is_kernel && found->ptx->body) return found;
    }
    return NULL;
}

void *kb_emu_find_variable(kb_emu_image *image, size_t unit, const char *symbol, size_t *out_size)
{
    KB_EACH (each, image->units) {
        if (unit != KB_EMU_ANY_UNIT && unit != (size_t)(each - image->units.items)) continue;
        const kb_ptx_variable *v = kb_map_get(&each->ptx.variables_by_name, symbol);
        const kb_emu_area *area = v ? each->variables[v->number] : NULL;
        if (!area || area->kind != KB_EMU_VARIABLE) continue;
        if (out_size) *out_size = area->size;
        return (void *)area->start;
    }
    return NULL;
}
