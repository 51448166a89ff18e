/* The runtime API's two long enums, as lists from which switches are made. */
#ifndef KB_RUNTIME_LISTS_H
#define KB_RUNTIME_LISTS_H

// clang-format off
/* name, value */
#define KB_CUDA_ERRORS(ROW) \
    ROW(cudaSuccess, 0) \
    ROW(cudaErrorInvalidValue, 1) \
    ROW(cudaErrorMemoryAllocation, 2) \
    ROW(cudaErrorInitializationError, 3) \
    ROW(cudaErrorCudartUnloading, 4) \
    ROW(cudaErrorProfilerDisabled, 5) \
    ROW(cudaErrorProfilerNotInitialized, 6) \
    ROW(cudaErrorProfilerAlreadyStarted, 7) \
    ROW(cudaErrorProfilerAlreadyStopped, 8) \
    ROW(cudaErrorInvalidConfiguration, 9) \
    ROW(cudaErrorInvalidPitchValue, 12) \
    ROW(cudaErrorInvalidSymbol, 13) \
    ROW(cudaErrorInvalidHostPointer, 16) \
    ROW(cudaErrorInvalidDevicePointer, 17) \
    ROW(cudaErrorInvalidTexture, 18) \
    ROW(cudaErrorInvalidTextureBinding, 19) \
    ROW(cudaErrorInvalidChannelDescriptor, 20) \
    ROW(cudaErrorInvalidMemcpyDirection, 21) \
    ROW(cudaErrorAddressOfConstant, 22) \
    ROW(cudaErrorTextureFetchFailed, 23) \
    ROW(cudaErrorTextureNotBound, 24) \
    ROW(cudaErrorSynchronizationError, 25) \
    ROW(cudaErrorInvalidFilterSetting, 26) \
    ROW(cudaErrorInvalidNormSetting, 27) \
    ROW(cudaErrorMixedDeviceExecution, 28) \
    ROW(cudaErrorNotYetImplemented, 31) \
    ROW(cudaErrorMemoryValueTooLarge, 32) \
    ROW(cudaErrorStubLibrary, 34) \
    ROW(cudaErrorInsufficientDriver, 35) \
    ROW(cudaErrorCallRequiresNewerDriver, 36) \
    ROW(cudaErrorInvalidSurface, 37) \
    ROW(cudaErrorDuplicateVariableName, 43) \
    ROW(cudaErrorDuplicateTextureName, 44) \
    ROW(cudaErrorDuplicateSurfaceName, 45) \
    ROW(cudaErrorDevicesUnavailable, 46) \
    ROW(cudaErrorIncompatibleDriverContext, 49) \
    ROW(cudaErrorMissingConfiguration, 52) \
    ROW(cudaErrorPriorLaunchFailure, 53) \
    ROW(cudaErrorLaunchMaxDepthExceeded, 65) \
    ROW(cudaErrorLaunchFileScopedTex, 66) \
    ROW(cudaErrorLaunchFileScopedSurf, 67) \
    ROW(cudaErrorSyncDepthExceeded, 68) \
    ROW(cudaErrorLaunchPendingCountExceeded, 69) \
    ROW(cudaErrorInvalidDeviceFunction, 98) \
    ROW(cudaErrorNoDevice, 100) \
    ROW(cudaErrorInvalidDevice, 101) \
    ROW(cudaErrorDeviceNotLicensed, 102) \
    ROW(cudaErrorSoftwareValidityNotEstablished, 103) \
    ROW(cudaErrorStartupFailure, 127) \
    ROW(cudaErrorInvalidKernelImage, 200) \
    ROW(cudaErrorDeviceUninitialized, 201) \
    ROW(cudaErrorMapBufferObjectFailed, 205) \
    ROW(cudaErrorUnmapBufferObjectFailed, 206) \
    ROW(cudaErrorArrayIsMapped, 207) \
    ROW(cudaErrorAlreadyMapped, 208) \
    ROW(cudaErrorNoKernelImageForDevice, 209) \
    ROW(cudaErrorAlreadyAcquired, 210) \
    ROW(cudaErrorNotMapped, 211) \
    ROW(cudaErrorNotMappedAsArray, 212) \
    ROW(cudaErrorNotMappedAsPointer, 213) \
    ROW(cudaErrorECCUncorrectable, 214) \
    ROW(cudaErrorUnsupportedLimit, 215) \
    ROW(cudaErrorDeviceAlreadyInUse, 216) \
    ROW(cudaErrorPeerAccessUnsupported, 217) \
    ROW(cudaErrorInvalidPtx, 218) \
    ROW(cudaErrorInvalidGraphicsContext, 219) \
    ROW(cudaErrorNvlinkUncorrectable, 220) \
    ROW(cudaErrorJitCompilerNotFound, 221) \
    ROW(cudaErrorUnsupportedPtxVersion, 222) \
    ROW(cudaErrorJitCompilationDisabled, 223) \
    ROW(cudaErrorUnsupportedExecAffinity, 224) \
    ROW(cudaErrorUnsupportedDevSideSync, 225) \
    ROW(cudaErrorContained, 226) \
    ROW(cudaErrorInvalidSource, 300) \
    ROW(cudaErrorFileNotFound, 301) \
    ROW(cudaErrorSharedObjectSymbolNotFound, 302) \
    ROW(cudaErrorSharedObjectInitFailed, 303) \
    ROW(cudaErrorOperatingSystem, 304) \
    ROW(cudaErrorInvalidResourceHandle, 400) \
    ROW(cudaErrorIllegalState, 401) \
    ROW(cudaErrorLossyQuery, 402) \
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
    ROW(cudaErrorTensorMemoryLeak, 721) \
    ROW(cudaErrorNotPermitted, 800) \
    ROW(cudaErrorNotSupported, 801) \
    ROW(cudaErrorSystemNotReady, 802) \
    ROW(cudaErrorSystemDriverMismatch, 803) \
    ROW(cudaErrorCompatNotSupportedOnDevice, 804) \
    ROW(cudaErrorMpsConnectionFailed, 805) \
    ROW(cudaErrorMpsRpcFailure, 806) \
    ROW(cudaErrorMpsServerNotReady, 807) \
    ROW(cudaErrorMpsMaxClientsReached, 808) \
    ROW(cudaErrorMpsMaxConnectionsReached, 809) \
    ROW(cudaErrorMpsClientTerminated, 810) \
    ROW(cudaErrorCdpNotSupported, 811) \
    ROW(cudaErrorCdpVersionMismatch, 812) \
    ROW(cudaErrorStreamCaptureUnsupported, 900) \
    ROW(cudaErrorStreamCaptureInvalidated, 901) \
    ROW(cudaErrorStreamCaptureMerge, 902) \
    ROW(cudaErrorStreamCaptureUnmatched, 903) \
    ROW(cudaErrorStreamCaptureUnjoined, 904) \
    ROW(cudaErrorStreamCaptureIsolation, 905) \
    ROW(cudaErrorStreamCaptureImplicit, 906) \
    ROW(cudaErrorCapturedEvent, 907) \
    ROW(cudaErrorStreamCaptureWrongThread, 908) \
    ROW(cudaErrorTimeout, 909) \
    ROW(cudaErrorGraphExecUpdateFailure, 910) \
    ROW(cudaErrorExternalDevice, 911) \
    ROW(cudaErrorInvalidClusterSize, 912) \
    ROW(cudaErrorFunctionNotLoaded, 913) \
    ROW(cudaErrorInvalidResourceType, 914) \
    ROW(cudaErrorInvalidResourceConfiguration, 915) \
    ROW(cudaErrorUnknown, 999) \
    ROW(cudaErrorApiFailureBase, 10000)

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
    ROW(cudaDevAttrMaxTexture1DWidth, 21, maxTexture1D) \
    ROW(cudaDevAttrMaxTexture2DWidth, 22, maxTexture2D[0]) \
    ROW(cudaDevAttrMaxTexture2DHeight, 23, maxTexture2D[1]) \
    ROW(cudaDevAttrMaxTexture3DWidth, 24, maxTexture3D[0]) \
    ROW(cudaDevAttrMaxTexture3DHeight, 25, maxTexture3D[1]) \
    ROW(cudaDevAttrMaxTexture3DDepth, 26, maxTexture3D[2]) \
    ROW(cudaDevAttrMaxTexture2DLayeredWidth, 27, maxTexture2DLayered[0]) \
    ROW(cudaDevAttrMaxTexture2DLayeredHeight, 28, maxTexture2DLayered[1]) \
    ROW(cudaDevAttrMaxTexture2DLayeredLayers, 29, maxTexture2DLayered[2]) \
    ROW(cudaDevAttrSurfaceAlignment, 30, surfaceAlignment) \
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
    ROW(cudaDevAttrMaxTexture1DLayeredWidth, 42, maxTexture1DLayered[0]) \
    ROW(cudaDevAttrMaxTexture1DLayeredLayers, 43, maxTexture1DLayered[1]) \
    ROW(cudaDevAttrPciDomainId, 50, pciDomainID) \
    ROW(cudaDevAttrTexturePitchAlignment, 51, texturePitchAlignment) \
    ROW(cudaDevAttrMaxTextureCubemapWidth, 52, maxTextureCubemap) \
    ROW(cudaDevAttrMaxSurface1DWidth, 55, maxSurface1D) \
    ROW(cudaDevAttrMaxSurface2DWidth, 56, maxSurface2D[0]) \
    ROW(cudaDevAttrMaxSurface2DHeight, 57, maxSurface2D[1]) \
    ROW(cudaDevAttrMaxSurface3DWidth, 58, maxSurface3D[0]) \
    ROW(cudaDevAttrMaxSurface3DHeight, 59, maxSurface3D[1]) \
    ROW(cudaDevAttrMaxSurface3DDepth, 60, maxSurface3D[2]) \
    ROW(cudaDevAttrMaxTexture1DLinearWidth, 69, maxTexture1DLinear) \
    ROW(cudaDevAttrMaxTexture2DLinearWidth, 70, maxTexture2DLinear[0]) \
    ROW(cudaDevAttrMaxTexture2DLinearHeight, 71, maxTexture2DLinear[1]) \
    ROW(cudaDevAttrMaxTexture2DLinearPitch, 72, maxTexture2DLinear[2]) \
    ROW(cudaDevAttrComputeCapabilityMajor, 75, major) \
    ROW(cudaDevAttrComputeCapabilityMinor, 76, minor) \
    ROW(cudaDevAttrStreamPrioritiesSupported, 78, streamPrioritiesSupported) \
    ROW(cudaDevAttrGlobalL1CacheSupported, 79, globalL1CacheSupported) \
    ROW(cudaDevAttrLocalL1CacheSupported, 80, localL1CacheSupported) \
    ROW(cudaDevAttrMaxSharedMemoryPerMultiprocessor, 81, sharedMemPerMultiprocessor) \
    ROW(cudaDevAttrMaxRegistersPerMultiprocessor, 82, regsPerMultiprocessor) \
    ROW(cudaDevAttrManagedMemory, 83, managedMemory) \
    ROW(cudaDevAttrIsMultiGpuBoard, 84, isMultiGpuBoard) \
    ROW(cudaDevAttrMultiGpuBoardGroupID, 85, multiGpuBoardGroupID) \
    ROW(cudaDevAttrHostNativeAtomicSupported, 86, hostNativeAtomicSupported) \
    ROW(cudaDevAttrSingleToDoublePrecisionPerfRatio, 87, singleToDoublePrecisionPerfRatio) \
    ROW(cudaDevAttrPageableMemoryAccess, 88, pageableMemoryAccess) \
    ROW(cudaDevAttrConcurrentManagedAccess, 89, concurrentManagedAccess) \
    ROW(cudaDevAttrComputePreemptionSupported, 90, computePreemptionSupported) \
    ROW(cudaDevAttrCanUseHostPointerForRegisteredMem, 91, canUseHostPointerForRegisteredMem) \
    ROW(cudaDevAttrCooperativeLaunch, 95, cooperativeLaunch) \
    ROW(cudaDevAttrCooperativeMultiDeviceLaunch, 96, cooperativeMultiDeviceLaunch) \
    ROW(cudaDevAttrMaxSharedMemoryPerBlockOptin, 97, sharedMemPerBlockOptin) \
    ROW(cudaDevAttrHostRegisterSupported, 99, hostRegisterSupported) \
    ROW(cudaDevAttrPageableMemoryAccessUsesHostPageTables, 100, pageableMemoryAccessUsesHostPageTables) \
    ROW(cudaDevAttrDirectManagedMemAccessFromHost, 101, directManagedMemAccessFromHost) \
    ROW(cudaDevAttrMaxBlocksPerMultiprocessor, 106, maxBlocksPerMultiProcessor) \
    ROW(cudaDevAttrMaxPersistingL2CacheSize, 108, persistingL2CacheMaxSize) \
    ROW(cudaDevAttrMaxAccessPolicyWindowSize, 109, accessPolicyMaxWindowSize) \
    ROW(cudaDevAttrReservedSharedMemoryPerBlock, 111, reservedSharedMemPerBlock) \
    ROW(cudaDevAttrHostRegisterReadOnlySupported, 113, hostRegisterReadOnlySupported) \
    ROW(cudaDevAttrMemoryPoolsSupported, 115, memoryPoolsSupported) \
    ROW(cudaDevAttrGPUDirectRDMASupported, 116, gpuDirectRDMASupported) \
    ROW(cudaDevAttrMemoryPoolSupportedHandleTypes, 119, memoryPoolSupportedHandleTypes) \
    ROW(cudaDevAttrClusterLaunch, 120, clusterLaunch) \
    ROW(cudaDevAttrIpcEventSupport, 125, ipcEventSupported)
// clang-format on

#endif
