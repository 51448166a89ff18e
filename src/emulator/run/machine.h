/* The state of a launch. docs/emulator.md explains how its threads are scheduled.
 *
 * A grid is run by workers, which are threads of the host. A worker runs teams: a team is a cluster
 * of blocks, and mostly just one. A block has up to four crews. A crew is up to 256 threads, its
 * lanes, and each operation runs for all of them that are at the same place. */
#pragma once

#include "emulator/code.h"

enum { KB_WARP_LANES = 32, KB_CREW_WARPS = KB_CREW_LANES / KB_WARP_LANES, KB_BLOCK_CREWS = 4 };
enum { KB_BARRIERS = 16, KB_MOST_CLUSTER = 16, KB_HINTS = 512, KB_REGIONS = 32 };
enum { KB_LOOPS_PER_LOOK = 4096 };

/* ---- Sets of a crew's lanes. */

typedef union kb_lanes {
    uint64_t words[KB_CREW_LANES / 64];
    uint32_t warps[KB_CREW_WARPS];
    uint16_t chunks[KB_CREW_CHUNKS];
} kb_lanes;

/* A loop over a chunk tests a mask with these, since not every processor can shift by lane. */
static const uint32_t kb_lane_bits[KB_CHUNK] = {1,   2,   4,    8,    16,   32,   64,    128,
                                                256, 512, 1024, 2048, 4096, 8192, 16384, 32768};

#define KB_LANE_OPERATION(name, operator)                                              \
    KB_INLINE kb_lanes name(kb_lanes a, kb_lanes b)                                    \
    {                                                                                  \
        for (size_t i = 0; i < KB_COUNT(a.words); i++) a.words[i] operator b.words[i]; \
        return a;                                                                      \
    }
KB_LANE_OPERATION(kb_lanes_with, |=)
KB_LANE_OPERATION(kb_lanes_within, &=)
KB_LANE_OPERATION(kb_lanes_without, &= ~)

KB_INLINE bool kb_lanes_any(kb_lanes a)
{
    return a.words[0] | a.words[1] | a.words[2] | a.words[3];
}

/* Returns the first lane of the set from `lane` on, or KB_CREW_LANES. */
KB_INLINE size_t kb_next_lane(const kb_lanes *lanes, size_t lane)
{
    for (; lane < KB_CREW_LANES; lane = (lane | 63) + 1)
        if (lanes->words[lane / 64] >> lane % 64)
            return lane + (size_t)__builtin_ctzll(lanes->words[lane / 64] >> lane % 64);
    return KB_CREW_LANES;
}

