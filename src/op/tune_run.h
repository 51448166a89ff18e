/* Validates and times tuning candidates, on the user's example and on random data like it. All
 * arrays are put on the device beforehand, so timing includes no allocation or upload. */
#pragma once

#include "op/call.h"

typedef struct kb_sample {
    kb_value *args;      /* NULL if this sample is not used. */
    kb_tensor *expected; /* The reference op's outputs, on the host. */
} kb_sample;

typedef struct kb_tune_run {
    kb_arena *arena;
    kb_stream *stream;
    kb_op_call call;
    KB_LIST(kb_array *) inputs;
    kb_array *made[2 * KB_CONTRACT_ARRAYS]; /* Outputs and work space, by allocation order. */
    kb_error *failure;                      /* The allocator's error. */
    kb_op *op;                              /* The op that ran last. */
    kb_sample example, varied;
    void *found; /* A host buffer for reading back the largest output. */
} kb_tune_run;

/* Runs the op `reference` on `example`, to get the outputs that candidates must match. Fails if a
 * wrong candidate could match them too, as with all zeros. Call kb_tune_run_end even on failure. */
kb_error *kb_tune_run_begin(kb_tune_run *run, kb_op_frame *example, kb_op *reference);
/* Fails if `op` refuses the samples, or if its outputs differ from the reference's. */
kb_error *kb_tune_run_check(kb_tune_run *run, kb_op *op);
/* Times the op that was last given to kb_tune_run_check, on the example. */
kb_error *kb_tune_run_time(kb_tune_run *run, double *out_milliseconds);
void kb_tune_run_end(kb_tune_run *run);
