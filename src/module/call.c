/* A direct call: tries the fast call, or else chooses an overload and runs it. */
#include "module/variadic.h"

typedef struct attempt {
    kb_function *function;
    const kb_call *call;
    kb_result *result;
    kb_arena arena;
    kb_overload *overload;
    bool numbers_decided; /* The overload or instance may depend on Python numbers' types. */
    kb_frame frame;
} attempt;

KB_COLD static kb_error *wrong_syntax(const attempt *a)
{
    const char *name = kb_unqualified(a->function->name);
    if (a->call->launch)
        return kb_errorf(KB_ERR_TYPE,
                         "it is a host function, which takes no [grid, block]; call it as %s(...)",
                         name);
    return kb_errorf(KB_ERR_TYPE,
                     "it is a kernel, which needs a launch size; call it as %s[grid, block](...)",
                     name);
}

static kb_error *bind(attempt *a, const kb_signature *signature)
{
    if (*signature->refusal)
        return kb_errorf(KB_ERR_UNSUPPORTED, "cannot be called: %s", signature->refusal);
    /* An unbuilt function that looks like a host function may have __global__ inside a macro. */
    bool is_kernel = signature->flags & KB_SIGNATURE_KERNEL,
         is_known = is_kernel || !(signature->flags & KB_SIGNATURE_UNBUILT);
    if (is_known && is_kernel != (a->call->launch != NULL)) return wrong_syntax(a);
    kb_frame_init(&a->frame, &a->arena);
    return kb_frame_bind(&a->frame, signature, a->call);
}

/* Binds and packs the arguments for `overload`, instantiating it if needed. Sets `a->overload`. */
static kb_error *pack_for(attempt *a, kb_overload *overload)
{
    if (overload->signature->template_params.count && kb_template_pack(overload->signature))
        KB_TRY(kb_overload_expand(&a->arena, a->function, overload,
                                  kb_pack_length(overload->signature, a->call), &overload));
    KB_TRY(bind(a, overload->signature));
    if (overload->signature->flags & KB_SIGNATURE_UNBUILT) {
        KB_TRY(
            kb_overload_deduce(a->function, overload, &a->frame, &overload, &a->numbers_decided));
        KB_TRY(bind(a, overload->signature));
    }
    const kb_params *params = &overload->signature->params;
    for (size_t i = 0; i < params->count; i++)
        if (!a->frame.values[i] && !kb_param_is_stream(&params->items[i]))
            KB_TRY(kb_overload_default(a->function->module, overload, i, &a->frame.values[i]));
    a->overload = overload;
    return kb_frame_pack(&a->frame);
}

void kb_list_signature(kb_text *text, const kb_signature *signature, const char *note)
{
    kb_text_printf(text, "\n  %s", kb_signature_text(text->arena, signature));
    if (!note) return;
    const char *repeated = strstr(note, "; the signature is");
    kb_text_printf(text, "\n    %.*s", (int)(repeated ? (size_t)(repeated - note) : strlen(note)),
                   note);
}

typedef struct choice {
    KB_LIST(kb_overload *) best; /* The overloads that fit at the lowest cost so far. */
    unsigned cost;
    bool made_float, overflowed;
    kb_text refusals;
} choice;

static kb_error *try_overload(attempt *a, kb_overload *overload, unsigned penalty, choice *c)
{
    kb_error *err = pack_for(a, overload);
    if (err) {
        /* After Ctrl-C or with no memory, give up: this overload might have been the best. */
        if (kb_build_was_stopped(err) || kb_error_code(err) == KB_ERR_MEMORY) return err;
        c->overflowed |= kb_error_code(err) == KB_ERR_OVERFLOW;
        kb_list_signature(&c->refusals, overload->signature, kb_error_message(err));
        kb_error_free(err);
        return NULL;
    }
    unsigned cost = 2 * a->frame.cost + penalty;
    if (c->best.count && cost > c->cost) return NULL;
    if (cost < c->cost) c->best.count = 0;
    /* Templates that differ only in an enable_if give the same instance, which is not a tie. */
    KB_EACH (known, c->best)
        if (penalty && kb_equal((*known)->signature->symbol, a->overload->signature->symbol))
            return NULL;
    KB_APPEND(&a->arena, c->best, a->overload);
    c->cost = cost;
    c->made_float = a->frame.made_float;
    return NULL;
}

