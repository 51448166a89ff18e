/* The short way for the commonest call: dense device arrays and plain numbers, all by position.
 *
 * A launch through the driver evicts the caller from the instruction cache, so what a call costs
 * is mostly how much code it touches. A plan lets one small loop accept such a call. It refuses
 * nothing: any other call, right or wrong, takes the general way, which alone words the errors. */
#pragma once

#include "call/frame.h"

typedef struct kb_fast_call kb_fast_call;

/* NULL if the function has a parameter or a result that needs the general way. */
const kb_fast_call *kb_fast_call_new(kb_arena *arena, const kb_runnable *runnable);
const kb_device *kb_fast_call_device(const kb_fast_call *fast_call);
/* False if the call is not of the planned kind; it then has had no effect. */
bool kb_fast_call_run(const kb_fast_call *fast_call, const kb_call *call, kb_error **out_error);
