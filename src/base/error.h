/* Making errors. kernbind.h has the functions that read them. */
#pragma once

#include <stdbool.h>

#include "kernbind.h"

#define KB_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define KB_COLD __attribute__((cold, noinline))
/* On the way of a common call. The linker puts these side by side: see call/fast_call.h. */
#define KB_HOT __attribute__((hot))
#define KB_COUNT(array) (sizeof(array) / sizeof(*(array)))

/* Replaces the characters that would control a terminal, as is done in every message. */
void kb_make_printable(char *text);

/* For functions whose memory is all in an arena, and so have nothing to clean up. */
#define KB_TRY(expression)                  \
    do {                                    \
        kb_error *try_error = (expression); \
        if (try_error) return try_error;    \
    } while (0)

KB_COLD KB_PRINTF(2)
    __attribute__((returns_nonnull)) kb_error *kb_errorf(kb_code code, const char *format, ...);
/* Puts the text, exactly as formatted, in front of the message. Takes `err`. */
KB_COLD KB_PRINTF(2)
    __attribute__((returns_nonnull)) kb_error *kb_error_prefix(kb_error *err, const char *format,
                                                               ...);
__attribute__((returns_nonnull)) kb_error *kb_error_no_memory(void);

/* Takes both, either of which may be NULL. kb_error_next then leads from `first` to `later`. */
kb_error *kb_error_join(kb_error *first, kb_error *later);

/* Returns the first error of the two and frees the other. */
static inline kb_error *kb_error_first(kb_error *first, kb_error *second)
{
    if (!first) return second;
    kb_error_free(second);
    return first;
}
