/* The runtime API's types and constants. Names and values are CUDA's; structs hold only the members
 * that are in common use. */
#ifndef __DRIVER_TYPES_H__
#define __DRIVER_TYPES_H__

#include <stddef.h>

#include "vector_types.h"

// clang-format off
/* name, value */
#define KB_CUDA_ERRORS(ROW) \
    ROW(cudaSuccess, 0) \
    ROW(cudaErrorInvalidValue, 1) \
    ROW(cudaErrorMemoryAllocation, 2) \
    ROW(cudaErrorInitializationError, 3) \
    ROW(cudaErrorCudartUnloading, 4) \
    ROW(cudaErrorInvalidConfiguration, 9) \
    ROW(cudaErrorInvalidPitchValue, 12) \
    ROW(cudaErrorInvalidSymbol, 13) \
    ROW(cudaErrorInvalidHostPointer, 16) \
    ROW(cudaErrorInvalidDevicePointer, 17) \
    ROW(cudaErrorInvalidMemcpyDirection, 21) \
    ROW(cudaErrorNotYetImplemented, 31) \
    ROW(cudaErrorStubLibrary, 34) \
    ROW(cudaErrorInsufficientDriver, 35) \
    ROW(cudaErrorCallRequiresNewerDriver, 36) \
    ROW(cudaErrorDevicesUnavailable, 46) \
    ROW(cudaErrorIncompatibleDriverContext, 49) \
    ROW(cudaErrorMissingConfiguration, 52) \
    ROW(cudaErrorPriorLaunchFailure, 53) \
    ROW(cudaErrorInvalidDeviceFunction, 98) \
    ROW(cudaErrorNoDevice, 100) \
    ROW(cudaErrorInvalidDevice, 101) \
    ROW(cudaErrorStartupFailure, 127) \
    ROW(cudaErrorInvalidKernelImage, 200) \
    ROW(cudaErrorDeviceUninitialized, 201) \
    ROW(cudaErrorNoKernelImageForDevice, 209) \
    ROW(cudaErrorECCUncorrectable, 214) \
    ROW(cudaErrorUnsupportedLimit, 215) \
    ROW(cudaErrorDeviceAlreadyInUse, 216) \
    ROW(cudaErrorPeerAccessUnsupported, 217) \
    ROW(cudaErrorInvalidPtx, 218) \
    ROW(cudaErrorJitCompilerNotFound, 221) \
    ROW(cudaErrorUnsupportedPtxVersion, 222) \
    ROW(cudaErrorJitCompilationDisabled, 223) \
    ROW(cudaErrorInvalidSource, 300) \
    ROW(cudaErrorFileNotFound, 301) \
    ROW(cudaErrorOperatingSystem, 304) \
    ROW(cudaErrorInvalidResourceHandle, 400) \
    ROW(cudaErrorIllegalState, 401) \
    ROW(cudaErrorSymbolNotFound, 500) \
    ROW(cudaErrorNotReady, 600) \
    ROW(cudaErrorIllegalAddress, 700) \
    ROW(cudaErrorLaunchOutOfResources, 701) \
    ROW(cudaErrorLaunchTimeout, 702) \
    ROW(cudaErrorLaunchIncompatibleTexturing, 703) \
    ROW(cudaErrorPeerAccessAlreadyEnabled, 704) \
    ROW(cudaErrorPeerAccessNotEnabled, 705) \
    ROW(cudaErrorSetOnActiveProcess, 708) \
    ROW(cudaErrorContextIsDestroyed, 709) \
    ROW(cudaErrorAssert, 710) \
    ROW(cudaErrorTooManyPeers, 711) \
    ROW(cudaErrorHostMemoryAlreadyRegistered, 712) \
    ROW(cudaErrorHostMemoryNotRegistered, 713) \
    ROW(cudaErrorHardwareStackError, 714) \
    ROW(cudaErrorIllegalInstruction, 715) \
    ROW(cudaErrorMisalignedAddress, 716) \
    ROW(cudaErrorInvalidAddressSpace, 717) \
    ROW(cudaErrorInvalidPc, 718) \
    ROW(cudaErrorLaunchFailure, 719) \
    ROW(cudaErrorCooperativeLaunchTooLarge, 720) \
    ROW(cudaErrorNotPermitted, 800) \
    ROW(cudaErrorNotSupported, 801) \
    ROW(cudaErrorSystemNotReady, 802) \
    ROW(cudaErrorSystemDriverMismatch, 803) \
    ROW(cudaErrorStreamCaptureUnsupported, 900) \
    ROW(cudaErrorStreamCaptureInvalidated, 901) \
    ROW(cudaErrorTimeout, 909) \
    ROW(cudaErrorUnknown, 999)

