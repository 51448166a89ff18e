#include "backend/cpu/watch.h"

#include <stdlib.h>

#include "backend/cpu/block.h"
#include "backend/cpu/check/check.h"
#include "backend/cpu/lockstep.h"

struct kb_access_hooks {
    unsigned polls;
    const void *warp_sites[KB_CPU_MAX_THREADS]; /* Of each thread's last exchange. */
    kb_tracker tracker;                         /* Used only by a checked launch. */
    kb_lockstep lockstep;
};

kb_error *kb_watch_deadlock(const kb_worker *w, unsigned thread)
{
    return kb_errorf(w->grid->checker ? KB_ERR_CHECK : KB_ERR_DEVICE,
                     "deadlock%s: %s is in a warp operation whose mask, 0x%08x, names lanes that "
                     "wait elsewhere",
                     kb_site_at(w, w->watch ? w->watch->warp_sites[thread] : NULL).text,
                     kb_thread_name(w, thread, w->row.block).text, w->lanes[thread].mask);
}

/* NULL unless a checked kernel is running. */
static kb_tracker *tracker_of(const kb_worker *w)
{
    return w && w->watch && w->grid->checker ? &w->watch->tracker : NULL;
}

/* The stacks of the checked worker that began last. Their last word leads to its tracker: finding a
 * variable of the thread's own would take a third of a hook's time. */
static _Atomic(char *) likely_stacks;

static kb_tracker **tracker_in(char *stacks)
{
    return (kb_tracker **)(stacks + KB_STACKS_SIZE) - 1;
}

static inline kb_tracker *likely_tracker(void) /* The caller's, or NULL. */
{
    char *stacks = atomic_load_explicit(&likely_stacks, memory_order_relaxed);
    bool is_own = (uintptr_t)__builtin_dwarf_cfa() - (uintptr_t)stacks < KB_STACKS_SIZE;
    return is_own && stacks ? *tracker_in(stacks) : NULL;
}

bool kb_watch_begin(kb_worker *w)
{
    const kb_host_code *library = w->grid->launch->library;
    if (!library || !library->binary->watching) return true;
    if (!(w->watch = calloc(1, sizeof *w->watch))) return false;
    if (!tracker_of(w)) return true;
    kb_tracker_begin(*tracker_in(w->stacks) = tracker_of(w), w);
    atomic_store(&likely_stacks, w->stacks);
    return true;
}

void kb_watch_end(kb_worker *w)
{
    if (!w->watch) return;
    atomic_compare_exchange_strong(&likely_stacks, &(char *){w->stacks}, NULL);
    if (tracker_of(w)) kb_tracker_end(tracker_of(w));
    free(w->watch);
    w->watch = NULL;
}

void kb_watch_pause(kb_worker *w, bool at_grid_barrier)
{
    if (tracker_of(w)) kb_tracker_pause(tracker_of(w), at_grid_barrier);
}

void kb_watch_resume(kb_worker *w, bool at_grid_barrier)
{
    if (tracker_of(w)) kb_tracker_resume(tracker_of(w), at_grid_barrier);
}

void kb_watch_settle(kb_worker *w)
{
    if (tracker_of(w)) kb_tracker_settle(tracker_of(w));
}

bool kb_watch_may_yield(kb_worker *w) { return kb_lockstep_may_yield(w, &w->watch->lockstep); }

void kb_watch_block_began(kb_worker *w, uint64_t number)
{
    kb_lockstep_sync_all(&w->watch->lockstep);
    if (tracker_of(w)) kb_tracker_block_began(tracker_of(w), number);
}

void kb_watch_barrier_left(kb_worker *w)
{
    kb_lockstep_sync_all(&w->watch->lockstep);
    if (tracker_of(w)) kb_tracker_barrier_left(tracker_of(w));
}

void kb_watch_group_left(kb_worker *w, unsigned warp, unsigned lanes)
{
    for (unsigned rest = lanes; rest; rest &= rest - 1)
        kb_lockstep_sync(&w->watch->lockstep, warp * KB_LANES + kb_lowest_lane(rest));
    if (tracker_of(w)) kb_tracker_group_left(tracker_of(w), warp, lanes);
}

static void poll_now_and_then(kb_worker *w, const void *address, size_t size)
{
    unsigned long long bits = 0;
    if (++w->watch->polls % KB_GUEST_POLL_INTERVAL) return;
    if (w->watch->lockstep.threads[w->thread].read == address) /* So it can be read. */
        memcpy(&bits, address, kb_least(size, sizeof bits));
    kb_block_poll(w->thread, (uintptr_t)address + bits * KB_GUEST_POLL_FACTOR);
}

__attribute__((noinline)) static void access_in_general(const void *address, size_t size,
                                                        unsigned kind, const void *site)
{
    kb_worker *w = kb_own_worker;
    if (!w || !w->watch) {
        kb_checked_host_access(address, size, kind, site);
        return;
    }
    if (kb_worker_stacks_hold(w, address)) return;
    if (kind == (KB_GUEST_READ | KB_GUEST_VOLATILE)) poll_now_and_then(w, address, size);
    if (tracker_of(w)) kb_tracker_access(address, size, kind, site, tracker_of(w));
    if (kind & KB_GUEST_ATOMIC) kb_lockstep_atomic(w, &w->watch->lockstep, address, kind);
    if (kind & KB_GUEST_VOLATILE) kb_lockstep_access(w, &w->watch->lockstep, address, kind, site);
}

void kb_watch_access(const void *address, size_t size, unsigned kind, const void *site)
{
    kb_tracker *tracker = likely_tracker();
    if (tracker && kind <= KB_GUEST_WRITE)
        kb_tracker_access(address, size, kind, site, tracker);
    else
        access_in_general(address, size, kind, site);
}

__attribute__((noinline)) static void notice_in_general(kb_guest_event event, const char *text,
                                                        long long number, const void *site)
{
    kb_worker *w = kb_own_worker;
    if (w && w->watch && event == KB_GUEST_EXCHANGE) w->watch->warp_sites[w->thread] = site;
    if (tracker_of(w)) kb_tracker_notice(tracker_of(w), event, text, number, site);
}

void kb_watch_notice(kb_guest_event event, const char *text, long long number, const void *site)
{
    kb_tracker *tracker = likely_tracker();
    if (tracker && event != KB_GUEST_EXCHANGE)
        kb_tracker_notice(tracker, event, text, number, site);
    else
        notice_in_general(event, text, number, site);
}
