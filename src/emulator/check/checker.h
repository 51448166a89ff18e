/* The checker. docs/checking.md says what it finds, and what it lets pass.
 *
 * A checked launch has one worker and one clock, which ticks at each barrier, warp operation, fence
 * and atomic. Each access meets the marks that earlier ones left on its memory (marks.c), and races
 * with any that nothing orders before it (order.c). */
#pragma once

#include "base/ranges.h"
#include "emulator/run/memory.h"

enum { KB_CLOCK_TICK = 1 << 14 }; /* Times are multiples of this. */
enum { KB_BLOCK_WARPS = KB_CPU_MAX_THREADS / KB_WARP_LANES };

typedef struct kb_trace { /* The mark of an access; zeros for none. */
    uint64_t stamp;       /* Its time, plus 16 times its thread, plus its kind. */
    uint32_t block, site;
} kb_trace;

static inline unsigned kb_trace_thread(kb_trace mark)
{
    return (unsigned)(mark.stamp % KB_CLOCK_TICK / 16);
}

typedef struct kb_emu_checker {
    uint64_t clock;
    kb_ranges shadows, releases; /* By an area's start, and by a block's number. */
    kb_ranges site_numbers;      /* By the address of a kb_site. */
    KB_LIST(const kb_site *) sites;
    const kb_site *last_site;
    uint32_t last_site_number;
    struct kb_mark_slab *slabs, *unused_slabs;
    bool is_room_used; /* By an earlier launch, and so it is not zeros. */
    char *room;
    size_t room_left;
} kb_emu_checker;

typedef struct kb_fences { /* Accesses from before these times are behind a fence. */
    uint64_t all, warps[KB_BLOCK_WARPS];
} kb_fences;

typedef struct kb_block_tracker {
    kb_emu_checker *checker;
    uint64_t began;
    /* An access from before one of these times is ordered before what a thread does now, if it is
     * its cluster's, its block's or its warp's. `lane_times` has a row for each thread, by the
     * other lane, and `peer_times` one for each warp, by the other warp. Both are made on demand.
     */
    uint64_t cluster_time, barrier_time, warp_times[KB_BLOCK_WARPS];
    uint64_t (*lane_times)[KB_WARP_LANES], (*peer_times)[KB_BLOCK_WARPS];
    /* The last strong read that is ordered before each thread, and before all; and the last. */
    uint64_t *acquired, all_acquired, last_acquired;
    kb_fences in_block;
    struct kb_arrivals { /* At each barrier. */
        uint32_t warps;
        const kb_site *site; /* Of the first thread. */
        size_t thread;
    } arrivals[KB_BARRIERS];
    size_t skipper;             /* A thread that ran to its kernel's end, plus 1; or 0. */
    struct kb_shadow **shadows; /* For each shared variable, and then dynamic shared memory. */
} kb_block_tracker;

/* ---- storage.c */

void kb_emu_checker_free(kb_emu_checker *checker);
/* Both fail the launch if memory runs out. The zeros last as long as the checker. */
void *kb_check_alloc(kb_emu_worker *w, size_t size);
void kb_check_insert(kb_emu_worker *w, kb_ranges *ranges, kb_range range);

/* ---- order.c */

void kb_check_block_began(kb_block *block);
void kb_check_barrier_reached(kb_crew *c, const kb_emu_op *op, const kb_barrier *barrier,
                              size_t lane);
void kb_check_barrier_left(kb_block *block, const kb_barrier *barrier);
void kb_check_cluster_barrier_left(kb_team *team);
void kb_check_lanes_met(kb_crew *c, size_t warp, uint32_t lanes);
void kb_check_body_end(kb_crew *c);
void kb_check_fence(kb_crew *c, bool is_for_device);
void kb_check_acquire(kb_block_tracker *t, size_t thread);
/* Whether anything but a barrier of the block or of the whole warp orders `earlier` before it. */
bool kb_has_learnt_of(const kb_block *block, size_t thread, kb_trace earlier);

/* ---- marks.c */

/* Checks a use that is about to be made. For a plain write, `bytes` are what it will write. */
void kb_check_use(kb_crew *c, const kb_use *use, kb_emu_region *region, const char *memory,
                  const void *bytes);
void kb_check_forget(kb_emu_checker *checker, uint64_t allocation);
