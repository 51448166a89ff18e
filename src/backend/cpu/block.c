#include "backend/cpu/block.h"

#include <assert.h>
#include <stdlib.h>

#include "backend/host.h"

#ifdef __SANITIZE_ADDRESS__
void __asan_unpoison_memory_region(const volatile void *start, size_t size);
#else
#define __asan_unpoison_memory_region(start, size) ((void)0)
#endif

enum {
    LANES = 32,
    /* A GPU thread has at most 512 KiB of local memory, so only runaway recursion overflows. */
    STACK_SIZE = 640 << 10,
    GUARD_SIZE = 64 << 10,
    /* A guard costs two of the process's 65,530 mappings. */
    GUARD_BUDGET = 8192,
    LOOP_STACK = 0 /* The plain loop's; the thread that first waits keeps it. */
};

static const size_t STACKS_SIZE = (size_t)KB_CPU_MAX_THREADS * STACK_SIZE;

/* Sets of lanes. */
typedef struct warp {
    unsigned live, unstarted, ready;
    unsigned at_barrier, exchanging, converging;
    unsigned long long values[LANES]; /* Of the last exchange. */
} warp;

typedef struct lane_state {
    kb_os_fiber fiber;
    unsigned long long value; /* What it offers, or the site where it converges. */
    unsigned mask;            /* The lanes that it waits for, and then those that came. */
} lane_state;

typedef struct worker {
    char *stacks, *shared;
    unsigned stacks_made, guards, free_count;
    unsigned free_stacks[KB_CPU_MAX_THREADS];
    kb_os_fiber home, loop;

    kb_grid *grid;                                /* NULL between launches. */
    uint64_t next_block, end_block, ended_blocks; /* Its batch, and how many it has not reported. */
    kb_guest_row row;
    bool has_fibers, left_barrier;
    unsigned loop_thread, starting_thread, starting_stack;
    unsigned warp_count, warp_at;
    unsigned votes, last_votes, last_arrived;
    warp warps[KB_CPU_MAX_THREADS / LANES];
    lane_state threads[KB_CPU_MAX_THREADS];
} worker;

static _Thread_local worker *self;
static atomic_uint guards_in_use;

static void destroy_worker(void *value)
{
    worker *w = value;
    atomic_fetch_sub(&guards_in_use, w->guards);
    kb_os_unreserve(w->stacks, STACKS_SIZE);
    kb_os_unreserve(w->shared, KB_CPU_MAX_SHARED);
    free(w);
    self = NULL;
}

static worker *own_worker(void)
{
    if (self) return self;
    worker *w = calloc(1, sizeof *w);
    if (!w) return NULL;
    w->stacks = kb_os_reserve(STACKS_SIZE);
    w->shared = kb_os_reserve(KB_CPU_MAX_SHARED);
    if (!w->stacks || !w->shared) {
        destroy_worker(w);
        return NULL;
    }
    kb_os_at_thread_exit(destroy_worker, w);
    return self = w;
}

static void start_fiber(worker *w, kb_os_fiber *fiber, unsigned stack, void (*body)(void))
{
    char *bottom = w->stacks + (size_t)stack * STACK_SIZE;
    for (; w->stacks_made <= stack; w->stacks_made++) {
        if (w->stacks_made && atomic_load(&guards_in_use) >= GUARD_BUDGET) continue;
        kb_os_forbid(w->stacks + (size_t)w->stacks_made * STACK_SIZE, GUARD_SIZE);
        atomic_fetch_add(&guards_in_use, 1);
        w->guards++;
    }
    /* Staggered, or the tips of all stacks would compete for the same cache sets. */
    size_t size = STACK_SIZE - GUARD_SIZE - (size_t)(stack % 64) * 448;
    __asan_unpoison_memory_region(bottom + STACK_SIZE - GUARD_SIZE,
                                  GUARD_SIZE); /* Frames never returned from. */
    kb_os_fiber_init(fiber, bottom + GUARD_SIZE + size, size, body);
}

static unsigned lowest(unsigned lanes) { return (unsigned)__builtin_ctz(lanes); }

/* The lanes of `among` that wait as the lowest of them does. */
static unsigned alike(const lane_state *lanes, unsigned among, bool by_site)
{
    const lane_state *first = &lanes[lowest(among)];
    unsigned group = 0;
    for (; among; among &= among - 1) {
        const lane_state *lane = &lanes[lowest(among)];
        if (by_site ? lane->value == first->value : lane->mask == first->mask)
            group |= 1U << lowest(among);
    }
    return group;
}

static void release(warp *v, lane_state *lanes, unsigned group)
{
    v->ready |= group;
    v->exchanging &= ~group;
    v->converging &= ~group;
    for (unsigned rest = group; rest; rest &= rest - 1) {
        v->values[lowest(rest)] = lanes[lowest(rest)].value;
        lanes[lowest(rest)].mask = group;
    }
}

