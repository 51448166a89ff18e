/* Chooses an NVRTC and an nvcc among those that are installed. docs/support.md has the rules. */
#pragma once

#include "compile/job.h"
#include "compile/nvrtc/api.h"

typedef struct kb_tool {
    const char *path; /* NULL if no installed compiler is suitable. */
    int version;      /* Such as 12060 for CUDA 12.6. */
    kb_nvrtc api;     /* NVRTC only. It stays loaded after the build, unless `displaces_wheel`. */
    /* `target` is the job's GPU, and `targets` all of a bundle's, separated by spaces. A GPU that
     * the compiler does not know is replaced by the newest PTX target that can run on it. */
    const char *target, *targets;
    const char *reason;     /* Why this compiler was chosen. */
    kb_strings passed_over; /* The path of each rejected compiler, with the reason. */
    const char *install;    /* A command that installs a suitable compiler and its headers. */
    bool displaces_wheel;   /* NVIDIA's newest wheel here is for another major version of CUDA. */
} kb_tool;

/* Returns the compiler of that kind for the job's driver and GPUs. The job caches the choice. */
const kb_tool *kb_toolchain_choose(kb_job *job, kb_tool_kind kind);

void kb_toolchain_end(kb_job *job); /* Call this when the job has finished compiling. */

/* The newest major version of CUDA that the job's driver and GPUs can all use. */
int kb_toolchain_newest_major(kb_job *job);

/* Fails if KERNBIND_PTX is not PTX that the job's GPU can run, or KERNBIND_COMPILER not "nvcc". */
kb_error *kb_toolchain_check_settings(kb_job *job);
/* Adds to a cache key everything that the choice of compilers depends on. */
void kb_toolchain_hash(kb_job *job, kb_hash *key);

/* Returns the folders of the CUDA headers that match a chosen compiler. */
kb_strings kb_tool_header_folders(kb_job *job, const kb_tool *tool);
const kb_strings *kb_nvrtc_header_folders(kb_job *job); /* For NVRTC; the job keeps them. */
bool kb_nvrtc_lacks_headers(kb_job *job);               /* Some of CUDA's are missing. */

/* Returns the error for a missing compiler: which ones were rejected, and what to install. */
kb_error *kb_toolchain_missing(kb_job *job);
