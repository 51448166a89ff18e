/* Loads PTX with its host code, and finds kernels and variables by their twins in that code. */
#include <stdlib.h>

#include "backend/cpu/emulated/emulated.h"
#include "backend/tracked_memory.h"

static struct { /* From each twin's address to its kb_twin_target, for all images. */
    kb_os_mutex mutex;
    kb_ranges ranges;
} twins;

static _Thread_local kb_emulated_image *loading; /* The image whose constructors are running. */

static void lock(void) { kb_os_lock(&twins.mutex); }

static void unlock(void) { kb_os_unlock(&twins.mutex); }

bool kb_emulated_find_twin(const void *twin, kb_twin_target *out)
{
    lock();
    const kb_range *range = kb_ranges_find(&twins.ranges, (uintptr_t)twin);
    if (range) *out = *(const kb_twin_target *)range->value;
    unlock();
    return range != NULL;
}

/* Several units may register one template's instance. The first counts. */
static void add_twin(const void *twin, kb_twin_target target)
{
    kb_twin_target *copy = malloc(sizeof *copy);
    if (copy) *copy = target;
    lock();
    bool is_known = kb_ranges_find(&twins.ranges, (uintptr_t)twin),
         is_added = copy && !is_known &&
                    kb_ranges_add(&twins.ranges, (kb_range){(uintptr_t)twin, 1, copy});
    unlock();
    if (is_added) return; // NOLINT(clang-analyzer-unix.Malloc): `twins` has it.
    free(copy);
    if (!is_known) kb_host_report(kb_error_no_memory());
}

static void forget_twins(const kb_emulated_image *image)
{
    size_t kept = 0;
    lock();
    KB_EACH (range, twins.ranges) {
        if (((const kb_twin_target *)range->value)->image == image)
            free(range->value);
        else
            twins.ranges.items[kept++] = *range;
    }
    twins.ranges.count = kept;
    unlock();
}

/* Finds a variable, and makes its bounds known to copies and to the kernels of other builds. */
static kb_error *expose(const kb_emulated_image *image, size_t unit, const char *symbol,
                        kb_twin_target *out)
{
    *out = (kb_twin_target){image};
    out->address = kb_emu_find_variable(image->code, unit, symbol, &out->size);
    return out->address ? kb_cpu_add_variable(out->address, out->size, symbol, image) : NULL;
}

void kb_emulated_register_kernel(size_t unit, const void *stub, const char *symbol)
{
    kb_emu_kernel *kernel = loading ? kb_emu_find_kernel(loading->code, unit, symbol) : NULL;
    if (kernel) add_twin(stub, (kb_twin_target){loading, kernel});
}

void *kb_emulated_register_variable(size_t unit, const void *host_copy, const char *symbol)
{
    kb_twin_target target = {0};
    if (loading) kb_host_report(expose(loading, unit, symbol, &target));
    if (!target.address) return NULL;
    add_twin(host_copy, target);
    add_twin(target.address, target); /* Host code names a managed variable by its real address. */
    return target.address;
}

static void free_images(void *first)
{
    for (kb_emulated_image *image = first, *next; image; image = next) {
        next = image->next_late;
        forget_twins(image);
        kb_cpu_forget_variables(image);
        if (image->code) kb_emu_unload(image->code);
        free(image);
    }
}

/* The host code's destructors and threads may still launch kernels, so those go when it does. */
static void destroy(kb_image *base)
{
    kb_emulated_image *first = (kb_emulated_image *)base;
    kb_library_group *group = NULL;
    for (kb_emulated_image *image = first; image; image = image->next_late) {
        if (!image->base.library.group) continue;
        kb_library_group_release_later(group);
        group = image->base.library.group;
    }
    if (group)
        kb_library_group_after_unload(group, free_images, first);
    else
        free_images(first);
    kb_library_group_release(group);
}

static kb_error *open_library(const kb_binary *binary, kb_image *first_build,
                              kb_emulated_image *image)
{
    kb_emulated_image *outer = loading;
    kb_emulated_call call;
    loading = image;
    kb_error *err = kb_emulated_begin(&call, NULL, image->is_checked);
    if (!err)
        err = kb_host_open(binary, &kb_emulated_table,
                           first_build && first_build->library.group ? &first_build->library : NULL,
                           &image->base.library);
    loading = outer;
    return kb_emulated_end(&call, err);
}

/* The build put the names of files that are not the user's in brackets. */
static const char *name_file(void *context, const char *path)
{
    (void)context;
    return *path == '[' && kb_ends_with(path, "]") ? NULL : path;
}

static unsigned capability_of(const kb_binary *binary)
{
    static const char directive[] = "\n.target sm_";
    const char *at = binary->ptx.count ? strstr(binary->ptx.items[0], directive) : NULL;
    return at ? (unsigned)strtoul(at + strlen(directive), NULL, 10) : KB_CPU_ARCH / 10;
}

