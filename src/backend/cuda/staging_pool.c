/* Memory for staging host arrays. Device memory comes from the pool that arrays use. Pinned memory
 * has its own pool, whose total size stays under KERNBIND_PINNED_MAX_BYTES. */
#include <errno.h>
#include <stdlib.h>

#include "backend/cuda/cuda.h"

enum { SMALLEST_SIZE = 1 << 20, DEFAULT_PINNED = 512 << 20 };

static const char PURPOSE[] = "a copy of the arrays";

static struct {
    kb_os_mutex mutex;
    kb_os_condition returned;
    size_t busy_bytes;
    kb_memory_pool pool;
} pinned;

kb_error *kb_cuda_pinned_limit(size_t *out_bytes)
{
    const char *setting = kb_os_variable("KERNBIND_PINNED_MAX_BYTES");
    errno = 0;
    *out_bytes = setting ? strtoull(setting, NULL, 10) : DEFAULT_PINNED;
    if (!setting || (!errno && !setting[strspn(setting, "0123456789")])) return NULL;
    return kb_errorf(KB_ERR_VALUE,
                     "KERNBIND_PINNED_MAX_BYTES is '%s'; it must be a number of bytes", setting);
}

static size_t at_least_smallest(size_t size) { return size < SMALLEST_SIZE ? SMALLEST_SIZE : size; }

static kb_error *grow_pinned(const kb_scope *scope, kb_allocation *allocation, size_t room)
{
    size_t size = kb_least(kb_memory_pool_rounded(allocation->size), room);
    KB_TRY(kb_memory_pool_trim(&pinned.pool, room - size));
    kb_error *err = kb_memory_pool_grow(&pinned.pool, (kb_device){&kb_backend_cuda, scope->ordinal},
                                        allocation, size, PURPOSE);
    if (!err || kb_error_code(err) != KB_ERR_MEMORY) return err;
    return kb_error_prefix(err, "set KERNBIND_PINNED_MAX_BYTES to less: ");
}

kb_error *kb_cuda_acquire_pinned(const kb_scope *scope, kb_allocation *allocation, bool waits)
{
    size_t limit;
    KB_TRY(kb_cuda_pinned_limit(&limit));
    kb_allocation wanted = {NULL, allocation->size, true};
    if (limit >= SMALLEST_SIZE) wanted.size = at_least_smallest(wanted.size);
    kb_error *err = NULL;
    kb_os_lock(&pinned.mutex);
    while (!kb_memory_pool_reuse(&pinned.pool, &wanted, 0)) {
        size_t room = limit - kb_least(limit, pinned.busy_bytes);
        if (wanted.size <= room) {
            err = grow_pinned(scope, &wanted, room);
            break;
        }
        if (!waits || !pinned.busy_bytes) {
            err = kb_errorf(KB_ERR_DEVICE, "KERNBIND_PINNED_MAX_BYTES leaves no room for a copy");
            break;
        }
        kb_os_condition_wait(&pinned.returned, &pinned.mutex);
    }
    if (!err) {
        pinned.busy_bytes += wanted.size;
        *allocation = wanted;
    }
    kb_os_unlock(&pinned.mutex);
    return err;
}

kb_error *kb_cuda_acquire(const kb_scope *scope, kb_allocation *allocation)
{
    if (allocation->mapped) return kb_cuda_acquire_pinned(scope, allocation, true);
    kb_device device = {&kb_backend_cuda, scope->ordinal};
    if (!kb_wants_exact_allocations()) allocation->size = at_least_smallest(allocation->size);
    return kb_memory_pool_take(kb_memory_pool_of(device, false), device, allocation, 0, PURPOSE);
}

void kb_cuda_release(const kb_scope *scope, kb_allocation allocation)
{
    if (allocation.mapped) {
        kb_os_lock(&pinned.mutex);
        pinned.busy_bytes -= allocation.size;
        kb_memory_pool_give(&pinned.pool, allocation);
        kb_os_condition_wake_all(&pinned.returned);
        kb_os_unlock(&pinned.mutex);
        return;
    }
    /* Trim the pool now: the user never asked for this memory, so would not think to free it. */
    kb_memory_pool *pool = kb_memory_pool_of((kb_device){&kb_backend_cuda, scope->ordinal}, false);
    bool stays = allocation.size <= pool->idle_limit;
    if (!stays) kb_memory_pool_give(pool, allocation);
    kb_error_free(kb_memory_pool_trim(pool, pool->idle_limit - (stays ? allocation.size : 0)));
    if (stays) kb_memory_pool_give(pool, allocation);
}
