#include "compile/nvrtc/passes.h"

#include "compile/options.h"
#include "reflect/elf.h"
#include "reflect/ptx.h"

void kb_nvrtc_add_header(kb_nvrtc_session *session, const char *name, const char *text)
{
    kb_add_argument(session->job, &session->names, name);
    kb_add_argument(session->job, &session->headers, text);
}

/* Adds a stand-in header, in memory if possible. An in-memory header hides every file of its name,
 * and CUDA 12's libcu++ needs its own "cstdint" and the like, so those go in a folder instead. */
static kb_error *add_stand_in(kb_nvrtc_session *s, bool with_toolkit, const char *name,
                              const char *text)
{
    if (!with_toolkit || s->tool->version >= 13000 || strchr(name, '.')) {
        kb_nvrtc_add_header(s, name, text);
        return NULL;
    }
    return kb_job_write(s->job, kb_format(s->job->arena, "kb_nvrtc/%s", name), text);
}

static kb_error *add_headers(kb_nvrtc_session *s, const kb_strings *includes)
{
    kb_job *job = s->job;
    bool needs_toolkit = strstr(job->probe.text, "#include");
    KB_EACH (name, *includes)
        needs_toolkit |= !kb_name_in(*name, KB_NVRTC_BUILT_IN " stdint.h cstdint assert.h cassert");
    for (const kb_guest_file *file = kb_guest_files; file->path; file++)
        if (kb_name_in(file->path, "nvrtc/* windows/kb_*"))
            KB_TRY(add_stand_in(s, needs_toolkit, strchr(file->path, '/') + 1,
                                (const char *)file->text));
    for (const kb_guest_file *file = kb_guest_files; file->path; file++)
        if (needs_toolkit && job->target->is_emulated &&
            kb_name_in(file->path, "libraries/curand* libraries/cuda* libraries/kb_*"))
            kb_nvrtc_add_header(s, kb_file_name(file->path), (const char *)file->text);
    KB_EACH (name, *includes)
        if (kb_name_in(*name, KB_NVRTC_BUILT_IN)) KB_TRY(add_stand_in(s, needs_toolkit, *name, ""));
    if (!needs_toolkit) return NULL;
    if (job->folder)
        kb_add_argument(job, &s->options, kb_format(job->arena, "-I%s/kb_nvrtc", job->folder));
    const kb_strings *folders = kb_nvrtc_header_folders(job);
    KB_EACH (folder, *folders) {
        kb_add_argument(job, &s->options, kb_format(job->arena, "-I%s", *folder));
        /* NVRTC does not list what it read, so rely on this header to show a toolkit upgrade. */
        kb_add_argument(job, &job->dependencies,
                        kb_format(job->arena, "%s/cuda_runtime_api.h", *folder));
        KB_EACH (name, *includes)
            kb_add_argument(job, &job->dependencies,
                            kb_format(job->arena, "%s/%s", *folder, *name));
    }
    return NULL;
}

kb_error *kb_nvrtc_begin(kb_job *job, const kb_strings *includes, kb_nvrtc_session *out)
{
    const kb_tool *tool = kb_toolchain_choose(job, KB_NVRTC);
    *out = (kb_nvrtc_session){job, tool, kb_job_architecture(job, job->binary.target)};
    kb_add_argument(job, &job->dependencies, tool->path);
    /* NVRTC would raise the stack limit and restore it, which races between two passes. */
    kb_add_words(job, &out->options, "-w --modify-stack-limit=false");
    /* An older NVRTC drops an anonymous struct's members with only this warning. */
    if (tool->version < KB_FIRST_RELIABLE_NVRTC)
        kb_add_argument(job, &out->options, "--diag-error=64");
    if (job->target->is_checked) kb_add_words(job, &out->options, KB_CHECKED_OPTIONS);
    /* Turn off NVRTC's own cache: on a hit, the log would lack the sizes of register spills. */
    if (tool->version >= 12090) kb_add_argument(job, &out->options, "--no-cache");
    return add_headers(out, includes);
}

