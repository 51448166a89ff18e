#include "backend/prebuilt_loaded.h"

#include "backend/host_code.h"

static kb_os_function runtime_function(const kb_attached *attached, int which)
{
    static const char *const names[] = KB_RUNTIME_FUNCTIONS;
    size_t address = attached->static_runtime[which];
    return address ? (kb_os_function)(kb_os_library_base(attached->code) + address)
                   : kb_os_library_symbol(attached->code, names[which]);
}

kb_error *kb_attach(kb_attached *attached)
{
    if (attached->code) return NULL;
    if (!(attached->code = kb_os_library_if_loaded(attached->name)))
        return kb_errorf(KB_ERR_UNSUPPORTED, "the loader does not find %s", attached->name);
    kb_os_library_close(attached->code);
    attached->error_text = (const char *(*)(int))runtime_function(attached, KB_ERROR_TEXT);
    if (attached->error_text) {
        attached->take_error = (int (*)(void))runtime_function(attached, KB_TAKE_ERROR);
        attached->get_function =
            (int (*)(void **, const void *))runtime_function(attached, KB_GET_FUNCTION);
    }
    /* A copy is observed from its start. Any other library is the whole process's, for good. */
    return kb_tenant_at(kb_os_library_extent(attached->code).data)
               ? NULL
               : kb_host_observe(attached->code, true, false);
}
