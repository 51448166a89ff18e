/* Calls and launches, with the faults and interrupts that can end them. */
#include "backend/cpu/emulated/emulated.h"
#include "reflect/demangle.h"

enum { GRACE_NS = 200000000 }; /* A program that handles Ctrl-C itself keeps its short calls. */

static _Thread_local kb_emulated_call *current;
static _Thread_local int last_status;
static _Thread_local struct { /* A stack, since a launch's arguments may launch too. */
    kb_guest_launch_request items[8];
    size_t count;
} requests;
static atomic_uint interrupts;

const kb_emulated_call *kb_emulated_current(void) { return current; }

int *kb_emulated_last_error(void) { return &last_status; }

static void on_signal(const kb_os_event *event)
{
    if (event->signal == KB_OS_INTERRUPT)
        atomic_fetch_add(&interrupts, 1);
    else
        kb_emu_fault(event->address);
}

kb_error *kb_emulated_begin(kb_emulated_call *call, const kb_arguments *arguments, bool is_checked)
{
    call->is_checked = is_checked;
    call->outer_status = last_status;
    call->outer_requests = requests.count;
    call->interrupts = atomic_load(&interrupts);
    atomic_init(&call->interrupted_at, 0);
    call->outer = current;
    current = call;
    last_status = 0;
    kb_os_watch(KB_OS_BAD_ADDRESS, on_signal);
    kb_os_watch(KB_OS_INTERRUPT, on_signal);
    return kb_areas_begin(&call->areas, arguments, is_checked);
}

kb_error *kb_emulated_end(kb_emulated_call *call, kb_error *err)
{
    kb_os_unwatch(KB_OS_INTERRUPT);
    kb_os_unwatch(KB_OS_BAD_ADDRESS);
    current = call->outer;
    last_status = call->outer_status;
    requests.count = call->outer_requests;
    return kb_areas_end(&call->areas, err);
}

static kb_error *interruption(void *context)
{
    kb_emulated_call *call = context;
    if (atomic_load_explicit(&interrupts, memory_order_relaxed) == call->interrupts) return NULL;
    int64_t now = kb_os_steady_ns(), since = 0;
    if (atomic_compare_exchange_strong(&call->interrupted_at, &since, now) ||
        now - since < GRACE_NS)
        return NULL;
    return kb_errorf(KB_ERR_DEVICE, "it was interrupted");
}

static void *allocate(void *context, size_t size)
{
    return kb_cpu_heap_allocate(size, ((const kb_emulated_call *)context)->is_checked);
}

static bool release(void *context, void *memory)
{
    (void)context;
    return !memory || kb_cpu_heap_release(memory);
}

static kb_error *validate_residence(const kb_guest_shape *shape)
{
    size_t most = kb_emu_most_resident();
    double blocks = (double)shape->grid.x * shape->grid.y * shape->grid.z;
    return blocks > (double)most ? kb_too_many_blocks(shape, most) : NULL;
}

/* Completes `launch` with what the current call knows, and runs it. */
static kb_error *run_kernel(kb_emu_launch launch)
{
    static const kb_emu_host host = {kb_cpu_areas_around, kb_cpu_fetch, interruption, allocate,
                                     release};
    const kb_areas *areas = &current->areas;
    KB_TRY(interruption(current));
    launch.is_checked = current->is_checked;
    launch.arguments = areas->items;
    launch.argument_count = areas->count;
    launch.has_unknown_memory = !areas->arguments || areas->arguments->has_raw_pointer;
    launch.host = &host;
    launch.context = current;
    return kb_emu_run(&launch);
}

static kb_error *call_host_function(const kb_scope *scope, const kb_entry *entry, void **args,
                                    void *result)
{
    const kb_host_code *library = &entry->image->library;
    KB_TRY(kb_host_invoke(library, scope, entry, args, result, NULL));
    if (!last_status) return NULL;
    kb_host_fail_late(library, scope, entry);
    return kb_errorf(KB_ERR_DEVICE, "a CUDA call failed: %s (error %d)",
                     kb_guest_error_text(last_status, "unknown error"), last_status);
}

