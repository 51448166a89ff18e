#include "backend/memory_pool.h"

#include <stdlib.h>

#include "base/os.h"

enum {
    SMALLEST = 256,
    IDLE_SHARE = 16,
    MIB = 1 << 20,
    WORTH_ASKING = 32 * MIB,
    MOST_PASSED = 64,
    MOST_HEAPS = KB_MAX_GPUS + 4 /* With that for staging. */
};

typedef struct kb_idle {
    kb_block block;
    struct kb_idle *next;
} kb_idle;

/* One lock for all, which is never held while a device is asked anything. */
static kb_os_mutex mutex;
static kb_heap heaps[KB_MAX_GPUS + 3], *used[MOST_HEAPS];
static size_t used_count;

static void reset_after_fork(void) { mutex = (kb_os_mutex){0}; }

kb_heap *kb_heap_of(kb_device device, bool mapped)
{
    return &heaps[device.backend == &kb_backend_cpu ? mapped : mapped ? 2 : 3 + device.ordinal];
}

static int step_bits(size_t size) { return 60 - __builtin_clzll(size); }

size_t kb_heap_rounded(size_t size)
{
    if (size && kb_wants_exact_blocks()) return size;
    return size <= SMALLEST ? SMALLEST : kb_round_up(size, (size_t)1 << step_bits(size));
}

/* Eight to each doubling. */
static size_t class_of(size_t size)
{
    if (size < SMALLEST) size = SMALLEST;
    return 8 * (size_t)step_bits(size) + (size >> step_bits(size));
}

static kb_block unlink_block(kb_heap *heap, kb_idle **link)
{
    kb_idle idle = **link;
    free(*link);
    *link = idle.next;
    heap->idle_bytes -= idle.block.size;
    return idle.block;
}

typedef struct passed { /* The blocks that were large enough, but in use. */
    kb_lanes users;
    size_t count, bytes;
} passed;

static bool find(kb_heap *heap, kb_block *block, kb_lanes tolerated, passed *out)
{
    size_t first = class_of(block->size), end = kb_least(first + 9, KB_HEAP_CLASSES);
    bool found = false;
    *out = (passed){0};
    kb_os_lock(&mutex);
    for (size_t i = first; i < end && !found; i++)
        for (kb_idle **link = &heap->idle[i]; *link; link = &(*link)->next) {
            const kb_block *idle = &(*link)->block;
            if (idle->size < block->size || (idle->size > block->size && kb_wants_exact_blocks()))
                continue;
            if ((found = !(idle->users & ~tolerated))) {
                *block = unlink_block(heap, link);
                break;
            }
            *out = (passed){out->users | idle->users, out->count + 1, out->bytes + idle->size};
        }
    kb_os_unlock(&mutex);
    return found;
}

bool kb_heap_reuse(kb_heap *heap, kb_block *block, kb_lanes tolerated)
{
    passed skipped;
    return find(heap, block, tolerated, &skipped);
}

void kb_heap_give(kb_heap *heap, kb_block block)
{
    kb_idle *idle = malloc(sizeof *idle), **first = &heap->idle[class_of(block.size)];
    if (!idle) return; /* Losing the block is the safe way to fail. */
    kb_os_lock(&mutex);
    *idle = (kb_idle){block, *first};
    *first = idle;
    heap->idle_bytes += block.size;
    kb_os_unlock(&mutex);
}

static bool take_largest(kb_heap *heap, size_t bytes_to_leave, kb_block *out)
{
    kb_os_lock(&mutex);
    bool takes = heap->idle_bytes > bytes_to_leave;
    size_t i = KB_HEAP_CLASSES - 1;
    while (takes && !heap->idle[i]) i--;
    if (takes) *out = unlink_block(heap, &heap->idle[i]);
    kb_os_unlock(&mutex);
    return takes;
}

kb_error *kb_heap_trim(kb_heap *heap, size_t bytes)
{
    for (kb_block block; take_largest(heap, bytes, &block);) {
        const kb_backend *backend = heap->device.backend;
        kb_scope scope = {heap->device.ordinal};
        kb_error *err = kb_lanes_wait(block.users, heap->device);
        if (!err) err = backend->enter(&scope);
        if (err) {
            kb_heap_give(heap, block);
            return err;
        }
        backend->deallocate(block);
        atomic_fetch_sub(&heap->owned_bytes, block.size);
        backend->leave(&scope);
    }
    return NULL;
}

kb_error *kb_heaps_empty(void)
{
    kb_os_lock(&mutex);
    size_t count = used_count;
    kb_os_unlock(&mutex);
    for (size_t i = 0; i < count; i++) KB_TRY(kb_heap_trim(used[i], 0));
    return NULL;
}

static kb_error *start(kb_heap *heap, kb_device device, bool mapped)
{
    size_t left, total = kb_os_memory_size();
    if (!mapped) KB_TRY(device.backend->memory_info(&left, &total));
    kb_os_lock(&mutex);
    if (!used_count) kb_os_in_forked_child(reset_after_fork);
    if (!heap->idle_limit) {
        used[used_count++] = heap;
        heap->device = device;
        heap->idle_limit = total / IDLE_SHARE;
    }
    kb_os_unlock(&mutex);
    return NULL;
}

