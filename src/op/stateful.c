/* Finds whether an op is stateful: whether one call can change what a later call computes. */
#include "op/op.h"

/* Random number functions, whose state is hidden in libc. */
static const char GENERATORS[] = "rand srand random srandom drand48 lrand48 mrand48 srand48";

static bool can_change_state(const kb_interface *interface)
{
    bool has_host_code = false;
    KB_EACH (signature, interface->signatures)
        has_host_code |= !(signature->flags & KB_SIGNATURE_KERNEL);
    /* A kernel cannot write __constant__ memory, but a host function can. */
    KB_EACH (global, interface->globals)
        if (!(global->flags & (KB_GLOBAL_READ_ONLY | (has_host_code ? 0 : KB_GLOBAL_CONSTANT))))
            return true;
    KB_EACH (import, interface->imports)
        if ((import->flags & KB_IMPORT_UNLISTED) ||
            (!(import->flags & KB_IMPORT_STATE) && kb_name_in(import->name, GENERATORS)))
            return true;
    return false;
}

typedef struct question {
    const kb_module *module;
    bool answer;
} question;

static kb_error *inspect_builds(void *context)
{
    question *q = context;
    for (const kb_device_build *build = q->module->builds; build; build = build->next)
        q->answer |= can_change_state(&build->binary.interface);
    return NULL;
}

int kb_op_is_stateful(const kb_op *op)
{
    kb_module *module = op->function->module;
    /* Assume that a prebuilt library has state, since it may hide its statics. */
    question q = {module, module->origin == &kb_origin_prebuilt};
    return !kb_succeeded(kb_module_locked(module, inspect_builds, &q)) || q.answer;
}
