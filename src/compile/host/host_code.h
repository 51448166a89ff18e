/* A host library: what the builds by nvcc and by the C++ compiler have in common. */
#pragma once

#include "compile/job.h"
#include "reflect/elf.h"
#include "reflect/import_graph.h"

typedef struct kb_host_build {
    kb_job *job;
    kb_strings cxx;
    kb_strings include_flags; /* A C++ compiler's. */
    bool uses_framework;
    kb_decls *decls;   /* Per unit, after preprocessing. */
    kb_strings linked; /* Objects and libraries, after the user's own. */
    kb_map in_runtime; /* What the binary's `runtime` exports, which counts as linked in. */
    kb_elf *objects;   /* Per unit. */
    kb_import_graph *import_graph;
    kb_elf library;
} kb_host_build;

/* Writes the copies, the units (kb_unit_N.cu) and the guest code (kb_guest/). */
kb_error *kb_host_build_begin(kb_job *job, kb_host_build *out);
/* For the CPU: puts a header of that name in front of all others. The second hides CUDA's macros
 * from its text. */
kb_error *kb_host_build_stand_in(kb_job *job, const char *header, const char *text);
kb_error *kb_host_build_stand_in_for_host(kb_job *job, const char *header, const char *text);
kb_strings kb_host_build_cxx(const kb_host_build *build, const char *words);
/* The same, with the language's standard and those of the user's options that it understands. */
kb_strings kb_cxx_command(kb_host_build *build, const char *words);

static inline bool kb_is_clangs(const char *preprocessed)
{
    return strstr(preprocessed, "\"<built-in>\" 3"); /* Only clang marks its prelude so. */
}

/* The code generation that describing relies on, for gcc or for clang. */
const char *kb_host_build_flags(const kb_host_build *build, bool is_clang);
/* Starts compiling guest code, which is then linked in. */
kb_error *kb_host_build_start_guest(kb_host_build *build, const char *source);
/* Reads a unit's declarations and dependencies from its preprocessed text. With `keep_system`, it
 * may also change that text: see libc_names.h. */
kb_tokens kb_host_build_scan(kb_host_build *build, size_t unit, const char *preprocessed,
                             bool keep_system);

/* The steps once every kb_unit_N.o exists, in order. */
kb_error *kb_host_build_read_objects(kb_host_build *build); /* Lists the imports. */
/* `wrapped` are the functions that the guest code stands in for. `libraries` are the user's that
 * remain to be found. Then describes the library and fills the binary. */
kb_error *kb_host_build_finish(kb_host_build *build, const char *wrapped,
                               const kb_strings *libraries);

/* In place of those, for a library of the guest code alone. */
kb_error *kb_host_build_link_guest(kb_host_build *build);

/* Parts of kb_host_build_finish. */
kb_error *kb_host_build_describe(kb_host_build *build);
kb_error *kb_host_build_add_thunks(kb_host_build *build);
