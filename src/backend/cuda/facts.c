/* A kernel's resource use and occupancy, from the driver. */
#include "backend/cuda/cuda.h"

static int occupancy(const kb_entry *entry, int block, size_t shared_bytes, kb_kernel_facts *out)
{
    int grid, suggested = 0, blocks = 0;
    int status = kb_cuda_allow_shared(entry->function, shared_bytes);
    if (!status)
        status = kb_cuda.best_block(&grid, &suggested, entry->function, NULL, shared_bytes, 0);
    if (!block) block = suggested;
    if (!status && block && (size_t)block <= entry->max_threads)
        status = kb_cuda.resident_blocks(&blocks, entry->function, block, shared_bytes);
    out->suggested_block = suggested;
    out->blocks_per_processor = blocks;
    return status;
}

kb_error *kb_cuda_facts(const kb_entry *entry, int block, size_t shared_bytes, kb_kernel_facts *out)
{
    int registers = 0, local = 0, constant = 0, written_for = 0, assembled_for = 0, status = 0;
    const struct {
        int *value, attribute;
    } asked[] = {{&registers, KB_CU_FUNC_ATTRIBUTE_NUM_REGS},
                 {&local, KB_CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES},
                 {&constant, KB_CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES},
                 {&written_for, KB_CU_FUNC_ATTRIBUTE_PTX_VERSION},
                 {&assembled_for, KB_CU_FUNC_ATTRIBUTE_BINARY_VERSION}};
    for (size_t i = 0; !status && i < KB_COUNT(asked); i++)
        status = kb_cuda.function_attribute(asked[i].value, asked[i].attribute, entry->function);
    /* Spills are unknown if the driver compiled the PTX, though 0 if no local memory is used. */
    if (written_for != assembled_for) out->spill_bytes = local ? -1 : 0;
    if (!status && shared_bytes <= entry->max_shared - entry->static_shared)
        status = occupancy(entry, block, shared_bytes, out);
    out->registers = registers;
    out->local_bytes = local;
    out->constant_bytes = constant;
    return kb_cuda_check(status, "reading the kernel's attributes");
}

kb_error *kb_cuda_too_many_blocks(void *function, int ordinal, const kb_guest_shape *shape)
{
    int blocks = 0, processors = 0;
    KB_TRY(kb_cuda_processors(ordinal, &processors));
    kb_cuda.resident_blocks(&blocks, function,
                            (int)(shape->block.x * shape->block.y * shape->block.z),
                            shape->shared_bytes);
    return kb_too_many_blocks(shape, (uint64_t)blocks * (uint64_t)processors);
}
