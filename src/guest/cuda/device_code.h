/* The device code of a library that is built in halves, and which host address stands for each of
 * its kernels and variables. The core writes these bytes, and halves.cpp reads them.
 *
 * The header is followed by its images, its symbols in order of address, and what they refer to.
 * Every offset counts from the start of the header. */
#pragma once

#include <stdint.h>

typedef struct kb_guest_device_code {
    uint32_t image_count, symbol_count;
    uint64_t cuda_version;
} kb_guest_device_code;

typedef struct kb_guest_wrapper { /* What CUDA's runtime takes. */
    int magic, version;
    const void *code, *unused;
} kb_guest_wrapper;

typedef struct kb_guest_image {
    uint64_t code; /* The offset of a cubin, or of zero-terminated PTX; 0 if there is none yet. */
    /* Zero until the image is registered. */
    kb_guest_wrapper wrapper;
    void **handle;
} kb_guest_image;

enum { KB_TWIN_KERNEL, KB_TWIN_VARIABLE, KB_TWIN_CONSTANT };

typedef struct kb_guest_symbol {
    int64_t host; /* The offset of a kernel's stub, or of the host's copy of a variable. */
    uint64_t size;
    /* The offset of its name in the image. If the image has no code yet, it is the stub's name. */
    uint64_t name;
    uint32_t image, kind;
    void *kernel; /* A cudaKernel_t, from the first launch on. */
} kb_guest_symbol;

/* A source with this macro has each kernel compiled at its first use by a launcher. */
#define KB_COMPILE_AT_USE "KB_COMPILE_AT_USE"
/* In such a source at_use.cpp wraps these too. */
#define KB_CUDA_WRAPPED_FOR_USE "cudaFuncGetAttributes cudaFuncSetAttribute"