/* With no lane of the warp able to run, lets go each group that is complete. */
static void release_groups(warp *v, lane_state *lanes)
{
    for (unsigned rest = v->exchanging, group; rest; rest &= ~group) {
        group = alike(lanes, rest, false);
        if (!(lanes[lowest(group)].mask & v->live & ~group)) release(v, lanes, group);
    }
    /* Lanes that just left an exchange may yet reach the same site. */
    if (!v->ready)
        while (v->converging) release(v, lanes, alike(lanes, v->converging, true));
}

static const unsigned NONE = ~0U;

static unsigned next_thread(worker *w)
{
    for (;;) {
        for (; w->warp_at < w->warp_count; w->warp_at++) {
            warp *v = &w->warps[w->warp_at];
            if (!v->ready && w->left_barrier) continue;
            if (!v->ready && (v->exchanging | v->converging))
                release_groups(v, &w->threads[(size_t)w->warp_at * LANES]);
            if (v->ready) {
                unsigned lane = lowest(v->ready);
                v->ready &= v->ready - 1;
                return w->warp_at * LANES + lane;
            }
            if (v->exchanging)
                kb_block_fail(kb_errorf(KB_ERR_DEVICE,
                                        "deadlock in block (%u, %u, %u): thread %u is in a warp "
                                        "operation whose mask names lanes that wait elsewhere",
                                        w->row.block.x, w->row.block.y, w->row.block.z,
                                        w->warp_at * LANES + lowest(v->exchanging)));
        }
        w->warp_at = 0;
        if (w->left_barrier) {
            w->left_barrier = false;
            continue;
        }
        /* Every live thread is at the barrier. */
        w->last_arrived = 0;
        for (unsigned i = 0; i < w->warp_count; i++) {
            w->last_arrived += (unsigned)__builtin_popcount(w->warps[i].at_barrier);
            w->warps[i].ready = w->warps[i].at_barrier;
            w->warps[i].at_barrier = 0;
        }
        if (!w->last_arrived) return NONE;
        w->last_votes = w->votes;
        w->votes = 0;
        w->left_barrier = true;
    }
}

static bool take_unstarted(worker *w, unsigned index)
{
    unsigned *unstarted = &w->warps[index / LANES].unstarted, bit = 1U << index % LANES;
    bool was = *unstarted & bit;
    *unstarted &= ~bit;
    return was;
}

static void run_threads(void);

/* Suspends the caller into `from`. Once all threads have ended, the plain loop goes on. */
static void switch_to(worker *w, kb_os_fiber *from, unsigned next)
{
    kb_os_fiber *to = next == NONE ? &w->loop : &w->threads[next].fiber;
    if (next != NONE && take_unstarted(w, next)) {
        w->starting_thread = next;
        w->starting_stack = w->free_count ? w->free_stacks[--w->free_count] : w->stacks_made;
        start_fiber(w, to, w->starting_stack, run_threads);
    }
    if (to != from) kb_os_fiber_switch(from, to);
}

static unsigned end_thread(worker *w, unsigned index)
{
    w->warps[index / LANES].live &= ~(1U << index % LANES);
    return next_thread(w);
}

/* A fiber's body. When its thread ends it takes on an unstarted one, whose stack is thus warm. */
static void run_threads(void)
{
    worker *w = self;
    unsigned index = w->starting_thread, stack = w->starting_stack;
    kb_guest_row row = w->row;
    kb_guest_dim3 block = row.shape->block;
    do {
        row.first =
            (kb_guest_dim3){index % block.x, index / block.x % block.y, index / block.x / block.y};
        row.end_x = row.first.x + 1;
        w->grid->launch->function(w->grid->launch->closure, &row);
        index = end_thread(w, index);
    } while (index != NONE && take_unstarted(w, index));
    w->free_stacks[w->free_count++] = stack;
    kb_os_fiber ended;
    switch_to(w, &ended, index);
}

static unsigned lanes_below(unsigned count, unsigned warp_index)
{
    unsigned first = warp_index * LANES;
    return count <= first ? 0 : count - first >= LANES ? ~0U : (1U << (count - first)) - 1;
}

/* Returns the caller's warp. The threads before the first to wait have all ended. */
static warp *begin_wait(unsigned index)
{
    worker *w = self;
    if (!kb_block_is_running()) {
        kb_host_escape(KB_GUEST_UNSUPPORTED, 0, "host code called a barrier or a warp operation");
        abort();
    }
    assert(index < KB_CPU_MAX_THREADS);
    if (!w->has_fibers) {
        kb_guest_dim3 block = w->row.shape->block;
        unsigned count = block.x * block.y * block.z;
        w->has_fibers = true;
        w->left_barrier = false;
        w->loop_thread = index;
        w->warp_count = (count + LANES - 1) / LANES;
        w->warp_at = w->votes = 0;
        for (unsigned i = 0; i < w->warp_count; i++) {
            warp *v = &w->warps[i];
            v->live = lanes_below(count, i) & ~lanes_below(index, i);
            v->ready = v->unstarted = v->live & ~lanes_below(index + 1, i);
            v->at_barrier = v->exchanging = v->converging = 0;
        }
    }
    return &w->warps[index / LANES];
}

