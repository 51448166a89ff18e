/* Capturing and replaying. A capture has a stream of its own that is in order with no other, and
 * forbids nothing, so the rest of the process can go on using the device. */
#include "backend/cuda/cuda.h"

static atomic_int captures;

bool kb_cuda_is_capturing(void) { return atomic_load(&captures); }

kb_error *kb_cuda_capture(kb_scope *scope)
{
    KB_TRY(kb_cuda_check(kb_cuda.stream_create(&scope->stream, KB_CU_STREAM_NON_BLOCKING),
                         "making a stream"));
    int status = kb_cuda.capture_begin(scope->stream, KB_CU_STREAM_CAPTURE_MODE_RELAXED);
    if (status)
        kb_cuda.stream_destroy(scope->stream);
    else
        atomic_fetch_add(&captures, 1);
    return kb_cuda_check(status, "starting the capture");
}

kb_error *kb_cuda_end_capture(const kb_scope *scope, void **out_graph)
{
    void *recorded = NULL;
    int status = kb_cuda.capture_end(scope->stream, &recorded);
    atomic_fetch_sub(&captures, 1);
    kb_cuda.stream_destroy(scope->stream);
    if (status)
        return kb_error_prefix(
            kb_cuda_failure(status, "the capture"),
            "something waited for the GPU, or used it in another way that a graph cannot hold: ");
    int mode = kb_cuda_relax_capture();
    status = kb_cuda.graph_instantiate(out_graph, recorded, 0);
    kb_cuda.graph_destroy(recorded);
    kb_cuda_restore_capture(mode);
    return kb_cuda_check(status, "building the graph");
}

kb_error *kb_cuda_replay(const kb_scope *scope, void *graph)
{
    return kb_cuda_check(kb_cuda.graph_launch(graph, scope->stream), "launching the graph");
}

void kb_cuda_discard(void *graph)
{
    int mode = kb_cuda_relax_capture();
    kb_cuda.instance_destroy(graph);
    kb_cuda_restore_capture(mode);
}
