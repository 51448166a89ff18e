/* kb_bench: timing in rounds, each with enough calls to make the cost of its events negligible. */
#include <stdlib.h>

#include "runtime/runtime.h"

enum { ROUNDS = 21, FEWEST_ROUNDS = 5 };

typedef struct bench {
    kb_stream *stream;
    kb_error *(*function)(void *context);
    void *context;
} bench;

static kb_error *run_round(const bench *b, int64_t calls, kb_event *events[3], double *out_ms)
{
    double until_idle;
    KB_TRY(kb_stream_record(b->stream, &events[0]));
    for (int64_t i = 0; i < calls; i++) KB_TRY(b->function(b->context));
    KB_TRY(kb_stream_record(b->stream, &events[1]));
    KB_TRY(kb_stream_set_wait(KB_STREAM_SET_UNKNOWN, b->stream->slot.device));
    KB_TRY(kb_stream_record(b->stream, &events[2]));
    KB_TRY(kb_event_elapsed(events[0], events[1], out_ms));
    KB_TRY(kb_event_elapsed(events[0], events[2], &until_idle));
    /* If the device went idle well after the stream did, other streams had work: count that too. */
    if (until_idle > *out_ms * 1.05 + 0.1) *out_ms = until_idle;
    return NULL;
}

static kb_error *time_round(const bench *b, int64_t calls, double *out_ms)
{
    kb_event *events[3] = {0};
    kb_error *err = run_round(b, calls, events, out_ms);
    for (size_t i = 0; i < KB_COUNT(events); i++) kb_event_release(events[i]);
    return err;
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

kb_error *kb_bench(kb_stream *stream, kb_error *(*function)(void *context), void *context,
                   double seconds, kb_timing *out)
{
    if (!(seconds > 0 && seconds < 1e6))
        return kb_errorf(KB_ERR_VALUE, "seconds must be over 0 and under a million, got %g",
                         seconds);
    KB_TRY(kb_stream_require_live(stream, "a timing"));
    bench b = {stream, function, context};
    double round_ms = 1000 * seconds / (double)ROUNDS, took = 0, samples[ROUNDS];
    int64_t calls = 1;
    KB_TRY(time_round(&b, 1, &took)); /* The first call may compile. */
    for (;; calls *= 2) {
        KB_TRY(time_round(&b, calls, &took));
        if (took >= round_ms / 2) break;
    }
    if (took < round_ms) calls = (int64_t)((double)calls * round_ms / took);
    size_t count = 0;
    double spent = 0;
    while (count < ROUNDS && (count < FEWEST_ROUNDS || spent < 1000 * seconds)) {
        KB_TRY(time_round(&b, calls, &took));
        samples[count++] = took / (double)calls;
        spent += took;
    }
    qsort(samples, count, sizeof *samples, ascending);
    kb_timing timing = {0, (samples[(count - 1) / 2] + samples[count / 2]) / 2,
                        samples[count - 1 - count / 4] - samples[count / 4], samples[0],
                        calls * (int64_t)count};
    kb_copy_sized(out, &timing, sizeof timing, out->struct_size);
    return NULL;
}
