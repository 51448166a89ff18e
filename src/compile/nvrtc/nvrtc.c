/* Compiles a source without host code. One NVRTC pass makes the cubin, while a second, on another
 * thread, compiles to PTX with -G for its DWARF. */
#include "compile/nvrtc/nvrtc.h"

#include "compile/emulated/emulated.h"
#include "compile/kernel_traits.h"
#include "compile/late_build.h"
#include "compile/nvrtc/passes.h"
#include "guest/cuda/device_code.h"
#include "source/expand.h"

typedef struct compilation {
    kb_job *job;
    kb_nvrtc_parity parity;
    kb_nvrtc_session session;
    kb_strings paths; /* The names of the user's files, whose texts each pass adds. */
} compilation;

/* Names the in-memory copies of the user's files. NVRTC looks for a quoted include beside the
 * including header, so a copy with a bare name would find files in the working folder. Instead the
 * bare name only includes the real text, which is named /dev/null/NAME and so has no neighbours. */
static void name_copies(compilation *c)
{
    kb_arena *arena = c->job->arena;
    for (size_t file = 0; file < c->job->program->snapshot.files.count; file++) {
        const char *name = kb_snapshot_copy_name(arena, file),
                   *path = kb_format(arena, "/dev/null/%s", name);
        kb_nvrtc_add_header(&c->session, name, kb_format(arena, "#include \"%s\"\n", path));
        kb_add_argument(c->job, &c->paths, path);
    }
}

static kb_nvrtc_pass *make_pass(compilation *c, kb_nvrtc_goal goal, const char *prelude,
                                kb_strings copies)
{
    kb_job *job = c->job;
    kb_nvrtc_pass *pass = kb_nvrtc_pass_new(
        &c->session, goal,
        kb_job_unit_text(job, 0, kb_format(job->arena, "%s%s", prelude, c->parity.prelude)));
    KB_EACH (path, c->paths) kb_add_argument(job, &pass->names, *path);
    KB_EACH (copy, copies) kb_add_argument(job, &pass->headers, *copy);
    return pass;
}

static bool includes_atomics(const kb_snapshot *snapshot)
{
    KB_EACH (name, snapshot->system_includes)
        if (kb_starts_with(*name, "cuda/") &&
            kb_name_in(kb_file_name(*name), "atomic barrier latch pipeline semaphore"))
            return true;
    return false;
}

/* Returns the files' texts for the debug pass. Before 12.8, -G mishandles a function that comes
 * from a macro: its parameters are omitted, and a call in it fails the pass. So the user's macros
 * are expanded first. libcu++'s atomics come from macros too, so calls to them are removed. */
static kb_strings copies_to_describe(compilation *c)
{
    kb_job *job = c->job;
    if (c->session.tool->version >= KB_FIRST_RELIABLE_NVRTC)
        return kb_nvrtc_copies(job, KB_COPY_MARKED);
    kb_strings copies = kb_nvrtc_copies(
        job, includes_atomics(&job->program->snapshot) ? KB_COPY_BODILESS : KB_COPY_MARKED);
    kb_rows rows = kb_rows_to_expand(job->arena, &copies, &job->program->defines);
    if (!rows.list.count) return copies;
    kb_nvrtc_pass *printing = make_pass(c, KB_NVRTC_TYPES, kb_expand_prelude,
                                        kb_expand_print(job->arena, &copies, &rows));
    printing->text = kb_format(job->arena, "%s#error Only the log is needed.\n", printing->text);
    kb_nvrtc_run(printing);
    return kb_expand_apply(job->arena, &copies, &rows, kb_nvrtc_log(job, printing));
}

static kb_error *share_variables(compilation *c, const char *ptx)
{
    kb_job *job = c->job;
    kb_ptx_files files = {0};
    kb_elf cubin;
    KB_APPEND(job->arena, files, {0, ptx});
    if (kb_job_is_late(job) && kb_late_rewrite_ptx(job, &files))
        KB_TRY(kb_nvrtc_assemble(&c->session, files.items[0].text, &job->binary.cubin));
    if (job->target->is_emulated) {
        kb_list_device_symbols(job, &files, NULL);
        kb_emulated_keep_ptx(job, &files);
        return NULL;
    }
    KB_TRY(kb_elf_parse(job->arena, job->binary.cubin, &cubin));
    kb_list_device_symbols(job, &files, &cubin);
    ptx = files.items[0].text; /* NVRTC has assembled this PTX, so it is valid. */
    if (kb_target_is_ptx(job->binary.target))
        job->binary.cubin = (kb_bytes){(const unsigned char *)ptx, strlen(ptx) + 1};
    return NULL;
}

static kb_error *compile(compilation *c)
{
    kb_job *job = c->job;
    KB_TRY(kb_nvrtc_begin(job, &job->program->snapshot.system_includes, &c->session));
    name_copies(c);
    kb_nvrtc_add_options(&c->session, "");
    kb_nvrtc_pass *code = make_pass(c, KB_NVRTC_CODE, "", kb_nvrtc_copies(job, KB_COPY_PLAIN)),
                  *debug = make_pass(c, KB_NVRTC_TYPES, "", copies_to_describe(c));
    kb_nvrtc_start(debug);
    kb_nvrtc_run(code);
    kb_nvrtc_wait(debug);
    /* Retry without expanding macros, which can break the code, as when two tokens run together. */
    if (debug->status && !code->status && c->session.tool->version < KB_FIRST_RELIABLE_NVRTC) {
        debug = make_pass(c, KB_NVRTC_TYPES, "", kb_nvrtc_copies(job, KB_COPY_MARKED));
        kb_nvrtc_run(debug);
    }
    if (code->status || debug->status)
        return kb_job_diagnostics(job, kb_nvrtc_log(job, code->status ? code : debug));
    const char *ptx = kb_nvrtc_ptx(job, code);
    if (job->target->is_emulated)
        KB_TRY(kb_emulated_validate_unit(job, ptx));
    else
        job->binary.cubin = kb_nvrtc_cubin(job, code);
    KB_TRY(kb_nvrtc_describe(job, ptx, kb_nvrtc_ptx(job, debug)));
    kb_note_kernels(job, ptx, kb_nvrtc_log(job, code));
    return share_variables(c, ptx);
}

kb_error *kb_build_with_nvrtc(kb_job *job)
{
    const kb_program *program = job->program;
    const kb_snapshot *snapshot = &program->snapshot;
    if (job->outline.has_host_code || job->outline.is_unreliable || snapshot->unit_count > 1 ||
        snapshot->is_partial || program->system_dirs.count ||
        kb_program_defines(program, KB_COMPILE_AT_USE) ||
        kb_program_option(program, "-rdc* --relocatable* " KB_ARCHITECTURE_OPTIONS))
        return KB_NEEDS_NVCC("host code");
    compilation c = {job, kb_nvrtc_parity_of(job)};
    if (c.parity.differs &&
        (kb_halves_are_possible(job) || kb_toolchain_choose(job, KB_NVCC)->path))
        return KB_NEEDS_NVCC("code that NVRTC would read differently");
    const kb_tool *tool = kb_toolchain_choose(job, KB_NVRTC);
    if (!tool->path) return KB_NEEDS_NVCC("a machine with no NVRTC");
    kb_job_set_target(job, tool->target);
    return compile(&c);
}
