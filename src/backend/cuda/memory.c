/* Allocation, copies, and what the driver knows of an address. */
#include "backend/cuda/cuda.h"

kb_error *kb_cuda_copy(const kb_scope *scope, void *to, const void *from, size_t size)
{
    if (!size) return NULL;
    int mode = kb_cuda_ignore_other_captures(); /* A copy with pageable memory may wait. */
    int status = kb_cuda.copy(to, from, size, scope->stream);
    kb_cuda_restore_capture(mode);
    return kb_cuda_check(status, "a copy");
}

kb_error *kb_cuda_copy_aside(void *to, const void *from, size_t size)
{
    void *stream = NULL;
    int mode = kb_cuda_relax_capture();
    int status = kb_cuda.stream_create(&stream, KB_CU_STREAM_NON_BLOCKING);
    if (!status) status = kb_cuda.copy(to, from, size, stream);
    if (!status) status = kb_cuda.stream_wait(stream);
    if (stream) kb_cuda.stream_destroy(stream);
    kb_cuda_restore_capture(mode);
    return kb_cuda_check(status, "a copy");
}

kb_error *kb_cuda_clear(const kb_scope *scope, void *memory, size_t size)
{
    return size ? kb_cuda_check(kb_cuda.fill(memory, 0, size, scope->stream), "clearing an array")
                : NULL;
}

bool kb_cuda_knows(const void *memory, int *out_ordinal)
{
    return !kb_cuda.pointer_attribute(out_ordinal, KB_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, memory);
}

kb_error *kb_cuda_ordinal_of(const void *memory, int *out_ordinal)
{
    if (kb_in_callback(&kb_backend_cuda)) return kb_callback_refusal();
    KB_TRY(kb_cuda_start());
    if (kb_cuda_knows(memory, out_ordinal)) return NULL;
    return kb_errorf(KB_ERR_VALUE,
                     "claims to be on a GPU, but the driver does not know its address %p", memory);
}

kb_error *kb_cuda_allocate(kb_allocation *allocation)
{
    void *memory = NULL;
    int mode = kb_cuda_relax_capture();
    int status =
        allocation->mapped
            ? kb_cuda.host_allocate(&memory, allocation->size,
                                    KB_CU_MEMHOSTALLOC_PORTABLE | KB_CU_MEMHOSTALLOC_DEVICEMAP)
            : kb_cuda.allocate(&memory, allocation->size);
    kb_cuda_restore_capture(mode);
    allocation->memory = status ? NULL : memory;
    return status == KB_CUDA_ERROR_OUT_OF_MEMORY ? NULL
                                                 : kb_cuda_check(status, "allocating memory");
}

void kb_cuda_deallocate(kb_allocation allocation)
{
    int mode = kb_cuda_relax_capture();
    (allocation.mapped ? kb_cuda.host_release : kb_cuda.release)(allocation.memory);
    kb_cuda_restore_capture(mode);
}

kb_error *kb_cuda_memory_info(size_t *out_left, size_t *out_total)
{
    int mode = kb_cuda_relax_capture(), status = kb_cuda.memory_info(out_left, out_total);
    kb_cuda_restore_capture(mode);
    return kb_cuda_check(status, "asking for the free memory");
}
