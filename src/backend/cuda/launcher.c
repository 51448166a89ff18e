/* Calls launchers so that their GPU work is ordered with the caller's stream.
 *
 * If every CUDA function that a launcher can reach is wrapped by guest code or is harmless, its
 * work for the default stream is "redirected" to the caller's stream. Otherwise (if it uses cuBLAS,
 * say, or its own streams) it is "fenced": it keeps the default stream, and an event before and
 * after the call orders that stream with the caller's. */
#include "backend/cuda/cuda.h"
#include "backend/definitions.h"
#include "guest/cuda/wrapped.h"
#include "reflect/demangle.h"

enum { LAST_DEFAULT_STREAM = 2 }; /* 1 is cudaStreamLegacy, and 2 is cudaStreamPerThread. */

static bool may_use_gpu(const kb_import *import)
{
    if (import->flags & KB_IMPORT_STATE) return false;
    /* Any library other than the standard ones might use the GPU. */
    if (import->flags & KB_IMPORT_DYNAMIC) return !kb_os_is_standard_symbol(import->name);
    return !kb_name_in(import->name,
                       KB_GUEST_ENDINGS " atexit __dso_handle "
                                        "_GLOBAL_OFFSET_TABLE_ __mul* __div* __udiv* __popcount*");
}

static bool blocks_redirection(const kb_import *import)
{
    /* Guest code knows the caller's stream only on the caller's thread, not on new threads. */
    if (kb_name_in(import->name, "pthread_create _ZNSt6thread15_M_start_thread* GOMP_parallel*"))
        return true;
    if (kb_name_in(import->name,
                   "kb_guest_table kb_guest_launch kb_guest_provide " KB_GUEST_LAUNCHER
                   " " KB_GUEST_LACKS "*"))
        return false; /* These run a launch or a tensor's operation on the launcher's stream. */
    return !kb_name_in(import->name, KB_CUDA_WRAPPED " " KB_CUDA_HARMLESS) && may_use_gpu(import);
}

void kb_cuda_classify_launcher(kb_entry *entry)
{
    const kb_interface *interface = &entry->image->library.binary->interface;
    const kb_prebuilt_loaded *prebuilt = entry->image->library.binary->prebuilt_loaded;
    if (prebuilt) { /* A prebuilt library has no hooks, and no list of each function's imports. */
        entry->is_pure_host = !prebuilt->uses_cuda;
        entry->unredirected = prebuilt->uses_cuda ? "a CUDA runtime of its own" : NULL;
        return;
    }
    /* A variable or a struct may hold a function pointer, and so lead to code that uses a GPU. */
    entry->is_pure_host = !entry->signature->binding;
    KB_EACH (param, entry->signature->params)
        if (param->type->element && param->type->element->kind >= KB_KIND_STRUCT &&
            !kb_type_uniform(param->type->element))
            entry->is_pure_host = false;
    KB_EACH (index, entry->signature->imports) {
        const kb_import *import = &interface->imports.items[*index];
        if ((import->flags & KB_IMPORT_STATE) || may_use_gpu(import)) entry->is_pure_host = false;
        if (blocks_redirection(import)) entry->unredirected = import->name;
    }
    KB_EACH (import, interface->imports) {
        /* Two kinds of import matter to every function: any that a function pointer can reach, and
         * cudaStreamCreate, since CUDA orders a new stream only with the real default stream. */
        bool anywhere = (import->flags & KB_IMPORT_INDIRECT) ||
                        kb_starts_with(import->name, "cudaStreamCreate");
        if (!anywhere || entry->unredirected) continue;
        bool exists = !(import->flags & KB_IMPORT_DYNAMIC) ||
                      kb_os_library_symbol(entry->image->library.code, import->name);
        if (exists && blocks_redirection(import)) entry->unredirected = import->name;
    }
    if (entry->is_pure_host) entry->unredirected = NULL;
}

