/* The test for lanes that count on moving in step, as one worker keeps it. */
#pragma once

#include "backend/cpu/native/worker.h"

typedef struct kb_touch {
    uint64_t time;
    const void *site;
    unsigned thread;
} kb_touch;

typedef struct kb_lockstep { /* Zero is a ready one. */
    uint64_t now, all_synced;
    unsigned put_off;
    struct kb_stepper {
        uint64_t synced, last_atomic;
        const void *read, *written, *taken; /* Addresses; the last, of another lane's value. */
        kb_touch reading, writing, taking;
        bool repeats; /* Its last read was the one before over again. */
    } threads[KB_CPU_MAX_THREADS];
    struct kb_word {
        const void *address;
        const void *first_site; /* Of a read that came before any write. */
        kb_touch read, write;
        bool is_flag;
    } words[4093];
    struct kb_atomic_word { /* Apart, so that a histogram does not displace those above. */
        const void *address;
        kb_touch write;
    } atomic_words[509];
} kb_lockstep;

/* For a volatile access. It can fail the block. */
void kb_lockstep_access(kb_worker *w, kb_lockstep *l, const void *address, unsigned kind,
                        const void *site);
void kb_lockstep_atomic(kb_worker *w, kb_lockstep *l, const void *address, unsigned kind);
/* For a poll. Puts a yield off a little while it is unclear whether the thread spins. */
bool kb_lockstep_may_yield(kb_worker *w, kb_lockstep *l);

static inline void kb_lockstep_sync_all(kb_lockstep *l) { l->all_synced = ++l->now; }

static inline void kb_lockstep_sync(kb_lockstep *l, unsigned thread)
{
    l->threads[thread].synced = ++l->now;
}