static kb_error *load(const kb_binary *binary, kb_image *first_build, kb_image **out)
{
    static atomic_bool watching_forks;
    if (!atomic_exchange(&watching_forks, true)) kb_os_around_forks(lock, unlock);
    *out = NULL;
    kb_emulated_image *image = malloc(sizeof *image), *first = (kb_emulated_image *)first_build;
    if (!image) return kb_error_no_memory();
    *image =
        (kb_emulated_image){.capability = capability_of(binary), .is_checked = binary->is_checked};
    kb_error *err = kb_emu_load(binary->ptx.items, binary->ptx.count, &image->code);
    if (err)
        image->code = NULL;
    else
        kb_emu_name_files(image->code, name_file, NULL);
    if (!err && binary->library.size) err = open_library(binary, first_build, image);
    if (err) {
        destroy(&image->base);
        return err;
    }
    if (first) {
        image->next_late = first->next_late;
        first->next_late = image;
    }
    *out = &image->base;
    return NULL;
}

kb_error *kb_emulated_read_limits(kb_emu_kernel *kernel, kb_entry *entry)
{
    enum { MOST_STATIC_SHARED = 48 << 10 };
    const kb_emu_facts *facts;
    KB_TRY(kb_emu_describe(kernel, &facts));
    if (facts->shared_bytes > MOST_STATIC_SHARED)
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "it has %zu bytes of static shared memory, and a GPU allows %d; use "
                         "dynamic shared memory",
                         facts->shared_bytes, MOST_STATIC_SHARED);
    entry->max_threads = facts->most_threads ? kb_least(facts->most_threads, KB_CPU_MAX_THREADS)
                                             : KB_CPU_MAX_THREADS;
    entry->static_shared = facts->shared_bytes;
    entry->max_shared = KB_CPU_MAX_SHARED;
    return NULL;
}

/* Compares parameter sizes with the PTX's, as the signature is from another compiler pass. */
static kb_error *validate_parameters(kb_emu_kernel *kernel, const kb_params *params)
{
    const kb_emu_facts *facts;
    KB_TRY(kb_emu_describe(kernel, &facts));
    if (facts->param_count != params->count)
        return kb_errorf(
            KB_ERR_UNSUPPORTED,
            "cannot be called: it has %zu parameters on the host and %zu on the device",
            params->count, facts->param_count);
    for (size_t i = 0; i < params->count; i++)
        if (facts->param_sizes[i] != params->items[i].type->size)
            return kb_errorf(KB_ERR_UNSUPPORTED,
                             "cannot be called: %s has %zu bytes on the host and %zu on the device",
                             params->items[i].spelling, params->items[i].type->size,
                             facts->param_sizes[i]);
    return NULL;
}

static kb_error *prepare(kb_entry *entry)
{
    const kb_emulated_image *image = (const kb_emulated_image *)entry->image;
    const kb_host_code *library = &image->base.library;
    const kb_signature *signature = entry->signature;
    entry->is_checked = image->is_checked;
    entry->needs_bounds = true;
    if (!(signature->flags & KB_SIGNATURE_KERNEL)) return kb_host_prepare(library, entry);
    kb_twin_target target = {0};
    if (library->group)
        kb_emulated_find_twin(library->base + signature->address, &target);
    else
        target.kernel = kb_emu_find_kernel(image->code, KB_EMU_ANY_UNIT, signature->symbol);
    if (!target.kernel)
        return kb_errorf(KB_ERR_UNSUPPORTED, "cannot be launched: it is not in the device code");
    if (library->group) kb_tracked_note_function(library, signature);
    entry->function = target.kernel;
    entry->is_cooperative = signature->flags & KB_SIGNATURE_COOPERATIVE;
    KB_TRY(kb_emulated_read_limits(target.kernel, entry));
    return validate_parameters(target.kernel, &signature->params);
}

static kb_error *find_variable(kb_image *base, const kb_global *global, void **out_address)
{
    const kb_host_code *library = &base->library;
    kb_twin_target target = {0};
    if (!(global->flags & KB_GLOBAL_DEVICE)) {
        *out_address = library->base + global->address;
        return NULL;
    }
    if (library->group && !(global->flags & KB_GLOBAL_LOCAL))
        kb_emulated_find_twin(library->base + global->address, &target);
    else
        KB_TRY(expose((const kb_emulated_image *)base, KB_EMU_ANY_UNIT, global->symbol, &target));
    *out_address = target.address;
    if (target.address ? target.size >= global->type->size : global->flags & KB_GLOBAL_LOCAL)
        return NULL;
    return kb_errorf(KB_ERR_UNSUPPORTED, "%s is %s", global->name,
                     target.address ? "smaller on the device than described"
                                    : "not in the device code");
}

const kb_engine kb_engine_emulated = {load, destroy, prepare, find_variable, kb_emulated_run};
