/* Finds an operation by its name, validates its arguments, and runs it. */
#include <stdatomic.h>

#include "aten/call.h"
#include "aten/task.h"
#include "base/text.h"

typedef struct row {
    const char *name, *kinds;
    kb_aten *(*run)(kb_task *task, const kb_box *args);
    int variant, flags;
} row;

static const row rows[] = {
#define X(name, kinds, function, variant, flags) \
    {name, kinds, kb_aten_do_##function, variant, flags},
    KB_OPERATIONS(X)
#undef X
};

_Noreturn void kb_task_throw(kb_task *task, kb_error *err)
{
    task->error = err;
    longjmp(task->escape, 1);
}

/* Whether `name` is the row's, or that of its in-place form. */
static bool is_named(const row *each, const char *name, bool *out_in_place)
{
    const char *own = each->name;
    while (*own && *own == *name) own++, name++;
    if (*own) return false;
    *out_in_place = name[0] == '_' && !name[1] && (each->flags & KB_IN_PLACE);
    return !*name || *out_in_place;
}

static const row *find(kb_task *task, const char *name, bool *out_in_place)
{
    static atomic_uchar last_found[2048]; /* By the name's hash, so that a search is rare. */
    _Static_assert(KB_COUNT(rows) <= 256, "a row's index must fit in a byte");
    unsigned hash = 0;
    for (const char *at = name; *at; at++) hash = hash * 33 + (unsigned char)*at;
    atomic_uchar *slot = &last_found[hash % KB_COUNT(last_found)];
    const row *guess = &rows[atomic_load_explicit(slot, memory_order_relaxed)];
    if (is_named(guess, name, out_in_place)) return guess;
    for (size_t i = 0; i < KB_COUNT(rows); i++) {
        if (!is_named(&rows[i], name, out_in_place)) continue;
        atomic_store_explicit(slot, (unsigned char)i, memory_order_relaxed);
        return &rows[i];
    }
    KB_REFUSE(task, "this version of kernbind lacks the operation; upgrade it");
}

static bool is_of_kind(const kb_box *arg, char kind)
{
    bool is_number = arg->kind >= KB_BOX_BOOL && arg->kind <= KB_BOX_COMPLEX;
    switch (kind) {
    case 'T': return arg->kind == KB_BOX_TENSOR;
    case 'i': return arg->kind == KB_BOX_INT;
    case 'I': return arg->kind == KB_BOX_INTS;
    case 'n': return is_number;
    case 'x': return is_number || arg->kind == KB_BOX_TENSOR;
    case 't': return arg->kind == KB_BOX_TEXT;
    case '[': return arg->kind == KB_BOX_LIST;
    default: return arg->kind == KB_BOX_ADDRESS;
    }
}

/* Validates the arguments, and returns whether any requires gradients. */
static bool check_arguments(kb_task *task, const char *kinds, const kb_box *args, size_t count)
{
    bool requires_grad = false;
    size_t i = 0;
    for (; *kinds && i < count; i++) {
        char kind = *kinds++;
        bool is_optional = *kinds == '?';
        kinds += is_optional;
        if (!args[i].kind && !is_optional)
            KB_REFUSE(task, "argument %zu is an undefined tensor", i + 1);
        if (args[i].kind && !is_of_kind(&args[i], kind))
            KB_REFUSE(task, "argument %zu has the wrong type", i + 1);
        if (args[i].kind == KB_BOX_TENSOR) requires_grad |= args[i].as.tensor->requires_grad;
        for (size_t k = 0; kind == 'L' && k < args[i].count; k++) {
            const kb_aten *tensor = ((kb_aten **)args[i].as.address)[k];
            if (!tensor) KB_REFUSE(task, "tensor %zu in the list is undefined", k);
            requires_grad |= tensor->requires_grad;
        }
    }
    if (*kinds || i < count) KB_REFUSE(task, "it got the wrong number of arguments");
    return requires_grad;
}

static kb_aten *run(kb_task *task, const row *found, bool in_place, const kb_box *args,
                    size_t count)
{
    task->variant = found->variant;
    task->flags = found->flags;
    task->count = count;
    task->into = in_place ? args[0].as.tensor : NULL;
    kb_aten *result = found->run(task, args);
    if (in_place && (found->flags & KB_VIEWS)) {
        kb_layout layout = kb_aten_layout(result);
        kb_task_try(task, kb_aten_reshape(task->op->call, args[0].as.tensor, &layout));
    }
    return result;
}

kb_aten *kb_task_do(kb_task *task, const char *name, const kb_box *args, size_t count)
{
    int variant = task->variant, flags = task->flags;
    size_t own_count = task->count;
    kb_aten *into = task->into;
    bool in_place;
    const row *found = find(task, name, &in_place);
    check_arguments(task, found->kinds, args, count);
    kb_aten *result = run(task, found, in_place, args, count);
    task->variant = variant, task->flags = flags, task->count = own_count, task->into = into;
    return result;
}

static void operate(kb_task *task)
{
    kb_operation *op = task->op;
    bool in_place;
    const row *found = find(task, op->name, &in_place);
    bool is_tracked = check_arguments(task, found->kinds, op->args, op->count) &&
                      !(found->flags & KB_NO_GRADIENT) && !op->call->is_gradient_off;
    kb_aten *result = run(task, found, in_place, op->args, op->count);
    if (op->name[strlen(op->name) - 1] == '_') {
        result = op->args[0].as.tensor;
        if (is_tracked && !(found->flags & KB_VIEWS) && !kb_step_is_whole(result->dtype))
            kb_aten_storage_of(result)->requires_grad = true;
    } else if (result) {
        op->out[0] = kb_box_tensor(result);
        op->out[1] = task->second ? kb_box_tensor(task->second) : KB_NONE;
    }
    if (is_tracked && result && !kb_step_is_whole(result->dtype)) result->requires_grad = true;
}

KB_HOT kb_error *kb_aten_operate(kb_operation *op)
{
    kb_task task;
    task.op = op;
    task.second = NULL;
    if (setjmp(task.escape))
        return kb_error_prefix(task.error, "%.*s(): ", (int)strcspn(op->name, "."), op->name);
    operate(&task);
    return NULL;
}

kb_aten *kb_task_give(kb_task *task, int64_t number)
{
    task->op->out[0] = kb_box_int(number);
    return NULL;
}

const char *kb_task_list_text(kb_task *task, kb_box ints)
{
    kb_text text = kb_text_new(task->op->arena);
    for (size_t i = 0; i < ints.count; i++)
        kb_text_printf(&text, i ? ", %lld" : "%lld", (long long)ints.as.ints[i]);
    return kb_format(task->op->arena, "[%s]", text.data);
}

int32_t kb_task_axis(kb_task *task, int64_t dim, int32_t ndim)
{
    if (!ndim) ndim = 1;
    if (dim < -ndim || dim >= ndim)
        KB_REFUSE(task,
                  "Dimension out of range (expected to be in range of [%d, %d], but got %lld)",
                  -ndim, ndim - 1, (long long)dim);
    return (int32_t)(dim < 0 ? dim + ndim : dim);
}

uint64_t kb_task_axes(kb_task *task, kb_box dims, int32_t ndim)
{
    uint64_t axes = 0;
    for (size_t i = 0; i < dims.count; i++) {
        int32_t axis = kb_task_axis(task, dims.as.ints[i], ndim);
        if (axes >> axis & 1) KB_REFUSE(task, "dim %d appears more than once in the list", axis);
        axes |= (uint64_t)1 << axis;
    }
    return axes;
}

static const char *device_text(kb_task *task, int device)
{
    return device == KB_GUEST_HOST ? "cpu" : kb_format(task->op->arena, "cuda:%d", device);
}

void kb_task_same_device(kb_task *task, const kb_aten *a, const kb_aten *b)
{
    if (a->device != b->device)
        KB_REFUSE(task, "Expected all tensors to be on the same device, but found %s and %s",
                  device_text(task, a->device), device_text(task, b->device));
}

kb_aten *kb_aten_do_grad_mode(kb_task *task, const kb_box *args)
{
    if (args[0].kind) task->op->call->is_gradient_off = !args[0].as.i;
    return kb_task_give(task, !task->op->call->is_gradient_off);
}

static int setting(const kb_task *task, kb_setting which)
{
    const kb_allocator *caller = task->op->call->caller;
    return caller && caller->setting ? caller->setting(caller->context, which) : 0;
}

kb_aten *kb_aten_do_setting(kb_task *task, const kb_box *args)
{
    return kb_task_give(task, setting(task, (kb_setting)args[0].as.i));
}

int kb_task_default_dtype(const kb_task *task)
{
    static const int dtypes[] = {KB_GUEST_Float, KB_GUEST_Double, KB_GUEST_Half, KB_GUEST_BFloat16};
    return dtypes[(size_t)setting(task, KB_SETTING_DTYPE) % KB_COUNT(dtypes)];
}

kb_aten *kb_aten_do_default_dtype(kb_task *task, const kb_box *args)
{
    (void)args;
    return kb_task_give(task, kb_task_default_dtype(task));
}

kb_aten *kb_aten_do_requires_grad(kb_task *task, const kb_box *args)
{
    bool is_wanted = task->count > 1 && args[1].as.i;
    if (is_wanted && kb_step_is_whole(args[0].as.tensor->dtype))
        KB_REFUSE(task, "Only Tensors of floating point and complex dtype can require gradients");
    args[0].as.tensor->requires_grad = is_wanted;
    return NULL;
}
