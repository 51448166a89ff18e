/* IEEE half precision: 5 bits of exponent and 10 of fraction. */
#ifndef __CUDA_FP16_H__
#define __CUDA_FP16_H__
#define __CUDA_FP16_TYPES_EXIST__

#include "kb_narrow.h"

#define KB_FORMAT __kb::Half
#define KB_ONE __half
#define KB_PAIR __half2
#define KB_ONE_RAW __half_raw
#define KB_PAIR_RAW __half2_raw
#define KB_NAMED(before, after) before##half##after
#ifndef __CUDA_NO_HALF_CONVERSIONS__
#define KB_CONVERSIONS
#endif
#ifndef __CUDA_NO_HALF_OPERATORS__
#define KB_OPERATORS
#endif
#ifndef __CUDA_NO_HALF2_OPERATORS__
#define KB_PAIR_OPERATORS
#endif
#include "kb_narrow_api.h"

typedef __half half, nv_half, __nv_half;
typedef __half2 half2, nv_half2, __nv_half2;

inline __half2 __half2half2(__half x) { return {x, x}; }

#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half(1)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)

#endif
