/* The fast call handles the commonest case: dense GPU arrays and plain numbers, all by position.
 *
 * The driver's launch code evicts ours from the instruction cache, so a call's cost depends mostly
 * on how much code it runs. Here one small loop validates and packs the arguments. Any other call,
 * valid or not, takes the general path (frame.h), which also reports the errors. */
#pragma once

#include "call/frame.h"

typedef struct kb_fast_call kb_fast_call;

/* Returns NULL if the function's device, parameters or result need the general path. */
const kb_fast_call *kb_fast_call_new(kb_arena *arena, const kb_runnable *runnable);
const kb_device *kb_fast_call_device(const kb_fast_call *fast_call);
/* Runs the call and returns true. If it needs the general path, runs nothing and returns false. */
bool kb_fast_call_run(const kb_fast_call *fast_call, const kb_call *call, kb_error **out_error);
