/* Linked into every library built for the CPU. */
#include "../common.h"

extern "C" {
__thread const kb_guest_shape *kb_guest_pending;
}

static void invoke(kb_guest_thunk *thunk, void *function, void **args, void *result,
                   const kb_guest_shape *shape)
{
    kb_guest_pending = shape;
    invoke_and_catch(thunk, function, args, result);
}

extern "C" __attribute__((used))
const kb_guest_exports kb_guest_own = {invoke, nullptr, nullptr, nullptr, nullptr};
