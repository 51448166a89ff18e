/* The steps of a host build before compiling: writing the files, and setting the include path. */
#include "compile/host/host_code.h"

#include "compile/emulated/emulated.h"
#include "compile/host/stand_ins.h"
#include "compile/late_build.h"
#include "compile/macro_includes.h"
#include "compile/variable_traits.h"

/* Returns edits that mark a file's functions and variables as used. An optimiser cannot see calls
 * from Python, so it would drop a function or change its calling convention. */
static kb_edits mark_as_used(kb_job *job, size_t file)
{
    kb_edits edits = {0};
    const kb_token *last = NULL;
    kb_emulated_mark_kernel_ends(job, file, &edits);
    if (!job->program->snapshot.files.items[file].is_own) return edits;
    KB_EACH (decl, job->outline.decls) {
        if (decl->first->file != file) continue;
        if (decl->kind == KB_DECL_FUNCTION && !(decl->flags & (KB_DECL_TEMPLATE | KB_DECL_GLOBAL)))
            kb_keep_statics(job, decl, &edits);
        if (job->stand_ins.are_used) kb_stand_ins_export(job, decl, &edits);
        if (!decl->keep_at || decl->keep_at == last) continue;
        if (decl->flags & (KB_DECL_TEMPLATE | KB_DECL_CONSTEXPR | KB_DECL_SHARED | KB_DECL_GLOBAL))
            continue;
        if (decl->kind != KB_DECL_VARIABLE &&
            (decl->flags & (KB_DECL_DEFINED | KB_DECL_DEVICE)) != KB_DECL_DEFINED)
            continue;
        kb_edit_insert(job->arena, &edits, decl->keep_at->text, "__attribute__((used)) ");
        if (job->separates_variables && kb_is_files_own_variable(job, decl))
            kb_edit_insert(job->arena, &edits, decl->keep_at->text, "static ");
        last = decl->keep_at;
    }
    return edits;
}

/* Adds an include folder as a plainly named symlink: nvcc's shell would garble an unusual path. */
static kb_error *add_folder(kb_host_build *build, const char *flag, const char *folder,
                            bool is_users)
{
    kb_job *job = build->job;
    const char *name = kb_format(job->arena, "%s%zu",
                                 is_users ? KB_USER_FOLDER_PREFIX : KB_SYSTEM_FOLDER_PREFIX,
                                 build->include_flags.count),
               *link;
    KB_TRY(kb_job_path(job, name, &link));
    kb_add_argument(job, &build->include_flags, flag);
    kb_add_argument(job, &build->include_flags, name);
    return kb_os_link_folder(folder, link);
}

static bool names_framework(const kb_snapshot *snapshot)
{
    KB_EACH (header, snapshot->system_includes)
        if (kb_is_framework_header(*header)) return true;
    return false;
}

static kb_error *add_framework_folders(kb_host_build *build, const char *header, kb_map *added)
{
    kb_job *job = build->job;
    if (!kb_is_framework_header(header)) return NULL;
    kb_strings folders = kb_framework_folders(job, header);
    KB_EACH (folder, folders) {
        if (kb_set_add(job->arena, added, *folder))
            KB_TRY(add_folder(build, "-isystem", *folder, false));
        build->uses_framework = true;
    }
    return NULL;
}

/* Makes the cache entry depend on a searched folder, where a new header could change the build. */
static void depend_on_folder(kb_job *job, const char *folder)
{
    kb_add_argument(job, &job->dependencies, folder);
    KB_EACH (name, job->program->snapshot.system_includes)
        kb_add_argument(job, &job->dependencies, kb_format(job->arena, "%s/%s", folder, *name));
}

static void depend_on_search_path(kb_job *job)
{
    const char *lists[] = {kb_os_variable("CPATH"), kb_os_variable("CPLUS_INCLUDE_PATH"),
                           "/usr/local/include:/usr/include"};
    for (size_t i = 0; i < KB_COUNT(lists); i++) {
        kb_strings folders = kb_split(job->arena, lists[i], ':');
        KB_EACH (folder, folders)
            if (**folder == '/') depend_on_folder(job, *folder);
    }
    KB_EACH (folder, job->program->include_dirs)
        kb_add_argument(job, &job->dependencies, *folder); /* Its headers are in the snapshot. */
    KB_EACH (folder, job->program->system_dirs) depend_on_folder(job, *folder);
}

