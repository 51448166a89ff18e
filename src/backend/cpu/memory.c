/* Copies. */
#include "backend/cpu/cpu.h"
#include "base/os.h"
#include "base/thread_pool.h"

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

kb_error *kb_cpu_copy_aside(void *to, const void *from, size_t size)
{
    memcpy(to, from, size);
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
