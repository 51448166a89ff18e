#include "backend/cuda/driver.h"

#include <stdatomic.h>
#include <stdio.h>

#include "base/os.h"
#include "bundle/bundle.h"

enum { RECENT = 4 };

kb_cuda_api kb_cuda;

static struct {
    kb_os_mutex mutex;
    bool tried, forked;
    kb_error *failure; /* The error from the only attempt to start the driver, or NULL. */
    const char *fault; /* See kb_backend.driver_fault. */
    int version, count;
    struct {
        _Atomic(void *) context;
        size_t max_shared;
    } devices[KB_MAX_GPUS];

    kb_arena arena;
    kb_map names;
    _Atomic(const char *) recent[RECENT]; /* The last functions that ran, newest first. */
} driver;

static const char FORKED[] =
    "CUDA was started before this process was forked, and cannot be used in it; "
    "start workers with multiprocessing's \"spawn\" method";
static const char UNUSABLE[] = ". The GPU cannot be used again until this process restarts";

static void note_fork(void)
{
    driver.forked = true;
    driver.mutex = (kb_os_mutex){0};
}

bool kb_cuda_was_forked(void) { return driver.forked; }

static kb_os_library *open_driver(void)
{
    kb_os_library *library;
    kb_error_free(kb_os_library_open("libcuda.so.1", &library));
    return library;
}

/* This does not initialise the driver, so the process can still fork afterwards. */
int kb_cuda_version(void)
{
    kb_os_library *library = open_driver();
    int version = 0,
        (*ask)(int *) =
            library ? (int (*)(int *))kb_os_library_symbol(library, "cuDriverGetVersion") : NULL;
    return ask && !ask(&version) ? version : 0;
}

const char *kb_cuda_driver_fault(void) { return driver.fault; }

static kb_error *start(void)
{
    kb_os_library *library = open_driver();
    driver.fault = library ? "old" : "absent"; /* Cleared once every symbol is found. */
    if (!library)
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "no NVIDIA driver is installed (libcuda.so.1 was not found)");
    driver.version = kb_cuda_version();
    if (driver.version && driver.version < KB_OLDEST_CUDA)
        return kb_errorf(
            KB_ERR_DEVICE,
            "the NVIDIA driver runs only CUDA %s; update it to one for CUDA 12 or later",
            kb_version_text(driver.version).text);
#define X(field, symbol, params) \
    kb_cuda.field = (int(*) params)kb_os_library_symbol(library, symbol);
    KB_CUDA_SYMBOLS(X)
    KB_CUDA_OPTIONAL_SYMBOLS(X)
#undef X
#define X(field, symbol, params)                                                              \
    if (!kb_cuda.field)                                                                       \
        return kb_errorf(KB_ERR_DEVICE,                                                       \
                         "the NVIDIA driver lacks %s; update it to one for CUDA 12 or later", \
                         symbol);
    KB_CUDA_SYMBOLS(X)
#undef X
    driver.fault = NULL;
    if (!kb_cuda.event_elapsed)
        kb_cuda.event_elapsed =
            (int (*)(float *, void *, void *))kb_os_library_symbol(library, "cuEventElapsedTime");
    int status = kb_cuda.init(0);
    if (status == KB_CUDA_ERROR_NO_DEVICE)
        return kb_errorf(KB_ERR_UNSUPPORTED, "the NVIDIA driver sees no GPU");
    if (status == KB_CUDA_ERROR_NOT_INITIALIZED) return kb_errorf(KB_ERR_DEVICE, FORKED);
    if (!status) status = kb_cuda.device_count(&driver.count);
    if (!status) kb_os_in_forked_child(note_fork);
    return kb_cuda_check(status, "starting the NVIDIA driver");
}

kb_error *kb_cuda_start(void)
{
    kb_os_lock(&driver.mutex);
    if (!driver.tried) driver.failure = start();
    driver.tried = true;
    kb_os_unlock(&driver.mutex);
    if (driver.failure)
        return kb_errorf(kb_error_code(driver.failure), "%s", kb_error_message(driver.failure));
    return driver.forked ? kb_errorf(KB_ERR_DEVICE, FORKED) : NULL;
}

int kb_cuda_count(void)
{
    return kb_succeeded(kb_cuda_start()) ? (int)kb_least((size_t)driver.count, KB_MAX_GPUS) : 0;
}

