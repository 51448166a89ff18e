#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernbind.h"

static inline void check(int holds, const char *text, const char *file, int line)
{
    if (holds) return;
    fprintf(stderr, "%s:%d: %s\n", file, line, text);
    exit(1);
}

/* `code` is 0 where the call must succeed. */
static inline void check_error(kb_error *err, int code, const char *part, const char *file,
                               int line)
{
    int fits = err ? (int)kb_error_code(err) == code && strstr(kb_error_message(err), part) : !code;
    check(fits, err ? kb_error_message(err) : "it succeeded", file, line);
    kb_error_free(err);
}

#define CHECK(condition) check(!!(condition), #condition, __FILE__, __LINE__)
#define OK(call) check_error(call, 0, "", __FILE__, __LINE__)
#define FAILS(call, code, part) check_error(call, code, part, __FILE__, __LINE__)
