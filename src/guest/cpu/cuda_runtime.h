/* What nvcc makes visible in every .cu file, for the CPU back end.
 *
 * Rules for all of these stand-in headers:
 * - What cannot be done faithfully is left out, or refuses through __kb::stop. It is never
 *   approximated.
 * - Where programs add overloads of their own (atomicMax on floats, shuffles of structs), ours are
 *   exactly CUDA's set, so that the same calls resolve the same way.
 * - No name is a single capital letter: programs define T and N as macros.
 * - Guards such as this one have CUDA's names, because programs test them. */
#ifndef __CUDA_RUNTIME_H__
#define __CUDA_RUNTIME_H__

/* Release 12 still has the fields and signatures that 13 removed; its replacements are here too. */
#define __NVCC__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 8
#define __CUDACC_VER_BUILD__ 0
#define CUDART_VERSION 12080

#define CUDARTAPI
#define CUDART_CB
#define __inline_hint__
#ifndef __clang__
#define __builtin_assume(condition) ((void)0)
#endif

#include <limits>
#include <new>
#include <type_traits>
#include <utility>

/* C++17's special functions (std::riemann_zeta and the like) are the slowest part of <math.h> to
 * parse, so they come only when asked for. They would also bring std::min and std::max, on which
 * programs rely without including <algorithm>. */
#if defined(__GLIBCXX__) && !defined(__STDCPP_WANT_MATH_SPEC_FUNCS__)
#undef _GLIBCXX_USE_STD_SPEC_FUNCS
#include <bits/stl_algobase.h>
#endif

#include <assert.h>
#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <time.h>

#include "kb_atomics.h"
#include "kb_cpu.h"
#include "kb_intrinsics.h"
#include "kb_math.h"
#include "kb_ordered_atomics.h"
#include "kb_rounding.h"
#include "kb_runtime_arrays.h"
#include "kb_runtime_device.h"
#include "kb_runtime_errors.h"
#include "kb_runtime_launches.h"
#include "kb_runtime_memory.h"
#include "kb_runtime_pools.h"
#include "kb_runtime_refused.h"
#include "kb_runtime_streams.h"
#include "kb_surfaces.h"
#include "kb_sync.h"
#include "kb_textures.h"
#include "library_types.h"

#endif