void kb_nvrtc_add_options(kb_nvrtc_session *session, const char *skipped)
{
    static const char with_values[] = KB_FORWARDING_FLAGS
        " -std --std -maxrregcount --maxrregcount -t --threads -diag-suppress --diag-suppress";
    kb_job *job = session->job;
    const kb_strings *given = &job->program->options;
    if (!kb_program_option(job->program, "-std* --std*"))
        kb_add_argument(job, &session->options, "-std=c++17");
    KB_EACH (next, *given) {
        const char *option = *next;
        if (kb_name_in(option, with_values) && next + 1 < given->items + given->count)
            option = kb_format(job->arena, "%s=%s", option, *++next);
        if (!kb_name_in(option, skipped) &&
            !kb_name_in(
                option,
                "-O0 -O1 -O2 -O3 --expt-* --extended-lambda -G -lineinfo --generate-line-info"))
            kb_add_argument(job, &session->options, option);
    }
}

static kb_nvrtc_pass *new_pass(const kb_nvrtc_session *s, const char *text, const char *options)
{
    kb_job *job = s->job;
    kb_nvrtc_pass *pass =
        KB_MAKE(job->arena, kb_nvrtc_pass, &s->tool->api, text, .next = job->passes);
    KB_EACH (name, s->names) kb_add_argument(job, &pass->names, *name);
    KB_EACH (header, s->headers) kb_add_argument(job, &pass->headers, *header);
    kb_add_words(job, &pass->options, options);
    KB_EACH (option, s->options) kb_add_argument(job, &pass->options, *option);
    return job->passes = pass;
}

kb_nvrtc_pass *kb_nvrtc_pass_new(const kb_nvrtc_session *session, kb_nvrtc_goal goal,
                                 const char *text)
{
    kb_job *job = session->job;
    const char *debug = "-G -U__CUDACC_DEBUG__",
               *lines = kb_program_option(job->program, "-G")             ? "-G"
                        : job->target->is_checked                         ? debug
                        : kb_job_wants_lines(job, session->tool->version) ? "-lineinfo"
                                                                          : "";
    return new_pass(
        session, text,
        goal == KB_NVRTC_CODE && job->target->is_gpu
            ? kb_format(job->arena, "-arch=sm_%s --ptxas-options=-v %s", session->arch, lines)
            : kb_format(job->arena, "-arch=compute_%s %s", session->arch,
                        goal == KB_NVRTC_CODE ? lines : debug));
}

static int is_cancelled(void *context, void *unused)
{
    (void)unused;
    kb_nvrtc_pass *p = context;
    if (kb_os_is_interrupted()) atomic_store(&p->is_cancelled, true);
    return atomic_load(&p->is_cancelled);
}

void kb_nvrtc_run(kb_nvrtc_pass *p)
{
    p->status = p->api->create(&p->program, p->text, "kb_unit_0.cu", (int)p->names.count,
                               p->headers.items, p->names.items);
    KB_EACH (name, p->instances)
        if (!p->status) p->status = p->api->add_name(p->program, *name);
    if (p->status) return;
    if (p->api->on_progress) p->api->on_progress(p->program, is_cancelled, p);
    void *locale = kb_os_save_locale(); /* An old NVRTC resets it; Python would use ASCII. */
    kb_os_heed_interrupts();
    p->status = p->api->compile(p->program, (int)p->options.count, p->options.items);
    kb_os_end_heeding();
    kb_os_restore_locale(locale);
}

static void *run_on_thread(void *pass)
{
    kb_nvrtc_run(pass);
    return NULL;
}

void kb_nvrtc_start(kb_nvrtc_pass *pass)
{
    pass->is_running = kb_os_thread_start(run_on_thread, pass, &pass->thread);
    if (!pass->is_running) kb_nvrtc_run(pass);
}

