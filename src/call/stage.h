/* Staging copies a call's host memory to where a GPU can reach it, and back.
 *
 * Kernels and ops get device memory. In a direct call of a host function, the types do not say
 * whether it wants host or device pointers, so it gets mapped pinned memory, which works as either.
 * If its arrays exceed the limit on pinned memory, the large ones go to device memory.
 *
 * Regions that overlap are staged once, as one span. Every pointer keeps its alignment. */
#pragma once

#include "call/frame.h"

typedef struct kb_stage {
    const kb_backend *backend;
    const kb_scope *scope;
    kb_allocation allocations[2]; /* Device memory, then mapped memory. */
    KB_LIST(kb_region *) regions; /* In order of address. */
    size_t *offsets;              /* Each region's offset in its allocation. */
    /* For `kernbind check --gpu`: an allocation for each span, indexed by its first region. */
    kb_allocation *exact;
    char *bounce; /* A buffer for downloading the largest strided region. */
} kb_stage;

/* Lays out the regions to stage, if any. Only this step allocates from the frame's arena. */
kb_error *kb_stage_plan(kb_frame *frame, const kb_backend *backend, bool for_kernel, kb_stage *out);
/* Allocates, uploads, and points the arguments at the copies. */
kb_error *kb_stage_upload(kb_stage *stage, const kb_scope *scope);
/* The error for a host function that touched a staged array in device memory from the host. */
KB_COLD kb_error *kb_stage_misuse(const kb_stage *stage);
/* Downloads the writable regions. The function's work must be done, or on the scope's stream. */
kb_error *kb_stage_download(kb_stage *stage);
/* Turns pointers to staged copies back into host addresses, in `count` values of `type`. */
void kb_stage_restore(const kb_stage *stage, const kb_type *type, size_t count,
                      unsigned char *bytes);
void kb_stage_release(kb_stage *stage);
