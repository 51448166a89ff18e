/* Allocation and copies. */
#include <stdatomic.h>
#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "base/os.h"
#include "base/thread_pool.h"

enum { ALIGNMENT = 512 }; /* The alignment that a GPU's driver gives. */

/* All memory that kernels may use besides their arguments. Ranges that we own have a `value`. */
static struct {
    kb_os_mutex mutex;
    kb_ranges ranges;
} allocations;

static void lock(void) { kb_os_lock(&allocations.mutex); }

static void unlock(void) { kb_os_unlock(&allocations.mutex); }

static int add(void *memory, size_t size, bool is_ours)
{
    static atomic_bool watching_forks;
    if (!atomic_exchange(&watching_forks, true)) kb_os_around_forks(lock, unlock);
    kb_ranges *ranges = &allocations.ranges;
    int status = 0;
    lock();
    /* Remove overlapping ranges that others own: they may have been freed without notice. */
    for (size_t rank; !status && (rank = kb_ranges_rank(ranges, (uintptr_t)memory + size - 1));) {
        kb_range *last = &ranges->items[rank - 1];
        if (last->start + last->size <= (uintptr_t)memory) break;
        if (last->value)
            status = KB_CPU_INVALID_VALUE;
        else
            kb_ranges_remove(ranges, last);
    }
    if (!status &&
        !kb_ranges_add(ranges, (kb_range){(uintptr_t)memory, size, is_ours ? memory : NULL}))
        status = KB_CPU_OUT_OF_MEMORY;
    unlock();
    return status;
}

static int forget(void *memory, bool is_ours)
{
    lock();
    kb_range *range = kb_ranges_find(&allocations.ranges, (uintptr_t)memory);
    bool found = range && range->start == (uintptr_t)memory && (range->value != NULL) == is_ours;
    if (found) kb_ranges_remove(&allocations.ranges, range);
    unlock();
    return found ? 0 : KB_CPU_INVALID_VALUE;
}

int kb_cpu_adopt(void *memory, size_t size)
{
    return size ? add(memory, size, false) : forget(memory, false);
}

void kb_cpu_allocations_around(const void *address, kb_range out[2])
{
    const kb_ranges *ranges = &allocations.ranges;
    lock();
    size_t rank = kb_ranges_rank(ranges, (uintptr_t)address);
    out[0] = rank ? ranges->items[rank - 1] : (kb_range){0};
    out[1] = rank < ranges->count ? ranges->items[rank] : (kb_range){0};
    unlock();
}

kb_error *kb_cpu_allocate(kb_allocation *allocation)
{
    size_t size = allocation->size ? allocation->size : 1;
    allocation->memory =
        size < SIZE_MAX / 2 ? aligned_alloc(ALIGNMENT, kb_round_up(size, ALIGNMENT)) : NULL;
    if (allocation->memory && add(allocation->memory, size, true)) {
        free(allocation->memory);
        allocation->memory = NULL;
    }
    return NULL;
}

int kb_cpu_release(void *memory)
{
    int status = forget(memory, true);
    if (!status) free(memory);
    return status;
}

void kb_cpu_deallocate(kb_allocation allocation) { kb_cpu_release(allocation.memory); }

kb_error *kb_cpu_memory_info(size_t *out_left, size_t *out_total)
{
    *out_left = kb_os_memory_left();
    *out_total = kb_os_memory_size();
    return NULL;
}

kb_error *kb_cpu_copy(const kb_scope *scope, void *to, const void *from, size_t size)
{
    if (scope->capturing)
        return kb_cpu_record(scope, (kb_step){KB_STEP_COPY, .to = to, .from = from, .size = size});
    kb_thread_pool_copy(to, from, size);
    return NULL;
}

static void copy_axis(const kb_strided *copy, uint32_t axis, char *to, const char *from)
{
    int64_t length = copy->axes[axis].length, to_step = copy->axes[axis].to_step,
            from_step = copy->axes[axis].from_step;
    if (!axis && to_step == copy->chunk_bytes && from_step == copy->chunk_bytes) {
        memcpy(to, from, (size_t)length * copy->chunk_bytes);
        return;
    }
    for (int64_t i = 0; i < length; i++) {
        if (axis)
            copy_axis(copy, axis - 1, to + i * to_step, from + i * from_step);
        else if (copy->chunk_bytes == 4) /* With a constant size, memcpy is one instruction. */
            memcpy(to + i * to_step, from + i * from_step, 4);
        else
            memcpy(to + i * to_step, from + i * from_step, copy->chunk_bytes);
    }
}

kb_error *kb_cpu_copy_strided(const kb_scope *scope, const kb_strided *copy)
{
    if (scope->capturing) return kb_cpu_record(scope, (kb_step){KB_STEP_STRIDED, .from = copy});
    copy_axis(copy, copy->ndim - 1, copy->to, copy->from);
    return NULL;
}

kb_error *kb_cpu_clear(const kb_scope *scope, void *memory, size_t size)
{
    if (scope->capturing)
        return kb_cpu_record(scope, (kb_step){KB_STEP_CLEAR, .to = memory, .size = size});
    memset(memory, 0, size);
    return NULL;
}
