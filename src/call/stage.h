/* Copies of a call's host memory that a GPU can reach.
 *
 * A kernel gets device memory, and so does an op. Otherwise a host function's type does not say
 * whether it wants host or device pointers, so it gets mapped pinned memory, which serves as
 * either; if its arrays are over the limit on that, the large ones are in device memory. Regions
 * that overlap are staged once, as their union, and every pointer keeps its alignment. */
#pragma once

#include "call/frame.h"

typedef struct kb_stage {
    const kb_backend *backend;
    const kb_scope *scope;
    kb_allocation allocations[2]; /* By `mapped`. */
    KB_LIST(kb_region *) regions; /* In order of address. */
    size_t *offsets;              /* Of each in its block. */
    /* With exact blocks, the first region of each union on the device has one here. */
    kb_allocation *exact;
    char *bounce; /* Room for the largest strided region on its way back. */
} kb_stage;

/* Does all the allocating that the arena is needed for. There may be no region to stage. */
kb_error *kb_stage_plan(kb_frame *frame, const kb_backend *backend, bool for_kernel, kb_stage *out);
/* Copies in, and points the arguments at the copies. */
kb_error *kb_stage_upload(kb_stage *stage, const kb_scope *scope);
KB_COLD kb_error *kb_stage_misuse(const kb_stage *stage); /* Of a device's copy, by host code. */
/* Copies back what is writable. The function's work must be on the scope's stream, or done. */
kb_error *kb_stage_download(kb_stage *stage);
/* In `count` values of `type`, turns each pointer into a copy back into the caller's address. */
void kb_stage_restore(const kb_stage *stage, const kb_type *type, size_t count,
                      unsigned char *bytes);
void kb_stage_release(kb_stage *stage);
