/* Compiles a source with host code for a GPU. nvcc compiles, and the link puts guest/cuda/hooks.cpp
 * in front of the CUDA runtime. Kernels are described from the DWARF of their host stubs. */
#include "compile/host/nvcc_steps.h"
#include "compile/kernel_traits.h"
#include "compile/late_build.h"
#include "compile/toolchain.h"
#include "guest/cuda/wrapped.h"
#include "guest/table.h"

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
    /* As PyTorch's build does, hide half's operators. Only on a retry: other sources need them. */
    if (job->has_torch_macros)
        kb_add_words(job, &command,
                     "-D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF2_OPERATORS__ "
                     "-D__CUDA_NO_HALF_CONVERSIONS__ -D__CUDA_NO_BFLOAT16_CONVERSIONS__");
    if (kb_job_wants_lines(job, kb_toolchain_choose(job, KB_NVCC)->version) &&
        !kb_program_option(job->program, "-lineinfo --generate-line-info"))
        kb_add_argument(job, &command, "-lineinfo");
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
    bool is_needed = false;
    KB_EACH (import, job->binary.interface.imports)
        is_needed |= kb_equal(import->name, KB_GUEST_LAUNCHER) && !kb_job_is_late(job);
    if (!is_needed) return NULL;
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

static bool find_runtime_beside(kb_arena *arena, const char *headers, const char **out)
{
    static const char *const places[] = {"../lib", "../lib64", "../lib/" KB_MACHINE "-linux-gnu"};
    for (size_t i = 0; i < KB_COUNT(places); i++) {
        *out = kb_os_real_path(arena, kb_format(arena, "%s/%s", headers, places[i]));
        if (*out && kb_os_is_file(kb_format(arena, "%s/libcudart_static.a", *out))) return true;
    }
    return false;
}

/* Finds the CUDA runtime's folder. The nvcc on PATH may be a script, so look first beside the
 * cuda_runtime.h that nvcc read. That may be the user's own copy, so then try the toolkits. */
static kb_error *find_library_folder(kb_job *job, const char *preprocessed, const char **out)
{
    kb_arena *arena = job->arena;
    const char *end = strstr(preprocessed, "/cuda_runtime.h\""), *start = end;
    while (start && start > preprocessed && start[-1] != '"') start--;
    const char *read = end && *start == '/' ? kb_copy(arena, start, (size_t)(end - start)) : NULL;
    if (read && find_runtime_beside(arena, read, out)) return NULL;
    kb_strings others = kb_tool_header_folders(job, kb_toolchain_choose(job, KB_NVCC));
    KB_EACH (folder, others)
        if (find_runtime_beside(arena, *folder, out)) return NULL;
    return kb_errorf(KB_ERR_COMPILE, "libcudart_static.a is not beside nvcc's headers; install the "
                                     "CUDA runtime's development package");
}

/* Finds an NVIDIA library's path. Wheels have only libcublas.so.13, which -lcublas would miss. */
static const char *find_library(kb_job *job, const char *folder, const char *name)
{
    kb_os_library *driver = kb_equal(name, "cuda") ? kb_os_library_if_loaded("libcuda.so.1") : NULL;
    if (driver) return kb_copy_string(job->arena, kb_os_library_path(driver));
    const char *prefix = kb_format(job->arena, "lib%s.so", name);
    kb_strings files = kb_os_list_folder(job->arena, folder);
    KB_EACH (file, files)
        if (kb_starts_with(*file, prefix)) return kb_format(job->arena, "%s/%s", folder, *file);
    kb_strings located = kb_program_locate(job->arena, job->program, "library", name);
    int major = kb_toolchain_choose(job, KB_NVCC)->version / 1000;
    KB_EACH (path, located)
        if (kb_wheel_major(*path) == major) return *path;
    return located.count ? located.items[0] : NULL;
}

/* Links an empty libcuda.so.1, so that a bundle depends on the driver even if none is here. */
static kb_error *link_empty_driver(kb_host_build *build)
{
    kb_job *job = build->job;
    kb_strings command = kb_host_build_cxx(
        build, "-shared -nostdlib -Wl,-soname,libcuda.so.1 -o kb_driver.so kb_driver.cpp");
    kb_add_argument(job, &build->linked, "kb_driver.so");
    KB_TRY(kb_job_write(job, "kb_driver.cpp", ""));
    return kb_job_run(job, &command);
}

static const char *library_of(const char *symbol)
{
    static const char *const prefixes[] = {"cublasLt", "cublas", "cufft", "curand", "cusolver",
                                           "cusparse", "cudnn",  "nccl",  "nvrtc"};
    for (size_t i = 0; i < KB_COUNT(prefixes); i++)
        if (kb_starts_with(symbol, prefixes[i])) return prefixes[i];
    return kb_starts_with(symbol, "cu") && symbol[2] >= 'A' && symbol[2] <= 'Z' ? "cuda" : NULL;
}

