/* Lists each build's links, and makes a late build use them: see bundle/shared_symbols.h. */
#pragma once

#include "compile/host/host_code.h"

static inline bool kb_job_is_late(const kb_job *job) { return job->first_build; }

/* A late library whose module has a library too takes that one's CUDA runtime and host variables.
 */
static inline bool kb_job_shares_host_code(const kb_job *job)
{
    return kb_job_is_late(job) && job->first_build->library.size;
}

/* ---- late_host.c */

/* The code generation that lets a library reach variables at any distance. */
const char *kb_late_compiler_flags(const kb_job *job, bool is_clang);
/* Changes an object's bytes, so that the linked library still shows which variable is meant. */
void kb_late_name_variables(kb_job *job, const kb_elf *object);
void kb_late_add_linker_flags(const kb_host_build *build, kb_strings *command);
/* For any library, once it is described. */
void kb_list_host_symbols(kb_host_build *build);

/* ---- late_device.c */

typedef struct kb_unit_ptx {
    size_t unit;
    const char *text;
    const char *name; /* Of the file, if there is one. */
} kb_unit_ptx;

typedef KB_LIST(kb_unit_ptx) kb_ptx_files;

/* Replaces the texts of a late build, before they are assembled. Returns whether they changed. */
bool kb_late_rewrite_ptx(kb_job *job, kb_ptx_files *files);
/* For any build, once it is described: adds the links, and the globals that only PTX shows. If
 * `cubin` is not NULL, the variables that it lacks are left out. */
void kb_list_device_symbols(kb_job *job, const kb_ptx_files *files, const kb_elf *cubin);

/* The flags for the link of a described variable, from which KB_SYMBOL_NEEDED may be taken away. */
uint32_t kb_late_flags_for(const kb_job *job, const kb_global *global, uint32_t flags);
