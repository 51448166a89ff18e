/* Code for one target, with its signatures. docs/formats.md gives the format. */
#pragma once

#include "bundle/shared_symbols.h"
#include "reflect/address_map.h"
#include "reflect/interface.h"

enum { KB_BINARY_VERSION = 2 };

/* What code is built for. */
typedef struct kb_target {
    /* "sm_90", or "cpu-" and the processor's features. For a bundle, also "compute_90", which is
     * PTX, or one of KB_PORTABLE_CPUS. */
    char name[32];
    int driver; /* The newest CUDA that this machine's driver runs, such as 12040; 0 for any. */
    bool is_gpu, is_checked;
    /* For a bundle, whose code must run on other machines: the names of all its GPU targets, with
     * spaces between. Else NULL. */
    const char *bundled;
    bool is_inspected; /* For a library built elsewhere: nothing will be called. */
} kb_target;

#ifdef __x86_64__
#define KB_MACHINE "x86_64"
#define KB_PORTABLE_CPUS "x86_64+avx2 x86_64"
#else
#define KB_MACHINE "aarch64"
#define KB_PORTABLE_CPUS "aarch64"
#endif

/* Which of its accesses to memory a library for the CPU reports: see guest/cpu/hooks.cpp. */
typedef enum kb_watching { KB_WATCH_NONE, KB_WATCH_VOLATILE, KB_WATCH_ALL } kb_watching;

typedef struct kb_binary {
    const char *target; /* Its name; or several, with spaces between. */
    int cuda_version;   /* Of the GPU's compiler, such as 13000. */
    kb_strings needs;   /* What a bundle's host library, or one built elsewhere, names. */
    kb_interface interface;
    /* Kernels alone, for the driver, as a cubin or as PTX with its zero byte; or else a host
     * library and the thunks that call into it. */
    kb_bytes cubin, library, thunks;
    uint32_t guest_version;
    size_t table_offset;    /* In the library's file: where it expects the core's table. */
    size_t exports_address; /* In the loaded library: its own table. */
    kb_watching watching;
    kb_address_map address_map; /* Of a watched library. */
    /* These two are not stored with the rest. */
    kb_shared_symbols shared_symbols;
    const char *runtime; /* The shared CUDA runtime of which the library needs a copy; or NULL. */
    /* Never stored: the library built elsewhere that the signatures belong to; or NULL. */
    struct kb_prebuilt_loaded *prebuilt_loaded;
    const struct kb_host_load *load; /* Set only while a back end loads it. */
} kb_binary;

kb_bytes kb_binary_write(kb_arena *arena, kb_binary *binary);
/* Reads the one at the start of `*bytes`, and moves them past it. It points into them. */
kb_error *kb_binary_read(kb_arena *arena, kb_bytes *bytes, kb_binary *out);
