/* kb_function_facts: a kernel's registers, memory and occupancy. */
#include "module/module.h"

typedef struct question {
    kb_arena scratch;
    kb_function *function;
    int64_t block, shared_bytes;
    kb_device device;
    kb_kernel_facts facts;
} question;

static kb_error *only_overload(question *q, kb_overload **out)
{
    const kb_function *function = q->function;
    if (function->overloads.count > 1)
        return kb_errorf(KB_ERR_TYPE,
                         "it is overloaded; choose one with m[\"%s(its parameter types)\"]",
                         function->name);
    *out = function->overloads.items[0];
    const kb_signature *signature = (*out)->signature;
    if (signature->flags & KB_SIGNATURE_UNBUILT) {
        const char **arguments =
            kb_alloc(&q->scratch, signature->template_params.count, sizeof *arguments);
        KB_EACH (param, signature->template_params)
            if (!(arguments[param - signature->template_params.items] =
                      kb_fixed_text(function, param->name)) &&
                !*param->default_text)
                return kb_errorf(
                    KB_ERR_TYPE,
                    "the template parameter '%s' is open; fix it with %s.specialize(%s=...)",
                    param->name, kb_unqualified(signature->name), param->name);
        KB_TRY(kb_overload_instantiate(function->module, *out, arguments, out));
    }
    if ((*out)->signature->flags & KB_SIGNATURE_KERNEL) return NULL;
    return kb_errorf(KB_ERR_TYPE, "it is a host function; ask the kernel that it launches");
}

static kb_error *choose_device(void *context)
{
    question *q = context;
    return kb_module_any_device(q->function->module, &q->device);
}

static kb_error *answer(void *context)
{
    question *q = context;
    kb_module *module = q->function->module;
    if ((uint64_t)(q->block | q->shared_bytes) > INT32_MAX)
        return kb_errorf(KB_ERR_VALUE, "the block or the shared memory is negative or too large");
    kb_overload *overload = NULL;
    const kb_prepared *prepared;
    const kb_backend *backend = module->device.backend;
    kb_device_info device;
    KB_TRY(only_overload(q, &overload));
    KB_TRY(kb_module_locked(module, choose_device, q));
    KB_TRY(kb_overload_prepare(module, overload, q->device, &prepared));
    KB_TRY(backend->describe(q->device.ordinal, &device));

    const kb_entry *entry = &prepared->runnable.entry;
    kb_kernel_facts *facts = &q->facts;
    *facts = (kb_kernel_facts){.spill_bytes = (int64_t)entry->signature->spill_bytes,
                               .shared_bytes = (int64_t)entry->static_shared,
                               .max_threads = (int64_t)entry->max_threads,
                               .cooperative = entry->is_cooperative};
    kb_scope scope = {q->device.ordinal};
    KB_TRY(backend->enter(&scope));
    kb_error *err = backend->facts(entry, (int)q->block, (size_t)q->shared_bytes, facts);
    backend->leave(&scope);
    size_t lanes = kb_round_up((size_t)(q->block ? q->block : facts->suggested_block),
                               (size_t)device.warp_size);
    facts->occupancy =
        (double)lanes * (double)facts->blocks_per_processor / (double)device.threads_per_processor;
    return err;
}

kb_error *kb_function_facts(kb_function *function, int64_t block, int64_t shared_bytes,
                            kb_kernel_facts *out)
{
    question q = {.function = function, block, shared_bytes};
    kb_error *err = kb_arena_run_once(&q.scratch, answer, &q);
    if (err) return kb_error_prefix(err, "%s.facts(): ", function->name);
    kb_copy_sized(out, &q.facts, sizeof q.facts, out->struct_size);
    return NULL;
}
