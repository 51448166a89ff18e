/* Compiles a source with nvcc. For a GPU, the link puts guest/cuda/hooks.cpp in front of the CUDA
 * runtime. Kernels are described from the DWARF of their host stubs. */
#include "compile/emulated/emulated.h"
#include "compile/host/cuda_link.h"
#include "compile/host/nvcc_steps.h"
#include "compile/kernel_traits.h"
#include "compile/late_build.h"
#include "compile/progress.h"

static bool is_relocatable(const kb_job *job)
{
    return job->links_device_code ||
           kb_program_option(job->program, "-rdc=true --relocatable-device-code=true");
}

/* Returns a command with the job's targets, and none of the user's options. */
static kb_strings bare_command(kb_host_build *build, const char *nvcc, const char *words)
{
    kb_job *job = build->job;
    const kb_program *program = job->program;
    kb_strings command = {0};
    kb_add_argument(job, &command, nvcc);
    kb_add_words(job, &command, words);
    kb_strings targets = {0};
    if (!kb_program_option(program, KB_ARCHITECTURE_OPTIONS))
        kb_add_words(job, &targets, job->binary.target);
    KB_EACH (target, targets) {
        const char *arch = kb_job_architecture(job, *target);
        kb_add_argument(job, &command,
                        kb_format(job->arena, "-gencode=arch=compute_%s,code=%s_%s", arch,
                                  kb_target_is_ptx(*target) ? "compute" : "sm", arch));
    }
    return command;
}

static kb_strings command_for(kb_host_build *build, const char *nvcc, const char *words)
{
    kb_job *job = build->job;
    const kb_program *program = job->program;
    kb_strings command = bare_command(build, nvcc, words);
    if (!kb_program_option(program, "-std* --std*"))
        kb_add_argument(job, &command, build->uses_framework ? "-std=c++20" : "-std=c++17");
    if (!kb_program_option(program, "-O*")) kb_add_argument(job, &command, "-O2");
    KB_EACH (option, program->options) kb_add_argument(job, &command, *option);
    return command;
}

static kb_strings compile_command(kb_host_build *build, const char *nvcc, size_t unit)
{
    kb_job *job = build->job;
    kb_strings command = command_for(
        build, nvcc,
        kb_format(job->arena, "-w %s --expt-relaxed-constexpr -c kb_unit_%zu.cu -o kb_unit_%zu.o",
                  kb_unit_is_for_host_compiler(job, unit) ? "-x c++ -Xcompiler=-save-temps"
                                                          : "--keep -Xptxas=-v",
                  unit, unit));
    if (job->outline.has_device_lambda) kb_add_argument(job, &command, "--extended-lambda");
    if (job->has_torch_macros) kb_add_words(job, &command, KB_TORCH_MACROS);
    if (kb_job_wants_lines(job, kb_toolchain_choose(job, KB_NVCC)->version) &&
        !kb_program_option(job->program, "-lineinfo --generate-line-info"))
        kb_add_argument(job, &command, "-lineinfo");
    if (job->target->is_checked) kb_add_words(job, &command, "-G " KB_CHECKED_OPTIONS);
    if (job->links_device_code && !kb_program_option(job->program, "-rdc* --relocatable*"))
        kb_add_argument(job, &command, "-rdc=true");
    const char *host = kb_os_variable("NVCC_CCBIN");
    bool is_clang = host && strstr(host, "clang");
    KB_EACH (option, job->program->options) is_clang = is_clang || strstr(*option, "clang");
    kb_strings flags = {0};
    kb_add_words(job, &flags, kb_host_build_flags(build, is_clang));
    KB_EACH (flag, flags)
        kb_add_argument(job, &command, kb_format(job->arena, "-Xcompiler=%s", *flag));
    KB_EACH (flag, build->include_flags)
        kb_add_argument(job, &command,
                        kb_equal(*flag, "-iquote") /* nvcc has no -iquote. */
                            ? kb_format(job->arena, "-Xcompiler=-iquote,%s", *++flag)
                            : *flag);
    return command;
}

