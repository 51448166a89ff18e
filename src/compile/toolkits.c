#include "compile/toolkits.h"

#include <stdlib.h>

#include "base/os.h"
#include "bundle/bundle.h"

typedef struct search {
    kb_arena *arena;
    kb_installations found;
    kb_map identities;
} search;

/* Adds an installation, unless `path` is NULL, does not exist or is already listed. */
static void add(search *s, const char *path, const char *place, bool in_cuda_home)
{
    kb_os_stat found;
    if (!path || !kb_os_stat_path(path, &found)) return;
    const char *identity = kb_format(s->arena, "%llx %llx", (unsigned long long)found.identity,
                                     (unsigned long long)found.changed_ns);
    if (kb_set_add(s->arena, &s->identities, identity))
        KB_APPEND(s->arena, s->found, {path, place, in_cuda_home});
}

static const char *nvcc_in(kb_arena *arena, const char *folder)
{
    return kb_os_find_program(arena, kb_format(arena, "%s/nvcc", *folder ? folder : "."));
}

static int later_first(const void *a, const void *b)
{
    return strcmp(*(const char *const *)b, *(const char *const *)a);
}

/* Lists the folders that may be a toolkit's root, with bin, include and lib inside. */
static kb_installations toolkit_roots(kb_arena *arena)
{
    search s = {arena};
    add(&s, kb_os_variable("CUDA_HOME"), "in CUDA_HOME", true);
    add(&s, kb_os_variable("CUDA_PATH"), "in CUDA_PATH", !s.found.count);
    kb_strings folders = kb_split(arena, kb_os_variable("PATH"), ':');
    KB_EACH (folder, folders) {
        const char *nvcc = nvcc_in(arena, *folder);
        if (nvcc && (nvcc = kb_os_real_path(arena, nvcc)))
            add(&s, kb_folder_of(arena, kb_folder_of(arena, nvcc)), "beside the nvcc on PATH",
                false);
    }
    add(&s, kb_os_variable("CONDA_PREFIX"), "in the conda environment", false);
    add(&s, "/usr/local/cuda", "in /usr/local", false);
    kb_strings names = kb_os_list_folder(arena, "/usr/local");
    if (names.count) qsort((void *)names.items, names.count, sizeof *names.items, later_first);
    KB_EACH (name, names)
        if (kb_starts_with(*name, "cuda-"))
            add(&s, kb_format(arena, "/usr/local/%s", *name), "in /usr/local", false);
    return s.found;
}

static const char IN_WHEELS[] = "among the Python packages";

static void list_nvcc(search *s, const kb_program *program)
{
    kb_arena *arena = s->arena;
    kb_installations roots = toolkit_roots(arena);
    kb_strings folders = kb_split(arena, kb_os_variable("PATH"), ':'),
               located = kb_program_locate(arena, program, "program", "nvcc");
    KB_EACH (root, roots)
        if (root->in_cuda_home)
            add(s, nvcc_in(arena, kb_format(arena, "%s/bin", root->path)), root->place, true);
    KB_EACH (folder, folders) add(s, nvcc_in(arena, *folder), "on PATH", false);
    KB_EACH (root, roots)
        add(s, nvcc_in(arena, kb_format(arena, "%s/bin", root->path)), root->place, false);
    KB_EACH (path, located) add(s, *path, IN_WHEELS, false);
}

static void add_library(search *s, const kb_installed *root, const char *name)
{
    static const char *const folders[] = {"lib64", "lib", "lib/" KB_MACHINE "-linux-gnu"};
    for (size_t i = 0; i < KB_COUNT(folders); i++)
        add(s, kb_format(s->arena, "%s/%s/%s", root->path, folders[i], name), root->place,
            root->in_cuda_home);
}

/* Lists the NVRTCs: CUDA_HOME's, then a wheel's before other toolkits'. A framework expects the
 * wheel's, but if it is imported later it gets whichever library of that name is already loaded. */
