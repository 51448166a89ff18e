/* Errors. The last one lives in the core, where a failed launch also puts it. */
#pragma once

#include <cuda_runtime_api.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../table.h"
#include "lists.h"

extern "C" const kb_core_table *kb_guest_table;

/* Begins the definition of one of the API's functions. */
#define KB_API extern "C" __attribute__((noinline)) cudaError_t
/* In one of those, the place of its call. */
#define KB_SITE __builtin_return_address(0)

static const kb_guest_device_table &device() { return *kb_guest_table->device; }

/* A kernel's failed assertion stays, as on a GPU: waits and copies return it, and nothing clears it
 * before Python's next call. */
static cudaError_t fault()
{
    return *kb_guest_table->last_error() == cudaErrorAssert ? cudaErrorAssert : cudaSuccess;
}

/* Every failure passes through here. Success leaves an earlier error in place. */
static cudaError_t report(int status)
{
    if (status != cudaSuccess && !fault()) *kb_guest_table->last_error() = status;
    return cudaError_t(status);
}

static cudaError_t require(bool is_valid)
{
    return is_valid ? cudaSuccess : report(cudaErrorInvalidValue);
}

template <class Value> static cudaError_t answer(Value *out, Value value)
{
    if (out) *out = value;
    return require(out);
}

#define KB_TRY(call)                                    \
    do {                                                \
        if (cudaError_t status = (call)) return status; \
    } while (0)

KB_API kb_guest_refuse(const char *feature, const void *site)
{
    device().refuse(feature, site);
    return report(cudaErrorNotSupported);
}

KB_API cudaPeekAtLastError() { return cudaError_t(*kb_guest_table->last_error()); }

KB_API cudaGetLastError()
{
    cudaError_t status = cudaPeekAtLastError();
    *kb_guest_table->last_error() = fault();
    return status;
}

extern "C" const char *cudaGetErrorName(cudaError_t status)
{
#define KB_CASE(name, value) \
    case value: return #name;
    switch (int(status)) {
        KB_CUDA_ERRORS(KB_CASE)
    default: return "unrecognized error code";
    }
#undef KB_CASE
}

/* Errors that cannot arise on the CPU are described by their names. */
extern "C" const char *cudaGetErrorString(cudaError_t status)
{
    return kb_guest_error_text(status, cudaGetErrorName(status));
}