static unsigned wait_for_warp(unsigned index, unsigned mask, unsigned long long value)
{
    lane_state *own = &self->threads[index];
    own->mask = mask;
    own->value = value;
    switch_to(self, &own->fiber, next_thread(self));
    return own->mask;
}

unsigned kb_block_barrier(unsigned thread, int predicate, unsigned *out_arrived)
{
    begin_wait(thread)->at_barrier |= 1U << thread % LANES;
    worker *w = self;
    w->votes += predicate != 0;
    switch_to(w, &w->threads[thread].fiber, next_thread(w));
    if (out_arrived) *out_arrived = w->last_arrived;
    return w->last_votes;
}

unsigned kb_block_exchange(unsigned thread, unsigned mask, unsigned long long value,
                           const unsigned long long **out_values)
{
    warp *v = begin_wait(thread);
    v->exchanging |= 1U << thread % LANES;
    if (out_values) *out_values = v->values;
    return wait_for_warp(thread, mask, value);
}

unsigned kb_block_converge(unsigned thread, unsigned long long site)
{
    begin_wait(thread)->converging |= 1U << thread % LANES;
    return wait_for_warp(thread, 0, site);
}

static void run_block(worker *w, uint64_t number)
{
    const kb_guest_shape *shape = &w->grid->launch->shape;
    kb_guest_row *row = &w->row;
    uint64_t line = number / shape->grid.x;
    *row = (kb_guest_row){shape,
                          {(unsigned)(number % shape->grid.x), (unsigned)(line % shape->grid.y),
                           (unsigned)(line / shape->grid.y)},
                          .end_x = shape->block.x};
    w->has_fibers = false;
    for (; row->first.z < shape->block.z && !w->has_fibers; row->first.z++)
        for (row->first.y = 0; row->first.y < shape->block.y && !w->has_fibers; row->first.y++)
            w->grid->launch->function(w->grid->launch->closure, row);
    if (w->has_fibers) switch_to(w, &w->loop, end_thread(w, w->loop_thread));
}

/* The plain loop is a fiber too, so that any failure can simply switch home. */
static void run_blocks(void)
{
    worker *w = self;
    kb_grid *grid = w->grid;
    while (
        !atomic_load_explicit(&grid->error, memory_order_relaxed) &&
        (w->next_block < w->end_block || kb_grid_next_batch(grid, &w->next_block, &w->end_block))) {
        run_block(w, w->next_block++);
        w->ended_blocks++;
    }
    kb_os_fiber_switch(&w->loop, &w->home);
}

void kb_blocks_run(kb_grid *grid, uint64_t first, uint64_t end)
{
    worker *w = own_worker();
    if (!w) {
        kb_grid_fail(grid, kb_error_no_memory());
        kb_grid_note_ended(grid, 0);
        return;
    }
    w->grid = grid;
    w->next_block = first;
    w->end_block = end;
    w->ended_blocks = 0;
    start_fiber(w, &w->loop, LOOP_STACK, run_blocks);
    /* A failed launch leaves stacks taken, so each launch starts with all of them free. */
    for (w->free_count = 0; w->free_count + 1 < w->stacks_made; w->free_count++)
        w->free_stacks[w->free_count] = w->stacks_made - 1 - w->free_count;
    kb_os_fiber_switch(&w->home, &w->loop);
    w->grid = NULL;
    kb_grid_note_ended(grid, w->ended_blocks);
}

void kb_block_grid_barrier(void)
{
    worker *w = self;
    uint64_t first = w->next_block;
    kb_grid_note_ended(w->grid, w->ended_blocks);
    w->ended_blocks = 0;
    w->next_block = w->end_block;
    if (!kb_grid_barrier(w->grid, first, w->end_block)) kb_block_fail(NULL);
}

kb_grid *kb_block_grid(void) { return self->grid; }

bool kb_block_is_running(void) { return self && self->grid; }

void kb_block_fail(kb_error *err)
{
    kb_grid_fail(self->grid, err);
    kb_os_fiber abandoned;
    kb_os_fiber_switch(&abandoned, &self->home);
    __builtin_unreachable();
}

int kb_block_is_private(size_t address)
{
    return !kb_block_is_running() || address - (size_t)self->stacks < STACKS_SIZE;
}

void *kb_block_dynamic_shared(void)
{
    worker *w = own_worker();
    if (!w) kb_host_abandon(kb_error_no_memory());
    return w ? w->shared : NULL;
}
