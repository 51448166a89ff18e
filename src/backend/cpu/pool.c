#include "backend/cpu/pool.h"

#include "base/os.h"

enum { BATCHES_PER_THREAD = 16 };

static struct pool {
    kb_os_mutex mutex;
    kb_os_condition posted, drained;
    kb_grid *grid; /* While threads may join. */
    uint64_t serial;
    int size, working; /* `size` counts the caller; it is 0 until the threads start. */
    bool taken;
} pool;

static void reset_after_fork(void) { pool = (struct pool){0}; }

static void *serve(void *unused)
{
    (void)unused;
    kb_os_lock(&pool.mutex);
    for (uint64_t served = 0;;) {
        while (!pool.grid || pool.serial == served) kb_os_condition_wait(&pool.posted, &pool.mutex);
        kb_grid *grid = pool.grid;
        served = pool.serial;
        pool.working++;
        kb_os_unlock(&pool.mutex);
        kb_grid_work(grid);
        kb_os_lock(&pool.mutex);
        if (!--pool.working) kb_os_condition_wake_all(&pool.drained);
    }
    return NULL;
}

static bool post(kb_grid *grid)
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
    bool posted = !pool.taken;
    if (posted) {
        grid->batch = 1 + grid->block_count / ((uint64_t)pool.size * BATCHES_PER_THREAD);
        pool.taken = true;
        pool.grid = grid;
        pool.serial++;
        kb_os_condition_wake_all(&pool.posted);
    }
    kb_os_unlock(&pool.mutex);
    return posted;
}

kb_error *kb_pool_run(const kb_guest_shape *shape, kb_guest_row_function *function,
                      const void *closure)
{
    uint64_t blocks = (uint64_t)shape->grid.x * shape->grid.y * shape->grid.z;
    kb_grid grid = {shape, function, closure, blocks, blocks};
    bool posted = blocks > 1 && post(&grid);
    kb_grid_work(&grid);
    if (posted) {
        kb_os_lock(&pool.mutex);
        pool.grid = NULL;
        while (pool.working) kb_os_condition_wait(&pool.drained, &pool.mutex);
        pool.taken = false;
        kb_os_unlock(&pool.mutex);
    }
    return atomic_load(&grid.error);
}
