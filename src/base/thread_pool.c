#include "base/thread_pool.h"

#include <fenv.h>
#include <stdatomic.h>
#include <string.h>

#include "base/os.h"

enum { COPY_CHUNK = 1 << 20 };

static struct pool {
    kb_os_mutex mutex;
    kb_os_condition posted, drained;
    void (*work)(void *context);
    void *context;
    uint64_t serial;
    int size, wanted_workers, working; /* `size` is 0 until the threads start. */
    bool is_busy;
} pool;

static void reset_after_fork(void) { pool = (struct pool){0}; }

static void *run_worker(void *unused)
{
    (void)unused;
    fesetenv(FE_DFL_ENV); /* Do not inherit the creator's floating-point mode. */
    kb_os_lock(&pool.mutex);
    for (uint64_t last_serial = 0;;) {
        while (!pool.wanted_workers || pool.serial == last_serial)
            kb_os_condition_wait(&pool.posted, &pool.mutex);
        last_serial = pool.serial;
        pool.wanted_workers--;
        pool.working++;
        kb_os_unlock(&pool.mutex);
        pool.work(pool.context);
        kb_os_lock(&pool.mutex);
        if (!--pool.working) kb_os_condition_wake_all(&pool.drained);
    }
    return NULL;
}

int kb_thread_pool_size(void)
{
    static atomic_bool watching_forks;
    if (!atomic_exchange(&watching_forks, true)) kb_os_in_forked_child(reset_after_fork);
    kb_os_lock(&pool.mutex);
    if (!pool.size) {
        kb_os_thread thread;
        int wanted = kb_os_processor_count();
        for (pool.size = 1; pool.size < wanted && kb_os_thread_start(run_worker, NULL, &thread);)
            pool.size++;
    }
    int size = pool.size;
    kb_os_unlock(&pool.mutex);
    return size;
}

static bool post(int threads, void (*work)(void *context), void *context)
{
    kb_os_lock(&pool.mutex);
    bool posted = !pool.is_busy;
    if (posted) {
        pool.is_busy = true;
        pool.work = work;
        pool.context = context;
        pool.wanted_workers = threads - 1;
        pool.serial++;
        kb_os_condition_wake_all(&pool.posted);
    }
    kb_os_unlock(&pool.mutex);
    return posted;
}

void kb_thread_pool_run(int threads, void (*work)(void *context), void *context)
{
    bool posted = threads > 1 && kb_thread_pool_size() > 1 && post(threads, work, context);
    work(context);
    if (!posted) return;
    kb_os_lock(&pool.mutex);
    pool.wanted_workers = 0;
    while (pool.working) kb_os_condition_wait(&pool.drained, &pool.mutex);
    pool.is_busy = false;
    kb_os_unlock(&pool.mutex);
}

typedef struct copy {
    char *to;
    const char *from;
    size_t size;
    atomic_size_t next;
} copy;

static void copy_chunks(void *context)
{
    copy *c = context;
    for (size_t at; (at = atomic_fetch_add(&c->next, COPY_CHUNK)) < c->size;)
        memcpy(c->to + at, c->from + at, kb_least(c->size - at, COPY_CHUNK));
}

void kb_thread_pool_copy(void *to, const void *from, size_t size)
{
    kb_thread_pool_run((int)kb_least(size / COPY_CHUNK, KB_COPY_THREADS), copy_chunks,
                       &(copy){to, from, size});
}