/* Lets `#include NAME` find the headers beside the original files, since compilers read copies.
 * -iquote hides them from `#include <...>`, so a project's time.h cannot replace the system's. */
static kb_error *add_own_folders(kb_host_build *build)
{
    kb_job *job = build->job;
    const kb_snapshot *snapshot = &job->program->snapshot;
    kb_map added = {0};
    for (size_t i = 0; snapshot->is_partial && i < snapshot->files.count; i++) {
        const kb_source_file *file = &snapshot->files.items[i];
        /* Always add a unit's folder: pickles from kernbind 0.1 find -include headers there. */
        if (i >= snapshot->unit_count && !kb_source_searches_its_folder(file)) continue;
        if (!kb_set_add(job->arena, &added, file->folder)) continue;
        kb_add_argument(job, &job->dependencies, file->folder);
        KB_TRY(add_folder(build, "-iquote", file->folder, true));
    }
    return NULL;
}

/* PyTorch up to 2.6 on PyPI uses the old ABI of std::string, which is mangled as Ss. */
static bool has_pytorch_of_old_abi(kb_arena *arena, const char *folder)
{
    static const char symbol[] = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs";
    kb_bytes bytes = {0};
    kb_error_free(kb_os_read(arena, kb_format(arena, "%s/libc10.so", folder), SIZE_MAX, &bytes));
    return bytes.size && memmem(bytes.data, bytes.size, symbol, sizeof symbol);
}

/* A source that links PyTorch uses its real streams and errors, and must match its C++ ABI. */
static void add_pytorch_macros(kb_host_build *build)
{
    kb_job *job = build->job;
    KB_EACH (name, job->program->libraries) {
        if (!kb_is_pytorch_library(*name)) continue;
        bool is_old =
            **name == '/' && has_pytorch_of_old_abi(job->arena, kb_folder_of(job->arena, *name));
        KB_EACH (folder, job->program->library_dirs)
            is_old = is_old || has_pytorch_of_old_abi(job->arena, *folder);
        kb_add_argument(job, &build->include_flags, "-DKB_LINKS_PYTORCH");
        if (is_old) kb_add_argument(job, &build->include_flags, "-D_GLIBCXX_USE_CXX11_ABI=0");
        return;
    }
}

static kb_error *add_folders(kb_host_build *build)
{
    const kb_program *program = build->job->program;
    const kb_snapshot *snapshot = &program->snapshot;
    kb_map added = {0};
    depend_on_search_path(build->job);
    KB_TRY(add_own_folders(build));
    KB_EACH (folder, program->include_dirs) KB_TRY(add_folder(build, "-I", *folder, true));
    if (build->job->target->is_emulated && !program->prebuilt) /* Before the toolkit's own. */
        kb_add_words(build->job, &build->include_flags, "-I kb_guest/libraries");
    kb_add_words(build->job, &build->include_flags, "-isystem kb_guest/windows");
    if (build->job->stand_ins.are_used) {
        KB_TRY(kb_stand_ins_provide(build));
    } else if (names_framework(snapshot)) {
        kb_add_words(build->job, &build->include_flags, "-isystem kb_guest/frameworks");
        add_pytorch_macros(build);
        KB_EACH (header, snapshot->system_includes)
            KB_TRY(add_framework_folders(build, *header, &added));
    }
    KB_EACH (folder, program->system_dirs) KB_TRY(add_folder(build, "-isystem", *folder, false));
    return NULL;
}

static bool has_device_code(const kb_snapshot *snapshot, size_t file, bool *seen)
{
    static const char *const marks[] = {"__global__",  "__device__", "__host__", "__constant__",
                                        "__managed__", "__CUDA",     "<<<"};
    if (seen[file]) return false;
    seen[file] = true;
    for (size_t i = 0; i < KB_COUNT(marks); i++)
        if (strstr(snapshot->files.items[file].text, marks[i])) return true;
    KB_EACH (include, snapshot->files.items[file].includes)
        if (has_device_code(snapshot, include->file, seen)) return true;
    return false;
}