static kb_error *find_device(int ordinal, int *out_device)
{
    KB_TRY(kb_cuda_start());
    if (ordinal < 0 || ordinal >= driver.count || ordinal >= KB_MAX_GPUS)
        return kb_errorf(KB_ERR_UNSUPPORTED, "the driver sees %d GPU%s", driver.count,
                         driver.count == 1 ? "" : "s");
    return kb_cuda_check(kb_cuda.device_get(out_device, ordinal), "opening the GPU");
}

kb_error *kb_cuda_attribute(int ordinal, int attribute, int *out)
{
    int device = 0;
    KB_TRY(find_device(ordinal, &device));
    return kb_cuda_check(kb_cuda.device_attribute(out, attribute, device), "asking about the GPU");
}

kb_error *kb_cuda_target(int ordinal, kb_target *out)
{
    int major = 0, minor = 0;
    KB_TRY(kb_cuda_attribute(ordinal, KB_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major));
    KB_TRY(kb_cuda_attribute(ordinal, KB_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor));
    if (10 * major + minor < KB_OLDEST_CAPABILITY)
        return kb_errorf(KB_ERR_DEVICE,
                         "the GPU has compute capability %d.%d, and kernbind needs 6.0 or later",
                         major, minor);
    *out = (kb_target){.driver = driver.version, .is_gpu = true};
    snprintf(out->name, sizeof out->name, "sm_%d%d", major, minor);
    return NULL;
}

kb_error *kb_cuda_processors(int ordinal, int *out_count)
{
    return kb_cuda_attribute(ordinal, KB_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, out_count);
}