/* Starts compiling the kernel behind a Tensor's arithmetic, if the host code may need it. Of the
 * user's options it gets only the targets and the host compiler, so fast math does not change it.
 */
static kb_error *start_step_kernel(kb_host_build *build, const char *nvcc)
{
    kb_job *job = build->job;
    if (!kb_needs_step_kernel(job)) return NULL;
    kb_strings command = bare_command(
        build, nvcc,
        "-w -std=c++17 -O2 -Xcompiler=-fPIC -c kb_guest/pytorch/kb_steps.cu -o kb_steps.o");
    bool is_value = false;
    KB_EACH (option, job->program->options) {
        bool is_kept = kb_name_in(*option, KB_ARCHITECTURE_OPTIONS
                                  " -code* --gpu-code* -ccbin* --compiler-bindir* "
                                  "-allow-unsupported* --allow-unsupported*");
        if (is_kept || (is_value && **option != '-')) kb_add_argument(job, &command, *option);
        is_value = is_kept;
    }
    kb_add_argument(job, &build->linked, "kb_steps.o");
    return kb_job_start(job, &command);
}

static kb_error *link_device_code(kb_host_build *build, const char *nvcc)
{
    kb_job *job = build->job;
    /* Without --ignore-host-info, kernels and variables that no host code names are dropped. */
    kb_strings command = command_for(
        build, nvcc, "-dlink -Xnvlink=--ignore-host-info -Xcompiler=-fPIC -o kb_device.o");
    for (size_t unit = 0; unit < job->program->snapshot.unit_count; unit++)
        kb_add_argument(job, &command, kb_format(job->arena, "kb_unit_%zu.o", unit));
    kb_add_argument(job, &build->linked, "kb_device.o");
    return kb_job_run(job, &command);
}

/* Finds the CUDA runtime's folder. The nvcc on PATH may be a script, so look first beside the
 * cuda_runtime.h that nvcc read. That may be the user's own copy, so then try the toolkits. */
static kb_error *find_library_folder(kb_job *job, const char *preprocessed, const char **out)
{
    const kb_tool *nvcc = kb_toolchain_choose(job, KB_NVCC);
    const char *end = strstr(preprocessed, "/cuda_runtime.h\""), *start = end;
    while (start && start > preprocessed && start[-1] != '"') start--;
    kb_strings folders = {0}, others = kb_tool_header_folders(job, nvcc);
    if (end && *start == '/')
        kb_add_argument(job, &folders, kb_copy(job->arena, start, (size_t)(end - start)));
    KB_EACH (folder, others) kb_add_argument(job, &folders, *folder);
    if ((*out = kb_cuda_runtime_folder(job, nvcc, &folders))) return NULL;
    return kb_errorf(KB_ERR_COMPILE,
                     "CUDA's runtime library is not beside nvcc's headers; install the "
                     "CUDA runtime's development package");
}

/* Reads the PTX files that nvcc kept: one for each unit and architecture. */
static kb_error *read_ptx(kb_job *job, kb_ptx_files *out)
{
    static const char prefix[] = "kb_unit_";
    kb_strings names = kb_os_list_folder(job->arena, job->folder);
    *out = (kb_ptx_files){0};
    for (size_t unit = 0; unit < job->program->snapshot.unit_count; unit++)
        KB_EACH (name, names) {
            if (!kb_starts_with(*name, kb_format(job->arena, "%s%zu.", prefix, unit)) ||
                !kb_ends_with(*name, ".ptx"))
                continue;
            kb_bytes text;
            KB_TRY(kb_job_read(job, *name, &text));
            KB_APPEND(job->arena, *out, {unit, (const char *)text.data, *name});
        }
    return NULL;
}

/* `first_child` is the index in job->children of the command that compiled the first unit. */
static kb_error *read_device_code(kb_job *job, size_t first_child)
{
    kb_text all = kb_text_new(job->arena), logs = kb_text_new(job->arena);
    kb_ptx_files files;
    KB_TRY(read_ptx(job, &files));
    KB_EACH (file, files) kb_text_put(&all, file->text);
    for (size_t unit = 0; unit < job->program->snapshot.unit_count; unit++) {
        kb_bytes log;
        KB_TRY(kb_job_read(job, job->children.items[first_child + unit].log, &log));
        kb_text_add(&logs, log.data, log.size);
    }
    kb_note_kernels(job, all.data, logs.data);
    kb_list_device_symbols(job, &files, NULL);
    if (job->target->is_emulated) kb_emulated_keep_ptx(job, &files);
    return NULL;
}

