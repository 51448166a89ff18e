/* The environment and child processes. */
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
    /* Symbolic links are not resolved, since a compiler's behaviour depends on its name. */
    const char *here = *path == '/' ? NULL : kb_os_real_path(arena, ".");
    return here ? kb_format(arena, "%s/%s", here, path) : path;
}

const char *kb_os_find_program(kb_arena *arena, const char *name)
{
    if (strchr(name, '/')) return absolute_program(arena, name);
    kb_strings folders = kb_split(arena, kb_os_variable("PATH"), ':');
    KB_EACH (folder, folders) {
        const char *path = absolute_program(arena, kb_format(arena, "%s/%s", *folder, name));
        if (path) return path;
    }
    return NULL;
}

/* Each child leads a process group, and inherits the reading end of a pipe, its "lifeline". The
 * writing end closes when this process ends in any way, and the system then kills that group. A
 * child's id has the pid in its low 32 bits, and the writing end's descriptor in its high bits. */
enum { LIFELINE_DESCRIPTOR = 3 };

static pid_t process_of(long id) { return (pid_t)(id & INT32_MAX); }

static void cut_lifeline(long id) { close((int)(id >> 32)); }

static int spawn(const char *const *argv, const char *const *variables, const char *folder,
                 const char *log, int lifeline, pid_t *out_child)
{
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    posix_spawn_file_actions_init(&actions);
    int status = posix_spawn_file_actions_addchdir_np(&actions, folder);
    if (!status) status = posix_spawn_file_actions_adddup2(&actions, lifeline, LIFELINE_DESCRIPTOR);
    if (!status) status = posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", O_RDONLY, 0);
    if (!status)
        status =
            posix_spawn_file_actions_addopen(&actions, 1, log, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (!status) status = posix_spawn_file_actions_adddup2(&actions, 1, 2);
    if (!status)
        status = posix_spawn(out_child, argv[0], &actions, &attributes, (char *const *)argv,
                             (char *const *)variables);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return status;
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

    int ends[2] = {-1, -1};
    pid_t child = 0;
    int status =
        pipe2(ends, O_CLOEXEC) ? errno : spawn(argv, variables, folder, log, ends[0], &child);
    free(variables);
    if (status) {
        close(ends[1]);
    } else {
        fcntl(ends[0], F_SETOWN, -child);
        fcntl(ends[0], F_SETSIG, SIGKILL);
        fcntl(ends[0], F_SETFL, O_ASYNC);
        *out_id = (long)ends[1] << 32 | child;
    }
    close(ends[0]);
    return status ? kb_errorf(KB_ERR_COMPILE, "cannot run %s: %s", argv[0], strerror(status))
                  : NULL;
}

void kb_os_stop(long id)
{
    pid_t child = process_of(id);
    if (!waitpid(child, NULL, WNOHANG)) {
        kill(-child, SIGKILL);
        while (waitpid(child, NULL, 0) < 0 && errno == EINTR) {
        }
    }
    cut_lifeline(id);
}

int kb_os_wait(long id)
{
    /* Poll, since Ctrl-C may go to another thread and so not interrupt a blocking wait. If SIGCHLD
     * is ignored the status is lost, and a failure shows only as a missing output file. */
    enum { POLL_NS = 1000000 };
    int status = 0;
    for (; !waitpid(process_of(id), &status, WNOHANG); kb_os_sleep(POLL_NS)) {
        if (!kb_os_is_interrupted()) continue;
        kb_os_stop(id);
        return -SIGINT;
    }
    cut_lifeline(id);
    return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

void kb_os_flush_output(void) { fflush(stdout); }

bool kb_os_has_terminal(void)
{
    const char *kind = kb_os_variable("TERM");
    return isatty(STDERR_FILENO) && !(kind && !strcmp(kind, "dumb"));
}
