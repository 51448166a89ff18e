#include "base/library_group.h"

#include <stdlib.h>

#include "base/ranges.h"

typedef struct kb_library_group_part { /* One of `library`, `needed` and `release` is set. */
    kb_os_library *library;
    kb_library_group *needed;
    bool is_late;
    void (*release)(void *object);
    void *object;
    struct kb_library_group_part *next;
} part;

typedef struct cleanup {
    kb_library_group *group;
    void (*function)(void *object);
    void *object;
    struct cleanup *next;
} cleanup;

static struct {
    kb_os_mutex mutex; /* Also guards the private fields of every group. */
    kb_ranges code;
    kb_library_group *dropped;
} groups;

static _Thread_local struct {
    cleanup *cleanups; /* Newest first. */
    bool has_end_hook, is_cleaning;
    unsigned unloading;
} thread;

static void lock(void) { kb_os_lock(&groups.mutex); }

static void unlock(void) { kb_os_unlock(&groups.mutex); }

kb_library_group *kb_library_group_new(bool uses_gpu)
{
    static atomic_bool watching_forks;
    if (!atomic_exchange(&watching_forks, true)) kb_os_around_forks(lock, unlock);
    kb_library_group *group = malloc(sizeof *group);
    if (group) *group = (kb_library_group){uses_gpu, .refs = 1};
    return group;
}

void kb_library_group_retain(kb_library_group *group)
{
    lock();
    group->refs++;
    unlock();
}

void kb_library_group_release_later(kb_library_group *group)
{
    if (!group) return;
    lock();
    if (!--group->refs) {
        group->next_dropped = groups.dropped;
        groups.dropped = group;
    }
    unlock();
}

void kb_library_group_release(kb_library_group *group)
{
    if (!group) return;
    bool uses_gpu = group->uses_gpu;
    kb_library_group_release_later(group);
    kb_library_groups_collect(uses_gpu);
}

static bool add_part(kb_library_group *group, part fresh)
{
    part *copy = malloc(sizeof *copy);
    if (!copy) return false;
    lock();
    fresh.next = group->parts;
    *(group->parts = copy) = fresh;
    unlock();
    return true;
}

kb_error *kb_library_group_add(kb_library_group *group, kb_os_library *library, bool is_late)
{
    if (!add_part(group, (part){library, .is_late = is_late})) {
        kb_os_library_close(library);
        return kb_error_no_memory();
    }
    kb_os_library_keep_needs(library); /* Dependencies like OpenMP may still run threads. */
    kb_bytes extent = kb_os_library_extent(library);
    kb_range code = {(uintptr_t)extent.data, extent.size, group};
    lock();
    bool is_added = kb_ranges_add(&groups.code, code);
    unlock();
    return is_added ? NULL : kb_error_no_memory();
}

kb_error *kb_library_group_need(kb_library_group *group, kb_library_group *needed)
{
    if (!add_part(group, (part){.needed = needed})) return kb_error_no_memory();
    kb_library_group_retain(needed);
    return NULL;
}

void kb_library_group_after_unload(kb_library_group *group, void (*release)(void *object),
                                   void *object)
{
    add_part(group, (part){.release = release, .object = object});
}

static kb_library_group *find(const void *code, bool retains)
{
    lock();
    const kb_range *range = kb_ranges_find(&groups.code, (uintptr_t)code);
    kb_library_group *group = range ? range->value : NULL;
    if (group && retains && !group->refs) group = NULL;
    if (group && retains) group->refs++;
    unlock();
    return group;
}

kb_library_group *kb_library_group_at(const void *code) { return find(code, false); }

kb_library_group *kb_library_group_retain_at(const void *code) { return find(code, true); }

void kb_library_group_set_key(kb_library_group *group, kb_hash key)
{
    lock();
    group->key = key;
    unlock();
}