static void *guest_stream(void *requested)
{
    const kb_host_call *call = kb_host_current();
    bool is_default = (uintptr_t)requested <= LAST_DEFAULT_STREAM;
    return call && is_default && !call->entry->unredirected ? call->scope->stream : requested;
}

static void guest_before_wait(const char *function)
{
    const kb_host_call *call = kb_host_current();
    if (call && call->scope->capturing)
        kb_host_abandon(kb_errorf(
            KB_ERR_UNSUPPORTED, "cannot be captured in a graph, because it waits in %s", function));
}

/* Finds the CUfunction for a kernel's host stub. Returns the CUDA runtime's status. */
static int stub_function(const kb_host_code *library, const void *stub, void **out_function)
{
    const kb_prebuilt_loaded *prebuilt = library->binary->prebuilt_loaded;
    if (prebuilt) return prebuilt->get_function(out_function, stub);
    if (library->binary->guest_version >= 3) return library->exports->function(out_function, stub);
    void *kernel;
    int status = library->exports->kernel(stub, &kernel);
    return status ? status : kb_cuda.kernel_function(out_function, kernel);
}

kb_error *kb_cuda_stub_function(const kb_image *image, size_t stub, void **out_function)
{
    enum { INVALID_HANDLE = 400 };
    const kb_host_code *library = &image->library;
    int status = stub_function(library, library->base + stub, out_function);
    /* The driver rejects a CUkernel that comes from an older runtime, such as 12.4's. */
    if (status == INVALID_HANDLE && library->binary->guest_version < 3)
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "an earlier kernbind built this bundle with CUDA 12, and so only its "
                         "launchers can reach its kernels; build it again");
    return kb_cuda_runtime_check(image, status, "loading the kernel");
}

/* Returns a CUkernel's CUfunction. On failure it returns NULL, and the launch reports the error. */
static void *function_of(void *kernel)
{
    void *function;
    return kernel && !kb_cuda.kernel_function(&function, kernel) ? function : NULL;
}

static void guest_before_function_launch(void *function, size_t shared_bytes)
{
    if (function) kb_cuda_allow_shared(function, shared_bytes);
}

static void guest_before_launch(void *kernel, size_t shared_bytes)
{
    guest_before_function_launch(function_of(kernel), shared_bytes);
}

typedef struct failed_launch {
    kb_arena arena;
    const char *symbol;
    kb_error *why;
} failed_launch;

static kb_error *report(void *context)
{
    failed_launch *launch = context;
    const char *name = kb_demangled_name(&launch->arena, launch->symbol);
    kb_host_report_launch(name, launch->why);
    launch->why = NULL;
    return NULL;
}

/* Fails the current call with `why`, under the name of `function`, which may be NULL. */
static void report_failed(void *function, kb_error *why)
{
    failed_launch launch = {.symbol = "a kernel", .why = why};
    if (function && kb_cuda.function_name) kb_cuda.function_name(&launch.symbol, function);
    kb_host_report(kb_arena_run(&launch.arena, report, &launch));
    kb_error_free(launch.why);
    kb_arena_free(&launch.arena);
}

static void guest_function_launch_failed(void *function, const kb_guest_shape *shape, int status)
{
    const kb_host_call *call = kb_host_current();
    if (!call || call->error) return;
    kb_error *why = NULL;
    kb_entry limits;
    if (function) {
        why = kb_cuda_read_limits(function, call->scope->ordinal, &limits);
        if (!why) why = kb_check_shape(shape, &limits);
        if (!why && status == KB_CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)
            why = kb_cuda_too_many_blocks(function, call->scope->ordinal, shape);
    }
    if (!why) why = kb_cuda_runtime_check(call->entry->image, status, "the call");
    report_failed(function, why);
}

static void guest_launch_failed(void *kernel, const kb_guest_shape *shape, int status)
{
    guest_function_launch_failed(function_of(kernel), shape, status);
}