/* name, value, the member of cudaDeviceProp that answers it */
#define KB_CUDA_ATTRIBUTES(ROW) \
    ROW(cudaDevAttrMaxThreadsPerBlock, 1, maxThreadsPerBlock) \
    ROW(cudaDevAttrMaxBlockDimX, 2, maxThreadsDim[0]) \
    ROW(cudaDevAttrMaxBlockDimY, 3, maxThreadsDim[1]) \
    ROW(cudaDevAttrMaxBlockDimZ, 4, maxThreadsDim[2]) \
    ROW(cudaDevAttrMaxGridDimX, 5, maxGridSize[0]) \
    ROW(cudaDevAttrMaxGridDimY, 6, maxGridSize[1]) \
    ROW(cudaDevAttrMaxGridDimZ, 7, maxGridSize[2]) \
    ROW(cudaDevAttrMaxSharedMemoryPerBlock, 8, sharedMemPerBlock) \
    ROW(cudaDevAttrTotalConstantMemory, 9, totalConstMem) \
    ROW(cudaDevAttrWarpSize, 10, warpSize) \
    ROW(cudaDevAttrMaxPitch, 11, memPitch) \
    ROW(cudaDevAttrMaxRegistersPerBlock, 12, regsPerBlock) \
    ROW(cudaDevAttrClockRate, 13, clockRate) \
    ROW(cudaDevAttrTextureAlignment, 14, textureAlignment) \
    ROW(cudaDevAttrGpuOverlap, 15, deviceOverlap) \
    ROW(cudaDevAttrMultiProcessorCount, 16, multiProcessorCount) \
    ROW(cudaDevAttrKernelExecTimeout, 17, kernelExecTimeoutEnabled) \
    ROW(cudaDevAttrIntegrated, 18, integrated) \
    ROW(cudaDevAttrCanMapHostMemory, 19, canMapHostMemory) \
    ROW(cudaDevAttrComputeMode, 20, computeMode) \
    ROW(cudaDevAttrConcurrentKernels, 31, concurrentKernels) \
    ROW(cudaDevAttrEccEnabled, 32, ECCEnabled) \
    ROW(cudaDevAttrPciBusId, 33, pciBusID) \
    ROW(cudaDevAttrPciDeviceId, 34, pciDeviceID) \
    ROW(cudaDevAttrTccDriver, 35, tccDriver) \
    ROW(cudaDevAttrMemoryClockRate, 36, memoryClockRate) \
    ROW(cudaDevAttrGlobalMemoryBusWidth, 37, memoryBusWidth) \
    ROW(cudaDevAttrL2CacheSize, 38, l2CacheSize) \
    ROW(cudaDevAttrMaxThreadsPerMultiProcessor, 39, maxThreadsPerMultiProcessor) \
    ROW(cudaDevAttrAsyncEngineCount, 40, asyncEngineCount) \
    ROW(cudaDevAttrUnifiedAddressing, 41, unifiedAddressing) \
    ROW(cudaDevAttrPciDomainId, 50, pciDomainID) \
    ROW(cudaDevAttrComputeCapabilityMajor, 75, major) \
    ROW(cudaDevAttrComputeCapabilityMinor, 76, minor) \
    ROW(cudaDevAttrStreamPrioritiesSupported, 78, streamPrioritiesSupported) \
    ROW(cudaDevAttrMaxSharedMemoryPerMultiprocessor, 81, sharedMemPerMultiprocessor) \
    ROW(cudaDevAttrMaxRegistersPerMultiprocessor, 82, regsPerMultiprocessor) \
    ROW(cudaDevAttrManagedMemory, 83, managedMemory) \
    ROW(cudaDevAttrIsMultiGpuBoard, 84, isMultiGpuBoard) \
    ROW(cudaDevAttrHostNativeAtomicSupported, 86, hostNativeAtomicSupported) \
    ROW(cudaDevAttrPageableMemoryAccess, 88, pageableMemoryAccess) \
    ROW(cudaDevAttrConcurrentManagedAccess, 89, concurrentManagedAccess) \
    ROW(cudaDevAttrComputePreemptionSupported, 90, computePreemptionSupported) \
    ROW(cudaDevAttrCooperativeLaunch, 95, cooperativeLaunch) \
    ROW(cudaDevAttrMaxSharedMemoryPerBlockOptin, 97, sharedMemPerBlockOptin) \
    ROW(cudaDevAttrHostRegisterSupported, 99, hostRegisterSupported) \
    ROW(cudaDevAttrMaxBlocksPerMultiprocessor, 106, maxBlocksPerMultiProcessor) \
    ROW(cudaDevAttrReservedSharedMemoryPerBlock, 111, reservedSharedMemPerBlock) \
    ROW(cudaDevAttrMemoryPoolsSupported, 115, memoryPoolsSupported) \
    ROW(cudaDevAttrClusterLaunch, 120, clusterLaunch)
