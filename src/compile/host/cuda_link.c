#include "compile/host/cuda_link.h"

#include "compile/late_build.h"
#include "guest/cuda/wrapped.h"
#include "guest/table.h"

static bool uses_shared_runtime(const kb_job *job, int major)
{
    return major < 13 && !job->target->bundled;
}

const char *kb_cuda_runtime_folder(kb_job *job, const kb_tool *tool,
                                   const kb_strings *header_folders)
{
    static const char *const places[] = {"../lib", "../lib64", "../lib/" KB_MACHINE "-linux-gnu"};
    kb_arena *arena = job->arena;
    const char *file =
        uses_shared_runtime(job, tool->version / 1000) ? "libcudart.so.12" : "libcudart_static.a";
    KB_EACH (headers, *header_folders)
        for (size_t i = 0; i < KB_COUNT(places); i++) {
            const char *folder =
                kb_os_real_path(arena, kb_format(arena, "%s/%s", *headers, places[i]));
            if (folder && kb_os_is_file(kb_format(arena, "%s/%s", folder, file))) return folder;
        }
    return NULL;
}

/* Finds an NVIDIA library's path. Wheels have only libcublas.so.13, which -lcublas would miss. */
static const char *find_library(kb_job *job, int major, const char *folder, const char *name)
{
    kb_os_library *driver = kb_equal(name, "cuda") ? kb_os_library_if_loaded("libcuda.so.1") : NULL;
    if (driver) return kb_copy_string(job->arena, kb_os_library_path(driver));
    const char *prefix = kb_format(job->arena, "lib%s.so", name);
    kb_strings files = kb_os_list_folder(job->arena, folder);
    KB_EACH (file, files)
        if (kb_starts_with(*file, prefix)) return kb_format(job->arena, "%s/%s", folder, *file);
    kb_strings located = kb_program_locate(job->arena, job->program, "library", name);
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
static kb_error *find_libraries(kb_host_build *build, int major, const char *folder,
                                kb_strings *found)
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
            kb_name_in(*name, KB_NVIDIA_LIBRARIES) ? find_library(job, major, folder, *name) : NULL;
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

/* Links a private CUDA runtime, so that a module has its own last error and version. Late builds
 * use the first build's runtime. CUDA 12's static runtime ignores code that is registered after it
 * has started, so with CUDA 12 a module gets its own copy of the shared runtime instead. */
static kb_error *link_runtime(kb_host_build *build, int major, const char *folder)
{
    kb_job *job = build->job;
    bool is_shared =
        kb_job_is_late(job) ? job->first_build->runtime != NULL : uses_shared_runtime(job, major);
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

kb_error *kb_cuda_link(kb_host_build *build, const kb_tool *tool, const char *folder,
                       const char *wrapped)
{
    kb_job *job = build->job;
    kb_strings libraries = {0};
    kb_add_argument(job, &build->linked, kb_format(job->arena, "-L%s", folder));
    KB_TRY(link_runtime(build, tool->version / 1000, folder));
    KB_TRY(find_libraries(build, tool->version / 1000, folder, &libraries));
    return kb_host_build_finish(build, kb_format(job->arena, "%s %s", KB_CUDA_WRAPPED, wrapped),
                                &libraries);
}

bool kb_needs_step_kernel(const kb_job *job)
{
    KB_EACH (import, job->binary.interface.imports)
        if (kb_equal(import->name, KB_GUEST_LAUNCHER)) return !kb_job_is_late(job);
    return false;
}
