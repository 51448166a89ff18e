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

#define INLINE static inline __attribute__((always_inline))
#define APART __attribute__((noinline)) static

typedef struct kb_page {
    kb_mark *planes[PLANES];
    unsigned cell_size, shift; /* The size is 0 until its first access. */
} page;

typedef struct access {
    kb_area *area;
    const void *address;
    size_t size;
    kb_mark mark;
} access;

static kb_mark
    blank[PAGE_SIZE]; /* Stands for a plane that is not made yet, and is never written. */

INLINE bool is_shared(const kb_area *area) { return area->kind >= KB_AREA_SHARED; }

INLINE kb_mark mark_now(const kb_tracker *t, unsigned kind, const void *site)
{
    return (kb_mark){t->checker->clock + 16ULL * t->worker->thread + kind, t->block,
                     (uint32_t)((uintptr_t)site - t->checker->base)};
}

/* In how much two marks' threads differ: 0 for nothing, 1 a lane, 2 a warp, 3 a block. */
INLINE int distance(kb_mark a, kb_mark b)
{
    unsigned bits = (unsigned)((a.stamp ^ b.stamp) % KB_TICK / 16);
    return a.block != b.block ? 3 : (bits != 0) + (bits >= KB_LANES);
}

/* By the barriers, and the operations of whole warps. Shared memory has no other block's marks but
 * those of one that has ended. */
INLINE bool is_before(const kb_tracker *t, bool shared, kb_mark earlier, kb_mark own)
{
    if (earlier.stamp < (shared || earlier.block == own.block ? t->barrier_time : t->grid_time))
        return true;
    int apart = distance(earlier, own);
    return !apart || (apart == 1 && earlier.stamp < t->warp_times[kb_mark_thread(own) / KB_LANES]);
}

static bool races(const kb_tracker *t, access a, kb_mark earlier)
{
    return !((earlier.stamp & STRONG) && (a.mark.stamp & STRONG)) &&
           !is_before(t, is_shared(a.area), earlier, a.mark) &&
           !kb_tracker_has_learnt_of(t, earlier);
}

INLINE bool is_written(const kb_tracker *t, bool shared, kb_mark write)
{
    return write.stamp >= (shared ? t->block_time : KB_TICK);
}

/* The plane that should keep this read; or PLANES for none. */
INLINE int plane_for_read(const kb_tracker *t, bool shared, const page *p, size_t cell, kb_mark own)
{
    kb_mark first = p->planes[READS][cell];
    /* An atomic read must not hide a plain one from atomic writes. */
    bool hides = (own.stamp & STRONG) && first.stamp && !(first.stamp & STRONG);
    if (!hides && is_before(t, shared, first, own)) return READS;
    kb_mark second = p->planes[MORE_READS][cell];
    bool is_better = is_before(t, shared, second, own) || (second.stamp & STRONG) ||
                     distance(first, own) > distance(first, second);
    return is_better ? MORE_READS : PLANES;
}

/* ---- Reports. */

KB_COLD _Noreturn static void report_race(const kb_tracker *t, const kb_area *area,
                                          const void *address, kb_mark own, kb_mark other)
{
    const kb_worker *w = t->worker;
    const kb_grid_launch *launch = t->checker->launch;
    const char *missing_hint = other.block != own.block
                                   ? "only an atomic or another launch orders blocks"
                               : kb_mark_thread(other) / KB_LANES != kb_mark_thread(own) / KB_LANES
                                   ? "put __syncthreads() between them"
                                   : "put __syncwarp() or __syncthreads() between them";
    kb_block_fail(kb_errorf(
        KB_ERR_CHECK, "race%s: %s %s %s at byte %zu, and %s %s it%s; %s",
        kb_site_at(w, launch->library->base + own.site).text,
        kb_thread_name(w, kb_mark_thread(own), w->row.block).text,
        kb_access_verb(kb_mark_kind(own)), kb_area_name(area).text,
        (size_t)((uintptr_t)address - area->start),
        kb_thread_name(w, kb_mark_thread(other), kb_index_in(launch->shape.grid, other.block)).text,
        kb_access_verb(kb_mark_kind(other)), kb_site_at(w, launch->library->base + other.site).text,
        missing_hint));
}

