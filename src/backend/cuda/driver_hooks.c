/* Hooks that track the memory which a library allocates from the driver, and stop device resets.
 *
 * A static CUDA runtime finds the driver's functions with dlsym and cuGetProcAddress. Those two are
 * hooked, and return hooks in place of the allocators. That needs no help from the library, so it
 * works for bundles and prebuilt libraries too. A shared runtime has other users, so it is left
 * alone. Instead, the library's imports of cudaMalloc and so on are hooked. */
#include "backend/cuda/cuda.h"
#include "backend/tracked_memory.h"

/* A type that can call any hooked function: each takes at most five integers or pointers. */
typedef int driver_function(void *a, void *b, void *c, void *d, void *e);

/* X(name, suffix of the exported name, what to do with the arguments a to e after a success) */
#define ALLOCATORS(X)                                                       \
    X(cuMemAlloc, _v2, TRACK(b, free_memory))                               \
    X(cuMemAllocPitch, _v2, TRACK(*(size_t *)b *(size_t)d, free_memory))    \
    X(cuMemAllocManaged, , TRACK(b, free_memory))                           \
    X(cuMemAllocAsync, , TRACK(b, free_memory))                             \
    X(cuMemAllocAsync, _ptsz, TRACK(b, free_memory))                        \
    X(cuMemAllocFromPoolAsync, , TRACK(b, free_memory))                     \
    X(cuMemAllocFromPoolAsync, _ptsz, TRACK(b, free_memory))                \
    X(cuMemHostAlloc, , TRACK(b, free_pinned))                              \
    X(cuMemAllocHost, _v2, TRACK(b, free_pinned))                           \
    X(cuArrayCreate, _v2, TRACK(1, free_array))                             \
    X(cuArray3DCreate, _v2, TRACK(1, free_array))                           \
    X(cuMipmappedArrayCreate, , TRACK(1, free_mipmap))                      \
    X(cudaMalloc, , TRACK(b, free_memory))                                  \
    X(cudaMallocPitch, , TRACK(*(size_t *)b *(size_t)d, free_memory))       \
    X(cudaMallocManaged, , TRACK(b, free_memory))                           \
    X(cudaMallocAsync, , TRACK(b, free_memory))                             \
    X(cudaMallocAsync, _ptsz, TRACK(b, free_memory))                        \
    X(cudaMallocHost, , TRACK(b, free_pinned))                              \
    X(cudaHostAlloc, , TRACK(b, free_pinned))                               \
    X(cudaMallocArray, , TRACK(1, free_array))                              \
    X(cuGetProcAddress, , substitute(a, b, (int)(intptr_t)c, (uintptr_t)d)) \
    X(cuGetProcAddress, _v2, substitute(a, b, (int)(intptr_t)c, (uintptr_t)d))

#define DEALLOCATORS(X)        \
    X(cuMemFree, _v2, )        \
    X(cuMemFreeAsync, , )      \
    X(cuMemFreeAsync, _ptsz, ) \
    X(cuMemFreeHost, , )       \
    X(cudaFree, , )            \
    X(cudaFreeAsync, , )       \
    X(cudaFreeAsync, _ptsz, )  \
    X(cudaFreeHost, , )        \
    X(cudaFreeArray, , )       \
    X(cuArrayDestroy, , )      \
    X(cuMipmappedArrayDestroy, , )

#define X(name, suffix, ...) static _Atomic(driver_function *) real_##name##suffix;
ALLOCATORS(X)
DEALLOCATORS(X)
#undef X

static void free_in(void *context, driver_function *release, void *memory)
{
    void *before = NULL;
    kb_cuda.context_get(&before);
    kb_cuda.context_set(context);
    if (release) release(memory, NULL, NULL, NULL, NULL);
    kb_cuda.context_set(before);
}

#define RELEASE(name, function)                                                  \
    static void name(void *memory, void *context)                                \
    {                                                                            \
        free_in(context, (driver_function *)(kb_os_function)(function), memory); \
    }

RELEASE(free_memory, kb_cuda.release)
RELEASE(free_pinned, kb_cuda.host_release)
RELEASE(free_array, kb_cuda.array_destroy)
RELEASE(free_mipmap, real_cuMipmappedArrayDestroy)

static void track(kb_tracked allocation, const void *site)
{
    if (!kb_cuda.context_get(&allocation.context) && allocation.context)
        kb_tracked_add(allocation, site);
}

#define TRACK(size, release) \
    track((kb_tracked){*(void **)a, (size_t)(size), release}, __builtin_return_address(0))

static void substitute(const char *name, kb_os_function *found, int version, uintptr_t flags);

#define X(name, suffix, then)                                                 \
    static int on_##name##suffix(void *a, void *b, void *c, void *d, void *e) \
    {                                                                         \
        int status = real_##name##suffix(a, b, c, d, e);                      \
        if (!status) (then);                                                  \
        return status;                                                        \
    }
