#include "backend/memory_pool.h"

#include <stdlib.h>

#include "base/os.h"

enum {
    SMALLEST = 256,
    IDLE_SHARE = 16,
    MIB = 1 << 20,
    LARGE = 32 * MIB,
    MOST_SKIPPED = 64,
    MOST_POOLS = KB_MAX_GPUS + 4 /* Those in `pools`, and the one for pinned staging memory. */
};

typedef struct kb_idle {
    kb_allocation allocation;
    struct kb_idle *next;
} kb_idle;

/* Guards all pools. It is never held during a call to a device. */
static kb_os_mutex mutex;
static kb_memory_pool pools[KB_MAX_GPUS + 3], *used[MOST_POOLS];
static size_t used_count;

static void reset_after_fork(void) { mutex = (kb_os_mutex){0}; }

kb_memory_pool *kb_memory_pool_of(kb_device device, bool mapped)
{
    return &pools[device.backend == &kb_backend_cpu ? mapped : mapped ? 2 : 3 + device.ordinal];
}

static int step_bits(size_t size) { return 60 - __builtin_clzll(size); }

size_t kb_memory_pool_rounded(size_t size)
{
    if (size && kb_wants_exact_allocations()) return size;
    return size <= SMALLEST ? SMALLEST : kb_round_up(size, (size_t)1 << step_bits(size));
}

/* Returns a size's class. There are eight classes for each power of two. */
static size_t class_of(size_t size)
{
    if (size < SMALLEST) size = SMALLEST;
    return 8 * (size_t)step_bits(size) + (size >> step_bits(size));
}

static kb_allocation remove_idle(kb_memory_pool *pool, kb_idle **link)
{
    kb_idle idle = **link;
    free(*link);
    *link = idle.next;
    pool->idle_bytes -= idle.allocation.size;
    return idle.allocation;
}

typedef struct skips { /* The idle allocations that fit, but that other streams may be using. */
    kb_stream_set users;
    size_t count, bytes;
} skips;

static bool find(kb_memory_pool *pool, kb_allocation *allocation, kb_stream_set tolerated,
                 skips *out)
{
    size_t first = class_of(allocation->size), end = kb_least(first + 9, KB_SIZE_CLASSES);
    bool found = false;
    *out = (skips){0};
    kb_os_lock(&mutex);
    for (size_t i = first; i < end && !found; i++)
        for (kb_idle **link = &pool->idle[i]; *link; link = &(*link)->next) {
            const kb_allocation *idle = &(*link)->allocation;
            if (idle->size < allocation->size ||
                (idle->size > allocation->size && kb_wants_exact_allocations()))
                continue;
            if ((found = !(idle->users & ~tolerated))) {
                *allocation = remove_idle(pool, link);
                break;
            }
            *out = (skips){out->users | idle->users, out->count + 1, out->bytes + idle->size};
        }
    kb_os_unlock(&mutex);
    return found;
}

bool kb_memory_pool_reuse(kb_memory_pool *pool, kb_allocation *allocation, kb_stream_set tolerated)
{
    skips skipped;
    return find(pool, allocation, tolerated, &skipped);
}

void kb_memory_pool_give(kb_memory_pool *pool, kb_allocation allocation)
{
    kb_idle *idle = malloc(sizeof *idle), **first = &pool->idle[class_of(allocation.size)];
    if (!idle) return; /* Out of memory: leaking the allocation is the safe way to fail. */
    kb_os_lock(&mutex);
    *idle = (kb_idle){allocation, *first};
    *first = idle;
    pool->idle_bytes += allocation.size;
    kb_os_unlock(&mutex);
}

static bool take_largest(kb_memory_pool *pool, size_t bytes_to_leave, kb_allocation *out)
{
    kb_os_lock(&mutex);
    bool takes = pool->idle_bytes > bytes_to_leave;
    size_t i = KB_SIZE_CLASSES - 1;
    while (takes && !pool->idle[i]) i--;
    if (takes) *out = remove_idle(pool, &pool->idle[i]);
    kb_os_unlock(&mutex);
    return takes;
}

kb_error *kb_memory_pool_trim(kb_memory_pool *pool, size_t bytes)
{
    for (kb_allocation allocation; take_largest(pool, bytes, &allocation);) {
        const kb_backend *backend = pool->device.backend;
        kb_scope scope = {pool->device.ordinal};
        kb_error *err = kb_stream_set_wait(allocation.users, pool->device);
        if (!err) err = backend->enter(&scope);
        if (err) {
            kb_memory_pool_give(pool, allocation);
            return err;
        }
        backend->deallocate(allocation);
        atomic_fetch_sub(&pool->owned_bytes, allocation.size);
        backend->leave(&scope);
    }
    return NULL;
}

kb_error *kb_memory_pools_empty(void)
{
    kb_os_lock(&mutex);
    size_t count = used_count;
    kb_os_unlock(&mutex);
    for (size_t i = 0; i < count; i++) KB_TRY(kb_memory_pool_trim(used[i], 0));
    return NULL;
}

static kb_error *start(kb_memory_pool *pool, kb_device device, bool mapped)
{
    size_t left, total = kb_os_memory_size();
    if (!mapped) KB_TRY(device.backend->memory_info(&left, &total));
    kb_os_lock(&mutex);
    if (!used_count) kb_os_in_forked_child(reset_after_fork);
    if (!pool->idle_limit) {
        used[used_count++] = pool;
        pool->device = device;
        pool->idle_limit = total / IDLE_SHARE;
    }
    kb_os_unlock(&mutex);
    return NULL;
}