/* Lists the libraries to link: the user's, and the NVIDIA libraries that the source calls. */
static kb_error *find_libraries(kb_host_build *build, const char *folder, kb_strings *found)
{
    kb_job *job = build->job;
    kb_strings wanted = {0};
    kb_map seen = {0};
    KB_EACH (name, job->program->libraries) kb_add_argument(job, &wanted, *name);
    KB_EACH (import, job->binary.interface.imports)
        if (library_of(import->name)) kb_add_argument(job, &wanted, library_of(import->name));
    KB_EACH (name, wanted) {
        if (kb_name_in(*name, "cudart* cudadevrt") || !kb_set_add(job->arena, &seen, *name))
            continue;
        if (job->target->bundled && kb_equal(*name, "cuda")) {
            KB_TRY(link_empty_driver(build));
            continue;
        }
        const char *library =
            kb_name_in(*name, KB_NVIDIA_LIBRARIES) ? find_library(job, folder, *name) : NULL;
        if (library || (size_t)(name - wanted.items) < job->program->libraries.count)
            kb_add_argument(job, found, library ? library : *name);
        else if (job->target->bundled) /* The bundle would never work. */
            return kb_errorf(KB_ERR_COMPILE,
                             "the source calls NVIDIA's %s, which was not found; install it, or "
                             "give its path in libraries=",
                             *name);
    }
    return NULL;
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
    return NULL;
}

/* Checks that a bundle's PTX assembles, which nvcc before CUDA 13 does not do. An instruction that
 * only an architecture such as sm_90a has would otherwise fail at load, on every later GPU. */
static kb_error *validate_stored_ptx(kb_job *job, const kb_tool *nvcc)
{
    kb_strings targets = {0};
    kb_ptx_files files;
    if (nvcc->version >= 13000 || !job->target->bundled) return NULL;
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
    if (!build->linked.count) KB_TRY(kb_host_build_start_guest(build, "kb_guest/cuda/hooks.cpp"));
    if (kb_job_is_late(job)) return run_steps(job, first_child);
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
    if (!job->has_torch_macros && strstr(log, "more than one") &&
        (strstr(log, "c10::Half") || strstr(log, "c10::BFloat16")))
        return job->has_torch_macros = true;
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
        *out_first_child = job->children.count - job->program->snapshot.unit_count;
        if (!err || !enable_missing_option(job, kb_error_message(err))) return err;
        for (; err; err = kb_job_wait(job)) kb_error_free(err);
    }
}

/* Links a private CUDA runtime, so that a module has its own last error and version. Late builds
 * use the first build's runtime. CUDA 12's static runtime ignores code that is registered after it
 * has started, so with CUDA 12 a module gets its own copy of the shared runtime instead. */
static kb_error *link_runtime(kb_host_build *build, const kb_tool *nvcc, const char *folder)
{
    kb_job *job = build->job;
    bool is_shared = kb_job_is_late(job) ? job->first_build->runtime != NULL
                                         : nvcc->version < 13000 && !job->target->bundled;
    if (!is_shared) {
        if (!kb_job_shares_host_code(job))
            kb_add_words(job, &build->linked, "-lcudart_static -lrt -lpthread -ldl");
        return NULL;
    }
    const char *path = kb_job_is_late(job) ? job->first_build->runtime
                                           : kb_format(job->arena, "%s/libcudart.so.12", folder);
    kb_bytes bytes;
    kb_elf runtime;
    KB_TRY(kb_os_read(job->arena, path, SIZE_MAX / 4, &bytes));
    KB_TRY(kb_elf_parse(job->arena, bytes, &runtime));
    KB_EACH (symbol, runtime.dynamic_symbols)
        if (symbol->section) *kb_map_at(job->arena, &build->in_runtime, symbol->name) = symbol;
    kb_add_argument(job, &build->linked, path);
    kb_add_argument(job, &job->dependencies, path);
    job->binary.runtime = path;
    return NULL;
}

kb_error *kb_build_with_nvcc(kb_job *job)
{
    const kb_tool *tool = kb_toolchain_choose(job, KB_NVCC);
    const char *nvcc = tool->path, *folder = NULL;
    if (!nvcc) return kb_toolchain_missing(job);
    kb_add_argument(job, &job->dependencies, nvcc);

    /* Build for all of a bundle's GPUs at once: each library would repeat the CUDA runtime. */
    job->binary.target = tool->targets;

    kb_host_build build;
    size_t units = job->program->snapshot.unit_count, first_child = 0;
    KB_TRY(kb_host_build_begin(job, &build));
    KB_TRY(compile_units(&build, nvcc, &first_child));
    KB_TRY(validate_stored_ptx(job, tool));
    for (size_t unit = 0; unit < units; unit++) {
        kb_bytes preprocessed;
        bool is_cxx = kb_unit_is_for_host_compiler(job, unit);
        const char *name = kb_format(job->arena, "kb_unit_%zu%s.ii", unit, is_cxx ? "" : ".cpp4");
        KB_TRY(kb_job_read(job, name, &preprocessed));
        if (!folder && (!is_cxx || unit == units - 1))
            KB_TRY(find_library_folder(job, (const char *)preprocessed.data, &folder));
        kb_host_build_scan(&build, unit, (const char *)preprocessed.data, false);
    }
    KB_TRY(kb_host_build_read_objects(&build));
    KB_TRY(start_step_kernel(&build, nvcc));
    if (is_relocatable(job)) KB_TRY(link_device_code(&build, nvcc));
    KB_TRY(kb_job_wait(job));

    kb_add_argument(job, &build.linked, kb_format(job->arena, "-L%s", folder));
    if (is_relocatable(job)) kb_add_argument(job, &build.linked, "-lcudadevrt");
    KB_TRY(link_runtime(&build, tool, folder));
    kb_strings libraries = {0};
    KB_TRY(find_libraries(&build, folder, &libraries));
    KB_TRY(kb_host_build_finish(&build, KB_CUDA_WRAPPED, &libraries));
    return read_device_code(job, first_child);
}
