/* Memory pools. Each allocation comes from the system, and goes back when it is freed. */
#pragma once

#include "device.h"
#include "memory.h"

static kb_guest_pool *pool_of(cudaMemPool_t pool)
{
    return reinterpret_cast<kb_guest_pool *>(pool);
}

KB_API cudaDeviceGetDefaultMemPool(cudaMemPool_t *out, int ordinal)
{
    KB_TRY(validate_device(ordinal));
    return answer(out, cudaMemPool_t(&settings().default_pool));
}

KB_API cudaDeviceGetMemPool(cudaMemPool_t *out, int ordinal)
{
    KB_TRY(validate_device(ordinal));
    return answer(out, cudaMemPool_t(settings().pool));
}

KB_API cudaDeviceSetMemPool(int ordinal, cudaMemPool_t pool)
{
    KB_TRY(validate_device(ordinal));
    KB_TRY(require(pool));
    return answer(&settings().pool, pool_of(pool));
}

KB_API cudaMemPoolCreate(cudaMemPool_t *out, const cudaMemPoolProps *properties)
{
    KB_TRY(require(out && properties && properties->allocType == cudaMemAllocationTypePinned &&
                   properties->location.type && !properties->location.id));
#if CUDART_VERSION >= 12020
    if (properties->maxSize) return kb_guest_refuse("a memory pool with a maxSize", KB_SITE);
#endif
    auto *pool = static_cast<kb_guest_pool *>(malloc(sizeof(kb_guest_pool)));
    if (!pool) return report(cudaErrorMemoryAllocation);
    *pool = {{1, 1, 1}, 0};
    *out = cudaMemPool_t(pool);
    return cudaSuccess;
}

KB_API cudaMemPoolDestroy(cudaMemPool_t pool)
{
    KB_TRY(require(pool && pool_of(pool) != &settings().default_pool));
    if (pool_of(pool) == settings().pool) settings().pool = &settings().default_pool;
    free(pool);
    return cudaSuccess;
}

static cudaError_t copy_setting(kb_guest_pool *pool, cudaMemPoolAttr attribute, void *value,
                                bool sets, const void *site)
{
    KB_TRY(require(pool && value && attribute >= 1 && attribute <= cudaMemPoolAttrUsedMemHigh));
    if (attribute > cudaMemPoolAttrReleaseThreshold)
        return kb_guest_refuse("a memory pool's statistics", site);
    bool is_wide = attribute == cudaMemPoolAttrReleaseThreshold;
    void *setting = is_wide ? (void *)&pool->threshold : &pool->reuses[attribute - 1];
    memcpy(sets ? setting : value, sets ? value : setting,
           is_wide ? sizeof pool->threshold : sizeof(int));
    return cudaSuccess;
}

KB_API cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void *value)
{
    return copy_setting(pool_of(pool), attribute, value, true, KB_SITE);
}

KB_API cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void *out)
{
    return copy_setting(pool_of(pool), attribute, out, false, KB_SITE);
}

KB_API cudaMemPoolTrimTo(cudaMemPool_t pool, size_t) { return require(pool); }

/* The one device can always read and write its pools. */
KB_API cudaMemPoolSetAccess(cudaMemPool_t, const cudaMemAccessDesc *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (list[i].location.id || list[i].flags != cudaMemAccessFlagsProtReadWrite)
            return report(cudaErrorInvalidDevice);
    return cudaSuccess;
}

KB_API cudaMemPoolGetAccess(cudaMemAccessFlags *out, cudaMemPool_t, cudaMemLocation *location)
{
    KB_TRY(require(location && !location->id));
    return answer(out, cudaMemAccessFlagsProtReadWrite);
}

KB_API cudaMallocFromPoolAsync(void **out, size_t size, cudaMemPool_t pool, cudaStream_t)
{
    KB_TRY(require(pool));
    return cudaMalloc(out, size);
}
