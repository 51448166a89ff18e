/* NVIDIA's driver, which is loaded at first use, and its devices. Each CU* handle is a void *. */
#pragma once

#include "backend/memory_pool.h"

/* The constants of NVIDIA's cuda.h, with KB_ added. A test compares the values with that header. */
enum {
    KB_CUDA_ERROR_OUT_OF_MEMORY = 2,
    KB_CUDA_ERROR_NOT_INITIALIZED = 3,
    KB_CUDA_ERROR_NO_DEVICE = 100,
    KB_CUDA_ERROR_CONTAINED = 226,
    KB_CUDA_ERROR_NOT_FOUND = 500,
    KB_CUDA_ERROR_NOT_READY = 600,
    KB_CUDA_ERROR_ILLEGAL_ADDRESS = 700,
    KB_CUDA_ERROR_LAUNCH_TIMEOUT = 702,
    KB_CUDA_ERROR_ASSERT = 710,
    KB_CUDA_ERROR_HARDWARE_STACK_ERROR = 714,
    KB_CUDA_ERROR_LAUNCH_FAILED = 719,
    KB_CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE = 720,
    KB_CUDA_ERROR_TENSOR_MEMORY_LEAK = 721,
    KB_CUDA_ERROR_MPS_CLIENT_TERMINATED = 810,
    KB_CUDA_ERROR_EXTERNAL_DEVICE = 911,
    KB_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 1,
    KB_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X = 2,
    KB_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y = 3,
    KB_CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z = 4,
    KB_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X = 5,
    KB_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y = 6,
    KB_CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z = 7,
    KB_CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY = 9,
    KB_CU_DEVICE_ATTRIBUTE_WARP_SIZE = 10,
    KB_CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK = 12,
    KB_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    KB_CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH = 21,
    KB_CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH = 22,
    KB_CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT = 23,
    KB_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39,
    KB_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    KB_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    KB_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    KB_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0,
    KB_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
    KB_CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES = 2,
    KB_CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES = 3,
    KB_CU_FUNC_ATTRIBUTE_NUM_REGS = 4,
    KB_CU_FUNC_ATTRIBUTE_PTX_VERSION = 5,
    KB_CU_FUNC_ATTRIBUTE_BINARY_VERSION = 6,
    KB_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    KB_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    KB_CU_EVENT_DISABLE_TIMING = 2,
    KB_CU_MEMHOSTALLOC_PORTABLE = 1,
    KB_CU_MEMHOSTALLOC_DEVICEMAP = 2,
    KB_CU_STREAM_NON_BLOCKING = 1,
    KB_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC = 1,
    KB_CU_GRAPH_USER_OBJECT_MOVE = 1,
    KB_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1,
    KB_CU_STREAM_CAPTURE_MODE_RELAXED = 2
};

