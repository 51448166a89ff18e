#include "backend/cpu/native/watch.h"

#include <stdlib.h>

#include "backend/cpu/native/block.h"
#include "backend/cpu/native/lockstep.h"

struct kb_access_hooks {
    unsigned polls;
    const void *warp_sites[KB_CPU_MAX_THREADS]; /* Of each thread's last exchange. */
    kb_lockstep lockstep;
};

kb_error *kb_watch_deadlock(const kb_worker *w, unsigned thread)
{
    return kb_errorf(KB_ERR_DEVICE,
                     "deadlock%s: %s is in a warp operation whose mask, 0x%08x, names lanes that "
                     "wait elsewhere",
                     kb_site_at(w, w->watch ? w->watch->warp_sites[thread] : NULL).text,
                     kb_thread_name(w, thread, w->row.block).text, w->lanes[thread].mask);
}

bool kb_watch_begin(kb_worker *w)
{
    const kb_host_code *library = w->grid->launch->library;
    return !library || !library->binary->watching || (w->watch = calloc(1, sizeof *w->watch));
}

void kb_watch_end(kb_worker *w)
{
    free(w->watch);
    w->watch = NULL;
}

bool kb_watch_may_yield(kb_worker *w) { return kb_lockstep_may_yield(w, &w->watch->lockstep); }

void kb_watch_all_met(kb_worker *w) { kb_lockstep_sync_all(&w->watch->lockstep); }

void kb_watch_group_left(kb_worker *w, unsigned warp, unsigned lanes)
{
    for (unsigned rest = lanes; rest; rest &= rest - 1)
        kb_lockstep_sync(&w->watch->lockstep, warp * KB_LANES + kb_lowest_lane(rest));
}

static void poll_now_and_then(kb_worker *w, const void *address, size_t size)
{
    unsigned long long bits = 0;
    if (++w->watch->polls % KB_GUEST_POLL_INTERVAL) return;
    if (w->watch->lockstep.threads[w->thread].read == address) /* So it can be read. */
        memcpy(&bits, address, kb_least(size, sizeof bits));
    kb_block_poll(w->thread, (uintptr_t)address + bits * KB_GUEST_POLL_FACTOR);
}

void kb_watch_access(const void *address, size_t size, unsigned kind, const void *site)
{
    kb_worker *w = kb_own_worker;
    if (!w || !w->watch || kb_worker_stacks_hold(w, address)) return;
    if (kind == (KB_GUEST_READ | KB_GUEST_VOLATILE)) poll_now_and_then(w, address, size);
    if (kind & KB_GUEST_ATOMIC) kb_lockstep_atomic(w, &w->watch->lockstep, address, kind);
    if (kind & KB_GUEST_VOLATILE) kb_lockstep_access(w, &w->watch->lockstep, address, kind, site);
}

void kb_watch_notice(kb_guest_event event, const char *text, long long number, const void *site)
{
    (void)text, (void)number;
    kb_worker *w = kb_own_worker;
    if (w && w->watch && event == KB_GUEST_EXCHANGE) w->watch->warp_sites[w->thread] = site;
}
