/* Runs ops again and again on an example and on random data like it, with every array on the device
 * and made once. */
#ifndef KB_OP_TRIAL_H
#define KB_OP_TRIAL_H

#include "op/call.h"

typedef struct kb_sample {
    kb_value *args;      /* NULL for a sample that there is not. */
    kb_tensor *expected; /* The reference's outputs, on the host. */
} kb_sample;

typedef struct kb_trial {
    kb_arena *arena;
    kb_stream *stream;
    kb_op_call call;
    KB_LIST(kb_array *) inputs;
    kb_array *made[2 * KB_CONTRACT_ARRAYS]; /* By the allocator's index. */
    kb_error *failure;                      /* The allocator's. */
    kb_op *op;                              /* The last that was run. */
    kb_sample example, varied;
    void *found; /* Room for the largest output. */
} kb_trial;

/* `example` has been resolved. Runs `reference`, for the outputs that the others must give, and
 * refuses an example on which a wrong op could give them too. The caller ends the trial even if
 * this fails. */
kb_error *kb_trial_begin(kb_trial *trial, kb_op_frame *example, kb_op *reference);
/* Fails if the op refuses the example, or gives other outputs. */
kb_error *kb_trial_check(kb_trial *trial, kb_op *op);
/* Of the op that was last checked, on the example. */
kb_error *kb_trial_time(kb_trial *trial, double *out_milliseconds);
void kb_trial_end(kb_trial *trial);

#endif