/* X(field, exported name, parameters). A name without its "_v2" may be an old, different ABI. */
#define KB_CUDA_SYMBOLS(X)                                                                         \
    X(init, "cuInit", (unsigned))                                                                  \
    X(error_text, "cuGetErrorString", (int, const char **))                                        \
    X(device_count, "cuDeviceGetCount", (int *))                                                   \
    X(device_get, "cuDeviceGet", (int *, int))                                                     \
    X(device_name, "cuDeviceGetName", (char *, int, int))                                          \
    X(device_memory, "cuDeviceTotalMem_v2", (size_t *, int))                                       \
    X(device_attribute, "cuDeviceGetAttribute", (int *, int, int))                                 \
    X(primary_retain, "cuDevicePrimaryCtxRetain", (void **, int))                                  \
    X(primary_state, "cuDevicePrimaryCtxGetState", (int, unsigned *, int *))                       \
    X(context_get, "cuCtxGetCurrent", (void **))                                                   \
    X(context_set, "cuCtxSetCurrent", (void *))                                                    \
    X(context_wait, "cuCtxSynchronize", (void))                                                    \
    X(library_load, "cuLibraryLoadData",                                                           \
      (void **, const void *, void *, void **, unsigned, void *, void **, unsigned))               \
    X(library_unload, "cuLibraryUnload", (void *))                                                 \
    X(library_kernel, "cuLibraryGetKernel", (void **, void *, const char *))                       \
    X(library_global, "cuLibraryGetGlobal", (void **, size_t *, void *, const char *))             \
    X(library_managed, "cuLibraryGetManaged", (void **, size_t *, void *, const char *))           \
    X(kernel_function, "cuKernelGetFunction", (void **, void *))                                   \
    X(function_module, "cuFuncGetModule", (void **, void *))                                       \
    X(module_global, "cuModuleGetGlobal_v2", (void **, size_t *, void *, const char *))            \
    X(function_attribute, "cuFuncGetAttribute", (int *, int, void *))                              \
    X(function_set_attribute, "cuFuncSetAttribute", (void *, int, int))                            \
    X(launch, "cuLaunchKernel",                                                                    \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,       \
       void **, void **))                                                                          \
    X(launch_cooperative, "cuLaunchCooperativeKernel",                                             \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,       \
       void **))                                                                                   \
    X(launch_host, "cuLaunchHostFunc", (void *, void (*)(void *), void *))                         \
    X(resident_blocks, "cuOccupancyMaxActiveBlocksPerMultiprocessor",                              \
      (int *, void *, int, size_t))                                                                \
    X(best_block, "cuOccupancyMaxPotentialBlockSize", (int *, int *, void *, void *, size_t, int)) \
    X(allocate, "cuMemAlloc_v2", (void **, size_t))                                                \
    X(release, "cuMemFree_v2", (void *))                                                           \
    X(memory_info, "cuMemGetInfo_v2", (size_t *, size_t *))                                        \
    X(host_allocate, "cuMemHostAlloc", (void **, size_t, unsigned))                                \
    X(host_release, "cuMemFreeHost", (void *))                                                     \
    X(copy, "cuMemcpyAsync", (void *, const void *, size_t, void *))                               \
    X(fill, "cuMemsetD8Async", (void *, unsigned char, size_t, void *))                            \
    X(pointer_attribute, "cuPointerGetAttribute", (void *, int, const void *))                     \
    X(copy_2d, "cuMemcpy2DAsync_v2", (const void *, void *))                                       \
    X(array_create, "cuArrayCreate_v2", (void **, const void *))                                   \
    X(array_destroy, "cuArrayDestroy", (void *))                                                   \
    X(texture_create, "cuTexObjectCreate",                                                         \
      (unsigned long long *, const void *, const void *, const void *))                            \
    X(texture_destroy, "cuTexObjectDestroy", (unsigned long long))                                 \
    X(capture_begin, "cuStreamBeginCapture_v2", (void *, int))                                     \
    X(capture_end, "cuStreamEndCapture", (void *, void **))                                        \
    X(graph_instantiate, "cuGraphInstantiateWithFlags", (void **, void *, unsigned long long))     \
    X(graph_nodes, "cuGraphGetNodes", (void *, void **, size_t *))                                 \
    X(user_object_create, "cuUserObjectCreate",                                                    \
      (void **, void *, void (*)(void *), unsigned, unsigned))                                     \
    X(graph_retain, "cuGraphRetainUserObject", (void *, void *, unsigned, unsigned))               \
    X(capture_info, "cuStreamGetCaptureInfo_v2",                                                   \
      (void *, int *, uint64_t *, void **, void **, size_t *))                                     \
    X(graph_destroy, "cuGraphDestroy", (void *))                                                   \
    X(graph_launch, "cuGraphLaunch", (void *, void *))                                             \
    X(instance_destroy, "cuGraphExecDestroy", (void *))                                            \
    X(stream_create, "cuStreamCreate", (void **, unsigned))                                        \
    X(stream_destroy, "cuStreamDestroy_v2", (void *))                                              \
    X(stream_query, "cuStreamQuery", (void *))                                                     \
    X(stream_wait, "cuStreamSynchronize", (void *))                                                \
    X(stream_follow, "cuStreamWaitEvent", (void *, void *, unsigned))                              \
    X(stream_capturing, "cuStreamIsCapturing", (void *, int *))                                    \
    X(swap_capture_mode, "cuThreadExchangeStreamCaptureMode", (int *))                             \
    X(event_create, "cuEventCreate", (void **, unsigned))                                          \
    X(event_record, "cuEventRecord", (void *, void *))                                             \
    X(event_wait, "cuEventSynchronize", (void *))                                                  \
    X(event_query, "cuEventQuery", (void *))                                                       \
    X(event_destroy, "cuEventDestroy_v2", (void *))

/* Added after CUDA 12.0, so these may be NULL. `event_elapsed` falls back to its older version. */
#define KB_CUDA_OPTIONAL_SYMBOLS(X)                                      \
    X(event_elapsed, "cuEventElapsedTime_v2", (float *, void *, void *)) \
    X(function_name, "cuFuncGetName", (const char **, void *))           \
    X(function_param, "cuFuncGetParamInfo", (void *, size_t, size_t *, size_t *))

typedef struct kb_cuda_api {
#define X(field, symbol, params) int(*field) params;
    KB_CUDA_SYMBOLS(X)
    KB_CUDA_OPTIONAL_SYMBOLS(X)
#undef X
} kb_cuda_api;

/* The driver's functions. Valid once kb_cuda_start, kb_cuda_target or kb_cuda_enter succeeds. */
extern kb_cuda_api kb_cuda;

/* Fails with KB_ERR_UNSUPPORTED if there is no driver or GPU, or KB_ERR_DEVICE if either fails. */
kb_error *kb_cuda_start(void);
int kb_cuda_version(void); /* The driver's CUDA version, even with no GPU; 0 with no driver. */
const char *kb_cuda_driver_fault(void);
int kb_cuda_count(void);
kb_error *kb_cuda_target(int ordinal, kb_target *out);
kb_error *kb_cuda_processors(int ordinal, int *out_count);
kb_error *kb_cuda_attribute(int ordinal, int attribute, int *out);
kb_error *kb_cuda_describe(int ordinal, kb_device_info *out);
bool kb_cuda_is_unused(int ordinal);
kb_error *kb_cuda_enter(kb_scope *scope);
void kb_cuda_leave(const kb_scope *scope);
size_t kb_cuda_max_shared(int ordinal);
bool kb_cuda_was_forked(void);

KB_COLD kb_error *kb_cuda_failure(int status, const char *action);

static inline kb_error *kb_cuda_check(int status, const char *action)
{
    return status ? kb_cuda_failure(status, action) : NULL;
}

bool kb_cuda_is_sticky(int status); /* Whether every later CUDA call fails with this status. */
/* kb_cuda_keep_name returns a copy of a function's name that is never freed. kb_cuda_note_run
 * records that the function ran, so that the message for a later fault can list it. */
const char *kb_cuda_keep_name(const char *name);
void kb_cuda_note_run(const char *kept_name);
