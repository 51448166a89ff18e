/* Checks each access against those before it.
 *
 * An area's shadow has pages, and a page has cells as large as its smallest access so far. A cell
 * keeps its last write, and two reads that nothing orders: whichever thread writes next, one of
 * them is another's. Each of the three is a plane of its own, made at first need. */
#include "emulator/check/checker.h"

enum { PAGE_SIZE = 4096, LARGEST_SHIFT = 4 };
enum { WRITES, READS, MORE_READS, PLANES };

typedef struct page {
    kb_trace *planes[PLANES];
    unsigned cell_size, shift; /* The size is 0 until its first access. */
} page;

typedef struct kb_shadow {
    size_t size;
    page pages[];
} shadow;

typedef struct visit {
    kb_crew *crew;
    const kb_use *use;
    const kb_emu_area *area;
    const char *memory;
    const void *bytes;
    kb_trace mark;
    uint64_t since; /* Marks from before this time are an earlier block's, or are none. */
} visit;

static kb_trace
    blank[PAGE_SIZE]; /* Stands for a plane that is not made yet. It is never written. */

/* How far apart two marks' threads are: 0 for not at all, 1 a lane, 2 a warp, 3 a block. */
KB_INLINE int distance(kb_trace a, kb_trace b)
{
    unsigned bits = (unsigned)((a.stamp ^ b.stamp) % KB_CLOCK_TICK / 16);
    return a.block != b.block ? 3 : (bits != 0) + (bits >= KB_WARP_LANES);
}

/* Whether it is ordered by the program, by the block's barrier or by the whole warp. */
KB_INLINE bool is_before(const visit *v, kb_trace earlier)
{
    const kb_block_tracker *t = v->crew->block->tracker;
    if (earlier.stamp < (earlier.block == v->mark.block ? t->barrier_time : v->since)) return true;
    int apart = distance(earlier, v->mark);
    return !apart ||
           (apart == 1 && earlier.stamp < t->warp_times[kb_trace_thread(v->mark) / KB_WARP_LANES]);
}

KB_INLINE bool races(const visit *v, kb_trace earlier)
{
    return !is_before(v, earlier) && !(earlier.stamp & v->mark.stamp & KB_STRONG) &&
           !kb_has_learnt_of(v->crew->block, kb_trace_thread(v->mark), earlier);
}

KB_COLD _Noreturn static void report(const visit *v, const char *fault, const char *rest)
{
    kb_lane_fails(v->crew, v->use->op, v->use->lane, KB_ERR_CHECK, fault, "%s %s at byte %zu, %s",
                  kb_verb(v->use->kind), kb_area_phrase(v->area).text,
                  (size_t)(v->use->address - v->area->start), rest);
}

KB_COLD _Noreturn static void report_race(const visit *v, kb_trace other)
{
    static const char *const advice[] = {"", "put __syncwarp() or __syncthreads() between them",
                                         "put __syncthreads() between them",
                                         "only an atomic or another launch orders blocks"};
    kb_emu_worker *w = v->crew->worker;
    report(v, "race",
           kb_format(
               &w->arena, "and %s %s it%s; %s",
               kb_thread_phrase(w->grid, other.block, kb_trace_thread(other)).text,
               kb_verb(other.stamp % 16),
               kb_at_site(other.site ? w->grid->checker->sites.items[other.site - 1] : NULL).text,
               advice[distance(v->mark, other)]));
}

static size_t cell_count(const visit *v, const page *p)
{
    return ((kb_least(v->area->size, PAGE_SIZE) - 1) >> p->shift) + 1;
}

KB_INLINE kb_trace *own_plane(const visit *v, page *p, int plane)
{
    if (p->planes[plane] == blank)
        p->planes[plane] = kb_check_alloc(v->crew->worker, cell_count(v, p) * sizeof(kb_trace));
    return p->planes[plane];
}

__attribute__((noinline)) static void split_cells(const visit *v, page *p, size_t edges)
{
    page before = *p;
    p->shift = (unsigned)__builtin_ctzll(edges | 1U << LARGEST_SHIFT);
    p->cell_size = 1U << p->shift;
    for (int plane = 0; plane < PLANES; plane++) {
        p->planes[plane] = blank;
        if (!before.cell_size || before.planes[plane] == blank) continue;
        kb_trace *marks = own_plane(v, p, plane);
        for (size_t i = 0; i < cell_count(v, p); i++)
            marks[i] = before.planes[plane][i >> (before.shift - p->shift)];
    }
}

KB_INLINE void read_cell(const visit *v, page *p, size_t cell)
{
    kb_trace first = p->planes[READS][cell], second = p->planes[MORE_READS][cell];
    if (races(v, p->planes[WRITES][cell])) report_race(v, p->planes[WRITES][cell]);
    /* A strong read must not hide a plain one from atomic writes. */
    bool hides = (v->mark.stamp & KB_STRONG) && first.stamp && !(first.stamp & KB_STRONG);
    if (!hides && is_before(v, first))
        own_plane(v, p, READS)[cell] = v->mark;
    else if (is_before(v, second) || (second.stamp & KB_STRONG) ||
             distance(first, v->mark) > distance(first, second))
        own_plane(v, p, MORE_READS)[cell] = v->mark;
}