kb_error *kb_emulated_run(const kb_scope *scope, const kb_entry *entry, const kb_guest_shape *shape,
                          void **args, void *result)
{
    if (shape && entry->is_cooperative) KB_TRY(validate_residence(shape));
    kb_emulated_call call;
    kb_error *err = kb_emulated_begin(&call, scope->arguments, entry->is_checked);
    if (!err && shape) {
        err = run_kernel((kb_emu_launch){entry->function, *shape, .args = args,
                                         entry->is_cooperative, .is_direct = true});
        kb_os_flush_output();
    } else if (!err) {
        err = call_host_function(scope, entry, args, result);
    }
    return kb_emulated_end(&call, err);
}

/* ---- Launches by host code. */

void kb_emulated_push_request(const kb_guest_launch_request *request)
{
    if (requests.count == KB_COUNT(requests.items))
        kb_host_escape(KB_GUEST_UNSUPPORTED, 0, "launches nested over 8 deep in their arguments");
    else
        requests.items[requests.count++] = *request;
}

int kb_emulated_pop_request(kb_guest_launch_request *out)
{
    if (!requests.count) {
        kb_host_report(kb_errorf(KB_ERR_DEVICE, "it called a kernel without <<<grid, block>>>"));
        return KB_CPU_MISSING_CONFIGURATION;
    }
    *out = requests.items[--requests.count];
    return 0;
}

typedef struct failure {
    kb_arena arena;
    kb_emu_kernel *kernel;
    kb_error *error;
    bool has_started;
} failure;

static kb_error *report(void *context)
{
    failure *f = context;
    const kb_emu_facts *facts;
    const char *name = kb_succeeded(kb_emu_describe(f->kernel, &facts))
                           ? kb_demangled_name(&f->arena, kb_without_file_prefix(facts->symbol))
                           : "a kernel";
    if (f->has_started)
        kb_host_report(kb_error_prefix(f->error, "in its kernel %s, ", name));
    else
        kb_host_report_launch(name, f->error);
    f->error = NULL;
    return NULL;
}

/* Makes the current call fail with `err`, under the kernel's name. Returns `status`. */
KB_COLD static int fail(kb_emu_kernel *kernel, kb_error *err, int status)
{
    failure f = {.kernel = kernel,
                 err,
                 status == KB_CPU_FAILED_ASSERTION || status == KB_CPU_LAUNCH_FAILURE};
    kb_host_report(kb_arena_run_once(&f.arena, report, &f));
    kb_error_free(f.error);
    last_status = status;
    /* As on a GPU, a launcher goes on after a failed assertion, but launches nothing more. */
    if (status == KB_CPU_LAUNCH_FAILURE) kb_host_abandon(NULL);
    return status;
}

static kb_guest_dim3 dim3_of(const unsigned lengths[3])
{
    return (kb_guest_dim3){lengths[0], lengths[1], lengths[2]};
}

static kb_error *run_on_own_thread(kb_emu_launch launch, bool is_checked)
{
    kb_emulated_call call;
    kb_error *err = kb_emulated_begin(&call, NULL, is_checked);
    return kb_emulated_end(&call, err ? err : run_kernel(launch));
}

int kb_emulated_launch(const void *stub, const kb_guest_launch_request *request, void **args)
{
    kb_twin_target target;
    if (last_status == KB_CPU_FAILED_ASSERTION) return last_status;
    if (!kb_emulated_find_twin(stub, &target) || !target.kernel) return KB_CPU_INVALID_FUNCTION;
    kb_emu_launch launch = {
        target.kernel,
        {dim3_of(request->grid), dim3_of(request->block), request->shared_bytes},
        dim3_of(request->cluster),
        args,
        request->is_cooperative};
    kb_entry limits = {0};
    kb_error *err = kb_emulated_read_limits(target.kernel, &limits);
    if (!err) err = kb_check_shape(&launch.shape, &limits);
    if (err) return fail(target.kernel, err, KB_CPU_INVALID_CONFIGURATION);
    if (launch.is_cooperative && (err = validate_residence(&launch.shape)))
        return fail(target.kernel, err, KB_CPU_TOO_MANY_BLOCKS);
    err = current ? run_kernel(launch) : run_on_own_thread(launch, target.image->is_checked);
    if (!err) return 0;
    return fail(target.kernel, err,
                kb_error_detail(err) == KB_EMU_ASSERTED ? KB_CPU_FAILED_ASSERTION
                                                        : KB_CPU_LAUNCH_FAILURE);
}