/* As in C++, the closest fit wins, and a plain function beats a template that fits as well. */
static kb_error *pack_for_best(attempt *a)
{
    choice c = {.refusals = kb_text_new(&a->arena)};
    /* Templates come second, so that none is compiled if a plain function fits exactly. */
    for (unsigned templates = 0; templates < 2 && !(c.best.count && !c.cost); templates++)
        KB_EACH (overload, a->function->overloads)
            if (((*overload)->signature->template_params.count > 0) == templates)
                KB_TRY(try_overload(a, *overload, templates, &c));
    /* An integer that overflows the integer overload must not fall back on a float overload. */
    if (!c.best.count || (c.overflowed && c.made_float))
        return kb_errorf(c.overflowed ? KB_ERR_OVERFLOW : KB_ERR_TYPE,
                         "no overload takes these arguments:%s", c.refusals.data);
    if (c.best.count == 1) return pack_for(a, c.best.items[0]);
    kb_text tied = kb_text_new(&a->arena);
    KB_EACH (overload, c.best)
        kb_list_signature(&tied, (*overload)->signature, (*overload)->signature->location);
    return kb_errorf(KB_ERR_TYPE,
                     "the arguments fit these overloads equally; choose one with m[\"%s(its "
                     "parameter types)\"]:%s",
                     a->function->name, tied.data);
}

static kb_error *run(void *context)
{
    attempt *a = context;
    kb_module *module = a->function->module;
    KB_TRY(a->function->overloads.count == 1 ? pack_for(a, a->function->overloads.items[0])
                                             : pack_for_best(a));

    kb_device device =
        a->frame.ordinal < 0 ? module->device : (kb_device){&kb_backend_cuda, a->frame.ordinal};
    const kb_prepared *prepared;
    KB_TRY(kb_overload_prepare_call(module, a->overload, device, &prepared));
    KB_TRY(kb_module_retain_for_graph(module, a->call->on));
    KB_TRY(kb_frame_run(&a->frame, &prepared->runnable, a->call->launch, &a->result));
    if (!a->numbers_decided && kb_runnable_is_trusted(&prepared->runnable))
        atomic_store_explicit(&a->function->fast_call, prepared->fast_call, memory_order_release);
    return NULL;
}

__attribute__((noinline)) static kb_error *
call_in_general(kb_function *function, const kb_call *call, kb_result **out_result)
{
    attempt a; /* Not zeroed, for speed. kb_frame_init clears what the large frame needs. */
    a.function = function;
    a.call = call;
    a.result = NULL;
    a.arena = (kb_arena){0};
    a.numbers_decided = function->overloads.count > 1;
    kb_error *err = kb_arena_run(&a.arena, run, &a);
    return kb_result_finish(&a.arena, a.result, err, out_result);
}

KB_HOT kb_error *kb_function_call(kb_function *function, const kb_call *call,
                                  kb_result **out_result)
{
    *out_result = NULL;
    if (call->struct_size < offsetof(kb_call, allocator))
        return kb_errorf(KB_ERR_VALUE, "kb_call.struct_size is not set");
    const kb_fast_call *fast_call =
        atomic_load_explicit(&function->fast_call, memory_order_acquire);
    kb_error *err;
    if (fast_call && kb_fast_call_run(fast_call, call, &err))
        atomic_store_explicit(&function->module->last_device, kb_fast_call_device(fast_call),
                              memory_order_release);
    else
        err = call_in_general(function, call, out_result);
    return err ? kb_error_prefix(err, "%s(): ", function->name) : NULL;
}
