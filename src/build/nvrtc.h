/* Between the parts of an NVRTC build. */
#ifndef KB_BUILD_NVRTC_H
#define KB_BUILD_NVRTC_H

#include "build/job.h"

typedef struct kb_nvrtc_parity {
    const char *prelude; /* Makes NVRTC read the source as nvcc does, */
    bool differs;        /* unless this is set. */
} kb_nvrtc_parity;

kb_nvrtc_parity kb_nvrtc_parity_of(const kb_job *job);

/* NVRTC has no preprocessed output to read, and describes only the types that code uses. So the
 * copies carry marks, which the describing pass turns into symbols: one shows that a declaration
 * was compiled, the other makes a struct complete and gives its alignment. */
void kb_nvrtc_mark(kb_job *job, size_t file, kb_edits *edits);
extern const char kb_nvrtc_marks_on[], kb_nvrtc_marks_off[];

/* Fills the interface of the job's binary, which already has its cubin. */
kb_error *kb_nvrtc_describe(kb_job *job, const char *debug_ptx);

#endif