/* Whether a C++ file gets its kernels from NVIDIA's templates. */
static bool uses_algorithms(const kb_job *job, size_t unit)
{
    const char *text = job->program->snapshot.files.items[unit].text;
    return job->target->is_emulated && (strstr(text, "<thrust/") || strstr(text, "<cub/"));
}

bool kb_unit_is_plain(kb_job *job, size_t unit)
{
    const kb_snapshot *snapshot = &job->program->snapshot;
    const char *suffix = strrchr(snapshot->files.items[unit].path, '.');
    bool *seen = kb_alloc(job->arena, snapshot->files.count, sizeof *seen);
    return suffix && kb_name_in(suffix, ".cpp .cc .cxx .c") &&
           (kb_program_is_drop_in(job->program) ||
            (!has_device_code(snapshot, unit, seen) && !uses_algorithms(job, unit)));
}

/* An anchor kernel goes in each CUDA file, or in the first file if none is CUDA. */
bool kb_unit_has_anchor(kb_job *job, size_t unit)
{
    size_t first = 0, count = job->program->snapshot.unit_count;
    while (first < count && kb_unit_is_plain(job, first)) first++;
    return job->target->is_gpu && !job->target->bundled && !job->program->prebuilt &&
           (first < count ? !kb_unit_is_plain(job, unit) : unit == 0);
}

bool kb_unit_has_device_half(kb_job *job, size_t unit)
{
    return job->target->is_emulated ? !kb_unit_is_plain(job, unit) : kb_unit_has_anchor(job, unit);
}

bool kb_unit_is_for_host_compiler(kb_job *job, size_t unit)
{
    if (job->target->is_emulated) return kb_unit_is_plain(job, unit);
    return job->stand_ins.are_used && !kb_job_is_late(job) && kb_unit_is_plain(job, unit) &&
           !kb_unit_has_anchor(job, unit);
}

/* Returns the text that precedes a unit. As with nvcc, a plain C++ file does not get CUDA's header,
 * so it may define its own `uchar4` or `umin`. */
static const char *prelude_for(kb_job *job, size_t unit)
{
    return kb_format(
        job->arena, "%s%s%s%s%s", kb_unit_is_plain(job, unit) ? "" : "#include <cuda_runtime.h>\n",
        kb_unit_is_for_host_compiler(job, unit)
            ? "#undef __CUDACC__\n#undef __CUDA_ARCH__\n#undef __NVCC__\n"
            : "",
        job->stand_ins.are_used ? "#define KB_EXPORT(...)\n" : "",
        /* Before gcc 13, most standard headers included this one, and older sources rely on it. */
        job->stand_ins.include_all_standard ? "#include <cstdint>\n" : "",
        kb_unit_has_anchor(job, unit)
            ? kb_format(job->arena, "extern \"C\" __global__ void " KB_ANCHOR_KERNEL "%zu() {}\n",
                        unit)
            : "");
}

kb_error *kb_host_build_begin(kb_job *job, kb_host_build *out)
{
    kb_arena *arena = job->arena;
    const kb_snapshot *snapshot = &job->program->snapshot;
    *out = (kb_host_build){job, kb_find_cxx(arena),
                           .decls = kb_alloc(arena, snapshot->unit_count, sizeof(kb_decls))};
    if (!out->cxx.count)
        return kb_errorf(
            KB_ERR_COMPILE,
            "no C++ compiler was found (looked for %s); install g++ or clang++, or set CXX",
            kb_os_variable("CXX") ? kb_os_variable("CXX") : "c++, g++ and clang++ on PATH");
    kb_add_argument(job, &job->dependencies, out->cxx.items[0]);

    job->stand_ins.are_used = kb_stand_ins_suit(job);
    const char *unused =
        kb_format(arena, "nvrtc/* %s %s %s", job->target->is_gpu ? "emulated/* libraries/*" : "",
                  job->stand_ins.are_used || !names_framework(snapshot) ? "frameworks/*" : "",
                  job->stand_ins.are_used ? "" : "pytorch/* tensorflow/*");
    for (const kb_guest_file *file = kb_guest_files; file->path; file++)
        if (!kb_name_in(file->path, unused))
            KB_TRY(kb_job_write(job, kb_format(arena, "kb_guest/%s", file->path),
                                (const char *)file->text));
    for (size_t file = 0; file < snapshot->files.count; file++)
        KB_TRY(kb_job_write(job, kb_snapshot_copy_name(arena, file),
                            kb_snapshot_copy(arena, snapshot, file, mark_as_used(job, file))));
    for (size_t unit = 0; unit < snapshot->unit_count; unit++)
        KB_TRY(kb_job_write(job, kb_format(arena, "kb_unit_%zu.cu", unit),
                            kb_job_unit_text(job, unit, prelude_for(job, unit))));
    return add_folders(out);
}

