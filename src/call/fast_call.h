/* The short way for the commonest call: dense device arrays and plain numbers, all by position.
 *
 * A launch through the driver evicts the caller from the instruction cache, so what a call costs
 * is mostly how much code it touches. A plan lets one small loop accept such a call. It refuses
 * nothing: any other call, right or wrong, takes the general way, which alone words the errors. */
#ifndef KB_CALL_DIRECT_H
#define KB_CALL_DIRECT_H

#include "call/frame.h"

typedef struct kb_plan kb_plan;

/* NULL if the function has a parameter or a result that needs the general way. */
const kb_plan *kb_plan_new(kb_arena *arena, const kb_runnable *runnable);
const kb_device *kb_plan_device(const kb_plan *plan);
/* False if the call is not of the planned kind; it then has had no effect. */
bool kb_plan_run(const kb_plan *plan, const kb_call *call, kb_error **out_error);

#endif
