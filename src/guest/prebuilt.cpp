/* Guest code for calling a prebuilt library, since only C++ can catch the library's exceptions. */
#include "common.h"

extern "C" __attribute__((used)) const kb_guest_exports kb_guest_own = {
    invoke_and_catch, nullptr, nullptr, nullptr, nullptr, nullptr};
