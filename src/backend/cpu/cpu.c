/* The CPU back end. Device memory is host memory, and every launch is done when it returns. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "base/os.h"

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
    const char *threads = kb_os_variable("KERNBIND_THREADS");
    if (threads && !kb_os_threads_asked_for())
        return kb_errorf(KB_ERR_VALUE, "KERNBIND_THREADS is '%s'; it must be a number from 1 to %d",
                         threads, KB_OS_MOST_THREADS);
    out->is_emulated = true;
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

static kb_error *cpu_enter(kb_scope *scope)
{
    scope->stream = NULL;
    scope->capturing = scope->recording;
    return kb_in_callback(&kb_backend_cpu) ? kb_callback_refusal() : NULL;
}

static void cpu_leave(const kb_scope *scope) { (void)scope; }

static bool cpu_announce(void *memory, size_t size) { return !kb_cpu_adopt(memory, size); }

static kb_error *cpu_facts(const kb_entry *entry, int block, size_t shared_bytes,
                           kb_kernel_facts *out)
{
    size_t all_shared = entry->static_shared + shared_bytes;
    int most = (int)entry->max_threads;
    out->suggested_block = all_shared <= KB_CPU_MAX_SHARED ? most : 0;
    out->blocks_per_processor =
        block > most ? 0 : kb_cpu_resident_blocks(block ? block : most, all_shared);
    return NULL;
}

const kb_backend kb_backend_cpu = {
    .name = "cpu",
    .describe = cpu_describe,
    .target = cpu_target,
    .processors = cpu_processors,
    .load = kb_cpu_load,
    .share = kb_cpu_share,
    .destroy = kb_cpu_destroy,
    .enter = cpu_enter,
    .leave = cpu_leave,
    .prepare = kb_cpu_prepare,
    .variable = kb_cpu_variable,
    .launch = kb_cpu_launch,
    .call = kb_cpu_call_function,
    .copy = kb_cpu_copy,
    .copy_strided = kb_cpu_copy_strided,
    .copy_aside = kb_cpu_copy_aside,
    .clear = kb_cpu_clear,
    .wait = kb_cpu_wait,
    .call_host = kb_cpu_call_host,
    .facts = cpu_facts,
    .allocate = kb_cpu_allocate,
    .deallocate = kb_cpu_deallocate,
    .announce = cpu_announce,
    .memory_info = kb_cpu_memory_info,
    .open_stream = kb_cpu_open_stream,
    .record_event = kb_cpu_record_event,
    .follow_event = kb_cpu_follow_event,
    .wait_event = kb_cpu_wait_event,
    .elapsed = kb_cpu_elapsed,
    .capture = kb_cpu_capture,
    .end_capture = kb_cpu_end_capture,
    .record_call = kb_cpu_record_call,
    .launch_graph = kb_cpu_launch_graph,
    .destroy_graph = kb_cpu_destroy_graph,
    .open_texture = kb_cpu_open_texture,
    .close_texture = kb_cpu_close_texture,
    .event_is_done = kb_cpu_event_is_done,
    .destroy_event = free,
};
