/* Provides Thrust, CUB and libcu++ (together, NVIDIA's CCCL) to the CPU back end.
 *
 * CUB always uses kernbind's stand-ins. libcu++ does too, unless the source needs Thrust or a
 * header with no stand-in. Then NVIDIA's headers are included, with CUDA's macros undefined. */
#include "compile/host/host_code.h"

/* Headers of libcu++ that the standard header of the same name can replace. */
static const char STANDARD[] =
    "cuda/std/array cuda/std/cassert cuda/std/cfloat cuda/std/climits cuda/std/cmath "
    "cuda/std/cstddef cuda/std/cstdint cuda/std/cstdlib cuda/std/tuple cuda/std/type_traits "
    "cuda/std/utility";
/* Stand-ins that clash with NVIDIA's headers. The others are kept, so that CPU kernels can wait. */
static const char *const CLASHING[] = {"cuda/functional", "cuda/std/functional", "cuda/std/limits"};

static bool has_stand_in(const char *header)
{
    for (const kb_guest_file *file = kb_guest_files; file->path; file++)
        if (kb_starts_with(file->path, "cpu/") && kb_equal(file->path + strlen("cpu/"), header))
            return true;
    return false;
}

/* Whether this is a Thrust or libcu++ header with no stand-in. libcu++'s names have no suffix. */
static bool needs_nvidia_header(const char *header)
{
    return kb_name_in(header, strchr(header, '.') ? "thrust/*" : "cuda/* nv/*") &&
           !has_stand_in(header);
}

static const char *find_folder(kb_job *job)
{
    kb_arena *arena = job->arena;
    kb_strings folders = {0}, installed = kb_cuda_header_folders(arena, job->program, NULL, 0);
    KB_EACH (folder, job->program->system_dirs) {
        KB_APPEND(arena, folders, *folder);
        KB_APPEND(arena, folders, kb_format(arena, "%s/cccl", *folder));
    }
    KB_EACH (folder, installed) KB_APPEND(arena, folders, *folder);
    KB_APPEND(arena, folders, "/usr/include");
    return kb_folder_with(arena, &folders, "thrust/version.h");
}

/* Puts NVIDIA's headers on the include path. Only their subfolders are symlinked, so that the rest
 * of the toolkit cannot hide the CPU's stand-ins. */
static kb_error *add_folder(kb_host_build *build, const char *folder)
{
    static const char *const parts[] = {"thrust", "cuda", "nv"};
    kb_job *job = build->job;
    const char *links;
    KB_TRY(kb_job_write(job, KB_SYSTEM_FOLDER_PREFIX "cccl/.keep", "")); /* Creates the folder. */
    KB_TRY(kb_job_path(job, KB_SYSTEM_FOLDER_PREFIX "cccl", &links));
    for (size_t i = 0; i < KB_COUNT(parts); i++)
        KB_TRY(kb_os_link_folder(kb_format(job->arena, "%s/%s", folder, parts[i]),
                                 kb_format(job->arena, "%s/%s", links, parts[i])));
    kb_add_words(job, &build->include_flags,
                 "-isystem " KB_SYSTEM_FOLDER_PREFIX
                 "cccl -DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP "
                 "-DLIBCUDACXX_ENABLE_HOST_NVFP16 -DCCCL_DISABLE_NVFP8_SUPPORT");
    return NULL;
}

static kb_error *write_wrapper(kb_job *job, const char *header)
{
    kb_text text = kb_text_new(job->arena);
    if (kb_starts_with(header, "thrust/")) kb_text_put(&text, "#include <kb_thrust.h>\n");
    if (!kb_name_in(header, "thrust/system/cuda/execution_policy.h thrust/system/cuda/pointer.h"))
        kb_text_printf(&text, "#include_next <%s>\n", header);
    return kb_host_build_stand_in_for_host(job, header, text.data);
}

/* Writes a header that fails with advice, but only if the preprocessor really includes it. */
static kb_error *write_missing(kb_job *job, const char *header)
{
    return kb_host_build_stand_in(
        job, header,
        kb_format(
            job->arena,
            "#error \"<%s> needs NVIDIA's headers for Thrust and libcu++, which were not "
            "found (looked in include_dirs, in CUDA toolkits, among the Python packages and in "
            "/usr/include); `pip install nvidia-cuda-cccl` provides them\"\n"
            "#include <%s is missing>\n",
            header, header));
}

kb_error *kb_cccl_provide(kb_host_build *build)
{
    kb_job *job = build->job;
    const kb_strings *headers = &job->program->snapshot.system_includes;
    bool is_needed = false;
    KB_EACH (header, *headers)
        is_needed |= needs_nvidia_header(*header) && !kb_name_in(*header, STANDARD);
    const char *folder = is_needed ? find_folder(job) : NULL;
    if (folder) KB_TRY(add_folder(build, folder));
    for (size_t i = 0; folder && i < KB_COUNT(CLASHING); i++)
        KB_TRY(write_wrapper(job, CLASHING[i]));

    KB_EACH (header, *headers) {
        if (kb_starts_with(*header, "cub/") && !has_stand_in(*header))
            KB_TRY(kb_host_build_stand_in(job, *header, "#include <cub/cub.cuh>\n"));
        if (!needs_nvidia_header(*header)) continue;
        if (folder)
            KB_TRY(write_wrapper(job, *header));
        else if (kb_name_in(*header, STANDARD))
            KB_TRY(
                kb_host_build_stand_in(job, *header,
                                       kb_format(job->arena, "#include <%s>\n#include <kb_std.h>\n",
                                                 kb_file_name(*header))));
        else
            KB_TRY(write_missing(job, *header));
    }
    return NULL;
}
