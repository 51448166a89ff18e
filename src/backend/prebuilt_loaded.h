/* A prebuilt library once it is loaded. Its kb_binary holds only the code that calls into it. */
#pragma once

#include "base/os.h"

enum { KB_TAKE_ERROR, KB_ERROR_TEXT, KB_GET_FUNCTION, KB_RUNTIME_FUNCTION_COUNT };
#define KB_RUNTIME_FUNCTIONS {"cudaGetLastError", "cudaGetErrorString", "cudaGetFuncBySymbol"}

typedef struct kb_prebuilt_loaded {
    const char *name; /* The name by which the dynamic loader knows the library. */
    bool uses_cuda;
    size_t static_runtime[KB_RUNTIME_FUNCTION_COUNT]; /* Offsets in the library; 0 if unknown. */

    /* kb_prebuilt_resolve sets the rest. */
    kb_os_library *code;
    /* Functions of the library's CUDA runtime; NULL if they were not found. */
    int (*take_error)(void);
    const char *(*error_text)(int status);
    int (*get_function)(void **out_function, const void *stub);
} kb_prebuilt_loaded;

/* Finds the library, which must already be loaded and stay loaded while `prebuilt` is used. */
kb_error *kb_prebuilt_resolve(kb_prebuilt_loaded *prebuilt);
