/* The runtime API's calls that launch a kernel, and the attributes of launches and of streams. */
#ifndef KB_RUNTIME_LAUNCHES_H
#define KB_RUNTIME_LAUNCHES_H

#include <utility>

#include "kb_runtime_errors.h"

enum cudaAccessProperty {
    cudaAccessPropertyNormal = 0,
    cudaAccessPropertyStreaming = 1,
    cudaAccessPropertyPersisting = 2,
};

enum cudaSynchronizationPolicy {
    cudaSyncPolicyAuto = 1,
    cudaSyncPolicySpin = 2,
    cudaSyncPolicyYield = 3,
    cudaSyncPolicyBlockingSync = 4,
};

/* All but the clusters' only tune a GPU's speed, or allow what is always allowed here. */
enum cudaLaunchAttributeID {
    cudaLaunchAttributeIgnore = 0,
    cudaLaunchAttributeAccessPolicyWindow = 1,
    cudaLaunchAttributeCooperative = 2,
    cudaLaunchAttributeSynchronizationPolicy = 3,
    cudaLaunchAttributeClusterDimension = 4,
    cudaLaunchAttributeProgrammaticStreamSerialization = 6,
    cudaLaunchAttributePriority = 8,
    cudaLaunchAttributePreferredSharedMemoryCarveout = 14,
};

struct cudaAccessPolicyWindow {
    void *base_ptr;
    size_t num_bytes;
    float hitRatio;
    cudaAccessProperty hitProp, missProp;
};

union cudaLaunchAttributeValue {
    char pad[64];
    cudaAccessPolicyWindow accessPolicyWindow;
    int cooperative;
    cudaSynchronizationPolicy syncPolicy;
    struct {
        unsigned x, y, z;
    } clusterDim;
    int programmaticStreamSerializationAllowed;
    int priority;
    unsigned sharedMemCarveout;
};

struct cudaLaunchAttribute {
    cudaLaunchAttributeID id;
    cudaLaunchAttributeValue val;
};

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute *attrs;
    unsigned numAttrs;
};

#define cudaStreamAttrID cudaLaunchAttributeID
#define cudaStreamAttrValue cudaLaunchAttributeValue
#define cudaStreamAttributeAccessPolicyWindow cudaLaunchAttributeAccessPolicyWindow
#define cudaStreamAttributeSynchronizationPolicy cudaLaunchAttributeSynchronizationPolicy
#define cudaStreamAttributePriority cudaLaunchAttributePriority

namespace __kb
{

/* The result is this launch's alone, but an earlier error must outlive a success. */
template <class Launch> cudaError_t status_of(Launch launch)
{
    cudaError_t earlier = cudaGetLastError();
    launch();
    cudaError_t status = cudaPeekAtLastError();
    if (status == cudaSuccess) report(earlier);
    return status;
}

template <class... Parameters, size_t... index>
void call_unpacked(void (*kernel)(Parameters...), [[maybe_unused]] void **args,
                   std::index_sequence<index...>)
{
    kernel(*static_cast<Parameters *>(args[index])...);
}

/* Stands for a pointer to the configuration, to learn the place of a variadic call. */
struct Launch : Site {
    const cudaLaunchConfig_t *config;

    Launch(const cudaLaunchConfig_t *given, const char *where = __builtin_FILE(),
           int number = __builtin_LINE())
        : Site{where, number}, config(given)
    {
    }

    cudaError_t check() const
    {
        if (!config || (config->numAttrs && !config->attrs)) return report(cudaErrorInvalidValue);
        for (unsigned i = 0; i < config->numAttrs; i++) {
            const auto &size = config->attrs[i].val.clusterDim;
            if (config->attrs[i].id == cudaLaunchAttributeClusterDimension &&
                (size.x | size.y | size.z) > 1)
                refuse(*this, "clusters of blocks");
        }
        return cudaSuccess;
    }
};

} // namespace __kb

template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void **args,
                             size_t shared_bytes = 0, cudaStream_t stream = nullptr)
{
    __kb::Config config(grid, block, shared_bytes, stream);
    return __kb::status_of(
        [=] { __kb::call_unpacked(kernel, args, std::index_sequence_for<Parameters...>()); });
}

/* Without the kernel's type, only the core knows how to pass `args`. */
inline cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **args,
                                    size_t shared_bytes = 0, cudaStream_t stream = nullptr)
{
    __kb::Config config(grid, block, shared_bytes, stream);
    return __kb::status_of([=] { kb_guest_table->launch(kernel, kb_guest_pending, args); });
}

/* Any launch here can synchronise its grid. */
template <class Kernel>
cudaError_t cudaLaunchCooperativeKernel(Kernel *kernel, dim3 grid, dim3 block, void **args,
                                        size_t shared_bytes = 0, cudaStream_t stream = nullptr)
{
    return cudaLaunchKernel(kernel, grid, block, args, shared_bytes, stream);
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(__kb::Launch launch, void (*kernel)(Parameters...),
                               Arguments &&...arguments)
{
    if (cudaError_t status = launch.check()) return status;
    const cudaLaunchConfig_t &c = *launch.config;
    __kb::Config config(c.gridDim, c.blockDim, c.dynamicSmemBytes, c.stream);
    return __kb::status_of([&] { kernel(std::forward<Arguments>(arguments)...); });
}

inline cudaError_t cudaLaunchKernelExC(__kb::Launch launch, const void *kernel, void **args)
{
    if (cudaError_t status = launch.check()) return status;
    const cudaLaunchConfig_t &c = *launch.config;
    return cudaLaunchKernel(kernel, c.gridDim, c.blockDim, args, c.dynamicSmemBytes, c.stream);
}

/* A kernel starts only once the one before it has ended. */
inline void cudaGridDependencySynchronize() {}
inline void cudaTriggerProgrammaticLaunchCompletion() {}

inline cudaError_t cudaStreamSetAttribute(cudaStream_t, cudaStreamAttrID id,
                                          const cudaStreamAttrValue *value)
{
    bool valid = id == cudaStreamAttributeAccessPolicyWindow ||
                 id == cudaStreamAttributeSynchronizationPolicy ||
                 id == cudaStreamAttributePriority;
    return __kb::report(valid && value ? cudaSuccess : cudaErrorInvalidValue);
}

inline cudaError_t cudaStreamCopyAttributes(cudaStream_t, cudaStream_t) { return cudaSuccess; }

#endif
