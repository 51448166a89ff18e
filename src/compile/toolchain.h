/* Choosing NVIDIA's compilers, among all that are installed. docs/support.md has the rules. */
#pragma once

#include "compile/job.h"
#include "compile/nvrtc/api.h"

typedef struct kb_tool {
    const char *path; /* NULL if none suits. */
    int version;      /* Such as 12060. */
    kb_nvrtc api;     /* Of NVRTC, which stays loaded unless it `displaces_wheel`. */
    /* What it builds for the job's GPU, and with spaces between for all of a bundle's. For a GPU
     * that it does not know, that is the newest PTX that can run there. */
    const char *target, *targets;
    const char *reason;     /* Why this one was taken. */
    kb_strings passed_over; /* For each of the others that was tried, its path and why. */
    const char *install;    /* A command that installs one that suits, with its headers. */
    bool displaces_wheel;   /* The newest wheel has another major version. */
} kb_tool;

/* The compiler of that kind for the job's driver and GPUs. The job keeps the answer. */
const kb_tool *kb_toolchain_choose(kb_job *job, kb_tool_kind kind);

void kb_toolchain_end(kb_job *job); /* Once the job needs its compilers no more. */

/* The newest major version of CUDA that the job's driver and GPUs can all use. */
int kb_toolchain_newest_major(kb_job *job);

/* Refuses a KERNBIND_PTX that the job's GPU could not run. */
kb_error *kb_toolchain_check_settings(kb_job *job);
/* Adds to a cache key what the choice depends on. */
void kb_toolchain_hash(kb_job *job, kb_hash *key);

/* The folders of the headers that go with a chosen NVRTC; and whether they lack any of CUDA's. */
kb_strings kb_nvrtc_header_folders(kb_job *job, const kb_tool *nvrtc);
bool kb_nvrtc_lacks_headers(kb_job *job, const kb_tool *nvrtc);

/* For a build that no compiler could do: what was passed over, and what to install. */
kb_error *kb_toolchain_missing(kb_job *job);
