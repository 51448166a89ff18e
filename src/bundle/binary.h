/* A binary is compiled code for one target, with its signatures. docs/formats.md has the format. */
#pragma once

#include "bundle/shared_symbols.h"
#include "reflect/address_map.h"
#include "reflect/interface.h"

enum { KB_BINARY_VERSION = 3 };

/* The `target` of a binary whose PTX the CPU runs. */
#define KB_EMULATED_TARGET "cpu"

/* What code is compiled for. */
typedef struct kb_target {
    /* A GPU such as "sm_90", or "cpu-" followed by the processor's features. A bundle's target can
     * also be PTX, such as "compute_90", or KB_EMULATED_TARGET. */
    char name[32];
    int driver;  /* The newest CUDA that this machine's driver runs, such as 12040; 0 for any. */
    bool is_gpu; /* The code runs on a GPU. */
    bool is_emulated; /* The code is built as for a GPU, and the CPU runs its PTX. */
    bool is_checked;
    /* When building a bundle, all its GPU targets, separated by spaces. The code must then run on
     * other machines too. NULL for any other build. */
    const char *bundled;
    bool is_inspected; /* True to describe a prebuilt library that will not be called. */
} kb_target;

#ifdef __x86_64__
#define KB_MACHINE "x86_64"
#else
#define KB_MACHINE "aarch64"
#endif

/* Which memory accesses native kernels report to the core: see backend/cpu/native/watch.h. */
typedef enum kb_watching { KB_WATCH_NONE, KB_WATCH_VOLATILE } kb_watching;

struct kb_guest_wanted_kernel;

/* What a binary needs if its kernels are compiled at their first use: see KB_COMPILE_AT_USE. */
typedef struct kb_deferred {
    const char *text, *nvrtc; /* The device's source, or NULL; and the path of its compiler. */
    kb_strings header_folders;
    const char *kernel;       /* In the binary of one such kernel, its symbol. */
    struct kb_module *module; /* This and `compile` are set at load. */
    /* Does the work of `compile_kernels` in guest/table.h. */
    kb_error *(*compile)(const struct kb_deferred *deferred,
                         const struct kb_guest_wanted_kernel *kernels, size_t count);
} kb_deferred;

typedef struct kb_binary {
    const char *target; /* The target's name, or several names separated by spaces. */
    int cuda_version;   /* The GPU compiler's version, such as 13000. */
    kb_strings needs;   /* The shared libraries that the host code or prebuilt library needs. */
    kb_interface interface;
    /* A binary has either `cubin`, or both `library` and `thunks`. `cubin` has only kernels, as a
     * cubin or as zero-terminated PTX. `library` is the host code, and `thunks` calls into it. */
    kb_bytes cubin, library, thunks;
    kb_strings ptx; /* For the emulator, each unit of device code. There is then no `cubin`. */
    uint32_t guest_version;
    size_t table_offset;    /* Where kb_guest_table is in `library`; loading fills it in. */
    size_t exports_address; /* The offset of the kb_guest_exports struct once loaded. */
    kb_watching watching;
    kb_address_map address_map; /* Empty for a GPU, and for unwatched native kernels. */
    /* The cache stores the fields from here to `deferred` separately. Bundles do not have them. */
    kb_shared_symbols shared_symbols;
    const char *runtime; /* The path of a libcudart.so to load a private copy of, or NULL. */
    const char *compiled_by, *why_nvcc; /* See kb_module_describe. */
    kb_deferred deferred;
    /* The prebuilt library that the signatures describe, or NULL. It is never stored. */
    struct kb_prebuilt_loaded *prebuilt_loaded;
    const struct kb_host_load *load; /* Set only while a back end loads the binary. */
    bool is_checked; /* Set before loading, and never stored: its kernels run under the checker. */
} kb_binary;

static inline bool kb_binary_is_emulated(const kb_binary *binary)
{
    return kb_equal(binary->target, KB_EMULATED_TARGET);
}

kb_bytes kb_binary_write(kb_arena *arena, kb_binary *binary);
/* Reads the binary at the start of `*bytes`, and advances `*bytes`. `out` points into the bytes. */
kb_error *kb_binary_read(kb_arena *arena, kb_bytes *bytes, kb_binary *out);
