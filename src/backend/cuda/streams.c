#include "backend/cuda/cuda.h"

kb_error *kb_cuda_wait(const kb_scope *scope, bool whole_device)
{
    if (whole_device && kb_cuda_is_capturing()) {
        /* The caller may give up what its own work uses. */
        if (!scope->capturing) kb_cuda.stream_wait(scope->stream);
        return kb_errorf(KB_ERR_VALUE, "this must wait for the whole GPU, which cannot be done "
                                       "while any thread captures a graph");
    }
    kb_error *err =
        kb_cuda_check(whole_device ? kb_cuda.context_wait() : kb_cuda.stream_wait(scope->stream),
                      "waiting for the GPU");
    kb_os_flush_output(); /* Kernels' printf arrives now. */
    return err;
}

static kb_error *record(void *stream, unsigned flags, void **out_event)
{
    *out_event = NULL;
    int status = kb_cuda.event_create(out_event, flags);
    if (!status) status = kb_cuda.event_record(*out_event, stream);
    if (status) {
        kb_cuda_forget(*out_event);
        *out_event = NULL;
    }
    return kb_cuda_check(status, "recording an event");
}

kb_error *kb_cuda_order(void *first, void *then)
{
    void *event;
    KB_TRY(record(first, KB_CU_EVENT_DISABLE_TIMING, &event));
    kb_error *err = kb_cuda_follow(&(kb_scope){.stream = then}, event);
    kb_cuda_forget(event);
    return err;
}

kb_error *kb_cuda_mark(const kb_scope *scope, void **out_event)
{
    return record(scope->stream, KB_CU_EVENT_DISABLE_TIMING, out_event);
}

kb_error *kb_cuda_stamp(const kb_scope *scope, void **out_event)
{
    return record(scope->stream, 0, out_event);
}

kb_error *kb_cuda_follow(const kb_scope *scope, void *event)
{
    return kb_cuda_check(kb_cuda.stream_follow(scope->stream, event, 0), "ordering two streams");
}

kb_error *kb_cuda_await(void *event)
{
    kb_error *err = kb_cuda_check(kb_cuda.event_wait(event), "waiting for the GPU");
    kb_os_flush_output();
    return err;
}

kb_error *kb_cuda_elapsed(void *earlier, void *later, double *out_milliseconds)
{
    float milliseconds = 0;
    int status = kb_cuda.event_elapsed(&milliseconds, earlier, later);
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

bool kb_cuda_reached(void *event)
{
    if (kb_cuda_was_forked()) return true;
    if (kb_in_callback(&kb_backend_cuda)) return false;
    int mode = kb_cuda_relax_capture(), status = kb_cuda.event_query(event);
    kb_cuda_restore_capture(mode);
    return status != KB_CUDA_ERROR_NOT_READY;
}

void kb_cuda_forget(void *event)
{
    if (event && !kb_cuda_was_forked()) kb_cuda.event_destroy(event);
}

int kb_cuda_relax_capture(void)
{
    int mode = KB_CU_STREAM_CAPTURE_MODE_RELAXED;
    kb_cuda.swap_capture_mode(&mode);
    return mode;
}

void kb_cuda_restore_capture(int mode) { kb_cuda.swap_capture_mode(&mode); }
