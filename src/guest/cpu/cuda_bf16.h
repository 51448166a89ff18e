/* bfloat16: the upper half of a float. */
#ifndef __CUDA_BF16_H__
#define __CUDA_BF16_H__
#define __CUDA_BF16_TYPES_EXIST__

#include "cuda_fp16.h"

#define KB_FORMAT __kb::Bfloat
#define KB_ONE __nv_bfloat16
#define KB_PAIR __nv_bfloat162
#define KB_ONE_RAW __nv_bfloat16_raw
#define KB_PAIR_RAW __nv_bfloat162_raw
#define KB_NAMED(before, after) before##bfloat16##after
#ifndef __CUDA_NO_BFLOAT16_CONVERSIONS__
#define KB_CONVERSIONS
#define KB_EXPLICITLY_FROM __half
#endif
#ifndef __CUDA_NO_BFLOAT16_OPERATORS__
#define KB_OPERATORS
#endif
#ifndef __CUDA_NO_BFLOAT162_OPERATORS__
#define KB_PAIR_OPERATORS
#endif
#include "kb_narrow_api.h"

typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;

inline __nv_bfloat162 __bfloat162bfloat162(__nv_bfloat16 x) { return {x, x}; }

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(1)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)

#endif
