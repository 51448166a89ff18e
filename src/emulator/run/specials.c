/* Special registers and a kernel's parameters. */
#include "emulator/run/steps.h"

/* The first eight have an x, a y and a z. A step's mode is 4 times one of these, plus the axis. */
/* clang-format off */
#define SPECIALS(X)                                                                               \
    X(tid) X(ntid) X(ctaid) X(nctaid) X(clusterid) X(nclusterid) X(cluster_ctaid)                 \
    X(cluster_nctaid) X(laneid) X(warpid) X(lanemask_eq) X(lanemask_le) X(lanemask_lt)            \
    X(lanemask_ge) X(lanemask_gt) X(nwarpid) X(smid) X(nsmid) X(cluster_ctarank)                  \
    X(cluster_nctarank) X(is_explicit_cluster) X(dynamic_smem_size) X(total_smem_size)            \
    X(reserved_smem_offset_1) X(envreg1) X(envreg2) X(clock) X(clock_hi) X(globaltimer_lo)        \
    X(globaltimer_hi) X(gridid) X(clock64) X(globaltimer)
/* clang-format on */

#define AS_CONSTANT(name) SPECIAL_##name,
#define AS_TEXT(name) #name,
typedef enum special { SPECIALS(AS_CONSTANT) SPECIAL_COUNT } special;

static uint32_t along(kb_guest_dim3 size, uint32_t axis)
{
    return axis == 0 ? size.x : axis == 1 ? size.y : size.z;
}

/* A clock's cycle is a nanosecond. Reading one in a loop is a way to wait. */
static uint64_t read_clock(kb_crew *c)
{
    c->polled |= 1;
    return (uint64_t)kb_os_steady_ns();
}

static uint64_t uniform_value(kb_crew *c, special which, uint32_t axis)
{
    const kb_emu_grid *grid = c->worker->grid;
    const kb_guest_shape *shape = &grid->launch->shape;
    uintptr_t workspace = grid->launch->is_cooperative ? (uintptr_t)grid->workspace : 0;
    switch (which) {
    case SPECIAL_ntid: return along(shape->block, axis);
    case SPECIAL_nctaid: return along(shape->grid, axis);
    case SPECIAL_clusterid: return along(c->block->index, axis) / along(grid->cluster, axis);
    case SPECIAL_nclusterid: return along(grid->teams, axis);
    case SPECIAL_cluster_ctaid: return along(c->block->index, axis) % along(grid->cluster, axis);
    case SPECIAL_cluster_nctaid: return along(grid->cluster, axis);
    case SPECIAL_nwarpid: return KB_CPU_THREADS_PER_PROCESSOR / KB_WARP_LANES;
    case SPECIAL_smid: return c->block->number % (uint64_t)kb_os_processor_count();
    case SPECIAL_nsmid: return (uint64_t)kb_os_processor_count();
    case SPECIAL_cluster_ctarank: return c->block->rank;
    case SPECIAL_cluster_nctarank: return grid->team_size;
    case SPECIAL_is_explicit_cluster: return grid->has_clusters ? ~0U : 0;
    case SPECIAL_dynamic_smem_size: return shape->shared_bytes;
    case SPECIAL_total_smem_size: return shape->shared_bytes + grid->plan->facts.shared_bytes;
    case SPECIAL_reserved_smem_offset_1: return kb_reserved_shared.start;
    case SPECIAL_envreg1: return workspace >> 32;
    case SPECIAL_envreg2: return workspace;
    case SPECIAL_gridid: return grid->serial;
    case SPECIAL_clock_hi:
    case SPECIAL_globaltimer_hi: return read_clock(c) >> 32;
    default: return read_clock(c);
    }
}

static const kb_emu_op *read_uniform(kb_crew *c, const kb_emu_op *op)
{
    special which = (special)(op->in.mode / 4);
    kb_set_uniform(kb_step_output(c, op, 0), uniform_value(c, which, op->in.mode % 4),
                   which >= SPECIAL_gridid);
    return op + 1;
}

static const kb_emu_op *read_block_index(kb_crew *c, const kb_emu_op *op)
{
    kb_set_uniform(kb_step_output(c, op, 0), along(c->block->index, op->in.mode % 4), false);
    return op + 1;
}

