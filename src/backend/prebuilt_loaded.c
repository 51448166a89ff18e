#include "backend/prebuilt_loaded.h"

#include "backend/host_code.h"

static kb_os_function runtime_function(const kb_prebuilt_loaded *prebuilt_loaded, int which)
{
    static const char *const names[] = KB_RUNTIME_FUNCTIONS;
    size_t address = prebuilt_loaded->static_runtime[which];
    return address ? (kb_os_function)(kb_os_library_base(prebuilt_loaded->code) + address)
                   : kb_os_library_symbol(prebuilt_loaded->code, names[which]);
}

kb_error *kb_prebuilt_resolve(kb_prebuilt_loaded *prebuilt_loaded)
{
    if (prebuilt_loaded->code) return NULL;
    if (!(prebuilt_loaded->code = kb_os_library_if_loaded(prebuilt_loaded->name)))
        return kb_errorf(KB_ERR_UNSUPPORTED, "the loader does not find %s", prebuilt_loaded->name);
    kb_os_library_close(prebuilt_loaded->code);
    prebuilt_loaded->error_text =
        (const char *(*)(int))runtime_function(prebuilt_loaded, KB_ERROR_TEXT);
    if (prebuilt_loaded->error_text) {
        prebuilt_loaded->take_error =
            (int (*)(void))runtime_function(prebuilt_loaded, KB_TAKE_ERROR);
        prebuilt_loaded->get_function =
            (int (*)(void **, const void *))runtime_function(prebuilt_loaded, KB_GET_FUNCTION);
    }
    /* A copy was hooked when loaded. Any other library is never unloaded, so skip its threads. */
    return kb_library_group_at(kb_os_library_extent(prebuilt_loaded->code).data)
               ? NULL
               : kb_host_observe(prebuilt_loaded->code, true, false);
}
