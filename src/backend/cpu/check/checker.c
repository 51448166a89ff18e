/* A launch's checker, and its memory. */
#include <stdlib.h>

#include "backend/cpu/block.h"
#include "backend/cpu/check/check.h"

enum { FIRST_SLAB = 64 << 10, LARGEST_SLAB = 64 << 20, KEPT_SLABS = 128 << 20 };

struct kb_slab {
    struct kb_slab *next;
    size_t size;
};

/* Those of the last launch, first to last: clearing one is far cheaper than new pages are. */
static _Atomic(struct kb_slab *) kept;

static void free_slabs(struct kb_slab *slabs)
{
    for (struct kb_slab *slab; (slab = slabs); kb_os_unreserve(slab, slab->size))
        slabs = slab->next;
}

static void keep_slabs(struct kb_slab *newest, struct kb_slab *unused)
{
    size_t size = 0;
    for (struct kb_slab *slab; (slab = newest); unused = slab) {
        newest = slab->next;
        slab->next = unused;
    }
    struct kb_slab **link = &unused;
    while (*link && (size += (*link)->size) <= KEPT_SLABS) link = &(*link)->next;
    free_slabs(*link);
    *link = NULL;
    free_slabs(atomic_exchange(&kept, unused));
}

kb_checker *kb_checker_new(const kb_grid_launch *launch)
{
    kb_checker *checker = calloc(1, sizeof *checker);
    if (!checker) return NULL;
    checker->launch = launch;
    checker->base = (uintptr_t)launch->library->base;
    checker->slab_size = FIRST_SLAB;
    checker->unused_slabs = atomic_exchange(&kept, NULL);
    return checker;
}

void kb_checker_free(kb_checker *checker)
{
    if (!checker) return;
    keep_slabs(checker->slabs, checker->unused_slabs);
    free(checker->areas.items);
    free(checker->releases.items);
    free(checker);
}

static void add_slab(kb_checker *checker, size_t room)
{
    struct kb_slab *slab = checker->unused_slabs;
    size_t whole = checker->slab_size + kb_round_up(room, FIRST_SLAB);
    checker->is_room_used = slab && slab->size > room;
    if (checker->is_room_used) {
        checker->unused_slabs = slab->next;
        whole = slab->size;
    } else if (!(slab = kb_os_reserve(whole, true))) {
        kb_block_fail(kb_error_no_memory());
    }
    *slab = (struct kb_slab){checker->slabs, whole};
    checker->slabs = slab;
    checker->room = (char *)(slab + 1);
    checker->room_left = whole - sizeof *slab;
    checker->slab_size = kb_least(4 * checker->slab_size, LARGEST_SLAB);
}

void *kb_checker_alloc(kb_checker *checker, size_t size)
{
    size = kb_round_up(size, sizeof(struct kb_slab));
    if (size > checker->room_left) add_slab(checker, size);
    char *memory = checker->room;
    checker->room += size;
    checker->room_left -= size;
    return checker->is_room_used ? memset(memory, 0, size) : memory;
}

void kb_checker_insert(kb_ranges *ranges, kb_range range)
{
    if (!kb_ranges_add(ranges, range)) kb_block_fail(kb_error_no_memory());
}
