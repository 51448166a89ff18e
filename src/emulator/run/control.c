/* Moves, branches and loops. */
#include <stdlib.h>

#include "emulator/run/steps.h"

#ifdef __x86_64__
#include <immintrin.h>

/* Each returns the top bit of each lane of a chunk. */
KB_INLINE uint32_t signs_0(const float *chunk)
{
    int bits = 0;
    for (int i = 0; i < KB_CHUNK; i += 4) bits |= _mm_movemask_ps(_mm_load_ps(chunk + i)) << i;
    return (uint32_t)bits;
}

KB_AVX2 KB_INLINE uint32_t signs_1(const float *chunk)
{
    return (uint32_t)(_mm256_movemask_ps(_mm256_load_ps(chunk)) |
                      _mm256_movemask_ps(_mm256_load_ps(chunk + 8)) << 8);
}

KB_AVX512 KB_INLINE uint32_t signs_2(const float *chunk)
{
    return _mm512_movepi32_mask(_mm512_load_si512(chunk));
}

static int best_level(void)
{
    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
    return kb_os_has_avx2() ? 1 + has_avx512 : 0;
}
#else
KB_INLINE uint32_t signs_0(const void *chunk)
{
    uint32_t bits = 0;
    for (int i = 0; i < KB_CHUNK; i++) bits |= ((const uint32_t *)chunk)[i] & 1U << i;
    return bits;
}

static int best_level(void) { return 0; }
#endif

int kb_emu_level(void)
{
    static atomic_int known; /* The level plus 1. */
    if (!known) {
        const char *setting = kb_os_variable("KERNBIND_SIMD");
        known = 1 + (int)kb_least((size_t)best_level(), setting ? strtoul(setting, NULL, 10) : 9);
    }
    return known - 1;
}

#define DEFINE_SPREAD(target, name, unused)                                       \
    target static void name(kb_register *r)                                       \
    {                                                                             \
        if (r->varies == KB_LINEAR_WIDE) {                                        \
            uint64_t next = kb_sample(r, 8, 0), step = kb_sample(r, 8, 1) - next; \
            for (size_t i = 0; i < KB_CREW_LANES; i++, next += step)              \
                ((uint64_t *)r->lanes)[i] = next;                                 \
        } else {                                                                  \
            uint32_t next = (uint32_t)kb_sample(r, 4, 0),                         \
                     step = (uint32_t)kb_sample(r, 4, 1) - next;                  \
            for (size_t i = 0; i < KB_CREW_LANES; i++, next += step)              \
                ((uint32_t *)r->lanes)[i] = next;                                 \
        }                                                                         \
        r->varies = ~0U;                                                          \
    }
KB_AT_EACH_LEVEL(DEFINE_SPREAD, spread, )

void kb_spread(kb_register *linear)
{
    static void (*const at_level[])(kb_register *) = KB_EACH_LEVEL_OF(spread);
    at_level[kb_emu_level()](linear);
}

/* ---- Moves. */

KB_INLINE void copy_chunks(kb_register *to, kb_lane_reader from, uint32_t chunks, size_t size)
{
    KB_EACH_BIT (chunk, chunks)
        memcpy(to->lanes + chunk * KB_CHUNK * size, kb_chunk_at(from, chunk * KB_CHUNK, size),
               KB_CHUNK * size);
}

#define DEFINE_BLEND(name, Lane)                                   \
    KB_INLINE void name(Lane *to, const Lane *from, uint32_t mask) \
    {                                                              \
        KB_VECTOR_LOOP                                             \
        for (size_t i = 0; i < KB_CHUNK; i++) {                    \
            Lane old = to[i], fresh = from[i];                     \
            to[i] = mask & kb_lane_bits[i] ? fresh : old;          \
        }                                                          \
    }
DEFINE_BLEND(blend_narrow, uint32_t)
DEFINE_BLEND(blend_wide, uint64_t)

