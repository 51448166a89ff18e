/* Compiles kernels at their first use, from inside the launcher's call: see kb_deferred. */
#include "module/module.h"

typedef struct kernel_build {
    const struct request *request;
    const kb_guest_wanted_kernel *wanted;
    kb_arena arena;
    kb_binary binary;
    kb_error *err;
    kb_os_thread thread;
    bool has_thread;
} kernel_build;

typedef struct request {
    const kb_deferred *deferred;
    const kb_guest_wanted_kernel *kernels;
    size_t count;
    kb_program program;
    kb_target target;
    const kb_binary *first_build;
} request;

static kb_error *build_kernel(void *context)
{
    kernel_build *build = context;
    const request *r = build->request;
    return kb_build(&build->arena, &r->program, &r->target,
                    &(kb_probe){build->wanted->stub, .is_stub = true}, r->first_build,
                    &build->binary);
}

static void *run_build(void *context)
{
    kernel_build *build = context;
    build->err = kb_arena_run(&build->arena, build_kernel, build);
    return NULL;
}

static kb_error *deliver(void *context)
{
    const kernel_build *build = context;
    kb_arena *arena = &build->request->deferred->module->arena;
    kb_bytes code = build->binary.cubin;
    /* The copy is aligned, as the driver needs. */
    build->wanted->receive(build->wanted->context, kb_copy(arena, code.data, code.size),
                           kb_copy_string(arena, build->binary.deferred.kernel));
    return NULL;
}

static kb_error *compile(void *context)
{
    request *r = context;
    kb_module *module = r->deferred->module;
    const kb_device_build *first = module->builds;
    while (&first->binary.deferred != r->deferred) first = first->next;
    r->first_build = &first->binary;
    r->program = module->program;
    /* The callbacks may wait for Python, which may be waiting for this call. */
    r->program.callbacks = (kb_load_options){0};
    KB_TRY(first->device.backend->target(first->device.ordinal, &r->target));

    kernel_build *builds = kb_alloc(&module->arena, r->count, sizeof *builds);
    for (size_t i = r->count; i--;) { /* This thread builds the first, after starting the rest. */
        builds[i] = (kernel_build){r, &r->kernels[i]};
        builds[i].has_thread = i && kb_os_thread_start(run_build, &builds[i], &builds[i].thread);
        if (!builds[i].has_thread) run_build(&builds[i]);
    }
    kb_error *err = NULL;
    for (kernel_build *build = builds; build < builds + r->count; build++) {
        if (build->has_thread) kb_os_thread_join(build->thread);
        err = kb_error_first(err, build->err ? build->err
                                             : kb_arena_run(&module->arena, deliver, build));
        kb_arena_free(&build->arena);
    }
    return err;
}

kb_error *kb_compile_deferred(const kb_deferred *deferred, const kb_guest_wanted_kernel *kernels,
                              size_t count)
{
    return kb_module_locked(deferred->module, compile, &(request){deferred, kernels, count});
}
