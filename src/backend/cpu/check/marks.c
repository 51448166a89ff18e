/* Each access, against those before it.
 *
 * An area has pages, and a page has cells as large as its smallest access so far. A cell keeps its
 * last write and two reads that nothing orders: whichever thread writes next, one of them is
 * another's. Each of the three is a plane of its own, made at first need. */
#include "backend/cpu/block.h"
#include "backend/cpu/check/check.h"

enum { PAGE_SIZE = 4096, LARGEST_SHIFT = 4 };
enum { WRITES, READS, MORE_READS, PLANES };
enum { STRONG = KB_GUEST_ATOMIC | KB_GUEST_VOLATILE };

typedef struct kb_page {
    kb_mark *planes[PLANES];
    unsigned cell_size, shift; /* The size is 0 until its first access. */
} page;

typedef struct access {
    kb_area *area;
    const void *address;
    size_t size;
    unsigned kind, thread; /* As in the mark. */
    kb_mark mark;
} access;

#define INLINE static inline __attribute__((always_inline))

INLINE bool is_ordered(const kb_tracker *t, kb_mark earlier, unsigned thread)
{
    if (kb_mark_block(earlier) == t->block) {
        if (kb_mark_time(earlier) < t->barrier_time || kb_mark_thread(earlier) == thread)
            return true;
        if (kb_mark_thread(earlier) / KB_LANES == thread / KB_LANES &&
            (kb_mark_time(earlier) < t->warp_times[thread / KB_LANES] ||
             kb_mark_time(earlier) < t->lane_times[thread][kb_mark_thread(earlier) % KB_LANES]))
            return true;
    }
    return !kb_mark_time(earlier) || kb_mark_time(earlier) < t->grid_time ||
           (t->last_acquired && kb_tracker_has_acquired(t, earlier));
}

INLINE bool races(const kb_tracker *t, kb_mark earlier, access a)
{
    return !((kb_mark_kind(earlier) & STRONG) && (a.kind & STRONG)) &&
           !is_ordered(t, earlier, a.thread);
}

static inline bool is_shared(const kb_area *area) { return area->kind >= KB_AREA_SHARED; }

KB_COLD _Noreturn static void report_race(const kb_tracker *t, const kb_area *area,
                                          const void *address, kb_mark own, kb_mark other)
{
    const kb_worker *w = t->worker;
    const kb_grid_launch *launch = t->checker->launch;
    const char *mend = kb_mark_block(other) != kb_mark_block(own)
                           ? "only an atomic or another launch orders blocks"
                       : kb_mark_thread(other) / KB_LANES != kb_mark_thread(own) / KB_LANES
                           ? "put __syncthreads() between them"
                           : "put __syncwarp() or __syncthreads() between them";
    kb_block_fail(kb_errorf(KB_ERR_CHECK, "race%s: %s %s %s at byte %zu, and %s %s it%s; %s",
                            kb_site_at(w, launch->library->base + kb_mark_site(own)).text,
                            kb_thread_name(w, kb_mark_thread(own), w->row.block).text,
                            kb_access_verb(kb_mark_kind(own)), kb_area_name(area).text,
                            (size_t)((uintptr_t)address - area->start),
                            kb_thread_name(w, kb_mark_thread(other),
                                           kb_index_in(launch->shape.grid, kb_mark_block(other)))
                                .text,
                            kb_access_verb(kb_mark_kind(other)),
                            kb_site_at(w, launch->library->base + kb_mark_site(other)).text, mend));
}

KB_COLD _Noreturn static void report(const kb_tracker *t, access a, const char *fault,
                                     const char *why)
{
    kb_block_fail(kb_errorf(
        KB_ERR_CHECK, "%s%s: %s %s %s at byte %zu, %s", fault,
        kb_site_at(t->worker, t->checker->launch->library->base + kb_mark_site(a.mark)).text,
        kb_running_thread_name(t->worker).text, kb_access_verb(a.kind), kb_area_name(a.area).text,
        (size_t)((uintptr_t)a.address - a.area->start), why));
}