KB_INLINE void move(const kb_crew *c, const kb_register *from, kb_register *to, size_t size)
{
    if (!c->is_partial) {
        to->varies = from->varies, to->step = 0;
        if (from->varies == ~0U)
            copy_chunks(to, (kb_lane_reader){from->lanes, SIZE_MAX}, c->chunks, size);
        else if (!from->varies)
            kb_set_uniform(to, kb_sample(from, size, 0), size == 8);
        for (size_t i = 0; kb_is_linear(from->varies) && i < 3; i++)
            kb_poke(to->uniform + i * size, size, kb_sample(from, size, i));
        return;
    }
    kb_lane_reader reader = kb_lanes_of(from);
    if (to->varies == (size == 8 ? KB_LINEAR_WIDE : KB_LINEAR_NARROW))
        kb_spread(to); /* Else garbage. */
    if (!to->varies) copy_chunks(to, kb_lanes_of(to), (1U << c->width / KB_CHUNK) - 1, size);
    char *lanes = kb_set_varying(to);
    KB_EACH_BIT (chunk, c->chunks) {
        void *old = lanes + chunk * KB_CHUNK * size;
        const void *fresh = kb_chunk_at(reader, chunk * KB_CHUNK, size);
        if (size == 8)
            blend_wide(old, fresh, c->lanes.chunks[chunk]);
        else
            blend_narrow(old, fresh, c->lanes.chunks[chunk]);
    }
}

#define DEFINE_MOVE(target, name, unused)                                   \
    target static const kb_emu_op *name(kb_crew *c, const kb_emu_op *op)    \
    {                                                                       \
        const kb_register *from = kb_register_at(c->file, op->in.slots[0]); \
        kb_register *to = (kb_register *)(c->file + op->out);               \
        op->in.mode ? move(c, from, to, 8) : move(c, from, to, 4);          \
        return op + 1;                                                      \
    }
KB_AT_EACH_LEVEL(DEFINE_MOVE, move, )
kb_emu_step *const kb_steps_move[] = KB_EACH_LEVEL_OF(move);

/* ---- Branches. */

const kb_emu_op *kb_step_jump(kb_crew *c, const kb_emu_op *op)
{
    return c->stop && c->stop < op->target ? kb_park_all(c, op->target) : op->target;
}

static const kb_emu_op *branch(kb_crew *c, const kb_emu_op *op, const kb_lanes *taken)
{
    kb_lanes rest = kb_lanes_without(c->lanes, *taken);
    if (!kb_lanes_any(rest)) return kb_step_jump(c, op);
    kb_park(c, c->frame, op->target, *taken);
    if (!c->stop || op->target < c->stop) c->stop = op->target;
    kb_set_lanes(c, rest);
    return op + 1;
}

KB_INLINE const kb_emu_op *leave(kb_crew *c, const kb_emu_op *op, const kb_lanes *taken)
{
    kb_lanes rest = kb_lanes_without(c->lanes, *taken);
    (op->in.mode & KB_LEAVE_EXITS ? kb_exit : kb_return)(c, taken);
    if (!kb_lanes_any(rest)) return NULL;
    kb_set_lanes(c, rest);
    return op + 1;
}

/* Defines a step that passes `act` the current lanes whose predicate equals the mode's low bit. */
#define DEFINE_CHOICE(target, name, act, signs)                                                \
    target static const kb_emu_op *name(kb_crew *c, const kb_emu_op *op)                       \
    {                                                                                          \
        const kb_register *predicate = kb_register_at(c->file, op->in.slots[0]);               \
        bool when = op->in.mode & 1;                                                           \
        if (!predicate->varies)                                                                \
            return (*predicate->uniform != 0) == when ? act(c, op, &c->lanes) : op + 1;        \
        kb_lanes taken = {0};                                                                  \
        for (size_t word = 0; word < KB_COUNT(taken.words); word++) {                          \
            uint64_t bits = 0;                                                                 \
            for (size_t i = 0; c->lanes.words[word] && i < 64; i += KB_CHUNK)                  \
                bits |= (uint64_t)signs((const float *)predicate->lanes + 64 * word + i) << i; \
            taken.words[word] = (when ? bits : ~bits) & c->lanes.words[word];                  \
        }                                                                                      \
        return kb_lanes_any(taken) ? act(c, op, &taken) : op + 1;                              \
    }