ALLOCATORS(X)
#undef X

#define X(name, suffix, ...)                                                  \
    static int on_##name##suffix(void *a, void *b, void *c, void *d, void *e) \
    {                                                                         \
        kb_tracked_forget((uintptr_t)a);                                      \
        return real_##name##suffix(a, b, c, d, e);                            \
    }
DEALLOCATORS(X)
#undef X

static const struct hook {
    const char *name, *suffix;
    driver_function *function;
    _Atomic(driver_function *) *real;
} hooks[] = {
#define X(name, suffix, ...) {#name, #suffix, on_##name##suffix, &real_##name##suffix},
    ALLOCATORS(X) DEALLOCATORS(X)
#undef X
};

/* A real reset would free every framework's arrays. A later call reports any kernel fault. */
static int wait_in_place_of_reset(void)
{
    kb_cuda.context_wait();
    return 0;
}

/* Returns the hook for `real`, which is exported as `name` plus `suffix`; or else `real` itself. */
static kb_os_function stand_in(const char *name, const char *suffix, kb_os_function real)
{
    if (real && kb_name_in(name, "cuDevicePrimaryCtxReset* cudaDeviceReset cudaThreadExit"))
        return (kb_os_function)wait_in_place_of_reset;
    for (const struct hook *hook = hooks; real && hook < hooks + KB_COUNT(hooks); hook++) {
        if (!kb_starts_with(name, hook->name)) continue;
        const char *rest = name + strlen(hook->name);
        if (!kb_equal(*rest ? rest : suffix, hook->suffix)) continue;
        /* Keep the first `real`: a later one could be another tool's hook that calls ours. */
        atomic_compare_exchange_strong(hook->real, &(driver_function *){NULL},
                                       (driver_function *)real);
        return (kb_os_function)hook->function;
    }
    return real;
}

/* Replaces *found, a result of cuGetProcAddress, with its hook, if any. That function takes a plain
 * name, and `version` and `flags` decide whether it gives the "_v2" or "_ptsz" variant. */
static void substitute(const char *name, kb_os_function *found, int version, uintptr_t flags)
{
    enum { PER_THREAD_STREAM = 2, FIRST_KNOWN = 3020, FIRST_UNKNOWN = 14000 };
    bool has_two_versions = kb_name_in(name, "cuMemAlloc cuMemAllocPitch cuMemAllocHost cuMemFree "
                                             "cuArrayCreate cuArray3DCreate");
    if (version >= FIRST_UNKNOWN || (has_two_versions && version < FIRST_KNOWN)) return;
    bool is_second = has_two_versions || (kb_equal(name, "cuGetProcAddress") && version >= 12000),
         is_per_thread = kb_ends_with(name, "Async") && (flags & PER_THREAD_STREAM);
    *found = stand_in(name, is_second ? "_v2" : is_per_thread ? "_ptsz" : "", *found);
}

static kb_os_function on_dlsym(void *handle, const char *name)
{
    kb_os_function real = kb_os_symbol_for(__builtin_return_address(0), handle, name);
    return kb_starts_with(name, "cuda") ? real : stand_in(name, "", real);
}

/* Returns whether the library uses the first shared CUDA runtime that was seen. A process may have
 * two versions of the runtime, and each hook can forward to only one function. */
static bool has_first_runtime(kb_os_library *library)
{
    static _Atomic(kb_os_function) first;
    kb_os_function own = kb_os_library_symbol(library, "cudaGetLastError"), known = NULL;
    return own && (atomic_compare_exchange_strong(&first, &known, own) || known == own);
}

static kb_os_function choose(kb_os_library *library, const char *name, const void *unused)
{
    (void)unused;
    if (kb_equal(name, "dlsym")) return (kb_os_function)on_dlsym;
    /* A module's private copy of the runtime is already hooked, through dlsym. But the loader may
     * have bound this import to another library's unversioned symbol, so bind it to the copy. */
    kb_os_function needed =
        kb_name_in(name, "cuda* __cuda*") ? kb_os_library_symbol(library, name) : NULL;
    kb_library_group *holder = needed ? kb_library_group_at((const void *)needed) : NULL;
    if (holder && holder == kb_library_group_at(kb_os_library_extent(library).data)) return needed;
    if (kb_starts_with(name, "cuda") && !has_first_runtime(library)) return NULL;
    kb_os_function real = kb_starts_with(name, "cu") ? kb_os_library_symbol(library, name) : NULL,
                   own = stand_in(name, "", real);
    return own == real ? NULL : own;
}

kb_error *kb_tracked_observe_driver(kb_os_library *library)
{
    return kb_os_library_rebind(library, choose, NULL);
}
