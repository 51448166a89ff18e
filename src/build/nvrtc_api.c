#include "build/nvrtc_api.h"

#include "bundle/bundle.h"

enum { NEWEST_MAJOR = 13, OLDEST_MAJOR = 12 };

static kb_os_library *try_open(const char *name)
{
    kb_os_library *library = NULL;
    if (name) kb_error_free(kb_os_library_open(name, &library));
    return library;
}

static bool knows_target(kb_job *job, const kb_nvrtc *api)
{
    int wanted = kb_target_capability(job->target->name), count = 0;
    if (!wanted) return true;
    if (api->target_count(&count) || count <= 0) return false;
    int *known = kb_alloc(job->arena, (size_t)count, sizeof *known);
    if (api->targets(known)) return false;
    while (count && known[count - 1] != wanted) count--;
    return count;
}

/* Returns whether the search is over. One that lacks the GPU will at least say so, and so the first
 * such stays in `best` until there is a better. */
static bool consider(kb_job *job, kb_os_library *library, int newest, kb_nvrtc *best)
{
    kb_nvrtc api;
    if (!library) return false;
#define X(field, symbol, params) \
    if (!(api.field = (int(*) params)kb_os_library_symbol(library, symbol))) return false;
    KB_NVRTC_SYMBOLS(X)
#undef X
#define X(field, symbol, params) api.field = (int(*) params)kb_os_library_symbol(library, symbol);
    KB_NVRTC_OPTIONAL_SYMBOLS(X)
#undef X
    api.path = kb_os_real_path(job->arena, kb_os_library_path(library));
    if (!api.path || api.version(&api.major, &api.minor) || api.major > newest) return false;
    bool suits = knows_target(job, &api);
    if (suits || !best->path) *best = api;
    return suits;
}

kb_error *kb_nvrtc_open(kb_job *job, kb_nvrtc *out)
{
    kb_arena *arena = job->arena;
    int newest = job->target->cuda_major ? job->target->cuda_major : NEWEST_MAJOR;
    const char *nvcc = kb_find_nvcc(arena);
    out->path = NULL;
    for (int major = newest; major >= OLDEST_MAJOR; major--) {
        const char *name = kb_format(arena, "libnvrtc.so.%d", major);
        const char *beside_nvcc =
            nvcc ? kb_format(arena, "%s/../lib64/%s", kb_folder_of(arena, nvcc), name) : NULL;
        /* A framework's copy is loaded already, and so is the cheapest. */
        if (consider(job, kb_os_library_if_loaded(name), newest, out) ||
            consider(job, try_open(beside_nvcc), newest, out) ||
            consider(job, try_open(name), newest, out))
            return NULL;
    }
    consider(job, try_open(kb_program_locate(arena, job->program, "library", "nvrtc")), newest,
             out);
    return out->path ? NULL : kb_errorf(KB_ERR_COMPILE, "NVRTC was not found");
}
