/* Runs the C++ compiler on a piece: to preprocess it as nvcc would, and to compile its host half.
 */
#include "compile/halves/halves.h"
#include "guest/table.h"

static kb_strings command_for(kb_halves *h, const kb_piece *piece, const char *words)
{
    const char *all = kb_format(h->job->arena, "-std=c++17 -O2 -w -fPIC %s", words);
    return piece->is_own ? kb_host_build_cxx(&h->build, all) : kb_cxx_command(&h->build, all);
}

static void add_versions(kb_job *job, int version, int arch, kb_strings *command)
{
    int major = version / 1000, minor = version % 1000 / 10;
    kb_add_words(
        job, command,
        kb_format(
            job->arena,
            "-D__NVCC__ -D__CUDACC_VER_MAJOR__=%d -D__CUDACC_VER_MINOR__=%d "
            "-D__CUDACC_VER_BUILD__=0 -D__CUDA_API_VER_MAJOR__=%d -D__CUDA_API_VER_MINOR__=%d "
            "-D__CUDA_ARCH_LIST__=%d0 -D__NVCC_DIAG_PRAGMA_SUPPORT__=1 "
            "-D__NV_NO_HOST_COMPILER_CHECK=1",
            major, minor, major, minor, arch));
}

#define AS_CUDA "-D__CUDACC__ -D__CUDACC_RELAXED_CONSTEXPR__ -include cuda_runtime.h"
#define FOR_HOST "-include kb_guest/cuda/kb_launch.h"

void kb_add_host_half_macros(kb_job *job, kb_strings *command)
{
    int version = kb_toolchain_choose(job, KB_NVRTC)->version;
    add_versions(job, version ? version : KB_OLDEST_CUDA, KB_CPU_ARCH / 10, command);
    kb_add_words(job, command, AS_CUDA " " FOR_HOST);
}

/* Adds the macros that nvcc defines. */
static void add_macros(kb_halves *h, const kb_piece *piece, bool for_device, kb_strings *command)
{
    kb_job *job = h->job;
    int arch = kb_target_capability(job->binary.target);
    add_versions(job, h->nvrtc->version, arch, command);
    if (!piece->is_cuda) return;
    kb_add_words(job, command, AS_CUDA);
    if (h->nvrtc->version >= 12080)
        kb_add_argument(job, command, "-D__CUDACC_DEVICE_ATOMIC_BUILTINS__=1");
    if (!piece->is_own && kb_program_option(job->program, "-G --device-debug"))
        kb_add_argument(job, command, "-D__CUDACC_DEBUG__");
    if (!piece->is_own &&
        (job->outline.has_device_lambda ||
         kb_program_option(job->program, "--extended-lambda --expt-extended-lambda")))
        kb_add_argument(job, command, "-D__CUDACC_EXTENDED_LAMBDA__");
    if (job->has_torch_macros) kb_add_words(job, command, KB_TORCH_MACROS);
    if (!for_device) {
        kb_add_words(job, command, FOR_HOST);
        return;
    }
    kb_add_words(
        job, command,
        kb_format(job->arena, "-dD -D__CUDA_ARCH__=%d0 -DCUDA_DOUBLE_MATH_FUNCTIONS", arch));
    if (!kb_ends_with(kb_job_architecture(job, job->binary.target), "a")) return;
    kb_add_argument(job, command, kb_format(job->arena, "-D__CUDA_ARCH_FEAT_SM%d_ALL", arch));
    if (h->nvrtc->version >= 12090)
        kb_add_words(job, command,
                     kb_format(job->arena,
                               "-D__CUDA_ARCH_SPECIFIC__=%d0 -D__CUDA_ARCH_FAMILY_SPECIFIC__=%d0",
                               arch, arch));
}

static const char *file_of(const kb_halves *h, const kb_piece *piece, const char *suffix)
{
    return kb_format(h->job->arena, "%s%s", piece->stem, suffix);
}

static kb_error *start_one(kb_halves *h, const kb_piece *piece, bool for_device)
{
    kb_job *job = h->job;
    kb_strings command =
        command_for(h, piece,
                    kb_format(job->arena, "-E -x c++ %s -o %s", piece->source,
                              file_of(h, piece, for_device ? ".device" : ".host")));
    add_macros(h, piece, for_device, &command);
    for (size_t i = 0; !piece->is_own && i < h->build.include_flags.count; i++)
        kb_add_argument(job, &command, h->build.include_flags.items[i]);
    const kb_strings *folders = kb_nvrtc_header_folders(job);
    KB_EACH (folder, *folders) { /* As nvcc passes them. */
        kb_add_argument(job, &command, kb_ends_with(*folder, "/cccl") ? "-isystem" : "-I");
        kb_add_argument(job, &command, *folder);
    }
    return kb_job_start(job, &command);
}

kb_error *kb_piece_start_preprocessing(kb_halves *h, const kb_piece *piece)
{
    KB_TRY(start_one(h, piece, false));
    return piece->has_device_half ? start_one(h, piece, true) : NULL;
}

kb_error *kb_piece_start_host(kb_halves *h, kb_piece *piece)
{
    kb_job *job = h->job;
    kb_bytes bytes;
    KB_TRY(kb_job_read(job, file_of(h, piece, ".host"), &bytes));
    const char *text = (const char *)bytes.data;
    kb_host_build scanned = h->build;
    scanned.decls = &piece->decls;
    kb_tokens tokens = kb_host_build_scan(&scanned, 0, text, true);
    kb_host_half half = kb_host_half_of(job->arena, text, &tokens);
    KB_TRY(kb_obstacle_error(job, half.obstacle));
    piece->has_instances = half.has_instances;
    kb_strings command =
        command_for(h, piece,
                    kb_format(job->arena, "%s -pipe -c %s.ii -o %s.o",
                              kb_host_build_flags(&h->build, kb_is_clang_output(text)), piece->stem,
                              piece->stem));
    return kb_object_start(job, piece->stem, half.text, &command, piece->is_own,
                           &piece->object_entry);
}

kb_error *kb_piece_finish_host(kb_halves *h, kb_piece *piece)
{
    kb_job *job = h->job;
    KB_TRY(kb_job_read_elf(job, file_of(h, piece, ".o"), &piece->object));
    KB_TRY(kb_object_keep(job, piece->stem, &piece->object_entry));
    KB_EACH (symbol, piece->object.symbols)
        if (!symbol->section &&
            kb_name_in(symbol->name, "threadIdx blockIdx blockDim gridDim warpSize"))
            return KB_NEEDS_NVCC("%s in host code", symbol->name);
    kb_piece_list_twins(job, piece);
    if (piece->twins.count && !piece->has_device_half)
        return KB_NEEDS_NVCC("device code that a C++ file gets from a system header");
    return NULL;
}

kb_error *kb_piece_read_device_text(kb_halves *h, kb_piece *piece)
{
    kb_job *job = h->job;
    const kb_snapshot *snapshot = &job->program->snapshot;
    kb_bytes bytes;
    KB_TRY(kb_job_read(job, file_of(h, piece, ".device"), &bytes));
    piece->device =
        kb_device_source_of(job->arena, snapshot,
                            kb_device_text_of(job->arena, snapshot, (const char *)bytes.data,
                                              kb_nvrtc_header_folders(job)));
    return NULL;
}
