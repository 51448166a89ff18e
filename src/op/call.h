/* One call of an op, from its arguments to the values that the function takes. kb_op_run and
 * kb_op_infer share this code, so tracing in a framework gives the same errors as running. */
#pragma once

#include "op/op.h"

enum { KB_OP_UNTUNED = 1 << 16 }; /* A kb_op_call flag: ignore the op's tuned choice. */

typedef struct kb_operand { /* One of the contract's arrays. */
    kb_tensor tensor;       /* An output has no data until it is allocated. */
    const kb_value *given;  /* The caller's array; NULL for one that the op allocates. */
    const char *layout;
    kb_element_axes axes;
    const int64_t *strides; /* One per dimension; NULL until an expression uses one. */
    bool keeps_strides;     /* `strides` are the caller's own, so the array is not copied. */
    const kb_size *sizes;   /* An output's sizes; set only in kb_op_infer. */
} kb_operand;

typedef struct kb_op_frame {
    kb_arena arena;
    kb_op *op;
    const kb_op_call *call;
    bool inferring;
    const kb_value **arguments; /* In the op's order; NULL for a scalar that is left out. */

    int first_on_device; /* The index of the first array that is on a GPU; or -1. */
    kb_device device;
    bool on_gpu; /* The arrays are on a GPU. If false, host arrays may still be staged to one. */
    bool device_is_known;
    void *stream;
    bool needs_ordering; /* A device array is on another stream, or has KB_VALUE_FREED_ANY_TIME. */

    kb_op_overload *overload;
    const kb_op_instance *instance;
    kb_shapes shapes;
    kb_operand *operands;
    kb_launch launch;
    /* If `tree` is set, kb_op_infer cannot choose the instance until this length is known. */
    kb_size needed_length;

    /* The arena's first memory, so that most calls allocate nothing. */
    _Alignas(16) char inline_memory[1536];
} kb_op_frame;

/* Starts a frame. Run later steps under kb_arena_run on `frame->arena`, then free the arena. */
void kb_op_frame_init(kb_op_frame *frame, kb_op *op, const kb_op_call *call, bool inferring);

/* arguments.c: matches the values with the op's inputs and scalars; finds the device and stream. */
kb_error *kb_op_frame_match(kb_op_frame *frame);
/* Prefixes `err` with an input's or output's name and type, as in "argument 'x' (float *) ". */
KB_COLD kb_error *kb_op_array_error(const kb_op_frame *frame, size_t array, kb_error *err);
/* Returns the value that the caller gave for the contract's array at this index; or NULL. */
const kb_value *kb_op_frame_given(const kb_op_frame *frame, size_t array);

/* dtypes.c: fills each operand's dtype, `layout` and `axes`. */
kb_error *kb_op_frame_dtypes(kb_op_frame *frame);
/* Validates the operand's dtype against the C type `target`, and fills `operand->axes`. */
kb_error *kb_operand_find_axes(kb_arena *arena, const kb_type *target, const char *name,
                               kb_operand *operand);
/* Returns the dtype that the inputs or the contract give an array; 0 bits if they give none. */
kb_dtype kb_op_frame_stated_dtype(const kb_op_frame *frame, size_t array);

/* strides.c: fills and returns an input's strides. The input's shape must already be validated. */
const int64_t *kb_op_frame_strides(kb_op_frame *frame, size_t array);

/* resolve.c: matches the arguments, chooses the overload and instance, and fills the frame. */
kb_error *kb_op_frame_resolve(kb_op_frame *frame);
/* Returns whether there is nothing to compute: the grid is empty, or all the outputs are. */
bool kb_op_frame_is_empty(const kb_op_frame *frame);
/* Makes the function's arguments. `arrays` has a value for each of the contract's arrays. */
kb_error *kb_op_frame_values(kb_op_frame *frame, const kb_value *arrays, kb_call *out);
/* Gets a scalar's value, or its default. Gives NULL for a default if no instance is built yet. */
kb_error *kb_op_frame_scalar(const kb_op_frame *frame, size_t index, const kb_value **out);

/* status.c: validates success= against the overload's result type. */
kb_error *kb_op_check_success(const kb_op *op, const kb_op_overload *overload);
/* Returns the signature to call with. With success=, it treats cudaError_t as an ordinary enum. */
const kb_signature *kb_op_frame_signature(kb_op_frame *frame);
/* Fails if a host function's `result`, of `type`, means failure. */
kb_error *kb_op_check_status(const kb_op *op, const kb_type *type, const kb_result *result);

/* precheck.c: finds the mistakes that would fail every call. */
kb_error *kb_op_precheck(kb_op *op, kb_op_overload *overload);

/* Validates a launch against the limits that all devices share. */
static inline kb_error *kb_launch_check_anywhere(const kb_launch *launch)
{
    return kb_launch_check(launch, &(kb_entry){.max_threads = 1024, .max_shared = SIZE_MAX});
}

/* Returns whether a device array's stream needs events to be ordered with the call's stream. */
static inline bool kb_op_on_other_stream(const kb_op_frame *frame, const kb_value *array)
{
    void *stream = array->as.array.stream;
    return stream != frame->stream && !kb_stream_covers(frame->call->on, stream);
}

static inline bool kb_value_is_placeholder(const kb_value *value)
{
    return value->kind == KB_VALUE_ARRAY && !value->as.array.tensor->data;
}
