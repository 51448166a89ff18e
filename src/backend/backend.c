#include "backend/backend.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/os.h"

static kb_device automatic(const kb_load_options *options)
{
    static atomic_bool warned;
    kb_target target;
    kb_error *err = kb_backend_cuda.target(0, &target);
    if (!err) return (kb_device){&kb_backend_cuda, 0};
    /* Having no GPU is normal. A driver that is there and fails is worth a word. */
    if (kb_error_code(err) == KB_ERR_DEVICE && options->warn && !atomic_exchange(&warned, true)) {
        err = kb_error_prefix(err, "running on the CPU: ");
        options->warn(options->context, kb_error_message(err));
    }
    kb_error_free(err);
    return (kb_device){&kb_backend_cpu, 0};
}

kb_error *kb_device_select(const kb_load_options *options, kb_device *out)
{
    const char *name = options->device, *origin = "device";
    if (!name || kb_equal(name, "auto")) {
        name = kb_os_variable("KERNBIND_DEVICE");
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

KB_HOT kb_error *kb_check_shape(const kb_guest_shape *shape, const kb_entry *limits)
{
    size_t max_threads = limits->max_threads, static_shared = limits->static_shared,
           max_shared = limits->max_shared;
    kb_guest_dim3 g = shape->grid, b = shape->block;
    double threads = (double)b.x * b.y * b.z;
    if (threads > (double)max_threads)
        return kb_errorf(KB_ERR_VALUE,
                         "block (%u, %u, %u) has %.0f threads; this kernel allows at most %zu", b.x,
                         b.y, b.z, threads, max_threads);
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
    if (shape->shared_bytes > max_shared - static_shared)
        return kb_errorf(KB_ERR_VALUE,
                         "%zu bytes of dynamic and %zu of static shared memory are over the "
                         "device's limit of %zu",
                         shape->shared_bytes, static_shared, max_shared);
    return NULL;
}
