/* NVIDIA's driver, loaded at first use, and its devices. Handles are void *. */
#ifndef KB_BACKEND_CUDA_DRIVER_H
#define KB_BACKEND_CUDA_DRIVER_H

#include "backend/backend.h"

/* Each constant is named as in cuda.h, less the KB_; a test holds them to it. */
enum {
    KB_CUDA_ERROR_OUT_OF_MEMORY = 2,
    KB_CUDA_ERROR_NOT_INITIALIZED = 3,
    KB_CUDA_ERROR_NO_DEVICE = 100,
    KB_CUDA_ERROR_NOT_READY = 600,
    KB_CUDA_ERROR_ILLEGAL_ADDRESS = 700,
    KB_CUDA_ERROR_LAUNCH_TIMEOUT = 702,
    KB_CUDA_ERROR_ASSERT = 710,
    KB_CUDA_ERROR_HARDWARE_STACK_ERROR = 714,
    KB_CUDA_ERROR_LAUNCH_FAILED = 719,
    KB_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    KB_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    KB_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    KB_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    KB_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0,
    KB_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
    KB_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    KB_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    KB_CU_EVENT_DISABLE_TIMING = 2,
    KB_CU_MEMHOSTALLOC_PORTABLE = 1,
    KB_CU_MEMHOSTALLOC_DEVICEMAP = 2,
    KB_CU_STREAM_CAPTURE_MODE_RELAXED = 2
};

/* field, exported name, parameters. A plain name can be an older ABI, so versions are spelt out. */
#define KB_CUDA_SYMBOLS(X)                                                                   \
    X(init, "cuInit", (unsigned))                                                            \
    X(version, "cuDriverGetVersion", (int *))                                                \
    X(error_text, "cuGetErrorString", (int, const char **))                                  \
    X(device_count, "cuDeviceGetCount", (int *))                                             \
    X(device_get, "cuDeviceGet", (int *, int))                                               \
    X(device_attribute, "cuDeviceGetAttribute", (int *, int, int))                           \
    X(primary_retain, "cuDevicePrimaryCtxRetain", (void **, int))                            \
    X(context_get, "cuCtxGetCurrent", (void **))                                             \
    X(context_set, "cuCtxSetCurrent", (void *))                                              \
    X(context_wait, "cuCtxSynchronize", (void))                                              \
    X(library_load, "cuLibraryLoadData",                                                     \
      (void **, const void *, void *, void **, unsigned, void *, void **, unsigned))         \
    X(library_unload, "cuLibraryUnload", (void *))                                           \
    X(library_kernel, "cuLibraryGetKernel", (void **, void *, const char *))                 \
    X(library_global, "cuLibraryGetGlobal", (void **, size_t *, void *, const char *))       \
    X(library_managed, "cuLibraryGetManaged", (void **, size_t *, void *, const char *))     \
    X(kernel_function, "cuKernelGetFunction", (void **, void *))                             \
    X(function_attribute, "cuFuncGetAttribute", (int *, int, void *))                        \
    X(function_set_attribute, "cuFuncSetAttribute", (void *, int, int))                      \
    X(launch, "cuLaunchKernel",                                                              \
      (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, \
       void **, void **))                                                                    \
    X(allocate, "cuMemAlloc_v2", (void **, size_t))                                          \
    X(release, "cuMemFree_v2", (void *))                                                     \
    X(memory_info, "cuMemGetInfo_v2", (size_t *, size_t *))                                  \
    X(host_allocate, "cuMemHostAlloc", (void **, size_t, unsigned))                          \
    X(host_release, "cuMemFreeHost", (void *))                                               \
    X(copy, "cuMemcpyAsync", (void *, const void *, size_t, void *))                         \
    X(fill, "cuMemsetD8Async", (void *, unsigned char, size_t, void *))                      \
    X(pointer_attribute, "cuPointerGetAttribute", (void *, int, const void *))               \
    X(stream_wait, "cuStreamSynchronize", (void *))                                          \
    X(stream_follow, "cuStreamWaitEvent", (void *, void *, unsigned))                        \
    X(stream_capturing, "cuStreamIsCapturing", (void *, int *))                              \
    X(swap_capture_mode, "cuThreadExchangeStreamCaptureMode", (int *))                       \
    X(event_create, "cuEventCreate", (void **, unsigned))                                    \
    X(event_record, "cuEventRecord", (void *, void *))                                       \
    X(event_wait, "cuEventSynchronize", (void *))                                            \
    X(event_query, "cuEventQuery", (void *))                                                 \
    X(event_destroy, "cuEventDestroy_v2", (void *))

/* NULL before CUDA 12.4, the last before 12.5. */
#define KB_CUDA_OPTIONAL_SYMBOLS(X)                                               \
    X(function_name, "cuFuncGetName", (const char **, void *))                    \
    X(function_param, "cuFuncGetParamInfo", (void *, size_t, size_t *, size_t *)) \
    X(kernel_library, "cuKernelGetLibrary", (void **, void *))

typedef struct kb_cuda_api {
#define X(field, symbol, params) int(*field) params;
    KB_CUDA_SYMBOLS(X)
    KB_CUDA_OPTIONAL_SYMBOLS(X)
#undef X
} kb_cuda_api;

/* Filled once kb_cuda_start, kb_cuda_target or kb_cuda_enter has succeeded. */
extern kb_cuda_api kb_cuda;

enum { KB_CUDA_MAX_DEVICES = 64 };

/* KB_ERR_UNSUPPORTED if the machine has no driver or no GPU; KB_ERR_DEVICE if they fail. */
kb_error *kb_cuda_start(void);
kb_error *kb_cuda_target(int ordinal, kb_target *out);
kb_error *kb_cuda_processors(int ordinal, int *out_count);
kb_error *kb_cuda_enter(kb_scope *scope);
void kb_cuda_leave(const kb_scope *scope);
size_t kb_cuda_max_shared(int ordinal);
bool kb_cuda_was_forked(void);

KB_COLD kb_error *kb_cuda_failure(int status, const char *action);

static inline kb_error *kb_cuda_check(int status, const char *action)
{
    return status ? kb_cuda_failure(status, action) : NULL;
}

bool kb_cuda_is_sticky(int status);
/* A copy of the name that is never freed; and a note that it ran, for the message of a fault. */
const char *kb_cuda_keep_name(const char *name);
void kb_cuda_note_run(const char *kept_name);

#endif
