#include "backend/host_code.h"

#include "backend/definitions.h"
#include "backend/tracked_memory.h"
#include "reflect/demangle.h"

static bool imports_any(const kb_binary *binary, const char *names)
{
    KB_EACH (import, binary->interface.imports)
        if (kb_name_in(import->name, names)) return true;
    return false;
}

static kb_error *observe(const kb_library_group *group, kb_os_library *code, bool with_locks)
{
    KB_TRY(kb_host_observe(code, with_locks, true));
    return group->uses_gpu ? kb_tracked_observe_driver(code) : NULL;
}

/* Adds the loaded library copies to their groups and hooks them, before their constructors run. */
static kb_error *adopt_copies(const kb_host_load *load)
{
    KB_EACH (copy, load->copies) {
        if (!(copy->code = kb_os_library_if_loaded(copy->image.name)))
            return kb_errorf(KB_ERR_UNSUPPORTED, "the dynamic loader did not load %s", copy->path);
        KB_TRY(kb_library_group_add(copy->group, copy->code, false));
        /* This copy is the CUDA runtime. Hooking its locks would slow down every launch. */
        if (copy->group == load->group) {
            KB_TRY(observe(copy->group, copy->code, false));
            continue;
        }
        copy->group->name = kb_os_library_rename(copy->code, copy->path);
        /* A user's library could store an address anywhere, so its allocations outlive it. */
        copy->group->shares_addresses = true;
        KB_TRY(observe(copy->group, copy->code, true));
    }
    return NULL;
}

static kb_error *construct_copies(const kb_host_code *library, const kb_host_load *load)
{
    KB_EACH (copy, load->copies) {
        kb_error *err = kb_host_construct(library, copy->code, copy->image.constructors);
        if (err) return kb_error_prefix(err, "a static constructor of %s failed: ", copy->path);
    }
    KB_EACH (copy, load->copies)
        if (copy->group->name) kb_library_group_set_key(copy->group, copy->key);
    return NULL;
}

static kb_error *load_code(kb_host_code *out, kb_os_constructors *out_constructors)
{
    const kb_binary *binary = out->binary;
    kb_os_constructors none;
    kb_error *err = kb_os_library_load(binary->load->library, binary->table_offset, out->table,
                                       &out->code, out_constructors);
    if (!err) err = kb_library_group_add(out->group, out->code, out->first_build != out);
    if (!err && binary->thunks.size)
        err = kb_os_library_load(binary->thunks, 0, NULL, &out->thunks, &none);
    if (!err && out->thunks) err = kb_library_group_add(out->group, out->thunks, false);
    if (!err || binary->prebuilt_loaded) return err;
    return kb_error_prefix(err, "cannot load the compiled code (%s): ",
                           strstr(kb_error_message(err), "version `")
                               ? "it needs newer libraries than this system's; build it on the "
                                 "oldest system that must run it"
                               : "name what it needs in libraries=");
}

kb_error *kb_host_share(const kb_host_code *library, const kb_shared_symbol *shared,
                        const void *address)
{
    KB_EACH (reference, shared->references)
        KB_TRY(kb_os_library_patch(library->code, reference->place,
                                   (uintptr_t)address + (uintptr_t)reference->addend -
                                       (reference->is_relative ? (uintptr_t)library->base : 0)));
    return NULL;
}

static void do_nothing(void) {}

/* Points a late build at the first build's functions. Variables are shared later, after the
 * constructors, because those must register the late build's own copies with CUDA. */
static kb_error *share_functions(const kb_host_code *library)
{
    const kb_host_code *first_build = library->first_build;
    KB_EACH (shared, library->binary->shared_symbols) {
        if (!(shared->flags & KB_SYMBOL_FUNCTION) || !shared->references.count) continue;
        const kb_shared_symbol *first =
            kb_shared_symbol_named(&first_build->binary->shared_symbols, shared->name);
        if (!first && !kb_equal(shared->name, KB_SYMBOL_IDLE))
            return kb_errorf(KB_ERR_UNSUPPORTED,
                             "the compilers changed since the module was loaded; load it again");
        KB_TRY(kb_host_share(library, shared,
                             first ? first_build->base + first->address : (void *)do_nothing));
    }
    return NULL;
}