KB_INLINE void write_cell(const visit *v, page *p, size_t cell)
{
    kb_trace write = p->planes[WRITES][cell];
    bool was_written = write.stamp >= v->since;
    for (int plane = 0; plane < PLANES; plane++) {
        /* Threads may all write one value, as to a flag. */
        if (races(v, p->planes[plane][cell]) &&
            !(was_written && v->bytes && !memcmp(v->memory, v->bytes, v->use->size)))
            report_race(v, p->planes[plane][cell]);
    }
    if ((v->mark.stamp & KB_STRONG) && was_written && !(write.stamp & KB_STRONG))
        own_plane(v, p, MORE_READS)[cell] = write; /* Other atomics may race with it. */
    own_plane(v, p, WRITES)[cell] = v->mark;
}

static bool is_unwritten(const kb_emu_area *area, size_t offset, size_t size)
{
    size_t first = offset / 4 * 4, end = kb_least(kb_round_up(offset + size, 4), area->size);
    return !area->written[offset] && !memchr(area->written + offset, 1, size) &&
           !memcmp(area->written + area->size + first, (const char *)area->start + first,
                   end - first);
}

static void check_content(const visit *v, size_t offset)
{
    const kb_emu_area *area = v->area;
    unsigned kind = v->use->kind;
    bool is_output = area->kind == KB_EMU_ARGUMENT;
    if ((kind & (is_output ? KB_ATOMIC : KB_READS)) && is_unwritten(area, offset, v->use->size))
        report(v, is_output ? "unwritten output" : "unwritten memory",
               is_output ? "which holds garbage; name it in the op's zeros="
                         : "which nothing has written since it was allocated");
    if (kind & KB_WRITES) memset(area->written + offset, 1, v->use->size);
}

static shadow *new_shadow(kb_emu_worker *w, size_t size)
{
    shadow *made = kb_check_alloc(w, sizeof *made + (size / PAGE_SIZE + 1) * sizeof(page));
    made->size = size;
    return made;
}

void kb_check_forget(kb_emu_checker *checker, uint64_t allocation)
{
    kb_range *known = kb_ranges_find(&checker->shadows, allocation);
    if (known) kb_ranges_remove(&checker->shadows, known);
}

static shadow *global_shadow(kb_emu_worker *w, const kb_emu_area *area)
{
    kb_emu_checker *checker = w->grid->checker;
    const kb_range *known = kb_ranges_find(&checker->shadows, area->start);
    if (known && ((shadow *)known->value)->size == area->size) return known->value;
    kb_check_forget(checker, area->start);
    shadow *made = new_shadow(w, area->size);
    kb_check_insert(w, &checker->shadows, (kb_range){area->start, 1, made});
    return made;
}

__attribute__((noinline)) static void number_site(kb_emu_worker *w, const kb_site *site)
{
    kb_emu_checker *checker = w->grid->checker;
    const kb_range *known = kb_ranges_find(&checker->site_numbers, (uintptr_t)site);
    checker->last_site = site;
    if (!known) KB_APPEND(&w->arena, checker->sites, site);
    checker->last_site_number = (uint32_t)(known ? (uintptr_t)known->value : checker->sites.count);
    if (!known)
        kb_check_insert(w, &checker->site_numbers,
                        (kb_range){(uintptr_t)site, 1, (void *)checker->sites.count});
}

void kb_check_use(kb_crew *c, const kb_use *use, kb_emu_region *region, const char *memory,
                  const void *bytes)
{
    kb_block_tracker *t = c->block->tracker;
    const kb_emu_area *area = &region->area;
    size_t thread = kb_thread_of(c, use->lane);
    if ((use->kind & KB_STRONG) && (use->kind & KB_READS)) kb_check_acquire(t, thread);
    if (!area->kind || (area->is_read_only && !(use->kind & KB_WRITES))) return;
    const kb_site *site = use->op->site ? use->op->site : kb_site_of(c->frame, use->op);
    if (site != t->checker->last_site) number_site(c->worker, site);
    visit v = {c,
               use,
               area,
               memory,
               bytes,
               {t->checker->clock + 16 * thread + use->kind, (uint32_t)c->block->number,
                t->checker->last_site_number},
               KB_CLOCK_TICK};
    size_t offset = use->address - area->start, end = offset + use->size;
    if (area->is_read_only) report(&v, "write to read-only memory", "which it may only read");
    if (area->written) check_content(&v, offset);

    shadow **own = &region->shadow;
    bool is_shared = kb_is_shared(area), was_written = false;
    if (is_shared) {
        kb_block_tracker *owner = kb_owner_of(c, region)->tracker;
        own = &owner->shadows[region->index];
        v.since = owner->began;
    }
    if (!*own)
        *own = is_shared ? new_shadow(c->worker, area->size) : global_shadow(c->worker, area);
    for (size_t at = offset; at < end;) {
        page *p = &(*own)->pages[at / PAGE_SIZE];
        if (!p->cell_size || ((at | end) & (p->cell_size - 1))) split_cells(&v, p, at | end);
        size_t cell = at % PAGE_SIZE >> p->shift;
        was_written |= p->planes[WRITES][cell].stamp >= v.since;
        use->kind &KB_WRITES ? write_cell(&v, p, cell) : read_cell(&v, p, cell);
        at += p->cell_size;
    }
    /* CUB reads its padding, and discards what it read. */
    bool is_librarys_read = site && (!use->op->site || site->is_call) && !(use->kind & KB_WRITES);
    if (is_shared && !was_written && (use->kind & KB_READS) && !is_librarys_read &&
        area->name != kb_reserved_shared.name)
        report(&v, "unwritten shared memory",
               "which no thread of its block has written yet; write it, then __syncthreads()");
}