static int guest_check_launch(void *kernel, const void *stub, void **args)
{
    enum { INVALID_VALUE = 1 };
    const kb_host_call *call = kb_host_current();
    if (!call || !call->scope->arguments) return 0;
    void *function = function_of(kernel);
    if ((stub && stub_function(&call->entry->image->library, stub, &function)) || !function)
        return 0;
    kb_error *why = kb_cuda_check_textures(call->scope, call->entry, function, args);
    if (!why) return 0;
    report_failed(function, why);
    return INVALID_VALUE;
}

static void guest_compile_kernels(const kb_guest_wanted_kernel *kernels, size_t count)
{
    const kb_host_call *call = kb_host_current();
    if (!call || !call->entry) return; /* The kernels stay unknown, so their launches fail. */
    const kb_deferred *deferred = &call->entry->image->library.binary->deferred;
    kb_error *err = deferred->compile(deferred, kernels, count);
    if (err) kb_host_abandon(err);
}

const kb_core_table kb_cuda_guest_table = {
    .escape = kb_host_escape,
    .caught = kb_host_caught,
    .stream = guest_stream,
    .before_wait = guest_before_wait,
    .before_launch = guest_before_launch,
    .launch_failed = guest_launch_failed,
    .check_launch = guest_check_launch,
    .before_function_launch = guest_before_function_launch,
    .function_launch_failed = guest_function_launch_failed,
    .tensors = &kb_cuda_tensors,
    .ops = &kb_op_def_table,
    .compile_kernels = guest_compile_kernels,
};

kb_error *kb_cuda_runtime_check(const kb_image *image, int status, const char *action)
{
    /* For errors that leave the GPU unusable, the runtime's numbers are the driver's. */
    if (!status || kb_cuda_is_sticky(status)) return kb_cuda_check(status, action);
    const kb_prebuilt_loaded *prebuilt = image->library.binary->prebuilt_loaded;
    return kb_errorf(KB_ERR_DEVICE, "%s failed: %s (error %d)", action,
                     (prebuilt ? prebuilt->error_text : image->library.exports->error_text)(status),
                     status);
}

static int take_error(const kb_host_code *library)
{
    const kb_prebuilt_loaded *prebuilt = library->binary->prebuilt_loaded;
    if (!prebuilt) return library->exports->take_error();
    return prebuilt->take_error ? prebuilt->take_error() : 0;
}

kb_error *kb_cuda_call(const kb_scope *scope, const kb_entry *entry, void **args, void *result)
{
    const kb_host_code *library = &entry->image->library;
    if (entry->is_pure_host) return kb_host_invoke(library, scope, entry, args, result, NULL);
    bool fenced = entry->unredirected && scope->stream;
    if (fenced && scope->capturing)
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "cannot be captured in a graph: its module uses %s, which kernbind cannot "
                         "move off the default stream",
                         entry->unredirected);
    if (fenced) KB_TRY(kb_cuda_order(scope->stream, NULL));
    kb_cuda_note_use(scope, entry);

    void *before = NULL, *after = NULL;
    kb_cuda.context_get(&before);
    /* Clear any earlier error, since other code can use a prebuilt library's runtime too. */
    if (library->binary->prebuilt_loaded) take_error(library);
    kb_error *err = kb_host_invoke(library, scope, entry, args, result, NULL);
    int status = take_error(library);
    if (status) kb_host_fail_late(library, scope, entry);
    kb_cuda.context_get(&after);
    if (after != before) kb_cuda.context_set(before); /* The launcher called cudaSetDevice. */
    /* Report a kernel's fault first, since it explains any error from the launcher. */
    kb_error *unread = kb_cuda_runtime_check(entry->image, status, "a CUDA call");
    err = kb_cuda_is_sticky(status) ? kb_error_first(unread, err) : kb_error_first(err, unread);
    return fenced ? kb_error_first(err, kb_cuda_order(NULL, scope->stream)) : err;
}
