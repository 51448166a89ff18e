#include "backend/cpu/native/block.h"

#include <assert.h>
#include <stdlib.h>

#include "backend/cpu/native/watch.h"

#ifdef KB_SANITIZE
void __asan_unpoison_memory_region(const volatile void *start, size_t size);
#else
#define __asan_unpoison_memory_region(start, size) ((void)0)
#endif

enum {
    GUARD_BUDGET = 8192,  /* A guard costs two of the process's 65,530 mappings. */
    MOST_IN_LOOP = 64,    /* Blocks, between two looks at whether the grid has failed. */
    MOST_RELEASES = 4096, /* In a row: such a warp may be waiting for another, so it yields. */
    MOST_HELD = 16,       /* Rounds for which converging lanes wait for those that have yielded. */
    LOOP_STACK = 0        /* The plain loop's; the thread that first waits keeps it. */
};

_Thread_local kb_worker *kb_own_worker;
static atomic_uint guards_in_use;

static void destroy_worker(void *value)
{
    kb_worker *w = value;
    kb_signals_dismiss(w);
    atomic_fetch_sub(&guards_in_use, w->guards);
    kb_os_unreserve(w->stacks, KB_STACKS_SIZE);
    kb_os_unreserve(w->shared, KB_CPU_MAX_SHARED);
    free(w);
    kb_own_worker = NULL;
}

static kb_worker *own_worker(void)
{
    if (kb_own_worker) return kb_own_worker;
    kb_worker *w = calloc(1, sizeof *w);
    if (!w) return NULL;
    w->stacks = kb_os_reserve(KB_STACKS_SIZE, false);
    w->shared = kb_os_reserve(KB_CPU_MAX_SHARED, false);
    if (!w->stacks || !w->shared) {
        destroy_worker(w);
        return NULL;
    }
    kb_signals_enrol(w);
    kb_os_at_thread_exit(destroy_worker, w);
    return kb_own_worker = w;
}

static void start_fiber(kb_worker *w, kb_os_fiber *fiber, unsigned stack, void (*body)(void))
{
    char *bottom = w->stacks + (size_t)stack * KB_STACK_SIZE;
    for (; w->stacks_made <= stack; w->stacks_made++) {
        char *guard = w->stacks + (size_t)w->stacks_made * KB_STACK_SIZE;
        if (w->stacks_made && atomic_load(&guards_in_use) >= GUARD_BUDGET) {
            kb_os_forbid_freely(guard, KB_GUARD_SIZE);
            continue;
        }
        kb_os_forbid(guard, KB_GUARD_SIZE);
        atomic_fetch_add(&guards_in_use, 1);
        w->guards++;
    }
    /* Staggered, or the tips of all stacks would compete for the same cache sets. */
    size_t size = KB_STACK_SIZE - KB_GUARD_SIZE - (size_t)(stack % 64) * 448;
    __asan_unpoison_memory_region(bottom + KB_STACK_SIZE - KB_GUARD_SIZE,
                                  KB_GUARD_SIZE); /* Frames never returned from. */
    kb_os_fiber_init(fiber, bottom + KB_GUARD_SIZE + size, size, body);
}

/* The lanes of `among` that wait as the lowest of them does. */
static unsigned alike(const kb_warp_lane *lanes, unsigned among, bool by_site)
{
    const kb_warp_lane *first = &lanes[kb_lowest_lane(among)];
    unsigned group = 0;
    for (; among; among &= among - 1) {
        const kb_warp_lane *lane = &lanes[kb_lowest_lane(among)];
        if (by_site ? lane->value == first->value : lane->mask == first->mask)
            group |= among & -among;
    }
    return group;
}

static void release(kb_worker *w, const kb_warp_lane *lanes, unsigned group)
{
    kb_warp *v = &w->warps[w->warp_at];
    v->ready |= group;
    v->exchanging &= ~group;
    v->converging &= ~group;
    for (unsigned rest = group; rest; rest &= rest - 1) {
        v->offers.values[kb_lowest_lane(rest)] = lanes[kb_lowest_lane(rest)].value;
        v->offers.groups[kb_lowest_lane(rest)] = group;
    }
    if (w->watch) kb_watch_group_left(w, w->warp_at, group);
}

