/* Compiles a source without host code. One NVRTC pass makes the cubin, while a second, on another
 * thread, compiles to PTX with -G for its DWARF. */
#include "compile/nvrtc/nvrtc.h"

#include <stdatomic.h>

#include "compile/kernel_traits.h"
#include "compile/late_build.h"
#include "compile/options.h"
#include "compile/toolchain.h"
#include "source/expand.h"

/* Headers that NVRTC lacks or reads slowly. They are left empty: kb_nvrtc.h has their contents. */
static const char BUILT_IN[] =
    "cuda.h cuda_runtime.h cuda_runtime_api.h device_launch_parameters.h device_functions.h "
    "stddef.h cstddef stdio.h cstdio stdlib.h cstdlib string.h cstring math.h cmath float.h cfloat "
    "limits.h climits windows.h";

/* NVRTC before 12.8 mishandles functions that come from macros, and anonymous structs. */
enum { FIRST_RELIABLE_VERSION = 12080 };

typedef struct pass {
    const kb_nvrtc *api;
    const char *text;
    kb_strings options;
    const kb_strings *names;
    kb_strings headers;
    kb_nvrtc_program *program;
    int status;
    atomic_bool is_cancelled;
} pass;

typedef struct compilation {
    kb_job *job;
    kb_nvrtc_parity parity;
    const kb_tool *tool;
    kb_nvrtc api;
    /* In-memory headers. `names` ends with the user's files, whose texts each pass adds. */
    kb_strings names, headers;
    kb_strings options;
    pass code, debug, printing, assembly;
} compilation;

static int is_cancelled(void *context, void *unused)
{
    (void)unused;
    pass *p = context;
    if (kb_os_is_interrupted()) atomic_store(&p->is_cancelled, true);
    return atomic_load(&p->is_cancelled);
}

static void *run_pass(void *context)
{
    pass *p = context;
    p->status = p->api->create(&p->program, p->text, "kb_unit_0.cu", (int)p->names->count,
                               p->headers.items, p->names->items);
    if (p->status) return NULL;
    if (p->api->on_progress) p->api->on_progress(p->program, is_cancelled, p);
    void *locale = kb_os_save_locale(); /* An old NVRTC resets it; Python would use ASCII. */
    kb_os_heed_interrupts();
    p->status = p->api->compile(p->program, (int)p->options.count, p->options.items);
    kb_os_end_heeding();
    kb_os_restore_locale(locale);
    return NULL;
}

static kb_bytes fetch(kb_job *job, const pass *p, int (*get_size)(kb_nvrtc_program *, size_t *),
                      int (*get)(kb_nvrtc_program *, char *))
{
    size_t size = 0;
    if (!p->program || get_size(p->program, &size)) size = 0;
    char *data = kb_alloc(job->arena, size + 1, 1);
    if (size) get(p->program, data);
    return (kb_bytes){(const unsigned char *)data, size};
}

static const char *log_of(const compilation *c, const pass *p)
{
    return (const char *)fetch(c->job, p, c->api.log_size, c->api.log).data;
}

static void add_header(compilation *c, const char *name, const char *text)
{
    kb_add_argument(c->job, &c->names, name);
    kb_add_argument(c->job, &c->headers, text);
}

/* Names the in-memory copies of the user's files. NVRTC looks for a quoted include beside the
 * including header, so a copy with a bare name would find files in the working folder. Instead the
 * bare name only includes the real text, which is named /dev/null/NAME and so has no neighbours. */
static void name_copies(compilation *c)
{
    kb_arena *arena = c->job->arena;
    kb_strings paths = {0};
    for (size_t file = 0; file < c->job->program->snapshot.files.count; file++) {
        const char *name = kb_snapshot_copy_name(arena, file),
                   *path = kb_format(arena, "/dev/null/%s", name);
        add_header(c, name, kb_format(arena, "#include \"%s\"\n", path));
        kb_add_argument(c->job, &paths, path);
    }
    KB_EACH (path, paths) kb_add_argument(c->job, &c->names, *path);
}

/* Adds a stand-in header, in memory if possible. An in-memory header hides every file of its name,
 * and CUDA 12's libcu++ needs its own "cstdint" and the like, so those go in a folder instead. */
static kb_error *add_stand_in(compilation *c, bool with_toolkit, const char *name, const char *text)
{
    if (!with_toolkit || c->tool->version >= 13000 || strchr(name, '.')) {
        add_header(c, name, text);
        return NULL;
    }
    return kb_job_write(c->job, kb_format(c->job->arena, "kb_nvrtc/%s", name), text);
}

