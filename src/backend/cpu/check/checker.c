/* A launch's checker, and its memory. */
#include <stdlib.h>

#include "backend/cpu/block.h"
#include "backend/cpu/check/check.h"

enum { FIRST_SLAB = 64 << 10, LARGEST_SLAB = 64 << 20 };

struct kb_slab {
    struct kb_slab *next;
    size_t size;
};

kb_checker *kb_checker_new(const kb_grid_launch *launch)
{
    kb_checker *checker = calloc(1, sizeof *checker);
    if (!checker) return NULL;
    checker->launch = launch;
    checker->base = (uintptr_t)launch->library->base;
    checker->slab_size = FIRST_SLAB;
    return checker;
}

void kb_checker_free(kb_checker *checker)
{
    if (!checker) return;
    for (struct kb_slab *slab; (slab = checker->slabs); kb_os_unreserve(slab, slab->size))
        checker->slabs = slab->next;
    free(checker->areas.items);
    free(checker->releases.items);
    free(checker);
}

void *kb_checker_alloc(kb_checker *checker, size_t size)
{
    size = kb_round_up(size, sizeof(struct kb_slab));
    if (size > checker->room_left) {
        size_t whole = checker->slab_size + kb_round_up(size, FIRST_SLAB);
        struct kb_slab *slab = kb_os_reserve(whole, true);
        if (!slab) kb_block_fail(kb_error_no_memory());
        *slab = (struct kb_slab){checker->slabs, whole};
        checker->slabs = slab;
        checker->room = (char *)(slab + 1);
        checker->room_left = whole - sizeof *slab;
        checker->slab_size = kb_least(4 * checker->slab_size, LARGEST_SLAB);
    }
    checker->room += size;
    checker->room_left -= size;
    return checker->room - size;
}

void kb_checker_insert(kb_ranges *ranges, kb_range range)
{
    if (!kb_ranges_add(ranges, range)) kb_block_fail(kb_error_no_memory());
}
