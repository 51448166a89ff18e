/* The engine for stored binaries of versions 1 and 2, whose kernels are the processor's own code.
 * Nothing builds such code any more, so this folder changes only to keep those binaries running.
 * This file loads them, and defines the table through which their guest code calls back. */
#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "backend/cpu/engine.h"
#include "backend/cpu/native/block.h"
#include "backend/cpu/native/watch.h"
#include "backend/definitions.h"

enum { INVALID_CONFIGURATION = 9, FAILED_ASSERTION = 710, LAUNCH_FAILURE = 719 }; /* cudaError_t */

static struct { /* The loaded images by code address, for any thread that launches a kernel. */
    kb_os_mutex mutex;
    kb_ranges ranges;
} images;

static _Thread_local int last_status;
static _Thread_local kb_cpu_call *current; /* NULL in a static constructor or on a user's thread. */

static const kb_entry limits = {.max_threads = KB_CPU_MAX_THREADS, .max_shared = KB_CPU_MAX_SHARED};

static void lock(void) { kb_os_lock(&images.mutex); }

static void unlock(void) { kb_os_unlock(&images.mutex); }

static kb_image *image_holding(const void *code)
{
    lock();
    const kb_range *range = kb_ranges_find(&images.ranges, (uintptr_t)code);
    kb_image *image = range ? range->value : NULL;
    unlock();
    return image;
}

static void guest_escape(kb_guest_ending ending, int status, const char *text)
{
    kb_worker *w = kb_running_worker();
    if (!w) {
        kb_host_escape(ending, status, text);
        return;
    }
    kb_error *err = kb_host_ending_error(ending, status, text);
    if (ending == KB_GUEST_ASSERT) atomic_store(&w->grid->launch->call->asserted, true);
    kb_block_fail(err);
}

static void run_from_kernel(kb_worker *w, kb_grid_launch *launch, kb_error *refusal)
{
    /* A GPU silently drops an invalid launch from a kernel. Allow that only for an empty grid. */
    if (refusal && launch->function && kb_shape_is_empty(&launch->shape)) {
        kb_error_free(refusal);
        return;
    }
    if (refusal) kb_block_fail(kb_error_prefix(refusal, "its launch of %s failed: ", launch->name));
    launch->call = w->grid->launch->call;
    kb_error *err = kb_grid_run_child(w->grid, launch);
    if (err) kb_block_fail(err);
}

/* As on a GPU, a launcher continues after a kernel's assertion fails, but launches nothing more. */
static void run_from_host(kb_grid_launch launch)
{
    kb_cpu_call own = {0};
    launch.call = current ? current : &own;
    if (atomic_load(&launch.call->asserted)) return;
    if (!current) kb_signals_begin(&own);
    kb_error *err = kb_grid_run(&launch);
    if (!current) kb_signals_end();
    if (!err) return;
    const kb_host_call *call = kb_host_current();
    if (!call || !(call->entry->signature->flags & KB_SIGNATURE_KERNEL))
        err = kb_error_prefix(err, "in its kernel %s, ", launch.name);
    last_status = atomic_load(&launch.call->asserted) ? FAILED_ASSERTION : LAUNCH_FAILURE;
    if (last_status == FAILED_ASSERTION)
        kb_host_report(err);
    else
        kb_host_abandon(err);
}

static void guest_run(const char *name, const kb_guest_shape *shape,
                      kb_guest_row_function *function, const void *closure, size_t closure_size)
{
    kb_error *err = shape ? kb_check_shape(shape, &limits)
                          : kb_errorf(KB_ERR_VALUE, "it was called without <<<grid, block>>>");
    const kb_image *image = image_holding((const void *)function);
    kb_grid_launch launch = {name};
    if (shape)
        launch = (kb_grid_launch){name,    *shape,       function,
                                  closure, closure_size, image ? &image->library : NULL};
    if (kb_running_worker()) {
        run_from_kernel(kb_own_worker, &launch, err);
    } else if (err) {
        last_status = INVALID_CONFIGURATION;
        kb_host_report_launch(name, err);
    } else {
        run_from_host(launch);
    }
}

static void guest_launch(const void *kernel, const kb_guest_shape *shape, void **args)
{
    const kb_host_call *call = kb_running_worker() ? NULL : kb_host_current();
    const kb_host_code *library = call ? &call->entry->image->library : NULL;
    for (size_t i = 0; library && i < library->binary->interface.signatures.count; i++) {
        kb_entry entry = {&library->binary->interface.signatures.items[i], call->entry->image};
        if (library->base + entry.signature->address != kernel || !entry.signature->thunk) continue;
        kb_error *err = kb_host_prepare(library, &entry);
        if (!err) err = kb_host_invoke(library, call->scope, &entry, args, NULL, shape);
        if (err) kb_host_report_launch(entry.signature->name, err);
        return;
    }
    guest_escape(KB_GUEST_UNSUPPORTED, 0,
                 "launching this kernel through a void * (remove the cast)");
}

