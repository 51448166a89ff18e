/* Lowers routines on demand, and works out what a kernel needs with all that it may call. */
#include "emulator/code.h"

enum { SHARED_ALIGNMENT = 16 };

static kb_error *lower_once(void *context)
{
    kb_routine *routine = context;
    const kb_routine_code *code;
    if (routine->code) return NULL;
    KB_TRY(kb_lower_routine(routine, &code));
    routine->code = code;
    return NULL;
}

static kb_error *with_lock(kb_routine *routine, kb_error *(*body)(void *routine))
{
    kb_emu_image *image = routine->unit->image;
    return kb_run_locked(&image->lock, &image->arena, body, routine);
}

kb_error *kb_code_of(kb_routine *routine, const kb_routine_code **out)
{
    if (!routine->code) KB_TRY(with_lock(routine, lower_once));
    *out = routine->code;
    return NULL;
}

typedef struct planner {
    kb_emu_image *image;
    kb_kernel_plan *plan;
    bool *is_reached;
    KB_LIST(kb_routine *) reached;
    size_t next;
    bool calls_by_pointer;
} planner;

static void reach(planner *p, kb_routine *routine)
{
    bool *is_reached = &p->is_reached[routine - p->image->routines];
    if (routine->ptx->body && !*is_reached) KB_APPEND(&p->image->arena, p->reached, routine);
    *is_reached = true;
}

static void add_shared(planner *p, const kb_emu_area *variable)
{
    kb_kernel_plan *plan = p->plan;
    KB_EACH (place, plan->shared)
        if (place->variable == variable) return;
    KB_APPEND(&p->image->arena, plan->shared, {variable, plan->shared_size});
    plan->shared_size += kb_round_up(variable->size, SHARED_ALIGNMENT);
    if (variable == &kb_reserved_shared) plan->reserved_end = plan->shared_size;
    if (!p->calls_by_pointer && variable != &kb_reserved_shared)
        plan->facts.shared_bytes += variable->size;
}

static kb_error *visit_reached(planner *p, bool *calls_by_pointer)
{
    while (p->next < p->reached.count) {
        kb_routine *routine = p->reached.items[p->next++];
        KB_TRY(lower_once(routine));
        const kb_routine_code *code = routine->code;
        KB_EACH (callee, code->callees) reach(p, *callee);
        KB_EACH (variable, code->shared) add_shared(p, *variable);
        p->plan->may_poll |= code->may_poll;
        *calls_by_pointer |= code->calls_by_pointer;
    }
    return NULL;
}

static kb_error *plan_once(void *context)
{
    kb_routine *kernel = context;
    if (kernel->plan) return NULL;
    kb_emu_image *image = kernel->unit->image;
    const kb_ptx_routine *ptx = kernel->ptx;
    kb_kernel_plan *plan = KB_NEW(&image->arena, kb_kernel_plan);
    planner p = {image, plan, kb_alloc(&image->arena, image->routine_count, sizeof(bool))};
    bool calls_by_pointer = false;
    reach(&p, kernel);
    KB_TRY(visit_reached(&p, &calls_by_pointer));
    /* A pointer may lead to any function, so the block gets room for all their shared variables. */
    p.calls_by_pointer = calls_by_pointer;
    for (size_t i = 0; calls_by_pointer && i < image->routine_count; i++)
        if (!image->routines[i].ptx->is_kernel) reach(&p, &image->routines[i]);
    KB_TRY(visit_reached(&p, &calls_by_pointer));

    size_t *sizes = kb_alloc(&image->arena, ptx->params.count, sizeof *sizes);
    KB_EACH (param, ptx->params) {
        sizes[(*param)->number] = (*param)->size;
        plan->params_size = (*param)->offset + (*param)->size;
    }
    const uint32_t *limit = *ptx->required_threads ? ptx->required_threads : ptx->most_threads;
    plan->facts = (kb_emu_facts){ptx->name,
                                 ptx->params.count,
                                 sizes,
                                 plan->facts.shared_bytes,
                                 0,
                                 limit[0] * limit[1] * limit[2],
                                 {ptx->cluster[0], ptx->cluster[1], ptx->cluster[2]}};
    const kb_routine_code *code = kernel->code;
    KB_EACH (object, code->objects) plan->facts.local_bytes += object->size;
    kernel->plan = plan;
    return NULL;
}

kb_error *kb_plan_of(kb_routine *kernel, const kb_kernel_plan **out)
{
    if (!kernel->plan) KB_TRY(with_lock(kernel, plan_once));
    *out = kernel->plan;
    return NULL;
}

kb_error *kb_emu_describe(kb_emu_kernel *kernel, const kb_emu_facts **out)
{
    const kb_kernel_plan *plan;
    KB_TRY(kb_plan_of(kernel, &plan));
    *out = &plan->facts;
    return NULL;
}
