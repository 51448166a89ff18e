/* A framework extension registers its ops when it loads. That would need the framework's library,
 * and would clash with an installed copy of the extension. So stand-ins redefine the registration
 * macros to do nothing, with the help of this header. */
#pragma once

/* Turns the body that follows a registration macro into a function that nothing calls. */
#define KB_UNREGISTERED(parameter) KB_UNREGISTERED_AT(__COUNTER__, parameter)
#define KB_UNREGISTERED_AT(number, parameter) KB_UNREGISTERED_AS(number, parameter)
#define KB_UNREGISTERED_AS(number, parameter) \
    __attribute__((unused)) static void __kb_unregistered_##number(parameter)
