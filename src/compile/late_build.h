/* Lists each build's shared symbols, and prepares a late build to use the first build's copies of
 * them in place of its own. bundle/shared_symbols.h explains the scheme. */
#pragma once

#include "compile/host/host_code.h"

static inline bool kb_job_is_late(const kb_job *job) { return job->first_build; }

/* Whether a late build takes its CUDA runtime and host variables from the first build's library. */
static inline bool kb_job_shares_host_code(const kb_job *job)
{
    return kb_job_is_late(job) && job->first_build->library.size;
}

/* ---- late_host.c */

/* Returns the compiler flags that let a late build address variables in another library. */
const char *kb_late_compiler_flags(const kb_job *job, bool is_clang);
/* Points relocations at variables, not their sections, so they can be traced after linking. */
void kb_late_name_variables(kb_job *job, const kb_elf *object);
void kb_late_add_linker_flags(const kb_host_build *build, kb_strings *command);
/* Lists the host code's shared symbols. Call it for every build, after kb_host_build_describe. */
void kb_list_host_symbols(kb_host_build *build);

/* ---- late_device.c */

typedef struct kb_unit_ptx {
    size_t unit;
    const char *text;
    const char *name; /* The file's name in the job's folder; NULL for NVRTC's PTX. */
} kb_unit_ptx;

typedef KB_LIST(kb_unit_ptx) kb_ptx_files;

/* Rewrites a late build's PTX to reach variables through pointers. False if nothing changed. */
bool kb_late_rewrite_ptx(kb_job *job, kb_ptx_files *files);
/* Lists the device code's shared symbols, and adds globals that only the PTX shows. Call it for
 * every build, once the interface is read. Variables missing from `cubin`, if given, are
 * skipped. */
void kb_list_device_symbols(kb_job *job, const kb_ptx_files *files, const kb_elf *cubin);

/* Returns `flags`, changed to forbid sharing if `global` holds pointers to device functions. */
uint32_t kb_late_flags_for(const kb_job *job, const kb_global *global, uint32_t flags);
