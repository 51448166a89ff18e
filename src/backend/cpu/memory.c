/* Allocation and copies. */
#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "base/os.h"
#include "base/pool.h"

enum { ALIGNMENT = 512 }; /* As a GPU's driver gives. */

kb_error *kb_cpu_allocate(kb_block *block)
{
    block->memory = block->size < SIZE_MAX / 2
                        ? aligned_alloc(ALIGNMENT, kb_round_up(block->size, ALIGNMENT))
                        : NULL;
    return NULL;
}

void kb_cpu_deallocate(kb_block block) { free(block.memory); }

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
    kb_pool_copy(to, from, size);
    return NULL;
}

static void copy_axis(const kb_strided *copy, uint32_t axis, char *to, const char *from)
{
    int64_t length = copy->axes[axis].length, to_step = copy->axes[axis].to_step,
            from_step = copy->axes[axis].from_step;
    if (!axis && to_step == copy->unit && from_step == copy->unit) {
        memcpy(to, from, (size_t)length * copy->unit);
        return;
    }
    for (int64_t i = 0; i < length; i++) {
        if (axis)
            copy_axis(copy, axis - 1, to + i * to_step, from + i * from_step);
        else if (copy->unit == 4) /* A constant size makes it one move. */
            memcpy(to + i * to_step, from + i * from_step, 4);
        else
            memcpy(to + i * to_step, from + i * from_step, copy->unit);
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