// clang-format on

#define KB_ENUMERATOR(name, value) name = value,
enum cudaError { KB_CUDA_ERRORS(KB_ENUMERATOR) };
#undef KB_ENUMERATOR

#define KB_ENUMERATOR(name, value, member) name = value,
enum cudaDeviceAttr { KB_CUDA_ATTRIBUTES(KB_ENUMERATOR) };
#undef KB_ENUMERATOR

typedef enum cudaError cudaError_t;
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
typedef void (*cudaHostFn_t)(void *data);
typedef void (*cudaStreamCallback_t)(cudaStream_t stream, cudaError_t status, void *data);

enum cudaMemcpyKind {
    cudaMemcpyHostToHost = 0,
    cudaMemcpyHostToDevice = 1,
    cudaMemcpyDeviceToHost = 2,
    cudaMemcpyDeviceToDevice = 3,
    cudaMemcpyDefault = 4,
};

enum cudaMemoryAdvise {
    cudaMemAdviseSetReadMostly = 1,
    cudaMemAdviseUnsetReadMostly = 2,
    cudaMemAdviseSetPreferredLocation = 3,
    cudaMemAdviseUnsetPreferredLocation = 4,
    cudaMemAdviseSetAccessedBy = 5,
    cudaMemAdviseUnsetAccessedBy = 6,
};

enum cudaMemLocationType {
    cudaMemLocationTypeInvalid = 0,
    cudaMemLocationTypeNone = 0,
    cudaMemLocationTypeDevice = 1,
    cudaMemLocationTypeHost = 2,
    cudaMemLocationTypeHostNuma = 3,
    cudaMemLocationTypeHostNumaCurrent = 4,
};

enum cudaComputeMode {
    cudaComputeModeDefault = 0,
    cudaComputeModeExclusive = 1,
    cudaComputeModeProhibited = 2,
    cudaComputeModeExclusiveProcess = 3,
};

enum cudaLimit {
    cudaLimitStackSize = 0,
    cudaLimitPrintfFifoSize = 1,
    cudaLimitMallocHeapSize = 2,
    cudaLimitDevRuntimeSyncDepth = 3,
    cudaLimitDevRuntimePendingLaunchCount = 4,
    cudaLimitMaxL2FetchGranularity = 5,
    cudaLimitPersistingL2CacheSize = 6,
};

