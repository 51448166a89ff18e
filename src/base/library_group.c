#include "base/library_group.h"

#include <stdlib.h>

#include "base/ranges.h"

typedef struct kb_tenant_part { /* One of the two is set. */
    kb_os_library *library;
    kb_tenant *needed;
    bool is_late;
    struct kb_tenant_part *next;
} part;

typedef struct cleanup {
    kb_tenant *tenant;
    void (*function)(void *object);
    void *object;
    struct cleanup *next;
} cleanup;

static struct {
    kb_os_mutex mutex; /* Also guards the private part of every tenant. */
    kb_ranges code;
    kb_tenant *dropped;
} tenants;

static _Thread_local struct {
    cleanup *cleanups; /* Newest first. */
    bool is_watched, is_cleaning;
    unsigned unloading;
} thread;

static void lock(void) { kb_os_lock(&tenants.mutex); }

static void unlock(void) { kb_os_unlock(&tenants.mutex); }

kb_tenant *kb_tenant_new(bool uses_gpu)
{
    static atomic_bool watching_forks;
    if (!atomic_exchange(&watching_forks, true)) kb_os_around_forks(lock, unlock);
    kb_tenant *tenant = malloc(sizeof *tenant);
    if (tenant) *tenant = (kb_tenant){uses_gpu, .refs = 1};
    return tenant;
}

void kb_tenant_retain(kb_tenant *tenant)
{
    lock();
    tenant->refs++;
    unlock();
}

void kb_tenant_release_later(kb_tenant *tenant)
{
    if (!tenant) return;
    lock();
    if (!--tenant->refs) {
        tenant->next_dropped = tenants.dropped;
        tenants.dropped = tenant;
    }
    unlock();
}

void kb_tenant_release(kb_tenant *tenant)
{
    if (!tenant) return;
    bool uses_gpu = tenant->uses_gpu;
    kb_tenant_release_later(tenant);
    kb_tenants_collect(uses_gpu);
}

static bool add_part(kb_tenant *tenant, part fresh)
{
    part *copy = malloc(sizeof *copy);
    if (!copy) return false;
    lock();
    fresh.next = tenant->parts;
    *(tenant->parts = copy) = fresh;
    unlock();
    return true;
}

kb_error *kb_tenant_add(kb_tenant *tenant, kb_os_library *library, bool is_late)
{
    if (!add_part(tenant, (part){library, .is_late = is_late})) {
        kb_os_library_close(library);
        return kb_error_no_memory();
    }
    kb_os_library_keep_needs(library); /* They may have threads, as OpenMP's does. */
    kb_bytes extent = kb_os_library_extent(library);
    kb_range code = {(uintptr_t)extent.data, extent.size, tenant};
    lock();
    bool is_added = kb_ranges_add(&tenants.code, code);
    unlock();
    return is_added ? NULL : kb_error_no_memory();
}

kb_error *kb_tenant_need(kb_tenant *tenant, kb_tenant *needed)
{
    if (!add_part(tenant, (part){.needed = needed})) return kb_error_no_memory();
    kb_tenant_retain(needed);
    return NULL;
}

static kb_tenant *find(const void *code, bool retains)
{
    lock();
    const kb_range *range = kb_ranges_find(&tenants.code, (uintptr_t)code);
    kb_tenant *tenant = range ? range->value : NULL;
    if (tenant && retains && !tenant->refs) tenant = NULL;
    if (tenant && retains) tenant->refs++;
    unlock();
    return tenant;
}

kb_tenant *kb_tenant_at(const void *code) { return find(code, false); }

kb_tenant *kb_tenant_retain_at(const void *code) { return find(code, true); }

void kb_tenant_set_key(kb_tenant *tenant, kb_hash key)
{
    lock();
    tenant->key = key;
    unlock();
}

