/* A binary's host library, and calls into it that survive exit(), abort(), exceptions and faults.
 * Both back ends use it. */
#pragma once

#include "backend/backend.h"
#include "backend/prebuilt_loaded.h"
#include "base/library_group.h"

typedef struct kb_host_code {
    const kb_binary *binary;
    kb_library_group *group;
    kb_os_library *code, *thunks; /* The tenant owns them. */
    char *base;                   /* From which the interface's addresses count. */
    size_t code_size;
    const kb_core_table *table;
    const kb_guest_exports *exports;
    /* That of the source as it is, which may be this one. On the CPU it starts a list of the late.
     */
    struct kb_host_code *first_build, *_Atomic next_late;
} kb_host_code;

/* Of one of the user's libraries, not yet loaded; or of the CUDA runtime, whose tenant is the
 * load's own. */
typedef struct kb_host_copy {
    const char *path;
    kb_hash key; /* By which later loads share it; or zero. */
    kb_os_image image;
    kb_library_group *group;
    kb_os_library *code;
} kb_host_copy;

typedef struct kb_host_load { /* What a binary is loaded as. */
    kb_library_group *group;
    kb_bytes library;             /* The binary's, changed to need the copies. */
    KB_LIST(kb_host_copy) copies; /* Each comes after those that it needs. */
} kb_host_load;

/* Each load is a separate copy, with its own globals. Close `out` even if this fails. A late
 * build has a `first_build`, whose constructors stand for its own. */
kb_error *kb_host_open(const kb_binary *binary, const kb_core_table *table,
                       kb_host_code *first_build, kb_host_code *out);
/* Points each of the link's references at `address`. */
kb_error *kb_host_share(const kb_host_code *library, const kb_shared_symbol *shared,
                        const void *address);
void kb_host_close(kb_host_code *library);

static inline bool kb_host_holds(const kb_host_code *library, const void *code)
{
    return (uintptr_t)code - (uintptr_t)library->base < library->code_size;
}

/* Sets the entry's function and thunk, or says which symbol it lacks. */
kb_error *kb_host_prepare(const kb_host_code *library, kb_entry *entry);

typedef struct kb_host_call {
    const kb_scope *scope;
    const kb_entry *entry;
    kb_error *error; /* What went wrong so far, whether or not the function noticed. */
} kb_host_call;

kb_error *kb_host_invoke(const kb_host_code *library, const kb_scope *scope, const kb_entry *entry,
                         void **args, void *result, const kb_guest_shape *shape);

/* Says that the call which has just returned ignored an error, and so has failed after all. */
void kb_host_fail_late(const kb_host_code *library, const kb_scope *scope, const kb_entry *entry);

/* Runs the constructors of `code`, which is the library's own or one that it needs. */
kb_error *kb_host_construct(const kb_host_code *library, kb_os_library *code,
                            kb_os_constructors constructors);
/* Makes std::terminate() end the call in progress, for all that share the library's C++ runtime. */
void kb_host_guard_termination(kb_os_library *code);

/* Lets the call in progress see the library's endings, and its locks: see kb_os_library_observe. */
kb_error *kb_host_observe(kb_os_library *code, bool with_locks, bool with_threads);
/* The tenant with code at `site`, or else that of the call in progress; or NULL. */
kb_library_group *kb_host_caller(const void *site);
uint64_t kb_host_serial(void); /* Tells the call in progress from all others; 0 if there is none. */

typedef struct kb_fault_trap {
    kb_allocation device_memory; /* That the host cannot use. It may be empty. */
    bool used_device_memory, used_bad_address;
} kb_fault_trap;

/* Runs `body`, in which a fault in a host function's own code ends that function with an error.
 * This costs six system calls. */
kb_error *kb_host_trap_faults(kb_fault_trap *watch, kb_error *(*body)(void *context),
                              void *context);

/* For the functions of a kb_core_table. */
kb_host_call *kb_host_current(void); /* NULL in a static constructor or the user's own thread. */
/* Fails the call once it returns. The first error is kept. Takes `err`. */
void kb_host_report(kb_error *err);
/* Reports a launch that the launcher made. Takes `why`. */
void kb_host_report_launch(const char *kernel, kb_error *why);
/* Reports `err`, which may be NULL, and leaves the call at once. Returns if there is none. */
void kb_host_abandon(kb_error *err);
kb_error *kb_host_ending_error(kb_guest_ending ending, int status, const char *text);
void kb_host_escape(kb_guest_ending ending, int status, const char *text);
void kb_host_caught(const char *what);
