/* NVIDIA ships this header apart from the runtime's. On the CPU both functions do nothing. */
#pragma once

#include <cuda_runtime.h>

#ifndef __CUDACC_RTC__
extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();
#endif
