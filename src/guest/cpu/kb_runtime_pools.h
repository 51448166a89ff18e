/* The runtime API's memory pools. A pool here keeps its settings and no memory: each allocation
 * comes from the system, and goes back when it is freed. */
#ifndef KB_RUNTIME_POOLS_H
#define KB_RUNTIME_POOLS_H

#include <stdlib.h>

#include "kb_runtime_device.h"
#include "kb_runtime_memory.h"

enum cudaMemPoolAttr {
    cudaMemPoolReuseFollowEventDependencies = 1,
    cudaMemPoolReuseAllowOpportunistic = 2,
    cudaMemPoolReuseAllowInternalDependencies = 3,
    cudaMemPoolAttrReleaseThreshold = 4,
    cudaMemPoolAttrReservedMemCurrent = 5,
    cudaMemPoolAttrReservedMemHigh = 6,
    cudaMemPoolAttrUsedMemCurrent = 7,
    cudaMemPoolAttrUsedMemHigh = 8,
};

enum cudaMemAllocationType { cudaMemAllocationTypeInvalid = 0, cudaMemAllocationTypePinned = 1 };

enum cudaMemAllocationHandleType {
    cudaMemHandleTypeNone = 0,
    cudaMemHandleTypePosixFileDescriptor = 1,
    cudaMemHandleTypeWin32 = 2,
    cudaMemHandleTypeWin32Kmt = 4,
    cudaMemHandleTypeFabric = 8,
};

enum cudaMemAccessFlags {
    cudaMemAccessFlagsProtNone = 0,
    cudaMemAccessFlagsProtRead = 1,
    cudaMemAccessFlagsProtReadWrite = 3,
};

struct cudaMemAccessDesc {
    cudaMemLocation location;
    cudaMemAccessFlags flags;
};

struct cudaMemPoolProps {
    cudaMemAllocationType allocType;
    cudaMemAllocationHandleType handleTypes;
    cudaMemLocation location;
    void *win32SecurityAttributes;
    size_t maxSize;
};

namespace __kb
{

struct Pool {
    int reuses[3] = {1, 1, 1}; /* The first three attributes. */
    unsigned long long threshold = 0;
};

inline Pool default_pool, *current_pool = &default_pool;

inline Pool *pool_of(cudaMemPool_t pool) { return reinterpret_cast<Pool *>(pool); }

inline cudaError_t copy_setting(Pool *pool, cudaMemPoolAttr attribute, void *value, bool sets,
                                Site site)
{
    if (!pool || !value || attribute < 1 || attribute > cudaMemPoolAttrUsedMemHigh)
        return report(cudaErrorInvalidValue);
    if (attribute > cudaMemPoolAttrReleaseThreshold) refuse(site, "a memory pool's statistics");
    bool is_wide = attribute == cudaMemPoolAttrReleaseThreshold;
    void *setting = is_wide ? (void *)&pool->threshold : &pool->reuses[attribute - 1];
    memcpy(sets ? setting : value, sets ? value : setting,
           is_wide ? sizeof pool->threshold : sizeof(int));
    return cudaSuccess;
}

} // namespace __kb

inline cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *out, int device)
{
    if (cudaError_t status = __kb::check_device(device)) return status;
    return __kb::answer(out, cudaMemPool_t(&__kb::default_pool));
}

inline cudaError_t cudaDeviceGetMemPool(cudaMemPool_t *out, int device)
{
    if (cudaError_t status = __kb::check_device(device)) return status;
    return __kb::answer(out, cudaMemPool_t(__kb::current_pool));
}

inline cudaError_t cudaDeviceSetMemPool(int device, cudaMemPool_t pool)
{
    if (cudaError_t status = __kb::check_device(device)) return status;
    if (!pool) return __kb::report(cudaErrorInvalidValue);
    return __kb::answer(&__kb::current_pool, __kb::pool_of(pool));
}

inline cudaError_t cudaMemPoolCreate(cudaMemPool_t *out, const cudaMemPoolProps *properties,
                                     __kb::Site site = __kb::Site::here())
{
    if (!out || !properties || properties->allocType != cudaMemAllocationTypePinned ||
        !properties->location.type || properties->location.id)
        return __kb::report(cudaErrorInvalidValue);
    if (properties->maxSize) __kb::refuse(site, "a memory pool with a maxSize");
    auto *pool = static_cast<__kb::Pool *>(malloc(sizeof(__kb::Pool)));
    if (!pool) return __kb::report(cudaErrorMemoryAllocation);
    *pool = {};
    return __kb::answer(out, cudaMemPool_t(pool));
}

inline cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool)
{
    if (!pool || __kb::pool_of(pool) == &__kb::default_pool)
        return __kb::report(cudaErrorInvalidValue);
    if (__kb::pool_of(pool) == __kb::current_pool) __kb::current_pool = &__kb::default_pool;
    free(pool);
    return cudaSuccess;
}

inline cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute,
                                           void *value, __kb::Site site = __kb::Site::here())
{
    return __kb::copy_setting(__kb::pool_of(pool), attribute, value, true, site);
}

inline cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void *out,
                                           __kb::Site site = __kb::Site::here())
{
    return __kb::copy_setting(__kb::pool_of(pool), attribute, out, false, site);
}

inline cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t)
{
    return __kb::report(pool ? cudaSuccess : cudaErrorInvalidValue);
}

/* The one device can always read and write its pools. */
inline cudaError_t cudaMemPoolSetAccess(cudaMemPool_t, const cudaMemAccessDesc *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (list[i].location.id || list[i].flags != cudaMemAccessFlagsProtReadWrite)
            return __kb::report(cudaErrorInvalidDevice);
    return cudaSuccess;
}

inline cudaError_t cudaMemPoolGetAccess(cudaMemAccessFlags *out, cudaMemPool_t,
                                        cudaMemLocation *location)
{
    if (!location || location->id) return __kb::report(cudaErrorInvalidValue);
    return __kb::answer(out, cudaMemAccessFlagsProtReadWrite);
}

template <class Element>
cudaError_t cudaMallocFromPoolAsync(Element **out, size_t size, cudaMemPool_t pool, cudaStream_t)
{
    return pool ? cudaMalloc(out, size) : __kb::report(cudaErrorInvalidValue);
}

template <class Element>
cudaError_t cudaMallocAsync(Element **out, size_t size, cudaMemPool_t pool, cudaStream_t stream)
{
    return cudaMallocFromPoolAsync(out, size, pool, stream);
}

#endif
