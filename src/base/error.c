#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct kb_error {
    kb_code code;
    const char *message; /* Follows the struct in the same allocation. */
    void *cause;
    void (*release)(void *cause);
    kb_error *next, *last; /* The chain that kb_error_join builds. */
    int detail;
};

static kb_error no_memory = {KB_ERR_MEMORY, "out of memory"};

kb_error *kb_error_no_memory(void) { return &no_memory; }

void kb_make_printable(char *text)
{
    for (unsigned char *at = (unsigned char *)text; *at; at++) {
        if (*at == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) /* U+0080 to U+009F */
            at[0] = at[1] = '?';
        else if ((*at < ' ' && *at != '\n' && *at != '\t') || *at == 0x7f)
            *at = '?';
    }
}

static kb_error *create(kb_code code, const char *format, va_list args, const char *tail)
{
    va_list again;
    va_copy(again, args);
    int size = vsnprintf(NULL, 0, format, again);
    va_end(again);
    size_t tail_size = strlen(tail) + 1;
    kb_error *err = size < 0 ? NULL : malloc(sizeof *err + (size_t)size + tail_size);
    if (!err) return &no_memory;
    char *message = (char *)(err + 1);
    vsnprintf(message, (size_t)size + 1, format, args);
    kb_make_printable(message);
    memcpy(message + size, tail, tail_size);
    *err = (kb_error){code, message};
    return err;
}

kb_error *kb_errorf(kb_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    kb_error *err = create(code, format, args, "");
    va_end(args);
    return err;
}

void kb_warn(const kb_load_options *options, const char *format, ...)
{
    if (!options->warn) return;
    va_list args;
    va_start(args, format);
    kb_error *warning = create(KB_ERR_VALUE, format, args, "");
    va_end(args);
    options->warn(options->context, warning->message);
    kb_error_free(warning);
}

kb_error *kb_error_with_detail(int detail, kb_error *err)
{
    if (err != &no_memory) err->detail = detail;
    return err;
}

int kb_error_detail(const kb_error *err) { return err ? err->detail : 0; }

kb_error *kb_error_prefix(kb_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    kb_error *longer =
        kb_error_with_detail(err->detail, create(err->code, format, args, err->message));
    va_end(args);
    if (longer != &no_memory && err != &no_memory) { /* It takes over the cause and the chain. */
        longer->cause = err->cause;
        longer->release = err->release;
        longer->next = err->next;
        longer->last = err->last;
        err->release = NULL;
        err->next = NULL;
    }
    kb_error_free(err);
    return longer;
}

kb_error *kb_error_create(const char *message, void *cause, void (*release)(void *cause))
{
    kb_error *err = kb_errorf(KB_ERR_CALLBACK, "%s", message);
    if (err != &no_memory) {
        err->cause = cause;
        err->release = release;
    } else if (release) {
        release(cause);
    }
    return err;
}

void *kb_error_cause(const kb_error *err) { return err->cause; }

kb_code kb_error_code(const kb_error *err) { return err->code; }

const char *kb_error_message(const kb_error *err) { return err->message; }

kb_error *kb_error_join(kb_error *first, kb_error *later)
{
    if (!first || !later) return first ? first : later;
    if (first == &no_memory) return later; /* `no_memory` is shared, so it cannot link to others. */
    (first->last ? first->last : first)->next = later;
    if (later != &no_memory) first->last = later->last ? later->last : later;
    return first;
}

const kb_error *kb_error_next(const kb_error *err) { return err->next; }

void kb_error_free(kb_error *err)
{
    for (kb_error *next; err && err != &no_memory; err = next) {
        next = err->next;
        if (err->release) err->release(err->cause);
        free(err);
    }
}
