#include "compile/nvrtc/api.h"

kb_error *kb_nvrtc_load(kb_arena *arena, const char *path, kb_nvrtc *out, int *out_version,
                        kb_capabilities *out_known)
{
    *out = (kb_nvrtc){0};
    KB_TRY(kb_os_library_open(path, &out->library));
#define X(field, symbol, params) \
    out->field = (int(*) params)kb_os_library_symbol(out->library, symbol);
    KB_NVRTC_SYMBOLS(X)
    KB_NVRTC_OPTIONAL_SYMBOLS(X)
#undef X
#define X(field, symbol, params) \
    if (!out->field) return kb_errorf(KB_ERR_UNSUPPORTED, "it lacks %s", symbol);
    KB_NVRTC_SYMBOLS(X)
#undef X
    int major = 0, minor = 0, count = 0;
    if (out->version(&major, &minor) || out->target_count(&count) || count <= 0)
        return kb_errorf(KB_ERR_UNSUPPORTED, "it does not say what it builds for");
    *out_version = 1000 * major + 10 * minor;
    out_known->items = kb_alloc(arena, (size_t)count, sizeof *out_known->items);
    out_known->count = out->targets(out_known->items) ? 0 : (size_t)count;
    return NULL;
}

void kb_nvrtc_unload(kb_nvrtc *api)
{
    if (api->library) kb_os_library_close(api->library);
    api->library = NULL;
}