kb_error *kb_host_open(const kb_binary *binary, const kb_core_table *table,
                       kb_host_code *first_build, kb_host_code *out)
{
    *out = (kb_host_code){binary, binary->load->group, .table = table,
                          .first_build = first_build ? first_build : out};
    kb_library_group_retain(out->group);
    if (binary->guest_version > KB_GUEST_VERSION)
        return kb_errorf(KB_ERR_UNSUPPORTED, "this code was built by a newer kernbind");
    kb_os_constructors constructors;
    KB_TRY(load_code(out, &constructors));
    KB_TRY(adopt_copies(binary->load));
    if (binary->prebuilt_loaded) KB_TRY(kb_prebuilt_resolve(binary->prebuilt_loaded));
    out->exports =
        (const kb_guest_exports *)(kb_os_library_base(out->code) + binary->exports_address);
    kb_os_library *users = binary->prebuilt_loaded ? binary->prebuilt_loaded->code : out->code;
    out->base = kb_os_library_base(users);
    out->code_size = kb_os_library_code_end(users);
    KB_TRY(share_functions(out));
    kb_host_guard_termination(out->code);
    /* On a GPU, hook locks only if the source itself takes any. The hooks would also catch a static
     * CUDA runtime's locks, and so slow down every launch. */
    KB_TRY(
        observe(out->group, out->code,
                !out->group->uses_gpu ||
                    imports_any(binary, "pthread_mutex_* pthread_rwlock_* pthread_spin_* mtx_*")));
    KB_TRY(construct_copies(out, binary->load));
    return kb_host_start(out, constructors);
}

void kb_host_close(kb_host_code *library) { kb_library_group_release(library->group); }

typedef struct missing {
    kb_arena arena;
    const char *symbol;
} missing;

static kb_error *missing_symbol(void *context)
{
    missing *a = context;
    if (kb_starts_with(a->symbol, KB_GUEST_LACKS))
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "cannot be called: it uses %s, which kernbind's stand-in lacks",
                         kb_lacking_name(&a->arena, a->symbol));
    const char *name = kb_demangled_name(&a->arena, a->symbol);
    if (!kb_equal(name, a->symbol)) name = kb_format(&a->arena, "%s (%s)", name, a->symbol);
    return kb_errorf(KB_ERR_UNSUPPORTED,
                     "cannot be called: it needs the symbol %s, which is missing; %s", name,
                     kb_starts_with(name, "cublas")
                         ? "it needs a GPU and the CUDA toolkit, since the CPU back end has only "
                           "cuBLAS's matrix products"
                         : "load the file that defines it too, or name its library in libraries=");
}

kb_error *kb_host_prepare(const kb_host_code *library, kb_entry *entry)
{
    KB_EACH (index, entry->signature->imports) {
        const kb_import *import = &library->binary->interface.imports.items[*index];
        /* Search only the code's own dependencies, or CPU code could find a framework's cuBLAS. */
        if (!(import->flags & KB_IMPORT_DYNAMIC) ||
            kb_os_library_symbol(library->code, import->name))
            continue;
        missing a = {.symbol = import->name};
        return kb_arena_run_once(&a.arena, missing_symbol, &a);
    }
    kb_tracked_note_function(library, entry->signature);
    entry->function = library->base + entry->signature->address;
    /* Ask the loader, which may choose among versions of a function to suit the processor. */
    const kb_prebuilt_loaded *prebuilt = library->binary->prebuilt_loaded;
    if (prebuilt &&
        !(entry->function = (void *)kb_os_library_symbol(prebuilt->code, entry->signature->symbol)))
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "cannot be called: the loader does not find its symbol");
    if (entry->signature->binding) {
        entry->function = entry->signature->binding->callable;
        entry->thunk = entry->signature->binding->invoke;
    }
    if (entry->signature->thunk)
        entry->thunk =
            (kb_guest_thunk *)(kb_os_library_base(library->thunks) + entry->signature->thunk);
    return NULL;
}
