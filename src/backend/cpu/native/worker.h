/* A thread of the system, as it runs blocks. The scheduler owns all but the last three members. */
#pragma once

#include "backend/cpu/native/grid.h"

enum {
    KB_LANES = 32,
    KB_WARPS = KB_CPU_MAX_THREADS / KB_LANES,
    /* A GPU thread has at most 512 KiB of local memory, so only runaway recursion overflows. An
     * odd number of pages spreads the tips over the cache of address translations. */
    KB_STACK_SIZE = 644 << 10,
    KB_GUARD_SIZE = 64 << 10, /* At the bottom of each. */
    /* The last is for signals and for watch.c, and keeps all other memory away from the rest. */
    KB_STACKS_SIZE = (KB_CPU_MAX_THREADS + 1) * KB_STACK_SIZE
};

typedef struct kb_warp { /* Sets of lanes. */
    unsigned live, unstarted, ready;
    unsigned at_barrier, exchanging, converging, yielded;
    unsigned held;          /* Not a set: for how many rounds the converging lanes have waited. */
    kb_guest_offers offers; /* Of the last exchange. */
} kb_warp;

typedef struct kb_warp_lane {
    unsigned long long value; /* What it offers, or the site where it converges. */
    unsigned mask;            /* The lanes that it waits for. */
} kb_warp_lane;

typedef struct kb_worker {
    char *stacks, *shared;
    unsigned stacks_made, guards, free_count;
    unsigned free_stacks[KB_CPU_MAX_THREADS];
    kb_os_fiber home, loop;

    kb_grid *grid;                                /* NULL between launches. */
    uint64_t next_block, end_block, ended_blocks; /* Its batch, and how many it has not reported. */
    uint64_t ends;                                /* Rises as blocks and their fibers end. */
    kb_guest_row row;
    bool has_fibers, left_barrier;
    /* When a whole block has left a barrier, each thread below `relay_end` that comes to the next
     * simply hands over to its successor, and the warps are left behind. It is 0 otherwise. */
    bool is_whole;
    unsigned thread_count, relay_end;
    unsigned thread; /* The one that runs; in a plain loop, known only if the library is watched. */
    unsigned loop_thread, starting_stack, polled_thread;
    unsigned counted_x; /* Of the block that `next_block` follows. */
    unsigned warp_count, warp_at;
    unsigned releases; /* Of groups, since that warp's turn began. */
    unsigned votes, last_votes;
    kb_warp warps[KB_WARPS];
    kb_os_fiber fibers[KB_CPU_MAX_THREADS];
    kb_warp_lane lanes[KB_CPU_MAX_THREADS];

    struct kb_access_hooks *watch; /* watch.c; NULL unless the library is watched. */
    struct kb_spin {               /* spin.c */
        uint64_t ends, vote, rounds_seen;
        int64_t polled_at, changed_at, ended_at, woke_at, used_at_nap;
        unsigned last_thread;
        uint32_t seen[KB_CPU_MAX_THREADS][4];
    } spin;
    struct kb_fault { /* signals.c */
        struct kb_worker *next;
        kb_os_thread thread;
        atomic_uint interrupts; /* Of its call, plus one; 0 between launches. */
        bool happened;
        kb_os_signal signal;
        const void *address, *code;
    } fault;
} kb_worker;

extern _Thread_local kb_worker *kb_own_worker;

static inline kb_worker *kb_running_worker(void)
{
    kb_worker *w = kb_own_worker;
    return w && w->grid ? w : NULL;
}

static inline bool kb_worker_stacks_hold(const kb_worker *w, const void *address)
{
    return (uintptr_t)address - (uintptr_t)w->stacks < KB_STACKS_SIZE;
}

static inline unsigned kb_lowest_lane(unsigned lanes) { return (unsigned)__builtin_ctz(lanes); }

static inline kb_guest_dim3 kb_index_in(kb_guest_dim3 size, uint64_t number)
{
    if (number < size.x) return (kb_guest_dim3){(unsigned)number};
    uint64_t line = number / size.x;
    return (kb_guest_dim3){(unsigned)(number % size.x), (unsigned)(line % size.y),
                           (unsigned)(line / size.y)};
}

/* spin.c. For a thread that may be waiting for another; it can sleep, or fail the block. */
void kb_spin_note(kb_worker *w, unsigned long long seen);

/* signals.c. Between the first two, faults and Ctrl-C stop kernels and not the process. */
void kb_signals_begin(kb_cpu_call *call);
void kb_signals_end(void);
void kb_signals_enrol(kb_worker *w);
void kb_signals_dismiss(kb_worker *w);
kb_error *kb_signals_interruption(const kb_cpu_call *call); /* NULL if there has been none. */
kb_error *kb_signals_fault(kb_worker *w);                   /* Words it, and forgets it. */
