/* What the operations in operations.h are written with.
 *
 * The call holds every tensor and the arena all other memory, so an operation has nothing to clean
 * up. A function that takes a task therefore does not return an error: it jumps out of the task. */
#pragma once

#include <setjmp.h>

#include "aten/aten.h"
#include "aten/operations.h"
#include "guest/steps.h"

typedef struct kb_task {
    kb_operation *op;
    int variant, flags; /* From the operation's row. */
    size_t count;       /* The number of arguments. */
    kb_aten *into;      /* For "NAME_" with KB_IN_PLACE, the tensor to write to; else NULL. */
    kb_aten *second;    /* The second result, if there is one. */
    kb_error *error;
    jmp_buf escape;
} kb_task;

enum { KB_LEFT_EMPTY, KB_ZEROED, KB_FILLED };
enum { KB_CONTIGUOUS, KB_PRESERVE, KB_CHANNELS_LAST, KB_CHANNELS_LAST_3D }; /* Memory formats. */

/* Each returns its result if that is a tensor. Otherwise it sets `op->out`, and returns NULL. */
#define X(name, kinds, function, variant, flags) \
    kb_aten *kb_aten_do_##function(kb_task *task, const kb_box *args);
KB_OPERATIONS(X)
#undef X

/* ---- Boxes */

static inline kb_box kb_box_tensor(kb_aten *tensor)
{
    return (kb_box){KB_BOX_TENSOR, .as.tensor = tensor};
}
static inline kb_box kb_box_int(int64_t value) { return (kb_box){KB_BOX_INT, .as.i = value}; }
static inline kb_box kb_box_float(double value) { return (kb_box){KB_BOX_FLOAT, .as.f = {value}}; }
static inline kb_box kb_box_ints(const int64_t *items, int32_t count)
{
    return (kb_box){KB_BOX_INTS, (size_t)count, .as.ints = items};
}
static inline kb_box kb_box_sizes(const kb_aten *tensor)
{
    return kb_box_ints(tensor->sizes, tensor->ndim);
}
static inline kb_box kb_box_same(kb_box box) { return box; }
static inline int64_t kb_box_or(kb_box box, int64_t fallback)
{
    return box.kind ? box.as.i : fallback;
}
#define KB_NONE ((kb_box){KB_BOX_NONE})
#define KB_BOX(value)             \
    _Generic(value,               \
        kb_box: kb_box_same,      \
        kb_aten *: kb_box_tensor, \
        double: kb_box_float,     \
        default: kb_box_int)(value)

/* ---- operations.c */

_Noreturn void kb_task_throw(kb_task *task, kb_error *err);
#define KB_REFUSE(task, ...) kb_task_throw(task, kb_errorf(KB_ERR_VALUE, __VA_ARGS__))
static inline void kb_task_try(kb_task *task, kb_error *err)
{
    if (err) kb_task_throw(task, err);
}

/* Runs another operation. KB_DO boxes up to four tensors, numbers and boxes as its arguments. */
kb_aten *kb_task_do(kb_task *task, const char *name, const kb_box *args, size_t count);
#define KB_DO(task, name, ...) KB_DO_WITH(__VA_ARGS__, 4, 3, 2, 1)(task, name, __VA_ARGS__)
#define KB_DO_WITH(a, b, c, d, count, ...) KB_DO_##count
#define KB_DO_1(task, name, a) kb_task_do(task, name, (kb_box[]){KB_BOX(a)}, 1)
#define KB_DO_2(task, name, a, b) kb_task_do(task, name, (kb_box[]){KB_BOX(a), KB_BOX(b)}, 2)
#define KB_DO_3(task, name, a, b, c) \
    kb_task_do(task, name, (kb_box[]){KB_BOX(a), KB_BOX(b), KB_BOX(c)}, 3)
#define KB_DO_4(task, name, a, b, c, d) \
    kb_task_do(task, name, (kb_box[]){KB_BOX(a), KB_BOX(b), KB_BOX(c), KB_BOX(d)}, 4)

kb_aten *kb_task_give(kb_task *task, int64_t number); /* Makes it the result, and returns NULL. */
const char *kb_task_list_text(kb_task *task, kb_box ints); /* As in "[2, 3]". */
#define KB_SIZES_TEXT(task, tensor) kb_task_list_text(task, kb_box_sizes(tensor))
/* Validates a dimension, which may count from the end. A tensor with none accepts 0 and -1. */
int32_t kb_task_axis(kb_task *task, int64_t dim, int32_t ndim);
uint64_t kb_task_axes(kb_task *task, kb_box dims, int32_t ndim); /* Has a bit for each. */
void kb_task_same_device(kb_task *task, const kb_aten *a, const kb_aten *b);

