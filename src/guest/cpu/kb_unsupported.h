/* Refusing a feature when it is reached, so that the rest of its file still compiles and runs. */
#ifndef KB_UNSUPPORTED_H
#define KB_UNSUPPORTED_H

#include <stdio.h>

#include "kb_cpu.h"

namespace __kb
{

/* As a parameter that defaults to Site::here(), this is the place of the call. */
struct Site {
    const char *file;
    int line;

    static constexpr Site here(const char *file = __builtin_FILE(), int line = __builtin_LINE())
    {
        return {file, line};
    }
};

/* The same for a variadic function, where no default can follow: it takes the first argument. */
struct FirstArgument : Site {
    template <class Any>
    FirstArgument(const Any &, const char *file = __builtin_FILE(), int line = __builtin_LINE())
        : Site{file, line}
    {
    }
};

[[noreturn]] inline void refuse(Site site, const char *feature)
{
    char text[1024];
    snprintf(text, sizeof text, "%s:%d: %s", site.file, site.line, feature);
    stop(KB_GUEST_UNSUPPORTED, text);
}

} // namespace __kb

/* Defines a function that takes one or more arguments of any type, and refuses. */
#define KB_REFUSED(Result, name, feature)                                        \
    template <class... Rest> Result name(::__kb::FirstArgument site, Rest &&...) \
    {                                                                            \
        ::__kb::refuse(site, feature);                                           \
    }

#endif
