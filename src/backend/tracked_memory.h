/* Device memory that host code has taken and not freed. It is freed with the code's tenant, unless
 * the user may still reach it. That is so for:
 *
 * - a block whose address the caller was given;
 * - any block of a tenant that can give addresses away in a form that cannot be followed, such as
 *   a handle. But a block is an orphan if the call that took it failed, and is then freed. */
#pragma once

#include "backend/host_code.h"

typedef struct kb_tracked {
    void *memory;
    size_t size;
    void (*release)(void *memory, void *context);
    void *context;
} kb_tracked;

/* `site` is the code that asked for the block. */
void kb_tracked_add(kb_tracked allocation, const void *site);
/* Makes the memory that a library takes from NVIDIA's driver count. See cuda/allocations.c. */
kb_error *kb_tracked_observe_driver(kb_os_library *library);
/* The block that holds the address, if any, is about to be freed or is now the user's. */
void kb_tracked_forget(uintptr_t address);
bool kb_tracked_starts_at(uintptr_t address);     /* Whether a block does. */
bool kb_tracked_any(const kb_host_code *library); /* Whether its tenant has ever had a block. */
/* For a function that is about to be called for the first time. */
void kb_tracked_consider(const kb_host_code *library, const kb_signature *signature);
/* For a call that has failed, with the serial number that kb_host_serial gave it. */
void kb_tracked_orphan(uint64_t serial, const kb_binary *binary, const kb_host_call *call);
