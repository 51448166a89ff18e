/* Registering kernels and variables, launching kernels, and asking about them. A cudaKernel_t and a
 * cudaFunction_t are both the address of the kernel's stub. */
#pragma once

#include "../../cuda/device_code.h"
#include "errors.h"

/* A handle is never dereferenced. It is a unit's number plus two, so that it is not null. */
static void **handle_of(size_t unit) { return reinterpret_cast<void **>(unit + 2); }

static size_t unit_of(void **handle) { return reinterpret_cast<size_t>(handle) - 2; }

extern "C" {

/* nvcc gives each symbol a name that no other unit has, so its units need no number. */
void **__cudaRegisterFatBinary(void *wrapper)
{
    auto *code = static_cast<const char *>(static_cast<kb_guest_wrapper *>(wrapper)->code);
    size_t size = strlen(KB_GUEST_UNIT_MARK);
    return handle_of(strncmp(code, KB_GUEST_UNIT_MARK, size) ? KB_GUEST_ANY_UNIT
                                                             : strtoul(code + size, nullptr, 10));
}

/* Stands for each function that NVIDIA's device linker would generate. */
void kb_guest_register_linked(void (*register_all)(void **handle))
{
    register_all(handle_of(KB_GUEST_ANY_UNIT));
}

void __cudaRegisterFatBinaryEnd(void **) {}
void __cudaUnregisterFatBinary(void **) {}
char __cudaInitModule(void **) { return 1; }

void __cudaRegisterFunction(void **handle, const void *stub, const char *, const char *symbol)
{
    device().register_kernel(unit_of(handle), stub, symbol);
}

void __cudaRegisterVar(void **handle, const void *host_copy, const char *, const char *symbol)
{
    device().register_variable(unit_of(handle), host_copy, symbol);
}

void __cudaRegisterManagedVar(void **handle, void **pointer, const char *, const char *symbol)
{
    *pointer = device().register_variable(unit_of(handle), pointer, symbol);
}
}

/* ---- Launches. */

static kb_guest_launch_request request_for(dim3 grid, dim3 block, size_t shared_bytes,
                                           bool is_cooperative = false)
{
    return {
        {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, {}, is_cooperative, shared_bytes};
}

static cudaError_t launch(const void *stub, const kb_guest_launch_request &request, void **args)
{
    return report(device().launch(stub, &request, args));
}

extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                                cudaStream_t)
{
    kb_guest_launch_request request = request_for(grid, block, shared_bytes);
    device().push_request(&request);
    return 0;
}

KB_API __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes, void *stream)
{
    kb_guest_launch_request request;
    KB_TRY(report(device().pop_request(&request)));
    *grid = {request.grid[0], request.grid[1], request.grid[2]};
    *block = {request.block[0], request.block[1], request.block[2]};
    *shared_bytes = request.shared_bytes;
    return answer(static_cast<cudaStream_t *>(stream), cudaStream_t());
}

KB_API __cudaGetKernel(const void **out, const void *stub) { return answer(out, stub); }

#if CUDART_VERSION >= 12010
KB_API cudaGetKernel(cudaKernel_t *out, const void *stub)
{
    return answer(out, (cudaKernel_t)stub);
}
#endif

KB_API cudaGetFuncBySymbol(cudaFunction_t *out, const void *stub)
{
    return answer(out, (cudaFunction_t)stub);
}

KB_API cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **args, size_t shared_bytes,
                        cudaStream_t)
{
    return launch(stub, request_for(grid, block, shared_bytes), args);
}

KB_API __cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **args, size_t shared_bytes,
                          cudaStream_t)
{
    return launch(stub, request_for(grid, block, shared_bytes), args);
}

KB_API cudaLaunchCooperativeKernel(const void *stub, dim3 grid, dim3 block, void **args,
                                   size_t shared_bytes, cudaStream_t)
{
    return launch(stub, request_for(grid, block, shared_bytes, true), args);
}

