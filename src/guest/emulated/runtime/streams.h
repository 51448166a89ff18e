/* Streams and events. Finishing work when its call returns is one of the orders that any use of
 * streams allows. So a stream is only a name, and an event only a time. */
#pragma once

#include <time.h>

#include "errors.h"

/* Streams also come from the caller, so a handle is never dereferenced or freed. One made here has
 * this bit, which no address has, and then a serial number and its flag. */
constexpr size_t OWN_STREAM = size_t(1) << 62;

KB_API cudaStreamCreateWithFlags(cudaStream_t *out, unsigned flags)
{
    static size_t last = OWN_STREAM;
    KB_TRY(require(flags <= cudaStreamNonBlocking));
    return answer(out, cudaStream_t(__atomic_add_fetch(&last, 2, __ATOMIC_RELAXED) | flags));
}

KB_API cudaStreamCreate(cudaStream_t *out) { return cudaStreamCreateWithFlags(out, 0); }

/* A priority is clamped to the device's range, which here holds only 0. */
KB_API cudaStreamCreateWithPriority(cudaStream_t *out, unsigned flags, int)
{
    return cudaStreamCreateWithFlags(out, flags);
}

KB_API cudaDeviceGetStreamPriorityRange(int *out_least, int *out_greatest)
{
    if (out_least) *out_least = 0;
    if (out_greatest) *out_greatest = 0;
    return cudaSuccess;
}

KB_API cudaStreamGetFlags(cudaStream_t stream, unsigned *out)
{
    size_t bits = reinterpret_cast<size_t>(stream);
    return answer(out, unsigned(bits & OWN_STREAM ? bits & cudaStreamNonBlocking : 0));
}

KB_API cudaStreamGetId(cudaStream_t stream, unsigned long long *out)
{
    return answer(out, reinterpret_cast<unsigned long long>(stream));
}

KB_API cudaStreamGetPriority(cudaStream_t, int *out) { return answer(out, 0); }
KB_API cudaStreamGetDevice(cudaStream_t, int *out) { return answer(out, 0); }
KB_API cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
KB_API cudaStreamSynchronize(cudaStream_t) { return fault(); }
KB_API cudaStreamQuery(cudaStream_t) { return fault(); }
KB_API cudaStreamCopyAttributes(cudaStream_t, cudaStream_t) { return cudaSuccess; }

KB_API cudaStreamSetAttribute(cudaStream_t, cudaStreamAttrID id, const cudaStreamAttrValue *value)
{
    return require(value && (id == cudaStreamAttributeAccessPolicyWindow ||
                             id == cudaStreamAttributeSynchronizationPolicy ||
                             id == cudaStreamAttributePriority));
}

/* No capture can begin, so libraries that ask get the truth. */
KB_API cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus *out)
{
    return answer(out, cudaStreamCaptureStatusNone);
}

/* Each version of this has more outputs, which are set only during a capture. */
#define KB_CAPTURE_INFO(name)                                                       \
    KB_API kb_guest_##name(cudaStream_t, cudaStreamCaptureStatus *) __asm__(#name); \
    KB_API kb_guest_##name(cudaStream_t stream, cudaStreamCaptureStatus *out)       \
    {                                                                               \
        return cudaStreamIsCapturing(stream, out);                                  \
    }
KB_CAPTURE_INFO(cudaStreamGetCaptureInfo)
KB_CAPTURE_INFO(cudaStreamGetCaptureInfo_v2)
KB_CAPTURE_INFO(cudaStreamGetCaptureInfo_v3)
#undef KB_CAPTURE_INFO

KB_API cudaLaunchHostFunc(cudaStream_t, cudaHostFn_t function, void *data)
{
    KB_TRY(require(function));
    KB_TRY(fault());
    function(data);
    return cudaSuccess;
}

KB_API cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t function, void *data,
                             unsigned)
{
    KB_TRY(require(function));
    function(stream, fault(), data);
    return cudaSuccess;
}

/* ---- Events. */

struct CUevent_st {
    bool is_timed, is_recorded;
    timespec time;
};

static cudaError_t validate(cudaEvent_t event)
{
    return event ? fault() : report(cudaErrorInvalidResourceHandle);
}

KB_API cudaEventCreateWithFlags(cudaEvent_t *out, unsigned flags)
{
    KB_TRY(require(out));
    if (!(*out = static_cast<cudaEvent_t>(malloc(sizeof **out))))
        return report(cudaErrorMemoryAllocation);
    **out = {!(flags & cudaEventDisableTiming), false, {}};
    return cudaSuccess;
}

KB_API cudaEventCreate(cudaEvent_t *out) { return cudaEventCreateWithFlags(out, 0); }

KB_API cudaEventDestroy(cudaEvent_t event)
{
    KB_TRY(validate(event));
    free(event);
    return cudaSuccess;
}

KB_API cudaEventRecord(cudaEvent_t event, cudaStream_t)
{
    KB_TRY(validate(event));
    event->is_recorded = !clock_gettime(CLOCK_MONOTONIC, &event->time);
    return cudaSuccess;
}

KB_API cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned)
{
    return cudaEventRecord(event, stream);
}

KB_API cudaEventSynchronize(cudaEvent_t event) { return validate(event); }
KB_API cudaEventQuery(cudaEvent_t event) { return validate(event); }
KB_API cudaStreamWaitEvent(cudaStream_t, cudaEvent_t event, unsigned) { return validate(event); }

KB_API cudaEventElapsedTime(float *out_milliseconds, cudaEvent_t start, cudaEvent_t end)
{
    if (!start || !end || !start->is_timed || !end->is_timed || !start->is_recorded ||
        !end->is_recorded)
        return report(cudaErrorInvalidResourceHandle);
    return answer(out_milliseconds, float(double(end->time.tv_sec - start->time.tv_sec) * 1e3 +
                                          double(end->time.tv_nsec - start->time.tv_nsec) / 1e6));
}
