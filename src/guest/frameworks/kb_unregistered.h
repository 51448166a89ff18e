/* An extension's source registers its ops as it loads, which needs the framework's library and
 * would clash with the installed extension. The headers that include this one stand in front of
 * the framework's own, and turn that off. */
#ifndef KB_UNREGISTERED_H
#define KB_UNREGISTERED_H

/* The head of a function that nothing calls. */
#define KB_UNREGISTERED(parameter) KB_UNREGISTERED_AT(__COUNTER__, parameter)
#define KB_UNREGISTERED_AT(number, parameter) KB_UNREGISTERED_AS(number, parameter)
#define KB_UNREGISTERED_AS(number, parameter) \
    __attribute__((unused)) static void __kb_unregistered_##number(parameter)

#endif
