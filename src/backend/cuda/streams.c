#include "backend/cuda/cuda.h"

kb_error *kb_cuda_wait(const kb_scope *scope, bool whole_device)
{
    kb_error *err =
        kb_cuda_check(whole_device ? kb_cuda.context_wait() : kb_cuda.stream_wait(scope->stream),
                      "waiting for the GPU");
    kb_os_flush_output(); /* Kernels' printf arrives now. */
    return err;
}

static kb_error *record(void *stream, void **out_event)
{
    *out_event = NULL;
    int status = kb_cuda.event_create(out_event, KB_CU_EVENT_DISABLE_TIMING);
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
    KB_TRY(record(first, &event));
    int status = kb_cuda.stream_follow(then, event, 0);
    kb_cuda_forget(event);
    return kb_cuda_check(status, "ordering two streams");
}

kb_error *kb_cuda_mark(const kb_scope *scope, void **out_event)
{
    return record(scope->stream, out_event);
}

bool kb_cuda_reached(void *event)
{
    if (kb_cuda_was_forked()) return true;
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
