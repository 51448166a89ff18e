/* A shared library that was built elsewhere, with the libraries that it needs, as their files
 * describe them. Nothing in this folder loads one or runs its code. */
#pragma once

#include "base/hash.h"
#include "base/os.h"
#include "base/text.h"
#include "reflect/dynamic.h"

#define KB_NVIDIA_LIBRARIES \
    "cuda cudart* cudadevrt cublas* cufft* curand* cusolver* cusparse* cudnn* nccl nvrtc npp*"

typedef struct kb_shared_file {
    const char *name;      /* As it was asked for. */
    const char *path;      /* NULL if it was not found. */
    const char *real_path; /* Of a need that was found, with links resolved; else NULL. */
    const struct kb_shared_file *needed_by;
    kb_strings searched; /* The places where it was looked for. */
    bool is_read;        /* Else the rest is empty. */
    bool is_cut;
    kb_elf elf;
    kb_dynamic dynamic;
    kb_map exports; /* From names to symbols. */
} kb_shared_file;

typedef struct kb_prebuilt {
    kb_arena *arena;
    KB_LIST(kb_bytes) mappings;
    kb_shared_file file;
    kb_hash hash; /* Of its content. */

    kb_elf debug;              /* The library itself, or its separate debug file. */
    kb_hash debug_hash;        /* Of the latter. */
    const char *debug_problem; /* Why a debug file that it names does not serve; else NULL. */

    KB_LIST(kb_shared_file *) needs; /* Directly or not, in the loader's order. */
    kb_map by_name;                  /* To those, by the names asked for and by sonames. */
    bool would_crash;                /* The loader would map one that is cut short. */
    /* Itself, or through one of those. One that only looks for the driver may run without it. */
    bool uses_cuda, needs_gpu;
} kb_prebuilt;

/* file.c */
bool kb_is_library_file(const char *path); /* Or a near miss, by its name or its first bytes. */
/* Close `out` even if this fails, and before the arena is freed. */
kb_error *kb_prebuilt_open(kb_arena *arena, const char *path, kb_prebuilt *out);
void kb_prebuilt_close(kb_prebuilt *library);
/* These two keep the file mapped until `library` is closed. The second reads `file->path`. */
kb_error *kb_prebuilt_map(kb_prebuilt *library, const char *path, kb_bytes *out);
kb_error *kb_prebuilt_read(kb_prebuilt *library, kb_shared_file *file);
kb_error *kb_shared_file_parse(kb_arena *arena, kb_bytes bytes, kb_shared_file *file);

/* debug.c */
void kb_prebuilt_find_debug(kb_prebuilt *library);

/* needs.c: lists the needs afresh. `extras` are the paths of libraries that are loaded first. */
void kb_prebuilt_find_needs(kb_prebuilt *library, const kb_strings *extras);

/* explain.c: why the loader would refuse the library, one text for each fault. */
kb_strings kb_prebuilt_problems(kb_prebuilt *library);

/* cuda.c */
/* "cublas" for "libcublas.so.12"; NULL for a library that is not NVIDIA's. */
const char *kb_nvidia_stem(kb_arena *arena, const char *name);
void kb_prebuilt_find_cuda(kb_prebuilt *library); /* Part of finding the needs. */
bool kb_prebuilt_has_static_runtime(const kb_prebuilt *library);
/* The address of a function of that runtime, even if it is stripped; or 0. */
size_t kb_prebuilt_runtime_function(const kb_prebuilt *library, const char *name);
/* The symbols of its kernels and device variables. Their host code and bytes are only handles. */
kb_map kb_prebuilt_device_symbols(const kb_prebuilt *library);