static kb_error *add_headers(compilation *c)
{
    kb_job *job = c->job;
    const kb_snapshot *snapshot = &job->program->snapshot;
    bool needs_toolkit = strstr(job->probe.text, "#include");
    KB_EACH (name, snapshot->system_includes)
        needs_toolkit |=
            !kb_name_in(*name, BUILT_IN) && !kb_name_in(*name, "stdint.h cstdint assert.h cassert");
    for (const kb_guest_file *file = kb_guest_files; file->path; file++)
        if (kb_name_in(file->path, "nvrtc/* windows/kb_*"))
            KB_TRY(add_stand_in(c, needs_toolkit, strchr(file->path, '/') + 1,
                                (const char *)file->text));
    KB_EACH (name, snapshot->system_includes)
        if (kb_name_in(*name, BUILT_IN)) KB_TRY(add_stand_in(c, needs_toolkit, *name, ""));
    if (!needs_toolkit) return NULL;
    if (job->folder)
        kb_add_argument(job, &c->options, kb_format(job->arena, "-I%s/kb_nvrtc", job->folder));
    kb_strings folders = kb_tool_header_folders(job, c->tool);
    KB_EACH (folder, folders) {
        kb_add_argument(job, &c->options, kb_format(job->arena, "-I%s", *folder));
        /* NVRTC does not list what it read, so rely on this header to show a toolkit upgrade. */
        kb_add_argument(job, &job->dependencies,
                        kb_format(job->arena, "%s/cuda_runtime_api.h", *folder));
        KB_EACH (name, snapshot->system_includes)
            kb_add_argument(job, &job->dependencies,
                            kb_format(job->arena, "%s/%s", *folder, *name));
    }
    return NULL;
}

static pass make_pass(compilation *c, const char *prelude, kb_strings copies, const char *options)
{
    pass p = {
        &c->api,
        kb_job_unit_text(c->job, 0, kb_format(c->job->arena, "%s%s", prelude, c->parity.prelude)),
        .names = &c->names};
    KB_EACH (header, c->headers) kb_add_argument(c->job, &p.headers, *header);
    KB_EACH (copy, copies) kb_add_argument(c->job, &p.headers, *copy);
    kb_add_words(c->job, &p.options, options);
    KB_EACH (option, c->options) kb_add_argument(c->job, &p.options, *option);
    return p;
}

/* Assembles rewritten PTX. NVRTC does not accept PTX, and the driver's assembler may be too old. So
 * the PTX goes in as inline assembly, which closes one empty kernel and opens another. */
