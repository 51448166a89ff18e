/* Opening a library, and finding its functions. */
#include "backend/host.h"

#include "reflect/demangle.h"

kb_error *kb_host_open(const kb_binary *binary, const kb_guest_host *table, kb_host_library *out)
{
    *out = (kb_host_library){binary, .table = table};
    if (binary->guest_version > KB_GUEST_VERSION)
        return kb_errorf(KB_ERR_UNSUPPORTED, "this code was built by a newer kernbind");
    kb_os_constructors constructors, none;
    kb_error *err =
        kb_os_library_load(binary->library, binary->table_offset, table, &out->code, &constructors);
    if (!err && binary->thunks.size)
        err = kb_os_library_load(binary->thunks, 0, NULL, &out->thunks, &none);
    if (err)
        return kb_error_prefix(err, "cannot load the compiled code (%s): ",
                               strstr(kb_error_message(err), "version `")
                                   ? "it needs newer libraries than this system's; build it on the "
                                     "oldest that must run it"
                                   : "name what it needs in libraries=");
    out->exports =
        (const kb_guest_exports *)(kb_os_library_base(out->code) + binary->exports_address);
    kb_os_library *users = binary->attached ? binary->attached->code : out->code;
    out->base = kb_os_library_base(users);
    out->code_size = kb_os_library_code_end(users);
    kb_host_guard_termination(out->code);
    return kb_host_construct(out, constructors);
}

void kb_host_close(kb_host_library *library)
{
    kb_os_library_close(library->thunks);
    kb_os_library_close(library->code);
}

typedef struct absence {
    kb_arena arena;
    const char *symbol;
} absence;

static kb_error *missing_symbol(void *context)
{
    absence *a = context;
    const char *name = kb_demangled_name(&a->arena, a->symbol);
    if (!kb_equal(name, a->symbol)) name = kb_format(&a->arena, "%s (%s)", name, a->symbol);
    return kb_errorf(KB_ERR_UNSUPPORTED,
                     "cannot be called: it needs the symbol %s, which is missing; %s", name,
                     kb_starts_with(name, "cublas")
                         ? "it needs a GPU and the CUDA toolkit, since the CPU back end has only "
                           "cuBLAS's matrix products"
                         : "load the file that defines it too, or name its library in libraries=");
}

kb_error *kb_host_prepare(const kb_host_library *library, kb_entry *entry)
{
    KB_EACH (index, entry->signature->imports) {
        const kb_import *import = &library->binary->interface.imports.items[*index];
        /* Only the library's own dependencies count: a framework's cuBLAS is no use to CPU code. */
        if (!(import->flags & KB_IMPORT_DYNAMIC) ||
            kb_os_library_symbol(library->code, import->name))
            continue;
        absence a = {.symbol = import->name};
        kb_error *err = kb_arena_run(&a.arena, missing_symbol, &a);
        kb_arena_free(&a.arena);
        return err;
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
