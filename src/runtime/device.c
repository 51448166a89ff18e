/* The public functions that apply to a whole device. */
#include "base/library_group.h"
#include "runtime/runtime.h"

int kb_gpu_count(void) { return kb_backend_cuda.count(); }

kb_error *kb_device_describe(int device, kb_device_info *out)
{
    kb_device which = kb_device_numbered(device);
    kb_device_info info = {0};
    /* A GPU that is too old to use can still be described. */
    if (device < 0 || device >= kb_gpu_count()) KB_TRY(kb_device_require(which, &(kb_target){0}));
    KB_TRY(which.backend->describe(which.ordinal, &info));
    kb_copy_sized(out, &info, sizeof info, out->struct_size);
    return NULL;
}

kb_error *kb_device_free_memory(int device, size_t *out_bytes)
{
    kb_stream *stream;
    kb_scope scope;
    size_t total;
    KB_TRY(kb_stream_default(device, &stream));
    KB_TRY(kb_stream_enter(stream, &scope));
    kb_error *err = stream->slot.device.backend->memory_info(out_bytes, &total);
    kb_stream_leave(stream, &scope);
    return err;
}

kb_error *kb_device_synchronize(int device)
{
    kb_stream *first;
    KB_TRY(kb_stream_default(device, &first));
    KB_TRY(kb_stream_set_wait(KB_STREAM_SET_UNKNOWN, first->slot.device));
    kb_resources_sweep(false);
    kb_error *err = NULL;
    for (kb_stream_slot *slot = kb_stream_slots(); slot; slot = slot->next)
        if (kb_device_equal(slot->device, first->slot.device))
            err = kb_error_join(kb_stream_take_failures((kb_stream *)slot), err);
    return err;
}

kb_error *kb_memory_release(void)
{
    kb_resources_sweep(true);
    kb_backend_cuda.unload_destroyed();
    kb_library_groups_collect(false);
    return kb_memory_pools_empty();
}
