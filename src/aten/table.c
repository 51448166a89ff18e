/* The functions through which guest code uses tensors. */
#include <stdio.h>

#include "aten/call.h"
#include "backend/definitions.h"

static _Thread_local kb_aten_call *current;
static _Thread_local char message[1024];

kb_aten_call *kb_aten_call_switch(kb_aten_call *call)
{
    kb_aten_call *previous = current;
    current = call;
    return previous;
}

static const char *message_of(kb_error *err)
{
    if (!err) return NULL;
    snprintf(message, sizeof message, "%s", kb_error_message(err));
    kb_error_free(err);
    return message;
}

static kb_error *run(void *operation) { return kb_aten_operate(operation); }

static const char *operate_in(kb_aten_call *call, kb_operation op)
{
    kb_arena arena = {0};
    op.call = call;
    op.arena = &arena;
    for (int i = 0; i < KB_GUEST_MOST_RESULTS; i++) op.out[i] = (kb_box){KB_BOX_NONE};
    kb_aten_call_tidy(call);
    kb_error *err = kb_arena_run_once(&arena, run, &op);
    for (int i = 0; !err && i < KB_GUEST_MOST_RESULTS; i++)
        if (op.out[i].kind == KB_BOX_TENSOR)
            __atomic_fetch_add(&op.out[i].as.tensor->refs, 1, __ATOMIC_RELAXED);
    return message_of(err);
}

/* Serves code that is no tensor function: a launcher that takes pointers, a static constructor, or
 * a thread that host code started. */
KB_COLD static const char *operate_alone(const kb_backend *backend, kb_operation op)
{
    const kb_host_call *host = kb_host_current();
    kb_aten_call call;
    kb_aten_call_init(&call, backend, host ? host->scope : NULL);
    if (host && host->entry->unredirected) call.scope.stream = NULL;
    const char *failure = operate_in(&call, op);
    kb_aten_call_release(&call, false, NULL);
    return failure;
}

static const char *operate_on_cpu(const char *name, const kb_box *args, size_t count,
                                  kb_guest_launcher *launcher, kb_box *out)
{
    kb_operation op = {.name = name, args, count, launcher, out};
    return current ? operate_in(current, op) : operate_alone(&kb_backend_cpu, op);
}

static const char *operate_on_gpu(const char *name, const kb_box *args, size_t count,
                                  kb_guest_launcher *launcher, kb_box *out)
{
    kb_operation op = {.name = name, args, count, launcher, out};
    return current ? operate_in(current, op) : operate_alone(&kb_backend_cuda, op);
}

static const char *expose(kb_aten *tensor)
{
    if (current) return message_of(kb_aten_expose(current, tensor));
    /* Another thread of the function's cannot save a read-only array, so it is refused one. */
    kb_aten_argument *argument = kb_aten_storage_of(tensor)->memory.argument;
    if (!argument || argument->backup) return NULL;
    if ((argument->value->flags & (KB_VALUE_READ_ONLY | KB_VALUE_CONST)) == KB_VALUE_READ_ONLY)
        return message_of(kb_errorf(KB_ERR_VALUE,
                                    "one of its threads takes a writable pointer to the read-only "
                                    "argument '%s'; pass kb.const(%s) if it is only read",
                                    argument->name, argument->name));
    __atomic_store_n(&argument->was_exposed, true, __ATOMIC_RELAXED);
    return NULL;
}

static void give(const kb_box *result)
{
    current->has_returned = true;
    current->give(current, result);
}

static void fail(const char *text)
{
    if (current) current->has_returned = true;
    kb_host_report(kb_errorf(KB_ERR_DEVICE, "%s", text));
}

static void warn(const char *text)
{
    if (current)
        kb_warn(current->callbacks, "%s", text);
    else
        fprintf(stderr, "Warning: %s\n", text);
}

const kb_guest_tensor_table
    kb_cpu_tensors = {operate_on_cpu, kb_aten_release, expose, kb_host_define, give, fail, warn},
    kb_cuda_tensors = {operate_on_gpu, kb_aten_release, expose, kb_host_define, give, fail, warn};