kb_strings kb_host_build_cxx(const kb_host_build *build, const char *words)
{
    kb_strings command = {0};
    KB_EACH (word, build->cxx) kb_add_argument(build->job, &command, *word);
    kb_add_words(build->job, &command, words);
    return command;
}

const char *kb_host_build_flags(const kb_host_build *build, bool is_clang)
{
    /* Emitting DWARF for unused types is slow, so ask for it only if the user declares a type. */
    bool has_types = false;
    KB_EACH (decl, build->job->outline.decls) has_types |= decl->kind == KB_DECL_TYPE;
    return kb_format(
        build->job->arena,
        "-fPIC -g -ffunction-sections -fdata-sections -fno-strict-aliasing "
        "-fno-semantic-interposition -fstack-clash-protection %s %s %s %s",
        /* Messages need each call's line, and a function that lacks its `return` must trap. */
        build->job->target->is_emulated ? "-gdwarf-4 -fno-optimize-sibling-calls -fsanitize=return "
                                          "-fsanitize-undefined-trap-on-error"
                                        : "",
        kb_late_compiler_flags(build->job, is_clang),
        has_types && !build->uses_framework ? "-fno-eliminate-unused-debug-types" : "",
        /* Each function must keep its own address, and not be split or merged with another. */
        is_clang
            ? "-fstandalone-debug"
            : "-fno-gnu-unique -fno-var-tracking -fno-ipa-icf -fno-reorder-blocks-and-partition");
}

kb_error *kb_host_build_start_guest(kb_host_build *build, const char *source)
{
    kb_strings command =
        kb_host_build_cxx(build, "-c -O1 -std=c++17 -fPIC -fvisibility=hidden -o kb_guest.o");
    kb_add_argument(build->job, &command, source);
    kb_add_argument(build->job, &build->linked, "kb_guest.o");
    return kb_job_start(build->job, &command);
}

/* Returns the absolute path of a header that the compiler read. Only the job's own symlink is
 * resolved, so that the cache notices if one of the user's symlinks is pointed elsewhere. */
static const char *path_outside(kb_job *job, const char *path)
{
    if (*path == '/') return path;
    size_t size = strcspn(path, "/");
    const char *folder = kb_job_linked_path(job, kb_copy(job->arena, path, size));
    return folder ? kb_format(job->arena, "%s%s", folder, path + size)
                  : kb_job_linked_path(job, path);
}

kb_tokens kb_host_build_scan(kb_host_build *build, size_t unit, const char *preprocessed,
                             bool keep_system)
{
    kb_job *job = build->job;
    kb_strings others = {0};
    kb_tokens all = kb_tokenize_preprocessed(job->arena, &job->program->snapshot, preprocessed,
                                             keep_system, &others),
              users = {0};
    KB_EACH (token, all)
        if (!token->kind || token->file != KB_FILE_SYSTEM) KB_APPEND(job->arena, users, *token);
    kb_declarations_scan(job->arena, &users, &build->decls[unit]);
    KB_EACH (path, others) {
        const char *real = path_outside(job, *path);
        if (!real || kb_starts_with(real, job->folder)) continue;
        kb_add_argument(job, &job->dependencies, real);
        kb_macro_includes_note(job, *path, real);
    }
    return all;
}