#define KB_EACH_BIT(bit, bits)                                              \
    for (uint64_t bit##_rest = (bits), bit;                                 \
         bit##_rest && (bit = (uint64_t)__builtin_ctzll(bit##_rest), true); \
         bit##_rest &= bit##_rest - 1)
/* `break` does not leave this loop. */
#define KB_EACH_LANE(lane, lanes)                                                       \
    for (size_t lane##_word = 0, lane; lane##_word < KB_CREW_LANES / 64; lane##_word++) \
        for (uint64_t lane##_rest = (lanes).words[lane##_word];                         \
             lane##_rest &&                                                             \
             (lane = 64 * lane##_word + (size_t)__builtin_ctzll(lane##_rest), true);    \
             lane##_rest &= lane##_rest - 1)

/* ---- Memory and registers, a lane at a time. A size is 1, 2, 4 or 8. */

typedef uint16_t kb_any_16 __attribute__((aligned(1), may_alias));
typedef uint32_t kb_any_32 __attribute__((aligned(1), may_alias));
typedef uint64_t kb_any_64 __attribute__((aligned(1), may_alias));

KB_INLINE uint64_t kb_peek(const void *memory, size_t size)
{
    return size == 4   ? *(const kb_any_32 *)memory
           : size == 8 ? *(const kb_any_64 *)memory
           : size == 2 ? *(const kb_any_16 *)memory
                       : *(const uint8_t *)memory;
}

KB_INLINE void kb_poke(void *memory, size_t size, uint64_t value)
{
    if (size == 4)
        *(kb_any_32 *)memory = (uint32_t)value;
    else if (size == 8)
        *(kb_any_64 *)memory = value;
    else if (size == 2)
        *(kb_any_16 *)memory = (uint16_t)value;
    else
        *(uint8_t *)memory = (uint8_t)value;
}

KB_INLINE uint64_t kb_lane(const kb_register *r, size_t lane, bool is_wide)
{
    kb_lane_reader reader = kb_lanes_of(r);
    return is_wide ? *(const uint64_t *)kb_chunk_at(reader, lane, 8)
                   : *(const uint32_t *)kb_chunk_at(reader, lane, 4);
}

KB_INLINE void kb_set_uniform(kb_register *r, uint64_t value, bool is_wide)
{
    r->varies = r->step = 0;
    for (size_t i = 0; is_wide && i < KB_CHUNK; i++) ((uint64_t *)r->uniform)[i] = value;
    for (size_t i = 0; !is_wide && i < KB_CHUNK; i++) ((uint32_t *)r->uniform)[i] = (uint32_t)value;
}

KB_INLINE void *kb_set_varying(kb_register *r) /* Returns its lanes, for the caller to fill. */
{
    r->varies = ~0U, r->step = 0;
    return r->lanes;
}

/* ---- A crew. */

typedef struct kb_emu_frame { /* One call of a routine, by some lanes together. */
    const kb_routine_code *code;
    struct kb_emu_frame *caller; /* For an unused frame, the next of its size. */
    const kb_emu_op *call;
    kb_lanes lanes; /* Those that have not left it. */
    uint32_t depth, local_offset, local_address, size_class;
    _Alignas(64) char file[];
} kb_emu_frame;

typedef struct kb_group { /* Lanes that are parked at one operation. */
    kb_emu_frame *frame;
    const kb_emu_op *op;
    kb_lanes lanes;
} kb_group;

typedef struct kb_meetings { /* What lanes bring to warp operations, and get from them. */
    uint32_t offers[KB_CREW_LANES], high_offers[KB_CREW_LANES];
    uint32_t masks[KB_CREW_LANES], sources[KB_CREW_LANES], results[KB_CREW_LANES];
    const kb_emu_op *ops[KB_CREW_LANES]; /* Set only for the lanes that wait. */
} kb_meetings;

struct kb_crew {
    /* The current lanes, which are all at the operation that runs. */
    char *file;
    const kb_emu_op *stop; /* The first place ahead where other lanes could join them; or NULL. */
    uint32_t chunks, whole_chunks; /* The chunks that have any current lane, and all 16. */
    bool is_partial;               /* The frame has other lanes too. */
    kb_lanes lanes;
    kb_emu_frame *frame;

    struct kb_emu_worker *worker;
    struct kb_block *block;
    uint32_t index, width; /* Its place in its block, and its lanes rounded up to whole warps. */
    kb_emu_frame *first_frame; /* The kernel's. It is kept from block to block. */
    kb_lanes all, live;
    /* Parked lanes that cannot run: those at a barrier or a warp operation, those that spin and let
     * others go first, and those whose warp has had its turn. */
    kb_lanes blocked, yielded, paused;
    kb_lanes meeting; /* The blocked lanes that are at a warp operation. */
    kb_lanes in_cluster_barrier, awaiting_cluster; /* They have arrived there; and they wait. */
    int turn;                                      /* The only warp that may run, or -1. */
    bool left_barrier;                             /* And has not given way since. */
    bool is_fresh;       /* It has yet to start, and all its lanes are current. */
    bool gives_way;      /* It lets the block's other crews run first. */
    uint32_t loops_left; /* Until it looks around. */
    uint64_t polled;     /* A digest of what it has read since the last loop ended; or 0. */
    uint64_t recent_polls[4];
    unsigned next_poll;
    /* Local memory. Each 4 bytes of it are a row, with a word for each of `width` lanes. */
    uint32_t *local;
    size_t local_size;
    kb_meetings *meetings; /* Made at first need. */
    size_t group_count;
    kb_group groups[]; /* There is room for one for each lane. */
};

KB_INLINE size_t kb_thread_of(const kb_crew *c, size_t lane)
{
    return (size_t)c->index * KB_CREW_LANES + lane;
}

KB_INLINE kb_register *kb_step_input(const kb_crew *c, const kb_emu_op *op, size_t index)
{
    return kb_register_at(c->file, op->slots[index]);
}

KB_INLINE kb_register *kb_step_output(const kb_crew *c, const kb_emu_op *op, size_t index)
{
    return (kb_register *)(c->file + op->slots[op->in_count + index]);
}

/* ---- Blocks and teams. */

typedef struct kb_barrier {
    kb_lanes arriving[KB_BLOCK_CREWS]; /* Lanes whose warps have yet to arrive whole. */
    kb_lanes waiting[KB_BLOCK_CREWS];
    uint32_t warps, expected_warps; /* 0 are expected if it is for the whole block. */
    uint32_t threads, votes;
    const kb_emu_op *op; /* Where a lane arrived last. */
} kb_barrier;

typedef struct kb_block {
    struct kb_team *team;
    kb_guest_dim3 index;
    uint64_t number;
    uint32_t rank, live_warps;
    uint32_t busy_barriers; /* A bit for each at which a lane has arrived. */
    char *shared;
    struct kb_block_tracker *tracker; /* NULL unless the launch is checked. */
    kb_crew *crews[KB_BLOCK_CREWS];
    kb_barrier barriers[KB_BARRIERS];
} kb_block;

typedef struct kb_team {
    struct kb_team *next;
    bool is_in_barrier; /* A lane has arrived at the cluster's. */
    kb_block blocks[];
} kb_team;

/* ---- The grid and its workers. */

typedef struct kb_emu_grid { // NOLINT(*.Padding): what workers write has its own cache lines.
    const kb_emu_launch *launch;
    const kb_routine_code *code;
    const kb_kernel_plan *plan;
    int depth; /* Of launches by kernels. */
    uint64_t serial;
    kb_arena arena; /* It is used only before the workers start. */
    kb_emu_area params;
    /* The words of the parameters that point into known areas, and that may point elsewhere. */
    kb_ptx_origins known_pointers, unknown_pointers;
    kb_guest_dim3 cluster, teams; /* The blocks in a team, and the teams in the grid. */
    bool has_clusters;
    uint32_t threads, crew_count, team_size;
    uint64_t team_count, batch;
    uint32_t workspace[2];          /* For the barrier of a cooperative launch. */
    struct kb_emu_checker *checker; /* NULL unless the launch is checked. */

    _Alignas(64) _Atomic uint64_t next_team;
    _Alignas(64) _Atomic(kb_error *) error; /* The first. It stops the other workers. */
    atomic_uint workers, stalled_workers, wakings, parked_blocks;
    atomic_bool has_ended_team;
    _Atomic(struct kb_child_launch *) tails; /* The latest first. */
} kb_emu_grid;

typedef struct kb_emu_region { /* An area that a worker has used. Its start is a generic address. */
    kb_emu_area area;
    kb_ptx_origins pointers; /* The parameters by which a kernel may reach it. */
    /* For shared memory: its index in the plan, which for dynamic memory is the count; its offset
     * in its block's memory; and that block's rank plus 1, or 0 for the block that uses it. */
    uint32_t index, offset, rank;
    struct kb_shadow *shadow; /* The checker's, once it has looked; not for shared memory. */
} kb_emu_region;

typedef struct kb_emu_worker {
    kb_emu_grid *grid;
    kb_arena arena;
    jmp_buf failure;
    kb_crew *crew;           /* The one that runs. */
    const kb_emu_op *access; /* The last that used unknown memory, and so may have faulted. */
    const void *bad_address;
    uint64_t next_team, end_team; /* Its batch. */
    size_t started;
    kb_team *teams, *unused_teams;
    kb_emu_frame *unused_frames[64];
    /* Since it last looked: a thread has ended, changed memory or read something new. */
    bool has_moved;
    bool polls_workspace, is_stalled, has_printed;
    struct kb_spinner { /* The last lane that yielded. */
        const kb_crew *crew;
        size_t lane;
        const kb_site *site;
    } spinner;
    uint32_t *lane_tables[10];        /* See specials.c. */
    kb_text texts[3];                 /* Buffers for system.c. */
    struct kb_child_launch *children; /* Those that have parameters but have not been launched. */
    kb_emu_region *hints[KB_HINTS];   /* What each access used last, by its number. */
    kb_emu_region regions[KB_REGIONS + 1]; /* Reused in turn. The last stays empty. */
    size_t region_count;
} kb_emu_worker;

/* ---- crew.c */

kb_crew *kb_crew_new(kb_emu_worker *w, kb_block *block, uint32_t index);
void kb_crew_begin(kb_crew *c);
bool kb_crew_run(kb_crew *c); /* Runs until no lane can, or it gives way. False if none could. */
void kb_set_lanes(kb_crew *c, kb_lanes lanes);
void kb_park(kb_crew *c, kb_emu_frame *frame, const kb_emu_op *op, kb_lanes lanes);

/* Ends the current warp's turn, at a barrier or a warp operation. The warp's lanes that already
 * wait are paused too, so that the whole warp goes on together. */
KB_INLINE void kb_end_turn(kb_crew *c)
{
    if (c->turn >= 0)
        c->paused.warps[c->turn] |= c->lanes.warps[c->turn] | c->blocked.warps[c->turn];
}

/* Many kernels read a shared value after a barrier, and overwrite it some time later. A GPU hides
 * that race, so a crew gives way once, at its first store or warp operation after a barrier. */
KB_INLINE bool kb_lets_others_read(kb_crew *c)
{
    if (!c->left_barrier) return false;
    c->left_barrier = false;
    return c->gives_way = true;
}

KB_INLINE const kb_emu_op *kb_park_all(kb_crew *c, const kb_emu_op *op) /* A step's result. */
{
    kb_park(c, c->frame, op, c->lanes);
    return NULL;
}

/* ---- frames.c */

kb_emu_frame *kb_frame_new(kb_crew *c, const kb_routine_code *code, kb_emu_frame *caller,
                           kb_lanes lanes);

KB_INLINE void kb_clear_unassigned(kb_emu_frame *frame)
{
    KB_EACH (slot, frame->code->unassigned)
        kb_set_uniform((kb_register *)(frame->file + *slot), 0, true);
}

/* Both take lanes that are current. They leave the thread, or return to the caller. */
void kb_exit(kb_crew *c, const kb_lanes *lanes);
void kb_return(kb_crew *c, const kb_lanes *lanes);

/* ---- barriers.c and warps.c. These release whoever waited only for lanes that have exited. */

void kb_recheck_barriers(kb_crew *c, const kb_lanes *exited);
void kb_recheck_meetings(kb_crew *c);
kb_meetings *kb_meetings_of(kb_crew *c);

/* ---- grid.c and worker.c */

/* Gives the tail launches that the grid made, even if it failed. */
kb_error *kb_run_grid(const kb_emu_launch *launch, int depth, struct kb_child_launch **tails);
void kb_work_on(void *grid);
void kb_look_around(kb_emu_worker *w); /* Stops the worker if the launch has been stopped. */

/* ---- children.c: launches by kernels. */

/* Returns the address of a buffer for the launch's parameters. */
uint64_t kb_child_prepare(kb_crew *c, uint64_t kernel, kb_guest_shape shape);
void kb_child_start(kb_crew *c, uint64_t buffer, bool is_tail);
kb_error *kb_run_with_tails(const kb_emu_launch *launch, int depth);
void kb_drop_children(kb_emu_worker *w);

/* ---- regions.c */

void kb_forget_allocation(kb_emu_worker *w, uint64_t address); /* It has been made or freed. */

/* ---- faults.c */

typedef struct kb_phrase {
    char text[512];
} kb_phrase;

/* Fails the launch, and leaves the worker by longjmp. With NULL, the grid's error is left alone. */
_Noreturn void kb_fail(kb_emu_worker *w, kb_error *err);
/* The user's line for an operation: its own, or else that of the nearest call. It may be NULL. */
const kb_site *kb_site_of(const kb_emu_frame *frame, const kb_emu_op *op);
kb_phrase kb_at_site(const kb_site *site); /* " at file:line", or "". */
kb_phrase kb_thread_phrase(const kb_emu_grid *grid, uint64_t block, size_t thread);
kb_phrase kb_lane_phrase(const kb_crew *c, size_t lane);
/* Fails with "`fault` at file:line: thread (...) of block (...) " and then the formatted text. */
KB_COLD KB_PRINTF(6) _Noreturn void kb_lane_fails(kb_crew *c, const kb_emu_op *op, size_t lane,
                                                  kb_code code, const char *fault,
                                                  const char *format, ...);
kb_error *kb_deadlock(const kb_team *team); /* For a team in which no lane can ever run. */

static inline kb_guest_dim3 kb_place_in(kb_guest_dim3 size, uint64_t number)
{
    if (number < size.x) return (kb_guest_dim3){(unsigned)number};
    uint64_t line = number / size.x; // NOLINT(*.DivideZero): no launch is empty.
    return (kb_guest_dim3){(unsigned)(number % size.x), (unsigned)(line % size.y),
                           (unsigned)(line / size.y)};
}
