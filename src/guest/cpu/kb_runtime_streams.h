/* The runtime API's streams and events. Work is finished when its call returns, which is one of the
 * orders that any use of streams allows. So a stream is only a name, and an event only a time. */
#ifndef KB_RUNTIME_STREAMS_H
#define KB_RUNTIME_STREAMS_H

#include <stdlib.h>

#include "kb_intrinsics.h"
#include "kb_runtime_errors.h"

namespace __kb
{

struct Event {
    bool timed, recorded;
    long long nanoseconds;
};

/* Streams also come from the caller, so a handle is never dereferenced or freed. One made here has
 * this bit, which no address has, and then a serial number and its flag. */
constexpr size_t own_stream = size_t(1) << 62;

inline cudaError_t check_event(cudaEvent_t event)
{
    return event ? fault() : report(cudaErrorInvalidResourceHandle);
}

} // namespace __kb

inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t *out, unsigned flags)
{
    static size_t last = __kb::own_stream;
    if (flags > cudaStreamNonBlocking) return __kb::report(cudaErrorInvalidValue);
    return __kb::answer(out, cudaStream_t(__atomic_add_fetch(&last, 2, __ATOMIC_RELAXED) | flags));
}

inline cudaError_t cudaStreamCreate(cudaStream_t *out)
{
    return cudaStreamCreateWithFlags(out, cudaStreamDefault);
}

/* A priority is clamped to the device's range, which here holds only 0. */
inline cudaError_t cudaStreamCreateWithPriority(cudaStream_t *out, unsigned flags, int)
{
    return cudaStreamCreateWithFlags(out, flags);
}

inline cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned *out)
{
    size_t bits = reinterpret_cast<size_t>(stream);
    return __kb::answer<unsigned>(out, bits & __kb::own_stream ? bits & cudaStreamNonBlocking : 0);
}

inline cudaError_t cudaStreamGetPriority(cudaStream_t, int *out) { return __kb::answer(out, 0); }
inline cudaError_t cudaStreamGetDevice(cudaStream_t, int *out) { return __kb::answer(out, 0); }
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return __kb::fault(); }
inline cudaError_t cudaStreamQuery(cudaStream_t) { return __kb::fault(); }

inline cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t event, unsigned = 0)
{
    return __kb::check_event(event);
}

inline cudaError_t cudaDeviceGetStreamPriorityRange(int *out_least, int *out_greatest)
{
    if (out_least) *out_least = 0;
    if (out_greatest) *out_greatest = 0;
    return cudaSuccess;
}

inline cudaError_t cudaLaunchHostFunc(cudaStream_t, cudaHostFn_t function, void *data)
{
    if (!function) return __kb::report(cudaErrorInvalidValue);
    if (cudaError_t status = __kb::fault()) return status;
    function(data);
    return cudaSuccess;
}

inline cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function,
                                         void *data, unsigned)
{
    if (!function) return __kb::report(cudaErrorInvalidValue);
    function(stream, __kb::fault(), data);
    return cudaSuccess;
}

inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned flags)
{
    if (!out) return __kb::report(cudaErrorInvalidValue);
    auto *event = static_cast<__kb::Event *>(malloc(sizeof(__kb::Event)));
    if (!event) return __kb::report(cudaErrorMemoryAllocation);
    *event = {!(flags & cudaEventDisableTiming), false, 0};
    *out = reinterpret_cast<cudaEvent_t>(event);
    return cudaSuccess;
}

inline cudaError_t cudaEventCreate(cudaEvent_t *out, unsigned flags = cudaEventDefault)
{
    return cudaEventCreateWithFlags(out, flags);
}

inline cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    if (cudaError_t status = __kb::check_event(event)) return status;
    free(event);
    return cudaSuccess;
}

inline cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t = nullptr)
{
    if (cudaError_t status = __kb::check_event(handle)) return status;
    auto *event = reinterpret_cast<__kb::Event *>(handle);
    event->recorded = true;
    event->nanoseconds = __kb::nanoseconds();
    return cudaSuccess;
}

inline cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t = nullptr, unsigned = 0)
{
    return cudaEventRecord(event);
}

inline cudaError_t cudaEventSynchronize(cudaEvent_t event) { return __kb::check_event(event); }
inline cudaError_t cudaEventQuery(cudaEvent_t event) { return __kb::check_event(event); }

inline cudaError_t cudaEventElapsedTime(float *out_milliseconds, cudaEvent_t from, cudaEvent_t to)
{
    auto *start = reinterpret_cast<__kb::Event *>(from), *end = reinterpret_cast<__kb::Event *>(to);
    if (!start || !end || !start->timed || !end->timed || !start->recorded || !end->recorded)
        return __kb::report(cudaErrorInvalidResourceHandle);
    return __kb::answer(out_milliseconds,
                        float(double(end->nanoseconds - start->nanoseconds) / 1e6));
}

#endif
