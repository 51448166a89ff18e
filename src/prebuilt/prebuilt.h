/* Reads the files of a prebuilt library and of its "needs": the libraries that it depends on.
 * Nothing in this folder loads a library or runs its code. */
#pragma once

#include "base/hash.h"
#include "base/os.h"
#include "base/text.h"
#include "reflect/dynamic.h"

#define KB_NVIDIA_LIBRARIES \
    "cuda cudart* cudadevrt cublas* cufft* curand* cusolver* cusparse* cudnn* nccl nvrtc npp*"

typedef struct kb_shared_file {
    const char *name;      /* The name by which it was asked for. */
    const char *path;      /* NULL if it was not found. */
    const char *real_path; /* `path` with symbolic links resolved; only for dependencies. */
    const struct kb_shared_file *needed_by;
    kb_strings searched; /* The places where it was looked for. */
    bool is_read;        /* If false, `elf`, `dynamic` and `exports` are empty. */
    bool is_cut;
    kb_elf elf;
    kb_dynamic dynamic;
    kb_map exports; /* From names to symbols. */
} kb_shared_file;

typedef struct kb_prebuilt {
    kb_arena *arena;
    KB_LIST(kb_bytes) mappings;
    kb_shared_file file;
    kb_hash hash; /* The hash of the library's file. */

    kb_elf debug;              /* The library itself, or its separate debug file. */
    kb_hash debug_hash;        /* The hash of the separate debug file, if there is one. */
    const char *debug_problem; /* Why its separate debug file cannot be used, or NULL. */

    KB_LIST(kb_shared_file *) needs; /* Direct and indirect, in the loader's order. */
    kb_map by_name;                  /* Maps requested names and sonames to items of `needs`. */
    bool would_crash;                /* A dependency is truncated, and would crash the loader. */
    /* `needs_gpu`: the library or a dependency has device code or calls CUDA. `uses_cuda`: it needs
     * a GPU, or else it only looks for the driver and so may run without one. */
    bool uses_cuda, needs_gpu;
} kb_prebuilt;

/* file.c */
bool kb_is_library_file(const char *path); /* Also .a or .dll, so as to refuse those clearly. */
/* Reads the library. Call kb_prebuilt_close even on failure, and before the arena is freed. */
kb_error *kb_prebuilt_open(kb_arena *arena, const char *path, kb_prebuilt *out);
void kb_prebuilt_close(kb_prebuilt *library);
/* Both map a file until `library` is closed. kb_prebuilt_read maps `file->path` and parses it. */
kb_error *kb_prebuilt_map(kb_prebuilt *library, const char *path, kb_bytes *out);
kb_error *kb_prebuilt_read(kb_prebuilt *library, kb_shared_file *file);
kb_error *kb_shared_file_parse(kb_arena *arena, kb_bytes bytes, kb_shared_file *file);

/* debug.c */
void kb_prebuilt_find_debug(kb_prebuilt *library);

/* needs.c: finds `library->needs` afresh. `extras` are the paths of more libraries, to go first. */
void kb_prebuilt_find_needs(kb_prebuilt *library, const kb_strings *extras);

/* explain.c: returns one message for each reason that the loader would refuse the library. */
kb_strings kb_prebuilt_problems(kb_prebuilt *library);

/* cuda.c */
/* Returns "cublas" for "libcublas.so.12", and NULL for a library that is not NVIDIA's. */
const char *kb_nvidia_stem(kb_arena *arena, const char *name);
void kb_prebuilt_find_cuda(kb_prebuilt *library); /* Sets `uses_cuda` and `needs_gpu`. */
bool kb_prebuilt_has_static_runtime(const kb_prebuilt *library);
/* Returns a function's address in the library's static CUDA runtime, even if stripped; or 0. */
size_t kb_prebuilt_runtime_function(const kb_prebuilt *library, const char *name);
/* Returns the symbols of its kernels and device variables. On the host these only identify them. */
kb_map kb_prebuilt_device_symbols(const kb_prebuilt *library);
