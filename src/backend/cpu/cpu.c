/* The CPU back end. Device memory is host memory, and every launch is done when it returns. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/cpu/block.h"
#include "backend/cpu/cpu.h"
#include "backend/host.h"

enum { INVALID_CONFIGURATION = 9, LAUNCH_FAILURE = 719 }; /* cudaError_t */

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

static void guest_run(const char *name, const kb_guest_shape *shape,
                      kb_guest_row_function *function, const void *closure, size_t closure_size)
{
    kb_error *err = shape ? kb_check_shape(shape, &limits)
                          : kb_errorf(KB_ERR_VALUE, "it was called without <<<grid, block>>>");
    kb_grid_launch launch = {name, err ? (kb_guest_shape){{0}} : *shape, function, closure,
                             closure_size};
    if (kb_block_is_running()) {
        /* A GPU drops a kernel's bad launch with no word. Only an empty one is likely meant. */
        if (err && shape && kb_shape_is_empty(shape))
            kb_error_free(err);
        else if (err)
            kb_block_fail(kb_error_prefix(err, "its launch of %s failed: ", name));
        else if ((err = kb_grid_run_child(kb_block_grid(), &launch)))
            kb_block_fail(err);
    } else if (err) {
        last_status = INVALID_CONFIGURATION;
        kb_host_report_launch(name, err);
    } else if ((err = kb_grid_run(&launch))) {
        last_status = LAUNCH_FAILURE;
        const kb_host_call *call = kb_host_current();
        bool direct = call && (call->entry->signature->flags & KB_SIGNATURE_KERNEL);
        kb_host_abandon(direct ? err : kb_error_prefix(err, "in its kernel %s, ", name));
    }
}

static void guest_launch(const void *kernel, const kb_guest_shape *shape, void **args)
{
    const kb_host_call *call = kb_block_is_running() ? NULL : kb_host_current();
    const kb_host_library *library = call ? &call->entry->image->library : NULL;
    for (size_t i = 0; library && i < library->bundle->interface.signatures.count; i++) {
        kb_entry entry = {&library->bundle->interface.signatures.items[i], call->entry->image};
        if (library->base + entry.signature->address != kernel || !entry.signature->thunk) continue;
        kb_error *err = kb_host_prepare(library, &entry);
        if (!err) err = kb_host_invoke(library, call->scope, &entry, args, NULL, shape);
        if (err) kb_host_report_launch(entry.signature->name, err);
        return;
    }
    guest_escape(KB_GUEST_UNSUPPORTED, 0,
                 "launching this kernel through a void * (remove the cast)");
}

static int resident_blocks(int threads, size_t shared_bytes)
{
    if (threads < 1 || threads > KB_CPU_MAX_THREADS) return 0;
    size_t blocks = kb_least(KB_CPU_THREADS_PER_PROCESSOR / kb_round_up((size_t)threads, 32),
                             KB_CPU_BLOCKS_PER_PROCESSOR);
    return (int)(shared_bytes ? kb_least(blocks, KB_CPU_MAX_SHARED / shared_bytes) : blocks);
}

static void guest_fetch(const kb_guest_fetch *fetch, unsigned out[4])
{
    kb_error *err = kb_cpu_fetch(fetch, out);
    if (err && kb_block_is_running()) kb_block_fail(err);
    if (err) kb_host_abandon(err);
}

static int guest_allocate(size_t size, void **out_memory)
{
    kb_block block = {.size = size};
    if (size) kb_error_free(kb_cpu_allocate(&block));
    *out_memory = block.memory;
    return size && !*out_memory ? KB_CPU_OUT_OF_MEMORY : 0;
}

static int guest_release(void *memory)
{
    kb_cpu_deallocate((kb_block){memory});
    return 0;
}

static int *guest_last_error(void) { return &last_status; }

