/* Loads a binary's host code for either back end, and calls it so that exit(), abort(), an
 * exception or a fault ends only the call. Such a call is "abandoned": it is left by longjmp. */
#pragma once

#include "backend/backend.h"
#include "backend/prebuilt_loaded.h"
#include "base/library_group.h"

typedef struct kb_host_code {
    const kb_binary *binary;
    kb_library_group *group;
    kb_os_library *code, *thunks; /* Owned by `group`. */
    char *base;                   /* The address that the interface's addresses are relative to. */
    size_t code_size;
    const kb_core_table *table;
    const kb_guest_exports *exports;
    /* A first build is its own `first_build`. On the CPU, `next_late` links its late builds. */
    struct kb_host_code *first_build, *_Atomic next_late;
} kb_host_code;

/* An in-memory copy of a library that the host code needs. A copy of a user's library has its own
 * library group. A copy of the CUDA runtime is in the module's group. */
typedef struct kb_host_copy {
    const char *path;
    kb_hash key; /* The key by which later loads share this copy; zero if they cannot. */
    kb_os_image image;
    kb_library_group *group;
    kb_os_library *code;
} kb_host_copy;

typedef struct kb_host_load { /* What the dynamic loader is given for one binary. */
    kb_library_group *group;
    kb_bytes library;                   /* The host code, edited to depend on the copies. */
    KB_LIST(kb_host_copy) copies;       /* Each comes after the copies that it depends on. */
    struct kb_definitions *definitions; /* Receives what the code registers; may be NULL. */
} kb_host_load;

/* Loads a private copy of the host code, with its own globals, and runs its constructors. Close
 * `out` even after a failure. For a late build, pass the `first_build` whose state it shares. */
kb_error *kb_host_open(const kb_binary *binary, const kb_core_table *table,
                       kb_host_code *first_build, kb_host_code *out);
/* Patches every reference to the shared symbol so that it points to `address`. */
kb_error *kb_host_share(const kb_host_code *library, const kb_shared_symbol *shared,
                        const void *address);
void kb_host_close(kb_host_code *library);

static inline bool kb_host_holds(const kb_host_code *library, const void *code)
{
    return (uintptr_t)code - (uintptr_t)library->base < library->code_size;
}

/* Sets the entry's function and thunk. Fails if the function needs a symbol that is missing. */
kb_error *kb_host_prepare(const kb_host_code *library, kb_entry *entry);

typedef struct kb_host_call {
    const kb_scope *scope;
    const kb_entry *entry;
    kb_error *error; /* The first failure so far, even if the function did not notice it. */
} kb_host_call;

kb_error *kb_host_invoke(const kb_host_code *library, const kb_scope *scope, const kb_entry *entry,
                         void **args, void *result, const kb_guest_shape *shape);

/* Treats this thread's last call as failed, because it turned out to have ignored a CUDA error. Its
 * allocations are then freed when the code is unloaded: see kb_tracked_orphan. */
void kb_host_fail_late(const kb_host_code *library, const kb_scope *scope, const kb_entry *entry);

/* Runs the static constructors of `code`, which is `library` itself or a library that it needs. */
kb_error *kb_host_construct(const kb_host_code *library, kb_os_library *code,
                            kb_os_constructors constructors);
/* Makes std::terminate() end only the current call, in all code that shares this C++ runtime. */
void kb_host_guard_termination(kb_os_library *code);

/* Hooks `code`'s calls to exit() and related functions, and optionally to lock and thread APIs. */
kb_error *kb_host_observe(kb_os_library *code, bool with_locks, bool with_threads);
/* Returns the library group whose code contains `site`; else the current call's group, or NULL. */
kb_library_group *kb_host_caller(const void *site);
uint64_t kb_host_serial(void); /* A unique number for this thread's current call; 0 outside one. */

typedef struct kb_fault_trap {
    kb_allocation device_memory; /* Arrays staged on the GPU, if any. The host cannot use them. */
    bool used_device_memory, used_bad_address; /* What kind of fault was caught, if any. */
} kb_fault_trap;

/* Runs `body` with signal handlers installed, so that a fault in a host function's own code makes
 * that function return an error. This costs six system calls. */
kb_error *kb_host_trap_faults(kb_fault_trap *trap, kb_error *(*body)(void *context), void *context);

/* The functions below implement kb_core_table. Each takes ownership of any error passed to it. */
kb_host_call *kb_host_current(void); /* NULL in a static constructor or on a user's thread. */
/* Makes the current call fail once it returns. Only the first error is kept. */
void kb_host_report(kb_error *err);
/* Like kb_host_report, for a kernel launch that failed inside a launcher. */
void kb_host_report_launch(const char *kernel, kb_error *why);
/* Reports `err`, which may be NULL, and leaves the current call, if there is one, by longjmp. */
void kb_host_abandon(kb_error *err);
kb_error *kb_host_ending_error(kb_guest_ending ending, int status, const char *text);
void kb_host_escape(kb_guest_ending ending, int status, const char *text);
void kb_host_caught(const char *what);
