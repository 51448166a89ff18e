/* Links host code with kernbind's own CUDA runtime. NVIDIA's runtime, driver and libraries are
 * never linked, since they would take host memory for a GPU's. */
#include "compile/emulated/emulated.h"
#include "compile/part_cache.h"

static const char API_HEADER[] = "cuda_runtime_api.h";

/* Starts compiling guest code to `object`, or takes that from the cache. `header` may be NULL. The
 * code only forwards to the core, so optimising it would slow a first load for nothing. */
static kb_error *start_cached(kb_host_build *build, kb_strings command, const char *object,
                              const char *header)
{
    kb_job *job = build->job;
    kb_add_words(job, &command,
                 kb_format(job->arena,
                           "-c -O0 -w -std=c++17 -fPIC -fvisibility=hidden "
                           "-ffunction-sections -DKB_EMULATED -o %s",
                           object));
    kb_guest_object pending = {object, kb_part_entry(job, true, &command)};
    kb_add_argument(job, &pending.dependencies, build->cxx.items[0]);
    if (header) kb_add_argument(job, &pending.dependencies, header);
    kb_add_argument(job, &build->linked, object);
    kb_bytes bytes;
    if (!kb_part_read(job, &pending.entry, &bytes, 1)) {
        KB_APPEND(job->arena, build->guest_objects, pending);
        return kb_job_start(job, &command);
    }
    const char *path;
    KB_TRY(kb_job_path(job, object, &path));
    return kb_os_write(path, bytes.data, bytes.size);
}

kb_error *kb_emulated_start_guest(kb_host_build *build, const char *source)
{
    return start_cached(build, kb_host_build_cxx(build, source), "kb_guest.o", NULL);
}

kb_error *kb_emulated_start_runtime(kb_host_build *build, const kb_strings *folders)
{
    kb_job *job = build->job;
    const char *folder = kb_folder_with(job->arena, folders, API_HEADER);
    if (!folder)
        return kb_errorf(KB_ERR_COMPILE,
                         "CUDA's headers were not found; install them with `pip "
                         "install 'kernbind[cu%d]'`",
                         KB_NEWEST_CUDA_MAJOR);
    kb_strings command = kb_host_build_cxx(build, "kb_guest/emulated/runtime.cpp");
    KB_EACH (each, *folders) kb_add_argument(job, &command, kb_format(job->arena, "-I%s", *each));
    build->has_own_runtime = true;
    return start_cached(build, command, "kb_runtime.o",
                        kb_format(job->arena, "%s/%s", folder, API_HEADER));
}

/* Waits for the guest code, and puts what was compiled in the cache. */
static kb_error *finish_guest(kb_host_build *build)
{
    kb_job *job = build->job;
    KB_TRY(kb_job_wait(job));
    KB_EACH (object, build->guest_objects) {
        kb_bytes bytes;
        KB_TRY(kb_job_read(job, object->name, &bytes));
        kb_part_write(job, &object->entry, &bytes, 1, &object->dependencies);
    }
    return NULL;
}

static bool looks_like_cuda(const char *symbol)
{
    return kb_name_in(symbol, "cuda* __cuda*") ||
           (kb_starts_with(symbol, "cu") && symbol[2] >= 'A' && symbol[2] <= 'Z');
}

/* Returns the symbol without the suffix of its variant for per-thread default streams. */
static const char *without_stream_suffix(kb_arena *arena, const char *symbol)
{
    bool has_suffix = kb_ends_with(symbol, "_ptsz") || kb_ends_with(symbol, "_ptds");
    return has_suffix ? kb_copy(arena, symbol, strlen(symbol) - strlen("_ptsz")) : symbol;
}

/* Whether CUDA's headers have the name. If not, it is from one of the user's libraries. */
static bool is_cudas(kb_job *job, const kb_strings *folders, const char *name)
{
    static const char *const headers[] = {API_HEADER, "cuda.h", "cuda_gl_interop.h",
                                          "cuda_egl_interop.h"};
    if (!job->program->libraries.count || kb_starts_with(name, "__cuda")) return true;
    for (size_t i = 0; i < KB_COUNT(headers); i++) {
        const char *folder = kb_folder_with(job->arena, folders, headers[i]);
        kb_bytes text = {0};
        if (folder)
            kb_error_free(kb_os_read(job->arena, kb_format(job->arena, "%s/%s", folder, headers[i]),
                                     SIZE_MAX / 4, &text));
        if (text.size && strstr((const char *)text.data, name)) return true;
    }
    return false;
}

