#include "compile/progress.h"

#include <stdatomic.h>
#include <stdio.h>

enum { QUIET_SECONDS = 2, LONGEST_NAME = 20 };
static const int64_t SECOND = 1000000000;

typedef struct kb_progress {
    char name[LONGEST_NAME + 1];
    _Atomic(const char *) step;
    atomic_size_t done, count;
    kb_os_bell end;
    kb_os_thread thread;
} kb_progress;

static void *show(void *context)
{
    kb_progress *p = context;
    int64_t start = kb_os_steady_ns();
    bool is_shown = false;
    while (!kb_os_await_ring_for(&p->end, is_shown ? SECOND / 4 : QUIET_SECONDS * SECOND)) {
        char files[64] = "";
        size_t count = atomic_load(&p->count);
        if (count > 1)
            snprintf(files, sizeof files, ", %zu of %zu files", atomic_load(&p->done), count);
        fprintf(stderr, "\r\033[Kkernbind: %s: %s%s, %d s", p->name, atomic_load(&p->step), files,
                (int)((kb_os_steady_ns() - start) / SECOND));
        is_shown = true;
    }
    if (is_shown) fputs("\r\033[K", stderr);
    return NULL;
}

void kb_progress_begin(kb_job *job)
{
    const kb_snapshot *snapshot = &job->program->snapshot;
    if (!kb_os_has_terminal() || !snapshot->files.count) return;
    kb_progress *p = KB_NEW(job->arena, kb_progress);
    /* Keep the line short, and keep a file's name from sending commands to the terminal. */
    snprintf(p->name, sizeof p->name, "%s", kb_file_name(snapshot->files.items[0].path));
    for (char *at = p->name; *at; at++)
        if (*at < ' ' || *at > '~') *at = '?';
    atomic_init(&p->step, "compiling");
    if (kb_os_thread_start(show, p, &p->thread)) job->progress = p;
}

void kb_progress_step(kb_job *job, const char *step, size_t count)
{
    if (!job->progress) return;
    atomic_store(&job->progress->step, step);
    atomic_store(&job->progress->done, 0);
    atomic_store(&job->progress->count, count);
}

void kb_progress_advance(kb_job *job)
{
    if (job->progress) atomic_fetch_add(&job->progress->done, 1);
}

void kb_progress_end(kb_job *job)
{
    if (!job->progress) return;
    kb_os_ring(&job->progress->end);
    kb_os_thread_join(job->progress->thread);
}
