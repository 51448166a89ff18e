/* Launches by kernels. A child runs at once, while its parent waits. A tail launch runs when its
 * parent's grid has ended. */
#include <stdlib.h>

#include "emulator/run/machine.h"
#include "reflect/demangle.h"

enum { MOST_DEPTH = 64 };

typedef struct kb_child_launch {
    struct kb_child_launch *next;
    kb_emu_launch launch;
    char *buffer; /* The parent writes the parameters here, so it is an allocation. */
    void *args[];
} child_launch;

static void free_child(child_launch *child)
{
    child->launch.host->release(child->launch.context, child->buffer);
    free(child);
}

void kb_drop_children(kb_emu_worker *w)
{
    for (child_launch *child; (child = w->children); free_child(child)) w->children = child->next;
}

uint64_t kb_child_prepare(kb_crew *c, uint64_t address, kb_guest_shape shape)
{
    kb_emu_worker *w = c->worker;
    const kb_emu_launch *parent = w->grid->launch;
    kb_routine *kernel = kb_routine_at(address);
    const kb_kernel_plan *plan;
    if (!kernel || !kernel->ptx->is_kernel || !kernel->ptx->body)
        kb_fail(w,
                kb_errorf(KB_ERR_DEVICE, "it launched 0x%llx, which is no kernel that is defined",
                          (unsigned long long)address));
    kb_error *err = kb_plan_of(kernel, &plan);
    if (err) kb_fail(w, err);
    child_launch *child = malloc(sizeof *child + plan->facts.param_count * sizeof *child->args);
    char *buffer = child ? parent->host->allocate(parent->context, plan->params_size + 1) : NULL;
    if (!buffer) {
        free(child);
        kb_fail(w, kb_error_no_memory());
    }
    *child = (child_launch){w->children, *parent, buffer};
    child->launch.kernel = kernel;
    child->launch.shape = shape;
    child->launch.cluster = (kb_guest_dim3){0};
    child->launch.args = child->args;
    child->launch.is_cooperative = child->launch.is_direct = false;
    KB_EACH (at, kernel->ptx->params) child->args[(*at)->number] = buffer + (*at)->offset;
    w->children = child;
    return (uintptr_t)buffer;
}

typedef struct naming {
    kb_arena arena;
    const char *symbol;
    kb_error *err;
} naming;

static kb_error *add_name(void *context)
{
    naming *n = context;
    const char *name = kb_demangled_name(&n->arena, kb_without_file_prefix(n->symbol));
    n->err = kb_error_code(n->err) == KB_ERR_VALUE
                 ? kb_error_prefix(n->err, "its launch of %s failed: ", name)
                 : kb_error_prefix(n->err, "in its launch of %s, ", name);
    return NULL;
}

/* Only the outermost launch is named, since kernels may launch each other very deep. */
static kb_error *named(kb_error *err, const child_launch *child, int parents_depth)
{
    naming n = {.symbol = child->launch.kernel->ptx->name, .err = err};
    if (err && !parents_depth) kb_error_free(kb_arena_run_once(&n.arena, add_name, &n));
    return n.err;
}

/* Puts the launches of `latest_first` before `*pending`, in the order in which they were made. */
static void queue(child_launch *latest_first, child_launch **pending)
{
    for (child_launch *child; (child = latest_first); *pending = child) {
        latest_first = child->next;
        child->next = *pending;
    }
}

kb_error *kb_run_with_tails(const kb_emu_launch *launch, int depth)
{
    child_launch *pending = NULL, *made;
    kb_error *err = kb_run_grid(launch, depth, &made);
    queue(made, &pending);
    for (child_launch *tail; (tail = pending); free_child(tail)) {
        pending = tail->next;
        if (err) continue;
        err = named(kb_run_grid(&tail->launch, depth, &made), tail, depth);
        queue(made, &pending);
    }
    return err;
}

void kb_child_start(kb_crew *c, uint64_t buffer, bool is_tail)
{
    kb_emu_worker *w = c->worker;
    kb_emu_grid *grid = w->grid;
    child_launch **link = &w->children;
    while (*link && (uintptr_t)(*link)->buffer != buffer) link = &(*link)->next;
    child_launch *child = *link;
    if (!child) kb_fail(w, kb_errorf(KB_ERR_DEVICE, "it launched with a buffer that is not valid"));
    if (grid->depth == MOST_DEPTH)
        kb_fail(w,
                kb_errorf(KB_ERR_DEVICE,
                          "kernels launch kernels over %d deep, which is the CPU back end's limit",
                          MOST_DEPTH));
    *link = child->next;
    kb_forget_allocation(w, buffer);
    w->has_moved = true;
    if (is_tail) {
        child->next = grid->tails;
        while (!atomic_compare_exchange_weak(&grid->tails, &child->next, child)) continue;
        return;
    }
    kb_error *err = named(kb_run_with_tails(&child->launch, grid->depth + 1), child, grid->depth);
    free_child(child);
    if (err) kb_fail(w, err);
}