kb_error *kb_cuda_describe(int ordinal, kb_device_info *out)
{
    const struct {
        int64_t *field;
        int attribute;
    } numbers[] = {
#define X(field, name) {&out->field, KB_CU_DEVICE_ATTRIBUTE_##name}
        X(major, COMPUTE_CAPABILITY_MAJOR),
        X(minor, COMPUTE_CAPABILITY_MINOR),
        X(processors, MULTIPROCESSOR_COUNT),
        X(warp_size, WARP_SIZE),
        X(threads_per_block, MAX_THREADS_PER_BLOCK),
        X(threads_per_processor, MAX_THREADS_PER_MULTIPROCESSOR),
        X(block[0], MAX_BLOCK_DIM_X),
        X(block[1], MAX_BLOCK_DIM_Y),
        X(block[2], MAX_BLOCK_DIM_Z),
        X(grid[0], MAX_GRID_DIM_X),
        X(grid[1], MAX_GRID_DIM_Y),
        X(grid[2], MAX_GRID_DIM_Z),
        X(shared_bytes, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        X(constant_bytes, TOTAL_CONSTANT_MEMORY),
        X(registers_per_block, MAX_REGISTERS_PER_BLOCK),
#undef X
    };
    int device = 0, value = 0;
    size_t memory = 0;
    for (size_t i = 0; i < KB_COUNT(numbers); i++) {
        KB_TRY(kb_cuda_attribute(ordinal, numbers[i].attribute, &value));
        *numbers[i].field = value;
    }
    KB_TRY(find_device(ordinal, &device));
    int status = kb_cuda.device_name(out->name, sizeof out->name, device);
    if (!status) status = kb_cuda.device_memory(&memory, device);
    out->memory = (int64_t)memory;
    return kb_cuda_check(status, "asking about the GPU");
}

bool kb_cuda_is_unused(int ordinal)
{
    if (driver.count < 2 || driver.forked || atomic_load(&driver.devices[ordinal].context) ||
        kb_in_callback(&kb_backend_cuda))
        return false;
    int device = 0, is_active = 0;
    unsigned flags;
    return !kb_cuda.device_get(&device, ordinal) &&
           !kb_cuda.primary_state(device, &flags, &is_active) && !is_active;
}

/* Opens the device's primary context, which every framework also uses. It is never released. */
KB_COLD static kb_error *open_context(int ordinal, void **out)
{
    int device = 0, max_shared = 0;
    KB_TRY(find_device(ordinal, &device));
    int status = kb_cuda.device_attribute(
        &max_shared, KB_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device);
    if (!status) status = kb_cuda.primary_retain(out, device);
    KB_TRY(kb_cuda_check(status, "opening the GPU"));
    kb_os_lock(&driver.mutex);
    if (!atomic_load(&driver.devices[ordinal].context))
        driver.devices[ordinal].max_shared = (size_t)max_shared;
    atomic_store(&driver.devices[ordinal].context, *out);
    kb_os_unlock(&driver.mutex);
    return NULL;
}

/* A value for `scope->outer` that makes kb_cuda_leave unset the thread's context. CUDA runtimes
 * take the context as the current device, and no context as GPU 0. So on a thread that had none,
 * leaving any other GPU's context set would change the current device. */
static char no_context;

KB_HOT kb_error *kb_cuda_enter(kb_scope *scope)
{
    void *context =
        (unsigned)scope->ordinal < KB_MAX_GPUS
            ? atomic_load_explicit(&driver.devices[scope->ordinal].context, memory_order_acquire)
            : NULL;
    if (kb_in_callback(&kb_backend_cuda)) return kb_callback_refusal();
    if (!context || driver.forked) KB_TRY(open_context(scope->ordinal, &context));
    int capture = 0, status = kb_cuda.context_get(&scope->outer);
    if (!status && scope->outer != context) status = kb_cuda.context_set(context);
    if (!scope->outer && scope->ordinal) scope->outer = &no_context;
    if (!status && scope->stream) status = kb_cuda.stream_capturing(scope->stream, &capture);
    scope->capturing = capture;
    if (status) kb_cuda_leave(scope);
    if (scope->outer == context) scope->outer = NULL;
    return kb_cuda_check(status, "using the stream");
}

KB_HOT void kb_cuda_leave(const kb_scope *scope)
{
    if (scope->outer) kb_cuda.context_set(scope->outer == &no_context ? NULL : scope->outer);
}

size_t kb_cuda_max_shared(int ordinal) { return driver.devices[ordinal].max_shared; }

static bool is_fault(int status)
{
    return status == KB_CUDA_ERROR_ILLEGAL_ADDRESS || status == KB_CUDA_ERROR_LAUNCH_TIMEOUT ||
           status == KB_CUDA_ERROR_ASSERT || status == KB_CUDA_ERROR_TENSOR_MEMORY_LEAK ||
           (status >= KB_CUDA_ERROR_HARDWARE_STACK_ERROR && status <= KB_CUDA_ERROR_LAUNCH_FAILED);
}

bool kb_cuda_is_sticky(int status)
{
    return is_fault(status) || status == KB_CUDA_ERROR_CONTAINED ||
           status == KB_CUDA_ERROR_MPS_CLIENT_TERMINATED || status == KB_CUDA_ERROR_EXTERNAL_DEVICE;
}

kb_error *kb_cuda_failure(int status, const char *action)
{
    const char *text = NULL;
    if (kb_cuda.error_text(status, &text) || !text) text = "unknown error";
    if (!is_fault(status))
        return kb_errorf(KB_ERR_DEVICE, "%s failed: %s (error %d)%s", action, text, status,
                         kb_cuda_is_sticky(status) ? UNUSABLE : "");
    char names[512] = "none";
    size_t size = 0;
    for (int i = 0; i < RECENT && size < sizeof names; i++) {
        const char *name = atomic_load(&driver.recent[i]);
        if (name)
            size +=
                (size_t)snprintf(names + size, sizeof names - size, "%s%s", size ? ", " : "", name);
    }
    return kb_errorf(KB_ERR_DEVICE,
                     "a kernel has faulted: %s (error %d)%s. The last functions run, newest first: "
                     "%s. To find the line, run the program under compute-sanitizer",
                     text, status, UNUSABLE, names);
}

static kb_error *intern(void *context)
{
    const char **name = context, *kept = kb_map_get(&driver.names, *name);
    if (!kept) {
        char *copy = kb_copy_string(&driver.arena, *name);
        kept = *kb_map_at(&driver.arena, &driver.names, copy) = copy;
    }
    *name = kept;
    return NULL;
}

const char *kb_cuda_keep_name(const char *name)
{
    kb_os_lock(&driver.mutex);
    kb_error *err = kb_arena_run(&driver.arena, intern, (void *)&name);
    kb_os_unlock(&driver.mutex);
    return err ? NULL : name;
}

/* Moves the name to the front of `recent`. A race at worst drops a name from a fault's message. */
void kb_cuda_note_run(const char *kept_name)
{
    const char *moving = kept_name;
    for (int i = 0; i < RECENT; i++) {
        const char *held = atomic_load_explicit(&driver.recent[i], memory_order_relaxed);
        if (held != moving) atomic_store_explicit(&driver.recent[i], moving, memory_order_relaxed);
        if (held == kept_name) break;
        moving = held;
    }
}