KB_COLD _Noreturn static void report(const kb_tracker *t, access a, const char *fault,
                                     const char *why)
{
    kb_block_fail(
        kb_errorf(KB_ERR_CHECK, "%s%s: %s %s %s at byte %zu, %s", fault,
                  kb_site_at(t->worker, t->checker->launch->library->base + a.mark.site).text,
                  kb_running_thread_name(t->worker).text, kb_access_verb(kb_mark_kind(a.mark)),
                  kb_area_name(a.area).text, (size_t)((uintptr_t)a.address - a.area->start), why));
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
static void write_races(kb_tracker *t, access a, kb_mark other, bool was_written)
{
    if (!was_written || (a.mark.stamp & KB_GUEST_ATOMIC) || a.size > sizeof t->doubt.before)
        report_race(t, a.area, a.address, a.mark, other);
    if (t->doubt.area) return;
    t->doubt = (struct kb_doubt){a.area, (void *)a.address, a.size, a.mark, other};
    memcpy(t->doubt.before, a.address, a.size);
}

/* ---- Any access. */

static size_t cell_count(const kb_area *area, const page *p)
{
    return ((kb_least(area->size, PAGE_SIZE) - 1) >> p->shift) + 1;
}

static kb_mark *own_plane(kb_tracker *t, const kb_area *area, page *p, int plane)
{
    if (p->planes[plane] == blank)
        p->planes[plane] = kb_checker_alloc(t->checker, cell_count(area, p) * sizeof(kb_mark));
    return p->planes[plane];
}

static void split_cells(kb_tracker *t, const kb_area *area, page *p, size_t edges)
{
    page before = *p;
    p->shift = (unsigned)__builtin_ctzll(edges | 1U << LARGEST_SHIFT);
    p->cell_size = 1U << p->shift;
    for (int plane = 0; plane < PLANES; plane++) {
        p->planes[plane] = blank;
        if (!before.cell_size || before.planes[plane] == blank) continue;
        kb_mark *marks = own_plane(t, area, p, plane);
        for (size_t i = 0; i < cell_count(area, p); i++)
            marks[i] = before.planes[plane][i >> (before.shift - p->shift)];
    }
}

/* Returns whether the cell had been written. */
static bool visit(kb_tracker *t, access a, page *p, size_t cell)
{
    kb_mark write = p->planes[WRITES][cell];
    bool was_written = is_written(t, is_shared(a.area), write);
    if (!(a.mark.stamp & KB_GUEST_WRITE)) {
        if (races(t, a, write)) report_race(t, a.area, a.address, a.mark, write);
        int plane = plane_for_read(t, is_shared(a.area), p, cell, a.mark);
        if (plane < PLANES) own_plane(t, a.area, p, plane)[cell] = a.mark;
        return was_written;
    }
    for (int plane = 0; plane < PLANES; plane++)
        if (races(t, a, p->planes[plane][cell]))
            write_races(t, a, p->planes[plane][cell], was_written);
    if ((a.mark.stamp & STRONG) && was_written && !(write.stamp & STRONG))
        own_plane(t, a.area, p, MORE_READS)[cell] = write; /* Other atomics may race with it. */
    own_plane(t, a.area, p, WRITES)[cell] = a.mark;
    return was_written;
}

static void begin_write(kb_tracker *t, access a)
{
    unsigned char *written = a.area->written;
    size_t offset = (uintptr_t)a.address - a.area->start;
    kb_tracker_settle(t);
    if (a.area->is_read_only) report(t, a, "write to read-only memory", "which it may only read");
    if (written && (a.mark.stamp & KB_GUEST_READ) && !written[offset])
        report(t, a, "unwritten output", "which holds garbage; name it in the op's zeros=");
    if (written) memset(written + offset, 1, a.size);
}

/* `extern __shared__` is a reference that each worker has, bound by whichever thread came first. */
static bool is_dynamic_reference(const kb_tracker *t, const kb_area *area)
{
    return area->kind == KB_AREA_SHARED && area->size == sizeof(void *) &&
           *(char *const *)area->start == t->worker->shared;
}

APART void check(const void *address, size_t size, unsigned kind, const void *site, kb_tracker *t)
{
    kb_area *area = kb_area_of(t, address, size, kind, site);
    struct kb_recent *recent = kb_checker_recent(t->checker, site);
    *recent = (struct kb_recent){area->start, area->size, NULL, area, site};
    if ((kind & STRONG) && (kind & (KB_GUEST_READ | KB_GUEST_ATOMIC))) kb_tracker_acquire(t);
    if (!area->kind) return;
    if (!(kind & KB_GUEST_WRITE) && (area->is_read_only || is_dynamic_reference(t, area))) return;

    access a = {area, address, size, mark_now(t, kind, site)};
    if (kind & KB_GUEST_WRITE) begin_write(t, a);
    if (!area->pages)
        area->pages = kb_checker_alloc(t->checker, (area->size / PAGE_SIZE + 1) * sizeof(page));
    size_t offset = (uintptr_t)address - area->start, end = offset + size;
    bool was_written = false;
    for (size_t at = offset; at < end;) {
        page *p = &area->pages[at / PAGE_SIZE];
        if (!p->cell_size || ((at | end) & (p->cell_size - 1))) split_cells(t, area, p, at | end);
        was_written |= visit(t, a, p, at % PAGE_SIZE >> p->shift);
        at += p->cell_size;
    }
    if (!was_written && is_shared(area) && (kind & KB_GUEST_READ))
        report(t, a, "unwritten shared memory",
               "which no thread of its block has written yet; write it, then __syncthreads()");
    size_t first = offset / PAGE_SIZE * PAGE_SIZE;
    *recent = (struct kb_recent){area->start + first, kb_least(area->size - first, PAGE_SIZE),
                                 &area->pages[first / PAGE_SIZE], area, site};
}

/* ---- A plain access to one cell of a recent page, with no fault in sight. All else is left to
 * `check`. Each step ends in a tail call, which spares saving registers. */

INLINE void read_quickly(const void *address, size_t cell, page *p, const void *site, kb_tracker *t,
                         bool shared)
{
    kb_mark own = mark_now(t, KB_GUEST_READ, site), write = p->planes[WRITES][cell];
    if (is_before(t, shared, write, own) && (!shared || is_written(t, shared, write))) {
        int plane = plane_for_read(t, shared, p, cell, own);
        if (plane == PLANES) return;
        if (p->planes[plane] != blank) {
            p->planes[plane][cell] = own;
            return;
        }
    }
    check(address, p->cell_size, KB_GUEST_READ, site, t);
}

APART void read_shared(const void *address, size_t cell, page *p, const void *site, kb_tracker *t)
{
    read_quickly(address, cell, p, site, t, true);
}

APART void read_global(const void *address, size_t cell, page *p, const void *site, kb_tracker *t)
{
    read_quickly(address, cell, p, site, t, false);
}

APART void write_quickly(const void *address, size_t cell, page *p, const void *site, kb_tracker *t,
                         const kb_area *area)
{
    kb_mark own = mark_now(t, KB_GUEST_WRITE, site);
    bool is_plain = !t->doubt.area && p->planes[WRITES] != blank;
    for (int plane = 0; plane < PLANES; plane++)
        is_plain = is_plain && is_before(t, is_shared(area), p->planes[plane][cell], own);
    if (!is_plain) {
        check(address, p->cell_size, KB_GUEST_WRITE, site, t);
        return;
    }
    p->planes[WRITES][cell] = own;
    if (area->written) memset(area->written + ((uintptr_t)address - area->start), 1, p->cell_size);
}

void kb_tracker_access(const void *address, size_t size, unsigned kind, const void *site,
                       kb_tracker *t)
{
    const struct kb_recent *recent = kb_checker_recent(t->checker, site);
    size_t offset = (uintptr_t)address - recent->start;
    page *p = recent->page;
    bool is_recent =
        offset < recent->size && size <= recent->size - offset && kind <= KB_GUEST_WRITE;
    if (is_recent && !p && (kind == KB_GUEST_READ || !recent->area->kind)) return;
    if (!is_recent || !p || p->cell_size != size || (offset & (size - 1)))
        check(address, size, kind, site, t);
    else if (kind == KB_GUEST_WRITE)
        write_quickly(address, offset >> p->shift, p, site, t, recent->area);
    else if (is_shared(recent->area))
        read_shared(address, offset >> p->shift, p, site, t);
    else
        read_global(address, offset >> p->shift, p, site, t);
}
