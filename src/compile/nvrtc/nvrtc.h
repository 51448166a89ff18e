/* Between the parts of an NVRTC build. */
#pragma once

#include "compile/job.h"

typedef struct kb_nvrtc_parity {
    const char *prelude; /* Makes NVRTC read the source as nvcc does, */
    bool differs;        /* unless this is set. */
} kb_nvrtc_parity;

kb_nvrtc_parity kb_nvrtc_parity_of(const kb_job *job);

/* NVRTC has no preprocessed output to read, and describes only the types that code uses. So the
 * describing pass gets marks, which become symbols: one shows that a declaration was compiled, the
 * other makes a struct complete and gives its alignment. */
typedef enum kb_nvrtc_copy {
    KB_COPY_PLAIN,
    KB_COPY_MARKED,
    KB_COPY_BODILESS /* Marked, and its functions call nothing. */
} kb_nvrtc_copy;

/* The text of each of the user's files. */
kb_strings kb_nvrtc_copies(kb_job *job, kb_nvrtc_copy kind);

/* Fills the interface of the job's binary, which already has its cubin. */
kb_error *kb_nvrtc_describe(kb_job *job, const char *debug_ptx);