enum cudaFuncCache {
    cudaFuncCachePreferNone = 0,
    cudaFuncCachePreferShared = 1,
    cudaFuncCachePreferL1 = 2,
    cudaFuncCachePreferEqual = 3,
};

enum cudaSharedMemConfig {
    cudaSharedMemBankSizeDefault = 0,
    cudaSharedMemBankSizeFourByte = 1,
    cudaSharedMemBankSizeEightByte = 2,
};

enum cudaSharedCarveout {
    cudaSharedmemCarveoutDefault = -1,
    cudaSharedmemCarveoutMaxShared = 100,
    cudaSharedmemCarveoutMaxL1 = 0,
};

enum cudaFuncAttribute {
    cudaFuncAttributeMaxDynamicSharedMemorySize = 8,
    cudaFuncAttributePreferredSharedMemoryCarveout = 9,
};

struct cudaMemLocation {
    cudaMemLocationType type;
    int id;
};

struct cudaFuncAttributes {
    size_t sharedSizeBytes, constSizeBytes, localSizeBytes;
    int maxThreadsPerBlock, numRegs, ptxVersion, binaryVersion;
    int maxDynamicSharedSizeBytes, preferredShmemCarveout;
};

struct cudaDeviceProp {
    char name[256];
    int major, minor;
    int multiProcessorCount, clockRate, warpSize;
    int maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3];
    int maxThreadsPerMultiProcessor, maxBlocksPerMultiProcessor;
    int regsPerBlock, regsPerMultiprocessor;
    size_t sharedMemPerBlock, sharedMemPerBlockOptin, sharedMemPerMultiprocessor;
    size_t reservedSharedMemPerBlock;
    size_t totalGlobalMem, totalConstMem, memPitch, textureAlignment;
    int l2CacheSize, memoryClockRate, memoryBusWidth, ECCEnabled;
    int integrated, canMapHostMemory, unifiedAddressing, managedMemory, concurrentManagedAccess;
    int pageableMemoryAccess, hostNativeAtomicSupported, hostRegisterSupported;
    int memoryPoolsSupported;
    int deviceOverlap, asyncEngineCount, concurrentKernels, streamPrioritiesSupported;
    int cooperativeLaunch, clusterLaunch;
    int computeMode, computePreemptionSupported, kernelExecTimeoutEnabled, tccDriver;
    int pciDomainID, pciBusID, pciDeviceID, isMultiGpuBoard;
};

#define cudaHostAllocDefault 0x00
#define cudaHostAllocPortable 0x01
#define cudaHostAllocMapped 0x02
#define cudaHostAllocWriteCombined 0x04

#define cudaHostRegisterDefault 0x00
#define cudaHostRegisterPortable 0x01
#define cudaHostRegisterMapped 0x02
#define cudaHostRegisterReadOnly 0x08

#define cudaMemAttachGlobal 0x01
#define cudaMemAttachHost 0x02
#define cudaMemAttachSingle 0x04

#define cudaStreamDefault 0x00
#define cudaStreamNonBlocking 0x01
#define cudaStreamLegacy ((cudaStream_t)0x1)
#define cudaStreamPerThread ((cudaStream_t)0x2)
#define cudaStreamTailLaunch ((cudaStream_t)0x3)
#define cudaStreamFireAndForget ((cudaStream_t)0x4)

#define cudaEventDefault 0x00
#define cudaEventRecordDefault 0x00
#define cudaEventWaitDefault 0x00
#define cudaEventBlockingSync 0x01
#define cudaEventDisableTiming 0x02

#define cudaDeviceScheduleAuto 0x00
#define cudaDeviceScheduleSpin 0x01
#define cudaDeviceScheduleYield 0x02
#define cudaDeviceBlockingSync 0x04
#define cudaDeviceScheduleBlockingSync 0x04
#define cudaDeviceScheduleMask 0x07
#define cudaDeviceMapHost 0x08
#define cudaDeviceLmemResizeToMax 0x10

#define cudaOccupancyDefault 0x00
#define cudaCpuDeviceId (-1)
#define cudaInvalidDeviceId (-2)

#endif