/* With no lane of the current warp able to run, lets go each group that is complete. */
static void release_groups(kb_worker *w)
{
    kb_warp *v = &w->warps[w->warp_at];
    const kb_warp_lane *lanes = &w->lanes[(size_t)w->warp_at * KB_LANES];
    for (unsigned rest = v->exchanging, group; rest; rest &= ~group) {
        group = alike(lanes, rest, false);
        if (!(lanes[kb_lowest_lane(group)].mask & v->live & ~group)) release(w, lanes, group);
    }
    /* Lanes that just left an exchange may yet reach the same site. So may those that yielded,
     * unless they spin on these. */
    if (!v->ready && v->converging && (!v->yielded || ++v->held > MOST_HELD)) {
        v->held = 0;
        while (v->converging) release(w, lanes, alike(lanes, v->converging, true));
    }
    if (!v->ready && !v->yielded)
        kb_block_fail(kb_watch_deadlock(w, w->warp_at * KB_LANES + kb_lowest_lane(v->exchanging)));
    if (++w->releases < MOST_RELEASES) return;
    v->yielded |= v->ready;
    v->ready = 0;
}

static unsigned lanes_below(unsigned count, unsigned warp_index)
{
    unsigned first = warp_index * KB_LANES;
    return count <= first ? 0 : count - first >= KB_LANES ? ~0U : (1U << (count - first)) - 1;
}

/* With no thread able to run, readies those that yielded, or else those at the barrier. */
static bool begin_round(kb_worker *w)
{
    unsigned any = 0;
    for (kb_warp *v = w->warps; v < w->warps + w->warp_count; v++) {
        any |= v->ready = v->yielded;
        v->yielded = 0;
    }
    if (any) return true;
    for (kb_warp *v = w->warps; v < w->warps + w->warp_count; v++) {
        any |= v->ready = v->at_barrier;
        v->at_barrier = 0;
    }
    w->last_votes = w->votes;
    w->votes = 0;
    w->left_barrier = true;
    w->relay_end = w->is_whole ? w->thread_count - 1 : 0;
    if (any && w->watch) kb_watch_all_met(w);
    return any;
}

/* Moves on to a warp with a lane that is ready. False once all threads have ended. */
static bool find_ready_warp(kb_worker *w)
{
    for (;;) {
        for (; w->warp_at < w->warp_count; w->warp_at++) {
            const kb_warp *v = &w->warps[w->warp_at];
            if (!v->ready && !w->left_barrier && (v->exchanging | v->converging)) release_groups(w);
            if (v->ready) return true;
            w->releases = 0;
        }
        w->warp_at = 0;
        if (w->left_barrier)
            w->left_barrier = false;
        else if (!begin_round(w))
            return false;
    }
}

static const unsigned NONE = ~0U;

static unsigned take_ready(kb_worker *w, kb_warp *v)
{
    w->thread = w->warp_at * KB_LANES + kb_lowest_lane(v->ready);
    v->ready &= v->ready - 1;
    return w->thread;
}

static unsigned next_thread(kb_worker *w)
{
    return find_ready_warp(w) ? take_ready(w, &w->warps[w->warp_at]) : NONE;
}

static bool take_unstarted(kb_worker *w, unsigned index)
{
    unsigned *unstarted = &w->warps[index / KB_LANES].unstarted, bit = 1U << index % KB_LANES;
    bool was = *unstarted & bit;
    *unstarted &= ~bit;
    return was;
}

static void run_threads(void);

/* Suspends the caller into `from`. Once all threads have ended, the plain loop goes on. */
static void switch_to(kb_worker *w, kb_os_fiber *from, unsigned next)
{
    kb_os_fiber *to = next == NONE ? &w->loop : &w->fibers[next];
    if (next != NONE && take_unstarted(w, next)) {
        w->starting_stack = w->free_count ? w->free_stacks[--w->free_count] : w->stacks_made;
        start_fiber(w, to, w->starting_stack, run_threads);
    }
    if (to != from) kb_os_fiber_switch(from, to);
}

static inline void hand_over(kb_worker *w, unsigned from, unsigned to)
{
    w->thread = to;
    kb_os_fiber_prefetch(&w->fibers[(to + 2) % KB_CPU_MAX_THREADS]);
    kb_os_fiber_switch(&w->fibers[from], &w->fibers[to]);
}

__attribute__((noinline)) static void wait_in_general(kb_worker *w, unsigned index)
{
    switch_to(w, &w->fibers[index], next_thread(w));
}

/* Every wait ends in a tail call of the switch: a fiber then resumes straight in the kernel, with
 * no return for the processor to mispredict. */
static inline void wait(kb_worker *w, unsigned index)
{
    kb_warp *v = &w->warps[w->warp_at];
    if (v->ready && !v->unstarted)
        hand_over(w, index, take_ready(w, v));
    else
        wait_in_general(w, index);
}