void kb_tracker_settle(kb_tracker *t)
{
    const struct kb_doubt *doubt = &t->doubt;
    if (!doubt->area) return;
    if (memcmp(doubt->address, doubt->before, doubt->size) != 0)
        report_race(t, doubt->area, doubt->address, doubt->mark, doubt->other);
    t->doubt.area = NULL;
}

/* Threads may all write one value, as to a flag. What a write holds shows only once it is made. */
KB_COLD static void write_races(kb_tracker *t, access a, kb_mark other, bool was_written)
{
    if (!was_written || (a.kind & KB_GUEST_ATOMIC) || a.size > sizeof t->doubt.before)
        report_race(t, a.area, a.address, a.mark, other);
    if (t->doubt.area) return;
    t->doubt = (struct kb_doubt){a.area, (void *)a.address, a.size, a.mark, other};
    memcpy(t->doubt.before, a.address, a.size);
}

static size_t cell_count(const kb_area *area, unsigned shift)
{
    return ((kb_least(area->size, PAGE_SIZE) - 1) >> shift) + 1;
}

__attribute__((noinline)) static kb_mark *add_plane(kb_tracker *t, const kb_area *area, page *p,
                                                    int plane)
{
    return p->planes[plane] =
               kb_checker_alloc(t->checker, cell_count(area, p->shift) * sizeof(kb_mark));
}

static inline kb_mark *plane_of(kb_tracker *t, const kb_area *area, page *p, int plane)
{
    return p->planes[plane] ? p->planes[plane] : add_plane(t, area, p, plane);
}

__attribute__((noinline)) static void split_cells(kb_tracker *t, const kb_area *area, page *p,
                                                  size_t edges)
{
    page before = *p;
    p->shift = (unsigned)__builtin_ctzll(edges | 1U << LARGEST_SHIFT);
    p->cell_size = 1U << p->shift;
    for (int plane = 0; plane < PLANES; plane++) {
        kb_mark *marks = before.planes[plane] ? add_plane(t, area, p, plane) : NULL;
        for (size_t i = 0; marks && i < cell_count(area, p->shift); i++)
            marks[i] = before.planes[plane][i >> (before.shift - p->shift)];
    }
}

/* Shared memory starts anew with each block, so another's marks count as none. */
INLINE kb_mark mark_at(const kb_tracker *t, access a, const page *p, int plane, size_t cell)
{
    if (!p->planes[plane]) return (kb_mark){0};
    kb_mark mark = p->planes[plane][cell];
    return is_shared(a.area) && kb_mark_block(mark) != t->block ? (kb_mark){0} : mark;
}

static inline int remoteness(kb_mark a, kb_mark b)
{
    return kb_mark_block(a) != kb_mark_block(b)
               ? 2
               : kb_mark_thread(a) / KB_LANES != kb_mark_thread(b) / KB_LANES;
}

INLINE void note_read(kb_tracker *t, access a, page *p, size_t cell)
{
    kb_mark own = a.mark, first = mark_at(t, a, p, READS, cell);
    /* An atomic read would hide a plain one from atomic writes. */
    if (is_ordered(t, first, a.thread) &&
        (!(a.kind & STRONG) || !kb_mark_time(first) || (kb_mark_kind(first) & STRONG))) {
        plane_of(t, a.area, p, READS)[cell] = own;
        return;
    }
    kb_mark second = mark_at(t, a, p, MORE_READS, cell);
    if (remoteness(first, own) > remoteness(first, second) || is_ordered(t, second, a.thread) ||
        (kb_mark_kind(second) & STRONG))
        plane_of(t, a.area, p, MORE_READS)[cell] = own;
}

/* Returns whether the cell has been written. */
INLINE bool visit(kb_tracker *t, access a, page *p, size_t cell)
{
    kb_mark write = mark_at(t, a, p, WRITES, cell);
    if (!(a.kind & KB_GUEST_WRITE)) {
        if (kb_mark_time(write) && races(t, write, a))
            report_race(t, a.area, a.address, a.mark, write);
        note_read(t, a, p, cell);
        return kb_mark_time(write);
    }
    for (int plane = 0; plane < PLANES; plane++) {
        kb_mark other = mark_at(t, a, p, plane, cell);
        if (kb_mark_time(other) && races(t, other, a))
            write_races(t, a, other, kb_mark_time(write));
    }
    if ((a.kind & STRONG) && kb_mark_time(write) &&
        !(kb_mark_kind(write) & STRONG)) /* Other atomics race with it. */
        plane_of(t, a.area, p, MORE_READS)[cell] = write;
    plane_of(t, a.area, p, WRITES)[cell] = a.mark;
    return kb_mark_time(write);
}

