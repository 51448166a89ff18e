/* Blocks that spin on other blocks.
 *
 * A block has stalled if its threads keep seeing what they saw before. Each block that has casts
 * a vote, and a ballot ends when every running block has voted. Then each starts a thread for the
 * blocks that wait their turn; with none left to start, the launch soon fails. */
#include <stdlib.h>

#include "backend/cpu/native/block.h"
#include "backend/cpu/native/watch.h"

enum {
    STALL_NS = 200000,
    NAP_NS = 50000,
    WORK_NS = 50000000,  /* A block that goes so long without polling was computing. */
    LONG_NS = 1000000000 /* Nothing proves a block stalled that sees ever new values. */
};

static double patience(void)
{
    const char *setting = kb_os_variable("KERNBIND_SPIN_SECONDS");
    double seconds = setting ? strtod(setting, NULL) : 0;
    return seconds > 0 ? seconds : 10;
}

static bool is_news(kb_worker *w, unsigned long long seen)
{
    uint32_t *recent = w->spin.seen[w->thread], digest = (uint32_t)(seen ^ seen >> 32);
    for (size_t i = 0; i < KB_COUNT(*w->spin.seen); i++)
        if (recent[i] == digest) return false;
    memmove(recent + 1, recent, sizeof *w->spin.seen - sizeof *recent);
    *recent = digest;
    return true;
}

/* True if the thread used over 50 ms of CPU time (not just wall time) without polling. */
static bool has_worked(const struct kb_spin *spin, int64_t now)
{
    return now - spin->polled_at > WORK_NS && kb_os_thread_ns() - spin->used_at_nap > WORK_NS;
}

/* These three need the mutex. */
static bool add_thread(kb_worker *w)
{
    kb_grid *grid = w->grid;
    bool are_left =
        w->next_block < w->end_block || atomic_load(&grid->next_block) < grid->block_count;
    if (!are_left || atomic_load(&grid->running) >= kb_grid_most_resident()) return false;
    kb_grid_add_thread(grid, w->next_block, w->end_block);
    w->next_block = w->end_block;
    return true;
}

static void cancel_ballot(kb_grid *grid)
{
    grid->stall.ballot++;
    grid->stall.votes = 0;
    grid->stall.since = 0;
}

/* Returns for how long nothing has moved. */
static int64_t vote(kb_worker *w, int64_t now)
{
    kb_grid *grid = w->grid;
    if (w->spin.vote && w->spin.rounds_seen != grid->stall.rounds && add_thread(w))
        cancel_ballot(grid);
    w->spin.rounds_seen = grid->stall.rounds;
    grid->stall.votes += w->spin.vote != grid->stall.ballot + 1;
    w->spin.vote = grid->stall.ballot + 1;
    /* With no new vote too, since the block that had none may have ended. */
    if (grid->stall.votes + grid->arrived < atomic_load(&grid->running)) return 0;
    int64_t since = grid->stall.since ? grid->stall.since : now;
    cancel_ballot(grid);
    grid->stall.rounds++;
    return now - (grid->stall.since = since);
}

KB_COLD static kb_error *hang(const kb_worker *w)
{
    bool are_left = atomic_load(&w->grid->running) >= kb_grid_most_resident();
    return kb_errorf(
        KB_ERR_DEVICE,
        "deadlock: %s has spun for %g s on memory that no running thread changes%s. A launch here "
        "ends before its caller goes on, so it cannot wait for the host or a later launch; "
        "KERNBIND_SPIN_SECONDS sets the limit",
        kb_running_thread_name(w).text, patience(),
        are_left ? ", and no more blocks can run at once" : "");
}

void kb_spin_note(kb_worker *w, unsigned long long seen)
{
    kb_grid *grid = w->grid;
    struct kb_spin *spin = &w->spin;
    kb_error *err = kb_signals_interruption(grid->launch->call);
    if (err || atomic_load(&grid->error)) kb_block_fail(err);
    int64_t now = kb_os_steady_ns(), still = 0;
    bool has_ended = spin->ends != w->ends, begins_round = w->thread <= spin->last_thread;
    if (has_ended) spin->ended_at = now;
    if (is_news(w, seen) || has_ended || has_worked(spin, now)) spin->changed_at = now;
    spin->ends = w->ends;
    spin->last_thread = w->thread;
    spin->polled_at = now;
    bool has_stalled = now - spin->changed_at > STALL_NS, is_long = now - spin->ended_at > LONG_NS;
    unsigned running = atomic_load(&grid->running);
    /* A loop that computes while it watches a flag looks stalled too, so naps must not slow it
     * much. */
    bool may_nap = begins_round && now - spin->woke_at > STALL_NS / running;
    if (has_stalled ? !may_nap : !is_long && !spin->vote) return;

    kb_os_lock(&grid->mutex);
    if (has_stalled) {
        still = vote(w, now);
    } else {
        cancel_ballot(grid);
        spin->vote = 0;
        if (is_long) add_thread(w);
    }
    kb_os_unlock(&grid->mutex);
    if (is_long && !has_stalled) spin->ended_at = now;
    if ((double)still > patience() * 1e9) kb_block_fail(hang(w));
    if (!has_stalled && !is_long) return;
    kb_os_sleep((int64_t)NAP_NS * (1 + running / 8));
    spin->used_at_nap = kb_os_thread_ns();
    spin->woke_at = spin->polled_at = kb_os_steady_ns();
}
