#include "build/nvrtc_api.h"

enum { NEWEST_MAJOR = 13, OLDEST_MAJOR = 12 };

static kb_os_library *try_open(const char *name)
{
    kb_os_library *library = NULL;
    if (name) kb_error_free(kb_os_library_open(name, &library));
    return library;
}

static bool resolve(kb_job *job, kb_os_library *library, int newest, kb_nvrtc *api)
{
    if (!library) return false;
#define X(field, symbol, params) \
    if (!(api->field = (int(*) params)kb_os_library_symbol(library, symbol))) return false;
    KB_NVRTC_SYMBOLS(X)
#undef X
    api->path = kb_os_real_path(job->arena, kb_os_library_path(library));
    return api->path && !api->version(&api->major, &api->minor) && api->major <= newest;
}

kb_error *kb_nvrtc_open(kb_job *job, kb_nvrtc *out)
{
    kb_arena *arena = job->arena;
    int newest = job->target->cuda_major ? job->target->cuda_major : NEWEST_MAJOR;
    const char *nvcc = kb_find_nvcc(arena);
    for (int major = newest; major >= OLDEST_MAJOR; major--) {
        const char *name = kb_format(arena, "libnvrtc.so.%d", major);
        const char *beside_nvcc =
            nvcc ? kb_format(arena, "%s/../lib64/%s", kb_folder_of(arena, nvcc), name) : NULL;
        /* A framework's copy is loaded already, and so is the cheapest. */
        if (resolve(job, kb_os_library_if_loaded(name), newest, out) ||
            resolve(job, try_open(beside_nvcc), newest, out) ||
            resolve(job, try_open(name), newest, out))
            return NULL;
    }
    if (resolve(job, try_open(kb_program_locate(arena, job->program, "library", "nvrtc")), newest,
                out))
        return NULL;
    return kb_errorf(KB_ERR_COMPILE, "NVRTC was not found");
}