KB_COLD static kb_error *no_room(kb_device device, const kb_block *block, const char *purpose)
{
    size_t left = 0, total = 0, wanted = kb_round_up(block->size, MIB) / MIB;
    bool is_gpu = device.backend != &kb_backend_cpu;
    if (block->mapped && is_gpu)
        return kb_errorf(KB_ERR_MEMORY, "out of memory: the system cannot pin %zu MiB for %s",
                         wanted, purpose);
    KB_TRY(device.backend->memory_info(&left, &total));
    return kb_errorf(KB_ERR_MEMORY,
                     "out of memory on %s: %s needs %zu MiB, and %zu of its %zu MiB are free; use "
                     "smaller pieces%s",
                     kb_device_named(device).text, purpose, wanted, left / MIB, total / MIB,
                     is_gpu && block->size < total
                         ? ", or free what a framework has cached, as with "
                           "torch.cuda.empty_cache()"
                         : "");
}

/* The system may promise memory that it lacks, and end the process when that is touched. What has
 * been promised and not yet touched still counts there as free. */
static kb_error *allocate(kb_heap *heap, kb_device device, kb_block *block)
{
    bool is_hosts = block->mapped || device.backend == &kb_backend_cpu;
    if (is_hosts && block->size >= WORTH_ASKING &&
        (block->size > kb_os_memory_left() ||
         atomic_load(&heap->owned_bytes) + block->size > kb_os_memory_size()))
        return NULL;
    KB_TRY(device.backend->allocate(block));
    if (block->memory) atomic_fetch_add(&heap->owned_bytes, block->size);
    return NULL;
}

static kb_error *grow(kb_heap *heap, kb_device device, kb_block *block, size_t size,
                      const char *purpose)
{
    if (!heap->idle_limit) KB_TRY(start(heap, device, block->mapped));
    kb_block made = {NULL, size, block->mapped};
    KB_TRY(allocate(heap, device, &made));
    if (!made.memory) {
        kb_error_free(kb_heap_trim(heap, 0)); /* A capture may forbid the wait. */
        if (device.backend->unload_destroyed) device.backend->unload_destroyed();
        made.size = kb_least(size, kb_round_up(block->size + 1, SMALLEST));
        KB_TRY(allocate(heap, device, &made));
    }
    if (!made.memory) return no_room(device, block, purpose);
    *block = made;
    return NULL;
}

kb_error *kb_heap_grow(kb_heap *heap, kb_device device, kb_block *block, size_t size,
                       const char *purpose)
{
    kb_scope scope = {device.ordinal};
    KB_TRY(device.backend->enter(&scope));
    kb_error *err = grow(heap, device, block, size, purpose);
    device.backend->leave(&scope);
    return err;
}

/* Waits for the users of every idle block. Those given back meanwhile keep theirs. */
static void settle(kb_heap *heap)
{
    kb_idle *all = NULL;
    kb_lanes users = 0;
    kb_os_lock(&mutex);
    for (size_t i = 0; i < KB_HEAP_CLASSES; i++)
        for (kb_idle *idle; (idle = heap->idle[i]); all = idle) {
            heap->idle[i] = idle->next;
            idle->next = all;
            users |= idle->block.users;
        }
    heap->idle_bytes = 0;
    kb_os_unlock(&mutex);
    kb_error *err = kb_lanes_wait(users, heap->device);
    for (kb_idle *next; all; all = next) {
        next = all->next;
        if (!err) all->block.users = 0;
        kb_heap_give(heap, all->block);
        free(all);
    }
    kb_error_free(err);
}

kb_error *kb_heap_take(kb_heap *heap, kb_device device, kb_block *block, kb_lanes tolerated,
                       const char *purpose)
{
    passed skipped;
    if (find(heap, block, tolerated, &skipped)) return NULL;
    /* Only a block that was idle before the question is covered by its answer, so one is taken
     * first and its users are asked after. */
    kb_block candidate = *block;
    if (skipped.count &&
        kb_heap_reuse(heap, &candidate, ~kb_lanes_busy(skipped.users & ~tolerated))) {
        candidate.users =
            (candidate.users & tolerated) | kb_lanes_busy(candidate.users & ~tolerated);
        if (!(candidate.users & ~tolerated)) {
            *block = candidate;
            return NULL;
        }
        kb_heap_give(heap, candidate);
    }
    if (skipped.count >= MOST_PASSED ||
        (skipped.count > 1 && skipped.bytes > heap->idle_limit / 4)) {
        settle(heap);
        if (kb_heap_reuse(heap, block, tolerated)) return NULL;
    }
    kb_error_free(kb_heap_trim(heap, heap->idle_limit));
    return kb_heap_grow(heap, device, block, kb_heap_rounded(block->size), purpose);
}
