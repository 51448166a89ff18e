// The less common parts of the runtime API. Pointer parameters are device memory.
#include <cuda_runtime.h>
#include <vector>

#include "../../../sources/try.cuh"

static cudaError_t give(long long *out, const std::vector<long long> &facts)
{
    return cudaMemcpy(out, facts.data(), facts.size() * sizeof *out, cudaMemcpyHostToDevice);
}

__global__ void reverse_and_add(float *values, double amount)
{
    extern __shared__ float copy[];
    values += blockIdx.x * blockDim.x;
    copy[threadIdx.x] = values[threadIdx.x];
    __syncthreads();
    values[threadIdx.x] = copy[blockDim.x - 1 - threadIdx.x] + amount;
}

// Two blocks of four threads add 1, and then 10.
cudaError_t launch_with_attributes(float *values, int cluster)
{
    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributePriority;
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim.x = cluster;
    attributes[1].val.clusterDim.y = attributes[1].val.clusterDim.z = 1;
    cudaLaunchConfig_t config = {2, 4, 4 * sizeof(float), nullptr, attributes, cluster ? 2u : 1u};
    TRY(cudaLaunchKernelEx(&config, reverse_and_add, values, 1)); // The int becomes a double.
    double amount = 10;
    void *args[] = {&values, &amount};
    TRY(cudaLaunchKernelExC(&config, (const void *)reverse_and_add, args));
    return cudaDeviceSynchronize();
}

// Reverses four values in a pool's memory, on a stream with a cache hint.
cudaError_t through_a_pool(float *values, long long *out)
{
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    cudaMemPool_t pool, first, chosen, last;
    unsigned long long threshold = 1ull << 40, before, after;
    int reuses;
    TRY(cudaDeviceSynchronize());
    TRY(cudaMemPoolCreate(&pool, &properties));
    TRY(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &before));
    TRY(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
    TRY(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &after));
    TRY(cudaMemPoolGetAttribute(pool, cudaMemPoolReuseAllowOpportunistic, &reuses));
    TRY(cudaDeviceGetDefaultMemPool(&first, 0));
    TRY(cudaDeviceSetMemPool(0, pool));
    TRY(cudaDeviceGetMemPool(&chosen, 0));

    cudaStream_t stream;
    cudaStreamAttrValue hint = {};
    float *work;
    size_t bytes = 4 * sizeof(float);
    TRY(cudaStreamCreate(&stream));
    TRY(cudaMallocFromPoolAsync(&work, bytes, pool, stream));
    hint.accessPolicyWindow = {work, bytes, 1, cudaAccessPropertyStreaming,
                               cudaAccessPropertyNormal};
    TRY(cudaStreamSetAttribute(stream, cudaStreamAttributeAccessPolicyWindow, &hint));
    TRY(cudaMemcpyPeerAsync(work, 0, values, 0, bytes, stream));
    reverse_and_add<<<1, 4, bytes, stream>>>(work, 0);
    TRY(cudaMemcpyAsync(values, work, bytes, cudaMemcpyDeviceToDevice, stream));
    TRY(cudaFreeAsync(work, stream));
    TRY(cudaStreamSynchronize(stream));
    TRY(cudaStreamDestroy(stream));

    TRY(cudaMemPoolTrimTo(pool, 0));
    TRY(cudaMemPoolDestroy(pool));
    TRY(cudaDeviceGetMemPool(&last, 0));
    return give(out, {(long long)before, (long long)after, reuses, chosen == pool, last == first});
}

// Reverses four values in registered host memory, and writes the error of unregistering it twice.
cudaError_t through_registered(float *values, long long *out)
{
    std::vector<float> host(4);
    size_t bytes = 4 * sizeof(float);
    float *mapped;
    TRY(cudaHostRegister(host.data(), bytes, cudaHostRegisterMapped));
    TRY(cudaHostGetDevicePointer(&mapped, host.data(), 0));
    TRY(cudaMemcpy(host.data(), values, bytes, cudaMemcpyDeviceToHost));
    reverse_and_add<<<1, 4, bytes>>>(mapped, 0);
    TRY(cudaDeviceSynchronize());
    TRY(cudaMemcpy(values, host.data(), bytes, cudaMemcpyHostToDevice));
    TRY(cudaHostUnregister(host.data()));
    cudaHostUnregister(host.data());
    return give(out, {cudaGetLastError()});
}

cudaError_t describe_stream(long long *out, unsigned flags)
{
    cudaStream_t stream;
    cudaStreamCaptureStatus capture;
    int least, greatest, priority;
    TRY(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    TRY(cudaStreamCreateWithPriority(&stream, flags, -1000));
    flags = 99;
    TRY(cudaStreamGetFlags(stream, &flags));
    TRY(cudaStreamGetPriority(stream, &priority));
    TRY(cudaStreamIsCapturing(stream, &capture));
    TRY(cudaStreamDestroy(stream));
    return give(out, {flags, priority == greatest, capture});
}

cudaError_t describe_limits(long long *out)
{
    cudaDeviceProp p;
    size_t before, after;
    int depth;
    TRY(cudaGetDeviceProperties(&p, 0));
    TRY(cudaDeviceGetAttribute(&depth, cudaDevAttrMaxTexture3DDepth, 0));
    TRY(cudaDeviceGetLimit(&before, cudaLimitStackSize));
    TRY(cudaDeviceSetLimit(cudaLimitStackSize, before + 1024));
    TRY(cudaDeviceGetLimit(&after, cudaLimitStackSize));
    TRY(cudaDeviceSetLimit(cudaLimitStackSize, before));
    return give(out, {(long long)(after - before), depth, p.maxTexture2D[1],
                      p.maxTexture2DLayered[2], (long long)p.texturePitchAlignment});
}

// Reverses four values, through a graph if asked.
cudaError_t maybe_by_graph(float *values, bool by_graph)
{
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    TRY(cudaDeviceSynchronize());
    TRY(cudaStreamCreate(&stream));
    if (by_graph) TRY(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    reverse_and_add<<<1, 4, 4 * sizeof(float), stream>>>(values, 0);
    if (by_graph) {
        TRY(cudaStreamEndCapture(stream, &graph));
        TRY(cudaGraphInstantiate(&ready, graph, NULL, NULL, 0));
        TRY(cudaGraphLaunch(ready, stream));
        TRY(cudaStreamSynchronize(stream));
        TRY(cudaGraphExecDestroy(ready));
        TRY(cudaGraphDestroy(graph));
    }
    TRY(cudaStreamSynchronize(stream));
    return cudaStreamDestroy(stream);
}

cudaError_t share(float *values)
{
    cudaIpcMemHandle_t handle;
    return cudaIpcGetMemHandle(&handle, values);
}
