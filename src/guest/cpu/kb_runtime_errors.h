/* The runtime API's errors. The last one lives in the core, where a failed launch also puts it. */
#ifndef KB_RUNTIME_ERRORS_H
#define KB_RUNTIME_ERRORS_H

#include "driver_types.h"
#include "kb_cpu.h"
#include "kb_unsupported.h"

namespace __kb
{

/* A kernel's failed assertion stays, as on a GPU: waits and copies return it, and nothing clears it
 * before Python's next call. */
inline cudaError_t fault()
{
    return *kb_guest_table->last_error() == cudaErrorAssert ? cudaErrorAssert : cudaSuccess;
}

/* Every failure passes through here. Success leaves an earlier error in place. */
inline cudaError_t report(int status)
{
    if (status != cudaSuccess && !fault()) *kb_guest_table->last_error() = status;
    return cudaError_t(status);
}

template <class Value> cudaError_t answer(Value *out, Value value)
{
    if (!out) return report(cudaErrorInvalidValue);
    *out = value;
    return cudaSuccess;
}

} // namespace __kb

inline cudaError_t cudaPeekAtLastError() { return cudaError_t(*kb_guest_table->last_error()); }

inline cudaError_t cudaGetLastError()
{
    cudaError_t status = cudaPeekAtLastError();
    *kb_guest_table->last_error() = __kb::fault();
    return status;
}

inline const char *cudaGetErrorName(cudaError_t status)
{
#define KB_CASE(name, value) \
    case name: return #name;
    switch (status) {
        KB_CUDA_ERRORS(KB_CASE)
    }
#undef KB_CASE
    return "unrecognized error code";
}

/* Errors that cannot arise on the CPU are described by their names. */
inline const char *cudaGetErrorString(cudaError_t status)
{
    return kb_guest_error_text(status, cudaGetErrorName(status));
}

#endif
