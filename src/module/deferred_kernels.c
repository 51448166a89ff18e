/* Compiles a kernel at its first use, from inside the launcher's call: see kb_deferred. */
#include "module/module.h"

typedef struct request {
    const kb_deferred *deferred;
    const char *stub;
    void (*receive)(void *context, const void *code, const char *name);
    void *context;
} request;

static kb_error *compile(void *context)
{
    const request *r = context;
    kb_module *module = r->deferred->module;
    const kb_device_build *build = module->builds;
    while (&build->binary.deferred != r->deferred) build = build->next;
    /* The callbacks may wait for Python, which may be waiting for this call. */
    kb_program program = module->program;
    program.callbacks = (kb_load_options){0};
    kb_target target = {0};
    kb_binary kernel;
    KB_TRY(build->device.backend->target(build->device.ordinal, &target));
    KB_TRY(kb_build(&module->arena, &program, &target, &(kb_probe){r->stub, .is_stub = true},
                    &build->binary, &kernel));
    /* The copy is aligned, as the driver needs. */
    r->receive(r->context, kb_copy(&module->arena, kernel.cubin.data, kernel.cubin.size),
               kernel.deferred.kernel);
    return NULL;
}

kb_error *kb_compile_deferred(const kb_deferred *deferred, const char *stub,
                              void (*receive)(void *context, const void *code, const char *name),
                              void *context)
{
    return kb_module_locked(deferred->module, compile,
                            &(request){deferred, stub, receive, context});
}
