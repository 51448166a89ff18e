/* Guest code for calling a prebuilt library, since only C++ can catch the library's exceptions. */
#include "common.h"

static void invoke(kb_guest_thunk *thunk, void *function, void **args, void *result,
                   const kb_guest_shape *)
{
    invoke_and_catch(thunk, function, args, result);
}

extern "C" __attribute__((used))
const kb_guest_exports kb_guest_own = {invoke, nullptr, nullptr, nullptr, nullptr, nullptr};
