/* A graph is a list of steps. A host function is one step, so all of it runs at each launch. */
#include <stdlib.h>

#include "backend/cpu/cpu.h"

typedef struct graph {
    kb_arena arena;
    KB_LIST(kb_step) steps;
} graph;

typedef struct addition {
    graph *to;
    kb_step step;
    const kb_arguments *arguments;
} addition;

static void **copy_arguments(kb_arena *arena, const kb_params *params, void **args)
{
    void **copies = kb_alloc(arena, params->count, sizeof *copies);
    for (size_t i = 0; i < params->count; i++) {
        const kb_type *type = params->items[i].type;
        copies[i] =
            memcpy(kb_alloc_aligned(arena, type->size, type->alignment), args[i], type->size);
    }
    return copies;
}

static const kb_arguments *copy_bounds(kb_arena *arena, const kb_arguments *arguments)
{
    kb_arguments *copy =
        KB_MAKE(arena, kb_arguments, .has_raw_pointer = arguments->has_raw_pointer);
    KB_EACH (span, arguments->spans) {
        kb_span own = *span;
        if (own.name) own.name = kb_copy_string(arena, own.name);
        KB_APPEND(arena, copy->spans, own);
    }
    return copy;
}

static kb_error *add(void *context)
{
    addition *a = context;
    kb_arena *arena = &a->to->arena;
    if (a->step.entry)
        a->step.args = copy_arguments(arena, &a->step.entry->signature->params, a->step.args);
    if (a->step.entry && a->step.entry->needs_bounds && a->arguments)
        a->step.arguments = copy_bounds(arena, a->arguments);
    if (a->step.kind == KB_STEP_STRIDED)
        a->step.from = kb_copy(arena, a->step.from, sizeof(kb_strided));
    KB_APPEND(arena, a->to->steps, a->step);
    return NULL;
}

kb_error *kb_cpu_record(const kb_scope *scope, kb_step step)
{
    const kb_type *result = step.entry ? step.entry->signature->result : NULL;
    if (result && result->size && !(result->flags & KB_TYPE_STATUS))
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "the CPU back end cannot capture a function that returns a value");
    graph *to = scope->recording;
    return kb_arena_run(&to->arena, add, &(addition){to, step, scope->arguments});
}

kb_error *kb_cpu_record_call(const kb_scope *scope, kb_error *(*function)(void *context),
                             void *context)
{
    return kb_cpu_record(scope, (kb_step){KB_STEP_CORE, .to = context, .core_function = function});
}

kb_error *kb_cpu_capture(kb_scope *scope)
{
    scope->recording = calloc(1, sizeof(graph));
    return scope->recording ? kb_cpu_open_stream(&scope->stream) : kb_error_no_memory();
}

kb_error *kb_cpu_end_capture(const kb_scope *scope, void **out_graph)
{
    *out_graph = scope->recording;
    return NULL;
}

static kb_error *call(const kb_scope *scope, const kb_step *step)
{
    int status = 0;
    KB_TRY(kb_backend_cpu.call(scope, step->entry, step->args, &status));
    return status ? kb_errorf(KB_ERR_DEVICE, "it returned error %d", status) : NULL;
}

static kb_error *run(const kb_scope *scope, const kb_step *step)
{
    switch (step->kind) {
    case KB_STEP_LAUNCH: return kb_backend_cpu.launch(scope, step->entry, &step->shape, step->args);
    case KB_STEP_CALL: return call(scope, step);
    case KB_STEP_COPY: return kb_cpu_copy(scope, step->to, step->from, step->size);
    case KB_STEP_STRIDED: return kb_cpu_copy_strided(scope, step->from);
    case KB_STEP_CLEAR: return kb_cpu_clear(scope, step->to, step->size);
    case KB_STEP_CORE: return step->core_function(step->to);
    default: return kb_cpu_call_host(scope, step->function, step->to);
    }
}

kb_error *kb_cpu_launch_graph(const kb_scope *scope, void *recorded)
{
    const graph *g = recorded;
    KB_EACH (step, g->steps) {
        kb_scope own = *scope;
        own.arguments = step->arguments;
        kb_error *err = run(&own, step);
        if (err)
            return step->entry ? kb_error_prefix(err, "%s(): ", step->entry->signature->name) : err;
    }
    return NULL;
}

void kb_cpu_destroy_graph(void *recorded)
{
    graph *g = recorded;
    kb_arena_free(&g->arena);
    free(g);
}
