/* Calls of tensor functions: host functions that take or return a framework's Tensor.
 *
 * Guest code converts each argument from a kb_box, and gives its result as one. A Tensor parameter
 * or a class such as std::vector is packed as a pointer to a kb_box. A number is packed as for any
 * other function. */
#pragma once

#include "aten/call.h"
#include "call/frame.h"

/* ---- pack_boxes.c */

/* Packs a value for a KB_TYPE_TENSOR or a KB_KIND_OBJECT. */
kb_error *kb_pack_boxed(kb_frame *frame, const kb_type *type, kb_value *value, void *to);
/* Decides which host arrays count as CUDA tensors. Call it once all the arguments are packed. */
void kb_frame_place_tensors(kb_frame *frame);
/* Returns the box for a packed value. Each KB_BOX_ADDRESS in it is a kb_aten_argument. */
kb_box kb_box_of_packed(const kb_type *type, const void *packed);

/* ---- tensor_call.c */

typedef struct kb_returned { /* A tensor in a function's result. */
    kb_returned_tensor shown;
    kb_aten *tensor;
} kb_returned;

typedef struct kb_tensor_call {
    kb_aten_call aten; /* First. */
    kb_frame *frame;
    const kb_entry *entry;
    const kb_scope *scope;
    kb_result *result;
    const kb_box *given;
    KB_LIST(kb_returned *) returned;
    bool has_started;
} kb_tensor_call;

/* Runs a packed frame's function in an entered scope, and fills in `result`. */
kb_error *kb_tensor_call_run(kb_frame *frame, const kb_runnable *runnable, const kb_scope *scope,
                             kb_result *result);

/* ---- tensor_replay.c */

/* Adds the call to the graph that `scope` captures, on a back end that has `record_call`. The graph
 * must retain whatever owns the frame's signature. */
kb_error *kb_tensor_call_record(const kb_frame *frame, const kb_runnable *runnable,
                                const kb_scope *scope);

/* ---- tensor_results.c. Call one of these after the function has returned. */

/* For a direct call: describes the returned and the resized tensors in `call->result`. */
kb_error *kb_tensor_call_export(kb_tensor_call *call);
/* For an op: puts the returned tensors in its outputs. */
kb_error *kb_tensor_call_deliver(kb_tensor_call *call);
