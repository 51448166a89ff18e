/* The CPU back end. Device memory is host memory, and every launch is done when it returns. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/cpu/block.h"
#include "backend/host.h"
#include "base/pool.h"

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONFIGURATION = 9, LAUNCH_FAILURE = 719 };
enum { ALLOCATION_ALIGNMENT = 256, BATCHES_PER_THREAD = 16 };

struct kb_image {
    kb_host_library library;
};

static _Thread_local int last_status;

static const kb_entry limits = {.max_threads = KB_CPU_MAX_THREADS, .max_shared = KB_CPU_MAX_SHARED};

static void guest_escape(kb_guest_ending ending, int status, const char *text)
{
    if (kb_block_is_running()) kb_block_fail(kb_host_ending_error(ending, status, text));
    kb_host_escape(ending, status, text);
}

static void work_on(void *grid) { kb_grid_work(grid); }

static kb_error *run_grid(const kb_guest_shape *shape, kb_guest_row_function *function,
                          const void *closure)
{
    uint64_t blocks = (uint64_t)shape->grid.x * shape->grid.y * shape->grid.z;
    int threads = blocks > 1 ? kb_pool_size() : 1;
    kb_grid grid = {shape, function, closure, blocks,
                    1 + blocks / ((uint64_t)threads * BATCHES_PER_THREAD)};
    kb_pool_run(threads, work_on, &grid);
    return atomic_load(&grid.error);
}

static void guest_run(const char *name, const kb_guest_shape *shape,
                      kb_guest_row_function *function, const void *closure)
{
    if (kb_block_is_running())
        guest_escape(KB_GUEST_UNSUPPORTED, 0, "a kernel that launches a kernel");
    kb_error *err = shape ? kb_check_shape(shape, &limits)
                          : kb_errorf(KB_ERR_VALUE, "it was called without <<<grid, block>>>");
    if (err) {
        last_status = INVALID_CONFIGURATION;
        kb_host_report_launch(name, err);
    } else if ((err = run_grid(shape, function, closure))) {
        last_status = LAUNCH_FAILURE;
        const kb_host_call *call = kb_host_current();
        bool direct = call && (call->entry->signature->flags & KB_SIGNATURE_KERNEL);
        kb_host_abandon(direct ? err : kb_error_prefix(err, "in its kernel %s, ", name));
    }
}

static int guest_allocate(size_t size, void **out_memory)
{
    *out_memory = size && size < SIZE_MAX / 2
                      ? aligned_alloc(ALLOCATION_ALIGNMENT, kb_round_up(size, ALLOCATION_ALIGNMENT))
                      : NULL;
    return size && !*out_memory ? OUT_OF_MEMORY : 0;
}

static int guest_release(void *memory)
{
    free(memory);
    return 0;
}

static int *guest_last_error(void) { return &last_status; }

static const kb_guest_host table = {
    .escape = guest_escape,
    .caught = kb_host_caught,
    .run = guest_run,
    .allocate = guest_allocate,
    .release = guest_release,
    .last_error = guest_last_error,
    .worker_count = kb_os_processor_count,
    .dynamic_shared = kb_block_dynamic_shared,
    .is_private = kb_block_is_private,
    .barrier = kb_block_barrier,
    .exchange = kb_block_exchange,
    .converge = kb_block_converge,
};

static kb_error *cpu_target(int ordinal, kb_target *out)
{
    (void)ordinal;
    *out = (kb_target){0};
    snprintf(out->name, sizeof out->name, "cpu-%016llx",
             (unsigned long long)kb_os_processor_features());
    return NULL;
}

static kb_error *cpu_processors(int ordinal, int *out_count)
{
    (void)ordinal;
    *out_count = kb_os_processor_count();
    return NULL;
}

static void cpu_destroy(kb_image *image)
{
    kb_host_close(&image->library);
    free(image);
}

static kb_error *cpu_load(const kb_bundle *bundle, int ordinal, bool in_call, kb_image **out)
{
    (void)ordinal, (void)in_call;
    kb_image *image = malloc(sizeof *image);
    if (!image) return kb_error_no_memory();
    kb_error *err = kb_host_open(bundle, &table, &image->library);
    if (err) cpu_destroy(image);
    *out = err ? NULL : image;
    return err;
}

static kb_error *cpu_enter(kb_scope *scope)
{
    scope->stream = NULL;
    return NULL;
}

static void cpu_leave(const kb_scope *scope) { (void)scope; }

static kb_error *cpu_prepare(kb_entry *entry)
{
    entry->max_threads = limits.max_threads;
    entry->max_shared = limits.max_shared;
    return kb_host_prepare(&entry->image->library, entry);
}

static kb_error *cpu_variable(kb_image *image, const kb_global *global, void **out_address)
{
    *out_address = image->library.base + global->address;
    return NULL;
}

static kb_error *cpu_launch(const kb_scope *scope, const kb_entry *entry,
                            const kb_guest_shape *shape, void **args)
{
    KB_TRY(kb_check_shape(shape, entry));
    return kb_host_invoke(&entry->image->library, scope, entry, args, NULL, shape);
}

static kb_error *cpu_call(const kb_scope *scope, const kb_entry *entry, void **args, void *result)
{
    last_status = 0;
    KB_TRY(kb_host_invoke(&entry->image->library, scope, entry, args, result, NULL));
    if (!last_status) return NULL;
    return kb_errorf(KB_ERR_DEVICE, "a CUDA call failed: %s (error %d)",
                     last_status == OUT_OF_MEMORY   ? "out of memory"
                     : last_status == INVALID_VALUE ? "invalid argument"
                                                    : "see cudaError_t",
                     last_status);
}

static kb_error *cpu_copy(const kb_scope *scope, void *to, const void *from, size_t size)
{
    (void)scope;
    kb_pool_copy(to, from, size);
    return NULL;
}

static void copy_axis(const kb_strided *copy, uint32_t axis, char *to, const char *from)
{
    int64_t length = copy->axes[axis].length, to_step = copy->axes[axis].to_step,
            from_step = copy->axes[axis].from_step;
    if (!axis && to_step == copy->unit && from_step == copy->unit) {
        memcpy(to, from, (size_t)length * copy->unit);
        return;
    }
    for (int64_t i = 0; i < length; i++) {
        if (axis)
            copy_axis(copy, axis - 1, to + i * to_step, from + i * from_step);
        else if (copy->unit == 4) /* A constant size makes it one move. */
            memcpy(to + i * to_step, from + i * from_step, 4);
        else
            memcpy(to + i * to_step, from + i * from_step, copy->unit);
    }
}

static kb_error *cpu_copy_strided(const kb_scope *scope, const kb_strided *copy)
{
    (void)scope;
    copy_axis(copy, copy->ndim - 1, copy->to, copy->from);
    return NULL;
}

static kb_error *cpu_clear(const kb_scope *scope, void *memory, size_t size)
{
    (void)scope;
    memset(memory, 0, size);
    return NULL;
}

static kb_error *cpu_wait(const kb_scope *scope, bool whole_device)
{
    (void)scope, (void)whole_device;
    return NULL;
}

const kb_backend kb_backend_cpu = {
    .name = "cpu",
    .target = cpu_target,
    .processors = cpu_processors,
    .load = cpu_load,
    .destroy = cpu_destroy,
    .enter = cpu_enter,
    .leave = cpu_leave,
    .prepare = cpu_prepare,
    .variable = cpu_variable,
    .launch = cpu_launch,
    .call = cpu_call,
    .copy = cpu_copy,
    .copy_strided = cpu_copy_strided,
    .clear = cpu_clear,
    .wait = cpu_wait,
};
