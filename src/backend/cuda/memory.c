/* Copies, and what the driver knows of an address. */
#include "backend/cuda/cuda.h"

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
