/* Images and kernel launches. */
#include "backend/cuda/cuda.h"

#include <stdlib.h>

#include "backend/stream_set.h"
#include "backend/tracked_memory.h"

enum { DEFAULT_SHARED_LIMIT = 48 << 10, RETIRED_LIMIT = 8 };

/* Unloading an image must wait for the device, but a module may be released at any time, even
 * during a graph capture. So released images collect here, and a later load unloads them once
 * `count` reaches RETIRED_LIMIT. An image that has allocated device memory adds RETIRED_LIMIT to
 * `count`, so that the next load frees that memory. */
static struct {
    kb_os_mutex mutex;
    kb_image *first;
    int count;
} retired;

static void unload(kb_image *image)
{
    if (image->next_late) unload(image->next_late);
    if (image->kernels) kb_cuda.library_unload(image->kernels);
    kb_host_close(&image->library);
    free(image);
}

static void retire(kb_image *image)
{
    int weight = kb_tracked_any(&image->library) ? RETIRED_LIMIT : 1;
    kb_os_lock(&retired.mutex);
    image->next_retired = retired.first;
    retired.first = image;
    retired.count += weight;
    kb_os_unlock(&retired.mutex);
}

static void cuda_destroy(kb_image *image)
{
    if (!kb_cuda_was_forked() && atomic_fetch_sub(&image->refs, 1) == 1) retire(image);
}

static void release_image(void *image) { cuda_destroy(image); }

void kb_cuda_keep_image(const kb_scope *scope, kb_image *image)
{
    atomic_fetch_add(&image->refs, 1);
    kb_cuda_keep_in_graph(scope, release_image, image);
}

static void unload_retired(int least)
{
    if (kb_cuda_is_capturing() || kb_in_callback(NULL)) return;
    kb_os_lock(&retired.mutex);
    kb_image *image = retired.count >= least ? retired.first : NULL;
    if (image) {
        retired.first = NULL;
        retired.count = 0;
    }
    kb_os_unlock(&retired.mutex);
    for (kb_image *next; image; image = next) {
        next = image->next_retired;
        kb_device device = {&kb_backend_cuda, image->ordinal};
        kb_error *err =
            kb_stream_set_wait(atomic_load(&image->has_run) ? KB_STREAM_SET_UNKNOWN : 0, device);
        (err ? retire : unload)(image); /* If the wait failed, its code may still be running. */
        kb_error_free(err);
    }
    kb_library_groups_collect(true);
}

static void cuda_unload_destroyed(void)
{
    if (!kb_cuda.swap_capture_mode || kb_cuda_was_forked()) return; /* There is no usable GPU. */
    int mode = kb_cuda_ignore_other_captures();
    unload_retired(1);
    kb_cuda_restore_capture(mode);
}

static kb_error *load_cubin(kb_bytes cubin, void **out)
{
    /* The driver needs the cubin to be aligned. It keeps its own copy. */
    void *aligned = malloc(cubin.size);
    if (!aligned) return kb_error_no_memory();
    int status = kb_cuda.library_load(out, memcpy(aligned, cubin.data, cubin.size), NULL, NULL, 0,
                                      NULL, NULL, 0);
    free(aligned);
    return kb_cuda_check(status, "loading the kernels");
}

/* Loads host code with the image's GPU current, since static constructors may allocate there. An
 * unopened GPU 0 is left to the CUDA runtime, which opens it only if a constructor uses CUDA. */
static kb_error *load_library(const kb_binary *binary, kb_image *image)
{
    kb_image *first_build = image->first_build;
    void *outer = NULL;
    kb_cuda.context_get(&outer);
    bool switches = first_build == image && (outer || image->ordinal);
    kb_error *err = NULL;
    if (switches && !image->ordinal && kb_cuda_is_unused(0))
        kb_cuda.context_set(NULL);
    else if (switches)
        err = kb_cuda_enter(&(kb_scope){image->ordinal});
    if (!err)
        err = kb_host_open(binary, &kb_cuda_guest_table,
                           first_build != image && !first_build->kernels ? &first_build->library
                                                                         : NULL,
                           &image->library);
    if (switches) kb_cuda.context_set(outer);
    return err;
}

