/* The checker. docs/checking.md says what it finds, and what it lets pass.
 *
 * A checked launch runs one block at a time, against one clock, which ticks at each barrier, warp
 * operation, fence and atomic. Each access finds its area (areas.c), and meets the marks that
 * earlier ones left there (marks.c). It races with one that nothing orders before it (order.c). */
#pragma once

#include "backend/cpu/names.h"
#include "base/ranges.h"

enum { KB_TICK = 1 << 14 }; /* Times are multiples of this. */

/* An access; zeros for none. Bit-fields would be built in memory, at twice the cost of a check. */
typedef struct kb_mark {
    uint64_t stamp; /* Its time, plus 16 times its thread, plus its kind. */
    uint32_t block, site;
} kb_mark;

static inline unsigned kb_mark_thread(kb_mark mark)
{
    return (unsigned)(mark.stamp % KB_TICK / 16);
}
static inline unsigned kb_mark_kind(kb_mark mark) { return mark.stamp % 16; }

typedef enum kb_area_kind {
    KB_AREA_UNCHECKED,
    KB_AREA_ARGUMENT,
    KB_AREA_ALLOCATION,
    KB_AREA_VARIABLE,
    KB_AREA_CONSTANT,
    KB_AREA_SHARED,
    KB_AREA_DYNAMIC_SHARED
} kb_area_kind;

typedef struct kb_area { /* Memory that a kernel may use. */
    uintptr_t start;
    size_t size;
    kb_area_kind kind;
    bool is_read_only;
    const char *name;
    unsigned char *written; /* For an op's output, whether each byte is. */
    struct kb_page *pages;
} kb_area;

static inline bool kb_area_holds(const kb_area *area, const void *address, size_t size)
{
    size_t offset = (uintptr_t)address - area->start;
    return offset < area->size && size <= area->size - offset;
}

/* ---- call.c: one call. */

typedef struct kb_checked_call {
    const kb_host_code *library;
    const kb_arguments *arguments; /* NULL for a graph's step. */
    kb_area *areas;                /* Those that overlap are one. */
    size_t area_count;
    struct kb_checked_call *outer;
} kb_checked_call;

/* The second follows even if the first fails, and takes `err`, the call's own. */
kb_error *kb_checked_call_begin(kb_checked_call *call);
kb_error *kb_checked_call_end(kb_checked_call *call, kb_error *err);
void kb_checked_host_access(const void *address, size_t size, unsigned kind, const void *site);

/* ---- One launch. */

typedef struct kb_checker {
    const kb_grid_launch *launch;
    uintptr_t base;   /* Of its library. */
    kb_os_mutex turn; /* Held by the worker that runs; guards the rest. */
    uint64_t clock, grid_barriers[2];
    kb_ranges areas, releases; /* The second has blocks' numbers. */
    struct kb_recent {         /* The page that an instruction last used. */
        uintptr_t start;
        size_t size;
        struct kb_page *page; /* NULL if reading it needs no check. */
        kb_area *area;
        const void *site;
    } recent[1024];
    kb_area nowhere;
    struct kb_slab *slabs, *unused_slabs;
    bool is_room_used; /* By an earlier launch, and so not zeros. */
    char *room;
    size_t room_left, slab_size;
} kb_checker;

kb_checker *kb_checker_new(const kb_grid_launch *launch); /* NULL if memory ran out. */
void kb_checker_free(kb_checker *checker);
/* Zeros that last as long as the checker. These two fail the block if memory runs out. */
void *kb_checker_alloc(kb_checker *checker, size_t size);
void kb_checker_insert(kb_ranges *ranges, kb_range range);

static inline struct kb_recent *kb_checker_recent(kb_checker *checker, const void *site)
{
    return &checker->recent[(uintptr_t)site / 4 % KB_COUNT(checker->recent)];
}

/* ---- One worker's part in it. */

typedef struct kb_release { /* Accesses before these times are behind a fence. */
    uint64_t all, warps[KB_WARPS];
} kb_release;

typedef struct kb_tracker {
    kb_worker *worker;
    kb_checker *checker;
    uint32_t block;
    uint64_t block_time; /* When it began. */

    /* An access from before one of these times is ordered before what the running thread does: if
     * it is any block's; this block's; this warp's; or, by lane, that lane's. */
    uint64_t grid_time, barrier_time, warp_times[KB_WARPS],
        lane_times[KB_CPU_MAX_THREADS][KB_LANES];
    /* The last atomic read that is ordered before each thread, and before all; and the last of all.
     */
    uint64_t acquired[KB_CPU_MAX_THREADS], all_acquired, last_acquired;
    kb_release in_block;
    unsigned grid_barriers;

    const void *barrier_site; /* Of the first thread to reach the barrier; NULL until one has. */
    unsigned barrier_thread, skipper; /* The second ran to its kernel's end, plus one. */

    struct kb_doubt {        /* A write that races, unless it leaves the memory as it was. */
        const kb_area *area; /* NULL if there is none. */
        void *address;
        size_t size;
        kb_mark mark, other;
        unsigned char before[64];
    } doubt;
} kb_tracker;

/* order.c */
void kb_tracker_begin(kb_tracker *t, kb_worker *w);
void kb_tracker_end(kb_tracker *t);
void kb_tracker_pause(kb_tracker *t, bool at_grid_barrier);
void kb_tracker_resume(kb_tracker *t, bool at_grid_barrier);
void kb_tracker_block_began(kb_tracker *t, uint64_t number);
void kb_tracker_barrier_left(kb_tracker *t);
void kb_tracker_group_left(kb_tracker *t, unsigned warp, unsigned lanes);
void kb_tracker_notice(kb_tracker *t, kb_guest_event event, const char *text, long long number,
                       const void *site);
void kb_tracker_acquire(kb_tracker *t);
/* Whether a partial warp operation, or a fence and an atomic, put it before the running thread. */
bool kb_tracker_has_learnt_of(const kb_tracker *t, kb_mark earlier);

/* marks.c. The first takes its tracker last, so that the rest stay in their registers. */
void kb_tracker_access(const void *address, size_t size, unsigned kind, const void *site,
                       kb_tracker *t);
void kb_tracker_settle(kb_tracker *t); /* Decides the doubt, once its write has been made. */

/* areas.c. The first fails the block if no area holds the whole access, whose kind
 * may be unknown, as 0. */
kb_area *kb_area_of(kb_tracker *t, const void *address, size_t size, unsigned kind,
                    const void *site);
void kb_area_forget(kb_tracker *t, const void *address);
kb_label kb_area_name(const kb_area *area);
const char *kb_access_verb(unsigned kind);
KB_COLD kb_error *kb_overrun(const char *where, const char *who, const kb_area *area,
                             const void *address, size_t size, unsigned kind);
