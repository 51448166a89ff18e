/* Runs one step of an operation: through the guest's kernel on a GPU, and in loops on the host. */
#include <stdatomic.h>

#include "aten/task.h"
#include "base/thread_pool.h"

enum { BATCH_ELEMENTS = 1 << 15 }; /* What a thread takes at a time. */

typedef struct axis {
    int64_t size, strides[KB_STEP_OPERANDS]; /* In bytes. */
} axis;

/* Lists the axes that are longer than 1, with the smallest stride of operand `lead` first. */
static int32_t list_axes(const kb_step_work *work, kb_aten *const *operands, int lead, axis *out)
{
    const kb_aten *first = operands[KB_STEP_OUT];
    int32_t count = 0;
    for (int32_t back = 1 + (work->kind >= KB_STEP_RAMP); back <= first->ndim; back++) {
        axis next = {first->sizes[first->ndim - back]};
        if (next.size == 1) continue;
        for (int i = 0; i < KB_STEP_OPERANDS; i++) {
            const kb_aten *each = operands[i];
            if (each && back <= each->ndim && each->sizes[each->ndim - back] != 1)
                next.strides[i] = each->strides[each->ndim - back] * each->item_size;
        }
        int32_t at = count++;
        /* A scatter keeps its order, so that on the host the last write to an element wins. */
        for (;
             work->kind != KB_STEP_SCATTER && at && out[at - 1].strides[lead] > next.strides[lead];
             at--)
            out[at] = out[at - 1];
        out[at] = next;
    }
    return count;
}

/* Gives the work its axes. Neighbours become one if every operand is evenly spaced across both. */
static void set_axes(kb_task *task, kb_step_work *work, const axis *axes, int32_t count)
{
    work->ndim = 0;
    work->lines = 1;
    for (const axis *each = axes; each < axes + count; each++) {
        int32_t last = work->ndim - 1;
        bool continues = last >= 0;
        for (int i = 0; continues && i < KB_STEP_OPERANDS; i++)
            continues = each->strides[i] == work->operands[i].strides[last] * work->sizes[last];
        work->lines *= each->size;
        if (continues) {
            work->sizes[last] *= each->size;
            continue;
        }
        if (work->ndim == KB_STEP_AXES)
            KB_REFUSE(task, "it handles at most %d dimensions that are not contiguous",
                      KB_STEP_AXES);
        for (int i = 0; i < KB_STEP_OPERANDS; i++)
            work->operands[i].strides[work->ndim] = each->strides[i];
        work->sizes[work->ndim++] = each->size;
    }
}

/* ---- On the host */

/* Does `count` items that are neighbours on the innermost axis. Here and below, a `function` or
 * `same` that is a constant gives a loop with no branches on it. */
KB_STEP_INLINE bool map_row(const kb_step_work *restrict work, kb_step_item item, int64_t count,
                            int function, int same)
{
    bool is_fine = true;
    while (count--) {
        is_fine &=
            function < 0 ? kb_step_do(work, &item) : kb_step_map(work, &item, function, same);
#pragma GCC unroll 8
        for (int i = 0; i < KB_STEP_OPERANDS; i++) item.offsets[i] += work->operands[i].strides[0];
    }
    return is_fine;
}

static bool all_have_dtype(const kb_step_work *work, int first, int last, int dtype)
{
    for (int i = first; i <= last; i++)
        if (work->operands[i].data && work->operands[i].dtype != dtype) return false;
    return work->dtype == dtype;
}

static bool do_row(const kb_step_work *work, kb_step_item item, int64_t count)
{
#define FAST(name, type)                                                                         \
    if (work->function == KB_STEP_##name && all_have_dtype(work, 0, KB_STEP_C, KB_GUEST_##type)) \
    return map_row(work, item, count, KB_STEP_##name, KB_GUEST_##type)
    if (work->kind == KB_STEP_MAP) {
        FAST(COPY, Float);
        FAST(COPY, Int);
        FAST(COPY, Long);
        FAST(ADD, Float);
        FAST(MUL, Float);
        FAST(DIV, Float);
    }
#undef FAST
    if (work->kind == KB_STEP_REDUCE && count == 1 && work->function == KB_STEP_ADD &&
        all_have_dtype(work, KB_STEP_A, KB_STEP_A, KB_GUEST_Float)) {
        kb_step_reduce(work, &item, KB_STEP_ADD, KB_GUEST_Float);
        return true;
    }
    return map_row(work, item, count, -1, -1);
}

typedef struct host_run {
    const kb_step_work *work;
    int64_t total, batch;
    _Atomic int64_t next;
    atomic_bool has_failed;
} host_run;

static void take_batches(void *context)
{
    host_run *run = context;
    const kb_step_work *work = run->work;
    int64_t row = work->kind < KB_STEP_RAMP && work->ndim ? work->sizes[0] : 1;
    for (int64_t at; (at = atomic_fetch_add(&run->next, run->batch)) < run->total;) {
        int64_t end = run->total - at < run->batch ? run->total : at + run->batch;
        for (int64_t count; at < end; at += count) {
            count = row == 1 ? 1 : row - at % row;
            if (count > end - at) count = end - at;
            if (!do_row(work, kb_step_locate(work, at), count)) run->has_failed = true;
        }
    }
}

static bool run_on_host(const kb_step_work *work)
{
    int64_t cost = work->kind == KB_STEP_DOT ? work->length : work->span;
    host_run run = {work, work->lines * work->parts, BATCH_ELEMENTS / (cost > 1 ? cost : 1) + 1};
    int64_t batches = run.total / run.batch;
    if (batches < 4 || work->kind == KB_STEP_SCATTER)
        take_batches(&run);
    else
        kb_thread_pool_run((int)kb_least((size_t)batches, (size_t)kb_thread_pool_size()),
                           take_batches, &run);
    return !run.has_failed;
}

bool kb_task_run(kb_task *task, kb_step_work *work, kb_aten *const operands[KB_STEP_OPERANDS])
{
    const kb_aten *out = operands[KB_STEP_OUT];
    if (!out->count) return true;
    for (int i = 0; i < KB_STEP_OPERANDS; i++) {
        const kb_aten *each = operands[i];
        kb_step_operand *own = &work->operands[i];
        own->data = each ? kb_aten_data(each) : NULL;
        if (!each) continue;
        kb_task_same_device(task, out, each);
        own->dtype = (int32_t)each->dtype;
        own->item_size = each->item_size;
        if (work->kind >= KB_STEP_RAMP)
            own->along = each->strides[each->ndim - 1] * each->item_size;
    }
    axis axes[KB_MOST_AXES];
    int lead = work->kind == KB_STEP_REDUCE ? KB_STEP_A : KB_STEP_OUT;
    set_axes(task, work, axes, list_axes(work, operands, lead, axes));
    if (!work->parts) work->parts = 1;
    if (!kb_aten_is_on_gpu(out)) return run_on_host(work);

    const kb_scope *scope = NULL;
    kb_task_try(task, kb_aten_scope_for(task->op->call, out, &scope));
    if (!task->op->launcher) KB_REFUSE(task, "it was given no kernel for the GPU");
    int status = task->op->launcher(work, scope->stream);
    if (status)
        kb_task_throw(task, kb_errorf(KB_ERR_DEVICE,
                                      "its kernel failed to launch, with CUDA error %d", status));
    return true;
}
