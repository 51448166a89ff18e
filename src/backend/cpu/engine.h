/* An engine runs one kind of binary on the CPU. kb_backend describes its functions. */
#pragma once

#include "backend/host_code.h"

typedef struct kb_engine {
    kb_error *(*load)(const kb_binary *binary, kb_image *first_build, kb_image **out);
    void (*destroy)(kb_image *image);
    kb_error *(*prepare)(kb_entry *entry);
    kb_error *(*variable)(kb_image *image, const kb_global *global, void **out_address);
    /* Launches a kernel, or with no `shape` calls a host function. */
    kb_error *(*run)(const kb_scope *scope, const kb_entry *entry, const kb_guest_shape *shape,
                     void **args, void *result);
} kb_engine;

struct kb_image {
    kb_host_code library; /* First, so that a pointer in `next_late` is also an image's. */
    const kb_engine *engine;
};

/* The first runs PTX. The second runs only what earlier releases stored. */
extern const kb_engine kb_engine_emulated, kb_engine_native;