kb_tenant *kb_tenant_retain_keyed(kb_hash key)
{
    kb_tenant *found = NULL;
    lock();
    KB_EACH (range, tenants.code) {
        kb_tenant *tenant = range->value;
        if (tenant->refs && kb_hash_equal(tenant->key, key)) found = tenant;
    }
    if (found) found->refs++;
    unlock();
    return found;
}

/* ---- Each thread's cleanups. */

static cleanup *take_cleanup(bool of_any_tenant)
{
    cleanup **link = &thread.cleanups;
    lock();
    while (*link && !of_any_tenant && (!(*link)->tenant || (*link)->tenant->refs))
        link = &(*link)->next;
    unlock();
    cleanup *taken = *link;
    if (taken) *link = taken->next;
    return taken;
}

static void run_cleanups(bool of_any_tenant)
{
    if (thread.is_cleaning) return;
    thread.is_cleaning = true;
    for (cleanup *next; thread.cleanups && (next = take_cleanup(of_any_tenant)); free(next)) {
        next->function(next->object);
        lock();
        if (next->tenant) next->tenant->cleanups--;
        unlock();
    }
    thread.is_cleaning = false;
}

static void end_thread(void *unused)
{
    (void)unused;
    run_cleanups(true);
    thread.is_watched = false;
}

bool kb_tenant_at_thread_end(kb_tenant *tenant, void (*function)(void *object), void *object)
{
    if (!tenant && thread.unloading) return true; /* A static destructor's code is about to go. */
    run_cleanups(false); /* So a thread that goes from module to module keeps none of the old. */
    cleanup *fresh = malloc(sizeof *fresh);
    if (!fresh) return false;
    *fresh = (cleanup){tenant, function, object, thread.cleanups};
    thread.cleanups = fresh;
    lock();
    if (tenant) tenant->cleanups++;
    unlock();
    if (!thread.is_watched) kb_os_before_thread_end(end_thread);
    thread.is_watched = true;
    return true;
}

void kb_tenant_once_at_thread_end(kb_tenant *tenant, void (*function)(void *object), void *object)
{
    const cleanup *at = thread.cleanups;
    while (at && (at->function != function || at->object != object)) at = at->next;
    if (!at && !thread.is_cleaning && !thread.unloading)
        kb_tenant_at_thread_end(tenant, function, object);
}

/* ---- Unloading. */

static kb_tenant *take_unloadable(bool gpus_too)
{
    lock();
    kb_tenant **link = &tenants.dropped;
    while (*link && ((*link)->cleanups || ((*link)->uses_gpu && !gpus_too)))
        link = &(*link)->next_dropped;
    kb_tenant *tenant = *link;
    if (tenant) *link = tenant->next_dropped;
    for (size_t i = tenants.code.count; tenant && i--;)
        if (tenants.code.items[i].value == tenant)
            kb_ranges_remove(&tenants.code, &tenants.code.items[i]);
    unlock();
    return tenant;
}

/* A late library's destructors may use the first one's CUDA runtime, and so run before that goes.
 * But it is closed after, since the first one's destructors may use objects that it made. */
static bool close_libraries(const part *newest)
{
    if (!newest) return true;
    if (newest->is_late) kb_os_library_finish(newest->library);
    bool are_gone = close_libraries(newest->next);
    return (!newest->library || kb_os_library_unload(newest->library)) && are_gone;
}

static void unload(kb_tenant *tenant)
{
    thread.unloading++;
    bool is_gone = close_libraries(tenant->parts);
    thread.unloading--;
    kb_os_forget_keys(tenant, is_gone);
    if (tenant->after_unload) tenant->after_unload(tenant, is_gone);
    for (part *at = tenant->parts, *next; at; at = next) {
        next = at->next;
        kb_tenant_release_later(at->needed);
        free(at);
    }
    free(tenant->name);
    free(tenant);
}

void kb_tenants_collect(bool gpus_too)
{
    for (;;) {
        run_cleanups(false);
        kb_tenant *tenant = take_unloadable(gpus_too);
        if (!tenant) return;
        unload(tenant);
    }
}
