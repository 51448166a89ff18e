#include "backend/prebuilt_loaded.h"

#include "backend/host_code.h"

static kb_os_function runtime_function(const kb_prebuilt_loaded *prebuilt, int which)
{
    static const char *const names[] = KB_RUNTIME_FUNCTIONS;
    size_t address = prebuilt->static_runtime[which];
    return address ? (kb_os_function)(kb_os_library_base(prebuilt->code) + address)
                   : kb_os_library_symbol(prebuilt->code, names[which]);
}

kb_error *kb_prebuilt_resolve(kb_prebuilt_loaded *prebuilt)
{
    if (prebuilt->code) return NULL;
    if (!(prebuilt->code = kb_os_library_if_loaded(prebuilt->name)))
        return kb_errorf(KB_ERR_UNSUPPORTED, "the loader does not find %s", prebuilt->name);
    kb_os_library_close(prebuilt->code);
    prebuilt->error_text = (const char *(*)(int))runtime_function(prebuilt, KB_ERROR_TEXT);
    if (prebuilt->error_text) {
        prebuilt->take_error = (int (*)(void))runtime_function(prebuilt, KB_TAKE_ERROR);
        prebuilt->get_function =
            (int (*)(void **, const void *))runtime_function(prebuilt, KB_GET_FUNCTION);
    }
    /* A library in a library group is an in-memory copy, and is already hooked. Any other is never
     * unloaded, so the threads that it starts need no tracking. */
    return kb_library_group_at(kb_os_library_extent(prebuilt->code).data)
               ? NULL
               : kb_host_observe(prebuilt->code, true, false);
}
