/* NVRTC, found and loaded at first use. */
#ifndef KB_BUILD_NVRTC_API_H
#define KB_BUILD_NVRTC_API_H

#include "build/job.h"

typedef struct kb_nvrtc_program kb_nvrtc_program;

/* field, exported name, parameters. Each returns 0 for success. */
#define KB_NVRTC_SYMBOLS(X)                                                           \
    X(version, "nvrtcVersion", (int *, int *))                                        \
    X(target_count, "nvrtcGetNumSupportedArchs", (int *))                             \
    X(targets, "nvrtcGetSupportedArchs", (int *))                                     \
    X(create, "nvrtcCreateProgram",                                                   \
      (kb_nvrtc_program **, const char *, const char *, int, const char *const *,     \
       const char *const *))                                                          \
    X(destroy, "nvrtcDestroyProgram", (kb_nvrtc_program **))                          \
    X(compile, "nvrtcCompileProgram", (kb_nvrtc_program *, int, const char *const *)) \
    X(log_size, "nvrtcGetProgramLogSize", (kb_nvrtc_program *, size_t *))             \
    X(log, "nvrtcGetProgramLog", (kb_nvrtc_program *, char *))                        \
    X(ptx_size, "nvrtcGetPTXSize", (kb_nvrtc_program *, size_t *))                    \
    X(ptx, "nvrtcGetPTX", (kb_nvrtc_program *, char *))                               \
    X(cubin_size, "nvrtcGetCUBINSize", (kb_nvrtc_program *, size_t *))                \
    X(cubin, "nvrtcGetCUBIN", (kb_nvrtc_program *, char *))

/* Since 12.8. The callback returns 1 to cancel. */
#define KB_NVRTC_OPTIONAL_SYMBOLS(X) \
    X(on_progress, "nvrtcSetFlowCallback", (kb_nvrtc_program *, int (*)(void *, void *), void *))

typedef struct kb_nvrtc {
#define X(field, symbol, params) int(*field) params;
    KB_NVRTC_SYMBOLS(X)
    KB_NVRTC_OPTIONAL_SYMBOLS(X)
#undef X
    int major, minor;
    const char *path;
} kb_nvrtc;

/* One that the job's driver can run the output of, and if possible one that knows the job's GPU.
 * The library stays loaded. */
kb_error *kb_nvrtc_open(kb_job *job, kb_nvrtc *out);

#endif
