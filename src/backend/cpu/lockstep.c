/* Refuses lanes that pass values through volatile memory with no __syncwarp(). They count on moving
 * in step, and here each runs on alone, so the result would be wrong. There are two signs:
 *
 * - A lane writes what another has already read, as in a reduction.
 * - A lane reads what another has already written, and itself writes elsewhere, as in a scan.
 *
 * A word that a thread spins on is a flag, which orders the lanes as a warp operation does. */
#include "backend/cpu/block.h"
#include "backend/cpu/watch.h"

static bool is_recent(const kb_worker *w, const kb_lockstep *l, kb_touch touch)
{
    return touch.time > l->all_synced && touch.time > l->threads[w->thread].synced;
}

static bool is_neighbours(const kb_worker *w, const kb_lockstep *l, kb_touch touch)
{
    return touch.thread != w->thread && touch.thread / KB_LANES == w->thread / KB_LANES &&
           is_recent(w, l, touch);
}

KB_COLD static void refuse(const kb_worker *w, const void *site, kb_touch other)
{
    kb_block_fail(kb_errorf(
        w->grid->checker ? KB_ERR_CHECK : KB_ERR_UNSUPPORTED,
        "%s%s: %s exchanges values with %s%s through volatile memory with no __syncwarp(); that "
        "needs lanes in lockstep, which no GPU since Volta promises. Put __syncwarp() between each "
        "write and the reads around it",
        w->grid->checker ? "race" : "the CPU back end cannot run this: the access",
        kb_site_at(w, site).text, kb_running_thread_name(w).text,
        kb_thread_name(w, other.thread, w->row.block).text, kb_site_at(w, other.site).text));
}

void kb_lockstep_access(kb_worker *w, kb_lockstep *l, const void *address, unsigned kind,
                        const void *site)
{
    struct kb_stepper *own = &l->threads[w->thread];
    struct kb_word *word = &l->words[(uintptr_t)address / 2 % KB_COUNT(l->words)];
    kb_touch touch = {++l->now, site, w->thread};
    if (word->address != address ||
        (word->read.time < l->all_synced && word->write.time < l->all_synced))
        *word = (struct kb_word){address};
    if (kind & KB_GUEST_READ) {
        word->is_flag |=
            own->read == address && own->reading.site == site && is_recent(w, l, own->reading);
        own->read = address;
        if (word->is_flag) kb_lockstep_sync(l, w->thread);
        own->reading = (kb_touch){++l->now, site, w->thread};
        if (is_neighbours(w, l, word->write)) {
            own->taken = address;
            own->taking = word->write;
        }
        if (!is_neighbours(w, l, word->read)) word->read = touch;
    } else {
        if (!word->is_flag && is_neighbours(w, l, word->read)) refuse(w, site, word->read);
        word->read = word->is_flag ? word->read : (kb_touch){0};
        own->read = NULL;
        own->written = address;
        own->writing = word->write = touch;
    }
    if (is_recent(w, l, own->writing) && is_recent(w, l, own->taking) && own->taken != own->written)
        refuse(w, site, own->taking);
}