KB_COLD static kb_error *no_room(kb_device device, const kb_allocation *allocation,
                                 const char *purpose)
{
    size_t left = 0, total = 0, wanted = kb_round_up(allocation->size, MIB) / MIB;
    bool is_gpu = device.backend != &kb_backend_cpu;
    if (allocation->mapped && is_gpu)
        return kb_errorf(KB_ERR_MEMORY, "out of memory: the system cannot pin %zu MiB for %s",
                         wanted, purpose);
    KB_TRY(device.backend->memory_info(&left, &total));
    return kb_errorf(KB_ERR_MEMORY,
                     "out of memory on %s: %s needs %zu MiB, and %zu of its %zu MiB are free; use "
                     "smaller pieces%s",
                     kb_device_named(device).text, purpose, wanted, left / MIB, total / MIB,
                     is_gpu && allocation->size < total
                         ? ", or free what a framework has cached, as with "
                           "torch.cuda.empty_cache()"
                         : "");
}

/* Allocates, or leaves `memory` NULL. Linux grants more host memory than it has and kills the
 * process later, so a large request is first compared with the memory that is left. Linux counts
 * untouched pages as free, so the pool's total, `owned_bytes`, must fit too. */
static kb_error *allocate(kb_memory_pool *pool, kb_device device, kb_allocation *allocation)
{
    bool on_host = allocation->mapped || device.backend == &kb_backend_cpu;
    if (on_host && allocation->size >= LARGE &&
        (allocation->size > kb_os_memory_left() ||
         atomic_load(&pool->owned_bytes) + allocation->size > kb_os_memory_size()))
        return NULL;
    KB_TRY(device.backend->allocate(allocation));
    if (allocation->memory) atomic_fetch_add(&pool->owned_bytes, allocation->size);
    return NULL;
}

static kb_error *grow(kb_memory_pool *pool, kb_device device, kb_allocation *allocation,
                      size_t size, const char *purpose)
{
    if (!pool->idle_limit) KB_TRY(start(pool, device, allocation->mapped));
    kb_allocation made = {NULL, size, allocation->mapped};
    KB_TRY(allocate(pool, device, &made));
    if (!made.memory) {
        kb_error_free(kb_memory_pool_trim(pool, 0)); /* This may fail during a graph capture. */
        if (device.backend->unload_destroyed) device.backend->unload_destroyed();
        made.size = kb_least(size, kb_round_up(allocation->size + 1, SMALLEST));
        KB_TRY(allocate(pool, device, &made));
    }
    if (!made.memory) return no_room(device, allocation, purpose);
    *allocation = made;
    return NULL;
}

kb_error *kb_memory_pool_grow(kb_memory_pool *pool, kb_device device, kb_allocation *allocation,
                              size_t size, const char *purpose)
{
    kb_scope scope = {device.ordinal};
    KB_TRY(device.backend->enter(&scope));
    kb_error *err = grow(pool, device, allocation, size, purpose);
    device.backend->leave(&scope);
    return err;
}

/* Waits for the `users` of all idle allocations, but not of any that is returned meanwhile. */
static void wait_for_idle_users(kb_memory_pool *pool)
{
    kb_idle *all = NULL;
    kb_stream_set users = 0;
    kb_os_lock(&mutex);
    for (size_t i = 0; i < KB_SIZE_CLASSES; i++)
        for (kb_idle *idle; (idle = pool->idle[i]); all = idle) {
            pool->idle[i] = idle->next;
            idle->next = all;
            users |= idle->allocation.users;
        }
    pool->idle_bytes = 0;
    kb_os_unlock(&mutex);
    kb_error *err = kb_stream_set_wait(users, pool->device);
    for (kb_idle *next; all; all = next) {
        next = all->next;
        if (!err) all->allocation.users = 0;
        kb_memory_pool_give(pool, all->allocation);
        free(all);
    }
    kb_error_free(err);
}

kb_error *kb_memory_pool_take(kb_memory_pool *pool, kb_device device, kb_allocation *allocation,
                              kb_stream_set tolerated, const char *purpose)
{
    skips skipped;
    if (find(pool, allocation, tolerated, &skipped)) return NULL;
    /* Some of the skipped allocations' streams may have finished. But another thread could queue
     * more work and return an allocation just after the query. So take a candidate out of the pool
     * first, and then query its streams again. */
    kb_allocation candidate = *allocation;
    if (skipped.count &&
        kb_memory_pool_reuse(pool, &candidate, ~kb_stream_set_busy(skipped.users & ~tolerated))) {
        candidate.users =
            (candidate.users & tolerated) | kb_stream_set_busy(candidate.users & ~tolerated);
        if (!(candidate.users & ~tolerated)) {
            *allocation = candidate;
            return NULL;
        }
        kb_memory_pool_give(pool, candidate);
    }
    if (skipped.count >= MOST_SKIPPED ||
        (skipped.count > 1 && skipped.bytes > pool->idle_limit / 4)) {
        wait_for_idle_users(pool);
        if (kb_memory_pool_reuse(pool, allocation, tolerated)) return NULL;
    }
    kb_error_free(kb_memory_pool_trim(pool, pool->idle_limit));
    return kb_memory_pool_grow(pool, device, allocation, kb_memory_pool_rounded(allocation->size),
                               purpose);
}
