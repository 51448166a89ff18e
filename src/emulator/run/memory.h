/* What the files that access memory share. An address is a generic one, unless it says otherwise.
 */
#pragma once

#include "emulator/run/steps.h"

KB_INLINE bool kb_is_local(uint64_t address) { return address >> 32 == KB_LOCAL_WINDOW >> 32; }

KB_INLINE bool kb_is_shared(const kb_emu_area *area)
{
    return area->kind == KB_EMU_SHARED || area->kind == KB_EMU_DYNAMIC_SHARED;
}

KB_INLINE uint64_t kb_effective(const kb_memory_form *form, uint64_t value)
{
    value += (uint64_t)form->offset;
    return form->window ? form->window + (uint32_t)value : value;
}

KB_INLINE bool kb_area_has(const kb_emu_area *area, uint64_t address, uint64_t size)
{
    return address - area->start < area->size && size <= area->size - (address - area->start);
}

/* ---- regions.c */

typedef struct kb_use { /* One lane's access. */
    const kb_emu_op *op;
    size_t lane;
    uint64_t address, size;
    unsigned kind;
    kb_ptx_origins origins;
} kb_use;

void kb_classify_params(kb_emu_grid *grid);

/* Returns the parameters that an address must have come from, if all are known pointers. */
KB_INLINE kb_ptx_origins kb_bound_by(const kb_emu_grid *grid, kb_ptx_origins origins)
{
    return origins & grid->unknown_pointers ? 0 : origins & grid->known_pointers;
}

KB_INLINE bool kb_region_allows(const kb_emu_grid *grid, const kb_emu_region *region,
                                uint64_t address, uint64_t size, kb_ptx_origins origins)
{
    kb_ptx_origins bound = kb_bound_by(grid, origins);
    return kb_area_has(&region->area, address, size) && (!bound || (bound & region->pointers));
}

/* Both find the region that allows a use which is not local. The first may return NULL, and the
 * second then fails the launch. `last` is what the operation used before, or NULL. */
kb_emu_region *kb_find_region(kb_crew *c, const kb_use *use);
kb_emu_region *kb_require_region(kb_crew *c, const kb_use *use, const kb_emu_region *last);

KB_INLINE kb_block *kb_owner_of(const kb_crew *c, const kb_emu_region *region)
{
    return region->rank ? &c->block->team->blocks[region->rank - 1] : c->block;
}

KB_INLINE char *kb_host_address(const kb_crew *c, const kb_emu_region *region, uint64_t address)
{
    if (!kb_is_shared(&region->area)) return (char *)address;
    return kb_owner_of(c, region)->shared + region->offset + (address - region->area.start);
}

kb_phrase kb_area_phrase(const kb_emu_area *area);
const char *kb_verb(unsigned kind);
KB_COLD _Noreturn void kb_overran(kb_crew *c, const kb_use *use, const kb_emu_area *area);

/* ---- local.c. An offset counts from the start of a lane's local memory. */

/* Fails the launch unless the use lies in one of the lane's objects. */
uint32_t kb_local_offset(kb_crew *c, const kb_use *use);
void kb_move_local(kb_crew *c, size_t lane, size_t offset, void *bytes, size_t size, bool writes);
void kb_copy_local(kb_crew *c, kb_lanes lanes, size_t to, size_t from, size_t size);
/* Does a load or a store whose current lanes all use one offset. */
void kb_access_local(kb_crew *c, const kb_emu_op *op, size_t offset);

/* ---- lane_memory.c */

/* Checks a use of any space, and then reads `bytes` or writes them. */
void kb_move_bytes(kb_crew *c, const kb_use *use, void *bytes);
void kb_check_reads(kb_crew *c, const kb_emu_op *op, kb_emu_region *region); /* Of one load. */
const kb_emu_op *kb_access_by_lane(kb_crew *c, const kb_emu_op *op);  /* A load or a store. */
void kb_note_poll(kb_crew *c, const kb_emu_op *op, uint64_t address); /* After it has its output. */
