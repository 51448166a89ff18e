/* Child processes and shared libraries. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <link.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os.h"
#include "base/text.h"

const char *kb_os_variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *absolute_program(kb_arena *arena, const char *path)
{
    if (access(path, X_OK) || !kb_os_is_file(path)) return NULL;
    /* Links are kept: compilers behave according to the name they are run by. */
    const char *here = *path == '/' ? NULL : kb_os_real_path(arena, ".");
    return here ? kb_format(arena, "%s/%s", here, path) : path;
}

const char *kb_os_find_program(kb_arena *arena, const char *name)
{
    if (strchr(name, '/')) return absolute_program(arena, name);
    kb_strings folders = kb_split_folders(arena, kb_os_variable("PATH"));
    KB_EACH (folder, folders) {
        const char *path = absolute_program(arena, kb_format(arena, "%s/%s", *folder, name));
        if (path) return path;
    }
    return NULL;
}

kb_error *kb_os_spawn(const char *const *argv, const char *folder, const char *log, long *out_id)
{
    size_t count = 0, kept = 0;
    while (environ[count]) count++;
    const char **variables = calloc(count + 2, sizeof *variables);
    if (!variables) return kb_error_no_memory();
    for (size_t i = 0; i < count; i++)
        if (!kb_starts_with(environ[i], "TMPDIR=")) variables[kept++] = environ[i];
    variables[kept] = "TMPDIR=.";

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int status = posix_spawn_file_actions_addchdir_np(&actions, folder);
    if (!status) status = posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
    if (!status)
        status =
            posix_spawn_file_actions_addopen(&actions, 1, log, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (!status) status = posix_spawn_file_actions_adddup2(&actions, 1, 2);
    pid_t child = 0;
    if (!status)
        status = posix_spawn(&child, argv[0], &actions, NULL, (char *const *)argv,
                             (char *const *)variables);
    posix_spawn_file_actions_destroy(&actions);
    free(variables);
    *out_id = child;
    return status ? kb_errorf(KB_ERR_COMPILE, "cannot run %s: %s", argv[0], strerror(status))
                  : NULL;
}

int kb_os_wait(long id)
{
    /* With SIGCHLD ignored the status is lost. A failure then shows as a missing output. */
    int status = 0;
    while (waitpid((pid_t)id, &status, 0) < 0 && errno == EINTR) {
    }
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

void kb_os_flush_output(void) { fflush(stdout); }

kb_error *kb_os_library_open(const char *name, kb_os_library **out)
{
    /* A library linked with -ffast-math turns on flush-to-zero for its loader. */
    fenv_t environment;
    fegetenv(&environment);
    *out = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    fesetenv(&environment);
    return *out ? NULL : kb_errorf(KB_ERR_UNSUPPORTED, "%s", dlerror());
}

kb_os_library *kb_os_library_if_loaded(const char *name)
{
    return dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
}

/* The loader takes a name it has seen for the library it loaded then, and descriptors are reused.
 * So the path spells a serial number, in "./" and "/". Debuggers need the real process id. */
static void next_path(int file, char *path, size_t capacity)
{
    static atomic_uint serial;
    char process[24] = "self";
    ssize_t length = readlink("/proc/self", process, sizeof process - 1);
    if (length > 0) process[length] = 0;
    size_t size = (size_t)snprintf(path, capacity, "/proc/%s/fd/", process);
    for (unsigned bits = atomic_fetch_add(&serial, 1); bits; bits >>= 1)
        size += (size_t)snprintf(path + size, capacity - size, "%s", bits & 1 ? "./" : "/");
    snprintf(path + size, capacity - size, "%d", file);
}

kb_error *kb_os_library_load(kb_bytes image, size_t patch_offset, const void *patch,
                             kb_os_library **out)
{
    kb_error *err;
    *out = NULL;
    int file = memfd_create("kernbind", MFD_CLOEXEC);
    if (file < 0 || pwrite(file, image.data, image.size, 0) != (ssize_t)image.size ||
        (patch_offset && pwrite(file, &patch, sizeof patch, (off_t)patch_offset) != sizeof patch)) {
        err = kb_errorf(KB_ERR_UNSUPPORTED, "cannot hold a library in memory: %s", strerror(errno));
    } else {
        char path[128];
        next_path(file, path, sizeof path);
        /* Another copy of kernbind, such as the TensorRT plugin's, counts by itself. */
        for (kb_os_library *taken; (taken = kb_os_library_if_loaded(path));) {
            kb_os_library_close(taken);
            next_path(file, path, sizeof path);
        }
        err = kb_os_library_open(path, out);
    }
    if (file >= 0) close(file);
    return err;
}

void kb_os_library_close(kb_os_library *library)
{
    if (library) dlclose(library);
}

kb_os_function kb_os_library_symbol(kb_os_library *library, const char *name)
{
    return (kb_os_function)dlsym(library, name);
}

static const struct link_map *link_map_of(kb_os_library *library)
{
    struct link_map *map = NULL;
    dlinfo(library, RTLD_DI_LINKMAP, (void *)&map);
    return map;
}

char *kb_os_library_base(kb_os_library *library) { return (char *)link_map_of(library)->l_addr; }

const char *kb_os_library_path(kb_os_library *library) { return link_map_of(library)->l_name; }

bool kb_os_is_standard_symbol(const char *name)
{
    static const char *const libraries[] = {"libstdc++.so.6", "libm.so.6", "libgomp.so.1"};
    bool found = false;
    for (size_t i = 0; i < KB_COUNT(libraries) && !found; i++) {
        kb_os_library *library = kb_os_library_if_loaded(libraries[i]);
        found = library && dlsym(library, name);
        kb_os_library_close(library);
    }
    return found;
}