kb_library_group *kb_library_group_retain_keyed(kb_hash key)
{
    kb_library_group *found = NULL;
    lock();
    KB_EACH (range, groups.code) {
        kb_library_group *group = range->value;
        if (group->refs && kb_hash_equal(group->key, key)) found = group;
    }
    if (found) found->refs++;
    unlock();
    return found;
}

/* ---- Each thread's cleanups. */

static cleanup *take_cleanup(bool of_any_group)
{
    cleanup **at = &thread.cleanups;
    lock();
    while (*at && !of_any_group && (!(*at)->group || (*at)->group->refs)) at = &(*at)->next;
    unlock();
    cleanup *taken = *at;
    if (taken) *at = taken->next;
    return taken;
}

static void run_cleanups(bool of_any_group)
{
    if (thread.is_cleaning) return;
    thread.is_cleaning = true;
    for (cleanup *next; thread.cleanups && (next = take_cleanup(of_any_group)); free(next)) {
        next->function(next->object);
        lock();
        if (next->group) next->group->cleanups--;
        unlock();
    }
    thread.is_cleaning = false;
}

static void end_thread(void *unused)
{
    (void)unused;
    run_cleanups(true);
    thread.has_end_hook = false;
}

bool kb_library_group_at_thread_end(kb_library_group *group, void (*function)(void *object),
                                    void *object)
{
    if (!group && thread.unloading) return true; /* Skip it: its library is being unloaded now. */
    run_cleanups(false); /* Otherwise a long-lived thread would keep unused groups loaded. */
    cleanup *fresh = malloc(sizeof *fresh);
    if (!fresh) return false;
    *fresh = (cleanup){group, function, object, thread.cleanups};
    thread.cleanups = fresh;
    lock();
    if (group) group->cleanups++;
    unlock();
    if (!thread.has_end_hook) kb_os_before_thread_end(end_thread);
    thread.has_end_hook = true;
    return true;
}

void kb_library_group_once_at_thread_end(kb_library_group *group, void (*function)(void *object),
                                         void *object)
{
    const cleanup *at = thread.cleanups;
    while (at && (at->function != function || at->object != object)) at = at->next;
    if (!at && !thread.is_cleaning && !thread.unloading)
        kb_library_group_at_thread_end(group, function, object);
}

/* ---- Unloading. */

static kb_library_group *take_unloadable(bool gpus_too)
{
    lock();
    kb_library_group **at = &groups.dropped;
    while (*at && ((*at)->cleanups || ((*at)->uses_gpu && !gpus_too))) at = &(*at)->next_dropped;
    kb_library_group *group = *at;
    if (group) *at = group->next_dropped;
    for (size_t i = groups.code.count; group && i--;)
        if (groups.code.items[i].value == group)
            kb_ranges_remove(&groups.code, &groups.code.items[i]);
    unlock();
    return group;
}

/* Closes the libraries, and returns whether all are gone. A late build's destructors run first,
 * since they may use the first build's CUDA runtime. But the late build is closed last, since the
 * first build's destructors may use objects that the late build made. */
static bool close_libraries(const part *newest)
{
    if (!newest) return true;
    if (newest->is_late) kb_os_library_finish(newest->library);
    bool are_gone = close_libraries(newest->next);
    return (!newest->library || kb_os_library_unload(newest->library)) && are_gone;
}

static void unload(kb_library_group *group)
{
    thread.unloading++;
    bool is_gone = close_libraries(group->parts);
    thread.unloading--;
    kb_os_forget_keys(group, is_gone);
    if (group->after_unload) group->after_unload(group, is_gone);
    for (part *at = group->parts, *next; at; at = next) {
        next = at->next;
        if (at->release && is_gone) at->release(at->object);
        kb_library_group_release_later(at->needed);
        free(at);
    }
    free(group->name);
    free(group);
}

void kb_library_groups_collect(bool gpus_too)
{
    for (;;) {
        run_cleanups(false);
        kb_library_group *group = take_unloadable(gpus_too);
        if (!group) return;
        unload(group);
    }
}
