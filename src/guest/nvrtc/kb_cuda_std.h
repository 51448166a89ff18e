/* Precedes any header that may include libcu++. For NVRTC, that makes int64_t a `long long`, where
 * the host and nvcc have a `long`. So its definitions get other names, and it is given ours. */
#define int64_t __kb_int64_t
#define uint64_t __kb_uint64_t
#define intptr_t __kb_intptr_t
#define uintptr_t __kb_uintptr_t
#define intmax_t __kb_intmax_t
#define uintmax_t __kb_uintmax_t
#include <cuda/std/cstdint>
#ifdef KB_WITH_PIPELINE /* These define uint64_t in the same way. */
#include <cuda_awbarrier_helpers.h>
#include <cuda_pipeline_helpers.h>
#endif
#undef int64_t
#undef uint64_t
#undef intptr_t
#undef uintptr_t
#undef intmax_t
#undef uintmax_t

#ifdef _CCCL_BEGIN_NAMESPACE_CUDA_STD
_CCCL_BEGIN_NAMESPACE_CUDA_STD
using ::int64_t, ::uint64_t, ::intptr_t, ::uintptr_t, ::intmax_t, ::uintmax_t;
_CCCL_END_NAMESPACE_CUDA_STD
#else
_LIBCUDACXX_BEGIN_NAMESPACE_STD
using ::int64_t, ::uint64_t, ::intptr_t, ::uintptr_t, ::intmax_t, ::uintmax_t;
_LIBCUDACXX_END_NAMESPACE_STD
#endif
