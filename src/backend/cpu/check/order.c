/* What orders two threads' accesses, and the faults in how threads wait.
 *
 * Barriers and warp operations are followed exactly. A fence and an atomic are not matched by their
 * address: an access is ordered before a thread if its warp has fenced since, and that thread has
 * since read anything atomically. So this can miss a race, but reports none that is not there. */
#include "backend/cpu/block.h"
#include "backend/cpu/check/check.h"
#include "backend/cpu/cpu.h"

static void raise_to(uint64_t *time, uint64_t other)
{
    if (*time < other) *time = other;
}

static uint64_t tick(const kb_tracker *t) { return t->checker->clock += KB_TICK; }

void kb_tracker_begin(kb_tracker *t, kb_worker *w)
{
    t->worker = w;
    t->checker = w->grid->checker;
    t->grid_time = KB_TICK; /* An empty mark is before all. */
    kb_os_lock(&t->checker->turn);
}

void kb_tracker_end(kb_tracker *t)
{
    if (t->doubt.area) memcpy(t->doubt.address, t->doubt.before, t->doubt.size);
    kb_os_unlock(&t->checker->turn);
}

/* The last block to reach a grid's barrier sets its time. None is ever two barriers ahead. */
void kb_tracker_pause(kb_tracker *t, bool at_grid_barrier)
{
    if (at_grid_barrier) t->checker->grid_barriers[++t->grid_barriers % 2] = tick(t);
    kb_os_unlock(&t->checker->turn);
}

void kb_tracker_resume(kb_tracker *t, bool at_grid_barrier)
{
    kb_os_lock(&t->checker->turn);
    if (at_grid_barrier) t->grid_time = t->checker->grid_barriers[t->grid_barriers % 2];
}

/* The other times are all from before this, so they need no clearing. */
void kb_tracker_block_began(kb_tracker *t, uint64_t number)
{
    t->block = (uint32_t)number;
    t->block_time = t->barrier_time = tick(t);
    t->all_acquired = t->last_acquired = 0;
    t->skipper = 0;
}

KB_COLD static void diverged(const kb_tracker *t, unsigned other, const char *does,
                             const void *site)
{
    const kb_worker *w = t->worker;
    kb_block_fail(kb_errorf(KB_ERR_CHECK,
                            "divergent barrier%s: %s waits there, but %s %s%s. Every thread of a "
                            "block that has not returned must reach the same __syncthreads()",
                            kb_site_at(w, t->barrier_site).text,
                            kb_thread_name(w, t->barrier_thread, w->row.block).text,
                            kb_thread_name(w, other, w->row.block).text, does,
                            kb_site_at(w, site).text));
}

static void reach_barrier(kb_tracker *t, const void *site)
{
    const kb_host_code *library = t->checker->launch->library;
    if (!t->barrier_site) {
        t->barrier_site = site;
        t->barrier_thread = t->worker->thread;
    }
    if (site == t->barrier_site) return;
    /* The compiler may have made two copies of one. */
    kb_line first = kb_site_line(library, t->barrier_site), own = kb_site_line(library, site);
    if (first.line && own.line && !kb_lines_equal(first, own))
        diverged(t, t->worker->thread, "waits at another", site);
}

void kb_tracker_barrier_left(kb_tracker *t)
{
    if (t->skipper) diverged(t, t->skipper - 1, "went past it to the kernel's end", NULL);
    t->barrier_site = NULL;
    t->barrier_time = tick(t);
    t->all_acquired = t->last_acquired;
}

static void check_mask(const kb_tracker *t, unsigned mask, const void *site)
{
    const kb_worker *w = t->worker;
    if (!(mask >> w->thread % KB_LANES & 1))
        kb_block_fail(kb_errorf(KB_ERR_CHECK,
                                "divergent warp operation%s: %s is not in its own mask, 0x%08x",
                                kb_site_at(w, site).text, kb_running_thread_name(w).text, mask));
}

void kb_tracker_group_left(kb_tracker *t, unsigned warp, unsigned lanes)
{
    uint64_t now = tick(t), acquired = 0, times[KB_LANES] = {0};
    bool is_whole = lanes == t->worker->warps[warp].live;
    if (is_whole) t->warp_times[warp] = now;
    for (unsigned rest = lanes; rest; rest &= rest - 1) {
        unsigned thread = warp * KB_LANES + kb_lowest_lane(rest);
        raise_to(&acquired, t->acquired[thread]);
        for (unsigned i = 0; !is_whole && i < KB_LANES; i++)
            raise_to(&times[i], lanes >> i & 1 ? now : t->lane_times[thread][i]);
    }
    for (unsigned rest = lanes; rest; rest &= rest - 1) {
        unsigned thread = warp * KB_LANES + kb_lowest_lane(rest);
        t->acquired[thread] = acquired;
        if (!is_whole) memcpy(t->lane_times[thread], times, sizeof times);
    }
}