/* Checks that a bundle's PTX assembles, which nvcc before CUDA 13 does not do. An instruction that
 * only an architecture such as sm_90a has would otherwise fail at load, on every later GPU. */
static kb_error *validate_stored_ptx(kb_job *job, const kb_tool *nvcc)
{
    kb_strings targets = {0};
    kb_ptx_files files;
    if (nvcc->version >= 13000 || !job->target->bundled || !job->target->is_gpu) return NULL;
    kb_add_words(job, &targets, job->binary.target);
    KB_TRY(read_ptx(job, &files));
    KB_EACH (target, targets) {
        int number = kb_target_capability(*target);
        if (!kb_target_is_ptx(*target) || !kb_capability_stands_alone(number)) continue;
        KB_EACH (file, files) {
            if (!strstr(file->text, kb_format(job->arena, ".target sm_%d\n", number))) continue;
            kb_strings command = {0};
            kb_add_argument(job, &command, nvcc->path);
            kb_add_words(job, &command,
                         kb_format(job->arena,
                                   "-w -cubin -rdc=true -Xptxas=-O0 -arch=sm_%d %s -o %s.tried",
                                   number, file->name, file->name));
            KB_TRY(kb_job_start(job, &command));
        }
    }
    return kb_job_wait(job);
}

/* Runs a late build's steps from `nvcc --dryrun`, pausing to rewrite the PTX: see late_device.c. */
static kb_error *run_steps(kb_job *job, size_t first_child)
{
    kb_ptx_files files;
    KB_TRY(kb_nvcc_run_steps(job, first_child, KB_NVCC_TO_PTX));
    KB_TRY(read_ptx(job, &files));
    if (!files.count)
        return kb_errorf(KB_ERR_COMPILE,
                         "with these options nvcc writes no PTX, which an instance that is built "
                         "after loading needs; use or instantiate it in the source");
    if (kb_late_rewrite_ptx(job, &files))
        KB_EACH (file, files) KB_TRY(kb_job_write(job, file->name, file->text));
    return kb_nvcc_run_steps(job, first_child, KB_NVCC_FROM_PTX);
}

static kb_strings header_folders(kb_job *job)
{
    return kb_tool_header_folders(job, kb_toolchain_choose(job, KB_NVCC));
}

static kb_error *start_guest(kb_host_build *build)
{
    if (build->job->target->is_gpu)
        return kb_host_build_start_guest(build, "kb_guest/cuda/hooks.cpp");
    kb_strings folders = header_folders(build->job);
    KB_TRY(kb_emulated_start_guest(build, "kb_guest/emulated/exports.cpp"));
    return kb_emulated_start_runtime(build, &folders);
}

/* nvcc runs no assembler for the emulator, so this refuses what the assembler would. */
static kb_error *validate_emulated(kb_job *job)
{
    kb_ptx_files files;
    if (!job->target->is_emulated || is_relocatable(job)) return NULL;
    KB_TRY(read_ptx(job, &files));
    KB_EACH (file, files) KB_TRY(kb_emulated_validate_unit(job, file->text));
    return NULL;
}

static kb_error *compile_each(kb_host_build *build, const char *nvcc)
{
    kb_job *job = build->job;
    size_t first_child = job->children.count;
    for (size_t unit = 0; unit < job->program->snapshot.unit_count; unit++) {
        kb_strings command = compile_command(build, nvcc, unit);
        kb_add_argument(job, &command, "--dryrun");
        KB_TRY(kb_job_start(job, &command));
    }
    KB_TRY(kb_job_wait(job));
    /* Start this now, and only once, so that the dry runs do not wait for it. */
    if (!build->linked.count) KB_TRY(start_guest(build));
    if (kb_job_is_late(job)) return run_steps(job, first_child);
    kb_progress_step(job, "compiling with nvcc", job->program->snapshot.unit_count);
    for (size_t unit = 0; unit < job->program->snapshot.unit_count; unit++) {
        kb_strings command = compile_command(build, nvcc, unit);
        KB_TRY(kb_nvcc_start_overlapped(job, first_child, unit, &command));
    }
    return kb_job_wait(job);
}

