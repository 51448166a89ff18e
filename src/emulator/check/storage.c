/* The checker's memory. */
#include <stdlib.h>

#include "emulator/check/checker.h"

enum { FIRST_SLAB = 64 << 10, LARGEST_SLAB = 64 << 20, KEPT_BYTES = 128 << 20 };

typedef struct kb_mark_slab {
    struct kb_mark_slab *next;
    size_t size;
} slab;

/* The last launch's slabs, smallest first. Clearing one costs far less than new pages do. */
static _Atomic(slab *) kept;

static void free_slabs(slab *slabs)
{
    for (slab *one; (one = slabs); kb_os_unreserve(one, one->size)) slabs = one->next;
}

void kb_emu_checker_free(kb_emu_checker *checker)
{
    if (!checker) return;
    slab *all = checker->unused_slabs, **link = &all;
    for (slab *one; (one = checker->slabs); all = one) {
        checker->slabs = one->next;
        one->next = all;
    }
    for (size_t size = 0; *link && (size += (*link)->size) <= KEPT_BYTES;) link = &(*link)->next;
    free_slabs(*link);
    *link = NULL;
    free_slabs(atomic_exchange(&kept, all));
    free(checker->shadows.items);
    free(checker->releases.items);
    free(checker->site_numbers.items);
}

static void add_slab(kb_emu_worker *w, size_t room)
{
    kb_emu_checker *checker = w->grid->checker;
    if (!checker->slabs) checker->unused_slabs = atomic_exchange(&kept, NULL);
    slab *fresh = checker->unused_slabs;
    size_t size = kb_least(checker->slabs ? 4 * checker->slabs->size : FIRST_SLAB, LARGEST_SLAB) +
                  kb_round_up(room, FIRST_SLAB);
    checker->is_room_used = fresh && fresh->size > room;
    if (checker->is_room_used) {
        checker->unused_slabs = fresh->next;
        size = fresh->size;
    } else if (!(fresh = kb_os_reserve(size, true))) {
        kb_fail(w, kb_error_no_memory());
    }
    *fresh = (slab){checker->slabs, size};
    checker->slabs = fresh;
    checker->room = (char *)(fresh + 1);
    checker->room_left = size - sizeof *fresh;
}

void *kb_check_alloc(kb_emu_worker *w, size_t size)
{
    kb_emu_checker *checker = w->grid->checker;
    size = kb_round_up(size, sizeof(slab));
    if (size > checker->room_left) add_slab(w, size);
    char *memory = checker->room;
    checker->room += size;
    checker->room_left -= size;
    return checker->is_room_used ? memset(memory, 0, size) : memory;
}

void kb_check_insert(kb_emu_worker *w, kb_ranges *ranges, kb_range range)
{
    if (!kb_ranges_add(ranges, range)) kb_fail(w, kb_error_no_memory());
}