static uint32_t lane_value(kb_guest_dim3 block, special which, uint32_t axis, uint32_t thread)
{
    uint32_t own = 1U << thread % KB_WARP_LANES;
    switch (which) {
    case SPECIAL_tid: return along(kb_place_in(block, thread), axis);
    case SPECIAL_laneid: return thread % KB_WARP_LANES;
    case SPECIAL_warpid: return thread / KB_WARP_LANES;
    case SPECIAL_lanemask_eq: return own;
    case SPECIAL_lanemask_le: return 2 * own - 1;
    case SPECIAL_lanemask_lt: return own - 1;
    case SPECIAL_lanemask_ge: return -own;
    default: return -(2 * own);
    }
}

/* These depend only on the thread's place in its block, so a worker computes each just once. */
static const kb_emu_op *read_by_lane(kb_crew *c, const kb_emu_op *op)
{
    kb_emu_worker *w = c->worker;
    special which = (special)(op->in.mode / 4);
    uint32_t axis = op->in.mode % 4,
             threads = (uint32_t)kb_round_up(w->grid->threads, KB_WARP_LANES),
             **table = &w->lane_tables[which ? which - SPECIAL_laneid + 3 : axis];
    kb_guest_dim3 block = w->grid->launch->shape.block;
    kb_register *out = kb_step_output(c, op, 0);
    if (which == SPECIAL_tid && along(block, axis) == 1) {
        kb_set_uniform(out, 0, false);
        return op + 1;
    }
    if (which == SPECIAL_tid && !axis &&
        (block.x == w->grid->threads || block.x % KB_CREW_LANES == 0)) {
        uint32_t first = !c->index ? 0 : (uint32_t)kb_thread_of(c, 0) % block.x,
                 *samples = (uint32_t *)out->uniform;
        samples[0] = first, samples[1] = first + 1, samples[2] = first + KB_CREW_LANES - 1;
        out->varies = KB_LINEAR_NARROW, out->step = 0;
        return op + 1;
    }
    if (!*table) {
        *table = kb_alloc_aligned(&w->arena, threads * sizeof **table, 64);
        for (uint32_t thread = 0; thread < threads; thread++)
            (*table)[thread] = lane_value(block, which, axis, thread);
    }
    size_t first = (size_t)__builtin_ctz(c->chunks) * KB_CHUNK,
           end = (size_t)(32 - __builtin_clz(c->chunks)) * KB_CHUNK;
    memcpy((uint32_t *)kb_set_varying(out) + first, *table + kb_thread_of(c, first),
           (end - first) * sizeof **table);
    return op + 1;
}

kb_special_register kb_special_named(const char *name)
{
    static const char *const names[] = {SPECIALS(AS_TEXT)};
    size_t size = strcspn(++name, ".");
    for (uint32_t which = 0; which < SPECIAL_COUNT; which++) {
        if (!kb_word_in(name, size, names[which])) continue;
        if (which < SPECIAL_laneid ? !kb_name_in(name + size, ".x .y .z") : name[size]) break;
        bool is_by_lane = !which || (which >= SPECIAL_laneid && which <= SPECIAL_lanemask_gt);
        return (kb_special_register){
            is_by_lane               ? read_by_lane
            : which == SPECIAL_ctaid ? read_block_index
                                     : read_uniform,
            4 * which + (name[size] ? (uint32_t)(name[size + 1] - 'x') : 0),
            which >= SPECIAL_gridid,
            is_by_lane || which == SPECIAL_ntid || which == SPECIAL_nctaid};
    }
    return (kb_special_register){0};
}

const kb_emu_op *kb_step_active_lanes(kb_crew *c, const kb_emu_op *op)
{
    uint32_t *masks = kb_set_varying(kb_step_output(c, op, 0));
    for (size_t lane = 0; lane < c->width; lane++)
        masks[lane] = c->lanes.warps[lane / KB_WARP_LANES];
    return op + 1;
}

const kb_emu_op *kb_step_params_address(kb_crew *c, const kb_emu_op *op)
{
    kb_set_uniform(kb_step_output(c, op, 0), c->worker->grid->params.start, true);
    return op + 1;
}

const kb_emu_op *kb_step_param(kb_crew *c, const kb_emu_op *op)
{
    size_t size = op->in.mode % 16;
    kb_set_uniform(kb_step_output(c, op, 0),
                   kb_peek((const char *)c->worker->grid->params.start + op->in.mode / 16, size),
                   size == 8);
    return op + 1;
}