static kb_error *cuda_load(const kb_binary *binary, int ordinal, bool in_call,
                           kb_image *first_build, kb_image **out)
{
    *out = NULL;
    if (kb_in_callback(&kb_backend_cuda)) return kb_callback_refusal();
    kb_image *image = calloc(1, sizeof *image);
    if (!image) return kb_error_no_memory();
    image->ordinal = ordinal;
    image->first_build = first_build ? first_build : image;
    atomic_init(&image->refs, 1);
    image->texture_reads = &binary->interface.texture_reads;
    int mode = kb_cuda_relax_capture();
    if (!in_call) unload_retired(RETIRED_LIMIT);
    kb_error *err = binary->cubin.size ? load_cubin(binary->cubin, &image->kernels)
                                       : load_library(binary, image);
    if (err) unload(image);
    kb_cuda_restore_capture(mode);
    if (err) return err;
    if (first_build) {
        image->next_late = first_build->next_late;
        first_build->next_late = image;
    }
    *out = image;
    return NULL;
}

static kb_error *cuda_share(kb_image *image, const kb_shared_symbol *shared, void *address)
{
    return kb_host_share(&image->library, shared, address);
}

kb_error *kb_cuda_read_limits(void *function, int ordinal, kb_entry *entry)
{
    int threads = 0, shared = 0;
    int status =
        kb_cuda.function_attribute(&threads, KB_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function);
    if (!status)
        status =
            kb_cuda.function_attribute(&shared, KB_CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
    entry->max_threads = (size_t)threads;
    entry->static_shared = (size_t)shared;
    entry->max_shared = kb_cuda_max_shared(ordinal);
    return kb_cuda_check(status, "reading the kernel's limits");
}

/* Compares parameter sizes with the driver's, as the signature is from another compiler pass. */
static kb_error *check_parameters(const kb_entry *entry)
{
    const kb_params *params = &entry->signature->params;
    for (size_t i = 0; kb_cuda.function_param && i < params->count; i++) {
        size_t offset, size = 0;
        KB_TRY(kb_cuda_check(kb_cuda.function_param(entry->function, i, &offset, &size),
                             "reading the kernel's parameters"));
        if (size != params->items[i].type->size)
            return kb_errorf(KB_ERR_UNSUPPORTED,
                             "cannot be called: %s has %zu bytes on the host and %zu on the device",
                             params->items[i].spelling, params->items[i].type->size, size);
    }
    return NULL;
}

static kb_error *prepare_kernel(kb_entry *entry)
{
    const kb_image *image = entry->image;
    const kb_prebuilt_loaded *prebuilt =
        image->kernels ? NULL : image->library.binary->prebuilt_loaded;
    if (image->kernels) {
        void *kernel = NULL;
        KB_TRY(
            kb_cuda_check(kb_cuda.library_kernel(&kernel, image->kernels, entry->signature->symbol),
                          "finding the kernel"));
        KB_TRY(
            kb_cuda_check(kb_cuda.kernel_function(&entry->function, kernel), "loading the kernel"));
    } else if (prebuilt && !prebuilt->get_function) {
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "cannot be launched: its library's CUDA runtime is stripped; call one of "
                         "its launchers, or load its source");
    } else {
        /* Use the host code's own kernel, so that launchers and direct launches share globals. */
        KB_TRY(kb_cuda_stub_function(image, entry->signature->address, &entry->function));
    }
    KB_TRY(kb_cuda_read_limits(entry->function, image->ordinal, entry));
    return check_parameters(entry);
}

static kb_error *cuda_prepare(kb_entry *entry)
{
    atomic_store(&entry->image->first_build->has_run, true);
    entry->name = kb_cuda_keep_name(entry->signature->full_name);
    if (!(entry->signature->flags & KB_SIGNATURE_KERNEL)) {
        kb_cuda_classify_launcher(entry);
        return kb_host_prepare(&entry->image->library, entry);
    }
    if (!entry->image->kernels) kb_tracked_note_function(&entry->image->library, entry->signature);
    entry->is_cooperative = entry->signature->flags & KB_SIGNATURE_COOPERATIVE;
    int mode = kb_cuda_relax_capture();
    kb_error *err = prepare_kernel(entry);
    kb_cuda_restore_capture(mode);
    return err;
}

