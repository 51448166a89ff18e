/* The environment and child processes. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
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

static pid_t parent_of(const char *process)
{
    char path[300], text[128] = "";
    snprintf(path, sizeof path, "/proc/%s/stat", process);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool is_read = file >= 0 && read(file, text, sizeof text - 1) > 0;
    if (file >= 0) close(file);
    const char *name_end = is_read ? strrchr(text, ')') : NULL; /* "7 (name) S 1 ..." */
    return name_end && strlen(name_end) > 3 ? (pid_t)strtol(name_end + 3, NULL, 10) : 0;
}

/* A process group would be simpler, but would hide the compilers from the terminal's signals. */
static void kill_with_descendants(pid_t process)
{
    kill(process, SIGSTOP); /* So that it neither starts a child nor frees one's number. */
    DIR *all = opendir("/proc");
    for (const struct dirent *entry; all && (entry = readdir(all));) {
        pid_t other = (pid_t)strtol(entry->d_name, NULL, 10);
        if (other > 0 && parent_of(entry->d_name) == process) kill_with_descendants(other);
    }
    if (all) closedir(all);
    kill(process, SIGKILL);
}

void kb_os_stop(long id)
{
    if (waitpid((pid_t)id, NULL, WNOHANG)) return;
    kill_with_descendants((pid_t)id);
    while (waitpid((pid_t)id, NULL, 0) < 0 && errno == EINTR) {
    }
}

int kb_os_wait(long id)
{
    /* It polls, since a signal may go to another thread. With SIGCHLD ignored the status is lost,
     * and a failure shows as a missing output. */
    enum { POLL_NS = 1000000 };
    int status = 0;
    for (; !waitpid((pid_t)id, &status, WNOHANG); kb_os_sleep(POLL_NS)) {
        if (!kb_os_is_interrupted()) continue;
        kb_os_stop(id);
        return -SIGINT;
    }
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

void kb_os_flush_output(void) { fflush(stdout); }
