/* Code for one target, with its signatures. docs/architecture.md gives the format. */
#ifndef KB_BUNDLE_BUNDLE_H
#define KB_BUNDLE_BUNDLE_H

#include "reflect/interface.h"
#include "reflect/layout.h"

enum { KB_BUNDLE_VERSION = 1 };

/* What code is built for. */
typedef struct kb_target {
    char name[32];  /* "sm_90", or "cpu-" and the processor's features. */
    int cuda_major; /* The newest CUDA that the driver runs; 0 for any. */
    bool is_gpu, is_checked;
} kb_target;

/* Which of its accesses to memory a library for the CPU reports: see guest/cpu/hooks.cpp. */
typedef enum kb_watching { KB_WATCH_NONE, KB_WATCH_VOLATILE, KB_WATCH_ALL } kb_watching;

typedef struct kb_bundle {
    const char *target;
    kb_interface interface;
    /* Kernels alone, for the driver; or else a host library and the thunks that call into it. */
    kb_bytes cubin, library, thunks;
    uint32_t guest_version;
    size_t table_offset;    /* In the library's file: where it expects the core's table. */
    size_t exports_address; /* In the loaded library: its own table. */
    kb_watching watching;
    kb_layout layout; /* Of a watched library. */
} kb_bundle;

kb_bytes kb_bundle_write(kb_arena *arena, kb_bundle *bundle);
/* The bundle points into `bytes`. */
kb_error *kb_bundle_read(kb_arena *arena, kb_bytes bytes, kb_bundle *out);

#endif
