#include "backend/host.h"

typedef struct guarded_call {
    kb_host_call call;
    jmp_buf exit;
} guarded_call;

static _Thread_local guarded_call *current;

kb_error *kb_host_open(const kb_binary *binary, const kb_guest_host *table, kb_host_library *out)
{
    *out = (kb_host_library){binary};
    if (binary->guest_version > KB_GUEST_VERSION)
        return kb_errorf(KB_ERR_UNSUPPORTED, "this code was built by a newer kernbind");
    kb_error *err = kb_os_library_load(binary->library, binary->table_offset, table, &out->code);
    if (!err && binary->thunks.size)
        err = kb_os_library_load(binary->thunks, 0, NULL, &out->thunks);
    if (err)
        return kb_error_prefix(err, "cannot load the compiled code (%s): ",
                               strstr(kb_error_message(err), "version `")
                                   ? "it needs newer libraries than this system's; build it on the "
                                     "oldest that must run it"
                                   : "name what it needs in libraries=");
    out->base = kb_os_library_base(out->code);
    out->exports = (const kb_guest_exports *)(out->base + binary->exports_address);
    if (binary->attached) out->base = kb_os_library_base(binary->attached->code);
    return NULL;
}

void kb_host_close(kb_host_library *library)
{
    kb_os_library_close(library->thunks);
    kb_os_library_close(library->code);
}

kb_error *kb_host_prepare(const kb_host_library *library, kb_entry *entry)
{
    KB_EACH (index, entry->signature->imports) {
        const kb_import *import = &library->binary->interface.imports.items[*index];
        /* Only the library's own dependencies count: a framework's cuBLAS is no use to CPU code. */
        if ((import->flags & KB_IMPORT_DYNAMIC) &&
            !kb_os_library_symbol(library->code, import->name))
            return kb_errorf(
                KB_ERR_UNSUPPORTED,
                "cannot be called: it needs the symbol %s, which is missing; %s", import->name,
                kb_starts_with(import->name, "cublas")
                    ? "it needs a GPU and the CUDA toolkit, since the CPU back end has only "
                      "cuBLAS's matrix products"
                    : "load the file that defines it too, or name its library in libraries=");
    }
    entry->function = library->base + entry->signature->address;
    /* The loader may choose among several versions of a function, to suit the processor. */
    const kb_attached *attached = library->binary->attached;
    if (attached &&
        !(entry->function = (void *)kb_os_library_symbol(attached->code, entry->signature->symbol)))
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "cannot be called: the loader does not find its symbol");
    if (entry->signature->thunk)
        entry->thunk =
            (kb_guest_thunk *)(kb_os_library_base(library->thunks) + entry->signature->thunk);
    return NULL;
}

/* Apart from its caller, so that longjmp cannot lose what the call changed in `guarded`. */
__attribute__((noinline)) static void run_guarded(guarded_call *guarded,
                                                  const kb_host_library *library, void **args,
                                                  void *result, const kb_guest_shape *shape)
{
    const kb_entry *entry = guarded->call.entry;
    if (!setjmp(guarded->exit))
        library->exports->invoke(entry->thunk, entry->function, args, result, shape);
}

kb_error *kb_host_invoke(const kb_host_library *library, const kb_scope *scope,
                         const kb_entry *entry, void **args, void *result,
                         const kb_guest_shape *shape)
{
    guarded_call guarded, *outer = current;
    guarded.call = (kb_host_call){scope, entry, NULL};
    current = &guarded;
    run_guarded(&guarded, library, args, result, shape);
    current = outer;
    kb_os_flush_output();
    return guarded.call.error;
}

kb_host_call *kb_host_current(void) { return current ? &current->call : NULL; }

void kb_host_report(kb_error *err)
{
    if (current)
        current->call.error = kb_error_first(current->call.error, err);
    else
        kb_error_free(err);
}

void kb_host_report_launch(const char *kernel, kb_error *why)
{
    kb_host_report(
        kb_errorf(KB_ERR_DEVICE, "its launch of %s failed: %s", kernel, kb_error_message(why)));
    kb_error_free(why);
}

void kb_host_abandon(kb_error *err)
{
    kb_host_report(err);
    if (current) longjmp(current->exit, 1);
}

kb_error *kb_host_ending_error(kb_guest_ending ending, int status, const char *text)
{
    if (ending == KB_GUEST_EXIT) return kb_errorf(KB_ERR_DEVICE, "it called exit(%d)", status);
    if (ending == KB_GUEST_UNSUPPORTED)
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "the CPU back end cannot run this: %s; run it on a GPU", text);
    return kb_errorf(KB_ERR_DEVICE, "%s", text);
}

void kb_host_escape(kb_guest_ending ending, int status, const char *text)
{
    /* exit(0) is success, unless the function still owes a value. */
    const kb_signature *signature = current ? current->call.entry->signature : NULL;
    bool owes_value = signature && signature->result->size && !kb_equal(signature->name, "main") &&
                      !(signature->result->flags & KB_TYPE_STATUS);
    kb_error *err = ending == KB_GUEST_EXIT && !status && !owes_value
                        ? NULL
                        : kb_host_ending_error(ending, status, text);
    if (err && current && current->call.error) { /* The earlier failure is likely the cause. */
        err = kb_error_prefix(err, "%s; then ", kb_error_message(current->call.error));
        kb_error_free(current->call.error);
        current->call.error = NULL;
    }
    kb_host_abandon(err);
}

void kb_host_caught(const char *what)
{
    kb_host_report(kb_errorf(KB_ERR_DEVICE, "it threw a C++ exception: %s", what));
}