/* Turns on the option that a failed compilation's log calls for. Returns whether to retry. */
static bool enable_missing_option(kb_job *job, const char *log)
{
    if (!job->outline.has_device_lambda && strstr(log, "--extended-lambda"))
        return job->outline.has_device_lambda = true;
    if (is_relocatable(job)) return false;
    return job->links_device_code = strstr(log, "separate compilation") ||
                                    strstr(log, "Unresolved extern function 'cuda") ||
                                    strstr(log, "Unresolved extern function '__cuda");
}

/* Compiles the units, and retries with any option that the errors call for, since macros can hide
 * device launches and lambdas' qualifiers from the lexer. Linking device code costs time and some
 * optimisations, so a single CUDA file is first tried without it. */
static kb_error *compile_units(kb_host_build *build, const char *nvcc, size_t *out_first_child)
{
    kb_job *job = build->job;
    size_t with_cuda = 0;
    for (size_t unit = 0; unit < job->program->snapshot.unit_count; unit++)
        with_cuda += !kb_unit_is_plain(job, unit);
    job->links_device_code = with_cuda > 1;
    for (;;) {
        kb_error *err = compile_each(build, nvcc);
        if (!err) err = validate_emulated(job);
        *out_first_child = job->children.count - job->program->snapshot.unit_count;
        if (!err || !enable_missing_option(job, kb_error_message(err))) return err;
        for (; err; err = kb_job_wait(job)) kb_error_free(err);
    }
}

kb_error *kb_build_with_nvcc(kb_job *job)
{
    const kb_tool *tool = kb_toolchain_choose(job, KB_NVCC);
    const char *nvcc = tool->path, *folder = NULL;
    if (!nvcc) return kb_toolchain_missing(job);
    kb_add_argument(job, &job->dependencies, nvcc);

    /* Build for all of a bundle's GPUs at once: each library would repeat the CUDA runtime. */
    kb_job_set_target(job, tool->targets);

    kb_host_build build;
    size_t units = job->program->snapshot.unit_count, first_child = 0;
    KB_TRY(kb_host_build_begin(job, &build));
    kb_strings folders = job->target->is_emulated ? header_folders(job) : (kb_strings){0};
    KB_TRY(kb_emulated_provide_cuda_12(&build, &folders));
    KB_TRY(compile_units(&build, nvcc, &first_child));
    KB_TRY(validate_stored_ptx(job, tool));
    for (size_t unit = 0; unit < units; unit++) {
        kb_bytes preprocessed;
        bool is_cxx = kb_unit_is_for_host_compiler(job, unit);
        const char *name = kb_format(job->arena, "kb_unit_%zu%s.ii", unit, is_cxx ? "" : ".cpp4");
        KB_TRY(kb_job_read(job, name, &preprocessed));
        if (job->target->is_gpu && !folder && (!is_cxx || unit == units - 1))
            KB_TRY(find_library_folder(job, (const char *)preprocessed.data, &folder));
        kb_host_build_scan(&build, unit, (const char *)preprocessed.data, false);
    }
    KB_TRY(kb_host_build_read_objects(&build));
    if (job->target->is_emulated) {
        KB_TRY(kb_emulated_link(&build, &folders));
        return read_device_code(job, first_child);
    }
    KB_TRY(start_step_kernel(&build, nvcc));
    if (is_relocatable(job)) KB_TRY(link_device_code(&build, nvcc));
    KB_TRY(kb_job_wait(job));

    if (is_relocatable(job)) kb_add_argument(job, &build.linked, "-lcudadevrt");
    KB_TRY(kb_cuda_link(&build, tool, folder, ""));
    return read_device_code(job, first_child);
}