void kb_nvrtc_wait(kb_nvrtc_pass *pass)
{
    if (pass->is_running) kb_os_thread_join(pass->thread);
    pass->is_running = false;
}

void kb_nvrtc_end_passes(kb_job *job)
{
    for (kb_nvrtc_pass *pass = job->passes; pass; pass = pass->next)
        atomic_store(&pass->is_cancelled, true);
    for (; job->passes; job->passes = job->passes->next) {
        kb_nvrtc_wait(job->passes);
        if (job->passes->program) job->passes->api->destroy(&job->passes->program);
    }
}

static kb_bytes fetch(kb_job *job, const kb_nvrtc_pass *p,
                      int (*get_size)(kb_nvrtc_program *, size_t *),
                      int (*get)(kb_nvrtc_program *, char *))
{
    size_t size = 0;
    if (!p->program || get_size(p->program, &size)) size = 0;
    char *data = kb_alloc(job->arena, size + 1, 1);
    if (size) get(p->program, data);
    return (kb_bytes){(const unsigned char *)data, size};
}

const char *kb_nvrtc_log(kb_job *job, const kb_nvrtc_pass *pass)
{
    return (const char *)fetch(job, pass, pass->api->log_size, pass->api->log).data;
}

const char *kb_nvrtc_ptx(kb_job *job, const kb_nvrtc_pass *pass)
{
    return (const char *)fetch(job, pass, pass->api->ptx_size, pass->api->ptx).data;
}

kb_bytes kb_nvrtc_cubin(kb_job *job, const kb_nvrtc_pass *pass)
{
    return fetch(job, pass, pass->api->cubin_size, pass->api->cubin);
}

kb_error *kb_nvrtc_defined(kb_job *job, kb_bytes cubin, const char *ptx, kb_strings *out)
{
    *out = (kb_strings){0};
    if (job->target->is_emulated) {
        kb_ptx parsed = kb_ptx_parse(job->arena, ptx);
        KB_EACH (kernel, parsed.kernels) kb_add_argument(job, out, (*kernel)->name);
        KB_EACH (variable, parsed.variables)
            if (!(*variable)->is_extern) kb_add_argument(job, out, (*variable)->name);
        return NULL;
    }
    kb_elf elf;
    KB_TRY(kb_elf_parse(job->arena, cubin, &elf));
    KB_EACH (symbol, elf.symbols)
        if (symbol->section && symbol->type != STT_SECTION) kb_add_argument(job, out, symbol->name);
    return NULL;
}

/* NVRTC does not accept PTX, and the driver's assembler may be too old. So the PTX goes in as
 * inline assembly, which closes one empty kernel and opens another. */
kb_error *kb_nvrtc_assemble(const kb_nvrtc_session *session, const char *ptx, kb_bytes *out)
{
    kb_job *job = session->job;
    if (job->target->is_emulated) return NULL;
    const char *body = strstr(ptx, ".address_size");
    body = body ? body + strcspn(body, "\n") : ptx;
    kb_text text = kb_text_new(job->arena);
    kb_text_put(&text, "extern \"C\" __global__ void __kb_before() { asm volatile(");
    kb_text_quote(&text, kb_format(job->arena, "ret;\n}%s\n.entry __kb_after()\n{", body));
    kb_text_put(&text, "); }\n");
    const char *lines = kb_program_option(job->program, "-G") ? "--ptxas-options=-g"
                        : kb_job_wants_lines(job, session->tool->version)
                            ? "--ptxas-options=-lineinfo"
                            : "";
    kb_nvrtc_pass *pass =
        new_pass(session, text.data, kb_format(job->arena, "-arch=sm_%s %s", session->arch, lines));
    kb_nvrtc_run(pass);
    *out = kb_nvrtc_cubin(job, pass);
    return pass->status ? kb_job_diagnostics(job, kb_nvrtc_log(job, pass)) : NULL;
}