/* The other attributes only tune a GPU's speed, or allow what is always allowed here. */
KB_API cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *stub, void **args)
{
    KB_TRY(require(config && (config->attrs || !config->numAttrs)));
    kb_guest_launch_request request =
        request_for(config->gridDim, config->blockDim, config->dynamicSmemBytes);
    for (unsigned i = 0; i < config->numAttrs; i++) {
        const cudaLaunchAttribute &attribute = config->attrs[i];
        if (attribute.id == cudaLaunchAttributeCooperative)
            request.is_cooperative = attribute.val.cooperative;
        if (attribute.id == cudaLaunchAttributeClusterDimension)
            memcpy(request.cluster, &attribute.val.clusterDim, sizeof request.cluster);
    }
    return launch(stub, request, args);
}

/* ---- Attributes and occupancy. Registers limit no launch here, so a kernel's use of them is 0. */

static cudaError_t describe(const void *stub, kb_guest_kernel_facts &out)
{
    return report(device().describe_kernel(stub, &out));
}

KB_API cudaFuncSetCacheConfig(const void *, cudaFuncCache) { return cudaSuccess; }
KB_API cudaFuncSetSharedMemConfig(const void *, cudaSharedMemConfig) { return cudaSuccess; }

KB_API cudaFuncSetAttribute(const void *stub, cudaFuncAttribute attribute, int value)
{
    kb_guest_kernel_facts facts;
    KB_TRY(describe(stub, facts));
    switch (attribute) {
    case cudaFuncAttributeMaxDynamicSharedMemorySize:
        return require(value >= 0 && value + facts.shared_bytes <= KB_CPU_MAX_SHARED);
    case cudaFuncAttributePreferredSharedMemoryCarveout:
        return require(value >= cudaSharedmemCarveoutDefault &&
                       value <= cudaSharedmemCarveoutMaxShared);
    case cudaFuncAttributeNonPortableClusterSizeAllowed:
    case cudaFuncAttributeClusterSchedulingPolicyPreference: return cudaSuccess;
    default: return kb_guest_refuse("setting this attribute of a kernel", KB_SITE);
    }
}

KB_API cudaFuncGetAttributes(cudaFuncAttributes *out, const void *stub)
{
    kb_guest_kernel_facts facts;
    KB_TRY(describe(stub, facts));
    cudaFuncAttributes a = {};
    a.sharedSizeBytes = facts.shared_bytes;
    a.localSizeBytes = facts.local_bytes;
    a.maxThreadsPerBlock = int(facts.max_threads);
    a.ptxVersion = a.binaryVersion = int(facts.capability);
    a.maxDynamicSharedSizeBytes = int(KB_CPU_MAX_SHARED - facts.shared_bytes);
    a.preferredShmemCarveout = cudaSharedmemCarveoutDefault;
    a.requiredClusterWidth = int(facts.cluster[0]);
    a.requiredClusterHeight = int(facts.cluster[1]);
    a.requiredClusterDepth = int(facts.cluster[2]);
    return answer(out, a);
}

KB_API cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *out, const void *stub, int threads,
                                                     size_t shared_bytes)
{
    kb_guest_kernel_facts facts;
    KB_TRY(describe(stub, facts));
    KB_TRY(require(threads > 0));
    if (unsigned(threads) > facts.max_threads) return answer(out, 0);
    return answer(out, kb_guest_table->resident_blocks(threads, facts.shared_bytes + shared_bytes));
}

KB_API cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *out, const void *stub,
                                                              int threads, size_t shared_bytes,
                                                              unsigned)
{
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(out, stub, threads, shared_bytes);
}

KB_API cudaOccupancyAvailableDynamicSMemPerBlock(size_t *out, const void *stub, int blocks,
                                                 int threads)
{
    kb_guest_kernel_facts facts;
    KB_TRY(describe(stub, facts));
    KB_TRY(require(blocks > 0 &&
                   blocks <= kb_guest_table->resident_blocks(threads, facts.shared_bytes)));
    return answer(out, size_t(KB_CPU_MAX_SHARED / blocks) - facts.shared_bytes);
}