int kb_cuda_allow_shared(void *function, size_t bytes)
{
    enum { LIMIT = KB_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES };
    static kb_os_mutex raising; /* Or a thread could lower a limit that another just raised. */
    int allowed = 0, status = kb_cuda.function_attribute(&allowed, LIMIT, function);
    if (status || bytes <= (size_t)allowed || bytes > INT32_MAX) return status;
    kb_os_lock(&raising);
    status = kb_cuda.function_attribute(&allowed, LIMIT, function);
    if (!status && bytes > (size_t)allowed)
        status = kb_cuda.function_set_attribute(function, LIMIT, (int)bytes);
    kb_os_unlock(&raising);
    return status;
}

KB_HOT static kb_error *cuda_launch(const kb_scope *scope, const kb_entry *entry,
                                    const kb_guest_shape *shape, void **args)
{
    KB_TRY(kb_check_shape(shape, entry));
    if (scope->arguments) KB_TRY(kb_cuda_check_textures(scope, entry, entry->function, args));
    if (entry->static_shared + shape->shared_bytes > DEFAULT_SHARED_LIMIT)
        KB_TRY(kb_cuda_check(kb_cuda_allow_shared(entry->function, shape->shared_bytes),
                             "raising the limit on shared memory"));
    kb_guest_dim3 g = shape->grid, b = shape->block;
    unsigned shared = (unsigned)shape->shared_bytes;
    int status = entry->is_cooperative
                     ? kb_cuda.launch_cooperative(entry->function, g.x, g.y, g.z, b.x, b.y, b.z,
                                                  shared, scope->stream, args)
                     : kb_cuda.launch(entry->function, g.x, g.y, g.z, b.x, b.y, b.z, shared,
                                      scope->stream, args, NULL);
    if (status == KB_CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)
        return kb_cuda_too_many_blocks(entry->function, scope->ordinal, shape);
    if (!status) kb_cuda_note_use(scope, entry);
    return kb_cuda_check(status, "the launch");
}

const kb_backend kb_backend_cuda = {
    .name = "cuda",
    .describe = kb_cuda_describe,
    .target = kb_cuda_target,
    .processors = kb_cuda_processors,
    .load = cuda_load,
    .share = cuda_share,
    .destroy = cuda_destroy,
    .enter = kb_cuda_enter,
    .leave = kb_cuda_leave,
    .prepare = cuda_prepare,
    .variable = kb_cuda_variable,
    .launch = cuda_launch,
    .call = kb_cuda_call,
    .copy = kb_cuda_copy,
    .copy_strided = kb_cuda_copy_strided,
    .restore = kb_cuda_restore_memory,
    .clear = kb_cuda_clear,
    .wait = kb_cuda_wait,
    .call_host = kb_cuda_call_host,
    .facts = kb_cuda_facts,
    .allocate = kb_cuda_allocate,
    .deallocate = kb_cuda_deallocate,
    .memory_info = kb_cuda_memory_info,
    .open_stream = kb_cuda_open_stream,
    .record_event = kb_cuda_record_event,
    .follow_event = kb_cuda_follow_event,
    .wait_event = kb_cuda_wait_event,
    .elapsed = kb_cuda_elapsed,
    .capture = kb_cuda_capture,
    .end_capture = kb_cuda_end_capture,
    .launch_graph = kb_cuda_launch_graph,
    .destroy_graph = kb_cuda_destroy_graph,
    .open_texture = kb_cuda_open_texture,
    .close_texture = kb_cuda_close_texture,
    .event_is_done = kb_cuda_event_is_done,
    .destroy_event = kb_cuda_destroy_event,
    .acquire = kb_cuda_acquire,
    .release = kb_cuda_release,
    .transfer = kb_cuda_transfer,
    .copy_aside = kb_cuda_copy_aside,
    .order = kb_cuda_order,
    .is_idle = kb_cuda_is_idle,
    .keep_in_graph = kb_cuda_keep_in_graph,
    .decoy = kb_cuda_decoy,
    .count = kb_cuda_count,
    .is_unused = kb_cuda_is_unused,
    .unload_destroyed = cuda_unload_destroyed,
    .version = kb_cuda_version,
    .driver_fault = kb_cuda_driver_fault,
    .mapped_limit = kb_cuda_pinned_limit,
    .ordinal_of = kb_cuda_ordinal_of,
};