/* Brings the warps up to date with a relay that has come as far as the running thread. */
static void end_relay(kb_worker *w)
{
    for (unsigned i = 0; i <= w->thread / KB_LANES; i++) {
        w->warps[i].at_barrier = lanes_below(w->thread, i);
        w->warps[i].ready &= ~lanes_below(w->thread + 1, i);
    }
    w->warp_at = w->thread / KB_LANES;
    w->relay_end = 0;
}

static unsigned end_thread(kb_worker *w, unsigned index)
{
    if (w->relay_end) end_relay(w);
    w->warps[index / KB_LANES].live &= ~(1U << index % KB_LANES);
    w->ends++;
    w->is_whole = false;
    return next_thread(w);
}

static void run_row(kb_worker *w, kb_guest_row *row)
{
    w->grid->launch->function(w->grid->launch->closure, row);
}

/* A fiber's body. When its thread ends it takes on an unstarted one, whose stack is thus warm. */
static void run_threads(void)
{
    kb_worker *w = kb_own_worker;
    unsigned index = w->thread, stack = w->starting_stack;
    kb_guest_row row = w->row;
    row.end_block_x = 0;
    do {
        row.first = kb_index_in(row.shape->block, index);
        row.end_x = row.first.x + 1;
        run_row(w, &row);
        index = end_thread(w, index);
    } while (index != NONE && take_unstarted(w, index));
    w->free_stacks[w->free_count++] = stack;
    kb_os_fiber ended;
    switch_to(w, &ended, index);
}

/* Counts the blocks that the plain loop has gone through by itself. */
static void catch_up(kb_worker *w)
{
    unsigned count = w->row.block.x - w->counted_x;
    w->counted_x += count;
    w->next_block += count;
    w->ended_blocks += count;
    w->ends += count;
}

/* The threads before the first to wait have all ended. */
__attribute__((noinline)) static kb_worker *begin_fibers(unsigned index)
{
    kb_worker *w = kb_running_worker();
    if (!w) {
        kb_host_escape(KB_GUEST_UNSUPPORTED, 0, "host code called a barrier or a warp operation");
        abort();
    }
    assert(index < KB_CPU_MAX_THREADS);
    catch_up(w);
    kb_guest_dim3 block = w->row.shape->block;
    unsigned count = w->thread_count = block.x * block.y * block.z;
    w->is_whole = !index;
    w->has_fibers = true;
    w->left_barrier = false;
    w->loop_thread = index;
    w->warp_count = (count + KB_LANES - 1) / KB_LANES;
    w->warp_at = w->votes = 0;
    for (unsigned i = 0; i < w->warp_count; i++) {
        kb_warp *v = &w->warps[i];
        v->live = lanes_below(count, i) & ~lanes_below(index, i);
        v->ready = v->unstarted = v->live & ~lanes_below(index + 1, i);
        v->at_barrier = v->exchanging = v->converging = v->yielded = v->held = 0;
    }
    return w;
}

static inline kb_worker *begin_wait(unsigned index)
{
    kb_worker *w = kb_own_worker;
    if (!w || !w->has_fibers) return begin_fibers(index);
    if (w->relay_end) end_relay(w);
    return w;
}

__attribute__((noinline)) static void barrier_in_general(unsigned thread, int predicate)
{
    kb_worker *w = begin_wait(thread);
    w->warps[thread / KB_LANES].at_barrier |= 1U << thread % KB_LANES;
    w->votes += predicate != 0;
    wait(w, thread);
}

void kb_block_barrier(void *worker, unsigned thread, int predicate)
{
    kb_worker *w = worker;
    if (w && thread < w->relay_end && !predicate)
        hand_over(w, thread, thread + 1);
    else
        barrier_in_general(thread, predicate);
}

unsigned kb_block_votes(void) { return kb_own_worker->last_votes; }

void kb_block_exchange(unsigned thread, unsigned mask, unsigned long long value,
                       const kb_guest_offers **out_offers)
{
    kb_worker *w = begin_wait(thread);
    w->warps[thread / KB_LANES].exchanging |= 1U << thread % KB_LANES;
    w->lanes[thread] = (kb_warp_lane){value, mask};
    *out_offers = &w->warps[thread / KB_LANES].offers;
    wait(w, thread);
}

void kb_block_converge(unsigned thread, unsigned long long site, const kb_guest_offers **out_offers)
{
    kb_worker *w = begin_wait(thread);
    w->warps[thread / KB_LANES].converging |= 1U << thread % KB_LANES;
    w->lanes[thread] = (kb_warp_lane){site};
    *out_offers = &w->warps[thread / KB_LANES].offers;
    wait(w, thread);
}