static void list_nvrtc(search *s, const kb_program *program)
{
    kb_arena *arena = s->arena;
    kb_installations roots = toolkit_roots(arena);
    kb_strings located = kb_program_locate(arena, program, "library", "nvrtc"), folders = {0},
               indexed = kb_os_indexed_libraries(arena), names = {0};
    kb_os_library_folders(arena, &folders, &folders);
    for (int major = KB_NEWEST_CUDA_MAJOR; major >= KB_OLDEST_CUDA / 1000; major--)
        KB_APPEND(arena, names, kb_format(arena, "libnvrtc.so.%d", major));
    KB_EACH (root, roots)
        KB_EACH (name, names)
            if (root->in_cuda_home) add_library(s, root, *name);
    KB_EACH (name, names) {
        KB_EACH (path, located)
            if (kb_starts_with(kb_file_name(*path), *name)) add(s, *path, IN_WHEELS, false);
        kb_os_library *loaded = kb_os_library_if_loaded(*name);
        if (loaded) {
            add(s, kb_copy_string(arena, kb_os_library_path(loaded)), "already loaded", false);
            kb_os_library_close(loaded);
        }
        KB_EACH (root, roots) add_library(s, root, *name);
        KB_EACH (folder, folders)
            add(s, kb_format(arena, "%s/%s", *folder, *name), "on the loader's path", false);
        KB_EACH (path, indexed)
            if (kb_equal(kb_file_name(*path), *name)) add(s, *path, "on the loader's path", false);
    }
    KB_EACH (path, located) add(s, *path, IN_WHEELS, false);
}

kb_installations kb_list_installed(kb_arena *arena, const kb_program *program, kb_tool_kind kind)
{
    search s = {arena};
    (kind == KB_NVRTC ? list_nvrtc : list_nvcc)(&s, program);
    return s.found;
}

/* CUDA 12's wheels unpack into nvidia/PACKAGE. Later ones share a folder such as nvidia/cu13. */
int kb_wheel_major(const char *path)
{
    static const char folder[] = "/nvidia/";
    const char *name = NULL;
    for (const char *at = path; (at = strstr(at, folder)); at++) name = at + strlen(folder);
    const char *rest = name ? strchr(name, '/') : NULL;
    if (!rest || !kb_name_in(rest, "/include /lib/*")) return 0;
    int major = kb_starts_with(name, "cu") ? (int)strtol(name + strlen("cu"), NULL, 10) : 0;
    return major ? major : 12;
}

static int headers_major(kb_arena *arena, const char *folder)
{
    static const char macro[] = "#define CUDART_VERSION";
    kb_bytes header = {0};
    kb_error_free(kb_os_read(arena, kb_format(arena, "%s/cuda_runtime_api.h", folder), SIZE_MAX / 4,
                             &header));
    const char *at = header.size ? strstr((const char *)header.data, macro) : NULL;
    return at ? (int)strtol(at + strlen(macro), NULL, 10) / 1000 : kb_wheel_major(folder);
}

static void add_headers(search *s, const char *folder, int major)
{
    if (major && headers_major(s->arena, folder) != major) return;
    add(s, folder, "", false);
    /* CUDA 13 has Thrust, CUB and libcu++ in a folder of their own. */
    add(s, kb_format(s->arena, "%s/cccl", folder), "", false);
}

static void add_root_headers(search *s, const char *root, int major)
{
    static const char *const folders[] = {"include", "targets/" KB_MACHINE "-linux/include",
                                          "targets/sbsa-linux/include"};
    for (size_t i = 0; i < KB_COUNT(folders); i++) {
        const char *folder = kb_format(s->arena, "%s/%s", root, folders[i]);
        if (kb_os_is_file(kb_format(s->arena, "%s/cuda_runtime_api.h", folder)))
            add_headers(s, folder, major);
    }
}

kb_strings kb_cuda_header_folders(kb_arena *arena, const kb_program *program, const char *compiler,
                                  int major)
{
    search s = {arena};
    kb_installations roots = toolkit_roots(arena);
    kb_strings located = kb_program_locate(arena, program, "header", "cuda_fp16.h"), folders = {0};
    bool wheels_lead = compiler && kb_wheel_major(compiler);
    if (compiler) add_root_headers(&s, kb_folder_of(arena, kb_folder_of(arena, compiler)), major);
    KB_EACH (folder, located)
        if (wheels_lead) add_headers(&s, *folder, major);
    KB_EACH (root, roots) add_root_headers(&s, root->path, major);
    KB_EACH (folder, located)
        if (!wheels_lead) add_headers(&s, *folder, major);
    KB_EACH (folder, s.found) KB_APPEND(arena, folders, folder->path);
    return folders;
}

const char *kb_folder_with(kb_arena *arena, const kb_strings *folders, const char *header)
{
    KB_EACH (folder, *folders)
        if (kb_os_is_file(kb_format(arena, "%s/%s", *folder, header))) return *folder;
    return NULL;
}
