/* Shared libraries that are unloaded together, once nothing can run their code any more.
 *
 * A tenant is held by its modules, by the tenants that need it, and by each thread that its code
 * started. When the last lets go it is dropped. It then lingers until every thread has destroyed
 * its thread-local objects, which only that thread can safely do. */
#pragma once

#include <stdatomic.h>

#include "base/hash.h"
#include "base/os.h"

struct kb_library_group {
    bool uses_gpu;                /* Only a GPU's back end knows when unloading it is safe. */
    atomic_bool shares_addresses; /* Its code may have given away any address that it knows. */
    /* Once a call has been abandoned: some of the functions that have returned since. */
    atomic_bool was_abandoned;
    _Atomic(const void *) survivors[31];
    /* Called last, or NULL. The loader keeps a library that others hold, and that is not gone. */
    void (*_Atomic after_unload)(kb_library_group *group, bool is_gone);
    char *name; /* The loader's, for a copy of a file; or NULL. It is freed with the tenant. */

    /* The rest is tenant.c's own. */
    unsigned refs, cleanups;
    kb_hash key;
    struct kb_library_group_part *parts; /* Newest first. */
    kb_library_group *next_dropped;
};

kb_library_group *kb_library_group_new(bool uses_gpu); /* NULL if memory ran out. */
void kb_library_group_retain(kb_library_group *group);
/* Then collects, with the tenant's `uses_gpu`. Accepts NULL. */
void kb_library_group_release(kb_library_group *group);
void kb_library_group_release_later(kb_library_group *group); /* Unloads nothing. Accepts NULL. */
/* Unloads those that need linger no more. With `gpus_too`, that may wait for a GPU. */
void kb_library_groups_collect(bool gpus_too);

/* Takes the library, even on failure. Libraries are closed in the order of adding, but a late
 * build's destructors run before any is. */
kb_error *kb_library_group_add(kb_library_group *group, kb_os_library *library, bool is_late);
kb_error *kb_library_group_need(kb_library_group *group,
                                kb_library_group *needed); /* Retains `needed`. */
/* The tenant with a library at that address; or NULL. The second retains it, unless it is dropped,
 * for which it gives NULL. */
kb_library_group *kb_library_group_at(const void *code);
kb_library_group *kb_library_group_retain_at(const void *code);

/* Lets later loads share the tenant. A key of zero is none. */
void kb_library_group_set_key(kb_library_group *group, kb_hash key);
kb_library_group *kb_library_group_retain_keyed(kb_hash key); /* NULL if there is none. */

/* Makes this thread call `function(object)` when it ends, or earlier once it finds the tenant
 * dropped. `group` may be NULL. Returns false if memory ran out. */
bool kb_library_group_at_thread_end(kb_library_group *group, void (*function)(void *object),
                                    void *object);
/* The same, unless that call is already due, or this thread is in a cleanup or a destructor. */
void kb_library_group_once_at_thread_end(kb_library_group *group, void (*function)(void *object),
                                         void *object);
