/* Refuses lanes that pass values through volatile memory with no __syncwarp(). They count on moving
 * in step, and here each runs on alone, so the result would be wrong. There are two signs:
 *
 * - A lane writes what another has already read, as in a reduction.
 * - A lane reads what another has already written, and itself writes elsewhere, as in a scan.
 *
 * A word that a thread spins on is a flag. Reading a flag, or a word that an atomic has written,
 * orders the reader after all that came before that write, and after nothing later. */
#include "backend/cpu/native/lockstep.h"

#include "backend/cpu/native/block.h"
#include "backend/cpu/native/names.h"

enum { MOST_PUT_OFF = 3 }; /* Polls in a row. */

static bool is_recent(const kb_worker *w, const kb_lockstep *l, kb_touch touch)
{
    return touch.time > l->all_synced && touch.time > l->threads[w->thread].synced;
}

static bool is_neighbours(const kb_worker *w, const kb_lockstep *l, kb_touch touch)
{
    return touch.thread != w->thread && touch.thread / KB_LANES == w->thread / KB_LANES &&
           is_recent(w, l, touch);
}

static void follow(const kb_worker *w, kb_lockstep *l, kb_touch write)
{
    if (write.thread != w->thread && is_recent(w, l, write))
        l->threads[w->thread].synced = write.time;
}

static struct kb_word *word_for(kb_lockstep *l, const void *address)
{
    return &l->words[(uintptr_t)address / 2 % KB_COUNT(l->words)];
}

static struct kb_atomic_word *atomic_word_for(kb_lockstep *l, const void *address)
{
    return &l->atomic_words[(uintptr_t)address / 2 % KB_COUNT(l->atomic_words)];
}

void kb_lockstep_atomic(kb_worker *w, kb_lockstep *l, const void *address, unsigned kind)
{
    const struct kb_word *word = word_for(l, address);
    struct kb_atomic_word *atomic = atomic_word_for(l, address);
    if (word->address == address) follow(w, l, word->write);
    follow(w, l, atomic->write); /* Whatever its address: it may have displaced this word's. */
    l->threads[w->thread].last_atomic = ++l->now;
    if (kind & KB_GUEST_WRITE)
        *atomic = (struct kb_atomic_word){address, {l->now, NULL, w->thread}};
}

bool kb_lockstep_may_yield(kb_worker *w, kb_lockstep *l)
{
    const struct kb_stepper *own = &l->threads[w->thread];
    struct kb_word *word = word_for(l, own->read);
    bool may_spin = own->read && word->address == own->read && is_recent(w, l, own->reading);
    if (may_spin && !word->is_flag && l->put_off++ < MOST_PUT_OFF) return false;
    l->put_off = 0;
    word->is_flag |= may_spin && own->repeats;
    return true;
}

static void note_read(const kb_worker *w, kb_lockstep *l, struct kb_word *word, kb_touch touch)
{
    struct kb_stepper *own = &l->threads[w->thread];
    const struct kb_atomic_word *atomic = atomic_word_for(l, word->address);
    own->repeats = own->read == word->address && own->reading.site == touch.site &&
                   is_recent(w, l, own->reading);
    /* A scan, too, looks again at what it has just written. There only a yield shows a spin. */
    word->is_flag |=
        own->repeats && !(word->write.thread == w->thread && is_recent(w, l, word->write));
    /* Lanes that draw tickets come in turn, so each finds its number up and never spins. */
    bool is_turn = word->first_site == touch.site && own->last_atomic > word->write.time;
    if (!word->first_site && !word->write.time) word->first_site = touch.site;
    if (word->is_flag || is_turn) follow(w, l, word->write);
    if (atomic->address == word->address) follow(w, l, atomic->write);
    own->read = word->address;
    own->reading = touch;
    if (is_neighbours(w, l, word->write)) {
        own->taken = word->address;
        own->taking = word->write;
    }
    if (!is_neighbours(w, l, word->read)) word->read = touch;
}

KB_COLD static void refuse(const kb_worker *w, const void *site, kb_touch other)
{
    kb_block_fail(kb_errorf(
        KB_ERR_UNSUPPORTED,
        "the CPU back end cannot run this: the access%s: %s exchanges values with %s%s through "
        "volatile memory with no __syncwarp(); that "
        "needs lanes in lockstep, which no GPU since Volta promises. Put __syncwarp() between each "
        "write and the reads around it",
        kb_site_at(w, site).text, kb_running_thread_name(w).text,
        kb_thread_name(w, other.thread, w->row.block).text, kb_site_at(w, other.site).text));
}

void kb_lockstep_access(kb_worker *w, kb_lockstep *l, const void *address, unsigned kind,
                        const void *site)
{
    struct kb_stepper *own = &l->threads[w->thread];
    struct kb_word *word = word_for(l, address);
    kb_touch touch = {++l->now, site, w->thread};
    if (word->address != address ||
        (word->read.time < l->all_synced && word->write.time < l->all_synced))
        *word = (struct kb_word){address};
    if (kind & KB_GUEST_READ) {
        note_read(w, l, word, touch);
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
