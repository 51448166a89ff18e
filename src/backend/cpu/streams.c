/* Streams and events on the CPU. All work is done before its call returns, which is a valid order
 * for any use of streams. So a stream is only a number, and an event is only a timestamp. */
#include <stdatomic.h>
#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "base/os.h"

kb_error *kb_cpu_wait(const kb_scope *scope, bool whole_device)
{
    (void)scope, (void)whole_device;
    return NULL;
}

kb_error *kb_cpu_open_stream(void **out_stream)
{
    static atomic_uintptr_t next = 1 << 20; /* Past the integers that kb_value_is_stream rejects. */
    *out_stream = (void *)atomic_fetch_add(&next, 1);
    return NULL;
}

kb_error *kb_cpu_call_host(const kb_scope *scope, void (*function)(void *context), void *context)
{
    if (scope->capturing)
        return kb_cpu_record(scope, (kb_step){KB_STEP_HOST, .to = context, .function = function});
    function(context);
    return NULL;
}

kb_error *kb_cpu_record_event(const kb_scope *scope, bool timed, void **out_event)
{
    (void)scope, (void)timed;
    int64_t *time = *out_event = malloc(sizeof *time);
    if (!time) return kb_error_no_memory();
    *time = kb_os_steady_ns();
    return NULL;
}

kb_error *kb_cpu_follow_event(const kb_scope *scope, void *event)
{
    (void)scope, (void)event;
    return NULL;
}

kb_error *kb_cpu_wait_event(void *event)
{
    (void)event;
    return NULL;
}

kb_error *kb_cpu_elapsed(void *earlier, void *later, double *out_milliseconds)
{
    *out_milliseconds = (double)(*(int64_t *)later - *(int64_t *)earlier) / 1e6;
    return NULL;
}

bool kb_cpu_event_is_done(void *event)
{
    (void)event;
    return true;
}
