/* Builds a program that has no device code for the CPU, with the C++ compiler alone. */
#include "compile/emulated/emulated.h"
#include "compile/part_cache.h"
#include "compile/progress.h"

static kb_strings command_for(kb_host_build *build, const char *words)
{
#ifdef __x86_64__
    const char *processor = "-march=native";
#else
    const char *processor = "-mcpu=native";
#endif
    return kb_cxx_command(build, kb_format(build->job->arena, "-O3 -fno-math-errno %s %s",
                                           build->job->target->bundled ? "" : processor, words));
}

static const char *stem_of(kb_job *job, size_t unit)
{
    return kb_format(job->arena, "kb_unit_%zu", unit);
}

static kb_error *start_preprocessing(kb_host_build *build, size_t unit, const kb_strings *folders)
{
    kb_job *job = build->job;
    const char *stem = stem_of(job, unit);
    kb_strings command =
        command_for(build, kb_format(job->arena, "-E -x c++ %s.cu -o %s.txt", stem, stem));
    KB_EACH (flag, build->include_flags) kb_add_argument(job, &command, *flag);
    KB_EACH (folder, *folders)
        kb_add_argument(job, &command, kb_format(job->arena, "-isystem%s", *folder));
    return kb_job_start(job, &command);
}

static kb_error *start_compiling(kb_host_build *build, size_t unit, kb_cache_entry *out_entry)
{
    kb_job *job = build->job;
    const char *stem = stem_of(job, unit);
    kb_bytes bytes;
    KB_TRY(kb_job_read(job, kb_format(job->arena, "%s.txt", stem), &bytes));
    const char *text = (const char *)bytes.data;
    kb_host_build_scan(build, unit, text, false);
    kb_strings command = command_for(
        build, kb_format(job->arena, "%s -pipe -c %s.ii -o %s.o",
                         kb_host_build_flags(build, kb_is_clang_output(text)), stem, stem));
    return kb_object_start(job, stem, text, &command, false, out_entry);
}

kb_error *kb_build_plain(kb_job *job)
{
    kb_host_build build;
    size_t units = job->program->snapshot.unit_count;
    kb_cache_entry *entries = kb_alloc(job->arena, units, sizeof *entries);
    kb_strings folders = kb_cuda_header_folders(job->arena, job->program, NULL, 0);
    KB_TRY(kb_host_build_begin(job, &build));
    KB_TRY(kb_emulated_provide_cuda_12(&build, &folders));
    for (size_t unit = 0; unit < units; unit++) KB_TRY(start_preprocessing(&build, unit, &folders));
    KB_TRY(kb_job_wait(job));
    KB_TRY(kb_host_build_start_guest(&build, "kb_guest/emulated/exports.cpp"));
    kb_progress_step(job, "compiling for the CPU", units);
    for (size_t unit = 0; unit < units; unit++)
        KB_TRY(start_compiling(&build, unit, &entries[unit]));
    KB_TRY(kb_job_wait(job));
    for (size_t unit = 0; unit < units; unit++)
        KB_TRY(kb_object_keep(job, stem_of(job, unit), &entries[unit]));
    KB_TRY(kb_host_build_read_objects(&build));
    job->binary.compiled_by = "C++";
    return kb_emulated_link(&build, &folders);
}