static const char *feature_of(kb_arena *arena, const char *name)
{
    static const struct {
        const char *names, *feature;
    } features[] = {
        {"cudaGraphicsGL* cudaGL*", "sharing with OpenGL"},
        {"cudaGraphics*", "sharing with a graphics API"},
        {"cudaGraph* cudaStreamBeginCapture* cudaStreamEndCapture", "graphs made in C++"},
        {"cudaIpc* cudaMemPoolExport* cudaMemPoolImport*", "sharing with other processes"},
        {"cudaMallocMipmapped* cudaGetMipmapped* cudaFreeMipmapped*", "mipmaps"},
        {"cudaGetDriverEntryPoint*", "the driver API"},
        {"cuda* __cuda*", NULL},
        {"cu*", "the driver API"},
    };
    size_t row = 0;
    while (!kb_name_in(name, features[row].names)) row++;
    return features[row].feature ? kb_format(arena, "%s (%s)", features[row].feature, name) : name;
}

/* Defines each of CUDA's symbols that the objects import and the runtime lacks. Left undefined, one
 * could bind to a real runtime that a framework has loaded. */
static kb_error *define_the_rest(kb_host_build *build, const kb_strings *folders)
{
    kb_job *job = build->job;
    kb_arena *arena = job->arena;
    kb_text text = kb_text_new(arena);
    kb_elf runtime;
    KB_TRY(kb_job_read_elf(job, "kb_runtime.o", &runtime));
    KB_EACH (import, job->binary.interface.imports) {
        if ((import->flags & KB_IMPORT_STATE) || !looks_like_cuda(import->name) ||
            kb_elf_symbol_named(&runtime, import->name))
            continue;
        const char *name = kb_starts_with(import->name, "__cudaRegisterLinkedBinary")
                               ? "kb_guest_register_linked"
                               : without_stream_suffix(arena, import->name);
        if (kb_elf_symbol_named(&runtime, name))
            kb_add_argument(job, &build->linked,
                            kb_format(arena, "-Wl,--defsym=%s=%s", import->name, name));
        else if (is_cudas(job, folders, name))
            kb_text_printf(&text,
                           "int %s() { return kb_guest_refuse(\"%s\", "
                           "__builtin_return_address(0)); }\n",
                           import->name, feature_of(arena, name));
    }
    if (!text.size) return NULL;
    KB_TRY(kb_job_write(
        job, "kb_refused.cpp",
        kb_format(arena, "extern \"C\" {\nint kb_guest_refuse(const char *, const void *);\n%s}\n",
                  text.data)));
    kb_strings command = kb_host_build_cxx(build, "-c -w -fPIC -fvisibility=hidden kb_refused.cpp");
    kb_add_argument(job, &build->linked, "kb_refused.o");
    return kb_job_run(job, &command);
}

kb_error *kb_emulated_link(kb_host_build *build, const kb_strings *folders)
{
    kb_job *job = build->job;
    KB_EACH (import, job->binary.interface.imports)
        if (!build->has_own_runtime && !(import->flags & KB_IMPORT_STATE) &&
            ((looks_like_cuda(import->name) && folders->count) ||
             kb_equal(import->name, "kb_guest_withhold")))
            KB_TRY(kb_emulated_start_runtime(build, folders));
    KB_TRY(finish_guest(build));
    if (build->has_own_runtime) KB_TRY(define_the_rest(build, folders));
    kb_strings libraries = {0};
    KB_EACH (name, job->program->libraries)
        if (!kb_name_in(*name, KB_NVIDIA_LIBRARIES) &&
            !kb_nvidia_stem(job->arena, kb_file_name(*name)))
            kb_add_argument(job, &libraries, *name);
    return kb_host_build_finish(build, "", &libraries);
}
