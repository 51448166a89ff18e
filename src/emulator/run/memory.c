/* Loads and stores for all the current lanes at once.
 *
 * The addresses' range is checked against one region. Each chunk then moves as one vector if its
 * addresses are consecutive or all the same. The register keeps that pattern for its next use. */
#include "emulator/run/memory.h"

KB_INLINE void widen(kb_pattern *pattern, uint64_t least, uint64_t most, uint64_t differing)
{
    if (least < pattern->least) pattern->least = least;
    if (most > pattern->most) pattern->most = most;
    pattern->differing |= differing;
}

#define DEFINE_PATTERN(name, Address)                                                          \
    /* Whether `count` addresses rise by `stride`, without wrapping. */                        \
    KB_INLINE bool name##_rises(const Address *a, size_t count, uint32_t stride)               \
    {                                                                                          \
        Address expected = *a, astray = 0;                                                     \
        if (a[count - 1] < *a || a[count - 1] - *a != (count - 1) * stride) return false;      \
        KB_VECTOR_LOOP                                                                         \
        for (size_t i = 0; i < count; i++, expected += stride) astray |= a[i] ^ expected;      \
        return !astray;                                                                        \
    }                                                                                          \
    /* Adds the current lanes of `chunks` to the pattern's range. */                           \
    KB_INLINE void name##_scatter(const kb_crew *c, const Address *all, uint32_t chunks,       \
                                  Address origin, kb_pattern *pattern)                         \
    {                                                                                          \
        Address low[KB_CHUNK], high[KB_CHUNK], bits[KB_CHUNK], least = origin, most = origin,  \
                                                               differing = 0;                  \
        for (size_t i = 0; i < KB_CHUNK; i++) low[i] = high[i] = origin, bits[i] = 0;          \
        KB_EACH_BIT (chunk, chunks) {                                                          \
            uint32_t mask = c->lanes.chunks[chunk];                                            \
            KB_VECTOR_LOOP                                                                     \
            for (size_t i = 0; i < KB_CHUNK; i++) {                                            \
                Address own = all[chunk * KB_CHUNK + i],                                       \
                        a = mask & kb_lane_bits[i] ? own : origin;                             \
                low[i] = a < low[i] ? a : low[i], high[i] = a > high[i] ? a : high[i];         \
                bits[i] |= a ^ origin;                                                         \
            }                                                                                  \
        }                                                                                      \
        KB_VECTOR_LOOP                                                                         \
        for (size_t i = 0; i < KB_CHUNK; i++) {                                                \
            least = low[i] < least ? low[i] : least, most = high[i] > most ? high[i] : most;   \
            differing |= bits[i];                                                              \
        }                                                                                      \
        widen(pattern, least, most, differing);                                                \
    }                                                                                          \
    KB_INLINE kb_pattern name(const kb_crew *c, const Address *all, uint32_t step)             \
    {                                                                                          \
        Address origin = all[kb_next_lane(&c->lanes, 0)];                                      \
        kb_pattern pattern = {origin, origin};                                                 \
        size_t count = (size_t)__builtin_popcount(c->chunks) * KB_CHUNK;                       \
        if (c->whole_chunks == (1U << count / KB_CHUNK) - 1 && name##_rises(all, count, step)) \
            return (kb_pattern){origin, all[count - 1], 0, (uint16_t)c->chunks};               \
        KB_EACH_BIT (chunk, c->whole_chunks) {                                                 \
            const Address *a = all + chunk * KB_CHUNK;                                         \
            bool repeats = *a == a[KB_CHUNK - 1];                                              \
            if (!name##_rises(a, KB_CHUNK, repeats ? 0 : step)) continue;                      \
            widen(&pattern, *a, a[KB_CHUNK - 1], *a ^ origin);                                 \
            pattern.repeats |= (uint16_t)(repeats << chunk);                                   \
            pattern.runs |= (uint16_t)(!repeats << chunk);                                     \
        }                                                                                      \
        uint32_t rest = c->chunks & ~(uint32_t)(pattern.runs | pattern.repeats);               \
        if (rest) name##_scatter(c, all, rest, origin, &pattern);                              \
        return pattern;                                                                        \
    }
DEFINE_PATTERN(narrow_pattern, uint32_t)
DEFINE_PATTERN(wide_pattern, uint64_t)

/* A pattern that was found for all of a frame's lanes holds for any of them. */
KB_INLINE const kb_pattern *pattern_of(const kb_crew *c, kb_register *r, bool is_wide,
                                       uint32_t step, kb_pattern *own)
{
    if (!r->varies) {
        uint64_t address = kb_lane(r, 0, is_wide);
        *own = (kb_pattern){address, address, .repeats = UINT16_MAX};
        return own;
    }
    if (r->step == step) return &r->pattern;
    if (kb_is_linear(r->varies)) {
        size_t size = is_wide ? 8 : 4;
        uint64_t first = kb_sample(r, size, 0);
        if (kb_sample(r, size, 2) == first + (KB_CREW_LANES - 1ULL) * step &&
            kb_sample(r, size, 1) == first + step && first >> 48 == 0 &&
            c->chunks == c->whole_chunks) {
            *own = (kb_pattern){first + (uint64_t)__builtin_ctz(c->chunks) * KB_CHUNK * step,
                                first + ((uint64_t)(32 - __builtin_clz(c->chunks)) * KB_CHUNK - 1) *
                                            step,
                                0, UINT16_MAX};
            return own;
        }
        kb_spread(r);
    }
    kb_pattern *found = c->is_partial ? own : &r->pattern;
    *found = is_wide ? wide_pattern(c, (const uint64_t *)r->lanes, step)
                     : narrow_pattern(c, (const uint32_t *)r->lanes, step);
    if (!c->is_partial) r->step = step;
    return found;
}

typedef struct transfer {
    uintptr_t base;               /* Plus a lane's address, it gives the host's. */
    const kb_register *addresses; /* NULL if they are uniform or linear; `base` is then lane 0's. */
    bool is_wide;
    size_t stride;
    const kb_pattern *pattern;
} transfer;

KB_INLINE char *memory_of(transfer t, size_t lane)
{
    if (!t.addresses) return (char *)(t.base + lane * t.stride);
    return (char *)(t.base + (t.is_wide ? ((const uint64_t *)t.addresses->lanes)[lane]
                                        : ((const uint32_t *)t.addresses->lanes)[lane]));
}

enum { MOST_ITEMS = 8, LANES_AHEAD = 2 * KB_CREW_LANES };

/* The commonest transfer: a word for each lane of a full crew, at consecutive addresses. */
KB_INLINE bool is_one_run(transfer t, uint32_t runs, size_t size, size_t count)
{
    return size == 4 && count == 1 && t.stride && runs == UINT16_MAX;
}

/* Copies a word for each lane, and prefetches `ahead`, which a later crew will most likely use. */
KB_INLINE void copy_run(char *restrict to, const char *restrict from, const char *ahead)
{
#pragma GCC unroll 16
    for (size_t at = 0; at < 4 * (size_t)KB_CREW_LANES; at += 64) {
        __builtin_prefetch(ahead + at);
        KB_VECTOR_LOOP
        for (size_t i = 0; i < 16; i++) kb_poke(to + at + 4 * i, 4, kb_peek(from + at + 4 * i, 4));
    }
}

KB_INLINE void load(const kb_crew *c, const kb_emu_op *op, transfer t, size_t size, size_t count)
{
    size_t width = size == 8 ? 8 : 4;
    uint32_t runs = c->chunks & t.pattern->runs, repeats = c->chunks & t.pattern->repeats;
    char *to[MOST_ITEMS];
    if (t.pattern->least == t.pattern->most) {
        for (size_t k = 0; k < count; k++)
            kb_set_uniform(
                kb_step_output(c, op, k),
                kb_peek(memory_of(t, t.addresses ? kb_next_lane(&c->lanes, 0) : 0) + k * size,
                        size),
                size == 8);
        return;
    }
    for (size_t k = 0; k < count; k++) to[k] = kb_set_varying(kb_step_output(c, op, k));
    if (is_one_run(t, runs, size, count)) {
        copy_run(to[0], memory_of(t, 0), memory_of(t, LANES_AHEAD));
        return;
    }
    KB_EACH_BIT (chunk, runs) {
        const char *from = memory_of(t, chunk * KB_CHUNK);
        KB_VECTOR_LOOP
        for (size_t i = 0; i < KB_CHUNK; i++)
            for (size_t k = 0; k < count; k++)
                kb_poke(to[k] + (chunk * KB_CHUNK + i) * width, width,
                        kb_peek(from + (i * count + k) * size, size));
    }
    KB_EACH_BIT (chunk, repeats)
        for (size_t k = 0; k < count; k++) {
            uint64_t value = kb_peek(memory_of(t, chunk * KB_CHUNK) + k * size, size);
            KB_VECTOR_LOOP
            for (size_t i = 0; i < KB_CHUNK; i++)
                kb_poke(to[k] + (chunk * KB_CHUNK + i) * width, width, value);
        }
    KB_EACH_BIT (chunk, c->chunks & ~runs & ~repeats)
        KB_EACH_BIT (i, c->lanes.chunks[chunk]) {
            size_t lane = chunk * KB_CHUNK + i;
            const char *from = memory_of(t, lane);
            for (size_t k = 0; k < count; k++)
                kb_poke(to[k] + lane * width, width, kb_peek(from + k * size, size));
        }
}

KB_INLINE void store(const kb_crew *c, const kb_emu_op *op, transfer t, size_t size, size_t count)
{
    size_t width = size == 8 ? 8 : 4;
    uint32_t runs = c->whole_chunks & t.pattern->runs;
    kb_lane_reader from[MOST_ITEMS];
    for (size_t k = 0; k < count; k++) from[k] = kb_lanes_of(kb_step_input(c, op, 1 + k));
    if (is_one_run(t, runs, size, count) && kb_step_input(c, op, 1)->varies == ~0U) {
        copy_run(memory_of(t, 0), kb_chunk_at(from[0], 0, width), memory_of(t, LANES_AHEAD));
        return;
    }
    KB_EACH_BIT (chunk, c->chunks) {
        const char *values[MOST_ITEMS];
        for (size_t k = 0; k < count; k++)
            values[k] = kb_chunk_at(from[k], chunk * KB_CHUNK, width);
        if (runs >> chunk & 1) {
            char *to = memory_of(t, chunk * KB_CHUNK);
            KB_VECTOR_LOOP
            for (size_t i = 0; i < KB_CHUNK; i++)
                for (size_t k = 0; k < count; k++)
                    kb_poke(to + (i * count + k) * size, size,
                            kb_peek(values[k] + i * width, width));
            continue;
        }
        KB_EACH_BIT (i, c->lanes.chunks[chunk]) {
            char *to = memory_of(t, chunk * KB_CHUNK + i);
            for (size_t k = 0; k < count; k++)
                kb_poke(to + k * size, size, kb_peek(values[k] + i * width, width));
        }
    }
}

KB_INLINE void move_items(const kb_crew *c, const kb_emu_op *op, transfer t, bool writes,
                          size_t size, size_t count)
{
    writes ? store(c, op, t, size, count) : load(c, op, t, size, count);
}

KB_INLINE void move_any(const kb_crew *c, const kb_emu_op *op, transfer t, bool writes)
{
    const kb_memory_form *form = op->detail;
    switch (form->size << 4 | form->count) {
    case 0x11: move_items(c, op, t, writes, 1, 1); break;
    case 0x21: move_items(c, op, t, writes, 2, 1); break;
    case 0x41: move_items(c, op, t, writes, 4, 1); break;
    case 0x42: move_items(c, op, t, writes, 4, 2); break;
    case 0x44: move_items(c, op, t, writes, 4, 4); break;
    case 0x81: move_items(c, op, t, writes, 8, 1); break;
    default: move_items(c, op, t, writes, form->size, form->count);
    }
}

/* Returns the region that allows the whole range, or NULL if the lanes must go one at a time.
 * In a checked launch, it also passes a load's lanes to the checker. */
KB_INLINE const kb_emu_region *region_for(kb_crew *c, const kb_emu_op *op, uint64_t address,
                                          uint64_t size)
{
    const kb_memory_form *form = op->detail;
    kb_emu_worker *w = c->worker;
    kb_emu_region *region = w->hints[form->hint];
    if (!kb_region_allows(w->grid, region, address, size, form->origins) || !region->area.kind) {
        if (!(region = kb_find_region(c, &(kb_use){op, 0, address, size, 0, form->origins})))
            return NULL;
        w->hints[form->hint] = region;
    }
    if (!c->block->tracker) return region;
    if (form->kind & KB_WRITES) return NULL;
    /* The checker has nothing to say about reading what no thread may write. */
    if (!region->area.is_read_only || form->kind != KB_READS) kb_check_reads(c, op, region);
    return region;
}

KB_INLINE const kb_emu_op *access(kb_crew *c, const kb_emu_op *op, bool writes)
{
    const kb_memory_form *form = op->detail;
    if (form->is_in_frame) {
        kb_access_local(c, op, c->frame->local_offset + (size_t)form->offset);
        return op + 1;
    }
    kb_register *addresses = kb_register_at(c->file, op->in.slots[0]);
    uint32_t size = (uint32_t)form->size * form->count;
    kb_pattern own;
    const kb_pattern *pattern = pattern_of(c, addresses, form->is_wide, size, &own);
    uint64_t address = kb_effective(form, pattern->least), span = pattern->most - pattern->least;
    if (((address | pattern->differing) & (size - 1)) || span >> 48)
        return kb_access_by_lane(c, op);
    if (kb_is_local(address)) {
        if (span) return kb_access_by_lane(c, op);
        kb_access_local(c, op,
                        kb_local_offset(c, &(kb_use){op, kb_next_lane(&c->lanes, 0), address, size,
                                                     form->kind}));
        return op + 1;
    }
    if (writes && kb_lets_others_read(c)) return kb_park_all(c, op);
    const kb_emu_region *region = region_for(c, op, address, span + size);
    if (!region) return kb_access_by_lane(c, op);
    transfer t = {(uintptr_t)kb_host_address(c, region, address) - pattern->least, addresses,
                  form->is_wide, 0, pattern};
    if (addresses->varies != ~0U) {
        t.base += kb_sample(addresses, form->is_wide ? 8 : 4, 0);
        t.stride = addresses->varies ? size : 0;
        t.addresses = NULL;
    }
    move_any(c, op, t, writes);
    if (writes) c->worker->has_moved = true;
    if (!writes && form->polls) kb_note_poll(c, op, address);
    return op + 1;
}

#define DEFINE_ACCESS(target, name, writes)                              \
    target static const kb_emu_op *name(kb_crew *c, const kb_emu_op *op) \
    {                                                                    \
        return access(c, op, writes);                                    \
    }
KB_AT_EACH_LEVEL(DEFINE_ACCESS, load, false)
KB_AT_EACH_LEVEL(DEFINE_ACCESS, store, true)
kb_emu_step *const kb_steps_load[] = KB_EACH_LEVEL_OF(load);
kb_emu_step *const kb_steps_store[] = KB_EACH_LEVEL_OF(store);