void kb_tracker_acquire(kb_tracker *t)
{
    t->last_acquired = t->acquired[t->worker->thread] = tick(t);
}

static void release(const kb_tracker *t, kb_release *to)
{
    to->all = t->barrier_time;
    to->warps[t->worker->thread / KB_LANES] = t->checker->clock;
}

static void fence(kb_tracker *t, bool for_device)
{
    kb_checker *checker = t->checker;
    tick(t);
    release(t, &t->in_block);
    if (!for_device) return;
    if (!kb_ranges_find(&checker->releases, t->block))
        kb_checker_insert(&checker->releases,
                          (kb_range){t->block, 1, kb_checker_alloc(checker, sizeof(kb_release))});
    release(t, kb_ranges_find(&checker->releases, t->block)->value);
}

bool kb_tracker_has_learnt_of(const kb_tracker *t, kb_mark earlier)
{
    unsigned thread = t->worker->thread, other = kb_mark_thread(earlier);
    if (earlier.block == t->block && other / KB_LANES == thread / KB_LANES &&
        earlier.stamp < t->lane_times[thread][other % KB_LANES])
        return true;
    uint64_t own = t->acquired[thread];
    if (earlier.stamp >= t->all_acquired && (earlier.stamp >= own || own < t->block_time))
        return false;
    if (kb_mark_kind(earlier) & (KB_GUEST_ATOMIC | KB_GUEST_VOLATILE)) return true;
    const kb_range *range = kb_ranges_find(&t->checker->releases, earlier.block);
    const kb_release *by = earlier.block == t->block ? &t->in_block : range ? range->value : NULL;
    return by && (earlier.stamp < by->all || earlier.stamp < by->warps[other / KB_LANES]);
}

KB_COLD static kb_error *misuse(const kb_worker *w, kb_guest_event event, const char *type,
                                long long number, const void *site)
{
    kb_site_name where = kb_site_at(w, site);
    kb_label who = kb_running_thread_name(w);
    if (event == KB_GUEST_BAD_INDEX)
        return kb_errorf(KB_ERR_CHECK, "overrun%s: %s uses the index %lld in an array of type %s",
                         where.text, who.text, number, type);
    if (event == KB_GUEST_MISALIGNED)
        return kb_errorf(
            KB_ERR_CHECK,
            "misaligned access%s: %s uses a %s that lies %lld bytes past a multiple of "
            "its alignment",
            where.text, who.text, type, number);
    return kb_errorf(
        KB_ERR_CHECK,
        "overrun%s: %s uses a value of type %s outside the variable that its pointer leads to",
        where.text, who.text, type);
}

__attribute__((noinline)) static void notice(kb_tracker *t, kb_guest_event event, const char *text,
                                             long long number, const void *site)
{
    if (t->doubt.area) kb_tracker_settle(t);
    switch (event) {
    case KB_GUEST_BLOCK_FENCE:
    case KB_GUEST_DEVICE_FENCE: fence(t, event == KB_GUEST_DEVICE_FENCE); break;
    case KB_GUEST_BARRIER: reach_barrier(t, site); break;
    case KB_GUEST_EXCHANGE: check_mask(t, (unsigned)number, site); break;
    case KB_GUEST_CONVERGE: break;
    case KB_GUEST_BODY_END: t->skipper = t->worker->thread + 1; break;
    case KB_GUEST_ALLOCATED:
    case KB_GUEST_FREED:
        kb_area_forget(t, text);
        if (text && kb_cpu_adopt((void *)text, (size_t)number) == KB_CPU_OUT_OF_MEMORY)
            kb_block_fail(kb_error_no_memory());
        break;
    default:
        /* Unless it is local or has reached another, this finds the variable and its size. */
        if (event == KB_GUEST_PAST_OBJECT && !kb_worker_stacks_hold(t->worker, (void *)number))
            kb_area_of(t, (void *)number, 1, 0, site);
        kb_block_fail(misuse(t->worker, event, text, number, site));
    }
}

/* Every thread ends, and only the first to do so matters. */
void kb_tracker_notice(kb_tracker *t, kb_guest_event event, const char *text, long long number,
                       const void *site)
{
    if (event != KB_GUEST_BODY_END || !t->skipper) notice(t, event, text, number, site);
}
