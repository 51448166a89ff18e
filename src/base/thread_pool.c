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
    int size, places, working; /* `size` is 0 until the threads start. */
    bool taken;
} pool;

static void reset_after_fork(void) { pool = (struct pool){0}; }

static void *serve(void *unused)
{
    (void)unused;
    fesetenv(FE_DFL_ENV); /* Not the mode of whichever thread first needed the pool. */
    kb_os_lock(&pool.mutex);
    for (uint64_t served = 0;;) {
        while (!pool.places || pool.serial == served)
            kb_os_condition_wait(&pool.posted, &pool.mutex);
        served = pool.serial;
        pool.places--;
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
        for (pool.size = 1; pool.size < wanted && kb_os_thread_start(serve, NULL, &thread);)
            pool.size++;
    }
    int size = pool.size;
    kb_os_unlock(&pool.mutex);
    return size;
}

static bool post(int threads, void (*work)(void *context), void *context)
{
    kb_os_lock(&pool.mutex);
    bool posted = !pool.taken;
    if (posted) {
        pool.taken = true;
        pool.work = work;
        pool.context = context;
        pool.places = threads - 1;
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
    pool.places = 0;
    while (pool.working) kb_os_condition_wait(&pool.drained, &pool.mutex);
    pool.taken = false;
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
