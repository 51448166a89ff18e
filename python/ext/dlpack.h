/* The parts of DLPack 1.3 that the extension uses. A test compares them with DLPack's header. */
#pragma once

#include "kernbind.h"

enum { KB_DLPACK_MAJOR = 1, KB_DLPACK_MINOR = 3, KB_DLPACK_READ_ONLY = 1, KB_DLPACK_COPIED = 2 };

typedef struct kb_dlpack_legacy { /* DLManagedTensor */
    kb_tensor tensor;
    void *owner, *deleter;
} kb_dlpack_legacy;

typedef struct kb_dlpack_versioned { /* DLManagedTensorVersioned */
    uint32_t major, minor;
    void *owner, *deleter;
    uint64_t flags;
    kb_tensor tensor;
} kb_dlpack_versioned;
