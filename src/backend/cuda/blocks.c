/* Pools of device and pinned memory, since allocating either takes milliseconds.
 *
 * Pinned memory, in use or idle, stays under one limit for the process. Each device keeps idle
 * blocks up to a share of its memory. */
#include <errno.h>
#include <stdlib.h>

#include "backend/cuda/cuda.h"

enum { SMALLEST_BLOCK = 1 << 20, DEFAULT_PINNED = 512 << 20, IDLE_BLOCKS = 16, IDLE_SHARE = 16 };

typedef struct pool {
    kb_os_mutex mutex;
    kb_block idle[IDLE_BLOCKS]; /* Oldest first. */
    size_t count, idle_bytes, busy_bytes;
    size_t most_idle; /* On a device; 0 until it is first used. */
} pool;

static kb_os_condition returned;
static pool pinned, devices[KB_CUDA_MAX_DEVICES];

kb_error *kb_cuda_pinned_limit(size_t *out_bytes)
{
    const char *setting = kb_os_variable("KERNBIND_PINNED_MAX_BYTES");
    errno = 0;
    *out_bytes = setting ? strtoull(setting, NULL, 10) : DEFAULT_PINNED;
    if (!setting || (!errno && !setting[strspn(setting, "0123456789")])) return NULL;
    return kb_errorf(KB_ERR_VALUE,
                     "KERNBIND_PINNED_MAX_BYTES is '%s'; it must be a number of bytes", setting);
}

static kb_block take(pool *p, size_t index)
{
    kb_block block = p->idle[index];
    memmove(p->idle + index, p->idle + index + 1, (--p->count - index) * sizeof block);
    p->idle_bytes -= block.size;
    return block;
}

static void free_block(kb_block block)
{
    int mode = kb_cuda_relax_capture();
    (block.mapped ? kb_cuda.host_release : kb_cuda.release)(block.memory);
    kb_cuda_restore_capture(mode);
}

static void trim(pool *p, size_t idle_bytes)
{
    while (p->idle_bytes > idle_bytes) free_block(take(p, 0));
}

static bool reuse(pool *p, kb_block *block)
{
    size_t best = p->count;
    for (size_t i = 0; i < p->count; i++)
        if (p->idle[i].size >= block->size &&
            (best == p->count || p->idle[i].size <= p->idle[best].size))
            best = i;
    if (best == p->count) return false;
    /* Other threads would wait for pinned memory that a small call has no use for. */
    if (block->mapped && p->idle[best].size / 4 > block->size + 4 * (size_t)SMALLEST_BLOCK)
        return false;
    *block = take(p, best);
    p->busy_bytes += block->size;
    return true;
}

/* Up to an eighth more, so that arrays which grow slowly find their last block large enough. */
static size_t rounded(size_t size)
{
    size_t step = SMALLEST_BLOCK;
    while (step * 16 <= size) step *= 2;
    return kb_round_up(size ? size : 1, step);
}

static int allocate(pool *p, kb_block *block, size_t size)
{
    void *memory = NULL;
    int mode = kb_cuda_relax_capture();
    int status =
        block->mapped
            ? kb_cuda.host_allocate(&memory, size,
                                    KB_CU_MEMHOSTALLOC_PORTABLE | KB_CU_MEMHOSTALLOC_DEVICEMAP)
            : kb_cuda.allocate(&memory, size);
    kb_cuda_restore_capture(mode);
    if (status) return status;
    *block = (kb_block){memory, size, block->mapped};
    p->busy_bytes += size;
    return 0;
}

static kb_error *grow(const kb_scope *scope, pool *p, kb_block *block, size_t size)
{
    int status = allocate(p, block, size);
    if (status == KB_CUDA_ERROR_OUT_OF_MEMORY) {
        trim(p, 0);
        status = allocate(p, block, block->size);
    }
    size_t left = 0, total = 0, wanted = kb_round_up(block->size, 1 << 20) >> 20;
    kb_cuda.memory_info(&left, &total);
    p->most_idle = total / IDLE_SHARE;
    if (status != KB_CUDA_ERROR_OUT_OF_MEMORY)
        return kb_cuda_check(status, "allocating memory for a copy of the arrays");
    if (block->mapped)
        return kb_errorf(KB_ERR_DEVICE,
                         "the system cannot pin %zu MiB for a copy of the arrays; set "
                         "KERNBIND_PINNED_MAX_BYTES to less",
                         wanted);
    return kb_errorf(KB_ERR_DEVICE,
                     "out of memory on cuda:%d: a copy of the arrays needs %zu MiB, and %zu of its "
                     "%zu MiB are free; pass smaller pieces, or free what a framework has cached, "
                     "as with torch.cuda.empty_cache()",
                     scope->ordinal, wanted, left >> 20, total >> 20);
}

kb_error *kb_cuda_acquire_pinned(const kb_scope *scope, kb_block *block, bool waits)
{
    size_t limit;
    KB_TRY(kb_cuda_pinned_limit(&limit));
    kb_error *err = NULL;
    kb_os_lock(&pinned.mutex);
    while (!reuse(&pinned, block)) {
        size_t room = limit - kb_least(limit, pinned.busy_bytes);
        if (block->size <= room) {
            size_t size = kb_least(rounded(block->size), room);
            trim(&pinned, room - size);
            err = grow(scope, &pinned, block, size);
            break;
        }
        if (!waits || !pinned.busy_bytes) {
            err = kb_errorf(KB_ERR_DEVICE, "KERNBIND_PINNED_MAX_BYTES leaves no room for a copy");
            break;
        }
        kb_os_condition_wait(&returned, &pinned.mutex);
    }
    kb_os_unlock(&pinned.mutex);
    return err;
}

kb_error *kb_cuda_acquire(const kb_scope *scope, kb_block *block)
{
    if (block->mapped) return kb_cuda_acquire_pinned(scope, block, true);
    pool *p = &devices[scope->ordinal];
    kb_os_lock(&p->mutex);
    kb_error *err = reuse(p, block) ? NULL : grow(scope, p, block, rounded(block->size));
    kb_os_unlock(&p->mutex);
    return err;
}

void kb_cuda_release(const kb_scope *scope, kb_block block)
{
    pool *p = block.mapped ? &pinned : &devices[scope->ordinal];
    kb_os_lock(&p->mutex);
    p->busy_bytes -= block.size;
    if (block.mapped || block.size <= p->most_idle) {
        if (!block.mapped) trim(p, p->most_idle - block.size);
        if (p->count == IDLE_BLOCKS) free_block(take(p, 0));
        p->idle[p->count++] = block;
        p->idle_bytes += block.size;
    } else {
        free_block(block);
    }
    if (block.mapped) kb_os_condition_wake_all(&returned);
    kb_os_unlock(&p->mutex);
}
