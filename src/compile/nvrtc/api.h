/* NVRTC's functions, loaded at first use. */
#pragma once

#include "base/os.h"

typedef struct kb_nvrtc_program kb_nvrtc_program;

/* X(field, exported name, parameters). Each function returns 0 for success. */
#define KB_NVRTC_SYMBOLS(X)                                                           \
    X(version, "nvrtcVersion", (int *, int *))                                        \
    X(target_count, "nvrtcGetNumSupportedArchs", (int *))                             \
    X(targets, "nvrtcGetSupportedArchs", (int *))                                     \
    X(create, "nvrtcCreateProgram",                                                   \
      (kb_nvrtc_program **, const char *, const char *, int, const char *const *,     \
       const char *const *))                                                          \
    X(destroy, "nvrtcDestroyProgram", (kb_nvrtc_program **))                          \
    X(compile, "nvrtcCompileProgram", (kb_nvrtc_program *, int, const char *const *)) \
    X(add_name, "nvrtcAddNameExpression", (kb_nvrtc_program *, const char *))         \
    X(log_size, "nvrtcGetProgramLogSize", (kb_nvrtc_program *, size_t *))             \
    X(log, "nvrtcGetProgramLog", (kb_nvrtc_program *, char *))                        \
    X(ptx_size, "nvrtcGetPTXSize", (kb_nvrtc_program *, size_t *))                    \
    X(ptx, "nvrtcGetPTX", (kb_nvrtc_program *, char *))                               \
    X(cubin_size, "nvrtcGetCUBINSize", (kb_nvrtc_program *, size_t *))                \
    X(cubin, "nvrtcGetCUBIN", (kb_nvrtc_program *, char *))

/* NVRTC has this since 12.8. The callback returns 1 to cancel the compilation. */
#define KB_NVRTC_OPTIONAL_SYMBOLS(X) \
    X(on_progress, "nvrtcSetFlowCallback", (kb_nvrtc_program *, int (*)(void *, void *), void *))

typedef struct kb_nvrtc {
#define X(field, symbol, params) int(*field) params;
    KB_NVRTC_SYMBOLS(X)
    KB_NVRTC_OPTIONAL_SYMBOLS(X)
#undef X
    kb_os_library *library;
} kb_nvrtc;

typedef KB_LIST(int) kb_capabilities; /* Such as 90, for sm_90. */

/* Loads NVRTC, and gets its version, such as 12060, and the capabilities that it can build for. */
kb_error *kb_nvrtc_load(kb_arena *arena, const char *path, kb_nvrtc *out, int *out_version,
                        kb_capabilities *out_known);
/* Also accepts an `api` that is zeroed, or that kb_nvrtc_load failed to fill in. */
void kb_nvrtc_unload(kb_nvrtc *api);