static void guest_fetch(const kb_guest_fetch *fetch, unsigned out[4])
{
    kb_error *err = kb_cpu_fetch(fetch, out);
    if (err && kb_running_worker()) kb_block_fail(err);
    if (err) kb_host_abandon(err);
}

static int in_kernel(void) { return kb_running_worker() != NULL; }

static int *guest_last_error(void) { return &last_status; }

static const kb_core_table table = {
    .escape = guest_escape,
    .caught = kb_host_caught,
    .run = guest_run,
    .launch = guest_launch,
    .resident_blocks = kb_cpu_resident_blocks,
    .texture_create = kb_cpu_texture_create,
    .texture_destroy = kb_cpu_texture_destroy,
    .allocate = kb_cpu_guest_allocate,
    .release = kb_cpu_guest_release,
    .adopt = kb_cpu_adopt,
    .last_error = guest_last_error,
    .worker_count = kb_os_processor_count,
    .in_kernel = in_kernel,
    .dynamic_shared = kb_block_dynamic_shared,
    .barrier = kb_block_barrier,
    .votes = kb_block_votes,
    .exchange = kb_block_exchange,
    .converge = kb_block_converge,
    .poll = kb_block_poll,
    .grid_barrier = kb_block_grid_barrier,
    .fetch = guest_fetch,
    .access = kb_watch_access,
    .notice = kb_watch_notice,
    .tensors = &kb_cpu_tensors,
    .ops = &kb_op_def_table,
};

static void destroy(kb_image *image)
{
    if (image->library.next_late) destroy((kb_image *)image->library.next_late);
    lock();
    kb_range *range = kb_ranges_find(&images.ranges, (uintptr_t)image->library.base);
    if (range) kb_ranges_remove(&images.ranges, range);
    unlock();
    kb_host_close(&image->library);
    free(image);
}

static kb_error *load(const kb_binary *binary, kb_image *first_build, kb_image **out)
{
    static atomic_bool watching_forks;
    if (!atomic_exchange(&watching_forks, true)) kb_os_around_forks(lock, unlock);
    kb_image *image = malloc(sizeof *image);
    if (!image) return kb_error_no_memory();
    const kb_host_code *library = &image->library;
    kb_error *err =
        kb_host_open(binary, &table, first_build ? &first_build->library : NULL, &image->library);
    lock();
    if (!err && !kb_ranges_add(&images.ranges,
                               (kb_range){(uintptr_t)library->base, library->code_size, image}))
        err = kb_error_no_memory();
    unlock();
    if (err) destroy(image);
    if (!err && first_build) {
        image->library.next_late = first_build->library.next_late;
        first_build->library.next_late = &image->library;
    }
    *out = err ? NULL : image;
    return err;
}

static kb_error *prepare(kb_entry *entry)
{
    enum { MOST_PARAMETER_BYTES = 32764 };
    size_t size = 0;
    KB_EACH (param, entry->signature->params)
        size = kb_round_up(size, param->type->alignment ? param->type->alignment : 1) +
               param->type->size;
    if ((entry->signature->flags & KB_SIGNATURE_KERNEL) && size > MOST_PARAMETER_BYTES)
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "cannot be launched: its parameters take %zu bytes, over the limit of %d; "
                         "pass the large ones by pointer",
                         size, MOST_PARAMETER_BYTES);
    entry->max_threads = limits.max_threads;
    entry->max_shared = limits.max_shared;
    return kb_host_prepare(&entry->image->library, entry);
}

static kb_error *variable(kb_image *image, const kb_global *global, void **out_address)
{
    *out_address = image->library.base + global->address;
    return NULL;
}

static kb_error *invoke(const kb_scope *scope, const kb_entry *entry, const kb_guest_shape *shape,
                        void **args, void *result)
{
    const kb_host_code *library = &entry->image->library;
    kb_cpu_call call = {0}, *outer = current;
    last_status = 0;
    current = &call;
    kb_signals_begin(&call);
    kb_error *err = kb_host_invoke(library, scope, entry, args, result, shape);
    kb_signals_end();
    current = outer;
    if (!err && last_status) kb_host_fail_late(library, scope, entry);
    if (!err && last_status)
        err = kb_errorf(KB_ERR_DEVICE, "a CUDA call failed: %s (error %d)",
                        kb_guest_error_text(last_status, "unknown error"), last_status);
    return err;
}

const kb_engine kb_engine_native = {load, destroy, prepare, variable, invoke};