static kb_error *assemble(compilation *c, const char *arch, const char *ptx)
{
    kb_job *job = c->job;
    const char *body = strstr(ptx, ".address_size");
    body = body ? body + strcspn(body, "\n") : ptx;
    c->assembly = make_pass(c, "", kb_nvrtc_copies(job, KB_COPY_PLAIN),
                            kb_format(job->arena, "-arch=sm_%s -w %s", arch,
                                      kb_program_option(job->program, "-G") ? "--ptxas-options=-g"
                                      : kb_job_wants_lines(job, c->tool->version)
                                          ? "--ptxas-options=-lineinfo"
                                          : ""));
    kb_text text = kb_text_new(job->arena);
    kb_text_put(&text, "extern \"C\" __global__ void __kb_before() { asm volatile(");
    kb_text_quote(&text, kb_format(job->arena, "ret;\n}%s\n.entry __kb_after()\n{", body));
    kb_text_put(&text, "); }\n");
    c->assembly.text = text.data;
    run_pass(&c->assembly);
    if (c->assembly.status) return kb_job_diagnostics(job, log_of(c, &c->assembly));
    job->binary.cubin = fetch(job, &c->assembly, c->api.cubin_size, c->api.cubin);
    return NULL;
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
static kb_strings copies_to_describe(compilation *c, const char *options)
{
    kb_job *job = c->job;
    if (c->tool->version >= FIRST_RELIABLE_VERSION) return kb_nvrtc_copies(job, KB_COPY_MARKED);
    kb_strings copies = kb_nvrtc_copies(
        job, includes_atomics(&job->program->snapshot) ? KB_COPY_BODILESS : KB_COPY_MARKED);
    kb_rows rows = kb_rows_to_expand(job->arena, &copies, &job->program->defines);
    if (!rows.list.count) return copies;
    c->printing =
        make_pass(c, kb_expand_prelude, kb_expand_print(job->arena, &copies, &rows), options);
    c->printing.text =
        kb_format(job->arena, "%s#error Only the log is needed.\n", c->printing.text);
    run_pass(&c->printing);
    return kb_expand_apply(job->arena, &copies, &rows, log_of(c, &c->printing));
}

static kb_error *share_variables(compilation *c, const char *arch, const char *ptx)
{
    kb_job *job = c->job;
    kb_ptx_files files = {0};
    kb_elf cubin;
    KB_APPEND(job->arena, files, {0, ptx});
    if (kb_job_is_late(job) && kb_late_rewrite_ptx(job, &files))
        KB_TRY(assemble(c, arch, files.items[0].text));
    KB_TRY(kb_elf_parse(job->arena, job->binary.cubin, &cubin));
    kb_list_device_symbols(job, &files, &cubin);
    ptx = files.items[0].text; /* NVRTC has assembled this PTX, so it is valid. */
    if (kb_target_is_ptx(job->binary.target))
        job->binary.cubin = (kb_bytes){(const unsigned char *)ptx, strlen(ptx) + 1};
    return NULL;
}

static kb_error *compile(void *context)
{
    compilation *c = context;
    kb_job *job = c->job;
    const char *arch = kb_job_architecture(job, job->binary.target),
               *shared = kb_program_option(job->program, "-std* --std*") ? "-w" : "-w -std=c++17";
    KB_TRY(add_headers(c));
    name_copies(c);
    const kb_strings *given = &job->program->options;
    KB_EACH (option, *given)
        if (kb_name_in(*option, KB_FORWARDING_FLAGS) && option + 1 < given->items + given->count) {
            kb_add_argument(job, &c->options, kb_format(job->arena, "%s=%s", option[0], option[1]));
            option++;
        } else if (!kb_name_in(*option, "-O0 -O1 -O2 -O3 --expt-* --extended-lambda -G -lineinfo "
                                        "--generate-line-info")) {
            kb_add_argument(job, &c->options, *option);
        }
    /* NVRTC would raise the stack limit and restore it, which races between the two passes. */
    kb_add_argument(job, &c->options, "--modify-stack-limit=false");
    /* An older NVRTC drops an anonymous struct's members with only this warning. */
    if (c->tool->version < FIRST_RELIABLE_VERSION)
        kb_add_argument(job, &c->options, "--diag-error=64");
    /* Turn off NVRTC's own cache: on a hit, the log would lack the sizes of register spills. */
    if (c->tool->version >= 12090) kb_add_argument(job, &c->options, "--no-cache");
    c->code = make_pass(c, "", kb_nvrtc_copies(job, KB_COPY_PLAIN),
                        kb_format(job->arena, "-arch=sm_%s %s --ptxas-options=-v %s", arch, shared,
                                  kb_program_option(job->program, "-G")       ? "-G"
                                  : kb_job_wants_lines(job, c->tool->version) ? "-lineinfo"
                                                                              : ""));
    const char *debugging =
        kb_format(job->arena, "-arch=compute_%s %s -G -U__CUDACC_DEBUG__", arch, shared);
    c->debug = make_pass(c, "", copies_to_describe(c, debugging), debugging);

    kb_os_thread thread;
    bool threaded = kb_os_thread_start(run_pass, &c->debug, &thread);
    run_pass(&c->code);
    if (threaded)
        kb_os_thread_join(thread);
    else
        run_pass(&c->debug);
    /* Retry without expanding macros, which can break the code, as when two tokens run together. */
    if (c->debug.status && !c->code.status && c->tool->version < FIRST_RELIABLE_VERSION) {
        if (c->debug.program) c->api.destroy(&c->debug.program);
        c->debug = make_pass(c, "", kb_nvrtc_copies(job, KB_COPY_MARKED), debugging);
        run_pass(&c->debug);
    }
    if (c->code.status || c->debug.status) {
        job->nvrtc_log = log_of(c, c->code.status ? &c->code : &c->debug);
        return kb_job_diagnostics(job, job->nvrtc_log);
    }
    job->binary.cubin = fetch(job, &c->code, c->api.cubin_size, c->api.cubin);
    KB_TRY(kb_nvrtc_describe(
        job, (const char *)fetch(job, &c->debug, c->api.ptx_size, c->api.ptx).data));
    kb_bytes ptx = fetch(job, &c->code, c->api.ptx_size, c->api.ptx);
    kb_note_kernels(job, (const char *)ptx.data, log_of(c, &c->code));
    return share_variables(c, arch, (const char *)ptx.data);
}

kb_error *kb_build_with_nvrtc(kb_job *job)
{
    const kb_program *program = job->program;
    const kb_snapshot *snapshot = &program->snapshot;
    if (job->outline.has_host_code || job->outline.is_unreliable || snapshot->unit_count > 1 ||
        snapshot->is_partial || program->system_dirs.count ||
        kb_program_option(program, "-rdc* --relocatable* " KB_ARCHITECTURE_OPTIONS))
        return kb_errorf(KB_ERR_COMPILE, "this source needs nvcc");
    compilation c = {job, kb_nvrtc_parity_of(job)};
    if (c.parity.differs && kb_toolchain_choose(job, KB_NVCC)->path)
        return kb_errorf(KB_ERR_COMPILE, "NVRTC would read this source differently from nvcc");
    c.tool = kb_toolchain_choose(job, KB_NVRTC);
    if (!c.tool->path) return kb_errorf(KB_ERR_COMPILE, "NVRTC was not found");
    c.api = c.tool->api;
    job->binary.target = c.tool->target;
    kb_add_argument(job, &job->dependencies, c.tool->path);
    kb_error *err = kb_arena_run(job->arena, compile, &c);
    pass *passes[] = {&c.code, &c.debug, &c.printing, &c.assembly};
    for (size_t i = 0; i < KB_COUNT(passes); i++)
        if (passes[i]->program) c.api.destroy(&passes[i]->program);
    return err;
}