/* ---- dtypes.c */

static inline bool kb_is_floating(int dtype)
{
    return !kb_step_is_whole(dtype) && !kb_step_is_complex(dtype);
}
int kb_real_dtype(int dtype); /* The dtype of a complex number's parts; any other is its own. */
int kb_wide_dtype(int dtype); /* Long, Double or ComplexDouble. */
/* PyTorch's default dtype if the caller is PyTorch, and otherwise Float. */
int kb_task_default_dtype(const kb_task *task);
/* PyTorch's result_type of tensors and numbers. It skips boxes that are KB_BOX_NONE. */
int kb_task_promote(kb_task *task, const kb_box *operands, size_t count);
/* Fails unless the operation's flags allow computing with `dtype`. */
void kb_task_check_dtype(kb_task *task, int dtype);
/* Fails if storing a `from` result in a `to` tensor would lose its kind, as for Float to Int. */
void kb_task_check_cast(kb_task *task, int from, int to);
kb_step_number kb_number_of(kb_box number);
kb_step_number kb_number_as(kb_step_number number, int dtype); /* Rounds it, or wraps it around. */
void kb_task_check_range(kb_task *task, kb_box number, int dtype);

/* ---- strides.c */

void kb_task_sizes(kb_task *task, kb_box sizes, kb_layout *out);   /* Sets all but the strides. */
void kb_task_format(kb_task *task, kb_layout *layout, int format); /* Sets the strides. */
/* Sets the strides that PyTorch gives to an elementwise result. Operands are tensors or numbers. */
void kb_layout_follow(kb_layout *layout, const kb_box *operands, size_t count);
/* Widens the layout's sizes so that `tensor` broadcasts to them. */
void kb_task_broadcast(kb_task *task, kb_layout *layout, const kb_aten *tensor);
void kb_task_insert_axis(kb_task *task, kb_layout *layout, int32_t axis, int64_t size,
                         int64_t stride);
void kb_layout_remove_axis(kb_layout *layout, int32_t axis);
bool kb_aten_has_format(const kb_aten *tensor, int format);
bool kb_aten_is_dense(const kb_aten *tensor);
int kb_aten_suggest_format(const kb_aten *tensor);
bool kb_aten_same_sizes(const kb_aten *a, const kb_aten *b);

/* ---- create.c and views.c */

kb_aten *kb_task_new(kb_task *task, const kb_layout *layout, int dtype, int device);
kb_aten *kb_task_new_contiguous(kb_task *task, kb_box sizes, int dtype, int device);
kb_aten *kb_task_new_like(kb_task *task, kb_aten *like, int dtype, int device, int format);
kb_aten *kb_task_view(kb_task *task, const kb_aten *base, const kb_layout *layout);

/* ---- copies.c */

kb_aten *kb_task_cast(kb_task *task, kb_aten *tensor, int dtype); /* May return `tensor`. */
/* Broadcasts, casts and moves `from`, which must not overlap `to`. */
void kb_task_copy(kb_task *task, kb_aten *to, kb_aten *from);
void kb_task_fill(kb_task *task, kb_aten *to, kb_step_number value);
/* Waits for the only element of a tensor. */
kb_step_number kb_task_read(kb_task *task, kb_aten *tensor);
void kb_task_may_wait(kb_task *task, const kb_aten *tensor, const char *reason);
/* Call these before writing to an existing tensor, and for each tensor that is read meanwhile. They
 * refuse the overlaps that PyTorch does. For any other overlap, the second returns a copy. */
void kb_task_will_write(kb_task *task, kb_aten *to);
kb_aten *kb_task_apart(kb_task *task, kb_aten *from, const kb_aten *to);

/* ---- steps.c */

/* Runs `work` on operands that broadcast to the first, and are all on its device. It fills in the
 * work's sizes and tensors. Returns false if an item failed on the host. */
bool kb_task_run(kb_task *task, kb_step_work *work, kb_aten *const operands[KB_STEP_OPERANDS]);
#define KB_RUN(task, work, ...) kb_task_run(task, work, (kb_aten *[KB_STEP_OPERANDS]){__VA_ARGS__})
