/* The table through which a launcher's CUDA runtime, in guest/emulated/, calls the core. */
#include <stdio.h>

#include "backend/cpu/emulated/emulated.h"
#include "backend/definitions.h"
#include "base/thread_pool.h"

kb_host_line kb_host_line_at(const void *site)
{
    kb_host_line found = {""};
    const kb_host_call *call = kb_host_current();
    const kb_host_code *library = call ? &call->entry->image->library : NULL;
    if (!library || !kb_host_holds(library, site)) return found;
    const kb_address_map *map = &library->binary->address_map;
    kb_line line = kb_address_map_line_at(map, (uintptr_t)site - 1 - (uintptr_t)library->base);
    if (line.line)
        snprintf(found.text, sizeof found.text, "%s:%u", map->files.items[line.file], line.line);
    return found;
}

static int find_variable(const void *host_copy, void **out_address, size_t *out_size)
{
    kb_twin_target target;
    if (!kb_emulated_find_twin(host_copy, &target) || target.kernel) return KB_CPU_INVALID_SYMBOL;
    *out_address = target.address;
    *out_size = target.size;
    return 0;
}

static int describe_kernel(const void *stub, kb_guest_kernel_facts *out)
{
    kb_twin_target target;
    const kb_emu_facts *facts;
    kb_entry limits = {0};
    if (!kb_emulated_find_twin(stub, &target) || !target.kernel) return KB_CPU_INVALID_FUNCTION;
    kb_error *err = kb_emulated_read_limits(target.kernel, &limits);
    if (err || (err = kb_emu_describe(target.kernel, &facts))) {
        kb_host_abandon(err);
        return KB_CPU_INVALID_FUNCTION;
    }
    *out = (kb_guest_kernel_facts){facts->shared_bytes,
                                   facts->local_bytes,
                                   (unsigned)limits.max_threads,
                                   target.image->capability,
                                   {facts->cluster.x, facts->cluster.y, facts->cluster.z}};
    return 0;
}

static int allocate_on_device(size_t size, void **out_memory)
{
    const kb_emulated_call *call = kb_emulated_current();
    return kb_cpu_allocate_for_guest(size, call && call->is_checked, __builtin_return_address(0),
                                     out_memory);
}

static const kb_areas *current_areas(void)
{
    const kb_emulated_call *call = kb_emulated_current();
    return call ? &call->areas : NULL;
}

static int status_of(kb_error *err)
{
    if (!err) return 0;
    kb_host_abandon(err);
    return KB_CPU_INVALID_VALUE;
}

static int copy(void *to, const void *from, size_t size, const void *site)
{
    return status_of(kb_areas_copy(current_areas(), to, from, size, site));
}

static int reach(const void *start, size_t size, int is_write, const void *site)
{
    return status_of(kb_areas_reach(current_areas(), start, size, is_write, site));
}

static void note_written(const void *start, size_t size)
{
    kb_areas_note_written(current_areas(), start, size);
}

static void refuse(const char *feature, const void *site)
{
    kb_host_line line = kb_host_line_at(site);
    char text[2 * sizeof line];
    snprintf(text, sizeof text, "%s%s%s", line.text, *line.text ? ": " : "", feature);
    kb_host_escape(KB_GUEST_UNSUPPORTED, 0, text);
}

static int in_kernel(void) { return kb_emu_is_running(); }

enum { MAPS_HOST_MEMORY = 8 }; /* cudaDeviceMapHost */

static kb_guest_settings settings = {.limits = {1024, 1 << 20, 8 << 20, 2, 2048, 64},
                                     .flags = MAPS_HOST_MEMORY,
                                     .default_pool = {{1, 1, 1}},
                                     .pool = &settings.default_pool};

static const kb_guest_device_table device = {
    .settings = &settings,
    .register_kernel = kb_emulated_register_kernel,
    .register_variable = kb_emulated_register_variable,
    .find_variable = find_variable,
    .describe_kernel = describe_kernel,
    .push_request = kb_emulated_push_request,
    .pop_request = kb_emulated_pop_request,
    .launch = kb_emulated_launch,
    .allocate_on_device = allocate_on_device,
    .copy = copy,
    .reach = reach,
    .note_written = note_written,
    .refuse = refuse,
    .spread = kb_thread_pool_run,
};

const kb_core_table kb_emulated_table = {
    .escape = kb_host_escape,
    .caught = kb_host_caught,
    .resident_blocks = kb_cpu_resident_blocks,
    .texture_create = kb_cpu_texture_create,
    .texture_destroy = kb_cpu_texture_destroy,
    .allocate = kb_cpu_guest_allocate,
    .release = kb_cpu_guest_release,
    .adopt = kb_cpu_adopt,
    .last_error = kb_emulated_last_error,
    .worker_count = kb_os_processor_count,
    .in_kernel = in_kernel,
    .tensors = &kb_cpu_tensors,
    .ops = &kb_op_def_table,
    .device = &device,
};
