/* Runs ops again and again on an example and on random data like it, with every array on the device
 * and made once. */
#pragma once

#include "op/call.h"

typedef struct kb_sample {
    kb_value *args;      /* NULL for a sample that there is not. */
    kb_tensor *expected; /* The reference's outputs, on the host. */
} kb_sample;

typedef struct kb_tune_run {
    kb_arena *arena;
    kb_stream *stream;
    kb_op_call call;
    KB_LIST(kb_array *) inputs;
    kb_array *made[2 * KB_CONTRACT_ARRAYS]; /* By the allocator's index. */
    kb_error *failure;                      /* The allocator's. */
    kb_op *op;                              /* The last that was run. */
    kb_sample example, varied;
    void *found; /* Room for the largest output. */
} kb_tune_run;

/* `example` has been resolved. Runs `reference`, for the outputs that the others must give, and
 * refuses an example on which a wrong op could give them too. The caller ends the trial even if
 * this fails. */
kb_error *kb_tune_run_begin(kb_tune_run *run, kb_op_frame *example, kb_op *reference);
/* Fails if the op refuses the example, or gives other outputs. */
kb_error *kb_tune_run_check(kb_tune_run *run, kb_op *op);
/* Of the op that was last checked, on the example. */
kb_error *kb_tune_run_time(kb_tune_run *run, double *out_milliseconds);
void kb_tune_run_end(kb_tune_run *run);
