/* Streams, events, waits and the thread's capture mode. */
#include "backend/cuda/cuda.h"

static int wait_for(int (*wait)(void *handle), void *handle)
{
    int mode = kb_cuda_ignore_other_captures(), status = wait(handle);
    kb_cuda_restore_capture(mode);
    return status;
}

static kb_error *after_waiting(int status)
{
    kb_os_flush_output(); /* Waiting is what delivers kernels' printf output. */
    return kb_cuda_check(status, "waiting for the GPU");
}

kb_error *kb_cuda_wait(const kb_scope *scope, bool whole_device)
{
    if (whole_device && kb_cuda_is_capturing()) {
        /* Still wait for the scope's stream: the caller may next free memory that its work uses. */
        if (!scope->capturing) wait_for(kb_cuda.stream_wait, scope->stream);
        return kb_errorf(KB_ERR_VALUE, "this must wait for the whole GPU, which cannot be done "
                                       "while any thread captures a graph");
    }
    return after_waiting(whole_device ? kb_cuda.context_wait()
                                      : wait_for(kb_cuda.stream_wait, scope->stream));
}

static kb_error *record(void *stream, unsigned flags, void **out_event)
{
    *out_event = NULL;
    int status = kb_cuda.event_create(out_event, flags);
    if (!status) status = kb_cuda.event_record(*out_event, stream);
    if (status) {
        kb_cuda_destroy_event(*out_event);
        *out_event = NULL;
    }
    return kb_cuda_check(status, "recording an event");
}

static bool captures(void *stream)
{
    int capture = 0;
    return stream && !kb_cuda.stream_capturing(stream, &capture) && capture;
}

/* A capturing stream cannot wait for an event from outside the capture. So the host waits for the
 * event now, and it has then happened before any launch of the graph. */
KB_COLD static kb_error *finish_for_capture(void *event)
{
    int mode = kb_cuda_relax_capture();
    kb_error *err = kb_cuda_wait_event(event);
    kb_cuda_restore_capture(mode);
    return err;
}

kb_error *kb_cuda_order(void *first, void *then)
{
    void *event;
    KB_TRY(record(first, KB_CU_EVENT_DISABLE_TIMING, &event));
    kb_error *err = captures(then) && !captures(first)
                        ? finish_for_capture(event)
                        : kb_cuda_follow_event(&(kb_scope){.stream = then}, event);
    kb_cuda_destroy_event(event);
    return err;
}

kb_error *kb_cuda_record_event(const kb_scope *scope, bool timed, void **out_event)
{
    return record(scope->stream, timed ? 0 : KB_CU_EVENT_DISABLE_TIMING, out_event);
}

kb_error *kb_cuda_follow_event(const kb_scope *scope, void *event)
{
    return kb_cuda_check(kb_cuda.stream_follow(scope->stream, event, 0), "ordering two streams");
}

kb_error *kb_cuda_wait_event(void *event)
{
    return after_waiting(wait_for(kb_cuda.event_wait, event));
}

kb_error *kb_cuda_elapsed(void *earlier, void *later, double *out_milliseconds)
{
    float milliseconds = 0;
    int mode = kb_cuda_relax_capture();
    int status = kb_cuda.event_elapsed(&milliseconds, earlier, later);
    kb_cuda_restore_capture(mode);
    *out_milliseconds = milliseconds;
    return kb_cuda_check(status, "timing two events");
}

kb_error *kb_cuda_open_stream(void **out_stream)
{
    return kb_cuda_check(kb_cuda.stream_create(out_stream, 0), "making a stream");
}

kb_error *kb_cuda_call_host(const kb_scope *scope, void (*function)(void *context), void *context)
{
    return kb_cuda_check(kb_cuda.launch_host(scope->stream, function, context),
                         "adding a callback");
}

bool kb_cuda_is_idle(const kb_scope *scope)
{
    int mode = kb_cuda_relax_capture(), status = kb_cuda.stream_query(scope->stream);
    kb_cuda_restore_capture(mode);
    return !status;
}

bool kb_cuda_event_is_done(void *event)
{
    if (kb_cuda_was_forked()) return true;
    if (kb_in_callback(&kb_backend_cuda)) return false;
    int mode = kb_cuda_relax_capture(), status = kb_cuda.event_query(event);
    kb_cuda_restore_capture(mode);
    return status != KB_CUDA_ERROR_NOT_READY;
}

void kb_cuda_destroy_event(void *event)
{
    if (event && !kb_cuda_was_forked()) kb_cuda.event_destroy(event);
}

int kb_cuda_relax_capture(void)
{
    int mode = KB_CU_STREAM_CAPTURE_MODE_RELAXED;
    kb_cuda.swap_capture_mode(&mode);
    return mode;
}

int kb_cuda_ignore_other_captures(void)
{
    int mode = KB_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    kb_cuda.swap_capture_mode(&mode);
    if (mode == KB_CU_STREAM_CAPTURE_MODE_RELAXED) kb_cuda_restore_capture(mode);
    return mode;
}

void kb_cuda_restore_capture(int mode) { kb_cuda.swap_capture_mode(&mode); }
