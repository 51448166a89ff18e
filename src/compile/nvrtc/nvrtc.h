/* Declarations that the files of an NVRTC build share. */
#pragma once

#include "compile/job.h"

typedef struct kb_nvrtc_parity {
    const char *prelude; /* Text that makes NVRTC read the source as nvcc does. */
    bool differs;        /* The two compilers may still disagree, even with `prelude`. */
} kb_nvrtc_parity;

kb_nvrtc_parity kb_nvrtc_parity_of(const kb_job *job);
/* The same for a text that the host's compiler has preprocessed. */
kb_nvrtc_parity kb_nvrtc_parity_of_half(const kb_job *job, const char *text);

/* NVRTC has no preprocessed output, and describes only the types that code uses. So the debug pass
 * compiles copies with marks: extra declarations that become symbols. A "seen" mark shows that a
 * declaration was compiled. A "type" mark makes DWARF give a type's members and alignment. */
typedef enum kb_nvrtc_copy {
    KB_COPY_PLAIN,
    KB_COPY_MARKED,
    KB_COPY_BODILESS /* Marked, and with function bodies that emit no code. */
} kb_nvrtc_copy;

/* Returns the text of each of the user's files, edited as `kind` says. */
kb_strings kb_nvrtc_copies(kb_job *job, kb_nvrtc_copy kind);

/* Fills in the interface of the job's binary, which must already have any cubin of `ptx`. */
kb_error *kb_nvrtc_describe(kb_job *job, const char *ptx, const char *debug_ptx);
