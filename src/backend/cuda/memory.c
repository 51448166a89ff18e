/* Copies, and memory for staging. Allocating is slow, so each device keeps its last block. */
#include "backend/cuda/cuda.h"

enum { SMALLEST_BLOCK = 1 << 20, LARGEST_KEPT = 256 << 20 };

static kb_os_mutex mutex;
static kb_block kept[KB_CUDA_MAX_DEVICES][2]; /* By `mapped`. */

static kb_block swap_kept(const kb_scope *scope, kb_block block)
{
    kb_os_lock(&mutex);
    kb_block old = kept[scope->ordinal][block.mapped];
    kept[scope->ordinal][block.mapped] = block;
    kb_os_unlock(&mutex);
    return old;
}

static void give_back(kb_block block)
{
    if (block.memory) (block.mapped ? kb_cuda.host_release : kb_cuda.release)(block.memory);
}

kb_error *kb_cuda_acquire(const kb_scope *scope, kb_block *block)
{
    kb_block old = swap_kept(scope, (kb_block){.mapped = block->mapped});
    if (old.memory && old.size >= block->size) {
        *block = old;
        return NULL;
    }
    give_back(old);
    void *memory = NULL;
    block->size = kb_round_up(block->size, SMALLEST_BLOCK);
    int status = block->mapped
                     ? kb_cuda.host_allocate(&memory, block->size, KB_CU_MEMHOSTALLOC_DEVICEMAP)
                     : kb_cuda.allocate(&memory, block->size);
    block->memory = status ? NULL : memory;
    if (status == KB_CUDA_ERROR_OUT_OF_MEMORY)
        return kb_errorf(KB_ERR_DEVICE,
                         "there is no room for a copy of the arrays' %zu MiB in %s memory",
                         block->size >> 20, block->mapped ? "pinned" : "device");
    return kb_cuda_check(status, "allocating memory for a copy of the arrays");
}

void kb_cuda_release(const kb_scope *scope, kb_block block)
{
    give_back(block.size <= LARGEST_KEPT ? swap_kept(scope, block) : block);
}

kb_error *kb_cuda_copy(const kb_scope *scope, void *to, const void *from, size_t size)
{
    return size ? kb_cuda_check(kb_cuda.copy(to, from, size, scope->stream), "a copy") : NULL;
}

kb_error *kb_cuda_clear(const kb_scope *scope, void *memory, size_t size)
{
    return size ? kb_cuda_check(kb_cuda.fill(memory, 0, size, scope->stream), "clearing an array")
                : NULL;
}

kb_error *kb_cuda_ordinal_of(const void *memory, int *out_ordinal)
{
    KB_TRY(kb_cuda_start());
    if (!kb_cuda.pointer_attribute(out_ordinal, KB_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, memory))
        return NULL;
    return kb_errorf(KB_ERR_VALUE,
                     "claims to be on a GPU, but the driver does not know its address %p", memory);
}
