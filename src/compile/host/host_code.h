/* Compiles host code into a shared library: the steps that nvcc and the C++ compiler share. */
#pragma once

#include "compile/cache.h"
#include "compile/job.h"
#include "reflect/elf.h"
#include "reflect/import_graph.h"

typedef struct kb_guest_object { /* Guest code that is being compiled, and will be cached. */
    const char *name;
    kb_cache_entry entry;
    kb_strings dependencies;
} kb_guest_object;

typedef struct kb_host_build {
    kb_job *job;
    kb_strings cxx;
    kb_strings include_flags; /* In the C++ compiler's syntax. */
    bool uses_framework;
    kb_decls *decls;   /* Each unit's declarations, read after preprocessing. */
    kb_strings linked; /* Extra objects and libraries to link, after the user's. */
    kb_map in_runtime; /* The symbols of libcudart.so; empty if that is not linked. */
    kb_elf *objects;   /* Each unit's object file. */
    kb_import_graph *import_graph;
    kb_elf library;
    KB_LIST(kb_guest_object) guest_objects;
    bool has_own_runtime; /* See emulated/emulated.h. */
} kb_host_build;

/* Writes the snapshot's copies, the units (kb_unit_N.cu) and the guest code (kb_guest/). */
kb_error *kb_host_build_begin(kb_job *job, kb_host_build *out);
/* Whether the unit is a C++ file with no CUDA in it. For kernbind.cpp_extension, only the file's
 * suffix counts. */
bool kb_unit_is_plain(kb_job *job, size_t unit);
bool kb_unit_has_device_half(kb_job *job, size_t unit);
bool kb_unit_has_anchor(kb_job *job, size_t unit); /* See KB_ANCHOR_KERNEL. */
/* Whether the unit is compiled as C++ and not as CUDA. That is so for an extension's plain files,
 * as in a framework's own build, and for every plain file on the CPU. */
bool kb_unit_is_for_host_compiler(kb_job *job, size_t unit);
kb_strings kb_host_build_cxx(const kb_host_build *build, const char *words);
/* Like kb_host_build_cxx, plus -std and the user's options that a C++ compiler accepts. */
kb_strings kb_cxx_command(kb_host_build *build, const char *words);

/* Returns the gcc or clang flags that kernbind needs to read the interface and to make calls. */
const char *kb_host_build_flags(const kb_host_build *build, bool is_clang);
/* Starts compiling guest code, which is then linked in. */
kb_error *kb_host_build_start_guest(kb_host_build *build, const char *source);
/* Reads a unit's declarations and dependencies from its preprocessed text, and returns its tokens.
 * Tokens from system headers are included only with `keep_system`. */
kb_tokens kb_host_build_scan(kb_host_build *build, size_t unit, const char *preprocessed,
                             bool keep_system);

/* Reads and parses a file in the job's folder. */
kb_error *kb_job_read_elf(kb_job *job, const char *name, kb_elf *out);

static inline const char *kb_address_key(kb_arena *arena, uint64_t address) /* For a kb_map. */
{
    return kb_format(arena, "%llx", (unsigned long long)address);
}

/* Once every kb_unit_N.o exists, call this, and then kb_host_build_finish. */
kb_error *kb_host_build_read_objects(kb_host_build *build); /* Lists the imports. */
/* Links the library, reads its interface and fills in the binary. `wrapped` names the functions
 * that guest code replaces. `libraries` are the paths or -l names of the libraries to link. */
kb_error *kb_host_build_finish(kb_host_build *build, const char *wrapped,
                               const kb_strings *libraries);

/* For a prebuilt library, links only the guest code. Used instead of kb_host_build_finish. */
kb_error *kb_host_build_link_guest(kb_host_build *build);

/* Two steps of kb_host_build_finish: see describe.c and thunks.c. */
kb_error *kb_host_build_describe(kb_host_build *build);
kb_error *kb_host_build_add_thunks(kb_host_build *build);
