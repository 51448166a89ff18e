#include "backend/attached.h"

#include <stdio.h>
#include <stdlib.h>

#include "backend/host.h"

static void guarded_exit(int status)
{
    kb_host_escape(KB_GUEST_EXIT, status, "");
    exit(status);
}

static void guarded_exit_at_once(int status)
{
    kb_host_escape(KB_GUEST_EXIT, status, "");
    _Exit(status);
}

static void guarded_abort(void)
{
    kb_host_escape(KB_GUEST_ABORT, 0, "abort() was called");
    abort();
}

static void guarded_assert(const char *condition, const char *file, unsigned line)
{
    char text[1024];
    snprintf(text, sizeof text, "%s:%u: assertion `%s` failed", file, line, condition);
    kb_host_escape(KB_GUEST_ASSERT, 0, text);
    fprintf(stderr, "%s\n", text);
    abort();
}

static kb_error *guard_endings(kb_os_library *code, const kb_elf *elf)
{
    const struct {
        const char *name;
        kb_os_function guard;
    } guards[] = {{"exit", (kb_os_function)guarded_exit},
                  {"_exit", (kb_os_function)guarded_exit_at_once},
                  {"_Exit", (kb_os_function)guarded_exit_at_once},
                  {"abort", guarded_abort},
                  {"__assert_fail", (kb_os_function)guarded_assert}};
    KB_EACH (section, elf->sections)
        for (size_t i = 0; (section->flags & KB_ELF_ALLOC) && i < kb_elf_relocation_count(section);
             i++) {
            kb_elf_relocation relocation = kb_elf_relocation_at(section, i);
            if (!kb_elf_is_import_slot(elf, &relocation)) continue;
            const kb_elf_symbol *symbol = &elf->dynamic_symbols.items[relocation.symbol];
            for (size_t g = 0; !symbol->section && g < KB_COUNT(guards); g++)
                if (kb_equal(symbol->name, guards[g].name))
                    KB_TRY(kb_os_library_rebind(code, relocation.offset, guards[g].guard));
        }
    return NULL;
}

/* A static runtime's functions are private. */
static kb_os_function runtime_function(kb_os_library *code, const kb_elf *debug, const char *name)
{
    const kb_elf_symbol *own = kb_elf_symbol_named(debug, name);
    return own ? (kb_os_function)(kb_os_library_base(code) + own->value)
               : kb_os_library_symbol(code, name);
}

kb_error *kb_attach(kb_attached *attached, const kb_elf *elf, const kb_elf *debug)
{
    kb_os_library *code = attached->code;
    attached->error_text =
        (const char *(*)(int))runtime_function(code, debug, "cudaGetErrorString");
    if (attached->error_text) {
        attached->take_error = (int (*)(void))runtime_function(code, debug, "cudaGetLastError");
        attached->get_kernel =
            (int (*)(void **, const void *))runtime_function(code, debug, "cudaGetKernel");
    }
    return guard_endings(code, elf);
}
