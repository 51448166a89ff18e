/* The device code of a build for the emulator. */
#include "compile/emulated/emulated.h"
#include "compile/options.h"
#include "reflect/demangle.h"
#include "reflect/ptx.h"

static const char DROPPED[] = "-dlto -res-usage --resource-usage -Wno-deprecated-gpu-targets";
static const char DROPPED_WITH_VALUE[] =
    "-arch --gpu-architecture -code --gpu-code -gencode --generate-code -maxrregcount "
    "--maxrregcount -Xptxas --ptxas-options -Xnvlink --nvlink-options -Xfatbin -rdc "
    "--relocatable-device-code -cudart --cudart -default-stream --default-stream -t --threads";

/* Whether only a C++ compiler knows the option. */
static bool is_for_host(const char *option)
{
    return kb_name_in(option, "-f* -m* -gdwarf* -gz* -Wall -Wextra -Wno-* -pthread") &&
           !kb_name_in(option, "-fmad* -ftz* -forward-unknown* -m64");
}

kb_program kb_emulated_program(kb_arena *arena, const kb_program *program)
{
    kb_program copy = *program;
    const kb_strings *given = &program->options;
    copy.options = (kb_strings){0};
    for (size_t i = 0; i < given->count; i++) {
        const char *option = given->items[i];
        size_t size = strcspn(option, "=");
        if (kb_word_in(option, size, DROPPED_WITH_VALUE)) {
            i += !option[size];
        } else if (kb_name_in(option, KB_FORWARDING_FLAGS) && i + 1 < given->count) {
            KB_APPEND(arena, copy.options, option);
            KB_APPEND(arena, copy.options, given->items[++i]);
        } else if (!kb_name_in(option, DROPPED)) {
            KB_APPEND(arena, copy.options,
                      is_for_host(option) ? kb_format(arena, "-Xcompiler=%s", option) : option);
        }
    }
    return copy;
}

bool kb_asks_for_sm_90(const char *message)
{
    static const char *const signs[] = {"cluster",   "Cluster",        "sm_90",       "SM_90",
                                        "atomicAdd", "GridDependency", "Programmatic"};
    for (size_t i = 0; i < KB_COUNT(signs); i++)
        if (strstr(message, signs[i])) return true;
    return false;
}

kb_error *kb_emulated_validate_unit(kb_job *job, const char *text)
{
    enum { MOST_CONSTANT_BYTES = 64 << 10 };
    static const char built_in[] = "vprintf malloc free __assertfail __nv_aligned_device_malloc*";
    kb_ptx ptx = kb_ptx_parse(job->arena, text);
    KB_EACH (name, ptx.extern_functions)
        if (!kb_name_in(*name, built_in))
            return kb_job_diagnostics(job, kb_format(job->arena,
                                                     "error: Unresolved extern function '%s'",
                                                     kb_demangled_name(job->arena, *name)));
    size_t size = 0;
    KB_EACH (variable, ptx.variables)
        if ((*variable)->flags & KB_GLOBAL_CONSTANT)
            size = kb_round_up(size, (*variable)->alignment) + (*variable)->size;
    if (size <= MOST_CONSTANT_BYTES) return NULL;
    return kb_job_diagnostics(
        job, kb_format(job->arena, "error: it has %zu bytes of constant data, and a GPU allows %d",
                       size, MOST_CONSTANT_BYTES));
}

/* PTX does not tell a `return` from the end of a kernel, so an event of no effect marks the end. */
void kb_emulated_mark_kernel_ends(kb_job *job, size_t file, kb_edits *edits)
{
    if (!job->target->is_emulated || !job->target->is_checked) return;
    KB_EACH (decl, job->outline.decls)
        if (decl->first->file == file && (decl->flags & KB_DECL_GLOBAL) && decl->body &&
            kb_token_is(decl->last, "}"))
            kb_edit_insert(job->arena, edits, decl->last->text, " asm volatile(\"pmevent 15;\"); ");
}

/* A compiler puts its working folder before a relative path, and that must not reach a bundle. */
static const char *shown_path(kb_job *job, const char *path)
{
    const char *best = "";
    KB_EACH (file, job->program->snapshot.files) {
        const char *own = kb_source_marked_path(job->arena, file), *tail = own;
        while (kb_name_in(tail, "./* ../*")) tail = strchr(tail, '/') + 1;
        bool matches = kb_equal(path, own) ||
                       (*own != '/' && kb_ends_with(path, kb_format(job->arena, "/%s", tail)));
        if (matches && strlen(own) > strlen(best)) best = own;
    }
    return *best ? best : kb_format(job->arena, "[%s]", kb_file_name(path));
}

static const char *with_shown_paths(kb_job *job, const char *ptx)
{
    static const char directive[] = "\n\t.file";
    kb_text text = kb_text_new(job->arena);
    for (const char *at; (at = strstr(ptx, directive));) {
        const char *end = at + 1 + strcspn(at + 1, "\n"),
                   *open = memchr(at, '"', (size_t)(end - at)),
                   *close = memrchr(at, '"', (size_t)(end - at));
        kb_text_add(&text, ptx, (size_t)((open == close ? end : open) - ptx));
        if (open != close)
            kb_text_printf(&text, "\"%s\"",
                           kb_replaced(job->arena,
                                       shown_path(job, kb_copy(job->arena, open + 1,
                                                               (size_t)(close - open - 1))),
                                       "\"", "'"));
        ptx = end;
    }
    kb_text_put(&text, ptx);
    return text.data;
}

void kb_emulated_keep_ptx(kb_job *job, const kb_ptx_files *files)
{
    KB_EACH (file, *files)
        KB_APPEND(job->arena, job->binary.ptx, with_shown_paths(job, file->text));
}