int kb_block_poll(unsigned thread, unsigned long long seen)
{
    kb_worker *w = kb_running_worker();
    if (!w) return false;
    if (!w->has_fibers && thread != w->polled_thread) { /* The plain loop is moving on. */
        w->polled_thread = thread;
        return false;
    }
    if (w->watch && !kb_watch_may_yield(w)) return false;
    w->thread = thread;
    begin_wait(thread)->warps[thread / KB_LANES].yielded |= 1U << thread % KB_LANES;
    kb_spin_note(w, seen);
    wait(w, thread);
    return true;
}

static void run_block(kb_worker *w, uint64_t number)
{
    const kb_guest_shape *shape = &w->grid->launch->shape;
    kb_guest_row *row = &w->row;
    *row = (kb_guest_row){shape, w, kb_index_in(shape->grid, number)};
    w->counted_x = row->block.x;
    /* Hooks must know the thread. A library that is still loading may have them. */
    bool is_singly = w->watch || !w->grid->launch->library;
    if (!is_singly && shape->block.y * shape->block.z == 1)
        row->end_block_x = (unsigned)kb_least(
            row->block.x + kb_least(w->end_block - number, MOST_IN_LOOP), shape->grid.x);
    w->thread = 0;
    w->polled_thread = NONE;
    if (w->watch) kb_watch_all_met(w);
    while (row->first.z < shape->block.z) {
        row->end_x = is_singly ? row->first.x + 1 : shape->block.x;
        run_row(w, row);
        if (w->has_fibers) break;
        w->thread += row->end_x - row->first.x;
        if ((row->first.x = row->end_x) < shape->block.x) continue;
        row->first.x = 0;
        if (++row->first.y < shape->block.y) continue;
        row->first.y = 0;
        row->first.z++;
    }
    if (w->has_fibers) switch_to(w, &w->loop, end_thread(w, w->loop_thread));
    catch_up(w);
    w->has_fibers = false;
    w->ends++;
}

/* The plain loop is a fiber too, so that any failure can simply switch home. */
static void run_blocks(void)
{
    kb_worker *w = kb_own_worker;
    kb_grid *grid = w->grid;
    while (
        !atomic_load_explicit(&grid->error, memory_order_relaxed) &&
        (w->next_block < w->end_block || kb_grid_next_batch(grid, &w->next_block, &w->end_block))) {
        run_block(w, w->next_block++);
        w->ended_blocks++;
    }
    kb_block_fail(NULL);
}

static void run_on(kb_worker *w)
{
    start_fiber(w, &w->loop, LOOP_STACK, run_blocks);
    /* A failed launch leaves stacks taken, so each launch starts with all of them free. */
    for (w->free_count = 0; w->free_count + 1 < w->stacks_made; w->free_count++)
        w->free_stacks[w->free_count] = w->stacks_made - 1 - w->free_count;
    atomic_store(&w->fault.interrupts, w->grid->launch->call->interrupts + 1);
    kb_os_fiber_switch(&w->home, &w->loop);
    atomic_store(&w->fault.interrupts, 0);
    if (w->fault.happened) kb_grid_fail(w->grid, kb_signals_fault(w));
    w->has_fibers = false;
    w->relay_end = 0;
}

void kb_blocks_run(kb_grid *grid, uint64_t first, uint64_t end)
{
    kb_worker *w = own_worker();
    atomic_fetch_add(&grid->running, 1);
    if (w) {
        w->grid = grid;
        w->next_block = first;
        w->end_block = end;
        w->ended_blocks = w->spin.vote = w->spin.rounds_seen = 0;
        w->ends++;
    }
    if (w && kb_watch_begin(w))
        run_on(w);
    else
        kb_grid_fail(grid, kb_error_no_memory());
    if (w) {
        kb_watch_end(w);
        w->grid = NULL;
    }
    atomic_fetch_sub(&grid->running, 1);
    kb_grid_note_ended(grid, w ? w->ended_blocks : 0);
}

void kb_block_grid_barrier(void)
{
    kb_worker *w = kb_own_worker;
    uint64_t first = w->next_block;
    kb_grid_note_ended(w->grid, w->ended_blocks);
    w->ended_blocks = 0;
    w->next_block = w->end_block;
    bool passed = kb_grid_barrier(w->grid, first, w->end_block);
    if (!passed) kb_block_fail(NULL);
}

void kb_block_fail(kb_error *err)
{
    kb_worker *w = kb_own_worker;
    if (err) kb_grid_fail(w->grid, err);
    kb_os_fiber abandoned;
    kb_os_fiber_switch(&abandoned, &w->home);
    __builtin_unreachable();
}

void *kb_block_dynamic_shared(void)
{
    kb_worker *w = own_worker();
    if (!w) kb_host_abandon(kb_error_no_memory());
    return w ? w->shared : NULL;
}
