/* The parts of the runtime API that the CPU back end lacks. A source that names them compiles, and
 * only a call that is reached refuses. */
#ifndef KB_RUNTIME_REFUSED_H
#define KB_RUNTIME_REFUSED_H

#include "kb_runtime_errors.h"

/* ---- Graphs. */

typedef struct CUgraph_st *cudaGraph_t;
typedef struct CUgraphNode_st *cudaGraphNode_t;
typedef struct CUgraphExec_st *cudaGraphExec_t;

enum cudaStreamCaptureMode {
    cudaStreamCaptureModeGlobal = 0,
    cudaStreamCaptureModeThreadLocal = 1,
    cudaStreamCaptureModeRelaxed = 2,
};

enum cudaStreamCaptureStatus {
    cudaStreamCaptureStatusNone = 0,
    cudaStreamCaptureStatusActive = 1,
    cudaStreamCaptureStatusInvalidated = 2,
};

enum cudaGraphInstantiateFlags {
    cudaGraphInstantiateFlagAutoFreeOnLaunch = 1,
    cudaGraphInstantiateFlagUpload = 2,
    cudaGraphInstantiateFlagDeviceLaunch = 4,
    cudaGraphInstantiateFlagUseNodePriority = 8,
};

enum cudaGraphExecUpdateResult { cudaGraphExecUpdateSuccess = 0, cudaGraphExecUpdateError = 1 };

struct cudaGraphExecUpdateResultInfo {
    cudaGraphExecUpdateResult result;
    cudaGraphNode_t errorNode, errorFromNode;
};

struct cudaKernelNodeParams {
    void *func;
    dim3 gridDim, blockDim;
    unsigned sharedMemBytes;
    void **kernelParams, **extra;
};

struct cudaMemsetParams {
    void *dst;
    size_t pitch;
    unsigned value, elementSize;
    size_t width, height;
};

struct cudaHostNodeParams {
    cudaHostFn_t fn;
    void *userData;
};

/* No capture can begin, so libraries that ask get the truth. */
inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus *out)
{
    return __kb::answer(out, cudaStreamCaptureStatusNone);
}

template <class... Rest>
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *out, Rest...)
{
    return cudaStreamIsCapturing(stream, out);
}

#define KB_GRAPH(name) KB_REFUSED(cudaError_t, name, "graphs made in C++ (" #name ")")
KB_GRAPH(cudaStreamBeginCapture)
KB_GRAPH(cudaStreamEndCapture)
KB_GRAPH(cudaGraphCreate)
KB_GRAPH(cudaGraphClone)
KB_GRAPH(cudaGraphDestroy)
KB_GRAPH(cudaGraphAddKernelNode)
KB_GRAPH(cudaGraphAddMemcpyNode)
KB_GRAPH(cudaGraphAddMemcpyNode1D)
KB_GRAPH(cudaGraphAddMemsetNode)
KB_GRAPH(cudaGraphAddHostNode)
KB_GRAPH(cudaGraphAddEmptyNode)
KB_GRAPH(cudaGraphAddChildGraphNode)
KB_GRAPH(cudaGraphAddEventRecordNode)
KB_GRAPH(cudaGraphAddEventWaitNode)
KB_GRAPH(cudaGraphAddDependencies)
KB_GRAPH(cudaGraphGetNodes)
KB_GRAPH(cudaGraphKernelNodeGetParams)
KB_GRAPH(cudaGraphKernelNodeSetParams)
KB_GRAPH(cudaGraphDebugDotPrint)
KB_GRAPH(cudaGraphInstantiate)
KB_GRAPH(cudaGraphInstantiateWithFlags)
KB_GRAPH(cudaGraphUpload)
KB_GRAPH(cudaGraphLaunch)
KB_GRAPH(cudaGraphExecKernelNodeSetParams)
KB_GRAPH(cudaGraphExecUpdate)
KB_GRAPH(cudaGraphExecDestroy)
#undef KB_GRAPH

/* ---- Sharing with other processes. */

#define CUDA_IPC_HANDLE_SIZE 64
#define cudaIpcMemLazyEnablePeerAccess 0x01

struct cudaIpcMemHandle_t {
    char reserved[CUDA_IPC_HANDLE_SIZE];
};

struct cudaIpcEventHandle_t {
    char reserved[CUDA_IPC_HANDLE_SIZE];
};

struct cudaMemPoolPtrExportData {
    unsigned char reserved[CUDA_IPC_HANDLE_SIZE];
};

#define KB_IPC(name) KB_REFUSED(cudaError_t, name, "sharing with other processes (" #name ")")
KB_IPC(cudaIpcGetMemHandle)
KB_IPC(cudaIpcOpenMemHandle)
KB_IPC(cudaIpcCloseMemHandle)
KB_IPC(cudaIpcGetEventHandle)
KB_IPC(cudaIpcOpenEventHandle)
KB_IPC(cudaMemPoolExportToShareableHandle)
KB_IPC(cudaMemPoolImportFromShareableHandle)
KB_IPC(cudaMemPoolExportPointer)
KB_IPC(cudaMemPoolImportPointer)
#undef KB_IPC

/* ---- Sharing with graphics APIs. See also cuda_gl_interop.h. */

typedef struct cudaGraphicsResource *cudaGraphicsResource_t;

enum cudaGraphicsRegisterFlags {
    cudaGraphicsRegisterFlagsNone = 0,
    cudaGraphicsRegisterFlagsReadOnly = 1,
    cudaGraphicsRegisterFlagsWriteDiscard = 2,
    cudaGraphicsRegisterFlagsSurfaceLoadStore = 4,
    cudaGraphicsRegisterFlagsTextureGather = 8,
};

enum cudaGraphicsMapFlags {
    cudaGraphicsMapFlagsNone = 0,
    cudaGraphicsMapFlagsReadOnly = 1,
    cudaGraphicsMapFlagsWriteDiscard = 2,
};

#define KB_GRAPHICS(name) KB_REFUSED(cudaError_t, name, "sharing with a graphics API (" #name ")")
KB_GRAPHICS(cudaGraphicsMapResources)
KB_GRAPHICS(cudaGraphicsUnmapResources)
KB_GRAPHICS(cudaGraphicsResourceSetMapFlags)
KB_GRAPHICS(cudaGraphicsResourceGetMappedPointer)
KB_GRAPHICS(cudaGraphicsSubResourceGetMappedArray)
KB_GRAPHICS(cudaGraphicsUnregisterResource)
#undef KB_GRAPHICS

/* ---- Others. */

#define KB_MIPMAP(name) KB_REFUSED(cudaError_t, name, "mipmaps (" #name ")")
KB_MIPMAP(cudaMallocMipmappedArray)
KB_MIPMAP(cudaGetMipmappedArrayLevel)
KB_MIPMAP(cudaFreeMipmappedArray)
#undef KB_MIPMAP

KB_REFUSED(cudaError_t, cudaPointerGetAttributes, "cudaPointerGetAttributes")
KB_REFUSED(cudaError_t, cudaHostGetFlags, "cudaHostGetFlags")
KB_REFUSED(cudaError_t, cudaStreamGetAttribute, "cudaStreamGetAttribute")

#endif