#define DEFINE_CHOICES(target, signs, unused)               \
    DEFINE_CHOICE(target, branch_by_##signs, branch, signs) \
    DEFINE_CHOICE(target, leave_by_##signs, leave, signs)
KB_AT_EACH_LEVEL(DEFINE_CHOICES, signs, )
kb_emu_step *const kb_steps_branch[] = KB_EACH_LEVEL_OF(branch_by_signs);
kb_emu_step *const kb_steps_leave[] = KB_EACH_LEVEL_OF(leave_by_signs);

/* ---- Loops. */

/* Whether the lanes have lately polled the same values, and so are waiting for another thread. */
static bool is_spinning(kb_crew *c, const kb_emu_op *op)
{
    uint64_t digest = c->polled + (uintptr_t)op;
    for (size_t i = 0; i < KB_COUNT(c->lanes.words); i++)
        digest = digest * 0x9e3779b97f4a7c15 + c->lanes.words[i];
    c->polled = 0;
    for (size_t i = 0; i < KB_COUNT(c->recent_polls); i++)
        if (c->recent_polls[i] == digest) return true;
    c->recent_polls[c->next_poll++ % KB_COUNT(c->recent_polls)] = digest;
    return false;
}

const kb_emu_op *kb_step_loop(kb_crew *c, const kb_emu_op *op)
{
    bool has_polled = c->polled || op->in.mode;
    kb_lanes yielding = c->lanes;
    if (!has_polled || !is_spinning(c, op)) {
        if (--c->loops_left) return op->target;
        /* A long loop may be waiting too. Unless it polls, its warps stay together. */
        c->loops_left = KB_LOOPS_PER_LOOK;
        c->worker->has_moved = true;
        for (size_t w = 0; w < KB_CREW_WARPS && !has_polled; w++)
            if (yielding.warps[w]) yielding.warps[w] = c->live.warps[w];
    }
    c->yielded = kb_lanes_with(c->yielded, yielding);
    c->worker->spinner =
        (struct kb_spinner){c, kb_next_lane(&c->lanes, 0), kb_site_of(c->frame, op)};
    return kb_park_all(c, op->target);
}

const kb_emu_op *kb_step_sleep(kb_crew *c, const kb_emu_op *op)
{
    c->polled |= 1;
    return op + 1;
}

const kb_emu_op *kb_step_turn(kb_crew *c, const kb_emu_op *op)
{
    const kb_emu_grid *grid = c->worker->grid;
    if (c->turn >= 0 || c->width == KB_WARP_LANES ||
        !(op->in.mode || (grid->checker && c->block->shared)))
        return op + 1;
    c->turn = (int)(kb_next_lane(&c->lanes, 0) / KB_WARP_LANES);
    return kb_park_all(c, op + 1);
}

const kb_emu_op *kb_step_lack(kb_crew *c, const kb_emu_op *op)
{
    const kb_site *site = kb_site_of(c->frame, op);
    kb_fail(c->worker,
            kb_errorf(KB_ERR_UNSUPPORTED, "the CPU back end cannot run this: %s%s; run it on a GPU",
                      site ? kb_format(&c->worker->arena, "%s:%u: ", site->file, site->line) : "",
                      (const char *)op->detail));
}

const kb_emu_op *kb_step_check_divisor(kb_crew *c, const kb_emu_op *op)
{
    if (!c->block->tracker) return op + 1;
    KB_EACH_LANE (lane, c->lanes)
        if (!kb_lane(kb_step_input(c, op, 0), lane, op->in.mode))
            kb_fail(c->worker, kb_errorf(KB_ERR_CHECK, "integer division by zero%s in %s",
                                         kb_at_site(kb_site_of(c->frame, op)).text,
                                         kb_lane_phrase(c, lane).text));
    return op + 1;
}

const kb_emu_op *kb_step_trap(kb_crew *c, const kb_emu_op *op)
{
    kb_lane_fails(c, op, kb_next_lane(&c->lanes, 0), KB_ERR_DEVICE, "trap", "stops the kernel");
}
