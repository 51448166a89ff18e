/* The guest code that every library for the emulator has. */
#include "../common.h"

extern "C" __attribute__((used)) const kb_guest_exports kb_guest_own = {invoke_and_catch,
                                                                        nullptr,
                                                                        nullptr,
                                                                        nullptr,
                                                                        nullptr,
                                                                        nullptr,
                                                                        nullptr,
                                                                        __start_kb_registrars,
                                                                        __stop_kb_registrars};
