/* A library group is a set of shared libraries that are unloaded together, once unused.
 *
 * A group is reference-counted. Modules, groups that depend on it, and threads that its code
 * started each hold a reference. A group with none is "dropped". It then stays loaded until every
 * thread has run its "cleanups": the destructors of the group's thread-local objects, which only
 * their own thread can safely run. */
#pragma once

#include <stdatomic.h>

#include "base/hash.h"
#include "base/os.h"

struct kb_library_group {
    bool uses_gpu;                /* If true, only the GPU back end knows when to unload it. */
    atomic_bool shares_addresses; /* Others may point to its allocations, so never free those. */
    /* `was_abandoned` means that a call was cut short and may have left a spin lock held, so later
     * calls are watched for hangs. `survivors` lists some functions that have since returned. */
    atomic_bool was_abandoned;
    _Atomic(const void *) survivors[31];
    /* Called after unloading, if set. `is_gone` is false if other code keeps a library loaded. */
    void (*_Atomic after_unload)(kb_library_group *group, bool is_gone);
    char *name; /* The old name that kb_os_library_rename returned, or NULL. The group frees it. */

    /* The remaining fields are private to library_group.c. */
    unsigned refs, cleanups;
    kb_hash key;
    struct kb_library_group_part *parts; /* Newest first. */
    kb_library_group *next_dropped;
};

kb_library_group *kb_library_group_new(bool uses_gpu); /* NULL if memory ran out. */
void kb_library_group_retain(kb_library_group *group);
/* Releases a reference, then calls kb_library_groups_collect(group->uses_gpu). Accepts NULL. */
void kb_library_group_release(kb_library_group *group);
void kb_library_group_release_later(kb_library_group *group); /* Unloads nothing. Accepts NULL. */
/* Unloads the dropped groups that have no cleanups left. Groups that use a GPU are unloaded only
 * with `gpus_too`, since that may wait for the GPU. */
void kb_library_groups_collect(bool gpus_too);

/* Gives `library` to the group, or closes it on failure. Libraries are closed in the order that
 * they were added, but the destructors of late builds run before any library is closed. */
kb_error *kb_library_group_add(kb_library_group *group, kb_os_library *library, bool is_late);
kb_error *kb_library_group_need(kb_library_group *group,
                                kb_library_group *needed); /* Retains `needed`. */
/* Calls `release(object)` once the group's code is gone. If memory runs out, it never does. */
void kb_library_group_after_unload(kb_library_group *group, void (*release)(void *object),
                                   void *object);
/* Both return the group whose library contains the address `code`, or NULL. The retain_at version
 * also retains the group, and returns NULL for a group that has already lost its last reference. */
kb_library_group *kb_library_group_at(const void *code);
kb_library_group *kb_library_group_retain_at(const void *code);

/* Sets the key by which later loads can find and share the group. Zero means no key. */
void kb_library_group_set_key(kb_library_group *group, kb_hash key);
kb_library_group *kb_library_group_retain_keyed(kb_hash key); /* NULL if there is none. */

/* Makes this thread call `function(object)` when it ends, or earlier if it notices that `group` has
 * no references left. `group` may be NULL. Returns false if memory ran out. */
bool kb_library_group_at_thread_end(kb_library_group *group, void (*function)(void *object),
                                    void *object);
/* Like kb_library_group_at_thread_end, but does nothing if that cleanup is already registered, or
 * if this thread is running a cleanup or unloading a library. */
void kb_library_group_once_at_thread_end(kb_library_group *group, void (*function)(void *object),
                                         void *object);
