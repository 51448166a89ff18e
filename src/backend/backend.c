#include "backend/backend.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/os.h"

static _Atomic(const kb_backend *) chosen; /* The back end that "auto" means, once known. */

static void choose_anew(void) { atomic_store(&chosen, NULL); }

static kb_device automatic(const kb_load_options *options)
{
    static atomic_bool warned;
    const kb_backend *known = atomic_load(&chosen);
    if (known) return (kb_device){known, 0};
    kb_target target;
    kb_error *err = kb_backend_cuda.target(0, &target);
    if (!err) {
        kb_os_in_forked_child(choose_anew);
        atomic_store(&chosen, &kb_backend_cuda);
        return (kb_device){&kb_backend_cuda, 0};
    }
    if (kb_error_code(err) == KB_ERR_UNSUPPORTED) atomic_store(&chosen, &kb_backend_cpu);
    /* Having no GPU is normal, but a driver that is installed and fails deserves a warning. */
    if (kb_error_code(err) == KB_ERR_DEVICE && options->warn && !atomic_exchange(&warned, true))
        kb_warn(options, "running on the CPU: %s", kb_error_message(err));
    kb_error_free(err);
    return (kb_device){&kb_backend_cpu, 0};
}

bool kb_wants_exact_allocations(void)
{
    static atomic_int known; /* 0 until the first call; then 1 for false, or 2 for true. */
    if (!atomic_load_explicit(&known, memory_order_relaxed)) {
        const char *setting = kb_os_variable("KERNBIND_CHECK");
        atomic_store(&known, 1 + (setting && kb_equal(setting, "gpu")));
    }
    return atomic_load_explicit(&known, memory_order_relaxed) - 1;
}

bool kb_wants_checks(const kb_load_options *options)
{
    const char *setting = kb_os_variable("KERNBIND_CHECK");
    return (options->flags & KB_LOAD_CHECK) || (setting && !kb_name_in(setting, "0 gpu"));
}

kb_error *kb_device_select(const kb_load_options *options, kb_device *out)
{
    const char *name = options->device, *origin = "device";
    if (!name || kb_equal(name, "auto")) {
        name = options->flags & KB_LOAD_CHECK ? "cpu" : kb_os_variable("KERNBIND_DEVICE");
        origin = "KERNBIND_DEVICE";
    }
    if (!name || kb_equal(name, "auto")) {
        *out = automatic(options);
        return NULL;
    }
    const char *number = kb_starts_with(name, "cuda:") ? name + strlen("cuda:") : "";
    size_t digits = strspn(number, "0123456789");
    if (!kb_name_in(name, "cpu cuda") && (!digits || digits > 4 || digits != strlen(number)))
        return kb_errorf(KB_ERR_VALUE, "%s is '%s'; it must be 'auto', 'cpu', 'cuda' or 'cuda:N'",
                         origin, name);
    *out = (kb_device){kb_equal(name, "cpu") ? &kb_backend_cpu : &kb_backend_cuda,
                       (int)strtol(number, NULL, 10)};
    return NULL;
}

kb_device_name kb_device_named(kb_device device)
{
    kb_device_name name;
    snprintf(name.text, sizeof name.text, device.backend == &kb_backend_cpu ? "%s" : "%s:%d",
             device.backend->name, device.ordinal);
    return name;
}

kb_error *kb_device_require(kb_device device, kb_target *out)
{
    kb_error *err = device.backend->target(device.ordinal, out);
    if (!err || device.backend == &kb_backend_cpu) return err;
    kb_error *unusable =
        kb_errorf(KB_ERR_DEVICE, "%s cannot be used: %s; device=\"cpu\" runs without a GPU",
                  kb_device_named(device).text, kb_error_message(err));
    kb_error_free(err);
    return unusable;
}

static _Thread_local const kb_backend *callback_backend;
static atomic_bool has_called_back; /* While false, kb_in_callback skips the thread-local. */

const kb_backend *kb_set_callback_backend(const kb_backend *backend)
{
    const kb_backend *outer = callback_backend;
    atomic_store_explicit(&has_called_back, true, memory_order_relaxed);
    callback_backend = backend;
    return outer;
}

KB_COLD static bool runs_callback_of(const kb_backend *backend)
{
    return callback_backend && (!backend || backend == callback_backend);
}

KB_HOT bool kb_in_callback(const kb_backend *backend)
{
    return atomic_load_explicit(&has_called_back, memory_order_relaxed) &&
           runs_callback_of(backend);
}

kb_error *kb_callback_refusal(void)
{
    return kb_errorf(KB_ERR_VALUE, "a stream's callback cannot use the device, which waits for it; "
                                   "copy what it needs to a pinned array beforehand");
}

KB_HOT kb_error *kb_check_shape(const kb_guest_shape *shape, const kb_entry *limits)
{
    kb_guest_dim3 g = shape->grid, b = shape->block;
    double threads = (double)b.x * b.y * b.z;
    if (threads > (double)limits->max_threads)
        return kb_errorf(KB_ERR_VALUE,
                         "block (%u, %u, %u) has %.0f threads; this kernel allows at most %zu", b.x,
                         b.y, b.z, threads, limits->max_threads);
    if (!b.x || !b.y || !b.z || b.z > 64)
        return kb_errorf(
            KB_ERR_VALUE,
            "block (%u, %u, %u) needs at least 1 thread on each axis, and at most 64 in z", b.x,
            b.y, b.z);
    if (!g.x || !g.y || !g.z || g.x > INT32_MAX || g.y > UINT16_MAX || g.z > UINT16_MAX)
        return kb_errorf(KB_ERR_VALUE,
                         "grid (%u, %u, %u) needs at least 1 block on each axis, and at most "
                         "(2147483647, 65535, 65535)",
                         g.x, g.y, g.z);
    if (shape->shared_bytes > limits->max_shared - limits->static_shared)
        return kb_errorf(KB_ERR_VALUE,
                         "%zu bytes of dynamic and %zu of static shared memory are over the "
                         "device's limit of %zu",
                         shape->shared_bytes, limits->static_shared, limits->max_shared);
    return NULL;
}

kb_error *kb_too_many_blocks(const kb_guest_shape *shape, uint64_t most)
{
    return kb_errorf(KB_ERR_VALUE,
                     "it synchronises its grid, so all blocks must run at once, but grid (%u, %u, "
                     "%u) has more than the %llu blocks of this size that fit",
                     shape->grid.x, shape->grid.y, shape->grid.z, (unsigned long long)most);
}