static const kb_guest_host table = {
    .escape = guest_escape,
    .caught = kb_host_caught,
    .run = guest_run,
    .launch = guest_launch,
    .resident_blocks = resident_blocks,
    .texture_create = kb_cpu_texture_create,
    .texture_destroy = kb_cpu_texture_destroy,
    .allocate = guest_allocate,
    .release = guest_release,
    .last_error = guest_last_error,
    .worker_count = kb_os_processor_count,
    .dynamic_shared = kb_block_dynamic_shared,
    .is_private = kb_block_is_private,
    .barrier = kb_block_barrier,
    .exchange = kb_block_exchange,
    .converge = kb_block_converge,
    .grid_barrier = kb_block_grid_barrier,
    .fetch = guest_fetch,
};

static kb_error *cpu_describe(int ordinal, kb_device_info *out)
{
    (void)ordinal;
    *out = (kb_device_info){.name = "cpu",
                            .major = KB_CPU_ARCH / 100,
                            .minor = KB_CPU_ARCH / 10 % 10,
                            .memory = (int64_t)kb_os_memory_size(),
                            .processors = kb_os_processor_count(),
                            .warp_size = 32,
                            .threads_per_block = KB_CPU_MAX_THREADS,
                            .threads_per_processor = KB_CPU_THREADS_PER_PROCESSOR,
                            .block = {KB_CPU_MAX_THREADS, KB_CPU_MAX_THREADS, 64},
                            .grid = {INT32_MAX, UINT16_MAX, UINT16_MAX},
                            .shared_bytes = KB_CPU_MAX_SHARED,
                            .constant_bytes = 65536,
                            .registers_per_block = 65536};
    return NULL;
}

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
    scope->capturing = scope->recording;
    return kb_in_callback(&kb_backend_cpu) ? kb_callback_refusal() : NULL;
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
    if (scope->capturing)
        return kb_cpu_record(scope, (kb_step){KB_STEP_LAUNCH, entry, *shape, args});
    return kb_host_invoke(&entry->image->library, scope, entry, args, NULL, shape);
}

static kb_error *cpu_call(const kb_scope *scope, const kb_entry *entry, void **args, void *result)
{
    if (scope->capturing) return kb_cpu_record(scope, (kb_step){KB_STEP_CALL, entry, .args = args});
    last_status = 0;
    KB_TRY(kb_host_invoke(&entry->image->library, scope, entry, args, result, NULL));
    if (!last_status) return NULL;
    return kb_errorf(KB_ERR_DEVICE, "a CUDA call failed: %s (error %d)",
                     last_status == KB_CPU_OUT_OF_MEMORY   ? "out of memory"
                     : last_status == KB_CPU_INVALID_VALUE ? "invalid argument"
                                                           : "see cudaError_t",
                     last_status);
}

static kb_error *cpu_facts(const kb_entry *entry, int block, size_t shared_bytes,
                           kb_kernel_facts *out)
{
    (void)entry;
    out->suggested_block = shared_bytes <= KB_CPU_MAX_SHARED ? KB_CPU_MAX_THREADS : 0;
    out->blocks_per_processor = resident_blocks(block ? block : KB_CPU_MAX_THREADS, shared_bytes);
    return NULL;
}

const kb_backend kb_backend_cpu = {
    .name = "cpu",
    .describe = cpu_describe,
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
    .copy = kb_cpu_copy,
    .copy_strided = kb_cpu_copy_strided,
    .clear = kb_cpu_clear,
    .wait = kb_cpu_wait,
    .call_host = kb_cpu_call_host,
    .facts = cpu_facts,
    .allocate = kb_cpu_allocate,
    .deallocate = kb_cpu_deallocate,
    .memory_info = kb_cpu_memory_info,
    .open_stream = kb_cpu_open_stream,
    .stamp = kb_cpu_stamp,
    .follow = kb_cpu_follow,
    .await = kb_cpu_await,
    .elapsed = kb_cpu_elapsed,
    .capture = kb_cpu_capture,
    .end_capture = kb_cpu_end_capture,
    .replay = kb_cpu_replay,
    .discard = kb_cpu_discard,
    .open_texture = kb_cpu_open_texture,
    .close_texture = kb_cpu_close_texture,
    .reached = kb_cpu_reached,
    .forget = free,
};
