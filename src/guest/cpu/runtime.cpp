/* Linked into every library built for the CPU. */
#include <ctime>

#include "../common.h"

extern "C" {
__thread const kb_guest_shape *kb_guest_pending;
/* Comes last among a thread's variables, and so gives them whole cache lines. Beside them on the
 * heap lies what other threads read all the time. */
__attribute__((used, aligned(128))) __thread char kb_guest_padding[128];
}

static void invoke(kb_guest_thunk *thunk, void *function, void **args, void *result,
                   const kb_guest_shape *shape)
{
    kb_guest_pending = shape;
    invoke_and_catch(thunk, function, args, result);
}

/* A kernel's counts the device's cycles, as clock64() does. The host's is the C library's. */
extern "C" clock_t __real_clock();
extern "C" clock_t __wrap_clock()
{
    timespec now{};
    if (!kb_guest_table->in_kernel() || clock_gettime(CLOCK_MONOTONIC, &now)) return __real_clock();
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static const void *anchor() { return static_cast<const void *>(&kb_guest_pending); }

extern "C" __attribute__((used)) const kb_guest_exports kb_guest_own = {invoke,
                                                                        nullptr,
                                                                        nullptr,
                                                                        nullptr,
                                                                        nullptr,
                                                                        anchor,
                                                                        nullptr,
                                                                        __start_kb_registrars,
                                                                        __stop_kb_registrars};
