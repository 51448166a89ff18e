/* Capturing and launching graphs. Each capture has a private, non-blocking stream and uses the
 * relaxed capture mode, so the rest of the process can keep using the device. */
#include <stdlib.h>

#include "backend/cuda/cuda.h"

/* A decoy is the frameworks' current stream during a capture. It captures too, to detect work that
 * the graph would miss. Frameworks cache memory per stream, so decoys are reused, not destroyed. */
typedef struct decoy {
    void *stream;
    atomic_bool is_taken;
    struct decoy *next;
} decoy;

static _Atomic(decoy *) decoys[KB_MAX_GPUS];
static atomic_int captures;

bool kb_cuda_is_capturing(void) { return atomic_load(&captures); }

void *kb_cuda_decoy(void *recording) { return ((decoy *)recording)->stream; }

static kb_error *open_stream(void **out)
{
    return kb_cuda_check(kb_cuda.stream_create(out, KB_CU_STREAM_NON_BLOCKING), "making a stream");
}

static kb_error *begin(void *stream)
{
    return kb_cuda_check(kb_cuda.capture_begin(stream, KB_CU_STREAM_CAPTURE_MODE_RELAXED),
                         "starting the capture");
}

static kb_error *take_decoy(int ordinal, decoy **out)
{
    for (*out = atomic_load(&decoys[ordinal]); *out; *out = (*out)->next)
        if (!atomic_exchange(&(*out)->is_taken, true)) return NULL;
    void *stream;
    KB_TRY(open_stream(&stream));
    decoy *made = *out = malloc(sizeof *made);
    if (!made) {
        kb_cuda.stream_destroy(stream);
        return kb_error_no_memory();
    }
    *made = (decoy){stream, true, atomic_load(&decoys[ordinal])};
    while (!atomic_compare_exchange_weak(&decoys[ordinal], &made->next, made)) continue;
    return NULL;
}

/* Ends the decoy's capture and frees it for reuse. Returns whether any work was queued on it. */
static bool give_back(decoy *taken)
{
    void *recorded = NULL;
    size_t nodes = 0;
    int status = kb_cuda.capture_end(taken->stream, &recorded);
    if (!status) {
        status = kb_cuda.graph_nodes(recorded, NULL, &nodes);
        kb_cuda.graph_destroy(recorded);
    }
    atomic_store(&taken->is_taken, false);
    return status || nodes;
}

kb_error *kb_cuda_capture(kb_scope *scope)
{
    decoy *taken = NULL;
    KB_TRY(open_stream(&scope->stream));
    kb_error *err = take_decoy(scope->ordinal, &taken);
    if (!err) err = begin(taken->stream);
    if (!err) err = begin(scope->stream);
    if (err) {
        if (taken) give_back(taken);
        kb_cuda.stream_destroy(scope->stream);
        return err;
    }
    scope->recording = taken;
    atomic_fetch_add(&captures, 1);
    return NULL;
}

kb_error *kb_cuda_end_capture(const kb_scope *scope, void **out_graph)
{
    void *recorded = NULL;
    int status = kb_cuda.capture_end(scope->stream, &recorded);
    bool misses_work = give_back(scope->recording);
    atomic_fetch_sub(&captures, 1);
    kb_cuda.stream_destroy(scope->stream);
    if (status)
        return kb_error_prefix(
            kb_cuda_failure(status, "the capture"),
            "something waited for the GPU, or used it in another way that a graph cannot hold: ");
    if (misses_work) {
        kb_cuda.graph_destroy(recorded);
        return kb_errorf(KB_ERR_VALUE,
                         "a graph cannot capture another library's operations, so they were not "
                         "run; do them before or after, or use that library's graphs");
    }
    int mode = kb_cuda_relax_capture();
    status = kb_cuda.graph_instantiate(out_graph, recorded, 0);
    kb_cuda.graph_destroy(recorded);
    kb_cuda_restore_capture(mode);
    return kb_cuda_check(status, "building the graph");
}

kb_error *kb_cuda_launch_graph(const kb_scope *scope, void *graph)
{
    return kb_cuda_check(kb_cuda.graph_launch(graph, scope->stream), "launching the graph");
}

void kb_cuda_destroy_graph(void *graph)
{
    int mode = kb_cuda_relax_capture();
    kb_cuda.instance_destroy(graph);
    kb_cuda_restore_capture(mode);
}

typedef struct kept {
    void (*release)(void *object);
    void *object;
} kept;

/* Runs on one of the driver's threads, where calls to the driver are forbidden. */
static void release_kept(void *data)
{
    kept *k = data;
    const kb_backend *outer = kb_set_callback_backend(&kb_backend_cuda);
    k->release(k->object);
    kb_set_callback_backend(outer);
    free(k);
}

/* Uses a CUDA user object, which the driver also attaches to the graph's clones and executables. If
 * any step fails, `object` leaks, which is safer than releasing it while the graph may use it. */
void kb_cuda_keep_in_graph(const kb_scope *scope, void (*release)(void *object), void *object)
{
    void *graph = NULL, *user_object;
    int capture;
    if (kb_cuda.capture_info(scope->stream, &capture, NULL, &graph, NULL, NULL) || !graph) return;
    kept *k = malloc(sizeof *k);
    if (!k) return;
    *k = (kept){release, object};
    if (kb_cuda.user_object_create(&user_object, k, release_kept, 1,
                                   KB_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC))
        free(k);
    else
        kb_cuda.graph_retain(graph, user_object, 1, KB_CU_GRAPH_USER_OBJECT_MOVE);
}
