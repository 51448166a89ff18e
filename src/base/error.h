/* Functions that create errors. kernbind.h has the functions that read them. */
#pragma once

#include <stdbool.h>

#include "kernbind.h"

#define KB_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define KB_COLD __attribute__((cold, noinline))
/* Marks a function that most calls run, so that the linker packs such code into few cache lines. */
#define KB_HOT __attribute__((hot))
#define KB_COUNT(array) (sizeof(array) / sizeof(*(array)))

/* Replaces terminal control characters with '?'. Every error message is filtered like this. */
void kb_make_printable(char *text);

/* Makes the calling function return `expression`'s error, if any. It does no cleaning up. */
#define KB_TRY(expression)                  \
    do {                                    \
        kb_error *try_error = (expression); \
        if (try_error) return try_error;    \
    } while (0)

KB_COLD KB_PRINTF(2)
    __attribute__((returns_nonnull)) kb_error *kb_errorf(kb_code code, const char *format, ...);
/* Puts the formatted text, with no separator, before `err`'s message. Consumes `err`. */
KB_COLD KB_PRINTF(2)
    __attribute__((returns_nonnull)) kb_error *kb_error_prefix(kb_error *err, const char *format,
                                                               ...);
__attribute__((returns_nonnull)) kb_error *kb_error_no_memory(void);

/* Gives a message to the `warn` callback of `options`, if there is one. */
KB_PRINTF(2) void kb_warn(const kb_load_options *options, const char *format, ...);

/* A detail is a private number, more specific than the error's code. kb_error_prefix keeps it. */
kb_error *kb_error_with_detail(int detail, kb_error *err); /* Returns `err`. */
int kb_error_detail(const kb_error *err);                  /* 0 if `err` has none, or is NULL. */

/* Chains two errors, so that kb_error_next leads to `later`. Consumes both; either may be NULL. */
kb_error *kb_error_join(kb_error *first, kb_error *later);

/* Returns whether `err` is NULL, and frees it. For a caller that does not need the reason. */
static inline bool kb_succeeded(kb_error *err)
{
    bool is_null = !err;
    kb_error_free(err);
    return is_null;
}

/* Returns `first` and frees `second`. If `first` is NULL, returns `second`. */
static inline kb_error *kb_error_first(kb_error *first, kb_error *second)
{
    if (!first) return second;
    kb_error_free(second);
    return first;
}