/* `extern __shared__` is a reference that each worker has, bound by whichever thread came first. */
static bool is_dynamic_reference(const kb_tracker *t, const kb_area *area)
{
    return area->kind == KB_AREA_SHARED && area->size == sizeof(void *) &&
           *(char *const *)area->start == t->worker->shared;
}

INLINE void note_output(const kb_tracker *t, access a, size_t offset)
{
    if ((a.kind & KB_GUEST_READ) && !a.area->written[offset])
        report(t, a, "unwritten output", "which holds garbage; name it in the op's zeros=");
    memset(a.area->written + offset, 1, a.size);
}

INLINE void check(kb_tracker *t, kb_area *area, const void *address, size_t size, unsigned kind,
                  const void *site)
{
    kb_checker *checker = t->checker;
    size_t offset = (uintptr_t)address - area->start, end = offset + size;
    unsigned thread = t->worker->thread;
    access a = {
        area,
        address,
        size,
        kind,
        thread,
        kb_mark_of(t->block, (uintptr_t)site - checker->base, checker->clock, thread, kind)};
    if (kind & KB_GUEST_WRITE) {
        if (t->doubt.area) kb_tracker_settle(t);
        if (area->is_read_only) report(t, a, "write to read-only memory", "which it may only read");
        if (area->written) note_output(t, a, offset);
    }
    if (!area->pages)
        area->pages = kb_checker_alloc(checker, (area->size / PAGE_SIZE + 1) * sizeof(page));
    bool was_written = false;
    for (size_t at = offset; at < end;) {
        page *p = &area->pages[at / PAGE_SIZE];
        if ((at | end) & (p->cell_size - 1) || !p->cell_size) split_cells(t, area, p, at | end);
        was_written |= visit(t, a, p, at % PAGE_SIZE >> p->shift);
        at += p->cell_size;
    }
    if (!was_written && is_shared(area) && (kind & KB_GUEST_READ))
        report(t, a, "unwritten shared memory",
               "which no thread of its block has written yet; write it, then __syncthreads()");
}

/* The two commonest kinds have code of their own. */
__attribute__((noinline)) static void check_read(kb_tracker *t, const void *address, size_t size,
                                                 kb_area *area, const void *site)
{
    if (!is_dynamic_reference(t, area)) check(t, area, address, size, KB_GUEST_READ, site);
}

__attribute__((noinline)) static void check_write(kb_tracker *t, const void *address, size_t size,
                                                  kb_area *area, const void *site)
{
    check(t, area, address, size, KB_GUEST_WRITE, site);
}

__attribute__((noinline)) static void check_any(kb_tracker *t, const void *address, size_t size,
                                                unsigned kind, const void *site)
{
    kb_area *area = kb_area_of(t, address, size, kind, site);
    *kb_checker_recent(t->checker, site) = (struct kb_recent){site, area};
    if ((kind & STRONG) && (kind & (KB_GUEST_READ | KB_GUEST_ATOMIC))) kb_tracker_acquire(t);
    bool is_harmless =
        !(kind & KB_GUEST_WRITE) && (area->is_read_only || is_dynamic_reference(t, area));
    if (area->kind && !is_harmless) check(t, area, address, size, kind, site);
}

void kb_tracker_access(kb_tracker *t, const void *address, size_t size, unsigned kind,
                       const void *site)
{
    kb_area *area = kb_checker_recent(t->checker, site)->area;
    if (!kb_area_holds(area, address, size) || kind > KB_GUEST_WRITE)
        check_any(t, address, size, kind, site);
    else if (area->kind && kind == KB_GUEST_WRITE)
        check_write(t, address, size, area, site);
    else if (area->kind && !area->is_read_only)
        check_read(t, address, size, area, site);
}
