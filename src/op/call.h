/* One call of an op, from its arguments to the values that the function takes. Running and
 * inferring share it, so a framework's tracing refuses what a run would, in the same words. */
#pragma once

#include "op/op.h"

enum { KB_OP_UNTUNED = 1 << 16 }; /* A flag of kb_op_call that only tuning sets. */

typedef struct kb_operand { /* One of the contract's arrays. */
    kb_tensor tensor;       /* An output has no data until it is allocated. */
    const kb_value *given;  /* NULL for an output that the caller leaves to the op. */
    const char *layout;
    kb_element_axes axes;
    const int64_t *strides; /* Per dimension, once one is asked for. */
    bool keeps_strides;     /* Those are the caller's, so it needs no copy. */
    const kb_size *sizes;   /* Of an output, while inferring. */
} kb_operand;

typedef struct kb_op_frame {
    kb_arena arena;
    kb_op *op;
    const kb_op_call *call;
    bool inferring;
    const kb_value **arguments; /* In the op's order; NULL for a scalar that is left out. */

    int first_on_device; /* The first array on a device; or -1. */
    kb_device device;
    bool on_gpu; /* Where its arrays are. Host arrays may be staged to a GPU. */
    bool device_is_known;
    void *stream;
    bool
        needs_ordering; /* A device array that is not used, or not freed, in that stream's order. */

    kb_op_overload *overload;
    const kb_op_instance *instance;
    kb_shapes shapes;
    kb_operand *operands;
    kb_launch launch;
    kb_size needed_length; /* If it has a tree, the call stopped short of choosing a variant. */

    _Alignas(
        16) char inline_memory[1536]; /* The arena starts here, so most calls allocate nothing. */
} kb_op_frame;

/* The caller then runs the rest in the frame's arena, and frees that. */
void kb_op_frame_init(kb_op_frame *frame, kb_op *op, const kb_op_call *call, bool inferring);

/* arguments.c: fills the arguments and the device. */
kb_error *kb_op_frame_match(kb_op_frame *frame);
/* Puts "argument 'x' (float *) " in front. `array` may also be an output. */
KB_COLD kb_error *kb_op_array_error(const kb_op_frame *frame, size_t array, kb_error *err);
/* The array given for one of the contract's; or NULL. */
const kb_value *kb_op_frame_given(const kb_op_frame *frame, size_t array);

/* dtypes.c: fills each operand's dtype, layout and tail. */
kb_error *kb_op_frame_dtypes(kb_op_frame *frame);
/* Checks the operand's dtype against a C type, and fills its tail. */
kb_error *kb_operand_find_axes(kb_arena *arena, const kb_type *target, const char *name,
                               kb_operand *operand);
/* What an input has, or the contract states; of 0 bits if neither. */
kb_dtype kb_op_frame_stated_dtype(const kb_op_frame *frame, size_t array);

/* strides.c: fills and returns an input's strides. Its shape must fit the contract. */
const int64_t *kb_op_frame_strides(kb_op_frame *frame, size_t array);

/* resolve.c: chooses the form and the variant, and fills the rest. */
kb_error *kb_op_frame_resolve(kb_op_frame *frame);
/* Whether there is nothing to compute: the grid is empty, or every output. */
bool kb_op_frame_is_empty(const kb_op_frame *frame);
/* The function's arguments. `arrays` has a value for each of the contract's. */
kb_error *kb_op_frame_values(kb_op_frame *frame, const kb_value *arrays, kb_call *out);
/* A scalar as it is given, or its default; NULL if a sketch cannot tell. */
kb_error *kb_op_frame_scalar(const kb_op_frame *frame, size_t index, const kb_value **out);

/* status.c */
kb_error *kb_op_check_success(const kb_op *op, const kb_op_overload *overload);
/* The signature to call with. Given `success`, a cudaError_t is a result like any other. */
const kb_signature *kb_op_frame_signature(kb_op_frame *frame);
/* `result` is that of a call whose signature returns `type`. */
kb_error *kb_op_check_status(const kb_op *op, const kb_type *type, const kb_result *result);

/* rehearse.c */
kb_error *kb_op_precheck(kb_op *op, kb_op_overload *overload);

/* By the limits that every device has. */
static inline kb_error *kb_launch_check_anywhere(const kb_launch *launch)
{
    return kb_launch_check(launch, &(kb_entry){.max_threads = 1024, .max_shared = SIZE_MAX});
}

/* Whether a device array's stream needs events to be in order with the call's. */
static inline bool kb_op_on_other_stream(const kb_op_frame *frame, const kb_value *array)
{
    void *stream = array->as.array.stream;
    return stream != frame->stream && !kb_stream_covers(frame->call->on, stream);
}

static inline bool kb_value_is_placeholder(const kb_value *value)
{
    return value->kind == KB_VALUE_ARRAY && !value->as.array.tensor->data;
}
