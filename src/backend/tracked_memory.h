/* Tracks the device memory that host code has allocated and not freed, so that it can be freed when
 * the code's library group is unloaded. It is kept if the user might still reach it:
 *
 * - if its address was returned to the caller;
 * - if the group can pass addresses out in a form that cannot be traced, such as a handle. Even
 *   then, an "orphan" is freed: an allocation made by a call that failed. */
#pragma once

#include "backend/host_code.h"

typedef struct kb_tracked {
    void *memory;
    size_t size;
    void (*release)(void *memory, void *context);
    void *context;
} kb_tracked;

/* Starts tracking an allocation. `site` is the address of the code that asked for it. */
void kb_tracked_add(kb_tracked allocation, const void *site);
/* Hooks a library's calls to NVIDIA's allocators, to track its memory. See cuda/driver_hooks.c. */
kb_error *kb_tracked_observe_driver(kb_os_library *library);
/* Stops tracking the allocation containing `address`: it was freed, or returned to the user. */
void kb_tracked_forget(uintptr_t address);
bool kb_tracked_starts_at(uintptr_t address);
/* Returns whether the library's group has ever allocated tracked memory. */
bool kb_tracked_any(const kb_host_code *library);
/* Call this before a function's first call. If the function could pass an address out untraced, its
 * library group's allocations are kept when the group is unloaded. */
void kb_tracked_note_function(const kb_host_code *library, const kb_signature *signature);
/* Marks a failed call's allocations, to be freed at unloading. `serial` is from kb_host_serial. */
void kb_tracked_orphan(uint64_t serial, const kb_binary *binary, const kb_host_call *call);
