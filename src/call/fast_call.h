/* The fast call handles the commonest case: dense GPU arrays and plain numbers, all by position.
 *
 * A launch through the driver evicts the caller from the instruction cache, so a call's cost is
 * mostly the amount of code that it touches. Here one small loop validates and packs the arguments.
 * Any other call, right or wrong, takes the general path, which reports the errors. */
#pragma once

#include "call/frame.h"

typedef struct kb_fast_call kb_fast_call;

/* Returns NULL if the function's device, parameters or result need the general path. */
const kb_fast_call *kb_fast_call_new(kb_arena *arena, const kb_runnable *runnable);
const kb_device *kb_fast_call_device(const kb_fast_call *fast_call);
/* Runs the call and returns true; or runs nothing and returns false, for the general path. */
bool kb_fast_call_run(const kb_fast_call *fast_call, const kb_call *call, kb_error **out_error);
